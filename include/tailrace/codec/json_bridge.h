#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <arrow/result.h>
#include <arrow/type.h>
#include <nlohmann/json.hpp>

#include "tailrace/codec/row_codec.h"

namespace tailrace {

/// The columns that a JSON Schema describes, by the rules in docs/library.md. A failure is a
/// configuration fault.
arrow::Result<arrow::FieldVector> ColumnsFromJsonSchema(std::string_view json_schema);

namespace internal {

/// `JsonBridge`, with JSON values for rows.
class JsonColumns {
 public:
  using Json = nlohmann::ordered_json;
  /// Rows as JSON, made one at a time so that a row that throws can be set aside.
  struct Rows {
    int64_t count;
    std::function<Json(int64_t row)> get;
  };

  /// No `columns` means inferred ones.
  static arrow::Result<JsonColumns> Make(arrow::FieldVector columns);

  const SchemaPtr& columns() const { return columns_; }
  bool grows() const { return decoder_->grows(); }
  arrow::Result<Decoded> Decode(const Rows& rows, const SchemaPtr& schema, Growth growth) const;
  arrow::Result<SchemaPtr> Propose(const Rows& rows, const SchemaPtr& schema) const;
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> ToBatch(const Rows& rows) const;

  /// Gives each row to `keep`, which returns it as JSON again so that a changed number is noticed.
  static arrow::Status ToRows(const arrow::RecordBatch& batch, bool rows_are_objects,
                              const std::function<Json(const Json&)>& keep);

 private:
  SchemaPtr columns_;
  std::shared_ptr<Decoder> decoder_;
};

}  // namespace internal

/// A bridge for any type with nlohmann's `to_json` and `from_json`. An object's members are
/// columns; any other value is the one column `value`.
template <typename Row>
class JsonBridge final : public RowBridge<Row> {
 public:
  /// Without `columns`, they are inferred as a JSON source's are, and grow. With them, other
  /// members are ignored and counted. A failure is a configuration fault.
  static arrow::Result<std::shared_ptr<JsonBridge>> Make(arrow::FieldVector columns = {}) {
    ARROW_ASSIGN_OR_RAISE(auto core, internal::JsonColumns::Make(std::move(columns)));
    return std::shared_ptr<JsonBridge>(new JsonBridge(std::move(core)));
  }

  static arrow::Result<std::shared_ptr<JsonBridge>> FromJsonSchema(std::string_view json_schema) {
    ARROW_ASSIGN_OR_RAISE(auto columns, ColumnsFromJsonSchema(json_schema));
    return Make(std::move(columns));
  }

  std::shared_ptr<arrow::Schema> columns() const override { return core_.columns(); }

  /// Inferred columns are those that these rows need.
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> ToBatch(
      const std::vector<Row>& rows) const override {
    return core_.ToBatch(AsJson(rows));
  }

  arrow::Result<std::vector<Row>> ToRows(const arrow::RecordBatch& batch) const override {
    std::vector<Row> rows;
    rows.reserve(batch.num_rows());
    const auto keep = [&](const Json& value) {
      rows.push_back(FromJson(value));
      return ToJson(rows.back());
    };
    ARROW_RETURN_NOT_OK(internal::JsonColumns::ToRows(batch, RowsAreObjects(), keep));
    return rows;
  }

  bool grows() const override { return core_.grows(); }
  arrow::Result<Decoded> Decode(const std::vector<Row>& rows,
                                const std::shared_ptr<arrow::Schema>& schema,
                                Growth growth) const override {
    return core_.Decode(AsJson(rows), schema, growth);
  }
  arrow::Result<std::shared_ptr<arrow::Schema>> Propose(
      const std::vector<Row>& rows, const std::shared_ptr<arrow::Schema>& schema) const override {
    return core_.Propose(AsJson(rows), schema);
  }

 private:
  using Json = internal::JsonColumns::Json;
  /// Keeps the members' order, unless the row's functions only take `nlohmann::json`.
  using RowJson =
      std::conditional_t<std::is_constructible_v<Json, const Row&>, Json, nlohmann::json>;

  explicit JsonBridge(internal::JsonColumns core) : core_(std::move(core)) {}

  static Json ToJson(const Row& row) { return Json(RowJson(row)); }
  static Row FromJson(const RowJson& value) { return value.template get<Row>(); }

  static internal::JsonColumns::Rows AsJson(const std::vector<Row>& rows) {
    return {std::ssize(rows), [&rows](int64_t row) { return ToJson(rows[row]); }};
  }

  /// Tells a scalar from a struct whose only member is `value`.
  static bool RowsAreObjects() {
    if constexpr (std::is_default_constructible_v<Row>) {
      try {
        return ToJson(Row()).is_object();
      } catch (...) {
        return true;  // Only a type with functions of its own can refuse its default value.
      }
    } else {
      return true;
    }
  }

  internal::JsonColumns core_;
};

}  // namespace tailrace
