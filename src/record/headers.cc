#include "tailrace/record/headers.h"

#include <cstdint>
#include <cstring>

#include <arrow/util/endian.h>

namespace tailrace {
namespace {

constexpr int32_t kNullLength = -1;

void AppendInt32(int64_t value, std::string& out) {
  const int32_t big_endian = arrow::bit_util::ToBigEndian(static_cast<int32_t>(value));
  out.append(reinterpret_cast<const char*>(&big_endian), sizeof(big_endian));
}

void AppendBytes(std::optional<std::string_view> bytes, std::string& out) {
  AppendInt32(bytes ? std::ssize(*bytes) : kNullLength, out);
  out += bytes.value_or("");
}

bool TakeInt32(std::string_view& in, int32_t& value) {
  if (in.size() < sizeof(value)) return false;
  std::memcpy(&value, in.data(), sizeof(value));
  value = arrow::bit_util::FromBigEndian(value);
  in.remove_prefix(sizeof(value));
  return true;
}

bool TakeBytes(std::string_view& in, std::optional<std::string_view>& bytes) {
  int32_t length = 0;
  if (!TakeInt32(in, length) || length < kNullLength || length > std::ssize(in)) return false;
  if (length == kNullLength) return true;
  bytes = in.substr(0, length);
  in.remove_prefix(length);
  return true;
}

}  // namespace

void EncodeHeaders(std::span<const Header> headers, std::string& out) {
  out.clear();
  AppendInt32(std::ssize(headers), out);
  for (const Header& header : headers) {
    AppendBytes(header.key, out);
    AppendBytes(header.value, out);
  }
}

std::string EncodeHeaders(std::span<const Header> headers) {
  std::string out;
  EncodeHeaders(headers, out);
  return out;
}

bool DecodeHeaders(std::string_view encoded, std::vector<Header>& out) {
  out.clear();
  int32_t count = 0;
  if (!TakeInt32(encoded, count) || count < 0) return false;
  for (; count > 0; --count) {
    std::optional<std::string_view> key;
    std::optional<std::string_view> value;
    if (!TakeBytes(encoded, key) || !key || !TakeBytes(encoded, value)) return false;
    out.push_back({*key, value});
  }
  return encoded.empty();
}

}  // namespace tailrace
