#include "codec/json_column.h"

#include <algorithm>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/json_growth.h"
#include "record/types.h"
#include "tailrace/record/metadata.h"
#include "tailrace/record/sink.h"

namespace tailrace {
namespace {

using Shape = JsonColumn::Shape;

Shape ShapeOf(const arrow::DataType& type) {
  switch (type.id()) {
    case arrow::Type::STRUCT:
      return Shape::kStruct;
    case arrow::Type::LIST:
      return Shape::kList;
    case arrow::Type::MAP:
      return Shape::kMap;
    default:
      return IsJson(type) ? Shape::kJson : Shape::kScalar;
  }
}

bool IsPinned(const JsonColumn& parent, const arrow::Field& field,
              const JsonDecoderOptions& options) {
  if (parent.pinned || !parent.path.empty()) return parent.pinned;
  return std::ranges::contains(options.columns, Lower(PayloadName(field.name())),
                               [](const auto& column) { return Lower(column->name()); });
}

TimeRules TimeRulesFor(const arrow::Field& field, bool pinned, const JsonDecoderOptions& options) {
  if (IsGuess(field)) return {.takes_dates = false};
  if (options.time_unit || !pinned) return {.number_unit = options.time_unit};
  return {.number_unit = arrow::TimeUnit::MILLI, .unit_assumed = true};
}

}  // namespace

JsonColumn::JsonColumn(std::shared_ptr<arrow::Field> record, ColumnWriter& writer,
                       const JsonDecoderOptions& options)
    : field(std::move(record)),
      pinned(!options.infer),
      store(*field->type(), writer, {}),
      shape(Shape::kStruct) {
  AddChildren(options);
}

JsonColumn::JsonColumn(const JsonColumn& parent, int index, const JsonDecoderOptions& options)
    : field(parent.field->type()->field(index)),
      // What a map holds does not grow.
      pinned(parent.shape == Shape::kMap || IsPinned(parent, *field, options)),
      store(*field->type(), parent.writer().child(index), TimeRulesFor(*field, pinned, options)),
      shape(ShapeOf(*field->type())),
      is_item(parent.shape != Shape::kStruct),
      name(parent.path.empty() ? std::string(PayloadName(field->name()))
           : is_item           ? parent.name + "[]"
                               : parent.name + "." + field->name()),
      path(parent.path) {
  path.push_back(index);
  AddChildren(options);
}

void JsonColumn::AddChildren(const JsonDecoderOptions& options) {
  if (shape < Shape::kStruct) return;
  if (shape == Shape::kStruct) members = std::make_unique<Members>();
  for (int index = 0; index < field->type()->num_fields(); ++index) {
    JsonColumn& child = *children.emplace_back(std::make_unique<JsonColumn>(*this, index, options));
    // No field fills a column of ours, such as `_rescued`.
    if (!members || (path.empty() && PayloadColumn(child.name) != child.field->name())) continue;
    JsonMember& member =
        members->by_lower_name[Lower(path.empty() ? child.name : child.field->name())];
    member.column = &child;
    if (path.empty() && !TagOf(*child.field, kHasDefaultTag).empty()) {
      child.absent = std::make_unique<ColumnWriter>(arrow::boolean());
    }
    if (child.absent || !child.field->nullable()) members->watched.push_back(&member);
  }
}

const std::string& JsonColumn::Explain(Misfit misfit) {
  std::string& explanation = explanations_[static_cast<int>(misfit)];
  if (!explanation.empty()) return explanation;
  std::string remedy = TagOf(*field, kFixedTypeTag);
  if (remedy.empty() || misfit != Misfit::kInexact) {
    remedy = fmt::format(
        "Give it a type that does{}, or set on_mismatch = \"rescue\" to keep such values in "
        "_rescued",
        pinned ? "" : ", in column_types and a new table");
  }
  const std::string type = SqlTypeName(*field->type());
  std::string problem;
  switch (misfit) {
    case Misfit::kInexact:
      problem =
          fmt::format("holds a value that its type, {}, cannot hold exactly. {}", type, remedy);
      break;
    case Misfit::kZone:
      problem = fmt::format("holds a time {} a zone, which its type, {}, does not take. {}",
                            type == "timestamptz" ? "without" : "with", type, remedy);
      break;
    case Misfit::kLooksLikeSeconds:
      problem =
          "holds a number that looks like seconds since 1970, and as milliseconds would be in "
          "1970. Set time_unit = \"s\" or \"ms\"";
      break;
    case Misfit::kNeedsTimeUnit:
      problem = fmt::format("holds a number, but its type is {}. Set time_unit", type);
      break;
    case Misfit::kTimeRange:
      problem =
          "holds a number that, as a time, is outside the years 0 to 9999. Set time_unit to the "
          "unit that it is in: \"s\", \"ms\", \"us\" or \"ns\"";
      break;
    default:
      problem = fmt::format("holds a value that its type, {}, does not take. {}", type, remedy);
  }
  return explanation = fmt::format("field {} {}", Quoted(name), problem);
}

}  // namespace tailrace
