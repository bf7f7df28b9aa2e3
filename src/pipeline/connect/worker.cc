#include "pipeline/connect/worker.h"

#include <filesystem>
#include <thread>

#include <fmt/format.h>

#include "base/text.h"
#include "lake/location.h"
#include "pipeline/connect/compile.h"
#include "pipeline/connect/connector.h"
#include "runtime/group_marks.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/pipeline/offsets.h"

namespace tailrace::connect {

namespace {

/// A caller must not make a catalog of some other database on the worker's disk.
arrow::Status CheckCatalogFile(const LakeOptions& options) {
  const auto start = lake::CatalogPathStart(options.catalog);
  std::error_code absent;
  if (!start || !std::filesystem::exists(options.catalog.substr(*start), absent))
    return arrow::Status::OK();
  // Another connector may be making the lake just now.
  for (int attempt = 0; attempt < 50; ++attempt) {
    if (const auto lake = Lake::OpenIfExists(options); !lake.ok() || *lake)
      return arrow::Status::OK();
    SystemClock().SleepMs(100);
  }
  return ConfigFault(
      "ducklake.catalog_uri: a posted config can only name a file that is new, or a lake's "
      "catalog");
}

}  // namespace

/// The worker's mutex guards it all.
struct Worker::Slot {
  /// Has the supervisor start afresh.
  void Interrupt() {
    is_current = false;
    stop.request_stop();
  }

  void NoteTopics() {
    if (!job) return;
    for (const auto& [topic, counts] : job->metrics().total.committed.by_topic) {
      if (counts.records > std::exchange(records_seen[topic], counts.records))
        status.topics.insert(topic);
    }
  }

  bool exists = false;
  ConnectorStatus status;
  /// Whether the supervisor has acted on the last change.
  bool is_current = false;
  bool is_supervised = false;
  std::stop_source stop;
  const PipelineJob* job = nullptr;
  std::map<std::string, int64_t> records_seen;
  std::jthread supervisor;
};

Worker::Worker(WorkerSettings settings, JobOptions options)
    : settings_(std::move(settings)), options_(options) {}

arrow::Result<std::unique_ptr<Worker>> Worker::Make(WorkerSettings settings, JobOptions options) {
  std::unique_ptr<Worker> worker(new Worker(std::move(settings), options));
  const auto apply = [self = worker.get()](const std::vector<Change>& changes) {
    self->Apply(changes);
  };
  ARROW_ASSIGN_OR_RAISE(worker->log_, ConfigLog::Open(worker->settings_, apply));
  return worker;
}

Worker::~Worker() {
  log_.reset();
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, slot] : slots_) {
      slot->exists = false;
      slot->Interrupt();
    }
    changed_.notify_all();
  }
  slots_.clear();
}

void Worker::Apply(const std::vector<Change>& changes) {
  const std::scoped_lock lock(mutex_);
  for (const Change& change : changes) {
    auto& slot = slots_[change.name];
    if (!slot) slot = std::make_unique<Slot>();
    ConnectorStatus& status = slot->status;
    const bool has_failed = !status.failure.empty();
    if (change.kind == Change::Kind::kConfig) {
      const bool is_same = slot->exists && status.config == change.config;
      slot->exists = !change.erases;
      status.config = change.config;
      if (change.erases) status.topics.clear();
      if (!is_same || has_failed) slot->Interrupt();
    } else if (change.kind == Change::Kind::kWish) {
      if (std::exchange(status.wish, change.wish) != change.wish) slot->Interrupt();
    } else if (!change.erases && (has_failed || !change.only_if_failed)) {
      slot->Interrupt();
    }
    if (!slot->is_current) status.failure.clear();
  }
  for (auto& [name, slot] : slots_) {
    if (!slot->exists || std::exchange(slot->is_supervised, true)) continue;
    slot->supervisor = std::jthread(&Worker::Supervise, this, name, std::ref(*slot));
  }
  std::erase_if(slots_, [](const auto& entry) {
    return !entry.second->is_supervised && entry.second->status.wish == Wish::kRunning;
  });
  changed_.notify_all();
}

arrow::Result<PipelineSpec> Worker::PipelineOf(const Properties& config, bool logs_notes) const {
  Compiled compiled = Compile(config, settings_, Author::kCaller);
  Problems problems;
  for (const auto& [key, message] : compiled.faults)
    problems.Add({key}, fmt::format("{}: {}", key, message));
  ARROW_RETURN_NOT_OK(problems.ToStatus());
  for (const auto& [key, message] : logs_notes ? compiled.notes : std::vector<Remark>()) {
    Log(LogLevel::kInfo, fmt::format("connector {}: {} no longer matters: {}",
                                     Quoted(compiled.spec.connector->name), key, message));
  }
  compiled.spec.lake = WithAbsolutePaths(*compiled.spec.lake, "");
  ARROW_RETURN_NOT_OK(CheckCatalogFile(*compiled.spec.lake));
  return std::move(compiled.spec);
}

arrow::Status Worker::RunTask(Slot& slot, std::unique_lock<std::mutex>& lock) {
  const Properties config = slot.status.config;
  const std::stop_token stop = slot.stop.get_token();
  lock.unlock();
  const auto publish = [&](const PipelineJob* job) {
    const std::scoped_lock again(mutex_);
    slot.NoteTopics();
    slot.records_seen.clear();
    slot.job = job;
  };
  const arrow::Status status = Catching([&] {
    ARROW_ASSIGN_OR_RAISE(PipelineSpec spec, PipelineOf(config, /*logs_notes=*/true));
    PipelineJob job(std::move(spec), Problems(), options_);
    publish(&job);
    const arrow::Status ended = Catching([&] { return job.Run(stop); });
    publish(nullptr);
    return ended;
  });
  lock.lock();
  return status;
}

void Worker::Supervise(const std::string& name, Slot& slot) {
  std::unique_lock lock(mutex_);
  while (slot.exists) {
    slot.is_current = true;
    slot.stop = {};
    slot.status.task = slot.status.wish;
    changed_.notify_all();
    Log(LogLevel::kInfo,
        fmt::format("connector {} is {}", Quoted(name), Lower(WishName(slot.status.wish))));
    if (slot.status.wish == Wish::kRunning) {
      if (const arrow::Status status = RunTask(slot, lock); !status.ok()) {
        Log(LogLevel::kError,
            fmt::format("connector {} has failed: {}", Quoted(name), status.message()));
        if (slot.is_current) slot.status.failure = Redact(status.message());
      }
    }
    changed_.wait(lock, [&] { return !slot.is_current; });
  }
  slot.status.topics.clear();
  slot.is_current = true;
  slot.is_supervised = false;
  changed_.notify_all();
}

std::map<std::string, ConnectorStatus> Worker::connectors() {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, ConnectorStatus> all;
  for (const auto& [name, slot] : slots_) {
    slot->NoteTopics();
    if (!slot->exists) continue;
    all[name] = slot->status;
    if (slot->job) all[name].metrics = slot->job->metrics();
  }
  return all;
}

void Worker::AwaitTask(const std::string& name) {
  constexpr std::chrono::seconds kPatience{20};
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kPatience, [&] {
    return !slots_.contains(name) || slots_.at(name)->is_current || !slots_.at(name)->is_supervised;
  });
}

void Worker::ForgetTopics(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (!slots_.contains(name)) return;
  slots_.at(name)->NoteTopics();
  slots_.at(name)->status.topics.clear();
}

arrow::Result<Offsets> Worker::OffsetsOf(const Properties& config) const {
  ARROW_ASSIGN_OR_RAISE(const PipelineSpec spec, PipelineOf(config));
  ARROW_ASSIGN_OR_RAISE(const auto stages, ReadOffsets(spec));
  Offsets offsets;
  for (const PartitionLag& lag : stages[0].partitions) {
    if (lag.next_offset) offsets[lag.partition] = *lag.next_offset;
  }
  if (!offsets.empty()) return offsets;
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(spec.kafka));
  ARROW_ASSIGN_OR_RAISE(const GroupOffsets committed, cluster->ReadGroup(spec.name, {}));
  for (const auto& [partition, offset] : committed) offsets[partition] = offset.next_offset;
  return offsets;
}

arrow::Status Worker::Move(const Properties& config,
                           const std::map<TopicPartition, std::optional<int64_t>>& offsets) const {
  ARROW_ASSIGN_OR_RAISE(const PipelineSpec spec, PipelineOf(config));
  const bool to_latest = spec.connector->offset_reset == "latest";
  if (offsets.empty()) {
    return ResetOffsets(spec, Start{to_latest ? Start::Kind::kLatest : Start::Kind::kEarliest});
  }
  ARROW_ASSIGN_OR_RAISE(const auto stages, ReadOffsets(spec));
  ARROW_ASSIGN_OR_RAISE(const Offsets present, OffsetsOf(config));
  Positions positions;
  for (const auto& [partition, offset] : present) positions[partition] = {offset};
  for (const auto& [partition, offset] : offsets) {
    const auto lag = std::ranges::find(stages[0].partitions, partition, &PartitionLag::partition);
    if (lag == stages[0].partitions.end()) {
      return ConfigFault("the connector does not read " + partition.ToString());
    }
    if (offset && (offset < lag->start_offset || offset > lag->end_offset)) {
      return ConfigFault(fmt::format("{} has only the offsets {} to {}", partition.ToString(),
                                     lag->start_offset, lag->end_offset));
    }
    positions[partition] = {offset.value_or(to_latest ? lag->end_offset : lag->start_offset)};
  }
  // The lake's positions are what counts, so the group may hold the new ones first.
  ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(spec.kafka));
  ARROW_RETURN_NOT_OK(cluster->WriteGroup(spec.name, MarkedOffsets(positions, "")));
  return ResetOffsets(spec, Start{.kind = Start::Kind::kGroup, .group = spec.name});
}

}  // namespace tailrace::connect
