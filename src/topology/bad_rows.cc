#include "topology/bad_rows.h"

#include <algorithm>

#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "tailrace/codec/json_encoder.h"
#include "tailrace/record/metadata.h"
#include "topology/table_feed.h"

namespace tailrace {

void BadRows::AddRecord(int64_t index, Reason reason, std::string_view detail) {
  traced_.Add(index, reason, detail);
}

void BadRows::AddOutput(const RecordView& output, Reason reason, std::string_view detail) {
  if (const auto index = input_.Find(output.offset)) return AddRecord(*index, reason, detail);
  AddUntraced(output, reason, detail);
}

void BadRows::AddRow(const arrow::RecordBatch& batch, int64_t row, Reason reason,
                     std::string_view detail) {
  const auto offsets = std::dynamic_pointer_cast<arrow::Int64Array>(
      batch.GetColumnByName(std::string(kOffsetColumn)));
  if (const auto index = input_.Find(offsets ? (*offsets)[row].value_or(kNoOffset) : kNoOffset)) {
    return AddRecord(*index, reason, detail);
  }
  const auto alone = WithoutHidden(batch.Slice(row, 1));
  const auto json = MakeJsonEncoder()->Encode({.rows = alone});
  const bool encoded = json.ok() && json->values->length() == 1;
  AddUntraced({.value = encoded ? json->values->GetString(0) : alone->ToString()}, reason, detail);
}

void BadRows::AddUntraced(RecordView record, Reason reason, std::string_view detail) {
  if (!untraced_records_) untraced_records_ = std::make_unique<RecordsBuilder>();
  untraced_.Add(untraced_records_->size(), reason, detail);
  record.offset = kNoOffset;
  untraced_records_->Append(record);
}

std::vector<Rejects> BadRows::Finish(const std::string& node) {
  std::vector<Rejects> all;
  if (!traced_.empty()) {
    std::vector faults(traced_.begin(), traced_.end());
    std::ranges::stable_sort(faults, {}, &Faults::Fault::index);
    Faults& merged = all.emplace_back(node, input_).faults;
    for (auto first = faults.begin(); first != faults.end();) {
      const auto end = std::find_if(first, faults.end(),
                                    [&](const auto& fault) { return fault.index != first->index; });
      const std::string& detail = traced_.detail(*first);
      if (end - first == 1) {
        merged.Add(first->index, first->reason, detail);
      } else {
        merged.Add(first->index, first->reason,
                   fmt::format("{} of its rows were bad; the first: {}", end - first, detail));
      }
      first = end;
    }
  }
  if (untraced_records_) {
    all.emplace_back(node, untraced_records_->Finish(input_.origin()), std::move(untraced_));
  }
  return all;
}

}  // namespace tailrace
