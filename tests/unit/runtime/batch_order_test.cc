#include "runtime/batch_order.h"

#include <algorithm>
#include <random>

#include <gtest/gtest.h>

#include "tailrace/ops/stateful.h"

namespace tailrace {
namespace {

/// Partitions that each cover the same stretch of time, at unlike rates.
class OrderedBacklog {
 public:
  static constexpr int64_t kSpanUs = 1'000'000'000;

  OrderedBacklog(const std::vector<int64_t>& sizes, int64_t rows_per_record)
      : rows_per_record_(rows_per_record), value_(rows_per_record * 16, 'v') {
    for (const int64_t size : sizes) {
      const TopicPartition partition{"t", static_cast<int32_t>(held.size())};
      held[partition].end = size;
      watermarks[partition] = kNoWatermark;
    }
  }

  void Fetch(int32_t number, int64_t records) {
    Held& from = held.at({"t", number});
    RecordsBuilder builder;
    for (; records > 0 && from.read < from.end; --records) {
      builder.Append({.value = value_, .offset = from.read++});
    }
    if (builder.size() > 0) order.Push({builder.Finish({"t", number}), from.read});
  }

  void Deliver(const Fetched& fetched) {
    const TopicPartition& partition = fetched.records.origin();
    Held& from = held.at(partition);
    EXPECT_EQ(fetched.records[0].offset, from.delivered.next_offset);
    EXPECT_EQ(fetched.next_offset, from.delivered.next_offset + fetched.records.size());
    from.delivered.next_offset = fetched.next_offset;
    watermarks[partition] = kSpanUs * fetched.next_offset / from.end;
    order.Done(fetched.records, fetched.records.size() * rows_per_record_);
  }

  /// Delivers until nothing more may go, and returns how far each partition has come.
  std::vector<int64_t> DeliverAll(bool flushing = false) {
    while (const auto next = order.Next(flushing)) Deliver(*next);
    std::vector<int64_t> offsets;
    offsets.reserve(held.size());
    for (const auto& [partition, each] : held) offsets.push_back(each.delivered.next_offset);
    return offsets;
  }

  /// The most rows that any partition has delivered past the least watermark.
  int64_t LeadRows() const {
    int64_t least_us = kSpanUs;
    for (const auto& [partition, us] : watermarks) least_us = std::clamp<int64_t>(us, 0, least_us);
    int64_t most = 0;
    for (const auto& [partition, each] : held) {
      most = std::max(most, each.delivered.next_offset - each.end * least_us / kSpanUs);
    }
    return most * rows_per_record_;
  }

  HeldPartitions held;
  std::map<TopicPartition, int64_t> watermarks;
  BatchOrder order{held,
                   {[](const TopicPartition&) { return 0; },
                    [this](const TopicPartition& partition) { return watermarks.at(partition); }}};

 private:
  int64_t rows_per_record_;
  std::string value_;
};

TEST(BatchOrder, NoPartitionLeadsByMoreThanATurnHoweverTheyAreFetched) {
  constexpr int64_t kRowsPerRecord = 500;
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto between = [&](int low, int high) {
      return std::uniform_int_distribution(low, high)(random);
    };
    std::vector<int64_t> sizes(between(2, 6));
    for (int64_t& size : sizes) size = between(50, 1000);
    const size_t max_under_way = between(1, 8);
    OrderedBacklog backlog(sizes, kRowsPerRecord);
    backlog.Fetch(0, 20);
    std::deque<Fetched> under_way;
    int64_t lead_rows = 0;
    while (backlog.order.IsHungry() || backlog.order.bytes() > 0 || !under_way.empty()) {
      if (between(0, 2) == 0) backlog.Fetch(between(1, std::ssize(sizes)) - 1, between(20, 130));
      while (under_way.size() < max_under_way) {
        const auto next = backlog.order.Next(/*flushing=*/false);
        if (!next) break;
        under_way.push_back(*next);
      }
      if (under_way.empty()) {
        ASSERT_TRUE(backlog.order.IsHungry()) << "it waits for nothing";
        continue;
      }
      backlog.Deliver(under_way.front());
      under_way.pop_front();
      lead_rows = std::max(lead_rows, backlog.LeadRows());
    }
    EXPECT_EQ(backlog.DeliverAll(), sizes);
    EXPECT_LE(lead_rows, 15'000);  // A fetch has up to 65,000.
  }
}

TEST(BatchOrder, WaitsOnlyForAPartitionThatHasRecordsToFetch) {
  const std::pair<const char*, std::function<void(OrderedBacklog&, Held&)>> reasons[] = {
      {"read to its end", [](auto&, Held& held) { held.end = 0; }},
      {"behind a transaction", [](auto&, Held& held) { held.at_end = true; }},
      {"waiting for a schema", [](auto&, Held& held) { held.stuck = true; }},
      {"at a cut", [](auto&, Held& held) { held.at_cut = true; }},
      {"put off", [](auto& backlog, Held&) { backlog.order.Update({"t", 1}, true, false); }},
      {"at its bound", [](auto& backlog, Held&) { backlog.order.Update({"t", 1}, false, true); }},
      {"flushed", [](auto& backlog, Held&) { backlog.DeliverAll(/*flushing=*/true); }},
  };
  for (const auto& [name, arise] : reasons) {
    OrderedBacklog backlog({100, 100}, 500);
    backlog.Fetch(0, 100);
    EXPECT_EQ(backlog.DeliverAll()[0], 1) << name;
    arise(backlog, backlog.held.at({"t", 1}));
    EXPECT_EQ(backlog.DeliverAll()[0], 100) << name;
  }
}

TEST(BatchOrder, PutsOffNoTrickleAndStopsFetchingWhatPilesUp) {
  OrderedBacklog backlog({1000, 1000}, 500);
  for (int record = 1; record <= 3; ++record) {
    backlog.Fetch(0, 1);
    EXPECT_EQ(backlog.DeliverAll()[0], record);
  }
  backlog.Fetch(0, 100);
  EXPECT_FALSE(backlog.order.Update({"t", 0}, false, false));
  backlog.Fetch(0, 200);
  EXPECT_TRUE(backlog.order.Update({"t", 0}, false, false));
  EXPECT_EQ(backlog.DeliverAll()[0], 3);
  backlog.Fetch(1, 400);
  EXPECT_EQ(backlog.DeliverAll()[0], 303);
  EXPECT_FALSE(backlog.order.Update({"t", 0}, false, false));
}

TEST(BatchOrder, HoldsABoundedNumberOfBytesInAll) {
  OrderedBacklog backlog({100, 100}, 1 << 16);
  backlog.Fetch(0, 60);
  EXPECT_TRUE(backlog.order.IsHungry());
  backlog.Fetch(0, 10);
  EXPECT_FALSE(backlog.order.IsHungry());
  EXPECT_EQ(backlog.DeliverAll()[0], 7);
  EXPECT_TRUE(backlog.order.Drop({"t", 0}));
  EXPECT_FALSE(backlog.order.Drop({"t", 1}));
  EXPECT_EQ(backlog.order.bytes(), 0);
}

}  // namespace
}  // namespace tailrace
