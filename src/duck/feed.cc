#include "duck/feed.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include <arrow/array/array_nested.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/c/bridge.h>
#include <arrow/c/helpers.h>
#include <arrow/compute/api_vector.h>
#include <arrow/compute/cast.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace::duck {
namespace {

// The database has no threads of its own, so its callbacks run on the thread that asked.
thread_local Feed* current_feed = nullptr;

// What the planner is told. It must not depend on the batch, or the plan would.
constexpr c::Index kTypicalRows = 4096;

// A type that holds the same values and that DuckDB reads.
std::shared_ptr<arrow::DataType> ServedType(const std::shared_ptr<arrow::DataType>& type) {
  if (type->id() == arrow::Type::HALF_FLOAT) return arrow::float32();
  if (type->id() == arrow::Type::RUN_END_ENCODED) return type->field(1)->type();
  if (type->id() == arrow::Type::LIST_VIEW) return arrow::list(type->field(0));
  if (type->id() == arrow::Type::LARGE_LIST_VIEW) return arrow::large_list(type->field(0));
  if (type->id() == arrow::Type::DECIMAL256) {
    const auto& decimal = static_cast<const arrow::DecimalType&>(*type);
    if (decimal.precision() <= arrow::Decimal128Type::kMaxPrecision) {
      return arrow::decimal128(decimal.precision(), decimal.scale());
    }
  }
  return type;
}

arrow::Result<std::shared_ptr<arrow::Array>> ToServedType(
    const std::shared_ptr<arrow::Array>& values, const std::shared_ptr<arrow::DataType>& type) {
  arrow::MemoryPool* pool = arrow::default_memory_pool();
  switch (values->type_id()) {
    case arrow::Type::RUN_END_ENCODED: {
      ARROW_ASSIGN_OR_RAISE(const arrow::Datum decoded, arrow::compute::RunEndDecode(values));
      return decoded.make_array();
    }
    case arrow::Type::LIST_VIEW:
      return arrow::ListArray::FromListView(arrow::ListViewArray(values->data()), pool);
    case arrow::Type::LARGE_LIST_VIEW:
      return arrow::LargeListArray::FromListView(arrow::LargeListViewArray(values->data()), pool);
    default:
      return arrow::compute::Cast(*values, type);
  }
}

// DuckDB accepts these types and then gives wrong values.
bool IsMisread(const arrow::DataType& type) {
  if (type.id() == arrow::Type::INTERVAL_DAY_TIME || arrow::is_list_view(type.id())) return true;
  if (arrow::is_decimal(type.id())) {
    const auto& decimal = static_cast<const arrow::DecimalType&>(type);
    return decimal.scale() > decimal.precision();
  }
  if (type.id() == arrow::Type::DICTIONARY) {
    return IsMisread(*static_cast<const arrow::DictionaryType&>(type).value_type());
  }
  if (arrow::is_union(type.id())) {
    const auto& codes = static_cast<const arrow::UnionType&>(type).type_codes();
    if (!std::ranges::equal(codes, std::views::iota(0, type.num_fields()))) return true;
  }
  return std::ranges::any_of(type.fields(), [](const auto& f) { return IsMisread(*f->type()); });
}

template <typename T>
void Delete(void* object) {
  delete static_cast<T*>(object);
}

}  // namespace

struct Feed::Column {
  std::shared_ptr<arrow::DataType> type;
  std::shared_ptr<arrow::DataType> served_type;
  Handle<c::ConvertedSchema, c::duckdb_destroy_arrow_converted_schema> schema;
  /// For a type that DuckDB cannot read, a stand-in, which lets the column pass by unread.
  TypeHandle logical_type;
  bool readable = false;
};

struct Feed::Scan {
  std::vector<int> fields;
  int64_t next_row = 0;
  int64_t rows = 0;
};

void Feed::Register(const Connection& connection) {
  const Handle<c::TableFunction, c::duckdb_destroy_table_function> function(
      c::duckdb_create_table_function());
  const TypeHandle integer(c::duckdb_create_logical_type(c::TypeId::kInteger));
  c::duckdb_table_function_set_name(function.get(), std::string(kInputFunction).c_str());
  c::duckdb_table_function_add_parameter(function.get(), integer.get());
  c::duckdb_table_function_set_bind(function.get(), Bind);
  c::duckdb_table_function_set_init(function.get(), Init);
  c::duckdb_table_function_set_function(function.get(), Next);
  c::duckdb_table_function_supports_projection_pushdown(function.get(), true);
  TAILRACE_CHECK(c::duckdb_register_table_function(connection.get(), function.get()) ==
                 c::State::kSuccess);
}

Feed::Feed(const Connection& connection, Inputs inputs)
    : connection_(connection.get()), inputs_(std::move(inputs)) {
  EnsureKernels();
  // Now, because DuckDB's callbacks may not use the connection to look types up.
  for (const auto& input : inputs_) {
    for (const auto& field : input->fields()) {
      const Column& column = ColumnOf(field->type());
      if (&input == inputs_.data()) served_.push_back(&column);
    }
  }
}

Feed::~Feed() = default;

Feed::Serving::Serving(Feed& feed, const arrow::RecordBatch* batch) : feed_(feed) {
  TAILRACE_CHECK(current_feed == nullptr);
  current_feed = &feed;
  feed.batch_ = batch;
}

Feed::Serving::~Serving() {
  current_feed = nullptr;
  feed_.batch_ = nullptr;
  feed_.lent_.clear();
}

const Feed::Column& Feed::ColumnOf(const std::shared_ptr<arrow::DataType>& type) {
  for (const auto& column : columns_) {
    if (column->type->Equals(*type)) return *column;
  }
  Column& column = *columns_.emplace_back(std::make_unique<Column>(type, ServedType(type)));
  // The C API tells the type that it reads a field as only by converting some values.
  const auto convert_nothing = [&]() -> arrow::Result<ChunkHandle> {
    if (IsMisread(*column.served_type)) return arrow::Status::NotImplemented(type->ToString());
    ArrowSchema exported;
    ARROW_RETURN_NOT_OK(
        arrow::ExportSchema(arrow::Schema({arrow::field("v", column.served_type)}), &exported));
    const arrow::Status converted =
        Check(c::duckdb_schema_from_arrow(connection_, &exported, column.schema.out()));
    ArrowSchemaRelease(&exported);
    ARROW_RETURN_NOT_OK(converted);
    ARROW_ASSIGN_OR_RAISE(auto nothing, arrow::MakeArrayOfNull(type, 0));
    return Convert(column, std::move(nothing));
  };
  const auto chunk = convert_nothing();
  column.readable = chunk.ok();
  column.logical_type = TypeHandle(
      chunk.ok()
          ? c::duckdb_vector_get_column_type(c::duckdb_data_chunk_get_vector(chunk->get(), 0))
          : c::duckdb_create_logical_type(c::TypeId::kBlob));
  return column;
}

arrow::Result<ChunkHandle> Feed::Convert(const Column& column,
                                         std::shared_ptr<arrow::Array> values) {
  // Offsets at several levels are where readers of Arrow go wrong, and DuckDB reads past the end of
  // a bitmap that starts within a byte. A copy has no offsets.
  if (!values->data()->child_data.empty() ||
      (values->offset() % 8 != 0 && values->null_count() > 0)) {
    ARROW_ASSIGN_OR_RAISE(values, arrow::Concatenate({values}));
  }
  if (column.served_type != column.type) {
    ARROW_ASSIGN_OR_RAISE(values, ToServedType(values, column.served_type));
  }
  lent_.push_back(values);
  ArrowArray exported;
  ARROW_RETURN_NOT_OK(arrow::ExportArray(*values, &exported));
  ArrowArray* child = &exported;
  const void* no_validity = nullptr;
  ArrowArray row{.length = values->length(),
                 .n_buffers = 1,
                 .n_children = 1,
                 .buffers = &no_validity,
                 .children = &child,
                 .release = [](ArrowArray* array) { array->release = nullptr; }};
  ChunkHandle chunk;
  const arrow::Status converted =
      Check(c::duckdb_data_chunk_from_arrow(connection_, &row, column.schema.get(), chunk.out()));
  ArrowArrayRelease(&exported);
  ARROW_RETURN_NOT_OK(converted);
  return chunk;
}

void Feed::Bind(c::BindInfo* info) {
  const Handle<c::Value, c::duckdb_destroy_value> parameter(c::duckdb_bind_get_parameter(info, 0));
  const int input = c::duckdb_get_int32(parameter.get());
  if (!current_feed || input < 0 || input >= std::ssize(current_feed->inputs_)) {
    c::duckdb_bind_set_error(info, "there is no such input");
    return;
  }
  const TypeHandle integer(c::duckdb_create_logical_type(c::TypeId::kInteger));
  c::duckdb_bind_add_result_column(info, "c0", integer.get());
  int number = 0;
  for (const auto& field : current_feed->inputs_[input]->fields()) {
    c::duckdb_bind_add_result_column(info, fmt::format("c{}", ++number).c_str(),
                                     current_feed->ColumnOf(field->type()).logical_type.get());
  }
  c::duckdb_bind_set_cardinality(info, kTypicalRows, /*exact=*/false);
  c::duckdb_bind_set_bind_data(info, new int(input), Delete<int>);
}

void Feed::Init(c::InitInfo* info) {
  auto* scan = new Scan;
  c::duckdb_init_set_init_data(info, scan, Delete<Scan>);
  if (*static_cast<const int*>(c::duckdb_init_get_bind_data(info)) != 0) return;

  const Feed& feed = *current_feed;
  scan->rows = feed.batch_ ? feed.batch_->num_rows() : 0;
  for (c::Index column = 0; column < c::duckdb_init_get_column_count(info); ++column) {
    const int field = static_cast<int>(c::duckdb_init_get_column_index(info, column)) - 1;
    scan->fields.push_back(field);
    if (field < 0 || feed.served_[field]->readable) continue;
    const arrow::Field& unreadable = *feed.inputs_[0]->field(field);
    const std::string message =
        fmt::format("column {} is of type {}, which SQL can pass on but not compute with",
                    Quoted(unreadable.name()), unreadable.type()->ToString());
    c::duckdb_init_set_error(info, message.c_str());
  }
}

void Feed::Next(c::FunctionInfo* info, c::Chunk* output) {
  Feed& feed = *current_feed;
  Scan& scan = *static_cast<Scan*>(c::duckdb_function_get_init_data(info));
  const int64_t rows = std::min<int64_t>(scan.rows - scan.next_row, c::duckdb_vector_size());
  for (size_t column = 0; rows > 0 && column < scan.fields.size(); ++column) {
    c::Vector* vector = c::duckdb_data_chunk_get_vector(output, column);
    const int field = scan.fields[column];
    if (field < 0) {
      auto* numbers = static_cast<int32_t*>(c::duckdb_vector_get_data(vector));
      std::iota(numbers, numbers + rows, static_cast<int32_t>(scan.next_row));
      continue;
    }
    const auto chunk =
        feed.Convert(*feed.served_[field], feed.batch_->column(field)->Slice(scan.next_row, rows));
    if (!chunk.ok()) {
      c::duckdb_function_set_error(info, chunk.status().message().c_str());
      return;
    }
    c::duckdb_vector_reference_vector(vector, c::duckdb_data_chunk_get_vector(chunk->get(), 0));
  }
  c::duckdb_data_chunk_set_size(output, rows);
  scan.next_row += rows;
}

}  // namespace tailrace::duck
