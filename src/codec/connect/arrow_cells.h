#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "codec/connect/cell.h"
#include "codec/json_writer.h"

namespace tailrace::connect {

/// Reads one Arrow array as cells. For one thread.
class ArrowCells {
 public:
  /// `text` is the type of its strings.
  static arrow::Result<ArrowCells> Make(std::string name,
                                        const std::shared_ptr<arrow::Array>& values,
                                        Cell::Type text);

  const std::string& name() const { return name_; }

  /// Nothing if no column could hold the value, such as a time beyond 64 bits of microseconds.
  std::optional<Cell> Get(int64_t index, Arena& arena);

 private:
  ArrowCells(std::string name, std::shared_ptr<arrow::Array> values, Cell::Type text);

  template <typename T>
  T Value(int64_t index) const;
  std::optional<Cell> Time(Cell::Kind kind, int64_t ticks) const;
  std::optional<Cell> ByText(int64_t index, Arena& arena);

  std::string name_;
  std::shared_ptr<arrow::Array> values_;
  /// Has the type.
  Cell null_ = Cell::Null();
  int64_t ticks_per_second_ = 1;
  std::vector<ArrowCells> fields_;
  std::vector<Member> null_fields_;
  std::unique_ptr<JsonWriter> writer_;
};

}  // namespace tailrace::connect
