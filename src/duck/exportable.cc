#include "duck/exportable.h"

#include <cstdint>
#include <limits>

#include <arrow/type.h>
#include <arrow/util/bit_util.h>

namespace tailrace::duck {
namespace {

constexpr int64_t kDayUs = 86'400'000'000;
constexpr int64_t kMaxIntervalUs = std::numeric_limits<int64_t>::max() / 1000;

template <typename T, typename Fits>
bool AllFit(c::Vector* vector, c::Index count, const Fits& fits) {
  const auto* values = static_cast<const T*>(c::duckdb_vector_get_data(vector));
  const auto* validity = reinterpret_cast<const uint8_t*>(c::duckdb_vector_get_validity(vector));
  for (c::Index row = 0; row < count; ++row) {
    if ((!validity || arrow::bit_util::GetBit(validity, row)) && !fits(values[row])) return false;
  }
  return true;
}

}  // namespace

arrow::Status CheckExportable(c::Vector* values, c::Index count, const arrow::DataType& type) {
  switch (type.id()) {
    case arrow::Type::INTERVAL_MONTH_DAY_NANO: {
      const auto fits = [](const c::Interval& interval) {
        return interval.micros >= -kMaxIntervalUs && interval.micros <= kMaxIntervalUs;
      };
      if (AllFit<c::Interval>(values, count, fits)) break;
      return arrow::Status::Invalid(
          "an interval's hours, minutes and seconds come to more than 292 years, which Arrow "
          "cannot hold. Count in days, or cast it to varchar");
    }
    case arrow::Type::TIME64: {
      const bool nanos = static_cast<const arrow::TimeType&>(type).unit() == arrow::TimeUnit::NANO;
      const int64_t day = nanos ? kDayUs * 1000 : kDayUs;
      if (AllFit<int64_t>(values, count, [day](int64_t time) { return time < day; })) break;
      return arrow::Status::Invalid("Arrow cannot hold the time 24:00:00. Cast it to varchar");
    }
    case arrow::Type::LIST:
    case arrow::Type::MAP:
      return CheckExportable(c::duckdb_list_vector_get_child(values),
                             c::duckdb_list_vector_get_size(values), *type.field(0)->type());
    case arrow::Type::STRUCT:
      for (int field = 0; field < type.num_fields(); ++field) {
        ARROW_RETURN_NOT_OK(CheckExportable(c::duckdb_struct_vector_get_child(values, field), count,
                                            *type.field(field)->type()));
      }
      break;
    default:
      break;
  }
  return arrow::Status::OK();
}

}  // namespace tailrace::duck
