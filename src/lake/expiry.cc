#include "lake/expiry.h"

#include <algorithm>
#include <map>

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "duck/evaluate.h"
#include "lake/append.h"
#include "lake/deletions.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

/// As in DuckDB.
constexpr std::chrono::days kKeepOldFiles{2};
/// What one transaction deals with.
constexpr int64_t kFilesAtOnce = 500;
constexpr int64_t kSnapshotsAtOnce = 5000;

int64_t TimeAgoUs(Catalog& catalog, Duration age) {
  const int64_t now_us = catalog.clock().WallUs();
  return age.count() >= now_us / 1000 ? 0 : now_us - age.count() * 1000;
}

/// Lets other writers in between two transactions: SQLite's lock has no queue.
arrow::Status Yield(Catalog& catalog, const std::stop_token& stop) {
  catalog.clock().SleepMs(20);
  return stop.stop_requested() ? arrow::Status::Cancelled("upkeep was stopped")
                               : arrow::Status::OK();
}

std::string IdList(const std::vector<ListedFile>& files) {
  std::vector<int64_t> ids;
  ids.reserve(files.size());
  for (const ListedFile& file : files) ids.push_back(file.id);
  return fmt::format("({})", fmt::join(ids, ", "));
}

arrow::Status Schedule(Transaction& transaction, const std::string& time,
                       const std::vector<ListedFile>& files) {
  for (const auto& [id, path] : files) {
    ARROW_RETURN_NOT_OK(ScheduleDeletion(transaction, time, id, path));
  }
  return arrow::Status::OK();
}

/// Removes what no snapshot from `oldest` on can see. That never becomes visible again.
class Sweep {
 public:
  Sweep(Catalog& catalog, int64_t oldest, std::stop_token stop)
      : catalog_(catalog), oldest_(oldest), stop_(std::move(stop)) {}

  arrow::Status Run() {
    ARROW_RETURN_NOT_OK(InBatches(
        fmt::format("SELECT data_file_id FROM ducklake_data_file WHERE end_snapshot <= {}",
                    oldest_),
        kFilesAtOnce, &Sweep::DropDataFiles));
    ARROW_RETURN_NOT_OK(InBatches(
        fmt::format("SELECT delete_file_id FROM ducklake_delete_file WHERE end_snapshot <= {}",
                    oldest_),
        kFilesAtOnce, &Sweep::DropDeleteFiles));
    return InBatches(fmt::format("SELECT table_id FROM ducklake_table GROUP BY table_id HAVING "
                                 "count(end_snapshot) = count(*) AND max(end_snapshot) <= {}",
                                 oldest_),
                     1, &Sweep::DropTables);
  }

 private:
  /// Takes ids as a list in SQL, some of which another process may have dealt with.
  using Step = arrow::Status (Sweep::*)(Transaction&, const std::string&);

  /// The search needs no lock.
  arrow::Status InBatches(const std::string& search, size_t size, Step step) {
    std::vector<int64_t> ids;
    {
      ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Read());
      ARROW_ASSIGN_OR_RAISE(const SqlRows rows,
                            transaction.Query(fmt::format("{} LIMIT {}", search, kMaxFound)));
      for (const SqlRow& row : rows) ids.push_back(row[0].integer());
    }
    for (size_t start = 0; start < ids.size(); start += size) {
      ARROW_RETURN_NOT_OK(Yield(catalog_, stop_));
      const auto batch = std::span(ids).subspan(start, std::min(size, ids.size() - start));
      ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog_.Write());
      ARROW_RETURN_NOT_OK((this->*step)(transaction, fmt::format("({})", fmt::join(batch, ", "))));
      ARROW_RETURN_NOT_OK(transaction.CommitRepeatable());
    }
    return ids.size() == kMaxFound ? InBatches(search, size, step) : arrow::Status::OK();
  }

  /// Also of a table that has been dropped.
  arrow::Result<std::string> FolderOfTable(Transaction& transaction, int64_t table_id) {
    if (const auto known = folders_.find(table_id); known != folders_.end()) return known->second;
    ARROW_ASSIGN_OR_RAISE(
        const SqlRows rows,
        transaction.Query("SELECT s.path, s.path_is_relative, t.path, t.path_is_relative FROM "
                          "ducklake_table t JOIN ducklake_schema s USING (schema_id) WHERE "
                          "table_id = ? ORDER BY t.begin_snapshot DESC",
                          table_id));
    if (rows.empty()) {
      return arrow::Status::IOError("the catalog has files of table ", table_id,
                                    ", but no such table");
    }
    const SqlRow& row = rows[0];
    return folders_[table_id] =
               FullPath(FullPath(catalog_.data_path(), row[0], row[1]), row[2], row[3]);
  }

  /// `kind` is `data` or `delete`.
  arrow::Result<std::vector<ListedFile>> Find(Transaction& transaction, std::string_view kind,
                                              const std::string& condition) {
    ARROW_ASSIGN_OR_RAISE(
        const SqlRows rows,
        transaction.Query(fmt::format(
            "SELECT {0}_file_id, table_id, path, path_is_relative FROM ducklake_{0}_file WHERE {1}",
            kind, condition)));
    std::vector<ListedFile> files;
    for (const SqlRow& row : rows) {
      ARROW_ASSIGN_OR_RAISE(const std::string folder, FolderOfTable(transaction, row[1].integer()));
      files.push_back({row[0].integer(), FullPath(folder, row[2], row[3])});
    }
    return files;
  }

  arrow::Status DropDeleteFilesWhere(Transaction& transaction, const std::string& condition) {
    ARROW_ASSIGN_OR_RAISE(const auto files, Find(transaction, "delete", condition));
    ARROW_RETURN_NOT_OK(Schedule(transaction, Now(), files));
    return transaction.Run("DELETE FROM ducklake_delete_file WHERE " + condition);
  }

  arrow::Status DropDeleteFiles(Transaction& transaction, const std::string& ids) {
    return DropDeleteFilesWhere(transaction, "delete_file_id IN " + ids);
  }

  arrow::Status DropDataFiles(Transaction& transaction, const std::string& ids) {
    const std::string condition = "data_file_id IN " + ids;
    ARROW_ASSIGN_OR_RAISE(
        const SqlRows tables,
        transaction.Query("SELECT DISTINCT table_id FROM ducklake_data_file WHERE " + condition));
    for (const SqlRow& row : tables) {
      const std::string inlined = InlinedDeletionsTable({row[0].integer()});
      ARROW_ASSIGN_OR_RAISE(const bool exists, transaction.connection().HasTable(inlined));
      if (!exists) continue;
      ARROW_RETURN_NOT_OK(
          transaction.Run(fmt::format("DELETE FROM {} WHERE file_id IN {}", inlined, ids)));
    }
    ARROW_RETURN_NOT_OK(DropDeleteFilesWhere(transaction, condition));
    ARROW_ASSIGN_OR_RAISE(const auto files, Find(transaction, "data", condition));
    return ForgetDataFiles(transaction, Now(), files);
  }

  arrow::Status DropTables(Transaction& transaction, const std::string& ids) {
    const std::string condition = " WHERE table_id IN " + ids;
    ARROW_ASSIGN_OR_RAISE(const auto files, Find(transaction, "data", "table_id IN " + ids));
    if (!files.empty()) ARROW_RETURN_NOT_OK(DropDataFiles(transaction, IdList(files)));
    ARROW_ASSIGN_OR_RAISE(
        const SqlRows inlined,
        transaction.Query(
            "SELECT table_name FROM ducklake_inlined_data_tables" + condition +
            " UNION SELECT 'ducklake_inlined_delete_' || table_id FROM ducklake_table" +
            condition));
    for (const SqlRow& row : inlined) {
      ARROW_RETURN_NOT_OK(
          transaction.Run("DROP TABLE IF EXISTS " + duck::QuoteName(row[0].text())));
    }
    ARROW_RETURN_NOT_OK(
        transaction.Run("DELETE FROM ducklake_name_mapping WHERE mapping_id IN (SELECT mapping_id "
                        "FROM ducklake_column_mapping" +
                        condition + ")"));
    ARROW_RETURN_NOT_OK(transaction.Run("DELETE FROM ducklake_tag WHERE object_id IN " + ids));
    for (const char* name : {"table", "table_stats", "table_column_stats", "column", "column_tag",
                             "column_mapping", "partition_info", "partition_column", "sort_info",
                             "sort_expression", "schema_versions", "inlined_data_tables"}) {
      ARROW_RETURN_NOT_OK(
          transaction.Run(fmt::format("DELETE FROM ducklake_{}{}", name, condition)));
    }
    return arrow::Status::OK();
  }

  std::string Now() const { return TimeText(catalog_.clock().WallUs()); }

  static constexpr size_t kMaxFound = 100'000;

  Catalog& catalog_;
  const int64_t oldest_;
  const std::stop_token stop_;
  std::map<int64_t, std::string> folders_;
};

arrow::Result<int64_t> OldestSnapshot(Catalog& catalog) {
  ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog.Read());
  ARROW_ASSIGN_OR_RAISE(const SqlValue id,
                        transaction.Value("SELECT min(snapshot_id) FROM ducklake_snapshot"));
  return id.integer();
}

/// The first few of the files that were scheduled by `time_us`.
arrow::Result<std::vector<ListedFile>> ListDue(Catalog& catalog, int64_t time_us) {
  ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog.Read());
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows rows,
      transaction.Query("SELECT data_file_id, path, path_is_relative, schedule_start FROM "
                        "ducklake_files_scheduled_for_deletion ORDER BY schedule_start LIMIT ?",
                        kFilesAtOnce));
  std::vector<ListedFile> due;
  for (const SqlRow& row : rows) {
    // SQLite compares times as text, whatever their zones.
    if (ParseTime(row[3]).value_or(INT64_MAX) > time_us) continue;
    due.push_back({row[0].integer(), FullPath(catalog.data_path(), row[1], row[2])});
  }
  return due;
}

/// Returns those that cannot be deleted, and keeps the first reason. Fails only in an outage.
arrow::Result<std::vector<ListedFile>> DeleteFiles(const Storage& storage,
                                                   const std::vector<ListedFile>& files,
                                                   arrow::Status& first_failure) {
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const ListedFile& file : files) paths.push_back(file.path);
  std::vector<ListedFile> stuck;
  if (storage.Delete(paths).ok()) return stuck;
  for (const ListedFile& file : files) {
    const arrow::Status status = storage.Delete({file.path});
    if (FailureOf(status) == Failure::kRetryable) return status;
    if (!status.ok()) stuck.push_back(file);
    first_failure &= At(fmt::format("cannot delete \"{}\"", Printable(file.path)), status);
  }
  return stuck;
}

}  // namespace

arrow::Status ForgetDataFiles(Transaction& transaction, const std::string& time,
                              const std::vector<ListedFile>& files) {
  if (files.empty()) return arrow::Status::OK();
  for (const char* name :
       {"data_file", "file_column_stats", "file_variant_stats", "file_partition_value"}) {
    ARROW_RETURN_NOT_OK(transaction.Run(
        fmt::format("DELETE FROM ducklake_{} WHERE data_file_id IN {}", name, IdList(files))));
  }
  return Schedule(transaction, time, files);
}

arrow::Result<int64_t> SnapshotOfAge(Catalog& catalog, Duration age) {
  const int64_t time_us = TimeAgoUs(catalog, age);
  ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog.Read());
  ARROW_ASSIGN_OR_RAISE(const SqlValue newest,
                        transaction.Value("SELECT max(snapshot_id) FROM ducklake_snapshot"));
  // Times rise with ids, and only ids have an index.
  int64_t found = -1;
  for (int64_t high = newest.integer(); found < high;) {
    const int64_t middle = found + (high - found + 1) / 2;
    ARROW_ASSIGN_OR_RAISE(
        const SqlRows next,
        transaction.Query("SELECT snapshot_id, snapshot_time FROM ducklake_snapshot WHERE "
                          "snapshot_id >= ? ORDER BY snapshot_id LIMIT 1",
                          middle));
    if (ParseTime(next[0][1]).value_or(INT64_MAX) <= time_us) {
      found = next[0][0].integer();
    } else {
      high = middle - 1;
    }
  }
  return found;
}

arrow::Result<std::optional<Duration>> ReadInterval(Catalog& catalog, const char* key) {
  std::string text;
  {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog.Read());
    ARROW_ASSIGN_OR_RAISE(text, ReadSetting(transaction, key));
  }
  if (text.empty()) return std::nullopt;
  const auto interval = duck::Evaluate(
      fmt::format("epoch({}::INTERVAL) * 1000", duck::QuoteText(text)),
      arrow::RecordBatch::Make(arrow::schema({}), 1, arrow::ArrayVector()), arrow::int64());
  const int64_t ms = interval.ok() ? static_cast<arrow::Int64Array&>(**interval).Value(0) : -1;
  if (ms >= 0) return Duration(ms);
  return ConfigFault(fmt::format(
      "the lake's option {} is {}. Set it to an interval such as '2 days'", key, Quoted(text)));
}

arrow::Status ExpireSnapshots(Catalog& catalog, Duration keep, const std::stop_token& stop,
                              UpkeepCounts& counts) {
  ARROW_ASSIGN_OR_RAISE(const int64_t first_kept, SnapshotOfAge(catalog, keep));
  for (;;) {
    ARROW_ASSIGN_OR_RAISE(const int64_t oldest, OldestSnapshot(catalog));
    if (oldest >= first_kept) return Sweep(catalog, oldest, stop).Run();
    ARROW_RETURN_NOT_OK(Yield(catalog, stop));
    const int64_t end = std::min(first_kept, oldest + kSnapshotsAtOnce);
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog.Write());
    ARROW_ASSIGN_OR_RAISE(
        const SqlValue count,
        transaction.Value("SELECT count(*) FROM ducklake_snapshot WHERE snapshot_id < ?", end));
    for (const std::string table : {"ducklake_snapshot", "ducklake_snapshot_changes"}) {
      ARROW_RETURN_NOT_OK(transaction.Run("DELETE FROM " + table + " WHERE snapshot_id < ?", end));
    }
    ARROW_RETURN_NOT_OK(transaction.CommitRepeatable());
    counts.snapshots_expired += count.integer();
  }
}

arrow::Status DeleteOldFiles(Catalog& catalog, std::optional<Duration> keep,
                             const std::stop_token& stop, UpkeepCounts& counts) {
  if (!keep) {
    ARROW_ASSIGN_OR_RAISE(keep, ReadInterval(catalog, "delete_older_than"));
  }
  const int64_t time_us = TimeAgoUs(catalog, keep.value_or(kKeepOldFiles));
  arrow::Status first_failure;
  for (;;) {
    ARROW_ASSIGN_OR_RAISE(const std::vector<ListedFile> due, ListDue(catalog, time_us));
    if (due.empty()) return first_failure;
    ARROW_RETURN_NOT_OK(Yield(catalog, stop));
    // The files go first, so that a crash leaves none that nobody knows of.
    ARROW_ASSIGN_OR_RAISE(const auto stuck, DeleteFiles(catalog.storage(), due, first_failure));
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, catalog.Write());
    ARROW_RETURN_NOT_OK(transaction.Run(
        "DELETE FROM ducklake_files_scheduled_for_deletion WHERE data_file_id IN " + IdList(due)));
    // At the back of the queue, they do not keep the others from their turn.
    ARROW_RETURN_NOT_OK(
        Schedule(transaction, TimeText(std::max(catalog.clock().WallUs(), time_us + 1)), stuck));
    ARROW_RETURN_NOT_OK(transaction.CommitRepeatable());
    counts.files_deleted += std::ssize(due) - std::ssize(stuck);
  }
}

}  // namespace tailrace::lake
