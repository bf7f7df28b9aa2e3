#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include <arrow/result.h>

#include "tailrace/lake/lake.h"

namespace tailrace {

namespace lake {
class Catalog;
}

struct TableReport {
  /// With its schema's before it, unless that is `main`.
  std::string name;
  /// Names and types.
  std::vector<std::pair<std::string, std::string>> columns;
  std::string partition_by;
  int64_t rows = 0;
  /// Those that its present files still hold.
  int64_t deleted_rows = 0;
  int64_t files = 0;
  int64_t bytes = 0;
};

struct SnapshotReport {
  int64_t id = 0;
  std::string time;
  std::string changes;
  std::string message;
};

struct LakeReport {
  std::string data;
  std::optional<std::string> paused_since;
  std::vector<TableReport> tables;
  int64_t snapshots = 0;
  /// Newest first.
  std::vector<SnapshotReport> latest_snapshots;
  int64_t files_to_delete = 0;
};

struct UpkeepCounts {
  /// Files that were merged or rewritten, and those that took their place.
  int64_t files_replaced = 0;
  int64_t files_written = 0;
  int64_t snapshots_expired = 0;
  int64_t files_deleted = 0;
};

/// What `tailrace lake` does. It may run beside pipelines, and works on a paused lake. A call that
/// meets an outage fails as retryable, and may be repeated.
class LakeAdmin {
 public:
  /// A configuration fault if there is no lake.
  static arrow::Result<LakeAdmin> Open(const LakeOptions& options, Clock& clock = SystemClock());

  /// No `tables` means all of them, here and below.
  arrow::Result<LakeReport> Show(const std::vector<std::string>& tables = {}) const;

  /// Merges all small files and rewrites heavily deleted ones. Then deletes the files that are due.
  arrow::Status Compact(const std::vector<std::string>& tables, UpkeepCounts& counts,
                        const std::stop_token& stop = {}) const;

  /// Expires the snapshots that `keep_snapshots`, or else the lake's option `expire_older_than`,
  /// does not keep. Then deletes the files that are due. Returns whether either is set.
  arrow::Result<bool> Expire(UpkeepCounts& counts, const std::stop_token& stop = {}) const;

  /// Gives a column, or a field such as `address.zip`, a wider type. Returns the one that it had.
  arrow::Result<std::string> Widen(const std::string& table, const std::string& column,
                                   const std::string& type) const;

  /// Holds every Tailrace writer's commits, or lets them go on. Returns whether that is a change.
  arrow::Result<bool> SetPaused(bool paused) const;

 private:
  LakeAdmin(std::shared_ptr<lake::Catalog> catalog, LakeOptions options)
      : catalog_(std::move(catalog)), options_(std::move(options)) {}

  std::shared_ptr<lake::Catalog> catalog_;
  LakeOptions options_;
};

}  // namespace tailrace
