#include "sql/ranking.h"

#include <algorithm>
#include <map>
#include <utility>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "sql/stream_functions.h"
#include "sql/timing.h"
#include "sql/trees.h"
#include "tailrace/ops/rank.h"
#include "tailrace/record/metadata.h"

namespace tailrace::sql {
namespace {

using duck::Has;
using duck::TextOf;
using duck::Tree;

constexpr const char* kRankColumn = "__rank";
constexpr std::string_view kExample =
    "QUALIFY row_number() OVER (PARTITION BY window_start ORDER BY total DESC) <= 3";

Tree Named(Tree expression, const std::string& name) {
  expression["alias"] = name;
  return expression;
}

class RankLowering {
 public:
  RankLowering(Planner& planner, const Tree& select) : planner_(planner), input_(select) {
    input_["qualify"] = nullptr;
    input_["modifiers"] = Tree::array();
  }

  arrow::Status Run(Tree& select) {
    ARROW_ASSIGN_OR_RAISE(const Tree window, WindowOf(select));
    ARROW_ASSIGN_OR_RAISE(read_, planner_.ColumnsOf(duck::SelectAll(select["from_table"])));
    ARROW_ASSIGN_OR_RAISE(Tree items, SplitSelectList());
    ARROW_ASSIGN_OR_RAISE(const std::vector<Tree> filters, SplitQualify(select["qualify"]));
    for (const Tree& key : window["partitions"]) {
      ARROW_ASSIGN_OR_RAISE(options_.keys.emplace_back(), ColumnFor(key));
    }
    for (const Tree& key : window["orders"]) {
      ARROW_ASSIGN_OR_RAISE(std::string column, ColumnFor(key["expression"]));
      options_.order.push_back({std::move(column), TextOf(key, "type") == "DESCENDING",
                                TextOf(key, "null_order") == "NULLS FIRST"});
    }
    ARROW_ASSIGN_OR_RAISE(const Stream input, planner_.Plan(input_, "rows to rank"));
    ARROW_RETURN_NOT_OK(CheckAppendOnly(planner_, input, window, "a ranking"));
    ARROW_ASSIGN_OR_RAISE(const OutputTiming timing, ChooseMode(input, window));
    const auto ranked = planner_.AddStateful("rank", WithTiming(Rank(options_), timing), {input});
    if (!ranked.ok()) return planner_.Fault(window, ranked.status().message());

    select["select_list"] = std::move(items);
    select["from_table"] = duck::TableNamed(ranked->name);
    select["where_clause"] = AllOf(filters);
    select["qualify"] = nullptr;
    return arrow::Status::OK();
  }

 private:
  arrow::Result<Tree> WindowOf(const Tree& select) const {
    std::vector<const Tree*> windows = NodesIn(select["qualify"], "class", "WINDOW");
    windows.append_range(NodesIn(select["select_list"], "class", "WINDOW"));
    if (windows.empty()) return Misused(select["qualify"], "QUALIFY needs row_number()");
    ARROW_ASSIGN_OR_RAISE(const std::string first, duck::RenderExpression(*windows[0]));
    for (const Tree* window : windows) {
      if (TextOf(*window, "type") != "WINDOW_ROW_NUMBER" || Has(*window, "arg_orders")) {
        return Misused(*window, "row_number() is the only window function that can stream");
      }
      ARROW_ASSIGN_OR_RAISE(const std::string text, duck::RenderExpression(*window));
      if (text != first) return Misused(*window, "a SELECT can rank in only one way");
    }
    if (!Has(*windows[0], "orders")) {
      return Misused(*windows[0], "with no ORDER BY, chance would decide which rows are kept");
    }
    if (const auto found = NodesIn(*windows[0], "class", "COLLATE"); !found.empty()) {
      return planner_.Fault(*found[0],
                            "a ranking cannot use COLLATE. Use lower() or strip_accents()");
    }
    for (const char* function : {"unnest", "unlist"}) {
      const auto found = NodesIn(select["select_list"], "function_name", function);
      if (found.empty()) continue;
      return planner_.Fault(*found[0], "this cannot stand beside QUALIFY. Rank in a subquery");
    }
    return *windows[0];
  }

  arrow::Status Misused(const Tree& place, std::string_view problem) const {
    return planner_.Fault(place, fmt::format("{}. Write it as {}", problem, kExample));
  }

  bool IsRead(const std::string& name) const {
    return std::ranges::contains(read_->field_names(), Lower(name), Lower);
  }

  /// Puts the rank's column in the place of `row_number()` and of its aliases. Returns whether
  /// `expression` had any.
  arrow::Result<bool> UseRank(Tree& expression) {
    const Tree written = expression;
    bool ranks = false, reads_row = false;
    duck::Walk(expression, [&](Tree& node) {
      const std::string_view kind = TextOf(node, "class");
      const Tree path = node.value("column_names", Tree::array());
      const auto alias =
          path.size() == 1 ? ranked_.find(Lower(path[0].get<std::string>())) : ranked_.end();
      if (kind != "WINDOW" && alias == ranked_.end()) {
        reads_row |= kind == "COLUMN_REF" || kind == "STAR";
        return !IsQuery(node);
      }
      node = Named(kind == "WINDOW" ? duck::ColumnRef({kRankColumn}) : alias->second,
                   std::string(TextOf(node, "alias")));
      ranks = true;
      return false;
    });
    if (!ranks || !reads_row) return ranks;
    return planner_.Fault(written,
                          "the rank and other columns cannot meet in one expression here. Rank in "
                          "a subquery, and combine them outside it");
  }

  /// Leaves in the input the items that need no rank, and returns those that give the result.
  arrow::Result<Tree> SplitSelectList() {
    Tree sketch = input_;
    std::map<std::string, Tree> after;
    input_["select_list"] = Tree::array();
    for (Tree& item : sketch["select_list"]) {
      Tree computed = item;
      ARROW_ASSIGN_OR_RAISE(const bool ranks, UseRank(computed));
      if (!ranks) {
        input_["select_list"].push_back(item);
        continue;
      }
      ARROW_RETURN_NOT_OK(duck::KeepName(computed, item));
      const std::string name(TextOf(computed, "alias"));
      if (!IsRead(name)) ranked_[Lower(name)] = Named(computed, "");
      // Only DuckDB knows how many columns the stars before it stand for.
      const std::string marker = fmt::format("{} {}", kRankColumn, after.size());
      after[marker] = std::move(computed);
      ARROW_ASSIGN_OR_RAISE(item, duck::ParseExpression("0"));
      item["alias"] = marker;
      options_.rank_column = kRankColumn;
    }
    ARROW_ASSIGN_OR_RAISE(const auto columns, planner_.ColumnsOf(sketch));
    Tree items = Tree::array();
    for (const std::string& name : columns->field_names()) {
      items.push_back(after.contains(name) ? after[name] : duck::ColumnRef({name}));
      if (!after.contains(name)) selected_.push_back(name);
    }
    visible_items_ = input_["select_list"];
    return items;
  }

  /// Sets the limit, and returns the conditions that ranked rows must still meet.
  arrow::Result<std::vector<Tree>> SplitQualify(const Tree& qualify) {
    std::vector<Tree> filters;
    std::optional<int64_t> limit;
    for (Tree condition : Conjuncts(qualify)) {
      ARROW_ASSIGN_OR_RAISE(const bool ranks, UseRank(condition));
      if (!ranks) {
        filters.push_back(duck::ColumnRef({Hidden(condition)}));
        continue;
      }
      if (auto allowed = ComparisonOf(condition)) {
        const bool reversed = TextOf(condition["left"], "class") == "CONSTANT";
        if (reversed) std::swap(allowed->below, allowed->above);
        const Tree& rank = condition[reversed ? "right" : "left"];
        const Tree number =
            condition[reversed ? "left" : "right"].value("/value/value"_json_pointer, Tree());
        if (!allowed->above && rank == duck::ColumnRef({kRankColumn}) &&
            number.is_number_integer()) {
          const int64_t most =
              std::max<int64_t>(number.get<int64_t>(), 0) - (allowed->equal ? 0 : 1);
          limit = std::min(limit.value_or(most), most);
          if (allowed->below || most == 1) continue;
        }
      }
      options_.rank_column = kRankColumn;
      filters.push_back(std::move(condition));
    }
    if (!limit)
      return Misused(qualify, "this sets no limit on the rank, so it would keep every row");
    options_.limit = *limit;
    return filters;
  }

  /// Computes `expression` before the ranking, in a column that the result lacks.
  std::string Hidden(const Tree& expression) {
    std::string name = fmt::format("{}_value_{}", kRankColumn, ++hidden_);
    input_["select_list"].push_back(Named(expression, name));
    return name;
  }

  /// Without the qualifier that all columns of a lone table may have.
  Tree Unqualified(Tree expression) const {
    const std::string alias = Lower(TableAlias(input_["from_table"]));
    duck::Walk(expression, [&](Tree& node) {
      if (!Has(node, "column_names")) return !IsQuery(node);
      Tree& path = node["column_names"];
      for (Tree& part : path) part = Lower(part.get<std::string>());
      if (path.size() > 1 && path[0] == alias) path.erase(0);
      return false;
    });
    return expression;
  }

  /// The column of the ranking's input that has the value of `expression`.
  arrow::Result<std::string> ColumnFor(const Tree& expression) {
    const Tree plain = Unqualified(expression);
    std::string name = ColumnName(plain);
    if (IsMetadataColumn(name) && !IsRead(name)) return name;
    ARROW_ASSIGN_OR_RAISE(const std::string text, duck::RenderExpression(plain));
    // A name means the input's column before the select list's.
    bool redefined = false;
    for (const Tree& item : visible_items_) {
      std::string own = Lower(TextOf(item, "alias"));
      redefined |=
          IsRead(name) && (own == name || Has(item, "replace_list") || Has(item, "rename_list") ||
                           (Contains(item, IsStar) && !IsStar(item)));
      if (own.empty() && Has(item, "column_names")) {
        own = Lower(item["column_names"].back().get<std::string>());
        redefined |= own == name;
      }
      if (own.empty() || Contains(item, IsStar)) continue;
      ARROW_ASSIGN_OR_RAISE(const std::string its_text, duck::RenderExpression(Unqualified(item)));
      if (its_text != text || std::ranges::contains(selected_, own + "_1", Lower)) continue;
      name = own;
      redefined = false;
      break;
    }
    const auto selected = std::ranges::find(selected_, name, Lower);
    return selected != selected_.end() && !redefined ? *selected : Hidden(expression);
  }

  arrow::Result<OutputTiming> ChooseMode(const Stream& input, const Tree& window) {
    OutputTiming timing;
    ARROW_ASSIGN_OR_RAISE(timing.fingerprint, duck::RenderExpression(Unqualified(window)));
    std::erase_if(options_.keys, [&](const std::string& key) {
      const auto bound = planner_.BoundOf(input, key);
      if (!bound) return false;
      if (options_.window) return options_.window == bound->window && IsTumbling(bound->window);
      if (bound->window.kind == Window::Kind::kSession && !bound->is_end) return false;
      options_.window = bound->window;
      options_.window_column = {key, bound->is_end};
      timing.closed = IsClosed(planner_, input, key);
      timing.closes = true;
      return true;
    });
    if (!options_.window && options_.limit > 1) {
      return planner_.Fault(window,
                            "with no window, only one row of each key can be kept. Write = 1, or "
                            "read through tumble() or hop() and PARTITION BY window_start too");
    }
    const auto first = TimeColumnOf(planner_, input, options_.order[0].column);
    const bool earliest =
        !options_.window && first && first->lag_us == 0 && !options_.order[0].descending;
    if (earliest) options_.order.insert(options_.order.begin(), {std::string(kEventTimeColumn)});
    for (const std::string& column : input.schema->field_names()) {
      const auto bound = planner_.BoundOf(input, column);
      if (bound && (earliest || bound->window == options_.window)) timing.bounds[column] = *bound;
      const auto time = earliest ? TimeColumnOf(planner_, input, column) : std::nullopt;
      if (time && !IsHiddenColumn(column)) timing.times[column] = *time;
    }
    for (size_t index = 0; !options_.window && !earliest && index < options_.keys.size(); ++index) {
      if (std::ranges::contains(selected_, options_.keys[index])) continue;
      return planner_.Fault(window["partitions"][index],
                            "a better row replaces the one that was emitted for its key, so the "
                            "result needs this value as a column. Select it, with a name");
    }
    return timing;
  }

  Planner& planner_;
  /// The query whose rows are ranked.
  Tree input_;
  Tree visible_items_;
  /// The columns of the FROM clause.
  std::shared_ptr<arrow::Schema> read_;
  /// The names that `visible_items_` give.
  std::vector<std::string> selected_;
  /// By alias in lower case: the items that are computed from the rank.
  std::map<std::string, Tree> ranked_;
  int hidden_ = 0;
  RankOptions options_;
};

}  // namespace

arrow::Status LowerRanking(Planner& planner, Tree& select) {
  if (Has(select, "qualify")) return RankLowering(planner, select).Run(select);
  const auto ranks = NodesIn(select["select_list"], "type", "WINDOW_ROW_NUMBER");
  if (ranks.empty()) return arrow::Status::OK();
  return planner.Fault(*ranks[0],
                       fmt::format("the window function row_number() cannot stream "
                                   "without a limit in the same SELECT. Add one, as in {}",
                                   kExample));
}

}  // namespace tailrace::sql
