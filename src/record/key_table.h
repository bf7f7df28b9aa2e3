#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "record/key_words.h"
#include "record/keys.h"

namespace tailrace {

/// Gives each distinct key a small id, so that what belongs to it can live in plain vectors.
///
/// Ids count up from 0 in order of first appearance; one that was erased is given out again first.
/// A key of up to 15 bytes takes 27 to 37 bytes in all, and a longer one its own size more.
class KeyTable {
 public:
  static constexpr uint32_t kAbsent = ~uint32_t{0};

  /// Sets `ids[row]` for every row, adding the keys that are new.
  void Insert(const EncodedKeys& keys, std::span<uint32_t> ids);
  /// Sets `ids[i]` for row `rows[i]`.
  void Insert(const EncodedKeys& keys, std::span<const int32_t> rows, std::span<uint32_t> ids);
  /// Sets `ids[row]` for every row, to `kAbsent` if its key is not held.
  void Find(const EncodedKeys& keys, std::span<uint32_t> ids) const;

  /// One key at a time, which is several times slower in a table that outgrows the cache.
  uint32_t Insert(std::string_view key);
  uint32_t Find(std::string_view key) const;

  /// `id` must be in use.
  void Erase(uint32_t id);

  /// The number of keys held.
  int64_t size() const { return std::ssize(entries_) - std::ssize(free_ids_); }
  /// Every id is below this.
  uint32_t id_limit() const { return static_cast<uint32_t>(entries_.size()); }
  bool in_use(uint32_t id) const { return TagOf(entries_[id]) != kFree; }
  /// Valid until the table next changes.
  std::string_view key(uint32_t id) const {
    const KeyWords& entry = entries_[id];
    if (TagOf(entry) != kLong) return {reinterpret_cast<const char*>(&entry), TagOf(entry)};
    return {long_keys_.data() + entry.low, static_cast<uint32_t>(entry.high)};
  }

  /// These ids' keys, as `EncodedKeys::FromArray` takes them.
  std::shared_ptr<arrow::BinaryArray> ToArray(std::span<const uint32_t> ids) const;
  /// These ids' keys as columns. See `DecodeKeys`.
  arrow::Result<arrow::ArrayVector> Decode(const arrow::DataTypeVector& types,
                                           std::span<const uint32_t> ids) const;

  int64_t memory_bytes() const;

 private:
  // An entry's last byte is the size of a key that lies in it, or one of these.
  static constexpr size_t kLong = 16;  // `low` is a place in `long_keys_`, and `high` a size.
  static constexpr size_t kFree = 17;
  static size_t TagOf(const KeyWords& entry) { return entry.high >> 56; }

  struct Slot {
    uint32_t hash = 0;
    uint32_t id = kAbsent;
  };

  template <typename RowAt, typename Visit>
  void Prefetching(const EncodedKeys& keys, size_t count, RowAt row_at, Visit visit) const;
  size_t Probe(std::string_view key, KeyWords words, uint32_t hash) const;
  uint32_t FindOrAdd(std::string_view key, KeyWords words, uint32_t hash);
  uint32_t Add(std::string_view key, KeyWords words, uint32_t hash, size_t slot);
  void Grow();
  void CompactLongKeys();

  std::vector<Slot> slots_ = std::vector<Slot>(8);  // Linear probing; a power of two.
  std::vector<KeyWords> entries_;                   // By id.
  std::vector<uint32_t> free_ids_;
  std::string long_keys_;
  size_t erased_bytes_ = 0;
};

}  // namespace tailrace
