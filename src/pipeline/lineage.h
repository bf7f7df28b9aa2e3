#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "tailrace/pipeline/problems.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace {

/// What a query may call its view's `from`.
inline constexpr std::string_view kSelf = "self";

/// Where the faults of a view's query or code belong.
KeyPath KeyOfView(const ViewSpec& view);

/// Which sources and views read which. Names match without regard to ASCII case, as in SQL.
class Lineage {
 public:
  /// Reports views that are not queries, read what does not exist, or read themselves. `spec` must
  /// outlive this object.
  Lineage(const PipelineSpec& spec, Problems& problems);

  /// The sound views, each after those that it reads.
  const std::vector<const ViewSpec*>& views() const { return ordered_views_; }

  /// What a sound view reads directly, in lower case.
  const std::vector<std::string>& InputsOf(const ViewSpec& view) const;

  /// Whether rows of `source` reach `relation`, which may be that source itself.
  bool Feeds(const SourceSpec& source, const std::string& relation) const;

 private:
  /// Returns whether `view` is sound. `readers` are the views that wait for the answer.
  bool Visit(const ViewSpec& view, std::vector<const ViewSpec*> readers);

  const PipelineSpec& spec_;
  Problems& problems_;
  std::set<const ViewSpec*> visited_;
  std::vector<const ViewSpec*> ordered_views_;
  std::map<const ViewSpec*, std::vector<std::string>> inputs_;
  std::map<std::string, std::set<const SourceSpec*>> sources_of_;
};

}  // namespace tailrace
