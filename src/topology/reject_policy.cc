#include "topology/reject_policy.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.h"
#include "codec/likely_format.h"
#include "record/bad_record.h"
#include "tailrace/base/log.h"
#include "topology/graph.h"

namespace tailrace {
namespace {

constexpr int kRejectsLoggedPerReason = 3;
constexpr size_t kMaxFieldsLogged = 20;

std::string Explain(const Topology::Entry& node, const Records& input, const Faults& faults,
                    const Faults::Fault& fault) {
  return fmt::format("{} offset {}: {}: {} ({})", input.origin().ToString(),
                     input[fault.index].offset, Describe(node), faults.detail(fault),
                     ReasonName(fault.reason));
}

RejectSample SampleOfReject(const Rejects& rejects, const Faults::Fault& fault) {
  constexpr size_t kMaxBytes = 1000;
  const RecordView record = rejects.input[fault.index];
  const std::string_view value = record.value.value_or("");
  // Before it is cut, or the start of a secret could be left.
  const auto head = [](std::string_view bytes) {
    return Redact(bytes.substr(0, 8 * kMaxBytes)).substr(0, kMaxBytes);
  };
  return {.node = rejects.node,
          .topic = rejects.input.origin().topic,
          .partition = rejects.input.origin().partition,
          .offset = record.offset,
          .reason = std::string(ReasonName(fault.reason)),
          .detail = head(rejects.faults.detail(fault)),
          .key = head(record.key.value_or("")),
          .value = head(value),
          .value_bytes = std::ssize(value)};
}

}  // namespace

void RejectPolicy::LogOnce(const Topology::Entry& source, const std::string& field,
                           std::string_view what) {
  if (logs_ && fields_logged_.size() < kMaxFieldsLogged &&
      fields_logged_.emplace(source.name, field).second) {
    Log(LogLevel::kInfo, fmt::format("{}: field {} {}", Describe(source), Quoted(field), what));
  }
}

arrow::Status RejectPolicy::Watch(const Topology::Entry& source, const Records& input,
                                  const Decoded& decoded) {
  for (const auto& [field, count] : decoded.ignored_fields) {
    LogOnce(source, field, "is not among the declared columns, and is ignored");
  }
  for (const auto& [field, count] : decoded.nulled_values) {
    LogOnce(source, field, "has values that do not fit its column, which become null");
  }
  if (max_bad_in_a_row_ == 0) return arrow::Status::OK();
  int64_t& in_partition = streaks_[{source.name, input.origin()}];
  int64_t& in_topic = streaks_[{source.name, {input.origin().topic, kAnyPartition}}];
  int64_t next = 0;
  for (const auto& fault : decoded.faults) {
    if (fault.reason != Reason::kMalformed && fault.reason != Reason::kNotAnObject) continue;
    if (fault.index != next) in_partition = in_topic = 0;
    next = fault.index + 1;
    if (std::max(++in_partition, ++in_topic) < max_bad_in_a_row_) continue;
    return arrow::Status::Invalid(fmt::format(
        "{}. That makes {} records in a row that cannot be decoded, so the run stops, and nothing "
        "since the last commit is kept. They look like {}. To set them all aside instead, set "
        "max_bad_in_a_row = 0",
        Explain(source, input, decoded.faults, fault), max_bad_in_a_row_,
        LikelyFormat(input[fault.index])));
  }
  if (next != input.size()) in_partition = in_topic = 0;
  return arrow::Status::OK();
}

arrow::Status RejectPolicy::Apply(const Source& source, const Topology::Entry& node,
                                  const Rejects& rejects, Outputs& outputs, Tally& tally) {
  const BadRecordPolicy policy =
      node.on_bad_record.value_or(source.on_bad_record.value_or(fallback_));
  if (policy == BadRecordPolicy::kFail) {
    return StoppedBy(
        rejects.input, *rejects.faults.begin(),
        Explain(node, rejects.input, rejects.faults, *rejects.faults.begin()) +
            ". Nothing since the last commit is kept. To set such records aside and continue, set "
            "on_bad_record = \"dead_letter\"");
  }
  std::map<Reason, int64_t> counts;
  Tally samples;
  for (const auto& fault : rejects.faults) {
    const int64_t offset = rejects.input.columns().offsets->Value(fault.index);
    if (offset != kNoOffset) offsets_.push_back(offset);
    if (++counts[fault.reason] > kRejectsLoggedPerReason) continue;
    samples.reject_samples.push_back(SampleOfReject(rejects, fault));
    if (!logs_) continue;
    int& logged = rejects_logged_[{node.name, fault.reason}];
    if (logged == kRejectsLoggedPerReason) continue;
    Log(LogLevel::kWarning,
        fmt::format("{} {}{}", policy == BadRecordPolicy::kSkip ? "skipping" : "setting aside",
                    Explain(node, rejects.input, rejects.faults, fault),
                    ++logged == kRejectsLoggedPerReason ? ". More like it are only counted" : ""));
  }
  for (const auto& [reason, count] : counts) {
    tally.rejected_by_reason[std::string(ReasonName(reason))] += count;
    tally.rejected_by_node[{Describe(node), std::string(ReasonName(reason))}] += count;
  }
  tally += samples;
  tally.rejected += rejects.faults.size();
  if (policy == BadRecordPolicy::kSkip) return arrow::Status::OK();
  tally.dead_letters += rejects.faults.size();
  return outputs.Reject(rejects);
}

}  // namespace tailrace
