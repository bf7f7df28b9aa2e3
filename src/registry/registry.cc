#include "tailrace/registry/registry.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include <fmt/format.h>

#include "registry/client.h"
#include "tailrace/base/clock.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using registry::Client;

constexpr size_t kMaxFetchers = 4;
constexpr int64_t kFirstBackoffMs = 100;
constexpr int64_t kMaxBackoffMs = 5000;
/// An id that does not exist may be given out later. So that answer is soon forgotten, but not
/// before it has been used, or else a batch with many such ids could never have them all.
constexpr int64_t kUsedAbsenceMs = 1000;
constexpr int64_t kUnusedAbsenceMs = 600'000;

}  // namespace

class Registry::State {
 public:
  explicit State(RegistryOptions options) : client_{std::move(options), stop_.get_token()} {}
  ~State() { stop_.request_stop(); }

  arrow::Result<std::vector<Found>> Find(std::span<const SchemaId> ids) {
    std::unique_lock lock(mutex_);
    const int64_t now_ms = SystemClock().SteadyMs();
    std::erase_if(fetches_, [&](const auto& known) { return known.second.forget_ms < now_ms; });
    // Patience runs from an id's first mention, so a slow registry holds a thread only once.
    int64_t wait_ms = 0;
    for (const SchemaId& id : ids) {
      if (cache_.contains(id)) continue;
      Start(id, now_ms);
      wait_ms = std::max(wait_ms, fetches_[id].met_ms + patience_ms_ - now_ms);
    }
    std::span<const SchemaId> rest = ids;
    changed_.wait_for(lock, std::chrono::milliseconds(wait_ms), [&] {
      while (!rest.empty() && IsAnswered(rest[0])) rest = rest.subspan(1);
      return rest.empty() || !fetches_[rest[0]].outage.ok();
    });
    std::vector<Found> found;
    for (const SchemaId& id : ids) {
      if (!IsAnswered(id)) {
        ARROW_RETURN_NOT_OK(fetches_[id].outage);
        return Retryable(
            fmt::format("schema {} has not come from the schema registry yet", id.ToString()));
      }
      found.push_back(cache_.contains(id) ? Found{cache_[id]}
                                          : Found{nullptr, fetches_[id].why_not});
    }
    for (const SchemaId& id : ids) {
      if (cache_.contains(id)) continue;
      int64_t& forget_ms = fetches_[id].forget_ms;
      forget_ms = std::min(forget_ms, SystemClock().SteadyMs() + kUsedAbsenceMs);
    }
    return found;
  }

  void set_patience_ms(int64_t patience_ms) {
    const std::scoped_lock lock(mutex_);
    patience_ms_ = patience_ms;
  }

  Entry Cached(const SchemaId& id) {
    const std::scoped_lock lock(mutex_);
    return cache_.contains(id) ? cache_[id] : nullptr;
  }

  Entry Seed(RegisteredSchema schema, const std::string& subject) {
    const std::scoped_lock lock(mutex_);
    auto entry = std::make_shared<const RegisteredSchema>(std::move(schema));
    cache_[{entry->number}] = entry;
    if (!entry->guid.empty()) cache_[{.guid = entry->guid}] = entry;
    if (!subject.empty()) seeded_[subject].push_back(entry);
    return entry;
  }

  arrow::Result<Entry> BySubject(const std::string& subject, Client::Version version) {
    const std::vector<Entry> seeded = Seeded(subject);
    if (!seeded.empty()) return version == Client::Version::kFirst ? seeded.front() : seeded.back();
    if (offline()) return nullptr;
    return client_.BySubject(subject, version);
  }

  arrow::Result<Entry> ByText(const std::string& subject, SchemaFormat format,
                              const SchemaText& schema, Client::IfNew if_new) {
    for (const Entry& entry : Seeded(subject)) {
      if (entry->format == format && entry->schema.text == schema.text) return entry;
    }
    const bool dry_run = client_.options.dry_run;
    Entry entry;
    if (!offline()) {
      ARROW_ASSIGN_OR_RAISE(
          entry, client_.ByText(subject, format, schema, dry_run ? Client::IfNew::kLeave : if_new));
    }
    if (entry || if_new == Client::IfNew::kLeave) return entry;
    if (!dry_run) return ConfigFault("a registry without a URL registers nothing. Seed the schema");
    const int32_t number = next_made_up_--;
    std::string guid = WriteFrame({number});
    guid.resize(16);
    return Seed({number, guid, format, schema}, subject);
  }

 private:
  /// The state of an id that is not in the cache.
  struct Fetch {
    int64_t met_ms = SystemClock().SteadyMs();
    bool under_way = false;
    std::string why_not;
    int64_t forget_ms = INT64_MAX;
    arrow::Status outage;
    int64_t backoff_ms = 0;
    int64_t retry_ms = 0;
  };

  bool offline() const { return client_.options.url.empty(); }

  std::vector<Entry> Seeded(const std::string& subject) {
    const std::scoped_lock lock(mutex_);
    return seeded_.contains(subject) ? seeded_[subject] : std::vector<Entry>();
  }

  bool IsAnswered(const SchemaId& id) {
    return cache_.contains(id) || !fetches_[id].why_not.empty();
  }

  void Start(const SchemaId& id, int64_t now_ms) {
    Fetch& fetch = fetches_[id];
    if (fetch.under_way || !fetch.why_not.empty() || now_ms < fetch.retry_ms) return;
    if (offline()) {
      fetch.why_not = fmt::format("schema {} was not seeded", id.ToString());
      return;
    }
    fetch.under_way = true;
    queue_.push_back(id);
    if (fetchers_.size() < std::min(++unfinished_, kMaxFetchers)) {
      fetchers_.emplace_back([this] { FetchQueued(); });
    }
    changed_.notify_all();
  }

  void FetchQueued() {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, client_.stop, [&] { return !queue_.empty(); }) &&
           !client_.stop.stop_requested()) {
      const SchemaId id = queue_.front();
      queue_.pop_front();
      lock.unlock();
      const arrow::Result<Found> found = Catching([&] { return client_.ById(id); });
      lock.lock();
      --unfinished_;
      const int64_t now_ms = SystemClock().SteadyMs();
      Fetch& fetch = fetches_[id];
      if (!found.ok()) {
        const int64_t wait_ms = std::clamp(2 * fetch.backoff_ms, kFirstBackoffMs, kMaxBackoffMs);
        // Only an outage may pass, so any other failure is the answer for good.
        const bool may_pass = FailureOf(found.status()) == Failure::kRetryable;
        fetch = {.outage = found.status(),
                 .backoff_ms = wait_ms,
                 .retry_ms = may_pass ? now_ms + wait_ms : INT64_MAX};
      } else if (!found->entry) {
        fetch = {.why_not = found->why_not, .forget_ms = now_ms + kUnusedAbsenceMs};
      } else {
        cache_[id] = found->entry;
        fetches_.erase(id);
      }
      changed_.notify_all();
    }
  }

  std::stop_source stop_;
  const Client client_;
  std::atomic<int32_t> next_made_up_ = INT32_MAX;

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable_any changed_;
  int64_t patience_ms_ = kDefaultPatienceMs;
  std::map<SchemaId, Entry> cache_;
  std::map<std::string, std::vector<Entry>> seeded_;
  std::map<SchemaId, Fetch> fetches_;
  std::deque<SchemaId> queue_;
  size_t unfinished_ = 0;
  std::vector<std::jthread> fetchers_;  // Last, so that they end first.
};

arrow::Result<std::shared_ptr<Registry>> Registry::Make(RegistryOptions options) {
  options = WithoutUserInUrl(std::move(options));
  if (!options.url.empty()) ARROW_RETURN_NOT_OK(CheckRegistryUrl(options.url));
  while (options.url.ends_with('/')) options.url.pop_back();
  for (const auto& [name, value] : options.properties) {
    ARROW_RETURN_NOT_OK(CheckRegistryProperty(name, value));
  }
  return std::shared_ptr<Registry>(new Registry(std::make_unique<State>(std::move(options))));
}

Registry::Registry(std::unique_ptr<State> state) : state_(std::move(state)) {}
Registry::~Registry() = default;

arrow::Result<std::vector<Registry::Found>> Registry::Find(std::span<const SchemaId> ids) {
  return state_->Find(ids);
}

void Registry::set_patience_ms(int64_t patience_ms) { state_->set_patience_ms(patience_ms); }

Registry::Entry Registry::Cached(const SchemaId& id) const { return state_->Cached(id); }

void Registry::Seed(RegisteredSchema schema, const std::string& subject) {
  state_->Seed(std::move(schema), subject);
}

arrow::Result<Registry::Entry> Registry::Register(const std::string& subject, SchemaFormat format,
                                                  const SchemaText& schema) {
  return state_->ByText(subject, format, schema, Client::IfNew::kRegister);
}

arrow::Result<Registry::Entry> Registry::LookUp(const std::string& subject, SchemaFormat format,
                                                const SchemaText& schema) {
  return state_->ByText(subject, format, schema, Client::IfNew::kLeave);
}

arrow::Result<Registry::Entry> Registry::Latest(const std::string& subject) {
  return state_->BySubject(subject, Client::Version::kLatest);
}

arrow::Result<Registry::Entry> Registry::First(const std::string& subject) {
  return state_->BySubject(subject, Client::Version::kFirst);
}

}  // namespace tailrace
