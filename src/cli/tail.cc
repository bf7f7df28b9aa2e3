#include <fmt/format.h>

#include "base/briefly.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/display.h"
#include "cli/signals.h"
#include "cli/verbs.h"
#include "pipeline/codecs.h"
#include "pipeline/topic_reader.h"
#include "tailrace/base/waiter.h"

namespace tailrace::cli {
namespace {

arrow::Result<TopicReader> OpenReader(const TailArguments& arguments, Cluster& cluster) {
  ARROW_ASSIGN_OR_RAISE(const TopicRange range, FindRange(cluster, arguments.topic,
                                                          {.first = {.place = arguments.start},
                                                           .follow = arguments.follow}));
  return TopicReader::Open(arguments.kafka, cluster, "tailrace-tail", range);
}

class RecordPrinter {
 public:
  RecordPrinter(const TailArguments& arguments, std::shared_ptr<Registry> registry, bool json)
      : arguments_(arguments),
        registry_(std::move(registry)),
        json_(json),
        rows_left_(arguments.limit) {}

  bool done() const { return rows_left_ == 0 || ReaderHasGone(); }

  /// Leaves in `records` those that an outage of the registry kept back.
  arrow::Status Add(Records& records) {
    if (done()) return arrow::Status::OK();
    int64_t last_offset = kNoOffset;
    arrow::Status status = ShowRecords(
        records, arguments_.source, registry_, [&](const RecordView& record, const Shown& shown) {
          if (done()) return arrow::Status::OK();
          last_offset = record.offset;
          AddRow(shown, record, records.origin().partition);
          --rows_left_;
          const bool is_full = grid_.page_is_full() || lines_.size() > kBufferBytes;
          return is_full ? Flush() : arrow::Status::OK();
        });
    if (const auto last = records.Find(last_offset)) {
      records = records.Slice(*last + 1, records.size() - *last - 1);
    }
    return status;
  }

  arrow::Status Flush() { return Print(json_ ? std::exchange(lines_, "") : grid_.TakePage()); }

 private:
  static constexpr size_t kBufferBytes = 64 << 10;

  void AddRow(const Shown& shown, const RecordView& record, int32_t partition) {
    if (json_) {
      return AppendJsonLine(arguments_.metadata ? EnvelopeJson(shown, record, partition)
                                                : RowJson(shown, &record, partition),
                            lines_);
    }
    AddToGrid(shown, &record, partition,
              arguments_.metadata ? MetadataCells(record, partition) : Grid::Cells(), grid_);
  }

  const TailArguments& arguments_;
  std::shared_ptr<Registry> registry_;
  const bool json_;
  int64_t rows_left_;
  std::string lines_;
  Grid grid_;
};

}  // namespace

arrow::Status Tail(const TailArguments& arguments, bool json) {
  ARROW_RETURN_NOT_OK(CheckTopicName(arguments.topic));
  ARROW_ASSIGN_OR_RAISE(const auto registry, RegistryFor(arguments.kafka));
  if (registry) registry->set_patience_ms(Registry::kEndlessPatienceMs);
  if (!NeedsSchema(arguments.source.format) &&
      !(arguments.source.schema + arguments.source.message).empty()) {
    return ConfigFault("--schema and --message are for --format avro or protobuf");
  }
  ARROW_RETURN_NOT_OK(DecoderFor(arguments.source, registry));
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(arguments.kafka));
  const StopOnSignal stop;
  ARROW_ASSIGN_OR_RAISE(TopicReader reader,
                        RetryBriefly([&] { return OpenReader(arguments, *cluster); }));
  Waiter waiter(stop.token());
  RecordPrinter printer(arguments, registry, json);
  const auto next = [&] { return reader.Next(); };
  while (!reader.done() && !printer.done() && !stop.token().stop_requested()) {
    const auto batches = arguments.follow ? waiter.RetryFor(next) : RetryBriefly(next);
    if (batches.status().IsCancelled()) break;
    if (!batches.ok()) return batches.status() & printer.Flush();
    for (Records records : *batches) {
      const auto add = [&] { return printer.Add(records); };
      const arrow::Status added = arguments.follow ? waiter.Retry(add) : RetryBriefly(add);
      if (added.IsCancelled()) return printer.Flush();
      if (!added.ok()) return added & printer.Flush();
    }
    if (arguments.follow) ARROW_RETURN_NOT_OK(printer.Flush());
  }
  return printer.Flush();
}

}  // namespace tailrace::cli
