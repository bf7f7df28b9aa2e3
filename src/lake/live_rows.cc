#include "lake/live_rows.h"

#include <algorithm>
#include <cstdlib>

#include <arrow/array/array_nested.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/util.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>
#include <fmt/format.h>
#include <parquet/arrow/reader.h>

#include "base/text.h"
#include "codec/conform.h"
#include "duck/evaluate.h"
#include "ops/take.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

constexpr size_t kInlinedSystemColumns = 3;
constexpr int64_t kReadBatchRows = 8192;

arrow::Result<std::vector<DataFile>> ListFiles(Transaction& transaction, const Table& table) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows rows,
      transaction.Query(
          "SELECT f.data_file_id, f.path, f.path_is_relative, record_count, f.file_size_bytes, "
          "row_id_start, mapping_id, delete_file_id, d.path, d.path_is_relative, format, "
          "d.begin_snapshot, delete_count FROM ducklake_data_file f LEFT JOIN ducklake_delete_file "
          "d ON d.data_file_id = f.data_file_id AND d.end_snapshot IS NULL WHERE f.table_id = ? "
          "AND f.end_snapshot IS NULL ORDER BY f.data_file_id",
          table.id));
  std::map<int64_t, Deletions> inlined;
  const std::string inlined_table = InlinedDeletionsTable(table);
  ARROW_ASSIGN_OR_RAISE(const bool has_inlined, transaction.connection().HasTable(inlined_table));
  if (has_inlined) {
    ARROW_ASSIGN_OR_RAISE(
        const SqlRows deleted,
        transaction.Query("SELECT file_id, row_id, begin_snapshot FROM " + inlined_table));
    for (const SqlRow& row : deleted)
      inlined[row[0].integer()][row[1].integer()] = row[2].integer();
  }
  std::vector<DataFile> files;
  for (const SqlRow& row : rows) {
    DataFile& file =
        files.emplace_back(row[0].integer(), FullPath(table.folder, row[1], row[2]),
                           row[3].integer(), row[4].integer(), row[5].integer(), !row[6].is_null());
    file.inlined_deletions = std::move(inlined[file.id]);
    if (row[7].is_null()) continue;
    file.delete_file = {row[7].integer(), FullPath(table.folder, row[8], row[9]), row[10].text(),
                        row[11].integer(), row[12].integer()};
  }
  return files;
}

arrow::Result<std::vector<InlinedRows>> ListInlined(Transaction& transaction, const Table& table) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows tables,
      transaction.Query(
          "SELECT table_name, (SELECT max(begin_snapshot) FROM ducklake_schema_versions v WHERE "
          "v.table_id = i.table_id AND v.schema_version <= i.schema_version) FROM "
          "ducklake_inlined_data_tables i WHERE table_id = ? ORDER BY schema_version",
          table.id));
  std::vector<InlinedRows> found;
  for (const SqlRow& entry : tables) {
    InlinedRows inlined{entry[0].text()};
    ARROW_ASSIGN_OR_RAISE(inlined.rows,
                          transaction.Query("SELECT * FROM " + duck::QuoteName(inlined.table) +
                                            " WHERE end_snapshot IS NULL ORDER BY row_id"));
    if (inlined.rows.empty()) continue;
    ARROW_ASSIGN_OR_RAISE(inlined.columns, ReadColumns(transaction, table.id, entry[1].integer()));
    found.push_back(std::move(inlined));
  }
  return found;
}

arrow::Status ReadParquet(const Storage& storage, const std::string& path,
                          const RowReader::Visitor& visit) {
  const auto place = fmt::format("cannot read \"{}\"", Printable(path));
  const auto reader = Catching([&]() -> arrow::Result<std::unique_ptr<parquet::arrow::FileReader>> {
    ARROW_ASSIGN_OR_RAISE(auto file, storage.Open(path));
    parquet::ArrowReaderProperties properties;
    properties.set_pre_buffer(false);
    properties.set_batch_size(kReadBatchRows);
    parquet::arrow::FileReaderBuilder builder;
    ARROW_RETURN_NOT_OK(builder.Open(std::move(file)));
    return builder.properties(properties)->Build();
  });
  ARROW_RETURN_NOT_OK(At(place, reader.status()));
  const auto batches = Catching([&] { return (*reader)->GetRecordBatchReader(); });
  ARROW_RETURN_NOT_OK(At(place, batches.status()));
  for (bool more = true; more;) {
    const auto batch = Catching([&] { return (*batches)->Next(); });
    ARROW_RETURN_NOT_OK(At(place, batch.status()));
    if (!*batch) break;
    ARROW_ASSIGN_OR_RAISE(more, visit(*batch));
  }
  return arrow::Status::OK();
}

/// The ids of a file's fields, nested as a table's columns are.
Columns IdsOf(const arrow::FieldVector& fields) {
  Columns columns;
  for (const auto& field : fields) {
    const auto& type = *field->type();
    const auto& parent = type.id() == arrow::Type::MAP ? *type.field(0)->type() : type;
    columns.push_back({.id = std::strtoll(TagOf(*field, "PARQUET:field_id").c_str(), nullptr, 10),
                       .children = IdsOf(parent.fields())});
  }
  return columns;
}

/// Values that are written as DuckDB prints them, apart from blobs, which are their bytes.
arrow::Result<ArrayPtr> ParseInlined(const SqlRows& rows, size_t index, const TypePtr& type) {
  arrow::BinaryBuilder builder;
  for (const SqlRow& row : rows) {
    ARROW_RETURN_NOT_OK(row[index].is_null() ? builder.AppendNull()
                                             : builder.Append(row[index].text()));
  }
  ARROW_ASSIGN_OR_RAISE(ArrayPtr values, builder.Finish());
  if (type->id() == arrow::Type::BINARY) return values;
  ARROW_ASSIGN_OR_RAISE(values, values->View(arrow::utf8()));
  const auto schema = arrow::schema({arrow::field("printed", arrow::utf8())});
  return duck::Evaluate("printed", arrow::RecordBatch::Make(schema, values->length(), {values}),
                        type);
}

/// What a column holds in `length` rows that were written before it was added.
arrow::Result<ArrayPtr> InitialValues(const Column& column, int64_t length) {
  if (!column.initial_default) return arrow::MakeArrayOfNull(ArrowType(column), length);
  return duck::Evaluate(duck::QuoteText(*column.initial_default),
                        arrow::RecordBatch::Make(arrow::schema({}), length, arrow::ArrayVector()),
                        ArrowType(column));
}

arrow::Result<ArrayPtr> Sequence(int64_t first, int64_t length) {
  arrow::Int64Builder builder;
  ARROW_RETURN_NOT_OK(builder.Reserve(length));
  for (int64_t index = 0; index < length; ++index) builder.UnsafeAppend(first + index);
  return builder.Finish();
}

}  // namespace

int64_t LiveRows::count() const {
  int64_t rows = 0;
  for (const DataFile& file : files) {
    rows += file.rows - (file.delete_file ? file.delete_file->rows : 0) -
            std::ssize(file.inlined_deletions);
  }
  for (const InlinedRows& table : inlined) rows += std::ssize(table.rows);
  return rows;
}

std::string InlinedDeletionsTable(const Table& table) {
  return fmt::format("ducklake_inlined_delete_{}", table.id);
}

arrow::Result<LiveRows> ListLiveRows(Transaction& transaction, const Table& table) {
  LiveRows live;
  ARROW_ASSIGN_OR_RAISE(live.files, ListFiles(transaction, table));
  ARROW_ASSIGN_OR_RAISE(live.inlined, ListInlined(transaction, table));
  return live;
}

arrow::Result<Deletions> ReadDeletions(const Storage& storage, const DataFile& file) {
  Deletions deletions = file.inlined_deletions;
  if (!file.delete_file) return deletions;
  if (file.delete_file->format != "parquet") {
    return arrow::Status::NotImplemented(
        "the table has deletion vectors, which Tailrace cannot read");
  }
  const auto add = [&](const BatchPtr& batch) -> arrow::Result<bool> {
    const auto numbers = [&](int index) {
      return index < batch->num_columns()
                 ? std::dynamic_pointer_cast<arrow::Int64Array>(batch->column(index))
                 : nullptr;
    };
    const auto positions = numbers(1);
    const auto snapshots = numbers(2);
    if (!positions) {
      return arrow::Status::IOError("\"", Printable(file.delete_file->path),
                                    "\" lists no positions");
    }
    for (int64_t row = 0; row < batch->num_rows(); ++row) {
      deletions[positions->Value(row)] =
          snapshots ? snapshots->Value(row) : file.delete_file->begin_snapshot;
    }
    return true;
  };
  ARROW_RETURN_NOT_OK(ReadParquet(storage, file.delete_file->path, add));
  return deletions;
}

arrow::Result<ArrayPtr> RowReader::Project(const ArrayPtr& values, const Column& stored,
                                           const Column& wanted) {
  const TypePtr type = ArrowType(wanted);
  if (wanted.is_leaf()) {
    if (values->type()->Equals(type)) return values;
    auto conformed = Conform(values, type);
    if (!conformed.ok()) unfit_column_ = wanted.id;
    return conformed;
  }
  if (values->type_id() != type->id()) {
    return arrow::Status::NotImplemented("a file holds column ", Quoted(wanted.name), " as ",
                                         Printable(values->type()->ToString()));
  }
  // The lists and nulls stay as they are, around new children.
  const auto data = values->data()->Copy();
  data->type = type;
  arrow::ArrayData* parent = data.get();
  if (type->id() == arrow::Type::MAP) {
    parent = (data->child_data[0] = data->child_data[0]->Copy()).get();
    parent->type = type->field(0)->type();
  }
  arrow::ArrayVector children;
  for (const auto& child : parent->child_data) children.push_back(arrow::MakeArray(child));
  ARROW_ASSIGN_OR_RAISE(
      children, ProjectFields(children, children[0]->length(), stored.children, wanted.children));
  parent->child_data.clear();
  for (const ArrayPtr& child : children) parent->child_data.push_back(child->data());
  return arrow::MakeArray(data);
}

arrow::Result<arrow::ArrayVector> RowReader::ProjectFields(const arrow::ArrayVector& fields,
                                                           int64_t length, const Columns& stored,
                                                           const Columns& wanted) {
  if (std::ranges::contains(stored, 0, &Column::id)) {
    return arrow::Status::NotImplemented("the table has a file whose fields have no ids");
  }
  arrow::ArrayVector projected;
  for (const Column& column : wanted) {
    const auto found = std::ranges::find(stored, column.id, &Column::id);
    ARROW_ASSIGN_OR_RAISE(projected.emplace_back(),
                          found == stored.end()
                              ? InitialValues(column, length)
                              : Project(fields[found - stored.begin()], *found, column));
  }
  return projected;
}

arrow::Result<BatchPtr> RowReader::ProjectRows(const arrow::ArrayVector& fields, int64_t length,
                                               const Columns& stored) {
  ARROW_ASSIGN_OR_RAISE(auto projected, ProjectFields(fields, length, stored, columns_));
  return arrow::RecordBatch::Make(ArrowSchema(columns_), length, std::move(projected));
}

arrow::Status RowReader::Read(const DataFile& file, const Visitor& visit) {
  if (file.imported) {
    return arrow::Status::NotImplemented(
        "the table has files from ducklake_add_data_files, which Tailrace cannot read");
  }
  ARROW_ASSIGN_OR_RAISE(const Deletions deletions, ReadDeletions(storage_, file));
  int64_t position = 0;
  return ReadParquet(storage_, file.path, [&](const BatchPtr& batch) -> arrow::Result<bool> {
    // Ids that the file holds itself come first, and so are the ones found.
    Columns stored = IdsOf(batch->schema()->fields());
    arrow::ArrayVector fields = batch->columns();
    stored.push_back(kRowIdColumn);
    ARROW_ASSIGN_OR_RAISE(fields.emplace_back(),
                          Sequence(file.first_row_id + position, batch->num_rows()));
    std::vector<int32_t> live;
    for (int32_t row = 0; row < batch->num_rows(); ++row) {
      if (!deletions.contains(position++)) live.push_back(row);
    }
    if (live.empty()) return true;
    if (std::ssize(live) < batch->num_rows()) {
      for (ArrayPtr& field : fields) {
        ARROW_ASSIGN_OR_RAISE(field, TakeRows(field->data(), live).Map(arrow::MakeArray));
      }
    }
    ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, ProjectRows(fields, std::ssize(live), stored));
    return visit(rows);
  });
}

arrow::Status RowReader::Read(const InlinedRows& inlined, const Visitor& visit) {
  if (inlined.rows[0].size() != kInlinedSystemColumns + inlined.columns.size()) {
    return arrow::Status::NotImplemented("the columns of the catalog's table ",
                                         Quoted(inlined.table), " are not known");
  }
  Columns stored = {kRowIdColumn};
  arrow::ArrayVector fields;
  ARROW_ASSIGN_OR_RAISE(fields.emplace_back(), ParseInlined(inlined.rows, 0, arrow::int64()));
  for (size_t index = 0; index < inlined.columns.size(); ++index) {
    const Column& column = inlined.columns[index];
    if (!std::ranges::contains(columns_, column.id, &Column::id)) continue;
    const TypePtr type = ArrowType(column);
    if (!type) {
      return arrow::Status::NotImplemented("column ", Quoted(column.name), " once had the type ",
                                           TypeText(column), ", which Tailrace cannot read");
    }
    stored.push_back(column);
    ARROW_ASSIGN_OR_RAISE(fields.emplace_back(),
                          ParseInlined(inlined.rows, kInlinedSystemColumns + index, type));
  }
  ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, ProjectRows(fields, std::ssize(inlined.rows), stored));
  return visit(rows).status();
}

}  // namespace tailrace::lake
