#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "tailrace/record/records.h"

namespace tailrace {

/// Where reading a partition resumes.
struct Position {
  int64_t next_offset = 0;
  /// Tells a topic from a later one of the same name. Empty where the broker has no ids.
  std::string topic_id;
  /// The tables and topics, each quoted, where some record of this partition has had a key other
  /// than its own. From then on a tombstone's key says nothing about what to delete there.
  std::string rekeyed;
  /// The partition's event time and the name of its checkpoint, as ASCII text that a committer
  /// stores and need not understand. Empty in a stage without state.
  std::string state;

  bool operator==(const Position&) const = default;
};

using Positions = std::map<TopicPartition, Position>;

}  // namespace tailrace
