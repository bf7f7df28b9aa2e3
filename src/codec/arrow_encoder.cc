#include <algorithm>
#include <optional>
#include <utility>

#include <arrow/extension_type.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>
#include <arrow/util/compression.h>
#include <fmt/format.h>

#include "codec/arrow_stream.h"
#include "codec/conform.h"
#include "codec/encode_rows.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/arrow_ipc.h"

namespace tailrace {
namespace {

arrow::Result<arrow::ipc::IpcWriteOptions> WriteOptions(ArrowCompression compression) {
  auto options = arrow::ipc::IpcWriteOptions::Defaults();
  options.use_threads = false;
  if (compression != ArrowCompression::kNone) {
    ARROW_ASSIGN_OR_RAISE(options.codec,
                          arrow::util::Codec::Create(compression == ArrowCompression::kLz4
                                                         ? arrow::Compression::LZ4_FRAME
                                                         : arrow::Compression::ZSTD));
  }
  return options;
}

/// Whether a slice of this type would carry the values of rows outside it.
bool SharesValues(const arrow::DataType& type) {
  const arrow::Type::type id = type.id();
  if (id == arrow::Type::EXTENSION) {
    return SharesValues(*static_cast<const arrow::ExtensionType&>(type).storage_type());
  }
  return id == arrow::Type::DICTIONARY || arrow::is_binary_view_like(id) ||
         arrow::is_list_view(id) || std::ranges::any_of(type.fields(), [](const auto& field) {
           return SharesValues(*field->type());
         });
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> WithoutSharing(
    std::shared_ptr<arrow::RecordBatch> rows) {
  for (int index = 0; index < rows->num_columns(); ++index) {
    const auto field = rows->schema()->field(index);
    if (!SharesValues(*field->type())) continue;
    ARROW_ASSIGN_OR_RAISE(const auto plain, Conform(rows->column(index), PlainType(field->type())));
    ARROW_ASSIGN_OR_RAISE(rows, rows->SetColumn(index, field->WithType(plain->type()), plain));
  }
  return rows;
}

/// Cuts one batch into values.
class Packer {
 public:
  Packer(const arrow::RecordBatch& rows, arrow::ipc::IpcWriteOptions options,
         std::shared_ptr<arrow::Buffer> schema_message, int64_t max_bytes)
      : rows_(rows),
        options_(std::move(options)),
        schema_message_(std::move(schema_message)),
        max_bytes_(max_bytes) {}

  /// Appends a value of as many rows from `start` as fit, and returns how many: perhaps none.
  arrow::Result<int64_t> Pack(int64_t start, int64_t available, ByteBuffer& out) {
    ARROW_ASSIGN_OR_RAISE(const Plan plan, Longest(start, available));
    if (plan.rows == 0) return 0;
    uint8_t* room = out.Room(plan.bytes);
    arrow::io::FixedSizeBufferWriter writer(
        std::make_shared<arrow::MutableBuffer>(room, plan.bytes));
    int32_t metadata_bytes = 0;
    ARROW_RETURN_NOT_OK(writer.Write(schema_message_->data(), schema_message_->size()));
    ARROW_RETURN_NOT_OK(
        arrow::ipc::WriteIpcPayload(plan.payload, options_, &writer, &metadata_bytes));
    ARROW_RETURN_NOT_OK(writer.Write(kEndOfArrowStream.data(), kEndOfArrowStream.size()));
    out.Advance(*writer.Tell());
    return plan.rows;
  }

 private:
  /// A value's layout and exact size. Without compression, no data is copied to make one.
  struct Plan {
    int64_t rows = 0;
    int64_t bytes = 0;
    /// The share of the limits that it takes. Above 1 it does not fit.
    double load = 0;
    arrow::ipc::IpcPayload payload;
  };

  arrow::Result<Plan> Measure(int64_t start, int64_t rows) const {
    Plan plan{rows};
    ARROW_RETURN_NOT_OK(
        arrow::ipc::GetRecordBatchPayload(*rows_.Slice(start, rows), options_, &plan.payload));
    plan.bytes = schema_message_->size() + arrow::ipc::GetPayloadSize(plan.payload, options_) +
                 std::ssize(kEndOfArrowStream);
    // What compresses very well must still be within what a decoder takes by default.
    const int64_t max_raw_bytes = std::max(max_bytes_, ArrowLimits().max_bytes / 2);
    plan.load = std::max(
        static_cast<double>(plan.bytes) / static_cast<double>(max_bytes_),
        static_cast<double>(plan.payload.raw_body_length) / static_cast<double>(max_raw_bytes));
    return plan;
  }

  /// Size is nearly proportional to rows, so interpolating finds the last that fits in a few steps.
  /// Each step with compression is costly, so there a value that is nearly full will do.
  arrow::Result<Plan> Longest(int64_t start, int64_t available) {
    constexpr int kInterpolations = 6;
    constexpr double kNearlyFull = 0.9;
    available = std::min(available, ArrowLimits().max_rows);
    Plan fits;
    std::optional<Plan> too_large;
    int64_t guess = std::min(last_cut_rows_.value_or(available), available);
    for (int step = 1;; ++step) {
      ARROW_ASSIGN_OR_RAISE(Plan plan, Measure(start, guess));
      if (plan.load <= 1) {
        fits = std::move(plan);
      } else {
        too_large = std::move(plan);
      }
      const int64_t most = too_large ? too_large->rows - 1 : available;
      if (fits.rows == most || (options_.codec && fits.load >= kNearlyFull)) break;
      const double target = options_.codec ? (1 + kNearlyFull) / 2 : 1;
      const double rows_per_load = too_large ? static_cast<double>(too_large->rows - fits.rows) /
                                                   (too_large->load - fits.load)
                                             : static_cast<double>(fits.rows) / fits.load;
      guess = step > kInterpolations  // Rows differ wildly in size.
                  ? (fits.rows + most + 1) / 2
                  : fits.rows + static_cast<int64_t>((target - fits.load) * rows_per_load);
      guess = std::clamp(guess, fits.rows + 1, most);
    }
    if (fits.rows < available) last_cut_rows_ = std::max<int64_t>(fits.rows, 1);
    return fits;
  }

  const arrow::RecordBatch& rows_;
  arrow::ipc::IpcWriteOptions options_;
  std::shared_ptr<arrow::Buffer> schema_message_;
  int64_t max_bytes_;
  std::optional<int64_t> last_cut_rows_;
};

class ArrowEncoder final : public Encoder {
 public:
  explicit ArrowEncoder(const ArrowEncoderOptions& options)
      : options_(options),
        too_large_(fmt::format("as Arrow, the row alone takes more than the {} bytes that a value "
                               "may. Leave out or shorten its large columns",
                               options.max_value_bytes)) {}

  bool packs_rows() const override { return true; }

  arrow::Status Check(const arrow::Schema& schema) const override {
    const auto message = arrow::ipc::SerializeSchema(schema);
    if (!message.ok()) {
      return ConfigFault("Arrow cannot write these columns: " + message.status().message());
    }
    if ((*message)->size() < options_.max_value_bytes) return arrow::Status::OK();
    return ConfigFault(
        fmt::format("the Arrow schema alone takes {} bytes, and a value may take only {}. Raise "
                    "that limit, or select fewer columns",
                    (*message)->size(), options_.max_value_bytes));
  }

  arrow::Result<Encoded> Encode(const Outgoing& outgoing) const override {
    ARROW_ASSIGN_OR_RAISE(const auto rows, WithoutSharing(outgoing.rows));
    ARROW_ASSIGN_OR_RAISE(auto options, WriteOptions(options_.compression));
    ARROW_ASSIGN_OR_RAISE(auto schema_message, arrow::ipc::SerializeSchema(*rows->schema()));
    Packer packer(*rows, std::move(options), std::move(schema_message),
                  std::max<int64_t>(options_.max_value_bytes, 1));
    Encoded encoded;
    BytesBuilder values;
    for (int64_t row = 0; row < rows->num_rows();) {
      const auto next_break = std::ranges::upper_bound(outgoing.breaks, row);
      const int64_t end = next_break == outgoing.breaks.end() ? rows->num_rows() : *next_break;
      ARROW_ASSIGN_OR_RAISE(const int64_t packed, packer.Pack(row, end - row, values.bytes()));
      if (packed == 0) {
        encoded.faults.Add(row++, Reason::kTooLarge, too_large_);
        continue;
      }
      ARROW_RETURN_NOT_OK(CheckRoom(values));
      values.EndValue();
      encoded.row_of_value.push_back(static_cast<int32_t>(row));
      row += packed;
    }
    encoded.values = values.Finish();
    return encoded;
  }

 private:
  ArrowEncoderOptions options_;
  std::string too_large_;
};

}  // namespace

std::shared_ptr<Encoder> MakeArrowEncoder(ArrowEncoderOptions options) {
  return std::make_shared<ArrowEncoder>(options);
}

arrow::Result<std::string> SerializeBatch(const arrow::RecordBatch& batch,
                                          ArrowCompression compression) {
  ARROW_ASSIGN_OR_RAISE(const auto options, WriteOptions(compression));
  ARROW_ASSIGN_OR_RAISE(const auto out, arrow::io::BufferOutputStream::Create());
  ARROW_ASSIGN_OR_RAISE(const auto writer,
                        arrow::ipc::MakeStreamWriter(out, batch.schema(), options));
  ARROW_RETURN_NOT_OK(writer->WriteRecordBatch(batch));
  ARROW_RETURN_NOT_OK(writer->Close());
  ARROW_ASSIGN_OR_RAISE(const auto bytes, out->Finish());
  return bytes->ToString();
}

}  // namespace tailrace
