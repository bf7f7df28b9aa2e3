#include "pipeline/connect/takeover.h"

#include <algorithm>

#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <fmt/format.h>

#include "base/replace.h"
#include "base/text.h"
#include "pipeline/codecs.h"
#include "pipeline/connect/connector.h"
#include "pipeline/sample.h"
#include "runtime/group_marks.h"
#include "tailrace/base/log.h"
#include "tailrace/base/status.h"
#include "tailrace/pipeline/plan.h"
#include "tailrace/runtime/lake_committer.h"
#include "tailrace/runtime/positions.h"

namespace tailrace::connect {
namespace {

/// What the lake holds, if there is one yet.
class LakeView {
 public:
  static arrow::Result<LakeView> Open(const PipelineSpec& spec) {
    LakeView view;
    ARROW_ASSIGN_OR_RAISE(const auto lake, Lake::OpenIfExists(*spec.lake));
    if (lake) {
      ARROW_ASSIGN_OR_RAISE(view.committer_,
                            MakeLakeCommitter(lake, {spec.name, StagesOf(spec)[0].name}));
    }
    return view;
  }

  arrow::Result<std::optional<Positions>> Stored() const {
    if (!committer_) return std::nullopt;
    return committer_->Stored();
  }

  /// None if there is no such table.
  arrow::Result<std::shared_ptr<arrow::Schema>> ColumnsOf(const std::string& table) const {
    if (!committer_) return arrow::schema({});
    ARROW_ASSIGN_OR_RAISE(Sink * sink, committer_->Table(table));
    return sink->Adopt(arrow::Schema({}));
  }

  /// Gives partitions that have no position yet their first.
  arrow::Status Add(const Positions& starts) const { return committer_->Claim(starts).status(); }

  arrow::Result<bool> HasRows(const std::string& table) const {
    if (!committer_) return false;
    ARROW_ASSIGN_OR_RAISE(Sink * sink, committer_->Table(table));
    return sink->HasRows();
  }

 private:
  std::unique_ptr<Committer> committer_;
};

/// Whether records are sure to reach the source's table, so that it is a fault for it to be
/// missing.
bool IsSureToWrite(const SourceSpec& source) {
  const Conversion& conversion = *source.route->connector->conversion;
  return conversion.paths() == 1 &&
         std::ranges::any_of(source.topics, [&](const std::string& topic) {
           return !conversion.Follow(topic, 0).dropped;
         });
}

/// Finds a table that cannot be made of the next records, and a setting that makes them all bad.
arrow::Status TryRecords(const PipelineSpec& spec, const SourceSpec& source, Cluster& cluster,
                         std::shared_ptr<arrow::Schema> columns) {
  constexpr int64_t kRecords = 200;
  ARROW_ASSIGN_OR_RAISE(const auto sample, SampleSource(spec, source, cluster, kRecords));
  ARROW_ASSIGN_OR_RAISE(const auto registry, RegistryFor(spec.kafka));
  if (registry) registry->set_patience_ms(Registry::kEndlessPatienceMs);
  ARROW_ASSIGN_OR_RAISE(const auto decoder, DecoderOf(source, registry));
  ARROW_ASSIGN_OR_RAISE(columns, decoder->Propose(sample, columns));
  std::string first_fault;
  int64_t rows = 0;
  const auto count = [&](const Records& records, const Decoded& decoded) {
    rows += decoded.rows->num_rows();
    if (first_fault.empty() && !decoded.faults.empty()) {
      const Faults::Fault& fault = *decoded.faults.begin();
      first_fault = fmt::format("{} offset {}: {}", records.origin().ToString(),
                                records[fault.index].offset, decoded.faults.detail(fault));
    }
    return arrow::Status::OK();
  };
  for (const Records& records : sample) {
    ARROW_RETURN_NOT_OK(DecodeGrowing(*decoder, records, columns, count));
  }
  if (rows > 0 || first_fault.empty()) return arrow::Status::OK();
  first_fault.insert(0, "no record of a sample is good. The first is ");
  if (spec.on_bad_record == BadRecordPolicy::kFail) return ConfigFault(first_fault);
  Log(LogLevel::kWarning, first_fault);
  return arrow::Status::OK();
}

arrow::Status CheckNobodyMoved(const std::string& group, const GroupOffsets& offsets,
                               const Positions& stored) {
  ARROW_RETURN_NOT_OK(CheckMarks(group, offsets));
  for (const auto& [partition, offset] : offsets) {
    if (offset.metadata.starts_with(kGroupMark) || !stored.contains(partition) ||
        stored.at(partition).next_offset == offset.next_offset) {
      continue;
    }
    return arrow::Status::Invalid(
        fmt::format("something else, perhaps the Java connector, has moved group {0} since "
                    "Tailrace last ran: {1} is at offset {2} there, and at {3} in the lake. "
                    "Nothing was read. To go on from the group's offsets, run `tailrace offsets "
                    "FILE --reset group:{4}`, or PATCH the connector's offsets",
                    Quoted(group), partition.ToString(), offset.next_offset,
                    stored.at(partition).next_offset, Printable(group)));
  }
  return arrow::Status::OK();
}

/// Where the partitions of `source` begin that the group has no offset for.
arrow::Result<Positions> MissingStarts(const PipelineSpec& spec, const SourceSpec& source,
                                       Cluster& cluster, const LakeView& lake,
                                       const GroupOffsets& offsets,
                                       const std::map<std::string, TopicInfo>& topics) {
  const std::string& reset = spec.connector->offset_reset;
  for (const auto& [topic, info] : topics) {
    const auto next = offsets.lower_bound({topic, 0});
    if (next != offsets.end() && next->first.topic == topic) continue;
    const std::string table = spec.connector->TableOf(topic, source.route->path);
    ARROW_ASSIGN_OR_RAISE(const bool has_rows, lake.HasRows(table));
    ARROW_ASSIGN_OR_RAISE(const auto lags, ReadLag(cluster, {{topic, info}}, {}));
    // A connector that has run commits nothing for a topic that has never had a record.
    const bool was_never_read = !offsets.empty() && std::ranges::all_of(lags, [](const auto& lag) {
      return lag.end_offset == 0;
    });
    if (was_never_read || (reset != "none" && (!reset.empty() || !has_rows))) continue;
    return ConfigFault(fmt::format(
        "group {} has no offsets for topic {}, and {}. Nothing was changed. Check the connector's "
        "name, or say where to begin: set consumer.override.auto.offset.reset to earliest or "
        "latest",
        Quoted(spec.name), Quoted(topic),
        has_rows ? fmt::format("table {} has rows, which could be written again", Quoted(table))
                 : "auto.offset.reset is none"));
  }
  ARROW_ASSIGN_OR_RAISE(
      Positions starts,
      ResolveStart(cluster, topics,
                   {reset == "latest" ? Start::Kind::kLatest : Start::Kind::kEarliest}));
  std::erase_if(starts, [&](const auto& start) { return offsets.contains(start.first); });
  return starts;
}

/// Takes over the topics that have been added to the config since the pipeline began.
arrow::Status AddTopics(const PipelineSpec& spec, Cluster& cluster, const LakeView& lake,
                        const GroupOffsets& offsets, const Positions& stored) {
  Positions starts;
  for (const SourceSpec& source : spec.sources) {
    ARROW_ASSIGN_OR_RAISE(auto topics, FindTopics(cluster, Undecoded(source), OwnTopics(spec)));
    for (const TopicPartition& partition : PartitionsOf(topics)) {
      if (stored.contains(partition) || !offsets.contains(partition)) continue;
      starts[partition] = {offsets.at(partition).next_offset, topics.at(partition.topic).id};
    }
    // A topic that a pattern finds, and a partition that a topic gains, are read from their start.
    std::erase_if(topics, [&](const auto& topic) {
      return source.topics.empty() || stored.contains({topic.first, 0});
    });
    ARROW_ASSIGN_OR_RAISE(Positions missing,
                          MissingStarts(spec, source, cluster, lake, offsets, topics));
    starts.merge(missing);
  }
  return starts.empty() ? arrow::Status::OK() : lake.Add(starts);
}

arrow::Status FillGroup(const PipelineSpec& spec, Cluster& cluster, const LakeView& lake,
                        const GroupOffsets& offsets) {
  Positions missing;
  for (const SourceSpec& source : spec.sources) {
    ARROW_ASSIGN_OR_RAISE(const auto topics,
                          FindTopics(cluster, Undecoded(source), OwnTopics(spec)));
    ARROW_ASSIGN_OR_RAISE(Positions starts,
                          MissingStarts(spec, source, cluster, lake, offsets, topics));
    missing.merge(starts);
  }
  return missing.empty() ? arrow::Status::OK()
                         : cluster.WriteGroup(spec.name, MarkedOffsets(missing, ""));
}

}  // namespace

arrow::Status CheckNoTask(Cluster& cluster, const std::string& group) {
  ARROW_ASSIGN_OR_RAISE(const auto members, cluster.MembersOf(group));
  const auto stranger =
      std::ranges::find_if(members, [](const auto& id) { return id != "tailrace"; });
  if (stranger == members.end()) return arrow::Status::OK();
  return arrow::Status::Invalid(
      fmt::format("group {} is held by the client {}, such as a Kafka Connect task, and two "
                  "writers would repeat rows. Nothing more was read. Drain and stop that connector "
                  "(PUT /connectors/NAME/stop; a paused one keeps its group), then start again",
                  Quoted(group), Quoted(*stranger)));
}

arrow::Status CheckTables(PipelineSpec& spec, Cluster* cluster, Problems& problems) {
  ARROW_ASSIGN_OR_RAISE(const LakeView lake, LakeView::Open(spec));
  for (size_t index = 0; index < spec.sources.size(); ++index) {
    const SourceSpec& source = spec.sources[index];
    SinkSpec& sink = spec.sinks[index];
    if (sink.table == "{topic}") continue;
    ARROW_ASSIGN_OR_RAISE(const auto columns, lake.ColumnsOf(sink.table));
    arrow::Status status;
    if (columns->num_fields() > 0) {
      sink.partition_by.clear();  // As in the connector, it only applies to a new table.
    } else if (IsSureToWrite(source)) {
      status = spec.connector->CheckMayCreate(sink.table);
    }
    if (status.ok() && cluster) status = TryRecords(spec, source, *cluster, columns);
    if (FailureOf(status) != Failure::kConfig) ARROW_RETURN_NOT_OK(status);
    problems.Check({"source", source.name}, status);
  }
  return arrow::Status::OK();
}

arrow::Status TakeOver(PipelineSpec& spec, Problems& problems) {
  ARROW_RETURN_NOT_OK(CheckTables(spec, nullptr, problems));
  ARROW_RETURN_NOT_OK(problems.ToStatus());
  ARROW_ASSIGN_OR_RAISE(const auto client, MakeCluster(spec.kafka));
  Cluster& cluster = *client;
  ARROW_RETURN_NOT_OK(CheckNoTask(cluster, spec.name));
  ARROW_ASSIGN_OR_RAISE(const LakeView lake, LakeView::Open(spec));
  ARROW_ASSIGN_OR_RAISE(const auto stored, lake.Stored());
  ARROW_ASSIGN_OR_RAISE(const GroupOffsets offsets, cluster.ReadGroup(spec.name, {}));
  if (stored) {
    ARROW_RETURN_NOT_OK(CheckNobodyMoved(spec.name, offsets, *stored));
    return AddTopics(spec, cluster, lake, offsets, *stored);
  }
  if (const arrow::Status filled = FillGroup(spec, cluster, lake, offsets); !filled.ok()) {
    // The rows and the members that stand in the way may be those of a copy that began just now.
    ARROW_ASSIGN_OR_RAISE(const LakeView now, LakeView::Open(spec));
    ARROW_ASSIGN_OR_RAISE(const auto begun, now.Stored());
    return begun ? arrow::Status::OK() : filled;
  }
  for (SourceSpec& source : spec.sources) {
    ARROW_ASSIGN_OR_RAISE(const auto topics,
                          FindTopics(cluster, Undecoded(source), OwnTopics(spec)));
    // All the records of a topic that is made later are new.
    source.start =
        topics.empty() ? Start() : Start{.kind = Start::Kind::kGroup, .group = spec.name};
  }
  return arrow::Status::OK();
}

arrow::Status InConnectsWords(const arrow::Status& status) {
  if (status.ok()) return status;
  return status.WithMessage(
      ReplaceAll(status.message(), "on_bad_record = \"dead_letter\"", "errors.tolerance to all"));
}

}  // namespace tailrace::connect
