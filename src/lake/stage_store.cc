#include "lake/stage_store.h"

#include <fmt/format.h>

#include "base/text.h"
#include "lake/catalog.h"
#include "tailrace/base/status.h"

namespace tailrace::lake {

arrow::Result<std::optional<Positions>> StageStore::Read(Transaction& transaction) const {
  ARROW_ASSIGN_OR_RAISE(const bool known, HasSideTables(transaction));
  if (!known) return std::nullopt;
  ARROW_ASSIGN_OR_RAISE(
      const SqlRows rows,
      transaction.Query("SELECT topic, partition_index, next_offset, topic_id, rekeyed, state FROM "
                        "tailrace_stages LEFT JOIN tailrace_positions USING (pipeline, stage) "
                        "WHERE pipeline = ? AND stage = ?",
                        pipeline_, stage_));
  if (rows.empty()) return std::nullopt;
  Positions positions;
  for (const SqlRow& row : rows) {
    if (row[0].is_null()) continue;
    positions[{row[0].text(), static_cast<int32_t>(row[1].integer())}] = {
        row[2].integer(), row[3].text(), row[4].text(), row[5].text()};
  }
  return positions;
}

arrow::Result<int64_t> StageStore::NextEpoch(Transaction& transaction) const {
  ARROW_ASSIGN_OR_RAISE(
      const SqlValue epoch,
      transaction.Value(
          "INSERT INTO tailrace_stages (pipeline, stage, last_epoch) VALUES (?, ?, 1) "
          "ON CONFLICT (pipeline, stage) DO UPDATE SET last_epoch = "
          "tailrace_stages.last_epoch + 1 RETURNING last_epoch",
          pipeline_, stage_));
  return epoch.integer();
}

arrow::Result<int64_t> StageStore::Claim(Transaction& transaction,
                                         const Positions& beginnings) const {
  ARROW_ASSIGN_OR_RAISE(const int64_t epoch, NextEpoch(transaction));
  for (const auto& [partition, position] : beginnings) {
    ARROW_RETURN_NOT_OK(transaction.Run(
        "INSERT INTO tailrace_positions (pipeline, stage, topic, partition_index, next_offset, "
        "topic_id, rekeyed, state, owner_epoch) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT "
        "(pipeline, "
        "stage, topic, partition_index) DO UPDATE SET owner_epoch = excluded.owner_epoch",
        pipeline_, stage_, partition.topic, partition.partition, position.next_offset,
        position.topic_id, position.rekeyed, position.state, epoch));
  }
  return epoch;
}

arrow::Status StageStore::Reset(Transaction& transaction, const Positions& positions) const {
  for (const std::string table : {"tailrace_positions", "tailrace_tables"}) {
    ARROW_RETURN_NOT_OK(transaction.Run(
        "DELETE FROM " + table + " WHERE pipeline = ? AND stage = ?", pipeline_, stage_));
  }
  return Claim(transaction, positions).status();  // Nobody learns this epoch.
}

arrow::Status StageStore::Move(Transaction& transaction, const TopicPartition& partition,
                               const Hold& from, const Position& to) const {
  const std::string where =
      " WHERE pipeline = ? AND stage = ? AND topic = ? AND partition_index = ?";
  ARROW_ASSIGN_OR_RAISE(
      const SqlValue moved,
      transaction.Value(
          "UPDATE tailrace_positions SET next_offset = ?, topic_id = ?, rekeyed = ?, state = ?" +
              where + " AND owner_epoch = ? AND next_offset = ? AND state = ? RETURNING 1",
          to.next_offset, to.topic_id, to.rekeyed, to.state, pipeline_, stage_, partition.topic,
          partition.partition, from.epoch, from.next_offset, from.state));
  if (!moved.is_null()) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(const SqlValue owner,
                        transaction.Value("SELECT owner_epoch FROM tailrace_positions" + where,
                                          pipeline_, stage_, partition.topic, partition.partition));
  if (owner.integer() != from.epoch) {
    return Fenced(partition.ToString() + " has been claimed by another process, or reset");
  }
  return Stale(fmt::format("{} is no longer at offset {}", partition.ToString(), from.next_offset));
}

arrow::Status StageStore::Remember(Transaction& transaction, const Table& table) const {
  return transaction.Run(
      "INSERT INTO tailrace_tables (pipeline, stage, table_name, table_uuid) VALUES (?, ?, ?, ?) "
      "ON CONFLICT DO NOTHING",
      pipeline_, stage_, Lower(table.name), table.uuid);
}

arrow::Status StageStore::CheckSameTable(Transaction& transaction, const std::string& name,
                                         const std::optional<Table>& found) const {
  ARROW_ASSIGN_OR_RAISE(const bool known, HasSideTables(transaction));
  if (!known) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(
      const SqlValue uuid,
      transaction.Value("SELECT table_uuid FROM tailrace_tables WHERE pipeline = ? "
                        "AND stage = ? AND table_name = ?",
                        pipeline_, stage_, Lower(name)));
  if (uuid.is_null() || (found && found->uuid == uuid.text())) return arrow::Status::OK();
  return arrow::Status::Invalid(
      "it has been ", found ? "dropped and made again" : "dropped or renamed", " since pipeline ",
      Quoted(pipeline_), " wrote to it, so going on would leave out the earlier rows. Nothing was ",
      "changed. Run `tailrace offsets FILE --reset earliest` to read the topics again, or ",
      "`--reset latest` to go on without them");
}

}  // namespace tailrace::lake
