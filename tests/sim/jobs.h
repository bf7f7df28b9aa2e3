#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tailrace/record/records.h"

namespace tailrace::sim {

inline constexpr int64_t kMaxDelayMs = 300;
inline constexpr int64_t kWindowMs = 1000;

/// One committed input record: `{"id": …, "k": …, "v": …, "t": …}`, keyed by `k`.
struct Event {
  enum class Kind : uint8_t { kRow, kGarbage, kTombstone };

  Kind kind = Kind::kRow;
  int64_t id = 0;
  int64_t k = 0;
  int64_t v = 0;
  int64_t t = 0;
  /// Its `v` has ".5" after it, and it has a field `w`, which is its `id`.
  bool is_novel = false;
  TopicPartition partition;
  int64_t offset = 0;
};

/// Each row's values, with spaces between them.
using Rows = std::vector<std::string>;

/// A pipeline with one sink, called `out`, and what it must write.
struct Job {
  enum class Lateness : uint8_t { kNever, kByWindow, kByTime };

  std::string name;
  std::vector<std::string> topics = {"a"};
  /// Further keys of each source.
  std::string source_keys;
  /// Without one, the sink takes the source's rows.
  std::string sql;
  bool to_table = false;
  std::string sink_keys;
  /// Those that are compared.
  std::vector<std::string> columns;

  /// Each `k` keeps to one partition. Otherwise a topic without state may also gain partitions.
  bool partitioned = false;
  bool has_tombstones = false;
  /// Its columns are inferred, and some events are novel.
  bool evolves = false;
  /// Only the last record of each value of the first column counts.
  bool changing = false;
  Lateness lateness = Lateness::kNever;
  /// Partitions go idle, so rows beyond those that the log makes late may be.
  bool idles = false;

  /// The answer, computed plainly from the events that were not set aside, in the order sent.
  std::function<Rows(const std::vector<Event>&)> model;
};

const std::vector<Job>& Jobs();

/// The text of its pipeline file.
std::string PipelineFileOf(const Job& job);

}  // namespace tailrace::sim
