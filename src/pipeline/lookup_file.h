#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/records.h"

namespace tailrace {

/// A look-up table lives in memory, so a larger file is refused.
inline constexpr int64_t kLookupFileMaxBytes = 1 << 30;

/// A CSV or JSON file's rows as JSON objects, which the JSON decoder can type without loss.
struct TextRows {
  /// Their offsets say where they are in the file.
  std::vector<Records> records;
  /// What the offsets count: "line" or "row".
  std::string unit;
  /// A CSV file's column names.
  std::vector<std::string> header;
};

/// `columns` are those that the rows will be decoded into, or null if they are to be inferred.
arrow::Result<TextRows> ReadCsvFile(const std::string& path, const arrow::Schema* columns);
/// One array of objects, or objects one after another.
arrow::Result<TextRows> ReadJsonFile(const std::string& path);
arrow::Result<std::shared_ptr<arrow::Table>> ReadParquetFile(const std::string& path);

}  // namespace tailrace
