#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/type_fwd.h>

#include "tailrace/codec/json_decoder.h"
#include "tailrace/codec/schema_codec.h"
#include "tailrace/kafka/client_options.h"
#include "tailrace/lake/lake.h"
#include "tailrace/pipeline/problems.h"
#include "tailrace/record/rejects.h"
#include "tailrace/topology/topology.h"

namespace tailrace {

// A pipeline as plain data. Members are named after the keys in docs/pipeline-file.md; those that
// are optional or empty were not given.

enum class Format : uint8_t { kJson, kArrow, kText, kBytes, kAvro, kProtobuf };
enum class KeyFormat : uint8_t { kText, kJson, kAvro, kProtobuf };
enum class Compression : uint8_t { kNone, kGzip };
enum class Nested : uint8_t { kNative, kJson };
enum class Delivery : uint8_t { kExactlyOnce, kAtLeastOnce };
/// `BadRecordPolicy`, and what only a source can do.
enum class OnBadRecord : uint8_t { kDeadLetter, kSkip, kFail, kRescue };

/// In a pipeline's name, the first eight digits of its lake's id.
inline constexpr std::string_view kLakePlaceholder = "{lake}";

/// What a Kafka Connect config says that no key of a pipeline file can.
struct Connector;
struct ConnectorRoute;
/// A view that a program computes.
struct CodeView;

struct KafkaSpec : ClientOptions {
  /// A schema registry's URL, and its `RegistryOptions::properties`.
  std::string registry;
  std::map<std::string, std::string> registry_client;
};

struct SourceSpec {
  std::string name;
  std::vector<std::string> topics;
  std::string topic_pattern;
  Format format = Format::kJson;
  Compression compression = Compression::kNone;
  std::vector<std::string> columns;
  std::vector<std::string> column_types;
  std::optional<int64_t> max_columns;
  std::optional<Start> start;
  std::optional<OnBadRecord> on_bad_record;
  std::optional<OnMismatch> on_mismatch;
  std::optional<OnUnknownField> on_unknown_field;
  std::optional<arrow::TimeUnit::type> time_unit;
  /// A file's path.
  std::string schema;
  std::string message;
  std::optional<Framing> framing;
  std::optional<Envelope> envelope;
  std::optional<KeyFormat> key_format;
  /// Instead of a format: converters and transforms, under Kafka Connect's names.
  std::map<std::string, std::string> connect;
  std::shared_ptr<const ConnectorRoute> route;
  std::string time;
  std::optional<std::chrono::milliseconds> max_delay;
  std::optional<std::chrono::milliseconds> max_ahead;
  std::optional<std::chrono::milliseconds> idle_after;
  std::vector<std::string> partitioned_by;

  bool operator==(const SourceSpec&) const = default;
};

/// A table that views join to their streams: one of `file`, `table` and `topic`.
struct LookupSpec {
  std::string name;
  std::string file;
  std::string table;
  std::string topic;
  /// "csv", "json" or "parquet" for a file; a source's `Format` for a topic.
  std::string format;
  std::vector<std::string> columns;
  /// A file's path.
  std::string schema;
  std::string message;
  std::optional<std::chrono::milliseconds> reload_every;

  bool operator==(const LookupSpec&) const = default;
};

struct ViewSpec {
  std::string name;
  std::string sql;
  /// No file sets these: the source or view that `code` reads, or that `sql` may call `self`.
  std::string from;
  std::shared_ptr<const CodeView> code;

  bool operator==(const ViewSpec&) const = default;
};

struct SinkSpec {
  std::string name;
  /// A source or a view.
  std::string from;

  std::string table;
  bool metadata = false;
  std::optional<Nested> nested;
  std::string order_by;
  std::optional<OnAbsent> on_absent;
  std::vector<std::string> partition_by;

  std::string topic;
  std::optional<Format> format;
  std::optional<Compression> compression;
  std::vector<std::string> key;
  std::optional<KeyFormat> key_format;
  std::optional<Delivery> delivery;
  /// A file's path.
  std::string schema;
  std::string message;
  std::string subject;
  std::optional<Registration> registration;
  std::optional<Framing> framing;

  bool operator==(const SinkSpec&) const = default;
};

struct StateSpec {
  /// "kafka", which is the default; or a directory or bucket.
  std::string store;
  /// Default: the lake's.
  std::map<std::string, std::string> s3;
  std::string barrier_group;
  std::optional<int64_t> keep_cuts;
};

struct PipelineSpec {
  std::string name;
  BadRecordPolicy on_bad_record = BadRecordPolicy::kDeadLetter;
  std::optional<std::chrono::milliseconds> commit_every;
  std::optional<int64_t> commit_rows;
  std::string rejects_to;
  std::optional<int64_t> max_bad_in_a_row;
  KafkaSpec kafka;
  std::optional<LakeOptions> lake;
  std::optional<StateSpec> state;
  std::vector<SourceSpec> sources;
  std::vector<LookupSpec> lookups;
  std::vector<ViewSpec> views;
  std::vector<SinkSpec> sinks;
  std::shared_ptr<const Connector> connector;
};

/// Adds the faults that show without asking any service or looking into SQL.
void CheckSpec(const PipelineSpec& spec, Problems& problems);

/// Null if `kafka` names no registry. A failure is a configuration fault.
arrow::Result<std::shared_ptr<Registry>> RegistryFor(const KafkaSpec& kafka, bool dry_run = false);

/// Makes the lake's relative paths start from `folder`.
LakeOptions WithAbsolutePaths(LakeOptions lake, const std::string& folder);

/// `name` with the lake's id in place of `kLakePlaceholder`. Without a lake, `name` as it is.
std::string ResolveName(std::string name, const Lake* lake);

}  // namespace tailrace
