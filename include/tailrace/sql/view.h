#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

#include "tailrace/ops/lookup_table.h"
#include "tailrace/topology/topology.h"

namespace tailrace {

/// Adds the nodes that compute the query `sql`, and returns the last, which is called `name`.
///
/// `relations` are the sources and views that the query may read, and `lookups` the tables that it
/// may join to them; as in DuckDB, their names match without regard to ASCII case. docs/sql.md says
/// what a query may hold. Any failure is a configuration fault that shows the place in `sql`, and
/// leaves `topology` as it was. The query is typed now if `Topology::SchemaOf` knows the columns of
/// what it reads, else on its first batch.
///
///     ARROW_ASSIGN_OR_RAISE(Node large, AddView(topology, "large",
///         "SELECT id, amount FROM orders WHERE amount > 100", {{"orders", orders}}));
arrow::Result<Node> AddView(Topology& topology, std::string name, std::string_view sql,
                            const std::map<std::string, Node>& relations,
                            const Lookups& lookups = {});

/// The relations that `sql` reads, as it spells them: each once, in order of first mention, and
/// without its own CTEs. A configuration fault if `sql` is not one query.
arrow::Result<std::vector<std::string>> RelationsOf(std::string_view sql);

}  // namespace tailrace
