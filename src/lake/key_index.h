#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "record/key_words.h"

namespace tailrace::lake {

/// Numbers a stored row, from 1 and below 2^48. A number is never used again.
using RowNumber = uint64_t;
inline constexpr RowNumber kNoRow = 0;

/// Maps keys to row numbers, in far less memory than a `KeyTable`: 19 to 23 bytes for a key of up
/// to nine bytes, as any integer is, and the key's own size and four more for a longer one.
///
/// Keys are compared in full, so hashes only decide the speed. Nothing is erased: an entry whose
/// row has died is dropped when its part of the table next fills up.
class KeyIndex {
 public:
  /// `is_live` says whether a row is still there.
  explicit KeyIndex(std::function<bool(RowNumber)> is_live) : is_live_(std::move(is_live)) {}

  // Each `key` and `hash` are as `EncodedKeys` gives them.

  void Prefetch(uint64_t hash) const {
    const Shard& shard = ShardOf(hash);
    const Slot* home = shard.slots.data() + shard.Home(static_cast<uint32_t>(hash));
    __builtin_prefetch(home);
    __builtin_prefetch(home + 4);
  }

  /// The key's last row, which may have died, or `kNoRow`.
  RowNumber Find(std::string_view key, uint64_t hash) const {
    const Shard& shard = ShardOf(hash);
    return shard.slots[shard.Probe(key, hash)].row();
  }

  /// Returns what `Find` would have.
  RowNumber Set(std::string_view key, uint64_t hash, RowNumber row);

  /// Says that a row has died without its key getting another.
  void NoteDeath() { ++deaths_; }

  int64_t memory_bytes() const;

 private:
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
  };

  static Slot ShortSlot(std::string_view key) {
    const KeyWords words = KeyWords::Load(key.data(), key.size());
    return {words.low, words.high | key.size() << 8};
  }

  /// Shards grow one at a time and in small steps, so little memory is ever spare.
  struct Shard {
    size_t Home(uint32_t hash) const { return (hash * uint64_t{slots.size()}) >> 32; }

    std::string_view LongKey(const Slot& slot) const {
      const char* start = long_keys.data() + (slot.low >> 32);
      uint32_t size = 0;
      std::memcpy(&size, start, sizeof(size));
      return {start + sizeof(size), size};
    }

    template <typename Matches>
    size_t ProbeFor(uint32_t hash, Matches matches) const {
      size_t place = Home(hash);
      while (slots[place].high != 0 && !matches(slots[place])) {
        if (++place == slots.size()) place = 0;
      }
      return place;
    }

    /// The key's slot, or the empty one where it belongs.
    size_t Probe(std::string_view key, uint64_t whole_hash) const {
      const auto hash = static_cast<uint32_t>(whole_hash);
      if (key.size() > kShortBytes) {
        return ProbeFor(hash, [&](const Slot& slot) {
          return static_cast<uint32_t>(slot.low) == hash && slot.is_long() && LongKey(slot) == key;
        });
      }
      return ProbeFor(hash, [wanted = ShortSlot(key)](const Slot& slot) {
        return slot.low == wanted.low && slot.tag() == wanted.tag();
      });
    }

    uint64_t AddLongKey(std::string_view key, uint32_t hash);

    std::vector<Slot> slots = std::vector<Slot>(4);
    size_t used = 0;
    std::string long_keys;
    /// What `deaths_` was when dead entries were last dropped.
    uint64_t deaths_seen = 0;
  };

  const Shard& ShardOf(uint64_t hash) const { return shards_[hash >> 56]; }
  void MakeRoom(Shard& shard);

  std::function<bool(RowNumber)> is_live_;
  std::array<Shard, 256> shards_;
  uint64_t deaths_ = 0;
};

}  // namespace tailrace::lake
