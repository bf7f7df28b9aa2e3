#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/codec/codec.h"
#include "tailrace/codec/json_decoder.h"
#include "tailrace/registry/registry.h"

namespace tailrace {

// Records that have a schema, in a registry or at hand. docs/registry.md has the rules. A failure
// to make a codec is a configuration fault.

enum class Envelope : uint8_t {
  kNone,
  kConnect,   ///< Kafka Connect's `{"schema": ..., "payload": ...}`.
  kDebezium,  ///< A change event. As JSON, it may be inside Connect's envelope.
};

struct SchemaDecoderOptions {
  /// Avro or Protobuf. For JSON, see `MakeJsonSchemaDecoder`.
  SchemaFormat format = SchemaFormat::kAvro;
  /// The reader's schema, which fixes the columns. Without it they follow the writers' schemas.
  std::optional<SchemaText> schema;
  /// Of `schema`, for Protobuf. Empty means the first.
  std::string message;
  /// Null for bare bodies, which `schema` wrote.
  std::shared_ptr<Registry> registry;
  Part part = Part::kValue;
  /// The only columns, whatever the schemas hold; or, with `pins`, those whose type is pinned.
  arrow::FieldVector columns;
  bool pins = false;
  int max_columns = 1000;
  OnMismatch on_mismatch = OnMismatch::kReject;
  /// For fields that `columns` leaves out; with `pins`, only within pinned structs.
  OnUnknownField on_unknown_field = OnUnknownField::kIgnore;
  /// Not Connect's, which is for JSON.
  Envelope envelope = Envelope::kNone;
};

/// `Decode` fails as retryable while a writer's schema has not come from the registry.
arrow::Result<std::shared_ptr<Decoder>> MakeSchemaDecoder(SchemaDecoderOptions options);

struct JsonSchemaDecoderOptions {
  /// Inferred columns start from each record's schema.
  JsonDecoderOptions json;
  /// A JSON Schema that declares the columns, if `json` does not.
  std::optional<SchemaText> schema;
  /// With a registry, records may be framed.
  std::shared_ptr<Registry> registry;
  Envelope envelope = Envelope::kNone;
};

arrow::Result<std::shared_ptr<Decoder>> MakeJsonSchemaDecoder(JsonSchemaDecoderOptions options);

/// How an encoder comes by its schema's id.
enum class Registration : uint8_t {
  kAutoRegister,
  kLookupOnly,
  kUseLatest,  ///< Writes with the subject's latest schema, as it is when first needed.
};

/// Where and how a record names its schema.
enum class Framing : uint8_t { kId, kGuid, kIdHeader, kGuidHeader, kNone };

struct SchemaEncoderOptions {
  SchemaFormat format = SchemaFormat::kAvro;
  /// Without it, one is derived from the columns.
  std::optional<SchemaText> schema;
  /// The Protobuf message to write, or the name of a derived schema.
  std::string message;
  /// Null for bare bodies.
  std::shared_ptr<Registry> registry;
  /// A key is canonical, and is written with the first version of its subject.
  Part part = Part::kValue;
  /// `{topic}` and `{record}` stand for the topic and the schema's full name. Empty means
  /// `{topic}-value` or `{topic}-key`.
  std::string subject;
  Registration registration = Registration::kAutoRegister;
  Framing framing = Framing::kId;
};

/// Asks the registry when it first meets a topic and a set of columns, so encoding a batch of no
/// rows prewarms it. `Check` never asks.
class SchemaEncoder : public Encoder {
 public:
  /// What the `FrameHeader` of these rows' records must hold. Empty if they need none. A topic sink
  /// adds it by itself.
  virtual arrow::Result<std::string> HeaderFor(const Outgoing& outgoing) const = 0;
};

arrow::Result<std::shared_ptr<SchemaEncoder>> MakeSchemaEncoder(SchemaEncoderOptions options);

/// The columns of a schema in any of the three formats.
arrow::Result<arrow::FieldVector> ColumnsOfSchema(SchemaFormat format, const SchemaText& schema,
                                                  const std::string& message = "");

}  // namespace tailrace
