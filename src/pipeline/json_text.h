#pragma once

#include <cstdint>
#include <optional>
#include <span>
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

/// The fields of valid JSON, in order: all, or those with one of `names`. Anything but an object is
/// one field, named `value`.
std::vector<UntypedField> FieldsOf(std::string_view json, std::span<const std::string> names = {});

/// Whether two names are one, without regard to ASCII case.
bool IsSameName(std::string_view left, std::string_view right);

}  // namespace tailrace
