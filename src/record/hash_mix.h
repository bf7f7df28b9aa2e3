#pragma once

#include <cstdint>

namespace tailrace {

/// Both halves of the full product, in one word. Stored hashes depend on it, so it may not change.
inline uint64_t FoldedProduct(uint64_t left, uint64_t right) {
  const __uint128_t product = static_cast<__uint128_t>(left) * right;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

/// Hashes two words with one multiplication, for a table in memory.
inline uint64_t MixWords(uint64_t left, uint64_t right) {
  return FoldedProduct(left ^ 0x9e3779b97f4a7c15, right ^ 0xd6e8feb86659fd93);
}

}  // namespace tailrace
