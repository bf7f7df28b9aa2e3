#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/ops/group_by.h"

namespace tailrace {

/// One aggregate function's running values for many groups, which are numbered from 0.
class Accumulator {
 public:
  using Rows = std::span<const int32_t>;
  using Groups = std::span<const uint32_t>;
  using Values = arrow::Result<std::shared_ptr<arrow::Array>>;

  virtual ~Accumulator() = default;

  /// Makes room for this many groups. New ones are empty.
  virtual void Grow(uint32_t groups) = 0;

  /// Adds row `rows[i]` of the prepared `arguments`, in which none is null, to `groups[i]`.
  virtual void Add(const arrow::ArrayVector& arguments, Rows rows, Groups groups) = 0;

  /// The groups' states, for `Merge`. Their layout is part of the checkpoint format.
  virtual Values Partials(Groups groups) const = 0;
  virtual void Merge(const arrow::Array& partials, Rows rows, Groups groups) = 0;

  /// What `Load` needs to bring the groups up to date from their last `Save`, or from nothing.
  virtual Values Save(Groups groups, bool /*full*/) { return Partials(groups); }
  virtual void Load(const arrow::Array& saved, Rows rows, Groups groups) {
    Clear(groups);
    Merge(saved, rows, groups);
  }

  virtual void Clear(Groups groups) = 0;

  /// Fails if a result is out of its type's range.
  virtual Values Results(Groups groups) const = 0;

  /// Roughly the size of a group's state, if that varies.
  virtual size_t BytesOf(uint32_t /*group*/) const { return 0; }
  virtual int64_t memory_bytes() const = 0;
};

/// An aggregate function, for arguments of known types. Thread-safe.
struct AggregateKernel {
  std::shared_ptr<arrow::DataType> partial_type;
  std::shared_ptr<arrow::DataType> result_type;
  /// Turns a batch's arguments into what `Accumulator::Add` takes.
  std::function<arrow::Result<arrow::ArrayVector>(arrow::ArrayVector)> prepare;
  std::function<std::unique_ptr<Accumulator>()> make;
  /// Whether its states hold hashes or sort keys that DuckDB made.
  bool stores_duckdb_values = false;
};

/// `types` have no dictionaries or runs at the top. A configuration fault if the function does not
/// take them.
arrow::Result<AggregateKernel> KernelFor(Aggregate::Function function,
                                         const arrow::DataTypeVector& types);

/// Keeps one of a group's values as it came: the first, or else the one of the least bytes.
AggregateKernel SpellingKernel(const std::shared_ptr<arrow::DataType>& type, bool keeps_first);

/// As SQL spells it.
std::string_view FunctionName(Aggregate::Function function);

// The two whose states have no fixed size.

/// Takes one binary argument, and counts its distinct values.
std::unique_ptr<Accumulator> MakeDistinctCounter();
/// The type under which a ranked value is encoded. A key would not keep an interval as it is, so
/// it is `type` itself only if that has none.
std::shared_ptr<arrow::DataType> RankedStorage(const std::shared_ptr<arrow::DataType>& type);
enum class Kept : uint8_t { kLeast, kGreatest, kFirst };
/// Takes two binary arguments: a rank, and the key bytes of a value of `type`. Keeps the value of
/// the least or greatest rank; among equal ranks, the one of the least bytes.
std::unique_ptr<Accumulator> MakeRankedValue(std::shared_ptr<arrow::DataType> type, Kept kept);

}  // namespace tailrace
