#include "topology/event_time.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>

#include <arrow/record_batch.h>
#include <arrow/type_traits.h>
#include <arrow/util/bit_util.h>
#include <fmt/format.h>

#include "base/byte_buffer.h"
#include "base/text.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/record/metadata.h"
#include "topology/graph.h"

namespace tailrace {
namespace {

using arrow::Type;

enum BadTime : int64_t { kNull, kOutOfRange, kAhead, kLikeSeconds };

constexpr std::string_view kBadTimeDetails[] = {
    "its event time is null",
    "its event time is outside the years 1 to 9999. If that is a number, check the source's "
    "time_unit",
    "its event time is implausibly far in the future. If such times are real, raise the source's "
    "max_ahead",
    "its event time, from 10^9 to 4*10^9, is more likely seconds than milliseconds. Set the "
    "source's time_unit"};

constexpr std::string_view kLateDetail =
    "it is late: the watermark had passed it, or closed its window. If rows come that far out of "
    "order, raise the source's max_delay; if partitions rest that long, its idle_after";

/// How a column's values become microseconds.
struct Scale {
  int64_t times = 1;
  bool nanoseconds = false;
  bool doubts_seconds = false;
  /// Kafka's -1.
  bool negative_is_null = false;
};

Scale ScaleOf(arrow::TimeUnit::type unit) {
  return {.times = unit == arrow::TimeUnit::SECOND  ? 1'000'000
                   : unit == arrow::TimeUnit::MILLI ? 1000
                                                    : 1,
          .nanoseconds = unit == arrow::TimeUnit::NANO};
}

Scale ScaleOf(const EventTime& time, const arrow::Field& field) {
  if (field.name() == kTimestampColumn) return {.times = 1000, .negative_is_null = true};
  if (field.type()->id() == Type::DATE32) return {.times = 86'400'000'000};
  if (field.type()->id() == Type::DATE64) return {.times = 1000};
  if (field.type()->id() == Type::TIMESTAMP) {
    return ScaleOf(static_cast<const arrow::TimestampType&>(*field.type()).unit());
  }
  return time.unit ? ScaleOf(*time.unit) : Scale{.times = 1000, .doubts_seconds = true};
}

/// Returns false if it does not fit.
template <typename T>
bool ToMicros(T value, const Scale& scale, int64_t& time_us) {
  if constexpr (std::is_floating_point_v<T>) {
    const double micros = scale.nanoseconds ? std::floor(value / 1000)
                                            : std::round(value * static_cast<double>(scale.times));
    if (!(std::abs(micros) < 1e18)) return false;
    time_us = static_cast<int64_t>(micros);
    return true;
  } else {
    if (__builtin_mul_overflow(value, scale.times, &time_us)) return false;
    if (scale.nanoseconds) time_us = time_us / 1000 - (time_us % 1000 < 0 ? 1 : 0);
    return true;
  }
}

class Stamper {
 public:
  Stamper(const EventTime& time, const Scale& scale, int64_t now_us)
      : scale_(scale),
        delay_us_(time.max_delay_ms * 1000),
        limit_us_(std::min(kLatestTimeUs, now_us + time.max_ahead_ms * 1000)) {}

  template <typename T>
  void Read(const arrow::ArrayData& column) {
    const int64_t rows = column.length;
    const T* values = column.GetValues<T>(1);
    const uint8_t* valid = column.MayHaveNulls() ? column.buffers[0]->data() : nullptr;
    auto* times_us = reinterpret_cast<int64_t*>(times_.Room(rows * 8));
    auto* marks_us = reinterpret_cast<int64_t*>(marks_.Room(rows * 8));
    const Scale scale = scale_;  // Stores to the columns could alias the members.
    const int64_t limit_us = limit_us_;
    const int64_t delay_us = delay_us_;
    int64_t latest_us = kNoWatermark;
    for (int64_t row = 0; row < rows; ++row) {
      int64_t time_us = 0;
      const bool fits = ToMicros(values[row], scale, time_us);
      BadTime why = kNull;
      if ((valid != nullptr && !arrow::bit_util::GetBit(valid, column.offset + row)) ||
          (scale.negative_is_null && time_us < 0)) {
        why = kNull;
      } else if (!fits || time_us < kEarliestTimeUs || time_us > kLatestTimeUs) {
        why = kOutOfRange;
      } else if (time_us > limit_us) {
        why = kAhead;
      } else if (scale.doubts_seconds && time_us >= 1'000'000'000'000 &&
                 time_us <= 4'000'000'000'000) {
        why = kLikeSeconds;
      } else [[likely]] {
        latest_us = std::max(latest_us, time_us);
        times_us[row] = time_us;
        marks_us[row] = latest_us - delay_us;
        continue;
      }
      times_us[row] = 0;
      marks_us[row] = why;
      bad_.push_back(row);
    }
    times_.Advance(rows * 8);
    marks_.Advance(rows * 8);
    latest_us_ = latest_us;
  }

  Stamped Finish(const arrow::RecordBatch& rows) {
    const int64_t count = rows.num_rows();
    std::shared_ptr<arrow::Buffer> validity;
    if (!bad_.empty()) {
      ByteBuffer bits;
      bits.Resize(arrow::bit_util::BytesForBits(count));
      arrow::bit_util::SetBitsTo(bits.data(), 0, count, true);
      for (const int64_t row : bad_) arrow::bit_util::ClearBit(bits.data(), row);
      validity = bits.Finish();
    }
    arrow::FieldVector fields = rows.schema()->fields();
    fields.insert(fields.end(), {HiddenFields()[0], HiddenFields()[1]});
    arrow::ArrayDataVector columns = rows.column_data();
    columns.push_back(arrow::ArrayData::Make(arrow::int64(), count, {validity, times_.Finish()},
                                             std::ssize(bad_)));
    columns.push_back(arrow::ArrayData::Make(arrow::int64(), count, {nullptr, marks_.Finish()}, 0));
    return {arrow::RecordBatch::Make(arrow::schema(std::move(fields), rows.schema()->metadata()),
                                     count, std::move(columns)),
            latest_us_};
  }

 private:
  Scale scale_;
  int64_t delay_us_;
  int64_t limit_us_;
  ByteBuffer times_;
  ByteBuffer marks_;
  std::vector<int64_t> bad_;
  int64_t latest_us_ = kNoWatermark;
};

using Reader = void (Stamper::*)(const arrow::ArrayData&);

/// Null for a type that cannot be a time.
Reader ReaderFor(Type::type type) {
  switch (type) {
    case Type::INT32:
    case Type::DATE32:
      return &Stamper::Read<int32_t>;
    case Type::UINT32:
      return &Stamper::Read<uint32_t>;
    case Type::INT64:
    case Type::DATE64:
    case Type::TIMESTAMP:
      return &Stamper::Read<int64_t>;
    case Type::UINT64:
      return &Stamper::Read<uint64_t>;
    case Type::DOUBLE:
      return &Stamper::Read<double>;
    default:
      return nullptr;
  }
}

arrow::Result<int> FindTime(const EventTime& time, const arrow::Schema& schema) {
  if (time.column.empty()) return schema.GetFieldIndex(std::string(kTimestampColumn));
  const int index = FindColumn(schema, time.column);
  if (index < 0) {
    return ConfigFault(fmt::format("its time, {}, is not among its columns.{}", Quoted(time.column),
                                   DidYouMean(time.column, schema.field_names())));
  }
  const arrow::DataType& type = *schema.field(index)->type();
  if (ReaderFor(type.id()) != nullptr) return index;
  return ConfigFault(
      fmt::format("its time, {}, is {}. Declare it as a timestamp, date, integer, bigint or double",
                  Quoted(time.column), Printable(SqlTypeName(type))));
}

std::shared_ptr<arrow::Int64Array> HiddenColumn(const arrow::RecordBatch& rows,
                                                std::string_view name) {
  return std::dynamic_pointer_cast<arrow::Int64Array>(rows.GetColumnByName(std::string(name)));
}

}  // namespace

arrow::Status CheckEventTime(const EventTime& time, const arrow::Schema& schema) {
  constexpr int64_t kLongestMs = kLatestTimeUs / 1000;
  for (const int64_t span_ms : {time.max_delay_ms, time.idle_after_ms, time.max_ahead_ms}) {
    if (span_ms >= 0 && span_ms <= kLongestMs) continue;
    return ConfigFault("max_delay, idle_after and max_ahead must be from 0 to 8,000 years");
  }
  return FindTime(time, schema).status();
}

arrow::Result<Stamped> StampTime(const EventTime& time, const arrow::RecordBatch& rows,
                                 int64_t now_us) {
  ARROW_ASSIGN_OR_RAISE(const int index, FindTime(time, *rows.schema()));
  const arrow::Field& field = *rows.schema()->field(index);
  Stamper stamper(time, ScaleOf(time, field), now_us);
  (stamper.*ReaderFor(field.type()->id()))(*rows.column_data(index));
  return stamper.Finish(rows);
}

arrow::Result<std::optional<std::vector<int32_t>>> RowsOnTime(const StatefulPlan& plan,
                                                              const arrow::RecordBatch& rows,
                                                              int64_t watermark_us, BadRows& bad) {
  const auto times = HiddenColumn(rows, kEventTimeColumn);
  if (!times) {
    return ConfigFault(
        "its rows have lost their event time. An operator before it must forward "
        "the metadata columns");
  }
  const auto marks = HiddenColumn(rows, kWatermarkColumn);
  const int64_t* times_us = times->raw_values();
  const bool has_nulls = times->null_count() > 0 || (marks && marks->null_count() > 0);
  const int64_t* marks_us = marks ? marks->raw_values() : times_us;
  std::optional<std::vector<int32_t>> kept;
  for (int32_t row = 0; row < rows.num_rows(); ++row) {
    const int64_t time_us = times_us[row];
    const bool marked = !has_nulls || (marks && marks->IsValid(row));
    const int64_t passed_us = marked ? std::max(watermark_us, marks_us[row]) : watermark_us;
    if (has_nulls && times->IsNull(row)) [[unlikely]] {
      const int64_t why = marked ? std::clamp<int64_t>(marks_us[row], kNull, kLikeSeconds) : kNull;
      bad.AddRow(rows, row, Reason::kBadTime, kBadTimeDetails[why]);
    } else if (time_us < passed_us && (!plan.late_from || plan.late_from(time_us) <= passed_us))
        [[unlikely]] {
      bad.AddRow(rows, row, Reason::kLate, kLateDetail);
    } else {
      if (kept) kept->push_back(row);
      continue;
    }
    if (!kept) std::ranges::iota(kept.emplace(row), 0);
  }
  return kept;
}

std::string TimeText(int64_t time_us) {
  const std::time_t seconds = time_us / 1'000'000 - (time_us % 1'000'000 < 0 ? 1 : 0);
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  return fmt::format("{:04}-{:02}-{:02} {:02}:{:02}:{:02}", parts.tm_year + 1900, parts.tm_mon + 1,
                     parts.tm_mday, parts.tm_hour, parts.tm_min, parts.tm_sec);
}

}  // namespace tailrace
