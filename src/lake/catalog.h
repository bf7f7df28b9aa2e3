#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>

#include <arrow/result.h>

#include "base/storage.h"
#include "lake/transaction.h"
#include "tailrace/lake/lake.h"

namespace tailrace::lake {

/// An open lake: its catalog database and the place of its files. Thread-safe.
class Catalog final : public Lake {
 public:
  /// Null if there is no lake and `create` is false.
  static arrow::Result<std::shared_ptr<Catalog>> Open(const LakeOptions& options, bool create,
                                                      Clock& clock);

  Catalog(std::unique_ptr<SqlConnection> connection, const std::string& shown, Storage storage,
          Clock& clock);

  const std::string& id() const override { return id_; }
  arrow::Result<Sample> Head(const std::string& table, int64_t max_rows) override;

  /// A thread may have one transaction at a time.
  arrow::Result<Transaction> Read();
  /// Checks again that we may write to this lake, and adds the side tables if they are missing.
  /// Retryable while the lake is paused.
  arrow::Result<Transaction> Write();

  /// For the one who pauses and resumes, and for what they ask for meanwhile.
  void IgnorePause() { ignores_pause_ = true; }
  /// Replaces the one listener, which must not use the catalog.
  void Listen(Transaction::Listener listener);

  /// A commit of upkeep between the two halves of a keyed commit makes that do its work again, and
  /// index upkeep's file, while it holds the lake's lock. So within a process they take turns.
  /// Nothing else depends on it, and after a few seconds either goes ahead without its turn.
  std::shared_lock<std::shared_timed_mutex> KeyedTurn() const { return {*turns_, kMaxTurnWait}; }
  std::unique_lock<std::shared_timed_mutex> UpkeepTurn() const { return {*turns_, kMaxTurnWait}; }
  /// Call this before any other thread has this catalog.
  void TakeTurnsWith(const Catalog& other) { turns_ = other.turns_; }

  /// Absolute, and ends in a slash.
  const std::string& data_path() const { return data_path_; }
  const Storage& storage() const { return storage_; }
  Clock& clock() const { return clock_; }

 private:
  static constexpr std::chrono::seconds kMaxTurnWait{3};

  arrow::Result<Transaction> Begin(Access access);
  /// False if there is no lake.
  arrow::Result<bool> Load(const std::string& wanted_data_path);
  arrow::Status Create(const std::string& data_path);
  /// Returns whether the side tables exist.
  arrow::Result<bool> CheckFormat(Transaction& transaction) const;
  arrow::Status CheckNotPaused(Transaction& transaction) const;

  std::mutex mutex_;
  const std::unique_ptr<SqlConnection> connection_;
  Transaction::Listener listener_;
  std::shared_ptr<std::shared_timed_mutex> turns_ = std::make_shared<std::shared_timed_mutex>();
  /// For messages: `the lake at "…"`.
  const std::string place_;
  Clock& clock_;
  const Storage storage_;
  std::string data_path_;
  std::string id_;
  bool ignores_pause_ = false;
};

/// One of the lake's own options, or "".
arrow::Result<std::string> ReadSetting(Transaction& transaction, const char* key);

/// When `lake pause` took hold, if it still does.
arrow::Result<std::optional<int64_t>> PausedSinceUs(Transaction& transaction);

/// Whether Tailrace has written to this lake.
arrow::Result<bool> HasSideTables(Transaction& transaction);

}  // namespace tailrace::lake
