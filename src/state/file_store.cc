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
    for (const std::string& name : names) {
      const auto blob = storage_.Get(root_ + name);
      if (!blob.ok()) {
        ARROW_ASSIGN_OR_RAISE(const bool exists, storage_.Exists(root_ + name));
        if (exists) return blob.status();
      }
      ARROW_RETURN_NOT_OK(visit(blob.ValueOr(nullptr)));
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
