#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include <arrow/array.h>

#include "ops/accumulator.h"
#include "record/bytes_builder.h"
#include "record/key_table.h"

namespace tailrace {
namespace {

const arrow::BinaryArray& AsBinary(const arrow::Array& array) {
  return static_cast<const arrow::BinaryArray&>(array);
}

/// Holds every (group, value) pair in one table, and each group's pairs in a list, newest first. A
/// checkpoint takes only the head of that list.
class DistinctCounter final : public Accumulator {
 public:
  void Grow(uint32_t groups) override { lists_.resize(groups); }

  void Add(const arrow::ArrayVector& arguments, Rows rows, Groups groups) override {
    const arrow::BinaryArray& values = AsBinary(*arguments[0]);
    BytesBuilder pairs;
    pairs.Reserve(std::ssize(rows), std::ssize(rows) * kShortBytes);
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::string_view value = values.GetView(rows[i]);
      if (std::ssize(value) > kShortBytes) {
        Append(groups[i], value, pairs);
        continue;
      }
      // The arguments have slack after them, and a copy of a known size needs no call.
      pairs.bytes().Push(groups[i]);
      std::memcpy(pairs.bytes().Room(kShortBytes), value.begin(), kShortBytes);
      pairs.bytes().Advance(std::ssize(value));
      pairs.EndValue();
    }
    Insert(pairs, groups);
  }

  Values Partials(Groups groups) const override { return Newest(groups, &List::size); }

  void Merge(const arrow::Array& partials, Rows rows, Groups groups) override {
    constexpr size_t kPairsAtOnce = 8192;
    const auto& lists = static_cast<const arrow::ListArray&>(partials);
    const arrow::BinaryArray& values = AsBinary(*lists.values());
    BytesBuilder pairs;
    std::vector<uint32_t> owners;
    for (size_t i = 0; i < rows.size(); ++i) {
      for (int32_t at = lists.value_offset(rows[i]); at < lists.value_offset(rows[i] + 1); ++at) {
        Append(groups[i], values.GetView(at), pairs);
        owners.push_back(groups[i]);
        if (owners.size() < kPairsAtOnce) continue;
        Insert(pairs, owners);
        owners.clear();
      }
    }
    Insert(pairs, owners);
  }

  Values Save(Groups groups, bool full) override {
    Values saved = Newest(groups, full ? &List::size : &List::unsaved);
    for (const uint32_t group : groups) lists_[group].unsaved = 0;
    return saved;
  }

  void Load(const arrow::Array& saved, Rows rows, Groups groups) override {
    Merge(saved, rows, groups);
    for (const uint32_t group : groups) lists_[group].unsaved = 0;
  }

  void Clear(Groups groups) override {
    for (const uint32_t group : groups) {
      for (uint32_t pair = lists_[group].head; pair != kEnd; pair = next_[pair]) {
        pairs_.Erase(pair);
        linked_[pair] = false;
      }
      lists_[group] = {};
    }
  }

  Values Results(Groups groups) const override {
    ByteBuffer counts;
    for (const uint32_t group : groups) counts.Push<int64_t>(lists_[group].size);
    return std::make_shared<arrow::Int64Array>(groups.size(), counts.Finish());
  }

  size_t BytesOf(uint32_t group) const override {
    return lists_[group].size * (pairs_.memory_bytes() / (pairs_.size() + 1));
  }

  int64_t memory_bytes() const override {
    return pairs_.memory_bytes() + static_cast<int64_t>(lists_.capacity() * sizeof(List) +
                                                        next_.capacity() * sizeof(uint32_t));
  }

 private:
  static constexpr uint32_t kEnd = KeyTable::kAbsent;
  static constexpr int64_t kShortBytes = 16;

  struct List {
    uint32_t head = kEnd;
    uint32_t size = 0;
    uint32_t unsaved = 0;
  };

  static void Append(uint32_t group, std::string_view value, BytesBuilder& pairs) {
    pairs.bytes().Push(group);
    pairs.Append(value);
  }

  void Insert(BytesBuilder& pairs, Groups owners) {
    std::vector<uint32_t> ids(owners.size());
    pairs_.Insert(EncodedKeys::FromArray(*pairs.Finish()), ids);
    next_.resize(pairs_.id_limit());
    linked_.resize(pairs_.id_limit());
    for (size_t i = 0; i < ids.size(); ++i) {
      if (linked_[ids[i]]) continue;
      linked_[ids[i]] = true;
      List& list = lists_[owners[i]];
      next_[ids[i]] = list.head;
      list = {ids[i], list.size + 1, list.unsaved + 1};
    }
  }

  Values Newest(Groups groups, uint32_t List::* count) const {
    // Apart from the walk along the lists, the keys' cache misses overlap.
    std::vector<uint32_t> ids;
    ByteBuffer offsets;
    offsets.Push<int32_t>(0);
    for (const uint32_t group : groups) {
      uint32_t pair = lists_[group].head;
      for (uint32_t left = lists_[group].*count; left > 0; --left, pair = next_[pair]) {
        ids.push_back(pair);
      }
      offsets.Push(static_cast<int32_t>(ids.size()));
    }
    std::vector<std::string_view> keys(ids.size());
    std::ranges::transform(ids, keys.begin(), [&](uint32_t pair) { return pairs_.key(pair); });
    BytesBuilder values;
    for (const std::string_view key : keys) values.Append(key.substr(sizeof(uint32_t)));
    if (values.bytes().size() > INT32_MAX) {
      return arrow::Status::CapacityError(
          "count(DISTINCT) holds over 2 GiB of values. Use approx_count_distinct");
    }
    return std::make_shared<arrow::ListArray>(arrow::list(arrow::binary()), groups.size(),
                                              offsets.Finish(), values.Finish());
  }

  KeyTable pairs_;
  std::vector<uint32_t> next_;  // By pair.
  std::vector<bool> linked_;    // By pair.
  std::vector<List> lists_;     // By group.
};

/// A state is the rank's size as a uint32, the rank and the value; or empty.
class RankedValue final : public Accumulator {
 public:
  RankedValue(std::shared_ptr<arrow::DataType> type, Kept kept)
      : type_(std::move(type)), kept_(kept) {}

  void Grow(uint32_t groups) override { states_.resize(groups); }

  void Add(const arrow::ArrayVector& arguments, Rows rows, Groups groups) override {
    const arrow::BinaryArray& ranks = AsBinary(*arguments[0]);
    const arrow::BinaryArray& values = AsBinary(*arguments[1]);
    for (size_t i = 0; i < rows.size(); ++i) {
      Offer({ranks.GetView(rows[i]), values.GetView(rows[i])}, states_[groups[i]]);
    }
  }

  Values Partials(Groups groups) const override {
    BytesBuilder partials;
    for (const uint32_t group : groups) partials.Append(states_[group]);
    return partials.Finish();
  }

  void Merge(const arrow::Array& partials, Rows rows, Groups groups) override {
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::string_view partial = AsBinary(partials).GetView(rows[i]);
      if (!partial.empty()) Offer(Split(partial), states_[groups[i]]);
    }
  }

  void Clear(Groups groups) override {
    for (const uint32_t group : groups) states_[group].clear();
  }

  Values Results(Groups groups) const override {
    constexpr std::string_view kNull("\0", 1);
    std::vector<std::string_view> values;
    values.reserve(groups.size());
    for (const uint32_t group : groups) {
      values.push_back(states_[group].empty() ? kNull : Split(states_[group]).value);
    }
    const auto stored = RankedStorage(type_);
    ARROW_ASSIGN_OR_RAISE(const auto columns, DecodeKeys({stored}, values));
    return stored == type_ ? columns[0] : columns[0]->View(DecodedKeyType(type_));
  }

  size_t BytesOf(uint32_t group) const override { return states_[group].size(); }

  int64_t memory_bytes() const override {
    return static_cast<int64_t>(states_.capacity() * sizeof(std::string) + grown_bytes_);
  }

 private:
  struct Entry {
    std::string_view rank;
    std::string_view value;
  };

  static Entry Split(std::string_view state) {
    uint32_t size = 0;
    std::memcpy(&size, state.data(), sizeof size);
    return {state.substr(sizeof size, size), state.substr(sizeof size + size)};
  }

  void Offer(Entry entry, std::string& state) {
    if (!state.empty()) {
      if (kept_ == Kept::kFirst) return;
      const Entry held = Split(state);
      const int order = entry.rank.compare(held.rank);
      if (order == 0 ? entry.value >= held.value : (order > 0) != (kept_ == Kept::kGreatest))
        return;
    }
    const auto size = static_cast<uint32_t>(entry.rank.size());
    const size_t before = state.capacity();
    state.clear();
    state.reserve(sizeof size + size + entry.value.size());
    state.append(reinterpret_cast<const char*>(&size), sizeof size);
    state.append(entry.rank).append(entry.value);
    grown_bytes_ += state.capacity() - before;
  }

  std::shared_ptr<arrow::DataType> type_;
  Kept kept_;
  std::vector<std::string> states_;
  size_t grown_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Accumulator> MakeDistinctCounter() { return std::make_unique<DistinctCounter>(); }

std::shared_ptr<arrow::DataType> RankedStorage(const std::shared_ptr<arrow::DataType>& type) {
  using arrow::Type;
  if (type->id() == Type::INTERVAL_MONTH_DAY_NANO) {
    return arrow::fixed_size_binary(type->byte_width());
  }
  arrow::FieldVector fields = type->fields();
  for (auto& field : fields) {
    const auto stored = RankedStorage(field->type());
    if (stored != field->type()) field = field->WithType(stored);
  }
  if (fields == type->fields()) return type;
  switch (type->id()) {
    case Type::LIST:
      return arrow::list(fields[0]);
    case Type::LARGE_LIST:
      return arrow::large_list(fields[0]);
    case Type::FIXED_SIZE_LIST:
      return arrow::fixed_size_list(fields[0],
                                    static_cast<arrow::FixedSizeListType&>(*type).list_size());
    case Type::MAP:
      return std::make_shared<arrow::MapType>(fields[0]);
    case Type::STRUCT:
      return arrow::struct_(fields);
    case Type::SPARSE_UNION:
      return arrow::sparse_union(fields, static_cast<arrow::UnionType&>(*type).type_codes());
    default:
      return type;
  }
}

std::unique_ptr<Accumulator> MakeRankedValue(std::shared_ptr<arrow::DataType> type, Kept kept) {
  return std::make_unique<RankedValue>(std::move(type), kept);
}

}  // namespace tailrace
