#include <random>

#include <arrow/array/builder_primitive.h>

#include "lake/compaction_plan.h"
#include "lake/live_rows.h"
#include "lake/pending_rows.h"
#include "lake_fixture.h"
#include "tailrace/lake/admin.h"

namespace tailrace::lake_test {
namespace {

using lake::Candidate;

constexpr int64_t kRowBytes = 20;

/// A table as the policy sees it, to which jobs are done at once.
struct SimulatedTable {
  void Commit(int64_t rows) {
    files.push_back({.id = ++last_id, .rows = rows, .bytes = rows * kRowBytes});
    committed_rows += rows;
  }

  void Compact(const lake::CompactionPolicy& policy = {}) {
    for (const auto& job : lake::PlanCompaction(files, options, policy)) {
      int64_t rows = 0;
      for (const Candidate& source : job.sources) {
        ASSERT_EQ(std::erase_if(files, [&](const auto& file) { return file.id == source.id; }), 1);
        ASSERT_TRUE(source.can_merge || !job.merges);
        rows += source.rows - source.deleted_rows;
      }
      ASSERT_LE(rows * kRowBytes, options.target_file_bytes);
      if (rows > 0) files.push_back({.id = ++last_id, .rows = rows, .bytes = rows * kRowBytes});
      rewritten_rows += rows;
    }
  }

  int64_t small_files() const {
    return std::ranges::count_if(
        files, [&](const auto& file) { return file.bytes < options.target_file_bytes / 16; });
  }

  lake::FileOptions options;
  std::vector<Candidate> files;
  int64_t last_id = 0;
  int64_t committed_rows = 0;
  int64_t rewritten_rows = 0;
};

TEST(CompactionPolicy, LeavesFewFilesAndRewritesEachRowAFewTimes) {
  for (const int64_t most_rows : {1, 100, 10'000, 300'000, 3'000'000}) {
    SCOPED_TRACE(most_rows);
    std::mt19937_64 random(most_rows);
    SimulatedTable table;
    constexpr int64_t kCommits = 3000;
    for (int64_t commit = 0; commit < kCommits; ++commit) {
      table.Commit(1 + static_cast<int64_t>(random() % most_rows));
      table.Compact();
      ASSERT_LE(table.small_files(), 20);
    }
    // Tiny files are merged more often, at a cost that is bounded for each commit.
    EXPECT_LE(table.rewritten_rows, 3 * table.committed_rows + kCommits * 10'000);
    table.Compact({.quiet_snapshot = 0});
    table.Compact({.thorough = true});
    EXPECT_LE(table.small_files(), 1);
  }
}

TEST(CompactionPolicy, RewritesAboutOneRowForEachRandomUpsert) {
  constexpr int64_t kKeys = 4'000'000;
  for (const int64_t batch : {10'000, 100'000, 1'000'000}) {
    SCOPED_TRACE(batch);
    SimulatedTable table;
    table.Commit(kKeys);
    while (table.committed_rows < 10 * kKeys) {
      int64_t replaced = 0;
      int64_t stored = 0;
      for (Candidate& file : table.files) {
        const int64_t hit = (file.rows - file.deleted_rows) * batch / kKeys;
        file.deleted_rows += hit;
        file.can_merge = false;
        replaced += hit;
        stored += file.rows;
      }
      ASSERT_LE(stored, 2 * kKeys + batch);
      ASSERT_LE(table.files.size(), 70);
      table.Commit(replaced);
      table.Compact();
    }
    EXPECT_LE(table.rewritten_rows, (batch < 100'000 ? 3 : 2) * table.committed_rows);
  }
}

using LakeUpkeepTest = LakeFixture;

TEST_F(LakeUpkeepTest, RowsAreWhereTheirPlacesSay) {
  Sql("INSERT INTO ducklake_metadata (key, value) VALUES ('parquet_row_group_size', '7'), "
      "('target_file_size', '400')");
  Table().PartitionBy({"bucket(70, v)"});
  Must(Table().Adopt(Declare({"v bigint"})));
  auto& catalog = dynamic_cast<lake::Catalog&>(*lake_);
  const auto destination = std::make_shared<lake::Destination>();
  {
    auto transaction = Must(catalog.Read());
    destination->table = *Must(lake::FindTable(transaction, catalog.data_path(), "t"));
    destination->options = Must(lake::ReadFileOptions(transaction, destination->table));
  }
  lake::PendingRows pending(catalog, &pool_);
  std::vector<lake::RowPlace> places;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int batch = 0; batch < 20; ++batch) {
    arrow::Int64Builder values;
    for (size_t row = 0, rows = 1 + random() % 200; row < rows; ++row) {
      Must(values.Append(static_cast<int64_t>(places.size() + row)));
    }
    Must(pending.Add(destination, OneColumn(Must(values.Finish())), &places));
  }
  size_t found = 0;
  for (const lake::PendingFile& each : pending.Seal()) {
    Must(each.file->Finish());
    uint32_t position = 0;
    lake::RowReader reader(catalog.storage(), destination->table.columns);
    Must(reader.Read(lake::DataFile{.path = each.file->path()}, [&](const Batch& rows) {
      for (const auto value : static_cast<const arrow::Int64Array&>(*rows->column(0))) {
        EXPECT_EQ(places[*value].file, each.serial);
        EXPECT_EQ(places[*value].position, position++);
      }
      return true;
    }));
    found += position;
  }
  EXPECT_EQ(found, places.size());
}

TEST_F(LakeUpkeepTest, OldFilesStayForTwoDaysAndUncommittedOnesAreLeftAlone) {
  for (int commit = 0; commit < 3; ++commit)
    Append(Rows({"id bigint"}, fmt::format("[[{}]]", commit)));
  const LakeAdmin admin = Must(LakeAdmin::Open(options_, clock_));
  UpkeepCounts counts;
  Must(admin.Compact({}, counts));
  clock_.SleepMs(47 * 3'600'000);
  Must(admin.Compact({}, counts));
  EXPECT_EQ(Files().size(), 4);

  clock_.SleepMs(2 * 3'600'000);
  Must(Table().Write(Rows({"id bigint"}, "[[3]]")));
  const auto commit = Must(committer_->Seal({{kPartition, {++offset_}}}));
  Must(admin.Compact({}, counts));
  Must(commit->Publish());
  EXPECT_EQ(Files().size(), 2);
  EXPECT_EQ(Show(), "id=0,1,2,3");
}

TEST_F(LakeUpkeepTest, WidenRewritesATableOfAnySize) {
  Append(Rows({"v bigint"}, "[[1]]"));
  Sql("UPDATE ducklake_data_file SET file_size_bytes = 2000000000");
  EXPECT_THAT(TagOf(*Must(Table().Adopt(Declare({"v double"})))->field(0), kFixedTypeTag),
              HasSubstr("tailrace lake widen"));
  EXPECT_EQ(Must(Must(LakeAdmin::Open(options_, clock_)).Widen("t", "v", "double")), "bigint");
  EXPECT_EQ(Show(), "v=1.0");
}

}  // namespace
}  // namespace tailrace::lake_test
