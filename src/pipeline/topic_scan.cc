#include "pipeline/topic_scan.h"

#include <algorithm>

#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/briefly.h"
#include "base/count.h"
#include "base/replace.h"
#include "base/text.h"
#include "pipeline/codecs.h"
#include "pipeline/declarations.h"
#include "pipeline/sample.h"
#include "record/bad_record.h"
#include "record/types.h"
#include "tailrace/base/log.h"
#include "tailrace/record/metadata.h"
#include "topology/graph.h"

namespace tailrace {
namespace {

constexpr const char* kScanGroup = "tailrace-read";
constexpr int64_t kScanPauseMs = 100;

/// Repeats `attempt` through a short outage. A follower waits out any, and meanwhile gets null.
template <typename Attempt>
auto ThroughOutage(bool follows, Waiter& waiter, Attempt attempt) -> decltype(attempt()) {
  if (!follows) return RetryBriefly(attempt);
  auto result = attempt();
  if (FailureOf(result.status()) != Failure::kRetryable) {
    waiter.Clear();
    return result;
  }
  waiter.Note(result.status().message());
  SystemClock().SleepMs(kScanPauseMs);
  return nullptr;
}

/// A name that would read as a declaration is written in double quotes.
std::string WithoutQuotes(const std::string& name) {
  if (name.size() < 2 || name.front() != '"' || name.back() != '"') return name;
  return ReplaceAll(name.substr(1, name.size() - 2), "\"\"", "\"");
}

bool HasStruct(const arrow::DataType& type) {
  return type.id() == arrow::Type::STRUCT ||
         std::ranges::any_of(type.fields(), [](auto& child) { return HasStruct(*child->type()); });
}

}  // namespace

bool DeclaresAll(const std::vector<std::string>& columns) {
  return std::ranges::all_of(columns, [](const auto& item) { return ParseColumn(item).ok(); });
}

arrow::Result<std::shared_ptr<TopicScan>> TopicScan::Open(ScanSpec spec) {
  std::shared_ptr<TopicScan> scan(new TopicScan(std::move(spec)));
  ScanSpec& own = scan->spec_;
  for (const std::string& item : own.columns) {
    if (ParseColumn(item).ok()) scan->declarations_.push_back(Lower(item));
  }
  if (!DeclaresAll(own.columns)) {
    for (const std::string& item : std::exchange(own.columns, {})) {
      const auto declared = ParseColumn(item);
      scan->chosen_.push_back(declared.ok() ? (*declared)->name() : WithoutQuotes(item));
      if (declared.ok()) own.column_types.push_back(item);
    }
  }
  ARROW_ASSIGN_OR_RAISE(scan->registry_, RegistryFor(own));
  if (scan->registry_) scan->registry_->set_patience_ms(Registry::kEndlessPatienceMs);
  ARROW_ASSIGN_OR_RAISE(scan->decoder_,
                        DecoderFor(own, scan->registry_, own.nested == Nested::kNative));
  ARROW_ASSIGN_OR_RAISE(scan->cluster_, MakeCluster(own));
  ARROW_ASSIGN_OR_RAISE(
      scan->range_, RetryBriefly([&] { return FindRange(*scan->cluster_, scan->topic(), own); }));
  return scan;
}

arrow::Result<std::shared_ptr<arrow::Schema>> TopicScan::Schema() {
  const std::scoped_lock lock(mutex_);
  if (schema_) return schema_;
  return ThroughOutage(follows(), waiter_, [&]() -> arrow::Result<std::shared_ptr<arrow::Schema>> {
    ARROW_RETURN_NOT_OK(Settle());
    if (!schema_) SystemClock().SleepMs(kScanPauseMs);
    return schema_;
  });
}

/// The first and the last records of the range, since fields come and go over time. If it has none,
/// the topic's last.
arrow::Result<std::vector<Records>> TopicScan::Sample() {
  std::vector<TopicPartition> partitions;
  for (const auto& [partition, start] : range_.starts) partitions.push_back(partition);
  Offsets starts = range_.starts;
  Offsets ends = range_.ends;
  if (follows() || RecordsBetween(starts, ends) == 0) {
    ARROW_ASSIGN_OR_RAISE(ends, cluster_->OffsetsAt(partitions, kLatestTime));
  }
  const int64_t each = (kSampleRecords - 1) / std::ssize(partitions) + 1;
  if (follows() ? RecordsBetween(starts, ends) < kSampleRecords
                : RecordsBetween(starts, range_.ends) == 0) {
    ARROW_ASSIGN_OR_RAISE(const Offsets firsts, cluster_->OffsetsAt(partitions, kEarliestTime));
    for (auto& [partition, start] : starts) {
      start = std::max(firsts.at(partition), std::min(start, ends.at(partition) - each));
    }
  }
  const auto read = [&](const Offsets& from, const Offsets& to,
                        int64_t most) -> arrow::Result<std::vector<Records>> {
    ARROW_ASSIGN_OR_RAISE(auto reader, TopicReader::Open(spec_, *cluster_, kScanGroup, from, to));
    return ReadSample(std::move(reader), most);
  };
  if (RecordsBetween(starts, ends) <= 2 * kSampleRecords) return read(starts, ends, INT64_MAX);
  Offsets head_ends;
  Offsets tail_starts;
  for (const auto& [partition, start] : starts) {
    head_ends[partition] = std::min(ends.at(partition), start + each);
    tail_starts[partition] = std::max(head_ends[partition], ends.at(partition) - each);
  }
  ARROW_ASSIGN_OR_RAISE(auto sample, read(starts, head_ends, INT64_MAX));
  ARROW_ASSIGN_OR_RAISE(const auto tail, read(tail_starts, ends, INT64_MAX));
  sample.append_range(tail);
  // Those offsets may hold only aborted records, markers or the gaps that compaction leaves.
  return sample.empty() ? read(starts, ends, kSampleRecords) : sample;
}

arrow::Status TopicScan::Settle() {
  decoded_ = decoder_->columns();
  if (decoder_->grows()) {
    ARROW_ASSIGN_OR_RAISE(const auto sample, Sample());
    ARROW_ASSIGN_OR_RAISE(const bool has_rows, HasRows(spec_, sample, registry_));
    const auto has_values = [](const Records& records) {
      return records.columns().values->null_count() < records.size();
    };
    const bool will_fail = spec_.on_bad_record.value_or(OnBadRecord::kFail) == OnBadRecord::kFail &&
                           std::ranges::any_of(sample, has_values);
    if (follows() && !has_rows && !will_fail) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(decoded_, decoder_->Propose(sample, decoded_));
  }
  ARROW_RETURN_NOT_OK(Choose());
  const auto all = WithMetadata(*decoded_);
  shown_.clear();
  for (const std::string& name : chosen_) {
    shown_.push_back(IsMetadataColumn(name) ? all->GetFieldIndex(name) : FindColumn(*all, name));
  }
  arrow::FieldVector fields;
  for (int index = 0; index < all->num_fields(); ++index) {
    const std::string& name = all->field(index)->name();
    const bool wanted =
        IsMetadataColumn(name) ? spec_.metadata : chosen_.empty() || name == kRescuedColumn;
    if (wanted && !std::ranges::contains(shown_, index)) shown_.push_back(index);
  }
  for (const int index : shown_) fields.push_back(all->field(index));
  schema_ = arrow::schema(std::move(fields));
  return arrow::Status::OK();
}

/// Declares the chosen columns with the types that were inferred, so that no other is decoded.
arrow::Status TopicScan::Choose() {
  const auto all = WithMetadata(*decoded_);
  for (const auto& field : decoded_->fields()) ARROW_RETURN_NOT_OK(CheckUnambiguous(field->name()));
  SourceSpec source = spec_;
  bool may_gain_fields = false;
  for (const std::string& name : chosen_) {
    if (std::ranges::count(chosen_, Lower(name), Lower) > 1) {
      return ConfigFault("columns: " + Quoted(name) + " is named twice. Remove one");
    }
    const int index = FindColumn(*all, name);
    if (index < 0) {
      return ConfigFault(fmt::format(
          "columns: no column {} was found in topic {}.{} For a field that is rare or yet to come, "
          "give a type after its name, such as varchar or bigint",
          Quoted(name), Quoted(topic()), DidYouMean(name, decoded_->field_names())));
    }
    const arrow::Field& field = *all->field(index);
    if (IsMetadataColumn(name) || field.name() == kRescuedColumn) continue;
    may_gain_fields |=
        HasStruct(*field.type()) && !decoder_->columns()->GetFieldByName(field.name());
    source.columns.push_back(
        Declaration(PayloadName(field.name()), *field.type(), field.nullable()));
  }
  // A declared struct would pass over a new field in silence.
  if (chosen_.empty() || !decoder_->grows() || may_gain_fields) return arrow::Status::OK();
  if (source.columns.empty()) source.columns = {"\"only metadata is chosen\" varchar"};
  source.column_types.clear();
  ARROW_ASSIGN_OR_RAISE(decoder_, DecoderFor(source, registry_));
  decoded_ = decoder_->columns();
  return arrow::Status::OK();
}

arrow::Status TopicScan::CheckUnambiguous(const std::string& field) const {
  if (!std::ranges::contains(declarations_, Lower(field))) return arrow::Status::OK();
  return ConfigFault(fmt::format(
      "columns: {} reads as a name and a type, but is also a field's name. Write it as '{}'",
      Quoted(field), Printable(SqlName(field))));
}

TopicScan::Pass::~Pass() {
  const auto tell = [&](LogLevel level, int64_t count, const char* noun, std::string_view what) {
    if (count == 0) return;
    Log(level, fmt::format("topic {}: {} {}", Quoted(scan_->topic()), Count(count, noun), what));
  };
  tell(LogLevel::kWarning, skipped_, "bad record", "skipped");
  tell(LogLevel::kWarning, tombstones_, "tombstone", "gave no row");
  for (const auto& [field, count] : nulled_) {
    tell(LogLevel::kWarning, count, "value", "of field " + Quoted(field) + " did not fit");
  }
}

int64_t TopicScan::Pass::records_expected() const {
  return scan_->follows() ? 0 : RecordsBetween(scan_->range_.starts, scan_->range_.ends);
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> TopicScan::Pass::Next() {
  ARROW_RETURN_NOT_OK(failure_);
  ARROW_ASSIGN_OR_RAISE(const auto schema, scan_->Schema());
  if (!schema) return nullptr;
  auto rows = ThroughOutage(scan_->follows(), scan_->waiter_, [&] { return Attempt(); });
  if (!rows.ok()) failure_ = rows.status();
  return rows;
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> TopicScan::Pass::Attempt() {
  if (!reader_) {
    ARROW_ASSIGN_OR_RAISE(
        reader_, TopicReader::Open(scan_->spec_, *scan_->cluster_, kScanGroup, scan_->range_));
  }
  if (pending_.empty()) {
    ARROW_ASSIGN_OR_RAISE(pending_, reader_->Next());
    std::ranges::reverse(pending_);
  }
  if (pending_.empty()) return nullptr;
  const Records records = pending_.back();
  auto rows = Catching([&] { return Decode(records); });
  if (rows.status().IsCapacityError() && records.size() > 1) {
    const int64_t half = records.size() / 2;
    pending_.back() = records.Slice(half, records.size() - half);
    pending_.push_back(records.Slice(0, half));
    return nullptr;
  }
  ARROW_RETURN_NOT_OK(rows);
  pending_.pop_back();
  records_read_ += records.size();
  tombstones_ += records.columns().values->null_count();
  return (*rows)->num_rows() > 0 ? *rows : nullptr;
}

std::string TopicScan::Pass::Explain(const Records& records, const Faults& faults,
                                     const Faults::Fault& fault) {
  std::string why = faults.detail(fault);
  const Records alone = records.Slice(fault.index, 1);
  const auto needed = scan_->decoder_->Propose({&alone, 1}, scan_->decoded_);
  for (const auto& field : needed.ValueOr(scan_->decoded_)->fields()) {
    const auto known = scan_->decoded_->GetFieldByName(field->name());
    if (known ? known->type()->Equals(field->type()) : field->name() == kRescuedColumn) continue;
    why = fmt::format(
        "field {} {}, after the stream's columns were fixed. Read again with column_types=[{}]",
        Quoted(PayloadName(field->name())), known ? "needs a wider type" : "first appears here",
        Quoted(Declaration(PayloadName(field->name()), *field->type())));
    break;
  }
  return fmt::format("{} offset {}: {} ({})", records.origin().ToString(), alone[0].offset, why,
                     ReasonName(fault.reason));
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> TopicScan::Pass::Decode(const Records& records) {
  constexpr int64_t kSkipsLogged = 3;
  const TopicScan& scan = *scan_;
  ARROW_ASSIGN_OR_RAISE(const Decoded decoded,
                        scan.decoder_->Decode(records, scan.decoded_, Growth::kSettled));
  for (const auto& [field, values] : decoded.ignored_fields) {
    ARROW_RETURN_NOT_OK(scan.CheckUnambiguous(field));
  }
  int64_t count = decoded.rows->num_rows();
  for (const auto& fault : decoded.faults) {
    if (scan.spec_.on_bad_record != OnBadRecord::kSkip) {
      failure_ = StoppedBy(records, fault,
                           Explain(records, decoded.faults, fault) +
                               ". To go on, set on_bad_record=\"rescue\" or \"skip\"");
      count = std::ranges::lower_bound(decoded.record_of_row, fault.index) -
              decoded.record_of_row.begin();
      break;
    }
    if (++skipped_ > kSkipsLogged) continue;
    Log(LogLevel::kWarning, "skipping " + Explain(records, decoded.faults, fault) +
                                (skipped_ == kSkipsLogged ? ". More are only counted" : ""));
  }
  for (const auto& [field, values] : decoded.nulled_values) nulled_[field] += values;
  if (scan.decoder_->grows()) {
    for (const auto& [field, values] : decoded.ignored_fields) nulled_[field] += values;
  }

  const int payload = scan.decoded_->num_fields();
  std::shared_ptr<arrow::RecordBatch> rows = decoded.rows;
  if (std::ranges::any_of(scan.shown_, [&](int index) { return index >= payload; })) {
    ARROW_ASSIGN_OR_RAISE(rows, WithMetadata(*rows, records, decoded.record_of_row));
  }
  arrow::ArrayDataVector columns;
  for (const int index : scan.shown_) columns.push_back(rows->column_data(index));
  rows = arrow::RecordBatch::Make(scan.schema_, rows->num_rows(), std::move(columns));
  return count == rows->num_rows() ? rows : rows->Slice(0, count);
}

}  // namespace tailrace
