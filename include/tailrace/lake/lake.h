#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/base/clock.h"

namespace tailrace {

struct LakeOptions {
  /// `postgres:CONNECTION`, a `postgresql://` URL, `sqlite:PATH` or `duckdb:PATH`.
  std::string catalog;
  /// The folder for data files, on a disk or at `s3://`, `gs://` or `az://`. An existing lake knows
  /// its own: leave this empty, or give the same.
  std::string data;
  /// `endpoint`, `region`, `url_style`, `use_ssl`, `access_key_id`, `secret_access_key` and
  /// `session_token`. What is missing comes from the usual AWS chain.
  std::map<std::string, std::string> s3;

  /// Whether upkeep merges small files and rewrites heavily deleted ones.
  bool compact = true;
  /// How far back time travel must reach. Unset, upkeep expires no snapshot.
  std::optional<std::chrono::milliseconds> keep_snapshots;
  /// How long a file that no snapshot needs stays for queries that are still running. Unset, the
  /// lake's option `delete_older_than`, or else two days.
  std::optional<std::chrono::milliseconds> keep_old_files;

  /// For a lake that someone untrusted has named: the only local folders that its catalog and its
  /// files may be in, whatever paths the catalog holds. Azure is then refused too, since a URL
  /// there chooses the host that gets our credentials.
  std::optional<std::vector<std::string>> confined_to;
};

/// A DuckLake 1.0 lake. Thread-safe. A catalog or bucket that is locked or away is a retryable
/// failure.
class Lake {
 public:
  /// Opens the lake, creating it and its folders if need be. Refuses, having changed nothing, one
  /// that is encrypted or of another version.
  static arrow::Result<std::shared_ptr<Lake>> OpenOrCreate(const LakeOptions& options,
                                                           Clock& clock = SystemClock());
  /// The same, but writes nothing, and returns null if there is no lake.
  static arrow::Result<std::shared_ptr<Lake>> OpenIfExists(const LakeOptions& options,
                                                           Clock& clock = SystemClock());

  /// A configuration fault unless `options` is well formed. Touches nothing.
  static arrow::Status Check(const LakeOptions& options);
  /// A configuration fault, naming the column, unless a table can hold rows of `schema`.
  static arrow::Status CheckColumns(const arrow::Schema& schema);
  /// A configuration fault unless `partition_by` is well formed and, if `schema` is not null, fits
  /// a table of its columns.
  static arrow::Status CheckPartitioning(const std::vector<std::string>& partition_by,
                                         const arrow::Schema* schema = nullptr);

  /// `catalog` as it may be shown, with `replacement` in place of its password. Also registers that
  /// password as a secret.
  static std::string WithoutPassword(const std::string& catalog,
                                     const std::string& replacement = "***");

  virtual ~Lake() = default;

  /// A UUID that is the lake's for life, wherever its catalog moves.
  virtual const std::string& id() const = 0;

  struct Sample {
    std::shared_ptr<arrow::Table> rows;
    int64_t total_rows = 0;
  };

  /// A table's first `max_rows` live rows, and how many it has.
  virtual arrow::Result<Sample> Head(const std::string& table, int64_t max_rows) = 0;
};

}  // namespace tailrace
