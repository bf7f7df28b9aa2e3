#include <filesystem>
#include <future>

#include <arrow/table.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/briefly.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/demo_events.h"
#include "cli/display.h"
#include "cli/progress.h"
#include "cli/signals.h"
#include "cli/summary.h"
#include "cli/verbs.h"
#include "duck/evaluate.h"
#include "pipeline/declarations.h"
#include "pipeline/line_reader.h"
#include "tailrace/base/log.h"
#include "tailrace/base/waiter.h"
#include "tailrace/kafka/demo_broker.h"
#include "tailrace/kafka/producer.h"
#include "tailrace/pipeline/ingest.h"

namespace tailrace::cli {
namespace {

constexpr const char* kTopic = "events";  // And the table.
constexpr int64_t kEvents = 100'000;
constexpr int64_t kEventsPerBatch = 5000;
constexpr int64_t kRowsShown = 10;
constexpr int64_t kMaxLineBytes = 1 << 20;
/// With one more batch, this stays under what the broker keeps of a partition.
constexpr int64_t kMaxUncommittedBytes = DemoBroker::kPartitionBytes / 2;

/// Gives the next batch, or none at the end.
using Feed = std::function<arrow::Result<Records>()>;

PipelineSpec DemoPipeline(const ClientOptions& kafka, const LakeOptions& lake) {
  // Each run has a new broker, so it is a new pipeline, which `start` lets add to an old table.
  PipelineSpec spec = IngestPipeline({kafka}, lake, {.topics = {kTopic}, .start = Start{}});
  spec.name = "demo-" + NewUuid().substr(0, 8);
  spec.commit_every = std::chrono::milliseconds(100);
  return spec;
}

/// Produces all of `feed` while `job` runs, never so far ahead that the broker drops records.
arrow::Status Pump(const Feed& feed, const ClientOptions& kafka, PipelineJob& job,
                   const std::stop_token& stop) {
  ARROW_ASSIGN_OR_RAISE(const auto producer, MakeProducer(kafka));
  std::stop_source end;
  const std::stop_callback forward(stop, [&] { end.request_stop(); });
  auto running = std::async(std::launch::async, [&] {
    const arrow::Status status = Catching([&] { return job.Run(end.get_token()); });
    end.request_stop();
    return status;
  });
  Waiter waiter(end.get_token());
  const arrow::Status fed = Catching([&]() -> arrow::Status {
    int64_t sent = 0;
    int64_t uncommitted_bytes = 0;
    while (!end.stop_requested()) {
      const arrow::Result<Records> records = feed();
      if (!records.ok() || records->empty() || uncommitted_bytes > kMaxUncommittedBytes) {
        while (job.metrics().total.committed.records_in < sent &&
               !SleepUnlessStopped(end.get_token(), 5)) {
        }
        uncommitted_bytes = 0;
      }
      if (!records.ok() || records->empty()) return records.status();
      ARROW_RETURN_NOT_OK(waiter.Retry([&] { return producer->Send(*records); }));
      ARROW_RETURN_NOT_OK(waiter.Retry([&] { return producer->Flush(); }));
      sent += records->size();
      uncommitted_bytes += records->bytes();
    }
    return arrow::Status::OK();
  });
  end.request_stop();
  ARROW_RETURN_NOT_OK(running.get());
  return fed.IsCancelled() ? arrow::Status::OK() : fed;
}

arrow::Result<Lake::Sample> HeadOfTable(const LakeOptions& options, int64_t rows) {
  ARROW_ASSIGN_OR_RAISE(const auto lake, Lake::OpenIfExists(options));
  if (!lake) return Lake::Sample();
  return lake->Head(kTopic, rows);
}

arrow::Result<std::string> TableText(const Lake::Sample& head, int64_t rows_before) {
  if (head.total_rows == 0) return fmt::format("No record made a row for the table {}.\n", kTopic);
  ARROW_ASSIGN_OR_RAISE(const std::vector<Shown> rows, ShowTable(*head.rows));
  Grid grid;
  for (const Shown& row : rows) AddToGrid(row, nullptr, 0, {}, grid);
  return fmt::format("Table {} has {}{}.\n({})\n\n{}", kTopic, Count(head.total_rows, "row"),
                     rows_before > 0
                         ? fmt::format(", {} of them from earlier", fmt::group_digits(rows_before))
                         : "",
                     Printable(fmt::to_string(fmt::join(Declarations(*head.rows->schema()), ", "))),
                     grid.TakePage());
}

std::string HowToQuery(const LakeOptions& lake, bool has_rows, bool has_rejects) {
  std::string text = fmt::format("Query it from DuckDB:\n\n  ATTACH {} AS lake;\n",
                                 Printable(duck::QuoteText("ducklake:" + lake.catalog)));
  if (has_rows) text += fmt::format("  SELECT * FROM lake.{} LIMIT 10;\n", kTopic);
  if (has_rejects) text += "  SELECT reason, detail, value FROM lake.tailrace_rejects;\n";
  return text;
}

}  // namespace

arrow::Status Demo(const DemoArguments& arguments, bool json) {
  std::unique_ptr<LineReader> input;
  if (!arguments.input.empty()) {
    ARROW_ASSIGN_OR_RAISE(input, LineReader::Open(arguments.input, kMaxLineBytes));
  }
  const LakeOptions lake = WithAbsolutePaths({"sqlite:catalog.sqlite", "data"}, arguments.folder);
  ARROW_ASSIGN_OR_RAISE(const auto before, RetryBriefly([&] { return HeadOfTable(lake, 0); }));

  ARROW_ASSIGN_OR_RAISE(const auto broker, DemoBroker::Start());
  // One partition keeps a file's lines in order.
  ARROW_RETURN_NOT_OK(broker->CreateTopic(kTopic, input ? 1 : 4));
  const ClientOptions kafka{broker->address()};
  PipelineJob job(DemoPipeline(kafka, lake), Problems(), {});
  const StopOnSignal stop;
  int64_t generated = 0;
  const Feed feed = [&]() -> arrow::Result<Records> {
    const TopicPartition origin{kTopic, kAnyPartition};
    if (input) return input->Next(origin, stop.token());
    const int64_t count = std::min(kEventsPerBatch, kEvents - generated);
    return DemoEvents(origin, before.total_rows + std::exchange(generated, generated + count),
                      count);
  };
  {
    const ProgressLine progress(job);
    Log(LogLevel::kInfo,
        fmt::format("sending {} through a broker in this process, into {}",
                    input ? input->name() : Count(kEvents, "made-up event"), arguments.folder));
    ARROW_RETURN_NOT_OK(Pump(feed, kafka, job, stop.token()));
  }

  const JobMetrics metrics = job.metrics();
  ARROW_ASSIGN_OR_RAISE(const auto head,
                        RetryBriefly([&] { return HeadOfTable(lake, kRowsShown); }));
  if (json) {
    ARROW_RETURN_NOT_OK(PrintJson(
        fmt::format(R"({{"catalog":{},"table":"{}","total_rows":{},"brokers":{},"summary":{}}})",
                    JsonString(lake.catalog), kTopic, head.total_rows,
                    arguments.keep ? JsonString(kafka.brokers) : "null", SummaryJson(metrics))));
  } else {
    ARROW_ASSIGN_OR_RAISE(const std::string table, TableText(head, before.total_rows));
    ARROW_RETURN_NOT_OK(Print(
        fmt::format("{}\n{}\n{}", SummaryText(metrics), table,
                    HowToQuery(lake, head.total_rows > 0, metrics.total.committed.rejected > 0))));
    if (arguments.keep) {
      ARROW_RETURN_NOT_OK(Print(
          fmt::format("\nThe broker stays up at {0} until Ctrl-C. In another terminal, try:\n\n"
                      "  tailrace tail {1} --brokers {0} --limit 5\n",
                      kafka.brokers, kTopic)));
    }
  }
  while (arguments.keep && !SleepUnlessStopped(stop.token(), 60'000)) {
  }
  return arrow::Status::OK();
}

}  // namespace tailrace::cli
