#include "state/ipc.h"

#include <arrow/io/interfaces.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>

#include "base/rationed_pool.h"

namespace tailrace {
namespace {

class Appender final : public arrow::io::OutputStream {
 public:
  explicit Appender(ByteBuffer& out) : out_(out), start_(out.size()) {}

  using OutputStream::Write;
  arrow::Status Write(const void* data, int64_t size) override {
    out_.Append({static_cast<const char*>(data), static_cast<size_t>(size)});
    return arrow::Status::OK();
  }
  arrow::Result<int64_t> Tell() const override { return out_.size() - start_; }
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }

 private:
  ByteBuffer& out_;
  int64_t start_;
};

}  // namespace

arrow::Status AppendIpc(const arrow::RecordBatch& batch, ByteBuffer& out) {
  Appender sink(out);
  arrow::ipc::IpcWriteOptions options;
  options.use_threads = false;
  ARROW_ASSIGN_OR_RAISE(const auto writer,
                        arrow::ipc::MakeStreamWriter(&sink, batch.schema(), options));
  ARROW_RETURN_NOT_OK(writer->WriteRecordBatch(batch));
  return writer->Close();
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> ReadIpc(
    const std::shared_ptr<arrow::Buffer>& stream) {
  arrow::ipc::IpcReadOptions options;
  options.use_threads = false;
  options.ensure_alignment = arrow::ipc::Alignment::kDataTypeSpecificAlignment;
  options.ensure_native_endian = false;  // Arrow would swap bytes before they are validated.
  // We write no compressed buffers, so only misaligned ones need memory.
  options.memory_pool = RationedPool::Instance();
  RationedPool::allowance = 8 * stream->size();
  ARROW_ASSIGN_OR_RAISE(const auto reader,
                        arrow::ipc::RecordBatchStreamReader::Open(
                            std::make_shared<arrow::io::BufferReader>(stream), options));
  if (!reader->schema()->is_native_endian()) {
    return arrow::Status::Invalid("an Arrow stream is big-endian");
  }
  std::shared_ptr<arrow::RecordBatch> batch;
  const arrow::Status read = reader->ReadNext(&batch);
  if (read.IsCapacityError())
    return arrow::Status::Invalid("an Arrow stream claims too much memory");
  ARROW_RETURN_NOT_OK(read);
  if (!batch) return arrow::Status::Invalid("an Arrow stream has no batch");
  ARROW_RETURN_NOT_OK(batch->ValidateFull());
  return batch;
}

}  // namespace tailrace
