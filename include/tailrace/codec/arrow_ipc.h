#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/codec/codec.h"

namespace tailrace {

/// What one value may hold. Past either limit it is a bad record.
struct ArrowLimits {
  /// Once decompressed, and with dictionaries and runs written out. At most `kMaxDecodedBytes`.
  int64_t max_bytes = 64 << 20;
  int64_t max_rows = 1 << 20;
};

struct ArrowDecoderOptions {
  /// The columns, under the names that records use. With `infer`, only those whose type is pinned.
  arrow::FieldVector columns;
  /// Adds and widens columns as records need. Otherwise other columns are ignored and counted.
  bool infer = true;
  /// Inference stops at this many columns. A record that needs more is bad.
  int max_columns = 1000;
  ArrowLimits limits;
};

/// Decodes values that are Arrow IPC streams, of any number of batches, by the rules in
/// docs/formats.md. A failure is a configuration fault.
arrow::Result<std::shared_ptr<Decoder>> MakeArrowDecoder(ArrowDecoderOptions options = {});

enum class ArrowCompression : uint8_t { kNone, kLz4, kZstd };

struct ArrowEncoderOptions {
  /// No value is larger. The default leaves room for a key and headers under Kafka's 1 MiB.
  int64_t max_value_bytes = 921'600;
  ArrowCompression compression = ArrowCompression::kNone;
};

/// Packs runs of rows into Arrow IPC streams. A row that does not fit on its own is bad.
std::shared_ptr<Encoder> MakeArrowEncoder(ArrowEncoderOptions options = {});

/// A stream of one batch.
arrow::Result<std::string> SerializeBatch(const arrow::RecordBatch& batch,
                                          ArrowCompression compression = ArrowCompression::kNone);

/// All the rows of a stream, validated, in the stream's own schema. A stream with no batch is an
/// error. The result does not point into `value`.
arrow::Result<std::shared_ptr<arrow::RecordBatch>> DeserializeBatch(std::string_view value,
                                                                    const ArrowLimits& limits = {});

}  // namespace tailrace
