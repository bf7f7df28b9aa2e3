#include "codec/salvage.h"

#include <algorithm>
#include <numeric>

#include <arrow/array/array_base.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>

#include "base/text.h"
#include "codec/array_layout.h"
#include "codec/conform.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

using arrow::Type;
using ArrayPtr = std::shared_ptr<arrow::Array>;
using DataPtr = std::shared_ptr<arrow::ArrayData>;
using TypePtr = std::shared_ptr<arrow::DataType>;

/// The row that each value is part of, or `kNoRow` for one that is null or under a null.
using Owners = std::vector<int32_t>;
constexpr int32_t kNoRow = -1;

void Halve(const ArrayPtr& values, const TypePtr& type, int64_t first,
           std::vector<int64_t>& unfit) {
  if (values->length() == 1) return unfit.push_back(first);
  const int64_t half = values->length() / 2;
  for (const auto& [part, start] :
       {std::pair{values->Slice(0, half), first}, {values->Slice(half), first + half}}) {
    if (!Convert(part, type).ok()) Halve(part, type, start, unfit);
  }
}

Owners WithoutNulls(Owners owners, const arrow::ArrayData& values) {
  for (int64_t index = 0; index < std::ssize(owners); ++index) {
    if (values.IsNull(index)) owners[index] = kNoRow;
  }
  return owners;
}

Owners OwnersOfRows(const arrow::ArrayData& values) {
  Owners owners(values.length);
  std::ranges::iota(owners, 0);
  return WithoutNulls(std::move(owners), values);
}

Owners OwnersOfItems(const arrow::ArrayData& lists, const Owners& owners) {
  Owners items(lists.child_data[0]->length, kNoRow);
  for (int64_t index = 0; index < lists.length; ++index) {
    const auto [start, size] = ItemsOf(lists, index);
    std::fill_n(items.begin() + start, size, owners[index]);
  }
  return items;
}

void Note(Salvage& salvage, Loss::Kind kind, const std::string& name, Owners owners) {
  std::erase(owners, kNoRow);
  if (!owners.empty()) salvage.losses.emplace_back(kind, name, std::move(owners));
}

DataPtr WithChildren(const arrow::ArrayData& parent, TypePtr type,
                     arrow::ArrayDataVector children) {
  DataPtr data = parent.Copy();
  data->type = std::move(type);
  data->child_data = std::move(children);
  return data;
}

DataPtr CutValues(Salvage& salvage, const DataPtr& values, const TypePtr& type,
                  const std::string& name, const Owners& owners);

DataPtr CutStruct(Salvage& salvage, const arrow::ArrayData& values, const arrow::DataType& type,
                  const std::string& name, const Owners& owners) {
  const std::string prefix = name + ".";
  arrow::FieldVector fields;
  arrow::ArrayDataVector children;
  for (int index = 0; index < values.type->num_fields(); ++index) {
    const std::string& own_name = values.type->field(index)->name();
    const auto column = std::ranges::find(type.fields(), Lower(own_name),
                                          [](const auto& field) { return Lower(field->name()); });
    DataPtr child = values.child_data[index];
    if (column != type.fields().end()) {
      child = CutValues(salvage, child, (*column)->type(), prefix + (*column)->name(),
                        WithoutNulls(owners, *child));
    } else if (salvage.drops_fields) {
      Note(salvage, Loss::Kind::kNoColumn, prefix + own_name, WithoutNulls(owners, *child));
      continue;
    }
    fields.push_back(arrow::field(own_name, child->type));
    children.push_back(std::move(child));
  }
  return WithChildren(values, arrow::struct_(fields), std::move(children));
}

/// What is still refused afterwards is left for the caller's `Convert` to report.
DataPtr NullUnfit(Salvage& salvage, const DataPtr& values, const TypePtr& type,
                  const std::string& name, const Owners& owners) {
  const ArrayPtr array = arrow::MakeArray(values);
  if (const auto converted = Convert(array, type); converted.ok()) return (*converted)->data();
  std::vector<uint8_t> validity(arrow::bit_util::BytesForBits(values->length));
  for (int64_t index = 0; index < std::ssize(owners); ++index) {
    arrow::bit_util::SetBitTo(validity.data(), index, owners[index] != kNoRow);
  }
  Owners lost;
  for (const int64_t index : FindUnfit(array, type)) {
    arrow::bit_util::ClearBit(validity.data(), index);
    lost.push_back(owners[index]);
  }
  const DataPtr kept = values->Copy();
  kept->buffers[0] = arrow::Buffer::FromVector(std::move(validity));
  kept->null_count = arrow::kUnknownNullCount;
  const auto converted = Convert(arrow::MakeArray(kept), type);
  if (!converted.ok()) return values;
  Note(salvage, Loss::Kind::kUnfit, name, std::move(lost));
  return (*converted)->data();
}

DataPtr CutValues(Salvage& salvage, const DataPtr& values, const TypePtr& type,
                  const std::string& name, const Owners& owners) {
  const Type::type shape = values->type->id() == type->id() ? type->id() : Type::NA;
  if (shape == Type::STRUCT) return CutStruct(salvage, *values, *type, name, owners);
  if (shape != Type::LIST && shape != Type::MAP) {
    return salvage.nulls_values ? NullUnfit(salvage, values, type, name, owners) : values;
  }
  const auto cut_items = [&](const DataPtr& items, const arrow::Field& column) {
    return CutValues(salvage, items, column.type(), name + (shape == Type::MAP ? "[].value" : "[]"),
                     WithoutNulls(OwnersOfItems(*values, owners), *items));
  };
  if (shape == Type::LIST) {
    const DataPtr items = cut_items(values->child_data[0], *type->field(0));
    return WithChildren(*values, arrow::list(items->type), {items});
  }
  const arrow::ArrayData& entries = *values->child_data[0];
  const DataPtr& keys = entries.child_data[0];
  const DataPtr items = cut_items(entries.child_data[1], *type->field(0)->type()->field(1));
  const TypePtr map = arrow::map(keys->type, items->type);
  return WithChildren(*values, map, {WithChildren(entries, map->field(0)->type(), {keys, items})});
}

}  // namespace

arrow::Result<ArrayPtr> Convert(const ArrayPtr& values, const TypePtr& type) {
  if (values->null_count() < values->length()) return Conform(values, type);
  return arrow::MakeArrayOfNull(type, values->length());
}

std::vector<int64_t> FindUnfit(const ArrayPtr& values, const TypePtr& type) {
  std::vector<int64_t> unfit;
  Halve(values, type, 0, unfit);
  return unfit;
}

DataPtr Salvage::Cut(const DataPtr& values, const arrow::Field& column) {
  if (!nulls_values && (!drops_fields || values->child_data.empty())) return values;
  return CutValues(*this, values, column.type(), std::string(PayloadName(column.name())),
                   OwnersOfRows(*values));
}

void Salvage::CutAll(const arrow::ArrayData& values, const std::string& name) {
  Note(*this, Loss::Kind::kNoColumn, name, OwnersOfRows(values));
}

}  // namespace tailrace
