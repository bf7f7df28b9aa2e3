#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "record/hash_mix.h"
#include "record/key_words.h"

namespace tailrace {

/// Finds what a field name, spelt exactly so, stands for. A name of up to 16 bytes costs no branch
/// on its length, which a record with fields in any order would mispredict.
template <typename Target>
class SpellingIndex {
 public:
  /// Null if unknown. 16 bytes must be readable from the start of `name`, which holds no NUL.
  [[gnu::always_inline]] Target* Find(std::string_view name) const {
    const Head head = HeadOf(name);
    for (size_t at = Hash(head, name);; ++at) {
      const Slot& slot = slots_[at & mask_];
      if (!slot.target) return nullptr;
      if (slot.head == head && (name.size() < sizeof(Head) || *slot.name == name)) {
        return slot.target;
      }
    }
  }

  /// `name` must be unknown, and readable as for `Find`. Past a limit, does nothing.
  void Add(std::string_view name, Target* target) {
    if (names_.size() == kMaxNames) return;
    const Slot added{HeadOf(name), target, &names_.emplace_back(name)};
    if (names_.size() * kSlotsPerName > slots_.size()) {
      const auto old = std::exchange(slots_, std::vector<Slot>(slots_.size() * 4));
      mask_ = slots_.size() - 1;
      for (const Slot& slot : old) {
        if (slot.target) Place(slot);
      }
    }
    Place(added);
  }

 private:
  static constexpr size_t kMaxNames = 8192;
  static constexpr size_t kSlotsPerName = 4;

  /// A name's first bytes, then zeros.
  using Head = KeyWords;

  struct Slot {
    Head head;
    Target* target = nullptr;
    const std::string* name = nullptr;
  };

  static uint64_t Load(const void* bytes) {
    uint64_t word = 0;
    std::memcpy(&word, bytes, sizeof(word));
    return word;
  }

  static Head HeadOf(std::string_view name) {
    return Head::Load(name.begin(), std::min(name.size(), sizeof(Head)));
  }

  static size_t Hash(Head head, std::string_view name) {
    uint64_t hash = MixWords(head.low, head.high);
    for (size_t at = sizeof(Head); at < name.size(); at += 8) {
      hash = MixWords(hash, Load(name.data() + std::min(at, name.size() - 8)));
    }
    return hash >> 24;
  }

  void Place(const Slot& slot) {
    size_t at = Hash(slot.head, *slot.name);
    while (slots_[at & mask_].target) ++at;
    slots_[at & mask_] = slot;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(64);
  size_t mask_ = slots_.size() - 1;
  std::deque<std::string> names_;
};

}  // namespace tailrace
