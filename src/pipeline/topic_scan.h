#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "pipeline/topic_reader.h"
#include "tailrace/base/waiter.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace {

/// Members are named after the keywords in docs/python.md. The source has one topic, and an item
/// of its `columns` may be just a name.
struct ScanSpec : KafkaSpec, SourceSpec, RangeSpec {
  bool metadata = false;
  std::optional<Nested> nested;
};

/// Whether each item has a type. One that has none is a name, spaces and all.
bool DeclaresAll(const std::vector<std::string>& columns);

/// A part of a topic as rows of one schema, which can be read any number of times. Thread-safe.
class TopicScan {
 public:
  class Pass;

  /// Fixes the offsets that passes will read.
  static arrow::Result<std::shared_ptr<TopicScan>> Open(ScanSpec spec);

  /// Fixed by the first call that can tell. Null, after a short wait, while a topic that is being
  /// followed has no row to infer columns from.
  arrow::Result<std::shared_ptr<arrow::Schema>> Schema();

  const std::string& topic() const { return spec_.topics[0]; }
  bool follows() const { return spec_.follow; }

 private:
  explicit TopicScan(ScanSpec spec) : spec_(std::move(spec)) {}

  arrow::Status Settle();
  arrow::Result<std::vector<Records>> Sample();
  arrow::Status Choose();
  /// Fails if an item of `columns`, such as `order date`, may have meant this field.
  arrow::Status CheckUnambiguous(const std::string& field) const;

  ScanSpec spec_;
  std::shared_ptr<Registry> registry_;
  std::unique_ptr<Cluster> cluster_;
  TopicRange range_;
  /// The columns to give, if `columns` has bare names.
  std::vector<std::string> chosen_;
  /// The items of `columns` that have a type, in lower case.
  std::vector<std::string> declarations_;
  Waiter waiter_;

  std::mutex mutex_;  // Guards what follows, which no longer changes once `schema_` is set.
  std::shared_ptr<Decoder> decoder_;
  std::shared_ptr<arrow::Schema> decoded_;
  std::vector<int> shown_;
  std::shared_ptr<arrow::Schema> schema_;
};

/// One reading of a scan. It connects on the first call of `Next`. Not thread-safe.
class TopicScan::Pass {
 public:
  explicit Pass(std::shared_ptr<TopicScan> scan) : scan_(std::move(scan)) {}
  Pass(const Pass&) = delete;
  /// Logs what was passed over.
  ~Pass();

  /// Rows of one partition, or null if none came within a short wait. A bad record is a failure
  /// with a `BadRecord`, after the rows before it. Every later call fails alike.
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> Next();

  bool done() const { return reader_ && reader_->done() && pending_.empty() && failure_.ok(); }
  int64_t records_read() const { return records_read_; }
  /// An upper bound, as transaction markers take offsets too. 0 when following.
  int64_t records_expected() const;

 private:
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> Attempt();
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> Decode(const Records& records);
  std::string Explain(const Records& records, const Faults& faults, const Faults::Fault& fault);

  std::shared_ptr<TopicScan> scan_;
  std::optional<TopicReader> reader_;
  /// The next is the last.
  std::vector<Records> pending_;
  arrow::Status failure_;
  int64_t records_read_ = 0;
  int64_t skipped_ = 0;
  int64_t tombstones_ = 0;
  std::map<std::string, int64_t> nulled_;
};

}  // namespace tailrace
