#include "codec/json_rewriter.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <stdexcept>

#include <arrow/type.h>
#include <arrow/util/base64.h>
#include <simdjson.h>

#include "base/text.h"
#include "codec/json_number.h"
#include "codec/scalar_text.h"
#include "tailrace/codec/json_decoder.h"

namespace tailrace {
namespace {

namespace ondemand = simdjson::ondemand;
using Kind = JsonShape::Kind;
using ondemand::json_type;

static_assert(simdjson::SIMDJSON_PADDING <= ByteBuffer::kSlackBytes);

constexpr int64_t kDaySeconds = 86'400;
constexpr int64_t kSecondNanos = 1'000'000'000;

std::string_view Raw(ondemand::value value) {
  const std::string_view text = value.raw_json();
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

[[noreturn]] void Refuse(const JsonShape& shape, const std::string& why) {
  throw std::invalid_argument(
      (shape.name.empty() ? "a value " : "field " + Quoted(shape.name) + " ") + why);
}

/// Plain digits from 10^-6 up to 10^40, and else one digit before the point and an exponent.
std::string CanonicalNumber(std::string_view text) {
  constexpr int64_t kMaxExponent = 10'000'000;
  constexpr int64_t kMaxWholeDigits = 40;
  constexpr int64_t kMaxLeadingZeros = 5;
  JsonNumber number;
  if (!ScanAnyNumber(text, number) || std::abs(number.exponent) > kMaxExponent) {
    throw std::invalid_argument("a number is out of range");
  }
  std::string digits(text.substr(0, text.find_first_of("eE")));
  std::erase_if(digits, [](char letter) { return letter == '-' || letter == '.'; });
  digits.erase(0, digits.find_first_not_of('0'));
  if (digits.empty()) return "0";
  const int64_t point = std::ssize(digits) + number.exponent;
  digits.erase(digits.find_last_not_of('0') + 1);
  if (point > kMaxWholeDigits || point < -kMaxLeadingZeros) {
    if (digits.size() > 1) digits.insert(1, ".");
    digits += "e" + std::to_string(point - 1);
  } else if (point <= 0) {
    digits = "0." + std::string(-point, '0') + digits;
  } else if (point < std::ssize(digits)) {
    digits.insert(point, ".");
  } else {
    digits.resize(point, '0');
  }
  return number.negative ? "-" + digits : digits;
}

/// The type of what a list, a map or a struct holds, if that is known.
const arrow::DataType* TypeInside(const arrow::DataType* type, const std::string& member) {
  if (!type || type->num_fields() == 0) return nullptr;
  if (type->id() == arrow::Type::MAP) return type->field(0)->type()->field(1)->type().get();
  if (type->id() == arrow::Type::LIST) return type->field(0)->type().get();
  if (type->id() != arrow::Type::STRUCT) return nullptr;
  const auto field = static_cast<const arrow::StructType*>(type)->GetFieldByName(member);
  return field ? field->type().get() : nullptr;
}

std::string Canonicalise(ondemand::value value, const arrow::DataType* type, int depth) {
  if (depth > kJsonMaxDepth) throw std::invalid_argument("it nests too deeply");
  std::string out;
  const auto closed = [&](char open, char close) {
    if (!out.empty()) out.pop_back();
    return open + out + close;
  };
  switch (json_type(value.type())) {
    case json_type::number:
      return CanonicalNumber(Raw(value));
    case json_type::string:
      AppendJsonString(value.get_string().value(), out);
      return out;
    case json_type::array:
      for (auto item : value.get_array()) {
        out += Canonicalise(item.value(), TypeInside(type, ""), depth + 1) + ',';
      }
      return closed('[', ']');
    case json_type::object:
      break;
    default:
      return std::string(Raw(value));
  }
  std::map<std::string, std::string> members;
  for (ondemand::field field : value.get_object()) {
    const std::string name(field.unescaped_key().value());
    std::string text = Canonicalise(field.value(), TypeInside(type, name), depth + 1);
    if (!members.emplace(name, std::move(text)).second) {
      throw std::invalid_argument("an object has two members of one name");
    }
  }
  // A field that a later schema adds must not move the keys that lack it.
  const bool drops_nulls = depth > 0 && type && type->id() == arrow::Type::STRUCT;
  for (const auto& [name, text] : members) {
    if (drops_nulls && text == "null") continue;
    AppendJsonString(name, out);
    out += ':' + text + ',';
  }
  return closed('{', '}');
}

/// Base64 of a big-endian two's complement integer.
char* WriteConnectDecimal(std::string_view base64, int64_t scale, const JsonShape& shape,
                          char* out) {
  const auto bytes = arrow::util::base64_decode(base64);
  char* end = bytes.ok() ? WriteBigEndianDecimal(*bytes, scale, out) : nullptr;
  if (!end) Refuse(shape, "is not a decimal of up to 32 bytes in base64");
  return end;
}

Changes::Change ChangeOf(Changes::Op op, ondemand::object source) {
  debezium::SequenceFinder finder;
  for (ondemand::field member : source) {
    const std::string_view name = member.escaped_key();
    if (!debezium::SequenceFinder::Reads(name)) continue;
    const json_type type = member.value().type();
    if (type == json_type::string) {
      finder.Add(name, member.value().get_string().value());
    } else {
      finder.Add(name,
                 type == json_type::number ? std::optional(Raw(member.value())) : std::nullopt);
    }
  }
  return finder.ChangeOf(op);
}

/// Returns whether it found an "op" that Debezium has.
bool ReadEvent(ondemand::object object, bool is_outermost, JsonRewriter::Event& event) {
  bool has_op = false;
  for (ondemand::field field : object) {
    const std::string_view name = field.escaped_key();
    const bool is_object = field.value().type() == json_type::object;
    if (name == "op") {
      const auto op = debezium::OpNamed(field.value().get_string());
      has_op = op.has_value();
      event.change.op = op.value_or(Changes::Op::kNothing);
    } else if (name == "after" && is_object) {
      event.after = Raw(field.value());
    } else if (name == "source" && is_object) {
      event.change = ChangeOf(event.change.op, field.value().get_object());
    } else if (name == "schema" && is_outermost) {
      event.schema = Raw(field.value());
    } else if (name == "payload" && is_outermost && is_object) {
      has_op = ReadEvent(field.value().get_object(), false, event);
    }
  }
  return has_op;
}

char* WriteConnectTime(std::string_view text, const JsonShape& shape, char* out) {
  int64_t ticks = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), ticks);
  const bool is_day = shape.kind == Kind::kDays;
  if (error != std::errc() || end != text.end() ||
      (is_day && ticks != static_cast<int32_t>(ticks))) {
    Refuse(shape, "is not a whole number in its type's range");
  }
  if (is_day) return WriteDate(ticks, out);
  const auto tick_nanos = static_cast<int64_t>(PowerOfTen(9 - shape.digits));
  const int64_t day_ticks = kDaySeconds * kSecondNanos / tick_nanos;
  const int64_t days = ticks / day_ticks - (ticks % day_ticks < 0 ? 1 : 0);
  const int64_t nanos = (ticks % day_ticks + day_ticks) % day_ticks * tick_nanos;
  const bool is_instant = shape.kind == Kind::kInstant;
  if (is_instant) {
    out = WriteDate(days, out);
    *out++ = 'T';
  } else if (days != 0) {
    Refuse(shape, "lies outside the day");
  }
  out = WriteTimeOfDay(nanos / kSecondNanos, nanos % kSecondNanos, out);
  if (is_instant && !static_cast<const arrow::TimestampType&>(*shape.type).timezone().empty()) {
    *out++ = 'Z';
  }
  return out;
}

bool IsWhole(std::string_view number) {
  const std::string text = CanonicalNumber(number);
  return !text.contains("e-") && (!text.contains('.') || text.contains('e'));
}

}  // namespace

/// Throws for a bad value.
class JsonRewriter::Walker {
 public:
  ondemand::document Parse(std::string_view json) {
    return parser_.iterate(json.data(), json.size(), json.size() + ByteBuffer::kSlackBytes);
  }

  template <typename Walk>
  const std::string* Run(ByteBuffer& out, Walk walk) {
    out_ = &out;
    try {
      walk();
      return nullptr;
    } catch (const std::exception& error) {
      problem_ = error.what();
      return &problem_;
    }
  }

  void FromConnect(ondemand::value value, const JsonShape& shape) {
    const json_type type = value.type();
    if (type == json_type::object && (shape.kind == Kind::kObject || shape.kind == Kind::kMap)) {
      Put('{');
      for (ondemand::field field : value.get_object()) {
        const std::string_view name = field.escaped_key();
        const JsonShape* member =
            shape.kind == Kind::kMap ? &shape.children[1] : shape.Member(field.unescaped_key());
        PutName(name);
        FromConnect(field.value(), member ? *member : any_);
        Put(',');
      }
      Close('}');
    } else if (type == json_type::array &&
               (shape.kind == Kind::kArray || shape.kind == Kind::kMap)) {
      const bool is_map = shape.kind == Kind::kMap;
      Put(is_map ? '{' : '[');
      for (auto item : value.get_array()) {
        is_map ? FromPair(item.value(), shape) : FromConnect(item.value(), shape.children[0]);
        Put(',');
      }
      Close(is_map ? '}' : ']');
    } else if (type == json_type::string && shape.kind == Kind::kDecimal) {
      PutUpTo(WriteConnectDecimal(value.get_string(), shape.digits, shape, scalar_.data()));
    } else if (type == json_type::object && shape.kind == Kind::kVariableDecimal) {
      const int64_t scale = value["scale"];
      Put('"');
      PutUpTo(WriteConnectDecimal(value["value"].get_string(), scale, shape, scalar_.data()));
      Put('"');
    } else if (type == json_type::number && shape.kind > Kind::kDecimal) {
      Put('"');
      PutUpTo(WriteConnectTime(Raw(value), shape, scalar_.data()));
      Put('"');
    } else {
      out_->Append(Raw(value));
    }
  }

  void Fit(ondemand::value value, const JsonShape& shape) {
    const json_type type = value.type();
    if (type == json_type::object && shape.kind == Kind::kObject) return FitObject(value, shape);
    if (type == json_type::array && shape.kind == Kind::kArray) {
      Put('[');
      for (auto item : value.get_array()) {
        Fit(item.value(), shape.children[0]);
        Put(',');
      }
      return Close(']');
    }
    const std::string_view text = Raw(value);
    if (type == json_type::null && !shape.takes_null)
      Refuse(shape, "is null, which the schema forbids");
    const bool fits =
        shape.kind == Kind::kAny || type == json_type::null ||
        (type == json_type::boolean && shape.kind == Kind::kBoolean) ||
        (type == json_type::string && shape.kind == Kind::kString) ||
        (type == json_type::number &&
         (shape.kind == Kind::kNumber || (shape.kind == Kind::kInteger && IsWhole(text))));
    if (!fits) Refuse(shape, "is not of the type that the schema gives it. Cast it");
    out_->Append(text);
  }

 private:
  void FromPair(ondemand::value pair, const JsonShape& map) {
    constexpr const char* kNoPair = "is a map, and has an entry that is not a key and a value";
    int count = 0;
    for (auto item : pair.get_array()) {
      if (count == 2) Refuse(map, kNoPair);
      if (count == 0 && item.type() == json_type::null) Refuse(map, "has a null key");
      const int64_t start = out_->size();
      FromConnect(item.value(), map.children[count]);
      if (count++ == 1) continue;
      if (out_->data()[start] != '"') {
        const std::string key(out_->as<char>() + start, out_->size() - start);
        out_->Resize(start);
        out_->Append('"' + key + '"');
      }
      Put(':');
    }
    if (count != 2) Refuse(map, kNoPair);
  }

  void FitObject(ondemand::value value, const JsonShape& shape) {
    std::vector<bool> seen(shape.children.size());
    Put('{');
    for (ondemand::field field : value.get_object()) {
      const std::string_view spelling = field.escaped_key();
      const std::string_view name = field.unescaped_key();
      const JsonShape* member = shape.Member(name);
      const bool is_null = field.value().type() == json_type::null;
      if (is_null && (member ? !member->takes_null && !member->required : shape.closed)) continue;
      if (member) seen[member - shape.children.data()] = true;
      if (!member && shape.closed)
        Refuse(shape, "has a member that the schema forbids, " + Quoted(name));
      PutName(spelling);
      Fit(field.value(), member ? *member : any_);
      Put(',');
    }
    Close('}');
    for (size_t index = 0; index < seen.size(); ++index) {
      if (shape.children[index].required && !seen[index])
        Refuse(shape.children[index], "is missing");
    }
  }

  void Put(char letter) { out_->Push(letter); }
  void PutUpTo(const char* end) { out_->Append({scalar_.data(), end}); }

  void PutName(std::string_view spelling) {
    Put('"');
    out_->Append(spelling);
    out_->Append("\":");
  }

  void Close(char bracket) {
    if (out_->data()[out_->size() - 1] == ',') out_->Resize(out_->size() - 1);
    Put(bracket);
  }

  const JsonShape any_;
  ondemand::parser parser_;
  ByteBuffer* out_ = nullptr;
  std::array<char, 2 * kScalarTextBytes> scalar_{};
  std::string problem_;
};

JsonRewriter::JsonRewriter() : walker_(std::make_unique<Walker>()) {}
JsonRewriter::~JsonRewriter() = default;

std::optional<JsonRewriter::Opened> JsonRewriter::OpenEnvelope(std::string_view json) try {
  ondemand::document document = walker_->Parse(json);
  Opened opened;
  for (ondemand::field field : document.get_object()) {
    const std::string_view name = field.escaped_key();
    std::string_view& part = name == "schema" ? opened.schema : opened.payload;
    if (!part.empty() || (name != "schema" && name != "payload")) return std::nullopt;
    part = Raw(field.value());
  }
  if (!document.at_end() || opened.schema.empty() || opened.payload.empty()) return std::nullopt;
  return opened;
} catch (const simdjson::simdjson_error&) {
  return std::nullopt;
}

std::optional<JsonRewriter::Event> JsonRewriter::OpenEvent(std::string_view json) try {
  ondemand::document document = walker_->Parse(json);
  Event event;
  if (!ReadEvent(document.get_object(), true, event) || !document.at_end()) return std::nullopt;
  return event;
} catch (const simdjson::simdjson_error&) {
  return std::nullopt;
}

const std::string* JsonRewriter::FromConnect(std::string_view json, const JsonShape& shape,
                                             ByteBuffer& out) {
  return walker_->Run(out, [&] {
    ondemand::document document = walker_->Parse(json);
    walker_->FromConnect(document.get_value(), shape);
  });
}

const std::string* JsonRewriter::Fit(std::string_view json, const JsonShape& shape,
                                     ByteBuffer& out) {
  return walker_->Run(out, [&] {
    ondemand::document document = walker_->Parse(json);
    walker_->Fit(document.get_value(), shape);
  });
}

const std::string* JsonRewriter::Canonical(std::string_view json, const arrow::DataType* type,
                                           ByteBuffer& out) {
  // In an array, a scalar is a value like any other.
  std::string padded = "[" + std::string(json) + "]";
  padded.append(ByteBuffer::kSlackBytes, ' ');
  return walker_->Run(out, [&] {
    ondemand::document document = walker_->Parse({padded.data(), json.size() + 2});
    out.Append(Canonicalise(document.get_array().at(0).value(), type, 0));
  });
}

}  // namespace tailrace
