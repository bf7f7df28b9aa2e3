#include <arrow/type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/briefly.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/json.h"
#include "cli/verbs.h"
#include "pipeline/connect/connector.h"
#include "pipeline/connect/takeover.h"
#include "pipeline/declarations.h"
#include "pipeline/stages.h"
#include "pipeline/state_setup.h"
#include "pipeline/words.h"
#include "tailrace/base/log.h"
#include "tailrace/pipeline/inspect.h"

namespace tailrace::cli {
namespace {

Json FaultsJson(const Problems& problems) {
  Json faults = Json::array();
  for (const auto& problem : problems.all()) {
    faults.push_back({{"file", problems.file()},
                      {"line", problem.line},
                      {"key", fmt::to_string(fmt::join(problem.key, "."))},
                      {"message", Redact(problem.message)}});
  }
  return faults;
}

Json StageJson(const StageSpec& stage) {
  Json json = {{"name", stage.name},
               {"group", stage.group},
               {"delivery", stage.exactly_once ? "exactly_once" : "at_least_once"},
               {"rejects_to", stage.rejects_to}};
  json["sources"] = json["sinks"] = Json::array();
  for (const SourceSpec& source : stage.sources) json["sources"].push_back(source.name);
  for (const SinkSpec& sink : stage.sinks) {
    json["sinks"].push_back({{"name", sink.name},
                             {"from", sink.from},
                             {stage.to_lake ? "table" : "topic", sink.table + sink.topic}});
  }
  return json;
}

Json PlanJson(const PipelineSpec& spec, const Plan& plan) {
  Json json = {{"ok", true}, {"faults", Json::array()}, {"name", spec.name}};
  for (const StageSpec& stage : StagesOf(spec, plan.topology))
    json["stages"].push_back(StageJson(stage));
  for (const auto& [name, schema] : plan.columns) {
    json["columns"][name] = schema ? Json(Declarations(*schema)) : Json();
  }
  json["internal_topics"] = InternalTopics(spec, StagesOf(spec, plan.topology));
  return json;
}

std::string StageText(const StageSpec& stage) {
  const char* kind = stage.to_lake ? "table" : "topic";
  std::string text = fmt::format("\nStage {}: group {}, {}\n", stage.name, Quoted(stage.group),
                                 stage.exactly_once ? "exactly once" : "at least once");
  for (const SourceSpec& source : stage.sources) {
    text += fmt::format("  source {}: {} from {}\n", Printable(source.name), Spell(source.format),
                        source.topics.empty() ? "topics that match " + Quoted(source.topic_pattern)
                                              : fmt::to_string(fmt::join(source.topics, ", ")));
  }
  for (const SinkSpec& sink : stage.sinks) {
    text += fmt::format("  sink {}: {} to {} {}\n", Printable(sink.name), Printable(sink.from),
                        kind, Quoted(sink.table + sink.topic));
  }
  return text + fmt::format("  dead letters to {} {}\n", kind, Quoted(stage.rejects_to));
}

std::string ColumnsText(std::string_view kind, const std::string& name, const Plan& plan) {
  std::string text = fmt::format("\nColumns of {} {}\n", kind, Printable(name));
  const auto& schema = plan.columns.at(name);
  if (!schema || schema->num_fields() == 0) return text + "  (inferred as records arrive)\n";
  for (const std::string& column : Declarations(*schema)) text += "  " + Printable(column) + "\n";
  return text;
}

std::string PlanText(const PipelineSpec& spec, const Plan& plan) {
  std::string text = fmt::format("Pipeline {} has no faults.\n", Quoted(spec.name));
  for (const StageSpec& stage : StagesOf(spec, plan.topology)) text += StageText(stage);
  for (const SourceSpec& source : spec.sources) text += ColumnsText("source", source.name, plan);
  for (const LookupSpec& lookup : spec.lookups) text += ColumnsText("look-up", lookup.name, plan);
  for (const ViewSpec& view : spec.views) text += ColumnsText("view", view.name, plan);
  const std::vector<std::string> topics = InternalTopics(spec, StagesOf(spec, plan.topology));
  return text + fmt::format("\nInternal topics: {}\n",
                            topics.empty() ? "none" : fmt::to_string(fmt::join(topics, ", ")));
}

/// Adds what the lake and, if they answer, the brokers show about a connector.
arrow::Status CheckConnector(PipelineDraft& draft) {
  std::unique_ptr<Cluster> cluster;
  arrow::Status held = NoBrokers();
  if (!draft.spec.kafka.brokers.empty()) {
    ARROW_ASSIGN_OR_RAISE(cluster, MakeCluster(draft.spec.kafka));
    held = RetryBriefly([&] { return connect::CheckNoTask(*cluster, draft.spec.name); });
  }
  if (FailureOf(held) != Failure::kOther) {
    cluster.reset();
    Log(LogLevel::kWarning, "the topics' records are unchecked: " + held.message());
  } else if (!held.ok()) {
    Log(LogLevel::kWarning, "`run` would refuse for now: " + held.message());
  }
  return RetryBriefly(
      [&] { return connect::CheckTables(draft.spec, cluster.get(), draft.problems); });
}

arrow::Status PrintConnector(const PipelineSpec& spec, bool json) {
  const Connector& connector = *spec.connector;
  const auto joined = [](const std::vector<std::string>& list) {
    return Redact(fmt::to_string(fmt::join(list, ", ")));
  };
  const std::string bad_records =
      connector.dead_letters ? Redact("go to topic " + Quoted(connector.dead_letters->topic))
      : spec.on_bad_record == BadRecordPolicy::kFail ? "stop the connector"
                                                     : "go to table " + Quoted(RejectsTable(spec));
  Json report = {{"ok", true},
                 {"faults", Json::array()},
                 {"name", Redact(connector.name)},
                 {"group", Redact(spec.name)},
                 {"bad_records", bad_records}};
  std::string text = Redact(fmt::format("Connector {} has no faults.\n\nGroup {}, exactly once\n",
                                        Quoted(connector.name), Quoted(spec.name)));
  for (size_t index = 0; index < spec.sinks.size(); ++index) {
    const SourceSpec& source = spec.sources[index];
    const SinkSpec& sink = spec.sinks[index];
    const std::string topics =
        source.topics.empty() ? Redact(connector.pattern_text) : joined(source.topics);
    report["tables"].push_back(
        {{"table", Redact(sink.table)}, {"topics", topics}, {"id_columns", joined(sink.key)}});
    text += fmt::format(
        "  {} to {}, {}\n", Printable(topics),
        sink.table == "{topic}" ? "any other table" : "table " + Quoted(Redact(sink.table)),
        sink.key.empty() ? "appended" : "upserted on " + Printable(joined(sink.key)));
  }
  return json ? PrintJson(Dump(report))
              : Print(fmt::format("{}  bad records {}\n", text, bad_records));
}

}  // namespace

arrow::Status Check(const FileArguments& file, bool json) {
  ARROW_ASSIGN_OR_RAISE(PipelineDraft draft, ReadDraft(file, Brokers::kOptional));
  ARROW_ASSIGN_OR_RAISE(Plan plan,
                        RetryBriefly([&] { return CheckPipeline(draft.spec, draft.problems); }));
  if (draft.spec.connector && draft.problems.empty()) ARROW_RETURN_NOT_OK(CheckConnector(draft));
  if (draft.problems.empty()) {
    if (HasStatefulNodes(plan.topology)) {
      ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(draft.spec.kafka));
      if (!CountPartitions(draft.spec, *cluster, plan.topology).ok()) {
        Log(LogLevel::kWarning,
            "the brokers did not say how many partitions the topics have, so "
            "a run may need other repartitions than these");
      }
    }
    for (const std::string& source : plan.empty_sources) {
      Log(LogLevel::kWarning,
          fmt::format(
              "source {} has no good records to infer columns from, so the columns that its "
              "views and sinks name are unchecked. Give it `columns` to check them now",
              Quoted(source)));
    }
    if (draft.spec.connector) return PrintConnector(draft.spec, json);
    return json ? PrintJson(Dump(PlanJson(draft.spec, plan))) : Print(PlanText(draft.spec, plan));
  }
  if (json) {
    ARROW_RETURN_NOT_OK(PrintJson(Dump({{"ok", false}, {"faults", FaultsJson(draft.problems)}})));
  }
  return draft.problems.ToStatus();
}

}  // namespace tailrace::cli
