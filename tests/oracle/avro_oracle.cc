// Does to Avro values what tests/e2e/test_avro_oracle.py then asks fastavro to do.
//
// Each argument is a folder with writer.avsc, reader.avsc and bodies.arrows, a column of values.
// It gains rows.arrows, and again.arrows with those rows encoded by the reader's schema and by
// derived.avsc. If the schemas do not resolve, it gains only refused.txt.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>

#include <arrow/array/array_binary.h>
#include <arrow/record_batch.h>

#include "codec/wire_schema.h"
#include "record/bytes_builder.h"
#include "tailrace/codec/arrow_ipc.h"

namespace tailrace {
namespace {

using Path = std::filesystem::path;

std::string Load(const Path& file) {
  return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
}

arrow::Status Save(const arrow::RecordBatch& batch, const Path& file) {
  ARROW_ASSIGN_OR_RAISE(const auto stream, SerializeBatch(batch));
  std::ofstream(file) << stream;
  return arrow::Status::OK();
}

arrow::Result<std::shared_ptr<arrow::Array>> Write(const std::string& text,
                                                   const arrow::RecordBatch& rows) {
  ARROW_ASSIGN_OR_RAISE(const auto schema, ParseAvroSchema({text}));
  ARROW_ASSIGN_OR_RAISE(const auto writer, schema->Writer(*rows.schema(), Spelling::kAny));
  ARROW_ASSIGN_OR_RAISE(const Encoded encoded, writer->Write(rows, ""));
  if (encoded.faults.empty()) return encoded.values;
  return arrow::Status::Invalid(encoded.faults.detail(*encoded.faults.begin()));
}

arrow::Status Answer(const Path& folder) {
  ARROW_ASSIGN_OR_RAISE(const auto writer, ParseAvroSchema({Load(folder / "writer.avsc")}));
  ARROW_ASSIGN_OR_RAISE(const auto reader, ParseAvroSchema({Load(folder / "reader.avsc")}));
  const auto plan = reader->Reader(*writer);
  if (!plan.ok()) {
    std::ofstream(folder / "refused.txt") << plan.status().message();
    return arrow::Status::OK();
  }

  ARROW_ASSIGN_OR_RAISE(const auto input, DeserializeBatch(Load(folder / "bodies.arrows")));
  BytesBuilder builder;
  for (const auto body : static_cast<const arrow::BinaryArray&>(*input->column(0))) {
    builder.Append(body);
  }
  const auto padded = builder.Finish();
  std::vector<std::string_view> bodies;
  for (const auto body : *padded) bodies.push_back(*body);

  ColumnWriter columns(arrow::struct_(reader->columns()));
  columns.Reserve(std::ssize(bodies));
  Faults faults;
  ARROW_RETURN_NOT_OK((*plan)->Read(bodies, columns, faults));
  std::ofstream bad(folder / "bad.txt");
  for (const auto& fault : faults) bad << fault.index << '\n';
  const int64_t count = std::ssize(bodies) - faults.size();
  const auto rows = arrow::RecordBatch::Make(arrow::schema(reader->columns()), count,
                                             columns.Finish(count)->child_data);
  ARROW_RETURN_NOT_OK(rows->ValidateFull());
  ARROW_RETURN_NOT_OK(Save(*rows, folder / "rows.arrows"));

  ARROW_ASSIGN_OR_RAISE(const auto same, Write(Load(folder / "reader.avsc"), *rows));
  std::vector<std::pair<std::string, std::shared_ptr<arrow::Array>>> again{{"reader", same}};
  if (const auto text = DeriveAvroSchema(*rows->schema(), "derived"); text.ok()) {
    std::ofstream(folder / "derived.avsc") << *text;
    ARROW_ASSIGN_OR_RAISE(const auto derived, Write(*text, *rows));
    again.emplace_back("derived", derived);
  } else {
    std::ofstream(folder / "underived.txt") << text.status().message();
  }
  arrow::FieldVector fields;
  arrow::ArrayVector values;
  for (const auto& [name, array] : again) {
    fields.push_back(arrow::field(name, arrow::binary()));
    values.push_back(array);
  }
  return Save(*arrow::RecordBatch::Make(arrow::schema(fields), count, values),
              folder / "again.arrows");
}

}  // namespace
}  // namespace tailrace

int main(int argc, char** argv) {
  for (const char* folder : std::span(argv, argc).subspan(1)) {
    if (const arrow::Status status = tailrace::Answer(folder); !status.ok()) {
      std::cerr << folder << ": " << status.message() << '\n';
      return 1;
    }
  }
}
