#include "topology/source_columns.h"

#include <map>

#include <arrow/extension/json.h>
#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "record/types.h"
#include "record/upsert_marks.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"
#include "topology/table_feed.h"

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
