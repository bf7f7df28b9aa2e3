#pragma once

#include <memory>

#include "lake/sql_connection.h"

namespace tailrace::lake {

/// A `substitute` for the catalog's database.
class ConnectionMaker {
 public:
  virtual ~ConnectionMaker() = default;

  virtual std::unique_ptr<SqlConnection> Connect() = 0;
};

}  // namespace tailrace::lake
