#pragma once

#include <cstdint>

#include <arrow/status.h>

namespace tailrace {

/// What a stage gathers in memory, and can do with less of.
enum class MemoryUse : uint8_t {
  kFetch,      ///< One broker's answer, as it is compressed.
  kPutOff,     ///< What is fetched ahead for partitions whose records are put off.
  kOrdered,    ///< Records that wait for their turn in event time.
  kJobs,       ///< Records that are being decoded, or soon will be.
  kProduced,   ///< Records that the brokers have not acknowledged.
  kRows,       ///< Rows that wait for a row group to fill.
  kRowGroup,   ///< One row group, before it is encoded.
  kEncoding,   ///< Row groups that are being encoded.
  kFiles,      ///< What open files have not yet handed to their disk or bucket.
  kChanges,    ///< The upserts of one commit.
  kDeletions,  ///< The positions that one job of upkeep drops.
};

/// What one stage's buffer may take now, which is less while other jobs run. Any thread may ask.
int64_t BytesFor(MemoryUse use);

/// What the state and the indexes of all jobs may take between them.
int64_t BytesForState();

/// Puts a limit on the process's resident memory for as long as one job runs. Jobs that run at once
/// share the least of their limits. Without any, each buffer has its full size.
class MemoryLimit {
 public:
  /// What a job holds that cannot shrink, from least to most.
  enum class Holds : uint8_t { kNothing, kIndex, kState };

  /// 0 takes the cgroup's limit, or the machine's memory.
  explicit MemoryLimit(int64_t bytes);
  MemoryLimit(const MemoryLimit&) = delete;
  ~MemoryLimit();

  /// Gives the job's stages their part of what the process does not take already. Call it once the
  /// job is planned. A configuration fault if a limit was given, and leaves too little.
  arrow::Status ShareOut(int64_t stages, Holds holds);
};

}  // namespace tailrace
