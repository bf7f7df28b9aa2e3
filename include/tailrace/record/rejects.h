#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tailrace/record/records.h"

namespace tailrace {

enum class Reason : uint8_t {
  kMalformed,       ///< Not in the source's format at all.
  kNotAnObject,     ///< Valid JSON, but with no fields.
  kDuplicateField,  ///< Two fields of one record name the same column.
  kMismatch,        ///< A value does not fit its column.
  kMissingValue,    ///< A `not null` column has no value.
  kUnknownField,
  kTooLarge,
  kTooDeep,
  kTooManyColumns,
  kOperatorFailed,
  kUnencodable,  ///< The sink's format cannot hold the row.
  kBadTime,      ///< Its event time is null, or implausible.
  kLate,
};

/// The name that is stored with a reject, such as "mismatch".
std::string_view ReasonName(Reason reason);

/// The bad rows of one batch, as data. Equal details are stored once.
class Faults {
 public:
  struct Fault {
    int64_t index;  ///< Of a row or a record, as the function that returns it says.
    Reason reason;
    uint32_t detail_id;
  };

  /// `detail` says what is wrong and, where there is one, the remedy. It should not quote the
  /// value: the record is kept whole, and a whole topic can be bad.
  void Add(int64_t index, Reason reason, std::string_view detail);

  const std::string& detail(const Fault& fault) const { return details_[fault.detail_id]; }

  auto begin() const { return faults_.begin(); }
  auto end() const { return faults_.end(); }
  int64_t size() const { return std::ssize(faults_); }
  bool empty() const { return faults_.empty(); }

 private:
  std::vector<Fault> faults_;
  std::vector<std::string> details_;
  std::map<std::string, uint32_t, std::less<>> detail_ids_;
};

/// The input records that one node set aside.
struct Rejects {
  std::string node;
  Records input;
  Faults faults;  ///< Indexes into `input`, ascending and without repeats.
};

/// What happens to a bad record. Its neighbours are never affected, except that kFail stops.
enum class BadRecordPolicy : uint8_t { kDeadLetter, kSkip, kFail };

}  // namespace tailrace
