#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <arrow/status.h>

#include "base/byte_buffer.h"
#include "codec/protobuf_types.h"
#include "codec/protobuf_wire.h"

namespace tailrace::protobuf {

/// A configuration fault, naming the field, if `message` reaches a type that no key may hold.
arrow::Status CheckKeyType(const MessageType& message);

/// Rewrites a body so that each field comes once and in order: repeats are merged, cleared oneof
/// members and unknown fields dropped, and maps sorted. One thread may use it.
///
/// For `Spelling::kCanonical` the result is the canonical key, and whatever would be dropped
/// without having been overwritten is a flaw.
class Normalizer {
 public:
  /// With `payloads`, what each `Any` holds is checked too.
  explicit Normalizer(Spelling spelling, const Types* payloads = nullptr)
      : canonical_(spelling == Spelling::kCanonical), payloads_(payloads) {}

  /// `body` lies `depth` messages deep. It is followed by `ByteBuffer::kSlackBytes`, and so is the
  /// result, which lasts until the next run. Without one, `flaw` is set.
  std::optional<std::string_view> Run(const MessageType& type, std::string_view body, int depth,
                                      Flaw& flaw);

  /// Roughly what libprotobuf would allocate for the messages of the last run.
  int64_t object_bytes() const { return object_bytes_; }

 private:
  /// One appearance of a field: a value, a packed run of them, or a part of a message.
  struct Piece {
    const char* data;
    uint32_t size;
    uint32_t rank;  ///< In the message's `by_number`.

    std::string_view bytes() const { return {data, size}; }
  };
  /// Indexes into `pieces_`.
  struct Range {
    size_t first;
    size_t last;
  };
  /// The member that came last, and where its unbroken run of pieces began.
  struct Choice {
    const Field* field = nullptr;
    const char* since = nullptr;
  };

  bool Scan(const MessageType& type, std::string_view part, int depth, size_t choices);
  bool Message(const MessageType& type, Range parts, int depth);
  bool Member(const Field& field, Range pieces, Choice choice, int depth);
  bool Single(const Field& field, Range pieces, bool keep_default, int depth);
  bool Nested(const Field& field, Range pieces, int depth);
  bool CheckOnly(const MessageType& type, Range parts, int depth);
  bool Payload(Range pieces, int depth);
  bool Numbers(const Field& field, Range pieces);
  bool Map(const Field& field, Range pieces, int depth);
  /// Whether a closed enum lacks the number that `bits` hold.
  static bool IsUnknown(const Field& field, uint64_t bits);
  /// Returns whether to go on without the value.
  bool DropUnknown();
  const char* ReadNumber(Kind kind, const char* at, uint64_t& bits) const;

  bool canonical_;
  const Types* payloads_;
  int64_t object_bytes_ = 0;
  ByteBuffer out_;
  Flaw* flaw_ = nullptr;
  std::vector<Piece> pieces_;  // A stack, as is `choices_`.
  std::vector<Choice> choices_;
  bool entry_is_unknown_ = false;  // Of the map entry written last.
};

}  // namespace tailrace::protobuf
