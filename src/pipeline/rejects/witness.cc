#include "pipeline/rejects/witness.h"

#include <algorithm>

#include <arrow/record_batch.h>
#include <arrow/type_traits.h>

#include "base/text.h"
#include "codec/conform.h"
#include "pipeline/rejects/lane.h"
#include "record/keys.h"
#include "record/upsert_marks.h"
#include "topology/memory_table.h"

namespace tailrace::rejects {

class Witness::WatchedTable final : public MemoryTable {
 public:
  WatchedTable(const Witness& witness, std::string name)
      : witness_(witness), name_(std::move(name)) {}

  arrow::Result<Faults> Write(const std::shared_ptr<arrow::RecordBatch>& rows) override {
    return MemoryTable::Write(rows->Slice(0, 0));
  }

  arrow::Result<Faults> Upsert(const std::shared_ptr<arrow::RecordBatch>& rows,
                               const Keying& keying) override {
    SortedRows sorted = SortRows(*rows, keying);
    if (sorted.faults.size() == rows->num_rows()) return std::move(sorted.faults);
    std::vector<std::string> order_by;
    if (!keying.order_by.empty() && !sorted.upserts.empty()) order_by = {keying.order_by};
    const auto keys = Encode(*rows, keying.columns);
    const auto orders = Encode(*rows, order_by);
    if (const arrow::Status status = keys.status() & orders.status(); !status.ok()) {
      Faults faults;
      for (int64_t row = 0; row < rows->num_rows(); ++row) {
        faults.Add(row, Reason::kMismatch, "its key cannot be compared: " + status.message());
      }
      return faults;
    }
    int32_t row = 0;
    const std::function<KeyChange()> deletion = [] { return KeyChange{.deletes = true}; };
    const std::function<KeyChange()> upsert = [&] {
      KeyChange change = ColumnsSetBy(*rows, row, keying);
      change.order = (*orders)[row];
      return change;
    };
    for (const int32_t each : sorted.deletes) witness_.on_change(name_, (*keys)[each], deletion);
    for (const int32_t each : sorted.upserts) {
      row = each;
      witness_.on_change(name_, (*keys)[row], upsert);
    }
    return std::move(sorted.faults);
  }

  arrow::Status Truncate(std::optional<int64_t> sequence) override {
    witness_.on_truncate(name_, sequence);
    return arrow::Status::OK();
  }

 private:
  static KeyChange ColumnsSetBy(const arrow::RecordBatch& rows, int64_t row, const Keying& keying) {
    const bool keeps = keying.on_absent == OnAbsent::kKeep;
    KeyChange change{.is_whole = !keeps};
    for (const std::string& name : rows.schema()->field_names()) {
      if (name == kDeleteColumn || name.starts_with(kAbsentPrefix)) continue;
      const auto is_marked = [&](std::string_view prefix) {
        return IsMarked(rows.GetColumnByName(std::string(prefix) + name).get(), row);
      };
      if (is_marked(kUnchangedPrefix) || (keeps && is_marked(kAbsentPrefix))) {
        change.is_whole = false;
      } else {
        change.columns.push_back(Lower(name));
      }
    }
    return change;
  }

  /// Equal values have equal bytes only within one type, so a column keeps the first that it had.
  arrow::Result<EncodedKeys> Encode(const arrow::RecordBatch& rows,
                                    const std::vector<std::string>& names) {
    arrow::ArrayVector columns;
    for (const std::string& name : names) {
      auto& values = columns.emplace_back(rows.column(FindField(*rows.schema(), name)));
      const auto& type = types_.try_emplace(Lower(name), PlainType(values->type())).first->second;
      const bool are_integers =
          arrow::is_integer(type->id()) && arrow::is_integer(values->type_id());
      if (are_integers || type->Equals(PlainType(values->type()))) continue;
      ARROW_ASSIGN_OR_RAISE(values, Conform(values, type));
    }
    return EncodedKeys::Encode(columns, rows.num_rows());
  }

  const Witness& witness_;
  const std::string name_;
  std::map<std::string, std::shared_ptr<arrow::DataType>> types_;
};

Witness::Witness(Outputs* real) : real_(real) {}
Witness::~Witness() = default;

arrow::Result<Sink*> Witness::Table(const std::string& name) {
  const std::string folded = Lower(name);
  if (const auto known = tables_.find(folded); known != tables_.end()) return known->second.get();
  auto table = std::make_unique<WatchedTable>(*this, folded);
  if (real_ && name != Lane::kProbe) {
    ARROW_ASSIGN_OR_RAISE(Sink * real, real_->Table(name));
    ARROW_ASSIGN_OR_RAISE(const auto columns, real->Adopt(arrow::Schema({})));
    ARROW_RETURN_NOT_OK(table->Adopt(*columns));
  }
  return (tables_[folded] = std::move(table)).get();
}

arrow::Result<Faults> Witness::Send(const Records& records) {
  RecordView record;
  const std::function<KeyChange()> describe = [&] { return KeyChange{.deletes = !record.value}; };
  for (int64_t index = 0; index < records.size(); ++index) {
    record = records[index];
    if (record.key) on_change(records.origin().topic, *record.key, describe);
  }
  return Faults();
}

}  // namespace tailrace::rejects
