#include "sim/simulated_disk.h"

#include <filesystem>

#include <arrow/io/interfaces.h>
#include <arrow/util/io_util.h>

#include "base/substitute.h"

namespace tailrace::sim {
namespace {

/// Arrow's filesystem in memory takes no slash at either end.
std::string Bare(const std::string& path) {
  return path.substr(1, path.size() - 1 - (path.size() > 1 && path.ends_with('/')));
}

}  // namespace

/// Like an upload, it shows nothing until it is closed.
class SimulatedDisk::NewFile final : public arrow::io::OutputStream {
 public:
  NewFile(SimulatedDisk& disk, std::string path) : disk_(disk), path_(std::move(path)) {}

  arrow::Status Write(const void* data, int64_t size) override {
    bytes_.append(static_cast<const char*>(data), size);
    return arrow::Status::OK();
  }
  arrow::Result<int64_t> Tell() const override { return std::ssize(bytes_); }
  bool closed() const override { return closed_; }
  arrow::Status Close() override {
    return std::exchange(closed_, true) ? arrow::Status::OK() : disk_.Store(path_, bytes_);
  }

 private:
  SimulatedDisk& disk_;
  const std::string path_;
  std::string bytes_;
  bool closed_ = false;
};

SimulatedDisk::SimulatedDisk(World& world) : MockFileSystem({}), world_(world) {
  substitute<Disk> = this;
  world.OnKill([this](const Process& killed) {
    std::erase_if(unsynced_, [&](const auto& file) {
      if (file.second.writer != &killed) return false;
      world_.Note("unsynced file lost");
      std::ignore = MockFileSystem::DeleteFile(Bare(file.first));
      return true;
    });
  });
}

SimulatedDisk::~SimulatedDisk() { substitute<Disk> = nullptr; }

arrow::Status SimulatedDisk::MayBreak() {
  if (!world_.Strikes(world_.rates().disk_error, Risk::kWrite, "disk error")) {
    return arrow::Status::OK();
  }
  world_.current().excused = true;
  return arrow::internal::IOErrorFromErrno(ENOSPC, "the disk is full");
}

arrow::Status SimulatedDisk::Sync(const std::string& path) {
  ARROW_RETURN_NOT_OK(world_.Travel(Risk::kWrite) & MayBreak());
  for (auto& [file, unsynced] : unsynced_) {
    unsynced.bytes &= file != path;
    unsynced.name &= std::filesystem::path(file).parent_path() != path;
  }
  std::erase_if(unsynced_,
                [](const auto& file) { return !file.second.bytes && !file.second.name; });
  return arrow::Status::OK();
}

arrow::Status SimulatedDisk::Store(const std::string& path, std::string_view bytes) {
  return world_.Request(Service::kDisk, Risk::kWrite, "write file", [&] {
    unsynced_[path] = {&world_.current()};
    const arrow::Status status = MayBreak();
    ARROW_ASSIGN_OR_RAISE(const auto file, MockFileSystem::OpenOutputStream(Bare(path), nullptr));
    ARROW_RETURN_NOT_OK(file->Write(bytes.substr(0, bytes.size() / (status.ok() ? 1 : 2))));
    return file->Close() & status;
  });
}

arrow::Result<arrow::fs::FileInfo> SimulatedDisk::GetFileInfo(const std::string& path) {
  ARROW_RETURN_NOT_OK(world_.Travel(Risk::kRead));
  return MockFileSystem::GetFileInfo(Bare(path));
}

arrow::Result<arrow::fs::FileInfoVector> SimulatedDisk::GetFileInfo(
    const arrow::fs::FileSelector& all) {
  arrow::fs::FileSelector bare = all;
  bare.base_dir = Bare(all.base_dir);
  return world_.Request(Service::kDisk, Risk::kRead, "list files",
                        [&] { return MockFileSystem::GetFileInfo(bare); });
}

arrow::Status SimulatedDisk::CreateDir(const std::string& path, bool recursive) {
  return MockFileSystem::CreateDir(Bare(path), recursive);
}

arrow::Status SimulatedDisk::DeleteFile(const std::string& path) {
  return world_.Request(Service::kDisk, Risk::kWrite, "delete file", [&] {
    unsynced_.erase(path);
    const bool existed = MockFileSystem::DeleteFile(Bare(path)).ok();
    return existed ? arrow::Status::OK() : arrow::internal::IOErrorFromErrno(ENOENT, path);
  });
}

arrow::Result<std::shared_ptr<arrow::io::RandomAccessFile>> SimulatedDisk::OpenInputFile(
    const std::string& path) {
  return world_.Request(Service::kDisk, Risk::kRead, "read file",
                        [&] { return MockFileSystem::OpenInputFile(Bare(path)); });
}

arrow::Result<std::shared_ptr<arrow::io::OutputStream>> SimulatedDisk::OpenOutputStream(
    const std::string& path, const std::shared_ptr<const arrow::KeyValueMetadata>& /*metadata*/) {
  return std::make_shared<NewFile>(*this, path);
}

}  // namespace tailrace::sim
