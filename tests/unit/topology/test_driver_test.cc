#include "tailrace/topology/test_driver.h"

#include "tailrace/ops/columns.h"
#include "unit/topology/drivers.h"

namespace tailrace::drivers {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Gives the sum of `n` so far after each row.
class Summer : public Processor {
 public:
  Summer(int32_t partition, Strings& events) : partition_(partition), events_(events) {
    events_.push_back("made " + std::to_string(partition_));
  }

  arrow::Status Process(const Batch& batch, arrow::RecordBatchVector& forward) override {
    for (const auto n : static_cast<const arrow::Int64Array&>(*batch->column(0))) {
      sum_ += *n;
      forward.push_back(BatchOf(Columns({"n bigint"}), "[[" + std::to_string(sum_) + "]]"));
    }
    return arrow::Status::OK();
  }

  void Release() override { events_.push_back("released " + std::to_string(partition_)); }

 private:
  int32_t partition_;
  Strings& events_;
  int64_t sum_ = 0;
};

class Instances : public testing::Test {
 protected:
  Strings events_;
  Topology topology_ = Chain(MakeOperator([this](int32_t partition) {
                               return std::make_unique<Summer>(partition, events_);
                             }),
                             JsonSource({"a", "b"}));
  std::unique_ptr<TestDriver> driver_ = Drive(topology_);
};

TEST_F(Instances, BelongToAPartitionNumberAcrossTopics) {
  Ok(driver_->Pipe({"a", 0}, Numbers({1})));
  Ok(driver_->Pipe({"a", 1}, Numbers({10})));
  Ok(driver_->Pipe({"b", 0}, Numbers({2})));
  EXPECT_EQ(driver_->Drain("out"), Numbers({1, 10, 3}));
  driver_.reset();
  EXPECT_THAT(events_, ElementsAre("made 0", "made 1", "released 0", "released 1"));
}

TEST_F(Instances, StartEmptyAfterARelease) {
  Ok(driver_->Pipe({"a", 0}, Numbers({1})));
  driver_->Release(0);
  driver_->Release(0);
  Ok(driver_->Pipe({"a", 0}, Numbers({2})));
  EXPECT_EQ(driver_->Drain("out"), Numbers({1, 2}));
  EXPECT_THAT(events_, ElementsAre("made 0", "released 0", "made 0"));
}

TEST(TestDriver, CountsOffsetsFromZeroInEachPartitionOrTakesThemAsGiven) {
  const auto driver = Drive(Chain(Select({{"n", "__offset"}}), JsonSource({"a", "b"})));
  for (const TopicPartition& origin : {TopicPartition{"a", 0}, {"a", 1}, {"b", 0}, {"a", 0}}) {
    Ok(driver->Pipe(origin, Numbers({7, 7})));
  }
  EXPECT_EQ(driver->Drain("out"), Numbers({0, 1, 0, 1, 0, 1, 2, 3}));
  RecordsBuilder given;
  for (const int64_t offset : {40, 45}) given.Append({.value = "{}", .offset = offset});
  Ok(driver->Pipe(given.Finish({"a", 0})));
  Ok(driver->Pipe({"a", 0}, Numbers({7})));
  EXPECT_EQ(driver->Drain("out"), Numbers({40, 45, 46}));
}

TEST(TestDriver, QueuesOutputsByTopic) {
  const auto driver = Drive(Chain(nullptr));
  Ok(driver->Pipe({"in"}, Numbers({1, 2, 3})));
  EXPECT_EQ(driver->Size("out"), 3);
  EXPECT_EQ(driver->Size("other"), 0);
  EXPECT_EQ(Ok(driver->Read("out")), Numbers({1})[0]);
  EXPECT_EQ(driver->Drain("out"), Numbers({2, 3}));
  EXPECT_THAT(driver->Read("out").status().message(), HasSubstr(R"("out" has no record)"));
  EXPECT_FALSE(driver->Table("out").ok());
}

TEST(TestDriver, AnInjectedFailureLeavesNoRowInATable) {
  const auto driver = Drive(Chain(nullptr, JsonSource(), TableSink{"t"}));
  Ok(driver->Pipe({"in"}, Numbers({1})));
  driver->FailNext(arrow::Status::IOError("disk full"));
  EXPECT_TRUE(driver->Pipe({"in"}, Numbers({2})).IsIOError());
  Ok(driver->Pipe({"in"}, Numbers({3})));
  EXPECT_THAT(TableRows(*driver, "t"), ElementsAre(R"({"n":1})", R"({"n":3})"));
}

}  // namespace
}  // namespace tailrace::drivers
