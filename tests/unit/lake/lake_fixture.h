#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <arrow/json/from_string.h>
#include <arrow/record_batch.h>
#include <arrow/table.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "base/text.h"
#include "lake/sql_connection.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/json_encoder.h"
#include "tailrace/runtime/lake_committer.h"

namespace tailrace::lake_test {

using Batch = std::shared_ptr<arrow::RecordBatch>;
using testing::HasSubstr;

inline const TopicPartition kPartition = {"events", 0};

/// The value, or a failure of the test.
template <typename T>
T Must(arrow::Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}
inline void Must(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

/// From declarations such as "id bigint".
inline arrow::Schema Declare(const std::vector<std::string>& columns) {
  arrow::FieldVector fields;
  for (const auto& column : columns) fields.push_back(Must(ParseColumn(column)));
  return arrow::Schema(fields);
}

/// `rows` is a JSON array of arrays.
inline Batch Rows(const std::vector<std::string>& columns, const std::string& rows) {
  const auto type = arrow::struct_(Declare(columns).fields());
  return Must(
      arrow::RecordBatch::FromStructArray(Must(arrow::json::ArrayFromJSONString(type, rows))));
}

inline Batch OneColumn(const std::shared_ptr<arrow::Array>& values, const std::string& name = "v") {
  return arrow::RecordBatch::Make(arrow::schema({arrow::field(name, values->type())}),
                                  values->length(), {values});
}

/// "id bigint, name varchar"
inline std::string Describe(const arrow::Schema& schema) {
  std::vector<std::string> columns;
  for (const auto& field : schema.fields()) {
    columns.push_back(field->name() + " " + SqlTypeName(*field->type()));
  }
  return fmt::format("{}", fmt::join(columns, ", "));
}

class MovableClock : public Clock {
 public:
  int64_t SteadyMs() override { return now_us / 1000; }
  int64_t WallUs() override { return now_us; }
  void SleepMs(int64_t duration_ms) override { now_us += duration_ms * 1000; }

  int64_t now_us = 1'767'225'600'000'000;
};

/// A new lake, and a committer that holds `kPartition` at offset 0.
class LakeFixture : public testing::Test {
 protected:
  ~LakeFixture() override {
    committer_.reset();
    std::filesystem::remove_all(folder_);
  }

  std::unique_ptr<Committer> NewCommitter(ThreadPool* pool = nullptr) {
    auto committer = Must(MakeLakeCommitter(Must(Lake::OpenOrCreate(options_, clock_)),
                                            {.pipeline = "shop", .pool = pool}));
    Must(committer->Claim({{kPartition, {}}}));
    return committer;
  }

  Sink& Table(const std::string& name = "t") { return *Must(committer_->Table(name)); }

  static arrow::Status Publish(Committer& committer, int64_t next_offset) {
    ARROW_ASSIGN_OR_RAISE(const auto commit, committer.Seal({{kPartition, {next_offset}}}));
    return commit->Publish();
  }

  /// Writes and commits, and returns the indexes of the rows that were left out.
  std::vector<int64_t> Append(const Batch& rows, const std::string& table = "t") {
    std::vector<int64_t> left_out;
    for (const auto& fault : Must(Table(table).Write(rows))) left_out.push_back(fault.index);
    Must(Publish(*committer_, ++offset_));
    return left_out;
  }

  std::shared_ptr<arrow::Table> Read(const std::string& table = "t") {
    const auto sample = Must(lake_->Head(table, INT64_MAX));
    Must(sample.rows->ValidateFull());
    EXPECT_EQ(sample.rows->num_rows(), sample.total_rows);
    return sample.rows;
  }

  /// Each column's values as JSON: `a=1,null b="x","y"`.
  std::string Show(const std::string& table = "t") {
    const auto rows = Must(Read(table)->CombineChunksToBatch());
    std::vector<std::string> columns;
    for (int index = 0; index < rows->num_columns(); ++index) {
      const arrow::StringArray text(
          Must(Must(ToJsonText(*rows->column(index)))->View(arrow::utf8()))->data());
      std::vector<std::string_view> values;
      for (const auto value : text) values.push_back(value.value_or("null"));
      columns.push_back(fmt::format("{}={}", rows->column_name(index), fmt::join(values, ",")));
    }
    return fmt::format("{}", fmt::join(columns, " "));
  }

  /// Runs SQL on the catalog as another process would. Rows end in ";" and values in ",".
  std::string Sql(const std::string& sql) {
    std::vector<std::string> rows;
    for (const lake::SqlRow& row : Must(other_->Query(sql, {}))) {
      std::vector<std::string> values;
      for (const auto& value : row) values.push_back(value.optional_text().value_or("null"));
      rows.push_back(fmt::format("{}", fmt::join(values, ",")));
    }
    return fmt::format("{}", fmt::join(rows, ";"));
  }

  std::vector<std::filesystem::path> Files() const {
    std::vector<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(options_.data)) {
      if (entry.is_regular_file()) files.push_back(entry.path());
    }
    return files;
  }

  const std::string folder_ = testing::TempDir() + "tailrace-" + NewUuid();
  const LakeOptions options_ = {"sqlite:" + folder_ + "/catalog.sqlite", folder_ + "/data"};
  MovableClock clock_;
  ThreadPool pool_{3};
  std::shared_ptr<Lake> lake_ = Must(Lake::OpenOrCreate(options_, clock_));
  std::unique_ptr<Committer> committer_ = NewCommitter();
  std::unique_ptr<lake::SqlConnection> other_ =
      Must(lake::ConnectSqlite(folder_ + "/catalog.sqlite"));
  int64_t offset_ = 0;
};

}  // namespace tailrace::lake_test
