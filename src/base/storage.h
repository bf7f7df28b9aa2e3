#pragma once

#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/io/type_fwd.h>
#include <arrow/result.h>
#include <arrow/type_fwd.h>

namespace tailrace {

/// As `LakeOptions::s3`.
using S3Settings = std::map<std::string, std::string>;

/// A configuration fault unless this is a setting of S3's. Registers a secret value.
arrow::Status CheckS3Setting(const std::string& name, const std::string& value);
bool IsSecretS3Setting(std::string_view name);

/// Whether `path` is in a bucket.
inline bool IsRemote(std::string_view path) { return path.contains("://"); }

/// A folder as a user gave it, made absolute, without `.`, `..` or `//`, and ending in a slash. A
/// failure is a configuration fault, and does not repeat `text`, which may hold a password.
arrow::Result<std::string> FolderOf(const std::string& text);

/// Files on local disks and in buckets, by absolute path or by URL. A bucket that does not answer
/// is a retryable failure. Thread-safe; copies are cheap, and share their connections.
class Storage {
 public:
  /// `confined_to` is as in `LakeOptions`.
  explicit Storage(S3Settings s3 = {}, std::optional<std::vector<std::string>> confined_to = {});

  /// A configuration fault unless `path` may be used. Every other call checks that too.
  arrow::Status CheckAllowed(const std::string& path) const;

  /// Makes a folder and its parents, durably. In a bucket, only checks that it can be reached.
  arrow::Status CreateFolder(const std::string& path) const;
  /// Starts a new file, making its folder if need be. A bucket's failures show only at the end.
  arrow::Result<std::shared_ptr<arrow::io::OutputStream>> Create(const std::string& path) const;
  /// Closes a file that `Create` started: in the background, if that means an upload.
  std::shared_future<arrow::Status> Close(const std::string& path,
                                          std::shared_ptr<arrow::io::OutputStream> file) const;
  /// Makes a closed file and its name survive a power cut.
  arrow::Status MakeDurable(const std::string& path) const;
  /// Writes a whole file, durably.
  arrow::Status Put(const std::string& path, const std::shared_ptr<arrow::Buffer>& bytes) const;

  arrow::Result<std::shared_ptr<arrow::io::RandomAccessFile>> Open(const std::string& path) const;
  arrow::Result<std::shared_ptr<arrow::Buffer>> Get(const std::string& path) const;
  arrow::Result<bool> Exists(const std::string& path) const;
  /// One of `paths` that does not exist, if there is any.
  arrow::Result<std::optional<std::string>> FindMissing(
      const std::vector<std::string>& paths) const;
  /// The names of the files directly in `folder`, which need not exist.
  arrow::Result<std::vector<std::string>> List(const std::string& folder) const;

  /// A file that is gone already is no failure.
  arrow::Status Delete(const std::vector<std::string>& paths) const;
  /// Does what it can, and does not wait for a bucket that is away: for files that nothing names.
  void Remove(const std::string& path) const;

 private:
  class Places;
  std::shared_ptr<Places> places_;
};

}  // namespace tailrace
