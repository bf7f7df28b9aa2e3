#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "tailrace/kafka/cluster.h"
#include "tailrace/record/records.h"
#include "tailrace/record/rejects.h"

namespace tailrace {

/// The header that has the version of a pipeline's own dead letters, and that version.
inline constexpr std::string_view kLetterFormatHeader = "tailrace.format";
inline constexpr int kLetterFormat = 1;

/// What `Producer::FitTopic` limits.
inline int64_t SizeOf(const RecordView& record) {
  return std::ssize(record.key.value_or("")) + std::ssize(record.value.value_or("")) +
         std::ssize(record.headers);
}

/// What a dead letter's headers can say, as text.
struct LetterFacts {
  std::string_view topic;
  std::string_view partition;
  std::string_view offset;
  std::string_view node;
  std::string_view reason;
  std::string_view detail;
};

/// Returns the headers to add, which must stay valid until the next call.
using LetterContext = std::function<std::vector<Header>(const LetterFacts&)>;

/// Those in docs/guarantees.md.
std::vector<Header> OwnContext(const LetterFacts& facts);

/// The rejects as records for `topic`, by its `rules`.
arrow::Result<Records> DeadLetters(const Rejects& rejects, const std::string& topic,
                                   const TopicRules& rules,
                                   const LetterContext& context_of = OwnContext);

}  // namespace tailrace
