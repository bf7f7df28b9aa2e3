#include "tailrace/pipeline/plan.h"

#include <algorithm>

#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/connect/table_columns.h"
#include "pipeline/code_view.h"
#include "pipeline/codecs.h"
#include "pipeline/keyed_tables.h"
#include "pipeline/lineage.h"
#include "pipeline/lookups.h"
#include "pipeline/sample.h"
#include "pipeline/state_setup.h"
#include "tailrace/record/metadata.h"
#include "tailrace/sql/view.h"

namespace tailrace {
namespace {

std::optional<BadRecordPolicy> PolicyOf(const SourceSpec& source) {
  if (source.on_bad_record == OnBadRecord::kDeadLetter) return BadRecordPolicy::kDeadLetter;
  if (source.on_bad_record == OnBadRecord::kSkip) return BadRecordPolicy::kSkip;
  if (source.on_bad_record == OnBadRecord::kFail) return BadRecordPolicy::kFail;
  return std::nullopt;
}

using Samples = std::map<std::string, std::vector<Records>>;

/// Builds a topology from the nodes that are not at fault and depend on none that is.
class Planner {
 public:
  Planner(const PipelineSpec& spec, const Lineage& lineage, const Lookups& lookups,
          const Samples& samples, std::shared_ptr<Registry> registry, Problems& problems)
      : spec_(spec),
        lineage_(lineage),
        lookups_(lookups),
        samples_(samples),
        registry_(std::move(registry)),
        problems_(problems) {}

  /// Unless `sampled`, a plan with `sources_to_sample` only serves to find faults.
  Plan Build(bool sampled) {
    for (const SourceSpec& source : spec_.sources) {
      if (!problems_.Concern({"source", source.name})) {
        problems_.Check({"source", source.name}, AddSource(source));
      }
    }
    for (const LookupSpec& lookup : spec_.lookups) {
      const auto table = lookups_.find(Lower(lookup.name));
      if (table != lookups_.end()) plan_.columns[lookup.name] = table->second->schema();
    }
    for (const ViewSpec* view : lineage_.views()) {
      const auto is_built = [&](const std::string& input) {
        return nodes_.contains(input) || lookups_.contains(input);
      };
      if (!problems_.Concern({"view", view->name}) &&
          std::ranges::all_of(lineage_.InputsOf(*view), is_built)) {
        Report(
            KeyOfView(*view), view->name,
            view->code ? AddCode(*view, !sampled && !sources_to_sample_.empty()) : AddQuery(*view));
      }
    }
    const Topology without_sinks = plan_.topology;
    for (const SinkSpec& sink : spec_.sinks) {
      if (problems_.Concern({"sink", sink.name}) || !nodes_.contains(Lower(sink.from))) continue;
      if (!problems_.Check({"sink", sink.name, "topic"}, CheckForLoop(sink))) continue;
      // A topology reports only its first fault, so each sink is tried alone.
      const arrow::Status tried = TrySink(sink, without_sinks);
      Report({"sink", sink.name}, sink.from, tried & AddSink(sink, plan_.topology));
    }
    return std::move(plan_);
  }

  /// Those that must be sampled, as far as `Build` has seen.
  const std::vector<const SourceSpec*>& sources_to_sample() const { return sources_to_sample_; }

 private:
  void Report(const KeyPath& key, const std::string& relation, const arrow::Status& status) {
    if (status.ok()) return;
    std::string message = status.message();
    const std::string place = fmt::format("{} {}: ", key[0], Quoted(key[1]));
    if (message.starts_with(place)) message.erase(0, place.size());  // The key says that.
    for (const SourceSpec& source : spec_.sources) {
      if (!samples_.contains(source.name) || !lineage_.Feeds(source, relation)) continue;
      message += fmt::format(
          "\nThe columns of {} are inferred from a sample of its records. Name any that are "
          "missing in its `columns` or `column_types`",
          Quoted(source.name));
    }
    problems_.Add(key, std::move(message));
  }

  bool InfersNested(const SourceSpec& source) const {
    return source.format == Format::kJson && source.columns.empty() && source.schema.empty() &&
           std::ranges::any_of(spec_.sinks, [&](const SinkSpec& sink) {
             return sink.nested == Nested::kNative && lineage_.Feeds(source, sink.from);
           });
  }

  bool NeedsColumnsFirst(const SourceSpec& source) const {
    const auto feeds_view = [&](const ViewSpec* view) {
      return lineage_.Feeds(source, view->name);
    };
    const auto feeds_topic = [&](const SinkSpec& sink) {
      return !sink.topic.empty() && lineage_.Feeds(source, sink.from);
    };
    return std::ranges::any_of(lineage_.views(), feeds_view) ||
           std::ranges::any_of(spec_.sinks, feeds_topic);
  }

  /// The source that `sink` reads with no view between, if any.
  const SourceSpec* DirectSource(const SinkSpec& sink) const {
    const auto found = std::ranges::find(spec_.sources, Lower(sink.from),
                                         [](const auto& source) { return Lower(source.name); });
    return found == spec_.sources.end() ? nullptr : &*found;
  }

  arrow::Status AddSource(const SourceSpec& spec) {
    Source source = Undecoded(spec);
    source.on_bad_record = PolicyOf(spec);
    SetStateKeys(spec, source);
    source.key_reader = KeyReaderFor(spec, registry_);
    ARROW_ASSIGN_OR_RAISE(source.decoder, DecoderFor(spec, registry_, InfersNested(spec)));
    if (const auto sample = samples_.find(spec.name); sample != samples_.end()) {
      ARROW_ASSIGN_OR_RAISE(source.sampled_columns,
                            source.decoder->Propose(sample->second, source.decoder->columns()));
    } else if (source.decoder->grows() && NeedsColumnsFirst(spec)) {
      sources_to_sample_.push_back(&spec);
    }
    return Record(spec.name, plan_.topology.AddSource(spec.name, std::move(source)));
  }

  arrow::Status AddQuery(const ViewSpec& view) {
    std::map<std::string, Node> relations = nodes_;
    if (const auto self = nodes_.find(Lower(view.from)); self != nodes_.end()) {
      relations[std::string(kSelf)] = self->second;
    }
    ARROW_ASSIGN_OR_RAISE(const Node node,
                          AddView(plan_.topology, view.name, view.sql, relations, lookups_));
    return Record(view.name, node);
  }

  arrow::Status AddCode(const ViewSpec& view, bool awaits_sample) {
    const auto parent = nodes_.find(Lower(view.from));
    if (parent == nodes_.end()) {
      return arrow::Status::Invalid(Quoted(view.from), " is a look-up table. Read a stream");
    }
    const bool feeds_views = std::ranges::any_of(lineage_.views(), [&](const ViewSpec* other) {
      return std::ranges::contains(lineage_.InputsOf(*other), Lower(view.name));
    });
    ARROW_ASSIGN_OR_RAISE(const Node node,
                          AddCodeView(plan_.topology, view.name, view.code, parent->second,
                                      {feeds_views, awaits_sample}));
    return Record(view.name, node);
  }

  arrow::Status Record(const std::string& name, Node node) {
    ARROW_ASSIGN_OR_RAISE(const auto schema, plan_.topology.SchemaOf(node));
    plan_.columns[name] = schema ? WithoutMetadata(*schema) : nullptr;
    nodes_[Lower(name)] = node;
    return arrow::Status::OK();
  }

  /// Follows what `sink` writes through every source and sink that it would pass.
  arrow::Status CheckForLoop(const SinkSpec& sink) const {
    std::vector<const SinkSpec*> reached = {&sink};
    for (size_t next = 0; next < reached.size(); ++next) {
      for (const SourceSpec& source : spec_.sources) {
        if (!std::ranges::contains(source.topics, reached[next]->topic)) continue;
        if (lineage_.Feeds(source, sink.from)) {
          return arrow::Status::Invalid("this topic leads back to source ", Quoted(source.name),
                                        ", so records would go round for ever. Choose another");
        }
        for (const SinkSpec& other : spec_.sinks) {
          if (lineage_.Feeds(source, other.from) && !std::ranges::contains(reached, &other)) {
            reached.push_back(&other);
          }
        }
      }
    }
    return arrow::Status::OK();
  }

  arrow::Status TrySink(const SinkSpec& sink, Topology topology) const {
    ARROW_RETURN_NOT_OK(AddSink(sink, topology));
    if (sink.table.empty()) return topology.TopicStage().Validate();
    ARROW_RETURN_NOT_OK(topology.TableStage().Validate());
    ARROW_ASSIGN_OR_RAISE(const auto schema, topology.SchemaOf(nodes_.at(Lower(sink.from))));
    if (schema) ARROW_RETURN_NOT_OK(CheckKeyFits(sink, *schema));
    if (!schema || sink.nested == Nested::kJson) return arrow::Status::OK();
    const auto stored = sink.metadata ? schema : WithoutMetadata(*schema);
    ARROW_RETURN_NOT_OK(Lake::CheckPartitioning(sink.partition_by, stored.get()));
    return Lake::CheckColumns(*schema);
  }

  arrow::Status AddSink(const SinkSpec& sink, Topology& topology) const {
    const std::string& name = sink.name;
    const Node parent = nodes_.at(Lower(sink.from));
    const SourceSpec* source = DirectSource(sink);
    const Compression compression = sink.compression.value_or(Compression::kNone);
    if (!sink.table.empty()) {
      // Another sink's wish for native columns must not change this one's default.
      const bool as_json =
          sink.nested ? sink.nested == Nested::kJson : source && InfersNested(*source);
      TableSink table{sink.table, sink.metadata, as_json};
      table.partition_by = sink.partition_by;
      SetKeying(spec_, lineage_, sink, table);
      if (source && !source->connect.empty() && !sink.key.empty()) {
        table.insert_only = {std::string(connect::kInsertedAt)};
        table.ignores_tombstones = true;
      }
      topology.AddSink(name, std::move(table), parent);
    } else if (source && source->format == Format::kBytes && sink.format == Format::kBytes &&
               source->compression == Compression::kNone && compression == Compression::kNone &&
               sink.key.empty()) {
      topology.AddSink(name, PassThroughSink{sink.topic}, parent);
    } else {
      ARROW_ASSIGN_OR_RAISE(const SinkSpec keyed, KeyedByGroup(sink, topology, parent));
      TopicSink topic{.topic = sink.topic, .key = keyed.key};
      ARROW_ASSIGN_OR_RAISE(topic.encoder, EncoderFor(sink, registry_));
      ARROW_ASSIGN_OR_RAISE(topic.key_encoder, KeyEncoderFor(keyed, registry_));
      topology.AddSink(name, std::move(topic), parent);
    }
    return arrow::Status::OK();
  }

  const PipelineSpec& spec_;
  const Lineage& lineage_;
  const Lookups& lookups_;
  const Samples& samples_;
  std::shared_ptr<Registry> registry_;
  Problems& problems_;
  Plan plan_;
  std::map<std::string, Node> nodes_;  // By name in lower case.
  std::vector<const SourceSpec*> sources_to_sample_;
};

}  // namespace

arrow::Result<Plan> PlanPipeline(const PipelineSpec& spec, const Sampler& sample,
                                 Problems& problems, std::shared_ptr<Registry> registry) {
  if (!registry && !spec.kafka.registry.empty()) {
    // A fault in its settings has been reported, and should bring no others.
    ARROW_ASSIGN_OR_RAISE(registry, Registry::Make({}));
    registry = RegistryFor(spec.kafka).ValueOr(registry);
    registry->set_patience_ms(Registry::kEndlessPatienceMs);
    auto plan = PlanPipeline(spec, sample, problems, registry);
    registry->set_patience_ms(Registry::kDefaultPatienceMs);
    return plan;
  }
  const Lineage lineage(spec, problems);
  ARROW_ASSIGN_OR_RAISE(const Lookups lookups, LoadLookups(spec, registry, problems));
  CheckKeyedTables(spec, lineage, problems);
  CheckStateKeys(spec, problems);
  Samples samples;
  Planner unsampled(spec, lineage, lookups, samples, registry, problems);
  Plan plan = unsampled.Build(/*sampled=*/false);
  if (!sample || !problems.empty() || unsampled.sources_to_sample().empty()) return plan;
  std::vector<std::string> empty_sources;
  for (const SourceSpec* source : unsampled.sources_to_sample()) {
    ARROW_ASSIGN_OR_RAISE(std::vector<Records> records, sample(*source));
    ARROW_ASSIGN_OR_RAISE(const bool has_rows, HasRows(*source, records, registry));
    if (has_rows) {
      samples[source->name] = std::move(records);
    } else {
      empty_sources.push_back(source->name);
    }
  }
  plan = Planner(spec, lineage, lookups, samples, registry, problems).Build(/*sampled=*/true);
  RefuseUntypedState(spec, lineage, empty_sources, problems);
  plan.empty_sources = std::move(empty_sources);
  return plan;
}

}  // namespace tailrace
