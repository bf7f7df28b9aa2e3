#include "codec/column_fit.h"

#include <algorithm>
#include <numeric>
#include <set>

#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/compute/api_vector.h>
#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/conform.h"
#include "codec/rescued_field.h"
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

/// Nulls fit any type, even one that `Conform` would refuse as a whole.
arrow::Result<ArrayPtr> Convert(const ArrayPtr& values, const TypePtr& type) {
  if (values->null_count() < values->length()) return Conform(values, type);
  return arrow::MakeArrayOfNull(type, values->length());
}

/// Halves `values`, which do not all fit, to find those at fault.
void FindUnfit(const ArrayPtr& values, const TypePtr& type, int64_t first_row,
               std::vector<int64_t>& unfit) {
  if (values->length() == 1) return unfit.push_back(first_row);
  const int64_t half = values->length() / 2;
  for (const auto& [part, start] :
       {std::pair{values->Slice(0, half), first_row}, {values->Slice(half), first_row + half}}) {
    if (!Convert(part, type).ok()) FindUnfit(part, type, start, unfit);
  }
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

SchemaPtr Following::Grow(const SchemaPtr& columns, const arrow::FieldVector& fields) const {
  arrow::FieldVector grown = columns->fields();
  const auto places = PlacesOf(grown);
  for (const auto& field : fields) {
    const std::string key = KeyOf(*field);
    const TypePtr need = PlainType(field->type());
    const auto is_its_pin = [&](const auto& pin) { return KeyOf(*pin) == key; };
    if (const auto place = places.find(key); place == places.end()) {
      if (std::ssize(grown) >= max_columns || need->id() == arrow::Type::NA) continue;
      grown.push_back(EscapeField(arrow::field(field->name(), need, true, field->metadata())));
    } else if (std::ranges::none_of(pinned, is_its_pin)) {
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

ColumnFit::ColumnFit(arrow::FieldVector fields, SchemaPtr target, const Following* following)
    : fields_(std::move(fields)),
      target_(std::move(target)),
      following_(following),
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
  if (target_->num_fields() >= following_->max_columns) {
    reason = Reason::kTooManyColumns;
    return fmt::format("field {} would be past the limit of {} columns. Raise max_columns",
                       Quoted(field.name()), following_->max_columns);
  }
  return fmt::format(
      "the table cannot take field {}, which is {}. Leave it out with `columns`, or cast it in a "
      "view",
      Quoted(field.name()), Printable(SqlTypeName(*field.type())));
}

arrow::Result<Rows> ColumnFit::Apply(Rows rows, Faults& faults,
                                     std::map<std::string, int64_t>& ignored_fields) const {
  const int64_t count = std::ssize(rows.records);
  std::vector<bool> bad;
  const auto reject = [&](int64_t row, Reason reason, const std::string& detail) {
    bad.resize(count);
    if (!bad[row]) faults.Add(rows.records[row], reason, detail);
    bad[row] = true;
  };
  const auto reject_where = [&](const arrow::ArrayData& values, bool valid, Reason reason,
                                const std::string& detail) {
    for (int64_t row = 0; row < count; ++row) {
      if (values.IsValid(row) == valid) reject(row, reason, detail);
    }
  };
  for (const int index : following_ ? std::span(unplaced_) : std::span<const int>()) {
    Reason reason = Reason::kMismatch;
    const std::string detail = WhyNoColumn(*fields_[index], reason);
    reject_where(*rows.columns[index], /*valid=*/true, reason, detail);
  }
  arrow::ArrayDataVector columns(target_->num_fields());
  for (int place = 0; place < target_->num_fields(); ++place) {
    const arrow::Field& column = *target_->field(place);
    const int index = field_of_column_[place];
    if (index < 0) {
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr nulls, arrow::MakeArrayOfNull(column.type(), count));
      columns[place] = nulls->data();
      if (!TagOf(column, kHasDefaultTag).empty()) continue;
    } else if (rows.columns[index]->type == column.type()) {
      columns[place] = rows.columns[index];
    } else {
      const ArrayPtr values = arrow::MakeArray(rows.columns[index]);
      const auto converted = Convert(values, column.type());
      if (converted.status().IsOutOfMemory()) return converted.status();
      if (!converted.ok()) {
        std::vector<int64_t> unfit;
        FindUnfit(values, column.type(), 0, unfit);
        if (unfit.empty()) return converted.status();
        const std::string detail = Mismatch(*fields_[index], column);
        for (const int64_t row : unfit) reject(row, Reason::kMismatch, detail);
        continue;
      }
      columns[place] = (*converted)->data();
    }
    if (column.nullable() || columns[place]->GetNullCount() == 0) continue;
    reject_where(*columns[place], /*valid=*/false, Reason::kMissingValue,
                 fmt::format("column {} is not null, and the record has no value for it",
                             Quoted(column.name())));
  }
  if (!bad.empty()) {
    std::vector<int32_t> good;
    for (int32_t row = 0; row < count; ++row) {
      if (!bad[row]) good.push_back(row);
    }
    ARROW_ASSIGN_OR_RAISE(rows, Pick(std::move(rows), good));
    return Apply(std::move(rows), faults, ignored_fields);
  }
  for (const int index : unplaced_) {
    const int64_t values = count - rows.columns[index]->GetNullCount();
    if (values > 0) ignored_fields[fields_[index]->name()] += values;
  }
  return Rows{std::move(columns), std::move(rows.records)};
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
