#pragma once

#include <memory>
#include <stop_token>

#include "tailrace/lake/admin.h"
#include "tailrace/lake/lake.h"

namespace tailrace {

struct UpkeepMetrics : UpkeepCounts {
  int64_t failures = 0;
  /// The data files of the tables that it keeps, when it last looked.
  int64_t table_files = 0;
};

/// Keeps in shape the tables that this process commits to through one `Lake`, on a thread and a
/// catalog connection of its own. A failure is logged and tried again later: it never stops a
/// pipeline. A lake has one at a time.
class LakeUpkeep {
 public:
  /// `options` are those that `lake` was opened with, and say what to do.
  LakeUpkeep(const std::shared_ptr<Lake>& lake, LakeOptions options);
  /// Drops the work in hand.
  ~LakeUpkeep();

  /// Does what the commits so far have made due, unless `stop` is requested, and then ends.
  void Finish(const std::stop_token& stop = {});

  /// Any thread may call this.
  UpkeepMetrics metrics() const;

 private:
  class Worker;
  std::unique_ptr<Worker> worker_;
};

}  // namespace tailrace
