#include "tailrace/ops/window.h"

#include <sstream>

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <arrow/util/bitmap_ops.h>
#include <fmt/format.h>

#include "base/text.h"
#include "ops/take.h"
#include "ops/transform.h"
#include "ops/window_bound.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"

namespace tailrace {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;

constexpr std::string_view kBoundTag = "tailrace.window";
constexpr int64_t kLongestUs = 36'600 * 86'400'000'000;
constexpr int64_t kMostWindowsPerRow = 10'000;
constexpr int64_t kMostCopiesOfRow = 120;

struct Assigner {
  Window window;
  std::shared_ptr<arrow::Schema> output;
  std::vector<int> kept;  // The input's columns, in order.
  size_t payload = 0;     // How many of them come before the bounds.
  int time = 0;

  arrow::Result<Batch> operator()(const Batch& batch) const {
    const arrow::Int64Array times(batch->column_data(time));
    std::vector<int32_t> rows;
    std::vector<int64_t> starts;
    std::vector<int64_t> ends;
    for (int32_t row = 0; row < times.length(); ++row) {
      // A row without a time goes on with null bounds, for the next stateful node to set aside.
      const int64_t time_us = times.IsValid(row) ? times.Value(row) : 0;
      const int64_t last = window.LastEnd(time_us);
      int64_t end = times.IsValid(row) ? window.FirstEnd(time_us) : last;
      for (; end <= last; end += window.slide_us) {
        rows.push_back(row);
        starts.push_back(end - window.size_us);
        ends.push_back(end);
      }
    }
    const bool same_rows = std::ssize(rows) == batch->num_rows();
    arrow::ArrayDataVector columns;
    std::shared_ptr<arrow::ArrayData> taken_times;
    for (const int index : kept) {
      auto& column = columns.emplace_back(batch->column_data(index));
      if (!same_rows) {
        ARROW_ASSIGN_OR_RAISE(column, TakeRows(column, rows));
      }
      if (index == time) taken_times = column;
    }
    std::shared_ptr<arrow::Buffer> valid;
    if (taken_times->MayHaveNulls()) {
      ARROW_ASSIGN_OR_RAISE(
          valid,
          arrow::internal::CopyBitmap(arrow::default_memory_pool(), taken_times->buffers[0]->data(),
                                      taken_times->offset, taken_times->length));
    }
    for (auto* bounds : {&ends, &starts}) {
      columns.insert(
          columns.begin() + payload,
          arrow::ArrayData::Make(output->field(payload)->type(), std::ssize(rows),
                                 {valid, arrow::Buffer::FromVector(std::move(*bounds))}));
    }
    return arrow::RecordBatch::Make(output, std::ssize(rows), std::move(columns));
  }
};

arrow::Result<Transform> PlanAssignment(const Window& window,
                                        const std::shared_ptr<arrow::Schema>& input) {
  ARROW_RETURN_NOT_OK(window.Validate());
  if (window.kind == Window::Kind::kSession) {
    return ConfigFault("a row's session is not known until it ends. Give the window to GroupBy");
  }
  if (window.size_us / window.slide_us > kMostCopiesOfRow) {
    return ConfigFault(fmt::format(
        "each row would be copied into {} windows, and the limit is {}. Use a longer slide, or "
        "GROUP BY the window in the same SELECT",
        window.size_us / window.slide_us, kMostCopiesOfRow));
  }
  Assigner assigner{.window = window, .time = input->GetFieldIndex(kEventTimeColumn)};
  if (assigner.time < 0) {
    return ConfigFault(
        "a window needs event time. Set `max_delay` on the source, such as \"5s\", to say how far "
        "out of order its records may be");
  }
  Transform transform;
  arrow::FieldVector fields;
  for (const bool metadata : {false, true}) {
    for (int index = 0; index < input->num_fields(); ++index) {
      const std::string& name = input->field(index)->name();
      const bool replaced = Lower(name) == kWindowStartColumn || Lower(name) == kWindowEndColumn;
      if (replaced || IsMetadataColumn(name) != metadata) continue;
      assigner.kept.push_back(index);
      fields.push_back(input->field(index));
      transform.copied_from[name] = name;
    }
    if (metadata) break;
    assigner.payload = fields.size();
    fields.append_range(WindowFields(window));
  }
  transform.output = assigner.output = arrow::schema(std::move(fields));
  transform.apply = std::move(assigner);
  return transform;
}

}  // namespace

arrow::Status Window::Validate() const {
  if (size_us <= 0 || size_us > kLongestUs) {
    return ConfigFault(fmt::format("a window's {} must be more than zero, and at most 100 years",
                                   kind == Kind::kSession ? "gap" : "size"));
  }
  if (kind == Kind::kSession) return arrow::Status::OK();
  if (slide_us <= 0 || slide_us > size_us) {
    return ConfigFault(
        "a window's slide must be more than zero, and at most its size. The size comes first");
  }
  if (size_us / slide_us > kMostWindowsPerRow) {
    return ConfigFault(
        fmt::format("each row would be in {} windows, and the limit is {}. Use a "
                    "longer slide",
                    size_us / slide_us, kMostWindowsPerRow));
  }
  return arrow::Status::OK();
}

std::shared_ptr<Operator> AssignWindows(Window window) {
  return MakeTransformOperator(std::bind_front(PlanAssignment, window));
}

std::shared_ptr<arrow::Field> WithWindowBound(const arrow::Field& field,
                                              const std::optional<WindowBound>& bound) {
  if (!bound) return WithTag(field, kBoundTag, "");
  return WithTag(field, kBoundTag,
                 fmt::format("{} {} {}", bound->is_end ? "end" : "start", bound->window.size_us,
                             bound->window.slide_us));
}

std::optional<WindowBound> WindowBoundOf(const arrow::Field& field) {
  std::istringstream tag(TagOf(field, kBoundTag));
  std::string side;
  Window window;
  if (!(tag >> side >> window.size_us >> window.slide_us)) return std::nullopt;
  if (field.type()->id() != arrow::Type::TIMESTAMP) return std::nullopt;
  if (window.slide_us != window.size_us) {
    window.kind = window.slide_us == 0 ? Window::Kind::kSession : Window::Kind::kHop;
  }
  window.zoned = !static_cast<const arrow::TimestampType&>(*field.type()).timezone().empty();
  if (!window.Validate().ok()) return std::nullopt;
  return WindowBound{window, side == "end"};
}

arrow::FieldVector WindowFields(const Window& window) {
  const auto type = arrow::timestamp(arrow::TimeUnit::MICRO, window.zoned ? "UTC" : "");
  return {WithWindowBound(arrow::Field(kWindowStartColumn, type), WindowBound{window, false}),
          WithWindowBound(arrow::Field(kWindowEndColumn, type), WindowBound{window, true})};
}

}  // namespace tailrace
