#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include <arrow/status.h>

#include "pipeline/rejects/lane.h"
#include "pipeline/rejects/letter_box.h"

namespace tailrace::rejects {

/// What a replay does with a letter at one end of its way.
struct Verdict {
  enum class Kind : uint8_t {
    kWrite,
    kSuperseded,
    kHold,
    /// A hold whose evidence a new letter would lack, so that one must be barred.
    kBar,
  };

  Kind kind = Kind::kWrite;
  std::string why;
};

/// A letter on its way through a replay.
struct Case {
  const Letter* letter = nullptr;
  /// The one that refused it.
  int node = -1;
  /// If this is set, the letter stays as it is, and has no verdicts.
  std::string why_kept;
  /// By `Routes::EndsOf(node)`.
  std::map<int, Verdict> verdicts;
};

/// The offsets of dead letters, by the node that refused them and their partition.
using LetterOffsets = std::map<int, std::map<TopicPartition, std::vector<int64_t>>>;

/// What a guard works with. The pipeline must be stopped.
struct GuardedStage {
  const StoredPipeline& pipeline;
  const StoredStage& stage;
  const Routes& routes;
  LetterBox& box;
  /// Of every round. A record that is another round's letter may never be written.
  const LetterOffsets& all_letters;
  Waiter& waiter;
  std::stop_token stop;
};

/// Makes sure that no letter beats a later record. `sinks` are all those of one keyed table, or of
/// one compacted topic. Reads what the pipeline has read of their topics, and changes the `kWrite`
/// verdicts at those sinks wherever a letter's key has been written since, or may have been.
arrow::Status GuardOrder(const GuardedStage& guarded, const std::vector<int>& sinks,
                         std::span<Case> cases);

}  // namespace tailrace::rejects
