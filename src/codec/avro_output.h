#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string_view>

#include "base/byte_buffer.h"
#include "codec/wire_schema.h"

namespace tailrace::avro {

inline void PutLong(int64_t value, ByteBuffer& out) {
  uint64_t rest = (static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63);
  uint8_t* const start = out.Room(10);
  uint8_t* at = start;
  for (; rest >= 0x80; rest >>= 7) *at++ = static_cast<uint8_t>(rest | 0x80);
  *at++ = static_cast<uint8_t>(rest);
  out.Advance(at - start);
}

inline void PutBytes(std::string_view bytes, ByteBuffer& out) {
  PutLong(std::ssize(bytes), out);
  out.Append(bytes);
}

template <typename Float>
void PutFloat(Float value, Spelling spelling, ByteBuffer& out) {
  if (spelling == Spelling::kCanonical) {
    if (value == 0) value = 0;  // Not -0.
    if (std::isnan(value)) value = std::numeric_limits<Float>::quiet_NaN();
  }
  out.Push(value);
}

/// Big-endian two's complement, without the leading bytes that only repeat the sign.
inline std::string_view ShortestInteger(std::string_view bytes) {
  while (bytes.size() > 1 && bytes[0] == (static_cast<int8_t>(bytes[1]) < 0 ? '\xff' : '\0')) {
    bytes.remove_prefix(1);
  }
  return bytes;
}

}  // namespace tailrace::avro
