// Commits small batches to lakes in turns, with no broker, and prints each lake's median seconds
// for a commit, one a line.
//
//     tailrace_bench_commits TABLES COMMITS ROWS upkeep|none CATALOG DATA [CATALOG DATA]...

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/record_batch.h>

#include "tailrace/base/status.h"
#include "tailrace/base/waiter.h"
#include "tailrace/lake/upkeep.h"
#include "tailrace/runtime/lake_committer.h"

namespace {

using namespace tailrace;

const TopicPartition kPartition = {"events", 0};

/// Each row's values follow from its id.
arrow::Result<std::shared_ptr<arrow::RecordBatch>> Rows(int64_t first, int64_t count) {
  const auto time_type = arrow::timestamp(arrow::TimeUnit::MICRO, "UTC");
  arrow::Int64Builder ids;
  arrow::TimestampBuilder times(time_type, arrow::default_memory_pool());
  arrow::Int64Builder users;
  arrow::StringBuilder pages;
  arrow::DoubleBuilder amounts;
  for (int64_t id = first; id < first + count; ++id) {
    const uint64_t mixed = static_cast<uint64_t>(id) * 0x9E3779B97F4A7C15 >> 20;
    ARROW_RETURN_NOT_OK(ids.Append(id));
    ARROW_RETURN_NOT_OK(times.Append(1'767'225'600'000'000 + id * 1000));
    ARROW_RETURN_NOT_OK(users.Append(static_cast<int64_t>(mixed % 1'000'003)));
    ARROW_RETURN_NOT_OK(pages.Append("/page/" + std::to_string(mixed % 997)));
    ARROW_RETURN_NOT_OK(amounts.Append(static_cast<double>(mixed % 100'019) / 100));
  }
  const std::pair<const char*, arrow::ArrayBuilder*> builders[] = {
      {"id", &ids}, {"time", &times}, {"user", &users}, {"page", &pages}, {"amount", &amounts}};
  arrow::FieldVector fields;
  arrow::ArrayVector columns;
  for (const auto& [name, builder] : builders) {
    fields.push_back(arrow::field(name, builder->type()));
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), builder->Finish());
  }
  return arrow::RecordBatch::Make(arrow::schema(fields), count, columns);
}

struct Writer {
  arrow::Status Open(const LakeOptions& options, bool with_upkeep) {
    ARROW_ASSIGN_OR_RAISE(const auto lake, Lake::OpenOrCreate(options));
    ARROW_ASSIGN_OR_RAISE(committer, MakeLakeCommitter(lake, {.pipeline = "bench"}));
    ARROW_ASSIGN_OR_RAISE(const Positions positions, committer->Claim({{kPartition, {}}}));
    offset = positions.at(kPartition).next_offset;
    if (with_upkeep) upkeep.emplace(lake, options);
    return arrow::Status::OK();
  }

  arrow::Status Commit(int64_t tables, const std::shared_ptr<arrow::RecordBatch>& rows) {
    const auto began = std::chrono::steady_clock::now();
    for (int64_t table = 0; table < tables; ++table) {
      ARROW_ASSIGN_OR_RAISE(Sink * sink, committer->Table("t" + std::to_string(table)));
      ARROW_RETURN_NOT_OK(Waiter().Retry([&] { return sink->Write(rows).status(); }));
    }
    ARROW_ASSIGN_OR_RAISE(const auto commit, committer->Seal({{kPartition, {++offset}}}));
    ARROW_RETURN_NOT_OK(Waiter().Retry([&] { return commit->Publish(); }));
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
    return arrow::Status::OK();
  }

  std::unique_ptr<Committer> committer;
  std::optional<LakeUpkeep> upkeep;
  int64_t offset = 0;
  std::vector<double> seconds;
};

arrow::Status Run(const std::vector<std::string>& arguments) {
  if (arguments.size() < 6) return arrow::Status::Invalid("see the top of bench/commits.cc");
  const int64_t tables = std::stoll(arguments[0]);
  const int64_t commits = std::stoll(arguments[1]);
  const int64_t rows = std::stoll(arguments[2]);
  std::vector<Writer> writers((arguments.size() - 4) / 2);
  for (size_t next = 4; Writer& writer : writers) {
    ARROW_RETURN_NOT_OK(
        writer.Open({arguments[next], arguments[next + 1]}, arguments[3] == "upkeep"));
    next += 2;
  }
  for (int64_t commit = 0; commit < commits; ++commit) {
    ARROW_ASSIGN_OR_RAISE(const auto batch, Rows(commit * rows, rows));
    for (Writer& writer : writers) ARROW_RETURN_NOT_OK(writer.Commit(tables, batch));
  }
  for (Writer& writer : writers) {
    if (writer.upkeep) writer.upkeep->Finish();
    std::ranges::sort(writer.seconds);
    std::printf("%.9f\n", writer.seconds[writer.seconds.size() / 2]);
  }
  return arrow::Status::OK();
}

}  // namespace

int main(int argc, char** argv) {
  const arrow::Status status = Catching([&] { return Run({argv + 1, argv + argc}); });
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
