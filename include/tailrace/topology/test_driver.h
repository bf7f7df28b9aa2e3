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

struct TestOptions {
  BadRecordPolicy on_bad_record = BadRecordPolicy::kDeadLetter;
  /// How many partitions topics have. Each holds the watermark back until it has a row or is idle.
  /// A topic that is not here has its source's `partitions`, or else one, and grows as it is piped.
  std::map<std::string, int32_t> partitions;
  /// How many partitions each repartition has.
  int32_t repartitions = 3;
  /// Otherwise nothing shows, or crosses a repartition, before `Commit`.
  bool commit_each_pipe = true;
};

/// Runs a topology with no broker or lake, through the code that the runner uses. Not thread-safe.
class TestDriver {
 public:
  static arrow::Result<std::unique_ptr<TestDriver>> Make(
      const Topology& topology, BadRecordPolicy on_bad_record = BadRecordPolicy::kDeadLetter);
  static arrow::Result<std::unique_ptr<TestDriver>> Make(const Topology& topology,
                                                         TestOptions options);
  ~TestDriver();

  /// Runs `records` as one batch. Offsets count from 0 in each partition. A failure goes back
  /// to the last commit, as `Restart` does. A topic that no source reads is ignored.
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

  /// Commits outputs, offsets and a checkpoint, until all has crossed every repartition.
  arrow::Status Commit();
  /// A crash: drops what is not committed, and restores new processors from the checkpoints.
  arrow::Status Restart();
  /// The offset that the next record of `origin` gets. After a restart, pipe again from there.
  int64_t NextOffset(const TopicPartition& origin) const;
  /// Moves the clock, so that partitions become idle, and commits. It starts at the present.
  arrow::Status AdvanceClock(int64_t ms);
  /// Commits, then closes every window, as `--drain` does.
  arrow::Status CloseWindows();
  /// What all stateful processors hold now, and what checkpoints have written so far.
  int64_t state_bytes() const;
  int64_t checkpoint_bytes() const;

  /// Releases a logical partition's stateless processors. Its next batch meets new ones.
  void Release(int32_t partition);

 private:
  struct State;
  explicit TestDriver(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tailrace
