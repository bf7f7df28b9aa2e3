#include "pipeline/lookups.h"

#include <algorithm>
#include <bit>
#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <thread>
#include <utility>

#include <arrow/table.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/conform.h"
#include "ops/take.h"
#include "pipeline/codecs.h"
#include "pipeline/declarations.h"
#include "pipeline/lookup_file.h"
#include "pipeline/sample.h"
#include "pipeline/topic_reader.h"
#include "pipeline/words.h"
#include "record/types.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"
#include "topology/graph.h"

namespace tailrace {
namespace {

using arrow::Status;
using SchemaPtr = std::shared_ptr<arrow::Schema>;

constexpr std::chrono::milliseconds kDefaultReload = std::chrono::minutes(1);

std::string FileFormat(const LookupSpec& lookup) {
  const std::string extension = Lower(std::filesystem::path(lookup.file).extension().string());
  if (!lookup.format.empty()) return Lower(lookup.format);
  if (extension == ".csv" || extension == ".tsv") return "csv";
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson") return "json";
  return extension == ".parquet" ? "parquet" : "";
}

/// Null if none are declared.
arrow::Result<SchemaPtr> DeclaredColumns(const LookupSpec& lookup) {
  arrow::FieldVector fields;
  for (const std::string& declaration : lookup.columns) {
    ARROW_ASSIGN_OR_RAISE(const auto field, ParseColumn(declaration));
    fields.push_back(EscapeField(field));
  }
  return fields.empty() ? nullptr : arrow::schema(std::move(fields));
}

/// A decoder whose columns are fixed: `source`'s own, or else those that `sample` needs.
arrow::Result<std::shared_ptr<Decoder>> FixedDecoder(SourceSpec source,
                                                     std::span<const Records> sample,
                                                     const std::shared_ptr<Registry>& registry) {
  ARROW_ASSIGN_OR_RAISE(auto decoder, DecoderFor(source, registry));
  if (!decoder->grows()) return decoder;
  ARROW_ASSIGN_OR_RAISE(const auto columns, decoder->Propose(sample, decoder->columns()));
  if (columns->num_fields() == 0) {
    return ConfigFault("it has no good rows to infer columns from. Declare `columns`");
  }
  source.columns = Declarations(*columns, PayloadName);
  return DecoderFor(source, registry);
}

Status MissingColumn(const std::string& name, const std::vector<std::string>& known) {
  return Status::Invalid("it has no column ", Quoted(name), ".", DidYouMean(name, known));
}

struct Rows {
  SchemaPtr schema;
  arrow::RecordBatchVector batches;
};

/// `table`'s rows in exactly `columns`, or with null in its own.
arrow::Result<Rows> Fitted(const arrow::Table& table, const SchemaPtr& columns) {
  arrow::FieldVector own = table.schema()->fields();
  for (auto& field : own)
    field = EscapeField(arrow::field(field->name(), PlainType(field->type())));
  const SchemaPtr stored = arrow::schema(std::move(own));
  Rows rows{columns ? columns : stored};
  std::vector<int> indexes;
  for (const auto& field : rows.schema->fields()) {
    if (indexes.emplace_back(FindColumn(*stored, field->name())) >= 0) continue;
    return MissingColumn(field->name(), stored->field_names());
  }
  arrow::TableBatchReader reader(table);
  ARROW_ASSIGN_OR_RAISE(rows.batches, reader.ToRecordBatches());
  for (auto& batch : rows.batches) {
    arrow::ArrayVector arrays;
    for (const auto& field : rows.schema->fields()) {
      const auto values = batch->column(indexes[arrays.size()]);
      const auto fitted = Conform(values, field->type());
      if (!fitted.ok() || (!field->nullable() && values->null_count() > 0)) {
        return Status::Invalid("not every value of its ", SqlTypeName(*values->type()), " column ",
                               Quoted(field->name()), " fits ",
                               Declarations(arrow::Schema({field}), PayloadName)[0],
                               ". Change `columns`");
      }
      arrays.push_back(*fitted);
    }
    batch = arrow::RecordBatch::Make(rows.schema, batch->num_rows(), std::move(arrays));
  }
  return rows;
}

arrow::Result<Rows> Typed(const TextRows& text, const SchemaPtr& columns) {
  SourceSpec source;
  if (columns) source.columns = Declarations(*columns, PayloadName);
  for (int column = 0; columns && !text.header.empty() && column < columns->num_fields();
       ++column) {
    const std::string name(PayloadName(columns->field(column)->name()));
    if (!std::ranges::contains(text.header, Lower(name), Lower))
      return MissingColumn(name, text.header);
  }
  // A CSV file's columns keep their order, and one with no values is text.
  if (!columns && !text.header.empty()) {
    ARROW_ASSIGN_OR_RAISE(const auto inferring, DecoderFor(source));
    ARROW_ASSIGN_OR_RAISE(const auto found, inferring->Propose(text.records, inferring->columns()));
    arrow::FieldVector fields;
    for (const std::string& name : text.header) {
      const auto field = found->GetFieldByName(PayloadColumn(name));
      fields.push_back(field ? field : arrow::field(PayloadColumn(name), arrow::utf8()));
    }
    source.columns = Declarations(arrow::Schema(fields), PayloadName);
  }
  ARROW_ASSIGN_OR_RAISE(const auto decoder, FixedDecoder(source, text.records, nullptr));
  Rows rows{decoder->columns()};
  for (const Records& records : text.records) {
    ARROW_ASSIGN_OR_RAISE(const auto decoded,
                          decoder->Decode(records, rows.schema, Growth::kSettled));
    if (!decoded.faults.empty()) {
      const Faults::Fault& fault = *decoded.faults.begin();
      const std::string& detail = decoded.faults.detail(fault);
      // Its remedies are keys of a source.
      return Status::Invalid(text.unit, " ", records[fault.index].offset, ": ",
                             detail.substr(0, detail.find(". ")),
                             ". Mend the value, or give its column another type in `columns`");
    }
    rows.batches.push_back(decoded.rows);
  }
  return rows;
}

/// Fills one table.
class Loader {
 public:
  explicit Loader(LookupSpec lookup) : lookup_(std::move(lookup)) {}
  virtual ~Loader() = default;

  /// Brings the table up to date, and the first time makes it.
  virtual Status Load() = 0;
  /// What to do between loads, until `time`.
  virtual Status Follow(std::chrono::steady_clock::time_point /*time*/,
                        const std::stop_token& /*stop*/) {
    return Status::OK();
  }

  LookupTable* table() { return table_.get(); }

  void KeepLoading(const std::stop_token& stop) {
    std::string failure;
    const auto report = [&](const Status& status) {
      if (status.message() == failure) return;
      failure = status.message();
      Log(status.ok() ? LogLevel::kInfo : LogLevel::kWarning,
          status.ok()
              ? Name() + " is up to date again"
              : fmt::format("{} could not be reloaded, so its last good copy stays in use: {}",
                            Name(), failure));
    };
    std::mutex mutex;
    std::unique_lock lock(mutex);
    while (true) {
      const auto next = std::chrono::steady_clock::now() + Interval();
      if (const Status status = Catching([&] { return Follow(next, stop); }); !status.ok()) {
        report(status);
      }
      std::condition_variable_any().wait_until(lock, stop, next, [] { return false; });
      if (stop.stop_requested()) return;
      report(Catching([&] { return Load(); }));
    }
  }

 protected:
  virtual std::chrono::milliseconds Interval() const {
    return lookup_.reload_every.value_or(kDefaultReload);
  }

  std::string Name() const { return "look-up " + Quoted(lookup_.name); }

  /// Those of the first load stay.
  arrow::Result<SchemaPtr> Columns() const {
    return table_ ? table_->schema() : DeclaredColumns(lookup_);
  }

  Status Replace(const Rows& rows) {
    if (!table_) table_ = std::make_unique<LookupTable>(rows.schema);
    return table_->Replace(rows.batches);
  }

  const LookupSpec lookup_;
  std::unique_ptr<LookupTable> table_;
};

class FileLoader final : public Loader {
 public:
  using Loader::Loader;

  Status Load() override {
    const auto rows = Read();
    return At(Printable(lookup_.file), rows.ok() ? Replace(*rows) : rows.status());
  }

 private:
  arrow::Result<Rows> Read() const {
    if (std::error_code error; !std::filesystem::is_regular_file(lookup_.file, error)) {
      return Status::Invalid(
          "there is no such file. A path starts from the pipeline file's folder");
    }
    ARROW_ASSIGN_OR_RAISE(const SchemaPtr columns, Columns());
    const std::string format = FileFormat(lookup_);
    if (format == "parquet") {
      ARROW_ASSIGN_OR_RAISE(const auto table, ReadParquetFile(lookup_.file));
      return Fitted(*table, columns);
    }
    ARROW_ASSIGN_OR_RAISE(const TextRows text, format == "csv"
                                                   ? ReadCsvFile(lookup_.file, columns.get())
                                                   : ReadJsonFile(lookup_.file));
    return Typed(text, columns);
  }
};

class LakeLoader final : public Loader {
 public:
  LakeLoader(LookupSpec lookup, LakeOptions options)
      : Loader(std::move(lookup)), options_(std::move(options)) {}

  Status Load() override {
    if (!lake_) {
      ARROW_ASSIGN_OR_RAISE(lake_, Lake::OpenIfExists(options_));
      if (!lake_) return ConfigFault("the lake does not exist. Create it, with this table, first");
    }
    ARROW_ASSIGN_OR_RAISE(const Lake::Sample all, lake_->Head(lookup_.table, INT64_MAX));
    if (all.rows->num_columns() == 0) {
      return ConfigFault(fmt::format("the lake has no table {}. `tailrace lake show` lists them",
                                     Quoted(lookup_.table)));
    }
    ARROW_ASSIGN_OR_RAISE(const SchemaPtr columns, Columns());
    const auto rows = Fitted(*all.rows, columns);
    return At("table " + Quoted(lookup_.table), rows.ok() ? Replace(*rows) : rows.status());
  }

 private:
  const LakeOptions options_;
  std::shared_ptr<Lake> lake_;
};

class TopicLoader final : public Loader {
 public:
  TopicLoader(LookupSpec lookup, const PipelineSpec& spec, std::shared_ptr<Registry> registry)
      : Loader(std::move(lookup)),
        client_(spec.kafka),
        group_(spec.name),
        registry_(std::move(registry)) {}

  Status Load() override {
    if (!cluster_) {
      ARROW_ASSIGN_OR_RAISE(cluster_, MakeCluster(client_));
    }
    ARROW_ASSIGN_OR_RAISE(const auto topics, cluster_->DescribeTopics({lookup_.topic}));
    if (topics.empty()) {
      return ConfigFault(fmt::format("topic {} does not exist. Create it", Quoted(lookup_.topic)));
    }
    if (table_ && topics.begin()->second.id != topic_id_) {
      return ConfigFault("its topic has been deleted and made again. Restart the pipeline");
    }
    topic_id_ = topics.begin()->second.id;
    const std::vector<TopicPartition> partitions = PartitionsOf(topics);
    if (follower_ && partitions.size() == positions_.size()) return Status::OK();

    ARROW_ASSIGN_OR_RAISE(const Offsets starts, cluster_->OffsetsAt(partitions, kEarliestTime));
    for (const auto& [origin, start] : starts)
      positions_[origin] = std::max(positions_[origin], start);
    ARROW_ASSIGN_OR_RAISE(Offsets ends, cluster_->OffsetsAt(partitions, kLatestTime));
    if (!table_) ARROW_RETURN_NOT_OK(ReadTo(ends));
    for (auto& [origin, end] : ends) end = TopicReader::kNoEnd;
    ARROW_ASSIGN_OR_RAISE(follower_,
                          TopicReader::Open(client_, *cluster_, group_, positions_, ends));
    return Status::OK();
  }

  Status Follow(std::chrono::steady_clock::time_point time, const std::stop_token& stop) override {
    while (follower_ && !stop.stop_requested() && std::chrono::steady_clock::now() < time) {
      const auto batches = follower_->Next();
      const Status status = batches.ok() ? Apply(*batches) : batches.status();
      if (status.ok()) continue;
      follower_.reset();
      return status;
    }
    return Status::OK();
  }

 private:
  /// How soon new partitions are seen, and an outage is tried again.
  std::chrono::milliseconds Interval() const override { return std::chrono::seconds(5); }

  Status ReadTo(const Offsets& ends) {
    ARROW_ASSIGN_OR_RAISE(auto reader,
                          TopicReader::Open(client_, *cluster_, group_, positions_, ends));
    std::vector<Records> batches;
    for (int64_t bytes = 0; !reader.done() && bytes < kSampleBytes;) {
      ARROW_ASSIGN_OR_RAISE(const auto more, reader.Next());
      for (const Records& records : more) bytes += batches.emplace_back(records).bytes();
    }
    SourceSpec source{
        .columns = lookup_.columns, .schema = lookup_.schema, .message = lookup_.message};
    if (!lookup_.format.empty()) ARROW_RETURN_NOT_OK(Parse(lookup_.format, source.format));
    ARROW_ASSIGN_OR_RAISE(decoder_, FixedDecoder(source, batches, registry_));
    arrow::FieldVector fields = decoder_->columns()->fields();
    fields.push_back(MetadataFields()[0]);
    table_ = std::make_unique<LookupTable>(arrow::schema(std::move(fields)));
    ARROW_RETURN_NOT_OK(Apply(batches));
    while (!reader.done()) {
      ARROW_ASSIGN_OR_RAISE(batches, reader.Next());
      ARROW_RETURN_NOT_OK(Apply(batches));
    }
    return Status::OK();
  }

  Status Apply(const std::vector<Records>& batches) {
    for (const Records& records : batches) {
      SchemaPtr columns = decoder_->columns();
      ARROW_RETURN_NOT_OK(
          DecodeGrowing(*decoder_, records, columns, std::bind_front(&TopicLoader::Update, this)));
      positions_[records.origin()] = records[records.size() - 1].offset + 1;
    }
    return Status::OK();
  }

  Status Update(const Records& records, const Decoded& decoded) {
    for (const Faults::Fault& fault : decoded.faults) {
      PassOver(records, fault.index, decoded.faults.detail(fault));
    }
    std::vector<std::optional<int32_t>> row_of_record(records.size());
    for (int32_t row = 0; row < std::ssize(decoded.record_of_row); ++row) {
      row_of_record[decoded.record_of_row[row]] = row;
    }
    std::vector<LookupTable::Change> changes;
    std::vector<int64_t> changed_by;
    for (int64_t index = 0; index < records.size(); ++index) {
      const RecordView record = records[index];
      if (!record.key) {
        PassOver(records, index, "it has no key");
      } else if (row_of_record[index] || !record.value) {
        changes.push_back({*record.key, row_of_record[index]});
        changed_by.push_back(index);
      }
    }
    arrow::ArrayDataVector columns = decoded.rows->column_data();
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(),
                          TakeRows(records.columns().keys->data(), decoded.record_of_row));
    const auto rows = arrow::RecordBatch::Make(table_->schema(), decoded.rows->num_rows(), columns);
    if (table_->Update(rows, changes).ok()) return Status::OK();
    // A join's key cannot be computed for some row.
    for (size_t change = 0; change < changes.size(); ++change) {
      const Status status = table_->Update(rows, {&changes[change], 1});
      if (!status.ok()) PassOver(records, changed_by[change], status.message());
    }
    return Status::OK();
  }

  void PassOver(const Records& records, int64_t index, std::string_view why) {
    // A whole topic can be bad, so ever fewer are shown.
    ++bad_records_;
    if (bad_records_ > 10 && !std::has_single_bit(bad_records_)) return;
    Log(LogLevel::kWarning,
        fmt::format("{}: {} offset {} is passed over, so its key keeps the value that it had ({} "
                    "so far): {}",
                    Name(), records.origin().ToString(), records[index].offset, bad_records_, why));
  }

  const ClientOptions client_;
  const std::string group_;
  const std::shared_ptr<Registry> registry_;
  std::unique_ptr<Cluster> cluster_;
  std::string topic_id_;
  std::shared_ptr<Decoder> decoder_;
  Offsets positions_;
  std::optional<TopicReader> follower_;
  uint64_t bad_records_ = 0;
};

void CheckLookup(const PipelineSpec& spec, const LookupSpec& lookup, Problems& problems) {
  const auto key = [&](const char* name) { return KeyPath{"lookup", lookup.name, name}; };
  const int places = !lookup.file.empty() + !lookup.table.empty() + !lookup.topic.empty();
  if (places != 1 && !problems.Concern({"lookup", lookup.name})) {
    problems.Add({"lookup", lookup.name},
                 "a look-up reads one place. Give one of file = \"...\", "
                 "table = \"...\" and topic = \"...\"");
  }
  for (size_t index = 0; index < lookup.columns.size(); ++index) {
    problems.Check({"lookup", lookup.name, "columns", std::to_string(index + 1)},
                   ParseColumn(lookup.columns[index]).status());
  }
  if (places != 1) return;
  const auto refuse = [&](const char* name, bool given, std::string_view why) {
    if (given) problems.Add(key(name), fmt::format("{}. Remove it", why));
  };
  refuse("schema", !lookup.schema.empty() && lookup.topic.empty(), "this is for a topic");
  refuse("message", !lookup.message.empty() && lookup.schema.empty(), "this needs a `schema`");
  refuse("format", !lookup.format.empty() && !lookup.table.empty(), "a table has no format");
  refuse("reload_every", lookup.reload_every && !lookup.topic.empty(),
         "a topic is followed all the time");
  if (!lookup.table.empty() && !spec.lake && !problems.Concern({"lake"})) {
    problems.Add(key("table"), "a table needs a lake. Add [lake] with `catalog`");
  } else if (!lookup.topic.empty()) {
    problems.Check(key("topic"), CheckTopicName(lookup.topic));
    Format format = Format::kJson;
    if (!lookup.format.empty()) problems.Check(key("format"), Parse(lookup.format, format));
    if (format == Format::kArrow) {
      problems.Add(key("format"), "a key has one row, but an Arrow record holds many. Use another");
    } else if (!lookup.schema.empty() && !SchemaFormatOf(format)) {
      refuse("schema", true, "this format has none");
    }
  } else if (const std::string format = FileFormat(lookup);
             !lookup.file.empty() && format != "csv" && format != "json" && format != "parquet") {
    problems.Add(key(lookup.format.empty() ? "file" : "format"),
                 "a look-up file is CSV, JSON or Parquet. Set format = \"csv\", \"json\" or "
                 "\"parquet\"");
  }
}

}  // namespace

void CheckLookups(const PipelineSpec& spec, Problems& problems) {
  for (const LookupSpec& lookup : spec.lookups) {
    CheckLookup(spec, lookup, problems);
    for (const SinkSpec& sink : spec.sinks) {
      if (Lower(sink.from) != Lower(lookup.name)) continue;
      problems.Add({"sink", sink.name, "from"},
                   "a look-up table is no stream. Join it to one in a view, and read that");
    }
  }
}

arrow::Result<Lookups> LoadLookups(const PipelineSpec& spec,
                                   const std::shared_ptr<Registry>& registry, Problems& problems) {
  struct Loading {
    std::unique_ptr<Loader> loader;
    std::jthread thread;
  };
  Lookups lookups;
  for (const LookupSpec& lookup : spec.lookups) {
    if (problems.Concern({"lookup", lookup.name})) continue;
    const auto loading = std::make_shared<Loading>();
    if (!lookup.file.empty()) {
      loading->loader = std::make_unique<FileLoader>(lookup);
    } else if (!lookup.table.empty() && spec.lake && !problems.Concern({"lake"})) {
      loading->loader = std::make_unique<LakeLoader>(lookup, *spec.lake);
    } else if (!lookup.topic.empty() && !problems.Concern({"kafka"})) {
      loading->loader = std::make_unique<TopicLoader>(lookup, spec, registry);
    } else {
      continue;
    }
    const Status loaded = loading->loader->Load();
    if (FailureOf(loaded) == Failure::kRetryable)
      return At("look-up " + Quoted(lookup.name), loaded);
    const char* place = !lookup.file.empty() ? "file" : lookup.table.empty() ? "topic" : "table";
    if (!problems.Check({"lookup", lookup.name, place}, loaded)) continue;
    loading->thread = std::jthread(std::bind_front(&Loader::KeepLoading, loading->loader.get()));
    lookups[Lower(lookup.name)] = {loading, loading->loader->table()};
  }
  return lookups;
}

}  // namespace tailrace
