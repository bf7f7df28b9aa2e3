#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include <arrow/util/ubsan.h>

#include "base/byte_buffer.h"
#include "base/text.h"

namespace tailrace {

/// `IsUtf8`, but quicker for short text that `ByteBuffer::kSlackBytes` follow.
[[gnu::always_inline]] inline bool IsPaddedUtf8(std::string_view text) {
  constexpr size_t kSpan = ByteBuffer::kSlackBytes;
  static constexpr auto kHighBits = [] {
    std::array<uint8_t, 2 * kSpan> bytes{};
    std::fill_n(bytes.begin(), kSpan, 0x80);
    return bytes;
  }();
  if (text.size() > kSpan) return IsUtf8(text);
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  const uint8_t* mask = kHighBits.data() + kSpan - text.size();
  const auto high_bits = [&](size_t from, size_t to) {
    uint64_t bits = 0;
    for (; from < to; from += 8)
      bits |= arrow::util::SafeLoadAs<uint64_t>(bytes + from) &
              arrow::util::SafeLoadAs<uint64_t>(mask + from);
    return bits;
  };
  return (text.size() <= 16 ? high_bits(0, 16) : high_bits(0, kSpan)) == 0 || IsUtf8(text);
}

}  // namespace tailrace
