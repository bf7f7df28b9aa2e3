#include <fmt/format.h>

#include "base/briefly.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/signals.h"
#include "cli/verbs.h"
#include "pipeline/line_reader.h"
#include "pipeline/topic_sender.h"
#include "tailrace/base/log.h"

namespace tailrace::cli {
namespace {

/// Gives `take` each batch of good lines' records and its last line's number, up to a bad line.
template <typename Take>
arrow::Status EncodeEach(LineReader& reader, LineEncoder& encoder, const std::string& topic,
                         const TopicSender& sender, const std::stop_token& stop, Take take) {
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const Records lines, reader.Next({topic, kAnyPartition}, stop));
    if (lines.empty()) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto output, encoder.Encode(lines, sender.max_record_bytes()));
    if (output.lines > 0) ARROW_RETURN_NOT_OK(take(output, lines[output.lines - 1].offset));
    if (output.bad_line) {
      return ConfigFault(fmt::format("{} line {}: {}", Printable(reader.name()),
                                     output.bad_line->number, output.bad_line->why));
    }
  }
}

arrow::Status ReportSent(const std::string& topic, const TopicSender::Progress& sent, bool json) {
  if (json) {
    return PrintJson(fmt::format(R"({{"topic":{},"lines":{},"records":{}}})", JsonString(topic),
                                 sent.items, sent.records));
  }
  return Print(
      fmt::format("Sent {} to topic {}{}\n", Count(sent.records, "record"), Quoted(topic),
                  sent.items == sent.records ? "" : ", holding " + Count(sent.items, "row")));
}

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
  ARROW_ASSIGN_OR_RAISE(TopicSender sender, TopicSender::Open(arguments.kafka, arguments.topic,
                                                              arguments.partitions, "line"));
  const StopOnSignal stop;
  const auto encode_each = [&](auto take) {
    return EncodeEach(*reader, encoder, arguments.topic, sender, stop.token(), take);
  };
  const arrow::Status status = [&]() -> arrow::Status {
    ARROW_RETURN_NOT_OK(sender.Describe());
    if (reader->is_regular_file()) {
      // So that a file can be mended and sent again without repeating its first lines.
      ARROW_RETURN_NOT_OK(encode_each([](auto&&...) { return arrow::Status::OK(); }));
      ARROW_ASSIGN_OR_RAISE(reader, LineReader::Open(arguments.file, kJsonMaxBytes));
    }
    ARROW_RETURN_NOT_OK(encoder.UseRegistry(registry));
    if (!stop.token().stop_requested()) ARROW_RETURN_NOT_OK(sender.CreateIfMissing());
    arrow::Status sent = encode_each([&](const LineEncoder::Output& output, int64_t last_line) {
      return sender.Send(output.records, output.lines, last_line);
    });
    // The lines before a bad one are still sent.
    if (sent.ok() || FailureOf(sent) == Failure::kConfig) ARROW_RETURN_NOT_OK(sender.Confirm());
    return sent;
  }();
  if (!status.ok()) return status.WithMessage(status.message(), ". ", sender.WhatWasSent());
  if (!reader->at_end()) Log(LogLevel::kWarning, "stopped by a signal. " + sender.WhatWasSent());
  return ReportSent(arguments.topic, sender.sent(), json);
}

}  // namespace tailrace::cli
