#include "tailrace/ops/operator.h"

#include <utility>

#include "tailrace/base/status.h"

namespace tailrace {
namespace {

class UserOperator final : public Operator {
 public:
  using Factory = std::function<std::unique_ptr<Processor>(int32_t)>;

  explicit UserOperator(Factory make) : make_(std::move(make)) {}

  arrow::Result<std::unique_ptr<Processor>> Instantiate(int32_t partition) const override {
    return Catching([&]() -> arrow::Result<std::unique_ptr<Processor>> {
      auto processor = make_(partition);
      if (!processor) return ConfigFault("the function given to MakeOperator returned null");
      return processor;
    });
  }

 private:
  Factory make_;
};

}  // namespace

std::shared_ptr<Operator> MakeOperator(UserOperator::Factory make) {
  return std::make_shared<UserOperator>(std::move(make));
}

}  // namespace tailrace
