#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

namespace tailrace {

/// One record header, pointing into memory that someone else owns.
struct Header {
  std::string_view key;
  std::optional<std::string_view> value;

  bool operator==(const Header&) const = default;
};

/// The encoding of an empty list.
inline constexpr std::string_view kNoHeaders{"\0\0\0\0", 4};

/// Replaces `out` with a count, then each key and value behind its length (-1 for null), all as
/// big-endian int32. Order and duplicates survive.
void EncodeHeaders(std::span<const Header> headers, std::string& out);
std::string EncodeHeaders(std::span<const Header> headers);

/// Replaces `out` with views into `encoded`. False on truncation, trailing bytes or a bad length.
bool DecodeHeaders(std::string_view encoded, std::vector<Header>& out);

}  // namespace tailrace
