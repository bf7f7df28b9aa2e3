#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include <fmt/format.h>
#include <unistd.h>

#include "base/briefly.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/progress.h"
#include "cli/serving.h"
#include "cli/signals.h"
#include "cli/summary.h"
#include "cli/verbs.h"
#include "tailrace/base/log.h"
#include "tailrace/pipeline/ingest.h"
#include "tailrace/pipeline/pipeline_file.h"

namespace tailrace::cli {
namespace {

/// So that a wrong path is found before the run, not after it.
arrow::Status CheckWritable(const std::string& path) {
  namespace fs = std::filesystem;
  const fs::path file = fs::absolute(path);
  std::error_code unknown;
  if (fs::is_directory(file, unknown)) {
    errno = EISDIR;
  } else if (access((fs::exists(file, unknown) ? file : file.parent_path()).c_str(), W_OK) == 0) {
    return arrow::Status::OK();
  }
  const char* cause = std::strerror(errno);
  return ConfigFault(fmt::format(
      "--summary: cannot write {}: {}. Give a file in a folder that exists", Quoted(path), cause));
}

arrow::Status WriteSummary(const PipelineJob& job, const std::string& path) {
  if (path.empty()) return arrow::Status::OK();
  std::ofstream file(path);
  if (file << SummaryJson(job.metrics()) << '\n' << std::flush) return arrow::Status::OK();
  return arrow::Status::IOError("cannot write the summary to ", Quoted(path), ": ",
                                std::strerror(errno), ". What was committed stays committed");
}

void Warn(const arrow::Status& status) {
  if (!status.ok()) Log(LogLevel::kWarning, status.message());
}

arrow::Status RunJob(PipelineDraft draft, const JobArguments& arguments, bool json) {
  const std::string& summary_file = arguments.summary_file;
  if (!summary_file.empty()) ARROW_RETURN_NOT_OK(CheckWritable(summary_file));
  JobOptions options = arguments.options;
  options.follows_ends = !arguments.http.address.empty();
  PipelineJob job(std::move(draft.spec), std::move(draft.problems), options);
  const StopOnSignal stop([&] { Warn(WriteSummary(job, summary_file)); });
  ARROW_ASSIGN_OR_RAISE(const auto server, JobServer::Start(arguments.http, job));
  arrow::Status status = [&] {
    const ProgressLine progress(job);
    return Catching([&] { return job.Run(stop.token()); });
  }();
  const JobMetrics metrics = job.metrics();
  if (FailureOf(status) == Failure::kConfig && metrics.stages.empty()) return status;

  arrow::Status reported = WriteSummary(job, summary_file);
  if (json) {
    reported &= PrintJson(SummaryJson(metrics));
  } else if (status.ok() || metrics.total.commits > 0) {
    reported &= Print(SummaryText(metrics));
  }
  if (status.ok()) return reported;
  Warn(reported);
  return status;
}

}  // namespace

arrow::Status Run(const FileArguments& file, const JobArguments& arguments, bool json) {
  ARROW_ASSIGN_OR_RAISE(PipelineDraft draft, ReadDraft(file));
  return RunJob(std::move(draft), arguments, json);
}

arrow::Status Ingest(const IngestArguments& arguments, const JobArguments& job, bool json) {
  PipelineDraft draft{
      IngestPipeline(arguments.kafka, WithAbsolutePaths(arguments.lake, ""), arguments.source),
      Problems()};
  // A topic that cannot be would make a faulty name too, which the user never gave.
  for (const std::string& topic : arguments.source.topics) {
    ARROW_RETURN_NOT_OK(CheckTopicName(topic));
  }
  if (std::string& schema = draft.spec.sources[0].schema; !schema.empty()) {
    schema = std::filesystem::absolute(schema);
  }
  draft.spec.sinks[0].key = arguments.key;
  draft.spec.sinks[0].partition_by = arguments.partition_by;
  if (!arguments.name.empty()) draft.spec.name = arguments.name;
  CheckSpec(draft.spec, draft.problems);
  if (!arguments.print_config) {
    arrow::Status status = RunJob(std::move(draft), job, json);
    if (!status.message().contains("offsets FILE")) return status;
    return status.WithMessage(status.message(),
                              "\nTo make FILE, repeat this command with `--print-config > FILE`");
  }

  if (json) return ConfigFault("--print-config prints TOML. Remove --json");
  ARROW_RETURN_NOT_OK(draft.problems.ToStatus());
  ARROW_ASSIGN_OR_RAISE(const auto lake,
                        RetryBriefly([&] { return Lake::OpenIfExists(*draft.spec.lake); }));
  draft.spec.name = ResolveName(draft.spec.name, lake.get());
  return Print(PrintPipelineFile(draft.spec));
}

}  // namespace tailrace::cli
