#include "lake/compaction_plan.h"

#include <algorithm>
#include <map>
#include <span>
#include <tuple>

#include "base/memory.h"
#include "lake/deletions.h"

namespace tailrace::lake {
namespace {

using Files = std::vector<Candidate>;

/// Opening a file costs a reader about as much as scanning this many bytes.
constexpr int64_t kOverheadBytes = 512 << 10;
/// Bounds the time for which a job holds the catalog's lock.
constexpr size_t kMaxJobFiles = 500;

/// Files are worth combining if there are this many, and the result is so many times the largest.
struct Worth {
  size_t files;
  double growth;
};

constexpr Worth kWhileWritten = {8, 4};
constexpr Worth kWhenQuiet = {2, 1.25};
constexpr Worth kAlways = {2, 1};

/// Rows that are upserted tend to be rewritten soon anyway, so the larger their files are, the more
/// of them are borne with. Each tier is of the files up to so many times the overhead.
constexpr std::pair<int64_t, Worth> kWhileUpserted[] = {
    {INT32_MAX, {64, 4}}, {2, {32, 4}}, {1, kWhileWritten}};

class Planner {
 public:
  Planner(const FileOptions& options, const CompactionPolicy& policy, int64_t schema_snapshot)
      : options_(options),
        policy_(policy),
        schema_snapshot_(schema_snapshot),
        small_bytes_(SmallBytes(options, policy)),
        overhead_bytes_(std::min(kOverheadBytes, small_bytes_ / 16) + 1) {}

  void AddPartition(const Files& files) {
    Files heavily_deleted;
    Files deleted;
    std::map<int64_t, Files> by_schema;
    int64_t dead_bytes = 0;
    bool quiet = true;
    for (const Candidate& file : files) {
      quiet &= file.last_snapshot <= policy_.quiet_snapshot;
      const double share = static_cast<double>(file.deleted_rows) / static_cast<double>(file.rows);
      if (file.deleted_rows > 0 && share >= options_.rewrite_deleted_share) {
        heavily_deleted.push_back(file);
        dead_bytes += file.bytes - file.live_bytes();
      } else if (file.live_bytes() < small_bytes_ && (file.can_merge || file.deleted_rows > 0)) {
        (file.can_merge ? by_schema[file.schema_snapshot] : deleted).push_back(file);
      }
    }
    if (policy_.thorough && heavily_deleted.size() + deleted.size() > 0) {
      heavily_deleted.append_range(std::exchange(deleted, {}));
      if (heavily_deleted.size() > 1 || dead_bytes > 0) AddJobs(false, heavily_deleted, 1);
    } else if (dead_bytes >= overhead_bytes_ / 8) {
      AddJobs(false, heavily_deleted, 1);
    } else {
      deleted.append_range(heavily_deleted);
    }
    Files chosen = quiet ? Choose(deleted, kWhenQuiet) : Files();
    for (const auto& [overheads, worth] : kWhileUpserted) {
      if (!chosen.empty()) break;
      const int64_t max_bytes = overheads * overhead_bytes_;
      std::erase_if(deleted, [&](const auto& file) { return file.live_bytes() > max_bytes; });
      chosen = Choose(deleted, worth);
    }
    AddJobs(false, chosen, 2);
    // DuckDB takes a merged file to have the columns of its first snapshot.
    for (const auto& [snapshot, same_columns] : by_schema) {
      const bool closed = quiet || snapshot < schema_snapshot_;
      const Worth worth = policy_.thorough ? kAlways : closed ? kWhenQuiet : kWhileWritten;
      AddJobs(true, Choose(same_columns, worth), 2);
    }
  }

  std::vector<CompactionJob> jobs;

 private:
  /// The most of the smallest files that are worth combining.
  Files Choose(Files files, const Worth& worth) const {
    std::ranges::stable_sort(files, {}, &Candidate::live_bytes);
    size_t best = 0;
    double total = 0;
    for (size_t count = 1; count <= files.size(); ++count) {
      const auto cost =
          static_cast<double>(std::max(files[count - 1].live_bytes(), overhead_bytes_));
      total += cost;
      if (count >= worth.files && total >= worth.growth * cost) best = count;
    }
    files.resize(best);
    return files;
  }

  void AddJobs(bool merges, Files files, size_t min_files) {
    std::ranges::sort(files, {},
                      [](const auto& file) { return std::pair(file.first_snapshot, file.id); });
    for (auto next = files.begin(); next != files.end();) {
      CompactionJob job{merges};
      for (int64_t bytes = 0, rows = 0, deletions = 0; next != files.end(); ++next) {
        bytes += next->live_bytes();
        rows += next->rows - next->deleted_rows;
        deletions += next->deleted_rows;
        const bool full = bytes > options_.target_file_bytes || rows > kMaxFileRows ||
                          deletions > max_deletions_ || job.sources.size() == kMaxJobFiles;
        if (full && !job.sources.empty()) break;
        job.sources.push_back(*next);
      }
      if (job.sources.size() >= min_files) jobs.push_back(std::move(job));
    }
  }

  const FileOptions& options_;
  const CompactionPolicy& policy_;
  const int64_t schema_snapshot_;
  const int64_t small_bytes_;
  const int64_t overhead_bytes_;
  const int64_t max_deletions_ = BytesFor(MemoryUse::kDeletions) / int64_t{sizeof(Deletion)};
};

arrow::Result<std::map<int64_t, int64_t>> CountInlinedDeletions(Transaction& transaction,
                                                                const Table& table) {
  std::map<int64_t, int64_t> counts;
  const std::string name = InlinedDeletionsTable(table);
  ARROW_ASSIGN_OR_RAISE(const bool exists, transaction.connection().HasTable(name));
  if (!exists) return counts;
  ARROW_ASSIGN_OR_RAISE(const SqlRows rows, transaction.Query("SELECT file_id, count(*) FROM " +
                                                              name + " GROUP BY file_id"));
  for (const SqlRow& row : rows) counts[row[0].integer()] = row[1].integer();
  return counts;
}

}  // namespace

int64_t Candidate::live_bytes() const {
  return rows == 0 ? 0 : static_cast<int64_t>(__int128{bytes} * (rows - deleted_rows) / rows);
}

int64_t SmallBytes(const FileOptions& options, const CompactionPolicy& policy) {
  return options.target_file_bytes / (policy.thorough ? 2 : 16);
}

arrow::Result<std::vector<Candidate>> ListCandidates(Transaction& transaction, const Table& table,
                                                     int64_t small_bytes) {
  ARROW_ASSIGN_OR_RAISE(auto inlined, CountInlinedDeletions(transaction, table));
  std::string deleted_from =
      "SELECT data_file_id FROM ducklake_delete_file WHERE table_id = ? AND end_snapshot IS NULL";
  if (!inlined.empty())
    deleted_from += " UNION SELECT file_id FROM " + InlinedDeletionsTable(table);
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows versions,
      transaction.Query("SELECT begin_snapshot FROM ducklake_schema_versions WHERE table_id = ? OR "
                        "table_id IS NULL UNION SELECT begin_snapshot FROM ducklake_column WHERE "
                        "table_id = ? UNION SELECT end_snapshot FROM ducklake_column WHERE "
                        "table_id = ? AND end_snapshot IS NOT NULL ORDER BY 1",
                        table.id, table.id, table.id));
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows rows,
      transaction.Query(
          "SELECT f.data_file_id, record_count, file_size_bytes, begin_snapshot, partial_max, "
          "mapping_id, partition_id, path, path_is_relative, (SELECT sum(CASE WHEN d.end_snapshot "
          "IS NULL THEN delete_count ELSE 0 END) FROM ducklake_delete_file d WHERE d.data_file_id "
          "= f.data_file_id), partition_key_index, partition_value FROM ducklake_data_file f LEFT "
          "JOIN ducklake_file_partition_value v ON v.data_file_id = f.data_file_id WHERE "
          "f.table_id = ? AND end_snapshot IS NULL AND (file_size_bytes < ? OR f.data_file_id IN "
          "(" +
              deleted_from + ")) ORDER BY f.data_file_id, partition_key_index",
          table.id, small_bytes, table.id));
  std::vector<Candidate> files;
  for (const SqlRow& row : rows) {
    if (files.empty() || files.back().id != row[0].integer()) {
      Candidate& file = files.emplace_back(row[0].integer(), row[1].integer(), row[2].integer());
      file.deleted_rows = row[9].integer() + inlined[file.id];
      file.first_snapshot = row[3].integer();
      file.last_snapshot = std::max(file.first_snapshot, row[4].integer());
      const auto later = std::ranges::upper_bound(
          versions, file.first_snapshot, {}, [](const SqlRow& each) { return each[0].integer(); });
      file.schema_snapshot = later == versions.begin() ? 0 : (later - 1)->at(0).integer();
      file.can_merge = row[5].is_null() && row[9].is_null() && file.deleted_rows == 0;
      file.partition.spec_id = row[6].optional_integer();
      const std::string path = FullPath(table.folder, row[7], row[8]);
      if (file.partition.spec_id && path.starts_with(table.folder)) {
        file.partition.folder = path.substr(0, path.rfind('/') + 1).substr(table.folder.size());
      }
    }
    if (!row[10].is_null()) files.back().partition.values.push_back(row[11].optional_text());
  }
  return files;
}

std::vector<CompactionJob> PlanCompaction(const std::vector<Candidate>& candidates,
                                          const FileOptions& options,
                                          const CompactionPolicy& policy) {
  std::map<std::pair<std::optional<int64_t>, decltype(Partition::values)>, Files> partitions;
  int64_t schema_snapshot = 0;
  for (const Candidate& file : candidates) {
    partitions[{file.partition.spec_id, file.partition.values}].push_back(file);
    schema_snapshot = std::max(schema_snapshot, file.schema_snapshot);
  }
  Planner planner(options, policy, schema_snapshot);
  for (const auto& [partition, files] : partitions) planner.AddPartition(files);
  return std::move(planner.jobs);
}

}  // namespace tailrace::lake
