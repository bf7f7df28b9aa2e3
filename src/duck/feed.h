#pragma once

#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "duck/connection.h"
#include "duck/inputs.h"

namespace tailrace::duck {

/// Serves Arrow batches to one connection through the table function `kInputFunction`. Only the
/// columns that a statement reads are touched, and DuckDB reads most types in place.
class Feed {
 public:
  /// Adds the table function to the database.
  static void Register(const Connection& connection);

  /// `connection` must outlive the feed.
  Feed(const Connection& connection, Inputs inputs);
  ~Feed();

  /// While one lives, this thread's statements see the feed, with `batch` as the rows of input 0.
  class Serving {
   public:
    explicit Serving(Feed& feed, const arrow::RecordBatch* batch = nullptr);
    Serving(const Serving&) = delete;
    Serving& operator=(const Serving&) = delete;
    ~Serving();

   private:
    Feed& feed_;
  };

 private:
  struct Column;
  struct Scan;

  static void Bind(c::BindInfo* info);
  static void Init(c::InitInfo* info);
  static void Next(c::FunctionInfo* info, c::Chunk* output);

  const Column& ColumnOf(const std::shared_ptr<arrow::DataType>& type);
  arrow::Result<ChunkHandle> Convert(const Column& column, std::shared_ptr<arrow::Array> values);

  c::Connection* connection_;
  Inputs inputs_;
  /// One for each distinct type.
  std::vector<std::unique_ptr<Column>> columns_;
  /// The reader of each field of input 0.
  std::vector<const Column*> served_;
  const arrow::RecordBatch* batch_ = nullptr;
  /// What DuckDB may point into until the statement ends.
  arrow::ArrayVector lent_;
};

}  // namespace tailrace::duck
