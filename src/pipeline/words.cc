#include "pipeline/words.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "base/time_text.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

constexpr int64_t kDayMs = 86'400'000;
constexpr std::string_view kGroupPrefix = "group:";
constexpr std::pair<std::string_view, int64_t> kUnitsMs[] = {
    {"d", kDayMs}, {"h", 3'600'000}, {"m", 60'000}, {"s", 1000}, {"ms", 1}};

std::optional<int64_t> ParseTimeMs(std::string_view text) {
  if (const auto days = ParseDate(text)) return *days * kDayMs;
  const auto time = ParseTimestamp(text);
  if (!time) return std::nullopt;
  // Rounded up, since a record of the millisecond before is not at or after the time.
  return time->seconds * 1000 + (time->nanos + 999'999) / 1'000'000;
}

}  // namespace

std::vector<std::string> WordsFor(Format) {
  return {"json", "arrow", "text", "bytes", "avro", "protobuf"};
}
std::vector<std::string> WordsFor(KeyFormat) { return {"text", "json", "avro", "protobuf"}; }
std::vector<std::string> WordsFor(Envelope) { return {"none", "connect", "debezium"}; }
std::vector<std::string> WordsFor(OnAbsent) { return {"null", "keep"}; }
std::vector<std::string> WordsFor(Framing) {
  return {"id", "guid", "id_header", "guid_header", "none"};
}
std::vector<std::string> WordsFor(Registration) {
  return {"auto_register", "lookup_only", "use_latest"};
}
std::vector<std::string> WordsFor(Compression) { return {"none", "gzip"}; }
std::vector<std::string> WordsFor(Nested) { return {"native", "json"}; }
std::vector<std::string> WordsFor(Delivery) { return {"exactly_once", "at_least_once"}; }
std::vector<std::string> WordsFor(OnBadRecord) { return {"dead_letter", "skip", "fail", "rescue"}; }
std::vector<std::string> WordsFor(BadRecordPolicy) { return {"dead_letter", "skip", "fail"}; }
std::vector<std::string> WordsFor(OnMismatch) { return {"reject", "rescue", "null"}; }
std::vector<std::string> WordsFor(OnUnknownField) { return {"ignore", "rescue", "reject"}; }
std::vector<std::string> WordsFor(arrow::TimeUnit::type) { return {"s", "ms", "us", "ns"}; }

arrow::Result<int> FindWord(std::string_view text, const std::vector<std::string>& words) {
  const std::string word = Lower(text);
  if (const auto found = std::ranges::find(words, word); found != words.end()) {
    return static_cast<int>(found - words.begin());
  }
  return ConfigFault(fmt::format("{} is not a choice here.{} Use one of: {}", Quoted(text),
                                 DidYouMean(text, words), fmt::join(words, ", ")));
}

arrow::Status Parse(std::string_view text, Start& start) {
  const std::string word = Lower(text);
  const auto time_ms = ParseTimeMs(text);
  if (word == "earliest") {
    start = {Start::Kind::kEarliest};
  } else if (word == "latest") {
    start = {Start::Kind::kLatest};
  } else if (word.starts_with(kGroupPrefix) && word != kGroupPrefix) {
    start = {.kind = Start::Kind::kGroup, .group = std::string(text.substr(kGroupPrefix.size()))};
  } else if (time_ms && *time_ms >= 0) {
    start = {.kind = Start::Kind::kTime, .time_ms = *time_ms};
  } else {
    return ConfigFault(fmt::format(
        "{} is not a place in a topic. Use earliest, latest, group:NAME, or a time since 1970 "
        "such as 2026-01-31T09:00:00Z",
        Quoted(text)));
  }
  return arrow::Status::OK();
}

std::string Spell(const Start& start) {
  if (start.kind == Start::Kind::kEarliest) return "earliest";
  if (start.kind == Start::Kind::kLatest) return "latest";
  if (start.kind == Start::Kind::kGroup) return fmt::format("{}{}", kGroupPrefix, start.group);
  return fmt::format("{:%FT%T}Z", std::chrono::sys_time(std::chrono::milliseconds(start.time_ms)));
}

arrow::Status Parse(std::string_view text, std::chrono::milliseconds& duration) {
  uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  std::string unit = Lower({end, text.end()});
  std::erase(unit, ' ');
  for (const auto& [name, unit_ms] : kUnitsMs) {
    if (error == std::errc() && unit == name) {
      duration = std::chrono::milliseconds(count * unit_ms);
      return arrow::Status::OK();
    }
  }
  return ConfigFault(
      fmt::format("{} is not a duration. Write a whole number and ms, s, m, h or d, as in \"10s\"",
                  Quoted(text)));
}

std::string Spell(std::chrono::milliseconds duration) {
  const auto& [name, unit_ms] = *std::ranges::find_if(
      kUnitsMs, [&](const auto& unit) { return duration.count() % unit.second == 0; });
  return fmt::format("{}{}", duration.count() / unit_ms, name);
}

arrow::Status ParseSize(const std::string& text, int64_t& bytes) {
  constexpr int64_t kLeastBytes = 64 << 20;
  const std::map<std::string, double> units = {
      {"", 1},         {"b", 1},        {"kb", 1e3},    {"mb", 1e6},    {"gb", 1e9},
      {"tb", 1e12},    {"k", 0x1p10},   {"m", 0x1p20},  {"g", 0x1p30},  {"t", 0x1p40},
      {"ki", 0x1p10},  {"mi", 0x1p20},  {"gi", 0x1p30}, {"ti", 0x1p40}, {"kib", 0x1p10},
      {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  double count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  std::string unit = Lower(end);
  std::erase(unit, ' ');
  const double size = error == std::errc() && units.contains(unit) ? count * units.at(unit) : 0;
  if (size >= kLeastBytes && size < 0x1p62) {
    bytes = static_cast<int64_t>(size);
    return arrow::Status::OK();
  }
  return ConfigFault(Quoted(text) +
                     " is not a size of 64MiB or more. Write it as in 512MiB or 2GB");
}

arrow::Status CheckBrokers(std::string_view brokers) {
  constexpr std::string_view kProtocols[] = {"plaintext", "ssl", "sasl_plaintext", "sasl_ssl"};
  if (brokers.contains('@')) {
    return ConfigFault("an address cannot hold a user. Set sasl.username and sasl.password");
  }
  const std::string list = ReplaceAll(Lower(brokers), " ", ",");
  for (const auto entry : std::views::split(list, ',')) {
    std::string_view address(entry);
    const size_t scheme_end = address.find("://");
    if (scheme_end != std::string_view::npos &&
        std::ranges::contains(kProtocols, address.substr(0, scheme_end))) {
      address.remove_prefix(scheme_end + 3);
    }
    const size_t colon = address.ends_with(']') ? std::string_view::npos : address.rfind(':');
    const std::string_view digits =
        colon == std::string_view::npos ? "9092" : address.substr(colon + 1);
    uint16_t port = 0;
    const bool is_number = std::from_chars(digits.begin(), digits.end(), port).ptr == digits.end();
    if (!is_number || port == 0 || address.find_first_of("/;") != std::string_view::npos) {
      return ConfigFault(fmt::format(
          "{} is not a broker's address. Write host:port, with a port up to 65535, and put commas "
          "between several",
          Quoted(std::string_view(entry))));
    }
  }
  return arrow::Status::OK();
}

}  // namespace tailrace
