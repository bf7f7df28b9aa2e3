#include "sql/aggregates.h"

#include <algorithm>
#include <array>
#include <set>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "duck/row_local.h"
#include "ops/grouping.h"
#include "record/keys.h"
#include "sql/scope.h"
#include "sql/stream_functions.h"
#include "sql/streams.h"
#include "sql/timing.h"
#include "sql/trees.h"
#include "tailrace/base/status.h"

namespace tailrace::sql {
namespace {

using duck::Has;
using duck::TextOf;
using duck::Tree;
using Function = Aggregate::Function;

constexpr std::array<std::pair<std::string_view, Function>, 24> kFunctions = {{
    {"count", Function::kCount},
    {"count_star", Function::kCount},
    {"approx_count_distinct", Function::kApproxCountDistinct},
    {"sum", Function::kSum},
    {"count_if", Function::kSum},
    {"countif", Function::kSum},
    {"avg", Function::kAvg},
    {"mean", Function::kAvg},
    {"min", Function::kMin},
    {"max", Function::kMax},
    {"arg_min", Function::kArgMin},
    {"argmin", Function::kArgMin},
    {"min_by", Function::kArgMin},
    {"arg_max", Function::kArgMax},
    {"argmax", Function::kArgMax},
    {"max_by", Function::kArgMax},
    {"bool_and", Function::kBoolAnd},
    {"bool_or", Function::kBoolOr},
    {"var_samp", Function::kVarSamp},
    {"variance", Function::kVarSamp},
    {"var_pop", Function::kVarPop},
    {"stddev_samp", Function::kStddevSamp},
    {"stddev", Function::kStddevSamp},
    {"stddev_pop", Function::kStddevPop},
}};

bool IsAggregateCall(const Tree& node) { return duck::IsAggregate(node).ValueOr(false); }

bool IsWindowColumn(const Tree& node) {
  if (!IsColumn(node)) return false;
  const std::string name = Lower(node["column_names"].back().get<std::string>());
  return name == kWindowStartColumn || name == kWindowEndColumn;
}

/// Splits a grouped SELECT in three: a stateless query for the keys and arguments, the operator,
/// and expressions over the operator's results.
class AggregatePlanner {
 public:
  AggregatePlanner(Planner& planner, Tree& select) : planner_(planner), select_(select) {}

  arrow::Status Run() {
    ARROW_RETURN_NOT_OK(CheckClauses());
    ARROW_RETURN_NOT_OK(LowerFrom());
    ARROW_RETURN_NOT_OK(NameItems());
    ARROW_RETURN_NOT_OK(FindKeys());
    InlineAliasesInHaving();
    FindCalls();
    ARROW_RETURN_NOT_OK(PlaceWindow());
    ARROW_ASSIGN_OR_RAISE(const Stream input, PlanInput());
    ARROW_RETURN_NOT_OK(CheckAppendOnly(planner_, input, select_["select_list"], "an aggregate"));
    ARROW_RETURN_NOT_OK(PlanResults());
    ARROW_ASSIGN_OR_RAISE(const Stream groups,
                          planner_.AddStateful("aggregate", GroupRows(options_), {input}));

    Tree lowered = duck::SelectAll(duck::TableNamed(groups.name));
    lowered["modifiers"] = std::move(select_["modifiers"]);
    if (options_.outputs.empty()) {
      lowered["select_list"] = std::move(select_["select_list"]);
      lowered["qualify"] = std::move(select_["qualify"]);
    }
    select_ = std::move(lowered);
    return arrow::Status::OK();
  }

 private:
  /// A key, or a call of an aggregate function.
  struct Term {
    Tree written;
    Tree canonical;
    std::string result;  ///< Its column among the operator's results.
  };

  /// Not a struct's field of that name.
  static bool IsBound(const Term& key) {
    return IsWindowColumn(key.canonical) && key.canonical["column_names"].size() == 1;
  }

  arrow::Status CheckClauses() const {
    if (Has(select_, "sample")) {
      return duck::CannotStream(select_["sample"], "SAMPLE", planner_.user());
    }
    if (select_["group_sets"].size() > 1) {
      return planner_.Fault(select_["group_expressions"],
                            "GROUPING SETS, ROLLUP and CUBE are not supported. Write one view for "
                            "each grouping");
    }
    return arrow::Status::OK();
  }

  /// A window gives way to its input, until it is known who is to apply it.
  arrow::Status LowerFrom() {
    Tree& table = StreamOf(select_["from_table"]);
    if (IsWindowCall(table)) {
      ARROW_ASSIGN_OR_RAISE(window_, ReadWindowCall(planner_, table));
      ReadInstead(table, window_->input);
    }
    ARROW_RETURN_NOT_OK(planner_.LowerTable(select_["from_table"]));
    ARROW_ASSIGN_OR_RAISE(scope_, Scope::Of(planner_, select_["from_table"]));
    if (window_) {
      scope_.Add(kWindowStartColumn);
      scope_.Add(kWindowEndColumn);
    }
    return arrow::Status::OK();
  }

  arrow::Status PlaceWindow() {
    if (!window_) return arrow::Status::OK();
    if (!OperatorTakesWindow())
      return AddBounds(planner_, *window_, StreamOf(select_["from_table"]));
    options_.window = window_->window;
    return arrow::Status::OK();
  }

  /// Whether the window's bounds are keys, and are not needed before the rows are grouped.
  bool OperatorTakesWindow() const {
    bool grouped_by = false;
    bool needed = false;
    for (const Term& key : keys_) {
      (IsBound(key) ? grouped_by : needed) |= Contains(key.written, IsWindowColumn);
    }
    for (const Term& call : calls_) needed |= Contains(call.written, IsWindowColumn);
    for (const char* clause : {"where_clause", "from_table"}) {
      needed |= Contains(select_[clause], IsWindowColumn);
    }
    return grouped_by && !needed;
  }

  /// Leaves each item with an alias, and no reference to an alias anywhere.
  arrow::Status NameItems() {
    Tree items = Tree::array();
    for (Tree& item : select_["select_list"]) {
      if (!Contains(item, IsStar)) {
        items.push_back(std::move(item));
        continue;
      }
      ARROW_ASSIGN_OR_RAISE(const auto columns, scope_.Expand(item, planner_));
      for (const std::string& column : columns) items.push_back(duck::ColumnRef({column}));
    }
    for (Tree& item : items) {
      const Tree written = item;
      const std::string alias(TextOf(item, "alias"));
      item["alias"] = "";
      scope_.InlineAliases(item);
      if (!alias.empty()) scope_.AddAlias(alias, item);
      item["alias"] = alias;
      if (!alias.empty()) continue;
      if (IsColumn(written)) {
        item["alias"] = scope_.Spelling(written["column_names"].back());
      } else {
        ARROW_ASSIGN_OR_RAISE(item["alias"], duck::RenderExpression(written));
      }
    }
    select_["select_list"] = std::move(items);
    for (const char* clause : {"where_clause", "qualify"}) {
      scope_.InlineAliases(select_[clause]);
    }
    return arrow::Status::OK();
  }

  Term* Find(std::vector<Term>& terms, const Tree& expression) const {
    if (terms.empty() || !expression.contains("class")) return nullptr;
    const auto found = std::ranges::find(terms, scope_.Canonical(expression), &Term::canonical);
    return found == terms.end() ? nullptr : &*found;
  }

  void Remember(std::vector<Term>& terms, const Tree& expression) const {
    if (Find(terms, expression)) return;
    terms.push_back({expression, scope_.Canonical(expression)});
    // In an order of their own, so that reordering a query's columns keeps its state.
    std::ranges::sort(terms, {}, [](const Term& term) { return term.canonical.dump(); });
  }

  arrow::Status FindKeys() {
    const Tree& items = select_["select_list"];
    if (TextOf(select_, "aggregate_handling") == "FORCE_AGGREGATES") {
      for (const Tree& item : items) {
        if (!Contains(item, IsAggregateCall) && Contains(item, IsColumn)) Remember(keys_, item);
      }
    }
    for (const Tree& written : select_["group_expressions"]) {
      Tree key = written;
      scope_.InlineAliases(key);
      if (TextOf(written, "class") == "CONSTANT" &&
          TextOf(written["value"]["type"], "id") == "INTEGER") {
        const int position = written["value"].value("value", 0);
        if (position < 1 || position > std::ssize(items)) {
          return planner_.Fault(
              written, fmt::format("GROUP BY takes a position from 1 to {}", items.size()));
        }
        key = items[position - 1];
      }
      if (Contains(key, IsAggregateCall) || Contains(key, IsStar)) {
        return planner_.Fault(written, "GROUP BY cannot hold an aggregate or a star");
      }
      Remember(keys_, key);
    }
    return arrow::Status::OK();
  }

  /// There, outside keys and aggregates, an alias comes before a column of its name.
  void InlineAliasesInHaving() {
    duck::Walk(select_["having"], [&](Tree& node) {
      if (IsAggregateCall(node) || Find(keys_, node) || IsQuery(node)) return false;
      const Tree* aliased = scope_.AliasedBy(node);
      if (aliased) Replace(node, *aliased);
      return !aliased && TextOf(node, "class") != "LAMBDA";
    });
    scope_.InlineAliases(select_["having"]);
  }

  void FindCalls() {
    for (const char* clause : {"select_list", "having", "qualify"}) {
      duck::Walk(std::as_const(select_[clause]), [&](const Tree& node) {
        if (IsAggregateCall(node)) Remember(calls_, node);
        return !IsAggregateCall(node) && !IsQuery(node);
      });
    }
  }

  /// A name like `text` that no other column in `taken` has, in any letter case.
  static std::string Unique(const std::string& text, std::set<std::string>& taken) {
    std::string name = text;
    for (int copy = 2; !taken.insert(Lower(name)).second; ++copy) {
      name = fmt::format("{} #{}", text, copy);
    }
    return name;
  }

  /// Returns the place of `expression` among the input's columns. Each is named by its text, which
  /// the operator's fingerprint thereby covers.
  arrow::Result<int> Read(const Tree& expression) {
    if (Contains(expression, IsAggregateCall)) {
      return planner_.Fault(expression, "an aggregate cannot be inside another");
    }
    if (Contains(expression, IsStar)) return Scope::RefuseStar(expression, planner_);
    if (const Term* known = Find(read_, expression)) return static_cast<int>(known - read_.data());
    Term& term = read_.emplace_back(expression, scope_.Canonical(expression));
    ARROW_ASSIGN_OR_RAISE(const std::string text, Scope::Label(term.canonical));
    const std::string name = Unique(text, result_names_);
    // With itself as its alias, an unknown column would get a misleading message.
    const bool is_unknown = term.canonical == duck::ColumnRef({name}) && !scope_.HasColumn(name);
    term.written["alias"] = is_unknown ? "" : name;
    return static_cast<int>(read_.size()) - 1;
  }

  arrow::Result<Function> FunctionOf(const Tree& call) const {
    const std::string name = Lower(TextOf(call, "function_name"));
    const auto known = std::ranges::find(kFunctions, name, [](auto entry) { return entry.first; });
    if (known == kFunctions.end()) {
      return planner_.Fault(
          call, fmt::format("the aggregate {}() is not supported. There are count, sum, avg, min, "
                            "max, arg_min, arg_max, bool_and, bool_or, approx_count_distinct, "
                            "var_samp, var_pop, stddev_samp and stddev_pop",
                            Printable(name)));
    }
    if (Has(call["order_bys"], "orders") || call.value("export_state", false) ||
        Has(call, "schema")) {
      return planner_.Fault(call, fmt::format("write this as {}(...), with no ORDER BY", name));
    }
    const Function function = known->second;
    if (!call.value("distinct", false)) return function;
    if (function == Function::kCount) return Function::kCountDistinct;
    if (function == Function::kSum || function == Function::kAvg ||
        function >= Function::kVarSamp) {
      return planner_.Fault(call, fmt::format("DISTINCT is not supported in {}()", name));
    }
    return function;
  }

  /// Adds the node for the keys and arguments, and fills in the operator's.
  arrow::Result<Stream> PlanInput() {
    if (options_.window) {
      result_names_ = {kWindowStartColumn, kWindowEndColumn};
    }
    std::vector<Term*> plain_keys;
    for (Term& key : keys_) {
      if (options_.window && IsBound(key)) {
        key.result = Lower(key.written["column_names"].back().get<std::string>());
      } else {
        ARROW_RETURN_NOT_OK(Read(key.written));
        plain_keys.push_back(&key);
      }
    }
    // A call's arguments, and then its filter if it has one.
    std::vector<std::vector<int>> operands;
    for (const Term& call : calls_) {
      ARROW_ASSIGN_OR_RAISE(options_.aggregates.emplace_back().function, FunctionOf(call.written));
      std::vector<int>& columns = operands.emplace_back();
      const bool counts_true = TextOf(call.canonical, "function_name").ends_with("if");
      for (const Tree& argument : call.written["children"]) {
        ARROW_ASSIGN_OR_RAISE(columns.emplace_back(),
                              Read(counts_true ? CastTo("BOOLEAN", argument) : argument));
      }
      if (Has(call.written, "filter")) {
        ARROW_ASSIGN_OR_RAISE(columns.emplace_back(),
                              Read(CastTo("BOOLEAN", call.written["filter"])));
      }
    }

    Tree query = duck::SelectAll(select_["from_table"]);
    query["where_clause"] = select_["where_clause"];
    if (Contains(query["where_clause"], IsAggregateCall)) {
      return planner_.Fault(query["where_clause"], "WHERE cannot hold an aggregate. Use HAVING");
    }
    if (!read_.empty()) query["select_list"].clear();
    for (const Term& term : read_) query["select_list"].push_back(term.written);
    ARROW_ASSIGN_OR_RAISE(Stream input, planner_.Plan(std::move(query), "before aggregate"));

    for (Term* key : plain_keys) {
      key->result = input.schema->field(static_cast<int>(options_.keys.size()))->name();
      options_.keys.push_back(key->result);
      options_.key_bounds.push_back(planner_.BoundOf(input, key->result));
      options_.bounds_are_closed |=
          !options_.window && options_.key_bounds.back() && IsClosed(planner_, input, key->result);
    }
    for (size_t index = 0; index < calls_.size(); ++index) {
      ARROW_RETURN_NOT_OK(
          FillIn(options_.aggregates[index], calls_[index], operands[index], *input.schema));
    }
    const auto is_bound = [](const auto& bound) { return bound.has_value(); };
    if (options_.window || std::ranges::any_of(options_.key_bounds, is_bound)) return input;
    return planner_.WithoutNullBounds(input);
  }

  arrow::Status FillIn(Aggregate& aggregate, Term& call, std::vector<int> operands,
                       const arrow::Schema& input) {
    ARROW_ASSIGN_OR_RAISE(const std::string text, Scope::Label(call.canonical));
    aggregate.name = call.result = Unique(text, result_names_);
    if (Has(call.written, "filter")) {
      aggregate.filter = input.field(operands.back())->name();
      operands.pop_back();
    }
    arrow::DataTypeVector types;
    for (const int operand : operands) {
      aggregate.arguments.push_back(input.field(operand)->name());
      types.push_back(DecodedKeyType(input.field(operand)->type()));
    }
    const auto kernel = KernelFor(aggregate.function, types);
    if (!kernel.ok()) return planner_.Fault(call.written, kernel.status().message());
    if (aggregate.function == Function::kSum) aggregate.type = kernel->result_type;
    return arrow::Status::OK();
  }

  /// Turns an expression over the rows into one over the operator's results.
  arrow::Status Rewrite(Tree& tree, const std::set<std::string>& parameters = {}) {
    if (!tree.is_structured() || IsQuery(tree)) return arrow::Status::OK();
    if (!Scope::IsParameter(tree, parameters)) {
      const Term* term = IsAggregateCall(tree) ? Find(calls_, tree) : Find(keys_, tree);
      if (term) {
        Replace(tree, duck::ColumnRef({term->result}));
        return arrow::Status::OK();
      }
      if (IsColumn(tree)) return RewriteField(tree);
      if (TextOf(tree, "class") == "FUNCTION" && scope_.HasColumn(TextOf(tree, "schema"))) {
        // `country.lower()`
        tree["children"].insert(tree["children"].begin(), duck::ColumnRef({tree["schema"]}));
        tree["schema"] = "";
      }
    }
    const std::set<std::string> inner = Scope::ParametersIn(tree, parameters);
    arrow::Status rewritten;
    for (Tree& child : tree) rewritten &= Rewrite(child, inner);
    if (rewritten.ok() || TextOf(tree, "class") != "FUNCTION") return rewritten;
    // The real fault may be a macro that aggregates.
    tree["children"].clear();
    return duck::CheckRowLocal(tree, planner_.user()) & rewritten;
  }

  /// A column that is not a key may be a field of one.
  arrow::Status RewriteField(Tree& reference) {
    const std::vector<std::string> path = reference["column_names"];
    for (auto end = path.end() - 1; end != path.begin(); --end) {
      const Term* key = Find(keys_, duck::ColumnRef({path.begin(), end}));
      if (!key) continue;
      std::vector<std::string> field = {key->result};
      field.insert(field.end(), end, path.end());
      Replace(reference, duck::ColumnRef(field));
      return arrow::Status::OK();
    }
    // Such as `current_date`, or a mistake that DuckDB explains better.
    if (path.size() == 1 && !scope_.HasColumn(path[0]) && path[0].starts_with("current_")) {
      return arrow::Status::OK();
    }
    if (path.size() == 1 && !scope_.HasColumn(path[0])) {
      return planner_.Fault(reference, fmt::format("there is no column {}.{}", Quoted(path[0]),
                                                   DidYouMean(path[0], scope_.columns())));
    }
    return planner_.Fault(
        reference,
        fmt::format("column {} must be in GROUP BY, or inside an aggregate", Quoted(path.back())));
  }

  arrow::Status PlanResults() {
    if (Has(select_, "having")) {
      ARROW_RETURN_NOT_OK(Rewrite(select_["having"]));
      ARROW_RETURN_NOT_OK(duck::CheckRowLocal(select_["having"], planner_.user()));
      ARROW_ASSIGN_OR_RAISE(const std::string sql,
                            duck::RenderExpression(CastTo("BOOLEAN", select_["having"])));
      options_.having = sql;
    }
    ARROW_RETURN_NOT_OK(Rewrite(select_["qualify"]));
    const Tree written = select_["select_list"];
    Tree& items = select_["select_list"];
    ARROW_RETURN_NOT_OK(Rewrite(items));
    const auto needs_view = [](const Tree& node) {
      return TextOf(node, "class") == "WINDOW" || TextOf(node, "function_name") == "unnest";
    };
    if (Has(select_, "qualify") || Contains(items, needs_view)) return arrow::Status::OK();

    ARROW_RETURN_NOT_OK(duck::CheckRowLocal(items, planner_.user()));
    std::set<std::string> names;
    for (size_t index = 0; index < items.size(); ++index) {
      GroupingOptions::Output& output = options_.outputs.emplace_back();
      output.name = TextOf(items[index], "alias");
      for (int copy = 1; !names.insert(Lower(output.name)).second; ++copy) {
        output.name = fmt::format("{}_{}", TextOf(items[index], "alias"), copy);
      }
      const Term* term = Find(IsAggregateCall(written[index]) ? calls_ : keys_, written[index]);
      if (term) {
        output.copy_of = term->result;
      } else {
        ARROW_ASSIGN_OR_RAISE(output.sql, duck::RenderExpression(items[index]));
      }
    }
    return arrow::Status::OK();
  }

  Planner& planner_;
  Tree& select_;
  std::optional<WindowCall> window_;
  Scope scope_;
  std::vector<Term> keys_;
  std::vector<Term> calls_;
  std::vector<Term> read_;  // The columns of the operator's input.
  std::set<std::string> result_names_;
  GroupingOptions options_;
};

}  // namespace

arrow::Result<bool> IsGrouped(const Tree& select) {
  ARROW_RETURN_NOT_OK(duck::IsAggregate(select["select_list"][0]));
  return Has(select, "group_sets") || Has(select, "having") ||
         TextOf(select, "aggregate_handling") == "FORCE_AGGREGATES" ||
         Contains(select["select_list"], IsAggregateCall);
}

arrow::Status LowerAggregate(Planner& planner, Tree& select) {
  return AggregatePlanner(planner, select).Run();
}

arrow::Status LowerDistinct(Planner& planner, Tree& select) {
  Tree& modifiers = select["modifiers"];
  if (modifiers.empty() || TextOf(modifiers[0], "type") != "DISTINCT_MODIFIER") {
    return arrow::Status::OK();
  }
  if (Has(modifiers[0], "distinct_on_targets")) {
    return planner.Fault(modifiers[0],
                         "DISTINCT ON would keep any one row. Use deduplicate(), or QUALIFY with "
                         "row_number()");
  }
  modifiers.erase(0);
  Tree rest = std::exchange(modifiers, Tree::array());
  ARROW_ASSIGN_OR_RAISE(const Stream rows, planner.Plan(std::move(select), "before distinct"));
  select = duck::SelectAll(duck::TableNamed(rows.name));
  select["aggregate_handling"] = "FORCE_AGGREGATES";
  select["modifiers"] = std::move(rest);
  return LowerAggregate(planner, select);
}

}  // namespace tailrace::sql
