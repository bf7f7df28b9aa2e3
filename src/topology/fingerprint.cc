#include "topology/fingerprint.h"

#include <algorithm>
#include <cctype>

#include <arrow/c/abi.h>
#include <arrow/c/bridge.h>
#include <arrow/extension_type.h>
#include <arrow/type.h>
#include <fmt/format.h>

#include "tailrace/base/status.h"

namespace tailrace {

std::string TypeMark(const arrow::DataType& type) {
  if (const auto* extension = dynamic_cast<const arrow::ExtensionType*>(&type)) {
    return fmt::format("{}<{}>", extension->extension_name(), TypeMark(*extension->storage_type()));
  }
  if (const auto* coded = dynamic_cast<const arrow::DictionaryType*>(&type)) {
    return fmt::format("{}<{}>", TypeMark(*coded->index_type()), TypeMark(*coded->value_type()));
  }
  ArrowSchema exported{};
  TAILRACE_CHECK(arrow::ExportType(type, &exported).ok());
  std::string mark = exported.format;
  exported.release(&exported);
  for (const auto& field : type.fields()) {
    mark += fmt::format("({} {}{})", field->name(), TypeMark(*field->type()),
                        field->nullable() ? "" : " not null");
  }
  return mark;
}

std::string WithoutKeywordQuotes(std::string_view text) {
  const auto is_plain = [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_'; };
  std::string plain;
  for (;;) {
    const size_t open = text.find_first_of("'\"");
    const size_t close = open == text.npos ? open : text.find(text[open], open + 1);
    if (close == text.npos) return plain.append(text);
    const std::string_view inside = text.substr(open + 1, close - open - 1);
    if (text[open] == '"' && std::ranges::all_of(inside, is_plain)) {
      plain.append(text.substr(0, open)).append(inside);
    } else {
      plain.append(text.substr(0, close + 1));
    }
    text.remove_prefix(close + 1);
  }
}

}  // namespace tailrace
