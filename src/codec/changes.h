#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tailrace/codec/codec.h"

namespace tailrace {

/// What the records of a change stream do.
struct Changes {
  enum class Op : uint8_t { kNothing, kInsert, kUpdate, kDelete, kTruncate };

  static bool SetsRow(Op op) { return op == Op::kInsert || op == Op::kUpdate; }

  struct Change {
    Op op = Op::kNothing;
    /// Its place in the database's log.
    std::optional<int64_t> sequence;
    /// By the database's clock.
    std::optional<int64_t> time_ms;
  };

  /// By record.
  std::vector<Change> of_record;
  /// By column: the records, ascending, that hold only a placeholder for an unchanged value.
  std::map<std::string, std::vector<int32_t>> unchanged;
};

namespace debezium {

inline constexpr std::string_view kNoEvent =
    "the value is not a Debezium event, whose \"op\" is c, u, r, d, t or m. Remove `envelope` if "
    "a transform has unwrapped the events";
inline constexpr std::string_view kNoRow = "the event sets a row, but its \"after\" holds none";

std::optional<Changes::Op> OpNamed(std::string_view name);

/// Finds an event's place in the log from the members of its `source`.
class SequenceFinder {
 public:
  static bool Reads(std::string_view member);
  /// `text` is a number's digits or a string's content. Nothing stands for null.
  void Add(std::string_view member, std::optional<std::string_view> text);
  Changes::Change ChangeOf(Changes::Op op) const { return {op, sequence(), time_ms_}; }

 private:
  std::optional<int64_t> sequence() const;

  /// Whether the database has a position of its own, even if this event lacks it.
  bool has_log_ = false;
  std::optional<int64_t> position_;
  std::optional<int64_t> file_;
  std::optional<int64_t> time_ms_;
  std::optional<int64_t> time_us_;
};

/// Gives `decoded` its changes, and finds the placeholders in its rows.
void Attach(Changes changes, Decoded& decoded);

}  // namespace debezium
}  // namespace tailrace
