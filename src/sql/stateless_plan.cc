#include "sql/stateless_plan.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "ops/take.h"
#include "sql/lineage.h"
#include "sql/tracing.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"

namespace tailrace::sql {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;

struct Plan {
  /// Where an output column comes from.
  struct Slot {
    enum class From : uint8_t { kInput, kQuery, kNowhere };
    From from;
    int index;
  };

  std::shared_ptr<arrow::Schema> output;
  std::vector<Slot> slots;
  /// Null if the view only picks and renames columns.
  std::shared_ptr<duck::Query> query;

  arrow::Result<Batch> operator()(const Batch& batch) const {
    duck::Query::Output result;
    if (query) {
      ARROW_ASSIGN_OR_RAISE(result, query->Run(*batch));
    }
    const bool same_rows = !query || IsEveryRow(result.rows, batch->num_rows());
    const int64_t rows = same_rows ? batch->num_rows() : std::ssize(result.rows);
    arrow::ArrayDataVector columns(slots.size());
    for (size_t column = 0; column < slots.size(); ++column) {
      const auto [from, index] = slots[column];
      if (from == Slot::From::kQuery) {
        columns[column] = result.columns[index]->data();
      } else if (from == Slot::From::kNowhere) {
        ARROW_ASSIGN_OR_RAISE(const auto nulls,
                              arrow::MakeArrayOfNull(output->field(column)->type(), rows));
        columns[column] = nulls->data();
      } else if (same_rows) {
        columns[column] = batch->column_data(index);
      } else {
        ARROW_ASSIGN_OR_RAISE(columns[column], TakeRows(batch->column_data(index), result.rows));
      }
    }
    return arrow::RecordBatch::Make(output, rows, std::move(columns));
  }
};

// A column that the query names like a metadata column is payload, and is escaped as a source's
// would be. The input's escaped columns are escaped enough.
std::shared_ptr<arrow::Field> AsPayload(const std::shared_ptr<arrow::Field>& field) {
  const std::string& name = field->name();
  return name == kRescuedColumn || PayloadName(name) != name ? field : EscapeField(field);
}

arrow::Status CheckDistinct(const arrow::FieldVector& fields) {
  std::set<std::string> names;
  for (const auto& field : fields) {
    if (names.insert(Lower(field->name())).second) continue;
    return ConfigFault(fmt::format("two output columns are called {}; rename one with AS",
                                   Quoted(PayloadName(field->name()))));
  }
  return arrow::Status::OK();
}

}  // namespace

arrow::Result<Transform> PlanStateless(const ViewQuery& query,
                                       const std::vector<Relation>& relations) {
  using From = Plan::Slot::From;
  ARROW_ASSIGN_OR_RAISE(const TracedQuery traced, Trace(query, relations));
  ARROW_ASSIGN_OR_RAISE(const Lineage lineage, LineageOf(traced));
  const arrow::Schema& input = *relations[0].schema;
  // Outputs that will be merged can keep nothing that is particular to one input.
  const bool merged = relations.size() > 1;

  Plan plan;
  arrow::FieldVector fields;
  std::vector<int> computed;
  for (int column = 0; column < traced.visible_columns; ++column) {
    const auto& [name, result] = traced.columns[column];
    auto field = arrow::field(name, result.type);
    const std::optional<int> source = lineage.fields[column];
    if (source && (!merged || input.field(*source)->type()->Equals(*result.type))) {
      const auto& own = input.field(*source);
      if (!merged) field = own->name() == name ? own : own->WithName(name)->RemoveMetadata();
      plan.slots.push_back({From::kInput, *source});
    } else {
      plan.slots.push_back({From::kQuery, static_cast<int>(computed.size())});
      computed.push_back(column);
    }
    fields.push_back(AsPayload(duck::WithHugeint(field, result.hugeint)));
  }
  ARROW_RETURN_NOT_OK(CheckDistinct(fields));
  const bool all_timed = std::ranges::all_of(relations, [](const Relation& relation) {
    return relation.schema->GetFieldIndex(kEventTimeColumn) >= 0;
  });
  arrow::FieldVector passed = MetadataFields();
  if (!merged || all_timed) passed.append_range(HiddenFields());
  for (const auto& metadata : passed) {
    const int source = input.GetFieldIndex(metadata->name());
    if (source < 0 && (!merged || metadata->name() == kChangeColumn)) continue;
    plan.slots.push_back({source < 0 ? From::kNowhere : From::kInput, source});
    fields.push_back(source < 0 ? metadata : input.field(source));
  }
  plan.output = arrow::schema(std::move(fields));

  if (!computed.empty() || !lineage.keeps_rows) {
    ARROW_ASSIGN_OR_RAISE(plan.query,
                          duck::Query::Make(traced.sql, traced.inputs, traced.columns, computed));
  }
  Transform transform{plan.output, plan};
  for (int column = 0; column < std::ssize(plan.slots); ++column) {
    const auto [from, index] = plan.slots[column];
    if (from != From::kInput) continue;
    transform.copied_from[plan.output->field(column)->name()] = input.field(index)->name();
  }
  return transform;
}

}  // namespace tailrace::sql
