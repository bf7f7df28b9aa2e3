#pragma once

#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/codec/codec.h"
#include "tailrace/registry/registry.h"

namespace tailrace {

/// Turns records' keys into key columns, which is how a tombstone finds its row. Threads may share
/// one. A call fails as retryable while a key's schema has not come from the registry.
class KeyReader {
 public:
  virtual ~KeyReader() = default;

  /// The columns that the key of one record names. None if it is null, bad, or a bare value.
  virtual arrow::Result<std::vector<std::string>> ColumnsOf(const Records& record) const = 0;

  /// A row for each key that is exactly `columns`, and a fault for each other that is not null.
  virtual arrow::Result<Decoded> Read(const Records& records,
                                      const arrow::FieldVector& columns) const = 0;
};

struct KeyReaderOptions {
  /// JSON may be inside Kafka Connect's envelope. Avro and Protobuf need the registry.
  SchemaFormat format = SchemaFormat::kJson;
  /// A key of one column is its text instead, or the bytes of a blob.
  bool one_column_is_text = true;
  std::shared_ptr<Registry> registry;
};

std::shared_ptr<KeyReader> MakeKeyReader(KeyReaderOptions options = {});

}  // namespace tailrace
