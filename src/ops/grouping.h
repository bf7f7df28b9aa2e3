#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "ops/accumulator.h"
#include "ops/bound_formula.h"
#include "ops/window_bound.h"
#include "tailrace/ops/group_by.h"

namespace tailrace {

/// `GroupByOptions`, and what only SQL asks for.
struct GroupingOptions : GroupByOptions {
  /// A column of the output: a copy of one that `GroupBy` would give, or else SQL over those.
  struct Output {
    std::string name;
    std::string copy_of;
    std::string sql;
  };

  /// None gives what `GroupBy` does. A group on which one fails stops the run.
  std::vector<Output> outputs;
  /// For each key, the window that it bounds, if any. The groups then end with that window.
  std::vector<std::optional<WindowBound>> key_bounds;
  /// The rows are the results of those windows, so none is still to come for a later one.
  bool bounds_are_closed = false;
};

StatefulOperator GroupRows(GroupingOptions options);

/// What one batch adds to groups.
struct Contribution {
  enum class Kind : uint8_t { kRows, kPartials, kSaved };

  struct Part {
    arrow::ArrayVector columns;
    /// For each row, whether it counts. Empty if all do.
    std::vector<uint8_t> counts;
  };

  /// Takes one column of states for each aggregate, from `first` on.
  static Contribution OfStates(Kind kind, const arrow::RecordBatch& batch, int first, size_t count);

  Kind kind = Kind::kRows;
  std::vector<Part> parts;  ///< One for each aggregate.
};

class Accumulators;

/// A GROUP BY, planned for one input. Immutable, so partitions share one.
struct Grouping {
  struct Function {
    std::string name;
    AggregateKernel kernel;
    std::vector<int> arguments;  ///< Among `columns`, as is `filter`.
    int filter = -1;
    std::shared_ptr<arrow::DataType> type;
    /// For one that only keeps a key as it came: that key, among `results`.
    int spells = -1;
    Aggregate::Function kind{};
  };

  struct Output {
    int copy_of = -1;  ///< Among `results`.
    Formula::Callback evaluate;
  };

  /// The output for some groups.
  struct Rows {
    std::shared_ptr<arrow::RecordBatch> batch;
    /// Which of the groups they are: those that meet HAVING.
    std::vector<int32_t> kept;
  };

  /// `rows` have `columns`.
  arrow::Result<Contribution> Prepare(const arrow::RecordBatch& rows) const;

  /// A month and 30 days are one key, but add differently. Gives keys their rows' own intervals.
  arrow::Status RespellKeys(arrow::ArrayVector& identity, const Accumulators& accumulators,
                            Accumulator::Groups groups) const;

  /// `identity` has the window's bounds, if `window` is set, and then the keys. `times` is the
  /// results' event time, or null if they are `changing`. A failure names the group.
  arrow::Result<Rows> Finish(const arrow::ArrayVector& identity, const Accumulators& accumulators,
                             Accumulator::Groups groups,
                             const std::shared_ptr<arrow::Array>& times) const;

  /// Spreads a large set of distinct values over several rows of `partials`, each of which fits in
  /// a Kafka record. The added rows' other states are empty.
  arrow::Result<arrow::ArrayVector> SplitLargeStates(arrow::ArrayVector partial_columns) const;

  /// A column of `results` for a window's bound.
  std::shared_ptr<arrow::Array> BoundColumn(std::vector<int64_t> times_us) const;

  /// What it reads: the keys first.
  std::shared_ptr<arrow::Schema> columns;
  arrow::DataTypeVector key_types;
  std::vector<Function> functions;

  std::optional<Window> window;
  std::optional<int64_t> retention_us;
  /// Without a `window`: the key whose window ends the groups, or -1, and what it bounds.
  int bound_key = -1;
  WindowBound bound;
  bool changing = false;

  /// The identity, then the aggregates.
  std::shared_ptr<arrow::Schema> results;
  std::optional<BoundFormula> having;
  std::vector<Output> outputs;
  std::shared_ptr<arrow::Schema> output;
  /// The columns of `output` that identify a result.
  std::vector<int> output_key;
  /// What a combiner emits: the keys, the states, and any event time.
  std::shared_ptr<arrow::Schema> partials;
};

/// The accumulators of every function of a grouping.
class Accumulators {
 public:
  using Groups = Accumulator::Groups;

  explicit Accumulators(const Grouping& grouping);

  void Grow(uint32_t groups);
  /// Adds row `rows[i]` to `groups[i]`.
  void Add(const Contribution& contribution, Accumulator::Rows rows, Groups groups);
  void Clear(Groups groups);

  arrow::Result<arrow::ArrayVector> Partials(Groups groups) const;
  /// Adds the groups `from` of `source`, which may be this, to the groups `to`.
  arrow::Status Merge(const Accumulators& source, Groups from, Groups to);
  /// Gives a checkpoint's batch: `leading` columns, and then the states.
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> Save(arrow::ArrayVector leading, Groups groups,
                                                          bool full);

  const Accumulator& operator[](size_t index) const { return *accumulators_[index]; }
  /// Roughly the size of a group's states, where that varies.
  size_t BytesOf(uint32_t group) const;
  int64_t memory_bytes() const;

 private:
  std::vector<const Accumulator*> growing_;
  std::vector<std::unique_ptr<Accumulator>> accumulators_;
};

/// The groups that have been touched since it was last emptied, in order of first touch.
class GroupSet {
 public:
  /// Every group is below `limit`.
  void Add(Accumulator::Groups groups, uint32_t limit);
  std::vector<uint32_t> Take();
  int64_t memory_bytes() const { return std::ssize(held_) + std::ssize(groups_) * 4; }

 private:
  std::vector<uint8_t> held_;
  std::vector<uint32_t> groups_;
};

/// Where a processor stands among repartitions.
enum class AggregatorRole : uint8_t { kWhole, kCombiner, kMerger };

std::unique_ptr<StatefulProcessor> MakePaneAggregator(std::shared_ptr<const Grouping> grouping,
                                                      AggregatorRole role);
std::unique_ptr<StatefulProcessor> MakeSessionAggregator(std::shared_ptr<const Grouping> grouping);

}  // namespace tailrace
