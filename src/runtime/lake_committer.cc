#include "tailrace/runtime/lake_committer.h"

#include <map>
#include <set>
#include <vector>

#include <fmt/format.h>

#include "base/memory.h"
#include "base/text.h"
#include "lake/append.h"
#include "lake/catalog.h"
#include "lake/pending_rows.h"
#include "lake/reject_rows.h"
#include "lake/stage_store.h"
#include "lake/stored_type.h"
#include "lake/table_writer.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using lake::Transaction;
using KeyedCommits = std::vector<std::unique_ptr<lake::KeyedCommit>>;

constexpr int64_t kCommitEveryMs = 10'000;

/// What a committer and its commits share.
struct Stage {
  std::shared_ptr<lake::Catalog> catalog;
  lake::StageStore store;
  std::string rejects_table;
  decltype(LakeCommitterOptions::send_rejects) send_rejects;
  std::shared_ptr<OutputMetrics> written = std::make_shared<OutputMetrics>();

  /// People may drop the rejects once they have dealt with them, so that table is not tracked.
  bool Tracks(const std::string& table) const { return Lower(table) != Lower(rejects_table); }
};

struct Move {
  TopicPartition partition;
  lake::Hold from;
  Position to;
};

class LakeCommit final : public Commit {
 public:
  LakeCommit(Stage stage, std::vector<Move> moves, std::vector<lake::PendingFile> files,
             KeyedCommits keyed)
      : stage_(std::move(stage)),
        moves_(std::move(moves)),
        files_(std::move(files)),
        keyed_(std::move(keyed)) {}

  arrow::Status Publish() override {
    if (published_ || (moves_.empty() && files_.empty() && keyed_.empty()))
      return arrow::Status::OK();
    for (const lake::PendingFile& pending : files_) ARROW_RETURN_NOT_OK(pending.file->Finish());
    const auto turn = keyed_.empty() ? std::nullopt : std::optional(stage_.catalog->KeyedTurn());
    std::vector<lake::KeyedCommit*> keyed;
    for (const auto& table : keyed_) {
      ARROW_ASSIGN_OR_RAISE(const bool changes_rows, table->Prepare());
      if (changes_rows) keyed.push_back(table.get());
    }
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, stage_.catalog->Write());
    for (const auto& [partition, from, to] : moves_) {
      ARROW_RETURN_NOT_OK(stage_.store.Move(transaction, partition, from, to));
    }
    if (!files_.empty() || !keyed.empty()) ARROW_RETURN_NOT_OK(AddSnapshot(transaction, keyed));
    arrow::Status status = Transaction(std::move(transaction)).Commit();
    published_ = status.ok();
    if (published_) {
      CountFiles(files_);
      for (const lake::KeyedCommit* table : keyed) CountFiles(table->files());
    }
    if (published_ || FailureOf(status) == Failure::kStale) {
      for (const lake::PendingFile& pending : files_) pending.file->Keep();
      for (lake::KeyedCommit* table : keyed) table->Keep(/*committed=*/published_);
    }
    return status;
  }

 private:
  void CountFiles(const std::vector<lake::PendingFile>& files) {
    stage_.written->files_written += std::ssize(files);
    for (const lake::PendingFile& pending : files) {
      stage_.written->file_bytes_written += pending.file->summary().bytes;
    }
  }

  arrow::Status AddSnapshot(Transaction& transaction,
                            const std::vector<lake::KeyedCommit*>& keyed) {
    const int64_t now_us = stage_.catalog->clock().WallUs();
    ARROW_ASSIGN_OR_RAISE(auto snapshot, lake::Snapshot::Claim(transaction, now_us));
    ARROW_ASSIGN_OR_RAISE(const auto appended,
                          lake::AppendPending(*stage_.catalog, transaction, snapshot, files_));
    std::set<int64_t> remembered;
    for (const auto& [file_id, table] : appended) {
      if (!stage_.Tracks(table->name) || !remembered.insert(table->id).second) continue;
      ARROW_RETURN_NOT_OK(stage_.store.Remember(transaction, *table));
    }
    for (lake::KeyedCommit* table : keyed) {
      ARROW_RETURN_NOT_OK(table->Apply(transaction, snapshot));
      if (!stage_.Tracks(table->table().name)) continue;
      ARROW_RETURN_NOT_OK(stage_.store.Remember(transaction, table->table()));
    }
    const std::string what = keyed.empty() ? "Append" : "Upsert";
    return snapshot.Finish(transaction, what + " from pipeline " + Quoted(stage_.store.pipeline()));
  }

  const Stage stage_;
  const std::vector<Move> moves_;
  const std::vector<lake::PendingFile> files_;
  const KeyedCommits keyed_;
  bool published_ = false;
};

class LakeCommitter final : public Committer {
 public:
  LakeCommitter(Stage stage, ThreadPool* pool, int64_t commit_rows)
      : stage_(std::move(stage)),
        pool_(pool),
        commit_rows_(commit_rows),
        pending_(*stage_.catalog, pool) {}

  arrow::Result<Sink*> Table(const std::string& name) override {
    const std::string folded = Lower(name);
    if (const auto known = tables_.find(folded); known != tables_.end()) return &known->second;
    ARROW_RETURN_NOT_OK(At("table " + Quoted(name), lake::CheckName(name)));
    const auto check = [this, name](Transaction& transaction,
                                    const std::optional<lake::Table>& found) {
      return stage_.store.CheckSameTable(transaction, name, found);
    };
    return &tables_.try_emplace(folded, *stage_.catalog, pending_, backlog_, name, check)
                .first->second;
  }

  arrow::Result<Faults> Send(const Records& records) override {
    return ConfigFault(fmt::format(
        "a stage that commits to a lake cannot write to topic {}. Give that sink its own stage",
        Quoted(records.origin().topic)));
  }

  arrow::Status Reject(const Rejects& rejects) override {
    if (rejects.faults.empty()) return arrow::Status::OK();
    if (stage_.send_rejects) return stage_.send_rejects(rejects);
    ARROW_ASSIGN_OR_RAISE(const auto rows, lake::RejectRows(stage_.store.pipeline(), rejects));
    ARROW_ASSIGN_OR_RAISE(Sink * table, Table(stage_.rejects_table));
    ARROW_ASSIGN_OR_RAISE(const Faults faults, table->Write(rows));
    if (faults.empty()) return arrow::Status::OK();
    return ConfigFault(fmt::format("table {} cannot hold a reject: {}. Name another in rejects_to",
                                   Quoted(stage_.rejects_table), faults.detail(*faults.begin())));
  }

  arrow::Result<std::optional<Positions>> Stored() override {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, stage_.catalog->Read());
    return stage_.store.Read(transaction);
  }

  arrow::Status Begin(const Positions& start) override {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, stage_.catalog->Write());
    ARROW_ASSIGN_OR_RAISE(const auto stored, stage_.store.Read(transaction));
    if (stored) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(stage_.store.Reset(transaction, start));
    return transaction.CommitRepeatable();
  }

  arrow::Status Reset(const Positions& positions) override {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, stage_.catalog->Write());
    ARROW_RETURN_NOT_OK(stage_.store.Reset(transaction, positions));
    return transaction.CommitRepeatable();
  }

  arrow::Result<Positions> Claim(const Positions& beginnings) override {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, stage_.catalog->Write());
    ARROW_ASSIGN_OR_RAISE(const int64_t epoch, stage_.store.Claim(transaction, beginnings));
    ARROW_ASSIGN_OR_RAISE(auto stored, stage_.store.Read(transaction));
    ARROW_RETURN_NOT_OK(transaction.CommitRepeatable());
    std::erase_if(*stored, [&](const auto& entry) { return !beginnings.contains(entry.first); });
    for (const auto& [partition, position] : *stored) {
      holds_[partition] = {epoch, position.next_offset, position.state};
    }
    return *std::move(stored);
  }

  arrow::Result<std::unique_ptr<Commit>> Seal(const Positions& next) override {
    std::vector<Move> moves;
    for (const auto& [partition, position] : next) {
      const auto hold = holds_.find(partition);
      if (hold == holds_.end()) return Fenced(partition.ToString() + " has not been claimed");
      moves.push_back({partition, hold->second, position});
    }
    // If this commit is lost, the next one expects an offset that is not stored, and is stale.
    for (const Move& move : moves) {
      holds_[move.partition] = {move.from.epoch, move.to.next_offset, move.to.state};
    }
    // Batches are taken whole, so what one commit has too much counts towards the next.
    backlog_ = {.rows = backlog_.rows >= commit_rows_ ? backlog_.rows % commit_rows_ : 0};
    KeyedCommits keyed;
    for (auto& [name, table] : tables_) {
      if (auto changes = table.SealChanges(pool_)) keyed.push_back(std::move(changes));
    }
    return std::make_unique<LakeCommit>(stage_, std::move(moves), pending_.Seal(),
                                        std::move(keyed));
  }

  arrow::Result<Positions> Rewind() override {
    ARROW_ASSIGN_OR_RAISE(const auto stored, Stored());
    pending_.Clear();
    backlog_ = {};
    for (auto& [name, table] : tables_) table.Forget();
    Positions positions = stored.value_or(Positions());
    for (const auto& [partition, position] : positions) {
      const auto hold = holds_.find(partition);
      if (hold == holds_.end()) continue;
      hold->second = {hold->second.epoch, position.next_offset, position.state};
    }
    return positions;
  }

  bool wants_commit() const override {
    return pending_.wants_commit() || backlog_.change_bytes >= BytesFor(MemoryUse::kChanges) ||
           backlog_.rows >= commit_rows_;
  }
  int64_t buffered_bytes() const override {
    return pending_.memory_bytes() + backlog_.change_bytes;
  }
  OutputMetrics output_metrics() const override {
    OutputMetrics metrics = *stage_.written;
    for (const auto& [name, table] : tables_) metrics.index_bytes += table.index_bytes();
    return metrics;
  }
  bool writes_during_commit() const override { return true; }
  bool commits_group_offsets() const override { return false; }
  int64_t default_commit_every_ms() const override { return kCommitEveryMs; }

 private:
  const Stage stage_;
  ThreadPool* const pool_;
  const int64_t commit_rows_;
  lake::PendingRows pending_;
  lake::Backlog backlog_;
  /// By name in lower case.
  std::map<std::string, lake::TableWriter> tables_;
  std::map<TopicPartition, lake::Hold> holds_;
};

}  // namespace

arrow::Result<std::unique_ptr<Committer>> MakeLakeCommitter(std::shared_ptr<Lake> lake,
                                                            LakeCommitterOptions options) {
  auto catalog = std::dynamic_pointer_cast<lake::Catalog>(std::move(lake));
  if (!catalog) return ConfigFault("a lake committer needs a lake that Lake::OpenOrCreate opened");
  ARROW_RETURN_NOT_OK(
      At("rejects table " + Quoted(options.rejects_table), lake::CheckName(options.rejects_table)));
  Stage stage{std::move(catalog),
              {std::move(options.pipeline), std::move(options.stage)},
              std::move(options.rejects_table),
              std::move(options.send_rejects)};
  return std::make_unique<LakeCommitter>(std::move(stage), options.pool, options.commit_rows);
}

}  // namespace tailrace
