#include "state/blob.h"

#include <arrow/buffer.h>
#include <arrow/util/ubsan.h>
#include <zlib.h>

#include "base/stored_version.h"
#include "state/ipc.h"

namespace tailrace {
namespace {

using arrow::util::SafeLoadAs;

constexpr std::string_view kMagic = "TRCP";
/// Covers the layout of the built-in operators' batches too.
constexpr uint32_t kVersion = 1;
constexpr int64_t kHeadBytes = 8;
constexpr int64_t kFrameBytes = 16;
constexpr int64_t kChecksumBytes = 4;
constexpr int32_t kBatchFrame = 0;
constexpr int32_t kEndFrame = 1;

/// With the name in it, a blob in another's place is damaged too.
uint32_t Checksum(const std::string& name, const uint8_t* bytes, int64_t size) {
  const auto seed = crc32_z(0, reinterpret_cast<const uint8_t*>(name.data()), name.size());
  return static_cast<uint32_t>(crc32_z(seed, bytes, size));
}

}  // namespace

void BlobWriter::AddFrame(int32_t kind, int32_t part, int64_t number) {
  if (bytes_.size() == 0) {
    bytes_.Append(kMagic);
    bytes_.Push(kVersion);
  }
  bytes_.Push(kind);
  bytes_.Push(part);
  bytes_.Push(number);
}

arrow::Status BlobWriter::AddBatch(int32_t part, const arrow::RecordBatch& batch) {
  AddFrame(kBatchFrame, part, 0);
  const int64_t start = bytes_.size();
  ARROW_RETURN_NOT_OK(AppendIpc(batch, bytes_));
  arrow::util::SafeStore(bytes_.data() + start - sizeof(int64_t), bytes_.size() - start);
  return arrow::Status::OK();
}

void BlobWriter::AddEnd(int64_t watermark_us) { AddFrame(kEndFrame, 0, watermark_us); }

std::shared_ptr<arrow::Buffer> BlobWriter::Finish(const std::string& name) {
  bytes_.Push(Checksum(name, bytes_.data(), bytes_.size()));
  return bytes_.Finish();
}

std::string FaultOfBlob(const std::string& name, const arrow::Buffer* blob) {
  if (!blob) return "is missing";
  const int64_t size = blob->size() - kChecksumBytes;
  if (size < kHeadBytes || !std::string_view(*blob).starts_with(kMagic) ||
      SafeLoadAs<uint32_t>(blob->data() + size) != Checksum(name, blob->data(), size)) {
    return "is damaged: its checksum is wrong";
  }
  return "";
}

arrow::Status ReadBlob(const std::shared_ptr<arrow::Buffer>& blob, const BlobVisitor& visit) {
  const auto version = SafeLoadAs<uint32_t>(blob->data() + kMagic.size());
  if (version != kVersion) return UnknownVersion(std::to_string(version), kVersion);
  const int64_t end = blob->size() - kChecksumBytes;
  for (int64_t at = kHeadBytes; at + kFrameBytes <= end;) {
    const auto kind = SafeLoadAs<int32_t>(blob->data() + at);
    const auto part = SafeLoadAs<int32_t>(blob->data() + at + 4);
    const auto number = SafeLoadAs<int64_t>(blob->data() + at + 8);
    at += kFrameBytes;
    if (kind == kEndFrame) {
      ARROW_RETURN_NOT_OK(visit.end(number));
      continue;
    }
    ARROW_ASSIGN_OR_RAISE(const auto stream, arrow::SliceBufferSafe(blob, at, number));
    ARROW_ASSIGN_OR_RAISE(const auto batch, ReadIpc(stream));
    ARROW_RETURN_NOT_OK(visit.batch(part, batch));
    at += number;
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
