#include "pipeline/json_text.h"

#include <algorithm>

#include <fmt/format.h>
#include <simdjson.h>

#include "base/text.h"
#include "codec/json_tokens.h"
#include "tailrace/codec/text.h"

namespace tailrace {
namespace {

namespace ondemand = simdjson::ondemand;

constexpr std::string_view kSpace = " \t\r\n";

UntypedValue ValueOf(ondemand::value value) {
  if (value.type() == ondemand::json_type::string) {
    return {UntypedValue::Kind::kString, std::string(value.get_string().value())};
  }
  std::string_view raw = value.raw_json();
  raw = raw.substr(0, raw.find_last_not_of(kSpace) + 1);
  return {raw == "null" ? UntypedValue::Kind::kNull : UntypedValue::Kind::kOther, std::string(raw)};
}

}  // namespace

std::optional<std::string> WhyNotJson(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) return "it starts with a byte order mark";
  if (IsValidJson(text)) return std::nullopt;
  simdjson::dom::parser parser;   // Only to say why.
  parser.number_as_string(true);  // Or an integer beyond 64 bits would be an error.
  const auto error = parser.parse(text.data(), text.size()).error();
  const std::string_view message = simdjson::error_message(error);
  std::string why(message.substr(message.find(": ") + 2));
  if (why.ends_with('.')) why.pop_back();
  return why;
}

bool IsSameName(std::string_view left, std::string_view right) {
  return left.size() == right.size() && (left == right || Lower(left) == Lower(right));
}

std::vector<UntypedField> FieldsOf(std::string_view json, std::span<const std::string> names) {
  thread_local ondemand::parser parser;
  const bool is_object = json[json.find_first_not_of(kSpace)] == '{';
  thread_local std::string object;
  if (is_object) {
    object = json;
  } else {
    object = fmt::format(R"({{"{}":{}}})", kValueColumn, json);
  }
  object.reserve(object.size() + simdjson::SIMDJSON_PADDING);
  ondemand::document document = parser.iterate(object.data(), object.size(), object.capacity());
  std::vector<UntypedField> fields;
  for (auto field : document.get_object()) {
    const std::string_view name = field.unescaped_key();
    const auto is_this = [&](const std::string& wanted) { return IsSameName(name, wanted); };
    if (names.empty() || std::ranges::any_of(names, is_this)) {
      fields.push_back({std::string(name), ValueOf(field.value())});
    }
  }
  return fields;
}

}  // namespace tailrace
