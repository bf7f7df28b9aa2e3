#include "topology/outcomes.h"

#include <algorithm>
#include <vector>

#include <arrow/record_batch.h>

#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

enum class Outcome : uint8_t { kFiltered, kWritten, kRejected };

class OutcomeMarks {
 public:
  explicit OutcomeMarks(const Records& input) : input_(input), marks_(input.size()) {}

  void MarkRecords(std::span<const int32_t> records) {
    Outcome* const marks = marks_.data();
    for (const int32_t record : records) marks[record] = Outcome::kWritten;
  }

  /// Returns whether each offset was a record's.
  bool MarkOffsets(std::span<const int64_t> offsets, Outcome outcome) {
    const int64_t* const known = input_.columns().offsets->raw_values();
    const auto first = static_cast<uint64_t>(known[0]);
    const uint64_t size = marks_.size();
    Outcome* const marks = marks_.data();
    bool all_known = true;
    uint64_t last = 0;
    for (const int64_t offset : offsets) {
      // Most batches have no gaps in their offsets, and most rows keep their order.
      uint64_t record = static_cast<uint64_t>(offset) - first;
      if (record >= size || known[record] != offset) [[unlikely]] {
        record = last + 1 < size && known[last + 1] == offset ? last + 1
                                                              : input_.Find(offset).value_or(size);
        if (record == size) {
          all_known = false;
          continue;
        }
      }
      marks[record] = outcome;
      last = record;
    }
    return all_known;
  }

  /// Rows that have lost their offset may have come from any record.
  void MarkRows(const arrow::Array* offsets) {
    if (!offsets || offsets->type_id() != arrow::Type::INT64 || offsets->null_count() > 0 ||
        !MarkOffsets(
            {offsets->data()->GetValues<int64_t>(1), static_cast<size_t>(offsets->length())},
            Outcome::kWritten)) {
      std::ranges::fill(marks_, Outcome::kWritten);
    }
  }

  void MarkRows(const arrow::RecordBatch& rows) {
    if (rows.num_rows() > 0) MarkRows(rows.GetColumnByName(std::string(kOffsetColumn)).get());
  }

  int64_t Count(Outcome outcome) const { return std::ranges::count(marks_, outcome); }

 private:
  const Records& input_;
  std::vector<Outcome> marks_;
};

}  // namespace

void CountOutcomes(std::span<const int64_t> rejected_offsets, Job& job) {
  OutcomeMarks marks(job.input);
  for (const Job::TableRows& output : job.tables) {
    if (output.traced) {
      marks.MarkRows(*output.traced);
    } else {
      marks.MarkRecords(output.feed->decoded.record_of_row);
    }
  }
  for (const Job::TopicOutput& output : job.topics) {
    if (!output.records.empty()) marks.MarkRows(output.records.columns().offsets.get());
  }
  for (const Job::Handoff& handoff : job.handoffs) marks.MarkRows(*handoff.rows);
  marks.MarkRecords(job.deleting_records);
  marks.MarkOffsets(rejected_offsets, Outcome::kRejected);
  job.tally.records_written = marks.Count(Outcome::kWritten);
  job.tally.records_filtered = marks.Count(Outcome::kFiltered);
  job.tally.records_rejected = rejected_offsets.empty() ? 0 : marks.Count(Outcome::kRejected);
}

}  // namespace tailrace
