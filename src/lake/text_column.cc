#include "lake/text_column.h"

#include <arrow/array/array_binary.h>
#include <arrow/array/util.h>
#include <arrow/type_traits.h>

#include "record/bytes_builder.h"

namespace tailrace::lake {

bool TextColumn::Reads(const arrow::Field& field, const parquet::ColumnDescriptor& leaf) {
  return arrow::is_binary_like(field.type()->storage_id()) &&
         leaf.physical_type() == parquet::Type::BYTE_ARRAY;
}

arrow::Result<ArrayPtr> TextColumn::Next(int32_t length, std::span<const int32_t> picked) {
  auto& reader = static_cast<parquet::ByteArrayReader&>(*reader_);
  levels_.resize(length);
  values_.resize(length);
  BytesBuilder builder;
  auto next = picked.begin();
  // A call reads from one page, into which the values point until the next.
  for (int64_t first = 0, rows = 0; first < length; first += rows) {
    int64_t values = 0;
    rows = reader.ReadBatch(length - first, levels_.data(), nullptr, values_.data(), &values);
    if (rows == 0) return arrow::Status::IOError("a column has fewer rows than its row group");
    const bool has_nulls = values < rows;
    for (int64_t row = rows - 1; values > 0 && values <= row; --row) {
      if (levels_[row] > 0) values_[row] = values_[--values];
    }
    const auto end = std::ranges::lower_bound(next, picked.end(), first + rows);
    const auto is_null = [&](int32_t row) { return has_nulls && levels_[row - first] == 0; };
    int64_t bytes = 0;
    for (const int32_t row : std::span(next, end)) {
      bytes += is_null(row) ? 0 : values_[row - first].len;
    }
    if (builder.bytes().size() + bytes > INT32_MAX) {
      return arrow::Status::CapacityError(length, " rows hold over 2 GiB in one column");
    }
    builder.Reserve(end - next, bytes);
    for (; next != end; ++next) {
      if (is_null(*next)) {
        builder.Append(std::nullopt);
        continue;
      }
      builder.bytes().Append(std::string_view(values_[*next - first]));
      builder.EndValue();
    }
  }
  const auto data = builder.Finish()->data();
  data->type = type_;
  return arrow::MakeArray(data);
}

}  // namespace tailrace::lake
