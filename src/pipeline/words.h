#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <arrow/status.h>

#include "base/replace.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace {

// Settings as users spell them, in files and in flags. `Parse` ignores letter case and fails with a
// configuration fault that lists the choices; `Spell` is its inverse.

/// An enumeration's words, in the order of its values.
std::vector<std::string> WordsFor(Format);
std::vector<std::string> WordsFor(KeyFormat);
std::vector<std::string> WordsFor(Compression);
std::vector<std::string> WordsFor(Envelope);
std::vector<std::string> WordsFor(Framing);
std::vector<std::string> WordsFor(Registration);
std::vector<std::string> WordsFor(Nested);
std::vector<std::string> WordsFor(Delivery);
std::vector<std::string> WordsFor(OnBadRecord);
std::vector<std::string> WordsFor(BadRecordPolicy);
std::vector<std::string> WordsFor(OnAbsent);
std::vector<std::string> WordsFor(OnMismatch);
std::vector<std::string> WordsFor(OnUnknownField);
std::vector<std::string> WordsFor(arrow::TimeUnit::type);

arrow::Result<int> FindWord(std::string_view text, const std::vector<std::string>& words);

template <typename Enum>
  requires std::is_enum_v<Enum>
arrow::Status Parse(std::string_view text, Enum& value) {
  ARROW_ASSIGN_OR_RAISE(const int index, FindWord(text, WordsFor(Enum{})));
  value = static_cast<Enum>(index);
  return arrow::Status::OK();
}

template <typename Enum>
  requires std::is_enum_v<Enum>
std::string Spell(Enum value) {
  return WordsFor(value)[static_cast<size_t>(value)];
}

/// `earliest`, `latest`, `group:NAME`, a date, or an RFC 3339 time, in UTC if it has no zone.
arrow::Status Parse(std::string_view text, Start& start);
std::string Spell(const Start& start);

/// A whole number and a unit: `ms`, `s`, `m`, `h` or `d`.
arrow::Status Parse(std::string_view text, std::chrono::milliseconds& duration);
std::string Spell(std::chrono::milliseconds duration);

/// A memory limit, such as `512MiB`.
arrow::Status ParseSize(const std::string& text, int64_t& bytes);

/// A configuration fault unless `brokers` is a list of `host:port`. librdkafka would pass over a
/// bad entry in silence, and wrap a port that is too large.
arrow::Status CheckBrokers(std::string_view brokers);

}  // namespace tailrace
