#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <arrow/result.h>

#include "tailrace/base/thread_pool.h"
#include "tailrace/lake/lake.h"
#include "tailrace/runtime/committer.h"

namespace tailrace {

struct LakeCommitterOptions {
  std::string pipeline;
  std::string stage = "tables";
  std::string rejects_table = "tailrace_rejects";
  /// Encodes Parquet; must outlive the committer. Null encodes on the caller's thread.
  ThreadPool* pool = nullptr;
  /// If set, takes the rejects instead of `rejects_table`, and must make them durable before it
  /// returns. It may be given the same ones again.
  std::function<arrow::Status(const Rejects&)> send_rejects;
  /// Asks for a commit each time that this many more rows have been written.
  int64_t commit_rows = INT64_MAX;
};

/// Commits rows, rejects and positions in one catalog transaction. Writes nothing until it is used.
arrow::Result<std::unique_ptr<Committer>> MakeLakeCommitter(std::shared_ptr<Lake> lake,
                                                            LakeCommitterOptions options);

}  // namespace tailrace
