#pragma once

#include <memory>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/base/waiter.h"
#include "tailrace/record/sink.h"
#include "tailrace/topology/topology.h"

namespace tailrace {

/// The columns that one source decodes into. The tables that it feeds directly own them; without
/// any, every proposal stands.
class SourceColumns {
 public:
  struct Owner {
    const TableSink* sink;
    Sink* table;
    std::string name;
  };

  /// The source and the owners' pointers must outlive the result. With `marks_absences`, the
  /// decoder is asked to tell a missing field from a null in every column.
  static arrow::Result<SourceColumns> Make(const Source& source, std::vector<Owner> owners,
                                           Waiter& waiter, bool marks_absences = false);

  const std::shared_ptr<arrow::Schema>& schema() const { return schema_; }
  bool has_owners() const { return !owners_.empty(); }

  /// Whether `proposed` changes the type of a column, as opposed to adding some.
  bool IsWidenedBy(const arrow::Schema& proposed) const;

  /// Takes what the owners make of `proposed`.
  arrow::Status Adopt(std::shared_ptr<arrow::Schema> proposed, Waiter& waiter);

 private:
  arrow::Status StartDeclared(Waiter& waiter);
  arrow::Status StartGrowing(const Source& source, Waiter& waiter);
  void SetColumns(arrow::FieldVector fields, const arrow::Schema& like);

  std::vector<Owner> owners_;
  bool marks_absences_ = false;
  std::shared_ptr<arrow::Schema> pinned_;
  std::shared_ptr<arrow::Schema> schema_;
};

}  // namespace tailrace
