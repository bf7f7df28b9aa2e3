// What the Avro and Protobuf bridges share.
#pragma once

#include <memory>
#include <utility>

#include <arrow/status.h>
#include <arrow/type.h>

#include "codec/conform.h"
#include "tailrace/record/rejects.h"

namespace tailrace {

inline std::shared_ptr<arrow::Schema> PlainColumns(arrow::FieldVector columns) {
  for (auto& column : columns) column = column->WithType(PlainType(column->type()));
  return arrow::schema(std::move(columns));
}

inline arrow::Status FirstFault(const Faults& faults) {
  if (faults.empty()) return arrow::Status::OK();
  return arrow::Status::Invalid(faults.detail(*faults.begin()));
}

}  // namespace tailrace
