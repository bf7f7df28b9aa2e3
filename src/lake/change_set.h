#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "lake/pending_rows.h"
#include "lake/table_index.h"
#include "record/keys.h"
#include "record/upsert_marks.h"

namespace tailrace::lake {

/// Upserts and deletes, as one call of `Sink::Upsert` gave them.
struct ChangeBatch {
  std::shared_ptr<const Destination> destination;
  /// The upserts, from a `RowFitter`.
  BatchPtr rows;
  /// Of those rows, and then of the deletes.
  EncodedKeys keys;
  /// Likewise. Null unless they are a change stream's.
  std::shared_ptr<arrow::Int64Array> sequences;
  /// Indexes of `keys`, in the order in which they apply. Empty if all do, ascending.
  std::vector<int32_t> order;
  /// By column id: true in the rows that keep the stored value. Null if all do.
  std::map<int64_t, ArrayPtr> keeps;
  /// Whether columns that `destination` does not know keep theirs.
  bool keeps_unknown = false;
  /// True in the rows that stand in for a value that is unchanged. Null if none does.
  ArrayPtr has_placeholder;
  std::optional<LatestChange> latest;
};

/// Tells a change from others when its record is read again: its key, and its place in the log.
using ChangeName = std::pair<std::string, std::optional<int64_t>>;
ChangeName NameOf(const ChangeBatch& batch, int32_t item);

struct Truncation {
  /// How many batches come before it.
  size_t after_batches = 0;
  std::optional<int64_t> sequence;
};

/// What one commit is to do to a keyed table.
struct ChangeSet {
  std::vector<ChangeBatch> batches;
  std::vector<Truncation> truncations;
};

/// The outcome of a `ChangeSet` on the table as an index has it.
class Resolution {
 public:
  /// An upsert that stands.
  struct Winner {
    int32_t batch;
    int32_t row;

    bool operator==(const Winner&) const = default;
  };

  /// `changes` must outlive the result. Changes before the sequence `truncated_at` are dropped.
  static arrow::Result<Resolution> Make(ChangeSet& changes, const TableIndex& index,
                                        const Table& table, int64_t truncated_at);

  /// In order.
  const std::vector<Winner>& winners() const { return winners_; }
  /// The stored rows that go, ascending.
  const std::vector<RowNumber>& dead() const { return dead_; }
  /// Changes that came after a truncate, but were made before it.
  int64_t outdated() const { return outdated_; }
  /// Upserts with a placeholder, but no row to take the value from. They are left out.
  const std::set<ChangeName>& baseless() const { return baseless_; }
  /// With `order_by`: of each batch's rows.
  const Ranks& ranks(int32_t batch) const { return ranks_[batch]; }

  /// Whether `Write` would give the same rows whatever the table held.
  bool is_final() const { return is_final_; }
  /// Whether `Write` would give the same rows for both.
  bool WritesSameAs(const Resolution& other) const {
    return winners_ == other.winners_ && bases_ == other.bases_;
  }

  /// Adds the winners, with the values that they keep, and gives their places. If it `is_final`,
  /// this frees the batches' columns as it goes, so they can be resolved again but not written.
  arrow::Status Write(const TableIndex& index,
                      const std::shared_ptr<const Destination>& destination, PendingRows& out,
                      std::vector<RowPlace>& places) const;

 private:
  class Resolver;
  class Keeper;

  /// A key's row: 0 for none, a stored row's number, or minus one more than an upsert's number
  /// among those of all batches.
  using Version = int64_t;

  ChangeSet* changes_ = nullptr;
  std::vector<Winner> winners_;
  std::vector<RowNumber> dead_;
  /// For each upsert: what it replaced. Empty if no values are kept.
  std::vector<Version> bases_;
  /// The number of each batch's first upsert, and of all.
  std::vector<int64_t> firsts_;
  std::vector<Ranks> ranks_;
  bool is_final_ = false;
  int64_t outdated_ = 0;
  std::set<ChangeName> baseless_;
};

}  // namespace tailrace::lake
