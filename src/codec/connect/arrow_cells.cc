#include "codec/connect/arrow_cells.h"

#include <algorithm>

#include <arrow/array/array_binary.h>
#include <arrow/array/array_nested.h>
#include <arrow/array/array_primitive.h>
#include <arrow/type_traits.h>

#include "codec/conform.h"
#include "codec/connect/json_cells.h"
#include "record/types.h"

namespace tailrace::connect {
namespace {

using Id = arrow::Type;
using Kind = Cell::Kind;
using Type = Cell::Type;

Cell NullDecimal(int precision, int scale) {
  if (scale < 0 || scale > kMaxDecimalDigits) return Cell::Null(Type::kVarchar);
  Cell cell = Cell::Null(Type::kDecimal);
  cell.precision = std::clamp(precision, std::max(scale, 1), kMaxDecimalDigits);
  cell.scale = scale;
  return cell;
}

Cell NullOf(const arrow::DataType& type, Type text) {
  constexpr std::pair<Id::type, Type> kTypes[] = {{Id::NA, Type::kNone},
                                                  {Id::BOOL, Type::kBoolean},
                                                  {Id::INT8, Type::kInt8},
                                                  {Id::INT16, Type::kInt16},
                                                  {Id::INT32, Type::kInt32},
                                                  {Id::INT64, Type::kInt64},
                                                  {Id::UINT8, Type::kInt16},
                                                  {Id::UINT16, Type::kInt32},
                                                  {Id::UINT32, Type::kInt64},
                                                  {Id::HALF_FLOAT, Type::kFloat32},
                                                  {Id::FLOAT, Type::kFloat32},
                                                  {Id::DOUBLE, Type::kFloat64},
                                                  {Id::BINARY, Type::kBytes},
                                                  {Id::FIXED_SIZE_BINARY, Type::kBytes},
                                                  {Id::DATE32, Type::kDate},
                                                  {Id::DATE64, Type::kDate},
                                                  {Id::TIME32, Type::kTime},
                                                  {Id::TIME64, Type::kTime},
                                                  {Id::TIMESTAMP, Type::kTimestamp}};
  const auto* known = std::ranges::find(kTypes, type.id(), &std::pair<Id::type, Type>::first);
  if (known != std::end(kTypes)) return Cell::Null(known->second);
  if (type.id() == Id::STRING) return Cell::Null(text);
  if (type.id() == Id::UINT64) return NullDecimal(kMaxDecimalDigits, 0);
  if (arrow::is_decimal(type.id())) {
    const auto& decimal = static_cast<const arrow::DecimalType&>(type);
    return NullDecimal(decimal.precision(), decimal.scale());
  }
  if (IsUuid(type)) return Cell::Null(Type::kUuid);
  return Cell::Null(IsJson(type) || arrow::is_nested(type.id()) ? Type::kJson : Type::kVarchar);
}

int64_t TicksPerSecond(const arrow::DataType& type) {
  constexpr int64_t kTicks[] = {1, 1'000, 1'000'000, 1'000'000'000};
  if (arrow::is_time(type.id())) return kTicks[static_cast<const arrow::TimeType&>(type).unit()];
  if (type.id() != Id::TIMESTAMP) return 1;
  return kTicks[static_cast<const arrow::TimestampType&>(type).unit()];
}

}  // namespace

arrow::Result<ArrowCells> ArrowCells::Make(std::string name,
                                           const std::shared_ptr<arrow::Array>& values, Type text) {
  const auto plain = PlainType(values->type());
  if (plain->Equals(values->type())) return ArrowCells(std::move(name), values, text);
  ARROW_ASSIGN_OR_RAISE(auto conformed, Conform(values, plain));
  return ArrowCells(std::move(name), std::move(conformed), text);
}

ArrowCells::ArrowCells(std::string name, std::shared_ptr<arrow::Array> values, Type text)
    : name_(std::move(name)),
      values_(std::move(values)),
      null_(NullOf(*values_->type(), text)),
      ticks_per_second_(TicksPerSecond(*values_->type())) {
  if (values_->type_id() != Id::STRUCT) return;
  for (int index = 0; index < values_->num_fields(); ++index) {
    fields_.push_back(ArrowCells(values_->type()->field(index)->name(),
                                 static_cast<const arrow::StructArray&>(*values_).field(index),
                                 text));
  }
  for (const ArrowCells& field : fields_) null_fields_.emplace_back(field.name_, field.null_);
  null_ = Cell::Struct(null_fields_, Kind::kNull);
}

template <typename T>
T ArrowCells::Value(int64_t index) const {
  return values_->data()->GetValues<T>(1)[index];
}

std::optional<Cell> ArrowCells::Time(Kind kind, int64_t ticks) const {
  if (ticks_per_second_ > kMicrosPerSecond) {
    ticks = FloorDivide(ticks, ticks_per_second_ / kMicrosPerSecond);
  } else if (__builtin_mul_overflow(ticks, kMicrosPerSecond / ticks_per_second_, &ticks)) {
    return std::nullopt;
  }
  return Cell::Of(kind, null_.type, ticks);
}

std::optional<Cell> ArrowCells::ByText(int64_t index, Arena& arena) {
  if (!writer_) {
    writer_ = std::make_unique<JsonWriter>(*values_->data(), arrow::Field(name_, values_->type()));
  }
  const bool is_json = null_.type == Type::kJson;
  const bool failed = (is_json ? writer_->Write(index, arena.draft())
                               : writer_->WritePlain(index, arena.draft())) != nullptr;
  const std::string_view text = arena.Keep();
  if (failed) return std::nullopt;
  if (is_json) return Cell::Of(text[0] == '{' ? Kind::kObject : Kind::kJson, Type::kJson, text);
  const bool is_number = null_.type == Type::kDecimal || null_.type == Type::kFloat32;
  Cell cell =
      Cell::Of(is_number && ParseJson(text, arena) ? Kind::kNumber : Kind::kText, null_.type, text);
  cell.precision = null_.precision;
  cell.scale = null_.scale;
  return cell;
}

std::optional<Cell> ArrowCells::Get(int64_t index, Arena& arena) {
  if (values_->IsNull(index)) return null_;
  const Type type = null_.type;
  switch (values_->type_id()) {
    case Id::BOOL:
      return Cell::Boolean(static_cast<const arrow::BooleanArray&>(*values_).Value(index));
    case Id::INT8:
      return Cell::Integer(Value<int8_t>(index), type);
    case Id::INT16:
      return Cell::Integer(Value<int16_t>(index), type);
    case Id::INT32:
      return Cell::Integer(Value<int32_t>(index), type);
    case Id::INT64:
      return Cell::Integer(Value<int64_t>(index), type);
    case Id::UINT8:
      return Cell::Integer(Value<uint8_t>(index), type);
    case Id::UINT16:
      return Cell::Integer(Value<uint16_t>(index), type);
    case Id::UINT32:
      return Cell::Integer(Value<uint32_t>(index), type);
    case Id::FLOAT:
      return Cell::Real(Value<float>(index), type);
    case Id::DOUBLE:
      return Cell::Real(Value<double>(index), type);
    case Id::STRING:
    case Id::BINARY:
      return Cell::Of(type == Type::kBytes ? Kind::kBytes : Kind::kText, type,
                      arena.Copy(static_cast<const arrow::BinaryArray&>(*values_).GetView(index)));
    case Id::FIXED_SIZE_BINARY:
      return Cell::Of(
          Kind::kBytes, type,
          arena.Copy(static_cast<const arrow::FixedSizeBinaryArray&>(*values_).GetView(index)));
    case Id::DATE32:
      return Cell::Of(Kind::kDate, type, Value<int32_t>(index));
    case Id::DATE64:
      return Cell::Of(Kind::kDate, type, FloorDivide(Value<int64_t>(index), kMicrosPerDay / 1000));
    case Id::TIME32:
      return Time(Kind::kTime, Value<int32_t>(index));
    case Id::TIME64:
      return Time(Kind::kTime, Value<int64_t>(index));
    case Id::TIMESTAMP:
      return Time(Kind::kTimestamp, Value<int64_t>(index));
    case Id::STRUCT: {
      const std::span<Member> members = arena.NewMembers(fields_.size());
      for (size_t field = 0; field < members.size(); ++field) {
        const auto cell = fields_[field].Get(index, arena);
        if (!cell) return std::nullopt;
        members[field] = {fields_[field].name_, *cell};
      }
      return Cell::Struct(members);
    }
    default:
      return ByText(index, arena);
  }
}

}  // namespace tailrace::connect
