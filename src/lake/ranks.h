#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <arrow/type_fwd.h>

namespace tailrace::lake {

/// The values of an `order_by` column, in a form that compares as DuckDB does, with null least.
class Ranks {
 public:
  /// `values` are of one of a table's types that is not nested.
  void Append(const arrow::Array& values);
  bool empty() const { return numbers_.empty() && texts_.empty(); }
  /// Makes `size` nulls, of the same kind as `like`.
  void Reset(size_t size, const Ranks& like);
  void Copy(size_t place, const Ranks& from, size_t from_place);

  bool Less(size_t place, const Ranks& other, size_t other_place) const {
    return texts_.empty() ? numbers_[place] < other.numbers_[other_place]
                          : texts_[place] < other.texts_[other_place];
  }

  int64_t memory_bytes() const;

 private:
  // One is empty.
  std::vector<int64_t> numbers_;
  std::vector<std::string> texts_;
};

}  // namespace tailrace::lake
