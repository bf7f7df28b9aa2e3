#include "record/keys.h"

#include <map>
#include <random>

#include <arrow/array.h>
#include <arrow/extension/json.h>
#include <arrow/extension_type.h>
#include <arrow/util/string.h>

#include "record/key_table.h"
#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

using ArrayPtr = std::shared_ptr<arrow::Array>;

EncodedKeys KeysOf(const arrow::ArrayVector& columns) {
  return Ok(EncodedKeys::Encode(columns, columns[0]->length()));
}

Strings BytesOf(const arrow::ArrayVector& columns) {
  const EncodedKeys keys = KeysOf(columns);
  Strings bytes;
  for (int64_t row = 0; row < keys.size(); ++row) {
    bytes.push_back(arrow::HexEncode(keys[row]));
    EXPECT_EQ(keys.hash(row), HashKey(keys[row]));
  }
  return bytes;
}

// Checkpoints hold these bytes, and these hashes chose the partitions that they lie in.
TEST(Keys, NeverChange) {
  const arrow::ArrayVector columns = {
      ArrayOf(arrow::int64(), "[0, -129, null]"),
      ArrayOf(arrow::utf8(), R"(["", "NZ", "longer than sixteen"])"),
      ArrayOf(arrow::list(arrow::float64()), "[[], [1, null], null]")};
  EXPECT_EQ(BytesOf(columns), (Strings{"02000101", "037FFF034E5A0309000000000000F03F00",
                                       "00146C6F6E676572207468616E207369787465656E00"}));
  const EncodedKeys keys = KeysOf(columns);
  EXPECT_EQ((std::array{keys.hash(0), keys.hash(1), keys.hash(2)}),
            (std::array<uint64_t, 3>{0x415be9d35f69df89, 0x3ea1bbec84b629e2, 0xf2b94769eb3a6037}));
  EXPECT_EQ((std::array{keys.has_null(0), keys.has_null(1), keys.has_null(2)}),
            (std::array{false, false, true}));
}

TEST(Keys, AreEqualForValuesThatDuckDbGroupsTogether) {
  const auto text = ArrayOf(arrow::utf8(), R"(["1", null, "1"])");
  const auto coded = [&](const std::string& indexes, const std::string& words) {
    return Ok(arrow::DictionaryArray::FromArrays(ArrayOf(arrow::int8(), indexes),
                                                 ArrayOf(arrow::utf8(), words)));
  };
  const auto other_nan = arrow::Buffer::FromVector(std::vector{~uint64_t{0}});
  const std::pair<ArrayPtr, ArrayPtr> cases[] = {
      {ArrayOf(arrow::int8(), "[-1, 127]"), ArrayOf(arrow::int64(), "[-1, 127]")},
      {ArrayOf(arrow::uint64(), "[0, 255]"), ArrayOf(arrow::int16(), "[0, 255]")},
      {ArrayOf(arrow::decimal256(50, 0), R"(["-128", "128"])"),
       ArrayOf(arrow::int32(), "[-128, 128]")},
      {ArrayOf(arrow::float32(), "[-0.0, 0.5]"), ArrayOf(arrow::float64(), "[0.0, 0.5]")},
      {ArrayOf(arrow::float64(), "[NaN]"), std::make_shared<arrow::DoubleArray>(1, other_nan)},
      {ArrayOf(arrow::month_day_nano_interval(), "[[1, 0, 0]]"),
       ArrayOf(arrow::month_day_nano_interval(), "[[0, 29, 86400000000000]]")},
      {text, ArrayOf(arrow::utf8_view(), R"(["1", null, "1"])")},
      {text, ArrayOf(arrow::large_utf8(), R"(["1", null, "1"])")},
      {text, arrow::ExtensionType::WrapArray(arrow::extension::json(), text)},
      {text, coded("[1, null, 1]", R"(["x", "1"])")},
      {text, coded("[0, 1, 2]", R"(["1", null, "1"])")},
      {text, Ok(arrow::RunEndEncodedArray::Make(3, ArrayOf(arrow::int32(), "[2, 3, 5]"), text, 1))},
      {ArrayOf(arrow::list(arrow::int8()), "[[1, 2]]"),
       ArrayOf(arrow::fixed_size_list(arrow::int32(), 2), "[[1, 2]]")},
  };
  for (const auto& [left, right] : cases) {
    EXPECT_EQ(BytesOf({left}), BytesOf({right})) << right->type()->ToString();
  }
}

TEST(Keys, TellDistinctValuesApartAndGiveThemBack) {
  const auto pair = arrow::struct_(Columns({"a varchar", "b varchar"}));
  const std::pair<Type, std::string> cases[] = {
      {arrow::boolean(), "[true, false, null]"},
      {arrow::int8(), "[-128, -1, 0, null, 127]"},
      {arrow::uint32(), "[0, 4294967295, null]"},
      {arrow::int64(), "[-9223372036854775808, -1, 0, 255, 9223372036854775807]"},
      {arrow::uint64(), "[0, 9223372036854775808, 18446744073709551615]"},
      {arrow::float32(), "[0, -1.5, Inf, null]"},
      {arrow::decimal128(38, 2), R"(["0.00", "-0.01", "999999999999999999999999999999999999.99"])"},
      {arrow::timestamp(arrow::TimeUnit::MICRO, "UTC"), "[0, -1, null]"},
      {arrow::month_day_nano_interval(), "[[0, 0, 0], [0, 45, 5], [-100000000, -2, 0]]"},
      {arrow::binary(), R"(["a", "", null, "\u0000", ")" + std::string(300, 'x') + R"("])"},
      {arrow::fixed_size_binary(2), R"(["ab", null, "é"])"},
      {pair, R"([null, [null, null], ["ab", ""], ["a", "b"], ["", "ab"]])"},
      {arrow::list(arrow::list(arrow::int32())), "[null, [], [[]], [null], [[1], []], [[], [1]]]"},
      {arrow::map(arrow::utf8(), pair), R"([[], [["k", null]], null, [["k", ["a", null]]]])"},
      {arrow::sparse_union(Columns({"a int", "b int"})), "[[0, 1], [1, 1], null]"},
  };
  for (const auto& [type, json] : cases) {
    SCOPED_TRACE(type->ToString());
    for (const ArrayPtr& values : {ArrayOf(type, json), ArrayOf(type, json)->Slice(1)}) {
      KeyTable table;
      std::vector<uint32_t> ids(values->length());
      table.Insert(KeysOf({values, values}), ids);
      EXPECT_EQ(table.size(), values->length());
      const ArrayPtr decoded = Ok(table.Decode({type, type}, ids))[1];
      Ok(decoded->ValidateFull());
      EXPECT_EQ(decoded->Diff(*values), "");
    }
  }
}

TEST(Keys, SpreadOverPartitionsAndSlots) {
  for (const int64_t step : {int64_t{1}, int64_t{60'000'000}, int64_t{1} << 32}) {
    std::vector<int64_t> numbers(16'000);
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<int64_t>(i) * step;
    const EncodedKeys keys =
        KeysOf({std::make_shared<arrow::Int64Array>(numbers.size(), arrow::Buffer::Wrap(numbers))});
    std::array<int, 16> counts{};
    for (int64_t row = 0; row < keys.size(); ++row) {
      ++counts[PartitionOfHash(keys.hash(row), 4) * 4 + keys.hash(row) % 4];
    }
    EXPECT_THAT(counts, testing::Each(testing::AllOf(testing::Gt(850), testing::Lt(1150)))) << step;
  }
}

TEST(KeyTable, AgreesWithAMapThroughInsertsAndErases) {
  for (int seed = 0; seed < 4; ++seed) {
    std::mt19937 random(seed);
    KeyTable table;
    std::map<std::string, uint32_t> model;
    for (int step = 0; step < 20'000; ++step) {
      const auto number = random() % (10 << 3 * seed);
      const std::string key = std::to_string(number) + std::string(number % 30, 'x');
      const auto held = model.find(key);
      ASSERT_EQ(table.Find(key), held == model.end() ? KeyTable::kAbsent : held->second) << seed;
      if (held == model.end()) {
        model[key] = table.Insert(key);
      } else if (random() % 2 == 0) {
        table.Erase(held->second);
        model.erase(held);
      }
    }
    EXPECT_EQ(table.size(), std::ssize(model));
    EXPECT_LE(table.id_limit(), 10U << 3 * seed);
    for (const auto& [key, id] : model) ASSERT_EQ(table.key(id), key) << seed;
  }
}

}  // namespace
}  // namespace tailrace::codecs
