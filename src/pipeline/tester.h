#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/pipeline/inspect.h"

namespace tailrace {

/// Runs a pipeline in a `TestDriver`, with no broker, registry or lake. Not thread-safe.
class PipelineTester {
 public:
  struct Input {
    TestRecord record;
    /// Its value is a JSON object, which is to be written in the source's format.
    bool encode = false;
  };

  /// Applies `CheckSpec`, except that the pipeline need not name brokers or a lake.
  static arrow::Result<std::unique_ptr<PipelineTester>> Make(PipelineDraft draft,
                                                             TestOptions options);

  /// `name` is a topic's, or a source's for its first topic. The first call's records are the
  /// sample that decides inferred columns.
  arrow::Status Pipe(const std::string& name, int32_t partition, std::vector<Input> inputs);

  arrow::Result<TestDriver*> Driver();

  /// All that has been committed so far.
  arrow::Result<PreviewResult> Results();

  const PipelineSpec& spec() const { return draft_.spec; }

 private:
  PipelineTester(PipelineDraft draft, TestOptions options)
      : draft_(std::move(draft)), options_(std::move(options)) {}

  arrow::Status Start(const Records& sample);

  PipelineDraft draft_;
  TestOptions options_;
  PreviewResult results_;
  std::unique_ptr<TestDriver> driver_;
};

/// Brings `results` up to date with what the pipeline has committed in `driver`.
arrow::Status Collect(const PipelineSpec& spec, TestDriver& driver, PreviewResult& results);

/// The rows in the records that `results` has for `topic`, as a reader would decode them.
arrow::Result<std::shared_ptr<arrow::Table>> RowsOfTopic(const std::vector<SinkSpec>& sinks,
                                                         const PreviewResult& results,
                                                         const std::string& topic);

}  // namespace tailrace
