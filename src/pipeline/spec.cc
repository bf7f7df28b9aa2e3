#include "tailrace/pipeline/spec.h"

#include <algorithm>
#include <filesystem>
#include <regex>
#include <set>

#include <fmt/format.h>

#include "base/storage.h"
#include "base/text.h"
#include "lake/location.h"
#include "pipeline/codecs.h"
#include "pipeline/connect/connector.h"
#include "pipeline/lookups.h"
#include "pipeline/stages.h"
#include "pipeline/words.h"
#include "record/types.h"

namespace tailrace {
namespace {

constexpr int64_t kMostColumns = 100'000;
/// With the ten seconds that a commit is given, this stays under brokers' default cap of 15
/// minutes.
constexpr std::chrono::minutes kLongestTransaction{14};

arrow::Status CheckPattern(const std::string& pattern) {
  constexpr size_t kMaxBytes = 2000;  // std::regex recurses on its pattern.
  if (pattern.size() > kMaxBytes) {
    return arrow::Status::Invalid("a pattern has at most ", kMaxBytes, " bytes. Use `topics`");
  }
  try {
    std::regex().assign(pattern);
  } catch (const std::regex_error& error) {
    return arrow::Status::Invalid(Quoted(pattern), " is not a regular expression: ", error.what(),
                                  ". Write one such as 'orders-.*'");
  }
  return arrow::Status::OK();
}

class SpecChecker {
 public:
  SpecChecker(const PipelineSpec& spec, Problems& problems) : spec_(spec), problems_(problems) {}

  void Check() {
    CheckTop();
    CheckKafka();
    if (spec_.lake) CheckLake(*spec_.lake);
    for (const SourceSpec& source : spec_.sources) CheckSource(source);
    for (const LookupSpec& lookup : spec_.lookups) AddRelation("lookup", lookup.name);
    CheckLookups(spec_, problems_);
    for (const ViewSpec& view : spec_.views) {
      AddRelation("view", view.name);
      if (view.sql.empty() && !view.code)
        Missing({"view", view.name}, "sql", "Add sql = \"SELECT ...\"");
    }
    for (const SinkSpec& sink : spec_.sinks) CheckSink(sink);
  }

 private:
  /// A misspelt key has been reported already, and is the likely cause.
  void Missing(KeyPath section, const std::string& key, std::string_view remedy) {
    const bool misspelt = std::ranges::any_of(problems_.all(), [&](const auto& problem) {
      return problem.key.size() == section.size() + 1 &&
             std::ranges::equal(section, std::span(problem.key).first(section.size())) &&
             Nearest(problem.key.back(), {&key, 1});
    });
    section.push_back(key);
    if (!misspelt) problems_.Add(section, fmt::format("this is missing. {}", remedy));
  }

  void CheckTop() {
    if (spec_.connector) return;  // Its name is only a group's, and it sets none of the rest.
    if (spec_.name.empty()) {
      Missing({}, "name", "Add name = \"...\" at the top; it names the pipeline's consumer group");
    } else if (!CheckTopicName(ReplaceAll(spec_.name, kLakePlaceholder, "01234567") + "-positions")
                    .ok()) {
      problems_.Add({"name"}, fmt::format("the name {} cannot name topics. Use up to 239 letters, "
                                          "digits, dots, dashes and underscores",
                                          Quoted(spec_.name)));
    } else if (spec_.name.contains(kLakePlaceholder) && !spec_.lake) {
      problems_.Add({"name"}, "{lake} stands for a lake's id. Add a [lake], or remove it");
    }
    if (spec_.commit_rows && (spec_.commit_rows < 1 || !spec_.lake)) {
      problems_.Add({"commit_rows"},
                    "this is a number of rows, from 1, for a pipeline with a [lake]");
    }
    if (spec_.max_bad_in_a_row < 0 && spec_.max_bad_in_a_row) {
      problems_.Add({"max_bad_in_a_row"}, "this cannot be negative. Use 0 for no limit");
    }
    if (WritesTopics(spec_)) {
      if (spec_.commit_every > kLongestTransaction) {
        problems_.Add({"commit_every"},
                      fmt::format("Kafka ends a transaction that lasts so long. Use at most \"{}\"",
                                  Spell(kLongestTransaction)));
      }
      if (!spec_.rejects_to.empty()) {
        problems_.Check({"rejects_to"}, CheckTopicName(spec_.rejects_to));
      }
    }
    if (spec_.sources.empty()) Missing({}, "source", "Add a [source.NAME] with a topic");
    if (spec_.sinks.empty()) Missing({}, "sink", "Add a [sink.NAME] with a table or a topic");
  }

  void CheckKafka() {
    if (spec_.kafka.brokers.empty()) {
      Missing({"kafka"}, "brokers", "Add brokers = \"host:9092\" under [kafka]");
    }
    problems_.Check({"kafka", "brokers"}, CheckBrokers(spec_.kafka.brokers));
    for (const auto& [name, value] : spec_.kafka.properties) {
      problems_.Check({"kafka", "client", name}, CheckClientProperty(name, value));
    }
    if (!spec_.kafka.registry.empty()) {
      problems_.Check({"kafka", "registry"}, CheckRegistryUrl(spec_.kafka.registry));
    } else if (!spec_.kafka.registry_client.empty()) {
      Missing({"kafka"}, "registry", "Add the URL that registry_client is for");
    }
    for (const auto& [name, value] : spec_.kafka.registry_client) {
      problems_.Check({"kafka", "registry_client", name}, CheckRegistryProperty(name, value));
    }
    if (!problems_.Concern({"kafka"})) {
      problems_.Check({"kafka", "registry_client"}, RegistryFor(spec_.kafka).status());
    }
  }

  void CheckLake(const LakeOptions& lake) {
    if (lake.catalog.empty()) {
      return Missing({"lake"}, "catalog", "Add catalog = \"sqlite:lake/catalog.sqlite\"");
    }
    for (const auto& [name, value] : lake.s3) {
      problems_.Check({"lake", "s3", name}, CheckS3Setting(name, value));
    }
    if (problems_.Check({"lake", "catalog"}, Lake::Check({lake.catalog}))) {
      problems_.Check({"lake", "data"}, Lake::Check({lake.catalog, lake.data}));
    }
  }

  void AddRelation(const std::string& kind, const std::string& name) {
    if (name.empty()) problems_.Add({kind, name}, "the name is empty. Give one");
    if (!folded_relations_.insert(Lower(name)).second) {
      problems_.Add({kind, name}, fmt::format("another source or view is named {}, apart perhaps "
                                              "from letter case. Rename one",
                                              Quoted(name)));
    }
    relations_.push_back(name);
  }

  /// Refuses each key that is given.
  void Refuse(const KeyPath& section, std::initializer_list<std::pair<const char*, bool>> keys,
              std::string_view why) {
    for (const auto& [key, given] : keys) {
      if (given) problems_.Add({section[0], section[1], key}, fmt::format("{}. Remove it", why));
    }
  }

  void CheckSource(const SourceSpec& source) {
    const KeyPath section = {"source", source.name};
    AddRelation("source", source.name);
    if (source.topics.empty() && source.topic_pattern.empty() &&
        !problems_.Concern({"source", source.name, "topic_pattern"})) {
      Missing(section, "topic", "Add topic = \"...\", topics = [...] or topic_pattern = \"...\"");
    }
    Refuse(section, {{"topic_pattern", !source.topics.empty() && !source.topic_pattern.empty()}},
           "a source has topics or a pattern, not both");
    KeyPath topics = {"source", source.name, "topics"};
    if (!problems_.HasLine(topics)) topics.back() = "topic";
    std::set<std::string> seen;
    for (const std::string& topic : source.topics) {
      problems_.Check(topics, CheckTopicName(topic));
      if (!seen.insert(topic).second) {
        problems_.Add(topics, fmt::format("topic {} is named twice. Remove one", Quoted(topic)));
      }
      if (std::ranges::contains(InternalTopics(spec_), topic)) {
        problems_.Add(topics, fmt::format("the pipeline keeps topic {} for its own use. Read it "
                                          "from a pipeline of another name",
                                          Quoted(topic)));
      }
    }
    problems_.Check({"source", source.name, "topic_pattern"}, CheckPattern(source.topic_pattern));
    if (!source.connect.empty()) connect::CheckSource(source, problems_);
    CheckDecoding(source);
    CheckSchemaKeys(section, source.format, source.schema, source.framing);
    Refuse(section,
           {{"message", !source.message.empty() &&
                            (source.schema.empty() || source.format != Format::kProtobuf)}},
           "this chooses a message in a Protobuf `schema`");
    Refuse(section, {{"framing", source.framing && source.framing != Framing::kNone}},
           "a source reads every framing by itself");
    Refuse(section,
           {{"schema",
             !source.schema.empty() && source.format == Format::kJson && !source.columns.empty()}},
           "`columns` declares the columns already");
  }

  /// What sources and sinks have in common.
  void CheckSchemaKeys(const KeyPath& section, Format format, const std::string& schema,
                       std::optional<Framing> framing) {
    const std::string extension = Lower(std::filesystem::path(schema).extension().string());
    const Format implied = extension == ".avsc"    ? Format::kAvro
                           : extension == ".proto" ? Format::kProtobuf
                                                   : format;
    if (implied != format) {
      problems_.Add(
          {section[0], section[1], "schema"},
          fmt::format("this is a schema for the format {0}. Set format = \"{0}\"", Spell(implied)));
    } else if (!SchemaFormatOf(format)) {
      Refuse(section, {{"schema", !schema.empty()}},
             fmt::format("this does not apply to the format {}", Spell(format)));
    } else if (NeedsSchema(format) && schema.empty() && !problems_.Concern(section) &&
               (!HasRegistry() || framing == Framing::kNone)) {
      problems_.Add(
          {section[0], section[1], "format"},
          fmt::format(
              "the format {} needs a schema. Give {}`schema` with a file's path", Spell(format),
              framing ? "" : "a registry's URL (`registry` under [kafka], or --registry), or "));
    }
  }

  bool HasRegistry() const {
    return !spec_.kafka.registry.empty() || problems_.Concern({"kafka", "registry"});
  }

  void CheckDecoding(const SourceSpec& source) {
    const KeyPath section = {"source", source.name};
    for (const auto& [key, list] :
         {std::pair{"columns", &source.columns}, {"column_types", &source.column_types}}) {
      for (size_t index = 0; index < list->size(); ++index) {
        problems_.Check({"source", source.name, key, std::to_string(index + 1)},
                        ParseColumn((*list)[index]).status());
      }
    }
    if (source.max_columns && (source.max_columns < 1 || source.max_columns > kMostColumns)) {
      problems_.Add({"source", source.name, "max_columns"},
                    fmt::format("this is out of range. Use 1 to {}", kMostColumns));
    }
    const std::string not_for_format =
        fmt::format("this does not apply to the format {}", Spell(source.format));
    if (!SchemaFormatOf(source.format)) {
      Refuse(section,
             {{"on_mismatch", source.on_mismatch.has_value()},
              {"on_unknown_field", source.on_unknown_field.has_value()}},
             not_for_format);
    }
    if (source.format != Format::kJson) {
      const bool has_events =
          source.format == Format::kAvro && source.envelope == Envelope::kDebezium;
      Refuse(section,
             {{"time_unit", source.time_unit && source.time.empty()},
              {"envelope", source.envelope && !has_events}},
             not_for_format);
    }
    const bool has_fields = source.format != Format::kText && source.format != Format::kBytes;
    Refuse(section, {{"columns", !has_fields && !source.columns.empty()}}, not_for_format);
    if (!has_fields || !source.columns.empty() || !source.schema.empty()) {
      Refuse(section,
             {{"column_types", !source.column_types.empty()},
              {"max_columns", source.max_columns.has_value()}},
             has_fields ? fmt::format("this is for inferred columns, but `{}` declares them all",
                                      source.columns.empty() ? "schema" : "columns")
                        : not_for_format);
    } else if (!problems_.Concern({"source", source.name, "columns"})) {
      Refuse(section, {{"on_unknown_field", source.on_unknown_field.has_value()}},
             "without `columns`, every field becomes a column");
    }
  }

  void CheckSink(const SinkSpec& sink) {
    const KeyPath section = {"sink", sink.name};
    if (sink.from.empty()) {
      Missing(section, "from", "Add from = \"...\" with the name of a source or a view");
    } else if (!folded_relations_.contains(Lower(sink.from)) && !spec_.sources.empty()) {
      problems_.Add({"sink", sink.name, "from"},
                    fmt::format("no source or view is named {}.{}", Quoted(sink.from),
                                DidYouMean(sink.from, relations_)));
    }
    if (!sink.table.empty() && !sink.topic.empty()) {
      problems_.Add(section, "a sink has a table or a topic, not both. Make two sinks");
    } else if (!sink.table.empty()) {
      CheckTableSink(sink);
    } else if (!sink.topic.empty()) {
      CheckTopicSink(sink);
    } else if (!problems_.Concern(section)) {
      problems_.Add(section, "this sink goes nowhere. Add table = \"...\" or topic = \"...\"");
    }
  }

  void CheckTableSink(const SinkSpec& sink) {
    problems_.Check({"sink", sink.name, "partition_by"},
                    Lake::CheckPartitioning(sink.partition_by));
    if (!spec_.lake && !problems_.Concern({"lake"})) {
      problems_.Add({"sink", sink.name, "table"},
                    "a table needs a lake. Add [lake] with `catalog` and `data`");
    }
    if (Lower(sink.table) == Lower(spec_.rejects_to)) {
      problems_.Add({"rejects_to"}, "a sink writes this table. Choose another");
    } else if (Lower(sink.table) == Lower(RejectsTable(spec_))) {
      problems_.Add({"sink", sink.name, "table"},
                    fmt::format("table {} takes dead letters. Choose another, or set rejects_to",
                                Quoted(sink.table)));
    }
    if (std::regex_replace(sink.table, std::regex(R"(\{(topic|[1-9])\})"), "").contains('{')) {
      problems_.Add({"sink", sink.name, "table"},
                    "braces in a table's name stand for a topic. Use {topic}, or {1} to {9}");
    }
    Refuse({"sink", sink.name},
           {{"format", sink.format.has_value()},
            {"compression", sink.compression.has_value()},
            {"key_format", sink.key_format.has_value()},
            {"delivery", sink.delivery.has_value()},
            {"schema", !sink.schema.empty()},
            {"message", !sink.message.empty()},
            {"subject", !sink.subject.empty()},
            {"registration", sink.registration.has_value()},
            {"framing", sink.framing.has_value()}},
           "this is for a sink with a topic");
  }

  void CheckTopicSink(const SinkSpec& sink) {
    const KeyPath section = {"sink", sink.name};
    problems_.Check({"sink", sink.name, "topic"}, CheckTopicName(sink.topic));
    if (sink.topic == spec_.rejects_to) {
      problems_.Add({"rejects_to"}, "a sink writes this topic. Choose another");
    } else if (std::ranges::contains(InternalTopics(spec_), sink.topic)) {
      problems_.Add({"sink", sink.name, "topic"},
                    "the pipeline keeps this topic for its own use. Choose another");
    }
    Refuse(section,
           {{"metadata", sink.metadata},
            {"nested", sink.nested.has_value()},
            {"partition_by", !sink.partition_by.empty()}},
           "this is for a sink with a table");
    if (sink.key.empty() && !problems_.Concern({"sink", sink.name, "key"})) {
      // A view's rows may be keyed by their group, which only planning tells.
      Refuse(section, {{"key_format", sink.key_format && spec_.views.empty()}},
             "without `key`, records keep the input's key as it is");
    } else if (sink.key.size() > 1 && sink.key_format == KeyFormat::kText) {
      problems_.Add({"sink", sink.name, "key_format"},
                    "a text key is one column. Use key_format = \"json\" for several");
    }
    CheckEncoding(sink);
  }

  void CheckEncoding(const SinkSpec& sink) {
    const KeyPath section = {"sink", sink.name};
    const Format format = sink.format.value_or(Format::kJson);
    CheckSchemaKeys(section, format, sink.schema, sink.framing);
    const bool frames = HasRegistry() && sink.framing != Framing::kNone;
    const bool frames_values = frames && HasSchema(sink);
    const bool frames_keys = frames && sink.key_format >= KeyFormat::kAvro;
    Refuse(
        section,
        {{"message", !sink.message.empty() && (!HasSchema(sink) || (!sink.schema.empty() &&
                                                                    format != Format::kProtobuf))}},
        "this chooses a Protobuf message, or names a derived schema");
    Refuse(section,
           {{"subject", !sink.subject.empty() && !frames_values},
            {"registration", sink.registration && !frames_values && !frames_keys},
            {"framing",
             sink.framing && sink.framing != Framing::kNone && !frames_values && !frames_keys}},
           "this needs a `registry` under [kafka], and records that are framed with a schema's id");
    Refuse(section,
           {{"schema", !sink.schema.empty() && sink.registration == Registration::kUseLatest}},
           "use_latest writes with the registry's schema");
    const bool in_header =
        sink.framing == Framing::kIdHeader || sink.framing == Framing::kGuidHeader;
    Refuse(section,
           {{"compression", in_header && frames_values && sink.compression == Compression::kGzip}},
           "a value whose frame is in a header cannot be compressed by itself");
    if (ReplaceAll(ReplaceAll(sink.subject, "{topic}", ""), "{record}", "").contains('{')) {
      problems_.Add({"sink", sink.name, "subject"},
                    "braces stand for a name. Use {topic} or {record}");
    }
  }

  const PipelineSpec& spec_;
  Problems& problems_;
  std::vector<std::string> relations_;
  std::set<std::string> folded_relations_;
};

}  // namespace

void CheckSpec(const PipelineSpec& spec, Problems& problems) {
  SpecChecker(spec, problems).Check();
}

LakeOptions WithAbsolutePaths(LakeOptions lake, const std::string& folder) {
  const auto absolute = [&](const std::string& path) {
    return (std::filesystem::current_path() / folder / path).string();
  };
  if (const auto start = lake::CatalogPathStart(lake.catalog); start && !IsRemote(lake.catalog)) {
    lake.catalog = lake.catalog.substr(0, *start) + absolute(lake.catalog.substr(*start));
  }
  if (!lake.data.empty() && !IsRemote(lake.data)) lake.data = absolute(lake.data);
  return lake;
}

std::string ResolveName(std::string name, const Lake* lake) {
  return lake ? ReplaceAll(std::move(name), kLakePlaceholder, lake->id().substr(0, 8)) : name;
}

}  // namespace tailrace
