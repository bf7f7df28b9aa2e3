#pragma once

#include <map>
#include <memory>
#include <string>

#include <arrow/filesystem/mockfs.h>

#include "base/disk.h"
#include "sim/world.h"

namespace tailrace::sim {

/// While it exists, the library's files are in memory. They fail in the ways of both a disk and a
/// bucket, and killing a process cuts its machine's power, which loses the files it has not synced.
class SimulatedDisk final : public Disk, public arrow::fs::internal::MockFileSystem {
 public:
  explicit SimulatedDisk(World& world);
  ~SimulatedDisk() override;

  arrow::fs::FileSystem& files() override { return *this; }
  arrow::Status Sync(const std::string& path) override;

 private:
  class NewFile;
  struct Unsynced {
    const Process* writer;
    bool bytes = true;
    bool name = true;
  };

  arrow::Result<arrow::fs::FileInfo> GetFileInfo(const std::string& path) override;
  arrow::Result<arrow::fs::FileInfoVector> GetFileInfo(const arrow::fs::FileSelector& all) override;
  arrow::Status CreateDir(const std::string& path, bool recursive) override;
  arrow::Status DeleteFile(const std::string& path) override;
  arrow::Result<std::shared_ptr<arrow::io::RandomAccessFile>> OpenInputFile(
      const std::string& path) override;
  arrow::Result<std::shared_ptr<arrow::io::OutputStream>> OpenOutputStream(
      const std::string& path, const std::shared_ptr<const arrow::KeyValueMetadata>&) override;

  arrow::Status Store(const std::string& path, std::string_view bytes);
  arrow::Status MayBreak();

  World& world_;
  std::map<std::string, Unsynced> unsynced_;
};

}  // namespace tailrace::sim
