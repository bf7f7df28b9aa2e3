#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/kafka/client_options.h"

namespace tailrace {

/// Keeps one stage's checkpoints, where every process that runs the stage can reach them.
///
/// A blob is written once and is some 16 MiB at most. Its name is `FOLDER/FILE`, in ASCII letters,
/// digits, `.`, `_` and `-`; a folder holds one partition's. One thread at a time calls a store.
/// After a retryable failure, the call is repeated.
class CheckpointStore {
 public:
  using Blobs = std::map<std::string, std::shared_ptr<arrow::Buffer>>;
  using Visit = std::function<arrow::Status(const std::shared_ptr<arrow::Buffer>& blob)>;

  virtual ~CheckpointStore() = default;

  /// For messages: `topic "shop-state"`.
  virtual std::string place() const = 0;

  /// They are durable once this returns.
  virtual arrow::Status Write(const Blobs& blobs) = 0;

  /// Visits blobs of one folder in the order given, which is the order they were written in. One
  /// that does not exist is visited as null.
  virtual arrow::Status Read(const std::vector<std::string>& names, const Visit& visit) = 0;

  /// The full names of the blobs in `folder`.
  virtual arrow::Result<std::vector<std::string>> List(const std::string& folder) = 0;

  /// Passes over those that do not exist.
  virtual arrow::Status Remove(const std::vector<std::string>& names) = 0;
};

/// In a compacted topic, which is created on first need. A restore is quickest if it has as many
/// `partitions` as the state does.
arrow::Result<std::unique_ptr<CheckpointStore>> MakeTopicStore(const ClientOptions& client,
                                                               std::string topic,
                                                               int32_t partitions = 4);

/// Under a directory or an `s3://`, `gs://` or `az://` address. `s3` is as in `LakeOptions`.
arrow::Result<std::unique_ptr<CheckpointStore>> MakeFileStore(
    const std::string& location, const std::map<std::string, std::string>& s3 = {});

/// For tests: it lasts as long as the object does.
std::unique_ptr<CheckpointStore> MakeMemoryStore();

}  // namespace tailrace
