#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <arrow/type_fwd.h>

#include "base/byte_buffer.h"
#include "codec/changes.h"
#include "codec/json_shape.h"

namespace tailrace {

/// Turns JSON text into other JSON text, without rounding a number. For one thread.
///
/// `ByteBuffer::kSlackBytes` must be readable past each input. A function that appends to `out`
/// returns null, or else what is wrong; part of the value may then be in `out`. What is copied as
/// it is has not been validated.
class JsonRewriter {
 public:
  struct Opened {
    std::string_view schema;
    std::string_view payload;
  };

  struct Event {
    /// Connect's, or "null".
    std::string_view schema = "null";
    Changes::Change change;
    std::string_view after;
  };

  JsonRewriter();
  ~JsonRewriter();

  /// Nothing unless `json` is an object of exactly `schema` and `payload`.
  std::optional<Opened> OpenEnvelope(std::string_view json);

  /// Nothing unless `json` is a Debezium event, in Connect's envelope or not.
  std::optional<Event> OpenEvent(std::string_view json);

  /// Spells Connect's logical types and maps as the JSON decoder reads them. For an object.
  const std::string* FromConnect(std::string_view json, const JsonShape& shape, ByteBuffer& out);

  /// Checks an object's kinds of value and its members, and leaves out the nulls that stand for
  /// an optional member's absence.
  const std::string* Fit(std::string_view json, const JsonShape& shape, ByteBuffer& out);

  /// The one spelling of a valid value, by the rules in docs/registry.md. `json` needs no slack.
  /// `type` is what it was written from, if that is known: nulls in its nested structs are left
  /// out.
  const std::string* Canonical(std::string_view json, const arrow::DataType* type, ByteBuffer& out);

 private:
  class Walker;

  std::unique_ptr<Walker> walker_;
};

}  // namespace tailrace
