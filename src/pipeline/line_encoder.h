#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/codec/codec.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace {

struct LineEncoderOptions {
  Format format = Format::kJson;
  Compression compression = Compression::kNone;
  /// The fields that make each record's key: as text if there is one, else as a JSON object.
  std::vector<std::string> key;
  /// Where columns are inferred: those whose types are not.
  std::vector<std::string> column_types;
  /// As for a sink. Without `schema`, the subject's latest is used, or else one is derived.
  std::string schema;
  std::string message;
  std::string subject;
};

/// Turns the JSON Lines that `LineReader` gives into records of any format.
class LineEncoder {
 public:
  struct BadLine {
    int64_t number;
    std::string why;
  };

  struct Output {
    /// Made of every line before `bad_line`.
    Records records;
    int64_t lines = 0;
    std::optional<BadLine> bad_line;
  };

  /// With a `registry`, Avro, Protobuf and JSON are framed. A failure is a configuration fault, or
  /// an outage of the registry.
  static arrow::Result<LineEncoder> Make(LineEncoderOptions options, const std::string& topic,
                                         const std::shared_ptr<Registry>& registry);

  /// Changes to another client of the same registry, keeping the columns inferred so far.
  arrow::Status UseRegistry(const std::shared_ptr<Registry>& registry);

  /// A line is bad too if its record takes more than `max_record_bytes`.
  arrow::Result<Output> Encode(const Records& lines, int64_t max_record_bytes);

 private:
  // Each step stops at the first bad line, which it puts in `bad`.
  Records AddKeys(const Records& lines, std::optional<BadLine>& bad) const;
  arrow::Result<Records> Transcode(const Records& lines, std::optional<BadLine>& bad);

  LineEncoderOptions options_;
  SinkSpec sink_;
  /// The columns as a given Protobuf schema has them.
  arrow::FieldVector message_fields_;
  /// Null unless lines go by way of columns.
  std::shared_ptr<Decoder> decoder_;
  std::shared_ptr<Encoder> encoder_;
  std::shared_ptr<arrow::Schema> schema_;
};

}  // namespace tailrace
