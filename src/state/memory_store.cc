#include <arrow/buffer.h>

#include "tailrace/state/checkpoint_store.h"

namespace tailrace {
namespace {

class MemoryStore final : public CheckpointStore {
 public:
  std::string place() const override { return "memory"; }

  arrow::Status Write(const Blobs& blobs) override {
    blobs_.insert(blobs.begin(), blobs.end());
    return arrow::Status::OK();
  }

  arrow::Status Read(const std::vector<std::string>& names, const Visit& visit) override {
    for (const std::string& name : names) {
      ARROW_RETURN_NOT_OK(visit(blobs_.contains(name) ? blobs_.at(name) : nullptr));
    }
    return arrow::Status::OK();
  }

  arrow::Result<std::vector<std::string>> List(const std::string& folder) override {
    std::vector<std::string> names;
    for (const auto& [name, blob] : blobs_) {
      if (name.starts_with(folder + "/")) names.push_back(name);
    }
    return names;
  }

  arrow::Status Remove(const std::vector<std::string>& names) override {
    for (const std::string& name : names) blobs_.erase(name);
    return arrow::Status::OK();
  }

 private:
  Blobs blobs_;
};

}  // namespace

std::unique_ptr<CheckpointStore> MakeMemoryStore() { return std::make_unique<MemoryStore>(); }

}  // namespace tailrace
