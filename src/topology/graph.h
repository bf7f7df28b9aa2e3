#pragma once

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/topology/topology.h"

namespace tailrace {

/// The entry's role if it is a `Role`, else null.
template <typename Role>
const Role* RoleOf(const Topology::Entry& entry) {
  return std::get_if<Role>(&entry.role);
}

bool IsSink(const Topology::Entry& entry);

/// For messages: `sink "totals"`.
std::string Describe(const Topology::Entry& entry);

/// For each entry, whether it is `index` or feeds it, directly or not.
std::vector<bool> AncestorsOf(const Topology& topology, int index);

template <typename Role>
struct Ancestor {
  int index;
  const Role* role;
};

/// Those of the same entries that have this role, in order.
template <typename Role>
std::vector<Ancestor<Role>> Behind(const Topology& topology, int node) {
  const std::vector<bool> feeds = AncestorsOf(topology, node);
  std::vector<Ancestor<Role>> found;
  for (int index = 0; index <= node; ++index) {
    const auto* role = RoleOf<Role>(topology.entries()[index]);
    if (role && feeds[index]) found.push_back({index, role});
  }
  return found;
}

/// Null if it is not known yet.
inline std::shared_ptr<arrow::Schema> SchemaAt(const Topology& topology, int node) {
  return topology.SchemaOf(topology.node(node)).ValueOr(nullptr);
}

/// The index of the column that a user means by `name`, or -1.
int FindColumn(const arrow::Schema& schema, const std::string& name);

/// The topics that the topology's sinks write.
std::vector<std::string> SinkTopics(const Topology& topology);

/// The schema that a merge of both has. A configuration fault unless names and types are equal.
arrow::Result<std::shared_ptr<arrow::Schema>> MergedSchema(const arrow::Schema& first,
                                                           const arrow::Schema& second);

}  // namespace tailrace
