// Tests a topology with no broker.

#include "orders.h"

#include <gtest/gtest.h>

#include "tailrace/base/status.h"
#include "tailrace/topology/test_driver.h"

using namespace tailrace;

TEST(LargeOrders, KeepsLargeOrdersAndSetsAsideBadOnes) {
  const auto driver = TestDriver::Make(LargeOrders("orders", "large").ValueOrDie()).ValueOrDie();
  const std::vector<TestRecord> orders = {
      {.key = "a", .value = R"({"id": 1, "qty": 2, "price": 60})"},
      {.key = "b", .value = R"({"id": 2, "qty": 0, "price": 500})"},
      {.key = "c", .value = R"({"id": 3, "qty": 1, "price": 5})"}};

  driver->FailNext(Retryable("the broker is down"));
  EXPECT_FALSE(driver->Pipe({"orders", 0}, orders).ok());
  EXPECT_EQ(driver->Size("large"), 0);

  ASSERT_TRUE(driver->Pipe({"orders", 0}, orders).ok());
  const std::vector<TestRecord> want = {{.key = "a", .value = R"({"id":1,"total":120.0})"}};
  EXPECT_EQ(driver->Drain("large"), want);
  EXPECT_EQ(driver->DrainRejects().at(0).record.key, "b");
}
