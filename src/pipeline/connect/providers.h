#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "codec/connect/settings.h"

namespace tailrace::connect {

/// Who wrote a config: the operator, or anyone who can reach the REST API.
enum class Author : uint8_t { kOperator, kCaller };

/// Expands `${env:NAME}` and `${file:PATH:KEY}`, and says what a caller's config may read.
class Providers {
 public:
  /// Has `env` and `file`, and lets a caller read nothing.
  Providers();
  /// Also reads a worker's `config.providers` and the keys under it.
  explicit Providers(const Settings& worker);

  struct Expanded {
    Properties properties;
    /// The keys whose values have changed.
    std::vector<std::string> keys;
    /// For each text that was put in, a variable that could hold it.
    Properties variables;
    std::vector<Remark> faults;
  };

  /// What is put in is registered as a secret.
  Expanded Expand(const Properties& properties, Author author) const;

  /// A failure unless a config by `author` may name the file.
  arrow::Status CheckFile(const std::string& path, Author author) const;

 private:
  enum class Kind : uint8_t { kEnv, kFile, kDirectory };

  struct Provider {
    Kind kind;
    /// For variables: matches the names that are allowed.
    std::optional<Pattern> pattern;
    std::vector<std::string> paths;
  };

  arrow::Result<std::string> Resolve(const std::string& alias, const std::string& place,
                                     Author author) const;

  std::map<std::string, Provider> providers_;
};

}  // namespace tailrace::connect
