#include "tailrace/ops/group_by.h"

#include <map>
#include <random>

#include <fmt/format.h>

#include "tailrace/ops/deduplicate.h"
#include "unit/topology/drivers.h"

namespace tailrace::drivers {
namespace {

using enum Aggregate::Function;
using std::chrono::milliseconds;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

struct Event {
  int64_t time_ms;
  int64_t key;
  int64_t amount = 1;
};

Topology Through(const StatefulOperator& op, int32_t partitions = 1, int64_t delay_ms = 0) {
  Source source = JsonSource({"in"}, {"k bigint", "amount bigint"});
  source.time = {.max_delay_ms = delay_ms};
  source.partitions = partitions;
  Topology topology;
  const Node node = topology.AddStateful("totals", op, {topology.AddSource("source", source)});
  topology.AddSink("sink", JsonSink(), node);
  return topology;
}

arrow::Status Pipe(TestDriver& driver, const std::vector<Event>& events, int32_t partition = 0) {
  std::vector<TestRecord> records;
  records.reserve(events.size());
  for (const auto& [time_ms, key, amount] : events) {
    records.push_back({.key = "input",
                       .value = fmt::format(R"({{"k":{},"amount":{}}})", key, amount),
                       .timestamp_ms = time_ms});
  }
  return driver.Pipe({"in", partition}, records);
}

/// Each value, or the key of a tombstone after a minus sign.
Strings Results(TestDriver& driver) {
  Strings results;
  for (const TestRecord& record : driver.Drain("out")) {
    results.push_back(record.value.value_or("-" + record.key.value_or("")));
  }
  return results;
}

GroupByOptions Totals() { return {.keys = {"k"}, .aggregates = {{"total", kSum, {"amount"}}}}; }

TEST(GroupBy, SumsSpanBatchesAndRestartsButNotInstances) {
  for (const int partitions : {1, 2}) {
    const Topology topology = Through(GroupBy(Totals()), partitions);
    const auto driver = Drive(topology);
    Ok(Pipe(*driver, {{0, 1, 5}, {0, 2, 3}, {0, 1, 1}}));
    EXPECT_THAT(Results(*driver),
                UnorderedElementsAre(R"({"k":1,"total":6})", R"({"k":2,"total":3})"));
    Ok(driver->Restart());
    Ok(Pipe(*driver, {{0, 1, 4}, {0, 2, 0}}, partitions - 1));
    const auto changed = driver->Drain("out");
    ASSERT_EQ(changed.size(), 1);
    EXPECT_EQ(changed[0].value, R"({"k":1,"total":10})");
    EXPECT_EQ(changed[0].key, "1");
    EXPECT_EQ(changed[0].timestamp_ms, kNoTimestamp);

    const auto fresh = Drive(topology);
    Ok(Pipe(*fresh, {{0, 1, 4}}));
    EXPECT_THAT(Results(*fresh), ElementsAre(R"({"k":1,"total":4})"));
  }
}

TEST(GroupBy, DeletesAGroupOnlyIfItHadMetItsCondition) {
  GroupByOptions options = Totals();
  options.having = "total > 5";
  const auto driver = Drive(Through(GroupBy(options)));
  Ok(Pipe(*driver, {{0, 1, 9}, {0, 2, 3}}));
  EXPECT_THAT(Results(*driver), ElementsAre(R"({"k":1,"total":9})"));
  Ok(driver->Restart());
  Ok(Pipe(*driver, {{0, 1, -5}, {0, 2, 1}}));
  EXPECT_THAT(Results(*driver), ElementsAre("-1"));
  Ok(Pipe(*driver, {{0, 1, 5}}));
  EXPECT_THAT(Results(*driver), ElementsAre(R"({"k":1,"total":9})"));
}

TEST(GroupBy, ASumOutsideItsTypeStopsTheRunAndOneThatComesBackDoesNot) {
  const auto driver = Drive(Through(GroupBy(Totals())));
  Ok(Pipe(*driver, {{0, 7, INT64_MAX}, {0, 7, INT64_MAX}, {0, 7, -INT64_MAX}}));
  EXPECT_THAT(Results(*driver), ElementsAre(R"({"k":7,"total":9223372036854775807})"));
  EXPECT_THAT(
      Pipe(*driver, {{0, 6}, {0, 7}, {0, 8}}).message(),
      AllOf(HasSubstr("totals"), HasSubstr(R"(group k = "7": total: it overflows bigint)")));
  EXPECT_THAT(Results(*driver), IsEmpty());
}

TEST(GroupBy, UpdatesAWindowUntilItsRetentionIsOver) {
  const auto driver = Drive(Through(GroupBy({.aggregates = {{"total", kSum, {"amount"}}},
                                             .window = Window::Tumble(milliseconds(10)),
                                             .retention = milliseconds(10)})));
  const auto window = [](const char* start, int total) {
    return AllOf(HasSubstr(fmt::format(R"("window_start":"1970-01-01T00:00:{}Z")", start)),
                 HasSubstr(fmt::format(R"("total":{}}})", total)));
  };
  Ok(Pipe(*driver, {{1, 0, 5}, {12, 0, 3}}));
  EXPECT_THAT(Results(*driver), ElementsAre(window("00", 5), window("00.010", 3)));
  const int64_t two_windows = driver->state_bytes();
  Ok(driver->Restart());
  Ok(Pipe(*driver, {{20, 0}, {2, 0, 2}, {21, 0}, {3, 0, 100}}));
  EXPECT_THAT(Results(*driver), ElementsAre(window("00", 7), window("00.020", 2)));
  EXPECT_THAT(DrainReasons(*driver), ElementsAre("totals@5 late"));
  Ok(Pipe(*driver, {{100, 0}}));
  EXPECT_THAT(Results(*driver), ElementsAre(window("00.100", 1)));
  EXPECT_LT(driver->state_bytes(), two_windows * 2 / 3);
}

TEST(GroupBy, EmitsAWindowOnceWhenTheWatermarkReachesItsEnd) {
  for (const Window& window :
       {Window::Tumble(milliseconds(10)), Window::Session(milliseconds(6))}) {
    GroupByOptions options = Totals();
    options.window = window;
    const auto driver = Drive(Through(GroupBy(options), 1, /*delay_ms=*/2));
    Ok(Pipe(*driver, {{1, 1}, {4, 1}, {11, 2}}));
    EXPECT_THAT(Results(*driver), IsEmpty());
    Ok(Pipe(*driver, {{12, 2}, {9, 1}}));
    EXPECT_THAT(Results(*driver), ElementsAre(HasSubstr(R"(00.010Z","k":1,"total":2})")));
    EXPECT_THAT(DrainReasons(*driver), ElementsAre("totals@4 late"));
    Ok(driver->Restart());
    Ok(driver->CloseWindows());
    EXPECT_THAT(Results(*driver), ElementsAre(HasSubstr(R"("k":2,"total":2})")));
  }
}

TEST(GroupBy, RefusesWhatItCannotCompute) {
  const std::pair<GroupByOptions, const char*> cases[] = {
      {{}, "a key or an aggregate"},
      {{.keys = {"kk"}}, R"(Did you mean "k"?)"},
      {{.keys = {"k", "K"}}, "a key twice"},
      {{.keys = {"k"}, .aggregates = {{"k", kCount}}}, "two output columns"},
      {{.aggregates = {{"n", kSum}}}, "takes one argument"},
      {{.aggregates = {{"n", kBoolOr, {"k"}}}}, "takes a boolean"},
      {{.aggregates = {{"n", kCount, {}, "k"}}}, "must be a boolean column"},
      {{.keys = {"k"}, .window = Window::Tumble({})}, "more than zero"},
      {{.keys = {"k"}, .retention = milliseconds(1)}, "needs a tumbling window"},
      {{.keys = {"k"}, .having = "amount > 1"}, "HAVING"},
  };
  for (const auto& [options, want] : cases) {
    EXPECT_THAT(Through(GroupBy(options)).Validate(), IsConfigFault(want));
  }
}

TEST(Checkpoints, HoldWhatChangedHoweverLargeTheState) {
  const auto hour = std::chrono::hours(1);
  const std::vector<Aggregate> aggregates = {{"n", kCountDistinct, {"amount"}},
                                             {"top", kArgMax, {"k", "amount"}}};
  const StatefulOperator operators[] = {GroupBy({{"k"}, aggregates}),
                                        GroupBy({{}, aggregates}),
                                        GroupBy({{"k"}, aggregates, Window::Tumble(hour)}),
                                        GroupBy({{"k"}, aggregates, Window::Hop(4 * hour, hour)}),
                                        GroupBy({{"k"}, aggregates, Window::Session(hour)}),
                                        Deduplicate({"k"}, hour)};
  for (const StatefulOperator& op : operators) {
    std::vector<int64_t> costs;
    for (const int64_t keys : {500, 5000}) {
      const auto driver = Drive(Through(op));
      std::vector<Event> events;
      for (int64_t key = 0; key <= keys; ++key) events.push_back({key / keys, key, key});
      Ok(Pipe(*driver, events));
      Ok(driver->Restart());
      const int64_t before = driver->checkpoint_bytes();
      Ok(Pipe(*driver, {{2, 1, -1}, {3, 2, -2}, {4, -1, -3}}));
      costs.push_back(driver->checkpoint_bytes() - before);
    }
    EXPECT_GT(costs[0], 0);
    EXPECT_LE(costs[1], costs[0] * 1.1) << "operator " << &op - operators;
  }
}

TEST(State, StaysLevelAsTimeGoesBy) {
  const std::vector<Aggregate> aggregates = {{"n", kCountDistinct, {"amount"}}};
  const milliseconds span(50);
  for (const StatefulOperator& op :
       {GroupBy({{"k"}, aggregates, Window::Hop(2 * span, span)}),
        GroupBy({{"k"}, aggregates, Window::Session(span)}), Deduplicate({"k"}, span)}) {
    const auto driver = Drive(Through(op));
    int64_t early = 0;
    for (int64_t round = 0; round < 40; ++round) {
      std::vector<Event> events;
      for (int64_t i = round * 200; i < (round + 1) * 200; ++i) events.push_back({i, i / 2, i});
      Ok(Pipe(*driver, events));
      if (round == 4) early = driver->state_bytes();
    }
    EXPECT_LE(driver->state_bytes(), early * 1.2);
  }
}

TEST(Deduplicate, KeepsTheSameRowsInAnyOrderOfArrival) {
  constexpr int kDelayMs = 10;
  for (int seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const int within_ms = 1 + static_cast<int>(random() % 40);
    std::array<std::vector<Event>, 2> log;
    std::multimap<std::pair<int64_t, int>, Event> in_order;
    for (int64_t id = 0; id < 200; ++id) {
      const int partition = static_cast<int>(random() % 2);
      const Event event{id + static_cast<int>(random() % kDelayMs), static_cast<int>(random() % 9),
                        id};
      in_order.emplace(std::pair(event.time_ms, partition), log[partition].emplace_back(event));
    }
    Strings want;
    std::map<int64_t, int64_t> kept_at_ms;
    for (const auto& [place, event] : in_order) {
      const auto last = kept_at_ms.find(event.key);
      if (last != kept_at_ms.end() && event.time_ms - last->second < within_ms) continue;
      kept_at_ms[event.key] = event.time_ms;
      want.push_back(fmt::format(R"({{"k":{},"amount":{}}})", event.key, event.amount));
    }

    const auto driver =
        Ok(TestDriver::Make(Through(Deduplicate({"k"}, milliseconds(within_ms)), 2, kDelayMs),
                            {.commit_each_pipe = false}));
    while (driver->NextOffset({"in", 0}) + driver->NextOffset({"in", 1}) < 200) {
      const int partition = static_cast<int>(random() % 2);
      const auto left = std::span(log[partition]).subspan(driver->NextOffset({"in", partition}));
      const auto batch = left.first(std::min<size_t>(left.size(), 1 + random() % 20));
      if (!batch.empty()) Ok(Pipe(*driver, {batch.begin(), batch.end()}, partition));
      if (random() % 2 == 0) Ok(driver->Commit());
      if (random() % 5 == 0) Ok(driver->Restart());
    }
    Ok(driver->CloseWindows());
    Strings got = Results(*driver);
    std::ranges::sort(got);
    std::ranges::sort(want);
    EXPECT_EQ(got, want) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tailrace::drivers
