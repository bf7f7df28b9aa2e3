#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/codec/codec.h"
#include "tailrace/ops/operator.h"
#include "tailrace/ops/stateful.h"
#include "tailrace/record/rejects.h"
#include "tailrace/record/sink.h"

namespace tailrace {

class KeyReader;
struct ColumnUse;

/// Where reading begins.
struct Start {
  enum class Kind : uint8_t {
    kEarliest,
    kLatest,
    kTime,
    kGroup,
    /// For a reset: moves only the positions that their partitions no longer hold, each to the
    /// nearest that they do. For a new stage it is the earliest.
    kAvailable,
  };

  Kind kind = Kind::kEarliest;
  int64_t time_ms = 0;  ///< For kTime: the first record stamped at or after this.
  std::string group;    ///< For kGroup: a stopped consumer group, whose offsets are taken over.

  bool operator==(const Start&) const = default;
};

/// Where a source's rows are in time. docs/time.md has the rules.
struct EventTime {
  /// How far a row may be behind the latest of its partition and still not be late.
  int64_t max_delay_ms = 0;
  /// A timestamp, date or number. Empty takes the record's timestamp.
  std::string column;
  /// Of a number. Unset means milliseconds, and that one which looks like seconds is a bad time.
  std::optional<arrow::TimeUnit::type> unit;
  /// How long a partition stays at its end before it stops holding windows open.
  int64_t idle_after_ms = 60'000;
  /// A time further than this past the clock is implausible.
  int64_t max_ahead_ms = 24 * 3'600'000LL;
};

/// An internal topic between two parts of a topology. Only running one adds them.
struct Exchange;

struct Source {
  std::vector<std::string> topics;
  /// Instead of `topics`: an ECMAScript regular expression that must match the whole name.
  std::string topic_pattern;
  /// May be null if only pass-through sinks read the source.
  std::shared_ptr<Decoder> decoder;
  /// Where a new pipeline begins. Unset means earliest, and refuses a table that has rows.
  std::optional<Start> start;
  /// For this source's records, wherever they fail. Unset means the runner's policy.
  std::optional<BadRecordPolicy> on_bad_record;
  /// For a decoder that grows: the columns to start from, found by sampling. Operators need theirs
  /// before the first batch.
  std::shared_ptr<arrow::Schema> sampled_columns;
  /// Needed by whatever goes by event time. Rows then have the hidden `kEventTimeColumn`.
  std::optional<EventTime> time;
  /// A promise that rows with equal values in these columns share a partition number. It saves a
  /// repartition before a node whose key includes them all.
  std::vector<std::string> partitioned_by;
  /// How many partitions each of its topics has, or 0 if that is not known. With 1, nothing needs a
  /// repartition. Two sources that are `partitioned_by` a join's key need one if theirs differ.
  int32_t partitions = 0;
  std::shared_ptr<const Exchange> exchange;
  /// For each topic that `topic_pattern` matches: what `{topic}` stands for in a table's name, or
  /// nothing to leave the topic to other sources.
  std::function<std::optional<std::string>(const std::string& topic)> route;
  /// Reads records' keys for keyed tables. Null reads text for one column, and JSON for several.
  std::shared_ptr<const KeyReader> key_reader;
};

struct TableSink {
  /// `{topic}` stands for the record's topic, `{1}` to `{9}` for the captures of `topic_pattern`.
  std::string table;
  /// Keeps the five metadata columns.
  bool metadata = false;
  /// Stores structs, lists and maps as JSON text.
  bool nested_as_json = false;
  /// Makes it an upsert, where a tombstone deletes the row that its key names. A change stream is
  /// always one, by default on the fields of its records' keys.
  std::vector<std::string> key;
  /// As in `Keying`.
  std::string order_by;
  OnAbsent on_absent = OnAbsent::kNull;
  /// The rows are an operator's changing results, and `key` is their group: null is a key like any
  /// other, no columns are one group, and only `kDeleteColumn` deletes.
  bool key_is_group = false;
  /// What the operators between the source and this sink do with its columns. Null if unknown.
  std::shared_ptr<const ColumnUse> column_use;
  /// As in `Sink::PartitionBy`.
  std::vector<std::string> partition_by;
  /// As in `Keying`.
  std::vector<std::string> insert_only;
  /// Counts tombstones and passes over them, as an append does.
  bool ignores_tombstones = false;
};

struct TopicSink {
  std::string topic;
  std::shared_ptr<Encoder> encoder;
  /// The columns that make each record's key. None keeps the input's key.
  std::vector<std::string> key;
  /// Encodes those columns, one value per row.
  std::shared_ptr<Encoder> key_encoder;
};

/// Copies a source's records as they are, without decoding them.
struct PassThroughSink {
  std::string topic;
};

/// Concatenates its parents' batches, in parent order. Their schemas must be equal.
struct Merge {};

/// A node with state, as `AddStateful` planned it.
struct Stateful {
  std::shared_ptr<const StatefulPlan> plan;  ///< Null if there is a fault.
  arrow::Status fault;
  /// Set once repartitions have been placed.
  bool placed = false;
  /// It is the combiner of some other node.
  bool combines = false;
};

/// Writes one input of an exchange.
struct ExchangeSink {
  std::shared_ptr<const Exchange> exchange;
  int input = 0;
};

/// What is known of a node's rows, beside their columns.
struct StreamFacts {
  /// Whether they have an event time.
  bool timed = false;
  /// A column that equals it, if any. That is `__timestamp` for a source with no time column.
  std::string time_column;
  /// As in `StatefulPlan`, under the names that they have here. `lost_key` is a key column that
  /// has not come this far. The key is then empty if the rows are changing, and else has the rest.
  bool changing = false;
  std::vector<std::string> key;
  std::string lost_key;
};

/// A handle to a node of one topology.
struct Node {
  int64_t topology_id = 0;
  int index = -1;
};

/// A graph from topics to topics and tables. Adding never fails; `Validate` reports mistakes.
class Topology {
 public:
  struct Entry {
    std::string name;
    std::variant<Source, std::shared_ptr<Operator>, Merge, TableSink, TopicSink, PassThroughSink,
                 Stateful, ExchangeSink>
        role;
    /// Indexes of earlier entries; -1 for a node of another topology.
    std::vector<int> parents;
    /// For the rows that this node refuses. Unset means their source's policy.
    std::optional<BadRecordPolicy> on_bad_record;
  };

  Topology();
  explicit Topology(std::vector<Entry> entries);

  Node AddSource(std::string name, Source source);
  Node AddOperator(std::string name, std::shared_ptr<Operator> op, Node parent);
  /// The parents' columns must be known. One node may be several of them. A repartition is put
  /// before it when the topology runs, if its inputs need one.
  Node AddStateful(std::string name, const StatefulOperator& op, const std::vector<Node>& parents);
  Node AddMerge(std::string name, const std::vector<Node>& parents);
  void AddSink(std::string name, TableSink sink, Node parent);
  void AddSink(std::string name, TopicSink sink, Node parent);
  void AddSink(std::string name, PassThroughSink sink, Node source);
  /// `node` must be of this topology.
  void SetPolicy(Node node, BadRecordPolicy policy) {
    entries_.at(node.index).on_bad_record = policy;
  }

  /// A configuration fault that names the first node at fault, if any.
  arrow::Status Validate() const;

  /// The columns that `node` emits, metadata included; null if only running can tell.
  arrow::Result<std::shared_ptr<arrow::Schema>> SchemaOf(Node node) const;

  arrow::Result<StreamFacts> FactsOf(Node node) const;

  /// Just the table sinks, or just the others, with the nodes that feed them. A stage has one
  /// committer, so a graph with both kinds runs as two stages. Empty if there is no such sink. What
  /// writes an internal topic is in the topic stage, so a table after a repartition needs both.
  Topology TableStage() const;
  Topology TopicStage() const;

  /// In the order added.
  const std::vector<Entry>& entries() const { return entries_; }
  Node node(int index) const { return {id_, index}; }

 private:
  Node Add(Entry entry, const std::vector<Node>& parents);
  Topology Stage(bool tables) const;

  int64_t id_;
  std::vector<Entry> entries_;
};

}  // namespace tailrace
