#include "tailrace/topology/tally.h"

namespace tailrace {
namespace {

void Add(const std::map<std::string, int64_t>& from, std::map<std::string, int64_t>& to) {
  constexpr size_t kMaxNames = 1000;
  for (const auto& [name, count] : from) {
    to[to.size() < kMaxNames || to.contains(name) ? name : ""] += count;
  }
}

}  // namespace

Tally& Tally::operator+=(const Tally& other) {
  batches += other.batches;
  records_in += other.records_in;
  rows_out += other.rows_out;
  rejected += other.rejected;
  dead_letters += other.dead_letters;
  tombstones += other.tombstones;
  processing_ns += other.processing_ns;
  Add(other.rejected_by_reason, rejected_by_reason);
  Add(other.ignored_fields, ignored_fields);
  Add(other.nulled_values, nulled_values);
  for (const auto& [topic, counts] : other.by_topic) {
    by_topic[topic].records += counts.records;
    by_topic[topic].tombstones += counts.tombstones;
  }
  for (const auto& [node, count] : other.rejected_by_node) rejected_by_node[node] += count;
  records_rejected += other.records_rejected;
  records_written += other.records_written;
  records_filtered += other.records_filtered;
  constexpr ptrdiff_t kMaxSamples = 10;
  reject_samples.append_range(other.reject_samples);
  if (std::ssize(reject_samples) > kMaxSamples) {
    reject_samples.erase(reject_samples.begin(), reject_samples.end() - kMaxSamples);
  }
  return *this;
}

}  // namespace tailrace
