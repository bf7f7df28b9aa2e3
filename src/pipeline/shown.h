#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/pipeline/spec.h"
#include "tailrace/record/records.h"

namespace tailrace {

/// A row, a tombstone or a bad record, ready to be shown to a person or a script.
struct Shown {
  enum class Kind : uint8_t { kRow, kTombstone, kBad };

  Kind kind = Kind::kRow;
  /// For a row: JSON on one line.
  std::string json;
  /// For a bad record: the name of its reason, and the detail.
  std::string reason;
  std::string detail;
};

/// Calls `take` for what each record holds, in order: several rows if it is an Arrow stream. JSON
/// stays as it was written, apart from line breaks. Text is `{"value": ...}`, and so are bytes, in
/// base64. `registry` may be null.
arrow::Status ShowRecords(
    const Records& records, const SourceSpec& source, const std::shared_ptr<Registry>& registry,
    const std::function<arrow::Status(const RecordView&, const Shown&)>& take);

/// Each row as the JSON encoder writes it.
arrow::Result<std::vector<Shown>> ShowRows(const std::shared_ptr<arrow::RecordBatch>& rows);

}  // namespace tailrace
