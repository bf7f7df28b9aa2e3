#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

#include "tailrace/topology/topology.h"

namespace tailrace {

/// Tells which topics a source reads. Immutable, so threads may share one.
class TopicMatcher {
 public:
  /// A configuration fault if the pattern is not a regular expression.
  static arrow::Result<TopicMatcher> Make(const Source& source);

  bool Matches(const std::string& topic) const;

  /// How many groups the pattern captures.
  int captures() const;

  /// Fills `{topic}` and `{1}` to `{9}` in a table's name.
  std::string Expand(std::string_view table, const std::string& topic) const;

 private:
  struct Pattern;

  std::vector<std::string> topics_;
  std::shared_ptr<const Pattern> pattern_;
};

/// The highest capture that a table's name uses: 0 for just `{topic}`, -1 for a fixed name.
int HighestCapture(std::string_view table);

}  // namespace tailrace
