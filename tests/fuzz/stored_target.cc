// What Tailrace stores and reads back: checkpoints, positions, cuts and internal topics' records.

#include <arrow/buffer.h>
#include <arrow/record_batch.h>

#include "fuzz/decoding.h"
#include "runtime/position_log.h"
#include "state/blob.h"
#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/kafka/demo_broker.h"
#include "tailrace/runtime/barriers.h"
#include "topology/exchange.h"
#include "topology/saved_state.h"

namespace tailrace::fuzz {
namespace {

using namespace std::string_literals;

enum class Stored : uint8_t { kBlob, kState, kPositions, kCuts, kExchange, kHeaders, kFrame };

/// Readers need one, though they ask it nothing here.
Cluster& IdleCluster() {
  static const auto broker = Must(DemoBroker::Start());
  static const auto cluster = Must(MakeCluster({broker->address()}));
  return *cluster;
}

void FuzzBlob(const std::string& bytes) {
  // No mutation passes the checksum, so what is behind it is read regardless.
  const auto blob = arrow::Buffer::FromString(bytes);
  FaultOfBlob("name", blob.get());
  const auto batch = [](int32_t /*part*/, const Batch& rows) {
    Must(rows->ValidateFull());
    return arrow::Status::OK();
  };
  std::ignore = ReadBlob(blob, {batch, [](int64_t) { return arrow::Status::OK(); }});
}

void FuzzState(const std::string& text) {
  const auto state = SavedState::Decode(text);
  if (!state.ok()) return;
  const std::string encoded = state->Encode();
  Require(Must(SavedState::Decode(encoded)).Encode() == encoded, "a state to survive storing");
  for (const auto& [name, node] : state->nodes) {
    for (const Chain::Run& run : node.chain.runs) {
      Require(run.last - run.first < 1 << 24, "few enough blobs to list");
    }
  }
}

void FuzzPositions(const Strings& values) {
  PositionLog log(IdleCluster(), {}, "positions");
  for (const std::string& value : values) std::ignore = log.Apply({.value = value});
}

/// Keys and values in turn.
void FuzzCuts(const Strings& parts) {
  CutReader reader(IdleCluster(), {}, "g");
  for (size_t index = 0; index < parts.size(); index += 2) {
    RecordView record{.key = parts[index]};
    if (index + 1 < parts.size()) record.value = parts[index + 1];
    const auto before = reader.cuts();
    Require(reader.Apply(record).ok() || reader.cuts() == before, "no cut from a bad record");
  }
  for (const auto& [epoch, cut] : reader.cuts()) {
    Require(cut.epoch == epoch && epoch <= reader.last_epoch(), "a cut under its own epoch");
  }
}

void FuzzExchange(const Strings& values, bool repartitions) {
  Exchange exchange{.schemas = {arrow::schema({})}};
  if (repartitions) exchange.plan = std::make_shared<StatefulPlan>();
  if (values.empty()) return;
  const auto messages = ReadMessages(exchange, RecordsOf(values));
  if (!messages.ok()) return;
  Require(messages->size() == values.size(), "a message for each record");
  for (const Message& message : *messages) {
    Require(message.rows || repartitions, "only rows to be forwarded");
    if (message.rows) Must(message.rows->ValidateFull());
  }
}

void FuzzHeaders(const std::string& bytes) {
  std::vector<Header> headers;
  Require(!DecodeHeaders(bytes, headers) || EncodeHeaders(headers) == bytes, "the same headers");
}

void FuzzFrame(std::string_view bytes) {
  const size_t size = FrameBytes(bytes);
  if (size == 0 || size > bytes.size()) return;
  const SchemaId id = ReadSchemaId(bytes);
  Require(WriteFrame(id) == bytes.substr(0, size), "the same id");
  bytes.remove_prefix(size);
  const auto path = TakeMessagePath(bytes);
  if (!path) return;
  const std::string frame = WriteFrame(id, *path);
  std::string_view rest = std::string_view(frame).substr(size);
  Require(TakeMessagePath(rest) == path && rest.empty(), "the same message");
}

void FuzzStored(Input input) {
  switch (static_cast<Stored>(input.Choose(std::to_underlying(Stored::kFrame) + 1))) {
    case Stored::kBlob:
      return FuzzBlob(input.Take());
    case Stored::kState:
      return FuzzState(input.Take());
    case Stored::kPositions:
      return FuzzPositions(input.TakeRest());
    case Stored::kCuts:
      return FuzzCuts(input.TakeRest());
    case Stored::kExchange:
      return FuzzExchange(input.TakeRest(), input.Choose(2) == 0);
    case Stored::kHeaders:
      return FuzzHeaders(input.Take());
    case Stored::kFrame:
      return FuzzFrame(input.Take());
  }
}

Strings StoredSeeds() {
  Strings seeds;
  const auto add = [&](Stored kind, const Strings& parts) {
    seeds.push_back(Seed({std::to_underlying(kind)}, parts));
  };
  const auto word = [](char low) { return low + std::string(7, '\0'); };
  BlobWriter blob;
  Must(blob.AddBatch(0, *Must(DeserializeBatch(SampleStreams()[1]))));
  blob.AddEnd(5);
  add(Stored::kBlob, {blob.Finish("name")->ToString()});
  const SavedState state{
      .plan = PlanPrint{{"n", "print"}},
      .serial = 1,
      .times = {{"in", {{1, 2}, 3}}},
      .nodes = {{"n", {.chain = {{{"w", 1, 3}}, 9}, .heard = {{{"in", {{1, 2}, {1, 2}}}}}}}},
      .cuts = "cuts"};
  add(Stored::kState, {state.Encode()});
  const Records moves =
      PositionLog(IdleCluster(), {}, "positions").Moves({{{"in", 0}, {7, "id", "", "{}"}}});
  add(Stored::kPositions, {std::string(*moves[0].value)});
  add(Stored::kCuts,
      {"\0\0\0\1\0\1g"s + word(0), "", "\0\0\0\2\0\1g"s + word(0),
       "\0\0"s + word(0) + word(0) + "\0\0\0\0\1\0\2in\0\0\0\1\0\0\0\0"s + word(0) + "\0\0\0\0"s});
  for (const std::string& stream : SampleStreams())
    add(Stored::kExchange, {"TRX\1\0\0\0\0"s + stream});
  add(Stored::kExchange,
      {"TRX\1\1\0\0\0"s + word(1) + word('t') + word(1) + word(5) + word(4) + word(2)});
  const Header headers[] = {{"key", "value"}, {"null", std::nullopt}};
  add(Stored::kHeaders, {EncodeHeaders(headers)});
  add(Stored::kFrame, {WriteFrame({7}, std::vector{1, 200})});
  return seeds;
}

}  // namespace

const Target kStoredTarget{"stored", FuzzStored, StoredSeeds};

}  // namespace tailrace::fuzz
