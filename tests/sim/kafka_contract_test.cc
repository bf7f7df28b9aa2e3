// What the runner relies on from Kafka's clients. Each test runs on the simulated cluster and on a
// real one, so that the two cannot drift apart.

#include <cstdlib>

#include <gmock/gmock.h>

#include "base/text.h"
#include "sim/clients.h"
#include "unit/codec/codecs.h"

namespace tailrace::sim {
namespace {

using codecs::Ok;
using codecs::Strings;
using testing::ElementsAre;
using testing::IsEmpty;
using Kind = Rebalance::Kind;

struct Simulated {
  World world{1};
  Broker broker{world};
  Clients clients{broker};
};

/// Answers each rebalance, and notes what it sees.
struct Reader {
  void Poll() {
    const Polled polled = Ok(consumer->Poll(10));
    for (const Fetched& fetched : polled.batches) {
      for (int64_t index = 0; index < fetched.records.size(); ++index) {
        values.emplace_back(*fetched.records[index].value);
      }
      if (fetched.at_end) end = fetched.next_offset;
    }
    if (!polled.rebalance) return;
    const auto& [kind, partitions] = *polled.rebalance;
    if (!partitions.empty()) changes.emplace_back(kind, partitions.size());
    if (kind != Kind::kAssigned) {
      for (const TopicPartition& partition : partitions) owned.erase(partition);
      return Ok(consumer->Unassign(partitions));
    }
    Offsets starts;
    for (const TopicPartition& partition : partitions) starts[partition] = 0;
    owned.insert_range(partitions);
    Ok(consumer->Assign(starts));
  }

  std::unique_ptr<Consumer> consumer;
  Strings values;
  int64_t end = -1;
  std::set<TopicPartition> owned;
  std::vector<std::pair<Kind, size_t>> changes;
};

class KafkaContract : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "simulated") {
      simulated_.emplace();
    } else {
      const char* brokers = std::getenv("TAILRACE_TEST_BROKERS");
      ASSERT_NE(brokers, nullptr) << "TAILRACE_TEST_BROKERS is not set";
      client_ = {brokers, {{"fetch.wait.max.ms", "10"}, {"heartbeat.interval.ms", "100"}}};
    }
    cluster_ = Ok(MakeCluster(client_));
    Ok(Patiently([&] { return cluster_->CreateTopic(name_, 2, {}); }));
    Ok(Patiently([&] { return cluster_->OffsetsAt({first_, {name_, 1}}, kLatestTime); }));
  }

  template <typename Call>
  static auto Patiently(Call call) -> decltype(call()) {
    decltype(call()) reply;
    Until([&] { return FailureOf(arrow::ToStatus(reply = call())) != Failure::kRetryable; });
    return reply;
  }

  static void Until(const std::function<bool()>& is_done) {
    const int64_t deadline_ms = SystemClock().SteadyMs() + 240'000;
    while (!is_done()) {
      if (SystemClock().SteadyMs() > deadline_ms) throw std::runtime_error("timed out");
      SystemClock().SleepMs(5);
    }
  }

  static void PollUntil(const std::vector<Reader*>& readers, const std::function<bool()>& is_done) {
    Until([&] {
      for (Reader* reader : readers) reader->Poll();
      return is_done();
    });
  }

  Reader ReadFrom(int64_t offset) {
    Reader reader{Ok(MakeConsumer(client_, {.group = name_}))};
    Ok(reader.consumer->Assign({{first_, offset}}));
    return reader;
  }

  Reader Join(bool eager = false) {
    Reader reader{Ok(MakeConsumer(client_, {.group = name_, .pair_partitions = eager}))};
    Ok(reader.consumer->Subscribe({name_}));
    return reader;
  }

  Reader JoinAlone(bool eager = false) {
    Reader reader = Join(eager);
    PollUntil({&reader}, [&] { return reader.owned.size() == 2; });
    return reader;
  }

  std::unique_ptr<Producer> Transactional(int64_t timeout_ms = 240'000) {
    return Ok(MakeProducer(client_, {NewUuid(), timeout_ms}));
  }

  void Write(Producer& producer, const Strings& values) {
    RecordsBuilder records;
    for (const std::string& value : values) records.Append({std::nullopt, value});
    Ok(Patiently([&] { return producer.Flush(); }));
    Ok(producer.Send(records.Finish(first_)));
    Ok(Patiently([&] { return producer.Flush(); }));
  }

  void Write(const Strings& values) { Write(*Ok(MakeProducer(client_, {"", 240'000})), values); }

  arrow::Status Commit(Producer& producer, const Membership& membership, int64_t offset) {
    return Patiently([&] { return producer.Commit({{first_, {offset, "note"}}}, membership); });
  }

  GroupOffsets Stored() {
    return Ok(Patiently([&] { return cluster_->ReadGroup(name_, {first_}); }));
  }

  int64_t OffsetAt(int64_t time_ms) {
    return Ok(Patiently([&] { return cluster_->OffsetsAt({first_}, time_ms); })).at(first_);
  }

  std::optional<Simulated> simulated_;
  const std::string name_ = "contract-" + NewUuid();
  const TopicPartition first_{name_, 0};
  ClientOptions client_;
  std::unique_ptr<Cluster> cluster_;
};

TEST_P(KafkaContract, AnOpenTransactionHoldsReadersBackButNotTheHighWatermark) {
  const auto producer = Transactional();
  Write({"before"});
  Write(*producer, {"inside"});
  Write({"after"});
  Reader reader = ReadFrom(0);
  PollUntil({&reader}, [&] { return reader.end >= 1; });
  EXPECT_EQ(reader.end, 1);
  EXPECT_THAT(reader.values, ElementsAre("before"));
  EXPECT_EQ(OffsetAt(kLatestTime), 3);

  Ok(Commit(*producer, *Ok(reader.consumer->membership()), 7));
  PollUntil({&reader}, [&] { return reader.end == 4; });  // The marker takes an offset.
  EXPECT_THAT(reader.values, ElementsAre("before", "inside", "after"));
  EXPECT_EQ(Stored().at(first_).next_offset, 7);
  EXPECT_EQ(Stored().at(first_).metadata, "note");
}

TEST_P(KafkaContract, AbortedRecordsAreNotRead) {
  const auto producer = Transactional();
  Write(*producer, {"aborted"});
  Ok(Patiently([&] { return producer->Abort(); }));
  Write(*producer, {"kept"});
  Reader reader = ReadFrom(0);
  Ok(Commit(*producer, *Ok(reader.consumer->membership()), 1));
  PollUntil({&reader}, [&] { return reader.end == 4; });
  EXPECT_THAT(reader.values, ElementsAre("kept"));
}

TEST_P(KafkaContract, ATransactionThatTimedOutCannotCommit) {
  const auto producer = Transactional(/*timeout_ms=*/5000);
  Write(*producer, {"slow"});
  Reader reader = ReadFrom(0);
  PollUntil({&reader}, [&] { return reader.end == 2; });
  EXPECT_EQ(FailureOf(Commit(*producer, *Ok(reader.consumer->membership()), 1)), Failure::kStale);
  EXPECT_THAT(reader.values, IsEmpty());
  EXPECT_THAT(Stored(), IsEmpty());
}

TEST_P(KafkaContract, ACommitNeedsThePresentGenerationButNotThePartition) {
  Reader one = JoinAlone(/*eager=*/true);
  const auto former = Ok(one.consumer->membership());
  Reader other = Join(/*eager=*/true);
  PollUntil({&one, &other}, [&] { return one.owned.size() == 1 && other.owned.size() == 1; });
  EXPECT_THAT(one.changes, ElementsAre(std::pair(Kind::kAssigned, 2), std::pair(Kind::kRevoked, 2),
                                       std::pair(Kind::kAssigned, 1)));

  const auto producer = Transactional();
  EXPECT_EQ(FailureOf(Commit(*producer, *former, 1)), Failure::kStale);
  Ok(Patiently([&] { return producer->Abort(); }));
  EXPECT_THAT(Stored(), IsEmpty());
  const Reader& stranger = one.owned.contains(first_) ? other : one;
  Ok(Commit(*producer, *Ok(stranger.consumer->membership()), 2));
  EXPECT_EQ(Stored().at(first_).next_offset, 2);
}

TEST_P(KafkaContract, ACooperativeMemberGivesUpOnlyWhatMovesAndBeforeItIsTaken) {
  Reader one = JoinAlone();
  {
    Reader other = Join();
    PollUntil({&one, &other}, [&] { return !other.owned.empty(); });
    EXPECT_THAT(one.changes,
                ElementsAre(std::pair(Kind::kAssigned, 2), std::pair(Kind::kRevoked, 1)));
    EXPECT_NE(one.owned, other.owned);
  }
  PollUntil({&one}, [&] { return one.owned.size() == 2; });
  EXPECT_EQ(one.changes.back(), std::pair(Kind::kAssigned, size_t{1}));
}

TEST_P(KafkaContract, RejoiningRevokesEverythingAndAssignsItAgain) {
  Reader reader = JoinAlone();
  Ok(reader.consumer->Rejoin());
  PollUntil({&reader}, [&] { return reader.changes.size() == 3; });
  EXPECT_THAT(reader.changes,
              ElementsAre(std::pair(Kind::kAssigned, 2), std::pair(Kind::kRevoked, 2),
                          std::pair(Kind::kAssigned, 2)));
}

TEST_P(KafkaContract, OnlyAnEmptyGroupTakesOffsetsFromOutside) {
  Ok(Patiently([&] { return cluster_->WriteGroup(name_, {{first_, {3}}}); }));
  const Reader reader = JoinAlone();
  EXPECT_EQ(Ok(Patiently([&] { return cluster_->CountMembers(name_); })), 1);
  EXPECT_FALSE(cluster_->WriteGroup(name_, {{first_, {4}}}).ok());
  EXPECT_EQ(Stored().at(first_).next_offset, 3);
}

TEST_P(KafkaContract, SeekingReadsAgainAndEndsAPause) {
  Write({"a", "b"});
  Reader reader = ReadFrom(0);
  PollUntil({&reader}, [&] { return reader.end == 2; });
  Ok(reader.consumer->Pause(first_));
  Write({"c"});
  Ok(reader.consumer->Seek({{first_, 1}}));
  PollUntil({&reader}, [&] { return reader.end == 3; });
  EXPECT_THAT(reader.values, ElementsAre("a", "b", "b", "c"));
  EXPECT_EQ(reader.consumer->EndOffset(first_), 3);
}

TEST_P(KafkaContract, ADeletedOffsetIsAnIndexError) {
  Write({"a", "b"});
  Ok(Patiently([&] { return cluster_->DeleteRecords({{first_, 1}}); }));
  EXPECT_EQ(OffsetAt(kEarliestTime), 1);
  const Reader reader = ReadFrom(0);
  arrow::Status status;
  Until([&] { return !(status = reader.consumer->Poll(10).status()).ok(); });
  EXPECT_TRUE(status.IsIndexError()) << status;
}

INSTANTIATE_TEST_SUITE_P(On, KafkaContract, testing::Values("simulated", "real"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace tailrace::sim
