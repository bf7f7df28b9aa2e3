#include "codec/array_layout.h"

#include <algorithm>
#include <ranges>

#include <arrow/array/data.h>
#include <arrow/extension_type.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/ubsan.h>

namespace tailrace {
namespace {

using arrow::Type;

int64_t IntegerAt(const arrow::ArrayData& data, Type::type id, int64_t index) {
  switch (id) {
    case Type::INT8:  // Valid indexes and run ends are never negative.
    case Type::UINT8:
      return data.GetValues<uint8_t>(1)[index];
    case Type::INT16:
    case Type::UINT16:
      return data.GetValues<uint16_t>(1)[index];
    case Type::INT32:
    case Type::UINT32:
      return data.GetValues<uint32_t>(1)[index];
    default:
      return data.GetValues<int64_t>(1)[index];
  }
}

template <typename Offset>
ItemRange Between(const arrow::ArrayData& data, int64_t start, int64_t end) {
  const auto* offsets = data.GetValues<Offset>(1);
  return {offsets[start], offsets[end] - offsets[start]};
}

template <typename Offset>
ItemRange Viewed(const arrow::ArrayData& data, int64_t index) {
  // Arrow's `EnsureAlignment` passes over the sizes.
  return {data.GetValues<Offset>(1)[index],
          arrow::util::SafeLoad(data.GetValues<Offset>(2) + index)};
}

bool SpendOnValue(const arrow::ArrayData& data, Type::type id, int64_t index, int64_t& budget) {
  const auto spend_on = [&](const arrow::ArrayData& values, int64_t at) {
    return SpendOnValues(values, at, 1, budget);
  };
  if (id == Type::RUN_END_ENCODED) return spend_on(*data.child_data[1], SharedValueOf(data, index));
  if (arrow::is_union(id)) {
    const UnionSlot slot = SlotOf(data, index);
    return spend_on(*data.child_data[slot.child], slot.index);
  }
  const bool is_null = data.MayHaveNulls() && !data.IsValid(index);
  if (id == Type::DICTIONARY) {
    if (!is_null) return spend_on(*data.dictionary, SharedValueOf(data, index));
    return SpendOnNulls(*data.dictionary->type, 1, budget);
  }
  if (is_null) return true;
  if (arrow::is_list_view(id)) {
    const ItemRange items = ItemsOf(data, index);
    return SpendOnValues(*data.child_data[0], items.start, items.size, budget);
  }
  budget -= data.GetValues<arrow::BinaryViewType::c_type>(1)[index].size();
  return budget >= 0;
}

bool Spend(int64_t count, int64_t bytes_each, int64_t& budget) {
  if (count > budget) return false;  // So that the product cannot overflow.
  budget -= count * std::max<int64_t>(bytes_each, 1);
  return budget >= 0;
}

}  // namespace

const arrow::DataType& StorageType(const arrow::DataType& type) {
  const arrow::DataType* stored = &type;
  while (stored->id() == Type::EXTENSION) {
    stored = static_cast<const arrow::ExtensionType*>(stored)->storage_type().get();
  }
  return *stored;
}

ItemRange ItemsOf(const arrow::ArrayData& lists, int64_t index) {
  const arrow::DataType& type = StorageType(*lists.type);
  switch (type.id()) {
    case Type::FIXED_SIZE_LIST: {
      const int64_t size = static_cast<const arrow::FixedSizeListType&>(type).list_size();
      return {(lists.offset + index) * size, size};
    }
    case Type::LARGE_LIST:
      return Between<int64_t>(lists, index, index + 1);
    case Type::LIST_VIEW:
      return Viewed<int32_t>(lists, index);
    case Type::LARGE_LIST_VIEW:
      return Viewed<int64_t>(lists, index);
    default:
      return Between<int32_t>(lists, index, index + 1);
  }
}

int64_t SharedValueOf(const arrow::ArrayData& data, int64_t index) {
  const arrow::DataType& type = StorageType(*data.type);
  if (type.id() == Type::DICTIONARY) {
    return IntegerAt(data, static_cast<const arrow::DictionaryType&>(type).index_type()->id(),
                     index);
  }
  const arrow::ArrayData& ends = *data.child_data[0];
  const auto runs = std::views::iota(int64_t{0}, ends.length);
  return *std::ranges::upper_bound(runs, data.offset + index, {}, [&](int64_t run) {
    return IntegerAt(ends, ends.type->id(), run);
  });
}

UnionSlot SlotOf(const arrow::ArrayData& unions, int64_t index) {
  const auto& type = static_cast<const arrow::UnionType&>(StorageType(*unions.type));
  return {
      type.child_ids()[unions.GetValues<uint8_t>(1)[index]],
      type.id() == Type::DENSE_UNION ? unions.GetValues<int32_t>(2)[index] : unions.offset + index};
}

bool SpendOnNulls(const arrow::DataType& any_type, int64_t count, int64_t& budget) {
  const arrow::DataType& type = StorageType(any_type);
  if (!Spend(count, type.byte_width() < 0 ? 4 : type.byte_width(), budget)) return false;
  if (type.id() == Type::DICTIONARY) {
    return SpendOnNulls(*static_cast<const arrow::DictionaryType&>(type).value_type(), count,
                        budget);
  }
  if (type.id() == Type::FIXED_SIZE_LIST) {
    count *= static_cast<const arrow::FixedSizeListType&>(type).list_size();
  } else if (arrow::is_list_like(type.id()) || arrow::is_list_view(type.id())) {
    return true;
  }
  return std::ranges::all_of(type.fields(), [&](const auto& field) {
    return SpendOnNulls(*field->type(), count, budget);
  });
}

bool SpendOnValues(const arrow::ArrayData& data, int64_t start, int64_t length, int64_t& budget) {
  if (length == 0) return budget >= 0;
  const arrow::DataType& type = StorageType(*data.type);
  const Type::type id = type.id();
  if (!Spend(length, type.byte_width() < 0 ? 4 : type.byte_width(), budget)) return false;
  if (arrow::is_base_binary_like(id)) {
    budget -= arrow::is_binary_like(id) ? Between<int32_t>(data, start, start + length).size
                                        : Between<int64_t>(data, start, start + length).size;
  } else if (id == Type::STRUCT || id == Type::SPARSE_UNION) {
    return std::ranges::all_of(data.child_data, [&](const auto& child) {
      return SpendOnValues(*child, data.offset + start, length, budget);
    });
  } else if (arrow::is_list_like(id)) {
    const int64_t first = ItemsOf(data, start).start;
    const ItemRange last = ItemsOf(data, start + length - 1);
    return SpendOnValues(*data.child_data[0], first, last.start + last.size - first, budget);
  } else if (id == Type::DICTIONARY || arrow::is_binary_view_like(id) || arrow::is_nested(id)) {
    for (int64_t index = start; index < start + length; ++index) {
      if (!SpendOnValue(data, id, index, budget)) return false;
    }
  }
  return budget >= 0;
}

}  // namespace tailrace
