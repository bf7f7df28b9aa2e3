#include <algorithm>
#include <fstream>
#include <limits>

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>
#include <sys/resource.h>
#include <unistd.h>

#include "http/watched.h"

namespace tailrace::http {
namespace {

using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

double SecondsOf(int64_t ms) { return static_cast<double>(ms) / 1000; }

Labels With(Labels labels, const char* name, std::string_view value) {
  labels.emplace_back(name, Harmless(value));
  return labels;
}

class Exposition {
 public:
  /// The name's ending tells a counter from a gauge, as Prometheus's conventions have it.
  void Add(const std::string& name, const Labels& labels, auto value, const char* help) {
    const bool counts = name.ends_with("_total");
    auto& metric = NewSeries(name, counts ? MetricType::Counter : MetricType::Gauge, labels, help);
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  prometheus::ClientMetric& NewSeries(const std::string& name, MetricType type,
                                      const Labels& labels, const char* help) {
    auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
    if (family == families_.end()) family = families_.insert(family, {name, help, type, {}});
    return family->metric.emplace_back(labels);
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

void ExposeProcess(const Report& report, Exposition& out) {
  out.Add("tailrace_build_info", {{"version", report.version}}, 1, "Tailrace's version.");
  out.Add("tailrace_ready", {}, report.WhyUnready().empty(), "Whether /readyz answers 200.");
  out.Add("process_start_time_seconds", {}, SecondsOf(report.began_at_ms),
          "When the process started, in Unix time.");
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const int64_t cpu_ms = (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 +
                         (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000;
  out.Add("process_cpu_seconds_total", {}, SecondsOf(cpu_ms), "User and system CPU time.");
  int64_t pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident_pages;
  out.Add("process_resident_memory_bytes", {}, resident_pages * getpagesize(), "Resident memory.");
}

void ExposeCounts(const Metrics& stage, const Labels& labels, Exposition& out) {
  const Tally& tally = stage.committed;
  out.Add("tailrace_records_in_total", labels, tally.records_in,
          "Committed input records. Each is also counted as written, filtered or rejected.");
  out.Add("tailrace_records_written_total", labels, tally.records_written,
          "Committed records that reached a sink or a node with state.");
  out.Add("tailrace_records_filtered_total", labels, tally.records_filtered,
          "Committed records that gave no row.");
  out.Add("tailrace_records_rejected_total", labels, tally.records_rejected,
          "Committed records that some node refused.");
  // A series that starts at 1 would show no increase.
  std::map<std::string, int64_t> by_reason = tally.rejected_by_reason;
  for (int reason = 0; reason <= std::to_underlying(Reason::kLate); ++reason) {
    by_reason.emplace(ReasonName(static_cast<Reason>(reason)), 0);
  }
  for (const auto& [reason, count] : by_reason) {
    out.Add("tailrace_rejects_total", With(labels, "reason", reason), count,
            "Committed rejects: one for each node that refused a record or a result.");
  }
  out.Add("tailrace_rows_out_total", labels, tally.rows_out,
          "Rows committed to tables and topics.");
  out.Add("tailrace_records_read_total", labels, stage.records_read,
          "Records read, whether committed or not. One that is read again counts again.");
  out.Add("tailrace_batches_total", labels, tally.batches, "Committed batches of records.");
  out.Add("tailrace_processing_seconds_total", labels, SecondsOf(tally.processing_ns / 1'000'000),
          "Time spent decoding, in operators and encoding, over all threads.");
  int64_t nulled = 0;
  for (const auto& [field, count] : tally.nulled_values) nulled += count;
  out.Add("tailrace_nulled_values_total", labels, nulled,
          "Values that did not fit their column, and became null as on_mismatch asked.");
}

void ExposePartitions(const Metrics& stage, const Labels& stage_labels, int64_t now_ms,
                      Exposition& out) {
  out.Add("tailrace_partitions", stage_labels, stage.partitions.size(),
          "Partitions that the process holds.");
  for (const auto& [name, partition] : stage.partitions) {
    const Labels labels =
        With(With(stage_labels, "topic", name.topic), "partition", std::to_string(name.partition));
    out.Add("tailrace_committed_offset", labels, partition.committed_offset,
            "The next offset after the last commit.");
    out.Add("tailrace_lag_records", labels, partition.lag(),
            "Offsets between the last commit and the partition's end.");
    out.Add("tailrace_lag_seconds", labels, SecondsOf(LagMs(partition, now_ms)),
            "The age of the oldest record that is not committed, or 0.");
    if (!partition.watermark_us) continue;
    out.Add("tailrace_watermark_timestamp_seconds", labels,
            SecondsOf(*partition.watermark_us / 1000), "The partition's watermark, in Unix time.");
  }
}

void ExposeCommits(const Metrics& stage, const Labels& labels, int64_t began_at_ms, int64_t now_ms,
                   Exposition& out) {
  auto& histogram = out.NewSeries("tailrace_commit_duration_seconds", MetricType::Histogram, labels,
                                  "From sealing a commit until it is durable.")
                        .histogram;
  histogram.sample_count = stage.commits;
  histogram.sample_sum = SecondsOf(stage.commit_ms);
  for (size_t bucket = 0; bucket < kCommitBucketsMs.size(); ++bucket) {
    histogram.bucket.emplace_back(stage.commits_within[bucket],
                                  SecondsOf(kCommitBucketsMs[bucket]));
  }
  histogram.bucket.emplace_back(stage.commits, std::numeric_limits<double>::infinity());
  const int64_t last_ms =
      stage.recent_commits.empty() ? began_at_ms : stage.recent_commits.back().ended_at_ms;
  out.Add("tailrace_commit_age_seconds", labels, SecondsOf(std::max<int64_t>(0, now_ms - last_ms)),
          "Time since the last commit, or else since the stage started.");
  out.Add("tailrace_rollbacks_total", labels, stage.failures,
          "Times that the stage went back to its last commit.");
}

void ExposeSizes(const Metrics& stage, const Labels& labels, Exposition& out) {
  out.Add("tailrace_state_bytes", labels, stage.state_bytes, "Operator state in memory.");
  out.Add("tailrace_checkpoint_written_bytes_total", labels, stage.checkpoint_bytes,
          "Checkpoints written.");
  constexpr const char* kBufferHelp =
      "Input that waits to be processed; output that waits to be sealed.";
  out.Add("tailrace_buffer_bytes", With(labels, "buffer", "input"), stage.input_buffer_bytes,
          kBufferHelp);
  out.Add("tailrace_buffer_bytes", With(labels, "buffer", "output"), stage.output_buffer_bytes,
          kBufferHelp);
  out.Add("tailrace_index_bytes", labels, stage.output.index_bytes,
          "The upsert tables' key indexes in memory.");
  out.Add("tailrace_files_written_total", labels, stage.output.files_written,
          "Data files committed.");
  out.Add("tailrace_file_written_bytes_total", labels, stage.output.file_bytes_written,
          "The size of the data files committed.");
}

void ExposeWait(const Labels& labels, const char* on, bool waits, Exposition& out) {
  out.Add("tailrace_waiting", With(labels, "on", on), waits, "1 while that step is held up.");
}

void ExposeUpkeep(const UpkeepMetrics& upkeep, const Labels& labels, Exposition& out) {
  out.Add("tailrace_table_files", labels, upkeep.table_files,
          "Data files in the pipeline's tables, when compaction last looked.");
  out.Add("tailrace_upkeep_files_replaced_total", labels, upkeep.files_replaced,
          "Files that compaction merged or rewrote.");
  out.Add("tailrace_upkeep_files_written_total", labels, upkeep.files_written,
          "Files that compaction wrote in their place.");
  out.Add("tailrace_upkeep_files_deleted_total", labels, upkeep.files_deleted,
          "Files deleted once no snapshot needed them.");
  out.Add("tailrace_upkeep_snapshots_expired_total", labels, upkeep.snapshots_expired,
          "Snapshots expired.");
  out.Add("tailrace_upkeep_failures_total", labels, upkeep.failures,
          "Rounds of upkeep that failed, other than for an outage.");
}

void ExposePipeline(const Report& report, const WatchedPipeline& pipeline, Exposition& out) {
  const JobMetrics& job = pipeline.metrics;
  const Labels labels = With({}, "pipeline", job.name);
  for (const char* state : {"running", "paused", "stopped", "failed"}) {
    if (!report.sight.is_worker) break;
    out.Add("tailrace_connector_state", With(labels, "state", state), pipeline.state == state,
            "1 for the state of the connector's task on this worker.");
  }
  if (pipeline.state != "running") return;
  if (job.stages.empty()) return ExposeWait(labels, "start", true, out);
  out.Add("tailrace_state_limit_bytes", labels, job.state_limit_bytes,
          "What the state of all stages may take before the run stops.");
  if (job.upkeep) ExposeUpkeep(*job.upkeep, labels, out);
  for (const auto& [name, stage] : job.stages) {
    const Labels of_stage = With(labels, "stage", name);
    ExposeCounts(stage, of_stage, out);
    ExposePartitions(stage, of_stage, report.now_ms, out);
    ExposeCommits(stage, of_stage, report.HistoryOf(pipeline, name).began_at_ms(), report.now_ms,
                  out);
    ExposeSizes(stage, of_stage, out);
    ExposeWait(of_stage, "start", !stage.started, out);
    for (const Wait wait : {Wait::kInput, Wait::kOutput, Wait::kCommit, Wait::kSchema}) {
      ExposeWait(of_stage, WaitName(wait), stage.wait == wait, out);
    }
    ExposeWait(of_stage, "watermark", !stage.held_by.empty(), out);
  }
}

}  // namespace

std::string MetricsText(const Report& report) {
  Exposition out;
  ExposeProcess(report, out);
  for (const WatchedPipeline& pipeline : report.sight.pipelines) {
    ExposePipeline(report, pipeline, out);
  }
  return out.Text();
}

}  // namespace tailrace::http
