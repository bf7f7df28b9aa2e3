#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace tailrace {

/// Up to 16 bytes of a key, padded with zeros.
struct KeyWords {
  uint64_t low = 0;
  uint64_t high = 0;

  /// Reads 16 bytes, and keeps the first `size`.
  static KeyWords Load(const char* bytes, size_t size) {
    static constexpr std::array<uint64_t, 4> kOnesThenZeros = {~uint64_t{0}, ~uint64_t{0}, 0, 0};
    std::array<uint64_t, 2> words;
    std::array<uint64_t, 2> mask;
    std::memcpy(words.data(), bytes, 16);
    std::memcpy(mask.data(), reinterpret_cast<const char*>(kOnesThenZeros.data()) + 16 - size, 16);
    return {words[0] & mask[0], words[1] & mask[1]};
  }

  /// Reads only `size` bytes.
  static KeyWords Copy(const char* bytes, size_t size) {
    std::array<char, 16> padded{};
    std::copy_n(bytes, size, padded.data());
    return Load(padded.data(), size);
  }

  bool operator==(const KeyWords& other) const {
    return ((low ^ other.low) | (high ^ other.high)) == 0;
  }
};

/// DuckDB compares intervals as if every month had 30 days.
inline constexpr int64_t kKeyNanosPerDay = 86'400'000'000'000;
inline constexpr int64_t kKeyDaysPerMonth = 30;

}  // namespace tailrace
