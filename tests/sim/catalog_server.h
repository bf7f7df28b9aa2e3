#pragma once

#include <memory>

#include "lake/connection_maker.h"
#include "sim/world.h"

namespace tailrace::sim {

/// While it exists, every lake's catalog is one SQLite database in memory, behind a network. A
/// transaction may fail or be killed at any statement, but takes no time, so none overlap.
class CatalogServer final : public lake::ConnectionMaker {
 public:
  explicit CatalogServer(World& world);
  ~CatalogServer() override;

  std::unique_ptr<lake::SqlConnection> Connect() override;

 private:
  World& world_;
  std::unique_ptr<lake::SqlConnection> database_;
};

}  // namespace tailrace::sim
