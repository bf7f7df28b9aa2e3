#include "fuzz/sample_schemas.h"

#include "fuzz/decoding.h"
#include "tailrace/codec/schema_codec.h"

namespace tailrace::fuzz {

const Strings& SampleSchemas(SchemaFormat format) {
  static const Strings avro = {
      R"({"type":"record","name":"R","fields":[{"name":"a","type":"int","default":1},
{"name":"b","type":["null","string"],"aliases":["x"]},
{"name":"c","type":{"type":"array","items":"long"},"default":[2]}]})",
      R"({"type":"map","values":["null","boolean","float","double","bytes",
{"type":"enum","name":"n.E","symbols":["A","B"],"default":"A"},
{"type":"fixed","name":"F","size":2},{"type":"array","items":"null"}]})",
      R"({"type":"record","name":"R","fields":[{"name":"a","type":["null","R","double","bytes",
"string",{"type":"array","items":"R"},{"type":"map","values":["float","R"]}]}]})",
      R"({"type":"array","items":[{"type":"bytes","logicalType":"decimal","precision":9,"scale":2},
{"type":"fixed","name":"D","size":20,"logicalType":"decimal","precision":45},
{"type":"string","logicalType":"uuid"},{"type":"int","logicalType":"time-millis"},
{"type":"long","logicalType":"timestamp-millis"}]})",
      R"({"type":"record","name":"E","fields":[{"name":"op","type":"string"},
{"name":"after","type":["null",{"type":"record","name":"V","fields":[
{"name":"a","type":{"type":"long","connect.name":"io.debezium.time.MicroTime"}},
{"name":"b","type":{"type":"string","connect.name":"io.debezium.time.ZonedTimestamp"}},
{"name":"c","type":{"type":"int","logicalType":"date"}}]}]}]})"};
  static const Strings protobuf = {
      R"(syntax = "proto3"; message M { int32 a = 1; string b = 2; repeated sint64 c = 3;
optional double e = 4; repeated bool f = 5; fixed32 g = 6; bytes h = 7; repeated float i = 8; })",
      R"(syntax = "proto3"; package p; message M { enum E { A = 0; B = 1; } E a = 1;
message N { uint64 a = 1; repeated string b = 2; } N d = 2; map<string, N> m = 3;
oneof o { N x = 4; uint32 y = 5; } map<int32, E> n = 6; repeated N r = 7; })",
      R"(syntax = "proto2"; message M { enum E { A = 1; } required int64 a = 1 [default = 7];
repeated E e = 2 [packed = true]; optional M m = 3; map<bool, E> n = 4; extensions 9 to 10; })",
      R"(syntax = "proto2"; message M { optional int32 a = 1;
repeated group G = 2 { optional sfixed64 b = 1; optional M m = 2; } })",
      R"(edition = "2023"; import "google/protobuf/timestamp.proto";
import "google/protobuf/struct.proto"; import "google/protobuf/wrappers.proto";
message M { int32 a = 1; google.protobuf.Timestamp t = 2; google.protobuf.Value b = 3;
repeated google.protobuf.StringValue s = 4; })"};
  return format == SchemaFormat::kAvro ? avro : protobuf;
}

std::string SampleBody(SchemaFormat format, const std::string& schema) {
  if (format == SchemaFormat::kProtobuf) return "\x08\x01";
  // Some number of zeros is a value of any Avro type.
  const auto decoder = Must(MakeSchemaDecoder({format, SchemaText{schema}}));
  std::string body;
  while (!DecodeChecked(*decoder, RecordsOf({body})).faults.empty()) {
    body += '\0';
    Require(body.size() < schema.size(), "a sample schema to have a value");
  }
  return body;
}

std::string Framed(SchemaFormat format, int32_t id, const std::string& body) {
  const std::vector<int32_t> path(format == SchemaFormat::kProtobuf ? 1 : 0);
  return WriteFrame({id}, path) + body;
}

}  // namespace tailrace::fuzz
