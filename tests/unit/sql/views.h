#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "tailrace/sql/view.h"
#include "unit/ops/batches.h"

namespace tailrace::batches {

/// Declares columns; the tests hand batches straight to the view's operators.
class DeclaredColumns final : public Decoder {
 public:
  explicit DeclaredColumns(std::shared_ptr<arrow::Schema> columns) : columns_(std::move(columns)) {}

  std::shared_ptr<arrow::Schema> columns() const override { return columns_; }
  arrow::Result<Decoded> Decode(const Records&, const std::shared_ptr<arrow::Schema>&,
                                Growth) const override {
    return arrow::Status::NotImplemented("only declares columns");
  }

 private:
  std::shared_ptr<arrow::Schema> columns_;
};

/// The operator that `sql` runs on each relation that it reads, given a batch of each.
inline arrow::Result<std::map<std::string, std::shared_ptr<Operator>>> PlanView(
    const std::string& sql, const std::map<std::string, Batch>& inputs) {
  Topology topology;
  std::map<std::string, Node> relations;
  for (const auto& [name, batch] : inputs) {
    const auto decoder = std::make_shared<DeclaredColumns>(WithoutMetadata(*batch->schema()));
    relations[name] = topology.AddSource(name, {.topics = {"topic"}, .decoder = decoder});
  }
  ARROW_ASSIGN_OR_RAISE(const Node view, AddView(topology, "view", sql, relations));
  ARROW_RETURN_NOT_OK(topology.SchemaOf(view));
  std::map<std::string, std::shared_ptr<Operator>> operators;
  for (const auto& entry : topology.entries()) {
    if (const auto* op = std::get_if<std::shared_ptr<Operator>>(&entry.role)) {
      operators[topology.entries()[entry.parents[0]].name] = *op;
    }
  }
  return operators;
}

inline arrow::Result<Batch> RunView(const std::string& sql, const Batch& batch,
                                    const std::string& name = "t") {
  ARROW_ASSIGN_OR_RAISE(const auto operators, PlanView(sql, {{name, batch}}));
  return Apply(*operators.at(name), batch);
}

}  // namespace tailrace::batches
