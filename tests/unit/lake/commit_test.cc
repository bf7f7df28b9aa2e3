#include <fstream>
#include <thread>

#include <arrow/array/util.h>
#include <arrow/memory_pool.h>
#include <arrow/scalar.h>

#include "unit/lake/lake_fixture.h"

namespace tailrace::lake_test {
namespace {

using LakeCommits = LakeFixture;
using LakeOpening = LakeFixture;

Batch Ids(const std::string& rows) { return Rows({"id bigint"}, rows); }

TEST_F(LakeCommits, ShowRowsRejectsAndPositionsTogether) {
  RecordsBuilder records;
  const std::string headers = EncodeHeaders({{{"a\xFF", "1"}, {"b", std::nullopt}}});
  records.Append({.value = "fine", .offset = 6});
  records.Append({.key = "k", .value = "{", .timestamp_ms = 1000, .offset = 7, .headers = headers});
  records.Append({.timestamp_ms = INT64_MAX, .offset = 8});
  Rejects rejects{"orders", records.Finish(kPartition)};
  rejects.faults.Add(1, Reason::kMalformed, "cut short");
  rejects.faults.Add(2, Reason::kTooDeep, "deep");
  Must(committer_->Reject(rejects));
  Must(Table().Write(Ids("[[1]]")));
  const Positions next = {{kPartition, {9, "topic-id", "\"t\""}}};
  const auto commit = Must(committer_->Seal(next));
  Must(Table().Write(Ids("[[2]]")));
  EXPECT_EQ(Show(), "id=");
  EXPECT_FALSE(Must(Table().HasRows()));

  Must(commit->Publish());
  Must(commit->Publish());
  EXPECT_EQ(Show(), "id=1");
  EXPECT_TRUE(Must(Table().HasRows()));
  EXPECT_EQ(Must(committer_->Stored()), next);
  EXPECT_EQ(
      Show("tailrace_rejects"),
      R"(pipeline="shop","shop" node="orders","orders" topic="events","events" )"
      R"(partition=0,0 offset=7,8 timestamp="1970-01-01T00:00:01Z",null key="aw==",null )"
      R"(value="ew==",null headers=[{"key":"a\\xff","value":"MQ=="},{"key":"b","value":null}],)"
      R"([] reason="malformed","too_deep" detail="cut short","deep")");
  EXPECT_EQ(Sql("SELECT count(DISTINCT begin_snapshot), count(*) FROM ducklake_data_file"), "1,2");
}

TEST_F(LakeCommits, MakeNoSnapshotForProgressAlone) {
  Must(Publish(*committer_, 5));
  EXPECT_EQ(Sql("SELECT count(*) FROM ducklake_snapshot"), "1");
  EXPECT_EQ(Must(committer_->Rewind()).at(kPartition).next_offset, 5);
}

TEST_F(LakeCommits, BeginOnceAndKeepStagesApart) {
  const auto other = Must(MakeLakeCommitter(lake_, {.pipeline = "shop", .stage = "second"}));
  EXPECT_EQ(Must(other->Stored()), std::nullopt);
  Must(other->Begin({}));
  Must(other->Begin({{kPartition, {4}}}));
  EXPECT_EQ(Must(other->Stored()), Positions());
  EXPECT_EQ(FailureOf(Publish(*other, 1)), Failure::kFenced);
  EXPECT_EQ(Must(other->Claim({{kPartition, {3}}})), (Positions{{kPartition, {3}}}));
  EXPECT_EQ(Must(other->Claim({{kPartition, {9}}})), (Positions{{kPartition, {3}}}));
  Must(Publish(*committer_, 1));
}

TEST_F(LakeCommits, FenceAFormerOwner) {
  Must(Table().Write(Ids("[[0]]")));
  const auto successor = NewCommitter();
  EXPECT_EQ(FailureOf(Publish(*committer_, 1)), Failure::kFenced);
  EXPECT_TRUE(Files().empty());
  Must(Must(successor->Table("t"))->Write(Ids("[[0], [1]]")));
  Must(Publish(*successor, 2));
  // Going back does not make it the owner again.
  Must(committer_->Rewind());
  Must(Table().Write(Ids("[[2]]")));
  EXPECT_EQ(FailureOf(Publish(*committer_, 3)), Failure::kFenced);
  EXPECT_EQ(Show(), "id=0,1");
}

TEST_F(LakeCommits, MoveNoPartitionIfOneIsLost) {
  const TopicPartition second = {"events", 1};
  Must(committer_->Claim({{second, {}}}));
  Must(Must(MakeLakeCommitter(lake_, {.pipeline = "shop"}))->Claim({{second, {}}}));
  const auto commit = Must(committer_->Seal({{kPartition, {5}}, {second, {5}}}));
  EXPECT_EQ(FailureOf(commit->Publish()), Failure::kFenced);
  EXPECT_EQ(Must(committer_->Stored()), (Positions{{kPartition, {0}}, {second, {0}}}));
}

TEST_F(LakeCommits, FenceAnOwnerFromBeforeAReset) {
  const auto admin = Must(MakeLakeCommitter(lake_, {.pipeline = "shop"}));
  Must(admin->Reset({}));
  Must(admin->Claim({{kPartition, {}}}));
  EXPECT_EQ(FailureOf(Publish(*committer_, 1)), Failure::kFenced);
}

TEST_F(LakeCommits, AreStaleAfterOneWasDropped) {
  Must(Table().Write(Ids("[[0]]")));
  Must(committer_->Seal({{kPartition, {1}}}));
  EXPECT_TRUE(Files().empty());
  Must(Table().Write(Ids("[[1]]")));
  EXPECT_EQ(FailureOf(Publish(*committer_, 2)), Failure::kStale);
  Must(Table().Write(Ids("[[2]]")));
  EXPECT_EQ(Must(committer_->Rewind()).at(kPartition).next_offset, 0);
  Append(Ids("[[7]]"));
  EXPECT_EQ(Show(), "id=7");
}

TEST_F(LakeCommits, WaitForALockedCatalog) {
  Must(Table().Write(Ids("[[1]]")));
  const auto commit = Must(committer_->Seal({{kPartition, {1}}}));
  Sql("BEGIN IMMEDIATE");
  const arrow::Status status = commit->Publish();
  EXPECT_EQ(FailureOf(status), Failure::kRetryable);
  EXPECT_THAT(status.message(), HasSubstr("locked"));
  Sql("ROLLBACK");
  Must(commit->Publish());
  EXPECT_EQ(Show(), "id=1");
}

TEST_F(LakeCommits, NeverNameAFileThatCleanupCouldTake) {
  Must(Table().Write(Ids("[[1]]")));
  auto commit = Must(committer_->Seal({{kPartition, {1}}}));
  clock_.SleepMs(3'601'000);
  EXPECT_EQ(FailureOf(commit->Publish()), Failure::kStale);
  commit.reset();
  Must(committer_->Rewind());

  Must(Table().Write(Ids("[[1]]")));
  commit = Must(committer_->Seal({{kPartition, {1}}}));
  std::filesystem::remove(Files().at(0));
  EXPECT_EQ(FailureOf(commit->Publish()), Failure::kStale);
  EXPECT_EQ(Show(), "id=");
}

TEST_F(LakeCommits, KeepSnapshotTimesInOrder) {
  Append(Ids("[[1]]"));
  clock_.now_us -= 5'000'000;
  Append(Ids("[[2]]"));
  EXPECT_EQ(Sql("SELECT DISTINCT snapshot_time FROM ducklake_snapshot"), "2026-01-01 00:00:00+00");
}

TEST_F(LakeCommits, StopAtADroppedTableUntilAReset) {
  Append(Ids("[[1]]"));
  Must(Table().Write(Ids("[[2]]")));
  Sql("UPDATE ducklake_table SET end_snapshot = 2");
  EXPECT_EQ(FailureOf(Publish(*committer_, 2)), Failure::kStale);
  Must(committer_->Rewind());
  EXPECT_THAT(Table().Write(Ids("[[2]]")).status().message(), HasSubstr("--reset"));
  EXPECT_EQ(Sql("SELECT count(*) FROM ducklake_table"), "1");
  Must(committer_->Reset({}));
  Must(committer_->Claim({{kPartition, {}}}));
  Append(Ids("[[3]]"));
  EXPECT_EQ(Show(), "id=3");
}

TEST_F(LakeCommits, ComeEarlyForAFullOrAgeingFile) {
  Sql("INSERT INTO ducklake_metadata (key, value) VALUES ('parquet_row_group_size', '2')");
  Must(Table().Write(Ids("[[1], [2], [3]]")));
  EXPECT_FALSE(committer_->wants_commit());
  clock_.SleepMs(1'801'000);
  EXPECT_TRUE(committer_->wants_commit());

  Must(committer_->Rewind());
  Sql("INSERT INTO ducklake_metadata (key, value) VALUES ('target_file_size', '10')");
  Must(Table().Write(Ids("[[1], [2], [3], [4], [5]]")));
  EXPECT_TRUE(committer_->wants_commit());
  Must(Publish(*committer_, 5));
  EXPECT_FALSE(committer_->wants_commit());
  EXPECT_EQ(Sql("SELECT row_id_start, record_count FROM ducklake_data_file"), "0,2;2,2;4,1");
}

TEST_F(LakeCommits, BoundMemoryAndOpenFilesOverManyTables) {
  Sql("INSERT INTO ducklake_metadata (key, value) VALUES ('parquet_compression', 'zstd')");
  const auto open_files = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  };
  const int64_t files_before = open_files();
  const int64_t bytes_before = arrow::default_memory_pool()->bytes_allocated();
  const arrow::StringScalar text(std::string(1 << 10, 'x'));
  for (int table = 0; table < 150; ++table) {
    const Batch rows = OneColumn(Must(arrow::MakeArrayFromScalar(text, 1 << 10)));
    Must(Table(std::to_string(table)).Write(rows));
    ASSERT_LT(arrow::default_memory_pool()->bytes_allocated() - bytes_before, 80 << 20);
    ASSERT_LE(open_files() - files_before, 64);
  }
  Must(Publish(*committer_, 1));
  EXPECT_EQ(Sql("SELECT count(*), sum(record_count) FROM ducklake_data_file"), "150,153600");
}

TEST_F(LakeCommits, ReadLittleOfALargeCatalog) {
  Append(Ids("[[1]]"));
  Sql("CREATE TEMP TABLE n AS WITH RECURSIVE n(id) AS (SELECT 1000 UNION ALL SELECT id + 1 FROM n "
      "LIMIT 100000) SELECT id FROM n");
  for (const char* table : {"table", "column", "table_stats", "table_column_stats", "data_file",
                            "file_column_stats", "partition_info", "schema_versions"}) {
    Sql(fmt::format("INSERT INTO ducklake_{} (table_id) SELECT id FROM n", table));
  }
  Sql("INSERT INTO ducklake_snapshot SELECT id, '2026-01-01 00:00:00+00', 1, 2, 999999 FROM n");
  const auto bytes_read = [] {
    std::string label;
    int64_t bytes = 0;
    std::ifstream("/proc/self/io") >> label >> bytes;
    return bytes;
  };
  const int64_t before = bytes_read();
  Append(Ids("[[2]]"));
  EXPECT_THAT(bytes_read() - before, testing::AllOf(testing::Gt(0), testing::Lt(400'000)));
}

TEST_F(LakeOpening, FindsTheSameLakeWhereverItsCatalogMoves) {
  Append(Ids("[[1]]"));
  Sql("VACUUM INTO '" + folder_ + "/moved.sqlite'");
  const auto moved = Must(Lake::OpenIfExists({"sqlite:" + folder_ + "/moved.sqlite"}));
  EXPECT_EQ(moved->id(), lake_->id());
  EXPECT_EQ(moved->id().size(), 36);
  EXPECT_EQ(Must(moved->Head("T", 5)).total_rows, 1);
  EXPECT_NE(Must(Lake::OpenOrCreate({options_.catalog + "2", options_.data}))->id(), lake_->id());
}

TEST_F(LakeOpening, LetsManyCreateOneLake) {
  std::vector<std::string> ids(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(ids.size());
    for (std::string& id : ids) {
      threads.emplace_back([&] {
        arrow::Result<std::shared_ptr<Lake>> lake;
        do {
          lake = Lake::OpenOrCreate({options_.catalog + "2", options_.data});
        } while (FailureOf(lake.status()) == Failure::kRetryable);
        id = lake.ok() ? (*lake)->id() : lake.status().message();
      });
    }
  }
  EXPECT_EQ(ids[0].size(), 36);
  EXPECT_THAT(ids, testing::Each(ids[0]));
}

TEST_F(LakeOpening, CreatesNothingUnlessAskedAndAble) {
  const std::string catalog = "sqlite:" + folder_ + "/new/catalog.sqlite";
  EXPECT_EQ(Must(Lake::OpenIfExists({catalog, folder_ + "/new/data"})), nullptr);
  EXPECT_EQ(FailureOf(Lake::OpenOrCreate({catalog}).status()), Failure::kConfig);
  EXPECT_FALSE(std::filesystem::exists(folder_ + "/new"));
}

TEST_F(LakeOpening, TakesAnySpellingOfItsOwnDataFolderOnly) {
  EXPECT_EQ(Sql("SELECT value FROM ducklake_metadata WHERE key = 'data_path'"),
            options_.data + "/");
  Must(Lake::OpenOrCreate({options_.catalog, folder_ + "//x/../data/./"}));
  const auto status = Lake::OpenOrCreate({options_.catalog, folder_ + "/other"}).status();
  EXPECT_EQ(FailureOf(status), Failure::kConfig);
  EXPECT_THAT(status.message(), HasSubstr(options_.data));

  Sql("UPDATE ducklake_metadata SET value = './data/' WHERE key = 'data_path'");
  Must(Lake::OpenOrCreate(options_));
  EXPECT_THAT(Lake::OpenOrCreate({options_.catalog, folder_ + "/metadata"}).status().message(),
              HasSubstr("relative"));
}

TEST_F(LakeOpening, RefusesFilesThatAreNotLakes) {
  std::ofstream(folder_ + "/notes") << std::string(2000, 'x');
  EXPECT_THAT(Lake::OpenOrCreate({"sqlite:" + folder_ + "/notes", folder_}).status().message(),
              HasSubstr("not a SQLite database"));
  Must(Must(lake::ConnectSqlite(folder_ + "/app"))->Query("CREATE TABLE users(id)", {}));
  EXPECT_THAT(Lake::OpenOrCreate({"sqlite:" + folder_ + "/app", folder_}).status().message(),
              HasSubstr("other tables"));
}

TEST_F(LakeOpening, SaysWhichFolderItCannotMake) {
  std::ofstream(folder_ + "/file") << "x";
  EXPECT_THAT(
      Lake::OpenOrCreate({options_.catalog + "2", folder_ + "/file/data"}).status().message(),
      HasSubstr("cannot make the folder \"" + folder_ + "/file\": File exists"));
}

TEST_F(LakeOpening, ChecksTheFormatAgainAtEachCommit) {
  const std::pair<std::string, std::string> cases[] = {
      {"UPDATE tailrace_metadata SET format_version = 2", "Upgrade Tailrace"},
      {"UPDATE ducklake_metadata SET value = 'true' WHERE key = 'encrypted'", "is encrypted"},
      {"UPDATE ducklake_metadata SET value = '1.1-dev1' WHERE key = 'version'", "\"1.1-dev1\""}};
  for (const auto& [change, message] : cases) {
    Sql(change);
    for (const auto& status : {Publish(*committer_, 1), Lake::OpenIfExists(options_).status()}) {
      EXPECT_EQ(FailureOf(status), Failure::kOther);
      EXPECT_THAT(status.message(), HasSubstr(message));
    }
  }
}

TEST(LakeOptions, AreCheckedWithoutShowingSecrets) {
  const std::pair<LakeOptions, std::string> cases[] = {
      {{"", "d"}, "sqlite:"},
      {{"sqlite:", "d"}, "sqlite:"},
      {{"lake/catalog.sqlite", "d"}, "sqlite:"},
      {{"postgres:pasword=hunter2", "d"}, "not a PostgreSQL connection string"},
      {{"postgresql://me:hunter1@hunter2@db/lake", "d"}, "with its password escaped"},
      {{"postgresql://me:hunter2/a@db/lake", "d"}, "with its password escaped"},
      {{"mysql:password=hunter2", "d"}, "must be a PostgreSQL database or a local file"},
      {{"sqlite:c", "s3://me:hunter2@bucket/"}, "cannot hold a user or options"},
      {{"sqlite:c", "s3://bucket/?s3_secret_access_key=hunter2"}, "cannot hold a user or options"},
      {{"sqlite:c", "ftp://me:hunter2@host/"}, "cannot be kept at \"ftp://\""},
      {{"sqlite:c", "s3://"}, "names no bucket"},
      {{"sqlite:c", "s3://b/", {{"endpoint", "me:hunter2@host"}}}, "a host and a port"},
      {{"sqlite:c", "s3://b/", {{"url_style", "host"}}}, "path or vhost"},
      {{"sqlite:c", "s3://b/", {{"regoin", "x"}}}, "Did you mean \"region\"?"}};
  for (const auto& [options, message] : cases) {
    const arrow::Status status = Lake::Check(options);
    EXPECT_EQ(FailureOf(status), Failure::kConfig);
    EXPECT_THAT(status.message(), HasSubstr(message));
    EXPECT_THAT(status.message(), testing::Not(HasSubstr("hunter2")));
  }
}

}  // namespace
}  // namespace tailrace::lake_test
