#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/records.h"

namespace tailrace {

/// The five nullable columns that follow the payload in every batch an operator sees.
inline constexpr std::string_view kKeyColumn = "__key";              ///< binary
inline constexpr std::string_view kTimestampColumn = "__timestamp";  ///< int64, epoch ms
inline constexpr std::string_view kPartitionColumn = "__partition";  ///< int32
inline constexpr std::string_view kOffsetColumn = "__offset";        ///< int64
inline constexpr std::string_view kHeadersColumn = "__headers";      ///< binary: `EncodeHeaders`

/// Hidden int64 columns, which follow those where something downstream needs them. They count as
/// metadata, so operators pass them on, but no sink stores them.
inline constexpr std::string_view kEventTimeColumn = "__event_time";  ///< Epoch µs; null if bad.
inline constexpr std::string_view kWatermarkColumn = "__watermark";   ///< Opaque.
inline constexpr std::string_view kChangeColumn = "__change";         ///< Opaque.

/// The JSON column that holds what a source rescued.
inline constexpr std::string_view kRescuedColumn = "_rescued";

/// The metadata columns, in order.
const arrow::FieldVector& MetadataFields();
/// The hidden ones, in order.
const arrow::FieldVector& HiddenFields();
inline const std::shared_ptr<arrow::Field>& EventTimeField() { return HiddenFields()[0]; }
/// True for both kinds.
bool IsMetadataColumn(std::string_view name);
bool IsHiddenColumn(std::string_view name);

/// The column for a payload field. A name that clashes with one of ours, in any letter case, gains
/// the prefix `__payload_`; so does one that looks escaped already, which keeps this reversible.
std::string PayloadColumn(std::string_view field_name);
/// The inverse of `PayloadColumn`.
std::string_view PayloadName(std::string_view column_name);
/// Renames by `PayloadColumn`, and tags a renamed field with `krabka.payload.name`.
std::shared_ptr<arrow::Field> EscapeField(const std::shared_ptr<arrow::Field>& field);

/// Appends the metadata columns. Row i came from record `record_of_row[i]`.
arrow::Result<std::shared_ptr<arrow::RecordBatch>> WithMetadata(
    const arrow::RecordBatch& payload, const Records& records,
    std::span<const int32_t> record_of_row);
std::shared_ptr<arrow::Schema> WithMetadata(const arrow::Schema& payload);

/// Drops the metadata columns.
std::shared_ptr<arrow::RecordBatch> WithoutMetadata(const arrow::RecordBatch& batch);
std::shared_ptr<arrow::Schema> WithoutMetadata(const arrow::Schema& schema);

/// Gives escaped columns their own names back. For batches without metadata.
std::shared_ptr<arrow::RecordBatch> WithPayloadNames(const arrow::RecordBatch& payload);

}  // namespace tailrace
