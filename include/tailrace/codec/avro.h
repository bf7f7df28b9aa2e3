#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/registry/schema_text.h"

namespace tailrace {

template <typename Row>
class RowBridge;

/// A longer body is a bad record.
inline constexpr int64_t kAvroMaxBytes = 32 << 20;
/// So is one whose list items, map entries and JSON text would take more memory than this.
inline constexpr int64_t kAvroMaxExpandedBytes = 64 << 20;
/// And one in which a recursive type nests records, arrays and maps more deeply.
inline constexpr int kAvroMaxDepth = 128;
/// A schema is refused past these, with each use of a named type written out.
inline constexpr int kAvroMaxSchemaDepth = 64;
inline constexpr int kAvroMaxSchemaFields = 10'000;

// The rules are in docs/avro.md. A failure to make any of these is a configuration fault.

/// A record's fields, or the one column `value` for any other type.
arrow::Result<std::shared_ptr<arrow::Schema>> ColumnsFromAvroSchema(const SchemaText& schema);

/// The text of a record, `name`, that holds rows of `columns`.
arrow::Result<std::string> AvroSchemaFromColumns(const arrow::Schema& columns,
                                                 std::string_view name);

/// A bridge whose rows are values of `schema` in Avro's binary encoding, for use with a serde that
/// has framing of its own. See tailrace/codec/row_codec.h.
arrow::Result<std::shared_ptr<const RowBridge<std::string>>> MakeAvroBridge(
    const SchemaText& schema);

}  // namespace tailrace
