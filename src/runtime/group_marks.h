#pragma once

#include <string>
#include <string_view>

#include "base/stored_version.h"
#include "base/text.h"
#include "tailrace/base/status.h"
#include "tailrace/kafka/cluster.h"
#include "tailrace/record/position.h"

// The metadata of a group's offsets says whose they are: `tailrace/1`, then ` lake=` and the id of
// the lake that the pipeline writes, if any.

namespace tailrace {

inline constexpr std::string_view kAnyGroupMark = "tailrace/";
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

/// Refuses the offsets of `group` if a later release has marked them.
inline arrow::Status CheckMarks(const std::string& group, const GroupOffsets& offsets) {
  for (const auto& [partition, offset] : offsets) {
    const std::string mark = offset.metadata.substr(0, offset.metadata.find(' '));
    if (!mark.starts_with(kAnyGroupMark) || mark == kGroupMark) continue;
    return At("the offset of group " + Quoted(group) + " in " + partition.ToString(),
              UnknownVersion(Printable(mark.substr(kAnyGroupMark.size())), 1));
  }
  return arrow::Status::OK();
}

/// "" if the offset is not that of a pipeline with a lake.
inline std::string_view LakeOf(const GroupOffset& offset) {
  const std::string_view mark = offset.metadata;
  return mark.starts_with(kLakeMark) ? mark.substr(kLakeMark.size()) : "";
}

}  // namespace tailrace
