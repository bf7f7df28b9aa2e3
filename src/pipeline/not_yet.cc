#include "pipeline/not_yet.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

struct Feature {
  std::string_view what;
  std::string_view remedy;
  std::vector<std::pair<Scope, std::vector<std::string>>> names;
};

const std::vector<Feature>& Features() {
  using enum Scope;
  static const std::vector<Feature> features = {
      {"showing and replaying rejects",
       "Query the table tailrace_rejects, or tail the topic <name>-rejects",
       {{kVerb, {"rejects"}}}},
  };
  return features;
}

}  // namespace

arrow::Status RefuseIfNotYet(Scope scope, std::string_view name) {
  for (const Feature& feature : Features()) {
    for (const auto& [its_scope, names] : feature.names) {
      if (its_scope == scope && std::ranges::contains(names, name)) {
        return ConfigFault(fmt::format("{} is not supported yet ({}). {}", Quoted(name),
                                       feature.what, feature.remedy));
      }
    }
  }
  return arrow::Status::OK();
}

std::vector<std::string> NotYetNames(Scope scope) {
  std::vector<std::string> all;
  for (const Feature& feature : Features()) {
    for (const auto& [its_scope, names] : feature.names) {
      if (its_scope == scope) all.append_range(names);
    }
  }
  return all;
}

}  // namespace tailrace
