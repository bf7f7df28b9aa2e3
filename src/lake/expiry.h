#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "lake/catalog.h"
#include "tailrace/lake/admin.h"

namespace tailrace::lake {

using Duration = std::chrono::milliseconds;

/// A data file or a delete file.
struct ListedFile {
  int64_t id = 0;
  std::string path;
};

/// Takes data files out of the catalog, and schedules them for deletion as of `time`.
arrow::Status ForgetDataFiles(Transaction& transaction, const std::string& time,
                              const std::vector<ListedFile>& files);

/// The snapshot that was the latest `age` ago, or -1 if none is that old.
arrow::Result<int64_t> SnapshotOfAge(Catalog& catalog, Duration age);

/// One of the lake's options that is an interval, if it is set.
arrow::Result<std::optional<Duration>> ReadInterval(Catalog& catalog, const char* key);

// These two work in many short transactions, and are cancelled once `stop` is requested.

/// Expires the snapshots that time travel over the last `keep` does not need, and schedules the
/// files that only they had.
arrow::Status ExpireSnapshots(Catalog& catalog, Duration keep, const std::stop_token& stop,
                              UpkeepCounts& counts);

/// Deletes the files that have been scheduled for longer than `LakeOptions::keep_old_files` says.
arrow::Status DeleteOldFiles(Catalog& catalog, std::optional<Duration> keep,
                             const std::stop_token& stop, UpkeepCounts& counts);

}  // namespace tailrace::lake
