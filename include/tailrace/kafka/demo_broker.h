#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include <arrow/result.h>

namespace tailrace {

/// librdkafka's in-process broker, on a loopback port. For demonstrations only: it fakes
/// transactions, and silently drops a partition's oldest records beyond `kPartitionBytes`.
class DemoBroker {
 public:
  static constexpr int64_t kPartitionBytes = 5 << 20;

  static arrow::Result<std::unique_ptr<DemoBroker>> Start();
  ~DemoBroker();

  std::string address() const;
  arrow::Status CreateTopic(const std::string& topic, int32_t partitions);

 private:
  struct State;
  explicit DemoBroker(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tailrace
