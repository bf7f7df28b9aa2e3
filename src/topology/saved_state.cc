#include "topology/saved_state.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/stored_json.h"
#include "base/stored_version.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using Json = nlohmann::json;

/// Covers fingerprints, and the hash that shares keys among partitions, too.
constexpr int kVersion = 1;

Json ToJson(int64_t time_us) { return time_us == kNoWatermark ? Json() : Json(time_us); }
int64_t TimeOf(const Json& json) { return json.is_null() ? kNoWatermark : json.get<int64_t>(); }

Json ToJson(const Progress& progress) {
  return Json::array({ToJson(progress.watermark_us), ToJson(progress.drained_us)});
}
Progress ProgressOf(const Json& json) { return {TimeOf(json.at(0)), TimeOf(json.at(1))}; }

Json ToJson(const SavedNode& node) {
  Json chain = Json::array();
  for (const auto& [writer, first, last] : node.chain.runs) {
    chain.push_back(Json::array({writer, first, last}));
  }
  Json heard = Json::array();
  for (const OriginsProgress& input : node.heard) {
    Json& topics = heard.emplace_back(Json::object());
    for (const auto& [topic, partitions] : input) {
      for (const ProgressRun& run : RunsOf(partitions)) {
        topics[topic].emplace_back(ToJson(run.progress)).push_back(run.partitions);
      }
    }
  }
  Json json;
  json["chain"] = std::move(chain);
  json["weight"] = node.chain.weight;
  json["watermark"] = ToJson(node.watermark_us);
  json["partitions"] = node.partitions;
  json["heard"] = std::move(heard);
  return json;
}

arrow::Result<SavedNode> NodeOf(const Json& json) {
  SavedNode node{.chain = {.weight = json.at("weight")},
                 .watermark_us = TimeOf(json.at("watermark")),
                 .partitions = json.at("partitions")};
  // Their names are all listed at once. A sound chain this long holds hundreds of GiB.
  int64_t blobs_left = 1 << 22;
  for (const Json& entry : json.at("chain")) {
    const Chain::Run run{entry.at(0), entry.at(1), entry.at(2)};
    if (run.first < 0 || run.last < run.first || run.last == INT64_MAX ||
        run.last - run.first >= blobs_left) {
      return arrow::Status::Invalid("no checkpoint has those blobs");
    }
    blobs_left -= run.last - run.first + 1;
    node.chain.runs.push_back(run);
  }
  for (const Json& topics : json.at("heard")) {
    OriginsProgress& input = node.heard.emplace_back();
    for (const auto& [topic, runs] : topics.items()) {
      for (const Json& run : runs) {
        ARROW_RETURN_NOT_OK(AppendRun({ProgressOf(run), run.at(2)}, input[topic]));
      }
    }
  }
  return node;
}

}  // namespace

std::vector<std::string> Chain::NamesIn(const std::string& folder) const {
  std::vector<std::string> names;
  for (const Run& run : runs) {
    for (int64_t number = run.first; number <= run.last; ++number) {
      names.push_back(fmt::format("{}/{}-{:08}", folder, run.writer, number));
    }
  }
  return names;
}

std::string SavedState::Encode() const {
  Json json;
  json["version"] = kVersion;
  if (plan) json["plan"] = *plan;
  if (serial != 0) json["serial"] = serial;
  for (const auto& [source, time] : times) {
    (json["times"][source] = ToJson(time.progress)).push_back(ToJson(time.latest_us));
  }
  if (moved_at_ms != 0) json["moved_at"] = moved_at_ms;
  if (idle) json["idle"] = true;
  for (const auto& [name, node] : nodes) json["nodes"][name] = ToJson(node);
  if (!cuts.empty()) json["cuts"] = cuts;
  return json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

arrow::Result<SavedState> SavedState::Decode(std::string_view text) {
  SavedState state;
  if (text.empty()) {
    state.plan.emplace();
    return state;
  }
  arrow::Status status = Catching([&] {
    const Json json = ParseStoredJson(text);
    if (json.at("version") != kVersion) {
      return At("its stored state", UnknownVersion(json["version"].dump(), kVersion));
    }
    if (json.contains("plan")) state.plan = json["plan"].get<PlanPrint>();
    state.serial = json.value("serial", int64_t{0});
    const Json times = json.value("times", Json::object());
    for (const auto& [source, time] : times.items()) {
      state.times[source] = {ProgressOf(time), TimeOf(time.at(2))};
    }
    state.moved_at_ms = json.value("moved_at", int64_t{0});
    state.idle = json.value("idle", false);
    const Json nodes = json.value("nodes", Json::object());
    for (const auto& [name, node] : nodes.items()) {
      ARROW_ASSIGN_OR_RAISE(state.nodes[name], NodeOf(node));
    }
    state.cuts = json.value("cuts", "");
    return arrow::Status::OK();
  });
  if (status.ok()) return state;
  if (status.IsNotImplemented()) return status;
  return arrow::Status::Invalid("its stored state is damaged. To go on without it, run `tailrace ",
                                "offsets FILE --drop-state`");
}

}  // namespace tailrace
