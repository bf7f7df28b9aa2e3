// Seeded random schemas and values, with libprotobuf as the judge.

#include <map>

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <google/protobuf/api.pb.h>

#include "tailrace/codec/protobuf.h"
#include "unit/codec/protobuf_sample.h"

namespace tailrace::codecs {
namespace {

/// Turns values into text that is equal when they are, from either side.
class Describer {
 public:
  /// With `loose`, all zeros are equal, and so are all NaNs.
  Describer(Sample& sample, bool loose) : sample_(sample), loose_(loose) {}

  std::string Message(const pb::Message& message) {
    const pb::Descriptor& type = *message.GetDescriptor();
    std::string text = "{";
    for (int index = 0; index < type.field_count(); ++index) {
      const FieldDescriptor& field = *type.field(index);
      const pb::Reflection& reflection = *message.GetReflection();
      Strings items;
      for (int item = 0; field.is_repeated() && item < reflection.FieldSize(message, &field);
           ++item) {
        items.push_back(Value({message, field, item}));
      }
      const bool absent = field.has_presence() && !type.options().map_entry() &&
                          !reflection.HasField(message, &field);
      text += field.is_repeated() ? Join(items, field) : absent ? "null" : Value({message, field});
      text += "\x1f";
    }
    return text + "}";
  }

  std::string Row(const pb::Descriptor& type, const arrow::ArrayVector& columns, int64_t row) {
    std::string text = "{";
    for (int index = 0; index < type.field_count(); ++index) {
      const FieldDescriptor& field = *type.field(index);
      if (!field.is_repeated() || columns[index]->IsNull(row)) {
        text += Value(field, *columns[index], row) + "\x1f";
        continue;
      }
      const auto values = static_cast<const arrow::ListArray&>(*columns[index]).value_slice(row);
      Strings items;
      for (int64_t item = 0; item < values->length(); ++item) {
        items.push_back(Value(field, *values, item));
      }
      // libprotobuf's side may still hold the entries that were overwritten. Ours may not.
      text += Join(items, field, /*keep_repeats=*/true) + "\x1f";
    }
    return text + "}";
  }

 private:
  static std::string Join(Strings items, const FieldDescriptor& field, bool keep_repeats = false) {
    if (field.is_map() && !keep_repeats) {
      std::map<std::string, std::string> by_key;
      for (const auto& item : items) by_key[item.substr(0, item.find('\x1f'))] = item;
      items.clear();
      for (const auto& [key, item] : by_key) items.push_back(item);
    }
    if (field.is_map()) std::ranges::sort(items);
    std::string text = "[";
    for (const auto& item : items) text += item + ",";
    return text + "]";
  }

  std::string Real(double value) const {
    if (std::isnan(value)) return "NaN";
    return fmt::format("{}", loose_ && value == 0 ? 0.0 : value);
  }

  std::string Value(const Cell& cell) {
    const FieldDescriptor& field = cell.field;
    switch (field.cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE: {
        const pb::Message& nested = cell.Nested();
        const pb::Descriptor& type = *field.message_type();
        if (type.file()->name().ends_with("wrappers.proto")) return Value({nested, *type.field(0)});
        if (type.name() != "Timestamp") return Message(nested);
        return std::to_string(Cell{nested, *type.field(0)}.Bits() * 1'000'000 +
                              Cell{nested, *type.field(1)}.Bits() / 1000);
      }
      case FieldDescriptor::CPPTYPE_STRING:
        return cell.Text();
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return Real(std::bit_cast<double>(cell.Bits()));
      case FieldDescriptor::CPPTYPE_FLOAT:
        return Real(std::bit_cast<float>(static_cast<uint32_t>(cell.Bits())));
      case FieldDescriptor::CPPTYPE_ENUM: {
        const auto number = static_cast<int32_t>(cell.Bits());
        const auto* value = field.enum_type()->FindValueByNumber(number);
        return value != nullptr ? std::string(value->name()) : std::to_string(number);
      }
      default:
        return std::to_string(cell.Bits());
    }
  }

  std::string Value(const FieldDescriptor& field, const arrow::Array& values, int64_t index) {
    if (values.IsNull(index)) return "null";
    const arrow::ArrayData& data = *values.data();
    switch (values.type_id()) {
      case arrow::Type::STRUCT:
        return Row(*field.message_type(), static_cast<const arrow::StructArray&>(values).fields(),
                   index);
      case arrow::Type::EXTENSION: {
        const auto& json = *static_cast<const arrow::ExtensionArray&>(values).storage();
        const auto message = sample_.New(field.message_type());
        EXPECT_TRUE(pb::json::JsonStringToMessage(Value(field, json, index), message.get()).ok());
        return Message(*message);
      }
      case arrow::Type::STRING:
      case arrow::Type::BINARY:
        return static_cast<const arrow::BinaryArray&>(values).GetString(index);
      case arrow::Type::BOOL:
        return static_cast<const arrow::BooleanArray&>(values).Value(index) ? "1" : "0";
      case arrow::Type::DOUBLE:
        return Real(data.GetValues<double>(1)[index]);
      case arrow::Type::FLOAT:
        return Real(data.GetValues<float>(1)[index]);
      case arrow::Type::INT32:
        return std::to_string(static_cast<uint64_t>(data.GetValues<int32_t>(1)[index]));
      default:
        return std::to_string(data.GetValues<uint64_t>(1)[index]);
    }
  }

  Sample& sample_;
  bool loose_;
};

MessagePtr Parsed(Sample& sample, const std::string& bytes) {
  auto message = sample.New();
  EXPECT_TRUE(message->ParseFromString(bytes));
  return message;
}

TEST(ProtobufOracle, DecodesAsDynamicMessageDoesAndEncodesItBack) {
  for (int seed = 0; seed < 120; ++seed) {
    Sample sample(seed, /*for_keys=*/false);
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, sample.text));
    Describer describe(sample, /*loose=*/false);
    const std::string unknown = Hex("a006 01  aa06 0161  b306 0801 b406  bd06 00000000");
    Values bodies;
    for (int count = 0; count < 4; ++count) {
      const std::string plain = sample.Value()->SerializeAsString();
      bodies.insert(bodies.end(), {plain, sample.Respell(*sample.Value()),
                                   // Bodies that follow each other merge.
                                   plain + unknown + sample.Respell(*sample.Value())});
    }
    const Decoded decoded = DecodeProtobuf(sample.text, bodies);
    ASSERT_TRUE(decoded.faults.empty()) << FirstDetail(decoded.faults);
    const Encoded encoded = Encode(*ProtobufEncoder(sample.text), decoded.rows->Slice(1));
    ASSERT_TRUE(encoded.faults.empty()) << FirstDetail(encoded.faults);
    for (int64_t row = 0; row < std::ssize(bodies); ++row) {
      const auto want = Parsed(sample, *bodies[row]);
      ASSERT_EQ(describe.Row(*want->GetDescriptor(), decoded.rows->columns(), row),
                describe.Message(*want))
          << "row " << row;
      if (row == 0) continue;
      ASSERT_EQ(describe.Message(*Parsed(sample, encoded.values->GetString(row - 1))),
                describe.Message(*want));
    }
  }
}

TEST(ProtobufOracle, RejectsTheTruncationsThatDynamicMessageRejects) {
  int rejected = 0;
  for (int seed = 0; seed < 60; ++seed) {
    Sample sample(seed, /*for_keys=*/false);
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, sample.text));
    Describer describe(sample, /*loose=*/false);
    const std::string whole = sample.Respell(*sample.Value());
    Values bodies;
    std::vector<int32_t> good;
    for (int count = 0; count < 20; ++count) {
      bodies.emplace_back(count % 4 == 0 ? whole : whole.substr(0, sample.Below(whole.size() + 1)));
      if (sample.New()->ParseFromString(*bodies.back())) good.push_back(count);
    }
    const Decoded decoded = DecodeProtobuf(sample.text, bodies);
    ASSERT_EQ(decoded.record_of_row, good);
    for (size_t row = 0; row < good.size(); ++row) {
      const auto want = Parsed(sample, *bodies[good[row]]);
      ASSERT_EQ(describe.Row(*want->GetDescriptor(), decoded.rows->columns(), row),
                describe.Message(*want));
    }
    rejected += decoded.faults.size();
  }
  EXPECT_GT(rejected, 300);
}

TEST(ProtobufOracle, DamagedBodiesLeaveValidColumns) {
  for (int seed = 0; seed < 60; ++seed) {
    Sample sample(seed, /*for_keys=*/false);
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, sample.text));
    const std::string whole = sample.Respell(*sample.Value()) + sample.Respell(*sample.Value());
    Values bodies(100, whole);
    for (size_t index = 1; index + 1 < bodies.size() && !whole.empty(); ++index) {
      (*bodies[index])[sample.Below(whole.size())] = static_cast<char>(sample.Below(256));
    }
    const Decoded decoded = DecodeProtobuf(sample.text, bodies);
    ASSERT_EQ(decoded.rows->num_rows() + decoded.faults.size(), std::ssize(bodies));
    const Strings rows = RowsOf(decoded.rows);
    EXPECT_EQ(rows.front(), rows.back());
  }
}

TEST(ProtobufOracle, EverySpellingOfAValueGivesOneKey) {
  int respelled = 0;
  for (int seed = 0; seed < 100; ++seed) {
    Sample sample(seed, /*for_keys=*/true);
    SCOPED_TRACE(fmt::format("seed {}\n{}", seed, sample.text));
    Describer describe(sample, /*loose=*/true);
    const ProtobufKeys keys = Ok(ProtobufKeys::Make({sample.text}));
    const auto value = sample.Value();
    const std::string key = Ok(keys.Canonical(value->SerializeAsString()));
    // The key loses nothing, so different values have different keys.
    ASSERT_EQ(describe.Message(*Parsed(sample, key)), describe.Message(*value));

    Values spellings{key};
    for (int count = 0; count < 6; ++count) spellings.emplace_back(sample.Respell(*value));
    for (const auto& spelling : spellings) {
      ASSERT_EQ(Ok(keys.Canonical(*spelling)), key);
      respelled += spelling != key ? 1 : 0;
    }
    const Batch rows = DecodeProtobuf(sample.text, spellings).rows;
    ASSERT_EQ(ValuesOf(Encode(*ProtobufEncoder(sample.text, Part::kKey), rows)),
              Values(spellings.size(), key));
  }
  EXPECT_GT(respelled, 400);
}

TEST(ProtobufBridge, CarriesGeneratedMessagesBothWays) {
  std::vector<pb::Api> rows(2);
  rows[0].set_name("orders");
  rows[0].set_syntax(pb::SYNTAX_PROTO3);
  rows[0].add_methods()->set_name("place");
  rows[0].mutable_source_context()->set_file_name("orders.proto");
  const auto bridge = Ok(ProtobufBridge<pb::Api>::Make());
  const Batch batch = Ok(bridge->ToBatch(rows));
  Ok(batch->ValidateFull());
  EXPECT_EQ(RowsOf(Ok(batch->SelectColumns({0, 4, 6}))),
            (Strings{R"({"name":"orders","source_context":{"file_name":"orders.proto"},)"
                     R"("syntax":"SYNTAX_PROTO3"})",
                     R"({"name":"","source_context":null,"syntax":"SYNTAX_PROTO2"})"}));
  const auto back = Ok(bridge->ToRows(*batch));
  ASSERT_EQ(back.size(), 2U);
  EXPECT_EQ(back[0].SerializeAsString(), rows[0].SerializeAsString());
  EXPECT_EQ(back[1].SerializeAsString(), "");
  EXPECT_THAT(bridge->ToRows(*Ok(batch->RemoveColumn(0))).status(), IsConfigFault("no column"));
}

TEST(ProtobufSchemaOf, GathersImportsInOrder) {
  pb::DescriptorPool pool;
  for (const std::string name : {"a", "b", "c"}) {
    pb::FileDescriptorProto file;
    file.set_name(name + ".proto");
    file.add_message_type()->set_name(name);
    for (char other = name[0] - 1; other >= 'a'; --other)
      file.add_dependency(other + std::string(".proto"));
    ASSERT_NE(pool.BuildFile(file), nullptr);
  }
  const SchemaText schema = ProtobufSchemaOf(*pool.FindMessageTypeByName("c"));
  ASSERT_EQ(schema.imports.size(), 2U);
  EXPECT_EQ(schema.imports[0].name, "a.proto");
  Ok(ColumnsFromProtobuf(schema, "c"));
}

}  // namespace
}  // namespace tailrace::codecs
