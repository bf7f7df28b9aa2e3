#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/records.h"
#include "tailrace/record/rejects.h"

namespace tailrace {

/// What one call of a decoder may inflate its records to. Past it, `Decode` fails with a
/// CapacityError, and the caller passes fewer records at a time. One record alone never does that.
inline constexpr int64_t kMaxDecodedBytes = 256 << 20;

/// Whether `Decode` may ask for other columns, or must make do with those it is given.
enum class Growth : uint8_t { kAsk, kSettled };

struct Changes;

struct Decoded {
  /// The payload columns, in record order. A tombstone gives neither a row nor a fault.
  std::shared_ptr<arrow::RecordBatch> rows;
  std::vector<int32_t> record_of_row;
  /// Indexes of bad records, ascending and without repeats.
  Faults faults;
  /// Values passed over on the user's instruction, by field name.
  std::map<std::string, int64_t> ignored_fields;
  std::map<std::string, int64_t> nulled_values;
  /// Set, with nothing else, when the records need new or wider columns: call `Propose`.
  bool wants_columns = false;
  /// From a change stream: what each record does. Only those that set a row give one.
  std::shared_ptr<const Changes> changes;
};

/// Turns record values into columns. Immutable, so threads share one.
///
/// The caller owns the schema: it starts from `columns()`, and while the decoder `grows()` it
/// passes what a sink made of each proposal. Column names are escaped by `PayloadColumn`.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// The columns that are known before any record is read. Perhaps none.
  virtual std::shared_ptr<arrow::Schema> columns() const = 0;

  /// Whether records decide the columns. If not, `Decode` is always given `columns()`.
  virtual bool grows() const { return false; }

  /// Whether the records are a database's changes, which `Decoded::changes` describes.
  virtual bool reads_changes() const { return false; }

  /// Decodes into exactly `schema`. A bad record is a fault in the result, never a failure.
  virtual arrow::Result<Decoded> Decode(const Records& records,
                                        const std::shared_ptr<arrow::Schema>& schema,
                                        Growth growth) const = 0;

  /// Returns `schema` with the columns added or widened that the good records of `sample` need.
  virtual arrow::Result<std::shared_ptr<arrow::Schema>> Propose(
      std::span<const Records> /*sample*/, const std::shared_ptr<arrow::Schema>& schema) const {
    return schema;
  }
};

/// Rows on their way to a topic.
struct Outgoing {
  std::string_view topic;
  /// Without metadata columns, and with escaped names restored.
  std::shared_ptr<arrow::RecordBatch> rows;
  /// Each row's encoded headers. Null when there are none.
  std::shared_ptr<arrow::BinaryArray> headers;
  /// For an encoder that packs rows: those, after the first, that must start a new record.
  std::span<const int32_t> breaks;
};

struct Encoded {
  /// In row order. A null is a tombstone.
  std::shared_ptr<arrow::BinaryArray> values;
  /// The first row in each value, whose key, timestamp and headers the record takes.
  std::vector<int32_t> row_of_value;
  /// Indexes of the rows that are in no value, ascending and without repeats.
  Faults faults;
};

/// Turns columns into record values. Immutable, so threads share one.
class Encoder {
 public:
  virtual ~Encoder() = default;

  /// Whether one value may hold several rows.
  virtual bool packs_rows() const { return false; }

  /// A configuration fault, naming the column, unless rows of `schema` can be encoded.
  virtual arrow::Status Check(const arrow::Schema& schema) const = 0;

  /// A bad row is a fault in the result, never a failure.
  virtual arrow::Result<Encoded> Encode(const Outgoing& outgoing) const = 0;
};

}  // namespace tailrace
