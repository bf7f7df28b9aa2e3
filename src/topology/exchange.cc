#include "topology/exchange.h"

#include <utility>

#include <arrow/record_batch.h>
#include <arrow/util/byte_size.h>
#include <arrow/util/ubsan.h>

#include "base/byte_buffer.h"
#include "base/stored_version.h"
#include "ops/take.h"
#include "record/keys.h"
#include "state/ipc.h"

// A record's value. Integers are little-endian, and names are padded to a multiple of eight bytes,
// which keeps the rows of later records aligned.
//
//     "TRX", version u8, kind u16, input u16, then
//     kind 0: an Arrow IPC stream of one batch
//     kind 1: for each topic, name size i64, name, a count i64 of runs of partitions, and for each
//             of those, watermark i64, drained time i64 and partitions i64

namespace tailrace {
namespace {

using BatchPtr = std::shared_ptr<arrow::RecordBatch>;

constexpr std::string_view kExchangeMagic = "TRX";
constexpr uint8_t kExchangeVersion = 1;
constexpr int64_t kHeadBytes = 8;
constexpr uint16_t kRowsKind = 0;
constexpr uint16_t kProgressKind = 1;

constexpr int64_t kRecordBytes = 512 << 10;
/// A record costs about as much as this many rows do.
constexpr int64_t kRowsPerRecord = 512;
constexpr int64_t kMaxWaitingBytes = 16 << 20;

ByteBuffer StartValue(uint16_t kind, int input) {
  ByteBuffer value;
  value.Append(kExchangeMagic);
  value.Push(kExchangeVersion);
  value.Push(kind);
  value.Push(static_cast<uint16_t>(input));
  return value;
}

std::string_view BytesOf(const ByteBuffer& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), static_cast<size_t>(bytes.size())};
}

arrow::Result<OriginsProgress> ReadOrigins(std::string_view bytes) {
  const auto take = [&](uint64_t size) -> arrow::Result<std::string_view> {
    if (size > bytes.size()) return arrow::Status::Invalid("it is cut short");
    return std::exchange(bytes, bytes.substr(size)).substr(0, size);
  };
  const auto number = [&]() -> arrow::Result<int64_t> {
    ARROW_ASSIGN_OR_RAISE(const std::string_view word, take(8));
    return arrow::util::SafeLoadAs<int64_t>(reinterpret_cast<const uint8_t*>(word.data()));
  };
  OriginsProgress origins;
  while (!bytes.empty()) {
    ARROW_ASSIGN_OR_RAISE(const int64_t size, number());
    ARROW_ASSIGN_OR_RAISE(const std::string_view topic, take(size));
    ARROW_RETURN_NOT_OK(take(-size & 7));
    ARROW_ASSIGN_OR_RAISE(const int64_t count, number());
    std::vector<Progress>& partitions = origins[std::string(topic)];
    for (int64_t index = 0; index < count; ++index) {
      ProgressRun run;
      ARROW_ASSIGN_OR_RAISE(run.progress.watermark_us, number());
      ARROW_ASSIGN_OR_RAISE(run.progress.drained_us, number());
      ARROW_ASSIGN_OR_RAISE(run.partitions, number());
      ARROW_RETURN_NOT_OK(AppendRun(run, partitions));
    }
  }
  return origins;
}

arrow::Result<Message> ReadMessage(const Exchange& exchange, const arrow::BinaryArray& values,
                                   int64_t index) {
  const std::string_view value = values.GetView(index);
  if (std::ssize(value) < kHeadBytes || !value.starts_with(kExchangeMagic)) {
    return arrow::Status::Invalid("something else wrote it");
  }
  const auto* head = reinterpret_cast<const uint8_t*>(value.data());
  if (head[3] != kExchangeVersion) return UnknownVersion(std::to_string(head[3]), kExchangeVersion);
  Message message{.input = arrow::util::SafeLoadAs<uint16_t>(head + 6)};
  if (message.input >= std::ssize(exchange.schemas)) return arrow::Status::Invalid("no such input");
  if (arrow::util::SafeLoadAs<uint16_t>(head + 4) == kProgressKind) {
    if (!exchange.plan) return arrow::Status::Invalid("only a repartition takes progress");
    ARROW_ASSIGN_OR_RAISE(message.origins, ReadOrigins(value.substr(kHeadBytes)));
    return message;
  }
  ARROW_ASSIGN_OR_RAISE(
      message.rows,
      ReadIpc(arrow::SliceBuffer(values.value_data(), values.value_offset(index) + kHeadBytes,
                                 std::ssize(value) - kHeadBytes)));
  return message;
}

}  // namespace

arrow::Result<std::vector<Message>> ReadMessages(const Exchange& exchange, const Records& records) {
  std::vector<Message> messages;
  for (int64_t index = 0; index < records.size(); ++index) {
    auto message = ReadMessage(exchange, *records.columns().values, index);
    if (!message.ok()) {
      return arrow::Status::Invalid(
          records.origin().ToString(), " is internal, and offset ", records[index].offset,
          " cannot be read: ", message.status().message(),
          message.status().IsNotImplemented() ? ""
                                              : ". Nothing since the last commit is kept. To go on "
                                                "without the state, run `tailrace "
                                                "offsets FILE --drop-state`");
    }
    messages.push_back(*std::move(message));
  }
  return messages;
}

arrow::Status ExchangeWriter::Add(const BatchPtr& rows, BadRows& bad) {
  if (rows->num_rows() == 0) return arrow::Status::OK();
  waiting_.push_back(rows);
  waiting_rows_ += rows->num_rows();
  waiting_bytes_ += arrow::util::TotalBufferSize(*rows);
  const bool enough =
      waiting_rows_ >= kRowsPerRecord * partitions_ || waiting_bytes_ >= kMaxWaitingBytes;
  return enough ? Flush(bad) : arrow::Status::OK();
}

arrow::Status ExchangeWriter::Flush(BadRows& bad) {
  if (waiting_.empty()) return arrow::Status::OK();
  const arrow::RecordBatchVector batches = std::exchange(waiting_, {});
  waiting_rows_ = waiting_bytes_ = 0;
  BatchPtr rows = batches[0];
  if (batches.size() > 1) {
    ARROW_ASSIGN_OR_RAISE(rows, arrow::ConcatenateRecordBatches(batches));
  }
  if (partitions_ == 1) return SendRows(rows, 0, bad);
  arrow::ArrayVector columns;
  for (const std::string& name : *sink_.exchange->plan->inputs[sink_.input].partition_by) {
    columns.push_back(rows->GetColumnByName(name));
  }
  ARROW_ASSIGN_OR_RAISE(const EncodedKeys keys, EncodedKeys::Encode(columns, rows->num_rows()));
  std::vector<std::vector<int32_t>> shares(partitions_);
  for (int32_t row = 0; row < keys.size(); ++row) {
    shares[PartitionOfHash(keys.hash(row), partitions_)].push_back(row);
  }
  for (int32_t partition = 0; partition < partitions_; ++partition) {
    if (shares[partition].empty()) continue;
    ARROW_RETURN_NOT_OK(SendRows(KeepRows(rows, std::move(shares[partition])), partition, bad));
  }
  return arrow::Status::OK();
}

arrow::Status ExchangeWriter::SendRows(const BatchPtr& rows, int32_t partition, BadRows& bad) {
  const int64_t count = rows->num_rows();
  ByteBuffer value = StartValue(kRowsKind, sink_.input);
  ARROW_RETURN_NOT_OK(AppendIpc(*rows, value));
  if (value.size() <= kRecordBytes || count == 1) {
    ARROW_ASSIGN_OR_RAISE(const Faults faults, Send(BytesOf(value), partition));
    if (faults.empty()) return arrow::Status::OK();
    if (count == 1) {
      bad.AddRow(*rows, 0, faults.begin()->reason, faults.detail(*faults.begin()));
      return arrow::Status::OK();
    }
  }
  const int64_t pieces = std::max<int64_t>(2, value.size() / kRecordBytes + 1);
  const int64_t step = (count + pieces - 1) / pieces;
  for (int64_t start = 0; start < count; start += step) {
    ARROW_RETURN_NOT_OK(SendRows(rows->Slice(start, step), partition, bad));
  }
  return arrow::Status::OK();
}

arrow::Result<Faults> ExchangeWriter::Send(std::string_view value, int32_t partition) {
  RecordsBuilder record;
  record.Append({.value = value});
  return outputs_.Send(record.Finish({topic_, partition}));
}

arrow::Status ExchangeWriter::Announce(const OriginsProgress& origins) {
  if (origins == announced_) return arrow::Status::OK();
  announced_ = origins;
  ByteBuffer value = StartValue(kProgressKind, sink_.input);
  for (const auto& [topic, partitions] : origins) {
    value.Push(std::ssize(topic));
    value.Append(topic);
    value.Resize(value.size() + (-std::ssize(topic) & 7));
    const std::vector<ProgressRun> runs = RunsOf(partitions);
    value.Push(std::ssize(runs));
    for (const ProgressRun& run : runs) value.Push(run);
  }
  for (int32_t partition = 0; partition < partitions_; ++partition) {
    ARROW_ASSIGN_OR_RAISE(const Faults faults, Send(BytesOf(value), partition));
    if (!faults.empty()) return arrow::Status::Invalid(faults.detail(*faults.begin()));
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
