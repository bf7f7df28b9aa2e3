#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tailrace {

/// Which part of a record a codec reads or writes.
enum class Part : uint8_t { kValue, kKey };

/// The header that holds a part's frame, when the part itself is bare.
constexpr std::string_view FrameHeader(Part part) {
  return part == Part::kKey ? "__key_schema_id" : "__value_schema_id";
}

/// Names a schema in a registry: by `guid` if that is set, else by `number`.
struct SchemaId {
  int32_t number = 0;
  std::string guid;  ///< 16 bytes.

  auto operator<=>(const SchemaId&) const = default;

  /// The number, or the GUID with hyphens.
  std::string ToString() const;
};

/// How many bytes the frame takes that `bytes` start with, up to any message path: 5 for a number,
/// 17 for a GUID, and 0 if they start with neither magic byte. It may be more than there are.
constexpr size_t FrameBytes(std::string_view bytes) {
  if (bytes.empty()) return 0;
  return bytes[0] == 0 ? 5 : bytes[0] == 1 ? 17 : 0;
}

/// `frame` must hold all of its `FrameBytes`.
SchemaId ReadSchemaId(std::string_view frame);

/// Takes Protobuf's message indexes off the front of `bytes`. Nothing if they are malformed.
std::optional<std::vector<int32_t>> TakeMessagePath(std::string_view& bytes);

/// `message_path` is empty for formats other than Protobuf.
std::string WriteFrame(const SchemaId& id, std::span<const int32_t> message_path = {});

}  // namespace tailrace
