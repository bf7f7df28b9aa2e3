#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "codec/connect/settings.h"
#include "codec/connect/sheet.h"
#include "tailrace/registry/frame.h"

namespace tailrace::connect {

/// One of Kafka Connect's single message transforms, on many rows at a time. Immutable, so threads
/// share one.
class Transformation {
 public:
  explicit Transformation(Part part = Part::kValue) : part_(part) {}
  virtual ~Transformation() = default;

  /// `rows` are live. A row that it cannot take fails.
  virtual void Apply(Sheet& sheet, Rows rows) const = 0;

 protected:
  enum class Nulls : uint8_t { kPass, kFail };

  Side& SideOf(Sheet& sheet) const { return part_ == Part::kKey ? sheet.key : sheet.value; }

  /// Those of `rows` that are objects, now spread. The others fail, apart perhaps from nulls.
  RowList Spread(Sheet& sheet, Rows rows, Nulls nulls = Nulls::kPass) const;

 private:
  Part part_;
};

using TransformationPtr = std::unique_ptr<const Transformation>;

// Each reads its own settings, and adds their faults. The result is of use only if there are none.

TransformationPtr MakeCast(const Settings& settings, Part part);
TransformationPtr MakeMaskField(const Settings& settings, Part part);
TransformationPtr MakeTimestampConverter(const Settings& settings, Part part);

TransformationPtr MakeExtractField(const Settings& settings, Part part);
TransformationPtr MakeExtractNewRecordState(const Settings& settings, Part part);
TransformationPtr MakeFlatten(const Settings& settings, Part part);
TransformationPtr MakeHoistField(const Settings& settings, Part part);
TransformationPtr MakeInsertField(const Settings& settings, Part part);
TransformationPtr MakeReplaceField(const Settings& settings, Part part);
TransformationPtr MakeValueToKey(const Settings& settings, Part part);

}  // namespace tailrace::connect
