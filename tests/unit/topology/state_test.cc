#include <map>
#include <random>

#include <arrow/array/builder_primitive.h>
#include <fmt/format.h>

#include "tailrace/record/metadata.h"
#include "unit/topology/drivers.h"

namespace tailrace::drivers {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;
using testing::UnorderedElementsAreArray;

using Row = std::vector<int64_t>;

Batch BatchOfRows(const std::shared_ptr<arrow::Schema>& schema, const std::vector<Row>& rows) {
  arrow::ArrayVector columns;
  for (int column = 0; column < schema->num_fields(); ++column) {
    arrow::Int64Builder builder;
    for (const Row& row : rows) Ok(builder.Append(row[column]));
    columns.push_back(Ok(builder.Finish()));
  }
  return arrow::RecordBatch::Make(schema, std::ssize(rows), columns);
}

int64_t NumberAt(const Batch& batch, int column, int64_t row) {
  return arrow::Int64Array(batch->column_data(column)).Value(row);
}

/// A user's own operator: the sum of `n` for each `k` and window. It fails on -13, after adding it.
class WindowSums : public StatefulProcessor {
 public:
  /// Batches of `partial` sums have the input's columns.
  WindowSums(int64_t width_us, bool partial) : width_us_(width_us), partial_(partial) {}

  static std::shared_ptr<arrow::Schema> Output() {
    return Ok(arrow::schema(Columns({"k bigint", "n bigint", "start bigint"}))
                  ->AddField(3, EventTimeField()));
  }
  static std::shared_ptr<arrow::Schema> Partial() { return Ok(Output()->RemoveField(2)); }

  arrow::Status Process(int /*input*/, const Batch& rows, Emitter& /*out*/) override {
    for (int64_t row = 0; row < rows->num_rows(); ++row) {
      const Key key{NumberAt(rows, 2, row) / width_us_ * width_us_, NumberAt(rows, 0, row)};
      changed_[key] = sums_[key] += NumberAt(rows, 1, row);
      if (NumberAt(rows, 1, row) == -13) return arrow::Status::Invalid("unlucky");
    }
    return arrow::Status::OK();
  }

  arrow::Status Advance(int64_t watermark_us, Emitter& out) override {
    std::vector<Row> closed;
    for (const auto& [key, sum] : sums_) {
      const auto [start_us, k] = key;
      if (start_us + width_us_ > watermark_us) break;
      closed.push_back({k, sum, start_us / 1000, start_us + width_us_ - 1});
      if (partial_) closed.back().erase(closed.back().begin() + 2);
    }
    ARROW_RETURN_NOT_OK(Restored(watermark_us));
    return out.Emit(BatchOfRows(partial_ ? Partial() : Output(), closed));
  }

  arrow::Status Flush(Emitter& out) override {
    return partial_ ? Advance(INT64_MAX, out) : arrow::Status::OK();
  }

  arrow::Status Checkpoint(bool full, const Save& save) override {
    std::vector<Row> rows;
    for (const auto& [key, sum] : full ? sums_ : changed_)
      rows.push_back({key.second, sum, key.first});
    changed_.clear();
    return rows.empty() ? arrow::Status::OK() : save(0, *BatchOfRows(Partial(), rows));
  }

  arrow::Status Restore(int32_t /*part*/, const Batch& rows) override {
    for (int64_t row = 0; row < rows->num_rows(); ++row) {
      sums_[{NumberAt(rows, 2, row), NumberAt(rows, 0, row)}] = NumberAt(rows, 1, row);
    }
    return arrow::Status::OK();
  }

  arrow::Status Restored(int64_t watermark_us) override {
    const auto is_closed = [&](const auto& sum) {
      return sum.first.first + width_us_ <= watermark_us;
    };
    std::erase_if(sums_, is_closed);
    std::erase_if(changed_, is_closed);
    return arrow::Status::OK();
  }

  /// Overstated, so that a few thousand sums count as a large state.
  int64_t state_bytes() const override { return std::ssize(sums_) * 16'000; }

 private:
  using Key = std::pair<int64_t, int64_t>;

  int64_t width_us_;
  bool partial_;
  std::map<Key, int64_t> sums_;
  std::map<Key, int64_t> changed_;
};

StatefulOperator Sums(int64_t width_ms, bool combines = false) {
  const int64_t width_us = width_ms * 1000;
  const auto end_of = [=](int64_t time_us) { return time_us / width_us * width_us + width_us; };
  const auto half = [=](bool partial) {
    return StatefulPlan{
        .output = partial ? WindowSums::Partial() : WindowSums::Output(),
        .instantiate = [=](int32_t) { return std::make_unique<WindowSums>(width_us, partial); }};
  };
  StatefulPlan plan = half(false);
  plan.inputs = {{Strings{"k", "n"}, Strings{"k"}}};
  plan.timed = true;
  plan.blames_rows = !combines;
  plan.late_from = plan.closed_by = end_of;
  plan.key = {"start", "k"};
  if (combines) {
    plan.combiner = std::make_shared<StatefulPlan>(half(true));
    plan.merger = std::make_shared<StatefulPlan>(half(false));
  }
  return [=](const auto& /*inputs*/) { return plan; };
}

Source Events(int64_t max_delay_ms = 0, const Strings& partitioned_by = {}) {
  Source source = JsonSource({"in"}, {"t bigint", "k bigint", "n bigint"});
  source.time = {.max_delay_ms = max_delay_ms, .column = "t"};
  source.partitioned_by = partitioned_by;
  return source;
}

std::unique_ptr<TestDriver> DriveSums(const std::vector<StatefulOperator>& ops, Source source,
                                      int32_t partitions, bool commit_each_pipe = true) {
  Topology topology;
  Node node = topology.AddSource("source", std::move(source));
  for (const StatefulOperator& op : ops) {
    node = topology.AddStateful(fmt::format("sums{}", node.index), op, {node});
  }
  topology.AddSink("topic", JsonSink(), node);
  topology.AddSink("table", TableSink{"t"}, node);
  return Ok(TestDriver::Make(
      topology, {.partitions = {{"in", partitions}}, .commit_each_pipe = commit_each_pipe}));
}

/// Each row is a time, a key and a number.
std::vector<TestRecord> Timed(const std::vector<Row>& rows) {
  std::vector<TestRecord> records;
  records.reserve(rows.size());
  for (const Row& row : rows) {
    records.push_back(
        {.value = fmt::format(R"({{"t":{},"k":{},"n":{}}})", row[0], row[1], row[2])});
  }
  return records;
}

std::string Sum(int64_t start, int64_t k, int64_t n) {
  return fmt::format(R"({{"k":{},"n":{},"start":{}}})", k, n, start);
}

Strings Results(TestDriver& driver) {
  Strings values;
  for (const TestRecord& record : driver.Drain("out")) values.push_back(*record.value);
  return values;
}

TEST(EventTime, AnUnheardOriginHoldsWindowsOpenUntilItIsIdle) {
  for (const Strings& partitioned_by : {Strings{}, Strings{"k"}}) {
    const auto driver = DriveSums({Sums(10)}, Events(0, partitioned_by), 2);
    Ok(driver->Pipe({"in", 1}, Timed({{5, 2, 1}})));
    Ok(driver->Pipe({"in", 0}, Timed({{1, 1, 1}, {25, 1, 2}})));
    Ok(driver->AdvanceClock(59'999));
    EXPECT_THAT(Results(*driver), testing::Not(testing::Contains(Sum(0, 2, 1))));
    Ok(driver->AdvanceClock(1));
    EXPECT_THAT(Results(*driver), testing::Contains(Sum(0, 2, 1)));

    // Its watermark was raised for good, so the row is late where it still has its record.
    Ok(driver->Restart());
    Ok(driver->Pipe({"in", 1}, Timed({{6, 2, 1}, {21, 2, 7}})));
    EXPECT_THAT(DrainReasons(*driver), ElementsAre("sums0@1 late"));
    Ok(driver->CloseWindows());
    EXPECT_THAT(Results(*driver), UnorderedElementsAre(Sum(20, 1, 2), Sum(20, 2, 7)));
  }
}

TEST(EventTime, BadTimesAreRejectsAndMoveNoWatermark) {
  const auto driver = DriveSums({Sums(10)}, Events(), 1);
  std::vector<TestRecord> records =
      Timed({{1, 1, 1}, {7'000'000'000'000, 1, 1}, {INT64_MAX, 1, 1}, {1'700'000'000, 1, 1}});
  records.push_back({.value = R"({"k":1,"n":1})"});
  records.append_range(Timed({{2, 1, 1}}));
  Ok(driver->Pipe({"in", 0}, records));
  Strings details;
  for (const TestReject& reject : driver->DrainRejects()) {
    EXPECT_EQ(reject.reason, Reason::kBadTime);
    EXPECT_EQ(reject.record, records[reject.offset]);
    details.push_back(reject.detail);
  }
  EXPECT_THAT(details, ElementsAre(HasSubstr("max_ahead"), HasSubstr("9999"),
                                   HasSubstr("time_unit"), HasSubstr("null")));
  EXPECT_THAT(Results(*driver), IsEmpty());
  Ok(driver->CloseWindows());
  EXPECT_THAT(Results(*driver), ElementsAre(Sum(0, 1, 2)));
}

TEST(EventTime, ADrainClosesNoMoreThanEachNodeHasOpened) {
  Topology topology;
  const Node source = topology.AddSource("source", Events());
  topology.AddSink("a", JsonSink(), topology.AddStateful("short", Sums(10), {source}));
  topology.AddSink("b", JsonSink("other"), topology.AddStateful("long", Sums(100), {source}));
  const auto driver = Drive(topology);
  Ok(driver->Pipe({"in", 0}, Timed({{25, 1, 1}})));
  Ok(driver->CloseWindows());
  Ok(driver->Restart());
  Ok(driver->Pipe({"in", 0}, Timed({{29, 1, 2}, {30, 1, 4}})));
  Ok(driver->CloseWindows());
  EXPECT_THAT(Results(*driver), ElementsAre(Sum(20, 1, 1), Sum(30, 1, 4)));
  EXPECT_THAT(DrainReasons(*driver),
              UnorderedElementsAre("short@1 late", "long@1 late", "long@2 late"));
}

TEST(UsersProcessor, ForgetsABadRowAndCountsItsNeighboursOnce) {
  const auto driver = DriveSums({Sums(10)}, Events(0, {"k"}), 1);
  Ok(driver->Pipe({"in", 0}, Timed({{1, 1, 1}, {1, 1, 2}, {1, 1, -13}, {1, 1, 4}})));
  driver->FailNext(Retryable("the broker is down"));
  EXPECT_EQ(driver->Pipe({"in", 0}, Timed({{1, 1, 100}})).message(), "the broker is down");
  Ok(driver->CloseWindows());
  EXPECT_THAT(Results(*driver), ElementsAre(Sum(0, 1, 7)));
  EXPECT_THAT(DrainReasons(*driver), ElementsAre("sums0@2 operator_failed"));
}

TEST(Checkpoints, CostWhatChangedWhateverTheState) {
  std::vector<int64_t> costs;
  for (const int keys : {2'000, 20'000}) {
    const auto driver = DriveSums({Sums(10, true)}, Events(), 1);
    std::vector<Row> rows;
    while (std::ssize(rows) < keys) rows.push_back({1, std::ssize(rows), 1});
    Ok(driver->Pipe({"in", 0}, Timed(rows)));
    const int64_t before = driver->checkpoint_bytes();
    Ok(driver->Pipe({"in", 0}, Timed({{1, 7, 1}, {1, 8, 1}})));
    costs.push_back(driver->checkpoint_bytes() - before);
  }
  EXPECT_GT(costs[0], 0);
  EXPECT_EQ(costs[0], costs[1]);
}

TEST(Checkpoints, OfALargeStateAreCompactedBetweenCommits) {
  const auto driver = DriveSums({Sums(10, true)}, Events(0, {"k"}), 1);
  std::vector<Row> rows;
  while (rows.size() < 2000) rows.push_back({1, std::ssize(rows), 1});
  Ok(driver->Pipe({"in", 0}, Timed(rows)));
  const int64_t full_bytes = driver->checkpoint_bytes();
  for (int restart = 0; restart < 12; ++restart) {
    Ok(driver->Restart());
    Ok(driver->Pipe({"in", 0}, Timed({{1, 7, 1}})));
  }
  EXPECT_EQ(driver->checkpoint_bytes() / full_bytes, 2);
  Ok(driver->CloseWindows());
  EXPECT_THAT(Results(*driver),
              testing::AllOf(testing::SizeIs(2000), testing::Contains(Sum(0, 7, 13))));
}

TEST(State, GivesTheModelsAnswerAtAnyBatchSizeAndWithAnyRestarts) {
  for (int seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
    const auto partitions = static_cast<int32_t>(1 + below(4));
    const int64_t delay_ms = below(8);
    const bool local = below(3) == 0;
    const bool twice = below(2) == 0;
    const int64_t width_ms = twice ? 50 : 10;

    std::vector<std::vector<TestRecord>> logs;
    std::map<std::pair<int64_t, int64_t>, int64_t> sums;
    std::vector<std::pair<int32_t, int64_t>> late;
    for (int32_t partition = 0; partition < partitions; ++partition) {
      std::vector<Row> rows(below(4) == 0 ? 0 : below(150));
      int64_t latest_ms = 0;
      for (int64_t offset = 0; offset < std::ssize(rows); ++offset) {
        const int64_t time_ms = std::max<int64_t>(0, latest_ms + 4 - below(20));
        const int64_t k = local ? partition + partitions * below(3) : below(6);
        rows[offset] = {time_ms, k, below(100)};
        latest_ms = std::max(latest_ms, time_ms);
        if (time_ms / 10 * 10 + 10 <= latest_ms - delay_ms) {
          late.emplace_back(partition, offset);
        } else {
          sums[{time_ms / width_ms * width_ms, k}] += rows[offset][2];
        }
      }
      logs.push_back(Timed(rows));
    }

    std::vector ops = {Sums(10, below(2) == 0)};
    if (twice) ops.push_back(Sums(50, below(2) == 0));
    const auto driver = DriveSums(ops, Events(delay_ms, local ? Strings{"k"} : Strings{}),
                                  partitions, /*commit_each_pipe=*/false);
    for (bool more = true; more;) {
      more = false;
      for (int32_t partition = 0; partition < partitions; ++partition) {
        const int64_t next = driver->NextOffset({"in", partition});
        const int64_t count = std::min(below(25), std::ssize(logs[partition]) - next);
        more |= next < std::ssize(logs[partition]);
        const auto first = logs[partition].begin() + next;
        Ok(driver->Pipe({"in", partition}, {first, first + count}));
      }
      if (below(2) == 0) Ok(driver->Commit());
      if (more && below(4) == 0) Ok(driver->Restart());
    }
    Ok(driver->CloseWindows());

    Strings want;
    for (const auto& [key, sum] : sums) want.push_back(Sum(key.first, key.second, sum));
    EXPECT_THAT(Results(*driver), UnorderedElementsAreArray(want));
    EXPECT_EQ(want.empty() ? 0 : TableRows(*driver, "t").size(), want.size());
    std::vector<std::pair<int32_t, int64_t>> rejected;
    for (const TestReject& reject : driver->DrainRejects()) {
      rejected.emplace_back(reject.origin.partition, reject.offset);
    }
    EXPECT_THAT(rejected, UnorderedElementsAreArray(late));
    EXPECT_EQ(driver->state_bytes(), 0);
  }
}

}  // namespace
}  // namespace tailrace::drivers
