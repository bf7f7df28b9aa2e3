#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codec/connect/pattern.h"

namespace tailrace::connect {

using Properties = std::map<std::string, std::string>;

/// What is to be said about one key.
struct Remark {
  std::string key;
  std::string message;
};

/// A handle to the keys of a Kafka Connect config that share a prefix. All handles of one config
/// collect its faults together, and remember which keys were asked for. Values are trimmed.
class Settings {
 public:
  explicit Settings(const Properties& properties);

  /// The keys that go on with `prefix`.
  Settings Under(std::string_view prefix) const;
  const std::string& prefix() const { return prefix_; }

  std::optional<std::string> Find(const std::string& key) const;
  std::string Text(const std::string& key, std::string usual = "") const;
  /// A fault, with `remedy`, if it is missing or empty.
  std::string Required(const std::string& key, std::string_view remedy) const;
  /// Comma-separated, without empty items.
  std::vector<std::string> List(const std::string& key) const;
  std::optional<bool> Flag(const std::string& key) const;
  std::optional<int64_t> Number(const std::string& key, int64_t least,
                                int64_t most = INT64_MAX) const;
  /// The place among `words`, in any letter case.
  std::optional<int> Choice(const std::string& key, const std::vector<std::string>& words) const;

  /// One that matches nothing, if it is missing or at fault.
  Pattern Regex(const std::string& key) const;

  /// The keys that nobody has asked for yet, without the prefix.
  Properties Rest() const;
  /// The same, and they count as asked for.
  Properties TakeRest() const;
  /// Makes each of those a fault. `owner` is whose keys they are not.
  void RefuseRest(std::string_view owner) const;

  /// Only a key's first fault is kept.
  void Fault(const std::string& key, std::string message) const;
  /// If the key is given: says why it has no effect.
  void Note(const std::string& key, std::string message) const;

  /// Of the whole config, by full key.
  const std::vector<Remark>& faults() const;
  const std::vector<Remark>& notes() const;

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  std::string prefix_;
};

std::string_view Trim(std::string_view text);

/// The trimmed parts of `text` that are not empty.
std::vector<std::string> SplitList(std::string_view text, char separator = ',');

/// Whether `name` is the Java class `full_name`, or one of the short forms that Connect takes.
bool NamesClass(std::string_view name, std::string_view full_name);

}  // namespace tailrace::connect
