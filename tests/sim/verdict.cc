#include "sim/verdict.h"

#include <algorithm>
#include <ranges>

#include <arrow/scalar.h>
#include <arrow/table.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

namespace tailrace::sim {
namespace {

std::vector<RecordView> CommittedIn(Broker& broker, const std::string& topic) {
  std::vector<RecordView> records;
  for (const PartitionLog& log : broker.topics()[topic].logs) {
    for (const StoredRecord& record : log.records) {
      if (record.transaction && record.transaction->state != Transaction::State::kCommitted)
        continue;
      records.push_back(record.view());
    }
  }
  return records;
}

Rows TopicRows(Broker& broker, const Job& job) {
  Rows rows;
  std::map<std::string, std::string> latest;
  for (const RecordView& record : CommittedIn(broker, "out")) {
    const auto fields = nlohmann::json::parse(*record.value);
    std::vector<std::string> values;
    values.reserve(job.columns.size());
    for (const std::string& column : job.columns) {
      values.push_back(fields.contains(column) ? fields[column].dump() : "null");
    }
    latest[values[0]] = rows.emplace_back(fmt::format("{}", fmt::join(values, " ")));
  }
  return job.changing ? std::ranges::to<Rows>(std::views::values(latest)) : rows;
}

arrow::Result<Rows> TableRows(Lake& lake, const std::string& name,
                              const std::vector<std::string>& columns) {
  ARROW_ASSIGN_OR_RAISE(const Lake::Sample sample, lake.Head(name, INT64_MAX));
  Rows rows(sample.rows->num_rows());
  for (const std::string& column : columns) {
    const auto values = sample.rows->GetColumnByName(column);
    for (int64_t index = 0; std::string& row : rows) {
      if (!row.empty()) row += ' ';
      row += values ? values->GetScalar(index++).ValueOrDie()->ToString() : "null";
    }
  }
  return rows;
}

/// Each is a topic, a partition, an offset and a reason.
arrow::Result<Rows> RejectRows(Broker& broker, Lake* lake) {
  Rows rows;
  if (lake) {
    ARROW_ASSIGN_OR_RAISE(
        rows, TableRows(*lake, "tailrace_rejects", {"topic", "partition", "offset", "reason"}));
  }
  for (const RecordView& letter : CommittedIn(broker, "job-rejects")) {
    std::vector<Header> headers;
    DecodeHeaders(letter.headers, headers);
    const auto header = [&](std::string_view key) {
      return *std::ranges::find(headers, key, &Header::key)->value;
    };
    rows.push_back(fmt::format("{} {} {} {}", header("krabka.source.topic"),
                               header("krabka.source.partition"), header("krabka.source.offset"),
                               header("krabka.error.class")));
  }
  return rows;
}

arrow::Status Compare(const char* what, Rows found, Rows wanted) {
  constexpr int kShown = 5;
  std::ranges::sort(found);
  std::ranges::sort(wanted);
  if (found == wanted) return arrow::Status::OK();
  Rows missing;
  Rows extra;
  std::ranges::set_difference(wanted, found, std::back_inserter(missing));
  std::ranges::set_difference(found, wanted, std::back_inserter(extra));
  return arrow::Status::Invalid(fmt::format(
      "of {} {}, {} are missing {} and {} are extra {}", wanted.size(), what, missing.size(),
      std::views::take(missing, kShown), extra.size(), std::views::take(extra, kShown)));
}

bool IsLate(const Job& job, const Event& event, int64_t watermark) {
  using enum Job::Lateness;
  return (job.lateness == kByTime && watermark > event.t) ||
         (job.lateness == kByWindow && watermark >= event.t - event.t % kWindowMs + kWindowMs);
}

}  // namespace

arrow::Status Judge(const Job& job, const std::vector<Event>& events, Broker& broker, Lake* lake) {
  ARROW_ASSIGN_OR_RAISE(const Rows rejects, RejectRows(broker, lake));
  Rows wanted_rejects;
  std::vector<Event> kept;
  std::map<TopicPartition, int64_t> watermarks;
  for (const Event& event : events) {
    const std::string place =
        fmt::format("{} {} {} ", event.partition.topic, event.partition.partition, event.offset);
    if (event.kind == Event::Kind::kGarbage) {
      wanted_rejects.push_back(place + "malformed");
      continue;
    }
    int64_t& watermark = watermarks[event.partition];
    if (IsLate(job, event, watermark) ||
        (job.idles && std::ranges::contains(rejects, place + "late"))) {
      wanted_rejects.push_back(place + "late");
    } else {
      kept.push_back(event);
    }
    watermark = std::max(watermark, event.t - kMaxDelayMs);
  }
  ARROW_RETURN_NOT_OK(Compare("rejects", rejects, wanted_rejects));
  ARROW_ASSIGN_OR_RAISE(const Rows rows, job.to_table ? TableRows(*lake, "out", job.columns)
                                                      : TopicRows(broker, job));
  return Compare("rows", rows, job.model(kept));
}

}  // namespace tailrace::sim
