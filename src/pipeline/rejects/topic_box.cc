// Dead letters in a topic. A replay's progress is a position in it, committed in the transaction
// that has the results. A letter that stays is written again, behind that position.

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

#include <fmt/format.h>

#include "base/stored_version.h"
#include "base/text.h"
#include "pipeline/connect/connector.h"
#include "pipeline/rejects/letter_box.h"
#include "pipeline/topic_reader.h"
#include "runtime/dead_letters.h"
#include "runtime/position_log.h"
#include "tailrace/base/status.h"
#include "tailrace/runtime/kafka_committer.h"

namespace tailrace::rejects {
namespace {

/// The headers that say why a record is a dead letter. They follow its own, from `first` on.
struct ContextNames {
  std::string_view first, pipeline, node, reason, detail, topic, partition, offset;
};

constexpr ContextNames kOwnNames = {"krabka.error.class",      "tailrace.pipeline",
                                    "tailrace.node",           "krabka.error.class",
                                    "krabka.error.message",    "krabka.source.topic",
                                    "krabka.source.partition", "krabka.source.offset"};
constexpr ContextNames kConnectsNames = {"__connect.errors.topic",
                                         "__connect.errors.connector.name",
                                         "__connect.errors.class.name",
                                         "__connect.errors.stage",
                                         "__connect.errors.exception.message",
                                         "__connect.errors.topic",
                                         "__connect.errors.partition",
                                         "__connect.errors.offset"};

int64_t NumberOr(std::string_view text, int64_t otherwise) {
  std::from_chars(text.begin(), text.end(), otherwise);
  return otherwise;
}

/// Turns one partition's records back into letters, and joins those that came in parts.
class LetterParser {
 public:
  LetterParser(const ContextNames& names, std::string pipeline)
      : names_(names), pipeline_(std::move(pipeline)) {}

  /// Nothing for a part that is not the last, and for a record that is not the pipeline's.
  arrow::Result<std::optional<Letter>> Parse(const RecordView& record) {
    std::vector<Header> headers;
    DecodeHeaders(record.headers, headers);
    // The record may have been another pipeline's dead letter, with such headers of its own.
    const auto found = std::ranges::find_last(headers, names_.first, &Header::key);
    const std::span<const Header> own(headers.begin(), found.begin());
    const auto text = [&](std::string_view name) {
      const auto header = std::ranges::find(found, name, &Header::key);
      return header == found.end() ? "" : header->value.value_or("");
    };
    // Connect adds no headers unless it is asked to.
    const bool is_bare = found.empty() && &names_ == &kConnectsNames;
    if (!is_bare && text(names_.pipeline) != pipeline_) return std::nullopt;
    const std::string_view format = text(kLetterFormatHeader);
    if (&names_ == &kOwnNames && NumberOr(format, kLetterFormat) != kLetterFormat) {
      return UnknownVersion(Printable(format), kLetterFormat);
    }

    Letter letter;
    letter.node = text(names_.node);
    letter.origin = {std::string(text(names_.topic)),
                     static_cast<int32_t>(NumberOr(text(names_.partition), kAnyPartition))};
    letter.offset = NumberOr(text(names_.offset), kNoOffset);
    letter.timestamp_ms = NumberOr(text("tailrace.timestamp"), record.timestamp_ms);
    letter.reason = is_bare ? "unknown" : Lower(text(names_.reason));
    letter.detail = text(names_.detail);
    if (!headers.empty() && headers.back().key == "tailrace.part") {
      if (!Join(headers.back().value.value_or(""), record, letter)) return std::nullopt;
    } else {
      letter.key = record.key;
      letter.value = record.value;
      letter.headers = EncodeHeaders(own);
    }
    letter.place = record.offset;
    letter.resume_at = record.offset + 1;
    for (const Parts& parts : std::views::values(unfinished_)) {
      letter.resume_at = std::min(letter.resume_at, parts.first_offset);
    }
    return letter;
  }

 private:
  struct Parts {
    int64_t first_offset = 0;
    std::map<std::string, std::string> pieces;
  };

  /// `label` is as in `value 1/2`. Returns whether that completes the letter.
  bool Join(std::string_view label, const RecordView& record, Letter& letter) {
    const std::string name(label.substr(0, label.find(' ')));
    const int64_t number = NumberOr(label.substr(label.find(' ') + 1), 0);
    const int64_t count = NumberOr(label.substr(label.find('/') + 1), 0);
    // Two copies of a pipeline may write their parts at the same time.
    const auto slot =
        unfinished_.try_emplace({letter.origin, letter.offset, letter.node}, record.offset).first;
    auto& pieces = slot->second.pieces;
    if (number == 1) pieces[name].clear();
    pieces[name] += record.value.value_or("");
    if (name != "headers" || number != count) return false;
    if (pieces.contains("key")) letter.key = std::move(pieces["key"]);
    if (pieces.contains("value")) letter.value = std::move(pieces["value"]);
    std::vector<Header> decoded;
    if (DecodeHeaders(pieces[name], decoded)) letter.headers = std::move(pieces[name]);
    unfinished_.erase(slot);
    return true;
  }

  const ContextNames& names_;
  const std::string pipeline_;
  std::map<std::tuple<TopicPartition, int64_t, std::string>, Parts> unfinished_;
};

class TopicBox final : public LetterBox {
 public:
  TopicBox(const StoredPipeline& pipeline, const StoredStage& stage)
      : pipeline_(pipeline), stage_(stage), place_{stage.rejects_to, 0} {}

  arrow::Status ForEach(const Visitor& visit) override {
    const PipelineSpec& spec = pipeline_.spec;
    if (HasConnectsLetters(spec)) return ForEachOfConnector(*spec.connector, visit);
    if (spec.name.contains(kLakePlaceholder)) return arrow::Status::OK();  // It has never run.
    ARROW_ASSIGN_OR_RAISE(const auto stored,
                          PositionLog(cluster(), spec.kafka, ReplayedTopic(spec)).Read());
    ARROW_RETURN_NOT_OK(Locate(stored.value_or(Positions())));
    return Read(visit);
  }

  arrow::Status Open(bool alone) override {
    alone_ = alone;
    staying_.clear();
    is_changed_ = false;
    if (!clients_.committer) ARROW_RETURN_NOT_OK(Connect());
    // This also ends the transaction of an earlier replay, which had the same id.
    ARROW_ASSIGN_OR_RAISE(const Positions stored, committer().Rewind());
    const Positions start = {{place_, {}}};
    if (stored.empty()) ARROW_RETURN_NOT_OK(committer().Begin(start));
    ARROW_ASSIGN_OR_RAISE(const Positions claimed, committer().Claim(start));
    has_more_ = true;
    return Locate(claimed);
  }

  Committer& committer() override { return *clients_.committer; }

  arrow::Result<std::vector<Letter>> NextRound() override {
    std::vector<Letter> round;
    if (!std::exchange(has_more_, false)) return round;
    int64_t bytes = 0;
    ARROW_RETURN_NOT_OK(Read([&](Letter letter) {
      bytes += round.emplace_back(std::move(letter)).bytes();
      has_more_ = bytes > kRoundBytes;
      return !has_more_;
    }));
    return round;
  }

  void Keep(const Letter& letter) override {
    staying_.push_back(letter);
    Pass(letter);
  }

  void Replace(const Letter& letter, std::vector<Letter> successors) override {
    std::ranges::move(successors, std::back_inserter(staying_));
    is_changed_ = true;
    Pass(letter);
  }

  arrow::Result<std::unique_ptr<Commit>> Seal(const Positions& /*positions*/) override {
    // Letters that all stay need not move, unless they fill the memory.
    if (!std::exchange(is_changed_, false) && (!has_more_ || staying_.empty())) return nullptr;
    for (const Rejects& rejects : ToRejects(std::exchange(staying_, {}))) {
      ARROW_RETURN_NOT_OK(committer().Reject(rejects));
    }
    if (alone_) ARROW_RETURN_NOT_OK(CheckAlone());
    return committer().Seal({{place_, progress_}});
  }

 private:
  Cluster& cluster() const { return *pipeline_.cluster; }

  arrow::Status Connect() {
    const PipelineSpec& spec = pipeline_.spec;
    const std::string name = spec.name + "-replay";
    ClientOptions client = spec.kafka;
    client.properties.erase("group.instance.id");
    ARROW_ASSIGN_OR_RAISE(clients_.consumer, MakeConsumer(client, {.group = name}));
    ProducerOptions options{.transactional_id = name};
    options.transaction_timeout_ms += CommitEveryMs(spec, stage_).value_or(0);
    ARROW_ASSIGN_OR_RAISE(clients_.producer, MakeProducer(client, options));
    return MakeKafkaCommitter(cluster(), *clients_.consumer, *clients_.producer,
                              {spec.name, place_.topic, client, ReplayedTopic(spec)})
        .Value(&clients_.committer);
  }

  /// What a pipeline writes after this check is behind our results in their topics.
  arrow::Status CheckAlone() const {
    ARROW_RETURN_NOT_OK(clients_.producer->Flush());
    ARROW_ASSIGN_OR_RAISE(const bool is_running, pipeline_.IsRunning(stage_));
    StoredStage now = stage_;
    if (!is_running) ARROW_RETURN_NOT_OK(pipeline_.Read(now));
    const bool has_moved = is_running || now.positions != stage_.positions;
    return has_moved ? Fenced("the pipeline has been started") : arrow::Status::OK();
  }

  void Pass(const Letter& letter) {
    progress_.next_offset = letter.place + 1;
    progress_.state = std::to_string(letter.resume_at);
  }

  /// Finds the range to read. Progress in an earlier topic of the same name does not count.
  arrow::Status Locate(const Positions& stored) {
    ARROW_ASSIGN_OR_RAISE(const auto topics, cluster().DescribeTopics({place_.topic}));
    starts_ = ends_ = {};
    if (topics.empty()) return arrow::Status::OK();
    const std::string& id = topics.begin()->second.id;
    const auto found = stored.find(place_);
    const bool counts = found != stored.end() && found->second.topic_id == id;
    progress_ = counts ? found->second : Position{.topic_id = id};
    ARROW_ASSIGN_OR_RAISE(starts_, cluster().OffsetsAt({place_}, kEarliestTime));
    return cluster().OffsetsAt({place_}, kLatestTime).Value(&ends_);
  }

  arrow::Status Read(const Visitor& visit) {
    Offsets starts = starts_;
    for (int64_t& start : std::views::values(starts)) {
      start = std::max(start, NumberOr(progress_.state, 0));
    }
    const PipelineSpec& spec = pipeline_.spec;
    ARROW_ASSIGN_OR_RAISE(auto reader,
                          TopicReader::Open(spec.kafka, cluster(), spec.name, starts, ends_));
    // The transaction that a killed copy has left open hides the letters that came after it.
    ARROW_ASSIGN_OR_RAISE(const bool is_running, pipeline_.IsRunning(stage_));
    if (!is_running) reader.WaitForTransactions();
    return Scan(reader, {kOwnNames, spec.name}, [&](Letter letter) {
      return letter.place < progress_.next_offset || visit(std::move(letter));
    });
  }

  static arrow::Status ForEachOfConnector(const Connector& connector, const Visitor& visit) {
    const ClientOptions& client = connector.dead_letters->client;
    ARROW_ASSIGN_OR_RAISE(const auto cluster, MakeCluster(client));
    ARROW_ASSIGN_OR_RAISE(const auto topics,
                          cluster->DescribeTopics({connector.dead_letters->topic}));
    const std::vector<TopicPartition> partitions = PartitionsOf(topics);
    ARROW_ASSIGN_OR_RAISE(const Offsets starts, cluster->OffsetsAt(partitions, kEarliestTime));
    ARROW_ASSIGN_OR_RAISE(const Offsets ends, cluster->OffsetsAt(partitions, kLatestTime));
    ARROW_ASSIGN_OR_RAISE(auto reader,
                          TopicReader::Open(client, *cluster, connector.name, starts, ends));
    return Scan(reader, {kConnectsNames, connector.name}, visit);
  }

  static arrow::Status Scan(TopicReader& reader, LetterParser parser, const Visitor& visit) {
    while (!reader.done()) {
      ARROW_ASSIGN_OR_RAISE(const std::vector<Records> batches, reader.Next());
      for (const Records& batch : batches) {
        for (int64_t index = 0; index < batch.size(); ++index) {
          auto letter = parser.Parse(batch[index]);
          if (!letter.ok()) {
            return At(fmt::format("the dead letter in {} at offset {}", batch.origin().ToString(),
                                  batch[index].offset),
                      letter.status());
          }
          if (*letter && !visit(**std::move(letter))) return arrow::Status::OK();
        }
      }
    }
    return arrow::Status::OK();
  }

  const StoredPipeline& pipeline_;
  const StoredStage& stage_;
  const TopicPartition place_;
  StageClients clients_;
  bool alone_ = false;
  /// Empty if there is no topic.
  Offsets starts_;
  Offsets ends_;
  /// Past the last letter that was settled. Its `state` is that letter's `resume_at`.
  Position progress_;
  bool has_more_ = false;
  std::vector<Letter> staying_;
  bool is_changed_ = false;
};

}  // namespace

std::unique_ptr<LetterBox> MakeTopicBox(const StoredPipeline& pipeline, const StoredStage& stage) {
  return std::make_unique<TopicBox>(pipeline, stage);
}

}  // namespace tailrace::rejects
