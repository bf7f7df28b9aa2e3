#include "pipeline/rejects/order_guard.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/text.h"
#include "pipeline/rejects/witness.h"
#include "pipeline/topic_reader.h"
#include "topology/graph.h"

namespace tailrace::rejects {
namespace {

constexpr int64_t kNever = -1;

constexpr const char* kOthersWrote =
    "something else has changed its table since, or the snapshots that would tell have expired";
constexpr const char* kTruncates = "it is a truncate, which would delete later rows";
constexpr const char* kMergesWithLater =
    "a later record has changed a part of its key's row, and the two cannot be merged";
constexpr const char* kInOtherPartition =
    "another partition has its key too, and nothing says which record is the later";
constexpr const char* kLaterUnreadable =
    "a record that may be a later one for its key cannot be read, and is not a reject";
constexpr const char* kLaterLetter = "a later record for its key is a reject too";
constexpr const char* kLogIsGone =
    "its topic no longer has all the records since, one of which may have changed its key";
constexpr const char* kPartlySuperseded = "later records have replaced only some of its rows";

/// The last offsets at which one partition did each thing to one key.
struct Trail {
  int64_t deleted_at = kNever;
  int64_t set_at = kNever;
  int64_t set_whole_at = kNever;
  bool was_set_in_part = false;
  std::map<std::string, int64_t> column_set_at;
  /// Just for the values of `order_by` that letters have.
  std::map<std::string, int64_t> order_at;
};

struct KeyHistory {
  std::set<std::string> orders;
  std::map<TopicPartition, Trail> trails;
  /// Of the records that are letters, and so may or may not come to be written.
  std::map<TopicPartition, Trail> letter_trails;
  /// The last of those that this replay is not going to write in its turn.
  std::map<TopicPartition, int64_t> out_of_turn_at;
};

/// A letter that is to be written at one sink.
struct Claim {
  struct Change : KeyChange {
    std::string target;
    KeyHistory* history;
  };

  const Letter& letter;
  Verdict& verdict;
  int node;
  int sink;
  std::vector<Change> changes;
  bool is_in_log = false;
};

struct PartitionFacts {
  /// Set if its first records are gone: the time of the first that is left.
  std::optional<int64_t> trimmed_until_ms;
  /// The last record that no sink took, and the last of each key that a letter has.
  int64_t unreadable_at = kNever;
  std::map<std::string, int64_t> key_unreadable_at;
  /// By target.
  std::map<std::string, int64_t> truncated_at;
  /// A table itself drops the changes from before a truncate that has a sequence.
  bool has_bare_truncate = false;
};

int64_t OffsetIn(const std::map<std::string, int64_t>& offsets, const std::string& name) {
  const auto found = offsets.find(name);
  return found == offsets.end() ? kNever : found->second;
}

class OrderGuard {
 public:
  OrderGuard(const GuardedStage& guarded, const std::vector<int>& sinks)
      : guarded_(guarded),
        routes_(guarded.routes),
        sinks_(sinks),
        table_(RoleOf<TableSink>(routes_.entry(sinks[0]))),
        positions_(guarded.stage.positions.value_or(Positions())),
        witness_(table_ ? &guarded.box.committer() : nullptr) {}

  arrow::Status Run(std::span<Case> cases) {
    for (Case& each : cases) {
      for (const int sink : sinks_) {
        const auto verdict = each.verdicts.find(sink);
        if (verdict == each.verdicts.end() || verdict->second.kind != Verdict::Kind::kWrite)
          continue;
        Claim claim{*each.letter, verdict->second, each.node, sink};
        ARROW_RETURN_NOT_OK(Rehearse(claim));
        if (claim.verdict.kind != Verdict::Kind::kWrite || claim.changes.empty()) continue;
        claims_at_[claim.letter.origin][claim.letter.offset].push_back(claims_.size());
        letters_[claim.letter.origin].push_back(claim.letter.offset);
        if (claim.letter.key) record_keys_.insert(*claim.letter.key);
        claims_.push_back(std::move(claim));
      }
    }
    if (claims_.empty()) return arrow::Status::OK();
    FindLetters();
    ARROW_RETURN_NOT_OK(ReadTopics());
    for (Claim& claim : claims_) {
      for (const Claim::Change& change : claim.changes) {
        Note(change, claim.letter.offset, *change.history,
             change.history->letter_trails[claim.letter.origin]);
      }
    }
    for (Claim& claim : claims_) {
      claim.verdict = Judge(claim);
      // A topic's letters need not be in their records' order, and an earlier one may follow.
      for (const Claim::Change& change : claim.changes)
        NoteOutOfTurn(claim.letter.origin, claim.letter.offset, *change.history);
    }
    return arrow::Status::OK();
  }

 private:
  using RecordKeys = std::set<std::string, std::less<>>;

  static Verdict Hold(std::string why) { return {Verdict::Kind::kHold, std::move(why)}; }

  arrow::Status CheckGoingOn() const {
    return guarded_.stop.stop_requested() ? arrow::Status::Cancelled("the replay was stopped")
                                          : arrow::Status::OK();
  }

  /// Finds the keys that the letter would change.
  arrow::Status Rehearse(Claim& claim) {
    ARROW_RETURN_NOT_OK(CheckGoingOn());
    if (table_) {
      const std::string table = routes_.TableOf(claim.sink, claim.letter.origin.topic);
      ARROW_ASSIGN_OR_RAISE(const bool changed, guarded_.box.ChangedByOthers(table, claim.letter));
      if (changed) {
        claim.verdict = {Verdict::Kind::kBar, kOthersWrote};
        return arrow::Status::OK();
      }
    }
    const std::pair way(claim.node, claim.sink);
    if (!lanes_.contains(way)) {
      ARROW_ASSIGN_OR_RAISE(
          Lane lane, Lane::Make(routes_, claim.node, {claim.sink}, witness_, guarded_.waiter));
      lanes_.emplace(way, std::move(lane));
    }
    witness_.on_truncate = [&](auto&&...) { claim.verdict = Hold(kTruncates); };
    witness_.on_change = [&](const std::string& target, std::string_view key, auto& describe) {
      KeyHistory& history = histories_[target][std::string(key)];
      claim.changes.push_back({describe(), target, &history});
      history.orders.insert(claim.changes.back().order);
    };
    one_record_.Append(claim.letter.view());
    Lane& lane = lanes_.at(way);
    return lane.Process(one_record_.Finish(claim.letter.origin), [&](Job& job) {
      Position position;
      ARROW_RETURN_NOT_OK(lane.Deliver(job, position));
      if (job.rejects.empty()) return arrow::Status::OK();
      const Faults& faults = job.rejects[0].rejects.faults;
      claim.verdict = Hold(faults.detail(*faults.begin()));
      return arrow::Status::OK();
    });
  }

  void FindLetters() {
    for (const auto& [node, partitions] : guarded_.all_letters) {
      if (std::ranges::none_of(sinks_, [&](int sink) { return routes_.Feeds(node, sink); }))
        continue;
      for (const auto& [partition, offsets] : partitions) letters_[partition].append_range(offsets);
    }
    for (auto& offsets : std::views::values(letters_)) std::ranges::sort(offsets);
  }

  arrow::Status ReadTopics() {
    Cluster& cluster = *guarded_.pipeline.cluster;
    std::vector<TopicPartition> partitions = PartitionsOf(guarded_.stage.topics);
    std::erase_if(partitions, [&](const TopicPartition& partition) {
      const auto reads = [&](int sink) { return routes_.SourceOf(sink, partition.topic); };
      return !positions_.contains(partition) ||
             std::ranges::none_of(sinks_, [&](int sink) { return reads(sink).has_value(); });
    });
    ARROW_ASSIGN_OR_RAISE(Offsets starts, cluster.OffsetsAt(partitions, kEarliestTime));
    ARROW_ASSIGN_OR_RAISE(Offsets ends, cluster.OffsetsAt(partitions, kLatestTime));
    for (auto& [partition, start] : starts) {
      ends[partition] = std::min(ends[partition], positions_.at(partition).next_offset);
      PartitionFacts& facts = partitions_[partition];
      if (start > 0) facts.trimmed_until_ms = INT64_MAX;
      // What comes before a letter matters only to the letters of other partitions.
      if (claims_at_.size() == 1 && claims_at_.contains(partition)) {
        start = std::max(start, claims_at_.at(partition).begin()->first);
      }
    }
    ARROW_ASSIGN_OR_RAISE(Lane lane,
                          Lane::Make(routes_, std::nullopt, sinks_, witness_, guarded_.waiter));
    ARROW_ASSIGN_OR_RAISE(auto reader, TopicReader::Open(guarded_.pipeline.spec.kafka, cluster,
                                                         guarded_.stage.group, starts, ends));
    while (!reader.done()) {
      ARROW_RETURN_NOT_OK(CheckGoingOn());
      ARROW_ASSIGN_OR_RAISE(const std::vector<Records> batches, reader.Next());
      for (const Records& batch : batches) ARROW_RETURN_NOT_OK(ReadBatch(lane, batch));
    }
    return arrow::Status::OK();
  }

  /// Cuts the batch at each letter, so that all of a piece is on one side of every letter.
  arrow::Status ReadBatch(Lane& lane, const Records& batch) {
    PartitionFacts& facts = partitions_.at(batch.origin());
    if (facts.trimmed_until_ms == INT64_MAX) facts.trimmed_until_ms = batch[0].timestamp_ms;
    const std::vector<int64_t>& letters = letters_[batch.origin()];
    const auto& claims_at = claims_at_[batch.origin()];
    for (int64_t start = 0, end = 0; start < batch.size(); start = end) {
      const RecordView first = batch[start];
      const auto next = std::ranges::lower_bound(letters, first.offset);
      const bool is_letter = next != letters.end() && *next == first.offset;
      const int64_t limit = next == letters.end() ? INT64_MAX : *next;
      for (end = start + 1; end < batch.size() && batch[end].offset < limit;) ++end;
      bool is_pending = false;
      const auto own = claims_at.find(first.offset);
      for (const size_t index :
           own != claims_at.end() ? std::span(own->second) : std::span<const size_t>()) {
        Claim& claim = claims_[index];
        claim.is_in_log =
            first.key == claim.letter.key && first.timestamp_ms == claim.letter.timestamp_ms;
        is_pending |= claim.is_in_log;
      }
      // It has not been written, and will be in its turn.
      if (is_pending && sinks_.size() == 1) continue;
      ARROW_RETURN_NOT_OK(ReadPiece(lane, batch.Slice(start, end - start), is_letter, facts));
    }
    return arrow::Status::OK();
  }

  arrow::Status ReadPiece(Lane& lane, const Records& piece, bool is_letter, PartitionFacts& facts) {
    const int64_t at = piece[0].offset;
    witness_.on_truncate = [&](const std::string& target, std::optional<int64_t> sequence) {
      facts.truncated_at[target] = at;
      facts.has_bare_truncate |= !sequence;
    };
    witness_.on_change = [&](const std::string& target, std::string_view key, auto& describe) {
      auto& keys = histories_[target];
      const auto history = keys.find(key);
      if (history == keys.end()) return;
      KeyHistory& known = history->second;
      Note(describe(), at, known, (is_letter ? known.letter_trails : known.trails)[piece.origin()]);
      if (is_letter) NoteOutOfTurn(piece.origin(), at, known);
    };
    return lane.Process(piece, [&](Job& job) {
      Position position;
      ARROW_RETURN_NOT_OK(lane.Deliver(job, position));
      // Unless it is a letter, the pipeline may have taken it before it was edited.
      for (const Job::NodeRejects& found : job.rejects) {
        for (const auto& fault : found.rejects.faults) {
          if (is_letter) break;
          facts.unreadable_at = at;
          const auto key = found.rejects.input[fault.index].key;
          if (key && record_keys_.contains(*key)) facts.key_unreadable_at[std::string(*key)] = at;
        }
      }
      return arrow::Status::OK();
    });
  }

  static void NoteOutOfTurn(const TopicPartition& partition, int64_t at, KeyHistory& history) {
    int64_t& last = history.out_of_turn_at.try_emplace(partition, at).first->second;
    last = std::max(last, at);
  }

  static void Note(const KeyChange& change, int64_t at, const KeyHistory& history, Trail& trail) {
    (change.deletes ? trail.deleted_at : trail.set_at) = at;
    if (change.deletes) return;
    if (history.orders.contains(change.order)) trail.order_at[change.order] = at;
    if (change.is_whole) {
      trail.set_whole_at = at;
      return;
    }
    trail.was_set_in_part = true;
    for (const std::string& column : change.columns) trail.column_set_at[column] = at;
  }

  /// Whether records of `topic` may reach the target that the letter does.
  bool Shares(const Claim& claim, const std::string& topic) const {
    if (!table_ || topic == claim.letter.origin.topic) return true;
    const std::string table = Lower(routes_.TableOf(claim.sink, claim.letter.origin.topic));
    return std::ranges::any_of(
        sinks_, [&](int sink) { return Lower(routes_.TableOf(sink, topic)) == table; });
  }

  /// Whether one topic feeds the target, and records with different keys never change one row.
  bool IsKeyedByRecord(const Claim& claim) const {
    if (!claim.letter.key || (table_ && table_->ignores_tombstones)) return false;
    return std::ranges::all_of(std::views::keys(partitions_), [&](const TopicPartition& partition) {
      if (partition.topic != claim.letter.origin.topic) return !Shares(claim, partition.topic);
      return positions_.at(partition).rekeyed.empty();
    });
  }

  /// By what the topics show of one key.
  Verdict JudgeChange(const Letter& letter, const Claim::Change& change) const {
    static const Trail untouched;
    const auto& trails = change.history->trails;
    const Trail& own = trails.contains(letter.origin) ? trails.at(letter.origin) : untouched;
    const auto facts = partitions_.find(letter.origin);
    if (own.deleted_at > letter.offset ||
        (facts != partitions_.end() &&
         OffsetIn(facts->second.truncated_at, change.target) > letter.offset)) {
      return {Verdict::Kind::kSuperseded};
    }
    const bool has_order = table_ && !table_->order_by.empty();
    if (own.set_at > letter.offset) {
      const auto is_set_later = [&](const std::string& column) {
        return OffsetIn(own.column_set_at, column) > letter.offset;
      };
      if (own.set_whole_at <= letter.offset &&
          (change.deletes || !std::ranges::all_of(change.columns, is_set_later))) {
        return Hold(kMergesWithLater);
      }
      // The table compares the values of `order_by`, but would let the letter win a tie.
      if (!has_order || OffsetIn(own.order_at, change.order) > letter.offset) {
        return {Verdict::Kind::kSuperseded};
      }
      if (change.deletes) return Hold(kMergesWithLater);
    }
    const auto& out_of_turn_at = change.history->out_of_turn_at;
    if (out_of_turn_at.contains(letter.origin) &&
        out_of_turn_at.at(letter.origin) > letter.offset) {
      return Hold(kLaterLetter);
    }
    for (const auto* some : {&trails, &std::as_const(change.history->letter_trails)}) {
      for (const auto& [partition, trail] : *some) {
        const bool order_decides = has_order && !change.deletes && trail.deleted_at == kNever &&
                                   !trail.was_set_in_part && !trail.order_at.contains(change.order);
        if (partition != letter.origin && !order_decides) return Hold(kInOtherPartition);
      }
    }
    return {};
  }

  /// By what the topics cannot show.
  Verdict JudgeGaps(const Claim& claim) const {
    const Letter& letter = claim.letter;
    if (!claim.is_in_log) return Hold(kLogIsGone);
    const bool by_record = IsKeyedByRecord(claim);
    for (const auto& [partition, facts] : partitions_) {
      if (!Shares(claim, partition.topic)) continue;
      const bool is_own = partition == letter.origin;
      const int64_t unreadable_at =
          by_record ? OffsetIn(facts.key_unreadable_at, *letter.key) : facts.unreadable_at;
      if (unreadable_at > (is_own ? letter.offset : kNever)) return Hold(kLaterUnreadable);
      if (is_own) continue;
      if (facts.has_bare_truncate) return Hold(kInOtherPartition);
      if (!by_record && facts.trimmed_until_ms > letter.timestamp_ms) return Hold(kLogIsGone);
    }
    return {};
  }

  Verdict Judge(const Claim& claim) const {
    size_t superseded = 0;
    for (const Claim::Change& change : claim.changes) {
      Verdict verdict = JudgeChange(claim.letter, change);
      if (verdict.kind == Verdict::Kind::kHold) return verdict;
      superseded += verdict.kind == Verdict::Kind::kSuperseded ? 1 : 0;
    }
    if (superseded == claim.changes.size()) return {Verdict::Kind::kSuperseded};
    return superseded > 0 ? Hold(kPartlySuperseded) : JudgeGaps(claim);
  }

  const GuardedStage& guarded_;
  const Routes& routes_;
  const std::vector<int>& sinks_;
  /// Null for a topic.
  const TableSink* const table_;
  const Positions positions_;
  Witness witness_;
  /// By the node that refused a letter, and a sink.
  std::map<std::pair<int, int>, Lane> lanes_;
  RecordsBuilder one_record_;

  std::vector<Claim> claims_;
  /// Their indexes, by offset.
  std::map<TopicPartition, std::map<int64_t, std::vector<size_t>>> claims_at_;
  /// In order, the offset of every letter that did not reach the sinks.
  std::map<TopicPartition, std::vector<int64_t>> letters_;
  RecordKeys record_keys_;
  /// By target, for the keys that letters change.
  std::map<std::string, std::map<std::string, KeyHistory, std::less<>>> histories_;
  std::map<TopicPartition, PartitionFacts> partitions_;
};

}  // namespace

arrow::Status GuardOrder(const GuardedStage& guarded, const std::vector<int>& sinks,
                         std::span<Case> cases) {
  return OrderGuard(guarded, sinks).Run(cases);
}

}  // namespace tailrace::rejects
