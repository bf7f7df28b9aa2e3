#include "lake/levels.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>

#include <arrow/array/data.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/bitmap_ops.h>

#include "lake/bit_packing.h"

namespace tailrace::lake {
namespace {

static_assert(std::endian::native == std::endian::little, "pages are built from native words");

using Batches = std::span<const std::shared_ptr<arrow::RecordBatch>>;

/// Runs are looked for in whole blocks, which costs far less than value by value.
constexpr int64_t kBlockValues = 64;

/// `only_value(start)` is the one value, if there is just one, in the full block at `start`.
/// `pack(start, count)` appends values as packed bits.
void AppendBlocks(int64_t count, int width, const auto& only_value, const auto& pack,
                  ByteBuffer& out) {
  const auto run_value = [&](int64_t start) -> std::optional<uint32_t> {
    return start + kBlockValues <= count ? only_value(start) : std::nullopt;
  };
  for (int64_t start = 0, end = 0; start < count; start = end) {
    const std::optional<uint32_t> value = run_value(start);
    do {
      end = std::min(end + kBlockValues, count);
    } while (end < count && run_value(end) == value);
    if (value) {
      AppendRun(end - start, *value, width, out);
    } else {
      AppendVarint((end - start + 7) / 8 << 1 | 1, out);
      pack(start, end - start);
    }
  }
}

/// Levels are preceded by their length in bytes.
void WithLength(ByteBuffer& page, const auto& append) {
  const int64_t place = page.size();
  page.Push<int32_t>(0);
  append();
  const auto length = static_cast<int32_t>(page.size() - place - sizeof(int32_t));
  std::memcpy(page.data() + place, &length, sizeof(length));
}

const arrow::ArrayData* ColumnOf(const arrow::RecordBatch& batch, const Column& column) {
  const int index = batch.schema()->GetFieldIndex(column.name);
  return index < 0 ? nullptr : batch.column_data()[index].get();
}

/// A top-level column's definition levels are its validity bits as they stand.
Shredded ShredFlat(const Column& column, Batches batches, ByteBuffer& page) {
  Shredded shredded;
  for (const auto& batch : batches) shredded.levels += batch->num_rows();
  std::vector<uint64_t> words(shredded.levels / kBlockValues + 1);
  auto* bits = reinterpret_cast<uint8_t*>(words.data());
  int64_t row = 0;
  for (const auto& batch : batches) {
    const arrow::ArrayData* array = ColumnOf(*batch, column);
    const int64_t values = array != nullptr ? array->length - array->GetNullCount() : 0;
    if (values > 0) {
      if (values == array->length) {
        arrow::bit_util::SetBitsTo(bits, row, values, true);
      } else {
        arrow::internal::CopyBitmap(array->buffers[0]->data(), array->offset, array->length, bits,
                                    row);
      }
      shredded.ranges.push_back({array, array->offset, array->length});
      shredded.values += values;
    }
    row += batch->num_rows();
  }
  const auto only_value = [&](int64_t start) -> std::optional<uint32_t> {
    const uint64_t word = words[start / kBlockValues];
    return word == 0 || ~word == 0 ? std::optional<uint32_t>(word & 1) : std::nullopt;
  };
  const auto pack = [&](int64_t start, int64_t count) {
    page.Append({reinterpret_cast<char*>(bits) + start / 8, static_cast<size_t>(count + 7) / 8});
  };
  WithLength(page, [&] { AppendBlocks(shredded.levels, 1, only_value, pack, page); });
  return shredded;
}

class NestedShredder {
 public:
  explicit NestedShredder(const LeafPath& path) : path_(path), steps_(path.size()) {
    for (size_t depth = 0; depth < path.size(); ++depth) {
      Step& step = steps_[depth];
      const bool map_key = depth > 0 && path[depth - 1]->type == "map" &&
                           path[depth] == path[depth - 1]->children.data();
      step.null_level = max_definition_;
      if (!map_key) ++max_definition_;
      step.present_level = max_definition_;
      if (path[depth]->type == "list" || path[depth]->type == "map") {
        step.repetition = ++max_repetition_;
        ++max_definition_;
      }
    }
  }

  Shredded Run(Batches batches, ByteBuffer& page) && {
    for (const auto& batch : batches) {
      Bind(*batch);
      for (int64_t row = 0; row < batch->num_rows(); ++row) Visit(0, row, 0);
    }
    if (max_repetition_ > 0) AppendLevels(repetitions_, max_repetition_, page);
    AppendLevels(definitions_, max_definition_, page);
    shredded_.levels = std::ssize(definitions_);
    return std::move(shredded_);
  }

 private:
  struct Step {
    uint8_t null_level = 0;
    uint8_t present_level = 0;
    uint8_t repetition = 0;  ///< Above 0 for a list or map.
    const arrow::ArrayData* array = nullptr;
    int64_t offset = 0;
  };

  static void AppendLevels(std::span<const uint8_t> levels, uint8_t max, ByteBuffer& page) {
    WithLength(page, [&] { AppendHybrid(levels, std::bit_width(max), page); });
  }

  void Bind(const arrow::RecordBatch& batch) {
    const arrow::ArrayData* array = ColumnOf(batch, *path_[0]);
    int64_t entries_offset = 0;
    for (size_t depth = 0; depth < path_.size(); ++depth) {
      steps_[depth].array = array;
      if (array == nullptr) continue;
      steps_[depth].offset = array->offset + std::exchange(entries_offset, 0);
      if (depth + 1 == path_.size()) break;
      int64_t child = path_[depth + 1] - path_[depth]->children.data();
      if (array->type->id() == arrow::Type::STRUCT) {
        child = static_cast<const arrow::StructType&>(*array->type)
                    .GetFieldIndex(path_[depth + 1]->name);
      } else if (array->type->id() == arrow::Type::MAP) {
        array = array->child_data[0].get();
        entries_offset = array->offset;
      }
      array = child < 0 ? nullptr : array->child_data[child].get();
    }
  }

  void Visit(size_t depth, int64_t index, uint8_t repetition) {
    const Step& step = steps_[depth];
    const int64_t place = step.offset + index;
    if (step.array == nullptr ||
        (step.array->buffers[0] &&
         !arrow::bit_util::GetBit(step.array->buffers[0]->data(), place))) {
      Emit(repetition, step.null_level);
    } else if (depth + 1 == steps_.size()) {
      Emit(repetition, step.present_level);
      AddValue(step.array, place);
    } else if (step.repetition == 0) {
      Visit(depth + 1, place, repetition);
    } else {
      const int32_t* offsets = step.array->GetValues<int32_t>(1, place);
      if (offsets[0] == offsets[1]) Emit(repetition, step.present_level);
      for (int32_t item = offsets[0]; item < offsets[1]; ++item) {
        Visit(depth + 1, item, item == offsets[0] ? repetition : step.repetition);
      }
    }
  }

  void Emit(uint8_t repetition, uint8_t definition) {
    repetitions_.push_back(repetition);
    definitions_.push_back(definition);
  }

  void AddValue(const arrow::ArrayData* array, int64_t place) {
    ++shredded_.values;
    auto& ranges = shredded_.ranges;
    if (!ranges.empty() && ranges.back().array == array &&
        ranges.back().start + ranges.back().length == place) {
      ++ranges.back().length;
    } else {
      ranges.push_back({array, place, 1});
    }
  }

  const LeafPath& path_;
  std::vector<Step> steps_;
  uint8_t max_definition_ = 0;
  uint8_t max_repetition_ = 0;
  std::vector<uint8_t> definitions_;
  std::vector<uint8_t> repetitions_;
  Shredded shredded_;
};

}  // namespace

Shredded Shred(const LeafPath& path, Batches batches, ByteBuffer& page) {
  return path.size() == 1 ? ShredFlat(*path[0], batches, page)
                          : NestedShredder(path).Run(batches, page);
}

void AppendRun(int64_t count, uint32_t value, int width, ByteBuffer& out) {
  AppendVarint(count << 1, out);
  out.Append({reinterpret_cast<const char*>(&value), static_cast<size_t>(width + 7) / 8});
}

template <typename Value>
void AppendHybrid(std::span<const Value> values, int width, ByteBuffer& out) {
  const auto only_value = [&](int64_t start) -> std::optional<uint32_t> {
    const Value* block = values.data() + start;
    const bool same = std::memcmp(block, block + 1, (kBlockValues - 1) * sizeof(Value)) == 0;
    return same ? std::optional<uint32_t>(*block) : std::nullopt;
  };
  const auto pack = [&](int64_t start, int64_t count) {
    AppendPacked(values.subspan(start, count), width, out);
  };
  AppendBlocks(std::ssize(values), width, only_value, pack, out);
}

template void AppendHybrid(std::span<const uint32_t>, int, ByteBuffer&);

}  // namespace tailrace::lake
