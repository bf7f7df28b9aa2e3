#include "tailrace/codec/json_bridge.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include <arrow/type_traits.h>
#include <arrow/util/base64.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/merge_faults.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/json_decoder.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/codec/text.h"
#include "tailrace/record/metadata.h"

namespace tailrace::internal {
namespace {

using Json = nlohmann::ordered_json;

/// Spells as the JSON encoder does what nlohmann would write as null or as debug text.
void SpellOut(Json& value) {
  if (value.is_structured()) {
    for (Json& member : value) SpellOut(member);
  } else if (value.is_binary()) {
    const auto& bytes = value.get_binary();
    value = arrow::util::base64_encode({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  } else if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    const auto number = value.get<double>();
    value = std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }
}

/// Makes numbers of the strings in floating-point columns.
void RestoreNonFinite(Json& value, const arrow::DataType& type) {
  using Limits = std::numeric_limits<double>;
  if (value.is_string() && arrow::is_floating(type.id())) {
    value = value == "NaN"        ? Limits::quiet_NaN()
            : value == "Infinity" ? Limits::infinity()
                                  : -Limits::infinity();
  } else if (value.is_object() && type.id() == arrow::Type::STRUCT) {
    for (const auto& field : type.fields()) RestoreNonFinite(value[field->name()], *field->type());
  } else if (value.is_object() && type.id() == arrow::Type::MAP) {
    for (Json& item : value) RestoreNonFinite(item, *type.field(0)->type()->field(1)->type());
  } else if (value.is_array() && arrow::is_list_like(type.id())) {
    for (Json& item : value) RestoreNonFinite(item, *type.field(0)->type());
  }
}

bool SameNumber(const Json& given, const Json& kept) {
  static_assert(std::numeric_limits<long double>::digits >= 64);
  const auto before = given.get<long double>();
  const auto after = kept.get<long double>();
  if (before == after || (std::isnan(before) && std::isnan(after))) return true;
  // A float member means a float's precision.
  return given.is_number_float() && kept.is_number_float() && std::isfinite(after) &&
         static_cast<float>(before) == after;
}

/// `from_json` wraps and truncates numbers without a word.
bool KeepsNumbers(const Json& given, const Json& kept) {
  if (given.is_number() && kept.is_number()) return SameNumber(given, kept);
  if (given.is_array() && kept.is_array()) {
    // A set reorders its items, and drops repeats.
    if (given.size() != kept.size() || std::ranges::equal(given, kept, KeepsNumbers)) return true;
    return std::is_permutation(given.begin(), given.end(), kept.begin());
  }
  if (given.is_object() && kept.is_object()) {
    for (const auto& [name, member] : given.items()) {
      const auto other = kept.find(name);
      if (other != kept.end() && !KeepsNumbers(member, *other)) return false;
    }
  }
  return true;
}

/// A row that cannot be written becomes a tombstone, so that indexes stay as they are.
Records ToRecords(const JsonColumns::Rows& rows, Faults& faults) {
  RecordsBuilder records;
  for (int64_t row = 0; row < rows.count; ++row) {
    const auto text = Catching([&]() -> arrow::Result<std::string> {
      Json value = rows.get(row);
      SpellOut(value);
      if (value.is_object()) return value.dump();
      return fmt::format(R"({{"{}":{}}})", kValueColumn, value.dump());
    });
    if (text.ok()) {
      records.Append({.value = *text, .offset = row});
    } else {
      faults.Add(row, Reason::kMismatch,
                 "the row has no JSON form: " + Printable(text.status().message()));
      records.Append({.offset = row});
    }
  }
  return records.Finish({});
}

}  // namespace

arrow::Result<JsonColumns> JsonColumns::Make(arrow::FieldVector columns) {
  JsonColumns made;
  made.columns_ = arrow::schema(columns);
  const bool infer = columns.empty();
  ARROW_ASSIGN_OR_RAISE(made.decoder_,
                        MakeJsonDecoder({.columns = std::move(columns), .infer = infer}));
  return made;
}

arrow::Result<Decoded> JsonColumns::Decode(const Rows& rows, const SchemaPtr& schema,
                                           Growth growth) const {
  Faults faults;
  const Records records = ToRecords(rows, faults);
  ARROW_ASSIGN_OR_RAISE(Decoded decoded,
                        decoder_->Decode(records, grows() ? schema : decoder_->columns(), growth));
  if (!decoded.wants_columns) decoded.faults = MergeFaults(faults, decoded.faults);
  return decoded;
}

arrow::Result<SchemaPtr> JsonColumns::Propose(const Rows& rows, const SchemaPtr& schema) const {
  if (!grows()) return schema;
  Faults faults;
  const Records records = ToRecords(rows, faults);
  return decoder_->Propose({&records, 1}, schema);
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> JsonColumns::ToBatch(const Rows& rows) const {
  ARROW_ASSIGN_OR_RAISE(const SchemaPtr schema, Propose(rows, decoder_->columns()));
  ARROW_ASSIGN_OR_RAISE(const Decoded decoded, Decode(rows, schema, Growth::kSettled));
  if (decoded.faults.empty()) return WithPayloadNames(*decoded.rows);
  const Faults::Fault& fault = *decoded.faults.begin();
  return arrow::Status::Invalid("row ", fault.index, ": ", decoded.faults.detail(fault));
}

arrow::Status JsonColumns::ToRows(const arrow::RecordBatch& batch, bool rows_are_objects,
                                  const std::function<Json(const Json&)>& keep) {
  const auto encoder = MakeJsonEncoder();
  ARROW_RETURN_NOT_OK(encoder->Check(*batch.schema()));
  ARROW_ASSIGN_OR_RAISE(const Encoded text, encoder->Encode({.rows = batch.Slice(0)}));
  if (!text.faults.empty()) return arrow::Status::Invalid(text.faults.detail(*text.faults.begin()));
  const arrow::StructType type(batch.schema()->fields());
  const bool unwrap =
      !rows_are_objects && batch.num_columns() == 1 && batch.column_name(0) == kValueColumn;
  return Catching([&] {
    for (int64_t row = 0; row < batch.num_rows(); ++row) {
      Json object = Json::parse(text.values->GetView(row));
      RestoreNonFinite(object, type);
      const Json& value = unwrap ? object.front() : object;
      if (!KeepsNumbers(value, keep(value))) {
        return arrow::Status::Invalid("a number does not fit its member of the row's type");
      }
    }
    return arrow::Status::OK();
  });
}

}  // namespace tailrace::internal
