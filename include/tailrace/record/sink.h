#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/records.h"
#include "tailrace/record/rejects.h"

namespace tailrace {

/// Tags a field, at any depth, whose type cannot widen. The value says why and what to do, and
/// ends up in the detail of each mismatch.
inline constexpr std::string_view kFixedTypeTag = "tailrace.fixed";

/// Tags a top-level field whose column has a default. A codec that can tell a missing field from a
/// null adds a boolean column, named `kAbsentPrefix` + the field's name, that is true where the
/// field was missing. It may leave that column out when no row needs it.
inline constexpr std::string_view kHasDefaultTag = "tailrace.default";
inline constexpr std::string_view kAbsentPrefix = "__absent_";

/// A table that takes rows and owns their schema. One thread at a time may call it.
///
/// JSON text travels as `arrow::extension::json()`, UUIDs as `arrow::extension::uuid()`. Names
/// match without regard to ASCII case.
class Sink {
 public:
  virtual ~Sink() = default;

  /// Makes the table able to hold `proposed`, as far as it safely can: creates it, adds columns and
  /// nested fields, widens types. Returns all of the table's columns as they then are, with the
  /// tags above. Where a type differs and cannot widen, the table's stands, tagged as fixed.
  ///
  /// An empty proposal changes nothing and only asks. The change is durable at once. Rows written
  /// but not committed must not be in a type that widens: commit first, or that commit is stale.
  virtual arrow::Result<std::shared_ptr<arrow::Schema>> Adopt(const arrow::Schema& proposed) = 0;

  /// Adds rows to the next commit, adopting their schema first if it is new. Columns that the rows
  /// lack take their default. Returns the rows left out because the table cannot hold them. A
  /// column whose type could never fit is a configuration fault.
  virtual arrow::Result<Faults> Write(const std::shared_ptr<arrow::RecordBatch>& rows) = 0;

  /// Whether the table exists and holds committed rows.
  virtual arrow::Result<bool> HasRows() = 0;
};

/// Everywhere that one stage's results go. Nothing is visible before the stage commits.
class Outputs {
 public:
  virtual ~Outputs() = default;

  /// The table `name`, which need not exist yet. The pointer lives as long as this object.
  virtual arrow::Result<Sink*> Table(const std::string& name) = 0;

  /// Adds records to the topic that their origin names. Returns those left out as too large.
  virtual arrow::Result<Faults> Send(const Records& records) = 0;

  /// Adds dead letters.
  virtual arrow::Status Reject(const Rejects& rejects) = 0;
};

}  // namespace tailrace
