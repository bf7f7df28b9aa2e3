#include "unit/codec/random_rows.h"

#include <bit>
#include <cmath>

#include <arrow/type_traits.h>
#include <nlohmann/json.hpp>

#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

using Json = nlohmann::ordered_json;

arrow::FieldVector RandomFields(std::mt19937_64& random, int depth);

Type RandomType(std::mt19937_64& random, int depth) {
  const Type scalars[] = {arrow::boolean(), arrow::int8(),    arrow::int16(),  arrow::int32(),
                          arrow::int64(),   arrow::uint8(),   arrow::uint32(), arrow::uint64(),
                          arrow::float64(), arrow::float64(), arrow::utf8(),   arrow::utf8()};
  if (depth == 0 || random() % 4 != 0) return scalars[random() % std::size(scalars)];
  return random() % 2 == 0 ? arrow::list(RandomType(random, depth - 1))
                           : arrow::struct_(RandomFields(random, depth - 1));
}

arrow::FieldVector RandomFields(std::mt19937_64& random, int depth) {
  const std::string names[] = {"c", "say \"é\"\n", std::string(60, 'n')};
  arrow::FieldVector fields(1 + random() % 5);
  for (size_t index = 0; index < fields.size(); ++index) {
    const std::string name = names[random() % std::size(names)] + std::to_string(index);
    fields[index] = arrow::field(name, RandomType(random, depth));
  }
  return fields;
}

double RandomDouble(std::mt19937_64& random) {
  if (random() % 2 == 0) {
    const auto digits = static_cast<int64_t>(random()) >> (random() % 64);
    return static_cast<double>(digits) / std::pow(10, random() % 7);
  }
  const auto value = std::bit_cast<double>(random());
  return std::isfinite(value) ? value : 0;
}

std::string RandomText(std::mt19937_64& random, bool plain) {
  const std::string pieces[] = {"a", "Z", " ", "0123456789", "é", "🌊", "\"", "\\", "\n", {'\0'}};
  std::string text;
  for (uint64_t left = random() % (random() % 4 == 0 ? 40 : 6); left > 0; --left) {
    text += pieces[random() % (plain ? 6 : std::size(pieces))];
  }
  return text;
}

Json RandomValue(std::mt19937_64& random, const arrow::DataType& type, bool plain_text,
                 bool nullable = true) {
  if (nullable && random() % 6 == 0) return nullptr;
  const uint64_t shift = 64 - type.bit_width() + random() % 8;
  if (arrow::is_unsigned_integer(type.id())) return random() >> shift;
  if (arrow::is_signed_integer(type.id())) return static_cast<int64_t>(random()) >> shift;
  if (type.id() == arrow::Type::BOOL) return random() % 2 == 0;
  if (type.id() == arrow::Type::DOUBLE) return RandomDouble(random);
  if (type.id() == arrow::Type::STRING) return RandomText(random, plain_text);
  Json value = type.id() == arrow::Type::LIST ? Json::array() : Json::object();
  if (value.is_array()) {
    for (uint64_t left = random() % 4; left > 0; --left) {
      value.push_back(RandomValue(random, *type.field(0)->type(), plain_text));
    }
    return value;
  }
  for (const auto& field : type.fields()) {
    value[field->name()] = RandomValue(random, *field->type(), plain_text);
  }
  return value;
}

}  // namespace

RandomRows MakeRandomRows(std::mt19937_64& random, int max_rows, bool nested) {
  const arrow::StructType type(RandomFields(random, nested ? 2 : 0));
  const bool plain_text = random() % 2 == 0;
  const auto skipped = static_cast<int>(random() % 10);
  Json rows = Json::array();
  for (uint64_t left = skipped + 1 + random() % max_rows; left > 0; --left) {
    rows.push_back(RandomValue(random, type, plain_text, /*nullable=*/false));
  }
  const Batch batch = BatchOf(type.fields(), rows.dump())->Slice(skipped);
  rows.erase(rows.begin(), rows.begin() + skipped);
  return {batch, rows.dump()};
}

}  // namespace tailrace::codecs
