#include "sql/column_use.h"

#include <algorithm>

#include "base/text.h"
#include "duck/syntax.h"
#include "sql/trees.h"

namespace tailrace::sql {
namespace {

using duck::Has;
using duck::TextOf;
using duck::Tree;

class UseFinder {
 public:
  void Add(const Tree& query) {
    duck::Walk(query, [&](const Tree& node) {
      Visit(node);
      return true;
    });
  }

  ColumnUse Finish() {
    for (size_t known = 0; std::exchange(known, use_.read.size()) != use_.read.size();) {
      for (const auto& [alias, name] : renames_) {
        if (use_.read.contains(alias)) use_.read.insert(name);
      }
    }
    // A table's name stands for its whole row.
    use_.reads_all |= std::ranges::any_of(
        whole_names_, [&](const std::string& name) { return tables_.contains(name); });
    return use_;
  }

 private:
  void Visit(const Tree& node) {
    for (const char* key : {"table_name", "alias"}) {
      if (Has(node, key) && !Has(node, "class")) tables_.insert(Lower(TextOf(node, key)));
    }
    // These rename by position, so names no longer say what is read.
    use_.reads_all |= Has(node, "column_name_alias") || Has(node, "rename_list") ||
                      TextOf(node, "class") == "POSITIONAL_REFERENCE";
    if (Has(node, "select_list")) {
      for (const Tree& item : node["select_list"]) passed_on_.insert(&item);
    }
    if (IsStar(node)) use_.reads_all |= !passed_on_.contains(&node);
    if (!IsColumn(node)) return;
    const Tree& parts = node["column_names"];
    const std::string last = Lower(parts.back().get<std::string>());
    if (parts.size() == 1) whole_names_.insert(last);
    const bool is_copy = passed_on_.contains(&node);
    if (is_copy && Has(node, "alias")) renames_.emplace_back(Lower(TextOf(node, "alias")), last);
    // An earlier part may be a struct or a JSON column.
    for (size_t part = 0; part < parts.size() - (is_copy ? 1 : 0); ++part) {
      use_.read.insert(Lower(parts[part].get<std::string>()));
    }
  }

  ColumnUse use_;
  std::set<const Tree*> passed_on_;
  std::set<std::string> tables_;
  std::set<std::string> whole_names_;
  std::vector<std::pair<std::string, std::string>> renames_;
};

}  // namespace

ColumnUse ColumnUseOf(const std::vector<std::string>& queries) {
  std::vector<Tree> trees;
  for (const std::string& query : queries) {
    auto tree = duck::ParseQuery(query);
    if (!tree.ok()) return {.reads_all = true};
    trees.push_back(*std::move(tree));
  }
  UseFinder finder;
  for (const Tree& tree : trees) finder.Add(tree);
  return finder.Finish();
}

}  // namespace tailrace::sql
