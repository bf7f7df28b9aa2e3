#include "lake/live_rows.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>

#include <arrow/array/array_nested.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/util.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>
#include <arrow/util/uri.h>
#include <fmt/format.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <roaring/roaring64.h>

#include "base/memory.h"
#include "base/text.h"
#include "codec/conform.h"
#include "duck/evaluate.h"
#include "lake/text_column.h"
#include "ops/take.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {
namespace {

using namespace roaring::api;

constexpr size_t kInlinedSystemColumns = 3;
constexpr int64_t kReadBatchRows = 8192;

std::vector<MappedField> MappedBelow(const SqlRows& rows, std::optional<int64_t> parent) {
  std::vector<MappedField> fields;
  for (const SqlRow& row : rows) {
    if (row[3].optional_integer() != parent || row[0].integer() == parent) continue;
    fields.emplace_back(row[1].text(), row[2].integer(), row[4].boolean(),
                        MappedBelow(rows, row[0].integer()));
  }
  return fields;
}

arrow::Result<std::vector<MappedField>> ReadMapping(Transaction& transaction, int64_t id) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows rows,
      transaction.Query("SELECT column_id, source_name, target_field_id, parent_column, "
                        "is_partition FROM ducklake_name_mapping WHERE mapping_id = ? ORDER BY 1",
                        id));
  return MappedBelow(rows, std::nullopt);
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

/// A Parquet file that is open for reading.
class ParquetInput {
 public:
  static arrow::Result<ParquetInput> Open(const Storage& storage, const std::string& path) {
    ParquetInput input;
    input.place_ = fmt::format("cannot read \"{}\"", Printable(path));
    const auto open = [&] {
      ARROW_ASSIGN_OR_RAISE(auto file, storage.Open(path));
      parquet::ArrowReaderProperties properties;
      properties.set_pre_buffer(false);
      parquet::arrow::FileReaderBuilder builder;
      ARROW_RETURN_NOT_OK(builder.Open(std::move(file)));
      return builder.properties(properties)->Build(&input.reader_);
    };
    ARROW_RETURN_NOT_OK(At(input.place_, Catching(open)));
    return input;
  }

  arrow::FieldVector fields() const {
    arrow::FieldVector fields;
    for (const auto& top : reader_->manifest().schema_fields) fields.push_back(top.field);
    return fields;
  }

  std::vector<int64_t> group_rows() const {
    const auto footer = reader_->parquet_reader()->metadata();
    std::vector<int64_t> rows(footer->num_row_groups());
    for (int group = 0; group < std::ssize(rows); ++group) {
      rows[group] = footer->RowGroup(group)->num_rows();
    }
    return rows;
  }

  /// Gives the rows to keep of the next so many.
  using Picker = std::function<std::vector<int32_t>(int32_t)>;
  /// Takes the columns of some rows, and which of the picker's last rows those are.
  using Visitor = std::function<arrow::Result<bool>(arrow::ArrayVector, std::span<const int32_t>)>;

  /// Reads some top-level `fields` of a row group. Returns whether the visitor wants more.
  arrow::Result<bool> Read(int group, const std::vector<int>& fields, const Picker& pick,
                           const Visitor& visit) {
    std::vector<std::optional<TextColumn>> texts(fields.size());
    const auto batches = Catching([&] {
      const auto chunks = reader_->parquet_reader()->RowGroup(group);
      reader_->set_batch_size(BatchRows(*chunks->metadata()));
      std::vector<int> leaves;
      for (size_t index = 0; index < fields.size(); ++index) {
        const auto& top = reader_->manifest().schema_fields[fields[index]];
        if (top.is_leaf() &&
            TextColumn::Reads(*top.field, *reader_->manifest().descr->Column(top.column_index))) {
          texts[index].emplace(chunks->Column(top.column_index), top.field->type());
        } else {
          AddLeaves(top, leaves);
        }
      }
      return reader_->GetRecordBatchReader({group}, leaves);
    });
    ARROW_RETURN_NOT_OK(At(place_, batches.status()));
    while (true) {
      const auto batch = Catching([&] { return (*batches)->Next(); });
      ARROW_RETURN_NOT_OK(At(place_, batch.status()));
      if (!*batch) return true;
      const std::vector<int32_t> picked = pick(static_cast<int32_t>((*batch)->num_rows()));
      auto columns = Catching([&] { return PickRows(**batch, texts, picked); });
      ARROW_RETURN_NOT_OK(At(place_, columns.status()));
      if (picked.empty()) continue;
      ARROW_ASSIGN_OR_RAISE(const bool more, visit(*std::move(columns), picked));
      if (!more) return false;
    }
  }

 private:
  /// Large rows come a few at a time.
  static int64_t BatchRows(const parquet::RowGroupMetaData& group) {
    const int64_t row_bytes = group.total_byte_size() / std::max<int64_t>(1, group.num_rows());
    const int64_t rows = BytesFor(MemoryUse::kRowGroup) / 4 / std::max<int64_t>(1, row_bytes);
    return std::clamp<int64_t>(rows, 1, kReadBatchRows);
  }

  /// `others` has a column for each gap in `texts`.
  static arrow::Result<arrow::ArrayVector> PickRows(const arrow::RecordBatch& others,
                                                    std::span<std::optional<TextColumn>> texts,
                                                    std::span<const int32_t> picked) {
    const auto length = static_cast<int32_t>(others.num_rows());
    arrow::ArrayVector columns;
    int other = 0;
    for (std::optional<TextColumn>& text : texts) {
      ArrayPtr& column = columns.emplace_back(text ? nullptr : others.column(other++));
      if (!text && std::ssize(picked) == length) continue;
      ARROW_ASSIGN_OR_RAISE(column, text ? text->Next(length, picked)
                                         : TakeRows(column->data(), picked).Map(arrow::MakeArray));
    }
    return columns;
  }

  static void AddLeaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
    if (field.is_leaf()) leaves.push_back(field.column_index);
    for (const auto& child : field.children) AddLeaves(child, leaves);
  }

  std::string place_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
};

/// The id of a field that no column has.
constexpr int64_t kUnmapped = -1;

/// The ids of a file's fields, nested as a table's columns are. An imported file has a `mapping`,
/// which goes by position within a list or a map.
Columns IdsOf(const arrow::FieldVector& fields, const std::vector<MappedField>* mapping,
              bool by_name = true) {
  Columns columns;
  for (const auto& field : fields) {
    const auto& type = *field->type();
    const auto& inner = (type.id() == arrow::Type::MAP ? *type.field(0)->type() : type).fields();
    if (!mapping) {
      columns.push_back({.id = std::strtoll(TagOf(*field, "PARQUET:field_id").c_str(), nullptr, 10),
                         .children = IdsOf(inner, nullptr)});
      continue;
    }
    const auto folded = [](const MappedField& mapped) { return Lower(mapped.name); };
    const auto found = by_name ? std::ranges::find(*mapping, Lower(field->name()), folded)
                               : mapping->begin() + std::min(columns.size(), mapping->size());
    if (found == mapping->end() || found->is_partition) {
      columns.push_back({.id = kUnmapped});
    } else {
      const bool is_struct = type.id() == arrow::Type::STRUCT;
      columns.push_back(
          {.id = found->column_id, .children = IdsOf(inner, &found->children, is_struct)});
    }
  }
  return columns;
}

/// The text after `name=` in a path's folders. Nothing for NULL.
std::optional<std::string> HiveValue(const std::string& path, const std::string& name) {
  const size_t found = Lower(path).rfind("/" + Lower(name) + "=");
  if (found == std::string::npos) return std::nullopt;
  const size_t start = found + name.size() + 2;
  const std::string text = path.substr(start, path.find('/', start) - start);
  if (text == "__HIVE_DEFAULT_PARTITION__" || text == "NULL") return std::nullopt;
  return arrow::util::UriUnescape(text);
}

/// An Iceberg deletion vector: its length, a magic number, a 64-bit Roaring bitmap and a CRC.
arrow::Result<Deletions> ReadDeletionVector(const Storage& storage, const DeleteFile& file) {
  constexpr std::string_view kMagic = "\xD1\xD3\x39\x64";
  constexpr size_t kWordBytes = 4;
  ARROW_ASSIGN_OR_RAISE(const auto input, storage.Open(file.path));
  ARROW_ASSIGN_OR_RAISE(const int64_t size, input->GetSize());
  ARROW_ASSIGN_OR_RAISE(const auto buffer, input->ReadAt(0, size));
  const std::string_view bytes(*buffer);
  const std::unique_ptr<roaring64_bitmap_t, decltype(&roaring64_bitmap_free)> bitmap(
      bytes.size() >= 3 * kWordBytes && bytes.substr(kWordBytes).starts_with(kMagic)
          ? roaring64_bitmap_portable_deserialize_safe(bytes.data() + 2 * kWordBytes,
                                                       bytes.size() - 3 * kWordBytes)
          : nullptr,
      roaring64_bitmap_free);
  if (!bitmap || !roaring64_bitmap_internal_validate(bitmap.get(), nullptr) ||
      std::cmp_not_equal(roaring64_bitmap_get_cardinality(bitmap.get()), file.rows)) {
    return arrow::Status::IOError("\"", Printable(file.path), "\" is not a deletion vector of ",
                                  file.rows, " rows");
  }
  std::vector<uint64_t> positions(file.rows);
  roaring64_bitmap_to_uint64_array(bitmap.get(), positions.data());
  Deletions deletions;
  for (const uint64_t position : positions) {
    ARROW_ASSIGN_OR_RAISE(deletions.emplace_back(),
                          Deletion::Make(static_cast<int64_t>(position), file.begin_snapshot));
  }
  return deletions;
}

arrow::Result<Deletions> ReadDeleteFile(const Storage& storage, const DeleteFile& file) {
  if (file.format == "puffin") return ReadDeletionVector(storage, file);
  arrow::Status no_positions =
      arrow::Status::IOError("\"", Printable(file.path), "\" lists no positions");
  Deletions deletions;
  const auto pick_all = [](int32_t length) {
    std::vector<int32_t> rows(length);
    std::ranges::iota(rows, 0);
    return rows;
  };
  const auto add = [&](const arrow::ArrayVector& columns,
                       std::span<const int32_t> rows) -> arrow::Result<bool> {
    const auto numbers = [&](size_t index) {
      return index < columns.size() ? std::dynamic_pointer_cast<arrow::Int64Array>(columns[index])
                                    : nullptr;
    };
    const auto positions = numbers(0);
    const auto snapshots = numbers(1);
    if (!positions) return no_positions;
    for (const int32_t row : rows) {
      ARROW_ASSIGN_OR_RAISE(deletions.emplace_back(),
                            Deletion::Make(positions->Value(row), snapshots ? snapshots->Value(row)
                                                                            : file.begin_snapshot));
    }
    return true;
  };
  ARROW_ASSIGN_OR_RAISE(ParquetInput input, ParquetInput::Open(storage, file.path));
  if (input.fields().size() < 2) return no_positions;
  const auto fields = input.fields().size() > 2 ? std::vector{1, 2} : std::vector{1};
  for (int group = 0, groups = std::ssize(input.group_rows()); group < groups; ++group) {
    ARROW_RETURN_NOT_OK(input.Read(group, fields, pick_all, add));
  }
  if (!std::ranges::is_sorted(deletions)) std::ranges::sort(deletions);
  deletions.shrink_to_fit();
  return deletions;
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

arrow::Result<ArrayPtr> RowIds(int64_t first, std::span<const int32_t> rows) {
  arrow::Int64Builder builder;
  ARROW_RETURN_NOT_OK(builder.Reserve(std::ssize(rows)));
  for (const int32_t row : rows) builder.UnsafeAppend(first + row);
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

arrow::Result<std::vector<DataFile>> ListFiles(Transaction& transaction, const Table& table,
                                               const std::string& condition) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows rows,
      transaction.Query(
          "SELECT f.data_file_id, f.path, f.path_is_relative, record_count, f.file_size_bytes, "
          "row_id_start, mapping_id, delete_file_id, d.path, d.path_is_relative, format, "
          "d.begin_snapshot, delete_count FROM ducklake_data_file f LEFT JOIN ducklake_delete_file "
          "d ON d.data_file_id = f.data_file_id AND d.end_snapshot IS NULL WHERE f.end_snapshot IS "
          "NULL AND " +
          fmt::format("f.table_id = {} AND {} ORDER BY f.data_file_id", table.id, condition)));
  std::map<int64_t, Deletions> inlined;
  const std::string inlined_table = InlinedDeletionsTable(table);
  ARROW_ASSIGN_OR_RAISE(const bool has_inlined, transaction.connection().HasTable(inlined_table));
  if (has_inlined) {
    ARROW_ASSIGN_OR_RAISE(const SqlRows deleted,
                          transaction.Query("SELECT file_id, row_id, begin_snapshot FROM " +
                                            inlined_table + " ORDER BY row_id"));
    for (const SqlRow& row : deleted) {
      ARROW_ASSIGN_OR_RAISE(inlined[row[0].integer()].emplace_back(),
                            Deletion::Make(row[1].integer(), row[2].integer()));
    }
  }
  std::map<int64_t, std::vector<MappedField>> mappings;
  std::vector<DataFile> files;
  for (const SqlRow& row : rows) {
    DataFile& file = files.emplace_back(row[0].integer(), FullPath(table.folder, row[1], row[2]),
                                        row[3].integer(), row[4].integer(), row[5].integer());
    if (!row[6].is_null()) {
      std::vector<MappedField>& mapping = mappings[row[6].integer()];
      if (mapping.empty()) {
        ARROW_ASSIGN_OR_RAISE(mapping, ReadMapping(transaction, row[6].integer()));
      }
      file.mapping = mapping;
    }
    file.inlined_deletions = std::move(inlined[file.id]);
    if (row[7].is_null()) continue;
    file.delete_file = {row[7].integer(), FullPath(table.folder, row[8], row[9]), row[10].text(),
                        row[11].integer(), row[12].integer()};
  }
  return files;
}

arrow::Result<LiveRows> ListLiveRows(Transaction& transaction, const Table& table) {
  LiveRows live;
  ARROW_ASSIGN_OR_RAISE(live.files, ListFiles(transaction, table));
  ARROW_ASSIGN_OR_RAISE(live.inlined, ListInlined(transaction, table));
  return live;
}

arrow::Result<Deletions> ReadDeletions(const Storage& storage, const DataFile& file) {
  if (!file.delete_file) return file.inlined_deletions;
  ARROW_ASSIGN_OR_RAISE(Deletions listed, ReadDeleteFile(storage, *file.delete_file));
  if (file.inlined_deletions.empty()) return listed;
  return Merge(listed, file.inlined_deletions);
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

arrow::Status RowReader::Scan(const DataFile& file, const GroupFilter& wants_group,
                              const Picker& pick, const Visitor& visit) {
  ARROW_ASSIGN_OR_RAISE(ParquetInput input, ParquetInput::Open(storage_, file.path));
  const auto is_wanted = [&](int64_t id) {
    return std::ranges::contains(columns_, id, &Column::id);
  };
  std::vector<int> indexes;
  Columns stored;
  const Columns all = IdsOf(input.fields(), file.mapping.empty() ? nullptr : &file.mapping);
  for (int index = 0; index < std::ssize(all); ++index) {
    if (all[index].id != 0 && !is_wanted(all[index].id)) continue;
    indexes.push_back(index);
    stored.push_back(all[index]);
  }
  const bool counts_ids =
      is_wanted(kRowIdColumn.id) && !std::ranges::contains(stored, kRowIdColumn.id, &Column::id);
  if (counts_ids) stored.push_back(kRowIdColumn);
  Columns in_path;
  for (const MappedField& field : file.mapping) {
    if (!field.is_partition || !is_wanted(field.column_id)) continue;
    in_path.push_back(*std::ranges::find(columns_, field.column_id, &Column::id));
    in_path.back().initial_default = HiveValue(file.path, field.name);
  }
  stored.append_range(in_path);

  int64_t position = 0;
  int64_t first = 0;
  const auto pick_next = [&](int32_t length) {
    first = std::exchange(position, position + length);
    return pick(first, length);
  };
  const auto take = [&](arrow::ArrayVector fields,
                        std::span<const int32_t> picked) -> arrow::Result<bool> {
    if (counts_ids) {
      ARROW_ASSIGN_OR_RAISE(fields.emplace_back(), RowIds(file.first_row_id + first, picked));
    }
    for (const Column& column : in_path) {
      ARROW_ASSIGN_OR_RAISE(fields.emplace_back(), InitialValues(column, std::ssize(picked)));
    }
    ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, ProjectRows(fields, std::ssize(picked), stored));
    return visit(rows);
  };
  const std::vector<int64_t> group_rows = input.group_rows();
  for (int group = 0; group < std::ssize(group_rows); ++group) {
    if (!wants_group(position, group_rows[group])) {
      position += group_rows[group];
      continue;
    }
    ARROW_ASSIGN_OR_RAISE(const bool more, input.Read(group, indexes, pick_next, take));
    if (!more) break;
  }
  return arrow::Status::OK();
}

arrow::Status RowReader::Read(const DataFile& file, const Visitor& visit) {
  ARROW_ASSIGN_OR_RAISE(const Deletions deletions, ReadDeletions(storage_, file));
  return Read(file, deletions, visit);
}

arrow::Status RowReader::Read(const DataFile& file, const Deletions& deletions,
                              const Visitor& visit) {
  auto next = deletions.begin();
  const auto pick = [&](int64_t first, int32_t length) {
    // Deleted rows are scattered, so neither loop may branch on them.
    std::vector<int32_t> live(length, 1);
    for (; next != deletions.end() && next->position < first + length; ++next) {
      live[next->position - first] = 0;
    }
    int32_t count = 0;
    for (int32_t row = 0; row < length; ++row) {
      const int32_t is_live = live[row];
      live[count] = row;
      count += is_live;
    }
    live.resize(count);
    return live;
  };
  return Scan(file, [](int64_t, int64_t) { return true; }, pick, visit);
}

arrow::Status RowReader::ReadAt(const DataFile& file, std::span<const uint32_t> positions,
                                const Visitor& visit) {
  auto next = positions.begin();
  const auto has_some = [&](int64_t first, int64_t length) {
    return next != positions.end() && *next < first + length;
  };
  const auto pick = [&](int64_t first, int32_t length) {
    std::vector<int32_t> rows;
    while (has_some(first, length)) rows.push_back(static_cast<int32_t>(*next++ - first));
    return rows;
  };
  return Scan(file, has_some, pick, visit);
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
