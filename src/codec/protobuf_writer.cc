#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/bit_util.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/encode_rows.h"
#include "codec/json_writer.h"
#include "codec/protobuf_normalizer.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace::protobuf {
namespace {

using arrow::Type;
using Wide = __int128;

enum class Op : uint8_t {
  kInteger,  ///< Into any integer kind, or an enum.
  kBool,
  kReal,
  kBytes,
  kText,  ///< See `GoesAsText`.
  kEnumName,
  kTime,
  kJson,
  kStruct,
  kHolder,  ///< A message whose only field takes the column itself.
  kList,
  kNull,
};

/// Writes the values of one array into one field.
struct Node {
  Op op = Op::kNull;
  Wire wire = Wire::kVarint;
  Type::type source = Type::NA;
  bool zigzag = false;
  bool omits_default = false;
  bool omits_null = false;
  int tag_bytes = 0;  ///< None within a packed run.
  uint64_t tag = 0;   ///< Encoded.
  Wide min = 0;
  Wide max = 0;
  int64_t width = 0;  ///< Bytes of a fixed-size binary, or ticks in a second.
  int column = 0;
  const Field* field = nullptr;
  std::vector<Node> children;

  // Set by `Bind`, in a copy of the plan.
  int64_t offset = 0;
  const uint8_t* validity = nullptr;
  const uint8_t* values = nullptr;
  const char* bytes = nullptr;
  std::shared_ptr<JsonWriter> text;
};

void SetTag(Node& node, Wire wire) {
  std::array<uint8_t, kMaxVarintBytes> bytes{};
  node.wire = wire;
  node.tag_bytes = WriteVarint(MakeTag(node.field->number, wire), bytes.data()) - bytes.data();
  node.tag = Load<uint64_t>(bytes.data());
}

template <typename T>
Op IntegerOf(Node& node) {
  node.min = std::numeric_limits<T>::min();
  node.max = std::numeric_limits<T>::max();
  return Op::kInteger;
}

/// Nothing, if the type could never fit.
std::optional<Op> PlanScalar(Node& node, const arrow::DataType& type) {
  using enum Kind;
  const Kind kind = node.field->kind;
  const Type::type id = type.id();
  if (kind == kBool) return id == Type::BOOL ? std::optional(Op::kBool) : std::nullopt;
  if (kind == kString || kind == kBytes) {
    if (id == Type::STRING || IsJson(type)) return Op::kBytes;
    if (kind == kString) return GoesAsText(type) ? std::optional(Op::kText) : std::nullopt;
    if (node.source == Type::FIXED_SIZE_BINARY) node.width = StorageOf(type)->byte_width();
    const bool is_bytes = id == Type::BINARY || node.source == Type::FIXED_SIZE_BINARY;
    return is_bytes ? std::optional(Op::kBytes) : std::nullopt;
  }
  if (kind == kEnum && id == Type::STRING) return Op::kEnumName;
  const bool is_real = kind == kDouble || kind == kFloat;
  if (is_real && (id == Type::DOUBLE || id == Type::FLOAT)) return Op::kReal;
  const bool whole_decimal =
      id == Type::DECIMAL128 && static_cast<const arrow::DecimalType&>(type).scale() == 0;
  if (!arrow::is_integer(id) && !whole_decimal) return std::nullopt;
  if (is_real) return Op::kReal;
  node.zigzag = kind == kSint32 || kind == kSint64;
  if (kind == kUint32 || kind == kFixed32) return IntegerOf<uint32_t>(node);
  if (kind == kUint64 || kind == kFixed64) return IntegerOf<uint64_t>(node);
  if (kind == kInt64 || kind == kSint64 || kind == kSfixed64) return IntegerOf<int64_t>(node);
  return IntegerOf<int32_t>(node);
}

bool Repeats(const Field& field, const arrow::DataType& type) {
  return field.repeated && (field.is_map ? type.id() == Type::MAP : arrow::is_list(type.id()));
}

class Planner {
 public:
  explicit Planner(Spelling spelling) : spelling_(spelling) {}

  arrow::Status Fields(const MessageType& message, const arrow::FieldVector& columns, Node& node) {
    const bool is_entry = message.special == Special::kMapEntry;
    for (const Field* field : message.by_number) {
      const int column = is_entry ? std::ssize(node.children) : Find(field->name, columns);
      if (column < 0) {
        return ConfigFault(fmt::format("field {} has no column. Add one named {}",
                                       Quoted(field->full_name), Quoted(field->name)));
      }
      ARROW_ASSIGN_OR_RAISE(Node child, Member(*field, *columns[column]->type()));
      child.column = column;
      if (is_entry) child.omits_default = false;
      node.children.push_back(std::move(child));
    }
    return arrow::Status::OK();
  }

 private:
  static int Find(const std::string& name, const arrow::FieldVector& columns) {
    auto found = std::ranges::find(columns, name, &arrow::Field::name);
    if (found == columns.end()) {
      found = std::ranges::find(columns, Lower(name),
                                [](const auto& column) { return Lower(column->name()); });
    }
    return found == columns.end() ? -1 : static_cast<int>(found - columns.begin());
  }

  static arrow::Status Unfit(const Field& field, const arrow::DataType& type) {
    const std::string_view label = field.repeated ? "repeated " : "";
    return ConfigFault(fmt::format(
        "field {} is {}, which cannot hold {}. Cast its column", Quoted(field.full_name),
        field.is_map ? "a map" : std::string(label) + field.type_name, SqlTypeName(type)));
  }

  arrow::Result<Node> Member(const Field& field, const arrow::DataType& type) {
    if (!field.repeated || type.id() == Type::NA) {
      ARROW_ASSIGN_OR_RAISE(Node node, Value(field, type));
      node.omits_default = !field.has_presence;
      node.omits_null = OmitsNull(field);
      return node;
    }
    if (!Repeats(field, type)) return Unfit(field, type);
    Node list{
        .op = Op::kList, .source = type.id(), .omits_null = OmitsNull(field), .field = &field};
    if (type.id() == Type::FIXED_SIZE_LIST) {
      list.width = static_cast<const arrow::FixedSizeListType&>(type).list_size();
    }
    ARROW_ASSIGN_OR_RAISE(Node item, Value(field, *type.field(0)->type()));
    if (field.packed) {
      SetTag(list, Wire::kSized);
      item.tag_bytes = 0;
    }
    list.children.push_back(std::move(item));
    return list;
  }

  bool OmitsNull(const Field& field) const {
    return field.repeated ? spelling_ == Spelling::kAny : field.has_presence && !field.required;
  }

  arrow::Result<Node> Value(const Field& field, const arrow::DataType& type) {
    Node node{.source = StorageOf(type)->id(), .field = &field};
    SetTag(node, WireOf(field.kind));
    if (type.id() == Type::NA) return node;
    if (field.message == nullptr) {
      const auto op = PlanScalar(node, type);
      if (!op) return Unfit(field, type);
      node.op = *op;
      return node;
    }
    const MessageType& message = *field.message;
    const bool holds_list = message.fields.size() == 1 && Repeats(message.fields[0], type);
    if (type.id() == Type::STRUCT) {
      node.op = Op::kStruct;
      ARROW_RETURN_NOT_OK(Fields(message, type.fields(), node));
    } else if (message.special == Special::kWrapper || holds_list) {
      node.op = Op::kHolder;
      ARROW_ASSIGN_OR_RAISE(node.children.emplace_back(), Member(message.fields[0], type));
    } else if ((message.special == Special::kTimestamp && type.id() == Type::TIMESTAMP) ||
               (message.special == Special::kDuration && type.id() == Type::DURATION)) {
      node.op = Op::kTime;
      const auto unit = type.id() == Type::TIMESTAMP
                            ? static_cast<const arrow::TimestampType&>(type).unit()
                            : static_cast<const arrow::DurationType&>(type).unit();
      node.width = std::array<int64_t, 4>{1, 1000, 1'000'000, kNanosPerSecond}[unit];
    } else if (node.source == Type::STRING) {
      node.op = Op::kJson;
    } else {
      return Unfit(field, type);
    }
    return node;
  }

  Spelling spelling_;
};

void Bind(Node& node, const arrow::ArrayData& data) {
  const auto buffer = [&](size_t index) {
    return index < data.buffers.size() && data.buffers[index] ? data.buffers[index]->data()
                                                              : nullptr;
  };
  node.offset = data.offset;
  node.validity = data.MayHaveNulls() ? buffer(0) : nullptr;
  node.values = buffer(1);
  node.bytes = reinterpret_cast<const char*>(buffer(2));
  if (node.op == Op::kText) {
    node.text = std::make_shared<JsonWriter>(data, arrow::Field(node.field->name, data.type));
  }
  for (Node& child : node.children) {
    Bind(child, node.op == Op::kHolder ? data : *data.child_data[child.column]);
  }
}

/// The state of one call. A function that returns false has set the flaw. `at` is an index with the
/// array's offset added.
class Pen {
 public:
  Pen(const Types& types, ByteBuffer& out, Flaw& flaw) : types_(types), out_(out), flaw_(flaw) {}

  bool Fields(const Node& node, int64_t at) {
    for (const Node& child : node.children) {
      const int64_t size = out_.size();
      if (!Write(child, at + child.offset)) return false;
      if (child.field->oneof >= 0 && out_.size() > size && !IsAlone(node, child, at)) return false;
    }
    return true;
  }

 private:
  template <typename T>
  static T ValueAt(const Node& node, int64_t at) {
    return Load<T>(node.values + at * int64_t{sizeof(T)});
  }

  static bool IsNull(const Node& node, int64_t at) {
    return node.validity != nullptr && !arrow::bit_util::GetBit(node.validity, at);
  }

  [[gnu::always_inline]] static Wide IntegerAt(const Node& node, int64_t at) {
    if (node.source == Type::INT64) return ValueAt<int64_t>(node, at);
    if (node.source == Type::INT32) return ValueAt<int32_t>(node, at);
    if (node.source == Type::UINT64) return ValueAt<uint64_t>(node, at);
    if (node.source == Type::UINT32) return ValueAt<uint32_t>(node, at);
    if (node.source == Type::INT16) return ValueAt<int16_t>(node, at);
    if (node.source == Type::UINT16) return ValueAt<uint16_t>(node, at);
    if (node.source == Type::INT8) return ValueAt<int8_t>(node, at);
    return node.source == Type::UINT8 ? ValueAt<uint8_t>(node, at) : ValueAt<Wide>(node, at);
  }

  static std::string_view BytesAt(const Node& node, int64_t at) {
    if (node.source == Type::FIXED_SIZE_BINARY) {
      return {reinterpret_cast<const char*>(node.values) + at * node.width,
              static_cast<size_t>(node.width)};
    }
    return {node.bytes + ValueAt<int32_t>(node, at), node.bytes + ValueAt<int32_t>(node, at + 1)};
  }

  [[gnu::always_inline]] bool Write(const Node& node, int64_t at) {
    if (IsNull(node, at)) return node.omits_null || RefuseNull(node);
    switch (node.op) {
      case Op::kInteger:
        return Integer(node, IntegerAt(node, at));
      case Op::kBool:
        return Number(node, arrow::bit_util::GetBit(node.values, at) ? 1 : 0);
      case Op::kReal:
        if (node.source == Type::DOUBLE && node.wire == Wire::kFixed64) {
          return Number(node, ValueAt<uint64_t>(node, at));
        }
        if (node.source == Type::FLOAT && node.wire == Wire::kFixed32) {
          return Number(node, ValueAt<uint32_t>(node, at));
        }
        return ConvertReal(node, at);
      case Op::kBytes:
        return Bytes(node, BytesAt(node, at));
      case Op::kEnumName:
        return EnumName(node, BytesAt(node, at));
      case Op::kText:
        return Text(node, at);
      case Op::kList:
        return List(node, at);
      case Op::kNull:
        return node.omits_null || RefuseNull(node);
      default:
        return Nested(node, at);
    }
  }

  /// Returns where the value goes, with room for `bytes` and a varint.
  [[gnu::always_inline]] uint8_t* Tag(const Node& node, int64_t bytes = 0) {
    uint8_t* start = out_.Room(node.tag_bytes + kMaxVarintBytes + bytes);
    std::memcpy(start, &node.tag, sizeof(node.tag));
    return start + node.tag_bytes;
  }

  void EndAt(const uint8_t* end) { out_.Advance(end - out_.data() - out_.size()); }

  [[gnu::always_inline]] bool Number(const Node& node, uint64_t bits) {
    if (bits == 0 && node.omits_default) return true;
    uint8_t* place = Tag(node);
    if (node.wire == Wire::kVarint) {
      EndAt(WriteVarint(bits, place));
    } else {
      std::memcpy(place, &bits, sizeof(bits));
      EndAt(place + (node.wire == Wire::kFixed64 ? sizeof(uint64_t) : sizeof(uint32_t)));
    }
    return true;
  }

  [[gnu::always_inline]] bool Bytes(const Node& node, std::string_view bytes) {
    if (bytes.empty()) return node.omits_default || (EndAt(WriteVarint(0, Tag(node))), true);
    uint8_t* place = WriteVarint(bytes.size(), Tag(node, std::ssize(bytes)));
    std::memcpy(place, bytes.data(), bytes.size());
    EndAt(place + bytes.size());
    return true;
  }

  [[gnu::always_inline]] bool Integer(const Node& node, Wide value) {
    if (value < node.min || value > node.max) [[unlikely]] {
      return Refuse(node, "cannot hold the number, which is out of its range");
    }
    if (node.field->enumeration != nullptr) return EnumNumber(node, static_cast<int32_t>(value));
    return Number(node,
                  node.zigzag ? ZigZag(static_cast<int64_t>(value)) : static_cast<uint64_t>(value));
  }

  bool ConvertReal(const Node& node, int64_t at) {
    double value = 0;
    bool exact = true;
    if (node.source == Type::DOUBLE || node.source == Type::FLOAT) {
      value = node.source == Type::DOUBLE ? ValueAt<double>(node, at) : ValueAt<float>(node, at);
    } else {
      value = static_cast<double>(IntegerAt(node, at));
      exact = static_cast<Wide>(value) == IntegerAt(node, at);
    }
    const auto narrow = static_cast<float>(value);
    if (!exact || (node.wire == Wire::kFixed32 && narrow != value && !std::isnan(value))) {
      return Refuse(node, "would round the number. Cast its column to " + node.field->type_name);
    }
    return Number(node, node.wire == Wire::kFixed32 ? std::bit_cast<uint32_t>(narrow)
                                                    : std::bit_cast<uint64_t>(value));
  }

  bool EnumNumber(const Node& node, int32_t number) {
    const EnumType& type = *node.field->enumeration;
    if (type.closed && type.NameOf(number) == nullptr) return RefuseEnum(node);
    return Number(node, int64_t{number});
  }

  bool EnumName(const Node& node, std::string_view name) {
    const auto& names = node.field->enumeration->by_name;
    const auto found = std::ranges::lower_bound(
        names, name, {}, [](const EnumType::Value& value) { return std::string_view(value.name); });
    if (found != names.end() && found->name == name) return Number(node, int64_t{found->number});
    int32_t number = 0;
    const auto parsed = std::from_chars(name.begin(), name.end(), number);
    if (parsed.ec != std::errc() || parsed.ptr != name.end()) return RefuseEnum(node);
    return EnumNumber(node, number);
  }

  bool Text(const Node& node, int64_t at) {
    EndAt(Tag(node));
    const int64_t start = OpenSized(out_);
    if (const std::string* problem = node.text->WritePlain(at - node.offset, out_)) {
      return flaw_.Set(Reason::kUnencodable, *problem);
    }
    CloseSized(start, out_);
    return true;
  }

  [[gnu::noinline]] bool List(const Node& node, int64_t at) {
    const bool fixed = node.source == Type::FIXED_SIZE_LIST;
    const int64_t first = fixed ? at * node.width : ValueAt<int32_t>(node, at);
    const int64_t last = fixed ? first + node.width : ValueAt<int32_t>(node, at + 1);
    if (first == last) return true;
    EndAt(Tag(node));
    const int64_t start = node.tag_bytes > 0 ? OpenSized(out_) : 0;
    const Node& items = node.children[0];
    for (int64_t item = first; item < last; ++item) {
      if (!Write(items, item + items.offset)) return false;
    }
    if (node.tag_bytes > 0) CloseSized(start, out_);
    return true;
  }

  [[gnu::noinline]] bool Nested(const Node& node, int64_t at) {
    EndAt(Tag(node));
    const int64_t start = node.wire == Wire::kSized ? OpenSized(out_) : 0;
    if (node.op == Op::kTime) {
      Time(node, ValueAt<int64_t>(node, at));
    } else if (node.op == Op::kJson) {
      const auto body = types_.FromJson(*node.field->message, BytesAt(node, at));
      if (!body.ok()) return Refuse(node, "cannot hold the text: " + body.status().message());
      out_.Append(*body);
    } else if (!Fields(node, node.op == Op::kHolder ? at - node.offset : at)) {
      return false;
    }
    if (node.wire == Wire::kSized) {
      CloseSized(start, out_);
    } else {
      AppendVarint(MakeTag(node.field->number, Wire::kEndGroup), out_);
    }
    return true;
  }

  void Time(const Node& node, int64_t ticks) {
    int64_t seconds = ticks / node.width;
    int64_t nanos = ticks % node.width * (kNanosPerSecond / node.width);
    // A Duration's parts share a sign, but a Timestamp's nanos count forwards.
    if (nanos < 0 && node.source == Type::TIMESTAMP) {
      seconds -= 1;
      nanos += kNanosPerSecond;
    }
    for (const auto& [number, value] : {std::pair{1, seconds}, {2, nanos}}) {
      if (value == 0) continue;
      out_.Push<uint8_t>(MakeTag(number, Wire::kVarint));
      AppendVarint(value, out_);
    }
  }

  bool IsAlone(const Node& parent, const Node& member, int64_t at) {
    for (const Node& other : std::span(parent.children.data(), &member)) {
      if (other.field->oneof == member.field->oneof && other.op != Op::kNull &&
          !IsNull(other, at + other.offset)) {
        return Refuse(member, "shares a oneof with " + Quoted(other.field->name) +
                                  ", so one of them must be null");
      }
    }
    return true;
  }

  bool Refuse(const Node& node, std::string_view text) {
    return flaw_.Set(Reason::kUnencodable, *node.field, text);
  }

  bool RefuseNull(const Node& node) {
    return Refuse(node, "cannot hold a null. Give it a value, as with coalesce");
  }

  bool RefuseEnum(const Node& node) {
    return Refuse(node, "takes only the names and numbers of its enum");
  }

  const Types& types_;
  ByteBuffer& out_;
  Flaw& flaw_;
};

class Writer final : public BodyWriter {
 public:
  Writer(TypesPtr types, Node plan, Spelling spelling)
      : types_(std::move(types)), plan_(std::move(plan)), spelling_(spelling) {}

  arrow::Result<Encoded> Write(const arrow::RecordBatch& rows,
                               std::string_view prefix) const override {
    Node root = plan_;
    for (Node& child : root.children) Bind(child, *rows.column_data(child.column));
    Flaw flaw;
    Normalizer normalizer(spelling_);
    ByteBuffer draft;
    const auto write = [&](int64_t row, ByteBuffer& out) {
      out.Append(prefix);
      if (spelling_ == Spelling::kAny) return Pen(*types_, out, flaw).Fields(root, row);
      // So that our keys and other producers' pass through the very same rules.
      draft.Resize(0);
      if (!Pen(*types_, draft, flaw).Fields(root, row)) return false;
      const auto key = normalizer.Run(types_->root(), ViewOf(draft), 0, flaw);
      if (key) out.Append(*key);
      return key.has_value();
    };
    return EncodeRows(
        rows.num_rows(), [](int64_t) { return false; },
        [&](int64_t row, ByteBuffer& out) { return write(row, out) ? nullptr : &flaw.detail; });
  }

 private:
  TypesPtr types_;
  Node plan_;
  Spelling spelling_;
};

}  // namespace

arrow::Result<std::shared_ptr<const BodyWriter>> CompileWriter(TypesPtr types,
                                                               const arrow::Schema& rows,
                                                               Spelling spelling) {
  if (spelling == Spelling::kCanonical) ARROW_RETURN_NOT_OK(CheckKeyType(types->root()));
  Node plan{.op = Op::kStruct};
  ARROW_RETURN_NOT_OK(Planner(spelling).Fields(types->root(), rows.fields(), plan));
  return std::make_shared<Writer>(std::move(types), std::move(plan), spelling);
}

}  // namespace tailrace::protobuf
