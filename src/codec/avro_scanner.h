#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <emmintrin.h>

#include "base/byte_buffer.h"
#include "base/text.h"
#include "codec/avro_plan.h"
#include "tailrace/codec/avro.h"
#include "tailrace/record/rejects.h"

namespace tailrace::avro {

using Position = const uint8_t*;

/// Reads Avro's binary encoding. Each function takes a position no later than `end`, past which
/// `ByteBuffer::kSlackBytes` may be read. It returns the next one, or null after noting why not.
class Scanner {
 public:
  /// Gives what is read next an allowance of its own.
  void Start() {
    allowance_ = kAvroMaxExpandedBytes;
    keys_.clear();
  }
  int64_t spent() const { return kAvroMaxExpandedBytes - allowance_; }

  Reason reason() const { return reason_; }
  std::string_view problem() const { return problem_; }

  /// `problem` must outlive the scanner.
  [[gnu::cold]] Position Fail(Reason reason, std::string_view problem) {
    reason_ = reason;
    problem_ = problem;
    return nullptr;
  }
  Position Truncated() { return Fail(Reason::kMalformed, "the Avro value is cut short"); }

  [[gnu::always_inline]] Position Long(Position at, Position end, int64_t& value) {
    uint64_t word = 0;
    std::memcpy(&word, at, sizeof(word));
    const uint64_t last_bytes = ~word & 0x8080808080808080;
    if (last_bytes == 0) [[unlikely]] {
      const auto [next, wide] = VeryLong(at, end);
      value = wide;
      return next;
    }
    // Lengths vary from one value to the next, so a branch on each byte would be mispredicted.
    at += (std::countr_zero(last_bytes) >> 3) + 1;
    word &= last_bytes ^ (last_bytes - 1);
    word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
    word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
    word = (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
    value = Unzigzag(word);
    return at <= end ? at : Truncated();
  }

  [[gnu::always_inline]] Position Int(Position at, Position end, int64_t& value) {
    at = Long(at, end, value);
    if (at == nullptr || std::in_range<int32_t>(value)) [[likely]] {
      return at;
    }
    return Fail(Reason::kMalformed, "an Avro int has more than 32 bits");
  }

  /// An int or a long, as `kind` says.
  Position Integer(Kind kind, Position at, Position end, int64_t& value) {
    return kind == Kind::kInt ? Int(at, end, value) : Long(at, end, value);
  }

  /// A long that is nearly always 0 to 63.
  [[gnu::always_inline]] Position Small(Position at, Position end, int64_t& value) {
    if ((*at & 0x81) != 0 || at == end) [[unlikely]] {
      const auto [next, wide] = VeryLong(at, end);
      value = wide;
      return next;
    }
    value = *at >> 1;
    return at + 1;
  }

  /// Which of `count` branches or symbols.
  [[gnu::always_inline]] Position Choice(size_t count, Position at, Position end, int64_t& index) {
    at = Small(at, end, index);
    if (at == nullptr || static_cast<uint64_t>(index) < count) [[likely]] {
      return at;
    }
    return Fail(Reason::kMalformed, "the index of an Avro union or enum is out of range");
  }

  [[gnu::always_inline]] Position Boolean(Position at, Position end, bool& value) {
    if (at == end) return Truncated();
    value = *at != 0;
    return *at <= 1 ? at + 1 : Fail(Reason::kMalformed, "an Avro boolean is neither 0 nor 1");
  }

  template <typename Float>
  [[gnu::always_inline]] Position Fraction(Position at, Position end, Float& value) {
    std::memcpy(&value, at, sizeof(value));
    return at + sizeof(value) <= end ? at + sizeof(value) : Truncated();
  }

  /// A number of the narrower `kind`.
  template <typename Float>
  Position Promoted(Kind kind, Position at, Position end, Float& value) {
    float fraction = 0;
    int64_t integer = 0;
    at = kind == Kind::kFloat ? Fraction(at, end, fraction) : Integer(kind, at, end, integer);
    value = kind == Kind::kFloat ? fraction : static_cast<Float>(integer);
    return at;
  }

  [[gnu::always_inline]] Position Take(int64_t size, Position at, Position end,
                                       std::string_view& value) {
    if (static_cast<uint64_t>(size) > static_cast<uint64_t>(end - at)) [[unlikely]] {
      return Fail(Reason::kMalformed, "an Avro length is negative, or runs past the value's end");
    }
    value = {reinterpret_cast<const char*>(at), static_cast<size_t>(size)};
    return at + size;
  }

  [[gnu::always_inline]] Position Bytes(Position at, Position end, std::string_view& value) {
    int64_t size = 0;
    at = Small(at, end, size);
    return at != nullptr ? Take(size, at, end, value) : nullptr;
  }

  /// Bytes, a string or a fixed.
  Position BytesOf(const Type& type, Position at, Position end, std::string_view& value) {
    return type.kind == Kind::kFixed ? Take(type.size, at, end, value) : Bytes(at, end, value);
  }

  [[gnu::always_inline]] Position Text(Position at, Position end, std::string_view& value) {
    at = Bytes(at, end, value);
    if (at == nullptr || IsAscii(value) || IsUtf8(value)) [[likely]] {
      return at;
    }
    return Fail(Reason::kMalformed, "an Avro string is not valid UTF-8");
  }

  [[gnu::always_inline]] Position Symbol(const Step& step, Position at, Position end,
                                         std::string_view& symbol) {
    int64_t index = 0;
    at = Choice(step.symbols.size(), at, end, index);
    if (at == nullptr) return nullptr;
    symbol = step.symbols[index];
    if (symbol.data() != nullptr) return at;
    return Fail(Reason::kMismatch,
                "the reading schema's enum lacks this symbol. Add it, or give the enum a default");
  }

  /// Calls `read(at)` for each item of an array or entry of a map, charging `weight` for each. A
  /// count is checked before any of its items is read.
  template <typename Read>
  [[gnu::always_inline]] Position Items(const Type& type, int64_t weight, Position at, Position end,
                                        Read read) {
    while (true) {
      int64_t count = 0;
      at = Small(at, end, count);
      if (at == nullptr || count == 0) return at;
      if (count < 0 || count > end - at) [[unlikely]] {
        std::tie(at, count) = OddBlock(type, count, at, end);
        if (at == nullptr) return nullptr;
      }
      if (!Spend(count * weight)) return nullptr;
      for (; count > 0; --count) {
        at = read(at);
        if (at == nullptr) return nullptr;
      }
    }
  }

  /// Calls `read(key, at)` for each entry.
  template <typename Read>
  [[gnu::always_inline]] Position Entries(const Step& step, Position at, Position end, Read read) {
    const size_t first = keys_.size();
    at = Items(*step.writer, step.item_weight, at, end, [&](Position entry) {
      std::string_view key;
      entry = Text(entry, end, key);
      keys_.emplace_back(key.data(), key.size());
      return entry != nullptr ? read(key, entry) : nullptr;
    });
    return at != nullptr && DropKeys(first) ? at : nullptr;
  }

  Position Skip(const Type& type, Position at, Position end, int depth);

  /// Appends a value to `out` in Avro's JSON encoding.
  Position Json(const Step& step, Position at, Position end, int depth, ByteBuffer& out);

  static Position Begin(std::string_view text) { return reinterpret_cast<Position>(text.data()); }
  static Position End(std::string_view text) { return Begin(text) + text.size(); }

 private:
  static int64_t Unzigzag(uint64_t bits) { return static_cast<int64_t>((bits >> 1) ^ -(bits & 1)); }

  [[gnu::always_inline]] static bool IsAscii(std::string_view text) {
    const auto high_bits = [&](size_t start) {
      return _mm_movemask_epi8(
          _mm_loadu_si128(reinterpret_cast<const __m128i*>(Begin(text) + start)));
    };
    size_t start = 0;
    for (; start + 16 < text.size(); start += 16) {
      if (high_bits(start) != 0) return false;
    }
    return (high_bits(start) & ((1 << (text.size() - start)) - 1)) == 0;
  }

  bool Spend(int64_t bytes) {
    allowance_ -= bytes;
    if (allowance_ < 0) TooLarge();
    return allowance_ >= 0;
  }

  Position TooLarge();
  Position TooDeep();
  /// A long of any length. These two return their values, so that callers' stay in registers.
  std::pair<Position, int64_t> VeryLong(Position at, Position end);
  /// The count of a block that gives its size, or that has more items than there are bytes.
  std::pair<Position, int64_t> OddBlock(const Type& type, int64_t count, Position at, Position end);
  /// Ends a map, and fails if two of its keys are equal.
  bool DropKeys(size_t first);

  Position JsonScalar(const Step& step, Position at, Position end, ByteBuffer& out);
  Position JsonRecord(const Step& step, Position at, Position end, int depth, ByteBuffer& out);

  int64_t allowance_ = kAvroMaxExpandedBytes;
  /// Of the maps that are open.
  std::vector<std::string_view> keys_;
  Reason reason_ = Reason::kMalformed;
  std::string_view problem_;
  /// Where the text ends that has been charged for.
  int64_t text_charged_ = 0;
};

}  // namespace tailrace::avro
