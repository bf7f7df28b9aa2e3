#include "pipeline/connect/connector.h"

#include <algorithm>

#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/connect/decoder.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

/// The lake would refuse such a table too, but could not name the transform that helps.
arrow::Status CheckTimeParts(const std::string& table, const std::vector<std::string>& partition_by,
                             const arrow::Schema& columns) {
  for (const std::string& key : partition_by) {
    const size_t open = key.find('(');
    const std::string function = Lower(connect::Trim(key.substr(0, open)));
    if (open == std::string::npos ||
        !std::ranges::contains(std::array{"year", "month", "day", "hour"}, function)) {
      continue;
    }
    const std::string name = Lower(connect::Trim(key.substr(open + 1, key.size() - open - 2)));
    for (const auto& column : columns.fields()) {
      if (Lower(column->name()) != name || arrow::is_temporal(column->type()->id())) continue;
      return ConfigFault(
          fmt::format("ducklake.table.{}.partition-by: {} needs a time, but the records make {} "
                      "{}. Nothing was written. Add a transform of type "
                      "org.apache.kafka.connect.transforms.TimestampConverter$Value, with "
                      "field={}, target.type=Timestamp and {}",
                      Printable(table), Printable(key), Quoted(column->name()),
                      SqlTypeName(*column->type()), Printable(column->name()),
                      arrow::is_integer(column->type()->id())
                          ? "unix.precision=seconds, or whichever unit it counts"
                          : "the text's format"));
    }
  }
  return At(fmt::format("ducklake.table.{}.partition-by", Printable(table)),
            Lake::CheckPartitioning(partition_by, &columns));
}

}  // namespace

std::string Connector::TableOf(const std::string& topic, int path) const {
  const std::string renamed = conversion->Follow(topic, path).topics.back();
  const auto mapped = table_of_topic.find(renamed);
  return mapped == table_of_topic.end() ? renamed : mapped->second;
}

arrow::Status Connector::CheckMayCreate(const std::string& table) const {
  if (tables.contains(table) && tables.at(table).auto_create) return arrow::Status::OK();
  return ConfigFault(fmt::format(
      "table {} does not exist. Create it, or set ducklake.table.{}.auto-create to true",
      Quoted(table), Printable(table)));
}

std::optional<std::string> ConnectorRoute::TableOf(const std::string& topic) const {
  if (!connector->pattern.Match(topic)) return std::nullopt;
  std::string reached = connector->TableOf(topic, path);
  if (table.empty() ? connector->tables.contains(reached) : reached != table) return std::nullopt;
  for (int earlier = 0; earlier < path; ++earlier) {
    if (connector->TableOf(topic, earlier) == reached) return std::nullopt;
  }
  return reached;
}

namespace connect {

arrow::Result<std::shared_ptr<Decoder>> DecoderOf(const SourceSpec& source,
                                                  std::shared_ptr<Registry> registry) {
  DecoderOptions options{.registry = std::move(registry)};
  const std::shared_ptr<const ConnectorRoute>& route = source.route;
  if (!route) {
    options.conversion = std::make_shared<Conversion>(Settings(source.connect));
    return MakeDecoder(std::move(options));
  }
  const Connector& connector = *route->connector;
  options.conversion = connector.conversion;
  if (connector.tables.contains(route->table))
    options.key = connector.tables.at(route->table).id_columns;
  options.own_paths = [route, &connector](const std::string& topic) {
    const std::string table = connector.TableOf(topic, route->path);
    uint32_t paths = 0;
    for (int path = 0; path < connector.conversion->paths(); ++path) {
      if (connector.TableOf(topic, path) == table) paths |= 1U << path;
    }
    return paths;
  };
  options.check_new_table = [route, &connector](const std::string& topic,
                                                const arrow::Schema& columns) {
    const std::string table = connector.TableOf(topic, route->path);
    ARROW_RETURN_NOT_OK(connector.CheckMayCreate(table));
    return CheckTimeParts(table, connector.tables.at(table).partition_by, columns);
  };
  return MakeDecoder(std::move(options));
}

void CheckSource(const SourceSpec& source, Problems& problems) {
  if (source.route) return;
  const Settings settings(source.connect);
  settings.Required("value.converter", "Name the converter's class");
  const Conversion conversion(settings);
  settings.RefuseRest("`connect`");
  for (const Remark& fault : settings.faults()) {
    problems.Add({"source", source.name, "connect", fault.key}, fault.message);
  }
  const bool decodes_twice = source.format != Format::kJson || !source.columns.empty() ||
                             !source.column_types.empty() || source.max_columns ||
                             source.on_mismatch || source.time_unit || !source.schema.empty() ||
                             source.framing || source.envelope || source.key_format;
  if (decodes_twice) {
    problems.Add(
        {"source", source.name, "connect"},
        "the converters decide on the format and the columns. Remove the source's other keys "
        "about them");
  }
}

}  // namespace connect
}  // namespace tailrace
