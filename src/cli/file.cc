#include "cli/file.h"

#include "cli/console.h"
#include "pipeline/connect/compile.h"
#include "tailrace/base/status.h"
#include "tailrace/pipeline/plan.h"

namespace tailrace::cli {
namespace {

arrow::Result<connect::ConfigDraft> ReadConfig(const FileArguments& file, Brokers brokers) {
  ARROW_ASSIGN_OR_RAISE(auto config, connect::ReadConfigFile(file.path, file.worker));
  const PipelineDraft& draft = config.pipeline;
  if (brokers == Brokers::kNeeded && draft.problems.empty() && draft.spec.kafka.brokers.empty()) {
    return NoBrokers();
  }
  return config;
}

}  // namespace

arrow::Status NoBrokers() {
  return ConfigFault(
      "no brokers are named. Give --brokers HOST:PORT, or --worker FILE with bootstrap.servers");
}

arrow::Result<PipelineDraft> ReadDraft(const FileArguments& file, Brokers brokers) {
  if (connect::IsConfigFile(file.path)) {
    ARROW_ASSIGN_OR_RAISE(auto config, ReadConfig(file, brokers));
    return std::move(config.pipeline);
  }
  if (file.worker.brokers.empty() && file.worker.file.empty()) return ReadPipelineFile(file.path);
  return ConfigFault(
      "--brokers and --worker are for a connector's config (.json or .properties). A pipeline file "
      "names its brokers under [kafka]");
}

arrow::Status PrintConfig(const FileArguments& file) {
  if (!connect::IsConfigFile(file.path)) {
    return ConfigFault(
        "--print-config is for a connector's config (.json or .properties). Remove it");
  }
  ARROW_ASSIGN_OR_RAISE(const auto config, ReadConfig(file, Brokers::kNeeded));
  ARROW_ASSIGN_OR_RAISE(const std::string text, connect::PrintEquivalent(config));
  return Print(text);
}

arrow::Result<PipelineSpec> ReadSoundSpec(const FileArguments& file) {
  ARROW_ASSIGN_OR_RAISE(PipelineDraft draft, ReadDraft(file));
  ARROW_RETURN_NOT_OK(PlanPipeline(draft.spec, nullptr, draft.problems));
  ARROW_RETURN_NOT_OK(draft.problems.ToStatus());
  return std::move(draft.spec);
}

}  // namespace tailrace::cli
