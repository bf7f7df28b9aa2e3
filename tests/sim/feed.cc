#include "sim/feed.h"

#include <fmt/format.h>

#include "base/text.h"

namespace tailrace::sim {
namespace {

std::optional<std::string> ValueOf(const Event& e) {
  if (e.kind == Event::Kind::kTombstone) return std::nullopt;
  if (e.kind == Event::Kind::kGarbage) return fmt::format(R"({{"id":{},"k)", e.id);
  return fmt::format(R"({{"id":{},"k":{},"t":{},"v":{}{}}})", e.id, e.k, e.t, e.v,
                     e.is_novel ? fmt::format(R"(.5,"w":{})", e.id) : "");
}

}  // namespace

Feed::Feed(Broker& broker, const Job& job)
    : broker_(broker), world_(broker.world()), job_(job), keys_(world_.Between(1, 20)) {
  for (const std::string& topic : job.topics) {
    broker.topics()[topic] = {.id = NewUuid(),
                              .logs = std::vector<PartitionLog>(world_.Between(1, 4))};
  }
}

Event Feed::NextEvent() {
  Event event{.id = ++last_id_, .k = world_.Between(1, keys_), .v = world_.Between(0, 99)};
  event.t = world_.WallUs() / 1000 - world_.Between(0, world_.OneIn(10) ? 2000 : kMaxDelayMs);
  event.is_novel = job_.evolves && world_.OneIn(40);
  if (job_.has_tombstones && world_.OneIn(6)) event.kind = Event::Kind::kTombstone;
  if (world_.OneIn(30)) event.kind = Event::Kind::kGarbage;
  const std::string& topic = job_.topics[world_.Between(0, std::ssize(job_.topics) - 1)];
  const int64_t choice = job_.partitioned ? event.k : world_.Between(0, 1000);
  event.partition = {topic, static_cast<int32_t>(choice % broker_.topics()[topic].logs.size())};
  event.offset = broker_.Find(event.partition)->end;
  return event;
}

void Feed::SendSome() {
  if (world_.OneIn(3)) Finish();
  if (!transaction_ && world_.OneIn(8)) {
    transaction_ = std::make_shared<Transaction>();
    before_transaction_ = events_.size();
  }
  for (int64_t count = world_.Between(0, world_.OneIn(10) ? 60 : 8); count > 0; --count) {
    const Event& event = events_.emplace_back(NextEvent());
    StoredRecord record({std::to_string(event.k), ValueOf(event)});
    record.transaction = transaction_;
    broker_.Append(event.partition, std::move(record));
  }
}

void Feed::Finish() {
  if (!transaction_) return;
  const bool aborts = world_.OneIn(3);
  if (aborts) events_.resize(before_transaction_);
  broker_.End(std::exchange(transaction_, nullptr),
              aborts ? Transaction::State::kAborted : Transaction::State::kCommitted);
}

}  // namespace tailrace::sim
