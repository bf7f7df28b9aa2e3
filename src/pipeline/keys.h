#pragma once

#include <string_view>

#include "tailrace/pipeline/spec.h"

namespace tailrace {

/// The keys of one section of a pipeline file, for both the reader and the printer. `ForEach`
/// calls `visit(key, member)`. Two keys of one member are spellings of one setting.
template <typename Section>
struct Keys;

template <>
struct Keys<PipelineSpec> {
  static void ForEach(auto&& visit) {
    visit("name", &PipelineSpec::name);
    visit("on_bad_record", &PipelineSpec::on_bad_record);
    visit("commit_every", &PipelineSpec::commit_every);
    visit("commit_rows", &PipelineSpec::commit_rows);
    visit("rejects_to", &PipelineSpec::rejects_to);
    visit("max_bad_in_a_row", &PipelineSpec::max_bad_in_a_row);
    visit("kafka", &PipelineSpec::kafka);
    visit("lake", &PipelineSpec::lake);
    visit("state", &PipelineSpec::state);
    visit("source", &PipelineSpec::sources);
    visit("lookup", &PipelineSpec::lookups);
    visit("view", &PipelineSpec::views);
    visit("sink", &PipelineSpec::sinks);
  }
};

template <>
struct Keys<KafkaSpec> {
  static void ForEach(auto&& visit) {
    visit("brokers", &ClientOptions::brokers);
    visit("client", &ClientOptions::properties);
    visit("registry", &KafkaSpec::registry);
    visit("registry_client", &KafkaSpec::registry_client);
  }
};

template <>
struct Keys<LakeOptions> {
  static void ForEach(auto&& visit) {
    visit("catalog", &LakeOptions::catalog);
    visit("data", &LakeOptions::data);
    visit("s3", &LakeOptions::s3);
    visit("compact", &LakeOptions::compact);
    visit("keep_snapshots", &LakeOptions::keep_snapshots);
    visit("keep_old_files", &LakeOptions::keep_old_files);
  }
};

template <>
struct Keys<StateSpec> {
  static void ForEach(auto&& visit) {
    visit("store", &StateSpec::store);
    visit("s3", &StateSpec::s3);
    visit("barrier_group", &StateSpec::barrier_group);
    visit("keep_cuts", &StateSpec::keep_cuts);
  }
};

template <>
struct Keys<SourceSpec> {
  static void ForEach(auto&& visit) {
    visit("topic", &SourceSpec::topics);
    visit("topics", &SourceSpec::topics);
    visit("topic_pattern", &SourceSpec::topic_pattern);
    visit("format", &SourceSpec::format);
    visit("compression", &SourceSpec::compression);
    visit("columns", &SourceSpec::columns);
    visit("column_types", &SourceSpec::column_types);
    visit("max_columns", &SourceSpec::max_columns);
    visit("start", &SourceSpec::start);
    visit("on_bad_record", &SourceSpec::on_bad_record);
    visit("on_mismatch", &SourceSpec::on_mismatch);
    visit("on_unknown_field", &SourceSpec::on_unknown_field);
    visit("time", &SourceSpec::time);
    visit("max_delay", &SourceSpec::max_delay);
    visit("max_ahead", &SourceSpec::max_ahead);
    visit("idle_after", &SourceSpec::idle_after);
    visit("partitioned_by", &SourceSpec::partitioned_by);
    visit("time_unit", &SourceSpec::time_unit);
    visit("schema", &SourceSpec::schema);
    visit("message", &SourceSpec::message);
    visit("framing", &SourceSpec::framing);
    visit("envelope", &SourceSpec::envelope);
    visit("connect", &SourceSpec::connect);
    visit("key_format", &SourceSpec::key_format);
  }
};

template <>
struct Keys<LookupSpec> {
  static void ForEach(auto&& visit) {
    visit("file", &LookupSpec::file);
    visit("table", &LookupSpec::table);
    visit("topic", &LookupSpec::topic);
    visit("format", &LookupSpec::format);
    visit("columns", &LookupSpec::columns);
    visit("schema", &LookupSpec::schema);
    visit("message", &LookupSpec::message);
    visit("reload_every", &LookupSpec::reload_every);
  }
};

template <>
struct Keys<ViewSpec> {
  static void ForEach(auto&& visit) { visit("sql", &ViewSpec::sql); }
};

template <>
struct Keys<SinkSpec> {
  static void ForEach(auto&& visit) {
    visit("from", &SinkSpec::from);
    visit("table", &SinkSpec::table);
    visit("metadata", &SinkSpec::metadata);
    visit("nested", &SinkSpec::nested);
    visit("partition_by", &SinkSpec::partition_by);
    visit("topic", &SinkSpec::topic);
    visit("format", &SinkSpec::format);
    visit("compression", &SinkSpec::compression);
    visit("key", &SinkSpec::key);
    visit("order_by", &SinkSpec::order_by);
    visit("on_absent", &SinkSpec::on_absent);
    visit("key_format", &SinkSpec::key_format);
    visit("delivery", &SinkSpec::delivery);
    visit("schema", &SinkSpec::schema);
    visit("message", &SinkSpec::message);
    visit("subject", &SinkSpec::subject);
    visit("registration", &SinkSpec::registration);
    visit("framing", &SinkSpec::framing);
  }
};

template <typename T>
concept Section = requires { sizeof(Keys<T>); };

/// Starts the expansion of an environment variable. A second `$` before it makes it plain text.
inline constexpr std::string_view kEnvOpening = "${env:";

}  // namespace tailrace
