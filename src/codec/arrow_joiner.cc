#include "codec/arrow_joiner.h"

#include <array>
#include <cstring>

#include <arrow/record_batch.h>
#include <arrow/type_traits.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/bitmap_ops.h>

namespace tailrace {
namespace {

using arrow::bit_util::BytesForBits;

/// Past this, copying twice costs what Arrow's reader does.
constexpr int64_t kMaxValueBytes = 32 << 10;
constexpr int64_t kMaxLength = 8 * kMaxValueBytes;

/// A node's length and null count, or a buffer's offset and size.
using Pair = std::array<int64_t, 2>;

template <typename T>
T Load(std::string_view bytes, size_t at) {
  T value;
  std::memcpy(&value, bytes.data() + at, sizeof(T));
  return value;
}

/// A table in a flatbuffer that Arrow has verified. Fields go by their place in Message.fbs.
struct Table {
  /// Where the field is, or 0 if it is absent.
  size_t Find(size_t field) const {
    const size_t vtable = at - Load<int32_t>(bytes, at);
    const size_t slot = 4 + 2 * field;
    if (slot >= Load<uint16_t>(bytes, vtable)) return 0;
    const size_t offset = Load<uint16_t>(bytes, vtable + slot);
    return offset == 0 ? 0 : at + offset;
  }

  size_t Follow(size_t pointer) const { return pointer + Load<uint32_t>(bytes, pointer); }

  std::string_view bytes;
  size_t at;
};

struct Message {
  static constexpr size_t kHeader = 2, kBodyLength = 3, kCustomMetadata = 4;

  Message(std::string_view bytes, size_t start)
      : root{bytes, start + 8 + Load<uint32_t>(bytes, start + 8)},
        header{bytes, root.Follow(root.Find(kHeader))},
        end(start + 8 + Load<uint32_t>(bytes, start + 4)) {}

  /// Streams from before 2019 lack the marker.
  static bool StartsAt(std::string_view bytes, size_t start) {
    return bytes.substr(start).starts_with(kEndOfArrowStream.substr(0, 4));
  }

  Table root;
  Table header;
  size_t end;  // Where its body starts.
};

/// Lengthens a bitmap with ones.
void GrowBitmap(ByteBuffer& bitmap, int64_t bits) {
  const int64_t more = BytesForBits(bits) - bitmap.size();
  if (more <= 0) return;
  std::memset(bitmap.Room(more), 0xff, more);
  bitmap.Advance(more);
}

const uint8_t* Bits(std::string_view bytes) {
  return reinterpret_cast<const uint8_t*>(bytes.data());
}

void AppendBits(std::string_view bits, int64_t count, ByteBuffer& bitmap, int64_t at) {
  GrowBitmap(bitmap, at + count);
  arrow::internal::CopyBitmap(Bits(bits), 0, count, bitmap.data(), at);
}

}  // namespace

std::optional<ArrowJoiner> ArrowJoiner::Make(std::string_view model, const ArrowStream& stream,
                                             const ArrowLimits& limits) {
  if (std::ssize(model) > kMaxValueBytes || stream.batches.size() != 1) return std::nullopt;
  ArrowJoiner joiner;
  joiner.schema_ = stream.schema;
  joiner.limits_ = limits;
  if (!joiner.AddNodes(stream.schema->fields(), -1) || !joiner.FindSizes(model))
    return std::nullopt;
  return joiner;
}

bool ArrowJoiner::AddNodes(const arrow::FieldVector& fields, int parent) {
  for (const auto& field : fields) {
    const arrow::Type::type id = field->type()->id();
    Layout layout{};
    if (id == arrow::Type::BOOL) {
      layout = Layout::kBits;
    } else if (arrow::is_primitive(id) || arrow::is_fixed_size_binary(id)) {
      layout = Layout::kFixed;
    } else if (arrow::is_binary_like(id)) {
      layout = Layout::kBytes;
    } else if (id == arrow::Type::LIST || id == arrow::Type::STRUCT) {
      layout = id == arrow::Type::LIST ? Layout::kList : Layout::kStruct;
    } else {
      return false;
    }
    nodes_.emplace_back(field->type(), layout, field->type()->byte_width(), parent);
    if (!AddNodes(field->type()->fields(), static_cast<int>(nodes_.size()) - 1)) return false;
  }
  return true;
}

bool ArrowJoiner::FindSizes(std::string_view model) {
  constexpr size_t kLength = 0, kNodes = 1, kBuffers = 2, kCompression = 3;
  if (!Message::StartsAt(model, 0)) return false;
  const Message schema(model, 0);
  if (schema.root.Find(Message::kBodyLength) != 0 || !Message::StartsAt(model, schema.end)) {
    return false;
  }
  const Message batch(model, schema.end);
  const auto pairs = [&](size_t field) {
    const size_t pointer = batch.header.Find(field);
    if (pointer == 0) return Region{};
    const size_t vector = batch.header.Follow(pointer);
    return Region{vector + 4, Load<uint32_t>(model, vector) * sizeof(Pair)};
  };
  head_ = model.substr(0, batch.end);
  rows_at_ = {batch.header.Find(kLength), sizeof(int64_t)};
  body_bytes_at_ = {batch.root.Find(Message::kBodyLength), sizeof(int64_t)};
  nodes_at_ = pairs(kNodes);
  buffers_at_ = pairs(kBuffers);
  size_t buffers = 0;
  for (const Node& node : nodes_) {
    buffers += node.layout == Layout::kStruct ? 1 : node.layout == Layout::kBytes ? 3 : 2;
  }
  // Old writers name their compression in the custom metadata.
  return batch.header.Find(kCompression) == 0 && batch.root.Find(Message::kCustomMetadata) == 0 &&
         rows_at_.start != 0 && body_bytes_at_.start != 0 &&
         nodes_at_.size == nodes_.size() * sizeof(Pair) &&
         buffers_at_.size == buffers * sizeof(Pair);
}

std::optional<ArrowJoiner::Added> ArrowJoiner::Add(std::string_view value) {
  if (value.size() < head_.size() || std::ssize(value) > kMaxValueBytes) return std::nullopt;
  for (const Region region : {rows_at_, body_bytes_at_, nodes_at_, buffers_at_}) {
    std::memcpy(head_.data() + region.start, value.data() + region.start, region.size);
  }
  if (!value.starts_with(head_)) return std::nullopt;
  const std::string_view rest = value.substr(head_.size());
  const auto body_bytes = Load<uint64_t>(head_, body_bytes_at_.start);
  if (body_bytes > rest.size() || rest.substr(body_bytes) != kEndOfArrowStream) return std::nullopt;
  const auto added = Locate(rest.substr(0, body_bytes));
  if (!added || added->rows > limits_.max_rows || added->bytes > limits_.max_bytes) {
    return std::nullopt;
  }
  for (Node& node : nodes_) Append(node);
  rows_ += added->rows;
  return added;
}

/// Finds each node's part of `body`, and checks all that appending it relies on.
std::optional<ArrowJoiner::Added> ArrowJoiner::Locate(std::string_view body) {
  Added added{Load<int64_t>(head_, rows_at_.start), kBytesPerArrowArray * std::ssize(nodes_)};
  if (added.rows <= 0) return std::nullopt;
  size_t next_node = nodes_at_.start;
  size_t next_buffer = buffers_at_.start;
  bool sound = true;
  const auto take = [&](int64_t needed) -> std::string_view {
    const auto [offset, size] = Load<Pair>(head_, next_buffer);
    next_buffer += sizeof(Pair);
    sound &= needed >= 0 && size >= needed && offset >= 0 && offset % 8 == 0 &&
             size <= std::ssize(body) - offset;
    if (!sound) return {};
    added.bytes += size;
    return {body.data() + offset, static_cast<size_t>(needed)};
  };
  for (Node& node : nodes_) {
    const auto [length, nulls] = Load<Pair>(head_, next_node);
    next_node += sizeof(Pair);
    const int64_t wanted = node.parent < 0 ? added.rows : nodes_[node.parent].part.child_length;
    if (length != wanted || length < 0 || length > kMaxLength) return std::nullopt;
    added.bytes += length * int64_t{sizeof(int32_t)};
    auto& part = node.part = {length, nulls, length, take(nulls == 0 ? 0 : BytesForBits(length))};
    if (node.layout == Layout::kBits) {
      part.values = take(BytesForBits(length));
    } else if (node.layout == Layout::kFixed) {
      part.values = take(length * node.width);
    } else if (node.layout != Layout::kStruct) {
      // The offsets between the first and the last are validated once they are joined.
      part.values = take((length + 1) * int64_t{sizeof(int32_t)});
      if (!sound || Load<int32_t>(part.values, 0) != 0) return std::nullopt;
      part.child_length = Load<int32_t>(part.values, length * sizeof(int32_t));
      if (node.layout == Layout::kBytes) part.bytes = take(part.child_length);
    }
    if (!sound) return std::nullopt;
    if (nulls != 0 &&
        nulls != length - arrow::internal::CountSetBits(Bits(part.validity), 0, length)) {
      return std::nullopt;
    }
  }
  return added;
}

void ArrowJoiner::Append(Node& node) {
  const auto& part = node.part;
  if (part.nulls != 0) AppendBits(part.validity, part.length, node.validity, node.length);
  if (node.layout == Layout::kBits) {
    AppendBits(part.values, part.length, node.values, node.length);
  } else if (node.layout == Layout::kFixed) {
    node.values.Append(part.values);
  } else if (node.layout != Layout::kStruct) {
    for (int64_t index = 0; index < part.length; ++index) {
      node.values.Push<uint32_t>(node.child_length +
                                 Load<uint32_t>(part.values, index * sizeof(uint32_t)));
    }
    node.bytes.Append(part.bytes);
  }
  node.length += part.length;
  node.nulls += part.nulls;
  node.child_length += part.child_length;
}

std::shared_ptr<arrow::ArrayData> ArrowJoiner::FinishNode(size_t& index) {
  Node& node = nodes_[index++];
  if (node.nulls != 0) GrowBitmap(node.validity, node.length);
  if (node.layout == Layout::kBytes || node.layout == Layout::kList) {
    node.values.Push(static_cast<int32_t>(node.child_length));
  }
  arrow::BufferVector buffers = {node.nulls != 0 ? node.validity.Finish() : nullptr};
  if (node.layout != Layout::kStruct) buffers.push_back(node.values.Finish());
  if (node.layout == Layout::kBytes) buffers.push_back(node.bytes.Finish());
  arrow::ArrayDataVector children(node.type->num_fields());
  for (auto& child : children) child = FinishNode(index);
  return arrow::ArrayData::Make(node.type, node.length, std::move(buffers), std::move(children),
                                node.nulls);
}

arrow::Result<ArrowStream> ArrowJoiner::Finish() && {
  arrow::ArrayDataVector columns;
  for (size_t index = 0; index < nodes_.size();) {
    ARROW_RETURN_NOT_OK(ValidateValues(*columns.emplace_back(FinishNode(index))));
  }
  return ArrowStream{
      schema_, {arrow::RecordBatch::Make(schema_, rows_, std::move(columns))}, rows_};
}

}  // namespace tailrace
