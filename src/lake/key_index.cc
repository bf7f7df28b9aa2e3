#include "lake/key_index.h"

#include <utility>

#include "record/keys.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

constexpr size_t kFullPercent = 85;
constexpr size_t kRoomyPercent = 70;

}  // namespace

uint64_t KeyIndex::Shard::AddLongKey(std::string_view key, uint32_t hash) {
  const uint64_t place = long_keys.size();
  const auto size = static_cast<uint32_t>(key.size());
  TAILRACE_CHECK(place <= UINT32_MAX);  // A terabyte, over all shards.
  long_keys.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(key);
  return place << 32 | hash;
}

RowNumber KeyIndex::Set(std::string_view key, uint64_t hash, RowNumber row) {
  Shard& shard = shards_[hash >> 56];
  Slot* slot = &shard.slots[shard.Probe(key, hash)];
  const RowNumber old = slot->row();
  if (old == kNoRow) {
    if ((shard.used + 1) * 100 > shard.slots.size() * kFullPercent) {
      MakeRoom(shard);
      slot = &shard.slots[shard.Probe(key, hash)];
    }
    ++shard.used;
    *slot = key.size() > kShortBytes
                ? Slot{shard.AddLongKey(key, static_cast<uint32_t>(hash)), kLong << 8}
                : ShortSlot(key);
  }
  slot->high = row << 16 | slot->tag();
  return old;
}

void KeyIndex::MakeRoom(Shard& shard) {
  if (shard.deaths_seen != deaths_) {
    for (Slot& slot : shard.slots) {
      if (slot.high == 0 || is_live_(slot.row())) continue;
      slot = {};
      --shard.used;
    }
  }
  Shard grown{std::vector<Slot>((shard.used + 3) * 100 / kRoomyPercent), shard.used, {}, deaths_};
  // Room for as many more long keys as the slots have.
  grown.long_keys.reserve(shard.long_keys.size() * kFullPercent / kRoomyPercent);
  for (Slot slot : shard.slots) {
    if (slot.high == 0) continue;
    auto hash = static_cast<uint32_t>(slot.low);
    if (slot.is_long()) {
      slot.low = grown.AddLongKey(shard.LongKey(slot), hash);
    } else {
      const size_t size = slot.tag() >> 8;
      hash = static_cast<uint32_t>(HashKey({reinterpret_cast<const char*>(&slot), size}));
    }
    grown.slots[grown.ProbeFor(hash, [](const Slot&) { return false; })] = slot;
  }
  shard = std::move(grown);
}

int64_t KeyIndex::memory_bytes() const {
  size_t bytes = sizeof(*this);
  for (const Shard& shard : shards_) {
    bytes += shard.slots.capacity() * sizeof(Slot) + shard.long_keys.capacity();
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace tailrace::lake
