#include "pipeline/lineage.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "tailrace/sql/view.h"

namespace tailrace {

KeyPath KeyOfView(const ViewSpec& view) {
  return view.code ? KeyPath{"view", view.name} : KeyPath{"view", view.name, "sql"};
}

Lineage::Lineage(const PipelineSpec& spec, Problems& problems) : spec_(spec), problems_(problems) {
  for (const SourceSpec& source : spec.sources) sources_of_[Lower(source.name)] = {&source};
  for (const LookupSpec& lookup : spec.lookups) sources_of_.try_emplace(Lower(lookup.name));
  for (const ViewSpec& view : spec.views) Visit(view, {});
}

bool Lineage::Visit(const ViewSpec& view, std::vector<const ViewSpec*> readers) {
  if (!visited_.insert(&view).second) return std::ranges::contains(ordered_views_, &view);
  if (view.sql.empty() && !view.code) return false;
  const KeyPath key = KeyOfView(view);
  const auto relations = view.code ? std::vector{view.from} : RelationsOf(view.sql);
  if (!problems_.Check(key, relations.status())) return false;

  readers.push_back(&view);
  std::set<const SourceSpec*> sources;
  for (const std::string& written : *relations) {
    const std::string& relation =
        Lower(written) == kSelf && !view.from.empty() ? view.from : written;
    const std::string name = Lower(relation);
    const auto inner = std::ranges::find(spec_.views, name,
                                         [](const ViewSpec& other) { return Lower(other.name); });
    if (!sources_of_.contains(name) && inner == spec_.views.end()) {
      std::vector<std::string> known;
      known.reserve(spec_.sources.size() + spec_.lookups.size() + spec_.views.size());
      for (const SourceSpec& source : spec_.sources) known.push_back(source.name);
      for (const LookupSpec& lookup : spec_.lookups) known.push_back(lookup.name);
      for (const ViewSpec& other : spec_.views) known.push_back(other.name);
      problems_.Add(
          key, fmt::format("no source or view is named {}.{} This pipeline has: {}",
                           Quoted(relation), DidYouMean(relation, known), fmt::join(known, ", ")));
      return false;
    }
    if (!sources_of_.contains(name) && !Visit(*inner, readers)) {
      if (std::ranges::contains(readers, &*inner)) {
        problems_.Add(key, fmt::format("this view reads {}, which depends on this view. Read a "
                                       "source or an independent view",
                                       Quoted(relation)));
      }
      return false;
    }
    sources.insert_range(sources_of_[name]);
    inputs_[&view].push_back(name);
  }
  inputs_.try_emplace(&view);
  sources_of_.try_emplace(Lower(view.name), std::move(sources));
  ordered_views_.push_back(&view);
  return true;
}

const std::vector<std::string>& Lineage::InputsOf(const ViewSpec& view) const {
  return inputs_.at(&view);
}

bool Lineage::Feeds(const SourceSpec& source, const std::string& relation) const {
  const auto found = sources_of_.find(Lower(relation));
  return found != sources_of_.end() && found->second.contains(&source);
}

}  // namespace tailrace
