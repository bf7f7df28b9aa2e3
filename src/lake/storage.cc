#include "lake/storage.h"

#include <cerrno>
#include <filesystem>

#include <arrow/filesystem/localfs.h>
#include <arrow/io/buffered.h>
#include <arrow/util/io_util.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/text.h"

namespace tailrace::lake {
namespace {

constexpr int64_t kWriteBufferBytes = 128 << 10;

std::string Parent(const std::string& path) { return std::filesystem::path(path).parent_path(); }

arrow::Status Sync(const std::string& path) {
  const arrow::internal::FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.closed() || fsync(file.fd()) != 0) {
    return arrow::internal::IOErrorFromErrno(errno, "cannot sync '", path, "'");
  }
  return arrow::Status::OK();
}

}  // namespace

Storage::Storage() : files_(std::make_shared<arrow::fs::LocalFileSystem>()) {}

arrow::Status Storage::CreateFolder(const std::string& path) const {
  ARROW_ASSIGN_OR_RAISE(const auto found, files_->GetFileInfo(path));
  if (found.IsDirectory()) return arrow::Status::OK();
  ARROW_RETURN_NOT_OK(CreateFolder(Parent(path)));
  if (const arrow::Status made = files_->CreateDir(path); !made.ok()) {
    return arrow::Status::IOError(
        "cannot make the folder \"", Printable(path),
        "\": ", std::generic_category().message(arrow::internal::ErrnoFromStatus(made)),
        ". Check the path, that you may write there, and that the disk has room");
  }
  return Sync(Parent(path));
}

arrow::Result<std::shared_ptr<arrow::io::OutputStream>> Storage::Create(
    const std::string& path) const {
  ARROW_RETURN_NOT_OK(CreateFolder(Parent(path)));
  ARROW_ASSIGN_OR_RAISE(auto file, files_->OpenOutputStream(path));
  return arrow::io::BufferedOutputStream::Create(kWriteBufferBytes, arrow::default_memory_pool(),
                                                 std::move(file));
}

arrow::Status Storage::MakeDurable(const std::string& path) const {
  ARROW_RETURN_NOT_OK(Sync(path));
  return Sync(Parent(path));
}

arrow::Result<std::shared_ptr<arrow::io::RandomAccessFile>> Storage::Open(
    const std::string& path) const {
  return files_->OpenInputFile(path);
}

arrow::Result<bool> Storage::Exists(const std::string& path) const {
  ARROW_ASSIGN_OR_RAISE(const auto found, files_->GetFileInfo(path));
  return found.IsFile();
}

void Storage::Remove(const std::string& path) const { std::ignore = files_->DeleteFile(path); }

}  // namespace tailrace::lake
