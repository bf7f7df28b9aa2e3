#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include <arrow/result.h>

#include "runtime/stage_inputs.h"
#include "tailrace/base/waiter.h"
#include "tailrace/runtime/runner.h"
#include "topology/stage_state.h"

namespace tailrace {

/// Makes sealed commits durable, one at a time: the checkpoint first, then the commit that names
/// it, and then it removes what that has made needless.
class Publisher {
 public:
  struct Published {
    Positions next;
    Tally tally;
    int64_t took_ms = 0;
    /// With the tidying up that follows.
    int64_t ended_at_ms = 0;
  };

  /// The arguments must outlive this object. With a pool, it works in the background.
  Publisher(Cluster& cluster, const StageInputs& inputs, const RunnerOptions& options,
            Waiter& waiter);
  ~Publisher();

  bool busy() const { return published_.has_value(); }

  void Start(std::shared_ptr<Commit> commit, StageState::Checkpoint checkpoint, Published what);

  /// The outcome of the commit under way, if there is one and it ends within the time.
  arrow::Result<std::optional<Published>> Reap(std::optional<int64_t> timeout_ms);

  /// Deletes what has been read of internal topics. No commit may be under way.
  void Trim();

 private:
  void Sweep(const std::vector<std::string>& garbage);

  Cluster& cluster_;
  const StageInputs& inputs_;
  const RunnerOptions& options_;
  Waiter& waiter_;
  std::optional<Published> published_;
  std::shared_future<arrow::Status> task_;
  std::vector<std::string> garbage_;
  Offsets untrimmed_;
  int64_t trim_at_ms_;
  bool warned_of_trim_ = false;
  /// Apart from the pool, whose threads a commit must not hold while it waits.
  std::optional<ThreadPool> thread_;
};

}  // namespace tailrace
