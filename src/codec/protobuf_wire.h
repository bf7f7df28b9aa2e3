#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/byte_buffer.h"
#include "codec/protobuf_types.h"
#include "tailrace/record/rejects.h"

// Readers here look up to `ByteBuffer::kSlackBytes` past the end of their input, and may stop past
// it. The caller compares with the end once for each field.
namespace tailrace::protobuf {

static_assert(std::endian::native == std::endian::little);

inline constexpr int64_t kMaxBytes = 32 << 20;
inline constexpr int kMaxDepth = 100;
inline constexpr int64_t kMaxVarintBytes = 10;
inline constexpr int64_t kNanosPerSecond = 1'000'000'000;

enum class Wire : uint8_t { kVarint, kFixed64, kSized, kStartGroup, kEndGroup, kFixed32 };

constexpr Wire WireOf(Kind kind) {
  using enum Kind;
  if (kind == kDouble || kind == kFixed64 || kind == kSfixed64) return Wire::kFixed64;
  if (kind == kFloat || kind == kFixed32 || kind == kSfixed32) return Wire::kFixed32;
  if (kind == kString || kind == kBytes || kind == kMessage) return Wire::kSized;
  return kind == kGroup ? Wire::kStartGroup : Wire::kVarint;
}

constexpr bool CanPack(Kind kind) { return WireOf(kind) != Wire::kSized && kind != Kind::kGroup; }

constexpr uint32_t MakeTag(uint32_t number, Wire wire) {
  return number << 3 | static_cast<uint32_t>(wire);
}

constexpr uint64_t ZigZag(int64_t value) {
  return static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63);
}
constexpr int64_t UnZigZag(uint64_t bits) { return static_cast<int64_t>(bits >> 1 ^ -(bits & 1)); }

template <typename T>
T Load(const void* at) {
  T value;
  std::memcpy(&value, at, sizeof(T));
  return value;
}

/// Returns the varint's end, or null if it has more than ten bytes.
[[gnu::always_inline]] inline const char* ReadVarint(const char* at, uint64_t& value) {
  uint64_t word = Load<uint64_t>(at);
  if ((word & 0x80) == 0) {
    value = word & 0x7f;
    return at + 1;
  }
  // Lengths vary from one value to the next, so up to eight bytes are joined without a branch.
  const uint64_t stops = ~word & 0x8080808080808080;
  word &= stops ^ (stops - 1);
  word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
  word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
  value = (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
  if (stops != 0) [[likely]] {
    return at + std::countr_zero(stops) / 8 + 1;
  }
  const uint64_t ninth = Load<uint8_t>(at + 8);
  value |= (ninth & 0x7f) << 56;
  if (ninth < 0x80) return at + 9;
  const uint64_t tenth = Load<uint8_t>(at + 9);
  value |= tenth << 63;
  return tenth < 0x80 ? at + kMaxVarintBytes : nullptr;
}

/// Reads a length and that many bytes. Returns their end, or null if that is past `end`.
[[gnu::always_inline]] inline const char* ReadSized(const char* at, const char* end,
                                                    std::string_view& bytes) {
  uint64_t size = 0;
  at = ReadVarint(at, size);
  if (at == nullptr || at > end || size > static_cast<uint64_t>(end - at)) [[unlikely]] {
    return nullptr;
  }
  bytes = {at, size};
  return at + size;
}

inline uint8_t* WriteVarint(uint64_t value, uint8_t* out) {
  for (; value >= 0x80; value >>= 7) *out++ = static_cast<uint8_t>(value | 0x80);
  *out = static_cast<uint8_t>(value);
  return out + 1;
}

inline void AppendVarint(uint64_t value, ByteBuffer& out) {
  uint8_t* start = out.Room(kMaxVarintBytes);
  out.Advance(WriteVarint(value, start) - start);
}

inline void AppendNumber(Wire wire, uint64_t bits, ByteBuffer& out) {
  if (wire == Wire::kVarint) return AppendVarint(bits, out);
  if (wire == Wire::kFixed64) return out.Push(bits);
  out.Push(static_cast<uint32_t>(bits));
}

/// Starts bytes whose length goes before them. Pass the result to `CloseSized`.
inline int64_t OpenSized(ByteBuffer& out) {
  out.Push<uint8_t>(0);
  return out.size();
}

inline void CloseSized(int64_t start, ByteBuffer& out) {
  const auto size = static_cast<uint64_t>(out.size() - start);
  if (size >= 0x80) {
    const int more = (std::bit_width(size) - 1) / 7;
    out.Room(more);
    std::memmove(out.data() + start + more, out.data() + start, size);
    out.Advance(more);
  }
  WriteVarint(size, out.data() + start - 1);
}

/// Followed by the buffer's slack, even if nothing was ever written.
inline std::string_view ViewOf(ByteBuffer& bytes) {
  bytes.Room(0);
  return {bytes.as<char>(), static_cast<size_t>(bytes.size())};
}

/// What is wrong with one record or row. Each setter returns false.
struct Flaw {
  bool Set(Reason why, std::string_view text);
  /// `text` follows the field's name.
  bool Set(Reason why, const Field& field, std::string_view text);
  bool Malformed();
  bool TooLarge();
  bool TooDeep();
  bool NotUtf8(const Field& field);
  bool BadTimestamp(const Field& field);

  Reason reason = Reason::kMalformed;
  std::string detail;
};

/// Passes over the value that follows `tag` in a message `depth` deep. `value` is what lies within
/// its length or its group's tags. Returns its end, which is not past `end`, or null.
const char* ReadAnyValue(uint64_t tag, const char* at, const char* end, int depth,
                         std::string_view& value, Flaw& flaw);

}  // namespace tailrace::protobuf
