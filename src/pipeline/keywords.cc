#include "pipeline/keywords.h"

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

/// Checks a source or a sink as part of the least pipeline that could have it.
arrow::Status CheckAlone(const KafkaSpec& kafka, SourceSpec source, SinkSpec sink) {
  sink.from = source.name = sink.name = "alone";
  Problems found;
  CheckSpec({.name = NewUuid(), .kafka = kafka, .sources = {source}, .sinks = {sink}}, found);
  Problems problems;
  problems.set_from_keywords();
  for (const auto& problem : found.all()) {
    const ptrdiff_t section = problem.key.size() > 2 && problem.key[0] != "kafka" ? 2 : 1;
    problems.Add({problem.key.begin() + section, problem.key.end()}, problem.message);
  }
  return problems.ToStatus();
}

}  // namespace

arrow::Result<ScanSpec> ParseScanKeywords(std::string_view text) {
  ARROW_ASSIGN_OR_RAISE(ScanSpec scan, ParseKeywords<ScanSpec>(text));
  SourceSpec source = scan;
  if (!DeclaresAll(source.columns)) {
    source.columns.clear();
    source.on_unknown_field.reset();
  }
  ARROW_RETURN_NOT_OK(CheckAlone(scan, source, {.topic = "unused"}));
  if (scan.topics.size() > 1) return ConfigFault("topic: give one. A stream has one topic");
  if (scan.on_bad_record == OnBadRecord::kDeadLetter) {
    return ConfigFault(
        "on_bad_record: a read has nowhere to put dead letters. Use one of: fail, skip, rescue");
  }
  if (scan.envelope == Envelope::kDebezium) {
    return ConfigFault(
        "envelope: a stream of rows cannot show Debezium's deletes. Leave this out to read whole "
        "events, or mirror the topic to a table");
  }
  if (scan.follow && (scan.end.offset || scan.end.place || !scan.end.offsets.empty())) {
    return ConfigFault("end: a read that follows its topic has no end. Remove one of the two");
  }
  return scan;
}

arrow::Result<SendSpec> ParseSendKeywords(std::string_view text) {
  ARROW_ASSIGN_OR_RAISE(SendSpec send, ParseKeywords<SendSpec>(text));
  ARROW_RETURN_NOT_OK(CheckAlone(send, {.topics = {"unused"}}, send));
  if (send.partitions && (send.partitions < 1 || send.partitions > INT32_MAX)) {
    return ConfigFault("partitions: this is how many a new topic gets. Give 1 or more");
  }
  return send;
}

}  // namespace tailrace
