#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

#include "pipeline/code_view.h"
#include "pipeline/keys.h"
#include "pipeline/topic_scan.h"
#include "pipeline/topic_sender.h"
#include "tailrace/pipeline/pipeline_file.h"

namespace tailrace {

// Settings that a program gives in place of a pipeline file. They come as TOML, and meet the
// file's parser and checks. Each failure is a configuration fault that names the keyword.

struct PipelineKeywords {
  /// As a file, except that the keys of [kafka], [lake] and [state] may stand at the top.
  std::string text;
  /// If not empty, a pipeline file whose settings `text` overrides and whose sections it adds to.
  std::string file;
  /// The `from` and `code` of the views that `text` names.
  std::vector<ViewSpec> views;
};

/// Fails for the faults of single settings. As the pipeline may be incomplete, `CheckSpec` is left
/// to the caller.
arrow::Result<PipelineDraft> ReadKeywords(const PipelineKeywords& keywords);

/// Reads single settings, for the three specs below.
template <typename Spec>
arrow::Result<Spec> ParseKeywords(std::string_view text);

// These also check the settings against each other.
arrow::Result<ScanSpec> ParseScanKeywords(std::string_view text);
arrow::Result<SendSpec> ParseSendKeywords(std::string_view text);

/// Visits the keys of [kafka], and then those of `Part` that are not `left_out`.
template <typename Part>
void ForKafkaKeysAnd(auto&& visit, std::initializer_list<std::string_view> left_out) {
  Keys<KafkaSpec>::ForEach(visit);
  Keys<Part>::ForEach([&](const char* name, auto member) {
    if (!std::ranges::contains(left_out, name)) visit(name, member);
  });
}

template <>
struct Keys<ScanSpec> {
  static void ForEach(auto&& visit) {
    ForKafkaKeysAnd<SourceSpec>(
        visit, {"topics", "topic_pattern", "start", "time", "max_delay", "max_ahead", "idle_after",
                "partitioned_by", "connect", "key_format"});
    visit("start", &RangeSpec::first);
    visit("end", &RangeSpec::end);
    visit("partitions", &RangeSpec::partitions);
    visit("follow", &RangeSpec::follow);
    visit("metadata", &ScanSpec::metadata);
    visit("nested", &ScanSpec::nested);
  }
};

template <>
struct Keys<SendSpec> {
  static void ForEach(auto&& visit) {
    ForKafkaKeysAnd<SinkSpec>(visit, {"from", "table", "metadata", "nested", "partition_by",
                                      "order_by", "on_absent", "delivery"});
    visit("partitions", &SendSpec::partitions);
  }
};

template <>
struct Keys<CodeSpec> {
  static void ForEach(auto&& visit) {
    visit("columns", &CodeSpec::columns);
    visit("unchanged", &CodeSpec::unchanged);
    visit("on_bad_record", &CodeSpec::on_bad_record);
    visit("concurrent", &CodeSpec::concurrent);
    visit("reads", &CodeSpec::reads);
    visit("partition_by", &CodeSpec::partition_by);
    visit("version", &CodeSpec::version);
  }
};

}  // namespace tailrace
