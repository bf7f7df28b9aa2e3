#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/topology/topology.h"
#include "topology/saved_state.h"
#include "topology/topic_matcher.h"

namespace tailrace {

/// How many partitions each topic has.
using TopicSizes = std::map<std::string, int32_t>;

/// The watermark of every origin of a stage: of those that this process holds, and of the others
/// as they were last committed.
///
/// An idle origin is not left out of the minimum. Its own watermark is raised to the others', and
/// committed. So no node is ever ahead of an origin, and a late row is always caught at its source,
/// where it still has its record.
class OriginClocks {
 public:
  /// How the reading of an origin stands.
  struct Reading {
    /// Records between what has been processed and the high watermark, for an origin held here.
    int64_t unread = 0;
    /// Some of those cannot be read yet.
    bool blocked = false;
    /// The run need read no further in it.
    bool at_bound = false;
  };
  using ReadingOf = std::function<Reading(const TopicPartition&)>;
  /// Asks the broker which of these have nothing unread.
  using Confirm =
      std::function<arrow::Result<std::set<TopicPartition>>(const std::vector<TopicPartition>&)>;

  /// What holds a watermark back. `kind` is the same for as long as the cause is.
  struct Stall {
    int64_t watermark_us;
    std::string kind;
    std::string text;
    /// What windows wait for, in a few words.
    std::string brief;
  };

  /// Follows the sources of a placed topology that something times. `topology` must outlive this.
  static arrow::Result<OriginClocks> Make(const Topology& topology, const std::string& pipeline);

  bool Follows(int source) const { return sources_.contains(source); }
  bool Reads(int source, const std::string& topic) const;
  bool Has(const TopicPartition& origin) const { return origins_.contains(origin); }
  bool has_remote() const;

  /// An origin that is not `known` to the stage came after the others, and starts where they are.
  void SetTopics(const TopicSizes& topics, const std::map<TopicPartition, SavedState>& known);
  /// Takes in another process's commit.
  void Hear(const TopicPartition& origin, const SavedState& saved);
  void Hold(const TopicPartition& origin, const SavedState& saved, int64_t now_ms);
  void Drop(const TopicPartition& origin);
  void Save(const TopicPartition& origin, SavedState& saved) const;

  /// Counts a processed batch. `latest_us` is by source.
  void Observe(const TopicPartition& origin, const std::map<int, int64_t>& latest_us,
               int64_t records, int64_t now_ms);

  /// Nothing unless `source` is followed and reads `origin`.
  std::optional<Progress> ProgressOf(int source, const TopicPartition& origin) const;

  /// Raises the origins that are idle, and joins in a drain that another process began. With
  /// `draining`, one at its bound need not wait to be idle. Returns whether anything changed.
  arrow::Result<bool> Settle(const ReadingOf& reading, const Confirm& confirm, int64_t now_ms,
                             bool draining);

  /// The latest time that each group of sources has shown.
  using Times = std::map<int, int64_t>;
  Times LatestTimes() const;
  /// Has every held origin drain up to those. Returns whether that changed any.
  bool Drain(const Times& times);
  /// Whether `committed` shows that every origin has.
  bool IsDrained(const Times& times, const std::map<TopicPartition, SavedState>& committed) const;

  /// The held origins that have run so far ahead that reading on would only add to the state.
  std::set<TopicPartition> Ahead(const ReadingOf& reading, bool heeds_remote);

  /// One for each group of sources that has had a row since its last drain.
  std::vector<Stall> Stalls(const ReadingOf& reading, int64_t now_ms) const;

 private:
  struct Followed {
    const Topology::Entry* entry;
    const EventTime* time;
    TopicMatcher matcher;
    /// Sources that meet in a timed node share one.
    int group;
  };

  struct Lane : OriginTime {
    /// For each batch that may still be ahead: the watermark after it, and its records.
    std::deque<std::pair<int64_t, int64_t>> batches;
    int64_t records = 0;
    /// What it starts from until it has been committed.
    int64_t first_watermark_us = kNoWatermark;
  };

  struct Origin {
    /// By source.
    std::map<int, Lane> lanes;
    bool held = false;
    bool idle = false;
    int64_t moved_at_ms = 0;
    int64_t idle_after_ms = 0;
  };

  struct Extreme {
    const TopicPartition* origin = nullptr;
    int source = 0;
    int64_t value = kNoWatermark;
  };
  using Counts = std::function<bool(const TopicPartition&, const Origin&)>;

  /// By group, the least watermark among the origins that count.
  std::map<int, Extreme> Slowest(const Counts& counts) const;
  /// By group.
  std::map<int, int64_t> Most(int64_t (*of)(const OriginTime&)) const;
  /// By group, the watermark for idle origins if `resting` are the held ones that are.
  std::map<int, int64_t> Floors(const std::set<TopicPartition>& resting) const;
  void Load(Origin& origin, const SavedState& saved) const;
  Stall Explain(const Extreme& slowest, const Reading& reading, int64_t now_ms) const;

  std::map<int, Followed> sources_;
  /// No pattern reads these.
  std::set<std::string> internal_topics_;
  std::map<TopicPartition, Origin> origins_;
};

}  // namespace tailrace
