#include "pipeline/rejects/letter_box.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "pipeline/connect/connector.h"

namespace tailrace::rejects {
namespace {

constexpr std::string_view kBarMark = "not for replay: ";

Reason ReasonNamed(std::string_view name) {
  for (uint8_t number = 0; number <= std::to_underlying(Reason::kLate); ++number) {
    if (ReasonName(static_cast<Reason>(number)) == name) return static_cast<Reason>(number);
  }
  return Reason::kMalformed;
}

}  // namespace

int64_t Letter::bytes() const {
  constexpr int64_t kBookkeepingBytes = 500;
  return kBookkeepingBytes + (key ? std::ssize(*key) : 0) + (value ? std::ssize(*value) : 0) +
         std::ssize(headers) + std::ssize(detail);
}

Letter Barred(Letter letter, std::string_view why) {
  letter.detail = fmt::format("{}{}. {}", kBarMark, why, letter.detail);
  return letter;
}

std::string WhyBarred(const Letter& letter) {
  if (!letter.detail.starts_with(kBarMark)) return "";
  return letter.detail.substr(0, letter.detail.find(". ")).substr(kBarMark.size());
}

std::vector<Rejects> ToRejects(std::span<const Letter> letters) {
  constexpr int64_t kBatchBytes = 8 << 20;
  std::vector<Rejects> all;
  RecordsBuilder records;
  Faults faults;
  for (size_t index = 0; index < letters.size(); ++index) {
    const Letter& letter = letters[index];
    faults.Add(records.size(), ReasonNamed(letter.reason), letter.detail);
    records.Append(letter.view());
    if (index + 1 < letters.size() && letters[index + 1].node == letter.node &&
        letters[index + 1].origin == letter.origin && records.bytes() < kBatchBytes) {
      continue;
    }
    all.emplace_back(letter.node, records.Finish(letter.origin), std::exchange(faults, {}));
  }
  return all;
}

bool HasConnectsLetters(const PipelineSpec& spec) {
  return spec.connector && spec.connector->dead_letters;
}

std::unique_ptr<LetterBox> BoxOf(const StoredPipeline& pipeline, const StoredStage& stage) {
  const bool in_table = stage.to_lake && !HasConnectsLetters(pipeline.spec);
  return in_table ? MakeTableBox(pipeline, stage) : MakeTopicBox(pipeline, stage);
}

arrow::Status BarRereadLetters(const StoredPipeline& pipeline, const StoredStage& stage,
                               const Positions& positions) {
  constexpr size_t kLettersPerCommit = 10'000;
  std::map<TopicPartition, int64_t> reread_from;
  for (const auto& [partition, old] : stage.positions.value_or(Positions())) {
    const auto now = positions.find(partition);
    if (now != positions.end() && now->second.topic_id == old.topic_id &&
        now->second.next_offset < old.next_offset) {
      reread_from[partition] = now->second.next_offset;
    }
  }
  if (reread_from.empty() || HasConnectsLetters(pipeline.spec)) return arrow::Status::OK();
  const auto is_reread = [&](const Letter& letter) {
    return reread_from.contains(letter.origin) && letter.offset >= reread_from.at(letter.origin) &&
           WhyBarred(letter).empty();
  };
  const auto box = BoxOf(pipeline, stage);
  bool found = false;
  ARROW_RETURN_NOT_OK(box->ForEach([&](const Letter& letter) {
    found = is_reread(letter);
    return !found;
  }));
  if (!found) return arrow::Status::OK();

  ARROW_RETURN_NOT_OK(box->Open(/*alone=*/false));
  for (;;) {
    ARROW_ASSIGN_OR_RAISE(const std::vector<Letter> letters, box->NextRound());
    if (letters.empty()) return arrow::Status::OK();
    for (size_t done = 1; done <= letters.size(); ++done) {
      const Letter& letter = letters[done - 1];
      if (is_reread(letter)) {
        box->Replace(letter, {Barred(letter, "the pipeline was moved back, to read it again")});
      } else {
        box->Keep(letter);
      }
      if (done % kLettersPerCommit != 0 && done != letters.size()) continue;
      ARROW_ASSIGN_OR_RAISE(const auto commit, box->Seal({}));
      if (commit) ARROW_RETURN_NOT_OK(commit->Publish());
    }
  }
}

}  // namespace tailrace::rejects

namespace tailrace {

arrow::Result<std::vector<StageRejects>> ListRejects(PipelineSpec spec, int64_t samples) {
  ARROW_ASSIGN_OR_RAISE(const StoredPipeline pipeline, StoredPipeline::Open(std::move(spec)));
  std::vector<StageRejects> all;
  for (const StoredStage& stage : pipeline.stages) {
    std::map<std::pair<std::string, std::string>, RejectGroup> groups;
    ARROW_RETURN_NOT_OK(rejects::BoxOf(pipeline, stage)->ForEach([&](rejects::Letter letter) {
      RejectGroup& group =
          groups.try_emplace({letter.reason, letter.node}, letter.node, letter.reason)
              .first->second;
      if (++group.count <= samples) group.samples.push_back(std::move(letter));
      return true;
    }));
    StageRejects& found = all.emplace_back(stage.name);
    if (rejects::HasConnectsLetters(pipeline.spec)) {
      found.topic = pipeline.spec.connector->dead_letters->topic;
    } else {
      (stage.to_lake ? found.table : found.topic) = stage.rejects_to;
    }
    for (auto& [name, group] : groups) found.groups.push_back(std::move(group));
    std::ranges::stable_sort(found.groups, std::greater(), &RejectGroup::count);
  }
  return all;
}

}  // namespace tailrace
