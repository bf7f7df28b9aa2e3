#include "tailrace/registry/frame.h"

#include <uuid/uuid.h>

namespace tailrace {
namespace {

constexpr uint32_t kMaxPathLength = 100;

/// A zigzag varint that is not negative.
std::optional<int32_t> TakeIndex(std::string_view& bytes) {
  uint64_t zigzag = 0;
  for (int shift = 0; shift < 35 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    zigzag |= uint64_t{byte & 0x7fU} << shift;
    if (byte >= 0x80) continue;
    if (zigzag % 2 != 0 || zigzag > UINT32_MAX) break;
    return static_cast<int32_t>(zigzag / 2);
  }
  return std::nullopt;
}

void AppendIndex(uint32_t index, std::string& out) {
  for (index *= 2; index >= 0x80; index >>= 7) out += static_cast<char>(index | 0x80);
  out += static_cast<char>(index);
}

}  // namespace

std::string SchemaId::ToString() const {
  if (guid.size() != sizeof(uuid_t)) return std::to_string(number);
  char text[UUID_STR_LEN];
  uuid_unparse_lower(reinterpret_cast<const unsigned char*>(guid.data()), text);
  return text;
}

SchemaId ReadSchemaId(std::string_view frame) {
  const std::string_view bytes = frame.substr(1, FrameBytes(frame) - 1);
  if (frame[0] == 1) return {.guid = std::string(bytes)};
  uint32_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return {static_cast<int32_t>(number)};
}

std::optional<std::vector<int32_t>> TakeMessagePath(std::string_view& bytes) {
  const auto count = TakeIndex(bytes);
  if (!count || static_cast<uint32_t>(*count) > kMaxPathLength) return std::nullopt;
  if (*count == 0) return std::vector<int32_t>{0};
  std::vector<int32_t> path;
  while (std::ssize(path) < *count) {
    const auto index = TakeIndex(bytes);
    if (!index) return std::nullopt;
    path.push_back(*index);
  }
  return path;
}

std::string WriteFrame(const SchemaId& id, std::span<const int32_t> message_path) {
  std::string frame(1, id.guid.empty() ? '\0' : '\1');
  frame += id.guid;
  for (int shift = 24; shift >= 0 && id.guid.empty(); shift -= 8) {
    frame += static_cast<char>(id.number >> shift);
  }
  if (message_path.empty()) return frame;
  if (message_path.size() == 1 && message_path[0] == 0) return frame + '\0';
  AppendIndex(message_path.size(), frame);
  for (const int32_t index : message_path) AppendIndex(index, frame);
  return frame;
}

}  // namespace tailrace
