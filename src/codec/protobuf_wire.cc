#include "codec/protobuf_wire.h"

#include <limits>

namespace tailrace::protobuf {
namespace {

const char* ReadGroup(uint64_t tag, const char* at, const char* end, int depth,
                      std::string_view& value, Flaw& flaw) {
  if (depth > kMaxDepth) {
    flaw.TooDeep();
    return nullptr;
  }
  const char* const start = at;
  while (at < end) {
    uint64_t inner = 0;
    const char* next = ReadVarint(at, inner);
    if (next == nullptr || next > end) break;
    if (inner == MakeTag(tag >> 3, Wire::kEndGroup)) {
      value = {start, at};
      return next;
    }
    at = ReadAnyValue(inner, next, end, depth, value, flaw);
    if (at == nullptr) return nullptr;
  }
  flaw.Malformed();
  return nullptr;
}

}  // namespace

bool Flaw::Set(Reason why, std::string_view text) {
  reason = why;
  detail = text;
  return false;
}

bool Flaw::Set(Reason why, const Field& field, std::string_view text) {
  Set(why, "field \"");
  detail.append(field.full_name).append("\" ").append(text);
  return false;
}

bool Flaw::Malformed() {
  return Set(Reason::kMalformed,
             "it is not Protobuf, or is cut short. Check the format and the message type");
}

bool Flaw::TooLarge() {
  return Set(Reason::kTooLarge, "it is larger than 32 MiB, the limit for Protobuf");
}

bool Flaw::TooDeep() {
  return Set(Reason::kTooDeep, "it nests more than 100 deep, the limit for Protobuf");
}

bool Flaw::NotUtf8(const Field& field) {
  return Set(Reason::kMalformed, field, "is not UTF-8. If it is not text, declare it as bytes");
}

bool Flaw::BadTimestamp(const Field& field) {
  return Set(Reason::kMismatch, field,
             "is not a valid Timestamp: its seconds are out of range, or its nanos are not from 0 "
             "to 999,999,999");
}

const char* ReadAnyValue(uint64_t tag, const char* at, const char* end, int depth,
                         std::string_view& value, Flaw& flaw) {
  const char* next = nullptr;
  if (tag >= 8 && tag <= std::numeric_limits<uint32_t>::max() && at <= end) {
    const auto wire = static_cast<Wire>(tag & 7);
    if (wire == Wire::kStartGroup) return ReadGroup(tag, at, end, depth + 1, value, flaw);
    uint64_t ignored = 0;
    if (wire == Wire::kVarint) next = ReadVarint(at, ignored);
    if (wire == Wire::kFixed64) next = at + sizeof(uint64_t);
    if (wire == Wire::kFixed32) next = at + sizeof(uint32_t);
    if (next != nullptr) value = {at, next};
    if (wire == Wire::kSized) next = ReadSized(at, end, value);
  }
  if (next != nullptr && next <= end) return next;
  flaw.Malformed();
  return nullptr;
}

}  // namespace tailrace::protobuf
