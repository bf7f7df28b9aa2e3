#include "tailrace/codec/row_codec.h"

#include <algorithm>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/blame.h"
#include "base/text.h"
#include "codec/conform.h"
#include "codec/encode_rows.h"
#include "codec/merge_faults.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"

namespace tailrace::internal {
namespace {

/// Makes a fault of a failure in the user's code, or returns one that no record is to blame for.
arrow::Status Blame(const arrow::Status& status, int64_t index, Reason reason,
                    std::string_view culprit, Faults& faults) {
  if (!IsRowsFault(status)) return status;
  faults.Add(index, reason, fmt::format("the {} failed: {}", culprit, Printable(status.message())));
  return arrow::Status::OK();
}

/// Calls the bridge, through `attempt(start, length)`, on a range and then on the halves of any
/// that fails, in order.
template <typename Attempt>
arrow::Status Bisect(int64_t start, int64_t length, Reason reason, Faults& faults,
                     const Attempt& attempt) {
  if (length == 0) return arrow::Status::OK();
  const arrow::Status status = Catching([&] { return attempt(start, length); });
  if (status.ok()) return arrow::Status::OK();
  if (length == 1 || !IsRowsFault(status)) {
    return Blame(status, start, reason, "row bridge", faults);
  }
  ARROW_RETURN_NOT_OK(Bisect(start, length / 2, reason, faults, attempt));
  return Bisect(start + length / 2, length - length / 2, reason, faults, attempt);
}

arrow::Status CheckCount(int64_t given, int64_t returned) {
  if (given == returned) return arrow::Status::OK();
  return ConfigFault(
      fmt::format("the row bridge was given {} rows and returned {}. It must keep "
                  "every row; drop rows with a filter",
                  given, returned));
}

arrow::Status CheckColumns(const arrow::RecordBatch& batch, const arrow::Schema& schema) {
  const bool same = std::ranges::equal(batch.schema()->fields(), schema.fields(),
                                       [](const auto& given, const auto& declared) {
                                         return given->name() == PayloadName(declared->name()) &&
                                                given->type()->Equals(declared->type());
                                       });
  if (!same) {
    return ConfigFault("the row bridge's ToBatch gave other names or types than its columns()");
  }
  ARROW_RETURN_NOT_OK(batch.ValidateFull());
  for (int index = 0; index < schema.num_fields(); ++index) {
    if (!schema.field(index)->nullable() && batch.column_data(index)->GetNullCount() > 0) {
      return arrow::Status::Invalid("it left a null in ", Quoted(schema.field(index)->name()));
    }
  }
  return arrow::Status::OK();
}

arrow::Result<SerdeContext> ContextOf(std::string_view topic, std::string_view encoded_headers,
                                      std::vector<Header>& headers) {
  if (!DecodeHeaders(encoded_headers, headers)) {
    return arrow::Status::Invalid("the record's headers are malformed");
  }
  return SerdeContext{topic, headers};
}

class RowDecoder final : public Decoder {
 public:
  RowDecoder(MakeRowBuffer make, SchemaPtr columns, bool grows)
      : make_(std::move(make)), columns_(std::move(columns)), grows_(grows) {}

  SchemaPtr columns() const override { return columns_; }
  bool grows() const override { return grows_; }

  arrow::Result<Decoded> Decode(const Records& records, const SchemaPtr& schema,
                                Growth growth) const override {
    const auto rows = make_();
    Faults faults;
    ARROW_ASSIGN_OR_RAISE(const auto record_of_row, Deserialize(records, *rows, faults));
    ARROW_ASSIGN_OR_RAISE(Decoded decoded, Catching([&] { return rows->Decode(schema, growth); }));
    if (decoded.wants_columns) return decoded;
    for (int32_t& index : decoded.record_of_row) index = record_of_row[index];
    decoded.faults = MergeFaults(faults, decoded.faults, record_of_row);
    return decoded;
  }

  arrow::Result<SchemaPtr> Propose(std::span<const Records> sample,
                                   const SchemaPtr& schema) const override {
    const auto rows = make_();
    for (const Records& records : sample) {
      Faults faults;
      ARROW_RETURN_NOT_OK(Deserialize(records, *rows, faults));
    }
    return Catching([&] { return rows->Propose(schema); });
  }

 private:
  /// Returns the record of each row that it added.
  static arrow::Result<std::vector<int32_t>> Deserialize(const Records& records, RowBuffer& rows,
                                                         Faults& faults) {
    std::vector<int32_t> record_of_row;
    std::vector<Header> headers;
    for (int32_t index = 0; index < records.size(); ++index) {
      const RecordView record = records[index];
      if (!record.value) continue;
      const arrow::Status status = Catching([&]() -> arrow::Status {
        ARROW_ASSIGN_OR_RAISE(const auto context,
                              ContextOf(records.origin().topic, record.headers, headers));
        return rows.Deserialize(context, *record.value);
      });
      if (status.ok()) {
        record_of_row.push_back(index);
      } else {
        ARROW_RETURN_NOT_OK(Blame(status, index, Reason::kMalformed, "serde", faults));
      }
    }
    return record_of_row;
  }

  MakeRowBuffer make_;
  SchemaPtr columns_;
  bool grows_;
};

class RowEncoder final : public Encoder {
 public:
  explicit RowEncoder(MakeRowBuffer make) : make_(std::move(make)) {}

  // Only the bridge knows which columns it needs, and only when it sees them.
  arrow::Status Check(const arrow::Schema& /*schema*/) const override {
    return arrow::Status::OK();
  }

  arrow::Result<Encoded> Encode(const Outgoing& outgoing) const override {
    const auto rows = make_();
    Encoded encoded;
    BytesBuilder values;
    std::vector<Header> headers;
    const auto serialize = [&](int64_t row,
                               int64_t loaded) -> arrow::Result<std::optional<std::string>> {
      const auto encoded_headers = outgoing.headers ? (*outgoing.headers)[row] : std::nullopt;
      ARROW_ASSIGN_OR_RAISE(
          const auto context,
          ContextOf(outgoing.topic, encoded_headers.value_or(kNoHeaders), headers));
      return rows->Serialize(context, loaded);
    };
    const auto encode = [&](int64_t start, int64_t length) -> arrow::Status {
      ARROW_ASSIGN_OR_RAISE(const int64_t count, rows->Load(*outgoing.rows->Slice(start, length)));
      ARROW_RETURN_NOT_OK(CheckCount(length, count));
      for (int64_t row = start; row < start + length; ++row) {
        const auto value = Catching([&] { return serialize(row, row - start); });
        if (value.ok()) {
          values.Append(*value);
          encoded.row_of_value.push_back(static_cast<int32_t>(row));
        } else {
          ARROW_RETURN_NOT_OK(
              Blame(value.status(), row, Reason::kUnencodable, "serde", encoded.faults));
        }
      }
      return arrow::Status::OK();
    };
    ARROW_RETURN_NOT_OK(
        Bisect(0, outgoing.rows->num_rows(), Reason::kUnencodable, encoded.faults, encode));
    ARROW_RETURN_NOT_OK(CheckRoom(values));
    encoded.values = values.Finish();
    return encoded;
  }

 private:
  MakeRowBuffer make_;
};

}  // namespace

arrow::Result<Decoded> BridgeRows(
    int64_t count, const SchemaPtr& schema,
    const std::function<arrow::Result<std::shared_ptr<arrow::RecordBatch>>(int64_t, int64_t)>&
        to_batch) {
  Decoded decoded;
  arrow::RecordBatchVector parts;
  const auto convert = [&](int64_t start, int64_t length) -> arrow::Status {
    ARROW_ASSIGN_OR_RAISE(const auto batch, to_batch(start, length));
    ARROW_RETURN_NOT_OK(CheckCount(length, batch ? batch->num_rows() : 0));
    ARROW_RETURN_NOT_OK(CheckColumns(*batch, *schema));
    parts.push_back(arrow::RecordBatch::Make(schema, length, batch->column_data()));
    for (int64_t row = start; row < start + length; ++row) {
      decoded.record_of_row.push_back(static_cast<int32_t>(row));
    }
    return arrow::Status::OK();
  };
  ARROW_RETURN_NOT_OK(Bisect(0, count, Reason::kMismatch, decoded.faults, convert));
  ARROW_ASSIGN_OR_RAISE(decoded.rows, parts.empty()       ? EmptyBatch(schema)
                                      : parts.size() == 1 ? parts[0]
                                                          : arrow::ConcatenateRecordBatches(parts));
  return decoded;
}

std::shared_ptr<Decoder> MakeRowDecoder(MakeRowBuffer make, const arrow::Schema& columns,
                                        bool grows) {
  arrow::FieldVector fields = columns.fields();
  for (auto& field : fields) field = EscapeField(field);
  return std::make_shared<RowDecoder>(std::move(make), arrow::schema(std::move(fields)), grows);
}

std::shared_ptr<Encoder> MakeRowEncoder(MakeRowBuffer make) {
  return std::make_shared<RowEncoder>(std::move(make));
}

}  // namespace tailrace::internal
