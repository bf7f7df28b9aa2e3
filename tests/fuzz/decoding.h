#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "fuzz/targets.h"
#include "tailrace/codec/codec.h"
#include "tailrace/registry/registry.h"

// What the targets ask of every decoder.

namespace tailrace::fuzz {

using Batch = std::shared_ptr<arrow::RecordBatch>;

/// Each record's key is `key`.
Records RecordsOf(const Strings& values, std::optional<std::string_view> key = std::nullopt);

enum class RowsPerRecord : uint8_t { kOne, kAny };

/// Decodes as a stage does, and requires that the rows are valid, that no record is both good and
/// bad (or with `kOne`, neither), and that each fares the same alone as among the others.
Decoded DecodeChecked(const Decoder& decoder, const Records& records,
                      RowsPerRecord rows_per_record = RowsPerRecord::kOne);

/// With every NaN equal.
bool SameRows(const arrow::RecordBatch& left, const arrow::RecordBatch& right);

/// One column for each line that declares one.
arrow::FieldVector ColumnsOf(std::string_view declarations);

/// Knows `schemas` by the ids from 1, and asks nobody.
std::shared_ptr<Registry> RegistryOf(const std::vector<RegisteredSchema>& schemas);

/// An Arrow IPC stream for each of several layouts.
Strings SampleStreams();

/// What nlohmann_json makes of some text: a discarded value if it is not JSON, and nothing if it
/// cannot tell, as a number is past a double's range.
std::optional<nlohmann::json> ReferenceJson(std::string_view text);

}  // namespace tailrace::fuzz
