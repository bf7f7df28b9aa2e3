#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "codec/column_writer.h"
#include "tailrace/codec/codec.h"
#include "tailrace/registry/schema_text.h"

namespace tailrace {

/// A compiled plan for the bodies of one writer schema. Immutable, so threads share one.
class BodyReader {
 public:
  virtual ~BodyReader() = default;

  /// Reads each good body into the next row of `columns`, from row 0. A bad one leaves nothing
  /// behind, and is a fault under its index in `bodies`.
  ///
  /// `columns` is a new struct of the reading schema's `columns()`, with a row reserved for each
  /// body; its own validity is ignored. `ByteBuffer::kSlackBytes` may be read past any body. Fails
  /// only as `kMaxDecodedBytes` says.
  virtual arrow::Status Read(std::span<const std::string_view> bodies, ColumnWriter& columns,
                             Faults& faults) const = 0;
};

/// A compiled plan for rows of one Arrow schema. Immutable, so threads share one.
class BodyWriter {
 public:
  virtual ~BodyWriter() = default;

  /// One value for each good row: `prefix`, then the body.
  virtual arrow::Result<Encoded> Write(const arrow::RecordBatch& rows,
                                       std::string_view prefix) const = 0;
};

enum class Spelling : uint8_t {
  kAny,
  kCanonical,  ///< Equal values give equal bytes.
};

/// A parsed Avro schema or Protobuf message. Immutable. Its plans may outlive it.
class WireSchema {
 public:
  virtual ~WireSchema() = default;

  /// The full name of the record or message. Empty if it has none.
  virtual std::string name() const = 0;

  /// Under the schema's own names, in types that `ColumnWriter` builds. JSON text is
  /// `arrow::extension::json()`. What is not a record is the one column `value`.
  virtual const arrow::FieldVector& columns() const = 0;

  /// Protobuf's message indexes, as a frame holds them before they are encoded. Else empty.
  virtual std::vector<int32_t> message_path() const { return {}; }

  /// Reads what `writer` wrote, which is of the same format and may be this schema, into this
  /// schema's columns. A failure says why no such record can be read, and rejects each of them.
  virtual arrow::Result<std::shared_ptr<const BodyReader>> Reader(
      const WireSchema& writer) const = 0;

  /// Writes rows of `rows`, whose types are plain (see `PlainType`), finding columns by name. A
  /// configuration fault names a column that is missing or that could never fit.
  virtual arrow::Result<std::shared_ptr<const BodyWriter>> Writer(const arrow::Schema& rows,
                                                                  Spelling spelling) const = 0;
};

/// A failure says what is wrong with the schema, and where.
arrow::Result<std::shared_ptr<const WireSchema>> ParseAvroSchema(const SchemaText& schema);

/// The message with the full or unqualified `name`; else the one at `path`; else the first.
struct MessageChoice {
  std::string name;
  std::vector<int32_t> path;
};
arrow::Result<std::shared_ptr<const WireSchema>> ParseProtobufSchema(const SchemaText& schema,
                                                                     const MessageChoice& message);

/// The paths that `.proto` text imports directly, apart from the bundled files.
arrow::Result<std::vector<std::string>> ProtobufImports(std::string_view text);

/// The text of a schema whose first record or message, `name`, holds rows of `rows` without loss.
/// Their types are plain. A configuration fault names a column that the format cannot hold.
arrow::Result<std::string> DeriveAvroSchema(const arrow::Schema& rows, std::string_view name);
arrow::Result<std::string> DeriveProtobufSchema(const arrow::Schema& rows, std::string_view name);

}  // namespace tailrace
