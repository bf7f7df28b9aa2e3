#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/type_fwd.h>

namespace tailrace::lake {

using ArrayPtr = std::shared_ptr<arrow::Array>;
using BatchPtr = std::shared_ptr<arrow::RecordBatch>;
using TypePtr = std::shared_ptr<arrow::DataType>;

/// A column of a table, or a field nested in one.
struct Column {
  /// Also the Parquet field id. 0 until the catalog has the column.
  int64_t id = 0;
  std::string name;
  /// As in `ducklake_column`: `int64`, `decimal(38,0)`, `struct`.
  std::string type;
  bool nullable = true;
  /// What the column holds in files that lack it.
  std::optional<std::string> initial_default;
  /// SQL for what it takes in new rows that lack it, or "" for NULL.
  std::string default_sql;
  /// A struct's fields, a list's element, or a map's key and value.
  std::vector<Column> children;

  bool operator==(const Column&) const = default;

  bool is_leaf() const { return children.empty(); }
  /// Whether rows and files that lack the column simply hold NULL in it.
  bool may_be_absent() const { return nullable && !initial_default && default_sql.empty(); }
};

using Columns = std::vector<Column>;

/// The column with the ids that DuckDB gives to rows, in files that keep them.
const Column kRowIdColumn = {2147483540, "_ducklake_internal_row_id", "int64"};
/// The column that says when each row was added or deleted, in files that span snapshots.
const Column kSnapshotColumn = {2147483539, "_ducklake_internal_snapshot_id", "int64"};

/// The Arrow type of a column's values, or null if we cannot write it or something nested in it.
/// `decorate` may change the field of each column nested in it.
using Decorator =
    std::function<std::shared_ptr<arrow::Field>(const Column&, std::shared_ptr<arrow::Field>)>;
TypePtr ArrowType(const Column& column, const Decorator& decorate = {});

/// The columns that we can write.
std::shared_ptr<arrow::Schema> ArrowSchema(const Columns& columns, const Decorator& decorate = {});

/// A column's type for a message.
std::string TypeText(const Column& column);

/// A nullable column, without ids, for a type that `StoredType` returned.
Column NewColumn(std::string name, const arrow::DataType& type);

/// Without regard to case. Null if there is none.
const Column* FindColumn(const Columns& columns, std::string_view name);

/// Every column without children, depth first.
std::vector<const Column*> Leaves(const Columns& columns);

/// Whether rows made for the columns `before` are still right for the columns `after`.
bool OnlyAdds(const Columns& before, const Columns& after);

}  // namespace tailrace::lake
