#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <numeric>
#include <utility>

#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/bit_util.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/array_layout.h"
#include "codec/avro_output.h"
#include "codec/avro_schema.h"
#include "codec/conform.h"
#include "codec/encode_rows.h"
#include "codec/scalar_text.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace::avro {
namespace {

using ArrayPtr = std::shared_ptr<arrow::Array>;
using DataPtr = std::shared_ptr<arrow::ArrayData>;
using TypePtr = std::shared_ptr<arrow::DataType>;

enum class Put : uint8_t {
  kBoolean,
  kInt,
  kLong,
  kFloat,
  kDouble,
  kBytes,
  kRecord,
  kArray,
  kMap,
  kEnum,
  kFixed,
  kDecimal,
  kTimeOfDay,
  kUuid,
  kUnion,  ///< From a struct with a member for each branch.
  kJson,   ///< A record, from Avro's JSON encoding.
  kNull,
};

/// How to write the values of one column, or of part of one.
struct Source {
  Put put = Put::kNull;
  const Type* type = nullptr;
  /// Its place in the struct that holds it.
  int child = 0;
  /// The union branches for a value and for a null, where there are such.
  int value_branch = -1;
  int null_branch = -1;
  bool takes_null = false;
  /// What the column is converted to first, if anything.
  TypePtr conversion;
  std::vector<Source> children;
  std::map<std::string_view, int> symbols;
  std::string null_problem;
  std::string value_problem;
};

/// The field of exactly that name, or else the first that differs only in letter case.
std::optional<int> FindColumn(const arrow::StructType& columns, const std::string& name) {
  if (const int index = columns.GetFieldIndex(name); index >= 0) return index;
  const std::string lower = Lower(name);
  for (int index = 0; index < columns.num_fields(); ++index) {
    if (Lower(columns.field(index)->name()) == lower) return index;
  }
  return std::nullopt;
}

arrow::Status NeverFits(const Type& type, const arrow::DataType& column, const std::string& path) {
  return ConfigFault(
      fmt::format("column {} is {}, which cannot be written as the Avro schema's {}. Cast it",
                  Quoted(path), SqlTypeName(column), type.Describe()));
}

arrow::Result<Source> Compile(const Type& type, const TypePtr& column, const std::string& path);

arrow::Status CompileRecord(const arrow::StructType& columns, const std::string& path,
                            Source& source) {
  source.put = Put::kRecord;
  for (const Field& field : source.type->fields) {
    const auto child = FindColumn(columns, field.name);
    const std::string place = PathTo(path, field.name);
    if (!child) {
      std::vector<std::string> names;
      for (const auto& column : columns.fields()) names.push_back(column->name());
      return ConfigFault(
          fmt::format("the Avro schema has a field {}, and no column has that name.{}",
                      Quoted(place), DidYouMean(field.name, names)));
    }
    ARROW_ASSIGN_OR_RAISE(source.children.emplace_back(),
                          Compile(*field.type, columns.field(*child)->type(), place));
    source.children.back().child = *child;
  }
  return arrow::Status::OK();
}

arrow::Status CompileScalar(const TypePtr& column, const std::string& path, Source& source) {
  const Type& type = *source.type;
  if (type.kind == Kind::kString && IsUuid(*column)) {
    source.put = Put::kUuid;
    return arrow::Status::OK();
  }
  TypePtr stored = ScalarColumnType(type);
  if (type.logical == "timestamp-nanos" && column->id() == arrow::Type::TIMESTAMP) {
    const std::string& zone = static_cast<const arrow::TimestampType&>(*column).timezone();
    stored = arrow::timestamp(arrow::TimeUnit::NANO, zone);
  }
  if (!StorageType(*column).Equals(StorageType(*stored))) {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr null, arrow::MakeArrayOfNull(column, 1));
    if (!Conform(null, stored).ok()) return NeverFits(type, *column, path);
    source.conversion = stored;
  }
  // In the order of `Kind`.
  constexpr Put kPuts[] = {Put::kNull,  Put::kBoolean, Put::kInt,   Put::kLong,
                           Put::kFloat, Put::kDouble,  Put::kBytes, Put::kBytes,
                           Put::kNull,  Put::kEnum,    Put::kFixed};
  source.put = kPuts[static_cast<int>(type.kind)];
  if (type.is_decimal()) source.put = Put::kDecimal;
  if (type.logical.starts_with("time-")) source.put = Put::kTimeOfDay;
  if (type.logical == "uuid" && type.kind == Kind::kString) source.put = Put::kUuid;
  for (const std::string& symbol : type.symbols) {
    source.symbols.emplace(symbol, source.symbols.size());
  }
  return arrow::Status::OK();
}

/// Of the branches that could hold the column, one of its own type comes first.
arrow::Result<Source> CompileBranch(const Type& type, const TypePtr& column,
                                    const std::string& path) {
  arrow::Result<Source> best = NeverFits(type, *column, path);
  for (int branch = 0; branch < std::ssize(type.members); ++branch) {
    if (type.members[branch]->kind == Kind::kNull) continue;
    auto source = Compile(*type.members[branch], column, path);
    if (!source.ok()) {
      if (!type.is_wide_union()) return source;
      continue;
    }
    const auto rank = [](const Source& one) {
      return std::pair(one.conversion != nullptr, one.put >= Put::kEnum);
    };
    source->value_branch = branch;
    if (!best.ok() || rank(*source) < rank(*best)) best = std::move(source);
  }
  return best;
}

bool HoldsBranches(const Type& type, const arrow::DataType& column) {
  return type.is_wide_union() && column.id() == arrow::Type::STRUCT && column.num_fields() > 0 &&
         std::ranges::all_of(column.fields(), [&](const auto& field) {
           return type.FindBranch(field->name()).has_value();
         });
}

arrow::Result<Source> CompileValue(const Type& type, const TypePtr& column,
                                   const std::string& path) {
  Source source{.type = &type};
  source.value_problem = fmt::format("{} holds a value that does not fit the Avro schema's {}",
                                     Quoted(path), type.Describe());
  const arrow::Type::type id = StorageType(*column).id();
  if (id == arrow::Type::NA) return source;
  if (HoldsBranches(type, *column)) {
    source.put = Put::kUnion;
    for (const auto& field : column->fields()) {
      const int branch = *type.FindBranch(field->name());
      ARROW_ASSIGN_OR_RAISE(Source child, Compile(*type.members[branch], field->type(), path));
      child.child = static_cast<int>(source.children.size());
      child.value_branch = branch;
      source.children.push_back(std::move(child));
    }
  } else if (type.kind == Kind::kUnion) {
    return CompileBranch(type, column, path);
  } else if (type.kind == Kind::kRecord && id == arrow::Type::STRUCT) {
    ARROW_RETURN_NOT_OK(
        CompileRecord(static_cast<const arrow::StructType&>(*column), path, source));
  } else if (type.kind == Kind::kRecord && id == arrow::Type::STRING) {
    source.put = Put::kJson;
    source.value_problem += ", in Avro's JSON encoding";
  } else if (type.kind == Kind::kArray && (arrow::is_list(id) || id == arrow::Type::MAP)) {
    source.put = Put::kArray;
    ARROW_ASSIGN_OR_RAISE(source.children.emplace_back(),
                          Compile(*type.members[0], column->field(0)->type(), path));
  } else if (type.kind == Kind::kMap && id == arrow::Type::MAP) {
    static const Type kKey{.kind = Kind::kString, .name = "string"};
    const auto& map = static_cast<const arrow::MapType&>(*column);
    if (StorageType(*map.key_type()).id() != arrow::Type::STRING) {
      return NeverFits(type, *column, path);
    }
    source.put = Put::kMap;
    source.value_problem = Quoted(path) + " holds a map with two equal keys";
    Source& entries = source.children.emplace_back(Source{.put = Put::kRecord});
    ARROW_ASSIGN_OR_RAISE(entries.children.emplace_back(), Compile(kKey, map.key_type(), path));
    ARROW_ASSIGN_OR_RAISE(entries.children.emplace_back(),
                          Compile(*type.members[0], map.item_type(), path));
    entries.children[1].child = 1;
  } else if (ScalarColumnType(type)->id() == arrow::Type::NA) {
    return NeverFits(type, *column, path);
  } else {
    ARROW_RETURN_NOT_OK(CompileScalar(column, path, source));
  }
  return source;
}

arrow::Result<Source> Compile(const Type& type, const TypePtr& column, const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(Source source, CompileValue(type, column, path));
  if (type.kind == Kind::kUnion) source.null_branch = type.FindBranch("null").value_or(-1);
  source.takes_null = source.null_branch >= 0 || type.kind == Kind::kNull;
  source.null_problem = Quoted(path) + " is null, which its type in the Avro schema does not allow";
  return source;
}

/// Converts what it can, in halves. A value that would change is left null.
arrow::Status ConvertInPieces(const ArrayPtr& values, const TypePtr& type,
                              arrow::ArrayVector& pieces) {
  auto converted = Conform(values, type);
  if (converted.ok() || values->length() <= 1) {
    if (!converted.ok()) converted = arrow::MakeArrayOfNull(type, values->length());
    return std::move(converted).Value(&pieces.emplace_back());
  }
  ARROW_RETURN_NOT_OK(ConvertInPieces(values->Slice(0, values->length() / 2), type, pieces));
  return ConvertInPieces(values->Slice(values->length() / 2), type, pieces);
}

bool IsUuidText(std::string_view text) {
  constexpr std::string_view kForm = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
  return std::ranges::equal(text, kForm, [](unsigned char letter, char want) {
    return want == '-' ? letter == '-' : std::isxdigit(letter) != 0;
  });
}

/// A source with the buffers of one array. Functions that write return null, or what is wrong.
class Bound {
 public:
  arrow::Status Bind(const Source& source, const DataPtr& data, Spelling spelling) {
    source_ = &source;
    put_ = source.put;
    value_branch_ = source.value_branch;
    spelling_ = spelling;
    given_ = data_ = data;
    if (source.conversion) {
      arrow::ArrayVector pieces;
      ARROW_RETURN_NOT_OK(ConvertInPieces(arrow::MakeArray(data), source.conversion, pieces));
      if (pieces.size() > 1) {
        ARROW_ASSIGN_OR_RAISE(pieces[0], arrow::Concatenate(pieces));
      }
      data_ = pieces[0]->data();
    }
    const auto buffer = [&](size_t index) {
      const auto& buffers = data_->buffers;
      return index < buffers.size() && buffers[index] ? buffers[index]->data() : nullptr;
    };
    offset_ = data_->offset;
    if (data_->MayHaveNulls()) validity_ = buffer(0);
    values_ = buffer(1);
    if (buffer(2) != nullptr) bytes_ = std::string_view(*data_->buffers[2]);
    width_ = StorageType(*data_->type).byte_width();
    children_.resize(source.children.size());
    for (size_t index = 0; index < children_.size(); ++index) {
      const Source& child = source.children[index];
      ARROW_RETURN_NOT_OK(children_[index].Bind(child, data->child_data[child.child], spelling));
    }
    return arrow::Status::OK();
  }

  [[gnu::always_inline]] const std::string* Write(int64_t index, ByteBuffer& out) const {
    index += offset_;
    if (validity_ != nullptr && !arrow::bit_util::GetBit(validity_, index)) {
      return WriteNull(index - offset_, out);
    }
    if (value_branch_ >= 0) PutLong(value_branch_, out);
    switch (put_) {
      case Put::kBoolean:
        out.Push(arrow::bit_util::GetBit(values_, index));
        return nullptr;
      case Put::kInt:
        PutLong(Value<int32_t>(index), out);
        return nullptr;
      case Put::kLong:
        PutLong(Value<int64_t>(index), out);
        return nullptr;
      case Put::kFloat:
        PutFloat(Value<float>(index), spelling_, out);
        return nullptr;
      case Put::kDouble:
        PutFloat(Value<double>(index), spelling_, out);
        return nullptr;
      case Put::kBytes:
        WriteBytes(index, out);
        return nullptr;
      default:
        return put_ == Put::kRecord ? WriteRecord(index, out) : WriteOther(index, out);
    }
  }

  [[gnu::noinline]] const std::string* WriteAny(int64_t index, ByteBuffer& out) const {
    return Write(index, out);
  }

 private:
  bool IsNull(int64_t index) const {
    return put_ == Put::kNull ||
           (given_->MayHaveNulls() &&
            !arrow::bit_util::GetBit(given_->buffers[0]->data(), given_->offset + index));
  }

  const std::string* WriteNull(int64_t index, ByteBuffer& out) const {
    if (given_ != data_ && !IsNull(index)) return &source_->value_problem;
    if (source_->null_branch >= 0) PutLong(source_->null_branch, out);
    return source_->takes_null ? nullptr : &source_->null_problem;
  }

  // From here on, an index includes the array's offset.

  template <typename T>
  T Value(int64_t index) const {
    T value;
    std::memcpy(&value, values_ + index * sizeof(T), sizeof(T));
    return value;
  }

  std::string_view Bytes(int64_t index) const {
    if (width_ == 0) return "";
    if (width_ > 0) {
      return {reinterpret_cast<const char*>(values_) + index * width_, static_cast<size_t>(width_)};
    }
    const auto start = Value<int32_t>(index);
    return bytes_.substr(start, Value<int32_t>(index + 1) - start);
  }

  [[gnu::always_inline]] void WriteBytes(int64_t index, ByteBuffer& out) const {
    // Text this short is copied as one block of this size, which needs no call.
    constexpr int64_t kBlockBytes = 48;
    const int64_t start = Value<int32_t>(index);
    const int64_t size = Value<int32_t>(index + 1) - start;
    if (size > kBlockBytes || start + kBlockBytes > std::ssize(bytes_)) {
      return PutBytes(Bytes(index), out);
    }
    uint8_t* at = out.Room(size + 1);
    *at = static_cast<uint8_t>(2 * size);
    std::memcpy(at + 1, bytes_.data() + start, kBlockBytes);
    out.Advance(size + 1);
  }

  [[gnu::noinline]] const std::string* WriteRecord(int64_t index, ByteBuffer& out) const {
    for (const Bound& field : children_) {
      if (const std::string* problem = field.Write(index, out)) [[unlikely]] {
        return problem;
      }
    }
    return nullptr;
  }

  [[gnu::noinline]] const std::string* WriteOther(int64_t index, ByteBuffer& out) const {
    if (put_ == Put::kArray || put_ == Put::kMap) return WriteItems(index, out);
    if (put_ != Put::kUnion && put_ != Put::kNull) {
      return WriteChecked(index, out) ? nullptr : &source_->value_problem;
    }
    for (const Bound& branch : children_) {
      if (!branch.IsNull(index)) return branch.WriteAny(index, out);
    }
    return WriteNull(index - offset_, out);
  }

  /// Always as one block.
  const std::string* WriteItems(int64_t index, ByteBuffer& out) const {
    const auto [start, size] = ItemsOf(*data_, index - offset_);
    const Bound& items = children_[0];
    if (size > 0) PutLong(size, out);
    std::vector<int64_t> order;
    if (put_ == Put::kMap && spelling_ == Spelling::kCanonical) {
      const Bound& keys = items.children_[0];
      const auto key = [&](int64_t item) {
        return keys.Bytes(keys.offset_ + items.offset_ + item);
      };
      order.resize(size);
      std::iota(order.begin(), order.end(), start);
      std::ranges::sort(order, {}, key);
      if (std::ranges::adjacent_find(order, {}, key) != order.end()) return &source_->value_problem;
    }
    for (int64_t item = 0; item < size; ++item) {
      const int64_t place = order.empty() ? start + item : order[item];
      if (const std::string* problem = items.WriteAny(place, out)) return problem;
    }
    PutLong(0, out);
    return nullptr;
  }

  /// Returns whether the value fits.
  bool WriteChecked(int64_t index, ByteBuffer& out) const {
    const Type& type = *source_->type;
    switch (put_) {
      case Put::kEnum: {
        const auto symbol = source_->symbols.find(Bytes(index));
        if (symbol != source_->symbols.end()) PutLong(symbol->second, out);
        return symbol != source_->symbols.end();
      }
      case Put::kFixed:
        out.Append(Bytes(index));
        return std::ssize(Bytes(index)) == type.size;
      case Put::kDecimal:
        return WriteDecimal(index, out);
      case Put::kTimeOfDay: {
        const int64_t ticks =
            type.kind == Kind::kInt ? Value<int32_t>(index) : Value<int64_t>(index);
        PutLong(ticks, out);
        return type.IsTimeOfDay(ticks);
      }
      case Put::kUuid: {
        char buffer[kScalarTextBytes];
        const std::string_view text =
            width_ > 0 ? std::string_view(buffer, WriteUuid(values_ + index * width_, buffer))
                       : Bytes(index);
        spelling_ == Spelling::kCanonical ? PutBytes(Lower(text), out) : PutBytes(text, out);
        return IsUuidText(text);
      }
      default:
        return JsonToBinary(type, Bytes(index), spelling_, out);
    }
  }

  bool WriteDecimal(int64_t index, ByteBuffer& out) const {
    const Type& type = *source_->type;
    std::array<char, arrow::Decimal256Type::kByteWidth> big;
    const std::string_view bytes =
        ShortestInteger({big.data(), std::ranges::reverse_copy(Bytes(index), big.data()).out});
    if (type.kind == Kind::kBytes) {
      PutBytes(bytes, out);
      return true;
    }
    const char sign = static_cast<int8_t>(bytes[0]) < 0 ? '\xff' : '\0';
    for (int64_t size = std::ssize(bytes); size < type.size; ++size) out.Push(sign);
    out.Append(bytes);
    return std::ssize(bytes) <= type.size;
  }

  Put put_ = Put::kNull;
  Spelling spelling_ = Spelling::kAny;
  int value_branch_ = -1;
  int64_t offset_ = 0;
  const uint8_t* validity_ = nullptr;
  const uint8_t* values_ = nullptr;
  std::string_view bytes_;
  int width_ = 0;
  std::vector<Bound> children_;
  const Source* source_ = nullptr;
  /// Before and after any conversion.
  DataPtr given_;
  DataPtr data_;
};

class Writer final : public BodyWriter {
 public:
  Writer(SchemaPtr schema, Source root, Spelling spelling)
      : schema_(std::move(schema)), root_(std::move(root)), spelling_(spelling) {}

  arrow::Result<Encoded> Write(const arrow::RecordBatch& rows,
                               std::string_view prefix) const override {
    const DataPtr data =
        schema_->is_record()
            ? arrow::ArrayData::Make(arrow::struct_(rows.schema()->fields()), rows.num_rows(),
                                     {nullptr}, rows.column_data(), 0)
            : rows.column_data(root_.child);
    Bound root;
    ARROW_RETURN_NOT_OK(root.Bind(root_, data, spelling_));
    const bool is_bytes = schema_->root->kind == Kind::kBytes;
    return EncodeRows(
        rows.num_rows(), [](int64_t) { return false; },
        [&](int64_t row, ByteBuffer& out) {
          out.Append(prefix);
          const int64_t start = out.size();
          const std::string* problem = root.WriteAny(row, out);
          if (is_bytes && problem == nullptr) DropLength(start, out);
          return problem;
        });
  }

 private:
  /// Kafka's serialisers leave out the length when the whole value is bytes.
  static void DropLength(int64_t start, ByteBuffer& out) {
    uint8_t* const first = out.data() + start;
    uint8_t* const end = out.data() + out.size();
    uint8_t* const bytes = std::find_if(first, end, [](uint8_t byte) { return byte < 0x80; }) + 1;
    std::copy(bytes, end, first);
    out.Advance(first - bytes);
  }

  SchemaPtr schema_;
  Source root_;
  Spelling spelling_;
};

}  // namespace

arrow::Result<std::shared_ptr<const BodyWriter>> MakeWriter(SchemaPtr schema,
                                                            const arrow::Schema& rows,
                                                            Spelling spelling) {
  const auto columns = std::make_shared<arrow::StructType>(rows.fields());
  Source root;
  if (schema->is_record()) {
    ARROW_ASSIGN_OR_RAISE(root, Compile(*schema->root, columns, ""));
  } else {
    const auto only = rows.num_fields() == 1 ? 0 : FindColumn(*columns, "value");
    if (!only) {
      return ConfigFault(fmt::format(
          "the Avro schema is {}, not a record. Give it one column, or name one \"value\"",
          schema->root->Describe()));
    }
    const arrow::Field& column = *rows.field(*only);
    ARROW_ASSIGN_OR_RAISE(root, Compile(*schema->root, column.type(), column.name()));
    root.child = *only;
  }
  return std::make_shared<Writer>(std::move(schema), std::move(root), spelling);
}

}  // namespace tailrace::avro
