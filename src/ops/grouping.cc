#include "ops/grouping.h"

#include <utility>

#include <arrow/array.h>
#include <arrow/array/concatenate.h>
#include <arrow/compute/cast.h>
#include <arrow/scalar.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "ops/state_batches.h"
#include "ops/take.h"
#include "record/keys.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using ArrayPtr = std::shared_ptr<arrow::Array>;
using Groups = Accumulator::Groups;

arrow::Result<ArrayPtr> WithoutDictionary(const ArrayPtr& values) {
  if (!arrow::is_dictionary(values->type_id()) &&
      values->type_id() != arrow::Type::RUN_END_ENCODED) {
    return values;
  }
  ARROW_ASSIGN_OR_RAISE(const auto encoded, EncodedKeys::Encode({values}, values->length()));
  std::vector<std::string_view> keys(encoded.size());
  for (int64_t row = 0; row < encoded.size(); ++row) keys[row] = encoded[row];
  ARROW_ASSIGN_OR_RAISE(const auto plain, DecodeKeys({values->type()}, keys));
  return plain[0];
}

void LeaveOutNulls(const arrow::Array& values, std::vector<uint8_t>& counts) {
  if (values.ComputeLogicalNullCount() == 0) return;
  counts.resize(values.length(), 1);
  for (int64_t row = 0; row < values.length(); ++row) counts[row] &= values.IsValid(row) ? 1 : 0;
}

arrow::Result<ArrayPtr> ResultsOf(const Grouping::Function& function,
                                  const Accumulator& accumulator, Groups groups) {
  ARROW_ASSIGN_OR_RAISE(auto values, accumulator.Results(groups));
  if (values->type()->Equals(*function.type)) return values;
  auto cast = arrow::compute::Cast(*values, function.type);
  if (cast.ok()) return cast;
  return arrow::Status::Invalid("it overflows ", SqlTypeName(*function.type));
}

arrow::Result<Grouping::Rows> TryToFinish(const Grouping& grouping, arrow::ArrayVector columns,
                                          const Accumulators& accumulators, Groups groups) {
  for (size_t index = 0; index < grouping.functions.size(); ++index) {
    const Grouping::Function& function = grouping.functions[index];
    if (function.spells >= 0) continue;
    auto values = ResultsOf(function, accumulators[index], groups);
    if (!values.ok()) return At(Printable(function.name), values.status());
    columns.push_back(*std::move(values));
  }
  auto results = arrow::RecordBatch::Make(grouping.results, std::ssize(groups), columns);
  Grouping::Rows rows{.kept = FirstNumbers<int32_t>(groups.size())};
  if (grouping.having) {
    const auto verdicts = grouping.having->evaluate(*results);
    if (!verdicts.ok()) return At("HAVING", verdicts.status());
    const arrow::BooleanArray passes((*verdicts)->data());
    std::erase_if(rows.kept, [&](int32_t row) { return passes.IsNull(row) || !passes.Value(row); });
    results = KeepRows(results, rows.kept);
  }
  columns.clear();
  for (const Grouping::Output& output : grouping.outputs) {
    auto values = output.copy_of >= 0 ? results->column(output.copy_of) : output.evaluate(*results);
    if (!values.ok()) {
      return At(Printable(grouping.output->field(columns.size())->name()), values.status());
    }
    columns.push_back(*std::move(values));
  }
  rows.batch = UnnamedBatch(columns);
  return rows;
}

std::string DescribeGroup(const arrow::Schema& names, const arrow::ArrayVector& identity) {
  std::vector<std::string> parts;
  for (const ArrayPtr& column : identity) {
    const auto value = column->GetScalar(0);
    parts.push_back(
        fmt::format("{} = {}", Printable(names.field(static_cast<int>(parts.size()))->name()),
                    value.ok() && (*value)->is_valid ? Quoted((*value)->ToString()) : "NULL"));
  }
  return parts.empty() ? "the group of all rows" : fmt::format("group {}", fmt::join(parts, ", "));
}

/// Halves `groups`, on which `failure` arose, until one stands alone.
arrow::Status Blame(const Grouping& grouping, const arrow::ArrayVector& identity,
                    const Accumulators& accumulators, Groups groups, const arrow::Status& failure) {
  if (groups.size() == 1) {
    return failure.WithMessage(
        DescribeGroup(*grouping.results, identity), ": ", failure.message(),
        ". Nothing since the last commit was written. Use a wider type, such as double, or leave "
        "out the rows at fault");
  }
  const size_t half = groups.size() / 2;
  for (const Groups part : {groups.first(half), groups.subspan(half)}) {
    arrow::ArrayVector sliced = identity;
    for (ArrayPtr& column : sliced) {
      column = column->Slice(part.data() - groups.data(), std::ssize(part));
    }
    const auto tried = TryToFinish(grouping, sliced, accumulators, part);
    if (!tried.ok()) return Blame(grouping, sliced, accumulators, part, tried.status());
  }
  return failure;
}

/// Lists of binary values, cut into pieces.
struct Pieces {
  std::vector<int32_t> offsets;
  std::vector<int32_t> rows;
  /// The same, but one past the last row for each piece that is not its list's first.
  std::vector<int32_t> first_rows;
};

Pieces PiecesOf(const arrow::ListArray& lists) {
  constexpr int64_t kPieceBytes = 32 << 10;
  const arrow::BinaryArray values(lists.values()->data());
  const auto count = static_cast<int32_t>(lists.length());
  Pieces pieces{.offsets = {lists.value_offset(0)}};
  for (int32_t row = 0; row < count; ++row) {
    const int32_t start = lists.value_offset(row);
    const int32_t end = lists.value_offset(row + 1);
    int32_t at = start;
    do {
      pieces.rows.push_back(row);
      pieces.first_rows.push_back(at == start ? row : count);
      for (int64_t bytes = 0; at < end && bytes < kPieceBytes; ++at) {
        bytes += values.value_length(at) + int64_t{sizeof(int32_t)};
      }
      pieces.offsets.push_back(at);
    } while (at < end);
  }
  return pieces;
}

}  // namespace

Contribution Contribution::OfStates(Kind kind, const arrow::RecordBatch& batch, int first,
                                    size_t count) {
  Contribution contribution{kind, std::vector<Part>(count)};
  for (Part& part : contribution.parts) part.columns = {batch.column(first++)};
  return contribution;
}

arrow::Result<Contribution> Grouping::Prepare(const arrow::RecordBatch& rows) const {
  Contribution contribution;
  for (const Function& function : functions) {
    Contribution::Part& part = contribution.parts.emplace_back();
    for (const int argument : function.arguments) {
      ARROW_ASSIGN_OR_RAISE(part.columns.emplace_back(), WithoutDictionary(rows.column(argument)));
      LeaveOutNulls(*part.columns.back(), part.counts);
    }
    // Aggregates that differ only in their filters take the same values.
    const auto twin = std::ranges::find_if(functions, [&](const Function& other) {
      return other.kind == function.kind && other.spells == function.spells &&
             other.arguments == function.arguments;
    });
    if (&*twin == &function) {
      ARROW_ASSIGN_OR_RAISE(part.columns, function.kernel.prepare(std::move(part.columns)));
    } else {
      part.columns = contribution.parts[twin - functions.begin()].columns;
    }
    if (function.filter < 0) continue;
    const arrow::BooleanArray filter(rows.column_data(function.filter));
    part.counts.resize(rows.num_rows(), 1);
    LeaveOutNulls(filter, part.counts);
    for (int64_t row = 0; row < rows.num_rows(); ++row) {
      part.counts[row] &= filter.Value(row) ? 1 : 0;
    }
  }
  return contribution;
}

arrow::Status Grouping::RespellKeys(arrow::ArrayVector& identity, const Accumulators& accumulators,
                                    Groups groups) const {
  for (size_t index = 0; index < functions.size(); ++index) {
    if (functions[index].spells < 0) continue;
    ARROW_ASSIGN_OR_RAISE(identity[functions[index].spells], accumulators[index].Results(groups));
  }
  return arrow::Status::OK();
}

arrow::Result<Grouping::Rows> Grouping::Finish(const arrow::ArrayVector& identity,
                                               const Accumulators& accumulators, Groups groups,
                                               const ArrayPtr& times) const {
  auto rows = TryToFinish(*this, identity, accumulators, groups);
  if (!rows.ok()) return Blame(*this, identity, accumulators, groups, rows.status());
  arrow::ArrayDataVector finished = rows->batch->column_data();
  if (times) {
    ARROW_ASSIGN_OR_RAISE(finished.emplace_back(),
                          having ? TakeRows(times->data(), rows->kept) : times->data());
  }
  rows->batch = arrow::RecordBatch::Make(output, std::ssize(rows->kept), std::move(finished));
  return rows;
}

arrow::Result<arrow::ArrayVector> Grouping::SplitLargeStates(
    arrow::ArrayVector partial_columns) const {
  for (size_t split = 0; split < functions.size(); ++split) {
    if (functions[split].kernel.partial_type->id() != arrow::Type::LIST) continue;
    const arrow::ListArray lists(partial_columns[key_types.size() + split]->data());
    const Pieces pieces = PiecesOf(lists);
    if (std::ssize(pieces.rows) == lists.length()) continue;
    Accumulators empty(*this);
    empty.Grow(1);
    ARROW_ASSIGN_OR_RAISE(const auto empty_states, empty.Partials(FirstNumbers<uint32_t>(1)));
    for (size_t index = 0; index < partial_columns.size(); ++index) {
      ArrayPtr& column = partial_columns[index];
      const size_t function = index - key_types.size();
      if (function == split) {
        column = std::make_shared<arrow::ListArray>(lists.type(), pieces.rows.size(),
                                                    arrow::Buffer::FromVector(pieces.offsets),
                                                    lists.values());
        continue;
      }
      const bool is_state = index >= key_types.size() && function < functions.size();
      if (is_state) {
        ARROW_ASSIGN_OR_RAISE(column, arrow::Concatenate({column, empty_states[function]}));
      }
      ARROW_ASSIGN_OR_RAISE(const auto taken,
                            TakeRows(column->data(), is_state ? pieces.first_rows : pieces.rows));
      column = arrow::MakeArray(taken);
    }
  }
  return partial_columns;
}

ArrayPtr Grouping::BoundColumn(std::vector<int64_t> times_us) const {
  const auto data = Int64Column(std::move(times_us))->data();
  return std::make_shared<arrow::TimestampArray>(results->field(0)->type(), data->length,
                                                 data->buffers[1]);
}

Accumulators::Accumulators(const Grouping& grouping) {
  for (const auto& function : grouping.functions) {
    accumulators_.push_back(function.kernel.make());
    if (function.kernel.partial_type->byte_width() < 0)
      growing_.push_back(accumulators_.back().get());
  }
}

size_t Accumulators::BytesOf(uint32_t group) const {
  size_t bytes = 0;
  for (const Accumulator* accumulator : growing_) bytes += accumulator->BytesOf(group);
  return bytes;
}

void Accumulators::Grow(uint32_t groups) {
  for (const auto& accumulator : accumulators_) accumulator->Grow(groups);
}

void Accumulators::Add(const Contribution& contribution, Accumulator::Rows rows, Groups groups) {
  std::vector<int32_t> some_rows;
  std::vector<uint32_t> some_groups;
  for (size_t index = 0; index < accumulators_.size(); ++index) {
    const auto& [columns, counts] = contribution.parts[index];
    Accumulator& accumulator = *accumulators_[index];
    if (contribution.kind == Contribution::Kind::kPartials) {
      accumulator.Merge(*columns[0], rows, groups);
    } else if (contribution.kind == Contribution::Kind::kSaved) {
      accumulator.Load(*columns[0], rows, groups);
    } else if (counts.empty()) {
      accumulator.Add(columns, rows, groups);
    } else {
      some_rows.resize(rows.size());
      some_groups.resize(rows.size());
      size_t kept = 0;
      for (size_t i = 0; i < rows.size(); ++i) {
        some_rows[kept] = rows[i];
        some_groups[kept] = groups[i];
        kept += counts[rows[i]];
      }
      accumulator.Add(columns, {some_rows.data(), kept}, {some_groups.data(), kept});
    }
  }
}

void Accumulators::Clear(Groups groups) {
  for (const auto& accumulator : accumulators_) accumulator->Clear(groups);
}

arrow::Result<arrow::ArrayVector> Accumulators::Partials(Groups groups) const {
  arrow::ArrayVector columns;
  for (const auto& accumulator : accumulators_) {
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), accumulator->Partials(groups));
  }
  return columns;
}

arrow::Status Accumulators::Merge(const Accumulators& source, Groups from, Groups to) {
  ARROW_ASSIGN_OR_RAISE(const auto partials, source.Partials(from));
  const auto rows = FirstNumbers<int32_t>(from.size());
  for (size_t index = 0; index < accumulators_.size(); ++index) {
    accumulators_[index]->Merge(*partials[index], rows, to);
  }
  return arrow::Status::OK();
}

arrow::Result<std::shared_ptr<arrow::RecordBatch>> Accumulators::Save(arrow::ArrayVector leading,
                                                                      Groups groups, bool full) {
  for (const auto& accumulator : accumulators_) {
    ARROW_ASSIGN_OR_RAISE(leading.emplace_back(), accumulator->Save(groups, full));
  }
  return UnnamedBatch(leading);
}

int64_t Accumulators::memory_bytes() const {
  int64_t bytes = 0;
  for (const auto& accumulator : accumulators_) bytes += accumulator->memory_bytes();
  return bytes;
}

void GroupSet::Add(Groups groups, uint32_t limit) {
  held_.resize(limit);
  size_t count = groups_.size();
  groups_.resize(count + groups.size());
  uint8_t* const held = held_.data();
  uint32_t* const list = groups_.data();
  for (const uint32_t group : groups) {
    list[count] = group;
    count += 1 - std::exchange(held[group], 1);
  }
  groups_.resize(count);
}

std::vector<uint32_t> GroupSet::Take() {
  for (const uint32_t group : groups_) held_[group] = 0;
  return std::exchange(groups_, {});
}

}  // namespace tailrace
