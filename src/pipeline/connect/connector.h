#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "codec/connect/conversion.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace {

struct Connector {
  struct Table {
    std::vector<std::string> id_columns;
    std::vector<std::string> partition_by;
    bool auto_create = false;
  };

  struct DeadLetters {
    std::string topic;
    /// -1 is the broker's default.
    int32_t replicas = -1;
    bool with_context = false;
    ClientOptions client;
  };

  /// The table that a topic's records reach on one path of the transforms.
  std::string TableOf(const std::string& topic, int path) const;

  /// A configuration fault that names the key to set, unless `table` may be created.
  arrow::Status CheckMayCreate(const std::string& table) const;

  std::string name;
  std::shared_ptr<const connect::Conversion> conversion;
  /// `topics.regex`, which the routes apply; their sources' pattern takes every topic.
  std::string pattern_text;
  connect::Pattern pattern;
  std::map<std::string, std::string> table_of_topic;
  /// Those that have settings.
  std::map<std::string, Table> tables;
  /// "earliest", "latest", "none", or "" if it is not set.
  std::string offset_reset;
  std::optional<DeadLetters> dead_letters;
};

/// The records that are one source's: those that reach one table, or any table without settings.
struct ConnectorRoute {
  /// Nothing if the topic has no such records.
  std::optional<std::string> TableOf(const std::string& topic) const;

  std::shared_ptr<const Connector> connector;
  /// Empty for the tables without settings.
  std::string table;
  /// A table that several paths reach belongs to the first, so that its rows stay in order.
  int path = 0;
};

namespace connect {

/// For a source with `connect`. A failure is a configuration fault.
arrow::Result<std::shared_ptr<Decoder>> DecoderOf(const SourceSpec& source,
                                                  std::shared_ptr<Registry> registry);

/// Adds the faults of a source with `connect`.
void CheckSource(const SourceSpec& source, Problems& problems);

}  // namespace connect
}  // namespace tailrace
