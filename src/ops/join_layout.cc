#include "ops/join_layout.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "duck/evaluate.h"
#include "duck/row_local.h"
#include "duck/scalar.h"
#include "ops/timed_columns.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/ops/filter.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

using SchemaPtr = std::shared_ptr<arrow::Schema>;
using TypePtr = std::shared_ptr<arrow::DataType>;

struct TypedValue : KeyValue {
  TypePtr type;
};

arrow::Result<TypedValue> Typed(const std::string& text, const SchemaPtr& input) {
  for (const auto& field : input->fields()) {
    const std::string quoted = duck::QuoteName(field->name());
    if (text == field->name() || text == quoted) {
      return TypedValue{{quoted, field->name()}, field->type()};
    }
  }
  ARROW_RETURN_NOT_OK(duck::CheckScalar(text));
  ARROW_ASSIGN_OR_RAISE(const auto scalar, duck::Scalar::Make(text, input));
  return TypedValue{{text}, scalar.type()};
}

// The type to which DuckDB casts both sides of `=`.
arrow::Result<TypePtr> ComparedAs(const TypePtr& left, const TypePtr& right) {
  if (left->Equals(right)) return left;
  const auto pair = arrow::schema({{"l", left}, {"r", right}});
  const auto refusal = ConfigFault(fmt::format("{} cannot be compared with {}. Cast one of them",
                                               SqlTypeName(*left), SqlTypeName(*right)));
  if (!duck::Scalar::Make("l = r", pair).ok()) return refusal;
  // Text is read as the other side's type.
  const auto is_text = [](const TypePtr& type) {
    return type->storage_id() == arrow::Type::STRING;
  };
  if (is_text(left)) return is_text(right) ? arrow::utf8() : right;
  if (is_text(right)) return left;
  const auto common = duck::Scalar::Make("coalesce(l, r)", pair);
  if (!common.ok()) return refusal;
  // Where 38 digits are too few for both, `coalesce` gives up the fraction, and `=` does not.
  if (common->type()->id() != arrow::Type::DECIMAL128) return common->type();
  const auto scale_of = [](const TypePtr& type) {
    return arrow::is_decimal(type->id()) ? static_cast<const arrow::DecimalType&>(*type).scale()
                                         : 0;
  };
  const int scale = std::max(scale_of(left), scale_of(right));
  return scale_of(common->type()) == scale ? common->type() : arrow::decimal128(38, scale);
}

// A mistake in its favour costs only a column's copy.
bool MayRead(const Formula& condition, const std::string& column) {
  const auto* sql = std::get_if<std::string>(&condition.definition());
  if (!sql || column.contains('"')) return true;
  const std::string text = Lower(*sql);
  return text.contains(Lower(column)) || text.contains("columns");
}

}  // namespace

arrow::Result<std::vector<std::vector<KeyValue>>> ComparableKeys(const std::vector<JoinKey>& on,
                                                                 const SchemaPtr& left,
                                                                 const SchemaPtr& right) {
  std::vector<std::vector<KeyValue>> sides(2);
  for (const JoinKey& key : on) {
    ARROW_ASSIGN_OR_RAISE(const TypedValue on_left, Typed(key.left, left));
    ARROW_ASSIGN_OR_RAISE(const TypedValue on_right, Typed(key.right, right));
    const auto type = ComparedAs(on_left.type, on_right.type);
    ARROW_RETURN_NOT_OK(At(fmt::format("the key {} = {}", key.left, key.right), type.status()));
    for (const auto& [side, value] : {std::pair{kLeftSide, on_left}, {kRightSide, on_right}}) {
      const KeyValue cast = {fmt::format("CAST(({}\n) AS {})", value.sql, SqlTypeName(**type))};
      sides[side].push_back(value.type->Equals(*type) ? KeyValue{value.sql, value.column} : cast);
    }
  }
  return sides;
}

std::vector<RowStore::Id> FindChains(const KeyTable& table, RowStore::Ids chains,
                                     const EncodedKeys& keys) {
  std::vector<RowStore::Id> found(keys.size());
  table.Find(keys, found);
  for (int64_t row = 0; row < keys.size(); ++row) {
    const bool none = found[row] == KeyTable::kAbsent || keys.has_null(row);
    found[row] = none ? RowStore::kNone : chains[found[row]];
  }
  return found;
}

arrow::Result<JoinLayout> JoinLayout::Make(const JoinOptions& options, const arrow::Schema& left,
                                           const arrow::Schema& right,
                                           const std::vector<std::string>& left_out) {
  for (const auto& [name, renamed] : options.right_names) {
    ARROW_RETURN_NOT_OK(IndexesOf(right, {name}));
  }
  JoinLayout layout;
  arrow::FieldVector fields;
  std::set<std::string> names;
  for (const int side : {kLeftSide, kRightSide}) {
    const arrow::Schema& input = side == kLeftSide ? left : right;
    const std::string& prefix = side == kLeftSide ? options.left_prefix : options.right_prefix;
    for (int column = 0; column < input.num_fields(); ++column) {
      auto field = input.field(column);
      if (std::ranges::contains(left_out, field->name())) continue;
      if (side == kRightSide && !options.right_names.empty()) {
        const auto name = options.right_names.find(field->name());
        if (name == options.right_names.end()) continue;
        if (name->second != name->first) field = field->WithName(name->second)->RemoveMetadata();
      } else if (IsMetadataColumn(field->name())) {
        continue;
      } else if (!prefix.empty()) {
        const std::string name = prefix + std::string(PayloadName(field->name()));
        field = EscapeField(field->WithName(name)->RemoveMetadata());
      }
      if (!names.insert(Lower(field->name())).second) {
        return ConfigFault(fmt::format("both sides give a column {}. Give them different prefixes",
                                       Quoted(field->name())));
      }
      const bool padded = side == kRightSide && options.kind == JoinKind::kLeft;
      fields.push_back(padded ? field->WithNullable(true) : field);
      layout.origins_.push_back({side, column});
    }
  }
  for (int column = 0; column < left.num_fields(); ++column) {
    const std::string& name = left.field(column)->name();
    if (!IsMetadataColumn(name) || std::ranges::contains(left_out, name)) continue;
    fields.push_back(left.field(column));
    layout.origins_.push_back({kLeftSide, column});
  }
  layout.output_ = arrow::schema(std::move(fields));
  if (options.condition) ARROW_RETURN_NOT_OK(layout.PlanCondition(*options.condition));
  return layout;
}

arrow::Status JoinLayout::PlanCondition(const Formula& condition) {
  const auto filter = Filter(condition);
  // Against every column first, so that a misspelt name gets its suggestions.
  ARROW_RETURN_NOT_OK(At("the join's condition", filter->OutputSchema(output_).status()));
  arrow::FieldVector fields;
  for (int column = 0; column < output_->num_fields(); ++column) {
    if (!MayRead(condition, output_->field(column)->name())) continue;
    fields.push_back(output_->field(column));
    tested_origins_.push_back(origins_[column]);
  }
  fields.push_back(arrow::field("__pair", arrow::int32()));
  tested_ = arrow::schema(std::move(fields));
  ARROW_ASSIGN_OR_RAISE(condition_, filter->Instantiate(0));
  return arrow::Status::OK();
}

int JoinLayout::LeftColumn(const std::string& name) const {
  const int index = output_->GetFieldIndex(name);
  return index >= 0 && origins_[index].side == kLeftSide ? origins_[index].column : -1;
}

std::string JoinLayout::OutputName(int left_column) const {
  for (const auto& field : output_->fields()) {
    if (LeftColumn(field->name()) == left_column) return field->name();
  }
  return "";
}

arrow::Result<arrow::ArrayDataVector> JoinLayout::Columns(const Gather& gather) const {
  arrow::ArrayDataVector columns;
  for (const auto [side, column] : origins_) {
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), gather(side, column));
  }
  return columns;
}

arrow::Result<std::vector<int32_t>> JoinLayout::Meeting(int32_t count, const Gather& gather) const {
  arrow::ArrayDataVector columns;
  for (const auto [side, column] : tested_origins_) {
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), gather(side, column));
  }
  std::vector<int32_t> indexes(count);
  std::ranges::iota(indexes, 0);
  columns.push_back(arrow::ArrayData::Make(
      arrow::int32(), count, {nullptr, arrow::Buffer::FromVector(std::move(indexes))}, 0));
  const auto pairs = arrow::RecordBatch::Make(tested_, count, std::move(columns));
  arrow::RecordBatchVector kept;
  ARROW_RETURN_NOT_OK(Catching([&] { return condition_->Process(pairs, kept); }));
  const auto meeting = kept[0]->column_data(tested_->num_fields() - 1);
  const int32_t* first = meeting->GetValues<int32_t>(1);
  return std::vector(first, first + meeting->length);
}

}  // namespace tailrace
