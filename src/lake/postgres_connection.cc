#include <algorithm>
#include <cerrno>
#include <charconv>
#include <condition_variable>
#include <mutex>
#include <thread>

#include <fmt/format.h>
#include <libpq-fe.h>
#include <poll.h>

#include "base/replace.h"
#include "base/text.h"
#include "lake/postgres_login.h"
#include "lake/sql_connection.h"
#include "tailrace/base/status.h"

// Statements go as text, several in one message. The server's timeout on an idle transaction then
// covers every moment at which this process can freeze, which it does not between the messages of a
// prepared statement. It also saves round trips, and suits connection poolers.

namespace tailrace::lake {
namespace {

using Connection = PostgresLogin::Connection;
using Result = std::unique_ptr<PGresult, decltype(&PQclear)>;

/// "Tailrace", as the key of the advisory lock that its writers take.
constexpr int64_t kWritersLock = 0x5461696c72616365;
constexpr int kLockTimeoutMs = 2000;
/// A frozen process holds up the lake for this long at most. A working one sends heartbeats.
constexpr int kIdleTimeoutMs = 10'000;
constexpr std::chrono::milliseconds kHeartbeat{500};
constexpr int kReplyTimeoutMs = 30'000;
constexpr size_t kMaxUnsentBytes = 256 << 10;

/// A commit that a crash undid could name files that have since been deleted.
constexpr std::string_view kDurably =
    "SELECT set_config('synchronous_commit', 'on', true) "
    "WHERE current_setting('synchronous_commit') = 'off';";

/// These are the same in every PostgreSQL.
constexpr Oid kBoolean = 16;
constexpr Oid kBytes = 17;
constexpr Oid kNumbers[] = {20, 21, 23, 1700};

/// Untyped, so that the server takes it for whatever the place needs: `'1'` may be a boolean.
std::string Literal(const SqlValue& value) {
  return "E'" + ReplaceAll(ReplaceAll(value.text(), "\\", "\\\\"), "'", "''") + "'";
}

SqlValue ValueOf(const PGresult* result, int row, int column) {
  if (PQgetisnull(result, row, column) != 0) return {};
  const std::string_view text(PQgetvalue(result, row, column), PQgetlength(result, row, column));
  const Oid type = PQftype(result, column);
  if (type == kBoolean) return text == "t";
  if (type == kBytes) {
    size_t size = 0;
    const std::unique_ptr<unsigned char, decltype(&PQfreemem)> bytes(
        PQunescapeBytea(reinterpret_cast<const unsigned char*>(PQgetvalue(result, row, column)),
                        &size),
        PQfreemem);
    return std::string(reinterpret_cast<const char*>(bytes.get()), size);
  }
  if (std::ranges::contains(kNumbers, type)) {
    int64_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error == std::errc() && end == text.end()) return number;
  }
  return std::string(text);
}

/// Lost connections, conflicts, exhausted resources, shutdowns, locks, and a standby after
/// failover.
bool IsPassing(std::string_view state) {
  constexpr std::string_view kStates[] = {"08", "40", "53", "57", "55P03", "25P03", "25006"};
  return std::ranges::any_of(kStates, [&](auto start) { return state.starts_with(start); });
}

class PostgresConnection final : public SqlConnection {
 public:
  PostgresConnection(std::string settings, const std::string& shown)
      : place_("the catalog \"" + Printable(shown) + '"'), login_(std::move(settings), place_) {}

  Dialect dialect() const override { return Dialect::kPostgres; }

  arrow::Status Begin(Access access) override {
    const std::scoped_lock lock(mutex_);
    if (!connection_) ARROW_RETURN_NOT_OK(Connect());
    failure_ = arrow::Status::OK();
    if (in_doubt_) {
      // The session that may yet commit holds the lock, so what is read after this is its outcome.
      unsent_ = Opening(Access::kWrite);
      ARROW_RETURN_NOT_OK(Send("ROLLBACK"));
      in_doubt_ = false;
    }
    unsent_ = Opening(access);
    return arrow::Status::OK();
  }

  arrow::Status Commit() override {
    const std::scoped_lock lock(mutex_);
    ARROW_RETURN_NOT_OK(failure_);
    arrow::Status status = Send("COMMIT").status();
    if (status.ok() || connection_) return status;
    in_doubt_ = true;
    return Stale(status.message() + ", so a commit may or may not have been made");
  }

  void Rollback() override {
    const std::scoped_lock lock(mutex_);
    unsent_.clear();
    failure_ = arrow::Status::OK();
    if (InTransaction() && !Send("ROLLBACK").ok()) connection_.reset();
  }

  arrow::Result<SqlRows> Query(const std::string& sql,
                               std::span<const SqlValue> parameters) override {
    ARROW_ASSIGN_OR_RAISE(const std::string statement, WithLiterals(sql, parameters, Literal));
    const std::scoped_lock lock(mutex_);
    ARROW_ASSIGN_OR_RAISE(const Result result, Send(statement));
    SqlRows rows(PQntuples(result.get()));
    for (int row = 0; row < std::ssize(rows); ++row) {
      for (int column = 0; column < PQnfields(result.get()); ++column) {
        rows[row].push_back(ValueOf(result.get(), row, column));
      }
    }
    return rows;
  }

  arrow::Status Run(const std::string& sql, std::span<const SqlValue> parameters) override {
    ARROW_ASSIGN_OR_RAISE(const std::string statement, WithLiterals(sql, parameters, Literal));
    const std::scoped_lock lock(mutex_);
    if (unsent_.size() > kMaxUnsentBytes) return Send(statement).status();
    unsent_ += statement + ";";
    return failure_;
  }

  arrow::Result<bool> HasTable(const std::string& name) override {
    const SqlValue parameters[] = {name};
    ARROW_ASSIGN_OR_RAISE(
        const SqlRows rows,
        Query("SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)", parameters));
    return !rows.empty();
  }

  /// A lake may share its database with anything else.
  arrow::Result<bool> IsVacant() override {
    return HasTable("ducklake_metadata").Map(std::logical_not<bool>());
  }

 private:
  bool InTransaction() const {
    return connection_ && PQtransactionStatus(connection_.get()) != PQTRANS_IDLE;
  }

  arrow::Status Connect() {
    ARROW_ASSIGN_OR_RAISE(Connection connection, login_.Connect());
    PQsetnonblocking(connection.get(), 1);
    PQsetNoticeProcessor(connection.get(), [](void* /*self*/, const char* /*notice*/) {}, nullptr);
    connection_ = std::move(connection);
    failure_ = arrow::Status::OK();
    unsent_.clear();
    ARROW_ASSIGN_OR_RAISE(const Result timeout,
                          Send("SELECT setting::int FROM pg_settings WHERE name = "
                               "'idle_in_transaction_session_timeout'"));
    const int64_t theirs_ms = ValueOf(timeout.get(), 0, 0).integer();
    idle_timeout_ms_ =
        theirs_ms > 0 ? std::min<int64_t>(theirs_ms, kIdleTimeoutMs) : kIdleTimeoutMs;
    return arrow::Status::OK();
  }

  std::string Opening(Access access) const {
    const bool writes = access == Access::kWrite;
    return fmt::format(
        "BEGIN ISOLATION LEVEL {0}; SET LOCAL lock_timeout = {1}; SET LOCAL tcp_user_timeout = {2};"
        "SET LOCAL idle_in_transaction_session_timeout = {2}; SET LOCAL TimeZone = 'UTC';"
        "SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 3; SET LOCAL jit = off; {3}",
        writes ? "READ COMMITTED" : "REPEATABLE READ READ ONLY", kLockTimeoutMs, idle_timeout_ms_,
        writes ? fmt::format("{} SELECT pg_advisory_xact_lock({});", kDurably, kWritersLock) : "");
  }

  /// Sends what has been put off and then `statement`, and returns the result of that. After a
  /// failure, the rest of the transaction fails in the same way.
  arrow::Result<Result> Send(const std::string& statement) {
    ARROW_RETURN_NOT_OK(failure_);
    // Indexing a large catalog, which happens once, may take any time.
    const int timeout_ms = statement.starts_with("CREATE INDEX") ? -1 : kReplyTimeoutMs;
    auto result = Exchange(std::exchange(unsent_, "") + statement, timeout_ms);
    failure_ = result.status();
    return result;
  }

  arrow::Result<Result> Exchange(const std::string& text, int timeout_ms) {
    PGconn* connection = connection_.get();
    if (connection == nullptr || PQsendQuery(connection, text.c_str()) == 0) return Lost();
    Result last(nullptr, PQclear);
    for (;;) {
      for (int unflushed = 0;
           (unflushed = PQflush(connection)) != 0 || PQisBusy(connection) != 0;) {
        pollfd socket{PQsocket(connection), POLLIN};
        if (unflushed > 0) socket.events |= POLLOUT;
        const int ready = unflushed < 0 ? 1 : poll(&socket, 1, timeout_ms);
        if (ready == 0) return Lost("it has stopped answering");
        if (unflushed < 0 || PQconsumeInput(connection) == 0) return Lost();
      }
      Result next(PQgetResult(connection), PQclear);
      if (!next) break;
      if (!last || PQresultStatus(last.get()) != PGRES_FATAL_ERROR) last = std::move(next);
    }
    if (PQstatus(connection) != CONNECTION_OK || !last) return Lost();
    if (PQresultStatus(last.get()) != PGRES_FATAL_ERROR) return last;
    const std::string state = FirstLine(PQresultErrorField(last.get(), PG_DIAG_SQLSTATE));
    const std::string why = FirstLine(PQresultErrorField(last.get(), PG_DIAG_MESSAGE_PRIMARY));
    if (state == "55P03") return Retryable(place_ + " is locked by another process");
    if (IsPassing(state)) return Lost(why);
    return arrow::Status::IOError(
        place_, ": ", why,
        state == "42501" ? ". Connect as the owner of the lake's tables, who may create more" : "");
  }

  arrow::Status Lost(std::string why = "") {
    if (why.empty()) why = FirstLine(PQerrorMessage(connection_.get()));
    connection_.reset();
    return Retryable(fmt::format("{} is not available: {}", place_, why));
  }

  void Beat(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, kHeartbeat, [&] { return stop.stop_requested(); })) {
      if (InTransaction()) std::ignore = Send("SELECT 1");
    }
  }

  const std::string place_;
  PostgresLogin login_;
  std::mutex mutex_;  // Guards what follows from the heartbeat.
  Connection connection_{nullptr, PQfinish};
  std::string unsent_;
  arrow::Status failure_;
  int64_t idle_timeout_ms_ = kIdleTimeoutMs;
  bool in_doubt_ = false;
  std::jthread heart_{[this](const std::stop_token& stop) { Beat(stop); }};
};

}  // namespace

std::unique_ptr<SqlConnection> ConnectPostgres(const std::string& connection,
                                               const std::string& shown) {
  return std::make_unique<PostgresConnection>(connection, shown);
}

}  // namespace tailrace::lake
