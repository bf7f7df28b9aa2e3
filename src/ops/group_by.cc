#include "tailrace/ops/group_by.h"

#include <algorithm>
#include <set>

#include <arrow/compute/cast.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "duck/scalar.h"
#include "ops/grouping.h"
#include "ops/resolve_column.h"
#include "record/keys.h"
#include "record/types.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

using SchemaPtr = std::shared_ptr<arrow::Schema>;

/// Changes if another release of DuckDB makes the hashes or sort keys otherwise that `function`
/// keeps, so that the two kinds are never mixed.
arrow::Result<std::string> DuckDbProbe(Aggregate::Function function) {
  constexpr std::string_view kValues =
      "(1, 0.5::DOUBLE, 1::HUGEINT, INTERVAL 40 DAY, ['a', 'longer than one word', NULL])";
  const std::string sql =
      function == Aggregate::Function::kApproxCountDistinct
          ? fmt::format("SELECT hash({})::VARCHAR", kValues)
          : fmt::format("SELECT hex(create_sort_key({}, 'ASC NULLS LAST'))", kValues);
  ARROW_ASSIGN_OR_RAISE(const auto connection, duck::Connection::Open());
  ARROW_ASSIGN_OR_RAISE(const auto rows, connection.Texts(sql));
  return rows[0][0];
}

std::string Describe(const Window& window) {
  return fmt::format("window {} {}", window.size_us, window.slide_us);
}

class GroupingPlanner {
 public:
  GroupingPlanner(const GroupingOptions& options, const arrow::Schema& input)
      : options_(options), input_(input) {}

  arrow::Result<StatefulPlan> Plan() {
    ARROW_RETURN_NOT_OK(PlanTime());
    for (const std::string& key : options_.keys) ARROW_RETURN_NOT_OK(AddKey(key));
    identity_ = static_cast<int>(results_.size());
    for (const Aggregate& aggregate : options_.aggregates) {
      ARROW_RETURN_NOT_OK(At("aggregate " + Quoted(aggregate.name), AddFunction(aggregate)));
    }
    AddSpellings();
    if (plan_.timed) partials_.push_back(EventTimeField());
    grouping_->columns = arrow::schema(columns_);
    grouping_->partials = arrow::schema(partials_);
    grouping_->results = arrow::schema(results_);
    ARROW_RETURN_NOT_OK(CheckNames(results_));
    ARROW_RETURN_NOT_OK(PlanHaving());
    ARROW_RETURN_NOT_OK(PlanOutputs());
    ARROW_RETURN_NOT_OK(PlanKey());
    plan_.inputs = {{grouping_->columns->field_names(), key_names_}};
    plan_.fingerprint = fmt::format("group by {}", fmt::join(meaning_, "; "));
    PlanProcessors();
    return plan_;
  }

 private:
  static arrow::Status CheckNames(const arrow::FieldVector& fields) {
    std::set<std::string> names;
    for (const auto& field : fields) {
      if (names.insert(Lower(field->name())).second) continue;
      return ConfigFault(fmt::format("two output columns are called {}. Rename one",
                                     Quoted(PayloadName(field->name()))));
    }
    return arrow::Status::OK();
  }

  std::optional<WindowBound> BoundOfKey(size_t key) const {
    if (options_.window || key >= options_.key_bounds.size()) return std::nullopt;
    return options_.key_bounds[key];
  }

  arrow::Status PlanTime() {
    std::optional<Window> window = grouping_->window = options_.window;
    for (size_t key = 0; key < options_.keys.size() && !window; ++key) {
      const auto bound = BoundOfKey(key);
      // A session's start does not tell its end.
      if (!bound || (!bound->is_end && bound->window.kind == Window::Kind::kSession)) continue;
      grouping_->bound_key = static_cast<int>(key);
      grouping_->bound = *bound;
      window = bound->window;
    }
    if (options_.retention) {
      if (!window || window->kind != Window::Kind::kTumble) {
        return ConfigFault("a retention needs a tumbling window");
      }
      grouping_->retention_us = options_.retention->count();
      if (*grouping_->retention_us < 0 || *grouping_->retention_us > kLatestTimeUs) {
        return ConfigFault("a retention must be from zero to 8,000 years");
      }
      meaning_.push_back(fmt::format("retention {}", *grouping_->retention_us));
    }
    plan_.changing = grouping_->changing = !window || options_.retention;
    if (!window) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(window->Validate());
    plan_.timed = true;
    meaning_.push_back(Describe(*window));
    if (options_.window) results_ = WindowFields(*window);
    if (window->kind == Window::Kind::kSession) {
      const int64_t reach_us = options_.window ? window->size_us : 1;
      plan_.closed_by = [reach_us](int64_t time_us) { return time_us + reach_us; };
      return arrow::Status::OK();
    }
    const int64_t kept_us = grouping_->retention_us ? *grouping_->retention_us + 1 : 0;
    plan_.late_from = [window, kept_us](int64_t time_us) {
      return window->FirstEnd(time_us) + kept_us;
    };
    if (options_.bounds_are_closed) return arrow::Status::OK();
    plan_.closed_by = [window](int64_t time_us) { return window->LastEnd(time_us); };
    return arrow::Status::OK();
  }

  /// The column's place among those that are read.
  arrow::Result<int> Read(const std::string& name) {
    ARROW_ASSIGN_OR_RAISE(const int index, ResolveColumn(input_, name));
    const auto known = std::ranges::find(columns_, input_.field(index));
    if (known != columns_.end()) return static_cast<int>(known - columns_.begin());
    columns_.push_back(input_.field(index));
    return static_cast<int>(columns_.size()) - 1;
  }

  arrow::Status AddKey(const std::string& name) {
    const size_t key = key_names_.size();
    ARROW_ASSIGN_OR_RAISE(const int column, Read(name));
    if (std::cmp_less(column, key)) return ConfigFault(Quoted(name) + " is a key twice");
    const auto type = DecodedKeyType(columns_[key]->type());
    const auto field = duck::WithHugeint(arrow::field(columns_[key]->name(), type),
                                         duck::IsHugeint(*columns_[key]));
    key_names_.push_back(field->name());
    grouping_->key_types.push_back(type);
    partials_.push_back(field);
    results_.push_back(WithWindowBound(*field, BoundOfKey(key)));
    meaning_.push_back("key " + Lower(name));
    return arrow::Status::OK();
  }

  arrow::Status AddFunction(const Aggregate& aggregate) {
    if (aggregate.name.empty() || IsMetadataColumn(Lower(aggregate.name))) {
      return ConfigFault("give it a name that is not a metadata column's");
    }
    Grouping::Function function{.name = aggregate.name};
    arrow::DataTypeVector types;
    for (const std::string& argument : aggregate.arguments) {
      ARROW_ASSIGN_OR_RAISE(function.arguments.emplace_back(), Read(argument));
      const auto& type = columns_[function.arguments.back()]->type();
      const bool coded =
          type->id() == arrow::Type::DICTIONARY || type->id() == arrow::Type::RUN_END_ENCODED;
      types.push_back(coded ? DecodedKeyType(type) : type);
    }
    if (!aggregate.filter.empty()) {
      ARROW_ASSIGN_OR_RAISE(function.filter, Read(aggregate.filter));
      if (columns_[function.filter]->type()->id() != arrow::Type::BOOL) {
        return ConfigFault("its filter must be a boolean column");
      }
    }
    function.kind = aggregate.function;
    ARROW_ASSIGN_OR_RAISE(function.kernel, KernelFor(aggregate.function, types));
    function.type = aggregate.type ? aggregate.type : function.kernel.result_type;
    if (!aggregate.type && aggregate.function == Aggregate::Function::kSum &&
        !arrow::is_decimal(types[0]->id()) && !arrow::is_floating(types[0]->id())) {
      function.type = types[0]->id() == arrow::Type::UINT64 ? arrow::uint64() : arrow::int64();
    }
    if (!function.type->Equals(*function.kernel.result_type) &&
        !arrow::compute::CanCast(*function.kernel.result_type, *function.type)) {
      return ConfigFault(fmt::format("{} cannot be cast to {}",
                                     SqlTypeName(*function.kernel.result_type),
                                     SqlTypeName(*function.type)));
    }
    meaning_.push_back(fmt::format("function {} of {} where {}",
                                   static_cast<int>(aggregate.function),
                                   fmt::join(aggregate.arguments, ", "), aggregate.filter));
    if (function.kernel.stores_duckdb_values) {
      ARROW_ASSIGN_OR_RAISE(meaning_.emplace_back(), DuckDbProbe(aggregate.function));
    }
    const bool hugeint =
        !types.empty() && function.type->Equals(arrow::decimal128(38, 0)) &&
        (!arrow::is_decimal(types[0]->id()) || duck::IsHugeint(*columns_[function.arguments[0]]));
    results_.push_back(duck::WithHugeint(arrow::field(aggregate.name, function.type), hugeint));
    AddState(std::move(function));
    return arrow::Status::OK();
  }

  void AddState(Grouping::Function function) {
    partials_.push_back(arrow::field(fmt::format("{} (state)", grouping_->functions.size()),
                                     function.kernel.partial_type));
    grouping_->functions.push_back(std::move(function));
  }

  /// A running result keeps its first, or its records' key would change.
  void AddSpellings() {
    const auto keys = static_cast<int>(key_names_.size());
    for (int key = 0; key < keys; ++key) {
      const auto& type = grouping_->key_types[key];
      if (RankedStorage(type) == type) continue;
      AddState({.kernel = SpellingKernel(type, /*keeps_first=*/plan_.changing),
                .arguments = {key},
                .spells = identity_ - keys + key});
      meaning_.emplace_back("spelled");
    }
  }

  arrow::Status PlanHaving() {
    if (!options_.having) return arrow::Status::OK();
    auto having = Bind(*options_.having, grouping_->results, arrow::boolean());
    ARROW_RETURN_NOT_OK(At("HAVING", having.status()));
    grouping_->having = *std::move(having);
    if (!plan_.changing) return arrow::Status::OK();
    // Groups that it passed over before would not be looked at again.
    const Formula::Definition& definition = options_.having->definition();
    const auto* sql = std::get_if<std::string>(&definition);
    const auto* expression = std::get_if<arrow::compute::Expression>(&definition);
    meaning_.push_back("having " + (sql ? *sql : expression ? expression->ToString() : ""));
    return arrow::Status::OK();
  }

  arrow::Status PlanOutputs() {
    std::vector<GroupingOptions::Output> outputs = options_.outputs;
    if (outputs.empty()) {
      for (const auto& field : results_) outputs.push_back({field->name(), field->name()});
    }
    if (outputs.empty()) return ConfigFault("give it a key or an aggregate");
    arrow::FieldVector fields;
    for (const auto& [name, copy_of, sql] : outputs) {
      Grouping::Output& output = grouping_->outputs.emplace_back();
      if (sql.empty()) {
        ARROW_ASSIGN_OR_RAISE(output.copy_of, ResolveColumn(*grouping_->results, copy_of));
        fields.push_back(results_[output.copy_of]->WithName(name));
      } else {
        ARROW_ASSIGN_OR_RAISE(const auto scalar, duck::Scalar::Make(sql, grouping_->results));
        output.evaluate = std::bind_front(&duck::Scalar::Evaluate, scalar);
        fields.push_back(duck::WithHugeint(arrow::field(name, scalar.type()), scalar.is_hugeint()));
      }
      if (IsMetadataColumn(Lower(name))) fields.back() = EscapeField(fields.back());
    }
    ARROW_RETURN_NOT_OK(CheckNames(fields));
    if (!plan_.changing) fields.push_back(EventTimeField());
    plan_.output = grouping_->output = arrow::schema(std::move(fields));
    return arrow::Status::OK();
  }

  arrow::Status PlanKey() {
    std::vector<std::string> shown_as(identity_);
    bool window_shown = false;
    for (int column = 0; column < std::ssize(grouping_->outputs); ++column) {
      const int source = grouping_->outputs[column].copy_of;
      if (source < 0 || source >= identity_ || !shown_as[source].empty()) continue;
      shown_as[source] = plan_.output->field(column)->name();
      plan_.key.push_back(shown_as[source]);
      grouping_->output_key.push_back(column);
      window_shown |= WindowBoundOf(*results_[source]).has_value();
    }
    plan_.partition_columns.assign(shown_as.end() - std::ssize(key_names_), shown_as.end());
    for (int source = 0; source < identity_; ++source) {
      // One bound of a window stands for both.
      if (!shown_as[source].empty() || (window_shown && WindowBoundOf(*results_[source]))) continue;
      plan_.key.clear();
      if (!plan_.changing) break;
      return ConfigFault(fmt::format(
          "without a window, each result replaces the last one of its group, so the whole group "
          "must be among the columns. Select {} as it is",
          Quoted(results_[source]->name())));
    }
    return arrow::Status::OK();
  }

  void PlanProcessors() {
    const std::shared_ptr<const Grouping> grouping = grouping_;
    if (grouping->window && grouping->window->kind == Window::Kind::kSession) {
      // A combiner would have to give up each session as soon as the watermark passed its start.
      plan_.instantiate = [grouping](int32_t) { return MakeSessionAggregator(grouping); };
      return;
    }
    const auto in_role = [grouping](AggregatorRole role) {
      return [grouping, role](int32_t) { return MakePaneAggregator(grouping, role); };
    };
    plan_.instantiate = in_role(AggregatorRole::kWhole);
    plan_.combiner = std::make_shared<StatefulPlan>(StatefulPlan{
        .output = grouping->partials, .instantiate = in_role(AggregatorRole::kCombiner)});
    plan_.merger = std::make_shared<StatefulPlan>(
        StatefulPlan{.output = grouping->output, .instantiate = in_role(AggregatorRole::kMerger)});
  }

  const GroupingOptions& options_;
  const arrow::Schema& input_;
  std::shared_ptr<Grouping> grouping_ = std::make_shared<Grouping>();
  StatefulPlan plan_;
  arrow::FieldVector columns_;
  arrow::FieldVector partials_;
  arrow::FieldVector results_;
  int identity_ = 0;  // How many of `results_` are not aggregates.
  std::vector<std::string> key_names_;
  std::vector<std::string> meaning_;
};

}  // namespace

StatefulOperator GroupRows(GroupingOptions options) {
  return [options = std::move(options)](
             const std::vector<SchemaPtr>& inputs) -> arrow::Result<StatefulPlan> {
    if (inputs.size() != 1) return ConfigFault("an aggregate takes one parent. Merge them first");
    return GroupingPlanner(options, *inputs[0]).Plan();
  };
}

StatefulOperator GroupBy(GroupByOptions options) { return GroupRows({std::move(options)}); }

}  // namespace tailrace
