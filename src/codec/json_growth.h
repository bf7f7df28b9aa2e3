#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <arrow/type_fwd.h>

#include "codec/json_number.h"

// How inferred columns come about and change. While a sample is surveyed, a column that it added
// is a guess, which later records of the sample may still correct.

namespace tailrace {

struct JsonValue {
  enum class Kind : uint8_t { kText, kNumber, kBoolean, kObject, kArray };

  Kind kind;
  /// Unescaped text, or a number as it was written.
  std::string_view text;
};

/// A field that should replace the one at `path`, or be added there if `path` ends in -1.
struct ColumnChange {
  std::vector<int> path;
  std::shared_ptr<arrow::Field> field;
};

/// Whether a table can have a column of this name.
bool CanNameColumn(std::string_view name);

/// Counts the fields of structs too.
int CountColumns(const arrow::FieldVector& fields);

bool IsGuess(const arrow::Field& field);

/// The column for a field's first value. A `nested` guess starts as an empty struct or list.
std::shared_ptr<arrow::Field> Guess(std::string name, JsonValue value, bool nested);

/// What `field` should become to take `value`, which misfits it; or null if nothing would do.
std::shared_ptr<arrow::Field> WidenFor(const arrow::Field& field, JsonValue value, bool is_item,
                                       bool nested);

/// `field`, barred from becoming a double, if `number` is an integer that no double holds and the
/// field is not barred yet. Otherwise null.
std::shared_ptr<arrow::Field> GuardExactness(const arrow::Field& field, const JsonNumber& number);

/// Of several changes to one place, the first is made.
void ApplyChanges(std::span<const ColumnChange> changes, arrow::FieldVector& fields);

/// Ends a survey: guesses become columns, and those that stayed empty become JSON text.
arrow::FieldVector SettleGuesses(arrow::FieldVector fields);

}  // namespace tailrace
