#pragma once

#include <cstdint>
#include <string>

#include <arrow/result.h>

#include "tailrace/record/records.h"
#include "tailrace/record/rejects.h"

namespace tailrace {

/// What `Producer::FitTopic` limits.
inline int64_t SizeOf(const RecordView& record) {
  return std::ssize(record.key.value_or("")) + std::ssize(record.value.value_or("")) +
         std::ssize(record.headers);
}

/// The rejects as records for `topic`, each of at most `max_bytes`, as in docs/guarantees.md.
arrow::Result<Records> DeadLetters(const Rejects& rejects, const std::string& topic,
                                   int64_t max_bytes);

}  // namespace tailrace
