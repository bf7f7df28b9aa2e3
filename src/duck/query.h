#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>
#include <nlohmann/json_fwd.hpp>

#include "duck/connection.h"
#include "duck/inputs.h"
#include "duck/result_type.h"

namespace tailrace::duck {

struct ResultColumn {
  std::string name;
  ResultType type;
};

/// The columns that `sql` would give. A failure is a configuration fault.
arrow::Result<std::vector<ResultColumn>> Describe(const std::string& sql, const Inputs& inputs,
                                                  UserText user = {});

/// The plan of `sql` before it is optimised, as `json_serialize_plan` writes it. Null for the
/// few plans that it cannot write.
arrow::Result<nlohmann::json> LogicalPlan(const std::string& sql, const Inputs& inputs);

/// A statement that runs on one batch after another. Thread-safe: it is prepared once for each
/// thread that runs it at the same time.
class Query {
 public:
  /// A run that would give more rows fails, so that one record cannot exhaust the memory.
  static constexpr int64_t kMaxRows = 4'000'000;

  struct Output {
    /// The input row that each output row came from, ascending.
    std::vector<int32_t> rows;
    arrow::ArrayVector columns;
  };

  /// `sql` gives `columns`, of which the last is the number of the input row. Only those at the
  /// indexes `wanted` are computed. A failure is a configuration fault.
  static arrow::Result<std::shared_ptr<Query>> Make(const std::string& sql, Inputs inputs,
                                                    const std::vector<ResultColumn>& columns,
                                                    const std::vector<int>& wanted);
  ~Query();

  /// `batch` has the schema of input 0. A failure leaves the query usable.
  arrow::Result<Output> Run(const arrow::RecordBatch& batch) const;

 private:
  class Statement;

  Query();
  arrow::Result<Output> RunOnce(const arrow::RecordBatch& batch) const;

  std::string sql_;
  Inputs inputs_;
  arrow::DataTypeVector types_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Statement>> idle_;
};

}  // namespace tailrace::duck
