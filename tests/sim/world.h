#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <ucontext.h>

#include "base/scheduler.h"
#include "tailrace/base/clock.h"

namespace tailrace::sim {

enum class Service : uint8_t { kKafka, kCatalog, kDisk };

/// How much more often than a read it meets a fault.
enum class Risk : uint8_t { kRead = 1, kWrite = 10 };

/// One read in so many meets each fault. 0 is never.
struct FaultRates {
  int64_t crash = 0;
  int64_t freeze = 0;
  int64_t delay = 0;
  int64_t refusal = 0;
  int64_t lost_reply = 0;
  int64_t disk_error = 0;
};

/// How often each kind of thing has happened.
using Counts = std::map<std::string, int64_t>;

struct Process {
  std::string name;
  /// It runs on only to free its memory: every request fails and changes nothing.
  bool killed = false;
  bool ended = false;
  /// It was given an error that may end it.
  bool excused = false;
  /// While set, no other process runs.
  bool holds_catalog = false;
  int64_t frozen_until_ms = 0;
  int64_t cut_off_until_ms = 0;
};

/// Time, chance and faults, all from one seed. The threads of its processes are coroutines, which
/// change turns only when one sleeps. The caller is a process too, but meets no fault. While a
/// world exists it is the library's clock, its threads and its source of UUIDs.
class World final : public Clock, public Scheduler {
 public:
  /// With `verbose`, prints each request and fault.
  explicit World(uint64_t seed, bool verbose = false);
  ~World() override;

  int64_t SteadyMs() override { return now_ms_; }
  int64_t WallUs() override;
  void SleepMs(int64_t duration_ms) override;
  void Start(std::move_only_function<void()> task) override;
  void Wait(const std::function<bool()>& is_done, std::optional<int64_t> timeout_ms) override;

  /// Both ends are included.
  int64_t Between(int64_t least, int64_t most);
  bool OneIn(int64_t count) { return count > 0 && Between(1, count) == 1; }

  /// `event` must not sleep.
  void After(int64_t delay_ms, std::function<void()> event);

  Process& Spawn(std::string name, std::function<void()> body);
  Process& current() { return *running_->process; }
  void Kill(Process& process);
  void Freeze(Process& process);
  /// Kills every process, and waits for them to end.
  void KillAll();
  /// Hears of each process that is killed, at once.
  void OnKill(std::function<void(Process&)> listener) { listeners_.push_back(std::move(listener)); }

  void set_rates(const FaultRates& rates) { rates_ = rates; }
  const FaultRates& rates() const { return rates_; }
  void StartOutage(Service service, int64_t duration_ms);
  /// Whether a process's background threads can reach `service` now.
  bool CanReach(const Process& process, Service service) const;
  /// Whether the present request meets a fault of this rate, which is then noted as `what`.
  bool Strikes(int64_t rate, Risk risk, const char* what);

  /// Takes a little time, in which the process may be killed, frozen or held up.
  arrow::Status Travel(Risk risk);
  /// A request on its way. A failure means that it did not arrive.
  arrow::Status Send(Service service, Risk risk, const char* what);
  /// Its reply. A failure is retryable unless the process was killed.
  arrow::Status Receive(Risk risk);

  /// Runs `serve`, which returns a Status or a Result, between those two.
  template <typename Serve>
  auto Request(Service service, Risk risk, const char* what, Serve serve) -> decltype(serve()) {
    ARROW_RETURN_NOT_OK(Send(service, risk, what));
    auto reply = serve();
    ARROW_RETURN_NOT_OK(Receive(risk));
    return reply;
  }

  /// Counts an event, and adds it to the trace.
  void Note(const char* what);
  void Trace(std::string_view line);
  const Counts& counts() const { return counts_; }
  /// Differs between any two histories that differ.
  uint64_t trace_hash() const { return trace_hash_; }

 private:
  struct Thread {
    Process* process;
    std::move_only_function<void()> body;
    std::unique_ptr<char[]> stack;
    ucontext_t context;
  };

  void StartIn(Process& process, std::move_only_function<void()> body);
  static void Enter();
  void Resume(Thread& thread);

  std::mt19937_64 random_;
  const bool verbose_;
  int64_t now_ms_ = 0;
  std::multimap<int64_t, std::function<void()>> events_;
  Process caller_{.name = "test"};
  Thread first_thread_{&caller_};
  Thread* running_ = &first_thread_;
  std::list<Thread> threads_;
  std::vector<std::unique_ptr<Process>> processes_;
  std::vector<std::function<void(Process&)>> listeners_;
  FaultRates rates_;
  std::map<Service, int64_t> away_until_ms_;
  Counts counts_;
  uint64_t trace_hash_ = 0;
};

}  // namespace tailrace::sim
