#include "sql/timing.h"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "duck/scalar.h"
#include "ops/stream_join.h"
#include "record/types.h"
#include "sql/trees.h"
#include "tailrace/record/metadata.h"
#include "topology/graph.h"

namespace tailrace::sql {
namespace {

using duck::TextOf;
using duck::Tree;

constexpr double kDayUs = 86'400e6;
constexpr std::string_view kClosedMark = "; of closed windows";

/// The node that made a column, and what it called it.
struct Origin {
  const Topology::Entry* entry;
  std::shared_ptr<arrow::Field> field;
  std::string time_column;
};

Origin OriginOf(const Topology& topology, int index, const std::string& column) {
  const Topology::Entry& entry = topology.entries()[index];
  if (const auto* op = RoleOf<std::shared_ptr<Operator>>(entry)) {
    const auto input = SchemaAt(topology, entry.parents[0]);
    const std::string copied = input ? (*op)->CopiedFrom(input, column) : "";
    if (!copied.empty()) return OriginOf(topology, entry.parents[0], copied);
  }
  const auto schema = SchemaAt(topology, index);
  return {&entry, schema ? schema->GetFieldByName(column) : nullptr,
          topology.FactsOf(topology.node(index)).ValueOr(StreamFacts()).time_column};
}

const StatefulPlan* PlanOf(const Origin& origin) {
  const auto* stateful = RoleOf<Stateful>(*origin.entry);
  return stateful ? stateful->plan.get() : nullptr;
}

// The unit of the first source that has a numeric time.
double NumericUnitUs(const Topology& topology, Node node) {
  for (const auto [index, source] : Behind<Source>(topology, node.index)) {
    if (!source->time || !source->time->unit) continue;
    return 1e6 / std::pow(1000, static_cast<int>(*source->time->unit));
  }
  return 1000;
}

struct Term {
  int sign;
  const Tree* tree;
};

bool ReadsRow(const Tree& tree) {
  bool reads = false;
  duck::Walk(tree, [&](const Tree& node) {
    reads |= IsColumn(node);
    return !reads;
  });
  return reads;
}

void AddTerms(const Tree& sum, int sign, std::vector<Term>& columns, std::vector<Term>& constants) {
  const std::string_view function = TextOf(sum, "function_name");
  if (!ReadsRow(sum)) return constants.push_back({sign, &sum});
  if ((function != "+" && function != "-") || sum["children"].size() != 2) {
    return columns.push_back({sign, &sum});
  }
  AddTerms(sum["children"][0], sign, columns, constants);
  AddTerms(sum["children"][1], function == "+" ? sign : -sign, columns, constants);
}

/// Its one value, or null if that is null or `constant` cannot be cast to `type`.
arrow::Result<std::shared_ptr<arrow::Array>> ValueAs(std::string_view type, const Tree& constant) {
  ARROW_ASSIGN_OR_RAISE(const std::string sql, duck::RenderExpression(constant));
  const auto row = arrow::RecordBatch::Make(arrow::schema({}), 1, arrow::ArrayVector());
  const auto scalar = duck::Scalar::Make(sql, row->schema(), type);
  const auto values = scalar.ok() ? scalar->Evaluate(*row).ValueOr(nullptr) : nullptr;
  return values && values->IsValid(0) ? values : nullptr;
}

/// Nothing for a constant that is no fixed length of time.
arrow::Result<std::optional<long double>> LengthUs(const Planner& planner, const Tree& constant,
                                                   double unit_us) {
  ARROW_ASSIGN_OR_RAISE(const auto interval, IntervalOf(planner, constant));
  if (interval) {
    const int64_t rest_us = interval->nanoseconds / 1000;
    return static_cast<long double>(interval->days) * kDayUs + rest_us;
  }
  ARROW_ASSIGN_OR_RAISE(const auto number, ValueAs("DOUBLE", constant));
  if (!number || unit_us <= 0) return std::nullopt;
  const double count = static_cast<const arrow::DoubleArray&>(*number).Value(0);
  if (!std::isfinite(count)) return std::nullopt;
  return count * unit_us;
}

}  // namespace

arrow::Result<std::optional<arrow::MonthDayNanoIntervalType::MonthDayNanos>> IntervalOf(
    const Planner& planner, const Tree& constant) {
  ARROW_ASSIGN_OR_RAISE(const auto values, ValueAs("INTERVAL", constant));
  if (!values) return std::nullopt;
  const auto interval = static_cast<const arrow::MonthDayNanoIntervalArray&>(*values).Value(0);
  if (interval.months == 0) return interval;
  return planner.Fault(constant, "months and years differ in length. Give it in days");
}

std::optional<TimeColumn> TimeColumnOf(const Planner& planner, const Stream& stream,
                                       const std::string& column) {
  const Origin origin = OriginOf(planner.topology(), stream.node.index, column);
  if (!stream.facts.timed || !origin.field) return std::nullopt;
  TimeColumn time;
  const StatefulPlan* plan = PlanOf(origin);
  if (plan != nullptr && plan->fingerprint.starts_with(kJoinFingerprint)) {
    std::istringstream tag(TagOf(*origin.field, kLagTag));
    tag >> time.lag_us >> time.unit_us >> time.exact;
    return tag ? std::optional(time) : std::nullopt;
  }
  if (origin.field->name() != origin.time_column) return std::nullopt;
  const arrow::DataType& type = *origin.field->type();
  if (type.id() == arrow::Type::TIMESTAMP) {
    time.exact = static_cast<const arrow::TimestampType&>(type).unit() == arrow::TimeUnit::MICRO;
  } else if (arrow::is_date(type.id())) {
    time.unit_us = kDayUs;
  } else {
    const bool of_record = origin.time_column == kTimestampColumn;
    time.unit_us = of_record ? 1000 : NumericUnitUs(planner.topology(), stream.node);
  }
  return time;
}

arrow::Result<bool> TimeLimits::Learn(const Planner& planner, const Tree& condition,
                                      const Stream& left, const Stream& right) {
  std::optional<Comparison> allowed = ComparisonOf(condition);
  if (!allowed) return false;
  std::vector<Term> columns, constants;
  AddTerms(condition["left"], 1, columns, constants);
  AddTerms(condition["right"], -1, columns, constants);
  if (columns.size() != 2 || columns[0].sign == columns[1].sign) return false;
  const auto time_in = [&](const Stream& side, const Term& term) -> std::optional<TimeColumn> {
    if (term.tree->value("column_names", Tree::array()).size() != 1) return std::nullopt;
    return TimeColumnOf(planner, side, (*term.tree)["column_names"][0]);
  };
  if (!time_in(left, columns[0])) std::swap(columns[0], columns[1]);
  const auto on_left = time_in(left, columns[0]), on_right = time_in(right, columns[1]);
  if (!on_left || !on_right) return false;
  const auto is_number = [](double unit_us) { return unit_us > 0 && unit_us < kDayUs; };
  if (on_left->unit_us != on_right->unit_us &&
      (is_number(on_left->unit_us) || is_number(on_right->unit_us))) {
    return false;
  }

  // As `right - left` against `limit_us`.
  if (columns[1].sign < 0) std::swap(allowed->below, allowed->above);
  long double limit_us = 0;
  for (const auto [sign, constant] : constants) {
    ARROW_ASSIGN_OR_RAISE(
        const auto length_us,
        LengthUs(planner, *constant, std::max(on_left->unit_us, on_right->unit_us)));
    if (!length_us) return false;
    limit_us -= sign * columns[1].sign * *length_us;
  }
  const int64_t limit = std::llround(std::clamp<long double>(limit_us, -1e18, 1e18));
  const bool exact = on_left->exact && on_right->exact;
  // Where times were rounded, the limits only come close, and the condition decides.
  const int64_t margin = exact ? allowed->equal - 1 : 2;
  if (!allowed->below) {
    least_us = std::max(least_us.value_or(INT64_MIN), limit - margin - on_left->lag_us);
  }
  if (!allowed->above) {
    most_us = std::min(most_us.value_or(INT64_MAX), limit + margin + on_right->lag_us);
  }
  return exact;
}

bool IsClosed(const Planner& planner, const Stream& stream, const std::string& column) {
  const StatefulPlan* plan = PlanOf(OriginOf(planner.topology(), stream.node.index, column));
  return plan != nullptr && (plan->fingerprint.ends_with(kClosedMark) ||
                             (plan->fingerprint.starts_with("group by ") && !plan->changing));
}

StatefulOperator WithTiming(StatefulOperator op, OutputTiming timing) {
  return [op = std::move(op), timing = std::move(timing)](const auto& inputs) {
    arrow::Result<StatefulPlan> plan = op(inputs);
    if (!plan.ok()) return plan;
    arrow::FieldVector fields = plan->output->fields();
    for (auto& field : fields) {
      const auto bound = timing.bounds.find(field->name());
      field = WithWindowBound(
          *field, bound == timing.bounds.end() ? std::nullopt : std::optional(bound->second));
      const auto time = timing.times.find(field->name());
      if (time == timing.times.end()) continue;
      const auto [lag_us, unit_us, exact] = time->second;
      field = WithTag(*field, kLagTag, fmt::format("{} {} {:d}", lag_us, unit_us, exact));
      if (lag_us == 0) plan->time_column = field->name();
    }
    plan->output = arrow::schema(std::move(fields));
    plan->fingerprint += timing.fingerprint;
    if (timing.closed || timing.closes) plan->fingerprint += kClosedMark;
    if (timing.closed) {
      plan->closed_by = nullptr;
      plan->output_delay_us = 0;
    }
    return plan;
  };
}

}  // namespace tailrace::sql
