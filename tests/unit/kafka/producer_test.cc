#include "tailrace/kafka/producer.h"

#include <gtest/gtest.h>
#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>

#include "kafka/client.h"
#include "tailrace/base/status.h"

namespace tailrace::kafka {
namespace {

arrow::Status FlushFully(Producer& producer) {
  arrow::Status status = producer.Flush();
  while (FailureOf(status) == Failure::kRetryable) status = producer.Flush();
  return status;
}

// A real broker does this only by chance, in the moment that it takes a partition over.
TEST(Producers, DoNotTakeALaterBatchsSuccessForThatOfTheFirst) {
  constexpr int16_t kProduceRequest = 0;
  const Owned<rd_kafka_t, rd_kafka_destroy> host(
      rd_kafka_new(RD_KAFKA_PRODUCER, nullptr, nullptr, 0));
  const Owned<rd_kafka_mock_cluster_t, rd_kafka_mock_cluster_destroy> broker(
      rd_kafka_mock_cluster_new(host.get(), 1));
  rd_kafka_mock_topic_create(broker.get(), "t", 1, 1);
  // The answer is slow, so the second batch is sent before it comes.
  rd_kafka_mock_broker_push_request_error_rtts(broker.get(), 1, kProduceRequest, 1,
                                               RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, 1000);
  const ClientOptions client{rd_kafka_mock_cluster_bootstraps(broker.get()),
                             {{"batch.num.messages", "1"}}};
  const auto producer = MakeProducer(client).ValueOrDie();
  RecordsBuilder builder;
  builder.Append({.value = "first"});
  builder.Append({.value = "second"});
  const Records records = builder.Finish({"t", 0});

  const arrow::Status sent = producer->Send(records);
  EXPECT_EQ(FailureOf(sent.ok() ? FlushFully(*producer) : sent), Failure::kStale);

  ASSERT_TRUE(producer->Abort().ok());
  ASSERT_TRUE(producer->Send(records).ok());
  EXPECT_TRUE(FlushFully(*producer).ok());
}

}  // namespace
}  // namespace tailrace::kafka
