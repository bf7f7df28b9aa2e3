#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

#include "pipeline/connect/worker_settings.h"
#include "tailrace/pipeline/pipeline_file.h"

namespace tailrace::connect {

inline constexpr std::string_view kConnectorClass =
    "com.inyo.ducklake.connect.DucklakeSinkConnector";

/// A connector's config as a pipeline.
struct Compiled {
  /// Of use only if there are no faults.
  PipelineSpec spec;
  /// Neither holds a secret.
  std::vector<Remark> faults;
  std::vector<Remark> notes;
  /// For each text that a provider put in, a variable that could hold it.
  Properties variables;
};

/// Asks no service. Unless the worker names brokers or the config does, the pipeline has none.
Compiled Compile(const Properties& config, const WorkerSettings& worker, Author author);

/// Whether `path` names a connector's config, rather than a pipeline file.
bool IsConfigFile(const std::string& path);

struct ConfigDraft {
  PipelineDraft pipeline;
  Properties variables;
};

/// Reads and compiles a `.json` or `.properties` file, and logs the keys that have no effect. Fails
/// only if that file, or the worker's, cannot be read.
arrow::Result<ConfigDraft> ReadConfigFile(const std::string& path, const WorkerArguments& worker);

/// The pipeline file that does the same, with `${env:…}` for secrets; or a configuration fault that
/// lists what no pipeline file can say.
arrow::Result<std::string> PrintEquivalent(const ConfigDraft& draft);

}  // namespace tailrace::connect
