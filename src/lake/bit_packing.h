#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <type_traits>

#include "base/byte_buffer.h"

namespace tailrace::lake {

void AppendVarint(uint64_t number, ByteBuffer& out);

/// Appends values that fit in `width` bits, padding to a multiple of eight values.
template <typename Value>
void AppendPacked(std::span<const Value> values, int width, ByteBuffer& out);

namespace packing_internal {

inline constexpr size_t kBlockDeltas = 256;

void AppendDeltaHeader(size_t count, int64_t first, ByteBuffer& out);
/// Only the first `count` of `deltas` are set. Overwrites them all.
template <typename Word>
void AppendDeltaBlock(std::array<Word, kBlockDeltas>& deltas, size_t count, ByteBuffer& out);

}  // namespace packing_internal

/// Appends `value_of(item)` for each of `items`, of which there must be some, in Parquet's
/// DELTA_BINARY_PACKED. `Word` is `uint32_t` or `uint64_t`, as wide as the column's physical type.
/// It calls `value_of` once for each item, and takes a fraction of the time of Arrow's encoder.
template <typename Word, typename Item, typename ValueOf>
void AppendDeltas(std::span<const Item> items, ValueOf value_of, ByteBuffer& out) {
  using namespace packing_internal;
  auto last = static_cast<Word>(value_of(items[0]));
  AppendDeltaHeader(items.size(), static_cast<std::make_signed_t<Word>>(last), out);
  std::array<Word, kBlockDeltas> deltas;
  for (size_t start = 1; start < items.size(); start += kBlockDeltas) {
    const size_t count = std::min(kBlockDeltas, items.size() - start);
    for (size_t index = 0; index < count; ++index) {
      const auto value = static_cast<Word>(value_of(items[start + index]));
      deltas[index] = value - last;
      last = value;
    }
    AppendDeltaBlock(deltas, count, out);
  }
}

}  // namespace tailrace::lake
