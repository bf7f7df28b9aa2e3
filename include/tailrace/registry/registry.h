#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/registry/frame.h"
#include "tailrace/registry/schema_text.h"

namespace tailrace {

struct RegistryOptions {
  /// With any base path, and perhaps `user:password@`. Empty for a registry that knows only what is
  /// seeded.
  std::string url;
  /// As docs/registry.md lists them, such as `basic.auth.user.info`.
  std::map<std::string, std::string> properties;
  /// Registers nothing: a new schema gets an id that only this object knows.
  bool dry_run = false;
};

/// Each is a configuration fault whose message holds no secret.
arrow::Status CheckRegistryUrl(const std::string& url);
arrow::Status CheckRegistryProperty(const std::string& name, const std::string& value);

/// Moves any `user:password@` from the URL to `basic.auth.user.info`, and has logs hide it.
RegistryOptions WithoutUserInUrl(RegistryOptions options);

struct RegisteredSchema {
  int32_t number = 0;
  std::string guid;  ///< 16 bytes, or none from a registry that has no GUIDs.
  SchemaFormat format = SchemaFormat::kAvro;
  SchemaText schema;
};

/// A client of a Confluent-compatible schema registry, with a cache. Thread-safe.
///
/// A registry that cannot be reached, fails, or refuses the credentials gives a retryable failure.
class Registry {
 public:
  /// Null where there is no such schema.
  using Entry = std::shared_ptr<const RegisteredSchema>;

  struct Found {
    Entry entry;
    std::string why_not;  ///< If `entry` is null: what the registry said.
  };

  static constexpr int64_t kDefaultPatienceMs = 200;
  /// Longer than any fetch takes.
  static constexpr int64_t kEndlessPatienceMs = 86'400'000;

  /// Asks nothing yet. A failure is a configuration fault.
  static arrow::Result<std::shared_ptr<Registry>> Make(RegistryOptions options);
  ~Registry();

  /// An answer for each id. One that is not cached is fetched in the background, once, with its
  /// references. If that takes longer than the patience, the failure is retryable.
  arrow::Result<std::vector<Found>> Find(std::span<const SchemaId> ids);
  void set_patience_ms(int64_t patience_ms);

  /// Never asks.
  Entry Cached(const SchemaId& id) const;

  /// Makes a schema known without asking: by its id, and as the next version of any `subject`.
  void Seed(RegisteredSchema schema, const std::string& subject = "");

  // These wait for the answer. Each import has the subject of its own name.

  /// A configuration fault if the registry finds the schema invalid or incompatible.
  arrow::Result<Entry> Register(const std::string& subject, SchemaFormat format,
                                const SchemaText& schema);
  arrow::Result<Entry> LookUp(const std::string& subject, SchemaFormat format,
                              const SchemaText& schema);
  arrow::Result<Entry> Latest(const std::string& subject);
  /// The oldest version, even if it was soft-deleted.
  arrow::Result<Entry> First(const std::string& subject);

 private:
  class State;

  explicit Registry(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tailrace
