#include <algorithm>
#include <map>
#include <mutex>

#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/column_fit.h"
#include "codec/conform.h"
#include "codec/connect_rows.h"
#include "codec/frame_groups.h"
#include "codec/json_shape.h"
#include "codec/parse_schema.h"
#include "codec/rescued_field.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/schema_codec.h"
#include "tailrace/record/metadata.h"
#include "tailrace/record/sink.h"

namespace tailrace {
namespace {

using SchemaPtr = std::shared_ptr<arrow::Schema>;
using Rows = ColumnFit::Rows;
using MessagePath = std::vector<int32_t>;

constexpr size_t kMaxPlans = 10'000;
constexpr std::string_view kNoFrame =
    "the record does not start with a schema's id: its magic byte is neither 0 nor 1. Check "
    "`format`; for records that no registry framed, give `schema` and set framing = \"none\"";

/// How the records of one writer schema are read, or why they cannot be.
struct ReadPlan {
  std::shared_ptr<const BodyReader> reader;
  arrow::FieldVector fields;
  Reason reason = Reason::kMalformed;
  std::string problem;
  /// Set if `fields` are not just what `reader` gives.
  std::optional<ConnectRows> unwrapping;
  std::shared_ptr<const ColumnFit> last_fit;  // Under the decoder's mutex.
};

struct PlannedGroup {
  FrameGroup group;
  std::shared_ptr<ReadPlan> plan;
};

/// Parts a group by Protobuf message.
std::map<MessagePath, FrameGroup> ByMessage(FrameGroup group, FrameGroups& groups) {
  constexpr std::string_view kBadPath = "the message indexes after the schema's id are malformed";
  std::map<MessagePath, FrameGroup> parts;
  if (group.header_rest) {
    const auto path =
        group.header_rest->empty() ? MessagePath{0} : TakeMessagePath(*group.header_rest);
    if (path && group.header_rest->empty()) {
      parts[*path] = std::move(group);
    } else {
      groups.Reject(group, Reason::kMalformed, kBadPath);
    }
    return parts;
  }
  if (std::ranges::all_of(group.bodies, [](auto body) { return body.starts_with('\0'); })) {
    for (std::string_view& body : group.bodies) body.remove_prefix(1);
    parts[{0}] = std::move(group);
    return parts;
  }
  FrameGroup* last = nullptr;
  std::string_view last_path;
  for (size_t index = 0; index < group.bodies.size(); ++index) {
    const std::string_view whole = group.bodies[index];
    if (!last || !whole.starts_with(last_path)) {
      std::string_view body = whole;
      const auto path = TakeMessagePath(body);
      if (!path) {
        groups.faults.Add(group.records[index], Reason::kMalformed, kBadPath);
        continue;
      }
      last = &parts.try_emplace(*path, FrameGroup{.id = group.id, .schema = group.schema})
                  .first->second;
      last_path = whole.substr(0, whole.size() - body.size());
    }
    last->bodies.push_back(whole.substr(last_path.size()));
    last->records.push_back(group.records[index]);
  }
  return parts;
}

/// `type` is a struct of the plan's fields, perhaps in other types that are laid out alike.
arrow::Result<Rows> ReadRows(const FrameGroup& group, const ReadPlan& plan,
                             const std::shared_ptr<arrow::DataType>& type, Faults& faults,
                             Changes* changes = nullptr) {
  ColumnWriter columns(plan.unwrapping ? arrow::struct_(plan.unwrapping->written()) : type);
  columns.Reserve(std::ssize(group.bodies));
  Faults bad_bodies;
  ARROW_RETURN_NOT_OK(plan.reader->Read(group.bodies, columns, bad_bodies));
  Rows rows{columns.Finish(std::ssize(group.bodies) - bad_bodies.size())->child_data,
            group.records};
  for (const auto& fault : bad_bodies) {
    faults.Add(std::exchange(rows.records[fault.index], -1), fault.reason,
               bad_bodies.detail(fault));
  }
  if (!bad_bodies.empty()) std::erase(rows.records, -1);
  if (!plan.unwrapping) return rows;
  ARROW_ASSIGN_OR_RAISE(rows, plan.unwrapping->Apply(std::move(rows), faults, changes));
  for (int index = 0; index < type->num_fields(); ++index) {
    if (rows.columns[index]->type == type->field(index)->type()) continue;
    ARROW_ASSIGN_OR_RAISE(const auto viewed,
                          arrow::MakeArray(rows.columns[index])->View(type->field(index)->type()));
    rows.columns[index] = viewed->data();
  }
  return rows;
}

/// Whether any record is good. Those that are not have no say in the columns.
bool HasGoodRecord(const PlannedGroup& planned) {
  const auto type = arrow::struct_(planned.plan->fields);
  return std::ranges::any_of(planned.group.bodies, [&](std::string_view body) {
    Faults faults;
    const FrameGroup one{.bodies = {body}, .records = {0}};
    return ReadRows(one, *planned.plan, type, faults).ok() && faults.empty();
  });
}

/// Adds the columns that tell a table where to use its defaults, and returns the rows' schema.
arrow::Result<SchemaPtr> MarkAbsences(const SchemaPtr& schema,
                                      const std::vector<std::shared_ptr<const ColumnFit>>& fits,
                                      std::vector<Rows>& parts) {
  arrow::FieldVector marks;
  for (int column = 0; column < schema->num_fields(); ++column) {
    if (std::ranges::none_of(fits, [&](const auto& fit) { return fit->lacks(column); }) ||
        TagOf(*schema->field(column), kHasDefaultTag).empty()) {
      continue;
    }
    marks.push_back(
        arrow::field(std::string(kAbsentPrefix) + schema->field(column)->name(), arrow::boolean()));
    for (size_t index = 0; index < parts.size(); ++index) {
      ARROW_ASSIGN_OR_RAISE(const auto absent, arrow::MakeArrayFromScalar(
                                                   arrow::BooleanScalar(fits[index]->lacks(column)),
                                                   std::ssize(parts[index].records)));
      parts[index].columns.push_back(absent->data());
    }
  }
  if (marks.empty()) return schema;
  marks.insert_range(marks.begin(), schema->fields());
  return arrow::schema(std::move(marks), schema->metadata());
}

class SchemaDecoder final : public Decoder {
 public:
  SchemaDecoder(SchemaDecoderOptions options, std::shared_ptr<const WireSchema> reading)
      : options_(std::move(options)),
        policies_{options_.on_mismatch, options_.on_unknown_field},
        reading_(std::move(reading)) {
    arrow::FieldVector fields = options_.columns;
    if (fields.empty() && reading_) {
      for (const auto plan = MakePlan(*reading_); const auto& field : plan->fields) {
        fields.push_back(field->WithType(PlainType(field->type())));
      }
    } else if (fields.empty() || options_.pins) {
      following_ = {options_.columns, options_.max_columns};
    }
    for (auto& field : fields) field = EscapeField(field);
    const bool needs_a_column = fields.empty() && !following_;
    columns_ =
        arrow::schema(WithRescuedLast(std::move(fields), needs_a_column || policies_.rescues()));
    if (!options_.registry) bare_plan_ = MakePlan(*reading_);
  }

  SchemaPtr columns() const override { return columns_; }
  bool grows() const override { return following_.has_value(); }
  bool reads_changes() const override { return options_.envelope == Envelope::kDebezium; }

  arrow::Result<Decoded> Decode(const Records& records, const SchemaPtr& schema,
                                Growth growth) const override {
    if (policies_.rescues()) {
      const auto rescued = schema->GetFieldByName(kRescuedColumn);
      if (!rescued || !IsJson(*rescued->type())) {
        return ConfigFault("rescued values need the column _rescued, of type json");
      }
    }
    FrameGroups groups = GroupByFrame(records, options_.part, options_.registry != nullptr);
    ARROW_ASSIGN_OR_RAISE(const auto all_planned, Plan(groups, IfPending::kFail));
    Decoded decoded;
    Changes changes;
    if (reads_changes()) changes.of_record.resize(records.size());
    std::vector<Rows> parts;
    std::vector<std::shared_ptr<const ColumnFit>> fits;
    for (const PlannedGroup& planned : all_planned) {
      const auto& fit = fits.emplace_back(FitOf(*planned.plan, schema));
      if (growth == Growth::kAsk && fit->wants_columns() && HasGoodRecord(planned)) {
        return Decoded{.wants_columns = true};
      }
      ARROW_ASSIGN_OR_RAISE(Rows rows, ReadRows(planned.group, *planned.plan, fit->type_to_build(),
                                                groups.faults, &changes));
      ARROW_ASSIGN_OR_RAISE(parts.emplace_back(),
                            fit->Apply(std::move(rows), groups.faults, decoded));
    }
    decoded.faults = InOrder(groups.faults);
    if (parts.empty()) {
      ARROW_ASSIGN_OR_RAISE(decoded.rows, EmptyBatch(schema));
    } else {
      ARROW_ASSIGN_OR_RAISE(SchemaPtr marked, MarkAbsences(schema, fits, parts));
      ARROW_ASSIGN_OR_RAISE(Rows rows, Interleave(std::move(parts)));
      decoded.rows = arrow::RecordBatch::Make(std::move(marked), std::ssize(rows.records),
                                              std::move(rows.columns));
      decoded.record_of_row = std::move(rows.records);
    }
    if (reads_changes()) debezium::Attach(std::move(changes), decoded);
    return decoded;
  }

  arrow::Result<SchemaPtr> Propose(std::span<const Records> sample,
                                   const SchemaPtr& schema) const override {
    SchemaPtr proposed = schema;
    for (const Records& records : following_ ? sample : std::span<const Records>()) {
      FrameGroups groups = GroupByFrame(records, options_.part, /*look_for_frames=*/true);
      ARROW_ASSIGN_OR_RAISE(const auto all_planned, Plan(groups, IfPending::kPassOver));
      for (const PlannedGroup& planned : all_planned) {
        SchemaPtr grown = following_->Grow(proposed, planned.plan->fields);
        if (grown != proposed && HasGoodRecord(planned)) proposed = std::move(grown);
      }
    }
    return proposed;
  }

 private:
  /// The groups that can be read, in order of their first records. The others become faults.
  arrow::Result<std::vector<PlannedGroup>> Plan(FrameGroups& groups, IfPending if_pending) const {
    std::vector<PlannedGroup> planned;
    const auto add = [&](FrameGroup&& group, std::shared_ptr<ReadPlan> plan) {
      if (!plan->reader) return groups.Reject(group, plan->reason, plan->problem);
      planned.emplace_back(std::move(group), std::move(plan));
    };
    if (!options_.registry) {
      add(std::move(groups.bare), bare_plan_);
      return planned;
    }
    groups.Reject(groups.bare, Reason::kMalformed, kNoFrame);
    ARROW_RETURN_NOT_OK(FindSchemas(*options_.registry, options_.format, if_pending, groups));
    for (FrameGroup& group : groups.framed) {
      if (options_.format == SchemaFormat::kAvro) {
        auto plan = PlanOf(group, {});
        add(std::move(group), std::move(plan));
        continue;
      }
      for (auto& [path, part] : ByMessage(std::move(group), groups)) {
        auto plan = PlanOf(part, path);
        add(std::move(part), std::move(plan));
      }
    }
    std::ranges::sort(planned, {}, [](const PlannedGroup& one) { return one.group.records[0]; });
    return planned;
  }

  std::shared_ptr<ReadPlan> PlanOf(const FrameGroup& group, const MessagePath& path) const {
    const std::scoped_lock lock(mutex_);
    if (plans_.size() > kMaxPlans) plans_.clear();
    auto& plan = plans_[{group.schema, path}];
    if (plan) return plan;
    const auto writer = ParseSchema(options_.format, group.schema->schema, {.path = path});
    plan = writer.ok() ? MakePlan(**writer) : std::make_shared<ReadPlan>();
    if (!writer.ok()) plan->problem = writer.status().message();
    plan->problem = fmt::format("schema {}: {}", group.id.ToString(), Printable(plan->problem));
    return plan;
  }

  std::shared_ptr<ReadPlan> MakePlan(const WireSchema& writer) const {
    const WireSchema& reading = reading_ ? *reading_ : writer;
    auto unwrapping = ConnectRows::Make(reading.columns(), reads_changes());
    if (!unwrapping.ok()) {
      return std::make_shared<ReadPlan>(ReadPlan{.problem = unwrapping.status().message()});
    }
    auto plan = std::make_shared<ReadPlan>(nullptr, unwrapping->fields(), Reason::kDuplicateField);
    if (!unwrapping->is_plain()) plan->unwrapping = *std::move(unwrapping);
    arrow::Status status = CheckDistinctNames(plan->fields);
    if (status.ok()) {
      plan->reason = Reason::kMismatch;
      status = reading.Reader(writer).Value(&plan->reader);
    }
    plan->problem = status.message();
    return plan;
  }

  std::shared_ptr<const ColumnFit> FitOf(ReadPlan& plan, const SchemaPtr& schema) const {
    const std::scoped_lock lock(mutex_);
    if (!plan.last_fit || plan.last_fit->target() != schema) {
      plan.last_fit = std::make_shared<ColumnFit>(plan.fields, schema,
                                                  following_ ? &*following_ : nullptr, policies_);
    }
    return plan.last_fit;
  }

  SchemaDecoderOptions options_;
  FitPolicies policies_;
  std::shared_ptr<const WireSchema> reading_;
  std::optional<Following> following_;
  SchemaPtr columns_;
  std::shared_ptr<ReadPlan> bare_plan_;

  mutable std::mutex mutex_;
  mutable std::map<std::pair<Registry::Entry, MessagePath>, std::shared_ptr<ReadPlan>> plans_;
};

}  // namespace

arrow::Result<std::shared_ptr<Decoder>> MakeSchemaDecoder(SchemaDecoderOptions options) {
  if (options.format == SchemaFormat::kJson)
    return ConfigFault("for JSON, use MakeJsonSchemaDecoder");
  ARROW_RETURN_NOT_OK(AsConfigFault(CheckDistinctNames(options.columns)));
  std::shared_ptr<const WireSchema> reading;
  if (options.schema) {
    if (options.pins && !options.columns.empty()) {
      return ConfigFault("a schema fixes the columns, so none can be pinned. Declare them all");
    }
    if (options.columns.empty() && options.on_unknown_field != OnUnknownField::kIgnore) {
      return ConfigFault(
          "fields that `schema` lacks are never read, so on_unknown_field would do nothing. Remove "
          "it, or declare `columns`");
    }
    ARROW_ASSIGN_OR_RAISE(reading, ParseSchema(options.format, *options.schema, {options.message}));
    ARROW_RETURN_NOT_OK(AsConfigFault(CheckDistinctNames(reading->columns())));
    ARROW_RETURN_NOT_OK(AsConfigFault(reading->Reader(*reading).status()));
    if (options.envelope == Envelope::kDebezium &&
        !ConnectRows::Make(reading->columns(), true).ok()) {
      return ConfigFault("`schema` must be that of the whole event, with \"after\" and \"op\"");
    }
  } else if (!options.registry) {
    return ConfigFault(fmt::format("the format {} needs a registry or a schema. Give one",
                                   FormatWord(options.format)));
  }
  return std::make_shared<SchemaDecoder>(std::move(options), std::move(reading));
}

arrow::Result<arrow::FieldVector> ColumnsOfSchema(SchemaFormat format, const SchemaText& schema,
                                                  const std::string& message) {
  if (format == SchemaFormat::kJson) return ShapeOfJsonSchema(schema).Map(ColumnsOfShape);
  ARROW_ASSIGN_OR_RAISE(const auto parsed, ParseSchema(format, schema, {message}));
  return parsed->columns();
}

}  // namespace tailrace
