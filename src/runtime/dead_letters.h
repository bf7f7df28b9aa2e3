#pragma once

#include <cstdint>
#include <string>

#include <arrow/result.h>

#include "tailrace/kafka/cluster.h"
#include "tailrace/record/records.h"
#include "tailrace/record/rejects.h"

namespace tailrace {

/// What `Producer::FitTopic` limits.
inline int64_t SizeOf(const RecordView& record) {
  return std::ssize(record.key.value_or("")) + std::ssize(record.value.value_or("")) +
         std::ssize(record.headers);
}

/// The rejects as records for `topic`, by its `rules`, as in docs/guarantees.md.
arrow::Result<Records> DeadLetters(const Rejects& rejects, const std::string& topic,
                                   const TopicRules& rules);

}  // namespace tailrace
