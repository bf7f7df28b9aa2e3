#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <arrow/status.h>
#include <arrow/type_fwd.h>

namespace tailrace {

/// Rows in memory for streams to be joined to. Thread-safe: it may change while a pipeline runs,
/// and each batch of a stream sees one version. A change that fails leaves it as it was.
class LookupTable {
 public:
  /// It starts with no rows.
  explicit LookupTable(std::shared_ptr<arrow::Schema> schema);
  ~LookupTable();

  const std::shared_ptr<arrow::Schema>& schema() const;

  /// Puts these rows in the place of all that it has.
  arrow::Status Replace(const arrow::RecordBatchVector& rows);

  struct Change {
    std::string_view name;
    /// The index of the row that now goes by `name`. Nothing removes the one that does.
    std::optional<int32_t> row;
  };
  /// Changes single rows, in order, at a cost that does not depend on the table's size.
  arrow::Status Update(const std::shared_ptr<arrow::RecordBatch>& rows,
                       std::span<const Change> changes);

  struct State;
  State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

/// By name.
using Lookups = std::map<std::string, std::shared_ptr<LookupTable>>;

}  // namespace tailrace
