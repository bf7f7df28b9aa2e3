#include "tailrace/runtime/runner.h"

#include <cstdlib>
#include <filesystem>
#include <random>

#include <arrow/table.h>
#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/waiter.h"
#include "tailrace/codec/json_decoder.h"
#include "tailrace/lake/lake.h"
#include "tailrace/ops/filter.h"
#include "tailrace/runtime/barriers.h"
#include "tailrace/runtime/kafka_committer.h"
#include "tailrace/runtime/lake_committer.h"
#include "tailrace/runtime/positions.h"
#include "unit/codec/codecs.h"
#include "unit/lake/lake_fixture.h"

namespace tailrace::codecs {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

ClientOptions Client() {
  const char* brokers = std::getenv("TAILRACE_TEST_BROKERS");
  if (brokers == nullptr) throw std::runtime_error("TAILRACE_TEST_BROKERS is not set");
  return {brokers, {{"fetch.wait.max.ms", "10"}}};
}

void Until(const std::function<bool()>& step) {
  const int64_t deadline_ms = SystemClock().SteadyMs() + 240'000;
  while (!step()) {
    if (SystemClock().SteadyMs() > deadline_ms) throw std::runtime_error("timed out");
  }
}

/// Calls `check` on each batch, then forwards it.
std::shared_ptr<Operator> Watch(const std::function<arrow::Status(const Batch&)>& check) {
  struct Watcher : Processor {
    std::function<arrow::Status(const Batch&)> check;

    arrow::Status Process(const Batch& batch, arrow::RecordBatchVector& forward) override {
      forward.push_back(batch);
      return check(batch);
    }
  };
  return MakeOperator([=](int32_t) {
    auto watcher = std::make_unique<Watcher>();
    watcher->check = check;
    return watcher;
  });
}

/// Decodes JSON into `columns` whenever `check` allows.
std::shared_ptr<Decoder> Guarded(const std::function<arrow::Status(const Records&)>& check,
                                 const Strings& columns = {"n bigint"}) {
  struct Guard : Decoder {
    std::function<arrow::Status(const Records&)> check;
    std::shared_ptr<Decoder> json;

    std::shared_ptr<arrow::Schema> columns() const override { return json->columns(); }
    arrow::Result<Decoded> Decode(const Records& records,
                                  const std::shared_ptr<arrow::Schema>& schema,
                                  Growth growth) const override {
      ARROW_RETURN_NOT_OK(check(records));
      return json->Decode(records, schema, growth);
    }
  };
  auto guard = std::make_shared<Guard>();
  guard->check = check;
  guard->json = Ok(MakeJsonDecoder({Columns(columns)}));
  return guard;
}

std::span<const int64_t> Numbers(const Batch& batch) {
  return {batch->column_data(0)->GetValues<int64_t>(1), static_cast<size_t>(batch->num_rows())};
}

Values Numbered(int from, int to) {
  Values values;
  for (int number = from; number < to; ++number) {
    values.emplace_back(fmt::format("{{\"n\":{}}}", number));
  }
  return values;
}

/// Gives the sum of `n` so far after each row, and fails on 13 after adding it.
class Summer : public StatefulProcessor {
 public:
  static arrow::Result<StatefulPlan> Plan(const std::vector<std::shared_ptr<arrow::Schema>>&) {
    return StatefulPlan{.output = arrow::schema(Columns({"n bigint"})),
                        .instantiate = [](int32_t) { return std::make_unique<Summer>(); },
                        .blames_rows = true};
  }

  arrow::Status Process(int /*input*/, const Batch& rows, Emitter& out) override {
    for (const int64_t n : Numbers(rows)) {
      sum_ += n;
      if (n == 13) return arrow::Status::Invalid("unlucky");
      ARROW_RETURN_NOT_OK(out.Emit(Sum()));
    }
    return arrow::Status::OK();
  }
  arrow::Status Checkpoint(bool /*full*/, const Save& save) override { return save(0, *Sum()); }
  arrow::Status Restore(int32_t /*part*/, const Batch& batch) override {
    sum_ = Numbers(batch)[0];
    return arrow::Status::OK();
  }
  int64_t state_bytes() const override { return sizeof(sum_); }

 private:
  Batch Sum() const { return BatchOf(Columns({"n bigint"}), fmt::format("[[{}]]", sum_)); }

  int64_t sum_ = 0;
};

/// A user's own store, which calls `before_write` when it is set, once.
class HookedStore : public CheckpointStore {
 public:
  std::string place() const override { return "a test's memory"; }
  arrow::Status Write(const Blobs& blobs) override {
    if (before_write) std::exchange(before_write, nullptr)();
    return inner_->Write(blobs);
  }
  arrow::Status Read(const std::vector<std::string>& names, const Visit& visit) override {
    return inner_->Read(names, visit);
  }
  arrow::Result<std::vector<std::string>> List(const std::string& folder) override {
    return inner_->List(folder);
  }
  arrow::Status Remove(const std::vector<std::string>& names) override {
    return inner_->Remove(names);
  }

  std::function<void()> before_write;

 private:
  std::unique_ptr<CheckpointStore> inner_ = MakeMemoryStore();
};

class RunnerTest : public testing::Test {
 protected:
  struct Stage {
    std::unique_ptr<Consumer> consumer;
    std::unique_ptr<Producer> producer;
    std::unique_ptr<Committer> committer;
    std::unique_ptr<Runner> runner;
  };

  void SetUp() override { Create(in_, 2); }

  void Create(const std::string& topic, int partitions,
              const std::map<std::string, std::string>& settings = {}) {
    Ok(waiter_.Retry([&] { return cluster_->CreateTopic(topic, partitions, settings); }));
    Until([&] { return cluster_->OffsetsAt({{topic, partitions - 1}}, kLatestTime).ok(); });
  }

  void Put(const Values& values, int32_t partition = 0) {
    const auto producer = Ok(MakeProducer(Client()));
    Ok(producer->Send(Records({in_, partition}, RecordsOf(values).columns())));
    Ok(waiter_.Retry([&] { return producer->Flush(); }));
  }

  /// The committed records of partition 0, once no transaction is open there.
  Records Committed(const std::string& topic) {
    const TopicPartition partition{topic, 0};
    const int64_t end = Ok(waiter_.RetryFor([&] {
                          return cluster_->OffsetsAt({partition}, kLatestTime);
                        })).at(partition);
    const auto consumer = Ok(MakeConsumer(Client(), {.group = "unused"}));
    Ok(consumer->Assign({{partition, 0}}));
    RecordsBuilder all;
    int64_t next = 0;
    Until([&] {
      for (const Fetched& fetched : Ok(consumer->Poll(10)).batches) {
        for (int64_t at = 0; at < fetched.records.size(); ++at) all.Append(fetched.records[at]);
        next = fetched.next_offset;
      }
      return next >= end;
    });
    return all.Finish(partition);
  }

  Values Output() { return ValuesOf({Committed(out_).columns().values}); }

  Topology Copy(const std::shared_ptr<Operator>& op, const std::shared_ptr<Decoder>& decoder = {}) {
    Topology topology;
    const Node source = topology.AddSource(
        "in", {{in_}, "", decoder ? decoder : Ok(MakeJsonDecoder({Columns({"n bigint"})}))});
    topology.AddSink("out", TopicSink{out_, MakeJsonEncoder()},
                     topology.AddOperator("op", op, source));
    return topology;
  }

  template <typename Sink>
  Topology Sums(Sink sink, const std::shared_ptr<Decoder>& decoder =
                               Ok(MakeJsonDecoder({Columns({"n bigint"})}))) {
    Topology topology;
    const Node source = topology.AddSource("in", {{in_}, "", decoder});
    topology.AddSink("out", std::move(sink), topology.AddStateful("sums", Summer::Plan, {source}));
    return topology;
  }

  Stage Connect(bool transactional = true, ConsumerOptions consumer = {}) {
    Stage stage;
    consumer.group = name_;
    stage.consumer = Ok(MakeConsumer(Client(), consumer));
    stage.producer = Ok(MakeProducer(Client(), {transactional ? NewUuid() : "", 60'000}));
    stage.committer = Ok(MakeKafkaCommitter(*cluster_, *stage.consumer, *stage.producer,
                                            {.pipeline = name_, .client = Client()}));
    return stage;
  }

  Stage Start(const Topology& topology, RunnerOptions options, bool transactional = true,
              const ConsumerOptions& consumer = {}) {
    Stage stage = Connect(transactional, consumer);
    stage.runner = Ok(
        Runner::Make(topology, *cluster_, *stage.consumer, *stage.committer, std::move(options)));
    return stage;
  }

  /// Takes the next assignment by hand, giving up what it is asked to on the way.
  static std::vector<TopicPartition> Join(Consumer& consumer) {
    std::vector<TopicPartition> assigned;
    Until([&] {
      const auto rebalance = Ok(consumer.Poll(10)).rebalance;
      if (!rebalance) return false;
      if (rebalance->kind != Rebalance::Kind::kAssigned) {
        Ok(consumer.Unassign(rebalance->partitions));
        return false;
      }
      Offsets starts;
      for (const auto& partition : assigned = rebalance->partitions) starts[partition] = 0;
      Ok(consumer.Assign(starts));
      return true;
    });
    return assigned;
  }

  int64_t StoredOffset(Committer& committer) {
    return Ok(waiter_.RetryFor([&] { return committer.Stored(); }))->at(first_).next_offset;
  }

  std::string name_ = "runner_" + NewUuid();
  std::string in_ = name_ + "_in";
  std::string out_ = name_ + "_out";
  TopicPartition first_{in_, 0};
  std::unique_ptr<Cluster> cluster_ = Ok(MakeCluster(Client()));
  Waiter waiter_;
};

TEST_F(RunnerTest, OneCycleCommitsOnePartitionFromAGivenOffset) {
  Put(Numbered(0, 5));
  Put(Numbered(10, 15), 1);
  const Stage stage = Start(Copy(Filter("n <> 3")), {.commit_every_ms = 0, .partitions = {first_}},
                            /*transactional=*/false);
  Ok(waiter_.Retry([&] { return stage.committer->Reset({{first_, {2}}}); }));
  Until([&] {
    Ok(stage.runner->RunOnce(1000));
    return stage.runner->metrics().records_read > 0;
  });
  EXPECT_EQ(stage.runner->positions().at(first_).next_offset, 5);
  EXPECT_THAT(Output(), ElementsAre(R"({"n":2})", R"({"n":4})"));
  Until([&] {
    const auto group = cluster_->ReadGroup(name_, {});
    return group.ok() && group->contains(first_) && group->at(first_).next_offset == 5;
  });

  Ok(stage.runner->RunOnce(10));
  EXPECT_EQ(stage.runner->positions().at(first_).next_offset, 5);
  const Metrics metrics = stage.runner->metrics();
  EXPECT_EQ(metrics.commits, 1);
  EXPECT_EQ(metrics.committed.batches, 1);
  EXPECT_EQ(metrics.committed.records_in, 3);
  EXPECT_EQ(metrics.committed.rows_out, 2);
  EXPECT_GT(metrics.committed.processing_ns, 0);
}

TEST_F(RunnerTest, ARetryableFailureCommitsNothingAndTheRecordsComeAgain) {
  Put(Numbered(0, 6));
  bool broken = true;
  const auto op = Watch([&](const Batch& batch) {
    return broken && Numbers(batch).back() == 5 ? Retryable("the service is down")
                                                : arrow::Status::OK();
  });
  // The first batches are sent before the last one fails.
  const Stage stage = Start(Copy(op), {.commit_every_ms = 0, .until_end = true},
                            /*transactional=*/true, {.batch_records = 2});
  arrow::Status status;
  Until([&] { return !(status = stage.runner->RunOnce(100)).ok(); });
  EXPECT_EQ(FailureOf(status), Failure::kRetryable);
  EXPECT_EQ(StoredOffset(*stage.committer), 0);
  EXPECT_EQ(stage.runner->metrics().committed.records_in, 0);
  EXPECT_EQ(stage.runner->metrics().failures, 1);

  broken = false;
  Ok(stage.runner->Run({}));
  EXPECT_EQ(Output(), Numbered(0, 6));
  EXPECT_EQ(stage.runner->metrics().committed.records_in, 6);
}

TEST_F(RunnerTest, ADecoderThatWaitsHoldsUpOnlyItsPartition) {
  Put(Numbered(0, 3));
  Put(Numbered(3, 6), 1);
  bool known = false;
  const auto decoder = Guarded([&](const Records& records) {
    return known || records.origin() != first_ ? arrow::Status::OK() : Retryable("no schema yet");
  });
  const Stage stage = Start(Copy(Filter("true"), decoder), {.until_end = true});
  Until([&] {
    Ok(stage.runner->RunOnce(100));
    const Metrics metrics = stage.runner->metrics();
    return metrics.commits > 0 && metrics.waiting_for.contains("no schema yet");
  });
  EXPECT_EQ(Output(), Numbered(3, 6));

  known = true;
  Ok(stage.runner->Run({}));
  EXPECT_EQ(stage.runner->metrics().committed.records_in, 6);
  EXPECT_THAT(Output(), testing::UnorderedElementsAreArray(Numbered(0, 6)));
}

TEST_F(RunnerTest, SlowWorkIsCommittedAsItGoes) {
  Put(Numbered(0, 4));
  const auto slow = Watch([](const Batch&) {
    SystemClock().SleepMs(30);
    return arrow::Status::OK();
  });
  const Stage stage = Start(Copy(slow), {.commit_every_ms = 10, .until_end = true},
                            /*transactional=*/true, {.batch_records = 1});
  Ok(stage.runner->Run({}));
  EXPECT_EQ(stage.runner->metrics().commits, 4);
}

TEST_F(RunnerTest, ASlowCommitLeavesTimeForTheBatchesThatWaited) {
  constexpr int64_t kEveryMs = 3'600'000;
  Put(Numbered(100, 200));
  lake_test::MovableClock clock;
  const auto store = std::make_shared<HookedStore>();
  const auto overrun = [&] { clock.SleepMs(2 * kEveryMs); };
  bool is_first = true;
  const auto decoder = Guarded([&](const Records&) {
    if (std::exchange(is_first, false)) overrun();  // Which makes the first commit due.
    store->before_write = overrun;
    return arrow::Status::OK();
  });
  const Stage stage = Start(Sums(TopicSink{out_, MakeJsonEncoder()}, decoder),
                            {.commit_every_ms = kEveryMs,
                             .until_end = true,
                             .checkpoints = store,
                             .partitions = {first_},
                             .clock = &clock},
                            /*transactional=*/true, {.batch_records = 1});
  Ok(stage.runner->Run({}));
  EXPECT_EQ(Output().size(), 100);
  EXPECT_LT(stage.runner->metrics().commits, 10);  // Not one for each batch.
}

TEST_F(RunnerTest, PoliciesActOnTheBadRecordAlone) {
  Put({R"({"n":1})", "oops", std::nullopt, R"({"n":2})", R"({"n":3})"});
  const auto op = Watch([](const Batch& batch) {
    if (std::ranges::contains(Numbers(batch), 2)) throw std::runtime_error("not two");
    return arrow::Status::OK();
  });
  const auto run = [&](BadRecordPolicy policy) {
    const Stage stage = Start(Copy(op), {.on_bad_record = policy, .until_end = true});
    const arrow::Status status = stage.runner->Run({});
    return std::pair(status, stage.runner->metrics().committed);
  };
  const Values good = {R"({"n":1})", std::nullopt, R"({"n":3})"};

  EXPECT_THAT(run(BadRecordPolicy::kFail).first.message(), HasSubstr("partition 0 offset 1"));
  EXPECT_THAT(Output(), IsEmpty());

  const auto [skipped, skip_tally] = run(BadRecordPolicy::kSkip);
  Ok(skipped);
  EXPECT_EQ(Output(), good);
  EXPECT_EQ(skip_tally.rejected, 2);
  EXPECT_EQ(skip_tally.dead_letters, 0);
  EXPECT_THAT(Ok(cluster_->DescribeTopics({name_ + "-rejects"})), IsEmpty());

  Until([&] { return cluster_->CountMembers(name_).ValueOr(1) == 0; });
  Ok(waiter_.Retry([&] {
    ARROW_ASSIGN_OR_RAISE(const auto topics, cluster_->DescribeTopics({in_}));
    return ResetPositions(*cluster_, *Connect().committer, name_, "", topics, {});
  }));
  const auto [lettered, letter_tally] = run(BadRecordPolicy::kDeadLetter);
  Ok(lettered);
  EXPECT_EQ(letter_tally.rows_out, 3);
  EXPECT_EQ(letter_tally.dead_letters, 2);
  EXPECT_THAT(ValuesOf({Committed(name_ + "-rejects").columns().values}),
              ElementsAre("oops", R"({"n":2})"));
}

TEST_F(RunnerTest, AUsersStateSurvivesABadRowARestartAndARestoreToACut) {
  const Topology topology = Sums(TopicSink{out_, MakeJsonEncoder()});
  std::vector<int64_t> epochs;
  RunnerOptions options{.until_end = true, .checkpoints = std::make_shared<HookedStore>()};
  options.barriers = {.group = name_, .client = Client(), .on_cut = [&](const Cut& cut) {
                        epochs.push_back(cut.epoch);
                      }};
  Put(Numbered(12, 15));
  const Cut cut =
      Ok(waiter_.RetryFor([&] { return MakeCut(*cluster_, Client(), name_, {first_}); }));
  Put(Numbered(1, 2));
  Ok(Start(topology, options).runner->Run({}));
  Put(Numbered(2, 3));
  Ok(Start(topology, options).runner->Run({}));
  EXPECT_THAT(epochs, ElementsAre(1));
  EXPECT_THAT(ValuesOf({Committed(name_ + "-rejects").columns().values}),
              ElementsAre(R"({"n":13})"));

  const Stage stopped = Connect();
  const Positions stored = *Ok(waiter_.RetryFor([&] { return stopped.committer->Stored(); }));
  EXPECT_THAT(
      PositionsAtCut({.epoch = 7}, topology, stored, options.checkpoints.get()).status().message(),
      HasSubstr("epochs kept are 1"));
  const Positions restored = Ok(PositionsAtCut(cut, topology, stored, options.checkpoints.get()));
  Ok(waiter_.Retry(
      [&] { return ResetPositions(*cluster_, *stopped.committer, name_, "", restored); }));
  Ok(Start(topology, options).runner->Run({}));
  Values want;
  for (const int sum : {12, 26, 27, 29, 27, 29}) want.push_back(Numbered(sum, sum + 1)[0]);
  EXPECT_EQ(Output(), want);
}

TEST_F(RunnerTest, AFormerOwnerNeitherNamesNorSweepsACheckpoint) {
  const auto folder = std::filesystem::temp_directory_path() / name_;
  const auto lake = Ok(Lake::OpenOrCreate(
      {.catalog = "sqlite:" + (folder / "catalog.sqlite").string(), .data = folder / "data"}));
  const auto store = std::make_shared<HookedStore>();
  const auto run = [&] {
    const auto consumer = Ok(MakeConsumer(Client(), {.group = name_}));
    const auto committer = Ok(MakeLakeCommitter(lake, {.pipeline = name_}));
    return Ok(Runner::Make(Sums(TableSink{"t"}), *cluster_, *consumer, *committer,
                           {.until_end = true,
                            .checkpoints = store,
                            .partitions = {first_},
                            .lake_id = lake->id()}))
        ->Run({});
  };
  Put(Numbered(1, 3));
  store->before_write = [&] { Ok(run()); };
  EXPECT_EQ(FailureOf(run()), Failure::kFenced);
  EXPECT_EQ(Ok(store->List(in_ + "-0")).size(), 2);
  Put(Numbered(3, 4));
  Ok(run());
  EXPECT_EQ(Ok(store->List(in_ + "-0")).size(), 2);  // One gone, and one more in the chain.
  EXPECT_EQ(RowsOf(Ok(Ok(lake->Head("t", 10)).rows->CombineChunksToBatch())),
            RowsOf(BatchOf(Columns({"n bigint"}), "[[1], [3], [6]]")));
  std::filesystem::remove_all(folder);
}

TEST_F(RunnerTest, AFlushAfterAFailureCommitsNoState) {
  const Topology topology = Sums(TopicSink{out_, MakeJsonEncoder()});
  RunnerOptions options{
      .until_end = true, .checkpoints = MakeMemoryStore(), .partitions = {first_}};
  Put(Numbered(12, 15));
  {
    const Stage stage = Start(topology, options);
    Until([&] {
      Ok(stage.runner->RunOnce());
      return stage.runner->metrics().failures > 0;
    });
    Ok(stage.runner->Flush());
  }
  Ok(Start(topology, options).runner->Run({}));
  EXPECT_THAT(Output(), ElementsAre(R"({"n":12})", R"({"n":26})"));
}

TEST_F(RunnerTest, RefusesStateWithoutAStoreOrTransactions) {
  const Topology topology = Sums(TopicSink{out_, MakeJsonEncoder()});
  const Stage stage = Connect(/*transactional=*/false);
  const auto make = [&](RunnerOptions options) {
    return Runner::Make(topology, *cluster_, *stage.consumer, *stage.committer, std::move(options))
        .status();
  };
  EXPECT_THAT(make({}), IsConfigFault("checkpoints"));
  EXPECT_THAT(make({.checkpoints = MakeMemoryStore()}), IsConfigFault("transactional"));
}

TEST_F(RunnerTest, RefusesTablesBeforeReading) {
  Topology topology;
  topology.AddSink("t", TableSink{"t"},
                   topology.AddSource("in", {{in_}, "", Ok(MakeJsonDecoder({.infer = true}))}));
  EXPECT_THAT(Start(topology, {}).runner->Run({}), IsConfigFault("lake committer"));
}

TEST_F(RunnerTest, ACommitSealedInAnEarlierGenerationIsRefused) {
  Create(out_, 1);
  const Stage stage = Connect();
  Ok(waiter_.Retry([&] { return stage.committer->Begin({{first_, {0}}}); }));
  Ok(Subscribe(*cluster_, *stage.consumer, Copy(Filter("true"))));
  EXPECT_THAT(Join(*stage.consumer), ElementsAre(first_, TopicPartition(in_, 1)));
  Ok(waiter_.RetryFor([&] { return stage.committer->Claim({{first_, {0}}}); }));
  Ok(stage.committer->Send(Records({out_, 0}, RecordsOf({"late"}).columns())));
  const auto commit = Ok(stage.committer->Seal({{first_, {1}}}));

  Ok(stage.consumer->Rejoin());
  Join(*stage.consumer);
  EXPECT_EQ(FailureOf(waiter_.Retry([&] { return commit->Publish(); })), Failure::kStale);
  EXPECT_EQ(Ok(waiter_.RetryFor([&] { return stage.committer->Rewind(); })).at(first_).next_offset,
            0);
  EXPECT_THAT(Output(), IsEmpty());
}

TEST_F(RunnerTest, PositionsAreReadPastADeadWritersOpenTransaction) {
  const Stage live = Connect();
  Ok(waiter_.Retry([&] { return live.committer->Begin({{first_, {0}}}); }));
  Ok(waiter_.Retry([&] { return live.committer->Begin({{first_, {4}}}); }));
  EXPECT_EQ(StoredOffset(*live.committer), 0);

  Stage dead = Connect();
  RecordsBuilder half_done;
  half_done.Append({"key", "value"});
  Ok(dead.producer->Send(half_done.Finish({name_ + "-positions", 0})));
  Ok(waiter_.Retry([&] { return dead.producer->Flush(); }));
  const auto commit = Ok(live.committer->Seal({{first_, {9}}}));
  Ok(waiter_.Retry([&] { return commit->Publish(); }));

  const Stage restoring = Connect();
  EXPECT_EQ(FailureOf(restoring.committer->Stored().status()), Failure::kRetryable);
  Ok(waiter_.Retry([&] { return dead.producer->Abort(); }));
  EXPECT_EQ(StoredOffset(*restoring.committer), 9);
}

TEST_F(RunnerTest, PairedPartitionsGoToOneMember) {
  Create(out_, 2);
  std::vector<std::unique_ptr<Consumer>> members;
  for (int count = 0; count < 2; ++count) {
    members.push_back(Ok(MakeConsumer(Client(), {.group = name_, .pair_partitions = true})));
    Ok(members.back()->Subscribe({in_, out_}));
  }
  std::vector<TopicPartition> held[2];
  Until([&] {
    for (int member = 0; member < 2; ++member) {
      const auto rebalance = Ok(members[member]->Poll(10)).rebalance;
      if (!rebalance) continue;
      const bool assigned = rebalance->kind == Rebalance::Kind::kAssigned;
      held[member] = assigned ? rebalance->partitions : std::vector<TopicPartition>();
      Ok(assigned ? members[member]->Assign({}) : members[member]->Unassign({}));
    }
    return held[0].size() == 2 && held[1].size() == 2;
  });
  for (const auto& pair : held) EXPECT_EQ(pair[0].partition, pair[1].partition);
}

TEST_F(RunnerTest, ResultsDoNotDependOnBatchSizeOrThreads) {
  // Takes only so many records at a time, as a decoder that inflates them does.
  const auto cramped = Guarded(
      [](const Records& records) {
        return records.size() > 1500 ? arrow::Status::CapacityError("") : arrow::Status::OK();
      },
      {"n bigint", "s varchar[]"});
  std::mt19937_64 random(7);  // NOLINT(bugprone-random-generator-seed)
  Values input;
  Strings want;
  for (int number = 0; number < 6000; ++number) {
    const std::string row =
        fmt::format(R"({{"n":{},"s":["{}"]}})", number, std::string(random() % 200, 'x'));
    const bool bad = random() % 10 == 0;
    input.emplace_back(bad ? row.substr(0, random() % row.size()) : row);
    if (!bad) want.push_back(row);
  }
  Put(input);

  for (int round = 0; round < 8; ++round) {
    const int64_t batch_records = int64_t{1} << (round * 2);
    const int threads = static_cast<int>(random() % 5);
    SCOPED_TRACE(fmt::format("{} records a batch, {} threads", batch_records, threads));
    std::optional<ThreadPool> pool;
    if (threads > 0) pool.emplace(threads);
    std::vector<int64_t> seen;
    const auto op = Watch([&](const Batch& batch) {
      // Work that is done again starts over.
      std::erase_if(seen, [&](int64_t number) { return number >= Numbers(batch).front(); });
      seen.append_range(Numbers(batch));
      return arrow::Status::OK();
    });
    Topology topology;
    const Node source = topology.AddSource("in", {{in_}, "", cramped});
    topology.AddSink("t", TableSink{"t"},
                     round % 2 == 0 ? source : topology.AddOperator("op", op, source));

    const std::string name = fmt::format("{}_{}", name_, round);
    const std::filesystem::path folder = testing::TempDir() + name;
    const auto lake =
        Ok(Lake::OpenOrCreate({"sqlite:" + (folder / "catalog").string(), folder / "data"}));
    ThreadPool* workers = pool ? &*pool : nullptr;
    const auto consumer = Ok(MakeConsumer(Client(), {name, false, batch_records}));
    const auto committer = Ok(MakeLakeCommitter(lake, {.pipeline = name, .pool = workers}));
    const auto runner =
        Ok(Runner::Make(topology, *cluster_, *consumer, *committer,
                        {.until_end = true, .lake_id = lake->id(), .pool = workers}));
    Ok(runner->Run({}));
    EXPECT_EQ(RowsOf(Ok(Ok(lake->Head("t", 10'000)).rows->CombineChunksToBatch())), want);
    EXPECT_EQ(runner->metrics().committed.rejected, input.size() - want.size());
    EXPECT_EQ(seen.size(), round % 2 == 0 ? 0 : want.size());
    std::filesystem::remove_all(folder);
  }
}

}  // namespace
}  // namespace tailrace::codecs
