#include "codec/avro_scanner.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string>

#include "codec/scalar_text.h"

namespace tailrace::avro {
namespace {

void PutText(std::string_view text, ByteBuffer& out) {
  std::string quoted;
  AppendJsonString(text, quoted);
  out.Append(quoted);
}

/// Each byte becomes the code point of its value.
void PutCodePoints(std::string_view bytes, ByteBuffer& out) {
  std::string text;
  for (const char letter : bytes) {
    const auto byte = static_cast<uint8_t>(letter);
    if (byte >= 0x80) text += static_cast<char>(0xc0 | byte >> 6);
    text += static_cast<char>(byte & (byte >= 0x80 ? 0xbf : 0x7f));
  }
  PutText(text, out);
}

void PutFraction(double value, ByteBuffer& out) {
  if (!std::isfinite(value)) {
    return PutText(std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity", out);
  }
  char text[kScalarTextBytes];
  out.Append({text, WriteFraction(value, text)});
}

/// Ends an object or array whose members were each followed by a comma.
void Close(char bracket, ByteBuffer& out) {
  if (out.data()[out.size() - 1] == ',') out.Advance(-1);
  out.Push(bracket);
}

}  // namespace

Position Scanner::TooLarge() {
  static_assert(kAvroMaxExpandedBytes == 64 << 20);
  return Fail(Reason::kTooLarge, "the Avro value would take more than 64 MiB as columns");
}

Position Scanner::TooDeep() {
  static_assert(kAvroMaxDepth == 128);
  return Fail(Reason::kTooDeep, "the Avro value nests more than 128 deep");
}

std::pair<Position, int64_t> Scanner::VeryLong(Position at, Position end) {
  uint64_t bits = 0;
  for (int shift = 0; at < end; shift += 7) {
    const uint64_t byte = *at++;
    if (shift == 63 && byte > 1) {
      return {Fail(Reason::kMalformed, "an Avro long has more than 64 bits"), 0};
    }
    bits |= (byte & 0x7f) << shift;
    if (byte < 0x80) return {at, Unzigzag(bits)};
  }
  return {Truncated(), 0};
}

std::pair<Position, int64_t> Scanner::OddBlock(const Type& type, int64_t count, Position at,
                                               Position end) {
  if (count < 0) {
    std::string_view block;
    if (Bytes(at, end, block) == nullptr) return {nullptr, 0};
    at = Begin(block);
    count = -std::max(count, -kAvroMaxExpandedBytes - 1);
  }
  if (count > end - at && (type.kind == Kind::kMap || !type.members[0]->weightless)) {
    return {Fail(Reason::kMalformed, "an Avro array or map claims more items than it has bytes"),
            0};
  }
  return {count <= kAvroMaxExpandedBytes ? at : TooLarge(), count};
}

bool Scanner::DropKeys(size_t first) {
  constexpr size_t kMaxToCompareInPairs = 8;
  const std::span keys = std::span(keys_).subspan(first);
  bool repeats = false;
  if (keys.size() > kMaxToCompareInPairs) {
    std::ranges::sort(keys);
    repeats = std::ranges::adjacent_find(keys) != keys.end();
  } else {
    for (size_t index = 1; index < keys.size(); ++index) {
      for (const std::string_view earlier : keys.first(index)) repeats |= earlier == keys[index];
    }
  }
  keys_.resize(first);
  if (repeats) Fail(Reason::kDuplicateField, "an Avro map has two entries with the same key");
  return !repeats;
}

Position Scanner::Skip(const Type& type, Position at, Position end, int depth) {
  if (type.weightless) return at;
  int64_t number = 0;
  std::string_view bytes;
  switch (type.kind) {
    case Kind::kBoolean:
      return Take(1, at, end, bytes);
    case Kind::kFloat:
      return Take(sizeof(float), at, end, bytes);
    case Kind::kDouble:
      return Take(sizeof(double), at, end, bytes);
    case Kind::kBytes:
    case Kind::kString:
    case Kind::kFixed:
      return BytesOf(type, at, end, bytes);
    case Kind::kUnion:
      at = Choice(type.members.size(), at, end, number);
      return at != nullptr ? Skip(*type.members[number], at, end, depth) : nullptr;
    case Kind::kRecord:
      if (depth == kAvroMaxDepth) return TooDeep();
      for (const Field& field : type.fields) {
        if (at != nullptr) at = Skip(*field.type, at, end, depth + 1);
      }
      return at;
    case Kind::kArray:
    case Kind::kMap:
      if (depth == kAvroMaxDepth) return TooDeep();
      return Items(type, 1, at, end, [&](Position item) {
        if (type.kind == Kind::kMap) item = Bytes(item, end, bytes);
        return item != nullptr ? Skip(*type.members[0], item, end, depth + 1) : nullptr;
      });
    default:
      return Long(at, end, number);
  }
}

/// Logical types are written as their base type, and a float with a double's digits, so that it
/// reads back the same as either.
Position Scanner::JsonScalar(const Step& step, Position at, Position end, ByteBuffer& out) {
  const Kind written = step.writer->kind;
  bool flag = false;
  int64_t integer = 0;
  float narrow = 0;
  double wide = 0;
  std::string_view bytes;
  switch (step.reader->kind) {
    case Kind::kNull:
      out.Append("null");
      return at;
    case Kind::kBoolean:
      at = Boolean(at, end, flag);
      out.Append(flag ? "true" : "false");
      return at;
    case Kind::kInt:
    case Kind::kLong:
      at = Integer(written, at, end, integer);
      out.Append(std::to_string(integer));
      return at;
    case Kind::kFloat:
      at = Promoted(written, at, end, narrow);
      PutFraction(narrow, out);
      return at;
    case Kind::kDouble:
      at = written == Kind::kDouble ? Fraction(at, end, wide) : Promoted(written, at, end, wide);
      PutFraction(wide, out);
      return at;
    case Kind::kString:
      at = Text(at, end, bytes);
      if (at != nullptr) PutText(bytes, out);
      return at;
    default:
      at = BytesOf(*step.writer, at, end, bytes);
      PutCodePoints(bytes, out);
      return at;
  }
}

Position Scanner::JsonRecord(const Step& step, Position at, Position end, int depth,
                             ByteBuffer& out) {
  out.Push('{');
  for (const Member& member : step.members) {
    if (member.column < 0) {
      at = Skip(*member.step->writer, at, end, depth);
    } else {
      PutText(step.reader->fields[member.column].name, out);
      out.Push(':');
      at = Json(*member.step, at, end, depth, out);
      out.Push(',');
    }
    if (at == nullptr) return nullptr;
  }
  Close('}', out);
  return at;
}

Position Scanner::Json(const Step& step, Position at, Position end, int depth, ByteBuffer& out) {
  if (depth == 0) text_charged_ = out.size();
  const bool nests = step.op == Op::kRecord || step.op == Op::kArray || step.op == Op::kMap;
  if (nests && depth++ == kAvroMaxDepth) return TooDeep();
  const auto item = [&](Position start) {
    start = Json(*step.inner, start, end, depth, out);
    out.Push(',');
    return start;
  };
  int64_t branch = 0;
  std::string_view symbol;
  switch (step.op) {
    case Op::kRecord:
      at = JsonRecord(step, at, end, depth, out);
      break;
    case Op::kArray:
      out.Push('[');
      at = Items(*step.writer, step.item_weight, at, end, item);
      Close(']', out);
      break;
    case Op::kMap:
      out.Push('{');
      at = Entries(step, at, end, [&](std::string_view key, Position value) {
        PutText(key, out);
        out.Push(':');
        return item(value);
      });
      Close('}', out);
      break;
    case Op::kOptional:
    case Op::kUnion:
      at = Choice(step.branches.size(), at, end, branch);
      return at != nullptr ? Json(*step.branches[branch], at, end, depth, out) : nullptr;
    case Op::kBranch:
      out.Push('{');
      PutText(step.reader->name, out);
      out.Push(':');
      at = item(at);
      Close('}', out);
      break;
    case Op::kDefault:
      return Json(*step.inner, Begin(step.text), End(step.text), depth, out) ? at : nullptr;
    case Op::kEnum:
      at = Symbol(step, at, end, symbol);
      PutText(symbol, out);
      break;
    case Op::kFail:
      return Fail(Reason::kMismatch, step.text);
    default:
      at = JsonScalar(step, at, end, out);
  }
  if (at == nullptr) return nullptr;
  const int64_t charged = std::exchange(text_charged_, out.size());
  return Spend(out.size() - charged) ? at : nullptr;
}

}  // namespace tailrace::avro
