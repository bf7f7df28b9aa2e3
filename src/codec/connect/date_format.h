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

    bool is_number() const;
  };
  struct Fields;

  bool Take(const Token& token, bool fixed_width, std::string_view& text, Fields& fields) const;

  std::vector<Token> tokens_;
  /// Two digits name one of the hundred years from this one.
  int first_short_year_ = 0;
};

}  // namespace tailrace::connect
