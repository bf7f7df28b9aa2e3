#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <arrow/status.h>

#include "cli/connect.h"
#include "cli/file.h"
#include "pipeline/line_encoder.h"
#include "tailrace/pipeline/job.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace::cli {

/// What `ingest` and `run` share.
struct JobArguments {
  JobOptions options;
  std::string summary_file;
  HttpArguments http;
};

struct IngestArguments {
  KafkaSpec kafka;
  LakeOptions lake;
  SourceSpec source;
  std::string name;
  std::vector<std::string> key;
  std::vector<std::string> partition_by;
  bool print_config = false;
};

struct DemoArguments {
  std::string input;
  std::string folder = "tailrace-demo";
  bool keep = false;
};

struct PreviewArguments {
  /// Each is `SOURCE=FILE`.
  std::vector<std::string> inputs;
  int64_t limit = 20;
};

struct CutArguments {
  bool list = false;
  bool restore = false;
  /// Unset is the latest.
  std::optional<int64_t> epoch;
};

struct TailArguments {
  KafkaSpec kafka;
  std::string topic;
  /// Only for how values are decoded.
  SourceSpec source;
  Start start;
  int64_t limit = INT64_MAX;
  bool follow = false;
  bool metadata = false;
};

struct ProduceArguments {
  KafkaSpec kafka;
  std::string topic;
  std::string file = "-";
  LineEncoderOptions encoding;
  int32_t partitions = -1;
};

// `json` asks for machine-readable results.
arrow::Status Demo(const DemoArguments& arguments, bool json);
arrow::Status Ingest(const IngestArguments& arguments, const JobArguments& job, bool json);
arrow::Status Run(const FileArguments& file, const JobArguments& arguments, bool json);
arrow::Status Check(const FileArguments& file, bool json);
arrow::Status Preview(const FileArguments& file, const PreviewArguments& arguments, bool json);
arrow::Status Tail(const TailArguments& arguments, bool json);
arrow::Status Produce(const ProduceArguments& arguments, bool json);
arrow::Status ShowOffsets(const FileArguments& file, const std::optional<Start>& reset,
                          bool drop_state, bool json);
arrow::Status ManageCuts(const FileArguments& file, const CutArguments& arguments, bool json);

/// Parses the command line and runs its verb.
arrow::Status RunCommand(int argc, char** argv);

}  // namespace tailrace::cli
