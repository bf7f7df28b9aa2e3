#include "base/storage.h"

#include <cerrno>
#include <filesystem>
#include <mutex>
#include <semaphore>

#include <arrow/buffer.h>
#include <arrow/filesystem/localfs.h>
#include <arrow/io/buffered.h>
#include <arrow/util/io_util.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/bucket.h"
#include "base/disk.h"
#include "base/memory.h"
#include "base/paths.h"
#include "base/substitute.h"
#include "base/text.h"
#include "tailrace/base/status.h"
#include "tailrace/base/thread_pool.h"

namespace tailrace {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kWriteBufferBytes = 128 << 10;
constexpr int kParallelRequests = 8;

/// Each waits with what is left of a file, which is usually a few MiB at most.
int64_t MaxWaitingUploads() {
  return std::clamp<int64_t>(BytesFor(MemoryUse::kFiles) / (4 << 20), 2, 16);
}

std::string Parent(const std::string& path) { return fs::path(path).parent_path(); }

class RealDisk final : public Disk {
 public:
  arrow::fs::FileSystem& files() override { return files_; }

  arrow::Status Sync(const std::string& path) override {
    const arrow::internal::FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (file.closed() || fsync(file.fd()) != 0) {
      return arrow::internal::IOErrorFromErrno(errno, "cannot sync '", path, "'");
    }
    return arrow::Status::OK();
  }

 private:
  arrow::fs::LocalFileSystem files_;
};

/// A path, and the filesystem that it is in.
struct Place {
  /// Takes a status or a result.
  template <typename Outcome>
  Outcome Judge(Outcome outcome) const {
    return bucket ? bucket->Judge(std::move(outcome)) : std::move(outcome);
  }

  arrow::fs::FileSystem* files;
  std::string path;
  /// Null on a local disk.
  std::shared_ptr<Bucket> bucket;
};

}  // namespace

class Storage::Places {
 public:
  Places(S3Settings s3, std::optional<std::vector<std::string>> confined_to)
      : s3_(std::move(s3)), confined_to_(std::move(confined_to)) {}

  arrow::Status CheckAllowed(const std::string& path) const {
    if (!confined_to_) return arrow::Status::OK();
    if (IsRemote(path)) {
      ARROW_ASSIGN_OR_RAISE(const BucketUrl url, BucketUrl::Parse(path));
      if (url.store != BucketUrl::Store::kAzure) return arrow::Status::OK();
      return ConfigFault("the worker's Azure credentials are not sent to a posted account");
    }
    if (path.starts_with('/') && IsWithin(path, *confined_to_)) return arrow::Status::OK();
    return ConfigFault("the worker does not allow a lake to use \"" + Printable(path) +
                       "\". Its operator can list a folder in ducklake.allowed.paths");
  }

  Disk& disk() { return substitute<Disk> ? *substitute<Disk> : disk_; }

  arrow::Result<Place> Find(const std::string& path) {
    ARROW_RETURN_NOT_OK(CheckAllowed(path));
    if (!IsRemote(path)) return Place{&disk().files(), path};
    ARROW_ASSIGN_OR_RAISE(const BucketUrl url, BucketUrl::Parse(path));
    const std::scoped_lock lock(mutex_);
    auto& bucket = buckets_[{url.store, url.account, url.bucket}];
    if (!bucket) {
      ARROW_ASSIGN_OR_RAISE(bucket, Bucket::Connect(url, s3_));
    }
    return Place{&bucket->files(), url.path(), bucket};
  }

  /// Calls `request` with each index of `paths`, side by side for buckets, until one fails.
  arrow::Status ForEach(const std::vector<std::string>& paths,
                        const std::function<arrow::Status(size_t)>& request) {
    std::vector<std::shared_future<arrow::Status>> tasks;
    tasks.reserve(paths.size());
    std::atomic<bool> failed = false;
    for (size_t index = 0; index < paths.size(); ++index) {
      tasks.push_back(Submit(IsRemote(paths[index]) ? &requests_ : nullptr, [&, index] {
        arrow::Status status = failed ? arrow::Status::OK() : request(index);
        if (!status.ok()) failed = true;
        return status;
      }));
    }
    arrow::Status status;
    for (const auto& task : tasks) status &= task.get();
    return status;
  }

  std::shared_future<arrow::Status> Upload(std::shared_ptr<arrow::io::OutputStream> file) {
    room_.acquire();
    return Submit(&requests_, [this, file = std::move(file)]() mutable {
      const arrow::Status status = Catching([&] { return std::exchange(file, nullptr)->Close(); });
      room_.release();
      return status;
    });
  }

 private:
  const S3Settings s3_;
  const std::optional<std::vector<std::string>> confined_to_;
  RealDisk disk_;
  std::mutex mutex_;
  std::map<std::tuple<BucketUrl::Store, std::string, std::string>, std::shared_ptr<Bucket>>
      buckets_;
  std::counting_semaphore<> room_{MaxWaitingUploads()};
  ThreadPool requests_{kParallelRequests};
};

arrow::Result<std::string> FolderOf(const std::string& text) {
  constexpr std::string_view kFileScheme = "file://";
  if (text.contains('\0') || !IsUtf8(text)) {
    return ConfigFault("a folder's path must be UTF-8 text without NUL. Choose another");
  }
  const bool file_url = Lower(text).starts_with("file:///");
  if (file_url || !IsRemote(text)) {
    std::error_code ignored;
    const std::string path = text.substr(file_url ? kFileScheme.size() : 0);
    return fs::absolute(path + "/", ignored).lexically_normal().string();
  }
  ARROW_ASSIGN_OR_RAISE(const BucketUrl url, BucketUrl::Parse(text));
  const size_t scheme_end = text.find("://");
  std::string root = Lower(text.substr(0, scheme_end)) +
                     text.substr(scheme_end, text.size() - url.key.size() - scheme_end);
  if (root.ends_with('/')) root.pop_back();
  return root + fs::path("/" + url.key + "/").lexically_normal().string();
}

Storage::Storage(S3Settings s3, std::optional<std::vector<std::string>> confined_to)
    : places_(std::make_shared<Places>(std::move(s3), std::move(confined_to))) {}

arrow::Status Storage::CheckAllowed(const std::string& path) const {
  return places_->CheckAllowed(path);
}

arrow::Status Storage::CreateFolder(const std::string& path) const {
  ARROW_ASSIGN_OR_RAISE(const Place place, places_->Find(path));
  if (place.bucket) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(const auto found, place.files->GetFileInfo(path));
  if (found.IsDirectory()) return arrow::Status::OK();
  ARROW_RETURN_NOT_OK(CreateFolder(Parent(path)));
  if (const arrow::Status made = place.files->CreateDir(path); !made.ok()) {
    return arrow::Status::IOError(
        "cannot make the folder \"", Printable(path),
        "\": ", std::generic_category().message(arrow::internal::ErrnoFromStatus(made)),
        ". Check the path, that you may write there, and that the disk has room");
  }
  return places_->disk().Sync(Parent(path));
}

arrow::Result<std::shared_ptr<arrow::io::OutputStream>> Storage::Create(
    const std::string& path) const {
  ARROW_ASSIGN_OR_RAISE(const Place place, places_->Find(path));
  if (place.bucket) return place.bucket->Create(place.path);
  ARROW_RETURN_NOT_OK(CreateFolder(Parent(path)));
  ARROW_ASSIGN_OR_RAISE(auto file, place.files->OpenOutputStream(path));
  return arrow::io::BufferedOutputStream::Create(kWriteBufferBytes, arrow::default_memory_pool(),
                                                 std::move(file));
}

std::shared_future<arrow::Status> Storage::Close(
    const std::string& path, std::shared_ptr<arrow::io::OutputStream> file) const {
  if (IsRemote(path)) return places_->Upload(std::move(file));
  return Submit(nullptr, [&] { return file->Close(); });
}

arrow::Status Storage::MakeDurable(const std::string& path) const {
  if (IsRemote(path)) return arrow::Status::OK();
  ARROW_RETURN_NOT_OK(places_->disk().Sync(path));
  return places_->disk().Sync(Parent(path));
}

arrow::Status Storage::Put(const std::string& path,
                           const std::shared_ptr<arrow::Buffer>& bytes) const {
  ARROW_ASSIGN_OR_RAISE(const auto file, Create(path));
  ARROW_RETURN_NOT_OK(file->Write(bytes));
  ARROW_RETURN_NOT_OK(file->Close());
  return MakeDurable(path);
}

arrow::Result<std::shared_ptr<arrow::io::RandomAccessFile>> Storage::Open(
    const std::string& path) const {
  ARROW_ASSIGN_OR_RAISE(const Place place, places_->Find(path));
  return place.bucket ? place.bucket->Open(place.path) : place.files->OpenInputFile(path);
}

arrow::Result<std::shared_ptr<arrow::Buffer>> Storage::Get(const std::string& path) const {
  ARROW_ASSIGN_OR_RAISE(const auto file, Open(path));
  ARROW_ASSIGN_OR_RAISE(const int64_t bytes, file->GetSize());
  return file->ReadAt(0, bytes);
}

arrow::Result<bool> Storage::Exists(const std::string& path) const {
  ARROW_ASSIGN_OR_RAISE(const Place place, places_->Find(path));
  ARROW_ASSIGN_OR_RAISE(const auto found, place.Judge(place.files->GetFileInfo(place.path)));
  return found.IsFile();
}

arrow::Result<std::optional<std::string>> Storage::FindMissing(
    const std::vector<std::string>& paths) const {
  std::atomic<const std::string*> missing = nullptr;
  ARROW_RETURN_NOT_OK(places_->ForEach(paths, [&](size_t index) {
    ARROW_ASSIGN_OR_RAISE(const bool exists, Exists(paths[index]));
    if (!exists) missing = &paths[index];
    return arrow::Status::OK();
  }));
  return missing ? std::optional(*missing) : std::nullopt;
}

arrow::Result<std::vector<std::string>> Storage::List(const std::string& folder) const {
  ARROW_ASSIGN_OR_RAISE(const Place place, places_->Find(folder));
  arrow::fs::FileSelector selector;
  selector.base_dir = place.path;
  selector.allow_not_found = true;
  ARROW_ASSIGN_OR_RAISE(const auto entries, place.Judge(place.files->GetFileInfo(selector)));
  std::vector<std::string> names;
  for (const auto& entry : entries) {
    if (entry.IsFile()) names.push_back(entry.base_name());
  }
  return names;
}

arrow::Status Storage::Delete(const std::vector<std::string>& paths) const {
  return places_->ForEach(paths, [&](size_t index) {
    ARROW_ASSIGN_OR_RAISE(const Place place, places_->Find(paths[index]));
    const arrow::Status status = place.Judge(place.files->DeleteFile(place.path));
    return arrow::internal::ErrnoFromStatus(status) == ENOENT ? arrow::Status::OK() : status;
  });
}

void Storage::Remove(const std::string& path) const {
  const auto place = places_->Find(path);
  if (!place.ok() || (place->bucket && place->bucket->is_away())) return;
  std::ignore = place->Judge(place->files->DeleteFile(place->path));
}

}  // namespace tailrace
