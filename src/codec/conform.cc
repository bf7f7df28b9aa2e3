#include "codec/conform.h"

#include <algorithm>
#include <limits>
#include <map>
#include <vector>

#include <arrow/array/array_nested.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/util.h>
#include <arrow/compute/api_vector.h>
#include <arrow/compute/cast.h>
#include <arrow/extension/json.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>
#include <arrow/util/bitmap_ops.h>

#include "base/byte_buffer.h"
#include "base/text.h"
#include "codec/array_layout.h"
#include "record/types.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/record/sink.h"

namespace tailrace {
namespace {

using arrow::Type;
using ArrayPtr = std::shared_ptr<arrow::Array>;
using FieldPtr = std::shared_ptr<arrow::Field>;
using TypePtr = std::shared_ptr<arrow::DataType>;

bool IsList(Type::type id) { return arrow::is_list(id) || arrow::is_list_view(id); }
bool IsText(Type::type id) { return arrow::is_string(id) || id == Type::STRING_VIEW; }

/// A boolean in a byte, as DuckDB can export one.
bool IsBool8(const arrow::DataType& type) {
  return type.id() == Type::EXTENSION &&
         static_cast<const arrow::ExtensionType&>(type).extension_name() == "arrow.bool8";
}

arrow::Status Unfit() { return arrow::Status::Invalid("the values do not fit"); }

FieldPtr PlainField(const FieldPtr& field) {
  return arrow::field(field->name(), PlainType(field->type()), true, field->metadata());
}

TypePtr WiderNumber(const TypePtr& have, const TypePtr& need) {
  if (arrow::is_floating(have->id()) && arrow::is_floating(need->id())) {
    return need->byte_width() > have->byte_width() ? need : have;
  }
  if (!arrow::is_integer(have->id()) || !arrow::is_integer(need->id())) return have;
  const bool have_signed = arrow::is_signed_integer(have->id());
  if (have_signed == arrow::is_signed_integer(need->id())) {
    return need->byte_width() > have->byte_width() ? need : have;
  }
  switch (std::max(have->byte_width() * (have_signed ? 1 : 2),
                   need->byte_width() * (have_signed ? 2 : 1))) {
    case 2:
      return arrow::int16();
    case 4:
      return arrow::int32();
    case 8:
      return arrow::int64();
    default:
      return arrow::decimal128(38, 0);
  }
}

/// Null unless only a promotion holds both.
TypePtr Promoted(const TypePtr& have, const TypePtr& need) {
  if (arrow::is_numeric(have->id()) && arrow::is_numeric(need->id())) {
    const bool mixed = arrow::is_floating(have->id()) != arrow::is_floating(need->id());
    return mixed ? arrow::float64() : nullptr;
  }
  if (!arrow::is_decimal(have->id()) || !arrow::is_decimal(need->id())) return nullptr;
  const auto& from = static_cast<const arrow::DecimalType&>(*have);
  const auto& to = static_cast<const arrow::DecimalType&>(*need);
  return from.scale() == to.scale() && from.precision() < to.precision() ? need : nullptr;
}

TypePtr WiderType(const TypePtr& have, const TypePtr& need, Promotions promote) {
  if (TypePtr promoted = promote == Promotions::kYes ? Promoted(have, need) : nullptr)
    return promoted;
  if (have->id() == Type::NA) return need;
  if (have->id() == Type::LIST && arrow::is_list(need->id())) {
    return arrow::list(Widen(have->field(0), need->field(0)->type(), promote));
  }
  if (have->id() != need->id()) return WiderNumber(have, need);
  if (have->id() == Type::MAP) {
    const auto& old_map = static_cast<const arrow::MapType&>(*have);
    const auto& new_map = static_cast<const arrow::MapType&>(*need);
    return std::make_shared<arrow::MapType>(
        Widen(old_map.key_field(), new_map.key_type(), promote),
        Widen(old_map.item_field(), new_map.item_type(), promote));
  }
  if (have->id() != Type::STRUCT) return have;
  arrow::FieldVector fields = have->fields();
  std::map<std::string, size_t> places;
  for (const FieldPtr& field : fields) places.emplace(Lower(field->name()), places.size());
  for (const FieldPtr& field : need->fields()) {
    if (const auto place = places.find(Lower(field->name())); place != places.end()) {
      fields[place->second] = Widen(fields[place->second], field->type(), promote);
    } else {
      fields.push_back(field);
    }
  }
  return arrow::struct_(fields);
}

ArrayPtr Retype(const arrow::Array& values, TypePtr type) {
  const auto data = values.data()->Copy();
  data->type = std::move(type);
  return arrow::MakeArray(data);
}

/// `values`' nulls, from bit 0.
arrow::Result<std::shared_ptr<arrow::Buffer>> Validity(const arrow::Array& values) {
  if (values.null_count() == 0) return nullptr;
  return arrow::internal::CopyBitmap(arrow::default_memory_pool(), values.null_bitmap_data(),
                                     values.offset(), values.length());
}

/// Arrow cannot take from every layout, so `values` are made plain first.
arrow::Result<ArrayPtr> TakePlain(const std::shared_ptr<arrow::ArrayData>& values,
                                  arrow::Int64Builder& indexes) {
  ARROW_ASSIGN_OR_RAISE(const auto plain,
                        Conform(arrow::MakeArray(values), PlainType(values->type)));
  ARROW_ASSIGN_OR_RAISE(const auto taken, indexes.Finish());
  EnsureKernels();
  return arrow::compute::Take(*plain, *taken);
}

arrow::Result<ArrayPtr> WriteOutShared(const arrow::Array& values) {
  const arrow::ArrayData& data = *values.data();
  arrow::Int64Builder indexes;
  ARROW_RETURN_NOT_OK(indexes.Reserve(data.length));
  for (int64_t index = 0; index < data.length; ++index) {
    if (data.dictionary && values.IsNull(index)) {
      indexes.UnsafeAppendNull();
    } else {
      indexes.UnsafeAppend(SharedValueOf(data, index));
    }
  }
  return TakePlain(data.dictionary ? data.dictionary : data.child_data[1], indexes);
}

/// `allowed_nulls` are those that only fill in under a null parent.
arrow::Result<std::shared_ptr<arrow::ArrayData>> ConformChild(const ArrayPtr& values,
                                                              const arrow::Field& field,
                                                              int64_t allowed_nulls = 0) {
  ARROW_ASSIGN_OR_RAISE(const auto child, Conform(values, field.type()));
  if (!field.nullable() && child->null_count() > allowed_nulls) return Unfit();
  return child->data();
}

/// Fields match by name, or by position in a map's entries.
arrow::Result<ArrayPtr> ConformStruct(const arrow::StructArray& values, const TypePtr& type,
                                      bool by_position = false) {
  std::map<std::string, int> unused;
  const auto key_of = [&](const arrow::DataType& parent, int index) {
    return by_position ? std::to_string(index) : Lower(parent.field(index)->name());
  };
  for (int index = 0; index < values.num_fields(); ++index) {
    if (!unused.emplace(key_of(*values.type(), index), index).second) return Unfit();
  }
  ARROW_ASSIGN_OR_RAISE(const auto validity, Validity(values));
  arrow::ArrayDataVector children;
  for (int index = 0; index < type->num_fields(); ++index) {
    ArrayPtr child = std::make_shared<arrow::NullArray>(values.length());
    if (const auto source = unused.extract(key_of(*type, index))) {
      child = values.field(source.mapped());
      ARROW_ASSIGN_OR_RAISE(child, Conform(child, PlainType(child->type())));
      if (validity && child->type_id() != Type::NA && !arrow::is_union(child->type_id())) {
        // What lies under a null must not fail a cast.
        const arrow::StructArray parent(arrow::struct_({arrow::field("", child->type())}),
                                        values.length(), {child}, validity);
        ARROW_ASSIGN_OR_RAISE(child, parent.GetFlattenedField(0));
      }
    }
    ARROW_ASSIGN_OR_RAISE(children.emplace_back(),
                          ConformChild(child, *type->field(index), values.null_count()));
  }
  for (const auto& [name, index] : unused) {
    if (values.field(index)->type_id() != Type::NA) return Unfit();
  }
  return arrow::MakeArray(arrow::ArrayData::Make(type, values.length(), {validity},
                                                 std::move(children), values.null_count()));
}

/// Into a list or a map.
arrow::Result<ArrayPtr> ConformList(const arrow::Array& values, const TypePtr& type) {
  const arrow::ArrayData& data = *values.data();
  const auto items_of = [&](int64_t index) {
    return values.IsNull(index) ? ItemRange{0, 0} : ItemsOf(data, index);
  };
  ByteBuffer offsets;
  offsets.Push<int32_t>(0);
  ItemRange all{0, 0};
  bool contiguous = true;
  for (int64_t index = 0; index < data.length; ++index) {
    const ItemRange items = items_of(index);
    if (all.size == 0 && items.size > 0) all.start = items.start;
    contiguous &= items.size == 0 || items.start == all.start + all.size;
    all.size += items.size;
    if (all.size > std::numeric_limits<int32_t>::max()) return Unfit();
    offsets.Push(static_cast<int32_t>(all.size));
  }
  ArrayPtr items;
  if (contiguous) {
    items = arrow::MakeArray(data.child_data[0]->Slice(all.start, all.size));
  } else {
    arrow::Int64Builder indexes;
    ARROW_RETURN_NOT_OK(indexes.Reserve(all.size));
    for (int64_t index = 0; index < data.length; ++index) {
      const auto [start, size] = items_of(index);
      for (int64_t item = start; item < start + size; ++item) indexes.UnsafeAppend(item);
    }
    ARROW_ASSIGN_OR_RAISE(items, TakePlain(data.child_data[0], indexes));
  }
  std::shared_ptr<arrow::ArrayData> child;
  if (type->id() == Type::MAP) {
    ARROW_ASSIGN_OR_RAISE(items, ConformStruct(static_cast<const arrow::StructArray&>(*items),
                                               type->field(0)->type(), /*by_position=*/true));
    child = items->data();
  } else {
    ARROW_ASSIGN_OR_RAISE(child, ConformChild(items, *type->field(0)));
  }
  ARROW_ASSIGN_OR_RAISE(const auto validity, Validity(values));
  return arrow::MakeArray(arrow::ArrayData::Make(type, data.length, {validity, offsets.Finish()},
                                                 {std::move(child)}, values.null_count()));
}

/// For fixed-size lists and unions, which only take their own shape.
arrow::Result<ArrayPtr> ConformChildren(const arrow::Array& values, const TypePtr& type) {
  if (!PlainType(values.type())->Equals(PlainType(type))) return Unfit();
  const auto data = values.data()->Copy();
  data->type = type;
  for (int index = 0; index < type->num_fields(); ++index) {
    ARROW_ASSIGN_OR_RAISE(
        data->child_data[index],
        ConformChild(arrow::MakeArray(data->child_data[index]), *type->field(index)));
  }
  return arrow::MakeArray(data);
}

arrow::Result<ArrayPtr> ConformJson(const ArrayPtr& values) {
  if (!IsText(values->type_id())) return ToJsonText(*values);
  ARROW_ASSIGN_OR_RAISE(const auto text, Conform(values, arrow::utf8()));
  ArrayPtr json = Retype(*text, arrow::extension::json());
  ARROW_RETURN_NOT_OK(ToJsonText(*json));  // Arrow takes any text for JSON.
  return json;
}

/// Types of one family mean the same kind of thing, so a cast between them can keep a value.
int FamilyOf(const arrow::DataType& type) {
  const Type::type id = type.id();
  if (arrow::is_numeric(id) || arrow::is_decimal(id)) return Type::DOUBLE;
  if (IsText(id)) return Type::STRING;
  if (arrow::is_binary(id) || id == Type::BINARY_VIEW || id == Type::FIXED_SIZE_BINARY) {
    return Type::BINARY;
  }
  if (arrow::is_date(id)) return Type::DATE32;
  if (arrow::is_time(id)) return Type::TIME64;
  const bool zoned =
      id == Type::TIMESTAMP && !static_cast<const arrow::TimestampType&>(type).timezone().empty();
  return zoned ? Type::MAX_ID : id;
}

arrow::Result<ArrayPtr> ConformScalars(ArrayPtr values, const TypePtr& type) {
  if (values->type()->Equals(type)) return values;
  if (FamilyOf(*values->type()) != FamilyOf(*type)) return Unfit();
  EnsureKernels();
  if (arrow::is_integer(values->type_id()) && arrow::is_decimal(type->id())) {
    // Arrow would go by the integer's type, not its value.
    ARROW_ASSIGN_OR_RAISE(values, arrow::compute::Cast(*values, arrow::decimal128(38, 0)));
  }
  ARROW_ASSIGN_OR_RAISE(ArrayPtr cast, arrow::compute::Cast(*values, type));
  // Arrow's safe casts still round fractions and wrap dates.
  if (arrow::is_floating(values->type_id()) || arrow::is_floating(type->id()) ||
      arrow::is_date(type->id())) {
    ARROW_ASSIGN_OR_RAISE(const auto back, arrow::compute::Cast(*cast, values->type()));
    if (!back->Equals(*values, arrow::EqualOptions::Defaults().nans_equal(true))) return Unfit();
  }
  return cast;
}

}  // namespace

TypePtr PlainType(const TypePtr& type) {
  const Type::type id = type->id();
  if (IsText(id)) return arrow::utf8();
  if (arrow::is_binary(id) || id == Type::BINARY_VIEW) return arrow::binary();
  if (IsJson(*type)) return arrow::extension::json();
  if (IsBool8(*type)) return arrow::boolean();
  if (id == Type::EXTENSION && !IsUuid(*type)) {
    return PlainType(static_cast<const arrow::ExtensionType&>(*type).storage_type());
  }
  if (id == Type::DICTIONARY) {
    return PlainType(static_cast<const arrow::DictionaryType&>(*type).value_type());
  }
  arrow::FieldVector fields = type->fields();
  for (FieldPtr& field : fields) field = PlainField(field);
  switch (id) {
    case Type::RUN_END_ENCODED:
      return fields[1]->type();
    case Type::STRUCT:
      return arrow::struct_(fields);
    case Type::MAP:
      return arrow::map(fields[0]->type()->field(0)->type(), fields[0]->type()->field(1)->type());
    case Type::FIXED_SIZE_LIST:
      return arrow::fixed_size_list(
          fields[0], static_cast<const arrow::FixedSizeListType&>(*type).list_size());
    case Type::SPARSE_UNION:
      return arrow::sparse_union(fields, static_cast<const arrow::UnionType&>(*type).type_codes());
    case Type::DENSE_UNION:
      return arrow::dense_union(fields, static_cast<const arrow::UnionType&>(*type).type_codes());
    default:
      return IsList(id) ? arrow::list(fields[0]) : type;
  }
}

FieldPtr Widen(const FieldPtr& have, const TypePtr& need, Promotions promote) {
  if (!TagOf(*have, kFixedTypeTag).empty()) return have;
  TypePtr wider = WiderType(have->type(), need, promote);
  return wider->Equals(have->type()) ? have : have->WithType(wider);
}

arrow::Result<ArrayPtr> Conform(const ArrayPtr& values, const TypePtr& type) {
  const Type::type from = values->type_id();
  if (from == Type::NA) return arrow::MakeArrayOfNull(type, values->length());
  if (from == Type::EXTENSION) {
    ArrayPtr stored = static_cast<const arrow::ExtensionArray&>(*values).storage();
    if (IsBool8(*values->type())) {
      ARROW_ASSIGN_OR_RAISE(stored, arrow::compute::Cast(*stored, arrow::boolean()));
    }
    return Conform(stored, type);
  }
  if (from == Type::DICTIONARY || from == Type::RUN_END_ENCODED) {
    ARROW_ASSIGN_OR_RAISE(const auto plain, WriteOutShared(*values));
    return Conform(plain, type);
  }
  if (IsJson(*type)) return ConformJson(values);
  switch (type->id()) {
    case Type::EXTENSION: {
      const TypePtr& storage = static_cast<const arrow::ExtensionType&>(*type).storage_type();
      ARROW_ASSIGN_OR_RAISE(const auto stored, Conform(values, storage));
      return Retype(*stored, type);
    }
    case Type::STRUCT:
      if (from != Type::STRUCT) return Unfit();
      return ConformStruct(static_cast<const arrow::StructArray&>(*values), type);
    case Type::LIST:
      return IsList(from) ? ConformList(*values, type) : Unfit();
    case Type::MAP:
      return from == Type::MAP ? ConformList(*values, type) : Unfit();
    case Type::FIXED_SIZE_LIST:
    case Type::SPARSE_UNION:
    case Type::DENSE_UNION:
      return ConformChildren(*values, type);
    default:
      return ConformScalars(values, type);
  }
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> EmptyBatch(
    const std::shared_ptr<arrow::Schema>& schema) {
  arrow::ArrayVector columns;
  for (const FieldPtr& field : schema->fields()) {
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), arrow::MakeArrayOfNull(field->type(), 0));
  }
  return arrow::RecordBatch::Make(schema, 0, std::move(columns));
}

}  // namespace tailrace
