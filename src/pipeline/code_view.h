#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/topology/topology.h"

namespace tailrace {

/// Members are named after the keywords in docs/python.md.
struct CodeSpec {
  /// Declares the results' columns.
  std::vector<std::string> columns;
  /// Those of them that each row has as it came in.
  std::vector<std::string> unchanged;
  /// Unset, or `kFail`, makes every failure stop the run.
  std::optional<BadRecordPolicy> on_bad_record;
  /// Otherwise the code gets one batch at a time.
  bool concurrent = false;

  // For a view with state.
  std::vector<std::string> reads;
  std::vector<std::string> partition_by;
  std::string version;

  bool blames_rows() const {
    return on_bad_record.value_or(BadRecordPolicy::kFail) != BadRecordPolicy::kFail;
  }
};

/// A view that another language computes. Its results may come from any Arrow library, so they are
/// validated, copied, and given the types that the rest of a pipeline works with.
struct CodeView {
  /// Fails as `Processor::Process` does.
  using Step = std::function<arrow::Result<arrow::RecordBatchVector>(
      const std::shared_ptr<arrow::RecordBatch>&)>;

  /// One partition's state, which is saved whole.
  struct Instance {
    Step process;
    std::function<arrow::Result<std::string>()> snapshot;
    std::function<arrow::Status(const std::string&)> restore;
  };

  CodeSpec spec;
  /// Just one of these is set.
  Step map;
  std::function<arrow::Result<Instance>()> instantiate;
  std::shared_ptr<std::mutex> turn = std::make_shared<std::mutex>();
};

struct CodePlace {
  /// Something other than sinks reads the view, and so may need its rows' event time.
  bool feeds_views = false;
  /// The topology will not run: it is planned again once its sources' columns are known.
  bool awaits_sample = false;
};

arrow::Result<Node> AddCodeView(Topology& topology, const std::string& name,
                                const std::shared_ptr<const CodeView>& code, Node parent,
                                CodePlace place);

}  // namespace tailrace
