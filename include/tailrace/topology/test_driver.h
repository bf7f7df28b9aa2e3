#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/records.h"
#include "tailrace/topology/topology.h"

namespace tailrace {

/// A record that owns its bytes.
struct TestRecord {
  std::optional<std::string> key;
  std::optional<std::string> value;
  int64_t timestamp_ms = kNoTimestamp;
  std::string headers{kNoHeaders};  ///< As `EncodeHeaders` writes them.

  bool operator==(const TestRecord&) const = default;
};

struct TestReject {
  std::string node;
  TopicPartition origin;
  int64_t offset;
  TestRecord record;
  Reason reason;
  std::string detail;
};

/// Runs a topology with no broker or lake, through the code that the runner uses. Not thread-safe.
class TestDriver {
 public:
  static arrow::Result<std::unique_ptr<TestDriver>> Make(
      const Topology& topology, BadRecordPolicy on_bad_record = BadRecordPolicy::kDeadLetter);
  ~TestDriver();

  /// Runs `records` as one batch. Offsets count from 0 in each partition. A failure leaves no
  /// output, and offsets and operator state as they were. A topic that no source reads is ignored.
  arrow::Status Pipe(const TopicPartition& origin, const std::vector<TestRecord>& records);
  /// Runs records that already have their offsets.
  arrow::Status Pipe(const Records& records);

  /// Makes the next `Pipe` fail with `failure`, after it has run the operators.
  void FailNext(arrow::Status failure);

  /// How many records wait in `topic`.
  int64_t Size(const std::string& topic) const;
  /// Removes the oldest; fails if there is none.
  arrow::Result<TestRecord> Read(const std::string& topic);
  /// Removes them all.
  std::vector<TestRecord> Drain(const std::string& topic);

  /// Every row written to a table so far, in its latest columns.
  arrow::Result<std::shared_ptr<arrow::Table>> Table(const std::string& name) const;
  std::vector<std::string> table_names() const;

  /// Removes the dead letters.
  std::vector<TestReject> DrainRejects();

  /// A logical partition's state, by node name. `Restore` ignores names that it does not know.
  arrow::Result<std::map<std::string, std::string>> Snapshot(int32_t partition);
  arrow::Status Restore(int32_t partition, const std::map<std::string, std::string>& snapshot);
  /// Releases a logical partition's processors. Its next batch meets new ones.
  void Release(int32_t partition);

 private:
  struct State;
  explicit TestDriver(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tailrace
