#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "codec/connect/conversion.h"
#include "tailrace/codec/codec.h"

namespace tailrace::connect {

struct DecoderOptions {
  std::shared_ptr<const Conversion> conversion;
  std::shared_ptr<Registry> registry;
  /// The table's key, if it has one. A record without a value for each is bad.
  std::vector<std::string> key;
  /// The paths of a topic whose records are this decoder's, one bit each. Null means all.
  std::function<uint32_t(const std::string& topic)> own_paths;
  /// May refuse the columns that a topic's table would be created with.
  std::function<arrow::Status(const std::string& topic, const arrow::Schema&)> check_new_table;
};

/// Takes records through converters and transforms into the columns that the DuckLake connector
/// would give them, by the rules in docs/connect.md. A record that is filtered out gives neither a
/// row nor a fault. A failure is a configuration fault.
arrow::Result<std::shared_ptr<Decoder>> MakeDecoder(DecoderOptions options);

}  // namespace tailrace::connect
