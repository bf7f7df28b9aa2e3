#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

#include "pipeline/stored_pipeline.h"
#include "tailrace/pipeline/rejects.h"
#include "tailrace/runtime/committer.h"

namespace tailrace::rejects {

/// How much of a stage's dead letters is held in memory at a time.
inline constexpr int64_t kRoundBytes = 128 << 20;

struct Letter : DeadLetter {
  int64_t bytes() const;

  /// Its offset in a topic. In a table, the snapshot that added it, or -1 if upkeep has lost that.
  int64_t place = -1;
  /// In a topic: where reading must resume, so as to get every part of the letters after this one.
  int64_t resume_at = 0;
};

/// `letter`, marked so that no replay takes it. `why` is one sentence, without its full stop.
Letter Barred(Letter letter, std::string_view why);
/// What `Barred` was given, or "".
std::string WhyBarred(const Letter& letter);

/// The letters in order, as few `Rejects` as they make.
std::vector<Rejects> ToRejects(std::span<const Letter> letters);

/// One stage's dead letters, in a table or a topic, and the commits that settle them. After any
/// failure, call `Open` again.
class LetterBox {
 public:
  /// Returns whether it wants more.
  using Visitor = std::function<bool(Letter)>;

  virtual ~LetterBox() = default;

  /// Each letter that has not been settled. Writes nothing, and needs no `Open`.
  virtual arrow::Status ForEach(const Visitor& visit) = 0;

  /// Drops what is not committed, fences any other replay, and starts from the last commit. If
  /// `alone`, a commit also fails once the pipeline has moved from `stage.positions`.
  virtual arrow::Status Open(bool alone) = 0;
  /// Takes the outputs that commit with the letters.
  virtual Committer& committer() = 0;

  /// The next letters, up to `kRoundBytes`; none at the end. Settle each in turn and then seal,
  /// before asking again.
  virtual arrow::Result<std::vector<Letter>> NextRound() = 0;

  /// These settle a letter: as it is, or by putting others in its place, perhaps none.
  virtual void Keep(const Letter& letter) = 0;
  virtual void Replace(const Letter& letter, std::vector<Letter> successors) = 0;

  /// Null if there is nothing to commit. `positions` are the stage's, with their `rekeyed` marks.
  virtual arrow::Result<std::unique_ptr<Commit>> Seal(const Positions& positions) = 0;

  /// Fails if the stage has written to another table of this name than there is now.
  virtual arrow::Status CheckSameTable(const std::string& /*table*/) { return arrow::Status::OK(); }

  /// Whether anything but this pipeline may have changed rows of `table` since `letter` was
  /// written.
  virtual arrow::Result<bool> ChangedByOthers(const std::string& /*table*/,
                                              const Letter& /*letter*/) {
    return false;
  }
};

/// The arguments must outlive the result.
std::unique_ptr<LetterBox> MakeTableBox(const StoredPipeline& pipeline, const StoredStage& stage);
std::unique_ptr<LetterBox> MakeTopicBox(const StoredPipeline& pipeline, const StoredStage& stage);

/// Whether the letters go to a connector's own topic, where they can only be looked at.
bool HasConnectsLetters(const PipelineSpec& spec);
/// Whichever the stage has.
std::unique_ptr<LetterBox> BoxOf(const StoredPipeline& pipeline, const StoredStage& stage);

/// Call this before a stage moves to `positions`. It bars the letters of the records that will be
/// read again, since a replay would then write those twice.
arrow::Status BarRereadLetters(const StoredPipeline& pipeline, const StoredStage& stage,
                               const Positions& positions);

}  // namespace tailrace::rejects
