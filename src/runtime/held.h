#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "tailrace/record/position.h"

namespace tailrace {

/// A partition's progress in the process that holds it. Each offset is at or past the one before.
struct Held {
  Position committed;
  Position sealed;
  Position delivered;
  int64_t read = 0;
  int64_t end = 0;
  bool at_end = false;
  /// Set from when its decoder cannot go on until it has. It is paused until the time comes.
  bool stuck = false;
  std::optional<int64_t> parked_until_ms;
  /// It is paused at a cut, until the others get there.
  bool at_cut = false;
};

using HeldPartitions = std::map<TopicPartition, Held>;

inline Positions PositionsOf(const HeldPartitions& held, Position Held::* which) {
  Positions positions;
  for (const auto& [partition, progress] : held) positions[partition] = progress.*which;
  return positions;
}

}  // namespace tailrace
