#include "pipeline/keyed_tables.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.h"
#include "pipeline/codecs.h"
#include "pipeline/words.h"
#include "record/upsert_marks.h"
#include "sql/column_use.h"
#include "tailrace/codec/key_reader.h"
#include "tailrace/record/metadata.h"
#include "topology/table_feed.h"

namespace tailrace {
namespace {

bool IsChangeStream(const SourceSpec& source) { return source.envelope == Envelope::kDebezium; }

void CheckSource(const PipelineSpec& spec, const SourceSpec& source, Problems& problems) {
  const KeyPath key = {"source", source.name, "key_format"};
  const bool avro_keys = IsChangeStream(source) && source.format == Format::kAvro;
  if (source.key_format.value_or(avro_keys ? KeyFormat::kAvro : KeyFormat::kText) >=
          KeyFormat::kAvro &&
      spec.kafka.registry.empty() && !problems.Concern({"kafka"})) {
    problems.Add(key,
                 "keys with a schema are read by way of a registry. Give `registry` under "
                 "[kafka], or set key_format to \"json\" or \"text\"");
  }
}

void CheckSink(const PipelineSpec& spec, const Lineage& lineage, const SinkSpec& sink,
               Problems& problems) {
  const auto add = [&](const char* key, const std::string& message) {
    problems.Add({"sink", sink.name, key}, message);
  };
  bool is_keyed = !sink.key.empty() || problems.Concern({"sink", sink.name, "key"});
  for (const SourceSpec& source : spec.sources) {
    if (sink.table.empty() || !lineage.Feeds(source, sink.from)) continue;
    is_keyed |= IsChangeStream(source);
    if (source.key_format != KeyFormat::kText) continue;
    if (sink.key.size() > 1 || (sink.key.empty() && IsChangeStream(source))) {
      add("key", fmt::format("source {} has text keys, which are the value of one column. Name "
                             "just that column here, or change its key_format",
                             Quoted(source.name)));
    }
  }
  for (const auto& [key, given] :
       {std::pair{"order_by", !sink.order_by.empty()}, {"on_absent", sink.on_absent.has_value()}}) {
    if (!given) continue;
    if (sink.table.empty()) {
      add(key, "this is for a sink with a table. Remove it");
    } else if (!is_keyed) {
      add(key, "this is for upserts. Add key = [...], or remove it");
    }
  }
  if (sink.table.empty() || sink.metadata || !IsMetadataColumn(sink.order_by)) return;
  add("order_by", "the table must store the column that it is ordered by. Add metadata = true");
}

/// Adds the queries between the sources and `relation`.
void AddQueries(const Lineage& lineage, const std::string& relation,
                std::vector<std::string>& queries) {
  for (const ViewSpec* view : lineage.views()) {
    if (Lower(view->name) != Lower(relation)) continue;
    queries.push_back(view->sql);
    for (const std::string& input : lineage.InputsOf(*view)) AddQueries(lineage, input, queries);
  }
}

}  // namespace

void CheckKeyedTables(const PipelineSpec& spec, const Lineage& lineage, Problems& problems) {
  for (const SourceSpec& source : spec.sources) CheckSource(spec, source, problems);
  for (const SinkSpec& sink : spec.sinks) CheckSink(spec, lineage, sink, problems);
}

std::shared_ptr<const KeyReader> KeyReaderFor(const SourceSpec& source,
                                              std::shared_ptr<Registry> registry) {
  if (source.key_format == KeyFormat::kText) return nullptr;
  std::optional<SchemaFormat> format = SchemaFormatOf(source.format);
  if (source.key_format == KeyFormat::kAvro) format = SchemaFormat::kAvro;
  if (source.key_format == KeyFormat::kProtobuf) format = SchemaFormat::kProtobuf;
  if (source.key_format == KeyFormat::kJson || !format || !registry) format = SchemaFormat::kJson;
  const bool one_is_text = !source.key_format && !IsChangeStream(source);
  return MakeKeyReader({*format, one_is_text, std::move(registry)});
}

void SetKeying(const PipelineSpec& spec, const Lineage& lineage, const SinkSpec& sink,
               TableSink& table) {
  table.key = sink.key;
  table.order_by = sink.order_by;
  table.on_absent = sink.on_absent.value_or(OnAbsent::kNull);
  const auto feeds_changes = [&](const SourceSpec& source) {
    return IsChangeStream(source) && lineage.Feeds(source, sink.from);
  };
  if (std::ranges::none_of(spec.sources, feeds_changes)) return;
  std::vector<std::string> queries;
  AddQueries(lineage, sink.from, queries);
  table.column_use = std::make_shared<ColumnUse>(sql::ColumnUseOf(queries));
}

arrow::Status CheckKeyFits(const SinkSpec& sink, const arrow::Schema& schema) {
  const TableSink table{.metadata = sink.metadata, .key = sink.key, .order_by = sink.order_by};
  return CheckKeying(KeyingOf(table), sink.metadata ? schema : *WithoutMetadata(schema));
}

}  // namespace tailrace
