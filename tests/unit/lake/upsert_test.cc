#include <random>

#include "lake/key_index.h"
#include "lake_fixture.h"
#include "record/keys.h"
#include "tailrace/lake/admin.h"
#include "topology/memory_table.h"

namespace tailrace::lake_test {
namespace {

using lake::KeyIndex;
using lake::kNoRow;
using lake::RowNumber;

/// With the slack that an encoded key has.
std::string_view Padded(std::string& key) {
  key.reserve(key.size() + 16);
  return key;
}

TEST(KeyIndex, KeysWithOneHashKeepTheirOwnRows) {
  constexpr uint64_t kHash = 0x1234'5678'ffff'ffff;
  KeyIndex long_keys([](RowNumber) { return true; });
  for (const bool first_time : {true, false}) {
    for (RowNumber row = 1; row <= 500; ++row) {
      std::string key = fmt::format("a long key {}", row);
      EXPECT_EQ(long_keys.Set(long_keys.Ask(Padded(key), kHash), row), first_time ? kNoRow : row);
    }
  }
  // These all fall in one shard, and many share their first eight bytes and their mark.
  std::vector<std::string> keys = {"12345678", "1234567", std::string("1234567\0", 8), ""};
  for (int last = 0; last < 256; ++last) keys.push_back("12345678" + std::string(1, last));
  KeyIndex short_keys([](RowNumber) { return true; });
  for (const bool first_time : {true, false}) {
    for (RowNumber row = 1; row <= keys.size(); ++row) {
      const auto query = short_keys.Ask(Padded(keys[row - 1]), kHash);
      EXPECT_EQ(short_keys.Find(query), first_time ? kNoRow : row);
      EXPECT_EQ(short_keys.Set(query, row), first_time ? kNoRow : row);
    }
  }
}

TEST(KeyIndex, DropsDeadEntriesInsteadOfGrowing) {
  constexpr RowNumber kLive = 10'000;
  RowNumber last = 0;
  KeyIndex index([&](RowNumber row) { return row + kLive > last; });
  index.set_may_hold_dead(true);
  const auto key_of = [](RowNumber row) {
    return fmt::format("{}{}", row % 2 ? "" : "a long key ", row);
  };
  while (++last < 10 * kLive) {
    std::string key = key_of(last);
    index.Set(index.Ask(Padded(key), HashKey(key)), last);
  }
  for (RowNumber row = last - kLive + 1; row < last; ++row) {
    std::string key = key_of(row);
    ASSERT_EQ(index.Find(index.Ask(Padded(key), HashKey(key))), row);
  }
  EXPECT_LT(index.memory_bytes(), 64 * kLive);
}

TEST(KeyIndex, TakesAtMost24BytesForAnIntegerKey) {
  KeyIndex index([](RowNumber) { return true; });
  for (RowNumber row = 1; row <= 400'000; ++row) {
    std::string key(reinterpret_cast<const char*>(&row), sizeof(row));
    ASSERT_EQ(index.Set(index.Ask(Padded(key), HashKey(key)), row), kNoRow);
    if (row < 250'000 || row % 5000 != 0) continue;
    ASSERT_LE(index.memory_bytes(), 24 * index.size());
  }
  EXPECT_EQ(index.size(), 400'000);
}

class Upserts : public LakeFixture {
 protected:
  /// Each row as JSON, sorted.
  static std::vector<std::string> Sorted(const arrow::Table& table) {
    std::vector<std::string> rows(table.num_rows());
    const Batch batch = Must(table.CombineChunksToBatch());
    std::vector<std::string> names = batch->schema()->field_names();
    std::ranges::sort(names);
    for (const std::string& name : names) {
      const arrow::StringArray text(
          Must(Must(ToJsonText(*batch->GetColumnByName(name)))->View(arrow::utf8()))->data());
      for (int64_t row = 0; row < text.length(); ++row) {
        if (text.IsValid(row)) rows[row] += fmt::format("{}={} ", name, text.GetView(row));
      }
    }
    std::ranges::sort(rows);
    return rows;
  }
};

TEST_F(Upserts, AGroupMayBeNullNestedOrOfNoColumns) {
  const std::vector<std::string> columns = {"a int[]", "b blob", "n int", "__delete boolean"};
  const Keying group{.columns = {"a", "b"}, .null_is_key = true};
  Must(Table().Upsert(Rows(columns, R"([[null,null,1,null], [[],"",2,null], [[null],"",3,null]])"),
                      group));
  Must(Table("one").Upsert(Rows({"n int"}, "[[1], [2]]"), {}));
  Must(Publish(*committer_, 1));
  committer_ = NewCommitter();
  Must(Table().Upsert(Rows(columns, R"([[null,null,4,false], [[],"",null,true]])"), group));
  Must(Table("one").Upsert(Rows({"n int"}, "[[3]]"), {}));
  Must(Publish(*committer_, 2));
  EXPECT_EQ(Show(), R"(a=[null],null b="",null n=3,4)");
  EXPECT_EQ(Show("one"), "n=3");
}

TEST_F(Upserts, TwoUsesOfOneTableAreRefused) {
  const Batch rows = Rows({"a int", "b int"}, "[[1,2]]");
  Must(Table().Upsert(rows, {{"a"}}));
  EXPECT_EQ(FailureOf(Table().Upsert(rows, {{"b"}}).status()), Failure::kConfig);
  EXPECT_EQ(FailureOf(Table().Write(rows).status()), Failure::kConfig);
}

TEST_F(Upserts, ACommitReadsNoFileThatItHasSeen) {
  const std::vector<std::string> columns = {"id int", "v int"};
  Must(Table().Upsert(Rows(columns, "[[1,1], [2,1], [3,1]]"), {{"id"}}));
  Must(Publish(*committer_, 1));
  const auto first = Files().at(0);
  std::filesystem::rename(first, folder_ + "/hidden");
  for (int64_t offset = 2; offset <= 3; ++offset) {
    Must(Table().Upsert(Rows(columns, fmt::format("[[{},2]]", offset)), {{"id"}}));
    Must(Publish(*committer_, offset));
    Must(committer_->Rewind());
  }
  std::filesystem::rename(folder_ + "/hidden", first);
  EXPECT_EQ(Show(), "id=1,2,3 v=1,2,2");
}

TEST_F(Upserts, TheIndexFollowsACatalogThatHasLostACommit) {
  const auto upsert = [&](Committer& writer, const char* table, const char* rows) {
    Must(Must(writer.Table(table))->Upsert(Rows({"id int", "v int"}, rows), {{"id"}}));
    clock_.SleepMs(1);
    Must(Must(writer.Seal({}))->Publish());
  };
  upsert(*committer_, "other", "[[1,1]]");
  upsert(*committer_, "t", "[[1,1], [2,1]]");
  const char* const tables[] = {"snapshot",    "snapshot_changes",  "data_file",
                                "delete_file", "file_column_stats", "table_stats"};
  for (const char* table : tables)
    Sql(fmt::format("CREATE TABLE old_{0} AS SELECT * FROM ducklake_{0}", table));
  upsert(*committer_, "t", "[[1,2]]");
  for (const char* table : tables) {
    Sql(fmt::format("DELETE FROM ducklake_{}", table));
    Sql(fmt::format("INSERT INTO ducklake_{0} SELECT * FROM old_{0}", table));
  }
  upsert(*NewCommitter(), "other", "[[2,1]]");
  upsert(*committer_, "t", "[[1,3]]");
  EXPECT_EQ(Show(), "id=2,1 v=1,3");
  EXPECT_EQ(Show("other"), "id=1,2 v=1,1");
}

/// Runs `interruption` once a commit has listed the files of its table, and before it claims a
/// snapshot.
class InterruptingClock : public MovableClock {
 public:
  int64_t SteadyMs() override {
    if (interruption) std::exchange(interruption, nullptr)();
    return MovableClock::SteadyMs();
  }

  std::function<void()> interruption;
};

TEST_F(Upserts, RowsThatAreWrittenOnceSurviveAnotherWritersNewColumn) {
  InterruptingClock clock;
  const auto first =
      Must(MakeLakeCommitter(Must(Lake::OpenOrCreate(options_, clock)), {.pipeline = "first"}));
  Must(Must(first->Table("t"))
           ->Upsert(Rows({"id int", "v int"}, "[[1,1], [2,1], [1,2]]"), {{"id"}}));
  clock.interruption = [&] {
    Must(Table().Upsert(Rows({"id int", "v int", "w int"}, "[[2,0,0], [3,0,0]]"), {{"id"}}));
    Must(Publish(*committer_, 1));
  };
  Must(Must(first->Seal({}))->Publish());
  EXPECT_EQ(Show(), "id=3,2,1 v=0,1,2 w=0,null,null");
}

// Enough keys that the index grows, and that some which come once are taken for repeats.
TEST_F(Upserts, LargeCommitsOfRepeatedAndDeletedKeysMatchAModel) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const Keying keying{{"id"}};
  MemoryTable model;
  int64_t value = 0;
  for (int commit = 0; commit < 6; ++commit) {
    for (int batch = 0; batch < 3; ++batch) {
      std::vector<std::string> rows(2000);
      for (std::string& row : rows) {
        const bool deletes = commit % 3 == 1 && random() % 3 == 0;
        row = fmt::format("[{},{},{}]", random() % (random() % 9 == 0 ? 5 : 15'000), ++value,
                          deletes);
      }
      const Batch changes =
          Rows({"id int", "v int", "__delete boolean"}, fmt::format("[{}]", fmt::join(rows, ",")));
      Must(Table().Upsert(changes, keying));
      Must(model.Upsert(changes, keying));
    }
    Must(Publish(*committer_, commit + 1));
    ASSERT_EQ(Sorted(*Read()), Sorted(*Must(model.Read()))) << "commit " << commit;
    UpkeepCounts counts;
    if (commit == 3) Must(Must(LakeAdmin::Open(options_, clock_)).Compact({}, counts));
  }
}

// Two pipelines share a table, and one may commit after the other has listed its files.
TEST_F(Upserts, RandomChangesOfTwoWritersMatchAModel) {
  for (int seed = 1; seed <= 8; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    std::mt19937 random(seed);
    const std::string name = fmt::format("t{}", seed);
    const Keying keying{.columns = {"id", "tag"},
                        .order_by = seed % 2 ? "rank" : "",
                        .on_absent = seed & 2 ? OnAbsent::kKeep : OnAbsent::kNull};
    InterruptingClock clock;
    const auto connect = [&](const char* pipeline, Clock& its_clock) {
      return Must(MakeLakeCommitter(Must(Lake::OpenOrCreate(options_, its_clock)),
                                    {.pipeline = pipeline, .pool = &pool_}));
    };
    const auto first = connect("first", clock);
    const auto second = connect("second", clock_);
    MemoryTable model;
    int64_t sequence = 0;

    // Returns what to do to the model when they are committed.
    const auto write = [&](Committer& writer) {
      std::vector<std::function<void(Sink&)>> steps;
      for (int batch = random() % 3; batch >= 0; --batch) {
        if (seed > 4 && random() % 12 == 0) {
          steps.emplace_back([at = sequence - 15](Sink& table) { Must(table.Truncate(at)); });
          continue;
        }
        std::vector<std::string> rows;
        for (int row = random() % 20; row >= 0; --row) {
          const auto coin = [&](int odds) { return random() % odds == 0; };
          const int id = random() % 12;
          const bool absent = coin(3);
          // What a truncate leaves must not depend on what it removes.
          const bool plain = seed > 4;
          sequence += 2;
          rows.push_back(fmt::format(R"([{},"{}",{},{},{},{},{}])", id, id % 3 ? "" : "a long tag",
                                     plain ? 0 : random() % 5,
                                     absent && !plain ? "null" : std::to_string(random() % 100),
                                     absent && !plain, coin(5), sequence));
        }
        const Batch changes = Rows({"id int", "tag varchar", "rank int", "v int",
                                    "__absent_v boolean", "__delete boolean", "__sequence bigint"},
                                   fmt::format("[{}]", fmt::join(rows, ",")));
        steps.emplace_back([&, changes](Sink& table) { Must(table.Upsert(changes, keying)); });
      }
      for (const auto& step : steps) step(*Must(writer.Table(name)));
      return steps;
    };
    const auto commit = [&](Committer& writer, const auto& steps) {
      Must(Must(writer.Seal({}))->Publish());
      for (const auto& step : steps) step(model);
    };
    for (int round = 0; round < 10; ++round) {
      const auto steps = write(*first);
      if (round > 0 && random() % 2 == 0)
        clock.interruption = [&] { commit(*second, write(*second)); };
      commit(*first, steps);
      ASSERT_EQ(Sorted(*Read(name)), Sorted(*Must(model.Read()))) << "round " << round;
    }
  }
}

}  // namespace
}  // namespace tailrace::lake_test
