// Times a codec alone, and prints the CPU seconds that PASSES over the records took.
//
// Usage: tailrace_bench_decode decode|encode|encode-json avro|protobuf SCHEMA RECORDS PASSES OUTPUT
//
// RECORDS holds values that are framed with the id 1, each after its size as four little-endian
// bytes. OUTPUT gets an untimed pass as an Arrow stream: the rows, or one column of encoded values.

#include <cstring>
#include <ctime>
#include <iostream>
#include <string>
#include <vector>

#include <arrow/buffer.h>
#include <arrow/io/file.h>
#include <arrow/ipc/writer.h>
#include <arrow/record_batch.h>

#include <tailrace/codec/json_encoder.h>
#include <tailrace/codec/schema_codec.h>

namespace {

using namespace tailrace;
using Batch = std::shared_ptr<arrow::RecordBatch>;

constexpr int64_t kBatchRows = 8192;

arrow::Result<std::string> ReadFile(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const auto file, arrow::io::ReadableFile::Open(path));
  ARROW_ASSIGN_OR_RAISE(const int64_t size, file->GetSize());
  ARROW_ASSIGN_OR_RAISE(const auto bytes, file->Read(size));
  return bytes->ToString();
}

std::vector<Records> Split(std::string_view bytes) {
  std::vector<Records> batches;
  RecordsBuilder records;
  while (!bytes.empty()) {
    uint32_t size = 0;
    std::memcpy(&size, bytes.data(), sizeof(size));
    records.Append({.value = bytes.substr(sizeof(size), size), .offset = records.size()});
    bytes = bytes.substr(sizeof(size) + size);
    if (records.size() == kBatchRows || bytes.empty()) batches.push_back(records.Finish({"in", 0}));
  }
  return batches;
}

arrow::Status Run(const std::vector<std::string>& args) {
  if (args.size() != 6) return arrow::Status::Invalid("wrong number of arguments");
  const SchemaFormat format = args[1] == "avro" ? SchemaFormat::kAvro : SchemaFormat::kProtobuf;
  ARROW_ASSIGN_OR_RAISE(const std::string text, ReadFile(args[2]));
  ARROW_ASSIGN_OR_RAISE(const auto input, ReadFile(args[3]).Map(Split));

  ARROW_ASSIGN_OR_RAISE(const auto registry, Registry::Make({}));
  registry->Seed({.number = 1, .format = format, .schema = {text}}, "out-value");
  ARROW_ASSIGN_OR_RAISE(const auto decoder,
                        MakeSchemaDecoder({.format = format, .registry = registry}));
  ARROW_ASSIGN_OR_RAISE(const auto columns, decoder->Propose(input, decoder->columns()));
  const auto decode = [&](size_t batch) -> arrow::Result<Batch> {
    ARROW_ASSIGN_OR_RAISE(Decoded decoded, decoder->Decode(input[batch], columns, Growth::kAsk));
    if (decoded.wants_columns || !decoded.faults.empty())
      return arrow::Status::Invalid("bad input");
    return decoded.rows;
  };

  std::shared_ptr<Encoder> encoder;
  if (args[0] == "encode") {
    ARROW_ASSIGN_OR_RAISE(encoder, MakeSchemaEncoder({.format = format,
                                                      .registry = registry,
                                                      .registration = Registration::kUseLatest}));
  } else if (args[0] == "encode-json") {
    encoder = MakeJsonEncoder();
  }
  std::vector<Batch> rows(encoder ? input.size() : 0);
  for (size_t batch = 0; batch < rows.size(); ++batch) {
    ARROW_ASSIGN_OR_RAISE(rows[batch], decode(batch));
  }
  const auto work = [&](size_t batch) -> arrow::Result<Batch> {
    if (!encoder) return decode(batch);
    ARROW_ASSIGN_OR_RAISE(Encoded encoded, encoder->Encode({.topic = "out", .rows = rows[batch]}));
    return arrow::RecordBatch::Make(arrow::schema({arrow::field("value", arrow::binary())}),
                                    encoded.values->length(), {encoded.values});
  };

  ARROW_ASSIGN_OR_RAISE(const auto file, arrow::io::FileOutputStream::Open(args[5]));
  ARROW_ASSIGN_OR_RAISE(const Batch first, work(0));
  ARROW_ASSIGN_OR_RAISE(const auto writer, arrow::ipc::MakeStreamWriter(file, first->schema()));
  for (size_t batch = 0; batch < input.size(); ++batch) {
    ARROW_ASSIGN_OR_RAISE(const Batch result, work(batch));
    ARROW_RETURN_NOT_OK(writer->WriteRecordBatch(*result));
  }
  ARROW_RETURN_NOT_OK(writer->Close());

  const std::clock_t started = std::clock();
  for (int pass = std::stoi(args[4]); pass > 0; --pass) {
    for (size_t batch = 0; batch < input.size(); ++batch) ARROW_RETURN_NOT_OK(work(batch));
  }
  std::cout << static_cast<double>(std::clock() - started) / CLOCKS_PER_SEC << '\n';
  return arrow::Status::OK();
}

}  // namespace

int main(int argc, char** argv) {
  const arrow::Status status = Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
