#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/rejects.h"

namespace tailrace {

// Event times and watermarks are microseconds since 1970, in UTC.

/// The start of year 1 and the end of year 9999. Every event time lies between them.
inline constexpr int64_t kEarliestTimeUs = -62'135'596'800'000'000;
inline constexpr int64_t kLatestTimeUs = 253'402'300'799'999'999;
/// The watermark before any row has been seen.
inline constexpr int64_t kNoWatermark = INT64_MIN;

/// Where a stateful processor puts its results. Each call runs everything downstream before it
/// returns, so results in batches of `kBatchRows` or so take bounded memory, however many there
/// are. Pass a failure on at once.
class Emitter {
 public:
  static constexpr int64_t kBatchRows = 8192;

  /// `rows` have the plan's `output` columns. If the plan is `changing`, each is the new result for
  /// its key, and no key comes twice in one batch.
  virtual arrow::Status Emit(const std::shared_ptr<arrow::RecordBatch>& rows) = 0;

  /// For a `changing` plan: these keys no longer have a result. `keys` has just the columns of the
  /// plan's `key`, in that order.
  virtual arrow::Status Delete(const std::shared_ptr<arrow::RecordBatch>& keys) = 0;

  /// Sets aside the rows of `rows` that `faults` index. If `rows` is the batch being processed, and
  /// came from a source with no repartition between, the rejects are its records; else each is the
  /// row as JSON.
  virtual arrow::Status Reject(const std::shared_ptr<arrow::RecordBatch>& rows,
                               const Faults& faults) = 0;

 protected:
  ~Emitter() = default;
};

/// One partition's instance of an operator with state. One thread calls it. After any failure it is
/// destroyed, and a new one is restored from the last commit.
class StatefulProcessor {
 public:
  /// Takes one batch of a checkpoint, and has copied it by the time it returns. `part` is the
  /// processor's own label for a kind of batch. Keep batches to a few MiB.
  using Save = std::function<arrow::Status(int32_t part, const arrow::RecordBatch& batch)>;

  virtual ~StatefulProcessor() = default;

  /// Takes rows of input number `input`: at least one, with that input's `columns` in that order,
  /// and then, if the plan is `timed`, `kEventTimeColumn` without nulls. No row is late, either for
  /// its origin or for the last `Advance`. Rows of different origins interleave in any order.
  virtual arrow::Status Process(int input, const std::shared_ptr<arrow::RecordBatch>& rows,
                                Emitter& out) = 0;

  /// The watermark, the least over all inputs, has risen. Only for a `timed` plan. It is called as
  /// often as `Process`, so should cost next to nothing unless something closes.
  virtual arrow::Status Advance(int64_t /*watermark_us*/, Emitter& /*out*/) {
    return arrow::Status::OK();
  }

  /// A commit follows: emit the results that have changed.
  virtual arrow::Status Flush(Emitter& /*out*/) { return arrow::Status::OK(); }

  /// Saves what has changed since the last checkpoint or restore, which may be nothing; or, if
  /// `full`, everything. A processor that cannot tell may always save everything, if its `Restore`
  /// then replaces what it has.
  virtual arrow::Status Checkpoint(bool full, const Save& save) = 0;

  /// Takes back, on a new instance and in order, the batches of a full checkpoint and of each one
  /// since. The chain may also start from empty state. `batch` may be kept.
  virtual arrow::Status Restore(int32_t part, const std::shared_ptr<arrow::RecordBatch>& batch) = 0;

  /// Ends the batches of one checkpoint, which was taken after `Advance(watermark_us)`. Drop what
  /// that had closed, without emitting it, so that checkpoints need not list what time evicts. The
  /// last call has the present watermark, even if nothing was saved with it.
  virtual arrow::Status Restored(int64_t /*watermark_us*/) { return arrow::Status::OK(); }

  /// Roughly the memory held. Called after every batch, so keep a running count.
  virtual int64_t state_bytes() const = 0;
};

/// What a stateful operator is, for inputs of known columns.
struct StatefulPlan {
  struct Input {
    /// The columns that the processor reads, which are all that cross a repartition. Metadata
    /// columns may be among them. Unset means all but the hidden ones.
    std::optional<std::vector<std::string>> columns;
    /// Rows with equal values in these, of any input, must meet in one processor; with none, all
    /// rows must. They are among `columns`, and have the same types in every input. The topology
    /// repartitions unless it knows that they already meet. Unset, in every input, leaves rows in
    /// the partitions that they are in.
    std::optional<std::vector<std::string>> partition_by;
  };

  /// One for each parent.
  std::vector<Input> inputs;

  /// Payload columns; then any metadata columns; then, if results have a time that a window or join
  /// downstream may use, `EventTimeField()`.
  std::shared_ptr<arrow::Schema> output;

  std::function<arrow::Result<std::unique_ptr<StatefulProcessor>>(int32_t partition)> instantiate;

  /// Differs whenever old checkpoints would mean something else: functions, keys, window sizes,
  /// layout version. The inputs' types, the source's time and the node's name are covered already.
  std::string fingerprint;

  /// Whether it goes by event time. Its sources then need a `max_delay`, and rows whose time is
  /// null, late or implausible are set aside before they reach it.
  bool timed = false;
  /// The least watermark at which a row of this time is late: above the time, and never lower for a
  /// later one. For windows, the end of the row's first. Unset means time + 1.
  std::function<int64_t(int64_t time_us)> late_from;
  /// The least watermark by which everything is emitted that rows up to this time give. A drain
  /// advances that far. Unset means time + 1.
  std::function<int64_t(int64_t time_us)> closed_by;
  /// No result's time is more than this below the watermark as it was before the call that emits
  /// it. A window's results, with time `window_end - 1`, need 0; a left join needs its bound.
  int64_t output_delay_us = 0;

  /// The output columns that identify a result, such as a window and a group. A topic sink with no
  /// key of its own takes these.
  std::vector<std::string> key;
  /// Whether a later result replaces an earlier one of the same `key`. Sinks then upsert and
  /// delete, a stateless node that drops a row deletes its key, and no stateful node may follow.
  bool changing = false;

  /// For each column of the first input's `partition_by`, the output column that has its values, or
  /// "". It may save the next stateful node a repartition.
  std::vector<std::string> partition_columns;
  /// An output column that equals the results' time, if there is one.
  std::string time_column;

  /// Whether a failure of `Process` may be some row's fault. The stage then goes back to its last
  /// commit and halves the batch until such rows stand alone. Otherwise a failure stops the run.
  bool blames_rows = false;

  /// Optional halves that together equal a plan with one input. They replace it where there is a
  /// repartition, and only their `output` and `instantiate` are read.
  ///
  /// A `combiner` runs before the repartition, one for all of a process's partitions. It takes what
  /// this plan would. It emits the `partition_by` columns under their own names, whatever else it
  /// likes, and last, if timed, an event time with the same `late_from` as the rows that it stands
  /// for. It is never checkpointed: `Flush` must emit all that it holds, and `Advance` all that
  /// would be late. The `merger` takes those batches, and emits this plan's `output`.
  std::shared_ptr<const StatefulPlan> combiner;
  std::shared_ptr<const StatefulPlan> merger;
};

/// The recipe for a node with state. It is called once, with each parent's columns, metadata
/// included. A failure is a configuration fault.
using StatefulOperator =
    std::function<arrow::Result<StatefulPlan>(const std::vector<std::shared_ptr<arrow::Schema>>&)>;

}  // namespace tailrace
