#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <arrow/type_fwd.h>

#include "tailrace/ops/formula.h"
#include "tailrace/ops/operator.h"

namespace tailrace {

/// A column of an operator's output.
struct Column {
  /// The input's column of exactly this name, passed on without a copy.
  Column(std::string name) : name(std::move(name)) {}
  Column(const char* name) : name(name) {}
  /// A computed column. With a `type`, the values are cast to it, and a row whose value does not
  /// fit fails; `arrow::utf8()` takes any value, as its text. A callback needs a `type` for the
  /// output's schema to be known before the first batch.
  Column(std::string name, Formula formula, std::shared_ptr<arrow::DataType> type = nullptr)
      : name(std::move(name)), formula(std::move(formula)), type(std::move(type)) {}

  std::string name;
  std::optional<Formula> formula;
  std::shared_ptr<arrow::DataType> type;
};

/// Gives `columns` in order, each name once, then the input's metadata columns. A name that the
/// input lacks is a configuration fault, and so is a computed column with a metadata name.
///
///     Select({"id", "country", {"total", "qty * price"}})
std::shared_ptr<Operator> Select(std::vector<Column> columns);

/// Replaces each of `columns` in place, or adds it at the end of the payload. Formulas see only the
/// input, and the last of one name wins. A metadata name is a configuration fault.
///
///     WithColumns({{"total", "qty * price"}, {"qty", "qty", arrow::int16()}})
std::shared_ptr<Operator> WithColumns(std::vector<Column> columns);

}  // namespace tailrace
