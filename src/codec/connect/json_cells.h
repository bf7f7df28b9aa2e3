#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "codec/connect/sheet.h"
#include "codec/json_tokens.h"

// JSON without a schema, as cells. `ByteBuffer::kSlackBytes` must be readable past each text.

namespace tailrace::connect {

/// Nothing unless `json` is one valid value.
std::optional<Cell> ParseJson(std::string_view json, Arena& arena);

/// The fields of an object or a struct, and the items of an array, which have no names.
std::span<const Member> MembersOf(const Cell& cell, Arena& arena);

/// The field `name` of `cell`; absent if it has no such field, or none at all.
Cell MemberOf(const Cell& cell, std::string_view name, Arena& arena);

/// Reads JSON texts into one side of a sheet, with objects spread. No other JSON may be parsed on
/// the thread while it lives.
class JsonRows {
 public:
  JsonRows(Sheet& sheet, Side& side) : sheet_(sheet), side_(side) {}

  /// Says that the next texts lie end to end in `run`, whose tokens it then finds in one go.
  void Expect(std::string_view run);

  /// Fails the row unless `json` is valid.
  void Read(int row, std::string_view json);

 private:
  using Cursor = JsonTokens::Cursor;

  bool ReadInRun(int row, std::string_view json);
  Cursor Object(int row, Cursor at);
  Column* Learn(Cursor key);

  Sheet& sheet_;
  Side& side_;
  JsonTokens tokens_;
  Cursor in_run_ = nullptr;
  const Column* repeated_ = nullptr;
};

}  // namespace tailrace::connect
