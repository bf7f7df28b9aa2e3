#include "pipeline/connect/compile.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/storage.h"
#include "base/text.h"
#include "pipeline/connect/config_text.h"
#include "pipeline/connect/confine_lake.h"
#include "pipeline/connect/connector.h"
#include "pipeline/connect/java_client.h"
#include "pipeline/words.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace::connect {
namespace {

constexpr size_t kMaxTopics = 1000;
constexpr const char* kCatalog = "ducklake.catalog_uri";
constexpr const char* kDataPath = "ducklake.data_path";
constexpr const char* kTableMap = "topic2table.map";
constexpr const char* kDeadLetterTopic = "errors.deadletterqueue.topic.name";

constexpr std::pair<const char*, const char*> kMootKeys[] = {
    {"tasks.max", "each process is one task that uses every core; start more processes for more"},
    {"tasks.max.enforce", "each process is one task"},
    {"file.size.bytes", "the lake's option target_file_size decides how large files grow"},
    {"data.inlining.row.limit", "rows always go to Parquet files, and small ones are merged later"},
    {"duckdb.threads", "DuckDB does not write the files; --threads sets the number of threads"},
    {"parallel.partition.flush", "all partitions are decoded in parallel and share one commit"},
    {"ducklake.max_retry_count", "a commit is retried until it succeeds"},
    {"spill.enabled", "rows are written to Parquet as they come, so nothing needs to spill"},
    {"spill.directory", "rows are written to Parquet as they come, so nothing needs to spill"},
    {"errors.retry.timeout", "an outage is waited out, however long it lasts"},
    {"errors.retry.delay.max.ms", "an outage is waited out, however long it lasts"},
    {"errors.log.enable", "the first few bad records of each kind are always logged"},
    {"errors.log.include.messages", "a bad record is logged by its position, never by its content"},
    {"config.action.reload", "providers are read whenever the connector starts"},
    {"header.converter", "headers are not stored, so they are not converted"},
    {"connector.plugin.version", "there is one version, built in"}};

/// Splits at the commas that are not inside brackets, as in `bucket(8, id),day(at)`.
std::vector<std::string> SplitExpressions(std::string text) {
  int depth = 0;
  for (char& letter : text) {
    depth += letter == '(' ? 1 : letter == ')' ? -1 : 0;
    if (letter == ',' && depth == 0) letter = '\0';
  }
  return SplitList(text, '\0');
}

bool IsTableName(const std::string& name) {
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
         name[0] != '-' && CheckTopicName(name).ok() && !name.contains('.');
}

/// A message about a value that a provider gave must not quote any part of it.
std::string WithoutQuotations(std::string_view message) {
  const size_t first = message.find('"');
  if (first == std::string_view::npos) return std::string(message);
  return fmt::format("{}\"***{}", message.substr(0, first), message.substr(message.rfind('"')));
}

/// A connector that names no converter has the worker's, with the worker's settings for it.
Properties WithConverters(Properties config, const WorkerSettings& worker,
                          std::vector<Remark>& notes) {
  for (const std::string name : {"key.converter", "value.converter"}) {
    if (config.contains(name) || !worker.converters.contains(name)) continue;
    std::erase_if(config, [&](const auto& entry) {
      if (!entry.first.starts_with(name + ".")) return false;
      notes.emplace_back(
          entry.first,
          "as in Connect, the worker's converter keeps its own settings unless the config names " +
              name);
      return true;
    });
    for (const auto& entry : worker.converters) {
      if (entry.first.starts_with(name)) config.insert(entry);
    }
  }
  return config;
}

class Compiler {
 public:
  Compiler(const Properties& given, Settings config, const WorkerSettings& worker, Author author)
      : given_(given), config_(std::move(config)), worker_(worker), author_(author) {}

  PipelineSpec Compile() {
    ReadIdentity();
    ReadClient();
    ReadLake();
    ReadErrors();
    ReadConversion();
    ReadTableMap();
    ReadTables();
    AddSources();
    if (const auto interval_ms = config_.Number("flush.interval.ms", 1, INT32_MAX)) {
      // A file that stays uncommitted for an hour is given up.
      spec_.commit_every = std::chrono::milliseconds(std::min<int64_t>(*interval_ms, 30 * 60'000));
    }
    spec_.commit_rows = config_.Number("flush.size", 1);
    for (const auto& [key, why] : kMootKeys) config_.Note(key, why);
    config_.Under("header.converter.").TakeRest();
    RefuseTheRest();
    spec_.connector = connector_;
    return std::move(spec_);
  }

 private:
  bool Check(const std::string& key, const arrow::Status& status) const {
    if (!status.ok()) config_.Fault(key, status.message());
    return status.ok();
  }

  /// Null where the config may name any file.
  FileCheck FilesAllowed() const {
    if (author_ == Author::kOperator) return nullptr;
    return [this](const std::string& path) { return worker_.providers.CheckFile(path, author_); };
  }

  bool IsWorkers(const std::string& converter) const {
    return !given_.contains(converter) && worker_.converters.contains(converter);
  }

  void ReadIdentity() {
    constexpr size_t kMaxNameBytes = 200;
    const std::string type =
        config_.Required("connector.class", fmt::format("Give {}", kConnectorClass));
    if (!NamesClass(type, kConnectorClass)) {
      config_.Fault("connector.class",
                    fmt::format("the connector {} is not supported. There is only {}", Quoted(type),
                                kConnectorClass));
    }
    const std::string name = connector_->name =
        config_.Required("name", "It names the consumer group");
    if (name.size() > kMaxNameBytes || Printable(name) != name ||
        name.find_first_of("/{") != std::string::npos) {
      config_.Fault("name", "a name has at most 200 bytes, and no /, { or control character");
    }
    spec_.name = config_.Text("consumer.override.group.id", "connect-" + name);
  }

  ClientOptions Overridden(ClientOptions client, const Settings& java) const {
    using enum WorkerSettings::Overrides;
    for (const auto& [key, value] : given_) {
      if (!key.starts_with(java.prefix()) || worker_.overrides == kAll) continue;
      if (worker_.overrides == kNone ||
          !(key.ends_with(".security.protocol") || key.ends_with(".sasl.jaas.config") ||
            key.ends_with(".sasl.mechanism"))) {
        config_.Fault(key,
                      "the worker's connector.client.config.override.policy does not allow this");
      }
    }
    const std::string brokers = java.Text("bootstrap.servers", client.brokers);
    Check(java.prefix() + "bootstrap.servers", CheckBrokers(brokers));
    // A caller must not be able to send the worker's credentials to a server of its own.
    if (author_ == Author::kCaller && brokers != client.brokers) client.properties.clear();
    const bool had_kerberos = UsesKerberos(client.properties);
    client = {brokers, Overlay(client.properties, TranslateClient(java, FilesAllowed()))};
    if (author_ == Author::kCaller && !had_kerberos && UsesKerberos(client.properties)) {
      java.Fault("sasl.mechanism", std::string(kNoKerberos));
    }
    return client;
  }

  void ReadClient() {
    const Settings java = config_.Under("consumer.override.");
    static_cast<ClientOptions&>(spec_.kafka) = Overridden(worker_.consumer, java);
    connector_->offset_reset = ReadOffsetReset(java);
    if (connector_->offset_reset.empty()) connector_->offset_reset = worker_.offset_reset;
    for (const auto& [key, value] : config_.Under("admin.override.").Rest()) {
      config_.Note("admin.override." + key,
                   "the topic of dead letters is made with the producer's settings");
    }
  }

  void ReadLake() {
    LakeOptions& lake = spec_.lake.emplace();
    lake.catalog = config_.Required(kCatalog, "Give one such as postgres:dbname=lake host=db");
    lake.data = config_.Required(kDataPath, "Give one such as s3://bucket/lake/ or file:///lake/");
    const bool is_well_formed =
        Check(kCatalog, Lake::Check({lake.catalog})) && Check(kDataPath, Lake::Check(lake));
    if (is_well_formed && author_ == Author::kCaller) {
      const LakeFaults faults = ConfineLake(worker_, lake);
      Check(kCatalog, faults.catalog);
      Check(kDataPath, faults.data);
    }
    const bool is_s3 = Lower(lake.data).starts_with("s3");
    for (const std::string name : {"endpoint", "region", "url_style", "use_ssl", "access_key_id",
                                   "secret_access_key", "session_token"}) {
      const std::string value = config_.Text("s3." + name);
      if (!is_s3) {
        config_.Note("s3." + name, "the data path is not on S3");
      } else if (!value.empty()) {
        Check("s3." + name, CheckS3Setting(name, lake.s3[name] = value));
      }
    }
    if (config_.Text("s3.region").find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") !=
        std::string::npos) {
      config_.Fault("s3.region", "a region has only small letters, digits and dashes");
    }
    if (author_ == Author::kCaller && lake.s3.contains("endpoint")) {
      for (const char* key : {"s3.access_key_id", "s3.secret_access_key"}) {
        config_.Required(key, "The worker's own credentials are not sent to a posted endpoint");
      }
    }
  }

  void ReadErrors() {
    constexpr const char* kReplicas = "errors.deadletterqueue.topic.replication.factor";
    const bool tolerates = config_.Choice("errors.tolerance", {"none", "all"}) == 1;
    spec_.on_bad_record = tolerates ? BadRecordPolicy::kDeadLetter : BadRecordPolicy::kFail;
    spec_.max_bad_in_a_row = 0;
    const Settings java = config_.Under("producer.override.");
    ClientOptions producer = worker_.producer;
    // A connector with a cluster or a login of its own has them for its dead letters too.
    if (!java.Find("bootstrap.servers") && (spec_.kafka.brokers != worker_.consumer.brokers ||
                                            config_.Find("consumer.override.sasl.jaas.config") ||
                                            config_.Find("consumer.override.security.protocol"))) {
      producer = spec_.kafka;
    }
    const Connector::DeadLetters letters{
        config_.Text(kDeadLetterTopic),
        static_cast<int32_t>(config_.Number(kReplicas, -1, INT16_MAX).value_or(-1)),
        config_.Flag("errors.deadletterqueue.context.headers.enable").value_or(false),
        Overridden(producer, java)};
    if (letters.replicas == 0)
      config_.Fault(kReplicas, "use 1 or more, or -1 for the broker's default");
    if (letters.topic.empty() || !Check(kDeadLetterTopic, CheckTopicName(letters.topic))) return;
    if (tolerates) {
      connector_->dead_letters = letters;
    } else {
      config_.Note(kDeadLetterTopic,
                   "without errors.tolerance=all, a bad record stops the connector");
    }
  }

  void ReadRegistry(const std::string& name, const ConverterSpec& converter, const std::string& url,
                    const Properties& properties) {
    const std::string key = name + ".schema.registry.url";
    if (!converter.needs_registry()) return config_.Note(key, "this converter has no registry");
    config_.Required(key, "Give the registry's URL");
    if (!Check(key, CheckRegistryUrl(url))) return;
    if (!spec_.kafka.registry.empty() && spec_.kafka.registry != url) {
      config_.Fault(key,
                    "keys and values must share one registry. Keys are not stored, so "
                    "key.converter can be ByteArrayConverter");
    }
    const auto source = properties.find("basic.auth.credentials.source");
    if (author_ == Author::kCaller && !IsWorkers(name) && source != properties.end() &&
        Lower(source->second) == "sasl_inherit" &&
        !config_.Find("consumer.override.sasl.jaas.config")) {
      config_.Fault(
          key, "SASL_INHERIT would send the worker's credentials to a posted URL. Use USER_INFO");
    }
    spec_.kafka.registry = url;
    spec_.kafka.registry_client = properties;
  }

  void ReadConversion() {
    config_.Required("value.converter",
                     "Name its class here, such as org.apache.kafka.connect.json.JsonConverter, or "
                     "give the worker's properties with --worker");
    const std::array<std::string, 2> names = {"key.converter", "value.converter"};
    std::array<std::string, 2> urls;
    std::array<Properties, 2> clients;
    for (const int part : {0, 1}) {
      const Settings converter = config_.Under(names[part] + ".");
      const std::vector<std::string> listed = converter.List("schema.registry.url");
      if (listed.size() > 1) converter.Note("schema.registry.url", "only the first URL is asked");
      if (!listed.empty()) WithoutUserInUrl({urls[part] = listed[0]});
      clients[part] =
          TranslateRegistryClient(converter, IsWorkers(names[part]) ? nullptr : FilesAllowed());
    }
    conversion_keys_ = config_.Rest();
    connector_->conversion = std::make_shared<Conversion>(config_);
    const Properties left = config_.Rest();
    std::erase_if(conversion_keys_, [&](const auto& entry) { return left.contains(entry.first); });
    conversion_keys_["value.converter"] = config_.Text("value.converter");
    ReadRegistry(names[0], connector_->conversion->converter(Part::kKey), urls[0], clients[0]);
    ReadRegistry(names[1], connector_->conversion->converter(Part::kValue), urls[1], clients[1]);
  }

  void ReadTableMap() {
    std::set<std::string> tables;
    for (const std::string& pair : config_.List(kTableMap)) {
      const std::vector<std::string> names = SplitList(pair, ':');
      if (names.size() != 2) {
        config_.Fault(kTableMap, Quoted(pair) + " is not topic:table");
      } else if (!IsTableName(names[1])) {
        config_.Fault(kTableMap,
                      Quoted(names[1]) + " must be a letter or _, then letters, digits, _ or -");
      } else if (!connector_->table_of_topic.emplace(names[0], names[1]).second ||
                 !tables.insert(names[1]).second) {
        config_.Fault(kTableMap,
                      Quoted(pair) + " repeats a topic or a table. RegexRouter can join topics");
      }
    }
  }

  void ReadTables() {
    const Settings all = config_.Under("ducklake.table.");
    for (const auto& [key, value] : all.Rest()) {
      const std::string name = key.substr(0, key.rfind('.'));
      if (name == key || name.empty() || key == "auto.create" || connector_->tables.contains(name))
        continue;
      const Settings settings = all.Under(name + ".");
      const Connector::Table table{settings.List("id-columns"),
                                   SplitExpressions(settings.Text("partition-by")),
                                   settings.Flag("auto-create").value_or(false)};
      Check(settings.prefix() + "partition-by", Lake::CheckPartitioning(table.partition_by));
      if (name.contains('{'))
        settings.Fault(key.substr(name.size() + 1), "a table's name cannot hold {");
      connector_->tables[name] = table;
    }
  }

  void AddSource(SourceSpec source, const std::string& table, int path) {
    const bool can_show = !table.empty() && Redact(table) == table;
    source.name = can_show ? table : "topics";
    if (const int uses = ++source_names_[Lower(source.name)]; uses > 1)
      source.name += fmt::format(" ({})", uses);
    source.connect = conversion_keys_;
    const bool has_settings = connector_->tables.contains(table);
    source.route = std::make_shared<ConnectorRoute>(connector_, has_settings ? table : "", path);
    SinkSpec sink{
        .name = source.name, .from = source.name, .table = table.empty() ? "{topic}" : table};
    if (has_settings) {
      sink.key = connector_->tables.at(table).id_columns;
      sink.partition_by = connector_->tables.at(table).partition_by;
      if (!sink.key.empty()) sink.on_absent = OnAbsent::kKeep;
    }
    spec_.sources.push_back(std::move(source));
    spec_.sinks.push_back(std::move(sink));
  }

  void AddListedSources(const std::vector<std::string>& topics) {
    std::map<std::pair<std::string, int>, std::vector<std::string>> by_table;
    std::set<std::string> reached;
    for (const std::string& topic : std::set(topics.begin(), topics.end())) {
      if (!Check("topics", CheckTopicName(topic))) continue;
      std::set<std::string> tables;
      for (int path = 0; path < connector_->conversion->paths(); ++path) {
        const std::string table = connector_->TableOf(topic, path);
        if (table.empty() || table.size() > Pattern::kMaxNameBytes || table.contains('{')) {
          config_.Fault(
              "transforms",
              fmt::format("they leave topic {} with a name that no table can have", Quoted(topic)));
        }
        if (tables.insert(table).second) by_table[{table, path}].push_back(topic);
      }
      reached.merge(tables);
    }
    for (const auto& [place, names] : by_table)
      AddSource({.topics = names}, place.first, place.second);
    for (const auto& [name, table] : connector_->tables) {
      if (reached.contains(name)) continue;
      const std::vector<std::string> known(reached.begin(), reached.end());
      for (const char* key : {".id-columns", ".partition-by", ".auto-create"}) {
        config_.Note("ducklake.table." + name + key,
                     "no topic goes to this table." + DidYouMean(name, known));
      }
    }
    if (std::ranges::contains(topics, config_.Text(kDeadLetterTopic))) {
      config_.Fault(kDeadLetterTopic, "the connector reads this topic. Choose another");
    }
  }

  void AddSources() {
    const std::vector<std::string> topics = config_.List("topics");
    const std::string pattern = config_.Text("topics.regex");
    if (topics.empty() == pattern.empty()) {
      config_.Fault("topics", "set exactly one of topics and topics.regex");
    } else if (topics.size() > kMaxTopics) {
      config_.Fault("topics", "there are over 1,000. Use topics.regex");
    } else if (!topics.empty()) {
      AddListedSources(topics);
    } else if (connector_->tables.size() > kMaxTopics) {
      config_.Fault("topics.regex",
                    "at most 1,000 tables can have settings. Use several connectors");
    } else {
      connector_->pattern_text = pattern;
      connector_->pattern = config_.Regex("topics.regex");
      for (int path = 0; path < connector_->conversion->paths(); ++path) {
        for (const auto& [name, table] : connector_->tables)
          AddSource({.topic_pattern = ".*"}, name, path);
        AddSource({.topic_pattern = ".*"}, "", path);
      }
    }
  }

  void RefuseTheRest() const {
    for (const auto& [key, value] : config_.Rest()) {
      if (key == "ducklake.connection.url") {
        config_.Fault(key,
                      fmt::format("the connector has no such key. Name the lake with {} and {}",
                                  kCatalog, kDataPath));
      } else if (key == "ducklake.table.auto.create") {
        config_.Fault(
            key, fmt::format("the connector has no such key. Set ducklake.table.{}.auto-create",
                             spec_.sinks.size() == 1 ? spec_.sinks[0].table : "<table>"));
      } else if (key.starts_with('"')) {
        config_.Fault(
            key, "in a properties file, keys and values have no quotes or commas. Remove them");
      }
    }
    for (const char* prefix : {"consumer.override.", "producer.override."}) {
      config_.Under(prefix).RefuseRest("the client that Tailrace has in place of Java's");
    }
    config_.RefuseRest("the connector");
  }

  const Properties& given_;
  Settings config_;
  const WorkerSettings& worker_;
  Author author_;
  PipelineSpec spec_;
  std::shared_ptr<Connector> connector_ = std::make_shared<Connector>();
  Properties conversion_keys_;
  std::map<std::string, int> source_names_;
};

std::string ExtensionOf(const std::string& path) {
  return Lower(std::filesystem::path(path).extension().string());
}

/// The key of a config that a key of its pipeline came from.
std::string KeyBehind(const KeyPath& key, const PipelineSpec& spec) {
  if (key.empty()) return "name";
  if (key[0] == "lake") return key.back() == "data" ? kDataPath : kCatalog;
  if (key[0] == "kafka") return "value.converter.schema.registry.url";
  if (key[0] == "sink" && key.size() > 2 && key[2] == "key") {
    return fmt::format("ducklake.table.{}.id-columns",
                       std::ranges::find(spec.sinks, key[1], &SinkSpec::name)->table);
  }
  return spec.sources[0].topics.empty() ? "topics.regex" : "topics";
}

}  // namespace

Compiled Compile(const Properties& config, const WorkerSettings& worker, Author author) {
  Compiled compiled;
  const Providers::Expanded expanded = worker.providers.Expand(config, author);
  const Settings settings(WithConverters(expanded.properties, worker, compiled.notes));
  for (const Remark& fault : expanded.faults) settings.Fault(fault.key, fault.message);
  compiled.spec = Compiler(config, settings, worker, author).Compile();
  if (settings.faults().empty()) {
    Problems problems;
    CheckSpec(compiled.spec, problems);
    for (const auto& problem : problems.all()) {
      if (problem.key == KeyPath{"kafka", "brokers"}) continue;
      settings.Fault(KeyBehind(problem.key, compiled.spec), problem.message);
    }
  }
  const std::set<std::string> resolved(expanded.keys.begin(), expanded.keys.end());
  for (const auto& [key, message] : settings.faults()) {
    const bool is_providers = std::ranges::contains(expanded.faults, key, &Remark::key);
    compiled.faults.emplace_back(
        config.contains(key) ? key : Redact(key),
        Redact(resolved.contains(key) && !is_providers ? WithoutQuotations(message) : message));
  }
  compiled.notes.append_range(settings.notes());
  compiled.variables = expanded.variables;
  compiled.variables.insert_range(worker.variables);
  return compiled;
}

bool IsConfigFile(const std::string& path) {
  return ExtensionOf(path) == ".json" || ExtensionOf(path) == ".properties";
}

arrow::Result<ConfigDraft> ReadConfigFile(const std::string& path, const WorkerArguments& worker) {
  ARROW_ASSIGN_OR_RAISE(const std::string text, ReadSmallFile(path));
  const auto config =
      ExtensionOf(path) == ".json" ? ParseConnectorJson(text) : ParseProperties(text);
  ARROW_RETURN_NOT_OK(At(path, config.status()));
  ARROW_ASSIGN_OR_RAISE(const WorkerSettings settings, ReadWorkerSettings(worker));
  Compiled compiled = Compile(config->properties, settings, Author::kOperator);

  ConfigDraft draft{{.problems = Problems(path)}, std::move(compiled.variables)};
  Problems& problems = draft.pipeline.problems;
  const auto line_of = [&](const std::string& key) {
    return config->lines.contains(key) ? config->lines.at(key) : 1;
  };
  for (const auto& [key, message] : compiled.faults)
    problems.AddAtLine({key}, line_of(key), message);
  for (const auto& [key, message] : compiled.notes) {
    Log(LogLevel::kInfo,
        fmt::format("{}:{}: {} no longer matters: {}", path, line_of(key), key, message));
  }
  if (!problems.empty()) return draft;
  PipelineSpec& spec = draft.pipeline.spec = std::move(compiled.spec);
  spec.lake = WithAbsolutePaths(*spec.lake, std::filesystem::path(path).parent_path());
  for (const KeyPath& key : {KeyPath{"lake"}, {"lake", "data"}, {"source"}, {"sink"}}) {
    problems.SetLine(key, line_of(KeyBehind(key, spec)));
  }
  return draft;
}

}  // namespace tailrace::connect
