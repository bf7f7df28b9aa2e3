#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace tailrace {

/// One record's tokens, as simdjson's first stage finds them: it has checked UTF-8 and the ends of
/// strings, and nothing else. Walking its index directly takes half the time of its On-Demand
/// iterators, which keep their state in memory.
///
/// Texts are followed by 64 readable bytes. All instances on a thread share buffers, so only the
/// last record found is valid.
class JsonTokens {
 public:
  using Cursor = const uint32_t*;

  /// Returns the first token, or null if there is none or the record is invalid. The record is
  /// copied unless enough can be read after it, before `readable_end`.
  Cursor Find(std::string_view record, const uint8_t* readable_end);

  Cursor end() const { return end_; }

  const char* Place(Cursor at) const { return text_ + *at; }

  /// A token's first character.
  char Sign(Cursor at) const { return text_[*at]; }

  /// The text from the start of token `from` to the end of the one before `to`.
  [[gnu::always_inline]] std::string_view Text(Cursor from, Cursor to) const {
    const char* last = text_ + *to;
    while (IsSpace(last[-1])) --last;
    return {text_ + *from, last};
  }

  /// Whether a string, a colon and another token follow.
  bool IsMember(Cursor at) const { return end_ - at > 2 && Sign(at) == '"' && Sign(at + 1) == ':'; }

  /// Calls `visit` on each of the comma-separated parts between the bracket at `at` and `close`.
  /// Like `visit`, returns the cursor after what it has read, or null.
  template <typename Visit>
  [[gnu::always_inline]] Cursor Each(Cursor at, char close, Visit visit) const {
    ++at;
    if (at != end_ && Sign(at) == close) return at + 1;
    while (true) {
      at = visit(at);
      if (!at || at == end_) return nullptr;
      const char sign = Sign(at++);
      if (sign != ',') return sign == close ? at : nullptr;
    }
  }

  /// Checks the grammar of the value at `at`, in which objects and arrays may nest `depth` deep.
  /// Returns the cursor after it, or null.
  Cursor Skip(Cursor at, int depth);
  /// Whether `Skip` failed for depth.
  bool too_deep() const { return too_deep_; }

  static std::string_view Inside(std::string_view string) {
    return {string.data() + 1, string.size() - 2};
  }

  /// Replaces a string token by what it stands for, until the next call. False for a bad escape.
  [[gnu::always_inline]] bool Unquote(std::string_view& string) const {
    string = Inside(string);
    if (!has_escapes_ || !string.contains('\\')) return true;
    string = Unescape(string);
    return string.data() != nullptr;
  }

  /// Without a branch on which it is.
  static bool IsBoolean(std::string_view token) {
    const auto word = [](const char* text) {
      uint32_t bytes = 0;
      std::memcpy(&bytes, text, sizeof(bytes));
      return bytes;
    };
    const size_t is_false = token[0] == 'f' ? 1 : 0;
    return token.size() == 4 + is_false &&
           word(token.data() + is_false) == word(&"truealse"[4 * is_false]);
  }

 private:
  static bool IsSpace(char letter) {
    return letter <= ' ' && (letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t');
  }

  static std::string_view Unescape(std::string_view inside);

  const char* text_ = nullptr;
  Cursor end_ = nullptr;
  bool has_escapes_ = false;
  bool too_deep_ = false;
};

/// Whether `text` is one JSON value. `readable_end` is as for `JsonTokens::Find`.
bool IsValidJson(std::string_view text, const uint8_t* readable_end = nullptr);

}  // namespace tailrace
