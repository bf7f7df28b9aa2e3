#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include <arrow/type_fwd.h>

#include "codec/json_growth.h"
#include "tailrace/codec/codec.h"
#include "tailrace/codec/json_decoder.h"

namespace tailrace {

/// Reads JSON records, one at a time, into the columns of one schema. One thread owns it.
class JsonReader {
 public:
  enum class Mode : uint8_t {
    kSettled,
    kAsk,     ///< A value that a new or wider column would take asks for one.
    kSurvey,  ///< So does one that bars a later widening.
  };

  enum class Verdict : uint8_t { kGood, kBad, kWantsChanges };

  /// For up to `max_rows` rows. `options` must outlive the reader.
  JsonReader(const JsonDecoderOptions& options, const std::shared_ptr<arrow::Schema>& schema,
             int64_t max_rows, Mode mode);
  ~JsonReader();

  /// Says that the next records lie end to end in `run`, whose tokens it then finds in one go.
  void Expect(std::string_view run, const uint8_t* readable_end);

  /// Adds a row, if the record is good. Memory up to `readable_end` may be read.
  Verdict Read(std::string_view record, const uint8_t* readable_end);

  /// About the last record.
  Reason reason() const;
  std::string_view detail() const;
  std::span<const ColumnChange> changes() const;

  /// Takes back the last row.
  void DropRow();

  /// Makes room for `factor` times the text read so far.
  void Extrapolate(double factor);
  /// What the items of lists and maps take so far, which a short record can make vast.
  int64_t item_bytes() const;

  /// Fills in the rows and the counts. Ends the reader's use.
  void Finish(Decoded& decoded);

 private:
  class Walk;

  std::unique_ptr<Walk> walk_;
};

}  // namespace tailrace
