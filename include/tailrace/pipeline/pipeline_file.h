#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <arrow/result.h>

#include "tailrace/pipeline/problems.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace {

/// A larger pipeline file is refused.
inline constexpr int64_t kPipelineFileMaxBytes = 1 << 20;
/// So is one with more settings, sections and list items, or with more dots.
inline constexpr int64_t kPipelineFileMaxValues = 10'000;

/// As much of a pipeline as could be read, and what is wrong with it so far.
struct PipelineDraft {
  PipelineSpec spec;
  Problems problems;
};

/// Reads a TOML pipeline file and applies `CheckSpec`. Expands `${env:NAME}`, registers secrets
/// and makes paths absolute. Fails, with a configuration fault, only if there is no text to read.
arrow::Result<PipelineDraft> ReadPipelineFile(const std::string& path);

/// The same, for the `text` of the file at `path`.
PipelineDraft ParsePipelineFile(std::string_view text, const std::string& path);

/// The file that gives `spec`, with `${env:…}` in place of each secret.
std::string PrintPipelineFile(const PipelineSpec& spec);

}  // namespace tailrace
