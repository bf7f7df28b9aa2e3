#include "runtime/dead_letters.h"

#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

constexpr size_t kMaxDetailBytes = 1000;
/// More than the header that numbers a part takes.
constexpr int64_t kPartHeaderBytes = 64;

/// Appends `record` in parts, each with `context` and a header that says which it is.
bool AppendParts(const RecordView& record, std::vector<Header> context, int64_t max_bytes,
                 RecordsBuilder& letters) {
  const int64_t room = max_bytes - std::ssize(EncodeHeaders(context)) - kPartHeaderBytes;
  if (room <= 0) return false;
  context.emplace_back();
  const std::pair<std::string_view, std::optional<std::string_view>> pieces[] = {
      {"key", record.key}, {"value", record.value}, {"headers", record.headers}};
  for (const auto& [name, bytes] : pieces) {
    if (!bytes) continue;
    const int64_t parts = std::max<int64_t>(1, (std::ssize(*bytes) + room - 1) / room);
    for (int64_t part = 0; part < parts; ++part) {
      const std::string place = fmt::format("{} {}/{}", name, part + 1, parts);
      context.back() = {"tailrace.part", place};
      const std::string headers = EncodeHeaders(context);
      letters.Append({std::nullopt, bytes->substr(part * room, room), record.timestamp_ms,
                      record.offset, headers});
    }
  }
  return true;
}

}  // namespace

std::vector<Header> OwnContext(const LetterFacts& facts) {
  return {{"krabka.error.class", facts.reason},   {"krabka.error.message", facts.detail},
          {"krabka.source.topic", facts.topic},   {"krabka.source.partition", facts.partition},
          {"krabka.source.offset", facts.offset}, {"tailrace.node", facts.node}};
}

arrow::Result<Records> DeadLetters(const Rejects& rejects, const std::string& topic,
                                   const TopicRules& rules, const LetterContext& context_of) {
  const int64_t max_bytes = rules.max_message_bytes;
  const int64_t now_ms = SystemClock().WallUs() / 1000;
  const TopicPartition& origin = rejects.input.origin();
  const std::string partition = std::to_string(origin.partition);
  RecordsBuilder letters;
  std::vector<Header> headers;
  std::string encoded;
  for (const auto& fault : rejects.faults) {
    RecordView record = rejects.input[fault.index];
    const std::string offset = std::to_string(record.offset);
    const std::string detail = Printable(rejects.faults.detail(fault).substr(0, kMaxDetailBytes));
    std::vector<Header> context = context_of(
        {origin.topic, partition, offset, rejects.node, ReasonName(fault.reason), detail});
    const std::string timestamp = std::to_string(record.timestamp_ms);
    if (!rules.TakesTime(record.timestamp_ms, now_ms)) {
      context.emplace_back("tailrace.timestamp", timestamp);
      record.timestamp_ms = kNoTimestamp;
    }
    TAILRACE_CHECK(DecodeHeaders(record.headers, headers));
    headers.append_range(context);
    EncodeHeaders(headers, encoded);
    RecordView letter = record;
    letter.headers = encoded;
    if (SizeOf(letter) <= max_bytes) {
      letters.Append(letter);
    } else if (!AppendParts(record, context, max_bytes, letters)) {
      return arrow::Status::Invalid("topic ", Quoted(topic), " takes records too small to say why ",
                                    "one was set aside. Raise its max.message.bytes");
    }
  }
  // One partition keeps parts in order.
  return letters.Finish({topic, 0});
}

}  // namespace tailrace
