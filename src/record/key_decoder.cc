#include <limits>
#include <utility>

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/util/bitmap_builders.h>
#include <arrow/util/float16.h>

#include "record/key_words.h"
#include "record/keys.h"

namespace tailrace {
namespace {

using arrow::Type;

uint64_t ReadVarint(const uint8_t*& at) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    const uint8_t byte = *at++;
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
}

void SignExtend(const uint8_t* from, int64_t size, uint8_t* to, int64_t width) {
  const uint8_t fill = size > 0 && from[size - 1] >= 0x80 ? 0xff : 0;
  if (width <= 8 && size <= 8) {  // The caller's buffer has slack.
    uint64_t value = fill == 0 ? 0 : ~uint64_t{0};
    for (int64_t i = size - 1; i >= 0; --i) value = value << 8 | from[i];
    std::memcpy(to, &value, 8);
    return;
  }
  for (int64_t i = 0; i < width; ++i) to[i] = i < size ? from[i] : fill;
}

/// Builds one column, whose type is already plain.
class Reader {
 public:
  explicit Reader(std::shared_ptr<arrow::DataType> type)
      : type_(std::move(type)),
        storage_(type_->id() == Type::EXTENSION
                     ? static_cast<const arrow::ExtensionType&>(*type_).storage_type().get()
                     : type_.get()),
        id_(storage_->id()),
        width_(id_ == Type::BOOL ? 1 : storage_->byte_width()) {
    for (const auto& field : storage_->fields()) children_.emplace_back(field->type());
    offsets_.Push<int32_t>(0);
  }

  /// Appends the value at `at`, and moves past it.
  void Read(const uint8_t*& at) {
    const uint64_t head = ReadVarint(at);
    const auto size = static_cast<int64_t>(head == 0 ? 0 : head - 1);
    valid_.Push<uint8_t>(head == 0 ? 0 : 1);
    nulls_ += head == 0 ? 1 : 0;
    switch (id_) {
      case Type::NA:
        return;
      case Type::STRUCT:
        for (Reader& child : children_) head == 0 ? child.AppendNull() : child.Read(at);
        return;
      case Type::SPARSE_UNION:
        values_.Push(static_cast<const arrow::UnionType&>(*storage_).type_codes()[size]);
        for (int64_t i = 0; i < std::ssize(children_); ++i) {
          head != 0 && i == size ? children_[i].Read(at) : children_[i].AppendNull();
        }
        return;
      case Type::LIST:
      case Type::MAP:
        for (int64_t i = 0; i < size; ++i) children_[0].Read(at);
        offsets_.Push(static_cast<int32_t>(children_[0].valid_.size()));
        return;
      case Type::STRING:
      case Type::BINARY:
        values_.Append({reinterpret_cast<const char*>(at), static_cast<size_t>(size)});
        offsets_.Push(static_cast<int32_t>(values_.size()));
        break;
      default:
        ReadFixed(at, size);
    }
    at += size;
  }

  arrow::Result<std::shared_ptr<arrow::ArrayData>> Finish() {
    const int64_t rows = valid_.size();
    const auto bits = [rows](ByteBuffer& bytes) {
      return arrow::internal::BytesToBits({bytes.data(), static_cast<size_t>(rows)});
    };
    arrow::BufferVector buffers(1);
    if (id_ == Type::SPARSE_UNION) nulls_ = 0;
    if (nulls_ > 0 && id_ != Type::NA) {
      ARROW_ASSIGN_OR_RAISE(buffers[0], bits(valid_));
    }
    if (id_ == Type::LIST || id_ == Type::MAP || arrow::is_binary_like(id_)) {
      if (values_.size() > std::numeric_limits<int32_t>::max()) {
        return arrow::Status::CapacityError("the keys of one batch take more than 2 GiB");
      }
      buffers.push_back(offsets_.Finish());
    }
    if (id_ == Type::BOOL) {
      ARROW_ASSIGN_OR_RAISE(buffers.emplace_back(), bits(values_));
    } else if (id_ != Type::NA && id_ != Type::STRUCT && id_ != Type::LIST && id_ != Type::MAP) {
      buffers.push_back(values_.Finish());
    }
    auto data = arrow::ArrayData::Make(type_, rows, std::move(buffers), nulls_);
    for (Reader& child : children_) {
      ARROW_ASSIGN_OR_RAISE(data->child_data.emplace_back(), child.Finish());
    }
    return data;
  }

 private:
  void AppendNull() {
    const uint8_t null = 0;
    const uint8_t* at = &null;
    Read(at);
  }

  void ReadFixed(const uint8_t* at, int64_t size) {
    if (arrow::is_floating(id_)) {
      double value = 0;
      if (size != 0) std::memcpy(&value, at, sizeof value);
      if (id_ == Type::DOUBLE) values_.Push(value);
      if (id_ == Type::FLOAT) values_.Push(static_cast<float>(value));
      if (id_ == Type::HALF_FLOAT) values_.Push(arrow::util::Float16(value).bits());
    } else if (id_ == Type::INTERVAL_MONTH_DAY_NANO) {
      __int128_t nanos = 0;
      SignExtend(at, size, reinterpret_cast<uint8_t*>(&nanos), sizeof nanos);
      const auto days = static_cast<int64_t>(nanos / kKeyNanosPerDay);
      // Added to a date, a month is not 30 days, so make none that is not needed.
      const int64_t months = std::in_range<int32_t>(days) ? 0 : days / kKeyDaysPerMonth;
      values_.Push(static_cast<int32_t>(months));
      values_.Push(static_cast<int32_t>(days - months * kKeyDaysPerMonth));
      values_.Push(static_cast<int64_t>(nanos % kKeyNanosPerDay));
    } else {
      SignExtend(at, size, values_.Room(width_), width_);
      values_.Advance(width_);
    }
  }

  std::shared_ptr<arrow::DataType> type_;
  const arrow::DataType* storage_;
  Type::type id_;
  int64_t width_;
  int64_t nulls_ = 0;
  ByteBuffer valid_;  // A byte for each row.
  ByteBuffer offsets_;
  ByteBuffer values_;
  std::vector<Reader> children_;
};

}  // namespace

std::shared_ptr<arrow::DataType> DecodedKeyType(const std::shared_ptr<arrow::DataType>& type) {
  arrow::FieldVector fields;
  for (const auto& field : type->fields()) {
    fields.push_back(field->WithType(DecodedKeyType(field->type())));
  }
  switch (type->id()) {
    case Type::LARGE_STRING:
    case Type::STRING_VIEW:
      return arrow::utf8();
    case Type::LARGE_BINARY:
    case Type::BINARY_VIEW:
      return arrow::binary();
    case Type::LIST:
    case Type::LARGE_LIST:
    case Type::LIST_VIEW:
    case Type::LARGE_LIST_VIEW:
    case Type::FIXED_SIZE_LIST:
      return arrow::list(fields[0]);
    case Type::MAP:
      return std::make_shared<arrow::MapType>(fields[0]);
    case Type::STRUCT:
      return arrow::struct_(fields);
    case Type::SPARSE_UNION:
    case Type::DENSE_UNION:
      return arrow::sparse_union(fields, static_cast<const arrow::UnionType&>(*type).type_codes());
    case Type::RUN_END_ENCODED:
      return fields[1]->type();
    case Type::DICTIONARY:
      return DecodedKeyType(static_cast<const arrow::DictionaryType&>(*type).value_type());
    case Type::EXTENSION: {
      const auto& storage = static_cast<const arrow::ExtensionType&>(*type).storage_type();
      auto plain = DecodedKeyType(storage);
      return plain->Equals(*storage) ? type : plain;
    }
    default:
      return type;
  }
}

arrow::Result<arrow::ArrayVector> DecodeKeys(const arrow::DataTypeVector& types,
                                             std::span<const std::string_view> keys) {
  std::vector<Reader> readers;
  readers.reserve(types.size());
  for (const auto& type : types) readers.emplace_back(DecodedKeyType(type));
  for (const std::string_view key : keys) {
    const auto* at = reinterpret_cast<const uint8_t*>(key.data());
    for (Reader& reader : readers) reader.Read(at);
  }
  arrow::ArrayVector columns;
  for (Reader& reader : readers) {
    ARROW_ASSIGN_OR_RAISE(const auto data, reader.Finish());
    columns.push_back(arrow::MakeArray(data));
  }
  return columns;
}

}  // namespace tailrace
