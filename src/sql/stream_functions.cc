#include "sql/stream_functions.h"

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "duck/row_local.h"
#include "sql/timing.h"
#include "sql/trees.h"
#include "tailrace/ops/deduplicate.h"
#include "topology/graph.h"

namespace tailrace::sql {
namespace {

using duck::Has;
using duck::TextOf;
using duck::Tree;

std::string_view UsageOf(std::string_view function) {
  if (function == "tumble") return "tumble(orders, INTERVAL 1 MINUTE)";
  if (function == "hop") return "hop(orders, INTERVAL 1 MINUTE, INTERVAL 10 SECOND)";
  if (function == "session") return "session(orders, INTERVAL 5 MINUTE)";
  return "deduplicate(orders, INTERVAL 1 HOUR, id)";
}

arrow::Status Misused(const Planner& planner, const Tree& table, const Tree& place,
                      std::string_view problem) {
  return planner.Fault(
      place, fmt::format("{}. Write it as {}", problem, UsageOf(duck::TableFunctionName(table))));
}

arrow::Result<Stream> PlanInput(Planner& planner, const Tree& table) {
  const std::string function = duck::TableFunctionName(table);
  const Tree& arguments = table["function"]["children"];
  const size_t count = arguments.size();
  const bool fits = function == "deduplicate" ? count >= 3 : count == (function == "hop" ? 3 : 2);
  if (!fits || TextOf(arguments[0], "subquery_type") != "SCALAR" ||
      std::ranges::any_of(arguments, [](const Tree& each) { return Has(each, "alias"); })) {
    return Misused(planner, table, table, fmt::format("{}() has the wrong arguments", function));
  }
  if (TextOf(table, "with_ordinality") == "WITH_ORDINALITY") {
    return duck::CannotStream(table, "WITH ORDINALITY", planner.user());
  }
  const Tree& query = arguments[0]["subquery"]["node"];
  const bool is_name = Has(query, "from_table") && query == duck::SelectAll(query["from_table"]);
  ARROW_ASSIGN_OR_RAISE(Stream input, is_name ? planner.PlanTable(query["from_table"])
                                              : planner.Plan(query, "input"));
  ARROW_RETURN_NOT_OK(CheckAppendOnly(planner, input, table, function + "()"));
  if (input.facts.timed) return input;
  return planner.Fault(
      table, fmt::format("{}() needs event time. Set `max_delay` on each source that it reads, "
                         "such as \"5s\", to say how far out of order their records may be",
                         function));
}

arrow::Result<Window::Duration> DurationOf(const Planner& planner, const Tree& table, int index) {
  const Tree& argument = table["function"]["children"][index];
  ARROW_RETURN_NOT_OK(duck::CheckRowLocal(argument, planner.user()));
  ARROW_ASSIGN_OR_RAISE(const auto interval, IntervalOf(planner, argument));
  if (!interval) return Misused(planner, table, argument, "this is not a constant interval");
  const std::chrono::days days(std::clamp(interval->days, -1'000'000, 1'000'000));
  return days + Window::Duration(interval->nanoseconds / 1000);
}

// Bounds have no zone if the time column of the first source has none.
arrow::Result<bool> IsZoned(const Topology& topology, Node node) {
  for (const auto [index, source] : Behind<Source>(topology, node.index)) {
    if (!source->time) continue;
    ARROW_ASSIGN_OR_RAISE(const auto schema, topology.SchemaOf(topology.node(index)));
    const int column = schema ? FindColumn(*schema, source->time->column) : -1;
    if (column < 0) return true;
    const arrow::DataType& type = *schema->field(column)->type();
    if (type.id() != arrow::Type::TIMESTAMP) return !arrow::is_date(type.id());
    return !static_cast<const arrow::TimestampType&>(type).timezone().empty();
  }
  return true;
}

arrow::Result<Stream> PlanDeduplicate(Planner& planner, const Tree& table) {
  ARROW_ASSIGN_OR_RAISE(const Stream input, PlanInput(planner, table));
  ARROW_ASSIGN_OR_RAISE(const auto within, DurationOf(planner, table, 1));
  const Tree& arguments = table["function"]["children"];
  std::vector<std::string> keys;
  for (size_t index = 2; index < arguments.size(); ++index) {
    const Tree& key = arguments[index];
    if (!IsColumn(key) || key["column_names"].size() != 1) {
      return Misused(planner, table, key, "a key must be a column; compute others in a subquery");
    }
    keys.push_back(key["column_names"][0]);
  }
  const auto keeping_time = [&](const auto& inputs) {
    auto plan = Deduplicate(keys, within)(inputs);
    if (plan.ok()) plan->time_column = input.facts.time_column;
    return plan;
  };
  auto kept = planner.AddStateful("deduplicate", keeping_time, {input});
  return kept.ok() ? kept : planner.Fault(table, kept.status().message());
}

}  // namespace

bool IsWindowCall(const Tree& table) {
  return duck::IsStreamFunction(table) && duck::TableFunctionName(table) != "deduplicate";
}

arrow::Result<WindowCall> ReadWindowCall(Planner& planner, const Tree& table) {
  const std::string function = duck::TableFunctionName(table);
  WindowCall call;
  ARROW_ASSIGN_OR_RAISE(call.input, PlanInput(planner, table));
  ARROW_ASSIGN_OR_RAISE(const auto size, DurationOf(planner, table, 1));
  call.window = function == "session" ? Window::Session(size) : Window::Tumble(size);
  if (function == "hop") {
    ARROW_ASSIGN_OR_RAISE(const auto slide, DurationOf(planner, table, 2));
    if (slide != size) call.window = Window::Hop(size, slide);
  }
  if (const arrow::Status valid = call.window.Validate(); !valid.ok()) {
    return planner.Fault(table, valid.message());
  }
  ARROW_ASSIGN_OR_RAISE(call.window.zoned, IsZoned(planner.topology(), call.input.node));
  return call;
}

void ReadInstead(Tree& table, const Stream& stream) {
  Tree lowered = duck::TableNamed(stream.name, TextOf(table, "alias"));
  for (const char* kept : {"sample", "query_location", "column_name_alias"}) {
    lowered[kept] = table[kept];
  }
  table = std::move(lowered);
}

arrow::Status AddBounds(Planner& planner, const WindowCall& call, Tree& table) {
  if (call.window.kind == Window::Kind::kSession) {
    return planner.Fault(table,
                         "a session's bounds are not known until it ends, so this SELECT must "
                         "GROUP BY window_start or window_end, and not use them in WHERE, in an "
                         "aggregate or in another key");
  }
  ARROW_ASSIGN_OR_RAISE(const Stream stream, planner.AddWindows(call.window, call.input));
  ReadInstead(table, stream);
  return arrow::Status::OK();
}

arrow::Status LowerStreamFunction(Planner& planner, Tree& table) {
  if (IsWindowCall(table)) {
    ARROW_ASSIGN_OR_RAISE(const WindowCall call, ReadWindowCall(planner, table));
    return AddBounds(planner, call, table);
  }
  ARROW_ASSIGN_OR_RAISE(const Stream kept, PlanDeduplicate(planner, table));
  ReadInstead(table, kept);
  return arrow::Status::OK();
}

arrow::Status CheckAppendOnly(const Planner& planner, const Stream& input, const Tree& place,
                              std::string_view what) {
  if (!input.facts.changing) return arrow::Status::OK();
  return planner.Fault(
      place, fmt::format("{} cannot follow results that change, such as those of a GROUP BY with "
                         "no window: it would count every version of a row. Give that query a "
                         "window, or write it to a table and query the table",
                         what));
}

}  // namespace tailrace::sql
