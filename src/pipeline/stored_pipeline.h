#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "pipeline/stages.h"

namespace tailrace {

struct StoredStage : StageSpec {
  /// Those that it reads, internal ones included.
  std::map<std::string, TopicInfo> topics;
  std::optional<Positions> positions;
};

/// A pipeline's stages and what they have committed, for looking at or changing from outside. Each
/// call makes one attempt.
class StoredPipeline {
 public:
  /// With `to_run`, sources are sampled as for a run, so that the stages can take records.
  static arrow::Result<StoredPipeline> Open(PipelineSpec spec, bool to_run = false);

  /// Reads the positions again.
  arrow::Status Read(StoredStage& stage) const;
  arrow::Result<StageClients> Connect(StageSpec stage) const;
  arrow::Result<bool> IsRunning(const StoredStage& stage) const;

  arrow::Status CheckCanMove() const;
  arrow::Status Move(const StoredStage& stage, const Positions& positions) const;

  /// The exchange that `topic` is for, if any.
  const Exchange* ExchangeOf(const std::string& topic) const;

  PipelineSpec spec;
  std::unique_ptr<Cluster> cluster;
  std::shared_ptr<Lake> lake;  ///< Null if there is none yet.
  std::vector<StoredStage> stages;

 private:
  arrow::Status Load(bool to_run);
};

}  // namespace tailrace
