#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tailrace {

/// Makes users' text safe for a log or terminal: control characters and invalid UTF-8 are escaped.
std::string Printable(std::string_view text);

/// A user's name or value for a message: printable, in double quotes, and cut if very long.
std::string Quoted(std::string_view text);

/// Folds ASCII letters only, as DuckDB does when it compares names.
std::string Lower(std::string_view text);

/// The candidate that `text` is most likely a misspelling of, if any is close.
std::optional<std::string> Nearest(std::string_view text, std::span<const std::string> candidates);

/// ` Did you mean "x"?`, or "" if no candidate is close.
std::string DidYouMean(std::string_view text, std::span<const std::string> candidates);

/// Appends `text`, which must be valid UTF-8, as a JSON string with its quotes.
void AppendJsonString(std::string_view text, std::string& out);

bool IsUtf8(std::string_view bytes);

/// A random UUID, hyphenated.
std::string NewUuid();

}  // namespace tailrace
