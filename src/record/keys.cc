#include "record/keys.h"

#include <bit>
#include <cmath>
#include <limits>

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/util/float16.h>

#include "record/bytes_builder.h"
#include "record/hash_mix.h"
#include "record/key_words.h"

namespace tailrace {
namespace {

using arrow::Type;

uint64_t Absorb(uint64_t hash, KeyWords words) {
  return FoldedProduct(FoldedProduct(hash ^ words.low, 0x9e3779b97f4a7c15) ^ words.high,
                       0xd6e8feb86659fd93);
}

template <KeyWords (*kReadTail)(const char*, size_t)>
uint64_t HashBytes(std::string_view key) {
  uint64_t hash = 0x243f6a8885a308d3;
  for (; key.size() > 16; key.remove_prefix(16))
    hash = Absorb(hash, KeyWords::Load(key.begin(), 16));
  return Absorb(hash, kReadTail(key.data(), key.size()));
}

/// One column's values, encoded.
struct Values {
  ByteBuffer bytes;
  std::vector<int32_t> offsets;

  const uint8_t* at(int64_t row) const { return bytes.data() + offsets[row]; }
};

void PutVarint(uint64_t value, ByteBuffer& out) {
  for (; value >= 0x80; value >>= 7) out.Push(static_cast<uint8_t>(value | 0x80));
  out.Push(static_cast<uint8_t>(value));
}

void PutText(std::string_view text, ByteBuffer& out) {
  PutVarint(text.size() + 1, out);
  out.Append(text);
}

void PutRange(const Values& from, int64_t first, int64_t end, ByteBuffer& out) {
  const int64_t size = from.offsets[end] - from.offsets[first];
  uint8_t* to = out.Room(size);
  if (size <= 16) [[likely]] {
    std::memcpy(to, from.at(first), 16);
  } else {
    std::memcpy(to, from.at(first), size);
  }
  out.Advance(size);
}

void PutInteger(int64_t value, ByteBuffer& out) {
  const auto magnitude = static_cast<uint64_t>(value ^ (value >> 63));
  const int size = std::bit_width(magnitude) / 8 + 1;
  uint8_t* to = out.Room(9);
  to[0] = static_cast<uint8_t>(size + 1);
  std::memcpy(to + 1, &value, 8);
  out.Advance(size + 1);
}

void PutWideInteger(const void* value, int size, ByteBuffer& out) {
  const auto* bytes = static_cast<const int8_t*>(value);
  while (size > 1 && bytes[size - 1] == bytes[size - 2] >> 7) --size;
  PutText({static_cast<const char*>(value), static_cast<size_t>(size)}, out);
}

void PutDouble(double value, ByteBuffer& out) {
  out.Push<uint8_t>(9);
  out.Push(std::isnan(value) ? uint64_t{0x7ff8} << 48 : std::bit_cast<uint64_t>(value + 0.0));
}

/// Calls `put(row, out)` for each row that is not null.
template <typename Put>
arrow::Result<Values> EachRow(const arrow::ArrayData& data, Put put) {
  Values values;
  values.offsets.resize(data.length + 1);
  values.bytes.Room(data.length * 9);
  const uint8_t* valid = data.MayHaveNulls() ? data.buffers[0]->data() : nullptr;
  for (int64_t row = 0; row < data.length; ++row) {
    if (valid != nullptr && !arrow::bit_util::GetBit(valid, data.offset + row)) {
      values.bytes.Push<uint8_t>(0);
    } else {
      put(row, values.bytes);
    }
    values.offsets[row + 1] = static_cast<int32_t>(values.bytes.size());
  }
  if (values.bytes.size() > std::numeric_limits<int32_t>::max()) {
    return arrow::Status::CapacityError("the keys of one batch take more than 2 GiB");
  }
  return values;
}

template <typename T>
arrow::Result<Values> Integers(const arrow::ArrayData& data) {
  const T* values = data.GetValues<T>(1);
  return EachRow(data, [values](int64_t row, ByteBuffer& out) { PutInteger(values[row], out); });
}

template <typename T>
arrow::Result<Values> Floats(const arrow::ArrayData& data) {
  const T* values = data.GetValues<T>(1);
  return EachRow(data, [values](int64_t row, ByteBuffer& out) {
    PutDouble(static_cast<double>(values[row]), out);
  });
}

template <typename ArrayType>
arrow::Result<Values> Texts(const arrow::Array& array) {
  const auto& texts = static_cast<const ArrayType&>(array);
  return EachRow(*array.data(),
                 [&](int64_t row, ByteBuffer& out) { PutText(texts.GetView(row), out); });
}

arrow::Result<Values> ShortTexts(const arrow::BinaryArray& texts) {
  const int32_t* offsets = texts.raw_value_offsets();
  const char* chars = reinterpret_cast<const char*>(texts.raw_data());
  const int64_t last_wide_read = texts.value_data() ? texts.value_data()->size() - 16 : -1;
  return EachRow(*texts.data(), [=](int64_t row, ByteBuffer& out) {
    const int32_t start = offsets[row];
    const int32_t size = offsets[row + 1] - start;
    if (size > 16 || start > last_wide_read) {
      PutText({chars + start, static_cast<size_t>(size)}, out);
      return;
    }
    uint8_t* to = out.Room(17);
    to[0] = static_cast<uint8_t>(size + 1);
    std::memcpy(to + 1, chars + start, 16);
    out.Advance(size + 1);
  });
}

arrow::Result<Values> EncodeColumn(const arrow::Array& array);

arrow::Result<std::vector<Values>> EncodeEach(const arrow::ArrayVector& arrays) {
  std::vector<Values> all(arrays.size());
  for (size_t i = 0; i < arrays.size(); ++i) {
    ARROW_ASSIGN_OR_RAISE(all[i], EncodeColumn(*arrays[i]));
  }
  return all;
}

template <typename ArrayType>
arrow::Result<Values> Lists(const arrow::Array& array) {
  const auto& lists = static_cast<const ArrayType&>(array);
  ARROW_ASSIGN_OR_RAISE(const Values items, EncodeColumn(*lists.values()));
  return EachRow(*array.data(), [&](int64_t row, ByteBuffer& out) {
    const int64_t first = lists.value_offset(row);
    PutVarint(lists.value_length(row) + 1, out);
    PutRange(items, first, first + lists.value_length(row), out);
  });
}

arrow::Result<Values> Unions(const arrow::UnionArray& array) {
  arrow::ArrayVector fields;
  fields.reserve(array.num_fields());
  for (int i = 0; i < array.num_fields(); ++i) fields.push_back(array.field(i));
  ARROW_ASSIGN_OR_RAISE(const auto children, EncodeEach(fields));
  return EachRow(*array.data(), [&](int64_t row, ByteBuffer& out) {
    const int child = array.child_id(row);
    const int64_t at = array.mode() == arrow::UnionMode::DENSE
                           ? static_cast<const arrow::DenseUnionArray&>(array).value_offset(row)
                           : row;
    if (*children[child].at(at) != 0) PutVarint(child + 1, out);
    PutRange(children[child], at, at + 1, out);
  });
}

arrow::Result<Values> Runs(const arrow::RunEndEncodedArray& array) {
  ARROW_ASSIGN_OR_RAISE(const Values values, EncodeColumn(*array.values()));
  const arrow::ArrayData& ends = *array.run_ends()->data();
  const auto end_of = [&](int64_t run) -> int64_t {
    if (ends.type->id() == Type::INT16) return ends.GetValues<int16_t>(1)[run];
    if (ends.type->id() == Type::INT32) return ends.GetValues<int32_t>(1)[run];
    return ends.GetValues<int64_t>(1)[run];
  };
  int64_t run = array.FindPhysicalOffset();
  return EachRow(*array.data(), [&](int64_t row, ByteBuffer& out) {
    if (array.offset() + row >= end_of(run)) ++run;
    PutRange(values, run, run + 1, out);
  });
}

arrow::Result<Values> EncodeColumn(const arrow::Array& array) {
  const arrow::ArrayData& data = *array.data();
  switch (array.type_id()) {
    case Type::NA:
      return EachRow(data, [](int64_t, ByteBuffer& out) { out.Push<uint8_t>(0); });
    case Type::BOOL:
      return EachRow(data, [&](int64_t row, ByteBuffer& out) {
        PutInteger(static_cast<const arrow::BooleanArray&>(array).Value(row) ? 1 : 0, out);
      });
    case Type::INT8:
      return Integers<int8_t>(data);
    case Type::UINT8:
      return Integers<uint8_t>(data);
    case Type::INT16:
      return Integers<int16_t>(data);
    case Type::UINT16:
      return Integers<uint16_t>(data);
    case Type::UINT32:
      return Integers<uint32_t>(data);
    case Type::INT32:
    case Type::DATE32:
    case Type::TIME32:
    case Type::DECIMAL32:
    case Type::INTERVAL_MONTHS:
      return Integers<int32_t>(data);
    case Type::INT64:
    case Type::DATE64:
    case Type::TIME64:
    case Type::TIMESTAMP:
    case Type::DURATION:
    case Type::DECIMAL64:
    case Type::INTERVAL_DAY_TIME:
      return Integers<int64_t>(data);
    case Type::UINT64:
      return EachRow(data, [&](int64_t row, ByteBuffer& out) {
        const __int128_t value = data.GetValues<uint64_t>(1)[row];
        PutWideInteger(&value, sizeof value, out);
      });
    case Type::DECIMAL128:
    case Type::DECIMAL256:
      return EachRow(data, [&](int64_t row, ByteBuffer& out) {
        const auto& decimals = static_cast<const arrow::FixedSizeBinaryArray&>(array);
        PutWideInteger(decimals.GetValue(row), decimals.byte_width(), out);
      });
    case Type::INTERVAL_MONTH_DAY_NANO:
      return EachRow(data, [&](int64_t row, ByteBuffer& out) {
        const auto value = static_cast<const arrow::MonthDayNanoIntervalArray&>(array).Value(row);
        const __int128_t days = value.months * kKeyDaysPerMonth + value.days;
        const __int128_t nanos = days * kKeyNanosPerDay + value.nanoseconds;
        PutWideInteger(&nanos, sizeof nanos, out);
      });
    case Type::HALF_FLOAT:
      return Floats<arrow::util::Float16>(data);
    case Type::FLOAT:
      return Floats<float>(data);
    case Type::DOUBLE:
      return Floats<double>(data);
    case Type::STRING:
    case Type::BINARY:
      return ShortTexts(static_cast<const arrow::BinaryArray&>(array));
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return Texts<arrow::LargeBinaryArray>(array);
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW:
      return Texts<arrow::BinaryViewArray>(array);
    case Type::FIXED_SIZE_BINARY:
      return Texts<arrow::FixedSizeBinaryArray>(array);
    case Type::LIST:
    case Type::MAP:
      return Lists<arrow::ListArray>(array);
    case Type::LARGE_LIST:
      return Lists<arrow::LargeListArray>(array);
    case Type::LIST_VIEW:
      return Lists<arrow::ListViewArray>(array);
    case Type::LARGE_LIST_VIEW:
      return Lists<arrow::LargeListViewArray>(array);
    case Type::FIXED_SIZE_LIST:
      return Lists<arrow::FixedSizeListArray>(array);
    case Type::STRUCT: {
      ARROW_ASSIGN_OR_RAISE(const auto fields,
                            EncodeEach(static_cast<const arrow::StructArray&>(array).fields()));
      return EachRow(data, [&](int64_t row, ByteBuffer& out) {
        out.Push<uint8_t>(1);
        for (const Values& field : fields) PutRange(field, row, row + 1, out);
      });
    }
    case Type::SPARSE_UNION:
    case Type::DENSE_UNION:
      return Unions(static_cast<const arrow::UnionArray&>(array));
    case Type::RUN_END_ENCODED:
      return Runs(static_cast<const arrow::RunEndEncodedArray&>(array));
    case Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      ARROW_ASSIGN_OR_RAISE(const Values words, EncodeColumn(*coded.dictionary()));
      return EachRow(data, [&](int64_t row, ByteBuffer& out) {
        const int64_t word = coded.GetValueIndex(row);
        PutRange(words, word, word + 1, out);
      });
    }
    case Type::EXTENSION:
      return EncodeColumn(*static_cast<const arrow::ExtensionArray&>(array).storage());
    default:
      return arrow::Status::NotImplemented("a key of type ", array.type()->ToString());
  }
}

}  // namespace

uint64_t HashKey(std::string_view key) { return HashBytes<KeyWords::Copy>(key); }

arrow::Result<EncodedKeys> EncodedKeys::Encode(const arrow::ArrayVector& columns, int64_t rows) {
  ARROW_ASSIGN_OR_RAISE(auto parts, EncodeEach(columns));
  EncodedKeys keys;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (!columns[i]->data()->MayHaveLogicalNulls() && columns[i]->null_count() == 0 &&
        columns[i]->type_id() != Type::EXTENSION) {
      continue;
    }
    keys.has_null_.resize(rows);
    for (int64_t row = 0; row < rows; ++row) keys.has_null_[row] |= *parts[i].at(row) == 0 ? 1 : 0;
  }
  Values whole;
  if (parts.size() == 1) {
    whole = std::move(parts.front());
  } else {
    const arrow::ArrayData every_row(nullptr, rows, {nullptr}, /*null_count=*/0);
    ARROW_ASSIGN_OR_RAISE(whole, EachRow(every_row, [&](int64_t row, ByteBuffer& out) {
                            for (const Values& part : parts) PutRange(part, row, row + 1, out);
                          }));
  }
  keys.bytes_ = std::move(whole.bytes);
  keys.offsets_ = std::move(whole.offsets);
  keys.Hash();
  return keys;
}

EncodedKeys EncodedKeys::FromArray(const arrow::BinaryArray& encoded) {
  EncodedKeys keys;
  const char* first = encoded.length() > 0 ? encoded.GetView(0).begin() : nullptr;
  keys.bytes_.Append({first, static_cast<size_t>(encoded.total_values_length())});
  keys.offsets_.resize(encoded.length() + 1);
  for (int64_t row = 1; row <= encoded.length(); ++row) {
    keys.offsets_[row] = encoded.value_offset(row) - encoded.value_offset(0);
  }
  keys.Hash();
  return keys;
}

std::shared_ptr<arrow::BinaryArray> EncodedKeys::ToArray() const {
  ByteBuffer bytes;
  bytes.Append(
      {reinterpret_cast<const char*>(bytes_.data()), static_cast<size_t>(offsets_.back())});
  return std::make_shared<arrow::BinaryArray>(size(), arrow::Buffer::FromVector(offsets_),
                                              bytes.Finish());
}

void EncodedKeys::Hash() {
  hashes_.resize(offsets_.size() - 1);
  for (int64_t row = 0; row < size(); ++row) hashes_[row] = HashBytes<KeyWords::Load>((*this)[row]);
}

}  // namespace tailrace
