#pragma once

#include <memory>
#include <mutex>
#include <string>

#include <arrow/result.h>

#include "lake/storage.h"
#include "lake/transaction.h"
#include "tailrace/lake/lake.h"

namespace tailrace::lake {

/// An open lake: its catalog database and the place of its files. Thread-safe.
class Catalog final : public Lake {
 public:
  /// Null if there is no lake and `create` is false.
  static arrow::Result<std::shared_ptr<Catalog>> Open(const LakeOptions& options, bool create,
                                                      Clock& clock);

  Catalog(std::unique_ptr<SqlConnection> connection, const std::string& path, Clock& clock);

  const std::string& id() const override { return id_; }
  arrow::Result<Sample> Head(const std::string& table, int64_t max_rows) override;

  /// A thread may have one transaction at a time.
  arrow::Result<Transaction> Read();
  /// Checks again that we may write to this lake, and adds the side tables if they are missing.
  arrow::Result<Transaction> Write();

  /// Absolute, and ends in a slash.
  const std::string& data_path() const { return data_path_; }
  const Storage& storage() const { return storage_; }
  Clock& clock() const { return clock_; }

 private:
  /// False if the database is empty.
  arrow::Result<bool> Load(const std::string& wanted_data_path);
  arrow::Status Create(const std::string& data_path);
  arrow::Status CheckFormat(Transaction& transaction) const;

  std::mutex mutex_;
  const std::unique_ptr<SqlConnection> connection_;
  /// For messages: `the lake at "…"`.
  const std::string place_;
  Clock& clock_;
  const Storage storage_;
  std::string data_path_;
  std::string id_;
};

/// Whether Tailrace has written to this lake.
arrow::Result<bool> HasSideTables(Transaction& transaction);

}  // namespace tailrace::lake
