#include "base/text.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include <arrow/util/utf8.h>
#include <fmt/format.h>
#include <uuid/uuid.h>

#include "base/substitute.h"

namespace tailrace {
namespace {

/// The length of the printable character at the start of `text`, or 0.
size_t PrintableLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  const size_t length = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
  if (!IsUtf8(text.substr(0, length))) return 0;
  const bool c1_control = lead == 0xc2 && static_cast<unsigned char>(text[1]) < 0xa0;
  // U+2028 to U+202E and U+2066 to U+2069 break the line, or turn the text around.
  const std::string_view whole = text.substr(0, length);
  const bool reorders = (whole >= "\xe2\x80\xa8" && whole <= "\xe2\x80\xae") ||
                        (whole >= "\xe2\x81\xa6" && whole <= "\xe2\x81\xa9");
  return c1_control || reorders ? 0 : length;
}

size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::ranges::iota(row, 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t replaced = diagonal + (letter == to[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t length = PrintableLength(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else if (text[0] == '\n') {
      result += "\\n";
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kMaxBytes = 300;
  return fmt::format("\"{}{}\"", Printable(text.substr(0, kMaxBytes)),
                     text.size() > kMaxBytes ? "..." : "");
}

std::string Lower(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return result;
}

std::optional<std::string> Nearest(std::string_view text, std::span<const std::string> candidates) {
  const std::string folded = Lower(text.substr(0, 300));
  std::optional<std::string> nearest;
  size_t limit = std::max<size_t>(2, folded.size() / 3) + 1;
  for (const std::string& candidate : candidates) {
    const size_t distance = EditDistance(folded, Lower(candidate));
    if (distance < limit) {
      limit = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

std::string DidYouMean(std::string_view text, std::span<const std::string> candidates) {
  const auto nearest = Nearest(text, candidates);
  return nearest ? fmt::format(" Did you mean {}?", Quoted(*nearest)) : "";
}

void AppendJsonString(std::string_view text, std::string& out) {
  constexpr std::string_view kShort = "\"\\\b\f\n\r\t";
  out += '"';
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) >= 0x20 && letter != '"' && letter != '\\') {
      out += letter;
    } else if (const size_t at = kShort.find(letter); at != std::string_view::npos) {
      out += {'\\', "\"\\bfnrt"[at]};
    } else {
      out += fmt::format("\\u{:04x}", static_cast<int>(letter));
    }
  }
  out += '"';
}

bool IsUtf8(std::string_view bytes) {
  arrow::util::InitializeUTF8();
  return arrow::util::ValidateUTF8(bytes);
}

std::string NewUuid() {
  uuid_t bytes;
  if (auto* seeded = substitute<std::mt19937_64>) {
    std::ranges::generate(bytes, std::ref(*seeded));
  } else {
    uuid_generate_random(bytes);
  }
  char text[UUID_STR_LEN];
  uuid_unparse_lower(bytes, text);
  return text;
}

}  // namespace tailrace
