#pragma once

// The part of DuckDB 1.5's C API that this folder calls. conda-forge packages the library without
// its header. Handles are opaque pointers, so only their names here are ours.

#include <cstdint>
#include <utility>

#include <arrow/c/abi.h>

namespace tailrace::duck {

namespace c {

using Index = uint64_t;

struct ArrowOptions;
struct BindInfo;
struct Chunk;
struct Config;
struct Connection;
struct ConvertedSchema;
struct Database;
struct ErrorData;
struct FunctionInfo;
struct InitInfo;
struct LogicalType;
struct Prepared;
struct TableFunction;
struct Value;
struct Vector;

enum class State : int { kSuccess = 0, kError = 1 };

enum class TypeId : int {
  kBoolean = 1,
  kTinyint = 2,
  kSmallint = 3,
  kInteger = 4,
  kBigint = 5,
  kUtinyint = 6,
  kUsmallint = 7,
  kUinteger = 8,
  kUbigint = 9,
  kFloat = 10,
  kDouble = 11,
  kTimestamp = 12,
  kDate = 13,
  kTime = 14,
  kInterval = 15,
  kHugeint = 16,
  kVarchar = 17,
  kBlob = 18,
  kDecimal = 19,
  kTimestampS = 20,
  kTimestampMs = 21,
  kTimestampNs = 22,
  kList = 24,
  kStruct = 25,
  kMap = 26,
  kUuid = 27,
  kUnion = 28,
  kTimestampTz = 31,
  kUhugeint = 32,
  kArray = 33,
  kNull = 36,
  kTimeNs = 39,
};

struct Interval {
  int32_t months;
  int32_t days;
  int64_t micros;
};

/// Passed by value, so its size matters. Only the library reads it.
struct Result {
  Index counts[3];
  void* pointers[3];
};

extern "C" {

void duckdb_free(void* memory);
Index duckdb_vector_size();

State duckdb_create_config(Config** out);
State duckdb_set_config(Config* config, const char* name, const char* value);
void duckdb_destroy_config(Config** config);
State duckdb_open_ext(const char* path, Database** out, Config* config, char** out_error);
State duckdb_connect(Database* database, Connection** out);
void duckdb_disconnect(Connection** connection);

State duckdb_query(Connection* connection, const char* sql, Result* out);
State duckdb_prepare(Connection* connection, const char* sql, Prepared** out);
const char* duckdb_prepare_error(Prepared* statement);
void duckdb_destroy_prepare(Prepared** statement);
Index duckdb_prepared_statement_column_count(Prepared* statement);
const char* duckdb_prepared_statement_column_name(Prepared* statement, Index column);
LogicalType* duckdb_prepared_statement_column_logical_type(Prepared* statement, Index column);
State duckdb_execute_prepared(Prepared* statement, Result* out);
const char* duckdb_result_error(Result* result);
void duckdb_destroy_result(Result* result);
Chunk* duckdb_fetch_chunk(Result result);
Index duckdb_row_count(Result* result);
char* duckdb_value_varchar(Result* result, Index column, Index row);

Index duckdb_data_chunk_get_size(Chunk* chunk);
void duckdb_data_chunk_set_size(Chunk* chunk, Index size);
Vector* duckdb_data_chunk_get_vector(Chunk* chunk, Index column);
void duckdb_destroy_data_chunk(Chunk** chunk);
void* duckdb_vector_get_data(Vector* vector);
uint64_t* duckdb_vector_get_validity(Vector* vector);
Vector* duckdb_list_vector_get_child(Vector* vector);
Index duckdb_list_vector_get_size(Vector* vector);
Vector* duckdb_struct_vector_get_child(Vector* vector, Index child);
LogicalType* duckdb_vector_get_column_type(Vector* vector);
void duckdb_vector_reference_vector(Vector* to, Vector* from);

LogicalType* duckdb_create_logical_type(TypeId id);
void duckdb_destroy_logical_type(LogicalType** type);
TypeId duckdb_get_type_id(LogicalType* type);
char* duckdb_logical_type_get_alias(LogicalType* type);
uint8_t duckdb_decimal_width(LogicalType* type);
uint8_t duckdb_decimal_scale(LogicalType* type);
LogicalType* duckdb_list_type_child_type(LogicalType* type);
LogicalType* duckdb_array_type_child_type(LogicalType* type);
LogicalType* duckdb_map_type_key_type(LogicalType* type);
LogicalType* duckdb_map_type_value_type(LogicalType* type);
Index duckdb_struct_type_child_count(LogicalType* type);
char* duckdb_struct_type_child_name(LogicalType* type, Index child);
LogicalType* duckdb_struct_type_child_type(LogicalType* type, Index child);

const char* duckdb_error_data_message(ErrorData* error);
void duckdb_destroy_error_data(ErrorData** error);
void duckdb_connection_get_arrow_options(Connection* connection, ArrowOptions** out);
void duckdb_destroy_arrow_options(ArrowOptions** options);
ErrorData* duckdb_to_arrow_schema(ArrowOptions* options, LogicalType** types, const char** names,
                                  Index count, ArrowSchema* out);
ErrorData* duckdb_data_chunk_to_arrow(ArrowOptions* options, Chunk* chunk, ArrowArray* out);
ErrorData* duckdb_schema_from_arrow(Connection* connection, ArrowSchema* schema,
                                    ConvertedSchema** out);
ErrorData* duckdb_data_chunk_from_arrow(Connection* connection, ArrowArray* array,
                                        ConvertedSchema* schema, Chunk** out);
void duckdb_destroy_arrow_converted_schema(ConvertedSchema** schema);

TableFunction* duckdb_create_table_function();
void duckdb_destroy_table_function(TableFunction** function);
void duckdb_table_function_set_name(TableFunction* function, const char* name);
void duckdb_table_function_add_parameter(TableFunction* function, LogicalType* type);
void duckdb_table_function_set_bind(TableFunction* function, void (*bind)(BindInfo*));
void duckdb_table_function_set_init(TableFunction* function, void (*init)(InitInfo*));
void duckdb_table_function_set_function(TableFunction* function,
                                        void (*scan)(FunctionInfo*, Chunk*));
void duckdb_table_function_supports_projection_pushdown(TableFunction* function, bool supports);
State duckdb_register_table_function(Connection* connection, TableFunction* function);
Value* duckdb_bind_get_parameter(BindInfo* info, Index index);
int32_t duckdb_get_int32(Value* value);
void duckdb_destroy_value(Value** value);
void duckdb_bind_add_result_column(BindInfo* info, const char* name, LogicalType* type);
void duckdb_bind_set_bind_data(BindInfo* info, void* data, void (*destroy)(void*));
void duckdb_bind_set_cardinality(BindInfo* info, Index rows, bool exact);
void duckdb_bind_set_error(BindInfo* info, const char* error);
void* duckdb_init_get_bind_data(InitInfo* info);
Index duckdb_init_get_column_count(InitInfo* info);
Index duckdb_init_get_column_index(InitInfo* info, Index column);
void duckdb_init_set_init_data(InitInfo* info, void* data, void (*destroy)(void*));
void duckdb_init_set_error(InitInfo* info, const char* error);
void* duckdb_function_get_init_data(FunctionInfo* info);
void duckdb_function_set_error(FunctionInfo* info, const char* error);

}  // extern "C"

}  // namespace c

/// Owns one of the library's objects.
template <typename T, void (*kDestroy)(T**)>
class Handle {
 public:
  explicit Handle(T* object = nullptr) : object_(object) {}
  Handle(Handle&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Handle() { kDestroy(&object_); }

  T* get() const { return object_; }
  /// For a call that fills an empty handle.
  T** out() { return &object_; }

 private:
  T* object_;
};

using ChunkHandle = Handle<c::Chunk, c::duckdb_destroy_data_chunk>;
using PreparedHandle = Handle<c::Prepared, c::duckdb_destroy_prepare>;
using TypeHandle = Handle<c::LogicalType, c::duckdb_destroy_logical_type>;

struct ResultHandle {
  ResultHandle() = default;
  ResultHandle(const ResultHandle&) = delete;
  ResultHandle& operator=(const ResultHandle&) = delete;
  ~ResultHandle() { c::duckdb_destroy_result(&result); }

  c::Result result{};
};

}  // namespace tailrace::duck
