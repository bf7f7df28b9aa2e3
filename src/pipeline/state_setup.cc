#include "pipeline/state_setup.h"

#include <algorithm>
#include <span>

#include <arrow/type.h>
#include <arrow/type_traits.h>

#include "base/storage.h"
#include "base/text.h"
#include "sql/streams.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"
#include "topology/graph.h"
#include "topology/placement.h"

namespace tailrace {
namespace {

bool StoresInKafka(const PipelineSpec& spec) {
  return !spec.state || spec.state->store.empty() || Lower(spec.state->store) == "kafka";
}

}  // namespace

void CheckStateKeys(const PipelineSpec& spec, Problems& problems) {
  constexpr int64_t kMostCuts = 10'000;
  for (const SourceSpec& source : spec.sources) {
    if (!source.partitioned_by.empty() && !source.topic_pattern.empty()) {
      problems.Add({"source", source.name, "partitioned_by"},
                   "a pattern may come to match any topic, so this cannot be promised of it. List "
                   "the topics, or remove this");
    }
  }
  if (!spec.state) return;
  if (!StoresInKafka(spec))
    problems.Check({"state", "store"}, FolderOf(spec.state->store).status());
  for (const auto& [name, value] : spec.state->s3) {
    problems.Check({"state", "s3", name}, CheckS3Setting(name, value));
  }
  if (spec.state->keep_cuts && (spec.state->keep_cuts < 1 || spec.state->keep_cuts > kMostCuts)) {
    problems.Add({"state", "keep_cuts"}, "this is a number of cuts, from 1 to 10,000");
  }
  if (!spec.state->barrier_group.empty() && !CheckTopicName(spec.state->barrier_group).ok()) {
    problems.Add({"state", "barrier_group"},
                 "use up to 249 letters, digits, dots, dashes and underscores");
  }
}

void RefuseUntypedState(const PipelineSpec& spec, const Lineage& lineage,
                        const std::vector<std::string>& untyped, Problems& problems) {
  for (const SourceSpec& source : spec.sources) {
    if (!std::ranges::contains(untyped, source.name)) continue;
    for (const ViewSpec* view : lineage.views()) {
      if (!lineage.Feeds(source, view->name)) continue;
      const auto query = duck::ParseQuery(view->sql);
      if (!query.ok() || sql::CheckStateless(*query, view->sql).ok()) continue;
      problems.Add({"source", source.name},
                   "view " + Quoted(view->name) +
                       " needs this source's columns before it runs, and "
                       "there are no good records to infer them from. Declare them in `columns`");
      break;
    }
  }
}

void SetStateKeys(const SourceSpec& spec, Source& source) {
  source.partitioned_by = spec.partitioned_by;
  if (!spec.max_delay) return;
  EventTime& time = source.time.emplace(spec.max_delay->count(), spec.time, spec.time_unit);
  if (spec.idle_after) time.idle_after_ms = spec.idle_after->count();
  if (spec.max_ahead) time.max_ahead_ms = spec.max_ahead->count();
}

arrow::Result<SinkSpec> KeyedByGroup(SinkSpec sink, const Topology& topology, Node parent) {
  if (!sink.key.empty()) return sink;
  ARROW_ASSIGN_OR_RAISE(const StreamFacts facts, topology.FactsOf(parent));
  for (const std::string& column : facts.key) sink.key.emplace_back(PayloadName(column));
  if (sink.key.empty() && sink.key_format && !facts.changing) {
    return ConfigFault("key_format needs key, the columns to make keys of. Add it, or remove this");
  }
  if (sink.key.size() > 1 && sink.key_format == KeyFormat::kText) {
    return ConfigFault("a text key is one column, and its group has several. Remove key_format");
  }
  ARROW_ASSIGN_OR_RAISE(const auto schema, topology.SchemaOf(parent));
  if (sink.key.size() == 1 && !sink.key_format && schema &&
      arrow::is_nested(schema->GetFieldByName(facts.key[0])->type()->id())) {
    sink.key_format = KeyFormat::kJson;
  }
  return sink;
}

bool HasStatefulNodes(const Topology& topology) {
  return std::ranges::any_of(topology.entries(), RoleOf<Stateful>);
}

arrow::Status CountPartitions(const PipelineSpec& spec, Cluster& cluster, Topology& topology) {
  if (!HasStatefulNodes(topology)) return arrow::Status::OK();
  const auto uncounted = ExchangesOf(Placed(topology));
  std::vector<Topology::Entry> entries = topology.entries();
  std::vector<Source*> sources;
  std::vector<std::string> names;
  for (Topology::Entry& entry : entries) {
    auto* source = std::get_if<Source>(&entry.role);
    if (source) names.append_range(sources.emplace_back(source)->topics);
  }
  for (const auto& exchange : uncounted) names.push_back(exchange->TopicIn(spec.name));
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  std::erase_if(names, [](const std::string& name) { return !CheckTopicName(name).ok(); });
  ARROW_ASSIGN_OR_RAISE(auto topics, cluster.DescribeTopics(names));
  for (Source* source : sources) {
    if (source->topics.empty()) continue;
    const int32_t count = topics[source->topics[0]].partitions;
    const auto agrees = [&](const std::string& name) { return topics[name].partitions == count; };
    if (std::ranges::all_of(source->topics, agrees)) source->partitions = count;
  }
  // A topic that did not exist at the first start may have come to have one partition.
  const auto counted = ExchangesOf(Placed(Topology(entries)));
  for (const auto& exchange : uncounted) {
    if (topics[exchange->TopicIn(spec.name)].partitions == 0 ||
        std::ranges::contains(counted, exchange->suffix, &Exchange::suffix)) {
      continue;
    }
    for (Source* source : sources) {
      if (std::ranges::contains(exchange->roots, source->topics, &Source::topics)) {
        source->partitions = 0;
      }
    }
  }
  topology = Topology(std::move(entries));
  return arrow::Status::OK();
}

std::string StateTopic(const PipelineSpec& spec, const StageSpec& stage) {
  if (!StoresInKafka(spec)) return "";
  return spec.name + (stage.to_lake ? "-tables-state" : "-state");
}

arrow::Result<std::shared_ptr<CheckpointStore>> StoreFor(const PipelineSpec& spec,
                                                         const StageSpec& stage) {
  if (!StoresInKafka(spec)) {
    ARROW_ASSIGN_OR_RAISE(const std::string folder, FolderOf(spec.state->store));
    return MakeFileStore(folder + spec.name + "/" + stage.name,
                         spec.state->s3.empty() && spec.lake ? spec.lake->s3 : spec.state->s3);
  }
  int32_t partitions = 1;
  for (const Topology::Entry& entry : stage.topology.entries()) {
    const auto* source = RoleOf<Source>(entry);
    if (!source) continue;
    using Sources = std::span<const Source>;
    const auto roots = source->exchange ? Sources(source->exchange->roots) : Sources(source, 1);
    for (const Source& root : roots) {
      constexpr int32_t kGuess = 4;
      partitions = std::max(partitions, root.partitions > 0 ? root.partitions : kGuess);
    }
  }
  return MakeTopicStore(spec.kafka, StateTopic(spec, stage), partitions);
}

std::string BarrierGroup(const PipelineSpec& spec) {
  return spec.state && !spec.state->barrier_group.empty() ? spec.state->barrier_group : spec.name;
}

std::optional<BarrierOptions> BarriersFor(const PipelineSpec& spec, const StageSpec& stage,
                                          const std::vector<StageSpec>& stages) {
  const auto has_exchange = [](const StageSpec& any) { return !ExchangesOf(any.topology).empty(); };
  if (!KeepsState(stage.topology) || std::ranges::any_of(stages, has_exchange)) return std::nullopt;
  BarrierOptions options{BarrierGroup(spec), spec.kafka};
  options.required = spec.state && !spec.state->barrier_group.empty();
  if (spec.state && spec.state->keep_cuts) {
    options.keep_epochs = static_cast<int>(*spec.state->keep_cuts);
  }
  return options;
}

}  // namespace tailrace
