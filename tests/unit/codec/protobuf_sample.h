#pragma once

#include <bit>
#include <cmath>
#include <random>

#include <fmt/format.h>
#include <google/protobuf/compiler/parser.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/json/json.h>

#include "unit/codec/protobuf_support.h"

namespace tailrace::codecs {

namespace pb = google::protobuf;
using pb::FieldDescriptor;
using MessagePtr = std::unique_ptr<pb::Message>;

inline const Strings kKeyTypes{"int32",   "int64",   "uint32",   "uint64",   "sint32", "sint64",
                               "fixed32", "fixed64", "sfixed32", "sfixed64", "bool",   "string"};
inline const Strings kOtherScalars{"float", "double", "bytes", "E"};
inline const Strings kWellKnown{"Timestamp",   "Timestamp",   "Struct",      "Value",
                                "ListValue",   "DoubleValue", "FloatValue",  "Int64Value",
                                "UInt64Value", "Int32Value",  "UInt32Value", "BoolValue",
                                "StringValue", "BytesValue"};

/// One value of a field: `item` of a list, or -1.
struct Cell {
  template <typename Single, typename Repeated>
  decltype(auto) Get(Single single, Repeated repeated) const {
    const pb::Reflection& reflection = *message.GetReflection();
    return item < 0 ? (reflection.*single)(message, &field)
                    : (reflection.*repeated)(message, &field, item);
  }

  const pb::Message& Nested() const {
    const pb::Reflection& reflection = *message.GetReflection();
    return item < 0 ? reflection.GetMessage(message, &field)
                    : reflection.GetRepeatedMessage(message, &field, item);
  }

  std::string Text() const {
    return Get(&pb::Reflection::GetString, &pb::Reflection::GetRepeatedString);
  }

  /// Signed numbers are extended.
  uint64_t Bits() const {
    using R = pb::Reflection;
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return Get(&R::GetInt32, &R::GetRepeatedInt32);
      case FieldDescriptor::CPPTYPE_INT64:
        return Get(&R::GetInt64, &R::GetRepeatedInt64);
      case FieldDescriptor::CPPTYPE_UINT32:
        return Get(&R::GetUInt32, &R::GetRepeatedUInt32);
      case FieldDescriptor::CPPTYPE_UINT64:
        return Get(&R::GetUInt64, &R::GetRepeatedUInt64);
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return std::bit_cast<uint64_t>(Get(&R::GetDouble, &R::GetRepeatedDouble));
      case FieldDescriptor::CPPTYPE_FLOAT:
        return std::bit_cast<uint32_t>(Get(&R::GetFloat, &R::GetRepeatedFloat));
      case FieldDescriptor::CPPTYPE_BOOL:
        return Get(&R::GetBool, &R::GetRepeatedBool) ? 1 : 0;
      default:
        return Get(&R::GetEnumValue, &R::GetRepeatedEnumValue);
    }
  }

  const pb::Message& message;
  const FieldDescriptor& field;
  int item = -1;
};

/// A random schema, and values for it.
class Sample {
 public:
  Sample(int seed, bool for_keys) : random_(seed), proto3_(seed % 2 == 0), for_keys_(for_keys) {
    text = fmt::format("syntax = 'proto{}';\n", proto3_ ? 3 : 2);
    for (const char* file : {"timestamp", "struct", "wrappers"}) {
      text += fmt::format("import 'google/protobuf/{}.proto';\n", file);
    }
    for (int index = 0; index < 3; ++index) text += fmt::format("message M{} {}\n", index, Body(0));
    text += "enum E { ZERO = 0; ONE = 1; MINUS = -7; FAR = 70000; }\n";

    pb::io::ArrayInputStream input(text.data(), static_cast<int>(text.size()));
    pb::io::Tokenizer tokens(&input, nullptr);
    pb::FileDescriptorProto file;
    file.set_name("sample.proto");
    EXPECT_TRUE(pb::compiler::Parser().Parse(&tokens, &file)) << text;
    type_ = pool_.BuildFile(file)->message_type(0);
  }

  int Below(size_t bound) { return static_cast<int>(random_() % bound); }

  MessagePtr New(const pb::Descriptor* type = nullptr) {
    return MessagePtr(factory_.GetPrototype(type != nullptr ? type : type_)->New());
  }

  MessagePtr Value() {
    auto message = New();
    Fill(*message, 0);
    return message;
  }

  /// The same value as another library might write it: fields and maps in any order, lists packed,
  /// unpacked or both, defaults spelled out, and varints padded.
  std::string Respell(const pb::Message& message) {
    const pb::Descriptor& type = *message.GetDescriptor();
    const pb::Reflection& reflection = *message.GetReflection();
    std::vector<Strings> fields;
    for (int index = 0; index < type.field_count(); ++index) {
      const FieldDescriptor& field = *type.field(index);
      Strings pieces;
      if (field.is_repeated()) {
        for (int item = 0; item < reflection.FieldSize(message, &field);) {
          if (!field.is_packable() || Below(2) == 0) {
            pieces.push_back(Tagged(message, field, item++));
            continue;
          }
          std::string run;
          for (int left = Below(4); left > 0 && item < reflection.FieldSize(message, &field);
               --left) {
            run += Untagged(message, field, item++);
          }
          pieces.push_back(Tag(field.number(), 2) + Sized(run));
        }
        if (field.is_map()) std::ranges::shuffle(pieces, random_);
      } else if (reflection.HasField(message, &field) || (!field.has_presence() && Below(2) == 0)) {
        pieces.push_back(Tagged(message, field, -1));
      }
      if (!pieces.empty()) fields.push_back(pieces);
    }
    std::string bytes;
    while (!fields.empty()) {
      const auto pieces = fields.begin() + Below(fields.size());
      bytes += pieces->front();
      pieces->erase(pieces->begin());
      if (pieces->empty()) fields.erase(pieces);
    }
    return bytes;
  }

  std::string text;

 private:
  const std::string& Pick(const Strings& choices) { return choices[Below(choices.size())]; }

  std::string TypeName() {
    const int draw = Below(10);
    if (draw < 4) return Pick(kKeyTypes);
    if (draw < 7) return Pick(kOtherScalars);
    return draw < 9 ? fmt::format("M{}", Below(3)) : "google.protobuf." + Pick(kWellKnown);
  }

  std::string Body(int depth) {
    std::vector numbers{1, 2, 3, 4, 5, 6, 7, 8, 15, 16, 17, 2047, 2048, 300'000, 536'870'911};
    std::ranges::shuffle(numbers, random_);
    const auto name = [&] {
      const int number = numbers.back();
      numbers.pop_back();
      return fmt::format("f{0} = {0}", number);
    };
    std::string body = "{";
    for (int left = 1 + Below(7); left > 0; --left) {
      const int shape = Below(9);
      const std::string type = TypeName();
      if (shape == 0) {
        body += fmt::format(" map<{}, {}> {};", Pick(kKeyTypes), type, name());
      } else if (shape == 1) {
        const std::string first = name();
        body +=
            fmt::format(" oneof o{} {{ {} {}; {} {}; }}", left, type, first, TypeName(), name());
      } else if (shape < 4) {
        const bool flips = type.contains("32") && !type.contains('.');
        body += fmt::format(" repeated {} {}{};", type, name(),
                            flips ? fmt::format(" [packed = {}]", !proto3_) : "");
      } else if (shape == 4 && !proto3_ && !for_keys_ && depth < 2) {
        body += fmt::format(" {} group G{}", Below(2) == 0 ? "optional" : "repeated", name());
        body += Body(depth + 1);
      } else {
        body += fmt::format(" {} {} {};", proto3_ && shape > 5 ? "" : "optional", type, name());
      }
    }
    return body + " }";
  }

  uint64_t Bits() {
    const uint64_t bits = Below(4) == 0 ? Below(2) : random_() >> Below(64);
    return Below(4) == 0 ? ~bits : bits;
  }

  double Real() {
    const std::array special{0.0, -0.0, double{NAN}, -double{NAN}, double{INFINITY}};
    return Below(4) == 0 ? special[Below(special.size())] : static_cast<int32_t>(Bits()) / 8.0;
  }

  std::string Text(bool binary) {
    std::string text(Below(8) == 0 ? Below(200) : Below(3), static_cast<char>('a' + Below(2)));
    if (Below(4) == 0) text += binary ? "\xff" : "\u00e9\U0001f30a";
    return text;
  }

  void Fill(pb::Message& message, int depth) {
    const pb::Descriptor& type = *message.GetDescriptor();
    const pb::Reflection& reflection = *message.GetReflection();
    if (type.name() == "Timestamp") {
      reflection.SetInt64(&message, type.field(0), static_cast<int32_t>(Bits()));
      reflection.SetInt32(&message, type.field(1), Below(1'000'000) * 1000);
      return;
    }
    if (type.file()->name().ends_with("struct.proto")) {
      const Strings values{"null", "1.5", "\"a\"", "[true,[]]", R"({"b":1,"a":{"c":null}})"};
      std::string json = Pick(values);
      if (type.name() == "Struct") json = fmt::format(R"({{"k{}":{}}})", Below(2), json);
      if (type.name() == "ListValue") json = "[" + json + "]";
      ASSERT_TRUE(pb::json::JsonStringToMessage(json, &message).ok());
      return;
    }
    for (int index = 0; index < type.field_count(); ++index) {
      const FieldDescriptor& field = *type.field(index);
      if (field.message_type() != nullptr && depth > 2 && !type.options().map_entry()) continue;
      if (Below(4) == 0 && !(type.options().map_entry() && field.message_type())) continue;
      for (int left = field.is_repeated() ? Below(4) : 1; left > 0; --left)
        Add(message, field, depth);
    }
  }

  void Add(pb::Message& message, const FieldDescriptor& field, int depth) {
    const pb::Reflection& reflection = *message.GetReflection();
    const auto put = [&](auto set, auto add, auto value) {
      (reflection.*(field.is_repeated() ? add : set))(&message, &field, value);
    };
    using R = pb::Reflection;
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return put(&R::SetInt32, &R::AddInt32, Bits());
      case FieldDescriptor::CPPTYPE_INT64:
        return put(&R::SetInt64, &R::AddInt64, Bits());
      case FieldDescriptor::CPPTYPE_UINT32:
        return put(&R::SetUInt32, &R::AddUInt32, Bits());
      case FieldDescriptor::CPPTYPE_UINT64:
        return put(&R::SetUInt64, &R::AddUInt64, Bits());
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return put(&R::SetDouble, &R::AddDouble, Real());
      case FieldDescriptor::CPPTYPE_FLOAT:
        return put(&R::SetFloat, &R::AddFloat, Real());
      case FieldDescriptor::CPPTYPE_BOOL:
        return put(&R::SetBool, &R::AddBool, Below(2) == 0);
      case FieldDescriptor::CPPTYPE_ENUM:
        return put(&R::SetEnumValue, &R::AddEnumValue,
                   proto3_ && Below(4) == 0 ? -3 : field.enum_type()->value(Below(4))->number());
      case FieldDescriptor::CPPTYPE_STRING: {
        const std::string value = Text(field.type() == FieldDescriptor::TYPE_BYTES);
        return field.is_repeated() ? reflection.AddString(&message, &field, value)
                                   : reflection.SetString(&message, &field, value);
      }
      case FieldDescriptor::CPPTYPE_MESSAGE:
        if (!field.is_repeated())
          return Fill(*reflection.MutableMessage(&message, &field), depth + 1);
        Fill(*reflection.AddMessage(&message, &field), depth + 1);
        if (field.is_map()) DropRepeatedKey(message, field);
    }
  }

  static void DropRepeatedKey(pb::Message& message, const FieldDescriptor& field);

  std::string Tag(uint32_t number, int wire) { return Varint(number << 3 | wire, Below(3), 5); }
  std::string Sized(const std::string& bytes) { return Varint(bytes.size(), Below(3), 5) + bytes; }

  std::string Tagged(const pb::Message& message, const FieldDescriptor& field, int item) {
    const std::string name(field.type_name());
    const std::string value = Untagged(message, field, item);
    if (name == "group") return Tag(field.number(), 3) + value + Tag(field.number(), 4);
    if (name == "message" || name == "string" || name == "bytes") {
      return Tag(field.number(), 2) + Sized(value);
    }
    const bool fixed = name.contains("fixed") || name == "float" || name == "double";
    return Tag(field.number(), !fixed ? 0 : value.size() == 8 ? 1 : 5) + value;
  }

  std::string Untagged(const pb::Message& message, const FieldDescriptor& field, int item);

  std::mt19937_64 random_;
  bool proto3_;
  bool for_keys_;
  pb::DescriptorPool pool_{pb::DescriptorPool::generated_pool()};
  pb::DynamicMessageFactory factory_;
  const pb::Descriptor* type_;
};

inline std::string Sample::Untagged(const pb::Message& message, const FieldDescriptor& field,
                                    int item) {
  const Cell cell{message, field, item};
  if (field.message_type() != nullptr) return Respell(cell.Nested());
  if (field.cpp_type() == FieldDescriptor::CPPTYPE_STRING) return cell.Text();
  const std::string name(field.type_name());
  uint64_t bits = cell.Bits();
  if (name.contains("fixed") || name == "float" || name == "double") {
    return {reinterpret_cast<char*>(&bits), name.contains("32") || name == "float" ? 4U : 8U};
  }
  if (name.starts_with("sint")) bits = bits << 1 ^ (static_cast<int64_t>(bits) >> 63);
  if (name == "bool") bits *= 1 + Below(300);
  if (name == "int32" && Below(2) == 0) bits = static_cast<uint32_t>(bits);
  return Varint(bits, Below(10));
}

inline void Sample::DropRepeatedKey(pb::Message& message, const FieldDescriptor& field) {
  const pb::Reflection& reflection = *message.GetReflection();
  const auto key = [&](int item) {
    const Cell cell{reflection.GetRepeatedMessage(message, &field, item),
                    *field.message_type()->map_key()};
    return cell.field.type_name() == "string" ? cell.Text() : std::to_string(cell.Bits());
  };
  const int last = reflection.FieldSize(message, &field) - 1;
  for (int item = 0; item < last; ++item) {
    if (key(item) != key(last)) continue;
    reflection.RemoveLast(&message, &field);
    break;
  }
}

}  // namespace tailrace::codecs
