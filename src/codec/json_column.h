#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include <arrow/type_fwd.h>

#include "codec/column_writer.h"
#include "codec/json_scalars.h"
#include "codec/spelling_index.h"
#include "tailrace/codec/json_decoder.h"

namespace tailrace {

struct JsonColumn;

/// A field that an object may have.
struct JsonMember {
  JsonColumn* column = nullptr;
  /// The last object that had it.
  int64_t seen_in = -1;
  /// Without a column: how often it was passed over, the last record that asked for one, its name.
  int64_t ignored = 0;
  int64_t wanted_in = -1;
  std::string name;
};

/// Where the values at one place in the records go. The record itself is the outermost.
struct JsonColumn {
  enum class Shape : uint8_t { kScalar, kJson, kStruct, kList, kMap };

  /// The record's column, whose type is a struct. `writer` must be for its type.
  JsonColumn(std::shared_ptr<arrow::Field> record, ColumnWriter& writer,
             const JsonDecoderOptions& options);
  JsonColumn(const JsonColumn& parent, int index, const JsonDecoderOptions& options);

  ColumnWriter& writer() const { return store.writer(); }

  /// Why a value was not stored here, and the remedy.
  const std::string& Explain(Misfit misfit);

  std::shared_ptr<arrow::Field> field;
  /// Its type was given, not inferred.
  bool pinned;
  ScalarStore store;
  Shape shape;
  bool is_item = false;
  /// As the records have it: `lines[].tax`.
  std::string name;
  std::vector<int> path;
  std::vector<std::unique_ptr<JsonColumn>> children;

  struct Members {
    SpellingIndex<JsonMember> by_spelling;
    std::unordered_map<std::string, JsonMember> by_lower_name;
    /// Those that are `not null` or have a default.
    std::vector<JsonMember*> watched;
  };
  /// For a struct.
  std::unique_ptr<Members> members;
  /// Marks the rows that lacked a column with a default.
  std::unique_ptr<ColumnWriter> absent;
  int64_t nulled = 0;

 private:
  void AddChildren(const JsonDecoderOptions& options);

  std::array<std::string, kMisfits> explanations_;
};

}  // namespace tailrace
