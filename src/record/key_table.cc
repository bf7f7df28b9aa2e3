#include "record/key_table.h"

#include <utility>

#include "record/bytes_builder.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

constexpr size_t kInlineBytes = 15;

/// The entry of a short key. A long key's is never compared.
template <KeyWords (*kRead)(const char*, size_t) = KeyWords::Load>
KeyWords WordsOf(std::string_view key) {
  if (key.size() > kInlineBytes) return {};
  KeyWords words = kRead(key.data(), key.size());
  words.high |= uint64_t{key.size()} << 56;
  return words;
}

}  // namespace

/// Calls `visit(i, key, hash)`, having fetched the slot and then the entry some rows ahead.
template <typename RowAt, typename Visit>
void KeyTable::Prefetching(const EncodedKeys& keys, size_t count, RowAt row_at, Visit visit) const {
  constexpr size_t kAhead = 8;
  constexpr size_t kCachedSlots = 4096;
  for (size_t i = 0; i < count; ++i) {
    if (slots_.size() > kCachedSlots && i + 2 * kAhead < count) {
      const size_t mask = slots_.size() - 1;
      __builtin_prefetch(&slots_[keys.hash(row_at(i + 2 * kAhead)) & mask]);
      const uint32_t id = slots_[keys.hash(row_at(i + kAhead)) & mask].id;
      __builtin_prefetch(entries_.data() + (id == kAbsent ? 0 : id));
    }
    const int64_t row = row_at(i);
    visit(i, keys[row], static_cast<uint32_t>(keys.hash(row)));
  }
}

inline size_t KeyTable::Probe(std::string_view key, KeyWords words, uint32_t hash) const {
  const size_t mask = slots_.size() - 1;
  for (size_t at = hash & mask;; at = (at + 1) & mask) {
    const Slot slot = slots_[at];
    if (slot.id == kAbsent) return at;
    if (slot.hash != hash) continue;
    if (key.size() <= kInlineBytes ? entries_[slot.id] == words : this->key(slot.id) == key) {
      return at;
    }
  }
}

inline uint32_t KeyTable::FindOrAdd(std::string_view key, KeyWords words, uint32_t hash) {
  const size_t at = Probe(key, words, hash);
  return slots_[at].id != kAbsent ? slots_[at].id : Add(key, words, hash, at);
}

uint32_t KeyTable::Add(std::string_view key, KeyWords words, uint32_t hash, size_t slot) {
  if (key.size() > kInlineBytes) {
    words = {long_keys_.size(), uint64_t{kLong} << 56 | key.size()};
    long_keys_.append(key);
  }
  uint32_t id = id_limit();
  if (free_ids_.empty()) {
    TAILRACE_CHECK(id != kAbsent);
    entries_.push_back(words);
  } else {
    id = free_ids_.back();
    free_ids_.pop_back();
    entries_[id] = words;
  }
  slots_[slot] = {hash, id};
  if (static_cast<size_t>(size()) * 8 > slots_.size() * 5) Grow();
  return id;
}

void KeyTable::Grow() {
  const auto old = std::exchange(slots_, std::vector<Slot>(slots_.size() * 2));
  const size_t mask = slots_.size() - 1;
  for (const Slot slot : old) {
    if (slot.id == kAbsent) continue;
    size_t at = slot.hash & mask;
    while (slots_[at].id != kAbsent) at = (at + 1) & mask;
    slots_[at] = slot;
  }
}

void KeyTable::Insert(const EncodedKeys& keys, std::span<uint32_t> ids) {
  TAILRACE_CHECK(std::ssize(ids) == keys.size());
  Prefetching(
      keys, ids.size(), [](size_t i) { return i; },
      [&](size_t i, std::string_view key, uint32_t hash) {
        ids[i] = FindOrAdd(key, WordsOf(key), hash);
      });
}

void KeyTable::Insert(const EncodedKeys& keys, std::span<const int32_t> rows,
                      std::span<uint32_t> ids) {
  TAILRACE_CHECK(ids.size() == rows.size());
  Prefetching(
      keys, ids.size(), [rows](size_t i) { return rows[i]; },
      [&](size_t i, std::string_view key, uint32_t hash) {
        ids[i] = FindOrAdd(key, WordsOf(key), hash);
      });
}

void KeyTable::Find(const EncodedKeys& keys, std::span<uint32_t> ids) const {
  TAILRACE_CHECK(std::ssize(ids) == keys.size());
  Prefetching(
      keys, ids.size(), [](size_t i) { return i; },
      [&](size_t i, std::string_view key, uint32_t hash) {
        ids[i] = slots_[Probe(key, WordsOf(key), hash)].id;
      });
}

uint32_t KeyTable::Insert(std::string_view key) {
  return FindOrAdd(key, WordsOf<KeyWords::Copy>(key), static_cast<uint32_t>(HashKey(key)));
}

uint32_t KeyTable::Find(std::string_view key) const {
  return slots_[Probe(key, WordsOf<KeyWords::Copy>(key), static_cast<uint32_t>(HashKey(key)))].id;
}

void KeyTable::Erase(uint32_t id) {
  TAILRACE_CHECK(in_use(id));
  const size_t mask = slots_.size() - 1;
  size_t hole = HashKey(key(id)) & mask;
  while (slots_[hole].id != id) hole = (hole + 1) & mask;
  // Later keys of the run move back, unless that would put one before its home.
  for (size_t at = (hole + 1) & mask; slots_[at].id != kAbsent; at = (at + 1) & mask) {
    if (((at - slots_[at].hash) & mask) < ((at - hole) & mask)) continue;
    slots_[hole] = slots_[at];
    hole = at;
  }
  slots_[hole] = {};
  if (TagOf(entries_[id]) == kLong) erased_bytes_ += key(id).size();
  entries_[id] = {0, uint64_t{kFree} << 56};
  free_ids_.push_back(id);
  if (erased_bytes_ > long_keys_.size() / 2 + entries_.size()) CompactLongKeys();
}

void KeyTable::CompactLongKeys() {
  std::string kept;
  kept.reserve(long_keys_.size() - erased_bytes_);
  for (uint32_t id = 0; id < id_limit(); ++id) {
    if (TagOf(entries_[id]) != kLong) continue;
    const size_t place = kept.size();
    kept.append(key(id));
    entries_[id].low = place;
  }
  long_keys_ = std::move(kept);
  erased_bytes_ = 0;
}

std::shared_ptr<arrow::BinaryArray> KeyTable::ToArray(std::span<const uint32_t> ids) const {
  BytesBuilder builder;
  builder.Reserve(std::ssize(ids), std::ssize(ids) * 8);
  for (const uint32_t id : ids) {
    const size_t tag = TagOf(entries_[id]);
    if (tag > kInlineBytes) {
      builder.Append(key(id));
      continue;
    }
    std::memcpy(builder.bytes().Room(16), &entries_[id], 16);
    builder.bytes().Advance(static_cast<int64_t>(tag));
    builder.EndValue();
  }
  return builder.Finish();
}

arrow::Result<arrow::ArrayVector> KeyTable::Decode(const arrow::DataTypeVector& types,
                                                   std::span<const uint32_t> ids) const {
  std::vector<std::string_view> keys(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) keys[i] = key(ids[i]);
  return DecodeKeys(types, keys);
}

int64_t KeyTable::memory_bytes() const {
  return static_cast<int64_t>(slots_.capacity() * sizeof(Slot) +
                              entries_.capacity() * sizeof(KeyWords) +
                              free_ids_.capacity() * sizeof(uint32_t) + long_keys_.capacity());
}

}  // namespace tailrace
