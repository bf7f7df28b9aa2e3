#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "record/hash_mix.h"

namespace tailrace::lake {

/// A column's distinct values, and which of them each of its values is.
template <typename Value>
struct Dictionary {
  std::vector<Value> entries;
  std::unique_ptr<uint32_t[]> indexes;
};

namespace dictionary_internal {

/// Enough values to tell a column of few distinct values from one of many.
inline constexpr size_t kSampleValues = 2048;

/// All the bits of a number or a string of up to 16 bytes, and a digest of a longer one.
struct Key {
  uint64_t low = 0;
  uint64_t high = 0;
  uint32_t size = 0;

  bool operator==(const Key&) const = default;
};

template <typename Word>
uint64_t Load(const char* bytes) {
  Word word;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

/// Floats go by their bits, which keeps -0.0 apart from 0.0 and makes NaN equal to itself.
template <typename Number>
Key KeyOf(Number number) {
  uint64_t words[2] = {};
  std::memcpy(words, &number, sizeof(number));
  return {words[0], words[1]};
}

inline Key KeyOf(std::string_view text) {
  const char* bytes = text.data();
  const auto size = static_cast<uint32_t>(text.size());
  if (size > 16) {
    uint64_t digest = 0;
    for (uint32_t place = 0; place + 16 < size; place += 16) {
      digest = MixWords(Load<uint64_t>(bytes + place) ^ digest, Load<uint64_t>(bytes + place + 8));
    }
    return {digest ^ Load<uint64_t>(bytes + size - 16), Load<uint64_t>(bytes + size - 8), size};
  }
  if (size >= 4) {
    // Four overlapping loads cover 4 to 16 bytes with no branch on the length.
    const uint32_t step = size / 8 * 4;
    return {Load<uint32_t>(bytes) | Load<uint32_t>(bytes + step) << 32,
            Load<uint32_t>(bytes + size - 4) | Load<uint32_t>(bytes + size - 4 - step) << 32, size};
  }
  if (size == 0) return {};
  return {Load<uint8_t>(bytes) | Load<uint8_t>(bytes + size / 2) << 8,
          Load<uint8_t>(bytes + size - 1), size};
}

struct Slot {
  Key key;
  uint32_t entry_plus_one = 0;
};

inline size_t Home(const Key& key, size_t slots) {
  return (MixWords(key.low, key.high + key.size) * 0x9E3779B97F4A7C15 >> 32) & (slots - 1);
}

inline void Grow(std::vector<Slot>& slots) {
  std::vector<Slot> larger(slots.size() * 4);
  for (const Slot& slot : slots) {
    if (slot.entry_plus_one == 0) continue;
    size_t place = Home(slot.key, larger.size());
    while (larger[place].entry_plus_one != 0) place = (place + 1) & (larger.size() - 1);
    larger[place] = slot;
  }
  slots = std::move(larger);
}

}  // namespace dictionary_internal

/// Gives up if there are more than `max_entries` distinct values, or if the first values suggest
/// it.
template <typename Value>
std::optional<Dictionary<Value>> BuildDictionary(std::span<const Value> values,
                                                 size_t max_entries) {
  using namespace dictionary_internal;
  if (max_entries == 0) return std::nullopt;
  // How many distinct values a sample would show, were it drawn evenly from `max_entries`.
  const auto most = static_cast<double>(max_entries);
  const auto max_in_sample = static_cast<size_t>(-most * std::expm1(-(kSampleValues / most))) + 1;
  // Values chosen to collide would otherwise take quadratic time.
  size_t probes_left = 8 * values.size();

  std::vector<Value> entries;
  auto indexes = std::make_unique_for_overwrite<uint32_t[]>(values.size());
  std::vector<Slot> slots(512);
  size_t slot_count = slots.size();
  for (size_t index = 0; index < values.size(); ++index) {
    const Value value = values[index];
    const Key key = KeyOf(value);
    const auto holds_value = [&](const Slot& slot) {
      if constexpr (std::is_same_v<Value, std::string_view>) {
        return slot.key == key && (key.size <= 16 || entries[slot.entry_plus_one - 1] == value);
      } else {
        return slot.key == key;
      }
    };
    size_t place = Home(key, slot_count);
    while (slots[place].entry_plus_one != 0 && !holds_value(slots[place])) [[unlikely]] {
      if (--probes_left == 0) return std::nullopt;
      place = (place + 1) & (slot_count - 1);
    }
    if (slots[place].entry_plus_one != 0) [[likely]] {
      indexes[index] = slots[place].entry_plus_one - 1;
      continue;
    }
    if (entries.size() >=
        (index < kSampleValues ? std::min(max_in_sample, max_entries) : max_entries)) {
      return std::nullopt;
    }
    indexes[index] = static_cast<uint32_t>(entries.size());
    entries.push_back(value);
    slots[place] = {key, static_cast<uint32_t>(entries.size())};
    if (entries.size() * 2 > slot_count) {
      Grow(slots);
      slot_count = slots.size();
    }
  }
  return Dictionary<Value>{std::move(entries), std::move(indexes)};
}

}  // namespace tailrace::lake
