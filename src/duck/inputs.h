#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/type_fwd.h>

namespace tailrace::duck {

/// The relations that a statement may read. Input 0 has the rows of a batch; the others are empty,
/// and only lend their types.
using Inputs = std::vector<std::shared_ptr<arrow::Schema>>;

/// `tailrace_input(n)` is input n: the row's number in its batch, then each field in order.
inline constexpr std::string_view kInputFunction = "tailrace_input";

/// The name that `SelectInput` gives the row's number.
inline constexpr std::string_view kRowColumn = "__row (metadata)";

/// A field of an input, under the name that a statement knows it by.
struct InputColumn {
  int field;  ///< `kRowField` for the row's number.
  std::string name;
  bool hugeint = false;
};
inline constexpr int kRowField = -1;

/// Arrow has no 128-bit integer. A `decimal(38,0)` field that stands for one is tagged, so that SQL
/// reads it as one again, and `total // 2` stays an integer.
std::shared_ptr<arrow::Field> WithHugeint(std::shared_ptr<arrow::Field> field, bool hugeint);
bool IsHugeint(const arrow::Field& field);

/// Every field under its own name.
std::vector<InputColumn> AllColumns(const arrow::Schema& schema);

/// A query that gives `columns` of input `input`.
std::string SelectInput(int input, const std::vector<InputColumn>& columns);

}  // namespace tailrace::duck
