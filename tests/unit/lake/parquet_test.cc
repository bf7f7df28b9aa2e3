#include <cmath>
#include <random>
#include <set>

#include <arrow/array/array_nested.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/util.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <parquet/arrow/writer.h>
#include <parquet/encoding.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include "lake/bit_packing.h"
#include "lake/column.h"
#include "lake/live_rows.h"
#include "lake/statistics.h"
#include "unit/lake/lake_fixture.h"

namespace tailrace::lake_test {
namespace {

using lake::ArrayPtr;
using lake::Int128;
using lake::TypePtr;
using LakeFiles = LakeFixture;

/// Arrays of every type that a table holds, in the shapes that decide how a chunk is encoded.
class RandomArrays {
 public:
  explicit RandomArrays(uint64_t seed) : random_(seed) {}

  int64_t Below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  std::string TypeName(int depth) {
    static const std::vector<std::string> kLeaves = {
        "boolean",   "tinyint",      "smallint",      "integer",        "bigint",
        "utinyint",  "usmallint",    "uinteger",      "ubigint",        "float",
        "double",    "decimal(9,2)", "decimal(18,0)", "decimal(38,10)", "varchar",
        "blob",      "json",         "uuid",          "date",           "time",
        "timestamp", "timestamptz",  "timestamp_s",   "timestamp_ms",   "timestamp_ns"};
    switch (depth > 0 ? Below(6) : -1) {
      case 0:
        return TypeName(depth - 1) + "[]";
      case 1:
        return fmt::format("struct(a {}, b {})", TypeName(depth - 1), TypeName(depth - 1));
      case 2:
        return fmt::format("map({}, {})", TypeName(0), TypeName(depth - 1));
      default:
        return kLeaves[Below(std::ssize(kLeaves))];
    }
  }

  /// Starts at an odd place in its buffers, and has values under its nulls.
  ArrayPtr Array(const TypePtr& type, int64_t length, bool nullable = true) {
    const int64_t skipped = Below(70);
    const int64_t total = skipped + length;
    const auto data = Values(type, total)->data()->Copy();
    data->type = type;
    if (nullable) {
      const int64_t percent_null = std::array{0, 0, 1, 50, 90, 100}[Below(6)];
      const int64_t run = Below(2) == 0 ? 1 : 100;
      std::vector<bool> valid(total);
      for (int64_t row = 0; row < total; ++row) {
        valid[row] = row % run == 0 ? Below(100) >= percent_null : valid[row - 1];
      }
      arrow::BooleanBuilder bits;
      Must(bits.AppendValues(valid));
      data->buffers[0] = Must(bits.Finish())->data()->buffers[1];
      data->null_count = arrow::kUnknownNullCount;
    }
    return arrow::MakeArray(data)->Slice(skipped);
  }

 private:
  /// Constant, few, in runs, rising, or all over the place.
  std::vector<uint64_t> Numbers(int64_t length) {
    const int64_t shape = Below(6);
    const int64_t distinct = std::array{1, 2, 7, 300, 1500}[Below(5)];
    std::vector<uint64_t> numbers(length);
    uint64_t last = random_();
    for (uint64_t& number : numbers) {
      if (shape == 0) last = random_();
      if (shape == 1) last += Below(distinct);
      if (shape == 2 || (shape == 3 && Below(150) == 0))
        last = Below(distinct) * 0x9E3779B97F4A7C15;
      if (shape == 4) last = Below(distinct) - 1;
      if (shape == 5) last = std::array<uint64_t, 4>{0, ~0ULL, 1ULL << 63, ~0ULL >> 1}[Below(4)];
      number = last;
    }
    return numbers;
  }

  static Int128 InRange(uint64_t number, const arrow::DataType& type) {
    const auto value = static_cast<int64_t>(number);
    if (type.id() == arrow::Type::TIME64) return number % 86'400'000'000;
    if (type.id() == arrow::Type::TIMESTAMP) return value % (INT64_MAX / 1'000'000);
    if (IsUuid(type)) return Int128{value} * 0x1234'5678'9ABC'DEF1;
    if (type.id() != arrow::Type::DECIMAL128) return value;
    const int digits = static_cast<const arrow::DecimalType&>(type).precision();
    return digits > 18 ? Int128{value} * 999'999'999'999
                       : value % std::llround(std::pow(10, digits));
  }

  ArrayPtr Leaves(const TypePtr& type, int64_t length) {
    if (type->id() == arrow::Type::STRING || type->id() == arrow::Type::BINARY || IsJson(*type)) {
      const int64_t longest = std::array{1, 5, 20, 300}[Below(4)];
      arrow::BinaryBuilder builder;
      for (const uint64_t number : Numbers(length)) {
        const std::string text =
            fmt::format("{:x>{}}", number, number % longest).substr(0, number % longest);
        Must(builder.Append(IsJson(*type) ? '"' + text + '"' : text));
      }
      return Must(builder.Finish());
    }
    // Booleans take the low bits of these bytes.
    const int width = IsUuid(*type) ? 16 : std::max(type->byte_width(), 1);
    arrow::FixedSizeBinaryBuilder builder(arrow::fixed_size_binary(width));
    for (const uint64_t number : Numbers(length)) {
      const Int128 value = InRange(number, *type);
      Must(builder.Append(reinterpret_cast<const uint8_t*>(&value)));
    }
    return Must(builder.Finish());
  }

  ArrayPtr Values(const TypePtr& type, int64_t length) {
    if (type->num_fields() == 0) return Leaves(type, length);
    if (type->id() == arrow::Type::STRUCT) {
      arrow::ArrayVector children;
      for (const auto& field : type->fields()) {
        children.push_back(Array(field->type(), length, field->nullable()));
      }
      return std::make_shared<arrow::StructArray>(type, length, children);
    }
    std::vector<int32_t> offsets = {static_cast<int32_t>(Below(3))};
    for (int64_t row = 0; row < length; ++row) offsets.push_back(offsets.back() + Below(3));
    const auto& item = *type->field(0);
    const ArrayPtr items = Array(item.type(), offsets.back(), item.nullable());
    return arrow::MakeArray(arrow::ArrayData::Make(
        type, length, {nullptr, arrow::Buffer::FromVector(offsets)}, {items->data()}));
  }

  std::mt19937_64 random_;
};

TEST_F(LakeFiles, GiveArrowBackEveryTypeAndNesting) {
  const char* const codecs[] = {"snappy", "zstd", "uncompressed", "gzip", "lz4"};
  std::set<parquet::Encoding::type> encodings;
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    RandomArrays random(seed);
    Sql("DELETE FROM ducklake_metadata WHERE key LIKE 'parquet%'");
    Sql(
        fmt::format("INSERT INTO ducklake_metadata (key, value) VALUES ('parquet_compression', "
                    "'{}'), ('parquet_row_group_size', '{}'), ('parquet_version', 'V{}')",
                    codecs[random.Below(5)], 500 << random.Below(5), seed % 4 == 0 ? 1 : 2));
    std::vector<std::string> columns;
    while (columns.size() < 8) {
      columns.push_back(fmt::format("c{} {}", columns.size(), random.TypeName(3)));
    }
    const auto schema = std::make_shared<arrow::Schema>(Declare(columns));
    const std::string name = std::to_string(seed);
    const auto committer = NewCommitter(seed % 2 == 0 ? &pool_ : nullptr);
    arrow::RecordBatchVector batches;
    for (int64_t left = 1 + random.Below(3); left > 0; --left) {
      const int64_t length = 1 + random.Below(std::array{3, 130, 5000}[random.Below(3)]);
      arrow::ArrayVector arrays;
      for (const auto& field : schema->fields())
        arrays.push_back(random.Array(field->type(), length));
      batches.push_back(arrow::RecordBatch::Make(schema, length, arrays));
      Must(batches.back()->ValidateFull());
      ASSERT_TRUE(Must(Must(committer->Table(name))->Write(batches.back())).empty());
    }
    Must(Publish(*committer, seed + 1));

    const auto written = Must(arrow::Table::FromRecordBatches(batches));
    const auto read = Read(name);
    const auto exactly = arrow::EqualOptions::Defaults().nans_equal(true).signed_zeros_equal(false);
    for (int index = 0; index < schema->num_fields(); ++index) {
      ASSERT_TRUE(read->column(index)->Equals(written->column(index), exactly)) << columns[index];
    }
  }
  for (const auto& file : Files()) {
    const auto group = parquet::ParquetFileReader::OpenFile(file)->metadata();
    for (int index = 0; index < group->num_columns(); ++index) {
      encodings.insert_range(group->RowGroup(0)->ColumnChunk(index)->encodings());
    }
  }
  using enum parquet::Encoding::type;
  EXPECT_THAT(encodings, testing::IsSupersetOf({PLAIN, RLE_DICTIONARY, DELTA_BINARY_PACKED,
                                                DELTA_LENGTH_BYTE_ARRAY}));
}

template <typename Type>
void CheckDeltasOfEveryWidth() {
  using Value = Type::c_type;
  using Word = std::make_unsigned_t<Value>;
  constexpr int kBits = sizeof(Word) * 8;
  for (int width = 0; width <= kBits; ++width) {
    std::mt19937_64 random(width);
    for (const int count : {1, 2, 64, 65, 66, 257, 258, 1000}) {
      std::vector<Value> values(count);
      const auto least_step = static_cast<Word>(random());
      auto last = static_cast<Word>(random());
      for (Value& value : values) {
        last += least_step + static_cast<Word>(width == 0 ? 0 : random() >> (64 - width));
        value = static_cast<Value>(last);
      }
      ByteBuffer page;
      lake::AppendDeltas<Word>(std::span<const Value>(values), std::identity(), page);
      const auto decoder = parquet::MakeTypedDecoder<Type>(parquet::Encoding::DELTA_BINARY_PACKED);
      decoder->SetData(count, page.data(), static_cast<int>(page.size()));
      std::vector<Value> decoded(count);
      ASSERT_EQ(decoder->Decode(decoded.data(), count), count);
      ASSERT_EQ(decoded, values) << count << " values of " << width << " bits";
    }
  }
}

TEST(LakeDeltas, AreDecodedByArrowAtEveryWidth) {
  CheckDeltasOfEveryWidth<parquet::Int32Type>();
  CheckDeltasOfEveryWidth<parquet::Int64Type>();
}

TEST_F(LakeFiles, OfOtherWritersGiveTheirLiveTextWhateverTheirPages) {
  using enum parquet::Encoding::type;
  const lake::Columns columns = {{1, "text", "varchar"}, {2, "n", "int64"}, {3, "bytes", "blob"}};
  for (int seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    RandomArrays random(seed);
    const int64_t length = 1 + random.Below(20'000);
    arrow::FieldVector fields;
    arrow::ArrayVector arrays;
    parquet::WriterProperties::Builder properties;
    properties.data_pagesize(500 << random.Below(8))->write_batch_size(70);
    for (const lake::Column& column : columns) {
      const bool nullable = random.Below(4) > 0;
      fields.push_back(WithTag(*arrow::field(column.name, ArrowType(column), nullable),
                               "PARQUET:field_id", std::to_string(column.id)));
      arrays.push_back(random.Array(ArrowType(column), length, nullable));
      if (seed % 4 == 3 || column.name == "n") continue;
      properties.disable_dictionary(column.name)
          ->encoding(column.name,
                     std::array{PLAIN, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY}[seed % 4]);
    }
    const lake::DataFile file{.path = folder_ + "/other.parquet"};
    Must(parquet::arrow::WriteTable(
        *arrow::Table::Make(arrow::schema(fields), arrays), arrow::default_memory_pool(),
        Must(arrow::io::FileOutputStream::Open(file.path)), 17'000, properties.build()));
    lake::Deletions deletions;
    std::vector<int64_t> live;
    for (uint32_t row = 0; row < length; ++row) {
      // With some seeds, nothing is left of the first batch.
      if ((seed % 3 == 0 && row < 9000) || random.Below(3) == 0) {
        deletions.emplace_back(row, 1);
      } else {
        live.push_back(row);
      }
    }
    size_t next = 0;
    Must(lake::RowReader(Storage(), columns).Read(file, deletions, [&](const Batch& rows) {
      Must(rows->ValidateFull());
      for (int64_t row = 0; row < rows->num_rows(); ++row, ++next) {
        for (int column = 0; column < rows->num_columns(); ++column) {
          EXPECT_TRUE(
              rows->column(column)->RangeEquals(row, row + 1, live.at(next), arrays[column]));
        }
      }
      return !HasFailure();
    }));
    ASSERT_EQ(next, live.size());
  }
}

TEST_F(LakeFiles, HaveExactStatistics) {
  const std::string long_text(300, 'a');
  const struct {
    std::string type, first, second;
    /// Of the first file: values, nulls, min, max, NaN. Of the table: any null, min, max, NaN.
    std::string file, table;
  } cases[] = {
      {"bigint", "[9], [10], [null]", "[-100]", "2,1,9,10,null", "1,-100,10,null"},
      {"ubigint", "[1]", "[18446744073709551615]", "1,0,1,1,null", "0,1,18446744073709551615,null"},
      {"boolean", "[true]", "[false]", "1,0,1,1,null", "0,0,1,null"},
      {"float", "[0.1], [NaN]", "[-Inf]", "2,0,0.1,0.1,1", "0,-inf,0.1,1"},
      {"double", "[NaN]", "[1]", "1,0,null,null,1", ""},
      {"decimal(9,2)", R"(["-0.05"])", R"(["10.00"])", "1,0,-0.05,-0.05,null",
       "0,-0.05,10.00,null"},
      {"date", "[0]", "[3000000]", "1,0,1970-01-01,1970-01-01,null", ""},
      {"time", "[500000]", "[null]", "1,0,00:00:00.500,00:00:00.500,null",
       "1,00:00:00.500,00:00:00.500,null"},
      {"timestamptz", "[-1]", "[0]",
       "1,0,1969-12-31 23:59:59.999999+00,1969-12-31 23:59:59.999999+00,null",
       "0,1969-12-31 23:59:59.999999+00,1970-01-01 00:00:00+00,null"},
      {"varchar", R"(["é"], [""])", R"(["z"])", "2,0,,é,null", "0,,é,null"},
      {"char", "[\"" + long_text + "\"]", R"(["\u0000"])",
       fmt::format("1,0,{0}a,{0}b,null", long_text.substr(0, 255)), ""},
      {"blob", R"(["J"])", R"(["K"])", "1,0,4A,4A,null", ""},
      {"integer", "[null]", "[1]", "0,1,null,null,null", ""},
      {"integer[]", "[[]], [null], [[1, null, 2]]", "[[3]]", "2,3,1,2,null", "1,1,3,null"}};
  for (const auto& [type, first, second, file, table] : cases) {
    SCOPED_TRACE(type);
    Append(Rows({"v " + type}, "[" + first + "]"), type);
    const std::string of_table = " WHERE table_id = (SELECT max(table_id) FROM ducklake_table)";
    EXPECT_EQ(Sql("SELECT value_count, null_count, min_value, max_value, contains_nan FROM "
                  "ducklake_file_column_stats" +
                  of_table),
              file);
    Append(Rows({"v " + type}, "[" + second + "]"), type);
    EXPECT_EQ(Sql("SELECT contains_null, min_value, max_value, contains_nan FROM "
                  "ducklake_table_column_stats" +
                  of_table),
              table);
  }
  int64_t bytes = 0;
  for (const auto& file : Files()) bytes += std::filesystem::file_size(file);
  EXPECT_EQ(Sql("SELECT sum(file_size_bytes) FROM ducklake_data_file"), std::to_string(bytes));
}

TEST(LakeBounds, StayUtf8AndAroundTheValueWhenCut) {
  for (const std::string letter : {"a", "\x7F", "é", "ÿ", "\uD7FF", "\uFFFF", "\U0010FFFF"}) {
    for (const std::string start : {"", "a", "ab", "abc"}) {
      std::string value = start;
      while (value.size() < 300) value += letter;
      const auto bounds = lake::CutBounds(value, value, /*text=*/true);
      ASSERT_TRUE(bounds || start.empty());
      if (!bounds) continue;
      const auto& min = std::get<std::string>(bounds->min);
      const auto& max = std::get<std::string>(bounds->max);
      EXPECT_TRUE(IsUtf8(min) && IsUtf8(max) && min <= value && value <= max) << Printable(max);
      EXPECT_LE(std::max(min.size(), max.size()), lake::kMaxBoundBytes);
    }
  }
}

}  // namespace
}  // namespace tailrace::lake_test
