#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

namespace tailrace {

/// `Conform`, but nulls fit any type, even one that it would refuse as a whole.
arrow::Result<std::shared_ptr<arrow::Array>> Convert(const std::shared_ptr<arrow::Array>& values,
                                                     const std::shared_ptr<arrow::DataType>& type);

/// The indexes at fault in `values`, which `Convert` has refused.
std::vector<int64_t> FindUnfit(const std::shared_ptr<arrow::Array>& values,
                               const std::shared_ptr<arrow::DataType>& type);

/// Values of one field, at any depth, that a column does not keep.
struct Loss {
  enum class Kind : uint8_t { kNoColumn, kUnfit };

  Kind kind;
  std::string name;           ///< Such as "home.city".
  std::vector<int32_t> rows;  ///< Of each value. Never empty.
};

/// Cuts from one field's values what its column cannot hold, so that `Convert` takes the rest.
/// Arrays have no offset, at any depth.
struct Salvage {
  std::shared_ptr<arrow::ArrayData> Cut(const std::shared_ptr<arrow::ArrayData>& values,
                                        const arrow::Field& column);
  /// For a field that has no column.
  void CutAll(const arrow::ArrayData& values, const std::string& name);

  bool drops_fields = false;
  /// A map's keys are never nulled.
  bool nulls_values = false;
  std::vector<Loss> losses;
};

}  // namespace tailrace
