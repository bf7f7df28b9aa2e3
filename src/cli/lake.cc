#include "cli/lake.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/briefly.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/grid.h"
#include "cli/json.h"
#include "cli/signals.h"
#include "tailrace/lake/admin.h"

namespace tailrace::cli {
namespace {

struct Request {
  const LakeAdmin& admin;
  const std::vector<std::string>& operands;
  bool json;

  arrow::Status Answer(const Json& data, const std::string& text) const {
    return json ? PrintJson(Dump(data)) : Print(text + "\n");
  }
};

std::string Size(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::string_view kPrefixes = "KMGTP";
  auto size = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  for (; size >= 1024 && prefix + 1 < kPrefixes.size(); ++prefix) size /= 1024;
  return fmt::format("{:.1f} {}iB", size, kPrefixes[prefix]);
}

Json LakeJson(const LakeReport& report) {
  Json tables = Json::array();
  for (const TableReport& table : report.tables) {
    Json columns = Json::array();
    for (const auto& [name, type] : table.columns)
      columns.push_back({{"name", name}, {"type", type}});
    tables.push_back(
        {{"name", table.name},
         {"rows", table.rows},
         {"deleted_rows", table.deleted_rows},
         {"files", table.files},
         {"bytes", table.bytes},
         {"partition_by", table.partition_by.empty() ? Json() : Json(table.partition_by)},
         {"columns", std::move(columns)}});
  }
  Json latest = Json::array();
  for (const auto& [id, time, changes, message] : report.latest_snapshots) {
    latest.push_back({{"id", id}, {"time", time}, {"changes", changes}, {"message", message}});
  }
  return {{"data", report.data},
          {"paused", report.paused_since.has_value()},
          {"tables", std::move(tables)},
          {"snapshots", report.snapshots},
          {"latest_snapshots", std::move(latest)},
          {"files_to_delete", report.files_to_delete}};
}

std::string LakeText(const LakeReport& report, bool with_columns) {
  std::string text = fmt::format("Files in {}\n", Printable(report.data));
  if (report.paused_since) {
    text +=
        fmt::format("Paused since {}. `tailrace lake resume` ends that.\n", *report.paused_since);
  }
  Grid tables;
  for (const TableReport& table : report.tables) {
    Grid::Cells cells = {{"table", table.name},
                         {"rows", fmt::to_string(table.rows)},
                         {"deleted", fmt::to_string(table.deleted_rows)},
                         {"files", fmt::to_string(table.files)},
                         {"size", Size(table.bytes)}};
    if (!table.partition_by.empty()) cells.emplace_back("partitioned by", table.partition_by);
    tables.AddRow(cells);
  }
  if (report.tables.empty()) tables.AddNote("There are no tables.");
  text += "\n" + tables.TakePage();
  if (with_columns) {
    Grid columns;
    for (const TableReport& table : report.tables) {
      for (const auto& [name, type] : table.columns) {
        columns.AddRow({{"table", table.name}, {"column", name}, {"type", type}});
      }
    }
    text += "\n" + columns.TakePage();
  }
  Grid snapshots;
  for (const SnapshotReport& snapshot : report.latest_snapshots) {
    snapshots.AddRow({{"snapshot", fmt::to_string(snapshot.id)},
                      {"time", snapshot.time},
                      {"change", snapshot.message.empty() ? snapshot.changes : snapshot.message}});
  }
  return fmt::format("{}\n{}\n{}, and {} waiting to be deleted.", text, snapshots.TakePage(),
                     Count(report.snapshots, "snapshot"),
                     Count(report.files_to_delete, "old file"));
}

arrow::Status Show(const Request& request) {
  ARROW_ASSIGN_OR_RAISE(const LakeReport report,
                        RetryBriefly([&] { return request.admin.Show(request.operands); }));
  return request.Answer(LakeJson(report), LakeText(report, !request.operands.empty()));
}

/// What was done before a signal stays done.
arrow::Status UnlessStopped(const arrow::Status& status) {
  return status.IsCancelled() ? arrow::Status::OK() : status;
}

arrow::Status Compact(const Request& request) {
  const StopOnSignal stop;
  UpkeepCounts counts;
  ARROW_RETURN_NOT_OK(UnlessStopped(
      RetryBriefly([&] { return request.admin.Compact(request.operands, counts, stop.token()); })));
  return request.Answer(
      {{"files_replaced", counts.files_replaced},
       {"files_written", counts.files_written},
       {"files_deleted", counts.files_deleted}},
      fmt::format("Compacted {} into {}, and deleted {}.", Count(counts.files_replaced, "file"),
                  counts.files_written, Count(counts.files_deleted, "old file")));
}

arrow::Status Expire(const Request& request) {
  const StopOnSignal stop;
  UpkeepCounts counts;
  const auto has_limit = RetryBriefly([&] { return request.admin.Expire(counts, stop.token()); });
  ARROW_RETURN_NOT_OK(UnlessStopped(has_limit.status()));
  return request.Answer(
      {{"snapshots_expired", counts.snapshots_expired}, {"files_deleted", counts.files_deleted}},
      fmt::format("Expired {}, and deleted {}.{}", Count(counts.snapshots_expired, "snapshot"),
                  Count(counts.files_deleted, "old file"),
                  has_limit.ValueOr(true) ? "" : " To expire snapshots, give --keep-snapshots."));
}

arrow::Status Widen(const Request& request) {
  const std::string& table = request.operands[0];
  const std::string& column = request.operands[1];
  const std::string& type = request.operands[2];
  ARROW_ASSIGN_OR_RAISE(const std::string before,
                        RetryBriefly([&] { return request.admin.Widen(table, column, type); }));
  return request.Answer({{"table", table}, {"column", column}, {"from", before}, {"to", type}},
                        fmt::format("Column {} of table {} was {}, and is now {}.", Quoted(column),
                                    Quoted(table), before, Printable(type)));
}

arrow::Status SetPaused(const Request& request, bool paused) {
  ARROW_ASSIGN_OR_RAISE(const bool changed,
                        RetryBriefly([&] { return request.admin.SetPaused(paused); }));
  const char* text = paused
                         ? "The lake is paused: no pipeline commits until `tailrace lake resume`."
                     : changed ? "Pipelines may commit again."
                               : "The lake was not paused.";
  return request.Answer({{"paused", paused}, {"changed", changed}}, text);
}

struct Action {
  std::string name;
  /// How many it takes, unless any number will do.
  std::optional<size_t> operands;
  std::string usage;
  arrow::Status (*run)(const Request&);
};

}  // namespace

arrow::Status ManageLake(const LakeArguments& arguments, bool json) {
  const Action actions[] = {
      {"show", std::nullopt, "", Show},
      {"compact", std::nullopt, "", Compact},
      {"expire", 0, "no table, since a snapshot is of the whole lake", Expire},
      {"widen", 3, "TABLE COLUMN TYPE, as in `orders amount double`", Widen},
      {"pause", 0, "no table", [](const Request& request) { return SetPaused(request, true); }},
      {"resume", 0, "no table", [](const Request& request) { return SetPaused(request, false); }}};
  const Action* action = std::ranges::find(actions, arguments.action, &Action::name);
  if (action == std::end(actions)) {
    std::vector<std::string> names;
    for (const Action& each : actions) names.push_back(each.name);
    return ConfigFault(fmt::format("unknown action {}.{} The actions are {}",
                                   Quoted(arguments.action), DidYouMean(arguments.action, names),
                                   fmt::join(names, ", ")));
  }
  if (action->operands && action->operands != arguments.operands.size()) {
    return ConfigFault(fmt::format("`lake {}` takes {}", action->name, action->usage));
  }
  const bool expires = action->name == "expire";
  if (arguments.lake.keep_snapshots && !expires) {
    return ConfigFault("--keep-snapshots is for `lake expire`. Remove it");
  }
  if (arguments.lake.keep_old_files && !expires && action->name != "compact") {
    return ConfigFault("--keep-old-files is for `lake compact` and `lake expire`. Remove it");
  }
  ARROW_ASSIGN_OR_RAISE(const LakeAdmin admin,
                        RetryBriefly([&] { return LakeAdmin::Open(arguments.lake); }));
  return action->run({admin, arguments.operands, json});
}

}  // namespace tailrace::cli
