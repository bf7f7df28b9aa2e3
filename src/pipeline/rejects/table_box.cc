// Dead letters in a lake's table. A letter is settled by deleting its row, in the commit that has
// its results, so the table itself is the replay's progress.

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include <arrow/array/array_nested.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/conform.h"
#include "lake/catalog.h"
#include "lake/live_rows.h"
#include "lake/reject_rows.h"
#include "lake/stage_store.h"
#include "pipeline/rejects/letter_box.h"
#include "tailrace/base/status.h"
#include "tailrace/runtime/lake_committer.h"

namespace tailrace::rejects {
namespace {

/// Rows of the table, whose columns are those of `RejectRows` in its order.
class LetterRows {
 public:
  explicit LetterRows(arrow::ArrayVector columns) : columns_(std::move(columns)) {}

  std::string_view pipeline(int64_t row) const { return Bytes(*columns_[0], row).value_or(""); }

  Letter operator[](int64_t row) const {
    const auto copy = [&](int column) {
      return std::optional<std::string>(Bytes(*columns_[column], row));
    };
    Letter letter;
    letter.node = copy(1).value_or("");
    letter.origin = {copy(2).value_or(""), As<arrow::Int32Array>(3)[row].value_or(kAnyPartition)};
    letter.offset = As<arrow::Int64Array>(4)[row].value_or(kNoOffset);
    letter.timestamp_ms = As<arrow::TimestampArray>(5)[row].value_or(kNoTimestamp * 1000) / 1000;
    letter.key = copy(6);
    letter.value = copy(7);
    letter.headers = Headers(row);
    letter.reason = copy(9).value_or("");
    letter.detail = copy(10).value_or("");
    return letter;
  }

 private:
  template <typename Array>
  const Array& As(int column) const {
    return static_cast<const Array&>(*columns_[column]);
  }

  static std::optional<std::string_view> Bytes(const arrow::Array& column, int64_t row) {
    return static_cast<const arrow::BinaryArray&>(column)[row];
  }

  std::string Headers(int64_t row) const {
    const auto& lists = As<arrow::ListArray>(8);
    const auto& entries = static_cast<const arrow::StructArray&>(*lists.values());
    std::vector<Header> headers;
    for (int64_t at = lists.value_offset(row);
         lists.IsValid(row) && at < lists.value_offset(row + 1); ++at) {
      headers.emplace_back(Bytes(*entries.field(0), at).value_or(""), Bytes(*entries.field(1), at));
    }
    return EncodeHeaders(headers);
  }

  arrow::ArrayVector columns_;
};

class TableBox final : public LetterBox {
 public:
  TableBox(const StoredPipeline& pipeline, const StoredStage& stage)
      : name_(pipeline.spec.name),
        commit_rows_(pipeline.spec.commit_rows.value_or(INT64_MAX)),
        stage_(stage),
        catalog_(std::dynamic_pointer_cast<lake::Catalog>(pipeline.lake)) {}

  arrow::Status ForEach(const Visitor& visit) override {
    ARROW_ASSIGN_OR_RAISE(const auto model, lake::RejectRows(name_, {}));
    ARROW_ASSIGN_OR_RAISE(const Listing listing, List(*model->schema()));
    bool wants_more = true;
    int64_t snapshot = -1;
    const auto take = [&](const lake::BatchPtr& batch) -> arrow::Result<bool> {
      arrow::ArrayVector columns = batch->columns();
      for (int index = 0; index < std::ssize(columns); ++index) {
        const auto& field = model->schema()->field(index);
        if (columns[index]->type()->Equals(field->type())) continue;
        ARROW_RETURN_NOT_OK(At("column " + Quoted(field->name()),
                               Conform(columns[index], field->type()).Value(&columns[index])));
      }
      const LetterRows rows(std::move(columns));
      for (int64_t row = 0; wants_more && row < batch->num_rows(); ++row) {
        if (rows.pipeline(row) != name_) continue;
        Letter letter = rows[row];
        letter.place = snapshot;
        wants_more = visit(std::move(letter));
      }
      return wants_more;
    };
    if (listing.columns.empty()) return arrow::Status::OK();
    lake::RowReader reader(catalog_->storage(), listing.columns);
    for (const lake::InlinedRows& inlined : listing.live.inlined) {
      if (wants_more) ARROW_RETURN_NOT_OK(At(place(), reader.Read(inlined, take)));
    }
    for (const lake::DataFile& file : listing.live.files) {
      snapshot = listing.snapshots.contains(file.id) ? listing.snapshots.at(file.id) : -1;
      if (wants_more) ARROW_RETURN_NOT_OK(At(place(), reader.Read(file, take)));
    }
    return arrow::Status::OK();
  }

  arrow::Status Open(bool alone) override {
    if (!committer_) {
      LakeCommitterOptions options{name_, alone ? stage_.name : "replay", stage_.rejects_to};
      options.commit_rows = commit_rows_;
      ARROW_ASSIGN_OR_RAISE(committer_, MakeLakeCommitter(catalog_, std::move(options)));
    }
    ARROW_RETURN_NOT_OK(committer_->Rewind());
    settled_.clear();
    successors_.clear();
    others_.clear();
    checked_.clear();
    after_.reset();
    has_more_ = true;
    // Every commit checks these claims: on the stage's own partitions, or on a stand-in.
    alone_ = alone;
    const Positions wanted = alone ? stage_.positions.value_or(Positions()) : Lock();
    if (!alone) ARROW_RETURN_NOT_OK(committer_->Reset(wanted));
    ARROW_ASSIGN_OR_RAISE(const Positions claimed, committer_->Claim(wanted));
    return claimed == wanted ? arrow::Status::OK() : Stale("the pipeline has just committed");
  }

  Committer& committer() override { return *committer_; }

  arrow::Result<std::vector<Letter>> NextRound() override {
    std::vector<Letter> round;
    if (!std::exchange(has_more_, false)) return round;
    std::map<Identity, Letter> least;
    std::optional<Identity> beyond;
    int64_t bytes = 0;
    int64_t untraced = 0;
    ARROW_RETURN_NOT_OK(ForEach([&](Letter letter) {
      Identity identity{letter.origin, letter.offset, letter.timestamp_ms, letter.node,
                        letter.offset < 0 ? ++untraced : 0};
      if ((after_ && identity <= *after_) || (beyond && identity >= *beyond)) return true;
      const auto [slot, is_new] = least.try_emplace(std::move(identity));
      // A record that was read again and refused again has a barred letter beside its new one.
      if (!is_new && WhyBarred(slot->second).empty()) return true;
      bytes += letter.bytes() - (is_new ? 0 : slot->second.bytes());
      slot->second = std::move(letter);
      while (bytes > kRoundBytes && least.size() > 1) {
        const auto last = least.extract(std::prev(least.end()));
        bytes -= last.mapped().bytes();
        beyond = last.key();
      }
      return true;
    }));
    has_more_ = beyond.has_value();
    if (!least.empty()) after_ = least.rbegin()->first;
    round.reserve(least.size());
    for (auto& [identity, letter] : least) round.push_back(std::move(letter));
    return round;
  }

  void Keep(const Letter& /*letter*/) override {}

  void Replace(const Letter& letter, std::vector<Letter> successors) override {
    Letter& row = settled_.emplace_back();
    static_cast<DeadLetter&>(row) = {letter.node, letter.origin, letter.offset,
                                     letter.timestamp_ms};
    std::ranges::move(successors, std::back_inserter(successors_));
  }

  arrow::Result<std::unique_ptr<Commit>> Seal(const Positions& positions) override {
    if (settled_.empty()) return nullptr;
    ARROW_RETURN_NOT_OK(Change(std::exchange(settled_, {}), /*deletes=*/true));
    ARROW_RETURN_NOT_OK(Change(std::exchange(successors_, {}), /*deletes=*/false));
    return committer_->Seal(alone_ ? positions : Lock());
  }

  arrow::Status CheckSameTable(const std::string& table) override {
    if (!checked_.insert(table).second) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(lake::Transaction transaction, catalog_->Read());
    ARROW_ASSIGN_OR_RAISE(const auto found,
                          lake::FindTable(transaction, catalog_->data_path(), table));
    return At("table " + Quoted(table),
              lake::StageStore(name_, stage_.name).CheckSameTable(transaction, table, found));
  }

  arrow::Result<bool> ChangedByOthers(const std::string& table, const Letter& letter) override {
    if (!others_.contains(table)) {
      ARROW_ASSIGN_OR_RAISE(const Moment last, LastChangeByOthers(table));
      others_[table] = last;
    }
    const Moment& last = others_.at(table);
    if (last.snapshot < 0) return false;
    return letter.place >= 0 ? last.snapshot > letter.place : last.time_ms >= letter.timestamp_ms;
  }

 private:
  /// The last part tells apart the letters that have no offset.
  using Identity = std::tuple<TopicPartition, int64_t, int64_t, std::string, int64_t>;

  struct Listing {
    /// None if the table has never held a letter.
    lake::Columns columns;
    lake::LiveRows live;
    /// By file, for those that are as their commit wrote them.
    std::map<int64_t, int64_t> snapshots;
  };

  struct Moment {
    int64_t snapshot = -1;
    int64_t time_ms = 0;
  };

  std::string place() const { return "table " + Quoted(stage_.rejects_to); }
  Positions Lock() const { return {{{stage_.rejects_to, 0}, {}}}; }

  arrow::Result<Listing> List(const arrow::Schema& schema) const {
    Listing listing;
    if (!catalog_) return listing;
    ARROW_ASSIGN_OR_RAISE(lake::Transaction transaction, catalog_->Read());
    ARROW_ASSIGN_OR_RAISE(const auto table,
                          lake::FindTable(transaction, catalog_->data_path(), stage_.rejects_to));
    for (const std::string& name : schema.field_names()) {
      const lake::Column* column = table ? lake::FindColumn(table->columns, name) : nullptr;
      if (!column) return Listing();
      listing.columns.push_back(*column);
    }
    ARROW_ASSIGN_OR_RAISE(listing.live, lake::ListLiveRows(transaction, *table));
    ARROW_ASSIGN_OR_RAISE(
        const lake::SqlRows files,
        transaction.Query("SELECT data_file_id, begin_snapshot FROM ducklake_data_file WHERE "
                          "table_id = ? AND end_snapshot IS NULL AND row_id_start IS NOT NULL",
                          table->id));
    for (const lake::SqlRow& file : files) listing.snapshots[file[0].integer()] = file[1].integer();
    return listing;
  }

  arrow::Status Change(const std::vector<Letter>& letters, bool deletes) {
    const Keying keying{
        .columns = {"pipeline", "node", "topic", "partition", "offset", "timestamp"},
        .null_is_key = true};
    ARROW_ASSIGN_OR_RAISE(Sink * table, committer_->Table(stage_.rejects_to));
    for (const Rejects& rejects : ToRejects(letters)) {
      ARROW_ASSIGN_OR_RAISE(auto rows, lake::RejectRows(name_, rejects));
      ARROW_ASSIGN_OR_RAISE(const auto marks, arrow::MakeArrayFromScalar(
                                                  arrow::BooleanScalar(deletes), rows->num_rows()));
      ARROW_ASSIGN_OR_RAISE(
          rows, rows->AddColumn(rows->num_columns(), std::string(kDeleteColumn), marks));
      ARROW_ASSIGN_OR_RAISE(const Faults faults, table->Upsert(rows, keying));
      if (faults.empty()) continue;
      return ConfigFault(place() + " cannot hold a reject: " + faults.detail(*faults.begin()));
    }
    return arrow::Status::OK();
  }

  /// A snapshot that has been expired may have been anyone's.
  arrow::Result<Moment> LastChangeByOthers(const std::string& name) const {
    ARROW_ASSIGN_OR_RAISE(lake::Transaction transaction, catalog_->Read());
    ARROW_ASSIGN_OR_RAISE(const auto table,
                          lake::FindTable(transaction, catalog_->data_path(), name));
    if (!table) return Moment();
    std::string changes_rows = "false";
    for (const char* change :
         {"inserted_into_table", "deleted_from_table", "inlined_insert", "inlined_delete"}) {
      changes_rows +=
          fmt::format(" OR ',' || changes_made || ',' LIKE '%,{}:{},%'", change, table->id);
    }
    const std::string from_us = " from pipeline " + Quoted(name_);
    ARROW_ASSIGN_OR_RAISE(
        const lake::SqlRows changed,
        transaction.Query(
            "SELECT snapshot_id, snapshot_time FROM ducklake_snapshot JOIN "
            "ducklake_snapshot_changes USING (snapshot_id) WHERE (" +
                changes_rows +
                ") AND (coalesce(author, '') <> 'tailrace' OR (commit_message LIKE '% from "
                "pipeline %' AND commit_message NOT IN (?, ?))) ORDER BY snapshot_id DESC LIMIT 1",
            "Append" + from_us, "Upsert" + from_us));
    ARROW_ASSIGN_OR_RAISE(
        const lake::SqlRows expired,
        transaction.Query("SELECT snapshot_id - 1, snapshot_time FROM ducklake_snapshot s WHERE "
                          "NOT EXISTS (SELECT 1 FROM ducklake_snapshot p WHERE p.snapshot_id = "
                          "s.snapshot_id - 1) ORDER BY s.snapshot_id DESC LIMIT 1"));
    Moment last;
    for (const lake::SqlRows* found : {&changed, &expired}) {
      if (found->empty() || found->front()[0].integer() <= last.snapshot) continue;
      last = {found->front()[0].integer(),
              lake::ParseTime(found->front()[1]).value_or(INT64_MAX) / 1000};
    }
    return last;
  }

  const std::string name_;
  const int64_t commit_rows_;
  const StoredStage& stage_;
  /// Null if there is no lake yet.
  const std::shared_ptr<lake::Catalog> catalog_;
  std::unique_ptr<Committer> committer_;
  bool alone_ = false;
  std::optional<Identity> after_;
  bool has_more_ = false;
  /// With just what finds their rows.
  std::vector<Letter> settled_;
  std::vector<Letter> successors_;
  std::map<std::string, Moment> others_;
  std::set<std::string> checked_;
};

}  // namespace

std::unique_ptr<LetterBox> MakeTableBox(const StoredPipeline& pipeline, const StoredStage& stage) {
  return std::make_unique<TableBox>(pipeline, stage);
}

}  // namespace tailrace::rejects
