#include "codec/column_fit.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/compute/api_vector.h>
#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/column_writer.h"
#include "codec/conform.h"
#include "codec/json_writer.h"
#include "codec/rescued_field.h"
#include "codec/salvage.h"
#include "record/types.h"
#include "tailrace/record/metadata.h"
#include "tailrace/record/sink.h"

namespace tailrace {
namespace {

using ArrayPtr = std::shared_ptr<arrow::Array>;
using SchemaPtr = std::shared_ptr<arrow::Schema>;
using TypePtr = std::shared_ptr<arrow::DataType>;
using Rows = ColumnFit::Rows;

std::map<std::string, int> PlacesOf(const arrow::FieldVector& columns) {
  std::map<std::string, int> places;
  for (int index = 0; index < std::ssize(columns); ++index) {
    places.emplace(Lower(columns[index]->name()), index);
  }
  return places;
}

std::string KeyOf(const arrow::Field& field) { return Lower(PayloadColumn(field.name())); }

/// As `max_columns` counts them.
int64_t CountPayloadColumns(const arrow::FieldVector& columns) {
  return std::ssize(columns) - std::ranges::count(columns, kRescuedColumn, &arrow::Field::name);
}

std::string UnknownField(const std::string& name) {
  return fmt::format(
      "the declared columns have no field {}. Declare it, or change on_unknown_field",
      Quoted(name));
}

std::string Mismatch(const arrow::Field& field, const arrow::Field& column) {
  const std::string why = TagOf(column, kFixedTypeTag);
  return fmt::format(
      "field {} is {} in the record's schema, and its value does not fit the column, "
      "which is {}{}",
      Quoted(field.name()), Printable(SqlTypeName(*field.type())),
      Printable(SqlTypeName(*column.type())), why.empty() ? "" : ": " + why);
}

}  // namespace

bool Following::Pins(const arrow::Field& field) const {
  return std::ranges::any_of(pinned, [&](const auto& pin) { return KeyOf(*pin) == KeyOf(field); });
}

SchemaPtr Following::Grow(const SchemaPtr& columns, const arrow::FieldVector& fields) const {
  arrow::FieldVector grown = columns->fields();
  const auto places = PlacesOf(grown);
  int64_t count = CountPayloadColumns(grown);
  for (const auto& field : fields) {
    const std::string key = KeyOf(*field);
    const TypePtr need = PlainType(field->type());
    if (const auto place = places.find(key); place == places.end()) {
      if (count >= max_columns || need->id() == arrow::Type::NA) continue;
      ++count;
      grown.push_back(EscapeField(arrow::field(field->name(), need, true, field->metadata())));
    } else if (!Pins(*field)) {
      grown[place->second] = Widen(grown[place->second], need, Promotions::kYes);
    }
  }
  if (grown == columns->fields() && !grown.empty()) return columns;
  const bool needs_a_column = grown.empty();  // A table has at least one.
  return arrow::schema(WithRescuedLast(std::move(grown), needs_a_column), columns->metadata());
}

arrow::Status CheckDistinctNames(const arrow::FieldVector& fields) {
  std::set<std::string> names;
  for (const auto& field : fields) {
    if (names.insert(Lower(field->name())).second) continue;
    return arrow::Status::Invalid("two fields are named ", Quoted(field->name()),
                                  ", and names ignore case. Rename one");
  }
  return arrow::Status::OK();
}

ColumnFit::ColumnFit(arrow::FieldVector fields, SchemaPtr target, const Following* following,
                     FitPolicies policies)
    : fields_(std::move(fields)),
      target_(std::move(target)),
      following_(following),
      policies_(policies),
      rescued_(policies.rescues() ? target_->GetFieldIndex(kRescuedColumn) : -1),
      field_of_column_(target_->num_fields(), -1),
      wants_columns_(following && following->Grow(target_, fields_) != target_) {
  const auto places = PlacesOf(target_->fields());
  arrow::FieldVector built = fields_;
  for (int index = 0; index < std::ssize(built); ++index) {
    const auto place = places.find(KeyOf(*built[index]));
    if (place == places.end()) {
      unplaced_.push_back(index);
      continue;
    }
    field_of_column_[place->second] = index;
    const TypePtr& type = target_->field(place->second)->type();
    if (type->Equals(built[index]->type()) || type->Equals(PlainType(built[index]->type()))) {
      built[index] = built[index]->WithType(type);
    }
  }
  type_to_build_ = arrow::struct_(built);
}

std::string ColumnFit::WhyNoColumn(const arrow::Field& field, Reason& reason) const {
  if (CountPayloadColumns(target_->fields()) >= following_->max_columns) {
    reason = Reason::kTooManyColumns;
    return fmt::format("field {} would be past the limit of {} columns. Raise max_columns",
                       Quoted(field.name()), following_->max_columns);
  }
  return fmt::format(
      "the table cannot take field {}, which is {}. Leave it out with `columns`, or cast it in a "
      "view",
      Quoted(field.name()), Printable(SqlTypeName(*field.type())));
}

bool ColumnFit::IsDeclared(const arrow::Field& field) const {
  return !following_ || following_->Pins(field);
}

/// What becomes of each row: whether it is rejected, and what it has lost if not.
class ColumnFit::Outcome {
 public:
  Outcome(const ColumnFit& fit, const Rows& rows, Faults& faults)
      : fit_(fit), rows_(rows), faults_(faults) {}

  void Reject(int64_t row, Reason reason, const std::string& detail) {
    bad_.resize(rows_.records.size());
    if (!bad_[row]) faults_.Add(rows_.records[row], reason, detail);
    bad_[row] = true;
  }

  void RejectWhere(const arrow::ArrayData& values, bool valid, Reason reason,
                   const std::string& detail) {
    for (int64_t row = 0; row < std::ssize(rows_.records); ++row) {
      if (values.IsValid(row) == valid) Reject(row, reason, detail);
    }
  }

  /// Applies the policies to what was cut from one field.
  void Settle(int field, const std::vector<Loss>& losses) {
    const FitPolicies& policies = fit_.policies_;
    for (const auto& [kind, name, rows] : losses) {
      const bool unknown = kind == Loss::Kind::kNoColumn && fit_.IsDeclared(*fit_.fields_[field]);
      if (unknown && policies.on_unknown_field == OnUnknownField::kReject) {
        const std::string detail = UnknownField(name);
        for (const int32_t row : rows) Reject(row, Reason::kUnknownField, detail);
      } else if (unknown ? policies.on_unknown_field == OnUnknownField::kRescue
                         : policies.on_mismatch == OnMismatch::kRescue) {
        for (const int32_t row : rows) to_rescue_[row].insert(field);
      } else {
        (kind == Loss::Kind::kUnfit ? nulled_ : ignored_)[name] += std::ssize(rows);
      }
    }
  }

  /// The column `_rescued`: each field that lost something, whole.
  std::shared_ptr<arrow::ArrayData> Rescue(const TypePtr& type) {
    ColumnWriter column(type);
    column.Reserve(std::ssize(rows_.records));
    std::map<int, JsonWriter> writers;
    ByteBuffer json;
    for (const auto& [row, indexes] : to_rescue_) {
      json.Resize(0);
      for (const int index : indexes) {
        const arrow::Field& field = *fit_.fields_[index];
        std::string key = json.size() == 0 ? "{" : ",";
        AppendJsonString(field.name(), key);
        json.Append(key + ':');
        JsonWriter& writer = writers.try_emplace(index, *rows_.columns[index], field).first->second;
        if (const std::string* why = writer.Write(row, json)) {
          Reject(row, Reason::kMismatch, "a value cannot be rescued: " + *why);
        }
      }
      json.Append("}");
      column.SetBytes(
          row, {reinterpret_cast<const char*>(json.data()), static_cast<size_t>(json.size())});
    }
    return column.Finish(std::ssize(rows_.records));
  }

  bool rejects_any() const { return !bad_.empty(); }

  std::vector<int32_t> GoodRows() const {
    std::vector<int32_t> good;
    for (int32_t row = 0; row < std::ssize(bad_); ++row) {
      if (!bad_[row]) good.push_back(row);
    }
    return good;
  }

  void AddCounts(Decoded& counts) const {
    for (const auto& [name, count] : ignored_) counts.ignored_fields[name] += count;
    for (const auto& [name, count] : nulled_) counts.nulled_values[name] += count;
  }

 private:
  const ColumnFit& fit_;
  const Rows& rows_;
  Faults& faults_;
  std::vector<bool> bad_;
  std::map<int32_t, std::set<int>> to_rescue_;  // Fields, by row.
  std::map<std::string, int64_t> ignored_;
  std::map<std::string, int64_t> nulled_;
};

arrow::Result<Rows> ColumnFit::Apply(Rows rows, Faults& faults, Decoded& counts) const {
  const bool keeps_mismatches = policies_.on_mismatch != OnMismatch::kReject;
  Outcome outcome(*this, rows, faults);
  for (const int index : unplaced_) {
    const arrow::Field& field = *fields_[index];
    if (keeps_mismatches || !following_) {
      Salvage salvage;
      salvage.CutAll(*rows.columns[index], field.name());
      outcome.Settle(index, salvage.losses);
      continue;
    }
    Reason reason = Reason::kMismatch;
    const std::string detail = WhyNoColumn(field, reason);
    outcome.RejectWhere(*rows.columns[index], /*valid=*/true, reason, detail);
  }
  arrow::ArrayDataVector columns(target_->num_fields());
  for (int place = 0; place < target_->num_fields(); ++place) {
    if (place == rescued_) continue;
    const arrow::Field& column = *target_->field(place);
    const int index = field_of_column_[place];
    if (index < 0) {
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr nulls,
                            arrow::MakeArrayOfNull(column.type(), std::ssize(rows.records)));
      columns[place] = nulls->data();
      if (!TagOf(column, kHasDefaultTag).empty()) continue;
    } else if (rows.columns[index]->type == column.type()) {
      columns[place] = rows.columns[index];
    } else {
      Salvage salvage{.drops_fields = keeps_mismatches || IsDeclared(*fields_[index]),
                      .nulls_values = keeps_mismatches};
      const ArrayPtr values = arrow::MakeArray(salvage.Cut(rows.columns[index], column));
      outcome.Settle(index, salvage.losses);
      const auto converted = Convert(values, column.type());
      if (converted.status().IsOutOfMemory()) return converted.status();
      if (!converted.ok()) {
        const std::vector<int64_t> unfit = FindUnfit(values, column.type());
        if (unfit.empty()) return converted.status();
        const std::string detail = Mismatch(*fields_[index], column);
        for (const int64_t row : unfit) outcome.Reject(row, Reason::kMismatch, detail);
        continue;
      }
      columns[place] = (*converted)->data();
    }
    if (column.nullable() || columns[place]->GetNullCount() == 0) continue;
    outcome.RejectWhere(*columns[place], /*valid=*/false, Reason::kMissingValue,
                        fmt::format("column {} is not null, and the record has no value for it",
                                    Quoted(column.name())));
  }
  if (rescued_ >= 0) columns[rescued_] = outcome.Rescue(target_->field(rescued_)->type());
  if (outcome.rejects_any()) {
    ARROW_ASSIGN_OR_RAISE(rows, Pick(std::move(rows), outcome.GoodRows()));
    return Apply(std::move(rows), faults, counts);
  }
  outcome.AddCounts(counts);
  return Rows{std::move(columns), std::move(rows.records)};
}

arrow::Result<Rows> Pick(Rows rows, const std::vector<int32_t>& picks) {
  EnsureKernels();
  const arrow::Int32Array indexes(std::ssize(picks), arrow::Buffer::Wrap(picks));
  for (auto& column : rows.columns) {
    ARROW_ASSIGN_OR_RAISE(const auto taken,
                          arrow::compute::Take(*arrow::MakeArray(column), indexes));
    column = taken->data();
  }
  std::vector<int32_t> records;
  records.reserve(picks.size());
  for (const int32_t row : picks) records.push_back(rows.records[row]);
  return Rows{std::move(rows.columns), std::move(records)};
}

arrow::Result<Rows> Interleave(std::vector<Rows> parts) {
  if (parts.size() == 1) return std::move(parts[0]);
  Rows all;
  for (const Rows& part : parts) all.records.append_range(part.records);
  for (size_t column = 0; column < parts[0].columns.size(); ++column) {
    arrow::ArrayVector pieces;
    for (const Rows& part : parts) pieces.push_back(arrow::MakeArray(part.columns[column]));
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr joined, arrow::Concatenate(pieces));
    all.columns.push_back(joined->data());
  }
  if (std::ranges::is_sorted(all.records)) return all;
  std::vector<int32_t> order(all.records.size());
  std::ranges::iota(order, 0);
  std::ranges::sort(order, {}, [&](int32_t row) { return all.records[row]; });
  return Pick(std::move(all), order);
}

}  // namespace tailrace
