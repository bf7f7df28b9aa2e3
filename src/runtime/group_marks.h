#pragma once

#include <string>
#include <string_view>

#include "tailrace/kafka/cluster.h"
#include "tailrace/record/position.h"

// The metadata of a group's offsets says whose they are: `tailrace/1`, then ` lake=` and the id of
// the lake that the pipeline writes, if any.

namespace tailrace {

inline constexpr std::string_view kGroupMark = "tailrace/1";
inline constexpr std::string_view kLakeMark = "tailrace/1 lake=";

inline GroupOffsets MarkedOffsets(const Positions& positions, const std::string& lake_id) {
  const std::string mark =
      lake_id.empty() ? std::string(kGroupMark) : std::string(kLakeMark) + lake_id;
  GroupOffsets offsets;
  for (const auto& [partition, position] : positions) {
    offsets[partition] = {position.next_offset, mark};
  }
  return offsets;
}

/// "" if the offset is not that of a pipeline with a lake.
inline std::string_view LakeOf(const GroupOffset& offset) {
  const std::string_view mark = offset.metadata;
  return mark.starts_with(kLakeMark) ? mark.substr(kLakeMark.size()) : "";
}

}  // namespace tailrace
