#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tailrace {

// Looking into JSON without giving its values types, so that none changes.

struct UntypedValue {
  enum class Kind : uint8_t { kNull, kString, kOther };

  Kind kind = Kind::kNull;
  /// A string's characters, or anything else as it was written.
  std::string text;
};

struct UntypedField {
  std::string name;
  UntypedValue value;
};

/// Why `text` is not one JSON value, or nothing if it is.
std::optional<std::string> WhyNotJson(std::string_view text);

/// The fields of valid JSON, in order. Anything but an object is one field, named `value`.
std::vector<UntypedField> FieldsOf(std::string_view json);

}  // namespace tailrace
