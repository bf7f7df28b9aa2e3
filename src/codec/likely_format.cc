#include "codec/likely_format.h"

#include <algorithm>
#include <cctype>
#include <vector>

#include <fmt/format.h>

#include "base/text.h"
#include "tailrace/registry/frame.h"

namespace tailrace {
namespace {

bool TakeVarint(std::string_view& bytes, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

/// Whether `bytes` are a run of whole Protobuf fields.
bool IsMessage(std::string_view bytes) {
  while (!bytes.empty()) {
    uint64_t tag = 0;
    uint64_t value = 0;
    if (!TakeVarint(bytes, tag) || tag < 8) return false;
    const uint64_t wire = tag & 7;
    if (wire != 1 && wire != 5 && ((wire != 0 && wire != 2) || !TakeVarint(bytes, value)))
      return false;
    const uint64_t size = wire == 0 ? 0 : wire == 1 ? 8 : wire == 5 ? 4 : value;
    if (size > bytes.size()) return false;
    bytes.remove_prefix(size);
  }
  return true;
}

bool IsObject(std::string_view text) { return text.starts_with('{') && IsUtf8(text); }

std::string Framed(std::string_view name, std::string_view setting) {
  return fmt::format(
      "{} behind a schema registry. Set {}, and `registry` (or --registry) to the one that their "
      "producer uses",
      name, setting);
}

}  // namespace

std::string LikelyFormat(const RecordView& record) {
  const std::string_view value = record.value.value_or("");
  if (value.starts_with("\x1f\x8b")) return "gzip. Set compression = \"gzip\"";
  if (value.starts_with("\xff\xff\xff\xff")) return "Arrow IPC. Set format = \"arrow\"";
  std::string framed(value);
  std::vector<Header> headers;
  DecodeHeaders(record.headers, headers);
  const auto header = std::ranges::find_last(headers, FrameHeader(Part::kValue), &Header::key);
  if (!header.empty()) framed.insert(0, header.front().value.value_or(""));
  if (const size_t id_bytes = FrameBytes(framed); id_bytes > 0 && id_bytes <= framed.size()) {
    std::string_view body = std::string_view(framed).substr(id_bytes);
    if (IsObject(body)) return Framed("JSON", R"(format = "json")");
    const bool is_first_message = body.starts_with('\0') && body.size() > 1;
    if (!TakeMessagePath(body) || !IsMessage(body)) return Framed("Avro", R"(format = "avro")");
    if (is_first_message) return Framed("Protobuf", R"(format = "protobuf")");
    return Framed("Avro or Protobuf", R"(format = "avro" or format = "protobuf")");
  }
  if (IsObject(value)) return "JSON. Set format = \"json\", or mend their producer";
  const auto is_control = [](unsigned char byte) { return byte < ' ' && std::isspace(byte) == 0; };
  if (IsUtf8(value) && std::ranges::none_of(value, is_control))
    return "plain text. Set format = \"text\"";
  return fmt::format(
      "a binary format, such as {}. Set `format`, `schema` and framing = \"none\" for that, or "
      "format = \"bytes\" to keep them as they are",
      IsMessage(value) ? "bare Protobuf" : "bare Avro");
}

}  // namespace tailrace
