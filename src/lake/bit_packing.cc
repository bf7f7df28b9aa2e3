#include "lake/bit_packing.h"

#include <bit>
#include <cstring>

namespace tailrace::lake {
namespace {

static_assert(std::endian::native == std::endian::little, "pages are built from native words");

constexpr size_t kMiniblocks = 4;
constexpr size_t kMiniblockDeltas = packing_internal::kBlockDeltas / kMiniblocks;

/// Writes bits without a branch, and so scribbles on up to eight bytes past them.
struct BitWriter {
  static constexpr int kMaxBits = 56;

  void Put(uint64_t bits, unsigned count) {
    pending |= bits << pending_bits;
    pending_bits += count;
    std::memcpy(next, &pending, sizeof(pending));
    next += pending_bits / 8;
    pending >>= pending_bits & ~7U;
    pending_bits &= 7;
  }

  uint8_t* next;
  uint64_t pending = 0;
  unsigned pending_bits = 0;
};

/// Each write waits for the one before, so narrow values are joined `kGroup` at a time first.
template <size_t kGroup, typename Value>
void PackInGroups(std::span<const Value> values, unsigned width, BitWriter writer) {
  for (; values.size() >= kGroup; values = values.subspan(kGroup)) {
    uint64_t joined = 0;
#pragma GCC unroll 8
    for (size_t index = kGroup; index > 0; --index) joined = joined << width | values[index - 1];
    writer.Put(joined, kGroup * width);
  }
  for (const Value value : values) writer.Put(value, width);
}

void AppendZigzag(int64_t number, ByteBuffer& out) {
  AppendVarint(static_cast<uint64_t>(number) << 1 ^ static_cast<uint64_t>(number >> 63), out);
}

}  // namespace

void AppendVarint(uint64_t number, ByteBuffer& out) {
  for (; number >= 0x80; number >>= 7) out.Push(static_cast<uint8_t>(number | 0x80));
  out.Push(static_cast<uint8_t>(number));
}

template <typename Value>
void AppendPacked(std::span<const Value> values, int width, ByteBuffer& out) {
  if (width == 0) return;
  const int64_t size = (std::ssize(values) + 7) / 8 * width;
  BitWriter writer{out.Room(size)};
  if (values.size() % 8 != 0) std::memset(writer.next + size - width, 0, width);
  if (width * 8 <= BitWriter::kMaxBits) {
    PackInGroups<8>(values, width, writer);
  } else if (width * 4 <= BitWriter::kMaxBits) {
    PackInGroups<4>(values, width, writer);
  } else if (width * 2 <= BitWriter::kMaxBits) {
    PackInGroups<2>(values, width, writer);
  } else if (width <= BitWriter::kMaxBits) {
    PackInGroups<1>(values, width, writer);
  } else {
    for (const uint64_t value : values) {
      writer.Put(value & UINT32_MAX, 32);
      writer.Put(value >> 32, width - 32);
    }
  }
  out.Advance(size);
}

template void AppendPacked(std::span<const uint8_t>, int, ByteBuffer&);
template void AppendPacked(std::span<const uint32_t>, int, ByteBuffer&);

namespace packing_internal {

void AppendDeltaHeader(size_t count, int64_t first, ByteBuffer& out) {
  for (const size_t number : {kBlockDeltas, kMiniblocks, count}) AppendVarint(number, out);
  AppendZigzag(first, out);
}

template <typename Word>
void AppendDeltaBlock(std::array<Word, kBlockDeltas>& deltas, size_t count, ByteBuffer& out) {
  using Signed = std::make_signed_t<Word>;
  auto least = static_cast<Signed>(deltas[0]);
  for (const Word delta : std::span(deltas).first(count)) {
    least = std::min(least, static_cast<Signed>(delta));
  }
  // The padding then takes no bits, and a miniblock of nothing else takes no bytes.
  std::ranges::fill(std::span(deltas).subspan(count), static_cast<Word>(least));
  AppendZigzag(least, out);
  const int64_t widths = out.size();
  out.Resize(widths + int64_t{kMiniblocks});
  for (size_t number = 0; number < kMiniblocks; ++number) {
    const std::span<Word, kMiniblockDeltas> miniblock(&deltas[number * kMiniblockDeltas],
                                                      kMiniblockDeltas);
    Word all_bits = 0;
    for (Word& delta : miniblock) all_bits |= delta -= static_cast<Word>(least);
    const int width = std::bit_width(all_bits);
    out.data()[widths + number] = static_cast<uint8_t>(width);
    AppendPacked(std::span<const Word>(miniblock), width, out);
  }
}

template void AppendDeltaBlock(std::array<uint32_t, kBlockDeltas>&, size_t, ByteBuffer&);
template void AppendDeltaBlock(std::array<uint64_t, kBlockDeltas>&, size_t, ByteBuffer&);

}  // namespace packing_internal
}  // namespace tailrace::lake
