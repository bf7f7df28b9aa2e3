#include "codec/changes.h"

#include <algorithm>
#include <array>
#include <charconv>

#include <arrow/array.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/type_traits.h>

#include "codec/array_layout.h"

namespace tailrace::debezium {
namespace {

using Op = Changes::Op;

constexpr std::string_view kPlaceholder = "__debezium_unavailable_value";
/// How it is spelt in an array of UUIDs.
constexpr std::string_view kUuidPlaceholder = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";
constexpr std::string_view kBase64Placeholder = "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
/// Leaves room for a binlog of a terabyte.
constexpr int kBinlogOffsetBits = 40;

std::optional<int64_t> NumberIn(std::optional<std::string_view> text) {
  int64_t number = 0;
  if (!text) return std::nullopt;
  const auto [end, error] = std::from_chars(text->begin(), text->end(), number);
  return error == std::errc() && end == text->end() ? std::optional(number) : std::nullopt;
}

/// The placeholder in every form that text or JSON text gives it.
const std::vector<std::string>& TextForms() {
  static const auto forms = [] {
    const auto quoted = [](std::string_view text) { return '"' + std::string(text) + '"'; };
    const std::string word = quoted(kPlaceholder);
    std::string codes;
    for (const char letter : kPlaceholder) codes += "," + std::to_string(letter);
    return std::vector<std::string>{std::string(kPlaceholder),
                                    std::string(kBase64Placeholder),
                                    word,
                                    "[" + word + "]",
                                    "[" + quoted(kUuidPlaceholder) + "]",
                                    "[" + quoted(kBase64Placeholder) + "]",
                                    "{" + word + ":" + word + "}",
                                    "[" + codes.substr(1) + "]"};
  }();
  return forms;
}

bool IsPlaceholder(std::string_view text) {
  constexpr size_t kMaxBytes = 200;
  if (text.size() < kPlaceholder.size() || text.size() > kMaxBytes) return false;
  if (text[0] != '[' && text[0] != '{') return std::ranges::contains(TextForms(), text);
  std::array<char, kMaxBytes> packed;
  const char* end = std::ranges::remove_copy(text, packed.data(), ' ').out;
  return std::ranges::contains(TextForms(), std::string_view(packed.data(), end));
}

bool IsBinaryLike(const arrow::DataType& type) {
  return arrow::is_binary_like(StorageType(type).id());
}

std::string_view TextAt(const arrow::ArrayData& texts, int64_t row) {
  const auto* offsets = texts.GetValues<int32_t>(1) + row;
  const char* bytes = texts.GetValues<char>(2, 0);
  return {bytes + offsets[0], bytes + offsets[1]};
}

/// An array holds the placeholder as its one item, or as the codes of its letters.
bool HoldsPlaceholder(const arrow::ListArray& lists, int64_t row) {
  const int64_t first = lists.value_offset(row);
  const arrow::ArrayData* items = lists.values()->data().get();
  if (lists.type_id() == arrow::Type::MAP) items = items->child_data[0].get();
  if (lists.value_length(row) == 1 && IsBinaryLike(*items->type)) {
    const std::string_view text = TextAt(*items, first);
    return text == kUuidPlaceholder || IsPlaceholder(text);
  }
  if (lists.value_length(row) != std::ssize(kPlaceholder) ||
      !arrow::is_integer(items->type->id())) {
    return false;
  }
  const int width = items->type->byte_width();
  const uint8_t* next = items->GetValues<uint8_t>(1, (items->offset + first) * width);
  return std::ranges::all_of(kPlaceholder, [&](char letter) {
    int64_t code = 0;
    std::memcpy(&code, std::exchange(next, next + width), width);
    return code == letter;
  });
}

}  // namespace

std::optional<Op> OpNamed(std::string_view name) {
  if (name == "c" || name == "r") return Op::kInsert;
  if (name == "u") return Op::kUpdate;
  if (name == "d") return Op::kDelete;
  if (name == "t") return Op::kTruncate;
  return name == "m" ? std::optional(Op::kNothing) : std::nullopt;
}

bool SequenceFinder::Reads(std::string_view member) {
  return member == "lsn" || member == "scn" || member == "file" || member == "pos" ||
         member == "ts_ms" || member == "ts_us";
}

void SequenceFinder::Add(std::string_view member, std::optional<std::string_view> text) {
  if (member == "ts_ms") {
    time_ms_ = NumberIn(text);
  } else if (member == "ts_us") {
    time_us_ = NumberIn(text);
  } else if (member == "file") {
    if (text) file_ = NumberIn(text->substr(text->rfind('.') + 1));
  } else {
    has_log_ = true;
    position_ = NumberIn(text);
  }
}

std::optional<int64_t> SequenceFinder::sequence() const {
  constexpr int64_t kMaxFile = INT64_MAX >> kBinlogOffsetBits;
  if (position_ && file_ && *file_ >= 0 && *file_ <= kMaxFile) {
    return *file_ << kBinlogOffsetBits | *position_;
  }
  if (has_log_) return position_;
  int64_t time_us = 0;
  if (time_us_ || !time_ms_ || __builtin_mul_overflow(*time_ms_, 1000, &time_us)) return time_us_;
  return time_us;
}

void Attach(Changes changes, Decoded& decoded) {
  if (decoded.wants_columns) return;
  for (const auto& fault : decoded.faults) changes.of_record[fault.index] = {};
  const arrow::RecordBatch& rows = *decoded.rows;
  for (int column = 0; column < rows.num_columns(); ++column) {
    const std::shared_ptr<arrow::Array> values = rows.column(column);
    const auto* lists = dynamic_cast<const arrow::ListArray*>(values.get());
    if (!lists && !IsBinaryLike(*values->type())) continue;
    for (int64_t row = 0; row < values->length(); ++row) {
      if (lists ? HoldsPlaceholder(*lists, row) : IsPlaceholder(TextAt(*values->data(), row))) {
        changes.unchanged[rows.column_name(column)].push_back(decoded.record_of_row[row]);
      }
    }
  }
  decoded.changes = std::make_shared<Changes>(std::move(changes));
}

}  // namespace tailrace::debezium
