#include "tailrace/kafka/producer.h"

#include <chrono>
#include <future>
#include <thread>

#include <gtest/gtest.h>
#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>

#include "kafka/client.h"
#include "tailrace/base/status.h"

namespace tailrace::kafka {
namespace {

using namespace std::chrono_literals;

struct MockCluster {
  explicit MockCluster(int brokers) : cluster(rd_kafka_mock_cluster_new(host.get(), brokers)) {
    rd_kafka_mock_topic_create(get(), "t", 1, 1);
    rd_kafka_mock_partition_set_leader(get(), "t", 0, 1);
  }

  rd_kafka_mock_cluster_t* get() const { return cluster.get(); }

  Owned<rd_kafka_t, rd_kafka_destroy> host{rd_kafka_new(RD_KAFKA_PRODUCER, nullptr, nullptr, 0)};
  Owned<rd_kafka_mock_cluster_t, rd_kafka_mock_cluster_destroy> cluster;
};

Records TwoRecords() {
  RecordsBuilder builder;
  builder.Append({.value = "first"});
  builder.Append({.value = "second"});
  return builder.Finish({"t", 0});
}

arrow::Status FlushFully(Producer& producer) {
  arrow::Status status = producer.Flush();
  while (FailureOf(status) == Failure::kRetryable) status = producer.Flush();
  return status;
}

// A real broker does this only by chance, in the moment that it takes a partition over.
TEST(Producers, DoNotTakeALaterBatchsSuccessForThatOfTheFirst) {
  constexpr int16_t kProduceRequest = 0;
  const MockCluster broker(1);
  // The answer is slow, so the second batch is sent before it comes.
  rd_kafka_mock_broker_push_request_error_rtts(broker.get(), 1, kProduceRequest, 1,
                                               RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, 1000);
  const ClientOptions client{rd_kafka_mock_cluster_bootstraps(broker.get()),
                             {{"batch.num.messages", "1"}}};
  const auto producer = MakeProducer(client).ValueOrDie();
  const Records records = TwoRecords();

  const arrow::Status sent = producer->Send(records);
  EXPECT_EQ(FailureOf(sent.ok() ? FlushFully(*producer) : sent), Failure::kStale);

  ASSERT_TRUE(producer->Abort().ok());
  ASSERT_TRUE(producer->Send(records).ok());
  EXPECT_TRUE(FlushFully(*producer).ok());
}

TEST(Producers, FindTheGroupsNewCoordinatorWhenTheOldOneHasLeftTheCluster) {
  const MockCluster brokers(2);
  rd_kafka_mock_coordinator_set(brokers.get(), "transaction", "id", 1);
  rd_kafka_mock_coordinator_set(brokers.get(), "group", "g", 2);
  const ClientOptions client{
      rd_kafka_mock_cluster_bootstraps(brokers.get()),
      {{"topic.metadata.refresh.interval.ms", "100"}, {"metadata.max.age.ms", "30000"}}};
  const auto producer = MakeProducer(client, {.transactional_id = "id"}).ValueOrDie();
  Membership member;
  member.group.reset(rd_kafka_consumer_group_metadata_new("g"));
  const auto commit = [&] {
    return producer->Abort().ok() && producer->Send(TwoRecords()).ok() &&
           producer->Commit({{{"t", 0}, {.next_offset = 1}}}, member).ok();
  };
  ASSERT_TRUE(commit());

  rd_kafka_mock_coordinator_set(brokers.get(), "group", "g", 1);
  rd_kafka_mock_broker_decommission(brokers.get(), 2);
  std::this_thread::sleep_for(1s);  // For the producer to hear of it.
  auto committed = std::async(std::launch::async, [&] {
    const bool at_once = commit();
    return at_once || commit();
  });

  EXPECT_EQ(committed.wait_for(40s), std::future_status::ready);
  // This wakes a producer that hangs.
  while (committed.wait_for(2s) != std::future_status::ready) {
    rd_kafka_mock_broker_set_down(brokers.get(), 1);
    rd_kafka_mock_broker_set_up(brokers.get(), 1);
  }
  EXPECT_TRUE(committed.get());
}

}  // namespace
}  // namespace tailrace::kafka
