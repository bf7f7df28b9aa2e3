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
  Sender(const ProduceArguments& arguments, LineEncoder& encoder, Cluster& cluster)
      : arguments_(arguments), encoder_(encoder), cluster_(cluster) {}

  /// Only looks for bad lines.
  arrow::Status Rehearse(LineReader& reader, const std::stop_token& stop) {
    return ForEachBatch(reader, stop, [](auto&&...) { return arrow::Status::OK(); });
  }

  arrow::Status Send(LineReader& reader, const std::stop_token& stop) {
    return ForEachBatch(reader, stop, [&](const LineEncoder::Output& output, int64_t last_line) {
      if (!producer_) ARROW_RETURN_NOT_OK(Connect());
      offered_line_ = last_line;
      ARROW_RETURN_NOT_OK(RetryBriefly([&] { return producer_->Send(output.records); }));
      ARROW_RETURN_NOT_OK(RetryBriefly([&] { return producer_->Flush(); }));
      sent_line_ = last_line;
      lines_ += output.lines;
      records_ += output.records.size();
      return arrow::Status::OK();
    });
  }

  /// For a run that ended early.
  std::string WhatWasSent() const {
    std::string text;
    if (sent_line_ > 0) {
      text = fmt::format("Everything up to line {} was sent ({}). ", sent_line_,
                         Count(records_, "record"));
    }
    if (offered_line_ > sent_line_) {
      text += fmt::format("Lines {} to {} may or may not have arrived. ", sent_line_ + 1,
                          offered_line_);
    }
    return text + (text.empty() ? "Nothing was sent" : "Nothing after that was sent");
  }

  arrow::Status Report(bool json) const {
    if (json) {
      return PrintJson(fmt::format(R"({{"topic":{},"lines":{},"records":{}}})",
                                   JsonString(arguments_.topic), lines_, records_));
    }
    return Print(fmt::format("Sent {} to topic {}{}\n", Count(records_, "record"),
                             Quoted(arguments_.topic),
                             lines_ == records_ ? "" : ", holding " + Count(lines_, "row")));
  }

  /// Finds the size limit, which an existing topic may have raised.
  arrow::Status Describe() {
    ARROW_ASSIGN_OR_RAISE(const auto topics, cluster_.DescribeTopics({arguments_.topic}));
    topic_exists_ = !topics.empty();
    if (!topic_exists_) return arrow::Status::OK();
    return cluster_.MaxRecordBytes(arguments_.topic).Value(&max_record_bytes_);
  }

 private:
  static constexpr int64_t kKafkaDefaultMaxBytes = 1'048'588;

  arrow::Status Connect() {
    if (!topic_exists_) {
      ARROW_RETURN_NOT_OK(RetryBriefly(
          [&] { return cluster_.CreateTopic(arguments_.topic, arguments_.partitions, {}); }));
    }
    return MakeProducer(arguments_.kafka).Value(&producer_);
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
  std::unique_ptr<Producer> producer_;
  bool topic_exists_ = false;
  int64_t max_record_bytes_ = kKafkaDefaultMaxBytes;
  int64_t offered_line_ = 0;
  int64_t sent_line_ = 0;
  int64_t lines_ = 0;
  int64_t records_ = 0;
};

}  // namespace

arrow::Status Produce(const ProduceArguments& arguments, bool json) {
  ARROW_RETURN_NOT_OK(CheckTopicName(arguments.topic));
  ARROW_ASSIGN_OR_RAISE(LineEncoder encoder, LineEncoder::Make(arguments.encoding));
  ARROW_ASSIGN_OR_RAISE(auto reader, LineReader::Open(arguments.file, kJsonMaxBytes));
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(arguments.kafka));
  Sender sender(arguments, encoder, *cluster);
  const StopOnSignal stop;
  const arrow::Status status = [&]() -> arrow::Status {
    ARROW_RETURN_NOT_OK(RetryBriefly([&] { return sender.Describe(); }));
    if (reader->is_regular_file()) {
      // So that a file can be mended and sent again without repeating its first lines.
      ARROW_RETURN_NOT_OK(sender.Rehearse(*reader, stop.token()));
      ARROW_ASSIGN_OR_RAISE(reader, LineReader::Open(arguments.file, kJsonMaxBytes));
    }
    return sender.Send(*reader, stop.token());
  }();
  if (!status.ok()) return status.WithMessage(status.message(), ". ", sender.WhatWasSent());
  if (!reader->at_end()) Log(LogLevel::kWarning, "stopped by a signal. " + sender.WhatWasSent());
  return sender.Report(json);
}

}  // namespace tailrace::cli
