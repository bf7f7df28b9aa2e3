#include <algorithm>
#include <utility>

#include <arrow/array.h>

#include "ops/deadlines.h"
#include "ops/grouping.h"
#include "ops/state_batches.h"
#include "record/key_table.h"

namespace tailrace {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;
using Groups = Accumulator::Groups;

constexpr uint32_t kNone = KeyTable::kAbsent;

/// Each session is one group of the accumulators. A checkpoint's batches have the start, end, key
/// and states of those that changed. Sessions only grow, so one replaces all that it overlaps.
class SessionAggregator final : public StatefulProcessor {
 public:
  explicit SessionAggregator(std::shared_ptr<const Grouping> grouping)
      : owner_(std::move(grouping)), grouping_(*owner_), accumulators_(grouping_) {}

  arrow::Status Process(int /*input*/, const Batch& rows, Emitter& /*out*/) override {
    arrow::ArrayVector key_columns(grouping_.key_types.size());
    for (int key = 0; key < std::ssize(key_columns); ++key) key_columns[key] = rows->column(key);
    ARROW_ASSIGN_OR_RAISE(const auto keys, EncodedKeys::Encode(key_columns, rows->num_rows()));
    ARROW_ASSIGN_OR_RAISE(const Contribution contribution, grouping_.Prepare(*rows));
    const int64_t* times_us = Int64Values(*rows, rows->num_columns() - 1);
    ARROW_ASSIGN_OR_RAISE(const auto groups,
                          Add(keys, times_us, times_us, grouping_.window->size_us, contribution));
    unsaved_.Add(groups, static_cast<uint32_t>(sessions_.size()));
    return arrow::Status::OK();
  }

  arrow::Status Advance(int64_t watermark_us, Emitter& out) override {
    const std::vector<uint32_t> closed = TakeClosed(watermark_us);
    ARROW_RETURN_NOT_OK(InBatches(closed, [&](Groups groups) {
      Columns columns = ColumnsOf(groups);
      ARROW_ASSIGN_OR_RAISE(auto identity, keys_.Decode(grouping_.key_types, columns.keys));
      identity.insert(identity.begin(), {grouping_.BoundColumn(std::move(columns.starts_us)),
                                         grouping_.BoundColumn(columns.ends_us)});
      ARROW_RETURN_NOT_OK(grouping_.RespellKeys(identity, accumulators_, groups));
      for (int64_t& time_us : columns.ends_us) --time_us;
      ARROW_ASSIGN_OR_RAISE(const auto rows,
                            grouping_.Finish(identity, accumulators_, groups,
                                             Int64Column(std::move(columns.ends_us))));
      return rows.kept.empty() ? arrow::Status::OK() : out.Emit(rows.batch);
    }));
    Forget(closed);
    return arrow::Status::OK();
  }

  arrow::Status Checkpoint(bool full, const Save& save) override {
    std::vector<uint32_t> saved = unsaved_.Take();
    if (full) saved = FirstNumbers<uint32_t>(sessions_.size());
    std::erase_if(saved, [&](uint32_t id) { return sessions_[id].key == kNone; });
    return InBatches(saved, [&](Groups groups) {
      Columns columns = ColumnsOf(groups);
      ARROW_ASSIGN_OR_RAISE(
          const Batch batch,
          accumulators_.Save({Int64Column(std::move(columns.starts_us)),
                              Int64Column(std::move(columns.ends_us)), keys_.ToArray(columns.keys)},
                             groups, full));
      return save(0, *batch);
    });
  }

  arrow::Status Restore(int32_t /*part*/, const Batch& batch) override {
    return Add(EncodedKeys::FromArray(arrow::BinaryArray(batch->column_data(2))),
               Int64Values(*batch, 0), Int64Values(*batch, 1), 0,
               Contribution::OfStates(Contribution::Kind::kSaved, *batch, 3,
                                      grouping_.functions.size()))
        .status();
  }

  arrow::Status Restored(int64_t watermark_us) override {
    Forget(TakeClosed(watermark_us));
    return arrow::Status::OK();
  }

  int64_t state_bytes() const override {
    return keys_.memory_bytes() + accumulators_.memory_bytes() + unsaved_.memory_bytes() +
           deadlines_.memory_bytes() +
           static_cast<int64_t>(sessions_.capacity() * sizeof(Session) +
                                (latest_.capacity() + free_.capacity()) * sizeof(uint32_t));
  }

 private:
  /// A key's sessions form a list, latest first, which is where nearly every row belongs.
  struct Session {
    int64_t start_us = 0;
    int64_t end_us = 0;
    uint32_t key = kNone;      ///< kNone once it has closed, or joined another.
    uint32_t earlier = kNone;  ///< Once it has joined another, that one.
    uint32_t later = kNone;
  };

  struct Columns {
    std::vector<int64_t> starts_us;
    std::vector<int64_t> ends_us;
    std::vector<uint32_t> keys;
  };

  template <typename Visit>
  arrow::Status InBatches(Groups groups, Visit visit) const {
    return tailrace::InBatches(
        groups,
        [this](uint32_t id) {
          return keys_.key(sessions_[id].key).size() + accumulators_.BytesOf(id);
        },
        visit);
  }

  Columns ColumnsOf(Groups groups) const {
    Columns columns;
    for (const uint32_t id : groups) {
      columns.starts_us.push_back(sessions_[id].start_us);
      columns.ends_us.push_back(sessions_[id].end_us);
      columns.keys.push_back(sessions_[id].key);
    }
    return columns;
  }

  /// Row i covers [starts_us[i], ends_us[i] + gap_us). Returns each row's session.
  arrow::Result<std::vector<uint32_t>> Add(const EncodedKeys& keys, const int64_t* starts_us,
                                           const int64_t* ends_us, int64_t gap_us,
                                           const Contribution& contribution) {
    constexpr size_t kAhead = 8;
    std::vector<uint32_t> groups(keys.size());
    keys_.Insert(keys, groups);
    latest_.resize(keys_.id_limit(), kNone);
    std::vector<uint32_t> joined;
    for (size_t row = 0; row < groups.size(); ++row) {
      if (row + kAhead < groups.size() && latest_[groups[row + kAhead]] != kNone) {
        __builtin_prefetch(&sessions_[latest_[groups[row + kAhead]]]);
      }
      groups[row] = Cover(groups[row], starts_us[row], ends_us[row] + gap_us, joined);
    }
    accumulators_.Grow(static_cast<uint32_t>(sessions_.size()));
    if (!joined.empty()) {
      std::vector<uint32_t> heirs = joined;
      for (uint32_t& id : heirs) id = HeirOf(id);
      for (uint32_t& id : groups) id = HeirOf(id);
      ARROW_RETURN_NOT_OK(accumulators_.Merge(accumulators_, joined, heirs));
      accumulators_.Clear(joined);
    }
    accumulators_.Add(contribution, FirstNumbers<int32_t>(groups.size()), groups);
    return groups;
  }

  uint32_t HeirOf(uint32_t id) {
    uint32_t heir = id;
    while (sessions_[heir].key == kNone) heir = sessions_[heir].earlier;
    while (id != heir) id = std::exchange(sessions_[id].earlier, heir);
    return heir;
  }

  /// Returns the session of `key` that now covers the span, and lists those that have joined it.
  uint32_t Cover(uint32_t key, int64_t start_us, int64_t end_us, std::vector<uint32_t>& joined) {
    uint32_t later = kNone;
    uint32_t id = latest_[key];
    while (id != kNone && sessions_[id].start_us >= end_us) {
      later = std::exchange(id, sessions_[id].earlier);
    }
    if (id == kNone || sessions_[id].end_us <= start_us) {
      return Open({start_us, end_us, key, id, later});
    }
    Session& session = sessions_[id];
    session.end_us = std::max(session.end_us, end_us);
    if (start_us >= session.start_us) return id;
    session.start_us = start_us;
    while (session.earlier != kNone && sessions_[session.earlier].end_us > start_us) {
      const uint32_t bridged = joined.emplace_back(session.earlier);
      session.start_us = std::min(start_us, sessions_[bridged].start_us);
      Unlink(bridged);
      sessions_[bridged].earlier = id;
    }
    return id;
  }

  uint32_t Open(const Session& session) {
    auto id = static_cast<uint32_t>(sessions_.size());
    if (free_.empty()) {
      sessions_.push_back(session);
    } else {
      id = free_.back();
      free_.pop_back();
      sessions_[id] = session;
    }
    (session.later == kNone ? latest_[session.key] : sessions_[session.later].earlier) = id;
    if (session.earlier != kNone) sessions_[session.earlier].later = id;
    deadlines_.Add(session.end_us, id);
    return id;
  }

  void Unlink(uint32_t id) {
    Session& session = sessions_[id];
    (session.later == kNone ? latest_[session.key] : sessions_[session.later].earlier) =
        session.earlier;
    if (session.earlier != kNone) sessions_[session.earlier].later = session.later;
    session.key = kNone;
  }

  std::vector<uint32_t> TakeClosed(int64_t watermark_us) {
    std::vector<uint32_t> closed;
    for (const uint32_t id : deadlines_.TakeDue(watermark_us)) {
      if (sessions_[id].key == kNone) {
        free_.push_back(id);
      } else if (sessions_[id].end_us > watermark_us) {
        deadlines_.Add(sessions_[id].end_us, id);
      } else {
        closed.push_back(id);
      }
    }
    std::ranges::sort(closed, {}, [this](uint32_t id) { return sessions_[id].end_us; });
    return closed;
  }

  void Forget(const std::vector<uint32_t>& closed) {
    for (const uint32_t id : closed) {
      const uint32_t key = sessions_[id].key;
      Unlink(id);
      if (latest_[key] == kNone) keys_.Erase(key);
    }
    accumulators_.Clear(closed);
    free_.append_range(closed);
  }

  std::shared_ptr<const Grouping> owner_;
  const Grouping& grouping_;
  KeyTable keys_;
  std::vector<uint32_t> latest_;  // By key.
  std::vector<Session> sessions_;
  std::vector<uint32_t> free_;
  // Each session has one, at or before its end. It is not moved as the session grows, but set again
  // when it falls due too early. An id is reused only after that.
  Deadlines deadlines_;
  Accumulators accumulators_;
  GroupSet unsaved_;
};

}  // namespace

std::unique_ptr<StatefulProcessor> MakeSessionAggregator(std::shared_ptr<const Grouping> grouping) {
  return std::make_unique<SessionAggregator>(std::move(grouping));
}

}  // namespace tailrace
