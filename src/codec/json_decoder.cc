#include "tailrace/codec/json_decoder.h"

#include <set>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/json_reader.h"
#include "codec/json_scalars.h"
#include "codec/rescued_field.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

using SchemaPtr = std::shared_ptr<arrow::Schema>;
using Verdict = JsonReader::Verdict;

/// After this many records, their text tells how much room the batch needs.
constexpr int64_t kRecordsToExtrapolate = 64;

/// Few enough that the text and its tokens stay in the first-level cache.
constexpr int64_t kRunBytes = 12 << 10;

const uint8_t* ReadableEnd(const arrow::BinaryArray& values) {
  const auto& bytes = values.value_data();
  return bytes ? bytes->data() + bytes->capacity() : nullptr;
}

arrow::Status CheckFields(const arrow::FieldVector& fields, const std::string& parent) {
  std::set<std::string> names;
  for (const auto& field : fields) {
    const std::string name = parent.empty() ? field->name() : parent + "." + field->name();
    if (!names.insert(Lower(field->name())).second) {
      return ConfigFault(
          fmt::format("column {} is declared twice, counting names that differ in case. Remove one",
                      Quoted(name)));
    }
    const arrow::DataType& type = *field->type();
    const bool nested = type.id() == arrow::Type::STRUCT || type.id() == arrow::Type::LIST ||
                        (type.id() == arrow::Type::MAP &&
                         ScalarStore::CanFill(*type.field(0)->type()->field(0)->type()));
    if (!nested && !IsJson(type) && !ScalarStore::CanFill(type)) {
      return ConfigFault(fmt::format("column {} is {}, which JSON cannot fill. Declare it as json",
                                     Quoted(name), SqlTypeName(type)));
    }
    ARROW_RETURN_NOT_OK(CheckFields(type.fields(), name));
  }
  return arrow::Status::OK();
}

class JsonDecoder final : public Decoder {
 public:
  explicit JsonDecoder(JsonDecoderOptions options) : options_(std::move(options)) {
    arrow::FieldVector fields = options_.columns;
    for (auto& field : fields) field = EscapeField(field);
    rescues_ = options_.on_mismatch == OnMismatch::kRescue ||
               options_.on_unknown_field == OnUnknownField::kRescue;
    columns_ = arrow::schema(WithRescuedLast(std::move(fields), rescues_));
  }

  SchemaPtr columns() const override { return columns_; }
  bool grows() const override { return options_.infer; }

  arrow::Result<Decoded> Decode(const Records& records, const SchemaPtr& schema,
                                Growth growth) const override {
    const auto rescued = schema->GetFieldByName(kRescuedColumn);
    if (rescues_ && !(rescued && IsJson(*rescued->type()))) {
      return ConfigFault("rescued values need the column _rescued, of type json");
    }
    const bool asks = growth == Growth::kAsk && options_.infer;
    JsonReader reader(options_, schema, records.size(),
                      asks ? JsonReader::Mode::kAsk : JsonReader::Mode::kSettled);
    const bool needs_a_column = asks && schema->num_fields() == 0;
    Decoded decoded;
    decoded.record_of_row.reserve(records.size());
    const auto& values = records.columns().values;
    const uint8_t* readable_end = values ? ReadableEnd(*values) : nullptr;
    for (int64_t index = 0, run_end = 0, count = records.size(); index < count; ++index) {
      if (index == run_end) {
        const int32_t start = values->value_offset(index);
        ++run_end;
        while (run_end < count && values->value_offset(run_end + 1) - start <= kRunBytes) ++run_end;
        const char* text = reinterpret_cast<const char*>(values->raw_data());
        const int32_t end = run_end - index > 1 ? values->value_offset(run_end) : start;
        reader.Expect({text + start, text + end}, readable_end);
      }
      if (index == kRecordsToExtrapolate) {
        reader.Extrapolate(1.1 * static_cast<double>(values->total_values_length()) /
                           std::max(1, values->value_offset(index) - values->value_offset(0)));
      }
      if (values->IsNull(index)) continue;
      const Verdict verdict = reader.Read(values->GetView(index), readable_end);
      if (verdict == Verdict::kBad) {
        decoded.faults.Add(index, reader.reason(), reader.detail());
        continue;
      }
      // A table has at least one column, even if its first records have no values.
      if (verdict == Verdict::kWantsChanges || needs_a_column) {
        return Decoded{.wants_columns = true};
      }
      if (reader.item_bytes() > kMaxDecodedBytes) {
        return arrow::Status::CapacityError("the records' lists are too large for one batch");
      }
      decoded.record_of_row.push_back(static_cast<int32_t>(index));
    }
    reader.Finish(decoded);
    return decoded;
  }

  arrow::Result<SchemaPtr> Propose(std::span<const Records> sample,
                                   const SchemaPtr& schema) const override {
    if (!options_.infer) return schema;
    arrow::FieldVector fields = schema->fields();
    auto reader = Surveyor(fields);
    bool any_good = false;
    for (const Records& records : sample) {
      for (int64_t index = 0; index < records.size(); ++index) {
        const auto record = records[index].value;
        if (!record) continue;
        any_good |= Survey(*record, ReadableEnd(*records.columns().values), fields, reader);
      }
    }
    const bool needs_a_column = any_good && fields.empty();
    return arrow::schema(WithRescuedLast(SettleGuesses(std::move(fields)), needs_a_column),
                         schema->metadata());
  }

 private:
  std::unique_ptr<JsonReader> Surveyor(const arrow::FieldVector& fields) const {
    return std::make_unique<JsonReader>(options_, arrow::schema(fields), 1,
                                        JsonReader::Mode::kSurvey);
  }

  /// Changes `fields`, and their `reader`, until the record fits. A bad record changes nothing.
  bool Survey(std::string_view record, const uint8_t* readable_end, arrow::FieldVector& fields,
              std::unique_ptr<JsonReader>& reader) const {
    Verdict verdict = reader->Read(record, readable_end);
    if (verdict == Verdict::kWantsChanges) {
      arrow::FieldVector changed = fields;
      std::unique_ptr<JsonReader> trial;
      while (verdict == Verdict::kWantsChanges) {
        ApplyChanges((trial ? trial : reader)->changes(), changed);
        trial = Surveyor(changed);
        verdict = trial->Read(record, readable_end);
      }
      if (verdict == Verdict::kGood) {
        fields = std::move(changed);
        reader = std::move(trial);
      }
    }
    if (verdict == Verdict::kGood) reader->DropRow();
    return verdict == Verdict::kGood;
  }

  JsonDecoderOptions options_;
  bool rescues_;
  SchemaPtr columns_;
};

}  // namespace

arrow::Result<std::shared_ptr<Decoder>> MakeJsonDecoder(JsonDecoderOptions options) {
  if (!options.infer && options.columns.empty()) {
    return ConfigFault("no column is declared. Declare some, or let them be inferred");
  }
  ARROW_RETURN_NOT_OK(CheckFields(options.columns, ""));
  return std::make_shared<JsonDecoder>(std::move(options));
}

}  // namespace tailrace
