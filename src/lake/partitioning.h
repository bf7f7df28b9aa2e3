#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <arrow/result.h>

#include "lake/column.h"

namespace tailrace::lake {

/// One level of a table's partitioning.
struct PartitionKey {
  /// A top-level column's name.
  std::string column;
  /// As in the catalog: `identity`, `year`, `month`, `day`, `hour` or `bucket(N)`.
  std::string transform;

  /// Without regard to case.
  bool operator==(const PartitionKey& other) const;

  /// N for `bucket(N)`, and otherwise 0.
  int32_t buckets() const;
};

using PartitionKeys = std::vector<PartitionKey>;

/// The one partition that a file holds. Empty in a table that is not partitioned.
struct Partition {
  std::optional<int64_t> spec_id;
  /// One for each key, as DuckDB prints it.
  std::vector<std::optional<std::string>> values;
  /// Within the table's folder: `year=2026/month=1/`.
  std::string folder;

  bool operator==(const Partition&) const = default;
};

/// Each of `texts` holds keys such as `region, year(ts), bucket(16, id)`. A failure is a
/// configuration fault.
arrow::Result<PartitionKeys> ParsePartitionKeys(const std::vector<std::string>& texts);

/// The inverse, for messages.
std::string PartitionKeysText(const PartitionKeys& keys);

/// A configuration fault unless a table of `columns` can be partitioned by `keys`.
arrow::Status CheckPartitionKeys(const PartitionKeys& keys, const Columns& columns);

/// Whether every value stays in its partition when its column changes type.
bool KeepsPartitions(const PartitionKey& key, const Column& before, const Column& after);

/// What `key`, which must fit them, makes of a column's values. Equal results share a partition.
arrow::Result<ArrayPtr> Transform(const PartitionKey& key, const ArrayPtr& values);

/// The results of `Transform` as the catalog holds them.
arrow::Result<std::vector<std::optional<std::string>>> PartitionTexts(const ArrayPtr& values);

/// The folder that DuckDB gives to a partition.
std::string HiveFolder(const PartitionKeys& keys,
                       const std::vector<std::optional<std::string>>& values);

}  // namespace tailrace::lake
