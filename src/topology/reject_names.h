#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "topology/graph.h"

namespace tailrace {

/// In a reject, before the name of a sink that shares it with another node.
inline constexpr std::string_view kSinkMark = "sink.";

/// A replay goes by this name, so it must be of one node only.
inline std::string NameInRejects(const Topology& topology, const Topology::Entry& node) {
  const auto is_namesake = [&](const Topology::Entry& other) {
    return other.name == node.name && !IsSink(other);
  };
  const bool is_shared = IsSink(node) && std::ranges::any_of(topology.entries(), is_namesake);
  return is_shared ? std::string(kSinkMark) + node.name : node.name;
}

}  // namespace tailrace
