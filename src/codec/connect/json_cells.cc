#include "codec/connect/json_cells.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "codec/json_number.h"
#include "tailrace/codec/json_decoder.h"

namespace tailrace::connect {
namespace {

using Cursor = JsonTokens::Cursor;
using Kind = Cell::Kind;
using Type = Cell::Type;

Cursor FindTokens(JsonTokens& tokens, std::string_view json) {
  return tokens.Find(json, reinterpret_cast<const uint8_t*>(json.end()) + ByteBuffer::kSlackBytes);
}

[[gnu::noinline]] Cell LongInteger(const JsonNumber& number) {
  const auto whole = Scale(number, 0);
  if (whole && whole->value == static_cast<int64_t>(whole->value)) {
    return Cell::Integer(static_cast<int64_t>(whole->value));
  }
  Cell cell = Cell::Of(Kind::kNumber, Type::kDecimal, number.text);
  cell.precision = kMaxDecimalDigits;
  return cell;
}

[[gnu::always_inline]] inline bool ReadNumber(std::string_view token, Cell& cell) {
  JsonNumber number;
  if (!ScanNumber(token, number)) return false;
  if (!number.integer) {
    cell = Cell::Of(Kind::kNumber, Type::kFloat64, token);
  } else if (number.digit_count <= JsonNumber::kExactDigits) {
    const auto magnitude = static_cast<int64_t>(number.digits);
    cell = Cell::Integer(number.negative ? -magnitude : magnitude);
  } else {
    cell = LongInteger(number);
  }
  return true;
}

/// Validates the value at `at`, and returns the cursor after it, or null.
[[gnu::always_inline]] inline Cursor ReadValue(JsonTokens& tokens, Cursor at, int depth,
                                               Arena& arena, Cell& cell) {
  std::string_view token = tokens.Text(at, at + 1);
  if (token[0] == '"') {
    const char* inside = token.data() + 1;
    if (!tokens.Unquote(token)) return nullptr;
    cell = Cell::Text(token.data() == inside ? token : arena.Copy(token));
  } else if (token[0] <= '9') {
    if (!ReadNumber(token, cell)) return nullptr;
  } else if (token[0] == '{' || token[0] == '[') {
    const Cursor next = tokens.Skip(at, depth);
    if (!next) return nullptr;
    cell =
        Cell::Of(token[0] == '{' ? Kind::kObject : Kind::kJson, Type::kJson, tokens.Text(at, next));
    return next;
  } else if (JsonTokens::IsBoolean(token)) {
    cell = Cell::Boolean(token.size() == 4);
  } else if (token == "null") {
    cell = Cell::Null();
  } else {
    return nullptr;
  }
  return at + 1;
}

std::string_view WhyInvalid(std::string_view json) {
  if (json.find_first_not_of(" \t\r\n") == std::string_view::npos) {
    return "it is empty, which is not JSON. A tombstone is a null value";
  }
  if (json[0] == '\0') return "it is not JSON, and starts like a schema registry's frame";
  if (json[0] == '\xff') return "it is not JSON, and starts like Arrow IPC. Use ArrowIpcConverter";
  return IsUtf8(json) ? "it is not valid JSON" : "it is not UTF-8 text";
}

}  // namespace

std::optional<Cell> ParseJson(std::string_view json, Arena& arena) {
  JsonTokens tokens;
  Cell cell;
  const Cursor first = FindTokens(tokens, json);
  if (!first || ReadValue(tokens, first, kJsonMaxDepth, arena, cell) != tokens.end()) {
    return std::nullopt;
  }
  return cell;
}

std::span<const Member> MembersOf(const Cell& cell, Arena& arena) {
  if (cell.kind == Kind::kStruct || cell.kind == Kind::kNull) return cell.members();
  if (cell.kind != Kind::kObject && cell.kind != Kind::kJson) return {};
  thread_local std::vector<Member> members;
  members.clear();
  JsonTokens tokens;
  const Cursor first = FindTokens(tokens, cell.text());
  const bool is_object = cell.kind == Kind::kObject;
  if (!first || (!is_object && tokens.Sign(first) != '[')) return {};
  // The text was validated when the cell was made, so its depth needs no second limit.
  tokens.Each(first, is_object ? '}' : ']', [&](Cursor at) {
    Member& member = members.emplace_back();
    if (is_object) {
      Cell name;
      ReadValue(tokens, at, 0, arena, name);
      member.name = name.text();
      at += 2;
    }
    return ReadValue(tokens, at, INT32_MAX, arena, member.cell);
  });
  return arena.Copy(members);
}

Cell MemberOf(const Cell& cell, std::string_view name, Arena& arena) {
  if (!cell.has_fields()) return {};
  const auto found = std::ranges::find_last(MembersOf(cell, arena), name, &Member::name);
  return found.empty() ? Cell() : found.front().cell;
}

void JsonRows::Expect(std::string_view run) { in_run_ = FindTokens(tokens_, run); }

void JsonRows::Read(int row, std::string_view json) {
  if (in_run_ && ReadInRun(row, json)) return;
  // Keys are mostly a number or a word, which need no tokens.
  if (!json.empty() && json[0] >= '-' && json[0] <= '9' && ReadNumber(json, side_.whole[row]))
    return;
  if (std::ssize(json) > kJsonMaxBytes) {
    sheet_.Fail(row, Reason::kTooLarge, "it is larger than 32 MiB, the limit for JSON");
    return;
  }
  Cursor at = FindTokens(tokens_, json);
  if (at) {
    at = tokens_.Sign(at) == '{'
             ? Object(row, at)
             : ReadValue(tokens_, at, kJsonMaxDepth, sheet_.arena, side_.whole[row]);
  }
  if (at && at == tokens_.end()) {
    if (repeated_) sheet_.FailTwice(row, *std::exchange(repeated_, nullptr));
    return;
  }
  repeated_ = nullptr;
  if (tokens_.too_deep()) {
    sheet_.Fail(row, Reason::kTooDeep, "it nests more than 128 deep, the limit for JSON");
  } else if (side_.full()) {
    sheet_.FailFull(row);
  } else {
    sheet_.Fail(row, Reason::kMalformed, WhyInvalid(json));
  }
}

/// Succeeds if the run's next tokens make one good object that fills the text. Otherwise a quote in
/// it may have spoilt the tokens after it too, so the run ends.
bool JsonRows::ReadInRun(int row, std::string_view json) {
  const Cursor first = std::exchange(in_run_, nullptr);
  if (first == tokens_.end() || tokens_.Place(first) < json.data() || tokens_.Sign(first) != '{') {
    return false;
  }
  const Cursor next = Object(row, first);
  if (next && !repeated_ && tokens_.Place(next - 1) < json.end() &&
      tokens_.Place(next) >= json.end()) {
    in_run_ = next;
    return true;
  }
  repeated_ = nullptr;
  side_.ClearFields(row);
  return false;
}

Cursor JsonRows::Object(int row, Cursor at) {
  side_.whole[row].kind = Kind::kSpread;
  return tokens_.Each(at, '}', [&] [[gnu::always_inline]] (Cursor key) -> Cursor {
    if (!tokens_.IsMember(key)) return nullptr;
    Column* column = side_.by_spelling.Find(JsonTokens::Inside(tokens_.Text(key, key + 1)));
    if (!column) column = Learn(key);
    if (!column) return nullptr;
    Cell& cell = column->cells[row];
    if (cell.present()) [[unlikely]] {
      repeated_ = column;
    }
    return ReadValue(tokens_, key + 2, kJsonMaxDepth - 1, sheet_.arena, cell);
  });
}

[[gnu::noinline]] Column* JsonRows::Learn(Cursor key) {
  std::string_view name = tokens_.Text(key, key + 1);
  const std::string_view spelling = JsonTokens::Inside(name);
  if (!tokens_.Unquote(name) || side_.full()) return nullptr;
  Column& column = side_.Get(name);
  side_.by_spelling.Add(spelling, &column);
  return &column;
}

}  // namespace tailrace::connect
