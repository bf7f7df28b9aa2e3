#include "tailrace/topology/topology.h"

#include <algorithm>
#include <atomic>
#include <set>

#include <arrow/type.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/kafka/client_options.h"
#include "tailrace/record/metadata.h"
#include "topology/event_time.h"
#include "topology/graph.h"
#include "topology/placement.h"
#include "topology/stream_facts.h"
#include "topology/topic_matcher.h"
#include "topology/topic_writer.h"

namespace tailrace {
namespace {

using SchemaPtr = std::shared_ptr<arrow::Schema>;
using Entry = Topology::Entry;

const std::string* TopicOf(const Entry& entry) {
  if (const auto* sink = RoleOf<TopicSink>(entry)) return &sink->topic;
  if (const auto* sink = RoleOf<PassThroughSink>(entry)) return &sink->topic;
  return nullptr;
}

std::string ColumnList(const arrow::Schema& schema) {
  std::vector<std::string> columns;
  for (const auto& field : schema.fields()) {
    if (IsMetadataColumn(field->name())) continue;
    columns.push_back(Printable(field->name()) + " " + SqlTypeName(*field->type()));
  }
  return fmt::format("({})", fmt::join(columns, ", "));
}

arrow::Result<SchemaPtr> OutputOf(const Source& source) {
  if (source.exchange) return source.exchange->schemas[0];
  if (!source.decoder) return nullptr;
  const SchemaPtr columns =
      source.decoder->grows() ? source.sampled_columns : source.decoder->columns();
  if (!columns) return nullptr;
  SchemaPtr schema = WithMetadata(*columns);
  for (const std::string& column : source.partitioned_by) {
    if (FindColumn(*schema, column) >= 0) continue;
    return ConfigFault(fmt::format("it is partitioned_by {}, which is not among its columns.{}",
                                   Quoted(column), DidYouMean(column, schema->field_names())));
  }
  if (!source.time) return schema;
  ARROW_RETURN_NOT_OK(CheckEventTime(*source.time, *schema));
  arrow::FieldVector fields = schema->fields();
  fields.insert(fields.end(), {HiddenFields()[0], HiddenFields()[1]});
  return arrow::schema(std::move(fields), columns->metadata());
}

/// `schemas` holds those of the entry's parents.
arrow::Result<SchemaPtr> OutputOf(const Entry& entry, const std::vector<SchemaPtr>& schemas) {
  if (const auto* source = RoleOf<Source>(entry)) return OutputOf(*source);
  if (const auto* stateful = RoleOf<Stateful>(entry)) {
    ARROW_RETURN_NOT_OK(stateful->fault);
    const SchemaPtr& output = stateful->plan->output;
    if (!stateful->plan->changing) return output;
    return output->AddField(output->num_fields(), HiddenFields()[2]);
  }
  SchemaPtr input = schemas[entry.parents[0]];
  for (const int parent : entry.parents) {
    if (!schemas[parent]) return nullptr;
    if (schemas[parent] != input) {
      ARROW_ASSIGN_OR_RAISE(input, MergedSchema(*input, *schemas[parent]));
    }
  }
  if (const auto* op = RoleOf<std::shared_ptr<Operator>>(entry)) return (*op)->OutputSchema(input);
  if (const auto* sink = RoleOf<TopicSink>(entry)) ARROW_RETURN_NOT_OK(CheckColumns(*sink, input));
  return input;
}

arrow::Status CheckSource(const Source& source) {
  if (source.topics.empty() == source.topic_pattern.empty()) {
    return ConfigFault("give it either topics or a topic_pattern");
  }
  for (const std::string& topic : source.topics) ARROW_RETURN_NOT_OK(CheckTopicName(topic));
  return TopicMatcher::Make(source).status();
}

arrow::Status CheckParents(const Entry& entry, const std::vector<Entry>& entries) {
  if (RoleOf<Merge>(entry) && entry.parents.size() < 2) {
    return ConfigFault("a merge needs two or more parents");
  }
  for (const int parent : entry.parents) {
    if (parent < 0) return ConfigFault("its parent is not a node of this topology");
    if (IsSink(entries[parent])) return ConfigFault("its parent is a sink, which emits nothing");
    const auto* source = RoleOf<Source>(entries[parent]);
    if (RoleOf<PassThroughSink>(entry)) {
      if (!source) return ConfigFault("a pass-through sink must read a source directly");
    } else if (source && !source->decoder && !source->exchange) {
      return ConfigFault(Describe(entries[parent]) + " has no decoder. Give it one");
    }
  }
  return arrow::Status::OK();
}

arrow::Status CheckRole(const Entry& entry) {
  if (const auto* source = RoleOf<Source>(entry)) return CheckSource(*source);
  if (const auto* op = RoleOf<std::shared_ptr<Operator>>(entry); op && !*op) {
    return ConfigFault("the operator is null");
  }
  if (const auto* sink = RoleOf<TableSink>(entry); sink && sink->table.empty()) {
    return ConfigFault("give it a table");
  }
  if (const auto* sink = RoleOf<TopicSink>(entry)) {
    if (!sink->encoder) return ConfigFault("give it an encoder");
    if (!sink->key.empty() && (!sink->key_encoder || sink->key_encoder->packs_rows())) {
      return ConfigFault("its key columns need a key encoder that makes one value per row");
    }
  }
  return TopicOf(entry) ? CheckTopicName(*TopicOf(entry)) : arrow::Status::OK();
}

/// Checks a sink against one of the sources that feed it.
arrow::Status CheckFeed(const Entry& sink, const Entry& source_entry) {
  const Source& source = *RoleOf<Source>(source_entry);
  if (TopicOf(sink) && std::ranges::contains(source.topics, *TopicOf(sink))) {
    return ConfigFault(fmt::format(
        "it writes topic {}, which {} reads, so records would circle for ever. Write another topic",
        Quoted(*TopicOf(sink)), Describe(source_entry)));
  }
  ARROW_ASSIGN_OR_RAISE(const TopicMatcher matcher, TopicMatcher::Make(source));
  if (const auto* table = RoleOf<TableSink>(sink);
      table && HighestCapture(table->table) > matcher.captures()) {
    return ConfigFault(fmt::format(
        "table {} uses a capture that {} lacks. Put that part of its topic_pattern in parentheses",
        Quoted(table->table), Describe(source_entry)));
  }
  return arrow::Status::OK();
}

/// The schemas of the entries that are `wanted`, which must include their ancestors.
arrow::Result<std::vector<SchemaPtr>> SchemasOf(const std::vector<Entry>& entries,
                                                const std::vector<bool>& wanted) {
  std::vector<SchemaPtr> schemas(entries.size());
  for (size_t index = 0; index < entries.size(); ++index) {
    if (!wanted[index]) continue;
    const Entry& entry = entries[index];
    ARROW_RETURN_NOT_OK(At(Describe(entry), CheckParents(entry, entries) & CheckRole(entry)));
    auto schema = OutputOf(entry, schemas);
    ARROW_RETURN_NOT_OK(At(Describe(entry), schema.status()));
    schemas[index] = *std::move(schema);
  }
  return schemas;
}

int64_t NextTopologyId() {
  static std::atomic<int64_t> last_id;
  return ++last_id;
}

}  // namespace

bool IsSink(const Entry& entry) {
  return RoleOf<TableSink>(entry) || RoleOf<TopicSink>(entry) || RoleOf<PassThroughSink>(entry) ||
         RoleOf<ExchangeSink>(entry);
}

std::string Describe(const Entry& entry) {
  const char* kind = RoleOf<Source>(entry) ? "source" : IsSink(entry) ? "sink" : "node";
  return fmt::format("{} {}", kind, Quoted(entry.name));
}

std::vector<bool> AncestorsOf(const Topology& topology, int index) {
  std::vector<bool> feeds(topology.entries().size());
  feeds[index] = true;
  for (; index >= 0; --index) {
    if (!feeds[index]) continue;
    for (const int parent : topology.entries()[index].parents) {
      if (parent >= 0) feeds[parent] = true;
    }
  }
  return feeds;
}

std::vector<std::string> SinkTopics(const Topology& topology) {
  std::vector<std::string> topics;
  for (const Entry& entry : topology.entries()) {
    if (TopicOf(entry)) topics.push_back(*TopicOf(entry));
  }
  return topics;
}

arrow::Result<SchemaPtr> MergedSchema(const arrow::Schema& first, const arrow::Schema& second) {
  const auto alike = [](const auto& left, const auto& right) {
    return left->name() == right->name() && left->type()->Equals(*right->type());
  };
  if (!std::ranges::equal(first.fields(), second.fields(), alike)) {
    return ConfigFault(
        fmt::format("its parents have different columns, {} and {}. Select the same from each",
                    ColumnList(first), ColumnList(second)));
  }
  arrow::FieldVector fields = first.fields();
  for (int index = 0; index < first.num_fields(); ++index) {
    if (second.field(index)->nullable()) fields[index] = fields[index]->WithNullable(true);
  }
  return arrow::schema(std::move(fields), first.metadata());
}

Topology::Topology() : id_(NextTopologyId()) {}

Topology::Topology(std::vector<Entry> entries)
    : id_(NextTopologyId()), entries_(std::move(entries)) {}

Node Topology::Add(Entry entry, const std::vector<Node>& parents) {
  for (const Node parent : parents) {
    const bool ours = parent.topology_id == id_ && parent.index < std::ssize(entries_);
    entry.parents.push_back(ours ? parent.index : -1);
  }
  entries_.push_back(std::move(entry));
  return node(static_cast<int>(entries_.size()) - 1);
}

Node Topology::AddSource(std::string name, Source source) {
  return Add({std::move(name), std::move(source)}, {});
}

Node Topology::AddOperator(std::string name, std::shared_ptr<Operator> op, Node parent) {
  return Add({std::move(name), std::move(op)}, {parent});
}

Node Topology::AddStateful(std::string name, const StatefulOperator& op,
                           const std::vector<Node>& parents) {
  auto plan = PlanStateful(*this, op, parents);
  Stateful role{.fault = plan.status()};
  if (plan.ok()) role.plan = std::make_shared<StatefulPlan>(*std::move(plan));
  return Add({std::move(name), std::move(role)}, parents);
}

Node Topology::AddMerge(std::string name, const std::vector<Node>& parents) {
  return Add({std::move(name), Merge()}, parents);
}

void Topology::AddSink(std::string name, TableSink sink, Node parent) {
  Add({std::move(name), std::move(sink)}, {parent});
}

void Topology::AddSink(std::string name, TopicSink sink, Node parent) {
  Add({std::move(name), std::move(sink)}, {parent});
}

void Topology::AddSink(std::string name, PassThroughSink sink, Node source) {
  Add({std::move(name), std::move(sink)}, {source});
}

arrow::Status Topology::Validate() const {
  if (std::ranges::none_of(entries_, RoleOf<Source>)) {
    return ConfigFault("the topology has no source. Add one");
  }
  if (std::ranges::none_of(entries_, IsSink)) {
    return ConfigFault("the topology has no sink. Add one");
  }
  // Sinks are named apart, so that one may share its name with the source that it stores.
  std::set<std::pair<bool, std::string>> names;
  for (const Entry& entry : entries_) {
    if (entry.name.empty()) return ConfigFault("a node has no name. Give each its own");
    if (!names.emplace(IsSink(entry), entry.name).second) {
      return ConfigFault(
          fmt::format("two nodes are named {}. Give each its own name", Quoted(entry.name)));
    }
  }
  ARROW_RETURN_NOT_OK(SchemasOf(entries_, std::vector(entries_.size(), true)));
  for (int sink = 0; sink < std::ssize(entries_); ++sink) {
    if (!IsSink(entries_[sink])) continue;
    ARROW_RETURN_NOT_OK(At(Describe(entries_[sink]), CheckStatefulSink(*this, sink)));
    for (const auto source : Behind<Source>(*this, sink)) {
      ARROW_RETURN_NOT_OK(
          At(Describe(entries_[sink]), CheckFeed(entries_[sink], entries_[source.index])));
    }
  }
  return arrow::Status::OK();
}

arrow::Result<SchemaPtr> Topology::SchemaOf(Node node) const {
  if (node.topology_id != id_ || node.index < 0 || node.index >= std::ssize(entries_)) {
    return ConfigFault("that is not a node of this topology");
  }
  ARROW_ASSIGN_OR_RAISE(auto schemas, SchemasOf(entries_, AncestorsOf(*this, node.index)));
  return schemas[node.index];
}

Topology Topology::TableStage() const { return Placed(*this).Stage(true); }
Topology Topology::TopicStage() const { return Placed(*this).Stage(false); }

Topology Topology::Stage(bool tables) const {
  std::vector<bool> kept(entries_.size());
  for (int index = 0; index < std::ssize(entries_); ++index) {
    if (!IsSink(entries_[index]) || (RoleOf<TableSink>(entries_[index]) != nullptr) != tables) {
      continue;
    }
    std::ranges::transform(kept, AncestorsOf(*this, index), kept.begin(), std::logical_or());
  }
  Topology stage;
  std::vector<int> new_index(entries_.size());
  for (size_t index = 0; index < entries_.size(); ++index) {
    if (!kept[index]) continue;
    new_index[index] = static_cast<int>(stage.entries_.size());
    for (int& parent : stage.entries_.emplace_back(entries_[index]).parents) {
      if (parent >= 0) parent = new_index[parent];
    }
  }
  return stage;
}

}  // namespace tailrace
