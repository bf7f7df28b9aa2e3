#include "topology/table_feed.h"

#include <algorithm>
#include <map>

#include <arrow/array/array_base.h>
#include <arrow/extension/json.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/conform.h"
#include "record/types.h"
#include "record/upsert_marks.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/record/metadata.h"
#include "topology/graph.h"

namespace tailrace {
namespace {

using SchemaPtr = std::shared_ptr<arrow::Schema>;
using FieldPtr = std::shared_ptr<arrow::Field>;

class FieldsByName {
 public:
  explicit FieldsByName(const arrow::Schema& schema) {
    for (const FieldPtr& field : schema.fields()) fields_[Lower(field->name())] = field;
  }

  /// The field of the same name, in any letter case, or null.
  FieldPtr Like(const arrow::Field& field) const {
    const auto found = fields_.find(Lower(field.name()));
    return found == fields_.end() ? nullptr : found->second;
  }

 private:
  std::map<std::string, FieldPtr> fields_;
};

bool StoresAsJson(const TableSink& sink, const arrow::Field& field) {
  return sink.nested_as_json && arrow::is_nested(field.type()->id());
}

/// The columns that the owner's table has after `proposed`, as a source would decode them.
arrow::Result<SchemaPtr> Propose(const SourceColumns::Owner& owner, const arrow::Schema& proposed,
                                 Waiter& waiter) {
  arrow::FieldVector stored = proposed.fields();
  for (FieldPtr& field : stored) {
    if (StoresAsJson(*owner.sink, *field)) field = field->WithType(arrow::extension::json());
  }
  if (owner.sink->metadata && !stored.empty()) stored.append_range(MetadataFields());
  ARROW_ASSIGN_OR_RAISE(const SchemaPtr answer,
                        waiter.RetryFor([&] { return owner.table->Adopt(arrow::Schema(stored)); }));

  const FieldsByName asked(proposed);
  arrow::FieldVector fields;
  for (const FieldPtr& field : answer->fields()) {
    if (IsMetadataColumn(field->name()) || field->name() == kSequenceColumn) continue;
    const FieldPtr ours = asked.Like(*field);
    if (!owner.sink->nested_as_json || !IsJson(*field->type())) {
      fields.push_back(field);
    } else if (ours) {  // Otherwise records must say which nested type this text is made from.
      fields.push_back(StoresAsJson(*owner.sink, *ours) ? ours : field);
    }
  }
  return arrow::schema(std::move(fields));
}

/// Records may yet add columns, but the rows that a table has must have the key.
arrow::Status CheckStoredKey(const SourceColumns::Owner& owner, const arrow::Schema& pinned,
                             Waiter& waiter) {
  ARROW_ASSIGN_OR_RAISE(const SchemaPtr stored,
                        waiter.RetryFor([&] { return owner.table->Adopt(arrow::Schema({})); }));
  Keying keying = KeyingOf(*owner.sink);
  if (FindField(pinned, keying.order_by) >= 0 || IsMetadataColumn(keying.order_by))
    keying.order_by.clear();
  arrow::Status fit = CheckKeying(keying, *stored);
  if (fit.ok()) return fit;
  ARROW_ASSIGN_OR_RAISE(const bool has_rows,
                        waiter.RetryFor([&] { return owner.table->HasRows(); }));
  return has_rows ? At("table " + Quoted(owner.name), fit) : arrow::Status::OK();
}

/// The first field of `wanted` that `have` holds with another type, as a message; or "".
std::string FindConflict(const arrow::Schema& wanted, const arrow::Schema& have) {
  const FieldsByName fields(have);
  for (const FieldPtr& field : wanted.fields()) {
    const FieldPtr other = fields.Like(*field);
    if (other && Lower(SqlTypeName(*other->type())) != Lower(SqlTypeName(*field->type()))) {
      return fmt::format("column {} is {} there, not {}", Quoted(field->name()),
                         SqlTypeName(*other->type()), SqlTypeName(*field->type()));
    }
  }
  return "";
}

}  // namespace

arrow::Result<std::shared_ptr<arrow::RecordBatch>> RowsForTable(
    const TableSink& sink, std::shared_ptr<arrow::RecordBatch> batch) {
  if (!sink.metadata &&
      std::ranges::any_of(batch->schema()->fields(), IsMetadataColumn, &arrow::Field::name)) {
    batch = WithoutMetadata(*batch);
  }
  batch = WithoutHidden(batch);
  for (int index = 0; index < batch->num_columns(); ++index) {
    const FieldPtr field = batch->schema()->field(index);
    if (!StoresAsJson(sink, *field)) continue;
    ARROW_ASSIGN_OR_RAISE(const auto text, ToJsonText(*batch->column(index)));
    ARROW_ASSIGN_OR_RAISE(batch, batch->SetColumn(index, field->WithType(text->type()), text));
  }
  return batch;
}

arrow::Status ForEachStorable(
    const TableSink& sink, const std::shared_ptr<arrow::RecordBatch>& batch, BadRows& bad,
    const std::function<arrow::Status(const std::shared_ptr<arrow::RecordBatch>&,
                                      const std::shared_ptr<arrow::RecordBatch>&)>& store) {
  const int64_t count = batch->num_rows();
  if (count == 0) return arrow::Status::OK();
  const auto rows = RowsForTable(sink, batch);
  if (rows.ok()) return store(*rows, batch);
  if (!rows.status().IsInvalid()) return rows.status();
  if (count == 1) {
    bad.AddRow(*batch, 0, Reason::kUnencodable, rows.status().message());
    return arrow::Status::OK();
  }
  ARROW_RETURN_NOT_OK(ForEachStorable(sink, batch->Slice(0, count / 2), bad, store));
  return ForEachStorable(sink, batch->Slice(count / 2), bad, store);
}

std::shared_ptr<arrow::RecordBatch> WithoutHidden(
    const std::shared_ptr<arrow::RecordBatch>& batch) {
  std::vector<int> shown;
  for (int index = 0; index < batch->num_columns(); ++index) {
    if (!IsHiddenColumn(batch->column_name(index))) shown.push_back(index);
  }
  if (std::ssize(shown) == batch->num_columns()) return batch;
  return batch->SelectColumns(shown).ValueOrDie();
}

arrow::Status RefuseChangeStreams(const Topology& topology, int node) {
  const std::vector<bool> ancestors = AncestorsOf(topology, node);
  for (int index = 0; index <= node; ++index) {
    const auto* source = RoleOf<Source>(topology.entries()[index]);
    if (!ancestors[index] || !source || !source->decoder || !source->decoder->reads_changes())
      continue;
    return ConfigFault(fmt::format(
        "{} is a Debezium stream, whose updates and deletes an aggregate or a join could not take "
        "back. Mirror it to a table, and query that",
        Describe(topology.entries()[index])));
  }
  return arrow::Status::OK();
}

Keying KeyingOf(const TableSink& sink) {
  Keying keying{
      {}, PayloadColumn(sink.order_by), sink.on_absent, sink.key_is_group, sink.insert_only};
  for (const std::string& name : sink.key) keying.columns.push_back(PayloadColumn(name));
  // Users may mean the record's own timestamp or offset.
  if (sink.metadata && IsMetadataColumn(sink.order_by)) keying.order_by = sink.order_by;
  return keying;
}

arrow::Result<Faults> WriteRows(const TableSink& sink, Sink& table,
                                const std::shared_ptr<arrow::RecordBatch>& rows) {
  const bool appends = sink.key.empty() && !sink.key_is_group;
  return appends ? table.Write(rows) : table.Upsert(rows, KeyingOf(sink));
}

arrow::Status PrepareTable(const TableSink& sink, Sink& table, const SchemaPtr& schema,
                           Waiter& waiter) {
  ARROW_ASSIGN_OR_RAISE(auto rows, EmptyBatch(schema));
  ARROW_ASSIGN_OR_RAISE(rows, RowsForTable(sink, rows));
  return waiter.Retry([&] { return WriteRows(sink, table, rows).status(); });
}

arrow::Result<SourceColumns> SourceColumns::Make(const Source& source, std::vector<Owner> owners,
                                                 Waiter& waiter, bool marks_absences) {
  SourceColumns columns;
  columns.marks_absences_ = marks_absences;
  columns.owners_ = std::move(owners);
  columns.schema_ = columns.pinned_ = source.decoder->columns();
  ARROW_RETURN_NOT_OK(source.decoder->grows() ? columns.StartGrowing(source, waiter)
                                              : columns.StartDeclared(waiter));
  return columns;
}

arrow::Status SourceColumns::StartDeclared(Waiter& waiter) {
  arrow::FieldVector fields = schema_->fields();
  for (const Owner& owner : owners_) {
    ARROW_RETURN_NOT_OK(PrepareTable(*owner.sink, *owner.table, WithMetadata(*schema_), waiter));
    ARROW_ASSIGN_OR_RAISE(const SchemaPtr stored, Propose(owner, *schema_, waiter));
    const FieldsByName columns(*stored);
    for (FieldPtr& field : fields) {
      const FieldPtr column = columns.Like(*field);
      if (column && !TagOf(*column, kHasDefaultTag).empty()) {
        field = WithTag(*field, kHasDefaultTag, "true");
      }
    }
  }
  SetColumns(std::move(fields), *schema_);
  return arrow::Status::OK();
}

arrow::Status SourceColumns::StartGrowing(const Source& source, Waiter& waiter) {
  for (const Owner& owner : owners_) {
    if (!owner.sink->key.empty()) ARROW_RETURN_NOT_OK(CheckStoredKey(owner, *pinned_, waiter));
  }
  if (source.sampled_columns) return Adopt(source.sampled_columns, waiter);
  // A new table waits for the first records, so that it is created whole.
  for (const Owner& owner : owners_) {
    ARROW_ASSIGN_OR_RAISE(const SchemaPtr stored, Propose(owner, arrow::Schema({}), waiter));
    if (stored->num_fields() > 0) return Adopt(pinned_, waiter);
  }
  return arrow::Status::OK();
}

bool SourceColumns::IsWidenedBy(const arrow::Schema& proposed) const {
  return !FindConflict(proposed, *schema_).empty();
}

arrow::Status SourceColumns::Adopt(SchemaPtr proposed, Waiter& waiter) {
  for (const Owner& owner : owners_) {
    ARROW_ASSIGN_OR_RAISE(proposed, Propose(owner, *proposed, waiter));
    if (const std::string conflict = FindConflict(*pinned_, *proposed); !conflict.empty()) {
      return ConfigFault(fmt::format(
          "table {} does not fit column_types: {}. Give the table's type, or write a new table",
          Quoted(owner.name), conflict));
    }
  }
  // Earlier tables take what later ones added.
  for (size_t index = 0; index + 1 < owners_.size(); ++index) {
    ARROW_ASSIGN_OR_RAISE(const SchemaPtr stored, Propose(owners_[index], *proposed, waiter));
    if (const std::string conflict = FindConflict(*proposed, *stored); !conflict.empty()) {
      return arrow::Status::Invalid(
          "table ", Quoted(owners_[index].name), " shares its source with others, but ", conflict,
          ". Declare the source's columns, or give each table a source of its own");
    }
  }
  const FieldsByName pinned(*pinned_);
  arrow::FieldVector fields = proposed->fields();
  for (FieldPtr& field : fields) {
    const FieldPtr pin = pinned.Like(*field);
    if (pin && !pin->nullable()) field = field->WithNullable(false);
  }
  SetColumns(std::move(fields), *proposed);
  return arrow::Status::OK();
}

void SourceColumns::SetColumns(arrow::FieldVector fields, const arrow::Schema& like) {
  for (FieldPtr& field : fields) {
    if (marks_absences_ && field->nullable()) field = WithTag(*field, kHasDefaultTag, "true");
  }
  schema_ = arrow::schema(std::move(fields), like.metadata());
}

}  // namespace tailrace
