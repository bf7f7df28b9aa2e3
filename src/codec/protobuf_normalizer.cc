#include "codec/protobuf_normalizer.h"

#include <cmath>
#include <set>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "tailrace/base/status.h"

namespace tailrace::protobuf {
namespace {

template <typename Real, typename Bits>
uint64_t CanonicalReal(Bits bits, Bits nan) {
  const auto value = std::bit_cast<Real>(bits);
  if (std::isnan(value)) return nan;
  return value == 0 ? 0 : bits;
}

/// Makes map keys of any numeric kind compare by value, as unsigned numbers.
uint64_t OrderOf(Kind kind, uint64_t bits) {
  using enum Kind;
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if (kind == kSint32 || kind == kSint64) return UnZigZag(bits) ^ kSign;
  if (kind == kSfixed32) return int64_t{static_cast<int32_t>(bits)} ^ kSign;
  return kind == kInt32 || kind == kInt64 || kind == kSfixed64 ? bits ^ kSign : bits;
}

}  // namespace

arrow::Status CheckKeyType(const MessageType& message) {
  const auto refuse = [](const std::string& what) {
    return ConfigFault(what + ", which has no canonical form. Leave it out of the key");
  };
  if (message.special == Special::kAny) return refuse("the message is an Any");
  std::set<const MessageType*> seen{&message};
  for (std::vector pending{&message}; !pending.empty();) {
    const MessageType* type = pending.back();
    pending.pop_back();
    for (const Field& field : type->fields) {
      if (field.message == nullptr) continue;
      if (field.kind == Kind::kGroup || field.message->special == Special::kAny) {
        return refuse("field " + Quoted(field.full_name) +
                      (field.kind == Kind::kGroup ? " is a group" : " is an Any"));
      }
      if (seen.insert(field.message).second) pending.push_back(field.message);
    }
  }
  return arrow::Status::OK();
}

std::optional<std::string_view> Normalizer::Run(const MessageType& type, std::string_view body,
                                                int depth, Flaw& flaw) {
  flaw_ = &flaw;
  out_.Resize(0);
  pieces_.assign(1, {body.data(), static_cast<uint32_t>(body.size()), 0});
  choices_.clear();
  object_bytes_ = 0;
  if (!(std::ssize(body) > kMaxBytes ? flaw.TooLarge() : Message(type, {0, 1}, depth)))
    return std::nullopt;
  return ViewOf(out_);
}

bool Normalizer::IsUnknown(const Field& field, uint64_t bits) {
  return field.enumeration != nullptr && field.enumeration->closed &&
         field.enumeration->NameOf(static_cast<int32_t>(bits)) == nullptr;
}

bool Normalizer::DropUnknown() {
  return !canonical_ ||
         flaw_->Set(Reason::kUnknownField,
                    "it has a field or an enum number that the schema lacks, and dropping that "
                    "could merge two keys. Use the schema that wrote it");
}

/// `bits` are those of the value's shortest encoding.
const char* Normalizer::ReadNumber(Kind kind, const char* at, uint64_t& bits) const {
  using enum Kind;
  if (WireOf(kind) == Wire::kFixed64) {
    bits = Load<uint64_t>(at);
    if (canonical_ && kind == kDouble) bits = CanonicalReal<double>(bits, 0x7ff8000000000000UL);
    return at + sizeof(uint64_t);
  }
  if (WireOf(kind) == Wire::kFixed32) {
    const auto narrow = Load<uint32_t>(at);
    bits = canonical_ && kind == kFloat ? CanonicalReal<float>(narrow, 0x7fc00000U) : narrow;
    return at + sizeof(uint32_t);
  }
  at = ReadVarint(at, bits);
  if (kind == kInt32 || kind == kEnum) bits = int64_t{static_cast<int32_t>(bits)};
  if (kind == kUint32 || kind == kSint32) bits = static_cast<uint32_t>(bits);
  if (kind == kBool) bits = bits != 0 ? 1 : 0;
  return at;
}

/// Pushes the pieces of one part of a message.
bool Normalizer::Scan(const MessageType& type, std::string_view part, int depth, size_t choices) {
  const char* const end = part.data() + part.size();
  for (const char* at = part.data(); at < end;) {
    uint64_t tag = 0;
    at = ReadVarint(at, tag);
    if (at == nullptr) return flaw_->Malformed();
    std::string_view value;
    at = ReadAnyValue(tag, at, end, depth, value, *flaw_);
    if (at == nullptr) return false;

    const auto found = std::ranges::lower_bound(type.by_number, tag >> 3, {}, &Field::number);
    const Field* field = found == type.by_number.end() ? nullptr : *found;
    bool known = field != nullptr && tag == MakeTag(field->number, WireOf(field->kind));
    if (known && field->enumeration != nullptr && type.special != Special::kMapEntry) {
      uint64_t bits = 0;
      ReadVarint(value.begin(), bits);
      known = !IsUnknown(*field, bits);
    } else if (!known && field != nullptr) {
      known =
          field->repeated && CanPack(field->kind) && tag == MakeTag(field->number, Wire::kSized);
    }
    if (!known) {
      if (!DropUnknown()) return false;
      continue;
    }
    if (field->kind == Kind::kString && !IsUtf8(value)) return flaw_->NotUtf8(*field);
    if (field->oneof >= 0 && choices_[choices + field->oneof].field != field) {
      choices_[choices + field->oneof] = {field, value.begin()};
    }
    pieces_.push_back({value.data(), static_cast<uint32_t>(value.size()),
                       static_cast<uint32_t>(found - type.by_number.begin())});
  }
  return true;
}

bool Normalizer::Message(const MessageType& type, Range parts, int depth) {
  if (depth > kMaxDepth) return flaw_->TooDeep();
  object_bytes_ += 64 + 16 * std::ssize(type.fields);
  const size_t first = pieces_.size();
  const size_t choices = choices_.size();
  choices_.resize(choices + type.oneofs.size());
  for (size_t part = parts.first; part < parts.last; ++part) {
    if (!Scan(type, pieces_[part].bytes(), depth, choices)) return false;
  }
  const size_t last = pieces_.size();
  std::sort(pieces_.begin() + first, pieces_.end(), [](const Piece& left, const Piece& right) {
    return std::tie(left.rank, left.data) < std::tie(right.rank, right.data);
  });
  if (payloads_ != nullptr && type.special == Special::kAny && !Payload({first, last}, depth))
    return false;

  const bool is_entry = type.special == Special::kMapEntry;
  Range pieces{first, first};
  // An entry has a key and a value even if no piece gives them.
  for (uint32_t rank = 0; is_entry ? rank < 2 : pieces.last < last; ++rank) {
    if (!is_entry) rank = pieces_[pieces.last].rank;
    pieces.first = pieces.last;
    while (pieces.last < last && pieces_[pieces.last].rank == rank) ++pieces.last;
    const Field& field = *type.by_number[rank];
    const Choice choice = field.oneof < 0 ? Choice{&field} : choices_[choices + field.oneof];
    uint64_t bits = 0;
    if (field.number == 2 && pieces.first < pieces.last && CanPack(field.kind) && !field.repeated) {
      ReadNumber(field.kind, pieces_[pieces.last - 1].data, bits);
    }
    if (canonical_ && type.special == Special::kTimestamp && bits >= kNanosPerSecond) {
      return flaw_->BadTimestamp(field);
    }
    if (!(is_entry ? Single(field, pieces, true, depth) : Member(field, pieces, choice, depth))) {
      return false;
    }
    if (is_entry) entry_is_unknown_ = pieces.first < pieces.last && IsUnknown(field, bits);
  }
  pieces_.resize(first);
  choices_.resize(choices);
  return true;
}

bool Normalizer::Member(const Field& field, Range pieces, Choice choice, int depth) {
  if (field.is_map) return Map(field, pieces, depth);
  if (field.repeated && CanPack(field.kind)) return Numbers(field, pieces);
  if (field.repeated) {
    for (size_t item = pieces.first; item < pieces.last; ++item) {
      if (!Single(field, {item, item + 1}, true, depth)) return false;
    }
    return true;
  }
  Range cleared{pieces.first, pieces.first};
  while (field.oneof >= 0 && cleared.last < pieces.last &&
         (choice.field != &field || pieces_[cleared.last].data < choice.since)) {
    ++cleared.last;
  }
  if (field.message != nullptr && cleared.first < cleared.last &&
      !CheckOnly(*field.message, cleared, depth + 1)) {
    return false;
  }
  return cleared.last == pieces.last ||
         Single(field, {cleared.last, pieces.last}, field.has_presence, depth);
}

/// Writes the one value that `pieces` make. None make the default.
bool Normalizer::Single(const Field& field, Range pieces, bool keep_default, int depth) {
  if (field.message != nullptr) return Nested(field, pieces, depth);
  const Wire wire = WireOf(field.kind);
  const bool given = pieces.first < pieces.last;
  const std::string_view bytes = given ? pieces_[pieces.last - 1].bytes() : "";
  uint64_t bits = bytes.size();
  if (given && wire != Wire::kSized) ReadNumber(field.kind, bytes.begin(), bits);
  if (!given && field.enumeration != nullptr) bits = int64_t{field.enumeration->default_number};
  if (bits == 0 && !keep_default) return true;
  AppendVarint(MakeTag(field.number, wire), out_);
  AppendNumber(wire == Wire::kSized ? Wire::kVarint : wire, bits, out_);
  if (wire == Wire::kSized) out_.Append(bytes);
  return true;
}

bool Normalizer::Nested(const Field& field, Range pieces, int depth) {
  AppendVarint(MakeTag(field.number, WireOf(field.kind)), out_);
  const int64_t start = field.kind == Kind::kGroup ? 0 : OpenSized(out_);
  if (!Message(*field.message, pieces, depth + 1)) return false;
  if (field.kind == Kind::kGroup) {
    AppendVarint(MakeTag(field.number, Wire::kEndGroup), out_);
  } else {
    CloseSized(start, out_);
  }
  return true;
}

bool Normalizer::CheckOnly(const MessageType& type, Range parts, int depth) {
  const int64_t size = out_.size();
  if (!Message(type, parts, depth)) return false;
  out_.Resize(size);
  return true;
}

/// `pieces` are an `Any`'s type URLs, then its values.
bool Normalizer::Payload(Range pieces, int depth) {
  size_t values = pieces.first;
  while (values < pieces.last && pieces_[values].rank == 0) ++values;
  if (values == pieces.first || values == pieces.last) return true;
  const MessageType* type = payloads_->Find(pieces_[values - 1].bytes());
  return type == nullptr || CheckOnly(*type, {pieces.last - 1, pieces.last}, depth + 1);
}

bool Normalizer::Numbers(const Field& field, Range pieces) {
  const Wire wire = WireOf(field.kind);
  std::optional<int64_t> run;
  for (size_t index = pieces.first; index < pieces.last; ++index) {
    const char* const end = pieces_[index].data + pieces_[index].size;
    for (const char* at = pieces_[index].data; at < end;) {
      uint64_t bits = 0;
      at = ReadNumber(field.kind, at, bits);
      if (at == nullptr || at > end) return flaw_->Malformed();
      if (IsUnknown(field, bits)) {
        if (!DropUnknown()) return false;
        continue;
      }
      if (!run) AppendVarint(MakeTag(field.number, field.packed ? Wire::kSized : wire), out_);
      if (!run && field.packed) run = OpenSized(out_);
      AppendNumber(wire, bits, out_);
    }
  }
  if (run) CloseSized(*run, out_);
  return true;
}

bool Normalizer::Map(const Field& field, Range pieces, int depth) {
  const int64_t start = out_.size();
  for (size_t item = pieces.first; item < pieces.last; ++item) {
    const int64_t size = out_.size();
    if (!Nested(field, {item, item + 1}, depth)) return false;
    if (!entry_is_unknown_) continue;
    if (!DropUnknown()) return false;
    out_.Resize(size);
  }
  if (pieces.last - pieces.first == 1) return true;

  std::string written(reinterpret_cast<const char*>(out_.data()) + start, out_.size() - start);
  written.append(ByteBuffer::kSlackBytes, '\0');
  const char* const end = written.data() + (out_.size() - start);
  out_.Resize(start);
  struct Entry {
    std::pair<uint64_t, std::string_view> key;
    std::string_view whole;
  };
  std::vector<Entry> entries;
  const Kind key_kind = field.message->by_number[0]->kind;
  for (const char* at = written.data(); at < end;) {
    Entry& entry = entries.emplace_back();
    uint64_t bits = 0;
    std::string_view body;
    const char* next = ReadSized(ReadVarint(at, bits), end, body);
    entry.whole = {std::exchange(at, next), next};
    const char* key = body.data() + 1;  // Past its tag.
    if (key_kind == Kind::kString) {
      ReadSized(key, end, entry.key.second);
    } else {
      ReadNumber(key_kind, key, bits);
      entry.key.first = OrderOf(key_kind, bits);
    }
  }
  std::ranges::stable_sort(entries, {}, &Entry::key);
  for (size_t index = 0; index < entries.size(); ++index) {
    if (index + 1 == entries.size() || entries[index].key != entries[index + 1].key) {
      out_.Append(entries[index].whole);
    } else if (canonical_) {
      return flaw_->Set(Reason::kDuplicateField, field, "has two entries with one key");
    }
  }
  return true;
}

}  // namespace tailrace::protobuf
