#include "http/connect_plugins.h"

#include <algorithm>
#include <map>

#include <nlohmann/json.hpp>

#include "codec/connect/conversion.h"
#include "pipeline/connect/compile.h"

namespace tailrace::http {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kGroup = "Common";

struct Key {
  std::string_view name;
  std::string_view type = "STRING";
  std::string_view documentation;
  bool required = false;
  const char* usual = nullptr;
};

constexpr Key kKeys[] = {
    {"name", "STRING", "Names the connector, and its group connect-<name>.", true},
    {"connector.class", "STRING", "DucklakeSinkConnector.", true},
    {"tasks.max", "INT", "No longer matters: each worker runs one task on every core.", false, "1"},
    {"topics", "LIST", "The topics to read."},
    {"topics.regex", "STRING", "Instead of topics: a pattern for their whole names."},
    {"key.converter", "CLASS", "Reads records' keys. Default: the worker's."},
    {"value.converter", "CLASS", "Reads records' values. Default: the worker's."},
    {"transforms", "LIST", "Aliases of transforms, in order."},
    {"predicates", "LIST", "Aliases of predicates."},
    {"errors.tolerance", "STRING", "none stops at a bad record; all sets it aside.", false, "none"},
    {"errors.deadletterqueue.topic.name", "STRING", "Where bad records go."},
    {"errors.deadletterqueue.topic.replication.factor", "SHORT", "Default: the broker's."},
    {"errors.deadletterqueue.context.headers.enable", "BOOLEAN", "Adds headers that say why.",
     false, "false"},
    {"ducklake.catalog_uri", "STRING", "Such as postgres:dbname=lake host=db.", true},
    {"ducklake.data_path", "STRING", "At s3://, gs:// or file:///.", true},
    {"topic2table.map", "STRING", "topic:table, comma-separated. Default: the topic's name."},
    {"flush.interval.ms", "LONG", "The time between commits.", false, "10000"},
    {"s3.endpoint", "STRING", "HOST:PORT of a store other than Amazon's."},
    {"s3.url_style", "STRING", "vhost or path."},
    {"s3.use_ssl", "STRING", "true or false."},
    {"s3.access_key_id", "STRING", "Default: the usual AWS chain."},
    {"s3.secret_access_key", "PASSWORD", "Default: the usual AWS chain."}};

Json Definition(const Key& key, size_t order) {
  return {{"name", key.name},
          {"type", key.type},
          {"required", key.required},
          {"default_value", key.usual ? Json(key.usual) : Json()},
          {"importance", key.required ? "HIGH" : "MEDIUM"},
          {"documentation", key.documentation},
          {"group", kGroup},
          {"order_in_group", order},
          {"width", "LONG"},
          {"display_name", key.name},
          {"dependents", Json::array()}};
}

}  // namespace

Json PluginList(bool connectors_only, const std::string& version) {
  Json plugins = Json::array();
  const auto add = [&](std::string_view name, const char* type) {
    plugins.push_back({{"class", name}, {"type", type}, {"version", version}});
  };
  add(connect::kConnectorClass, "sink");
  if (connectors_only) return plugins;
  for (const std::string_view name : connect::ConverterClasses()) add(name, "converter");
  for (const std::string& name : connect::TransformClasses()) add(name, "transformation");
  for (const std::string& name : connect::PredicateClasses()) add(name, "predicate");
  return plugins;
}

Json KeyDefinitions() {
  Json definitions = Json::array();
  for (const Key& key : kKeys) definitions.push_back(Definition(key, definitions.size() + 1));
  return definitions;
}

Json Validation(const connect::Properties& config, const std::vector<connect::Remark>& faults) {
  std::map<std::string, Json> errors;
  for (const auto& [name, value] : config) errors[name] = Json::array();
  for (const auto& [name, message] : faults) errors[name].push_back(message);
  std::vector<Key> keys(std::begin(kKeys), std::end(kKeys));
  for (const auto& [name, messages] : errors) {
    if (!std::ranges::contains(kKeys, name, &Key::name)) keys.push_back({name});
  }
  Json entries = Json::array();
  for (const Key& key : keys) {
    const std::string name(key.name);
    const Json value = !config.contains(name)   ? (key.usual ? Json(key.usual) : Json())
                       : IsSecretProperty(name) ? Json("[hidden]")
                                                : Json(config.at(name));
    entries.push_back({{"definition", Definition(key, entries.size() + 1)},
                       {"value",
                        {{"name", name},
                         {"value", value},
                         {"recommended_values", Json::array()},
                         {"errors", errors.contains(name) ? errors.at(name) : Json::array()},
                         {"visible", true}}}});
  }
  return {{"name", connect::kConnectorClass},
          {"error_count", faults.size()},
          {"groups", Json::array({kGroup})},
          {"configs", entries}};
}

}  // namespace tailrace::http
