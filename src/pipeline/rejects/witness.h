#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tailrace/record/sink.h"

namespace tailrace::rejects {

/// What one row would do to its key.
struct KeyChange {
  bool deletes = false;
  /// The encoded value of `order_by`. Empty without one, and for a delete.
  std::string order;
  /// Whether it leaves nothing of the stored row. If not, it changes just `columns`.
  bool is_whole = true;
  /// In lower case.
  std::vector<std::string> columns;
};

/// Outputs that write nothing, and tell what would have changed. Its tables start with the columns
/// of the real ones, so that records decode as they would for those.
class Witness final : public Outputs {
 public:
  /// `real`, which is null for a stage that writes topics, must outlive this.
  explicit Witness(Outputs* real);
  ~Witness() override;

  arrow::Result<Sink*> Table(const std::string& name) override;
  arrow::Result<Faults> Send(const Records& records) override;
  arrow::Status Reject(const Rejects& /*rejects*/) override { return arrow::Status::OK(); }

  /// `target` is a topic, or a table in lower case. `describe` is slow beside the rest.
  std::function<void(const std::string& target, std::string_view key,
                     const std::function<KeyChange()>& describe)>
      on_change;
  std::function<void(const std::string& target, std::optional<int64_t> sequence)> on_truncate;

 private:
  class WatchedTable;

  Outputs* real_;
  std::map<std::string, std::unique_ptr<WatchedTable>> tables_;
};

}  // namespace tailrace::rejects
