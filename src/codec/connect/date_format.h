#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>

#include "base/byte_buffer.h"

namespace tailrace::connect {

/// A pattern of Java's SimpleDateFormat, in UTC and English. Unlike Java's, it reads `S` as the
/// digits of a fraction, and takes neither a day that does not exist nor text left over.
class DateFormat {
 public:
  /// The years 1 to 9999, in microseconds since 1970.
  static constexpr int64_t kFirst = -62'135'596'800'000'000;
  static constexpr int64_t kLast = 253'402'300'799'999'999;

  static arrow::Result<DateFormat> Make(std::string_view pattern);

  std::optional<int64_t> Parse(std::string_view text) const;
  /// `micros` must be from `kFirst` to `kLast`.
  void Write(int64_t micros, ByteBuffer& out) const;

 private:
  struct Token {
    /// 0 for `literal`.
    char letter = 0;
    int count = 0;
    char literal = 0;

    bool is_number = false;
    /// A number that another follows at once has exactly `count` digits.
    bool fixed_width = false;
  };
  struct Fields;

  void Classify();
  bool Take(const Token& token, std::string_view& text, Fields& fields) const;

  std::vector<Token> tokens_;
  /// It begins as RFC 3339 does, up to the seconds, and has at most a fraction and a zone after.
  bool is_standard_ = false;
  /// Two digits name one of the hundred years from this one.
  int first_short_year_ = 0;
};

}  // namespace tailrace::connect
