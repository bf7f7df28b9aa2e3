#include "base/memory.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "state/process_budget.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

/// Far above what the tests take, also under a sanitizer.
constexpr int64_t kAmpleBytes = int64_t{1} << 40;

TEST(MemoryLimit, JobsThatRunAtOnceShareTheLeastLimit) {
  const int64_t full_bytes = BytesFor(MemoryUse::kRows);
  const auto budget = ProcessBudget();
  MemoryLimit first(2 * kAmpleBytes);
  ASSERT_TRUE(first.ShareOut(1, MemoryLimit::Holds::kNothing).ok());
  EXPECT_EQ(BytesFor(MemoryUse::kRows), full_bytes);
  {
    MemoryLimit second(kAmpleBytes);
    ASSERT_TRUE(second.ShareOut(10'000, MemoryLimit::Holds::kNothing).ok());
    const int64_t shared_bytes = BytesFor(MemoryUse::kRows);
    EXPECT_LT(shared_bytes, full_bytes);
    EXPECT_LT(BytesForState(), kAmpleBytes / 2);
    EXPECT_EQ(budget->limit_bytes(), BytesForState());

    MemoryLimit third(kAmpleBytes);
    const arrow::Status refusal = third.ShareOut(10'000, MemoryLimit::Holds::kState);
    EXPECT_EQ(FailureOf(refusal), Failure::kConfig);
    EXPECT_THAT(refusal.message(), testing::HasSubstr("those that it runs already"));
    EXPECT_EQ(BytesFor(MemoryUse::kRows), shared_bytes);
  }
  EXPECT_EQ(BytesFor(MemoryUse::kRows), full_bytes);
  EXPECT_GT(budget->limit_bytes(), kAmpleBytes / 2);
}

TEST(MemoryLimit, AnIndexGetsWhatBuffersHaveNoUseFor) {
  MemoryLimit limit(kAmpleBytes);
  ASSERT_TRUE(limit.ShareOut(1, MemoryLimit::Holds::kIndex).ok());
  EXPECT_GT(BytesForState(), kAmpleBytes / 4 * 3);
}

}  // namespace
}  // namespace tailrace
