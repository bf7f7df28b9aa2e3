#include "sim/catalog_server.h"

#include "base/substitute.h"
#include "tailrace/base/status.h"

namespace tailrace::sim {
namespace {

using lake::Access;

class CatalogConnection final : public lake::SqlConnection {
 public:
  CatalogConnection(World& world, SqlConnection& database) : world_(world), database_(database) {}

  lake::Dialect dialect() const override { return database_.dialect(); }

  arrow::Status Begin(Access access) override {
    risk_ = access == Access::kWrite ? Risk::kWrite : Risk::kRead;
    ARROW_RETURN_NOT_OK(world_.Send(Service::kCatalog, risk_, "begin in catalog"));
    world_.current().holds_catalog = true;
    return database_.Begin(access);
  }

  arrow::Status Commit() override {
    arrow::Status status = world_.Send(Service::kCatalog, risk_, "commit in catalog");
    if (status.ok()) {
      ARROW_RETURN_NOT_OK(database_.Commit());
      world_.Note("catalog commit");
    }
    Rollback();
    status &= world_.Receive(risk_);
    if (status.ok()) return status;
    world_.Note("unknown outcome");
    return Stale(status.message());
  }

  void Rollback() override {
    if (std::exchange(world_.current().holds_catalog, false)) database_.Rollback();
  }

  arrow::Result<lake::SqlRows> Query(const std::string& sql,
                                     std::span<const lake::SqlValue> parameters) override {
    // A transaction has many statements, and should mostly get through.
    constexpr int64_t kStatements = 10;
    if (world_.Strikes(kStatements * world_.rates().refusal, Risk::kRead, "refusal")) {
      return Retryable("the connection to the catalog broke");
    }
    return database_.Query(sql, parameters);
  }

  arrow::Result<bool> HasTable(const std::string& name) override {
    return database_.HasTable(name);
  }
  arrow::Result<bool> IsVacant() override { return database_.IsVacant(); }

 private:
  World& world_;
  SqlConnection& database_;
  Risk risk_ = Risk::kRead;
};

}  // namespace

CatalogServer::CatalogServer(World& world)
    : world_(world), database_(lake::ConnectSqlite(":memory:").ValueOrDie()) {
  substitute<lake::ConnectionMaker> = this;
}

CatalogServer::~CatalogServer() { substitute<lake::ConnectionMaker> = nullptr; }

std::unique_ptr<lake::SqlConnection> CatalogServer::Connect() {
  return std::make_unique<CatalogConnection>(world_, *database_);
}

}  // namespace tailrace::sim
