#include "lake/ranks.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <arrow/array.h>
#include <arrow/type_traits.h>

#include "codec/array_layout.h"

namespace tailrace::lake {
namespace {

constexpr int kMaxNumberDigits = 18;

int64_t RankOf(double value) {
  if (std::isnan(value)) return INT64_MAX;
  const auto bits = std::bit_cast<int64_t>(value + 0.0);
  return bits < 0 ? bits ^ INT64_MAX : bits;
}

/// For a value of a type that is at most eight bytes wide, or fits in them.
int64_t NumberAt(const arrow::Array& values, int64_t row) {
  const arrow::ArrayData& data = *values.data();
  switch (values.type_id()) {
    case arrow::Type::BOOL:
      return static_cast<const arrow::BooleanArray&>(values).Value(row) ? 1 : 0;
    case arrow::Type::FLOAT:
      return RankOf(data.GetValues<float>(1)[row]);
    case arrow::Type::DOUBLE:
      return RankOf(data.GetValues<double>(1)[row]);
    case arrow::Type::UINT64:
      return data.GetValues<int64_t>(1)[row] ^ INT64_MIN;
    default:
      break;
  }
  const int width = data.type->byte_width();
  const int spare_bits = 64 - 8 * std::min(width, 8);
  int64_t number = 0;
  std::memcpy(&number, data.buffers[1]->data() + (data.offset + row) * width, std::min(width, 8));
  return arrow::is_unsigned_integer(values.type_id()) ? number : number << spare_bits >> spare_bits;
}

/// Never empty, so that it follows a null.
std::string TextAt(const arrow::ArrayData& data, int64_t row) {
  std::string text = "v";
  const arrow::DataType& type = StorageType(*data.type);
  if (arrow::is_binary_like(type.id())) {
    const int32_t* offsets = data.GetValues<int32_t>(1) + row;
    return text.append(data.GetValues<char>(2, offsets[0]), offsets[1] - offsets[0]);
  }
  const int width = type.byte_width();
  text.append(data.GetValues<char>(1, (data.offset + row) * width), width);
  if (arrow::is_decimal(type.id())) {
    std::reverse(text.begin() + 1, text.end());
    text[1] = static_cast<char>(text[1] ^ 0x80);
  }
  return text;
}

}  // namespace

void Ranks::Append(const arrow::Array& values) {
  const arrow::DataType& type = *values.type();
  const bool fits_number =
      arrow::is_primitive(type.id()) ||
      (arrow::is_decimal(type.id()) &&
       static_cast<const arrow::DecimalType&>(type).precision() <= kMaxNumberDigits);
  for (int64_t row = 0; row < values.length(); ++row) {
    if (fits_number) {
      numbers_.push_back(values.IsNull(row) ? INT64_MIN : NumberAt(values, row));
    } else {
      texts_.push_back(values.IsNull(row) ? "" : TextAt(*values.data(), row));
    }
  }
}

void Ranks::Reset(size_t size, const Ranks& like) {
  numbers_.assign(like.numbers_.empty() ? 0 : size, INT64_MIN);
  texts_.assign(like.texts_.empty() ? 0 : size, "");
}

void Ranks::Copy(size_t place, const Ranks& from, size_t from_place) {
  if (texts_.empty()) {
    numbers_[place] = from.numbers_[from_place];
  } else {
    texts_[place] = from.texts_[from_place];
  }
}

int64_t Ranks::memory_bytes() const {
  return static_cast<int64_t>(numbers_.capacity() * sizeof(int64_t) +
                              texts_.capacity() * sizeof(std::string));
}

}  // namespace tailrace::lake
