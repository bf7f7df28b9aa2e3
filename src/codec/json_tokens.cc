#include "codec/json_tokens.h"

#include <algorithm>
#include <memory>
#include <string>

#include <simdjson.h>

#include "codec/json_number.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

constexpr size_t kPadding = simdjson::SIMDJSON_PADDING;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

struct Buffers {
  std::unique_ptr<simdjson::internal::dom_parser_implementation> parser;
  std::string copy;
  std::string unescaped;
};

thread_local Buffers thread_buffers;

}  // namespace

JsonTokens::Cursor JsonTokens::Find(std::string_view record, const uint8_t* readable_end) {
  Buffers& buffers = thread_buffers;
  too_deep_ = false;
  if (record.starts_with(kByteOrderMark)) record.remove_prefix(kByteOrderMark.size());
  if (!buffers.parser || buffers.parser->capacity() < record.size()) [[unlikely]] {
    const auto error = simdjson::get_active_implementation()->create_dom_parser_implementation(
        std::max<size_t>(2 * record.size(), 4096), /*max_depth=*/1, buffers.parser);
    TAILRACE_CHECK(error == simdjson::SUCCESS && "out of memory");
  }
  text_ = record.data();
  if (reinterpret_cast<uintptr_t>(text_) + record.size() + kPadding >
      reinterpret_cast<uintptr_t>(readable_end)) [[unlikely]] {
    text_ = buffers.copy.assign(record).append(kPadding, ' ').data();
  }
  auto& parser = *buffers.parser;
  if (parser.stage1(reinterpret_cast<const uint8_t*>(text_), record.size(),
                    simdjson::stage1_mode::regular) != simdjson::SUCCESS) {
    return nullptr;
  }
  has_escapes_ = record.contains('\\');
  // simdjson puts the record's length there.
  end_ = parser.structural_indexes.get() + parser.n_structural_indexes;
  return parser.structural_indexes.get();
}

JsonTokens::Cursor JsonTokens::Skip(Cursor at, int depth) {
  if (at == end_) return nullptr;
  std::string_view token = Text(at, at + 1);
  if (token[0] != '[' && token[0] != '{') {
    JsonNumber number;
    const bool valid = token[0] == '"'   ? Unquote(token)
                       : token[0] <= '9' ? ScanNumber(token, number)
                                         : IsBoolean(token) || token == "null";
    return valid ? at + 1 : nullptr;
  }
  too_deep_ = depth <= 0;
  if (too_deep_) return nullptr;
  if (token[0] == '[') return Each(at, ']', [&](Cursor item) { return Skip(item, depth - 1); });
  return Each(at, '}', [&](Cursor key) {
    return IsMember(key) && Skip(key, 0) ? Skip(key + 2, depth - 1) : nullptr;
  });
}

std::string_view JsonTokens::Unescape(std::string_view inside) {
  std::string& text = thread_buffers.unescaped;
  if (text.size() < inside.size() + 2 * kPadding) text.resize(2 * (inside.size() + kPadding));
  auto* start = reinterpret_cast<uint8_t*>(text.data());
  const uint8_t* end = thread_buffers.parser->parse_string(
      reinterpret_cast<const uint8_t*>(inside.data()), start, /*allow_replacement=*/false);
  return end ? std::string_view(text.data(), end - start) : std::string_view();
}

bool IsValidJson(std::string_view text, const uint8_t* readable_end) {
  constexpr int kMaxDepth = 1024;
  JsonTokens tokens;
  const auto first = text.starts_with(kByteOrderMark) ? nullptr : tokens.Find(text, readable_end);
  return first && tokens.Skip(first, kMaxDepth) == tokens.end();
}

}  // namespace tailrace
