#pragma once

#include <cstdint>
#include <span>

#include "tailrace/record/records.h"
#include "tailrace/topology/test_driver.h"

namespace tailrace {

inline RecordView ViewOf(const TestRecord& record, int64_t offset) {
  return {record.key, record.value, record.timestamp_ms, offset, record.headers};
}

/// Their offsets count up from `offset`.
inline Records RecordsOf(const TopicPartition& origin, std::span<const TestRecord> records,
                         int64_t offset = 0) {
  RecordsBuilder builder;
  for (const TestRecord& record : records) builder.Append(ViewOf(record, offset++));
  return builder.Finish(origin);
}

}  // namespace tailrace
