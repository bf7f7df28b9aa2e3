#include "codec/arrow_stream.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include <arrow/array/validate.h>
#include <arrow/extension_type.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/type_traits.h>
#include <arrow/util/align_util.h>
#include <fmt/format.h>
#include <simdjson.h>

#include "base/rationed_pool.h"
#include "codec/array_layout.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

bool HasDictionary(const arrow::FieldVector& fields) {
  return std::ranges::any_of(fields, [](const auto& field) {
    const arrow::DataType& type = StorageType(*field->type());
    return type.id() == arrow::Type::DICTIONARY || HasDictionary(type.fields());
  });
}

/// Spends what full validation would read: buffers and views may overlap, so a value's own size is
/// no bound. False once `budget` has run out.
bool SpendOnValidation(const arrow::ArrayData& data, int64_t& budget) {
  if (data.length / 8 > budget) return false;
  for (const auto& buffer : data.buffers) budget -= buffer ? buffer->size() : 0;
  if (arrow::is_binary_view_like(data.type->storage_id())) {
    const auto* views = data.GetValues<arrow::BinaryViewType::c_type>(1);
    for (int64_t index = 0; index < data.length && budget >= 0; ++index) {
      if (data.IsValid(index) && views[index].size() > arrow::BinaryViewType::kInlineSize) {
        budget -= views[index].size() / 2;  // Its buffer has been paid for once already.
      }
    }
  }
  return budget >= 0 && (!data.dictionary || SpendOnValidation(*data.dictionary, budget)) &&
         std::ranges::all_of(data.child_data,
                             [&](const auto& child) { return SpendOnValidation(*child, budget); });
}

/// The view of a null may hold anything and is not validated, yet Arrow's casts add up its size.
arrow::Status BlankNullViews(arrow::ArrayData& data) {
  if (arrow::is_binary_view_like(data.type->storage_id()) && data.GetNullCount() > 0) {
    auto& views = data.buffers[1];
    ARROW_ASSIGN_OR_RAISE(views, views->CopySlice(0, views->size(), RationedPool::Instance()));
    for (int64_t index = 0; index < data.length; ++index) {
      if (data.IsNull(index)) data.GetMutableValues<arrow::BinaryViewType::c_type>(1)[index] = {};
    }
  }
  for (const auto& child : data.child_data) ARROW_RETURN_NOT_OK(BlankNullViews(*child));
  return data.dictionary ? BlankNullViews(*data.dictionary) : arrow::Status::OK();
}

/// Whether strings, whose offsets are sound, are UTF-8 end to end, and none starts in a character.
bool AreAllUtf8(const arrow::ArrayData& strings) {
  const std::span offsets(strings.GetValues<int32_t>(1), strings.length + 1);
  const char* text = strings.buffers[2]->data_as<char>();
  const int32_t end = offsets.back();
  const auto splits = [&](int32_t start) { return start < end && (text[start] & 0xc0) == 0x80; };
  return simdjson::validate_utf8(text + offsets[0], end - offsets[0]) &&
         std::ranges::none_of(offsets, splits);
}

}  // namespace

arrow::Status ValidateValues(const arrow::ArrayData& data) {
  // Arrow checks UTF-8 a string at a time, which is most of the cost of reading.
  if (data.type->id() == arrow::Type::STRING && data.buffers[2] && data.length > 0) {
    arrow::ArrayData bytes = data;
    bytes.type = arrow::binary();
    if (arrow::internal::ValidateArrayFull(bytes).ok() && AreAllUtf8(data))
      return arrow::Status::OK();
  }
  return arrow::internal::ValidateArrayFull(data);
}

/// Lets one of Arrow's readers go on from stream to stream, by never showing it the end of one.
class ArrowStreamReader::Messages final : public arrow::ipc::MessageReader {
 public:
  void Start(std::shared_ptr<arrow::Buffer> bytes) {
    size_ = bytes->size();
    input_.emplace(std::move(bytes));
    next_.reset();
    ended_ = false;
  }

  arrow::Result<bool> HasNext() {
    if (!next_ && !ended_) {
      ARROW_ASSIGN_OR_RAISE(next_, arrow::ipc::ReadMessage(&*input_, RationedPool::Instance()));
      ended_ = !next_;
      if (ended_ && position() < size_) return arrow::Status::Invalid("bytes follow its end");
    }
    return !ended_;
  }

  arrow::Result<std::unique_ptr<arrow::ipc::Message>> ReadNextMessage() override {
    ARROW_RETURN_NOT_OK(HasNext());
    return std::move(next_);
  }

  int64_t position() const { return *input_->Tell(); }

 private:
  std::optional<arrow::io::BufferReader> input_;
  int64_t size_ = 0;
  std::unique_ptr<arrow::ipc::Message> next_;
  bool ended_ = false;
};

ArrowStreamReader::ArrowStreamReader(const ArrowLimits& limits) : limits_(limits) {
  limits_.max_bytes = std::min(limits_.max_bytes, kMaxDecodedBytes);
}

arrow::Status ArrowStreamReader::Open(const std::shared_ptr<arrow::Buffer>& value) {
  const std::string_view bytes(*value);
  const bool same_schema = schema_ && bytes.starts_with(schema_message_);
  // A reader remembers dictionaries, and one record's must never stand in for another's.
  if (same_schema && reader_ && !has_dictionaries_) {
    messages_->Start(arrow::SliceBuffer(value, std::ssize(schema_message_)));
    return arrow::Status::OK();
  }
  if (bytes.starts_with("ARROW1")) {
    return arrow::Status::Invalid("it is in Arrow's file format. Write the streaming format");
  }
  auto options = arrow::ipc::IpcReadOptions::Defaults();
  options.use_threads = false;
  options.ensure_native_endian = false;  // Arrow would swap bytes before they are validated.
  options.memory_pool = RationedPool::Instance();
  auto messages = std::make_unique<Messages>();
  messages_ = messages.get();
  messages_->Start(value);
  ARROW_ASSIGN_OR_RAISE(reader_,
                        arrow::ipc::RecordBatchStreamReader::Open(std::move(messages), options));
  if (!reader_->schema()->is_native_endian()) {
    return arrow::Status::Invalid("it is big-endian. Write little-endian streams");
  }
  if (!same_schema) {
    schema_message_ = bytes.substr(0, messages_->position());
    schema_ = reader_->schema();
    has_dictionaries_ = HasDictionary(schema_->fields());
  }
  return arrow::Status::OK();
}

arrow::Status ArrowStreamReader::ReadBatches(ArrowStream& stream) {
  int64_t validation_budget = 2 * limits_.max_bytes;
  int64_t budget = limits_.max_bytes;
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const bool more, messages_->HasNext());
    if (!more) break;
    ARROW_ASSIGN_OR_RAISE(const auto batch, reader_->Next());
    if (!batch) break;
    const int64_t rows = batch->num_rows();
    if (rows < 0) return arrow::Status::Invalid("a batch has a negative length");
    if (rows > limits_.max_rows - stream.rows) return arrow::Status::CapacityError("");
    arrow::ArrayDataVector columns = batch->column_data();
    for (auto& column : columns) {
      if (column->length != rows) return arrow::Status::Invalid("its columns differ in length");
      ARROW_RETURN_NOT_OK(arrow::internal::ValidateArray(*column));
      ARROW_ASSIGN_OR_RAISE(column,
                            arrow::util::EnsureAlignment(column, arrow::util::kValueAlignment,
                                                         RationedPool::Instance()));
      if (!SpendOnValidation(*column, validation_budget)) return arrow::Status::CapacityError("");
      ARROW_RETURN_NOT_OK(ValidateValues(*column));
      ARROW_RETURN_NOT_OK(BlankNullViews(*column));
      budget -= kBytesPerArrowArray;
      if (!SpendOnValues(*column, 0, rows, budget)) return arrow::Status::CapacityError("");
    }
    stream.rows += rows;
    stream.batches.push_back(arrow::RecordBatch::Make(schema_, rows, std::move(columns)));
  }
  stream.schema = schema_;
  stream.bytes = limits_.max_bytes - budget;
  return arrow::Status::OK();
}

arrow::Result<ArrowStream> ArrowStreamReader::Read(const std::shared_ptr<arrow::Buffer>& value) {
  // Misaligned messages and buffers are copied, each in a block of at least 64 bytes.
  RationedPool::allowance = limits_.max_bytes + 8 * value->size();
  ArrowStream stream;
  const arrow::Status status = Catching([&] {
    ARROW_RETURN_NOT_OK(Open(value));
    return ReadBatches(stream);
  });
  if (status.ok()) return stream;
  reader_.reset();
  if (!status.IsCapacityError()) return status;
  return arrow::Status::CapacityError(
      fmt::format("the Arrow stream holds more than the limit of {} rows or {} bytes. Have its "
                  "producer send smaller records",
                  limits_.max_rows, limits_.max_bytes));
}

}  // namespace tailrace
