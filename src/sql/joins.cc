#include "sql/joins.h"

#include <algorithm>
#include <memory>
#include <utility>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "duck/row_local.h"
#include "ops/stream_join.h"
#include "sql/join_names.h"
#include "sql/stream_functions.h"
#include "sql/streams.h"
#include "sql/timing.h"
#include "sql/trees.h"
#include "tailrace/ops/columns.h"
#include "tailrace/ops/filter.h"
#include "topology/table_feed.h"

namespace tailrace::sql {
namespace {

using duck::Has;
using duck::TextOf;
using duck::Tree;
using Conditions = std::vector<Tree>;
using Tables = JoinNames::Tables;

std::shared_ptr<LookupTable> LookupAt(const Tree& table, const Lookups& lookups) {
  const auto found = lookups.find(Lower(FullName(table)));
  return TextOf(table, "type") == "BASE_TABLE" && found != lookups.end() ? found->second : nullptr;
}

bool JoinsTwo(const Tree& table) {
  return TextOf(table, "type") == "JOIN" && ReadsStream(table["left"]) &&
         ReadsStream(table["right"]);
}

// The outermost such join. Around it there may be joins to constants and to a row's own lists.
Tree* FindJoin(Tree& table) {
  if (TextOf(table, "type") != "JOIN") return nullptr;
  if (JoinsTwo(table)) return &table;
  return FindJoin(table[ReadsStream(table["left"]) ? "left" : "right"]);
}

/// A table of the FROM clause, or a join of two parts.
struct Part {
  Tree item;
  Tables tables;
  /// Applied to its rows.
  Conditions filters;

  Stream stream;
  std::shared_ptr<LookupTable> lookup;

  /// None for a table. A left join keeps the rows of the first; a look-up table is second.
  std::vector<Part> sides;
  JoinKind kind = JoinKind::kInner;
  Conditions on;
};

class JoinLowering {
 public:
  explicit JoinLowering(Planner& planner) : planner_(planner), names_(planner.user()) {}

  arrow::Status Run(Tree& select, Tree& place) {
    const bool alone = &place == &select["from_table"];
    ARROW_ASSIGN_OR_RAISE(Part root, Read(std::exchange(place, nullptr)));
    names_.Settle();
    ARROW_RETURN_NOT_OK(RewriteConditions(root));
    ARROW_RETURN_NOT_OK(names_.RewriteSelect(select, alone));

    Conditions moved, left;
    for (Tree& condition : Conjuncts(select["where_clause"])) {
      ARROW_RETURN_NOT_OK(duck::CheckRowLocal(condition, planner_.user()));
      (names_.TablesIn(condition) ? moved : left).push_back(std::move(condition));
    }
    for (Tree& condition : moved) Unqualify(condition);
    select["where_clause"] = AllOf(left);
    names_.Need(select);
    Distribute(root, std::move(moved));

    ARROW_ASSIGN_OR_RAISE(Stream joined, Build(root));
    if (swapped_) {
      ARROW_ASSIGN_OR_RAISE(joined, planner_.AddOperator("in order", InOrder(root), joined));
    }
    place = duck::TableNamed(joined.name, JoinNames::kAlias);
    return arrow::Status::OK();
  }

 private:
  static void Unqualify(Tree& expression) {
    duck::Walk(expression, [](Tree& node) {
      if (Has(node, "column_names") && node["column_names"][0] == JoinNames::kAlias) {
        node["column_names"].erase(0);
      }
      return true;
    });
  }

  arrow::Result<Part> ReadTable(Tree item) {
    Part part{std::move(item), {tables_, tables_ + 1}};
    ++tables_;
    if (TextOf(part.item, "type") == "JOIN") {
      return planner_.Fault(part.item["right"],
                            "this must follow the joins of streams and look-up tables, or stand "
                            "in a subquery with the stream that it belongs to");
    }
    part.lookup = LookupAt(part.item, planner_.lookups());
    if (!part.lookup) {
      ARROW_ASSIGN_OR_RAISE(part.stream, planner_.PlanTable(part.item));
      ARROW_RETURN_NOT_OK(CheckAppendOnly(planner_, part.stream, part.item, "a join"));
    }
    ARROW_RETURN_NOT_OK(
        names_.AddTable(part.item, part.lookup ? *part.lookup->schema() : *part.stream.schema));
    return part;
  }

  arrow::Result<Part> Read(const Tree& item) {
    if (!JoinsTwo(item)) return ReadTable(item);
    const std::string match(TextOf(item, "ref_type")), kind(TextOf(item, "join_type"));
    const bool by_values = match == "REGULAR" || match == "NATURAL" || match == "CROSS";
    if (!by_values || (kind != "INNER" && kind != "LEFT" && kind != "RIGHT")) {
      return planner_.Fault(
          item["right"],
          fmt::format("this {} join is not supported. Use JOIN or LEFT JOIN; after a LEFT JOIN, IS "
                      "NULL finds the rows without a match",
                      by_values ? kind : match));
    }
    Part part{item["right"], {tables_}};
    for (const char* side : {"left", "right"}) {
      ARROW_ASSIGN_OR_RAISE(part.sides.emplace_back(), Read(item[side]));
    }
    part.tables.end = tables_;
    part.kind = kind == "INNER" ? JoinKind::kInner : JoinKind::kLeft;
    part.on = Conjuncts(item["condition"]);
    const Tables left = part.sides[0].tables, right = part.sides[1].tables;
    for (const std::string& name : match == "NATURAL"
                                       ? names_.Shared(left, right)
                                       : item["using_columns"].get<std::vector<std::string>>()) {
      ARROW_ASSIGN_OR_RAISE(part.on.emplace_back(),
                            kind == "RIGHT" ? names_.Merge(name, right, left, part.item)
                                            : names_.Merge(name, left, right, part.item));
    }
    if (kind == "RIGHT" || (kind == "INNER" && part.sides[0].lookup)) {
      std::swap(part.sides[0], part.sides[1]);
      swapped_ = true;
    }
    if (!part.sides[0].lookup) return part;
    return planner_.Fault(part.sides[0].item,
                          "each result needs a row of a stream, and this is a look-up table. Write "
                          "FROM stream JOIN lookup, or FROM stream LEFT JOIN lookup");
  }

  arrow::Status RewriteConditions(Part& part) const {
    for (Tree& condition : part.on) {
      ARROW_RETURN_NOT_OK(duck::CheckRowLocal(condition, planner_.user()));
      ARROW_RETURN_NOT_OK(names_.RewriteCondition(condition, part.tables));
    }
    for (Part& side : part.sides) ARROW_RETURN_NOT_OK(RewriteConditions(side));
    return arrow::Status::OK();
  }

  bool ReadsOnly(const Tree& expression, const Part& part) const {
    const auto tables = names_.TablesIn(expression);
    return tables && !tables->empty() && part.tables.Has(*tables->begin()) &&
           part.tables.Has(*tables->rbegin());
  }

  /// Moves each condition as near to the tables as keeps its meaning, which saves state.
  void Distribute(Part& part, Conditions filters) {
    if (part.sides.empty()) {
      part.filters = std::move(filters);
      return;
    }
    const bool inner = part.kind == JoinKind::kInner;
    if (inner) part.on.append_range(std::exchange(filters, {}));
    for (const int index : {0, 1}) {
      Part& side = part.sides[index];
      Conditions moved;
      std::erase_if(inner || index == 1 ? part.on : filters, [&](const Tree& condition) {
        if (side.lookup || !ReadsOnly(condition, side)) return false;
        moved.push_back(condition);
        return true;
      });
      Distribute(side, std::move(moved));
    }
    part.filters = std::move(filters);
    names_.Need(part.on);
    names_.Need(part.filters);
  }

  std::shared_ptr<Operator> InOrder(const Part& root) const {
    std::vector<Column> columns;
    for (const auto& column : names_.Needed(root.tables)) columns.emplace_back(column.flat);
    return Select(std::move(columns));
  }

  arrow::Result<Stream> BuildTable(const Part& part) {
    Tree query = duck::SelectAll(duck::TableNamed(part.stream.name, JoinNames::kAlias));
    query["select_list"] = Tree::array();
    for (const auto& column : names_.Needed(part.tables)) {
      query["select_list"].push_back(duck::ColumnRef({JoinNames::kAlias, column.name}));
      query["select_list"].back()["alias"] = column.flat;
    }
    query["where_clause"] = names_.WithOwnNames(AllOf(part.filters));
    return planner_.Plan(std::move(query), "side");
  }

  arrow::Result<Stream> Build(const Part& part) {
    if (part.sides.empty()) return BuildTable(part);
    if (std::ranges::none_of(part.on,
                             [&](const Tree& each) { return KeyOf(each, part).has_value(); })) {
      return NoKeys(part);
    }
    ARROW_ASSIGN_OR_RAISE(const Stream left, Build(part.sides[0]));
    ARROW_ASSIGN_OR_RAISE(Stream joined,
                          part.sides[1].lookup ? JoinLookup(part, left) : JoinStreams(part, left));
    if (part.filters.empty()) return joined;
    ARROW_ASSIGN_OR_RAISE(const std::string sql, duck::RenderExpression(AllOf(part.filters)));
    return planner_.AddOperator("filter", Filter(sql), joined);
  }

  /// The left and right values that `condition` sets equal, if it does.
  std::optional<std::pair<Tree, Tree>> KeyOf(const Tree& condition, const Part& part) const {
    bool collates = false;
    duck::Walk(condition, [&](const Tree& node) {
      collates |= TextOf(node, "class") == "COLLATE";
      return true;
    });
    if (collates || TextOf(condition, "type") != "COMPARE_EQUAL") return std::nullopt;
    for (const auto& [left, right] : {std::pair{"left", "right"}, {"right", "left"}}) {
      if (ReadsOnly(condition[left], part.sides[0]) && ReadsOnly(condition[right], part.sides[1])) {
        return std::pair{condition[left], condition[right]};
      }
    }
    return std::nullopt;
  }

  std::string AliasOf(const Part& part, int side) const {
    return Printable(names_.alias(part.sides[side].tables.first));
  }

  arrow::Status NoKeys(const Part& part) const {
    return planner_.Fault(
        part.item, fmt::format("this join has no equal keys, so every row would meet every other. "
                               "Add one with AND, as in ON {}.id = {}.id",
                               AliasOf(part, 0), AliasOf(part, 1)));
  }

  /// `conditions` as keys, and what is left as the further condition.
  arrow::Result<JoinOptions> OptionsOf(const Part& part, const Conditions& conditions) const {
    JoinOptions options{.kind = part.kind, .left_prefix = "", .right_prefix = ""};
    Conditions further;
    for (const Tree& condition : conditions) {
      auto values = KeyOf(condition, part);
      if (!values) {
        further.push_back(condition);
        continue;
      }
      if (part.sides[1].lookup) values->second = names_.WithOwnNames(values->second);
      JoinKey& key = options.on.emplace_back();
      ARROW_ASSIGN_OR_RAISE(key.left, duck::RenderExpression(values->first));
      ARROW_ASSIGN_OR_RAISE(key.right, duck::RenderExpression(values->second));
    }
    if (!further.empty()) {
      ARROW_ASSIGN_OR_RAISE(options.condition, duck::RenderExpression(AllOf(further)));
    }
    return options;
  }

  arrow::Result<Stream> JoinLookup(const Part& part, const Stream& left) {
    if (auto refused = RefuseChangeStreams(planner_.topology(), left.node.index); !refused.ok()) {
      return Placed(part, refused);
    }
    ARROW_ASSIGN_OR_RAISE(JoinOptions options, OptionsOf(part, part.on));
    for (const auto& column : names_.Needed(part.sides[1].tables)) {
      options.right_names[column.name] = column.flat;
    }
    return Placed(part, planner_.AddOperator(
                            "look-up", LookupJoin(part.sides[1].lookup, std::move(options)), left));
  }

  /// Takes the conditions that put both sides in one window out of `conditions`.
  void FindWindow(const Part& part, const std::vector<Stream>& sides, Conditions& conditions,
                  StreamJoinOptions& options) const {
    std::erase_if(conditions, [&](const Tree& condition) {
      const auto key = KeyOf(condition, part);
      if (!key) return false;
      const std::string left = ColumnName(key->first), right = ColumnName(key->second);
      const auto bound = planner_.BoundOf(sides[0], left);
      if (!bound || bound != planner_.BoundOf(sides[1], right)) return false;
      const bool is_session = bound->window.kind == Window::Kind::kSession;
      if (is_session && !bound->is_end) return false;
      // A time is in one tumbling window, so its other bound says nothing new.
      if (options.window) return options.window == bound->window && IsTumbling(bound->window);
      options.window = bound->window;
      options.window_columns = {{{left, bound->is_end}, {right, bound->is_end}}};
      return true;
    });
  }

  arrow::Status NoBound(const Part& part, const std::vector<Stream>& sides,
                        const TimeLimits& limits) const {
    std::vector<std::string> times;
    bool numeric = false;
    for (const Part& side : part.sides) {
      const Part* table = &side;
      while (!table->sides.empty()) table = table->sides.data();
      const std::string& column = table->stream.facts.time_column;
      const auto time = TimeColumnOf(planner_, table->stream, column);
      numeric |= time && time->unit_us > 0;
      const std::string alias = Printable(names_.alias(table->tables.first));
      times.push_back(fmt::format("{}.{}", alias, time ? Printable(column) : "<its time column>"));
    }
    const bool timed = sides[0].facts.timed && sides[1].facts.timed;
    return planner_.Fault(
        part.item,
        fmt::format("this join has {}, so it would keep rows for ever. {} ON ... AND {} BETWEEN {} "
                    "AND {} + {}. Or read both sides through the same tumble() or hop(), and set "
                    "their window_start equal",
                    limits.least_us || limits.most_us ? "a time bound in one direction only"
                                                      : "no time bound",
                    timed
                        ? "Bound the sides' event times, as in"
                        : "Set `time` and `max_delay` on each source, and bound those times, as in",
                    times[1], times[0], times[0], numeric ? "60000" : "INTERVAL 1 MINUTE"));
  }

  /// A pair has the later of its two times.
  OutputTiming TimingOf(const std::vector<Stream>& sides, const StreamJoinOptions& options) const {
    OutputTiming timing{.closed = options.window.has_value()};
    for (const int side : {0, 1}) {
      const bool padded = side == 1 && options.join.kind == JoinKind::kLeft;
      const auto ahead = side == 0 ? options.bound.most : -options.bound.least;
      const int64_t lag_us =
          options.window ? options.window->size_us : std::max<int64_t>(ahead.count(), padded);
      for (const auto& column : names_.Needed({0, tables_})) {
        if (!sides[side].schema->GetFieldByName(column.flat)) continue;
        if (auto time = TimeColumnOf(planner_, sides[side], column.flat)) {
          timing.times[column.flat] = {time->lag_us + lag_us, time->unit_us,
                                       time->exact && lag_us == 0};
        }
        const auto bound = planner_.BoundOf(sides[side], column.flat);
        if (bound && bound->window == options.window && !padded)
          timing.bounds[column.flat] = *bound;
      }
      timing.closed &= IsClosed(planner_, sides[side], options.window_columns[side].name);
    }
    return timing;
  }

  arrow::Result<Stream> JoinStreams(const Part& part, const Stream& left) {
    std::vector<Stream> sides = {left};
    ARROW_ASSIGN_OR_RAISE(sides.emplace_back(), Build(part.sides[1]));
    StreamJoinOptions options;
    Conditions conditions = part.on;
    FindWindow(part, sides, conditions, options);
    if (!options.window) {
      TimeLimits limits;
      for (const Tree& condition : std::exchange(conditions, {})) {
        ARROW_ASSIGN_OR_RAISE(const bool said, limits.Learn(planner_, condition, left, sides[1]));
        if (!said) conditions.push_back(condition);
      }
      if (!limits.least_us || !limits.most_us) return NoBound(part, sides, limits);
      options.bound = {Window::Duration(*limits.least_us), Window::Duration(*limits.most_us)};
    }
    ARROW_ASSIGN_OR_RAISE(options.join, OptionsOf(part, conditions));
    if (!options.window && options.join.on.empty()) return NoKeys(part);

    const auto nodes = PlanStreamJoin(options, sides[0].schema, sides[1].schema);
    if (!nodes.ok()) return Placed(part, nodes.status());
    const StatefulOperator join = WithTiming(nodes->join, TimingOf(sides, options));
    for (const int side : {0, 1}) {
      if (!nodes->before[side]) continue;
      ARROW_ASSIGN_OR_RAISE(sides[side],
                            planner_.AddOperator("join keys", nodes->before[side], sides[side]));
    }
    return Placed(part, planner_.AddStateful("join", join, sides));
  }

  // An operator's fault points into SQL that we made, so it is pointed at the join instead.
  arrow::Result<Stream> Placed(const Part& part, arrow::Result<Stream> stream) const {
    if (stream.ok()) return stream;
    const std::string& message = stream.status().message();
    return planner_.Fault(part.item, message.substr(0, message.find("\nLINE ")));
  }

  Planner& planner_;
  JoinNames names_;
  size_t tables_ = 0;
  /// Whether some join gives its columns in another order than the query's.
  bool swapped_ = false;
};

}  // namespace

arrow::Status LowerJoins(Planner& planner, Tree& select) {
  Tree* place = FindJoin(select["from_table"]);
  return place ? JoinLowering(planner).Run(select, *place) : arrow::Status::OK();
}

arrow::Status CheckLookups(const Tree& query, const Lookups& lookups, duck::UserText user) {
  std::set<const Tree*> joined;
  duck::Walk(query, [&](const Tree& node) {
    if (JoinsTwo(node)) joined.insert({&node["left"], &node["right"]});
    return true;
  });
  for (const Tree* table : RelationsIn(query)) {
    if (!LookupAt(*table, lookups) || (IsPlainTable(*table) && joined.contains(table))) continue;
    return duck::FaultIn(
        *table,
        fmt::format("{0} is a look-up table, which can only be joined to a stream as it is. Write "
                    "FROM stream JOIN {0} ON ..., with any condition on it in ON",
                    Quoted(FullName(*table))),
        user);
  }
  return arrow::Status::OK();
}

}  // namespace tailrace::sql
