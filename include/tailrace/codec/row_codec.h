#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <arrow/record_batch.h>
#include <arrow/result.h>

#include "tailrace/codec/codec.h"
#include "tailrace/record/headers.h"

namespace tailrace {

// A codec over your own type: a serde between bytes and rows, and a bridge between rows and
// columns. Threads share both. If either fails or throws, the record alone is bad; a status from
// `Retryable` or `ConfigFault` is not blamed on a record, and fails the call.

struct SerdeContext {
  std::string_view topic;
  std::span<const Header> headers;
};

template <typename Row>
class Serde {
 public:
  virtual ~Serde() = default;

  /// Never sees a tombstone.
  virtual arrow::Result<Row> Deserialize(const SerdeContext& context,
                                         std::string_view value) const = 0;
  /// No value makes a tombstone.
  virtual arrow::Result<std::optional<std::string>> Serialize(const SerdeContext& context,
                                                              const Row& row) const = 0;
};

namespace internal {

using SchemaPtr = std::shared_ptr<arrow::Schema>;

/// Decodes `count` rows with `to_batch(start, length)`, finding any on which it fails.
arrow::Result<Decoded> BridgeRows(
    int64_t count, const SchemaPtr& schema,
    const std::function<arrow::Result<std::shared_ptr<arrow::RecordBatch>>(int64_t, int64_t)>&
        to_batch);

}  // namespace internal

template <typename Row>
class RowBridge {
 public:
  virtual ~RowBridge() = default;

  /// The columns of `ToBatch`.
  virtual std::shared_ptr<arrow::Schema> columns() const = 0;

  /// Each keeps the number and order of rows. After a failure it is called again on halves.
  virtual arrow::Result<std::shared_ptr<arrow::RecordBatch>> ToBatch(
      const std::vector<Row>& rows) const = 0;
  virtual arrow::Result<std::vector<Row>> ToRows(const arrow::RecordBatch& batch) const = 0;

  /// Only a bridge whose columns depend on the rows overrides these three. They are `Decoder`'s,
  /// with rows for records.
  virtual bool grows() const { return false; }
  virtual arrow::Result<Decoded> Decode(const std::vector<Row>& rows,
                                        const std::shared_ptr<arrow::Schema>& schema,
                                        Growth /*growth*/) const {
    return internal::BridgeRows(std::ssize(rows), schema, [&](int64_t start, int64_t length) {
      if (length == std::ssize(rows)) return ToBatch(rows);
      return ToBatch({rows.begin() + start, rows.begin() + start + length});
    });
  }
  virtual arrow::Result<std::shared_ptr<arrow::Schema>> Propose(
      const std::vector<Row>& /*rows*/, const std::shared_ptr<arrow::Schema>& schema) const {
    return schema;
  }
};

namespace internal {

/// A serde, a bridge and the rows between them for one call, with the rows' type hidden.
class RowBuffer {
 public:
  virtual ~RowBuffer() = default;

  /// Adds a row.
  virtual arrow::Status Deserialize(const SerdeContext& context, std::string_view value) = 0;
  virtual arrow::Result<Decoded> Decode(const SchemaPtr& schema, Growth growth) const = 0;
  virtual arrow::Result<SchemaPtr> Propose(const SchemaPtr& schema) const = 0;

  /// Replaces the rows, and returns how many there are.
  virtual arrow::Result<int64_t> Load(const arrow::RecordBatch& batch) = 0;
  virtual arrow::Result<std::optional<std::string>> Serialize(const SerdeContext& context,
                                                              int64_t row) const = 0;
};

template <typename Row>
class RowBufferOf final : public RowBuffer {
 public:
  RowBufferOf(const Serde<Row>& serde, const RowBridge<Row>& bridge)
      : serde_(serde), bridge_(bridge) {}

  arrow::Status Deserialize(const SerdeContext& context, std::string_view value) override {
    ARROW_ASSIGN_OR_RAISE(Row row, serde_.Deserialize(context, value));
    rows_.push_back(std::move(row));
    return arrow::Status::OK();
  }
  arrow::Result<Decoded> Decode(const SchemaPtr& schema, Growth growth) const override {
    return bridge_.Decode(rows_, schema, growth);
  }
  arrow::Result<SchemaPtr> Propose(const SchemaPtr& schema) const override {
    return bridge_.Propose(rows_, schema);
  }
  arrow::Result<int64_t> Load(const arrow::RecordBatch& batch) override {
    ARROW_ASSIGN_OR_RAISE(rows_, bridge_.ToRows(batch));
    return std::ssize(rows_);
  }
  arrow::Result<std::optional<std::string>> Serialize(const SerdeContext& context,
                                                      int64_t row) const override {
    return serde_.Serialize(context, rows_[row]);
  }

 private:
  const Serde<Row>& serde_;
  const RowBridge<Row>& bridge_;
  std::vector<Row> rows_;
};

using MakeRowBuffer = std::function<std::unique_ptr<RowBuffer>()>;

std::shared_ptr<Decoder> MakeRowDecoder(MakeRowBuffer make, const arrow::Schema& columns,
                                        bool grows);
std::shared_ptr<Encoder> MakeRowEncoder(MakeRowBuffer make);

}  // namespace internal

/// One row for each record, and one record for each row.
struct RowCodec {
  std::shared_ptr<Decoder> decoder;
  std::shared_ptr<Encoder> encoder;
};

template <typename Row>
RowCodec MakeRowCodec(const std::shared_ptr<const Serde<Row>>& serde,
                      const std::shared_ptr<const RowBridge<Row>>& bridge) {
  const auto make = [=] { return std::make_unique<internal::RowBufferOf<Row>>(*serde, *bridge); };
  return {internal::MakeRowDecoder(make, *bridge->columns(), bridge->grows()),
          internal::MakeRowEncoder(make)};
}

}  // namespace tailrace
