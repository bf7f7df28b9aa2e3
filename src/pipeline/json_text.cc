#include "pipeline/json_text.h"

#include <simdjson.h>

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
  thread_local simdjson::dom::parser parser;
  parser.number_as_string(true);  // Or an integer beyond 64 bits would be an error.
  const auto error = parser.parse(text.data(), text.size()).error();
  if (error == simdjson::SUCCESS) return std::nullopt;
  const std::string_view message = simdjson::error_message(error);
  std::string why(message.substr(message.find(": ") + 2));
  if (why.ends_with('.')) why.pop_back();
  return why;
}

std::vector<UntypedField> FieldsOf(std::string_view json) {
  thread_local ondemand::parser parser;
  const bool is_object = json[json.find_first_not_of(kSpace)] == '{';
  const simdjson::padded_string padded(is_object ? std::string(json)
                                                 : "{\"" + std::string(kValueColumn) +
                                                       "\":" + std::string(json) + "}");
  ondemand::document document = parser.iterate(padded);
  std::vector<UntypedField> fields;
  for (auto field : document.get_object()) {
    std::string name(field.unescaped_key().value());
    fields.push_back({std::move(name), ValueOf(field.value())});
  }
  return fields;
}

}  // namespace tailrace
