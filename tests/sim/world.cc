#include "sim/world.h"

#include <fmt/format.h>

#include "base/substitute.h"
#include "tailrace/base/status.h"

namespace tailrace::sim {
namespace {

constexpr size_t kStackBytes = 1 << 20;
constexpr int64_t kFirstWallUs = 1'767'225'600'000'000;
/// Longer than a session or a transaction may last.
constexpr int64_t kLongestFreezeMs = 4000;

}  // namespace

World::World(uint64_t seed, bool verbose) : random_(seed), verbose_(verbose) {
  substitute<Clock> = this;
  substitute<Scheduler> = this;
  substitute<std::mt19937_64> = &random_;
}

World::~World() {
  substitute<Clock> = nullptr;
  substitute<Scheduler> = nullptr;
  substitute<std::mt19937_64> = nullptr;
}

int64_t World::WallUs() { return kFirstWallUs + now_ms_ * 1000; }

void World::SleepMs(int64_t duration_ms) {
  if (current().holds_catalog) return;
  if (Thread& thread = *running_; &thread != &first_thread_) {
    After(duration_ms, [this, &thread] { Resume(thread); });
    swapcontext(&thread.context, &first_thread_.context);
    return;
  }
  const int64_t until_ms = now_ms_ + duration_ms;
  while (!events_.empty() && events_.begin()->first <= until_ms) {
    const auto event = events_.extract(events_.begin());
    now_ms_ = event.key();
    event.mapped()();
  }
  now_ms_ = until_ms;
}

int64_t World::Between(int64_t least, int64_t most) {
  return least + static_cast<int64_t>(random_() % static_cast<uint64_t>(most - least + 1));
}

void World::After(int64_t delay_ms, std::function<void()> event) {
  events_.emplace(now_ms_ + delay_ms, std::move(event));
}

Process& World::Spawn(std::string name, std::function<void()> body) {
  Process& process = *processes_.emplace_back(std::make_unique<Process>());
  process.name = fmt::format("{}-{}", name, processes_.size());
  StartIn(process, [&process, body = std::move(body)] {
    body();
    process.ended = true;
  });
  return process;
}

void World::Start(std::move_only_function<void()> task) { StartIn(current(), std::move(task)); }

void World::Wait(const std::function<bool()>& is_done, std::optional<int64_t> timeout_ms) {
  const int64_t until_ms = timeout_ms ? now_ms_ + *timeout_ms : INT64_MAX;
  while (now_ms_ < until_ms && !is_done()) SleepMs(Between(1, 10));
}

void World::StartIn(Process& process, std::move_only_function<void()> body) {
  Thread& thread = threads_.emplace_back(&process, std::move(body),
                                         std::make_unique_for_overwrite<char[]>(kStackBytes));
  getcontext(&thread.context);
  thread.context.uc_stack = {.ss_sp = thread.stack.get(), .ss_size = kStackBytes};
  thread.context.uc_link = &first_thread_.context;
  makecontext(&thread.context, Enter, 0);
  After(0, [this, &thread] { Resume(thread); });
}

void World::Enter() {
  Thread& thread = *static_cast<World&>(SystemClock()).running_;
  thread.body();
  thread.body = nullptr;
}

void World::Resume(Thread& thread) {
  if (thread.process->frozen_until_ms > now_ms_) {
    After(thread.process->frozen_until_ms - now_ms_, [this, &thread] { Resume(thread); });
    return;
  }
  running_ = &thread;
  swapcontext(&first_thread_.context, &thread.context);
  running_ = &first_thread_;
  if (!thread.body) threads_.remove_if([&](const Thread& other) { return &other == &thread; });
}

void World::Kill(Process& process) {
  if (process.ended || std::exchange(process.killed, true)) return;
  Trace("kills " + process.name);
  for (const auto& listener : listeners_) listener(process);
}

void World::Freeze(Process& process) {
  process.frozen_until_ms = now_ms_ + Between(1, kLongestFreezeMs);
  Trace(fmt::format("freezes {} until {}", process.name, process.frozen_until_ms));
}

void World::KillAll() {
  for (const auto& process : processes_) Kill(*process);
  for (const auto& process : processes_) {
    while (!process->ended) SleepMs(100);
  }
}

void World::StartOutage(Service service, int64_t duration_ms) {
  Note("outage");
  away_until_ms_[service] = now_ms_ + duration_ms;
}

bool World::CanReach(const Process& process, Service service) const {
  if (&process == &caller_) return true;
  const auto away = away_until_ms_.find(service);
  return !process.killed && process.frozen_until_ms <= now_ms_ &&
         (service == Service::kDisk || process.cut_off_until_ms <= now_ms_) &&
         (away == away_until_ms_.end() || away->second <= now_ms_);
}

bool World::Strikes(int64_t rate, Risk risk, const char* what) {
  if (rate == 0 || &current() == &caller_ || current().killed) return false;
  if (Between(1, rate) > std::to_underlying(risk)) return false;
  Note(what);
  return true;
}

arrow::Status World::Travel(Risk risk) {
  Process& process = current();
  if (Strikes(rates_.crash, risk, "crash")) Kill(process);
  if (!process.holds_catalog && Strikes(rates_.freeze, risk, "freeze")) Freeze(process);
  SleepMs(Strikes(rates_.delay, risk, "delay") ? Between(1, 2000) : Between(1, 3));
  return process.killed ? arrow::Status::IOError("killed") : arrow::Status::OK();
}

arrow::Status World::Send(Service service, Risk risk, const char* what) {
  ARROW_RETURN_NOT_OK(Travel(risk));
  if (!CanReach(current(), service)) {
    SleepMs(Between(1, 300));
    return Retryable("the service is away");
  }
  if (Strikes(rates_.refusal, risk, "refusal")) return Retryable("the request was lost");
  Trace(what);
  return arrow::Status::OK();
}

arrow::Status World::Receive(Risk risk) {
  ARROW_RETURN_NOT_OK(Travel(risk));
  return Strikes(rates_.lost_reply, risk, "lost reply") ? Retryable("the reply was lost")
                                                        : arrow::Status::OK();
}

void World::Note(const char* what) {
  ++counts_[what];
  Trace(what);
}

void World::Trace(std::string_view line) {
  trace_hash_ = trace_hash_ * 31 + std::hash<std::string_view>()(line) + now_ms_;
  if (verbose_) fmt::println("{:6} {:10} {}", now_ms_, current().name, line);
}

}  // namespace tailrace::sim
