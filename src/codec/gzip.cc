#include "tailrace/codec/gzip.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <fmt/format.h>
#define ZLIB_CONST
#include <zlib.h>

#include "codec/encode_rows.h"
#include "codec/merge_faults.h"
#include "record/bytes_builder.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

constexpr int kGzipWindowBits = MAX_WBITS + 16;

void SetInput(z_stream& stream, std::string_view bytes) {
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = bytes.size();
}

class Inflater {
 public:
  Inflater() { TAILRACE_CHECK(inflateInit2(&stream_, kGzipWindowBits) == Z_OK); }
  Inflater(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  /// Appends what every member of `value` holds, or returns why not.
  std::optional<Reason> Inflate(std::string_view value, int64_t max_bytes, ByteBuffer& out) {
    const int64_t start = out.size();
    inflateReset(&stream_);
    SetInput(stream_, value);
    while (true) {
      const int64_t written = out.size() - start;
      // One byte past the ceiling is enough to know.
      const int64_t room =
          std::min(std::max(written, 4 * std::ssize(value) + 1024), max_bytes - written + 1);
      stream_.next_out = out.Room(room);
      stream_.avail_out = room;
      const int result = inflate(&stream_, Z_NO_FLUSH);
      out.Advance(room - stream_.avail_out);
      if (out.size() - start > max_bytes) return Reason::kTooLarge;
      if (result == Z_STREAM_END) {
        if (stream_.avail_in == 0) return std::nullopt;
        inflateReset(&stream_);
      } else if (result != Z_OK) {
        return Reason::kMalformed;
      }
    }
  }

 private:
  z_stream stream_{};
};

class Deflater {
 public:
  Deflater() {
    TAILRACE_CHECK(deflateInit2(&stream_, Z_DEFAULT_COMPRESSION, Z_DEFLATED, kGzipWindowBits,
                                /*memLevel=*/8, Z_DEFAULT_STRATEGY) == Z_OK);
  }
  Deflater(const Deflater&) = delete;
  ~Deflater() { deflateEnd(&stream_); }

  void Deflate(std::string_view value, ByteBuffer& out) {
    deflateReset(&stream_);
    SetInput(stream_, value);
    const auto room = static_cast<int64_t>(deflateBound(&stream_, value.size()));
    stream_.next_out = out.Room(room);
    stream_.avail_out = room;
    TAILRACE_CHECK(deflate(&stream_, Z_FINISH) == Z_STREAM_END);
    out.Advance(room - stream_.avail_out);
  }

 private:
  z_stream stream_{};
};

class GzipDecoder final : public Decoder {
 public:
  GzipDecoder(std::shared_ptr<Decoder> inner, int64_t max_bytes)
      : inner_(std::move(inner)),
        max_bytes_(std::clamp<int64_t>(max_bytes, 0, kMaxDecodedBytes)),
        too_large_(fmt::format("the value inflates to more than the limit of {} bytes. Have its "
                               "producer send smaller records",
                               max_bytes_)) {}

  std::shared_ptr<arrow::Schema> columns() const override { return inner_->columns(); }
  bool grows() const override { return inner_->grows(); }
  bool reads_changes() const override { return inner_->reads_changes(); }

  arrow::Result<Decoded> Decode(const Records& records,
                                const std::shared_ptr<arrow::Schema>& schema,
                                Growth growth) const override {
    Faults faults;
    const Records inflated = InflateSome(records, faults);
    if (inflated.size() < records.size()) {
      return arrow::Status::CapacityError("the records inflate to more than one batch may hold");
    }
    ARROW_ASSIGN_OR_RAISE(Decoded decoded, inner_->Decode(inflated, schema, growth));
    if (!faults.empty() && !decoded.wants_columns) {
      decoded.faults = MergeFaults(faults, decoded.faults);
    }
    return decoded;
  }

  arrow::Result<std::shared_ptr<arrow::Schema>> Propose(
      std::span<const Records> sample,
      const std::shared_ptr<arrow::Schema>& schema) const override {
    // The inner decoder sees as much of the sample at once as memory allows.
    std::shared_ptr<arrow::Schema> proposed = schema;
    std::vector<Records> inflated;
    int64_t bytes = 0;
    for (Records rest : sample) {
      while (!rest.empty()) {
        if (bytes > kMaxDecodedBytes) {
          ARROW_ASSIGN_OR_RAISE(proposed, inner_->Propose(inflated, proposed));
          inflated.clear();
          bytes = 0;
        }
        Faults faults;
        const Records& part = inflated.emplace_back(InflateSome(rest, faults));
        bytes += part.bytes();
        rest = rest.Slice(part.size(), rest.size() - part.size());
      }
    }
    return inner_->Propose(inflated, proposed);
  }

 private:
  /// Inflates records until they fill a batch. A bad one becomes a tombstone, so that the inner
  /// decoder passes over it and indexes stay as they are.
  Records InflateSome(const Records& records, Faults& faults) const {
    if (records.empty()) return records;
    const arrow::BinaryArray& input = *records.columns().values;
    Inflater inflater;
    BytesBuilder values;
    ByteBuffer& bytes = values.bytes();
    for (int64_t record = 0; record < input.length(); ++record) {
      const int64_t start = bytes.size();
      if (start > kMaxDecodedBytes) break;
      if (input.IsNull(record)) {
        values.Append(std::nullopt);
      } else if (const auto reason = inflater.Inflate(input.GetView(record), max_bytes_, bytes)) {
        faults.Add(record, *reason, reason == Reason::kTooLarge ? too_large_ : kNotGzip);
        bytes.Resize(start);
        values.Append(std::nullopt);
      } else {
        values.EndValue();
      }
    }
    Records::Columns columns = records.Slice(0, values.size()).columns();
    columns.values = values.Finish();
    return {records.origin(), std::move(columns)};
  }

  static constexpr std::string_view kNotGzip =
      "the value is not gzip, or is damaged. Remove `compression` unless producers compress each "
      "value themselves: Kafka's own compression needs no setting";

  std::shared_ptr<Decoder> inner_;
  int64_t max_bytes_;
  std::string too_large_;
};

class GzipEncoder final : public Encoder {
 public:
  explicit GzipEncoder(std::shared_ptr<Encoder> inner) : inner_(std::move(inner)) {}

  bool packs_rows() const override { return inner_->packs_rows(); }
  arrow::Status Check(const arrow::Schema& schema) const override { return inner_->Check(schema); }

  arrow::Result<Encoded> Encode(const Outgoing& outgoing) const override {
    ARROW_ASSIGN_OR_RAISE(Encoded encoded, inner_->Encode(outgoing));
    Deflater deflater;
    BytesBuilder values;
    for (int64_t index = 0; index < encoded.values->length(); ++index) {
      if (encoded.values->IsNull(index)) {
        values.Append(std::nullopt);
      } else {
        deflater.Deflate(encoded.values->GetView(index), values.bytes());
        ARROW_RETURN_NOT_OK(CheckRoom(values));
        values.EndValue();
      }
    }
    encoded.values = values.Finish();
    return encoded;
  }

 private:
  std::shared_ptr<Encoder> inner_;
};

}  // namespace

std::shared_ptr<Decoder> MakeGzipDecoder(std::shared_ptr<Decoder> inner, int64_t max_bytes) {
  return std::make_shared<GzipDecoder>(std::move(inner), max_bytes);
}

std::shared_ptr<Encoder> MakeGzipEncoder(std::shared_ptr<Encoder> inner) {
  return std::make_shared<GzipEncoder>(std::move(inner));
}

}  // namespace tailrace
