#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "record/hash_mix.h"
#include "record/key_words.h"

namespace tailrace::lake {

/// Numbers a stored row, from 1 and below 2^48. A number is never used again.
using RowNumber = uint64_t;
inline constexpr RowNumber kNoRow = 0;

/// Maps keys to row numbers, in far less memory than a `KeyTable`: 20 to 24 bytes for a key of up
/// to nine bytes, as any integer is, and the key's own size and four more for a longer one.
///
/// Keys are compared in full, so hashes only decide the speed. Nothing is erased: an entry whose
/// row has died is dropped when its part of the table next fills up.
class KeyIndex {
  static constexpr size_t kShortBytes = 9;
  static constexpr uint64_t kLong = 0xff;

  /// `high` is a key's ninth byte, its size or `kLong`, and the row. `low` is its first eight
  /// bytes, or for a long key half of its hash and its place in `long_keys`.
  struct Slot {
    uint64_t low = 0;
    uint64_t high = 0;

    RowNumber row() const { return high >> 16; }
    uint16_t tag() const { return static_cast<uint16_t>(high); }
    bool is_long() const { return tag() == kLong << 8; }
    /// It follows from the slot alone, so that growing reads no key again.
    uint32_t hash() const { return is_long() ? low : MixWords(low, tag()) >> 32; }
  };

 public:
  /// A key in the form in which it is looked for.
  struct Query {
    std::string_view key;
    /// Without a row, or a place in `long_keys`.
    Slot slot;
    uint32_t hash;
    uint32_t shard;
  };

  /// `is_live` says whether a row is still there.
  explicit KeyIndex(std::function<bool(RowNumber)> is_live) : is_live_(std::move(is_live)) {}

  /// `key` and `hash` are as `EncodedKeys` gives them. Starts to fetch the memory that it needs.
  Query Ask(std::string_view key, uint64_t hash) const {
    Slot slot{static_cast<uint32_t>(hash), kLong << 8};
    if (key.size() <= kShortBytes) {
      const KeyWords words = KeyWords::Load(key.data(), key.size());
      slot = {words.low, words.high | key.size() << 8};
    }
    const Query query{key, slot, slot.hash(), static_cast<uint32_t>(hash >> 56)};
    const Shard& shard = shards_[query.shard];
    const size_t group = shard.HomeOf(query.hash);
    __builtin_prefetch(&shard.marks[group]);
    __builtin_prefetch(&shard.slots[group * kGroupSlots]);
    __builtin_prefetch(&shard.slots[group * kGroupSlots + kGroupSlots / 2]);
    return query;
  }

  /// The key's last row, which may have died, or `kNoRow`.
  [[gnu::always_inline]] RowNumber Find(const Query& query) const {
    const Shard& shard = shards_[query.shard];
    const size_t place = shard.Probe(query);
    return shard.IsHeld(place) ? shard.slots[place].row() : kNoRow;
  }

  /// Returns what `Find` would have.
  [[gnu::always_inline]] RowNumber Set(const Query& query, RowNumber row) {
    Shard& shard = shards_[query.shard];
    const Slot slot{query.slot.low, query.slot.high | row << 16};
    const size_t place = shard.Probe(query);
    if (shard.IsHeld(place)) return std::exchange(shard.slots[place].high, slot.high) >> 16;
    shard.Fill(place, query.hash, slot.is_long() ? shard.AddLongKey(query.key, slot) : slot);
    if (shard.used * 100 > shard.slots.size() * kFullPercent) MakeRoom(shard);
    return kNoRow;
  }

  /// Whether some entries' rows may have died. Growing looks for them only then.
  bool may_hold_dead() const { return may_hold_dead_; }
  void set_may_hold_dead(bool may) { may_hold_dead_ = may; }

  /// The number of entries, dead or not.
  int64_t size() const;
  int64_t memory_bytes() const;

 private:
  /// A shard grows while it still has an empty slot, at which every probe ends.
  static constexpr size_t kFullPercent = 87;
  static constexpr size_t kRoomyPercent = 72;
  static constexpr size_t kGroupSlots = 8;
  static constexpr uint64_t kEachByte = 0x0101'0101'0101'0101;
  static constexpr uint64_t kEachTopBit = kEachByte << 7;

  static uint64_t MarkOf(uint32_t hash) { return (hash & 0x7f) | 0x80; }

  /// Shards grow one at a time and in small steps, so little memory is ever spare. That makes
  /// probes long, so they go through a byte for each slot, and touch only the slots that may match.
  struct Shard {
    /// The group at which a probe starts.
    size_t HomeOf(uint32_t hash) const { return hash * uint64_t{marks.size()} >> 32; }

    bool IsHeld(size_t place) const {
      return (marks[place / kGroupSlots] >> place % kGroupSlots * 8 & 0x80) != 0;
    }

    std::string_view LongKey(const Slot& slot) const {
      const char* start = long_keys.data() + (slot.low >> 32);
      uint32_t size = 0;
      std::memcpy(&size, start, sizeof(size));
      return {start + sizeof(size), size};
    }

    template <typename Matches>
    [[gnu::always_inline]] size_t ProbeFor(uint32_t hash, Matches matches) const {
      for (size_t group = HomeOf(hash);; group = group + 1 < marks.size() ? group + 1 : 0) {
        const auto place_of = [&](uint64_t bits) {
          return group * kGroupSlots + static_cast<size_t>(std::countr_zero(bits)) / 8;
        };
        // The top bit of each byte that has the mark, and seldom of another that is in use.
        const uint64_t differences = marks[group] ^ MarkOf(hash) * kEachByte;
        uint64_t likely = (differences - kEachByte) & ~differences & kEachTopBit;
        for (; likely != 0; likely &= likely - 1) {
          if (matches(slots[place_of(likely)])) return place_of(likely);
        }
        const uint64_t empty = ~marks[group] & kEachTopBit;
        if (empty != 0) return place_of(empty);
      }
    }

    /// The key's slot, or the empty one where it belongs.
    [[gnu::always_inline]] size_t Probe(const Query& query) const {
      if (query.slot.is_long()) {
        return ProbeFor(query.hash, [&](const Slot& slot) {
          return slot.is_long() && slot.hash() == query.hash && LongKey(slot) == query.key;
        });
      }
      return ProbeFor(query.hash, [&](const Slot& slot) {
        return slot.low == query.slot.low && slot.tag() == query.slot.tag();
      });
    }

    /// Returns `slot` with the key's place.
    Slot AddLongKey(std::string_view key, Slot slot);

    void Fill(size_t place, uint32_t hash, Slot slot) {
      marks[place / kGroupSlots] |= MarkOf(hash) << place % kGroupSlots * 8;
      slots[place] = slot;
      ++used;
    }

    /// A word for each group of slots, and in it a byte for each: its hash's mark, or 0 if empty.
    std::vector<uint64_t> marks = std::vector<uint64_t>(1);
    std::vector<Slot> slots = std::vector<Slot>(marks.size() * kGroupSlots);
    size_t used = 0;
    std::string long_keys;
  };

  void MakeRoom(Shard& shard);

  std::function<bool(RowNumber)> is_live_;
  std::array<Shard, 256> shards_;
  bool may_hold_dead_ = false;
};

}  // namespace tailrace::lake
