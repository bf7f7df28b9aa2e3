#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include <arrow/result.h>
#include <arrow/type.h>

namespace tailrace {

/// Makes a `Plan` for each schema that it meets, and keeps the latest. Thread-safe.
template <typename Plan>
class PlanCache {
 public:
  using Planner = std::function<arrow::Result<Plan>(const std::shared_ptr<arrow::Schema>&)>;

  explicit PlanCache(Planner planner) : planner_(std::move(planner)) {}

  arrow::Result<std::shared_ptr<const Plan>> For(const std::shared_ptr<arrow::Schema>& schema) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [known, plan] : plans_) {
      if (known->Equals(*schema, /*check_metadata=*/true)) return plan;
    }
    ARROW_ASSIGN_OR_RAISE(Plan plan, planner_(schema));
    if (plans_.size() == kMaxPlans) plans_.pop_back();
    return plans_.emplace_front(schema, std::make_shared<const Plan>(std::move(plan))).second;
  }

 private:
  // One source can read many topics, each with columns of its own.
  static constexpr size_t kMaxPlans = 256;

  Planner planner_;
  std::mutex mutex_;
  std::deque<std::pair<std::shared_ptr<arrow::Schema>, std::shared_ptr<const Plan>>> plans_;
};

}  // namespace tailrace
