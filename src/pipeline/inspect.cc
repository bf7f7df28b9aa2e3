#include "tailrace/pipeline/inspect.h"

#include <algorithm>

#include <fmt/format.h>

#include "base/text.h"
#include "lake/evolve.h"
#include "pipeline/probes.h"
#include "pipeline/sample.h"
#include "pipeline/stages.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

void WarnOfUnreadSources(const PipelineSpec& spec) {
  const std::vector<StageSpec> stages = StagesOf(spec);
  for (const SourceSpec& source : spec.sources) {
    const auto reads = [&](const auto& stage) {
      return std::ranges::contains(stage.sources, source);
    };
    if (std::ranges::any_of(stages, reads)) continue;
    Log(LogLevel::kWarning,
        fmt::format("source {} feeds no sink, so it is not read", Quoted(source.name)));
  }
}

}  // namespace

arrow::Status CheckLake(PipelineSpec& spec, Problems& problems) {
  if (!spec.lake || problems.Concern({"lake"})) return arrow::Status::OK();
  const auto lake = Lake::OpenIfExists(*spec.lake);
  if (FailureOf(lake.status()) == Failure::kConfig) {
    problems.Check({"lake"}, lake.status());
    return arrow::Status::OK();
  }
  ARROW_RETURN_NOT_OK(lake.status());
  if (!*lake && spec.lake->data.empty()) {
    problems.Add(
        {"lake", "data"},
        fmt::format("there is no lake at {} yet, and a new one needs a folder for its "
                    "files. Add {}",
                    Quoted(Lake::WithoutPassword(spec.lake->catalog)),
                    problems.file().empty() && !problems.from_keywords() ? "--data DIR"
                                                                         : "data = \"lake/data\""));
  }
  for (const SinkSpec& sink : spec.sinks) {
    if (!*lake || problems.Concern({"sink", sink.name})) continue;
    const arrow::Status fits = lake::CheckPartitionedAs(**lake, sink.table, sink.partition_by);
    if (FailureOf(fits) == Failure::kRetryable) return fits;
    problems.Check({"sink", sink.name, "partition_by"}, fits);
  }
  spec.name = ResolveName(spec.name, lake->get());
  return arrow::Status::OK();
}

arrow::Result<std::vector<Records>> SampleKafka(const PipelineSpec& spec, const SourceSpec& source,
                                                int64_t records) {
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(spec.kafka));
  auto sample = SampleSource(spec, source, *cluster, records);
  if (sample.ok()) return sample;
  return At("sampling source " + Quoted(source.name), sample.status());
}

arrow::Result<Plan> CheckPipeline(PipelineSpec& spec, Problems& problems,
                                  std::shared_ptr<Registry> registry) {
  ARROW_RETURN_NOT_OK(CheckLake(spec, problems));
  const auto sample = [&](const SourceSpec& source) {
    return SampleKafka(spec, source, kSampleRecords);
  };
  ARROW_ASSIGN_OR_RAISE(Plan plan, PlanPipeline(spec, sample, problems, std::move(registry)));
  if (problems.empty()) WarnOfUnreadSources(spec);
  return plan;
}

}  // namespace tailrace
