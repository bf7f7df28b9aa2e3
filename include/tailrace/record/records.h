#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <arrow/array/array_binary.h>
#include <arrow/array/array_primitive.h>

#include "tailrace/record/headers.h"

namespace tailrace {

struct TopicPartition {
  std::string topic;
  int32_t partition = 0;

  auto operator<=>(const TopicPartition&) const = default;

  /// For messages: `topic "orders" partition 3`.
  std::string ToString() const;
};

/// The partition of outgoing records, which the producer chooses from their keys.
inline constexpr int32_t kAnyPartition = -1;
/// A record without a timestamp. The producer gives it the present time.
inline constexpr int64_t kNoTimestamp = -1;
/// The offset of an output that cannot be traced to an input record.
inline constexpr int64_t kNoOffset = -1;

/// One record, pointing into memory that someone else owns. Null differs from empty.
struct RecordView {
  std::optional<std::string_view> key;
  std::optional<std::string_view> value;  ///< Null makes the record a tombstone.
  int64_t timestamp_ms = kNoTimestamp;
  int64_t offset = kNoOffset;
  std::string_view headers = kNoHeaders;  ///< As `EncodeHeaders` writes them.
};

/// A run of raw records from one partition, held as columns. Immutable; copies share memory.
///
/// Incoming records are in ascending offset order. In outgoing ones the offset names the input
/// record that each came from.
class Records {
 public:
  struct Columns {
    std::shared_ptr<arrow::BinaryArray> keys;
    std::shared_ptr<arrow::BinaryArray> values;
    std::shared_ptr<arrow::Int64Array> timestamps_ms;  ///< No nulls.
    std::shared_ptr<arrow::Int64Array> offsets;        ///< No nulls.
    std::shared_ptr<arrow::BinaryArray> headers;       ///< No nulls.
  };

  /// No records. `columns()` are null.
  Records() = default;
  /// The columns must be equally long.
  Records(TopicPartition origin, Columns columns);

  const TopicPartition& origin() const { return origin_; }
  const Columns& columns() const { return columns_; }
  int64_t size() const { return columns_.values ? columns_.values->length() : 0; }
  bool empty() const { return size() == 0; }
  /// Roughly the memory that the records take.
  int64_t bytes() const;

  RecordView operator[](int64_t index) const {
    return {(*columns_.keys)[index], (*columns_.values)[index],
            columns_.timestamps_ms->Value(index), columns_.offsets->Value(index),
            columns_.headers->GetView(index)};
  }

  /// The index of the incoming record at `offset`.
  std::optional<int64_t> Find(int64_t offset) const;

  Records Slice(int64_t start, int64_t length) const;

 private:
  TopicPartition origin_;
  Columns columns_;
};

/// Copies records into columns. Each column of one batch must stay under 2 GiB.
class RecordsBuilder {
 public:
  /// Readable bytes that follow the last value, so that parsers may read whole words.
  static constexpr int64_t kPaddingBytes = 64;

  RecordsBuilder();
  RecordsBuilder(RecordsBuilder&&) noexcept;
  RecordsBuilder& operator=(RecordsBuilder&&) noexcept;
  ~RecordsBuilder();

  /// Makes room for records like those of `model`, which saves copying as the columns grow.
  void ReserveLike(const Records& model);

  void Append(const RecordView& record);

  int64_t size() const { return size_; }
  int64_t bytes() const { return bytes_; }

  /// Returns what was appended, and starts again.
  Records Finish(TopicPartition origin);

 private:
  struct Buffers;

  std::unique_ptr<Buffers> buffers_;
  int64_t size_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace tailrace
