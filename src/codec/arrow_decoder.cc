#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/key_value_metadata.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/array_layout.h"
#include "codec/arrow_joiner.h"
#include "codec/arrow_stream.h"
#include "codec/conform.h"
#include "codec/merge_faults.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/record/metadata.h"
#include "tailrace/record/sink.h"

namespace tailrace {
namespace {

using ArrayPtr = std::shared_ptr<arrow::Array>;
using SchemaPtr = std::shared_ptr<arrow::Schema>;

struct Problem {
  Reason reason;
  std::string detail;
};

std::optional<Problem> CheckNames(const arrow::FieldVector& fields) {
  std::set<std::string> names;
  for (const auto& field : fields) {
    if (!IsUtf8(field->name())) return Problem{Reason::kMalformed, "a field's name is not UTF-8"};
    if (!names.insert(Lower(field->name())).second) {
      return Problem{Reason::kDuplicateField,
                     fmt::format("two fields are named {}, ignoring case", Quoted(field->name()))};
    }
    if (auto problem = CheckNames(field->type()->fields())) return problem;
  }
  return std::nullopt;
}

/// The column that a stream's field asks for. Only the Java library's tags are kept: others could
/// speak for a sink, or describe a type that the column no longer has.
std::shared_ptr<arrow::Field> ColumnFor(const arrow::Field& field) {
  auto column = arrow::field(field.name(), PlainType(field.type()));
  for (int64_t index = 0; field.metadata() && index < field.metadata()->size(); ++index) {
    const std::string& tag = field.metadata()->key(index);
    if (tag.starts_with("krabka.")) column = WithTag(*column, tag, field.metadata()->value(index));
  }
  return EscapeField(column);
}

bool HasDefault(const arrow::Field& field) { return !TagOf(field, kHasDefaultTag).empty(); }

arrow::Result<ArrayPtr> Join(const arrow::ArrayVector& parts,
                             const std::shared_ptr<arrow::DataType>& type) {
  if (parts.empty()) return arrow::MakeArrayOfNull(type, 0);
  return parts.size() == 1 ? parts[0] : arrow::Concatenate(parts);
}

/// How the fields of one stream schema fill the columns of the caller's.
struct Mapping {
  Mapping(const SchemaPtr& stream_schema, SchemaPtr target_schema)
      : stream(stream_schema), target(std::move(target_schema)) {
    for (const auto& field : stream->fields()) fields.push_back(ColumnFor(*field));
    problem = CheckNames(fields);
    std::map<std::string, int> unused;
    for (int index = 0; index < std::ssize(fields); ++index) {
      // As in JSON, null alone makes no column yet.
      if (fields[index]->type()->id() != arrow::Type::NA) {
        unused.emplace(Lower(fields[index]->name()), index);
      }
    }
    for (const auto& column : target->fields()) {
      const auto source = unused.extract(Lower(column->name()));
      field_of_column.push_back(source ? source.mapped() : -1);
      int64_t budget = kMaxDecodedBytes;
      if (!source) SpendOnNulls(*column->type(), 1, budget);
      null_bytes += kMaxDecodedBytes - budget;
    }
    for (const auto& [name, index] : unused) unknown_fields.push_back(index);
    std::ranges::sort(unknown_fields);
  }

  SchemaPtr stream;
  SchemaPtr target;
  arrow::FieldVector fields;         // The stream's, as columns.
  std::vector<int> field_of_column;  // -1 where the stream has none.
  std::vector<int> unknown_fields;
  int64_t null_bytes = 0;  // In each row, for the columns that the stream lacks.
  std::optional<Problem> problem;
};

struct Parsed {
  int32_t record;
  ArrowStream stream;
  /// Instead of `record`, for the joined streams of several: the record of each row.
  std::vector<int32_t> joined;
};

/// Gives the columns of `mapping.target` for `streams`, which share its stream schema.
std::optional<Problem> ConvertStreams(const Mapping& mapping, std::span<const Parsed> streams,
                                      arrow::ArrayVector& columns) {
  int64_t rows = 0;
  for (const Parsed& parsed : streams) rows += parsed.stream.rows;
  const auto gather = [&](int field) -> arrow::Result<ArrayPtr> {
    if (field < 0) return std::make_shared<arrow::NullArray>(rows);
    // Joining comes before the cast, which is then paid once, unless dictionaries would clash.
    const auto& type = mapping.fields[field]->type();
    const bool is_plain = type->Equals(mapping.stream->field(field)->type());
    arrow::ArrayVector parts;
    for (const Parsed& parsed : streams) {
      for (const auto& batch : parsed.stream.batches) {
        if (batch->num_rows() == 0) continue;
        ArrayPtr& part = parts.emplace_back(arrow::MakeArray(batch->column_data()[field]));
        if (!is_plain) {
          ARROW_ASSIGN_OR_RAISE(part, Conform(part, type));
        }
      }
    }
    return Join(parts, type);
  };
  columns.clear();
  for (int index = 0; index < mapping.target->num_fields(); ++index) {
    const arrow::Field& column = *mapping.target->field(index);
    const int field = mapping.field_of_column[index];
    auto values = gather(field);
    if (values.ok()) values = Conform(*values, column.type());
    if (!values.ok()) {
      const std::string why = TagOf(column, kFixedTypeTag);
      return Problem{
          Reason::kMismatch,
          fmt::format("column {} is {}, which cannot hold this record's {} values unchanged{}{}",
                      Quoted(column.name()), Printable(SqlTypeName(*column.type())),
                      field < 0 ? "null" : Printable(SqlTypeName(*mapping.fields[field]->type())),
                      why.empty() ? "" : ": ", why)};
    }
    if (!column.nullable() && (*values)->null_count() > 0 && (field >= 0 || !HasDefault(column))) {
      return Problem{Reason::kMissingValue,
                     fmt::format("column {} is not null, but a row has no value for it",
                                 Quoted(column.name()))};
    }
    columns.push_back(std::move(*values));
  }
  return std::nullopt;
}

/// Collects the rows of one call.
class DecodedRows {
 public:
  explicit DecodedRows(SchemaPtr schema)
      : schema_(std::move(schema)), parts_(schema_->num_fields()), absent_(parts_.size()) {}

  /// Converts streams together, and apart only to find the bad ones.
  arrow::Status Add(const Mapping& mapping, std::span<const Parsed> streams) {
    if (streams.empty()) return arrow::Status::OK();
    arrow::ArrayVector columns;
    if (const auto problem = ConvertStreams(mapping, streams, columns)) {
      if (streams.size() == 1) {
        if (!streams[0].joined.empty()) return arrow::Status::Invalid(problem->detail);
        decoded_.faults.Add(streams[0].record, problem->reason, problem->detail);
        return arrow::Status::OK();
      }
      ARROW_RETURN_NOT_OK(Add(mapping, streams.first(streams.size() / 2)));
      return Add(mapping, streams.subspan(streams.size() / 2));
    }
    const int64_t start = std::ssize(decoded_.record_of_row);
    for (const Parsed& parsed : streams) {
      decoded_.record_of_row.append_range(parsed.joined);
      if (!parsed.joined.empty()) continue;
      decoded_.record_of_row.insert(decoded_.record_of_row.end(), parsed.stream.rows,
                                    parsed.record);
    }
    const int64_t rows = std::ssize(decoded_.record_of_row) - start;
    if (rows == 0) return arrow::Status::OK();
    for (const int field : mapping.unknown_fields) {
      decoded_.ignored_fields[mapping.stream->field(field)->name()] += rows;
    }
    for (int index = 0; index < schema_->num_fields(); ++index) {
      parts_[index].push_back(std::move(columns[index]));
      if (!HasDefault(*schema_->field(index))) continue;
      const arrow::BooleanScalar absent(mapping.field_of_column[index] < 0);
      ARROW_ASSIGN_OR_RAISE(absent_[index].emplace_back(),
                            arrow::MakeArrayFromScalar(absent, rows));
      if (absent.value) with_absences_.insert(index);
    }
    return arrow::Status::OK();
  }

  arrow::Result<Decoded> Finish(const Faults& unread) {
    arrow::ArrayVector columns;
    for (int index = 0; index < schema_->num_fields(); ++index) {
      ARROW_ASSIGN_OR_RAISE(columns.emplace_back(),
                            Join(parts_[index], schema_->field(index)->type()));
    }
    for (const int index : with_absences_) {
      ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), Join(absent_[index], arrow::boolean()));
      const std::string name = std::string(kAbsentPrefix) + schema_->field(index)->name();
      ARROW_ASSIGN_OR_RAISE(
          schema_, schema_->AddField(schema_->num_fields(), arrow::field(name, arrow::boolean())));
    }
    decoded_.rows =
        arrow::RecordBatch::Make(schema_, std::ssize(decoded_.record_of_row), std::move(columns));
    decoded_.faults = MergeFaults(unread, decoded_.faults);
    return std::move(decoded_);
  }

 private:
  SchemaPtr schema_;
  std::vector<arrow::ArrayVector> parts_;
  std::vector<arrow::ArrayVector> absent_;
  std::set<int> with_absences_;
  Decoded decoded_;
};

arrow::Result<ArrowStream> ReadValue(ArrowStreamReader& reader, const Records& records,
                                     int64_t record) {
  const arrow::BinaryArray& values = *records.columns().values;
  return reader.Read(arrow::SliceBuffer(values.value_data(), values.value_offset(record),
                                        values.value_length(record)));
}

Problem Unreadable(const arrow::Status& status) {
  if (status.IsCapacityError()) return {Reason::kTooLarge, status.message()};
  return {Reason::kMalformed, "the value is not a valid Arrow IPC stream: " +
                                  Printable(std::string_view(status.message()).substr(0, 200))};
}

/// The memory that a record's rows take in the end, with the columns that it lacks and a copy of
/// its metadata in each.
int64_t SpreadBytes(int64_t rows, int64_t bytes, const Mapping& mapping, const RecordView& record) {
  constexpr int64_t kMetadataBytes = 32;
  const int64_t row_bytes = mapping.null_bytes + std::ssize(record.key.value_or("")) +
                            std::ssize(record.headers) + kMetadataBytes;
  return bytes + rows * std::min(row_bytes, kMaxDecodedBytes);
}

/// Neighbouring good records that have one schema.
class StreamRun {
 public:
  /// Adds a value without Arrow's reader, if it is much like the last that was read.
  std::optional<ArrowJoiner::Added> Join(int32_t record, std::string_view value) {
    const auto added = joiner_ ? joiner_->Add(value) : std::nullopt;
    if (added) joined_.insert(joined_.end(), added->rows, record);
    return added;
  }

  /// `joiner`, if any, takes the values that follow.
  arrow::Status Add(Parsed parsed, std::optional<ArrowJoiner> joiner) {
    ARROW_RETURN_NOT_OK(EndJoin());
    streams_.push_back(std::move(parsed));
    joiner_ = std::move(joiner);
    return arrow::Status::OK();
  }

  /// Moves the records on to `rows`.
  arrow::Status End(const Mapping& mapping, DecodedRows& rows) {
    ARROW_RETURN_NOT_OK(EndJoin());
    return rows.Add(mapping, std::exchange(streams_, {}));
  }

 private:
  arrow::Status EndJoin() {
    auto joiner = std::exchange(joiner_, std::nullopt);
    if (joined_.empty()) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(ArrowStream stream, std::move(*joiner).Finish());
    streams_.emplace_back(-1, std::move(stream), std::exchange(joined_, {}));
    return arrow::Status::OK();
  }

  std::vector<Parsed> streams_;
  std::optional<ArrowJoiner> joiner_;
  std::vector<int32_t> joined_;
};

class ArrowDecoder final : public Decoder {
 public:
  ArrowDecoder(ArrowDecoderOptions options, SchemaPtr columns)
      : options_(std::move(options)), columns_(std::move(columns)) {
    for (const auto& column : columns_->fields()) pinned_.insert(Lower(column->name()));
  }

  SchemaPtr columns() const override { return columns_; }
  bool grows() const override { return options_.infer; }

  arrow::Result<Decoded> Decode(const Records& records, const SchemaPtr& schema,
                                Growth growth) const override {
    auto decoded = DecodeAll(records, schema, growth, /*join=*/true);
    if (decoded.ok() || decoded.status().IsCapacityError()) return decoded;
    return DecodeAll(records, schema, growth, /*join=*/false);
  }

  arrow::Result<SchemaPtr> Propose(std::span<const Records> sample,
                                   const SchemaPtr& schema) const override {
    ArrowStreamReader reader(options_.limits);
    SchemaPtr proposed = schema;
    std::optional<std::string> covered;  // A schema message that needs nothing more.
    for (const Records& records : sample) {
      for (int32_t record = 0; record < records.size(); ++record) {
        const auto value = records[record].value;
        if (!value || (covered && value->starts_with(*covered))) continue;
        auto stream = ReadValue(reader, records, record);
        if (!stream.ok()) continue;
        const Parsed parsed{record, std::move(*stream)};
        if (const auto wanted = Wanted(Mapping(parsed.stream.schema, proposed))) {
          if (Trial(*wanted, parsed, records)) continue;
          proposed = wanted->target;
        }
        covered = reader.schema_message();
      }
    }
    return proposed;
  }

 private:
  /// With `join`, fails if a joined record turns out to be bad, since it cannot tell which.
  arrow::Result<Decoded> DecodeAll(const Records& records, const SchemaPtr& schema, Growth growth,
                                   bool join) const {
    ArrowStreamReader reader(options_.limits);
    DecodedRows rows(schema);
    Faults unread;
    std::optional<Mapping> mapping;
    std::optional<Mapping> wanted;
    StreamRun run;
    int64_t bytes = 0;
    for (int32_t index = 0; index < records.size() && bytes <= kMaxDecodedBytes; ++index) {
      const RecordView record = records[index];
      if (!record.value) continue;
      if (const auto added = run.Join(index, *record.value)) {
        bytes += SpreadBytes(added->rows, added->bytes, *mapping, record);
        continue;
      }
      auto stream = ReadValue(reader, records, index);
      if (!stream.ok()) {
        const Problem problem = Unreadable(stream.status());
        unread.Add(index, problem.reason, problem.detail);
        continue;
      }
      if (!mapping || mapping->stream != stream->schema) {
        if (mapping) ARROW_RETURN_NOT_OK(run.End(*mapping, rows));
        wanted = Wanted(mapping.emplace(stream->schema, schema));
      }
      Parsed parsed{index, std::move(*stream)};
      std::optional<Problem> problem = wanted ? Trial(*wanted, parsed, records) : std::nullopt;
      if (wanted && !problem && growth == Growth::kAsk) return Decoded{.wants_columns = true};
      if (!problem) problem = Refusal(*mapping, parsed, records);
      if (problem) {
        unread.Add(index, problem->reason, problem->detail);
        continue;
      }
      bytes += SpreadBytes(parsed.stream.rows, parsed.stream.bytes, *mapping, record);
      auto joiner =
          join ? ArrowJoiner::Make(*record.value, parsed.stream, options_.limits) : std::nullopt;
      ARROW_RETURN_NOT_OK(run.Add(std::move(parsed), std::move(joiner)));
    }
    if (bytes > kMaxDecodedBytes) {
      return arrow::Status::CapacityError("the records hold more rows than one batch may");
    }
    if (mapping) ARROW_RETURN_NOT_OK(run.End(*mapping, rows));
    return rows.Finish(unread);
  }

  /// What would be wrong with a record if it had the columns that it wants.
  std::optional<Problem> Trial(const Mapping& wanted, const Parsed& parsed,
                               const Records& records) const {
    arrow::ArrayVector columns;
    return Refusal(wanted, parsed, records).or_else([&] {
      return ConvertStreams(wanted, {&parsed, 1}, columns);
    });
  }

  /// The mapping onto more or wider columns, if the stream has a use for any.
  std::optional<Mapping> Wanted(const Mapping& mapping) const {
    if (!options_.infer || mapping.problem || IsOverfull(mapping)) return std::nullopt;
    arrow::FieldVector columns = mapping.target->fields();
    for (size_t index = 0; index < columns.size(); ++index) {
      const int field = mapping.field_of_column[index];
      if (field >= 0 && !pinned_.contains(Lower(columns[index]->name()))) {
        columns[index] = Widen(columns[index], mapping.fields[field]->type());
      }
    }
    for (const int field : mapping.unknown_fields) columns.push_back(mapping.fields[field]);
    if (columns == mapping.target->fields()) return std::nullopt;
    return Mapping(mapping.stream, arrow::schema(std::move(columns), mapping.target->metadata()));
  }

  bool IsOverfull(const Mapping& mapping) const {
    return !mapping.unknown_fields.empty() &&
           mapping.target->num_fields() + std::ssize(mapping.unknown_fields) > options_.max_columns;
  }

  /// What is wrong with a record whatever its values are.
  std::optional<Problem> Refusal(const Mapping& mapping, const Parsed& parsed,
                                 const Records& records) const {
    if (mapping.problem) return mapping.problem;
    if (options_.infer && !mapping.unknown_fields.empty()) {
      const arrow::Field& field = *mapping.fields[mapping.unknown_fields[0]];
      const std::string name = Quoted(PayloadName(field.name()));
      if (!IsOverfull(mapping)) {
        return Problem{
            Reason::kUnknownField,
            fmt::format("field {} has no column, and its table could not add one of type {}. "
                        "Cast it in a view, or declare the columns to keep",
                        name, Printable(SqlTypeName(*field.type())))};
      }
      return Problem{Reason::kTooManyColumns,
                     fmt::format("field {} and those after it would make more than {} columns. "
                                 "Raise max_columns, or declare the columns",
                                 name, options_.max_columns)};
    }
    if (SpreadBytes(parsed.stream.rows, parsed.stream.bytes, mapping, records[parsed.record]) >
        kMaxDecodedBytes) {
      return Problem{Reason::kTooLarge,
                     fmt::format("with its key and headers in every row, the record takes more "
                                 "than {} bytes. Have its producer send fewer rows in each",
                                 kMaxDecodedBytes)};
    }
    return std::nullopt;
  }

  ArrowDecoderOptions options_;
  SchemaPtr columns_;
  std::set<std::string> pinned_;
};

}  // namespace

arrow::Result<std::shared_ptr<Decoder>> MakeArrowDecoder(ArrowDecoderOptions options) {
  arrow::FieldVector columns;
  for (const auto& field : options.columns) {
    columns.push_back(EscapeField(field->WithType(PlainType(field->type()))));
  }
  if (const auto problem = CheckNames(columns)) {
    return ConfigFault("in the declared columns, " + problem->detail);
  }
  if (options.limits.max_bytes <= 0 || options.limits.max_rows <= 0 ||
      options.limits.max_rows > INT32_MAX) {
    return ConfigFault("the limits on an Arrow value must be positive, and its rows under 2^31");
  }
  return std::make_shared<ArrowDecoder>(std::move(options), arrow::schema(std::move(columns)));
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> DeserializeBatch(std::string_view value,
                                                                    const ArrowLimits& limits) {
  ARROW_ASSIGN_OR_RAISE(const auto copy, arrow::Buffer(value).CopySlice(0, std::ssize(value)));
  const auto stream = ArrowStreamReader(limits).Read(copy);
  if (!stream.ok()) return stream.status().WithMessage(Unreadable(stream.status()).detail);
  if (stream->batches.empty()) return arrow::Status::Invalid("the Arrow stream holds no batch");
  if (stream->batches.size() == 1) return stream->batches[0];
  return arrow::ConcatenateRecordBatches(stream->batches);
}

}  // namespace tailrace
