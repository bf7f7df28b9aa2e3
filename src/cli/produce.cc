#include <fmt/format.h>

#include "base/text.h"
#include "cli/briefly.h"
#include "cli/console.h"
#include "cli/signals.h"
#include "cli/verbs.h"
#include "pipeline/line_reader.h"
#include "tailrace/base/log.h"
#include "tailrace/kafka/producer.h"

namespace tailrace::cli {
namespace {

/// Takes a topic's records from lines, and knows how far it has come.
class Sender {
 public:
  Sender(const ProduceArguments& arguments, LineEncoder& encoder, Cluster& cluster,
         Producer& producer)
      : arguments_(arguments), encoder_(encoder), cluster_(cluster), producer_(producer) {}

  /// Finds the size limit, which an existing topic may have changed.
  arrow::Status Describe() {
    ARROW_ASSIGN_OR_RAISE(const auto topics, cluster_.DescribeTopics({arguments_.topic}));
    topic_exists_ = !topics.empty();
    const int32_t partitions = topic_exists_ ? topics.begin()->second.partitions : 0;
    if (topic_exists_ && arguments_.partitions > 0 && partitions != arguments_.partitions) {
      return ConfigFault(fmt::format("topic {} exists already, with {}. Remove --partitions",
                                     Quoted(arguments_.topic), Count(partitions, "partition")));
    }
    ARROW_ASSIGN_OR_RAISE(const TopicRules rules,
                          topic_exists_ ? cluster_.RulesOf(arguments_.topic) : TopicRules());
    return producer_.FitTopic(rules.max_message_bytes).Value(&max_record_bytes_);
  }

  /// Only looks for bad lines.
  arrow::Status Rehearse(LineReader& reader, const std::stop_token& stop) {
    return ForEachBatch(reader, stop, [](auto&&...) { return arrow::Status::OK(); });
  }

  arrow::Status Send(LineReader& reader, const std::stop_token& stop) {
    if (!topic_exists_ && !stop.stop_requested()) ARROW_RETURN_NOT_OK(CreateTopic());
    arrow::Status status =
        ForEachBatch(reader, stop, [&](const LineEncoder::Output& output, int64_t last_line) {
          offered_ = {last_line, offered_.lines + output.lines,
                      offered_.records + output.records.size(),
                      offered_.bytes + output.records.bytes()};
          ARROW_RETURN_NOT_OK(producer_.Send(output.records));
          return offered_.bytes - sent_.bytes > kMaxUnconfirmedBytes ? Confirm()
                                                                     : arrow::Status::OK();
        });
    // The lines before a bad one are still sent.
    if (status.ok() || FailureOf(status) == Failure::kConfig) ARROW_RETURN_NOT_OK(Confirm());
    return status;
  }

  /// For a run that ended early.
  std::string WhatWasSent() const {
    std::string text;
    if (sent_.last_line > 0) {
      text = fmt::format("Everything up to line {} was sent ({}). ", sent_.last_line,
                         Count(sent_.records, "record"));
    }
    if (offered_.last_line > sent_.last_line) {
      text += fmt::format("Lines {} to {} may or may not have arrived. ", sent_.last_line + 1,
                          offered_.last_line);
    }
    return text + (text.empty() ? "Nothing was sent" : "Nothing after that was sent");
  }

  arrow::Status Report(bool json) const {
    if (json) {
      return PrintJson(fmt::format(R"({{"topic":{},"lines":{},"records":{}}})",
                                   JsonString(arguments_.topic), sent_.lines, sent_.records));
    }
    return Print(fmt::format(
        "Sent {} to topic {}{}\n", Count(sent_.records, "record"), Quoted(arguments_.topic),
        sent_.lines == sent_.records ? "" : ", holding " + Count(sent_.lines, "row")));
  }

 private:
  /// Bounds both memory and the lines whose fate a failure leaves unknown.
  static constexpr int64_t kMaxUnconfirmedBytes = 16 << 20;

  struct Progress {
    int64_t last_line = 0;
    int64_t lines = 0;
    int64_t records = 0;
    int64_t bytes = 0;
  };

  arrow::Status CreateTopic() {
    return RetryBriefly([&] {
      ARROW_RETURN_NOT_OK(cluster_.CreateTopic(arguments_.topic, arguments_.partitions, {}));
      ARROW_RETURN_NOT_OK(Describe());
      return topic_exists_ ? arrow::Status::OK() : Retryable("the new topic is not ready yet");
    });
  }

  arrow::Status Confirm() {
    ARROW_RETURN_NOT_OK(RetryBriefly([&] { return producer_.Flush(); }));
    sent_ = offered_;
    return arrow::Status::OK();
  }

  template <typename Take>
  arrow::Status ForEachBatch(LineReader& reader, const std::stop_token& stop, Take take) {
    while (true) {
      ARROW_ASSIGN_OR_RAISE(const Records lines,
                            reader.Next({arguments_.topic, kAnyPartition}, stop));
      if (lines.empty()) return arrow::Status::OK();
      ARROW_ASSIGN_OR_RAISE(const auto output, encoder_.Encode(lines, max_record_bytes_));
      if (output.lines > 0) ARROW_RETURN_NOT_OK(take(output, lines[output.lines - 1].offset));
      if (output.bad_line) {
        return ConfigFault(fmt::format("{} line {}: {}", Printable(reader.name()),
                                       output.bad_line->number, output.bad_line->why));
      }
    }
  }

  const ProduceArguments& arguments_;
  LineEncoder& encoder_;
  Cluster& cluster_;
  Producer& producer_;
  bool topic_exists_ = false;
  int64_t max_record_bytes_ = 0;
  Progress offered_;
  Progress sent_;
};

}  // namespace

arrow::Status Produce(const ProduceArguments& arguments, bool json) {
  ARROW_RETURN_NOT_OK(CheckTopicName(arguments.topic));
  ARROW_ASSIGN_OR_RAISE(const auto registry, RegistryFor(arguments.kafka));
  // A file registers one schema, for all of its lines, and only if none is bad.
  ARROW_ASSIGN_OR_RAISE(const auto rehearsal, RegistryFor(arguments.kafka, /*dry_run=*/true));
  ARROW_ASSIGN_OR_RAISE(LineEncoder encoder, RetryBriefly([&] {
                          return LineEncoder::Make(arguments.encoding, arguments.topic, rehearsal);
                        }));
  ARROW_ASSIGN_OR_RAISE(auto reader, LineReader::Open(arguments.file, kJsonMaxBytes));
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(arguments.kafka));
  ARROW_ASSIGN_OR_RAISE(const auto producer, MakeProducer(arguments.kafka));
  Sender sender(arguments, encoder, *cluster, *producer);
  const StopOnSignal stop;
  const arrow::Status status = [&]() -> arrow::Status {
    ARROW_RETURN_NOT_OK(RetryBriefly([&] { return sender.Describe(); }));
    if (reader->is_regular_file()) {
      // So that a file can be mended and sent again without repeating its first lines.
      ARROW_RETURN_NOT_OK(sender.Rehearse(*reader, stop.token()));
      ARROW_ASSIGN_OR_RAISE(reader, LineReader::Open(arguments.file, kJsonMaxBytes));
    }
    ARROW_RETURN_NOT_OK(encoder.UseRegistry(registry));
    return sender.Send(*reader, stop.token());
  }();
  if (!status.ok()) return status.WithMessage(status.message(), ". ", sender.WhatWasSent());
  if (!reader->at_end()) Log(LogLevel::kWarning, "stopped by a signal. " + sender.WhatWasSent());
  return sender.Report(json);
}

}  // namespace tailrace::cli
