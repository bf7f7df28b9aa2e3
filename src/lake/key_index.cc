#include "lake/key_index.h"

#include <utility>

#include "tailrace/base/status.h"

namespace tailrace::lake {

KeyIndex::Slot KeyIndex::Shard::AddLongKey(std::string_view key, Slot slot) {
  const uint64_t place = long_keys.size();
  const auto size = static_cast<uint32_t>(key.size());
  TAILRACE_CHECK(place <= UINT32_MAX);  // A terabyte, over all shards.
  long_keys.append(reinterpret_cast<const char*>(&size), sizeof(size)).append(key);
  return {place << 32 | slot.hash(), slot.high};
}

void KeyIndex::MakeRoom(Shard& shard) {
  std::vector<Slot>& held = shard.slots;
  // Empty slots are scattered, so this does not branch on them.
  size_t count = 0;
  for (const Slot slot : held) {
    held[count] = slot;
    count += slot.high != 0 ? 1 : 0;
  }
  held.resize(count);
  if (may_hold_dead_) {
    std::erase_if(held, [&](const Slot& slot) { return !is_live_(slot.row()); });
  }
  const size_t groups = held.size() * 100 / kRoomyPercent / kGroupSlots + 1;
  Shard grown{.marks = std::vector<uint64_t>(groups)};
  // Room for as many more long keys as the slots have.
  grown.long_keys.reserve(shard.long_keys.size() * kFullPercent / kRoomyPercent);
  for (Slot slot : held) {
    if (slot.is_long()) slot = grown.AddLongKey(shard.LongKey(slot), slot);
    const uint32_t hash = slot.hash();
    grown.Fill(grown.ProbeFor(hash, [](const Slot&) { return false; }), hash, slot);
  }
  shard = std::move(grown);
}

int64_t KeyIndex::size() const {
  size_t entries = 0;
  for (const Shard& shard : shards_) entries += shard.used;
  return static_cast<int64_t>(entries);
}

int64_t KeyIndex::memory_bytes() const {
  size_t bytes = sizeof(*this);
  for (const Shard& shard : shards_) {
    bytes += shard.slots.capacity() * sizeof(Slot) + shard.marks.capacity() * sizeof(uint64_t) +
             shard.long_keys.capacity();
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace tailrace::lake
