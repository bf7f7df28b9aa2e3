#include <deque>
#include <future>

#include <arrow/buffer.h>

#include "base/storage.h"
#include "base/text.h"
#include "tailrace/base/status.h"
#include "tailrace/state/checkpoint_store.h"

namespace tailrace {
namespace {

class FileStore final : public CheckpointStore {
 public:
  FileStore(std::string root, S3Settings s3) : root_(std::move(root)), storage_(std::move(s3)) {}

  std::string place() const override { return "\"" + Printable(root_) + "\""; }

  arrow::Status Write(const Blobs& blobs) override {
    for (const auto& [name, blob] : blobs) ARROW_RETURN_NOT_OK(storage_.Put(root_ + name, blob));
    return arrow::Status::OK();
  }

  arrow::Status Read(const std::vector<std::string>& names, const Visit& visit) override {
    // A bucket takes longer to answer than to send a blob, so several are asked for at once.
    constexpr size_t kReadAhead = 8;
    const auto launch = IsRemote(root_) ? std::launch::async : std::launch::deferred;
    std::deque<std::future<arrow::Result<std::shared_ptr<arrow::Buffer>>>> asked;
    for (size_t next = 0; next < names.size() || !asked.empty(); asked.pop_front()) {
      while (next < names.size() && asked.size() < kReadAhead) {
        asked.push_back(std::async(launch, &FileStore::Get, this, names[next++]));
      }
      ARROW_ASSIGN_OR_RAISE(const auto blob, asked.front().get());
      ARROW_RETURN_NOT_OK(visit(blob));
    }
    return arrow::Status::OK();
  }

  arrow::Result<std::vector<std::string>> List(const std::string& folder) override {
    ARROW_ASSIGN_OR_RAISE(std::vector<std::string> names, storage_.List(root_ + folder + "/"));
    for (std::string& name : names) name.insert(0, folder + "/");
    return names;
  }

  arrow::Status Remove(const std::vector<std::string>& names) override {
    std::vector<std::string> paths = names;
    for (std::string& path : paths) path.insert(0, root_);
    return storage_.Delete(paths);
  }

 private:
  /// Null if it does not exist.
  arrow::Result<std::shared_ptr<arrow::Buffer>> Get(const std::string& name) const {
    auto blob = storage_.Get(root_ + name);
    if (blob.ok()) return blob;
    ARROW_ASSIGN_OR_RAISE(const bool exists, storage_.Exists(root_ + name));
    return exists ? blob : nullptr;
  }

  std::string root_;
  Storage storage_;
};

}  // namespace

arrow::Result<std::unique_ptr<CheckpointStore>> MakeFileStore(const std::string& location,
                                                              const S3Settings& s3) {
  ARROW_ASSIGN_OR_RAISE(std::string root, FolderOf(location));
  return std::make_unique<FileStore>(std::move(root), s3);
}

}  // namespace tailrace
