#pragma once

#include <string>
#include <string_view>

#include "tailrace/codec/schema_codec.h"
#include "unit/codec/codecs.h"

namespace tailrace::codecs {

/// Bytes from pairs of hex digits. Spaces are ignored.
inline std::string Hex(std::string digits) {
  std::erase(digits, ' ');
  std::string bytes;
  for (size_t at = 0; at < digits.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(digits.substr(at, 2), nullptr, 16));
  }
  return bytes;
}

/// With `padding` bytes that add nothing, as far as `max_bytes` allows.
inline std::string Varint(uint64_t value, int padding = 0, size_t max_bytes = 10) {
  std::string bytes;
  do {
    bytes += static_cast<char>(value | 0x80);
    value >>= 7;
  } while (value > 0 || (padding-- > 0 && bytes.size() < max_bytes));
  bytes.back() &= 0x7f;
  return bytes;
}

inline std::string SizedField(uint32_t number, const std::string& bytes) {
  return Varint(number << 3 | 2) + Varint(bytes.size()) + bytes;
}

/// Bare bodies of the schema's first message.
inline Decoded DecodeProtobuf(const std::string& text, const Values& values) {
  return Decode(*Ok(MakeSchemaDecoder({SchemaFormat::kProtobuf, SchemaText{text}})), values);
}

inline std::shared_ptr<Encoder> ProtobufEncoder(const std::string& text, Part part = Part::kValue) {
  return Ok(MakeSchemaEncoder(
      {.format = SchemaFormat::kProtobuf, .schema = SchemaText{text}, .part = part}));
}

}  // namespace tailrace::codecs
