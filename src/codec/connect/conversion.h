#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "codec/connect/converters.h"
#include "codec/connect/settings.h"

namespace tailrace::connect {

/// The Java classes that can be a transform's or a predicate's `type`.
std::vector<std::string> TransformClasses();
std::vector<std::string> PredicateClasses();

/// Where a record became bad, in the words of Connect's dead letters.
struct Stage {
  /// Begins the detail of each fault that arises there.
  std::string label;
  std::string name;
  std::string class_name;
};

/// What becomes of a record before its table: two converters, then transforms in order, each
/// perhaps gated by a predicate. Immutable, so threads share one.
class Conversion {
 public:
  /// What the steps make of one topic, on one path.
  struct Route {
    /// Before each step, and after the last.
    std::vector<std::string> topics;
    /// For each step, whether the topic lets it apply.
    std::vector<bool> open;
    /// A filter drops every record.
    bool dropped = false;
  };

  /// Reads `key.converter`, `value.converter`, `transforms`, `predicates` and the keys under them.
  /// It is of use only if they have no faults.
  explicit Conversion(const Settings& config);
  ~Conversion();

  const ConverterSpec& converter(Part part) const { return part == Part::kKey ? key_ : value_; }
  const Stage& stage(Part part) const { return stages_[part == Part::kKey ? 0 : 1]; }
  /// Where the fault with this detail arose. Null if that was at the table.
  const Stage* StageOf(std::string_view detail) const;
  bool unwraps_changes() const { return unwraps_changes_; }

  /// Records of one topic can end up with so many names.
  int paths() const { return paths_; }
  Route Follow(const std::string& topic, int path) const;

  /// `routes` are those of the sheet's topic, by path.
  void Transform(Sheet& sheet, const std::vector<Route>& routes) const;

 private:
  struct Step;

  void ReadStep(const Settings& config, const std::string& alias);

  ConverterSpec key_;
  ConverterSpec value_;
  std::vector<Step> steps_;
  /// The key's converter, the value's, then the steps.
  std::vector<Stage> stages_;
  int paths_ = 1;
  bool unwraps_changes_ = false;
};

}  // namespace tailrace::connect
