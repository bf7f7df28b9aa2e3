#include "sim/history.h"

#include <cstdlib>

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "sim/jobs.h"

namespace tailrace::sim {
namespace {

uint64_t NumberFrom(const char* variable, uint64_t otherwise) {
  const char* text = std::getenv(variable);
  return text ? std::stoull(text) : otherwise;
}

TEST(Histories, LoseRepeatAndAlterNothing) {
  constexpr uint64_t kUsualCount = 500;
  const uint64_t first = NumberFrom("TAILRACE_TEST_SEED", 0);
  const uint64_t count = NumberFrom("TAILRACE_TEST_HISTORIES", kUsualCount);
  Counts counts;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const Outcome outcome = RunHistory(seed, /*verbose=*/count == 1);
    EXPECT_TRUE(outcome.verdict.ok())
        << "seed " << seed << ", " << outcome.job << ": " << outcome.verdict.message();
    for (const auto& [what, times] : outcome.counts) counts[what] += times;
  }
  fmt::println("{} histories from seed {}: {}", count, first, counts);
  if (count < kUsualCount) return;
  for (const char* fault :
       {"crash", "cut", "cut off", "delay", "disk error", "fenced generation", "freeze",
        "log compaction", "lost reply", "new partition", "offset expiry", "outage", "refusal",
        "session timeout", "table compaction", "transaction timeout", "unknown outcome",
        "unsynced file lost"}) {
    EXPECT_GT(counts[fault], 0) << "no history met this: " << fault;
  }
}

TEST(Histories, AreReplayedByTheirSeeds) {
  for (uint64_t seed = 0; seed < 2 * Jobs().size(); ++seed) {
    const uint64_t trace_hash = RunHistory(seed).trace_hash;
    EXPECT_EQ(RunHistory(seed).trace_hash, trace_hash) << "seed " << seed;
    EXPECT_NE(RunHistory(seed + Jobs().size()).trace_hash, trace_hash) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tailrace::sim
