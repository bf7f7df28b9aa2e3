#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "codec/changes.h"
#include "codec/column_fit.h"

namespace tailrace {

/// Tags a field with its `connect.name`, where Avro has no logical type to stand for that.
inline constexpr std::string_view kConnectNameTag = "tailrace.connect.name";
inline constexpr std::string_view kZonedTimestampName = "io.debezium.time.ZonedTimestamp";
inline constexpr std::string_view kNanoTimeName = "io.debezium.time.NanoTime";
inline constexpr std::string_view kVariableDecimalName = "io.debezium.data.VariableScaleDecimal";

/// Turns what Kafka Connect wrote with a schema into rows: takes them out of Debezium's events, and
/// converts the tagged columns and lists. Immutable.
class ConnectRows {
 public:
  /// With `are_events`, fails unless `written` are the fields of Debezium's envelope.
  static arrow::Result<ConnectRows> Make(arrow::FieldVector written, bool are_events);

  /// Whether the rows are just what was written.
  bool is_plain() const { return after_ < 0 && fields_ == written_; }
  const arrow::FieldVector& written() const { return written_; }
  const arrow::FieldVector& fields() const { return fields_; }

  /// From `written` to `fields`. Bad records become faults. Events are noted in `changes`.
  arrow::Result<ColumnFit::Rows> Apply(ColumnFit::Rows rows, Faults& faults,
                                       Changes* changes) const;

 private:
  /// The rows of the events that set one.
  std::vector<int32_t> ReadEvents(const ColumnFit::Rows& events, Faults& faults,
                                  Changes* changes) const;

  arrow::FieldVector written_;
  /// Of a row, before and after conversion.
  arrow::FieldVector inner_;
  arrow::FieldVector fields_;
  int after_ = -1;
  int op_ = -1;
  int source_ = -1;
};

}  // namespace tailrace
