#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/base/clock.h"

namespace tailrace {

struct LakeOptions {
  /// `sqlite:PATH`.
  std::string catalog;
  /// The folder for data files. An existing lake knows its own: leave this empty, or give the same.
  std::string data;
};

/// A DuckLake 1.0 lake. Thread-safe. A locked catalog is a retryable failure, after a second or so.
class Lake {
 public:
  /// Opens the lake, creating it and its folders if need be. Refuses, having changed nothing, one
  /// that is encrypted or of another version.
  static arrow::Result<std::shared_ptr<Lake>> OpenOrCreate(const LakeOptions& options,
                                                           Clock& clock = SystemClock());
  /// The same, but writes nothing, and returns null if there is no lake.
  static arrow::Result<std::shared_ptr<Lake>> OpenIfExists(const LakeOptions& options,
                                                           Clock& clock = SystemClock());

  /// A configuration fault unless `options` is well formed. Touches nothing.
  static arrow::Status Check(const LakeOptions& options);
  /// A configuration fault, naming the column, unless a table can hold rows of `schema`.
  static arrow::Status CheckColumns(const arrow::Schema& schema);

  virtual ~Lake() = default;

  /// A UUID that is the lake's for life, wherever its catalog moves.
  virtual const std::string& id() const = 0;

  struct Sample {
    std::shared_ptr<arrow::Table> rows;
    int64_t total_rows = 0;
  };

  /// A table's first `max_rows` live rows, and how many it has.
  virtual arrow::Result<Sample> Head(const std::string& table, int64_t max_rows) = 0;
};

}  // namespace tailrace
