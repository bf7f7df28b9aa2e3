#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include <arrow/filesystem/type_fwd.h>
#include <arrow/io/type_fwd.h>
#include <arrow/result.h>

#include "base/storage.h"

namespace tailrace {

/// A URL of an object store, in parts.
struct BucketUrl {
  enum class Store : uint8_t { kS3, kGcs, kAzure };

  /// A failure is a configuration fault, and does not repeat `url`.
  static arrow::Result<BucketUrl> Parse(std::string_view url);

  Store store = Store::kS3;
  /// Azure's storage account, if the URL names it.
  std::string account;
  std::string bucket;
  /// Without a leading slash.
  std::string key;

  bool operator==(const BucketUrl&) const = default;

  /// As Arrow's filesystems want it.
  std::string path() const { return bucket + "/" + key; }
};

/// A connection to one bucket. Thread-safe.
class Bucket : public std::enable_shared_from_this<Bucket> {
 public:
  /// Fails unless the bucket exists and lets us in.
  static arrow::Result<std::shared_ptr<Bucket>> Connect(const BucketUrl& url, const S3Settings& s3);

  Bucket(std::shared_ptr<arrow::fs::FileSystem> files, std::string name)
      : files_(std::move(files)), name_(std::move(name)) {}

  arrow::fs::FileSystem& files() const { return *files_; }

  /// Takes the outcome of a call to `files`, and makes an outage a retryable failure.
  arrow::Status Judge(const arrow::Status& status);
  template <typename T>
  arrow::Result<T> Judge(arrow::Result<T> result) {
    ARROW_RETURN_NOT_OK(Judge(result.status()));
    return result;
  }
  /// Whether the last call met an outage.
  bool is_away() const { return away_; }

  std::shared_ptr<arrow::io::OutputStream> Create(std::string path);
  arrow::Result<std::shared_ptr<arrow::io::RandomAccessFile>> Open(const std::string& path);

 private:
  const std::shared_ptr<arrow::fs::FileSystem> files_;
  const std::string name_;
  std::atomic<bool> away_ = false;
};

}  // namespace tailrace
