#include "codec/column_writer.h"

#include <algorithm>

#include <arrow/array/array_base.h>
#include <arrow/array/util.h>
#include <arrow/extension_type.h>
#include <arrow/type_traits.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/bitmap_ops.h>

namespace tailrace {

const arrow::DataType* StorageOf(const arrow::DataType& type) {
  if (type.id() != arrow::Type::EXTENSION) return &type;
  return static_cast<const arrow::ExtensionType&>(type).storage_type().get();
}

ColumnWriter::ColumnWriter(std::shared_ptr<arrow::DataType> type) : type_(std::move(type)) {
  const arrow::DataType& storage = *StorageOf(*type_);
  const arrow::Type::type id = storage.id();
  if (id == arrow::Type::BOOL) {
    layout_ = Layout::kBits;
  } else if (arrow::is_binary_like(id)) {
    layout_ = Layout::kBytes;
    width_ = sizeof(int32_t);
  } else if (id == arrow::Type::LIST || id == arrow::Type::MAP) {
    layout_ = Layout::kList;
    width_ = sizeof(int32_t);
  } else if (id == arrow::Type::STRUCT) {
    layout_ = Layout::kStruct;
  } else if (arrow::is_primitive(id) || arrow::is_fixed_size_binary(id)) {
    layout_ = Layout::kFixed;
    width_ = storage.byte_width();
  }
  if (layout_ != Layout::kList && layout_ != Layout::kStruct) return;
  children_.reserve(storage.num_fields());
  for (const auto& field : storage.fields()) children_.emplace_back(field->type());
}

int64_t ColumnWriter::row_bytes() const {
  int64_t bytes = std::max(width_, 1);
  if (layout_ != Layout::kStruct) return bytes;
  for (const ColumnWriter& field : children_) bytes += field.row_bytes();
  return bytes;
}

void ColumnWriter::Grow(int64_t rows) {
  capacity_ = std::max(rows, 2 * capacity_);
  validity_.Resize(arrow::bit_util::BytesForBits(capacity_));
  values_.Resize(layout_ == Layout::kBits ? validity_.size() : (capacity_ + 1) * width_);
  if (layout_ != Layout::kStruct) return;
  for (ColumnWriter& field : children_) field.Reserve(capacity_);
}

void ColumnWriter::Extrapolate(double factor) {
  if (bytes_.size() > 0) {
    bytes_.Room(static_cast<int64_t>(static_cast<double>(bytes_.size()) * factor));
  }
  for (ColumnWriter& child : children_) child.Extrapolate(factor);
}

std::string_view ColumnWriter::LastValue(int64_t row) const {
  const auto* values = reinterpret_cast<const char*>(values_.data());
  if (layout_ == Layout::kBits) return arrow::bit_util::GetBit(values_.data(), row) ? "1" : "0";
  if (layout_ == Layout::kFixed) return {values + row * width_, static_cast<size_t>(width_)};
  const auto* bytes = reinterpret_cast<const char*>(bytes_.data());
  return {bytes + reinterpret_cast<const int32_t*>(values)[row], bytes + bytes_.size()};
}

void ColumnWriter::Clear(int64_t from, int64_t to) {
  if (from == to) return;
  arrow::bit_util::SetBitsTo(validity_.data(), from, to - from, false);
  if (layout_ == Layout::kBits) {
    arrow::bit_util::SetBitsTo(values_.data(), from, to - from, false);
  } else if (layout_ == Layout::kFixed) {
    std::memset(values_.data() + from * width_, 0, (to - from) * width_);
  } else if (layout_ == Layout::kStruct) {
    for (ColumnWriter& field : children_) field.Clear(from, to);
  } else if (opened_ > from) {
    opened_ = from;
    const int32_t start = values_.as<int32_t>()[from];
    if (layout_ == Layout::kBytes) return bytes_.Resize(start);
    children_[0].Clear(start, items_);
    items_ = start;
  }
}

std::shared_ptr<arrow::ArrayData> ColumnWriter::Finish(int64_t rows) {
  if (layout_ == Layout::kNulls) return arrow::MakeArrayOfNull(type_, rows).ValueOrDie()->data();
  Reserve(rows);
  const int64_t nulls = rows - arrow::internal::CountSetBits(validity_.data(), 0, rows);
  validity_.Resize(arrow::bit_util::BytesForBits(rows));
  arrow::BufferVector buffers{nulls > 0 ? validity_.Finish() : nullptr};
  if (layout_ == Layout::kBytes || layout_ == Layout::kList) {
    const int64_t end = layout_ == Layout::kList ? items_ : bytes_.size();
    std::fill(values_.as<int32_t>() + opened_, values_.as<int32_t>() + rows + 1, end);
    values_.Resize((rows + 1) * width_);
  } else {
    values_.Resize(layout_ == Layout::kBits ? arrow::bit_util::BytesForBits(rows) : rows * width_);
  }
  if (layout_ != Layout::kStruct) buffers.push_back(values_.Finish());
  if (layout_ == Layout::kBytes) buffers.push_back(bytes_.Finish());
  arrow::ArrayDataVector children;
  children.reserve(children_.size());
  for (ColumnWriter& child : children_) {
    children.push_back(child.Finish(layout_ == Layout::kList ? items_ : rows));
  }
  return arrow::ArrayData::Make(type_, rows, std::move(buffers), std::move(children), nulls);
}

}  // namespace tailrace
