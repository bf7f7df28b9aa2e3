#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <arrow/result.h>

#include "duck/syntax.h"
#include "ops/window_bound.h"
#include "tailrace/ops/lookup_table.h"
#include "tailrace/topology/topology.h"

namespace tailrace::sql {

/// A node whose columns are known.
struct Stream {
  /// What the rest of the query calls it.
  std::string name;
  Node node;
  /// Metadata columns included.
  std::shared_ptr<arrow::Schema> schema;
  StreamFacts facts;
};

/// Turns one view's query into nodes. Working outwards, it *lowers* each part that needs state: it
/// adds that part's nodes, and leaves in the syntax tree a plain table that names the last of them.
/// What is left at the end is stateless. Every failure is a configuration fault.
class Planner {
 public:
  /// `relations` and `lookups` are what the query reads, by name in lower case. `sql` must outlive
  /// the planner.
  Planner(Topology topology, std::string view, std::string_view sql,
          std::map<std::string, Node> relations, Lookups lookups);

  /// Adds the nodes of the whole query. The last has the view's name.
  arrow::Result<Node> PlanView(duck::Tree query);

  /// Adds the nodes of any query. The last is named as by `AddOperator`.
  arrow::Result<Stream> Plan(duck::Tree query, std::string_view kind);
  /// The same for an item of a FROM clause. A plain source or view needs no node.
  arrow::Result<Stream> PlanTable(duck::Tree table, std::string_view kind = "input");
  /// The columns that `query` would give, without metadata. Adds nothing.
  arrow::Result<std::shared_ptr<arrow::Schema>> ColumnsOf(duck::Tree query) const;

  /// Leaves a query, or an item of a FROM clause, stateless.
  arrow::Status LowerQuery(duck::Tree& query);
  arrow::Status LowerTable(duck::Tree& table);

  /// The node is called `view (kind)`, then `view (kind 2)`. A stateful node's name finds its
  /// checkpoints, so stateless nodes must use other kinds.
  arrow::Result<Stream> AddOperator(std::string_view kind, std::shared_ptr<Operator> op,
                                    const Stream& parent);
  arrow::Result<Stream> AddStateful(std::string_view kind, const StatefulOperator& op,
                                    const std::vector<Stream>& parents);
  arrow::Result<Stream> AddWindows(const Window& window, const Stream& parent);
  /// Those bounds are null for a row with a bad time, which a timed node would set aside. This does
  /// it before a node that is not.
  arrow::Result<Stream> WithoutNullBounds(const Stream& stream);

  /// The window that a column bounds, through any views that only pass it on.
  std::optional<WindowBound> BoundOf(const Stream& stream, const std::string& column) const;

  const Topology& topology() const { return topology_; }
  const Lookups& lookups() const { return lookups_; }
  duck::UserText user() const { return {sql_}; }
  /// A fault that points at `tree` in the view's text.
  arrow::Status Fault(const duck::Tree& tree, std::string message) const;

 private:
  std::string NameFor(std::string_view kind);
  arrow::Result<Stream> Register(std::string name, Node node);
  arrow::Result<Stream> StreamOf(std::string name, Node node) const;
  arrow::Status LowerSelect(duck::Tree& select);
  arrow::Result<Node> AddStateless(const std::string& name, duck::Tree query, bool as_written);
  arrow::Result<Node> AddLast(duck::Tree query, bool as_written);
  bool MayHaveNullBounds(int entry) const;
  arrow::Status CheckChanging(const duck::Tree& query, Node read) const;
  std::optional<WindowBound> BoundOf(int entry, const std::string& column) const;

  Topology topology_;
  std::string view_;
  std::string_view sql_;
  std::map<std::string, Node> relations_;
  Lookups lookups_;
  std::map<std::string, int, std::less<>> kind_counts_;
  std::vector<int> window_entries_;
  /// Each SELECT before and after, so that a CTE's state is kept once however often it is read.
  std::vector<std::pair<duck::Tree, duck::Tree>> lowered_;
};

}  // namespace tailrace::sql
