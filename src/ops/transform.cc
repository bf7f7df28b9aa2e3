#include "ops/transform.h"

#include <utility>

#include <arrow/record_batch.h>

#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using Plans = PlanCache<Transform>;

class TransformProcessor final : public Processor {
 public:
  explicit TransformProcessor(std::shared_ptr<Plans> plans) : plans_(std::move(plans)) {}

  arrow::Status Process(const std::shared_ptr<arrow::RecordBatch>& batch,
                        arrow::RecordBatchVector& forward) override {
    ARROW_ASSIGN_OR_RAISE(const auto plan, plans_->For(batch->schema()));
    ARROW_ASSIGN_OR_RAISE(auto output, plan->apply(batch));
    forward.push_back(std::move(output));
    return arrow::Status::OK();
  }

 private:
  std::shared_ptr<Plans> plans_;
};

class TransformOperator final : public Operator {
 public:
  explicit TransformOperator(Plans::Planner planner)
      : plans_(std::make_shared<Plans>(std::move(planner))) {}

  arrow::Result<std::unique_ptr<Processor>> Instantiate(int32_t /*partition*/) const override {
    return std::make_unique<TransformProcessor>(plans_);
  }

  arrow::Result<std::shared_ptr<arrow::Schema>> OutputSchema(
      const std::shared_ptr<arrow::Schema>& input) const override {
    if (!input) return nullptr;
    ARROW_ASSIGN_OR_RAISE(const auto plan, plans_->For(input));
    return plan->output;
  }

  std::string CopiedFrom(const std::shared_ptr<arrow::Schema>& input,
                         const std::string& column) const override {
    const auto plan = input ? plans_->For(input).ValueOr(nullptr) : nullptr;
    return plan && plan->copied_from.contains(column) ? plan->copied_from.at(column) : "";
  }

  bool concurrent() const override { return true; }

 private:
  std::shared_ptr<Plans> plans_;
};

}  // namespace

std::map<std::string, std::string> CopiesOfAll(const arrow::Schema& schema) {
  std::map<std::string, std::string> copies;
  for (const auto& field : schema.fields()) copies[field->name()] = field->name();
  return copies;
}

std::shared_ptr<Operator> MakeTransformOperator(Plans::Planner planner) {
  return std::make_shared<TransformOperator>(
      [planner = std::move(planner)](const auto& input) -> arrow::Result<Transform> {
        auto plan = Catching([&] { return planner(input); });
        if (!plan.ok()) return ConfigFault(plan.status().message());
        return plan;
      });
}

}  // namespace tailrace
