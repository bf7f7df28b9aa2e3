#include <algorithm>

#include <arrow/table.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/briefly.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/display.h"
#include "cli/verbs.h"
#include "pipeline/codecs.h"
#include "pipeline/declarations.h"
#include "tailrace/pipeline/inspect.h"
#include "topology/test_records.h"

namespace tailrace::cli {
namespace {

/// The preview, both for people and as the members of a JSON object.
class Report {
 public:
  arrow::Status AddTable(const std::string& name, const arrow::Table& table) {
    ARROW_ASSIGN_OR_RAISE(const std::vector<Shown> rows, ShowTable(table));
    Grid grid;
    std::vector<std::string> items;
    for (const Shown& row : rows) {
      AddToGrid(row, nullptr, 0, {}, grid);
      items.push_back(RowJson(row, nullptr, 0));
    }
    const std::string columns = fmt::to_string(fmt::join(Declarations(*table.schema()), ", "));
    text_ += fmt::format("Table {}: {}\n({})\n{}\n", Quoted(name), Count(table.num_rows(), "row"),
                         Printable(columns), grid.TakePage());
    tables_.push_back(fmt::format("{}:[{}]", JsonString(name), fmt::join(items, ",")));
    return arrow::Status::OK();
  }

  arrow::Status AddTopic(const SinkSpec& sink, const std::vector<TestRecord>& outputs,
                         const std::shared_ptr<Registry>& registry) {
    RecordsBuilder builder;
    for (const TestRecord& record : outputs) builder.Append(ViewOf(record, kNoOffset));
    const Records records = builder.Finish({sink.topic, kAnyPartition});
    Grid grid;
    std::vector<std::string> items;
    const auto add = [&](const RecordView& record, const Shown& row) {
      AddToGrid(row, &record, kAnyPartition, {{"__key", BytesCell(record.key)}}, grid);
      items.push_back(EnvelopeJson(row, record, kAnyPartition));
      return arrow::Status::OK();
    };
    ARROW_RETURN_NOT_OK(ShowRecords(records, ReaderOf(sink, registry.get()), registry, add));
    text_ += fmt::format("Topic {}: {}\n{}\n", Quoted(sink.topic), Count(records.size(), "record"),
                         grid.TakePage());
    topics_.push_back(fmt::format("{}:[{}]", JsonString(sink.topic), fmt::join(items, ",")));
    return arrow::Status::OK();
  }

  void AddRejects(const std::vector<TestReject>& rejects) {
    Grid grid;
    for (const TestReject& reject : rejects) {
      const Shown shown{.kind = Shown::Kind::kBad,
                        .reason = std::string(ReasonName(reject.reason)),
                        .detail = reject.detail};
      grid.AddRow({{"node", reject.node},
                   {"topic", reject.origin.topic},
                   {"partition", fmt::to_string(reject.origin.partition)},
                   {"offset", fmt::to_string(reject.offset)},
                   {"reason", shown.reason},
                   {"value", BytesCell(reject.record.value)},
                   {"detail", shown.detail}});
      const std::string envelope =
          EnvelopeJson(shown, ViewOf(reject.record, reject.offset), reject.origin.partition);
      rejects_.push_back(fmt::format(R"({{"node":{},"topic":{},{})", JsonString(reject.node),
                                     JsonString(reject.origin.topic), envelope.substr(1)));
    }
    text_ += fmt::format("Rejects: {}\n{}", Count(std::ssize(rejects), "record"), grid.TakePage());
  }

  void AddNoTables() { text_ += "Tables: no rows\n\n"; }

  const std::string& text() const { return text_; }
  std::string json() const {
    return fmt::format(R"({{"tables":{{{}}},"topics":{{{}}},"rejects":[{}]}})",
                       fmt::join(tables_, ","), fmt::join(topics_, ","), fmt::join(rejects_, ","));
  }

 private:
  std::string text_;
  std::vector<std::string> tables_;
  std::vector<std::string> topics_;
  std::vector<std::string> rejects_;
};

arrow::Result<PreviewOptions> OptionsOf(const PreviewArguments& arguments) {
  PreviewOptions options{.records = arguments.limit};
  for (const std::string& input : arguments.inputs) {
    const size_t equals = input.find('=');
    if (equals == std::string::npos ||
        !options.inputs.emplace(input.substr(0, equals), input.substr(equals + 1)).second) {
      return ConfigFault(fmt::format(
          "--input {}: write SOURCE=FILE, once for each source, as in orders=orders.jsonl",
          Quoted(input)));
    }
  }
  return options;
}

}  // namespace

arrow::Status Preview(const FileArguments& file, const PreviewArguments& arguments, bool json) {
  ARROW_ASSIGN_OR_RAISE(const PreviewOptions options, OptionsOf(arguments));
  ARROW_ASSIGN_OR_RAISE(const PipelineDraft draft, ReadDraft(file));
  ARROW_ASSIGN_OR_RAISE(const PreviewResult result,
                        RetryBriefly([&] { return PreviewPipeline(draft, options); }));
  Report report;
  for (const auto& [name, table] : result.tables) {
    ARROW_RETURN_NOT_OK(report.AddTable(name, *table));
  }
  if (result.tables.empty() && StagesOf(draft.spec).front().to_lake) report.AddNoTables();
  for (const auto& [topic, records] : result.topics) {
    ARROW_RETURN_NOT_OK(report.AddTopic(
        *std::ranges::find(draft.spec.sinks, topic, &SinkSpec::topic), records, result.registry));
  }
  report.AddRejects(result.rejects);
  return json ? PrintJson(report.json()) : Print(report.text());
}

}  // namespace tailrace::cli
