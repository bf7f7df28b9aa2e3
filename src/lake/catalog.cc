#include "lake/catalog.h"

#include <filesystem>

#include <arrow/table.h>
#include <fmt/format.h>

#include "base/text.h"
#include "lake/catalog_tables.h"
#include "lake/live_rows.h"
#include "lake/location.h"
#include "lake/snapshot.h"
#include "lake/stored_type.h"
#include "lake/table.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace lake {
namespace {

constexpr const char* kDuckLakeVersion = "1.0";
constexpr int64_t kSideTablesVersion = 1;

arrow::Result<std::string> Setting(Transaction& transaction, const char* key) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlValue value,
      transaction.Value("SELECT value FROM ducklake_metadata WHERE key = ? AND scope IS NULL",
                        key));
  return value.text();
}

}  // namespace

arrow::Result<bool> HasSideTables(Transaction& transaction) {
  return transaction.connection().HasTable("tailrace_metadata");
}

Catalog::Catalog(std::unique_ptr<SqlConnection> connection, const std::string& path, Clock& clock)
    : connection_(std::move(connection)),
      place_(fmt::format("the lake at \"{}\"", Printable(path))),
      clock_(clock) {}

arrow::Result<std::shared_ptr<Catalog>> Catalog::Open(const LakeOptions& options, bool create,
                                                      Clock& clock) {
  ARROW_ASSIGN_OR_RAISE(const Location location, Locate(options));
  const auto needs_data = [&] {
    return ConfigFault(fmt::format(
        "there is no lake at \"{}\", and a new one needs a folder for its files. Check the "
        "catalog's path, or give that folder as `data`",
        Printable(location.catalog_path)));
  };
  const Storage local;
  ARROW_ASSIGN_OR_RAISE(const bool has_file, local.Exists(location.catalog_path));
  if (!has_file) {
    if (!create) return nullptr;
    if (location.data_path.empty()) return needs_data();
    ARROW_RETURN_NOT_OK(
        local.CreateFolder(std::filesystem::path(location.catalog_path).parent_path()));
  }
  ARROW_ASSIGN_OR_RAISE(auto connection, ConnectSqlite(location.catalog_path));
  auto catalog = std::make_shared<Catalog>(std::move(connection), location.catalog_path, clock);
  ARROW_ASSIGN_OR_RAISE(const bool found, catalog->Load(location.data_path));
  if (found) return catalog;
  if (!create) return nullptr;
  if (location.data_path.empty()) return needs_data();
  ARROW_RETURN_NOT_OK(catalog->Create(location.data_path));
  ARROW_RETURN_NOT_OK(catalog->Load(location.data_path));
  return catalog;
}

arrow::Result<bool> Catalog::Load(const std::string& wanted_data_path) {
  ARROW_ASSIGN_OR_RAISE(Transaction transaction, Read());
  ARROW_ASSIGN_OR_RAISE(const bool vacant, connection_->IsVacant());
  if (vacant) return false;
  ARROW_ASSIGN_OR_RAISE(const bool is_lake, connection_->HasTable("ducklake_metadata"));
  if (!is_lake) {
    return arrow::Status::Invalid(
        place_, " is a database that holds other tables, and no DuckLake catalog. Nothing was ",
        "changed. Give the path of a lake's catalog, or of a file that does not exist yet");
  }
  ARROW_RETURN_NOT_OK(CheckFormat(transaction));
  ARROW_ASSIGN_OR_RAISE(const std::string stored, Setting(transaction, "data_path"));
  const auto data_path = ResolveDataPath(stored, wanted_data_path);
  ARROW_RETURN_NOT_OK(At(place_, data_path.status()));
  data_path_ = *data_path;
  // DuckLake has no id of its own. The first schema's serves, and our first write keeps it.
  ARROW_ASSIGN_OR_RAISE(const bool known, HasSideTables(transaction));
  ARROW_ASSIGN_OR_RAISE(
      const SqlValue id,
      transaction.Value(known ? "SELECT lake_id FROM tailrace_metadata"
                              : "SELECT schema_uuid FROM ducklake_schema ORDER BY schema_id"));
  id_ = id.text();
  return true;
}

arrow::Status Catalog::Create(const std::string& data_path) {
  ARROW_RETURN_NOT_OK(storage_.CreateFolder(data_path));
  ARROW_ASSIGN_OR_RAISE(auto transaction, Transaction::Begin(mutex_, *connection_, Access::kWrite));
  ARROW_ASSIGN_OR_RAISE(const bool vacant, connection_->IsVacant());
  if (!vacant) return arrow::Status::OK();  // Another process was quicker.
  ARROW_RETURN_NOT_OK(CreateDuckLakeTables(*connection_));
  ARROW_RETURN_NOT_OK(
      transaction.Run("INSERT INTO ducklake_metadata (key, value) VALUES ('version', ?), "
                      "('created_by', 'Tailrace'), ('data_path', ?), ('encrypted', 'false')",
                      kDuckLakeVersion, data_path));
  ARROW_ASSIGN_OR_RAISE(Snapshot snapshot, Snapshot::Claim(transaction, clock_.WallUs()));
  ARROW_RETURN_NOT_OK(
      transaction.Run("INSERT INTO ducklake_schema (schema_id, schema_uuid, begin_snapshot, "
                      "schema_name, path, path_is_relative) VALUES (?, ?, ?, 'main', 'main/', ?)",
                      snapshot.next_catalog_id++, NewUuid(), snapshot.id, true));
  snapshot.changes.emplace("created_schema:\"main\"");
  ARROW_RETURN_NOT_OK(snapshot.Finish(transaction, "Create the lake"));
  return transaction.Commit();
}

arrow::Status Catalog::CheckFormat(Transaction& transaction) const {
  ARROW_ASSIGN_OR_RAISE(const std::string version, Setting(transaction, "version"));
  if (version != kDuckLakeVersion) {
    return arrow::Status::Invalid(
        place_, " has DuckLake version ", Quoted(version), ", and Tailrace writes only ",
        kDuckLakeVersion, ". Nothing was changed. ",
        version < kDuckLakeVersion
            ? "Upgrade it by attaching it in DuckDB 1.5.2 or a later 1.5 with AUTOMATIC_MIGRATION"
            : "Use another lake, or a Tailrace that knows this version");
  }
  ARROW_ASSIGN_OR_RAISE(const std::string encrypted, Setting(transaction, "encrypted"));
  if (encrypted == "true") {
    return arrow::Status::Invalid(place_, " is encrypted, and Tailrace cannot write encrypted ",
                                  "files. Nothing was changed. Use a lake made without ENCRYPTED");
  }
  ARROW_ASSIGN_OR_RAISE(const bool known, HasSideTables(transaction));
  if (!known) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(const SqlValue format,
                        transaction.Value("SELECT format_version FROM tailrace_metadata"));
  if (format.integer() == kSideTablesVersion) return arrow::Status::OK();
  return arrow::Status::Invalid(place_, " keeps its positions in format ", Quoted(format.text()),
                                ", and this Tailrace knows only format ", kSideTablesVersion,
                                ". Nothing was changed. Upgrade Tailrace");
}

arrow::Result<Transaction> Catalog::Read() {
  return Transaction::Begin(mutex_, *connection_, Access::kRead);
}

arrow::Result<Transaction> Catalog::Write() {
  ARROW_ASSIGN_OR_RAISE(auto transaction, Transaction::Begin(mutex_, *connection_, Access::kWrite));
  ARROW_RETURN_NOT_OK(CheckFormat(transaction));
  ARROW_ASSIGN_OR_RAISE(const bool known, HasSideTables(transaction));
  if (!known) {
    ARROW_RETURN_NOT_OK(CreateSideTables(*connection_));
    ARROW_RETURN_NOT_OK(
        transaction.Run("INSERT INTO tailrace_metadata (format_version, lake_id) VALUES (?, ?)",
                        kSideTablesVersion, id_));
  }
  return transaction;
}

arrow::Result<Lake::Sample> Catalog::Head(const std::string& table, int64_t max_rows) {
  Columns columns;
  LiveRows live;
  {
    ARROW_ASSIGN_OR_RAISE(Transaction transaction, Read());
    ARROW_ASSIGN_OR_RAISE(const auto found, FindTable(transaction, data_path_, table));
    if (found) {
      ARROW_ASSIGN_OR_RAISE(live, ListLiveRows(transaction, *found));
      columns = found->columns;
      std::erase_if(columns, [](const Column& column) { return !ArrowType(column); });
    }
  }
  arrow::RecordBatchVector batches;
  int64_t wanted = max_rows;
  const auto take = [&](const BatchPtr& batch) -> arrow::Result<bool> {
    wanted -= batches.emplace_back(batch->Slice(0, wanted))->num_rows();
    return wanted > 0;
  };
  RowReader reader(storage_, columns);
  for (const DataFile& file : live.files) {
    if (wanted > 0) ARROW_RETURN_NOT_OK(reader.Read(file, take));
  }
  for (const InlinedRows& inlined : live.inlined) {
    if (wanted > 0) ARROW_RETURN_NOT_OK(reader.Read(inlined, take));
  }
  ARROW_ASSIGN_OR_RAISE(auto rows, arrow::Table::FromRecordBatches(ArrowSchema(columns), batches));
  return Sample{std::move(rows), live.count()};
}

}  // namespace lake

arrow::Result<std::shared_ptr<Lake>> Lake::OpenOrCreate(const LakeOptions& options, Clock& clock) {
  return lake::Catalog::Open(options, /*create=*/true, clock);
}

arrow::Result<std::shared_ptr<Lake>> Lake::OpenIfExists(const LakeOptions& options, Clock& clock) {
  return lake::Catalog::Open(options, /*create=*/false, clock);
}

arrow::Status Lake::Check(const LakeOptions& options) { return lake::Locate(options).status(); }

arrow::Status Lake::CheckColumns(const arrow::Schema& schema) { return lake::CheckFields(schema); }

}  // namespace tailrace
