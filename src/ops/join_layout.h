#pragma once

// What joins of streams and of look-up tables have in common.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "ops/row_store.h"
#include "record/key_table.h"
#include "tailrace/ops/join.h"

namespace tailrace {

inline constexpr int kLeftSide = 0;
inline constexpr int kRightSide = 1;

/// One side's value for a `JoinKey`, in the type in which the two sides compare.
struct KeyValue {
  std::string sql;
  /// The column that holds it as it is, if one does.
  std::string column;
};

/// By side, and then by key. A failure is a configuration fault.
arrow::Result<std::vector<std::vector<KeyValue>>> ComparableKeys(
    const std::vector<JoinKey>& on, const std::shared_ptr<arrow::Schema>& left,
    const std::shared_ptr<arrow::Schema>& right);

/// The first row of each key's chain, where `chains` go by the ids of `table`. A key with a null
/// has none.
std::vector<RowStore::Id> FindChains(const KeyTable& table, RowStore::Ids chains,
                                     const EncodedKeys& keys);

/// Leaves the values at `indexes`, which ascend.
template <typename T>
void KeepAt(const std::vector<int32_t>& indexes, std::vector<T>& values) {
  for (size_t kept = 0; kept < indexes.size(); ++kept) values[kept] = values[indexes[kept]];
  values.resize(indexes.size());
}

/// The columns of a join's pairs, and its further condition. Thread-safe.
class JoinLayout {
 public:
  /// Gives the values that some pairs have in a column of one side.
  using Gather =
      std::function<arrow::Result<std::shared_ptr<arrow::ArrayData>>(int side, int column)>;

  /// The columns called `left_out` are not in the output. A failure is a configuration fault.
  static arrow::Result<JoinLayout> Make(const JoinOptions& options, const arrow::Schema& left,
                                        const arrow::Schema& right,
                                        const std::vector<std::string>& left_out = {});

  const std::shared_ptr<arrow::Schema>& output() const { return output_; }
  /// The column of the left side that an output column is, or -1.
  int LeftColumn(const std::string& name) const;
  /// The output column that a column of the left side is, or "".
  std::string OutputName(int left_column) const;

  arrow::Result<arrow::ArrayDataVector> Columns(const Gather& gather) const;

  bool has_condition() const { return condition_ != nullptr; }
  /// The indexes of those of `count` pairs that meet the condition.
  arrow::Result<std::vector<int32_t>> Meeting(int32_t count, const Gather& gather) const;

 private:
  struct Origin {
    int side;
    int column;
  };

  arrow::Status PlanCondition(const Formula& condition);

  std::shared_ptr<arrow::Schema> output_;
  std::vector<Origin> origins_;
  std::shared_ptr<Processor> condition_;
  /// What the condition may read, and then each pair's index.
  std::shared_ptr<arrow::Schema> tested_;
  std::vector<Origin> tested_origins_;
};

}  // namespace tailrace
