#include "lake/catalog.h"

#include <filesystem>

#include <arrow/table.h>
#include <fmt/format.h>

#include "base/substitute.h"
#include "base/text.h"
#include "lake/catalog_tables.h"
#include "lake/connection_maker.h"
#include "lake/live_rows.h"
#include "lake/location.h"
#include "lake/schema_plan.h"
#include "lake/snapshot.h"
#include "lake/stored_type.h"
#include "lake/table.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace lake {
namespace {

constexpr const char* kDuckLakeVersion = "1.0";
constexpr int64_t kSideTablesVersion = 1;

/// Null if the catalog is a file that does not exist.
arrow::Result<std::unique_ptr<SqlConnection>> Connect(const Location& location,
                                                      const Storage& local, bool create) {
  if (auto* maker = substitute<ConnectionMaker>) return maker->Connect();
  if (location.dialect == Dialect::kPostgres) {
    return ConnectPostgres(location.catalog, location.shown);
  }
  ARROW_ASSIGN_OR_RAISE(const bool has_file, local.Exists(location.catalog));
  if (!has_file) {
    if (!create) return nullptr;
    ARROW_RETURN_NOT_OK(local.CreateFolder(std::filesystem::path(location.catalog).parent_path()));
  }
  if (location.dialect == Dialect::kDuckDb) return ConnectDuckDb(location.catalog);
  return ConnectSqlite(location.catalog);
}

}  // namespace

arrow::Result<std::string> ReadSetting(Transaction& transaction, const char* key) {
  ARROW_ASSIGN_OR_RAISE(
      const SqlValue value,
      transaction.Value("SELECT value FROM ducklake_metadata WHERE key = ? AND scope IS NULL",
                        key));
  return value.text();
}

arrow::Result<bool> HasSideTables(Transaction& transaction) {
  return transaction.connection().HasTable("tailrace_metadata");
}

arrow::Result<std::optional<int64_t>> PausedSinceUs(Transaction& transaction) {
  ARROW_ASSIGN_OR_RAISE(const bool known, HasSideTables(transaction));
  if (!known) return std::nullopt;
  return transaction.Value("SELECT paused_since FROM tailrace_metadata").Map(ParseTime);
}

Catalog::Catalog(std::unique_ptr<SqlConnection> connection, const std::string& shown,
                 Storage storage, Clock& clock)
    : connection_(std::move(connection)),
      place_(fmt::format("the lake at \"{}\"", Printable(shown))),
      clock_(clock),
      storage_(std::move(storage)) {}

arrow::Result<std::shared_ptr<Catalog>> Catalog::Open(const LakeOptions& options, bool create,
                                                      Clock& clock) {
  ARROW_ASSIGN_OR_RAISE(const Location location, Locate(options));
  const bool may_create = create && !location.data_path.empty();
  const Storage storage(options.s3, options.confined_to);
  ARROW_ASSIGN_OR_RAISE(auto connection, Connect(location, storage, may_create));
  if (connection) {
    auto catalog = std::make_shared<Catalog>(std::move(connection), location.shown, storage, clock);
    ARROW_ASSIGN_OR_RAISE(bool found, catalog->Load(location.data_path));
    if (!found && may_create) {
      ARROW_RETURN_NOT_OK(catalog->Create(location.data_path));
      ARROW_ASSIGN_OR_RAISE(found, catalog->Load(location.data_path));
    }
    // Wrong keys should show before any record is read.
    if (found && create && IsRemote(catalog->data_path_)) {
      ARROW_RETURN_NOT_OK(catalog->storage_.CreateFolder(catalog->data_path_));
    }
    if (found) return catalog;
  }
  if (!create) return nullptr;
  return ConfigFault(fmt::format(
      "there is no lake at \"{}\", and a new one needs a folder for its files. Check the "
      "catalog's path, or give that folder as `data`",
      Printable(location.shown)));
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
  ARROW_ASSIGN_OR_RAISE(const bool known, CheckFormat(transaction));
  ARROW_ASSIGN_OR_RAISE(const std::string stored, ReadSetting(transaction, "data_path"));
  const auto data_path = ResolveDataPath(stored, wanted_data_path);
  ARROW_RETURN_NOT_OK(At(place_, data_path.status()));
  ARROW_RETURN_NOT_OK(At(place_, storage_.CheckAllowed(*data_path)));
  data_path_ = *data_path;
  // DuckLake has no id of its own. The first schema's serves, and our first write keeps it.
  ARROW_ASSIGN_OR_RAISE(
      const SqlValue id,
      transaction.Value(known ? "SELECT lake_id FROM tailrace_metadata"
                              : "SELECT schema_uuid FROM ducklake_schema ORDER BY schema_id"));
  id_ = id.text();
  return true;
}

arrow::Status Catalog::Create(const std::string& data_path) {
  ARROW_RETURN_NOT_OK(storage_.CreateFolder(data_path));
  ARROW_ASSIGN_OR_RAISE(auto transaction, Begin(Access::kWrite));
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
  return transaction.CommitRepeatable();
}

arrow::Result<bool> Catalog::CheckFormat(Transaction& transaction) const {
  ARROW_ASSIGN_OR_RAISE(const std::string version, ReadSetting(transaction, "version"));
  if (version != kDuckLakeVersion) {
    return arrow::Status::Invalid(
        place_, " has DuckLake version ", Quoted(version), ", and Tailrace writes only ",
        kDuckLakeVersion, ". Nothing was changed. ",
        version < kDuckLakeVersion
            ? "To migrate it: 1. Drain and stop its writers, since older DuckDBs and the Java "
              "connector "
              "cannot use it afterwards. 2. Back up the catalog. 3. In DuckDB 1.5.2 or a later "
              "1.5, run "
              "ATTACH 'ducklake:CATALOG' AS lake (AUTOMATIC_MIGRATION true); with this catalog for "
              "CATALOG. 4. Start Tailrace again"
            : "Use another lake, or a Tailrace that knows this version");
  }
  ARROW_ASSIGN_OR_RAISE(const std::string encrypted, ReadSetting(transaction, "encrypted"));
  if (encrypted == "true") {
    return arrow::Status::Invalid(place_, " is encrypted, and Tailrace cannot write encrypted ",
                                  "files. Nothing was changed. Use a lake made without ENCRYPTED");
  }
  ARROW_ASSIGN_OR_RAISE(const bool known, HasSideTables(transaction));
  if (!known) return false;
  ARROW_ASSIGN_OR_RAISE(const SqlValue format,
                        transaction.Value("SELECT format_version FROM tailrace_metadata"));
  if (format.integer() == kSideTablesVersion) return true;
  return arrow::Status::Invalid(place_, " keeps its positions in format ", Quoted(format.text()),
                                ", and this Tailrace knows only format ", kSideTablesVersion,
                                ". Nothing was changed. Upgrade Tailrace");
}

arrow::Status Catalog::CheckNotPaused(Transaction& transaction) const {
  if (ignores_pause_) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(const auto since_us, PausedSinceUs(transaction));
  if (!since_us) return arrow::Status::OK();
  return Retryable(fmt::format("{} has been paused since {}. `tailrace lake resume` ends that",
                               place_, TimeText(*since_us)));
}

arrow::Result<Transaction> Catalog::Begin(Access access) {
  return Transaction::Begin(mutex_, *connection_, access, listener_);
}

void Catalog::Listen(Transaction::Listener listener) {
  const std::scoped_lock lock(mutex_);
  listener_ = std::move(listener);
}

arrow::Result<Transaction> Catalog::Read() { return Begin(Access::kRead); }

arrow::Result<Transaction> Catalog::Write() {
  // Merely taking SQLite's lock would fail the write that DuckDB makes during a pause.
  if (connection_->dialect() == Dialect::kSqlite) {
    ARROW_ASSIGN_OR_RAISE(Transaction reading, Read());
    ARROW_RETURN_NOT_OK(CheckFormat(reading));
    ARROW_RETURN_NOT_OK(CheckNotPaused(reading));
  }
  ARROW_ASSIGN_OR_RAISE(auto transaction, Begin(Access::kWrite));
  ARROW_ASSIGN_OR_RAISE(const bool known, CheckFormat(transaction));
  ARROW_RETURN_NOT_OK(CheckNotPaused(transaction));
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

arrow::Status Lake::CheckPartitioning(const std::vector<std::string>& partition_by,
                                      const arrow::Schema* schema) {
  ARROW_ASSIGN_OR_RAISE(const auto keys, lake::ParsePartitionKeys(partition_by));
  if (schema == nullptr) return arrow::Status::OK();
  lake::FixedTypes fixed;
  return lake::CheckPartitionKeys(keys, lake::PlanSchema({}, *schema, fixed).columns);
}

}  // namespace tailrace
