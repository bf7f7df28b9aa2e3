#include "topology/keyed_feed.h"

#include <algorithm>
#include <numeric>

#include <arrow/array/array_primitive.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/changes.h"
#include "codec/column_writer.h"
#include "codec/conform.h"
#include "ops/take.h"
#include "record/keys.h"
#include "record/upsert_marks.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/key_reader.h"
#include "tailrace/record/metadata.h"
#include "topology/bad_rows.h"
#include "topology/column_use.h"
#include "topology/graph.h"
#include "topology/run_nodes.h"
#include "topology/table_feed.h"

namespace tailrace {
namespace {

using ArrayPtr = std::shared_ptr<arrow::Array>;
using BatchPtr = std::shared_ptr<arrow::RecordBatch>;
using SchemaPtr = std::shared_ptr<arrow::Schema>;
using Op = Changes::Op;

constexpr int32_t kNone = -1;
constexpr std::string_view kNullKey =
    "the record has no key, so nothing says which row it changes. Have its producer send one";
constexpr std::string_view kNoKeyColumns =
    "the record's key is not an object whose fields are columns of the table. Check key_format, "
    "and keep the key's columns under their own names";
constexpr std::string_view kRekeyed =
    "a delete has only its record's key, and the table's key columns have differed from their "
    "record's key. Key the topic by those columns, or check key_format";
constexpr std::string_view kSharedTruncate =
    "several topics feed the table, and a truncate of one would delete the others' rows. Delete "
    "its rows with DuckDB, or give each topic a table";
constexpr std::string_view kNewRowLacksValue =
    "the event gives a row a new key, and leaves out a value that was unchanged. Set REPLICA "
    "IDENTITY FULL on the database's table, and update the row again";

template <typename IsSet>
arrow::Result<BatchPtr> WithMarks(const arrow::RecordBatch& rows, std::string name, IsSet is_set) {
  ColumnWriter marks(arrow::boolean());
  marks.Reserve(rows.num_rows());
  for (int64_t row = 0; row < rows.num_rows(); ++row) marks.SetBoolean(row, is_set(row));
  return rows.AddColumn(rows.num_columns(), std::move(name),
                        arrow::MakeArray(marks.Finish(rows.num_rows())));
}

}  // namespace

bool FollowsRecords(const Topology& topology, int node) {
  const auto* sink = RoleOf<TableSink>(topology.entries()[node]);
  if (!sink || sink->key_is_group || sink->ignores_tombstones) return false;
  if (!Behind<Stateful>(topology, node).empty()) return false;
  bool is_keyed = !sink->key.empty();
  for (const auto [index, source] : Behind<Source>(topology, node)) {
    if (source->exchange) return false;
    is_keyed |= source->decoder && source->decoder->reads_changes();
  }
  return is_keyed;
}

/// One job's way into the table.
class KeyedFeed::Delivery {
 public:
  Delivery(KeyedFeed& owner, Job& job, const Job::Feed& feed, bool rekeyed)
      : owner_(owner),
        job_(job),
        feed_(feed),
        changes_(feed.decoded.changes.get()),
        records_(static_cast<int32_t>(job.input.size())),
        rekeyed_from_(rekeyed ? 0 : records_),
        bad_(job.input) {}

  arrow::Result<bool> Run() {
    ARROW_RETURN_NOT_OK(GatherRows());
    FindDeletes();
    if (!rows_ && !deletes_some_ && !changes_) return rekeyed_from_ < records_;
    if (rows_) {
      owner_.columns_ = rows_->schema();
    } else if (owner_.keying_.columns.empty() || !owner_.columns_ ||
               !CheckKeying({owner_.keying_.columns}, *owner_.columns_).ok()) {
      ARROW_ASSIGN_OR_RAISE(owner_.columns_, owner_.waiter_.RetryFor([&] {
        return owner_.table_.Adopt(arrow::Schema({}));
      }));
    }
    if (owner_.keying_.columns.empty()) ARROW_RETURN_NOT_OK(NameKey());
    ARROW_RETURN_NOT_OK(ReadKeys());
    if (rows_) {
      ARROW_RETURN_NOT_OK(FindRekeying());
      ARROW_RETURN_NOT_OK(MarkKeptValues());
    }
    ARROW_RETURN_NOT_OK(WriteInOrder());
    AddRejects(owner_.topology_, {owner_.node_, &feed_}, bad_, job_);
    return rekeyed_from_ < records_;
  }

 private:
  /// A row of `rows_`, or else a delete.
  struct Step {
    int32_t record;
    int32_t row;
  };

  Op OpOf(int32_t record) const { return changes_ ? changes_->of_record[record].op : Op::kNothing; }

  arrow::Status GatherRows() {
    arrow::RecordBatchVector batches;
    for (const Job::TableRows& output : job_.tables) {
      if (output.node != owner_.node_) continue;
      batches.push_back(output.rows);
      if (!output.traced) {
        record_of_row_.append_range(feed_.decoded.record_of_row);
        continue;
      }
      const auto offsets = std::dynamic_pointer_cast<arrow::Int64Array>(
          output.traced->GetColumnByName(std::string(kOffsetColumn)));
      for (int64_t row = 0; row < output.rows->num_rows(); ++row) {
        const auto record = job_.input.Find(offsets ? (*offsets)[row].value_or(-1) : -1);
        if (!record) {
          return ConfigFault(
              "a keyed table takes rows in the order of their records, but some have lost their "
              "__offset. Keep the metadata columns in every operator");
        }
        record_of_row_.push_back(static_cast<int32_t>(*record));
      }
    }
    if (batches.size() > 1) return arrow::ConcatenateRecordBatches(batches).Value(&rows_);
    if (!batches.empty()) rows_ = batches[0];
    return arrow::Status::OK();
  }

  void FindDeletes() {
    deletes_.resize(records_);
    withheld_.resize(records_);
    const arrow::BinaryArray& values = *job_.input.columns().values;
    if (!changes_ && values.null_count() == 0) return;
    for (int32_t record = 0; record < records_; ++record) {
      deletes_[record] =
          values.IsNull(record) || OpOf(record) == Op::kDelete || Changes::SetsRow(OpOf(record));
    }
    // What is left of the changes that set a row are those that a filter dropped.
    for (const int32_t record : record_of_row_) deletes_[record] = false;
    for (const Job::NodeRejects& found : job_.rejects) {
      if (!owner_.ancestors_[found.node]) continue;
      for (const auto& fault : found.rejects.faults) {
        if (const auto record = job_.input.Find(found.rejects.input[fault.index].offset)) {
          deletes_[*record] = false;
        }
      }
    }
    deletes_some_ = std::ranges::contains(deletes_, true);
  }

  /// Takes the key's columns from the first record whose key names some of the table's.
  arrow::Status NameKey() {
    for (int32_t record = 0; record < records_; ++record) {
      if (!job_.input[record].key) continue;
      ARROW_ASSIGN_OR_RAISE(auto names, owner_.waiter_.RetryFor([&] {
        return owner_.key_reader_->ColumnsOf(job_.input.Slice(record, 1));
      }));
      if (!names.empty() && CheckKeying({names}, *owner_.columns_).ok()) {
        owner_.keying_.columns = std::move(names);
        break;
      }
    }
    return arrow::Status::OK();
  }

  arrow::Status ReadKeys() {
    key_of_record_.assign(records_, kNone);
    arrow::FieldVector fields;
    for (const std::string& name : owner_.keying_.columns) {
      const int index = FindField(*owner_.columns_, name);
      if (index < 0) return arrow::Status::OK();
      fields.push_back(owner_.columns_->field(index));
    }
    if (fields.empty() || (rekeyed_from_ == 0 && !changes_)) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(keys_, owner_.waiter_.RetryFor(
                                     [&] { return owner_.key_reader_->Read(job_.input, fields); }));
    for (int32_t row = 0; row < std::ssize(keys_.record_of_row); ++row) {
      key_of_record_[keys_.record_of_row[row]] = row;
    }
    return arrow::Status::OK();
  }

  /// Whether rows, too, are nothing without their record's key.
  bool needs_record_keys() const { return owner_.sink_.key.empty(); }

  arrow::Status FindRekeying() {
    if (rekeyed_from_ == 0 || !keys_.rows) return arrow::Status::OK();
    arrow::ArrayVector columns;
    for (const std::string& name : owner_.keying_.columns) {
      columns.push_back(rows_->column(FindField(*rows_->schema(), name)));
    }
    ARROW_ASSIGN_OR_RAISE(const auto of_rows, EncodedKeys::Encode(columns, rows_->num_rows()));
    ARROW_ASSIGN_OR_RAISE(const auto of_records,
                          EncodedKeys::Encode(keys_.rows->columns(), keys_.rows->num_rows()));
    for (int32_t row = 0; row < std::ssize(record_of_row_); ++row) {
      const int32_t key = key_of_record_[record_of_row_[row]];
      const bool is_rejected = of_rows.has_null(row) || (key == kNone && needs_record_keys());
      if (!is_rejected && (key == kNone || of_records[key] != of_rows[row])) {
        rekeyed_from_ = std::min(rekeyed_from_, record_of_row_[row]);
      }
    }
    return arrow::Status::OK();
  }

  /// Carries what the decoder knows of absent and unchanged values over to the sink's columns.
  arrow::Status MarkKeptValues() {
    const TableSink& sink = owner_.sink_;
    const bool is_direct = owner_.topology_.entries()[owner_.node_].parents[0] == owner_.source_;
    const bool has_unchanged = changes_ && !changes_->unchanged.empty();
    const bool has_absent = !is_direct && sink.on_absent == OnAbsent::kKeep;
    if (!has_unchanged && !has_absent) return arrow::Status::OK();
    const SchemaPtr schema = rows_->schema();
    ARROW_ASSIGN_OR_RAISE(const auto origins, owner_.OriginsOf(feed_.schema, *schema));
    const std::vector<int32_t>& decoded = feed_.decoded.record_of_row;
    for (int column = 0; column < schema->num_fields(); ++column) {
      const std::string& name = schema->field(column)->name();
      const ArrayPtr absent =
          feed_.decoded.rows->GetColumnByName(std::string(kAbsentPrefix) + origins[column]);
      if (has_absent && absent) {
        const auto was_absent = [&](int64_t row) {
          return IsMarked(absent.get(),
                          std::ranges::lower_bound(decoded, record_of_row_[row]) - decoded.begin());
        };
        ARROW_ASSIGN_OR_RAISE(rows_,
                              WithMarks(*rows_, std::string(kAbsentPrefix) + name, was_absent));
      }
      if (!has_unchanged || !changes_->unchanged.contains(origins[column])) continue;
      const std::vector<int32_t>& unchanged = changes_->unchanged.at(origins[column]);
      const auto is_unchanged = [&](int64_t row) {
        return std::ranges::binary_search(unchanged, record_of_row_[row]);
      };
      for (const int32_t record : unchanged) {
        if (OpOf(record) == Op::kInsert) Withhold(record, kNewRowLacksValue);
      }
      ARROW_ASSIGN_OR_RAISE(rows_,
                            WithMarks(*rows_, std::string(kUnchangedPrefix) + name, is_unchanged));
    }
    return arrow::Status::OK();
  }

  /// Rejects the records whose placeholder an operator may have taken for a value.
  void WithholdMisread() {
    if (!changes_ || owner_.topology_.entries()[owner_.node_].parents[0] == owner_.source_) {
      return;
    }
    const ColumnUse* use = owner_.sink_.column_use.get();
    for (const auto& [column, records] : changes_->unchanged) {
      if (use && !use->reads_all && !use->read.contains(Lower(column))) continue;
      const std::string detail = fmt::format(
          "the event leaves out the unchanged value of {}, which a view needs. Set REPLICA "
          "IDENTITY FULL on the database's table, or only pass that column on",
          Quoted(column));
      for (const int32_t record : records) Withhold(record, detail);
    }
  }

  void Withhold(int32_t record, std::string_view detail) {
    withheld_[record] = true;
    bad_.AddRecord(record, Reason::kMissingValue, detail);
  }

  void RejectKey(int32_t record) {
    const auto fault = std::ranges::lower_bound(keys_.faults, record, {}, &Faults::Fault::index);
    if (!job_.input[record].key) {
      bad_.AddRecord(record, Reason::kMissingValue, kNullKey);
    } else if (fault != keys_.faults.end() && fault->index == record) {
      bad_.AddRecord(record, fault->reason, keys_.faults.detail(*fault));
    } else {
      bad_.AddRecord(record, Reason::kMismatch, kNoKeyColumns);
    }
  }

  void AddDelete(int32_t record, std::vector<Step>& steps) {
    const bool has_key = job_.input[record].key.has_value();
    if (has_key && record >= rekeyed_from_) {
      bad_.AddRecord(record, Reason::kUnencodable, kRekeyed);
    } else if (key_of_record_[record] != kNone) {
      steps.emplace_back(record, kNone);
      job_.deleting_records.push_back(record);
    } else if (!has_key || keys_.rows ||
               (needs_record_keys() && owner_.columns_->num_fields() > 0)) {
      RejectKey(record);
    }  // Otherwise there is no table with such columns yet, and so no row to delete.
  }

  arrow::Status WriteInOrder() {
    std::vector<int32_t> order(record_of_row_.size());
    std::ranges::iota(order, 0);
    if (!std::ranges::is_sorted(record_of_row_)) {
      std::ranges::stable_sort(order, {}, [&](int32_t row) { return record_of_row_[row]; });
    }
    WithholdMisread();
    std::vector<Step> steps;
    steps.reserve(records_);
    auto next = order.begin();
    for (int32_t record = 0; record < records_; ++record) {
      for (; next != order.end() && record_of_row_[*next] == record; ++next) {
        if (needs_record_keys() && key_of_record_[record] == kNone) {
          RejectKey(record);
        } else if (!withheld_[record]) {
          steps.emplace_back(record, *next);
        }
      }
      if (deletes_[record] && !withheld_[record]) AddDelete(record, steps);
      if (OpOf(record) != Op::kTruncate) continue;
      if (owner_.shares_table_) {
        bad_.AddRecord(record, Reason::kUnencodable, kSharedTruncate);
        continue;
      }
      ARROW_RETURN_NOT_OK(Write(std::exchange(steps, {})));
      job_.deleting_records.push_back(record);
      ARROW_RETURN_NOT_OK(owner_.table_.Truncate(changes_->of_record[record].sequence));
    }
    return Write(steps);
  }

  /// A row for each step. That of a delete has only its key.
  arrow::Result<BatchPtr> RowsOf(const std::vector<Step>& steps) const {
    const auto rows = static_cast<int32_t>(record_of_row_.size());
    std::vector<int32_t> picks;
    picks.reserve(steps.size());
    for (const Step& step : steps) picks.push_back(step.row == kNone ? rows : step.row);
    const bool has_deletes = std::ranges::contains(picks, rows);
    if (!has_deletes && IsEveryRow(picks, rows)) return rows_;
    std::vector<int32_t> key_picks = picks;
    for (size_t index = 0; index < steps.size(); ++index) {
      if (steps[index].row == kNone) key_picks[index] += key_of_record_[steps[index].record];
    }
    const std::vector<std::string>& key = owner_.keying_.columns;
    arrow::FieldVector fields;
    arrow::ArrayDataVector columns;
    const arrow::Schema& schema = *(rows_ ? rows_->schema() : owner_.columns_);
    for (int index = 0; index < schema.num_fields(); ++index) {
      const auto& field = schema.field(index);
      const auto part = std::ranges::find(key, Lower(field->name()), Lower);
      const bool is_key = part != key.end();
      if (!rows_ && !is_key) continue;
      ArrayPtr values = rows_ ? rows_->column(index) : nullptr;
      if (has_deletes) {
        const auto type = PlainType(field->type());
        ARROW_ASSIGN_OR_RAISE(const ArrayPtr added, is_key ? keys_.rows->column(part - key.begin())
                                                           : arrow::MakeArrayOfNull(type, 1));
        if (values && !values->type()->Equals(type)) {
          ARROW_ASSIGN_OR_RAISE(values, Conform(values, type));
        }
        ARROW_ASSIGN_OR_RAISE(values, values ? arrow::Concatenate({values, added}) : added);
      }
      ARROW_ASSIGN_OR_RAISE(columns.emplace_back(),
                            TakeRows(values->data(), is_key ? key_picks : picks));
      fields.push_back(field->WithType(values->type()));
    }
    BatchPtr batch =
        arrow::RecordBatch::Make(arrow::schema(fields), std::ssize(steps), std::move(columns));
    if (!has_deletes) return batch;
    // An operator may have marked some rows itself.
    const int own = batch->schema()->GetFieldIndex(kDeleteColumn);
    const ArrayPtr marked = own < 0 ? nullptr : batch->column(own);
    return WithMarks(
        *(own < 0 ? batch : batch->RemoveColumn(own).ValueOrDie()), std::string(kDeleteColumn),
        [&](int64_t index) { return steps[index].row == kNone || IsMarked(marked.get(), index); });
  }

  arrow::Status Write(const std::vector<Step>& steps) {
    if (steps.empty()) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(BatchPtr batch, RowsOf(steps));
    if (changes_) {
      std::optional<LatestChange> latest;
      ColumnWriter sequences(arrow::int64());
      sequences.Reserve(std::ssize(steps));
      for (int64_t index = 0; index < std::ssize(steps); ++index) {
        const auto& [op, sequence, time_ms] = changes_->of_record[steps[index].record];
        if (!sequence) continue;
        sequences.Set(index, *sequence);
        if (time_ms && (!latest || *time_ms > latest->time_ms)) latest = {*sequence, *time_ms};
      }
      if (latest) batch = WithLatestChange(*batch, *latest);
      ARROW_ASSIGN_OR_RAISE(
          batch, batch->AddColumn(batch->num_columns(), std::string(kSequenceColumn),
                                  arrow::MakeArray(sequences.Finish(std::ssize(steps)))));
    }
    ARROW_ASSIGN_OR_RAISE(const Faults faults, owner_.table_.Upsert(batch, owner_.keying_));
    job_.tally.rows_out += std::ssize(steps) - std::ranges::count(steps, kNone, &Step::row);
    for (const auto& fault : faults) {
      bad_.AddRecord(steps[fault.index].record, fault.reason, faults.detail(fault));
      if (steps[fault.index].row != kNone) --job_.tally.rows_out;
    }
    return arrow::Status::OK();
  }

  KeyedFeed& owner_;
  Job& job_;
  const Job::Feed& feed_;
  const Changes* const changes_;
  const int32_t records_;
  /// The first record whose row has another key than its own.
  int32_t rekeyed_from_;
  BadRows bad_;

  BatchPtr rows_;  // Null if there are none.
  std::vector<int32_t> record_of_row_;
  std::vector<bool> deletes_;  // By record.
  std::vector<bool> withheld_;
  bool deletes_some_ = false;
  /// Without rows if the key's columns are not known.
  Decoded keys_;
  std::vector<int32_t> key_of_record_;
};

KeyedFeed::KeyedFeed(const Topology& topology, int source, int node, Sink& table, Waiter& waiter)
    : topology_(topology),
      source_(source),
      node_(node),
      sink_(*RoleOf<TableSink>(topology.entries()[node])),
      table_(table),
      waiter_(waiter),
      ancestors_(AncestorsOf(topology, node)),
      key_reader_(RoleOf<Source>(topology.entries()[source])->key_reader),
      keying_(KeyingOf(sink_)) {
  if (!key_reader_) key_reader_ = MakeKeyReader();
}

arrow::Result<bool> KeyedFeed::Deliver(Job& job, bool rekeyed) {
  const Job::Feed& feed = *std::ranges::find(job.feeds, source_, &Job::Feed::source);
  return Delivery(*this, job, feed, rekeyed).Run();
}

arrow::Result<std::vector<std::string>> KeyedFeed::OriginsOf(const SchemaPtr& decoded,
                                                             const arrow::Schema& output) const {
  // Of a merge's parents, the first that the source feeds speaks for all.
  std::vector<const Operator*> operators;
  for (int node = node_; node != source_;) {
    const Topology::Entry& entry = topology_.entries()[node];
    if (const auto* op = RoleOf<std::shared_ptr<Operator>>(entry)) operators.push_back(op->get());
    node = *std::ranges::find_if(entry.parents, [&](int parent) {
      return parent >= source_ && AncestorsOf(topology_, parent)[source_];
    });
  }
  std::vector<SchemaPtr> inputs(operators.size());
  SchemaPtr schema = WithMetadata(*decoded);
  for (size_t step = operators.size(); step-- > 0 && schema;) {
    inputs[step] = schema;
    ARROW_ASSIGN_OR_RAISE(schema, operators[step]->OutputSchema(inputs[step]));
  }
  std::vector<std::string> origins = output.field_names();
  for (size_t step = 0; step < operators.size(); ++step) {
    for (std::string& name : origins) {
      name = inputs[step] && !name.empty() ? operators[step]->CopiedFrom(inputs[step], name) : "";
    }
  }
  return origins;
}

}  // namespace tailrace
