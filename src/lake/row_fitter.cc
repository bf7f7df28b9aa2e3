#include "lake/row_fitter.h"

#include <algorithm>
#include <map>

#include <arrow/array/array_primitive.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/arrow_stream.h"
#include "codec/conform.h"
#include "duck/evaluate.h"
#include "lake/stored_type.h"
#include "ops/take.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/record/sink.h"

namespace tailrace::lake {
namespace {

/// For timestamps that DuckDB reads by way of microseconds, how many make a tick. Otherwise 0.
int64_t MicrosPerTick(const arrow::DataType& type) {
  if (type.id() != arrow::Type::TIMESTAMP) return 0;
  const auto unit = static_cast<const arrow::TimestampType&>(type).unit();
  if (unit == arrow::TimeUnit::SECOND) return 1'000'000;
  return unit == arrow::TimeUnit::MILLI ? 1'000 : 0;
}

bool CanOverflow(const arrow::DataType& type) {
  return MicrosPerTick(type) > 0 || std::ranges::any_of(type.fields(), [](const auto& field) {
           return CanOverflow(*field->type());
         });
}

/// `values` come from `Conform`, so their children hold nothing but their own values.
bool Overflows(const std::shared_ptr<arrow::ArrayData>& values) {
  const int64_t micros = MicrosPerTick(*values->type);
  if (micros == 0) return std::ranges::any_of(values->child_data, Overflows);
  const int64_t limit = INT64_MAX / micros;
  return std::ranges::any_of(arrow::TimestampArray(values), [&](std::optional<int64_t> ticks) {
    return ticks && (*ticks > limit || *ticks < -limit);
  });
}

/// Whether `values` keep their type's rules, which a user's operator may break. One byte of text
/// that is not UTF-8 would make DuckDB refuse the whole file.
bool IsSound(const arrow::ArrayData& values) {
  if (IsJson(*values.type)) {
    arrow::ArrayData text = values;
    text.type = arrow::utf8();
    return IsSound(text);
  }
  const arrow::Type::type id = values.type->id();
  const bool has_rules = id == arrow::Type::STRING || id == arrow::Type::DECIMAL128 ||
                         id == arrow::Type::TIME64 || !values.child_data.empty();
  return !has_rules || ValidateValues(values).ok();
}

/// Adds `values` in `type` to `parts`, with a null for each that does not fit, and calls `unfit`
/// with its row. Arrow fails on a whole array, so one that fails is halved.
arrow::Status Convert(const ArrayPtr& values, const TypePtr& type, int64_t first_row,
                      arrow::ArrayVector& parts, const std::function<void(int64_t)>& unfit) {
  const auto converted = Conform(values, type);
  if (converted.ok() && IsSound(*(*converted)->data()) && !Overflows((*converted)->data())) {
    parts.push_back(*converted);
    return arrow::Status::OK();
  }
  if (converted.status().IsOutOfMemory()) return converted.status();
  if (values->length() == 1) {
    unfit(first_row);
    return arrow::MakeArrayOfNull(type, 1).Value(&parts.emplace_back());
  }
  const int64_t half = values->length() / 2;
  ARROW_RETURN_NOT_OK(Convert(values->Slice(0, half), type, first_row, parts, unfit));
  return Convert(values->Slice(half), type, first_row + half, parts, unfit);
}

/// Why `column`, or something in it, keeps its type.
std::string WhyFixed(const Column& column, const FixedTypes& fixed) {
  if (const auto found = fixed.find(column.id); found != fixed.end()) return ": " + found->second;
  for (const Column& child : column.children) {
    if (std::string why = WhyFixed(child, fixed); !why.empty()) return why;
  }
  return "";
}

}  // namespace

arrow::Result<RowFitter> RowFitter::Make(std::shared_ptr<arrow::Schema> schema,
                                         const Columns& columns, const FixedTypes& fixed) {
  std::map<std::string, int> unused;
  for (int index = 0; index < schema->num_fields(); ++index) {
    unused.emplace(Lower(schema->field(index)->name()), index);
  }
  const auto take = [&](const std::string& name) {
    const auto found = unused.extract(Lower(name));
    return found ? found.mapped() : -1;
  };
  RowFitter fitter;
  arrow::FieldVector fields;
  for (const Column& column : columns) {
    Target target{column, ArrowType(column), take(column.name)};
    const std::string name = Quoted(column.name);
    if (target.source >= 0) {
      const TypePtr& from = schema->field(target.source)->type();
      target.converts = !from->Equals(target.type) || CanOverflow(*from);
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr none, arrow::MakeArrayOfNull(from, 0));
      if (target.converts && !Conform(none, target.type).ok()) {
        return ConfigFault(
            fmt::format("column {} is {}, which cannot hold {}. Cast it, or write to a new table",
                        name, TypeText(column), Printable(SqlTypeName(*from))));
      }
      const int absences = take(std::string(kAbsentPrefix) + column.name);
      if (absences >= 0 && MarksAbsence(*schema->field(absences)) && !column.default_sql.empty()) {
        target.absences = absences;
      }
    } else if (column.default_sql.empty()) {
      if (column.nullable) continue;
      return ConfigFault(fmt::format(
          "column {} is NOT NULL and has no default, but the rows lack it. Add it to them", name));
    }
    target.mismatch = fmt::format("the value does not fit column {}, which is {}{}", name,
                                  TypeText(column), WhyFixed(column, fixed));
    target.missing = fmt::format("column {} is NOT NULL, and the row has no value for it", name);
    fields.push_back(arrow::field(column.name, target.type));
    fitter.targets_.push_back(std::move(target));
  }
  for (const auto& [folded, index] : unused) {
    const arrow::Field& field = *schema->field(index);
    if (MarksAbsence(field) || !StoredType(field).ValueOr(nullptr)) continue;
    return ConfigFault(
        fmt::format("there is no room for column {}: a table can have {}. Write to a new table",
                    Quoted(field.name()), kMaxColumns));
  }
  fitter.input_ = std::move(schema);
  fitter.output_ = arrow::schema(std::move(fields));
  return fitter;
}

bool RowFitter::Takes(const std::shared_ptr<arrow::Schema>& schema) const {
  return schema == input_ || schema->Equals(*input_);
}

arrow::Result<ArrayPtr> RowFitter::Defaults(Target& target, int64_t length) {
  if (target.constants && target.constants->length() >= length) {
    return target.constants->Slice(0, length);
  }
  const std::string& sql = target.column.default_sql;
  const auto values = duck::Evaluate(
      sql, arrow::RecordBatch::Make(arrow::schema({}), length, arrow::ArrayVector()), target.type);
  ARROW_RETURN_NOT_OK(At("the default of column " + Quoted(target.column.name), values.status()));
  if (sql.starts_with('\'') && sql.find('\'', 1) == sql.size() - 1) target.constants = *values;
  return values;
}

arrow::Result<ArrayPtr> RowFitter::FillAbsences(Target& target, const ArrayPtr& values,
                                                const arrow::Array& absences) {
  const auto length = static_cast<int32_t>(values->length());
  std::vector<int32_t> picks(length);
  int32_t defaults = 0;
  for (int32_t row = 0; row < length; ++row) {
    const bool absent = static_cast<const arrow::BooleanArray&>(absences)[row].value_or(false);
    picks[row] = absent ? length + defaults++ : row;
  }
  if (defaults == 0) return values;
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr filling, Defaults(target, defaults));
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr both, arrow::Concatenate({values, filling}));
  return TakeRows(both->data(), picks).Map(arrow::MakeArray);
}

arrow::Result<BatchPtr> RowFitter::Fit(const arrow::RecordBatch& rows, Faults& faults) {
  std::map<int64_t, std::pair<Reason, const std::string*>> bad;
  arrow::ArrayDataVector columns;
  for (Target& target : targets_) {
    const bool has_absences = target.absences >= 0;
    const bool converts =
        target.source >= 0 && (target.converts || !IsSound(*rows.column_data(target.source)));
    if (target.source >= 0 && !converts && !has_absences && target.column.nullable) {
      columns.push_back(rows.column_data(target.source));
      continue;
    }
    ARROW_ASSIGN_OR_RAISE(ArrayPtr values, target.source < 0 ? Defaults(target, rows.num_rows())
                                                             : rows.column(target.source));
    if (converts) {
      arrow::ArrayVector parts;
      ARROW_RETURN_NOT_OK(Convert(values, target.type, 0, parts, [&](int64_t row) {
        bad.try_emplace(row, Reason::kMismatch, &target.mismatch);
      }));
      ARROW_ASSIGN_OR_RAISE(values, parts.size() == 1 ? parts[0] : arrow::Concatenate(parts));
    }
    if (has_absences) {
      ARROW_ASSIGN_OR_RAISE(values, FillAbsences(target, values, *rows.column(target.absences)));
    }
    if (!target.column.nullable && values->null_count() > 0) {
      for (int64_t row = 0; row < values->length(); ++row) {
        if (values->IsNull(row)) bad.try_emplace(row, Reason::kMissingValue, &target.missing);
      }
    }
    columns.push_back(values->data());
  }
  if (!bad.empty()) {
    std::vector<int32_t> good;
    for (int32_t row = 0; row < rows.num_rows(); ++row) {
      if (!bad.contains(row)) good.push_back(row);
    }
    for (auto& column : columns) {
      ARROW_ASSIGN_OR_RAISE(column, TakeRows(column, good));
    }
    for (const auto& [row, fault] : bad) faults.Add(row, fault.first, *fault.second);
  }
  return arrow::RecordBatch::Make(output_, rows.num_rows() - std::ssize(bad), std::move(columns));
}

}  // namespace tailrace::lake
