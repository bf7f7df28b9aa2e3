#include "duck/query.h"

#include <algorithm>
#include <numeric>
#include <shared_mutex>
#include <utility>

#include <arrow/array/array_primitive.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/c/bridge.h>
#include <arrow/compute/api_vector.h>
#include <arrow/compute/cast.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "duck/constants.h"
#include "duck/evaluate.h"
#include "duck/exportable.h"
#include "duck/feed.h"
#include "tailrace/base/status.h"

namespace tailrace::duck {
namespace {

// DuckDB plans a statement again on each run if it calls now(), but not for these functions, which
// read the clock too. A false match costs only that planning.
bool ReadsClockUnseen(const std::string& sql) {
  std::string text = Lower(sql);
  std::erase_if(text, [](char character) { return character <= ' ' || character == '"'; });
  return text.contains("localtime") || text.contains("age(");
}

// Unions and joins give rows in an order that depends on the batch.
arrow::Status SortByRow(Query::Output& output) {
  if (std::ranges::is_sorted(output.rows)) return arrow::Status::OK();
  std::vector<int64_t> order(output.rows.size());
  std::ranges::iota(order, 0);
  std::ranges::stable_sort(order, {}, [&](int64_t index) { return output.rows[index]; });
  const arrow::Int64Array indexes(std::ssize(order), arrow::Buffer::Wrap(order));
  for (auto& column : output.columns) {
    ARROW_ASSIGN_OR_RAISE(column, arrow::compute::Take(*column, indexes));
  }
  std::ranges::sort(output.rows);
  return arrow::Status::OK();
}

}  // namespace

arrow::Result<std::vector<ResultColumn>> Describe(const std::string& sql, const Inputs& inputs,
                                                  UserText user) {
  ARROW_ASSIGN_OR_RAISE(const Connection connection, Connection::Open());
  Feed feed(connection, inputs);
  const Feed::Serving serving(feed);
  ARROW_ASSIGN_OR_RAISE(const PreparedHandle statement, connection.Prepare(sql, user));
  std::vector<ResultColumn> columns(c::duckdb_prepared_statement_column_count(statement.get()));
  for (size_t index = 0; index < columns.size(); ++index) {
    const TypeHandle type(c::duckdb_prepared_statement_column_logical_type(statement.get(), index));
    columns[index] = {TakeText(c::duckdb_prepared_statement_column_name(statement.get(), index)),
                      ResultTypeOf(type.get())};
  }
  return columns;
}

arrow::Result<Tree> LogicalPlan(const std::string& sql, const Inputs& inputs) {
  ARROW_ASSIGN_OR_RAISE(const Connection connection, Connection::Open());
  Feed feed(connection, inputs);
  const Feed::Serving serving(feed);
  ARROW_ASSIGN_OR_RAISE(
      auto rows, connection.Texts(fmt::format("SELECT json_serialize_plan({})", QuoteText(sql))));
  Tree answer = Tree::parse(rows[0][0], nullptr, /*allow_exceptions=*/false);
  return Has(answer, "plans") ? std::move(answer["plans"][0]) : Tree();
}

class Query::Statement {
 public:
  Statement(Connection connection, const Query& query)
      : connection_(std::move(connection)), feed_(connection_, query.inputs_), query_(query) {}

  static arrow::Result<std::unique_ptr<Statement>> Make(const Query& query) {
    ARROW_ASSIGN_OR_RAISE(Connection connection, Connection::Open());
    auto statement = std::make_unique<Statement>(std::move(connection), query);
    ARROW_RETURN_NOT_OK(statement->Prepare());
    return statement;
  }

  arrow::Result<Output> Run(const arrow::RecordBatch* batch) {
    const Feed::Serving serving(feed_, batch);
    ResultHandle handle;
    if (c::duckdb_execute_prepared(prepared_.get(), &handle.result) != c::State::kSuccess) {
      return ErrorOf(handle);
    }
    Output output;
    std::vector<arrow::ArrayVector> pieces(query_.types_.size());
    while (true) {
      const ChunkHandle chunk(c::duckdb_fetch_chunk(handle.result));
      if (!chunk.get()) break;
      const auto* rows = static_cast<const int32_t*>(
          c::duckdb_vector_get_data(c::duckdb_data_chunk_get_vector(chunk.get(), pieces.size())));
      const c::Index count = c::duckdb_data_chunk_get_size(chunk.get());
      output.rows.insert(output.rows.end(), rows, rows + count);
      if (std::ssize(output.rows) > kMaxRows) {
        return arrow::Status::Invalid("it gives more than ", kMaxRows, " rows, which is the limit");
      }
      if (pieces.empty()) continue;
      for (size_t column = 0; column < pieces.size(); ++column) {
        ARROW_RETURN_NOT_OK(CheckExportable(c::duckdb_data_chunk_get_vector(chunk.get(), column),
                                            count, *query_.types_[column]));
      }
      ArrowArray exported;
      ARROW_RETURN_NOT_OK(
          Check(c::duckdb_data_chunk_to_arrow(options_.get(), chunk.get(), &exported)));
      ARROW_ASSIGN_OR_RAISE(const auto piece, arrow::ImportRecordBatch(&exported, exported_));
      for (size_t column = 0; column < pieces.size(); ++column) {
        pieces[column].push_back(piece->column(static_cast<int>(column)));
      }
    }
    for (size_t column = 0; column < pieces.size(); ++column) {
      ARROW_ASSIGN_OR_RAISE(output.columns.emplace_back(),
                            Join(pieces[column], query_.types_[column]));
    }
    ARROW_RETURN_NOT_OK(SortByRow(output));
    return output;
  }

 private:
  static arrow::Result<std::shared_ptr<arrow::Array>> Join(
      const arrow::ArrayVector& pieces, const std::shared_ptr<arrow::DataType>& type) {
    if (pieces.empty()) return arrow::MakeArrayOfNull(type, 0);
    std::shared_ptr<arrow::Array> whole = pieces[0];
    if (pieces.size() > 1) {
      ARROW_ASSIGN_OR_RAISE(whole, arrow::Concatenate(pieces));
    }
    return arrow::compute::Cast(*whole, type);
  }

  arrow::Status Prepare() {
    const Feed::Serving serving(feed_);
    ARROW_ASSIGN_OR_RAISE(prepared_, connection_.Prepare(query_.sql_));
    c::duckdb_connection_get_arrow_options(connection_.get(), options_.out());
    const size_t count = query_.types_.size() + 1;
    std::vector<TypeHandle> owners;
    std::vector<c::LogicalType*> types;
    for (size_t index = 0; index < count; ++index) {
      types.push_back(c::duckdb_prepared_statement_column_logical_type(prepared_.get(), index));
      owners.emplace_back(types.back());
    }
    std::vector<const char*> names(count, "v");
    ArrowSchema schema;
    ARROW_RETURN_NOT_OK(Check(
        c::duckdb_to_arrow_schema(options_.get(), types.data(), names.data(), count, &schema)));
    return arrow::ImportSchema(&schema).Value(&exported_);
  }

  Connection connection_;
  Feed feed_;
  const Query& query_;
  PreparedHandle prepared_;
  Handle<c::ArrowOptions, c::duckdb_destroy_arrow_options> options_;
  std::shared_ptr<arrow::Schema> exported_;
};

Query::Query() = default;
Query::~Query() = default;

arrow::Result<std::shared_ptr<Query>> Query::Make(const std::string& sql, Inputs inputs,
                                                  const std::vector<ResultColumn>& columns,
                                                  const std::vector<int>& wanted) {
  std::shared_ptr<Query> query(new Query);
  std::vector<std::string> items;
  for (const int index : wanted) {
    const ResultType& type = columns[index].type;
    items.push_back(type.needs_cast ? fmt::format("CAST(#{} AS {})", index + 1, type.exported_as)
                                    : fmt::format("#{}", index + 1));
    query->types_.push_back(type.type);
  }
  items.push_back(fmt::format("#{}", columns.size()));
  query->sql_ = fmt::format("SELECT {} FROM ({}){} LIMIT {}", fmt::join(items, ", "), sql,
                            ReadsClockUnseen(sql) ? " WHERE now() IS NOT NULL" : "", kMaxRows + 1);
  ARROW_ASSIGN_OR_RAISE(const Tree plan, LogicalPlan(sql, inputs));
  ARROW_RETURN_NOT_OK(CheckConstants(plan));
  query->inputs_ = std::move(inputs);

  ARROW_ASSIGN_OR_RAISE(auto statement, Statement::Make(*query));
  // What fails on no rows would fail on every row.
  if (const auto dry_run = statement->Run(nullptr); !dry_run.ok()) {
    return ConfigFault(dry_run.status().message());
  }
  query->idle_.push_back(std::move(statement));
  return query;
}

arrow::Result<Query::Output> Query::Run(const arrow::RecordBatch& batch) const {
  // Statements share the memory, so only one that runs alone can be blamed for using it up.
  static std::shared_mutex memory;
  {
    const std::shared_lock together(memory);
    auto output = RunOnce(batch);
    if (!output.status().IsOutOfMemory()) return output;
  }
  const std::scoped_lock alone(memory);
  auto output = RunOnce(batch);
  if (!output.status().IsOutOfMemory()) return output;
  return arrow::Status::Invalid("it needs more than ", kMemoryLimit, ", which is the limit");
}

arrow::Result<Query::Output> Query::RunOnce(const arrow::RecordBatch& batch) const {
  std::unique_ptr<Statement> statement;
  {
    const std::scoped_lock lock(mutex_);
    if (!idle_.empty()) {
      statement = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!statement) {
    ARROW_ASSIGN_OR_RAISE(statement, Statement::Make(*this));
  }
  auto output = statement->Run(&batch);
  // A statement keeps its hash tables until its next run.
  if (output.status().IsOutOfMemory()) return output;
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(statement));
  return output;
}

}  // namespace tailrace::duck
