#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

/// In rows for `Sink::Upsert`, a boolean column that is true where the row deletes its key. Such a
/// row's other values are ignored. The column is not stored, and may be left out.
inline constexpr std::string_view kDeleteColumn = "__delete";
/// In rows for `Sink::Upsert`, an int64 column with each change's place in its database's log. It
/// is stored, for `Sink::Truncate`.
inline constexpr std::string_view kSequenceColumn = "__sequence";

/// What an upsert does to a column that its row lacks.
enum class OnAbsent : uint8_t { kNull, kKeep };

/// How rows replace one another.
struct Keying {
  /// Of any type. None makes a table of one row.
  std::vector<std::string> columns;
  /// The column whose greatest value wins; null is the least. Without it, and among equals, the
  /// later row wins. A delete always does.
  std::string order_by;
  /// With kKeep, a column that the batch lacks, or marks with `kAbsentPrefix`, keeps the value that
  /// is stored for the key, if there is one.
  OnAbsent on_absent = OnAbsent::kNull;
  /// If not, a row with a null in a key column is left out as a fault.
  bool null_is_key = false;
  /// Columns that keep the value stored for the key, whatever a row holds.
  std::vector<std::string> insert_only;

  bool operator==(const Keying&) const = default;
};

/// A table that takes rows and owns their schema. One thread at a time may call it.
///
/// JSON text travels as `arrow::extension::json()`, UUIDs as `arrow::extension::uuid()`. Names
/// match without regard to ASCII case.
class Sink {
 public:
  virtual ~Sink() = default;

  /// Says how the table is to be partitioned, before anything else is asked of it: `country`,
  /// `year(at)`. An existing table that differs is then a configuration fault.
  virtual void PartitionBy(const std::vector<std::string>& /*keys*/) {}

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

  /// Like `Write`, but each row in turn replaces or deletes all rows that have its key. A keying
  /// that does not fit the table is a configuration fault, also for a batch of no rows.
  virtual arrow::Result<Faults> Upsert(const std::shared_ptr<arrow::RecordBatch>& /*rows*/,
                                       const Keying& /*keying*/) {
    return arrow::Status::NotImplemented("this table only takes appends");
  }

  /// In order with the upserts, deletes the rows whose `kSequenceColumn` is null or at most
  /// `sequence`, and for good drops later changes with a lower one. Without it, deletes every row.
  virtual arrow::Status Truncate(std::optional<int64_t> /*sequence*/) {
    return arrow::Status::NotImplemented("this table only takes appends");
  }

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
