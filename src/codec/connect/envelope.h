#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include <arrow/result.h>

#include "codec/connect/sheet.h"
#include "codec/json_rewriter.h"

namespace tailrace::connect {

/// Reads JsonConverter's `{"schema": ..., "payload": ...}` as cells of the declared types. For one
/// thread.
class EnvelopeReader {
 public:
  explicit EnvelopeReader(bool nulls_take_defaults);
  ~EnvelopeReader();

  /// Fails the row unless `json` is an envelope whose payload fits its schema.
  void Read(Sheet& sheet, Side& side, int row, std::string_view json);

  /// Frees the schemas if they have grown many. No cell may point to them any more.
  void Trim();

 private:
  struct Declared;
  class Typing;
  using Parsed = arrow::Result<std::shared_ptr<const Declared>>;

  const Parsed& Parse(std::string_view schema);

  bool nulls_take_defaults_;
  JsonRewriter rewriter_;
  std::map<std::string, Parsed, std::less<>> schemas_;
};

}  // namespace tailrace::connect
