#include "lake/chunk_encoder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <concepts>
#include <functional>
#include <limits>

#include <arrow/array/data.h>
#include <arrow/buffer.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/compression.h>

#include "lake/bit_packing.h"
#include "lake/dictionary.h"
#include "record/types.h"

namespace tailrace::lake {
namespace {

using Bytes = std::string_view;

constexpr int64_t kUuidBytes = 16;
constexpr int64_t kCompressionSampleBytes = 8 << 10;
/// Compression that saves less than this share of a chunk is not worth its time.
constexpr double kMinSaving = 0.1;

template <typename Value>
concept Integer = std::integral<Value> && sizeof(Value) <= sizeof(int64_t);

template <typename Value>
Bytes BytesOf(std::span<const Value> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

/// Calls `visit` with the place of each value in `range` that is not null.
void ForEachValid(const ValueRange& range, const auto& visit) {
  const int64_t end = range.start + range.length;
  if (!range.array->MayHaveNulls()) {
    for (int64_t place = range.start; place < end; ++place) visit(place);
    return;
  }
  const uint8_t* bits = range.array->buffers[0]->data();
  for (int64_t first = range.start / 64 * 64; first < end; first += 64) {
    uint64_t word = 0;
    if (end - first >= 64) {
      std::memcpy(&word, bits + first / 8, sizeof(word));
    } else {
      std::memcpy(&word, bits + first / 8, (end - first + 7) / 8);
      word &= (uint64_t{1} << (end - first)) - 1;
    }
    if (first < range.start) word &= ~uint64_t{0} << (range.start - first);
    for (; word != 0; word &= word - 1) visit(first + std::countr_zero(word));
  }
}

/// Reads an array of `Stored`, which need not be aligned, as values of another type.
template <typename Stored, typename Value = Stored>
auto ReadNumbers(const arrow::ArrayData& array) {
  return [bytes = array.buffers[1]->data()](int64_t place) {
    Stored stored;
    std::memcpy(&stored, bytes + place * sizeof(Stored), sizeof(Stored));
    return static_cast<Value>(stored);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  };
}

auto ReadBooleans(const arrow::ArrayData& array) {
  return [bits = array.buffers[1]->data()](int64_t place) {
    return static_cast<uint8_t>(arrow::bit_util::GetBit(bits, place));
  };
}

auto ReadSecondsAsMicros(const arrow::ArrayData& array) {
  return [read = ReadNumbers<int64_t, Int128>(array)](int64_t place) {
    // Only DuckDB's infinities are out of range, and they stay what they are.
    return static_cast<int64_t>(std::clamp<Int128>(read(place) * 1'000'000, -INT64_MAX, INT64_MAX));
  };
}

auto ReadStrings(const arrow::ArrayData& array) {
  return [offsets = array.GetValues<int32_t>(1, 0), bytes = array.GetValues<char>(2, 0)](
             int64_t place) { return Bytes(bytes + offsets[place], bytes + offsets[place + 1]); };
}

auto ReadUuids(const arrow::ArrayData& array) {
  return [bytes = array.GetValues<char>(1, 0)](int64_t place) {
    return Bytes(bytes + place * kUuidBytes, kUuidBytes);
  };
}

/// About how many bits each value would take as a packed difference, going by the first few.
template <Integer Value>
int DeltaBits(std::span<const Value> values) {
  constexpr size_t kGroup = 32;
  const size_t groups = std::min<size_t>((values.size() - 1) / kGroup, 16);
  if (groups == 0) return sizeof(Value) * 8;
  size_t bits = 0;
  for (size_t group = 0; group < groups; ++group) {
    Int128 least = Int128{1} << 65;
    Int128 most = -least;
    for (size_t index = group * kGroup; index < (group + 1) * kGroup; ++index) {
      const Int128 delta = Int128{values[index + 1]} - values[index];
      least = std::min(least, delta);
      most = std::max(most, delta);
    }
    bits += std::bit_width(static_cast<uint64_t>(std::min<Int128>(most - least, UINT64_MAX)));
  }
  return static_cast<int>(bits / groups);
}

/// Copies strings that lie end to end in one go.
void AppendJoined(std::span<const Bytes> values, ByteBuffer& out) {
  for (size_t index = 0; index < values.size();) {
    const char* start = values[index].begin();
    const char* end = start;
    for (; index < values.size() && values[index].begin() == end; ++index) {
      end = values[index].end();
    }
    if (end != start) out.Append({start, end});
  }
}

/// Whether `left` sorts before `right`. Most pairs differ within their first eight bytes.
bool Before(Bytes left, Bytes right) {
  if (left.size() >= 8 && right.size() >= 8) {
    const uint64_t left_word = dictionary_internal::Load<uint64_t>(left.begin());
    const uint64_t right_word = dictionary_internal::Load<uint64_t>(right.begin());
    if (left_word != right_word) return std::byteswap(left_word) < std::byteswap(right_word);
  }
  return left < right;
}

class ChunkEncoder {
 public:
  ChunkEncoder(const LeafPath& path, std::span<const std::shared_ptr<arrow::RecordBatch>> batches,
               const FileOptions& options)
      : type_(ArrowType(*path.back())), options_(options), shredded_(Shred(path, batches, page_)) {}

  arrow::Result<EncodedChunk> Run() && {
    chunk_.stats.values = shredded_.values;
    chunk_.stats.nulls = shredded_.levels - shredded_.values;
    if (shredded_.values > 0) EncodeByType();
    if (std::max(page_.size(), shredded_.levels) > INT32_MAX / 2) {
      return arrow::Status::CapacityError("one batch holds over 1 GiB in one column");
    }
    chunk_.uncompressed_page_bytes = page_.size();
    chunk_.page = page_.Finish();
    ARROW_RETURN_NOT_OK(CompressIfItPays());
    return std::move(chunk_);
  }

 private:
  void EncodeByType() {
    using enum arrow::Type::type;
    switch (type_->id()) {
      case BOOL:
        return Gather(ReadBooleans);
      case INT8:
        return Gather(ReadNumbers<int8_t, int32_t>);
      case INT16:
        return Gather(ReadNumbers<int16_t, int32_t>);
      case UINT8:
        return Gather(ReadNumbers<uint8_t, int32_t>);
      case UINT16:
        return Gather(ReadNumbers<uint16_t, int32_t>);
      case INT32:
      case DATE32:
        return Gather(ReadNumbers<int32_t>);
      case UINT32:
        return Gather(ReadNumbers<uint32_t>);
      case TIMESTAMP:
        if (static_cast<const arrow::TimestampType&>(*type_).unit() == arrow::TimeUnit::SECOND) {
          return Gather(ReadSecondsAsMicros);
        }
        [[fallthrough]];
      case INT64:
      case TIME64:
        return Gather(ReadNumbers<int64_t>);
      case UINT64:
        return Gather(ReadNumbers<uint64_t>);
      case FLOAT:
        return Gather(ReadNumbers<float>);
      case DOUBLE:
        return Gather(ReadNumbers<double>);
      case DECIMAL128: {
        const int digits = static_cast<const arrow::Decimal128Type&>(*type_).precision();
        if (digits <= 9) return Gather(ReadNumbers<Int128, int32_t>);
        if (digits <= 18) return Gather(ReadNumbers<Int128, int64_t>);
        return Gather(ReadNumbers<Int128>);
      }
      default:
        return IsUuid(*type_) ? Gather(ReadUuids) : Gather(ReadStrings);
    }
  }

  /// Lines up the values that are not null, and encodes them.
  void Gather(const auto& reader_of) {
    using Value = decltype(reader_of(*shredded_.ranges[0].array)(0));
    ByteBuffer memory;
    auto* const first = reinterpret_cast<Value*>(memory.Room(shredded_.values * sizeof(Value)));
    Value* next = first;
    for (const ValueRange& range : shredded_.ranges) {
      const auto read = reader_of(*range.array);
      ForEachValid(range, [&](int64_t place) { *next++ = read(place); });
    }
    Encode(std::span<const Value>(first, next));
  }

  void Encode(std::span<const uint8_t> booleans) {
    SetBounds(booleans);
    AppendPacked(booleans, 1, page_);
  }

  template <typename Value>
  void Encode(std::span<const Value> values) {
    size_t max_entries = values.size() / 4;
    bool deltas = false;
    if constexpr (Integer<Value>) {
      const int bits = DeltaBits(values);
      deltas = options_.delta_encodings && bits + 2 < int{sizeof(Value) * 8};
      // Indexes must be well shorter than differences to make up for the dictionary itself.
      if (deltas) max_entries = std::min(max_entries, size_t{1} << (bits > 6 ? bits - 4 : bits));
    }
    if (const auto dictionary = BuildDictionary(values, max_entries)) {
      SetBounds(std::span(dictionary->entries));
      ByteBuffer entries;
      AppendPlain(std::span(dictionary->entries), entries);
      return UseDictionary(entries, dictionary->entries.size(),
                           {dictionary->indexes.get(), values.size()});
    }
    SetBounds(values);
    if constexpr (Integer<Value>) {
      if (deltas) {
        chunk_.encoding = parquet::Encoding::DELTA_BINARY_PACKED;
        return AppendDeltas<std::make_unsigned_t<Value>>(values, std::identity(), page_);
      }
    } else if constexpr (std::is_same_v<Value, Bytes>) {
      if (options_.delta_encodings && !IsUuid(*type_)) return AppendLengthsThenBytes(values);
    }
    AppendPlain(values, page_);
  }

  void UseDictionary(ByteBuffer& entries, size_t count, std::span<const uint32_t> indexes) {
    chunk_.encoding = parquet::Encoding::RLE_DICTIONARY;
    chunk_.dictionary = entries.Finish();
    chunk_.dictionary_entries = static_cast<int32_t>(count);
    const int width = std::max(1, std::bit_width(count - 1));
    page_.Push(static_cast<uint8_t>(width));
    AppendHybrid(indexes, width, page_);
  }

  void AppendLengthsThenBytes(std::span<const Bytes> values) {
    chunk_.encoding = parquet::Encoding::DELTA_LENGTH_BYTE_ARRAY;
    int64_t total = 0;
    const auto add_length = [&](Bytes value) {
      total += std::ssize(value);
      return value.size();
    };
    AppendDeltas<uint32_t>(values, add_length, page_);
    page_.Room(total);
    AppendJoined(values, page_);
  }

  template <typename Value>
  void AppendPlain(std::span<const Value> values, ByteBuffer& out) const {
    if constexpr (std::is_same_v<Value, Int128>) {
      for (const Int128 value : values) out.Push(BigEndian(value));
    } else if constexpr (!std::is_same_v<Value, Bytes>) {
      out.Append(BytesOf(values));
    } else if (IsUuid(*type_)) {
      AppendJoined(values, out);
    } else {
      for (const Bytes value : values) {
        out.Push(static_cast<int32_t>(value.size()));
        if (!value.empty()) out.Append(value);
      }
    }
  }

  static std::array<uint64_t, 2> BigEndian(Int128 value) {
    return {std::byteswap(static_cast<uint64_t>(value >> 64)),
            std::byteswap(static_cast<uint64_t>(value))};
  }

  template <typename Number>
  void SetBounds(std::span<const Number> values) {
    constexpr bool kFloat = std::floating_point<Number>;
    Number min = values[0];
    Number max = values[0];
    if constexpr (kFloat) {
      min = std::numeric_limits<Number>::infinity();
      max = -min;
    }
    bool has_nan = false;
    for (const Number value : values) {
      min = value < min ? value : min;
      max = value > max ? value : max;
      if constexpr (kFloat) has_nan |= std::isnan(value);
    }
    chunk_.stats.has_nan = has_nan;
    if (min > max) return;
    using Wide = std::conditional_t<kFloat, double, Int128>;
    chunk_.stats.bounds = Bounds{Wide{min}, Wide{max}};
    if constexpr (kFloat) {  // Parquet's bounds must take in both zeros.
      if (min == 0) min = -Number{0};
      if (max == 0) max = Number{0};
    }
    const auto encode = [&](const Number bound) {
      ByteBuffer bytes;
      AppendPlain(std::span(&bound, 1), bytes);
      return bytes.Finish()->ToString();
    };
    chunk_.encoded_min = encode(min);
    chunk_.encoded_max = encode(max);
  }

  void SetBounds(std::span<const Bytes> values) {
    Bytes min = values[0];
    Bytes max = values[0];
    for (const Bytes value : values) {
      if (Before(value, min)) {
        min = value;
      } else if (Before(max, value)) {
        max = value;
      }
    }
    chunk_.stats.bounds = CutBounds(min, max, type_->id() != arrow::Type::BINARY);
    chunk_.stats.unbounded = !chunk_.stats.bounds;
    if (chunk_.stats.unbounded) return;
    chunk_.encoded_min = std::get<std::string>(chunk_.stats.bounds->min);
    chunk_.encoded_max = std::get<std::string>(chunk_.stats.bounds->max);
    chunk_.exact_bounds = std::max(min.size(), max.size()) <= kMaxBoundBytes;
  }

  static arrow::Result<std::shared_ptr<arrow::Buffer>> Compress(arrow::util::Codec& codec,
                                                                const arrow::Buffer& input) {
    const int64_t room = codec.MaxCompressedLen(input.size(), input.data());
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr output, arrow::AllocateBuffer(room));
    ARROW_ASSIGN_OR_RAISE(const int64_t size,
                          codec.Compress(input.size(), input.data(), room, output->mutable_data()));
    return arrow::SliceBuffer(std::move(output), 0, size);
  }

  /// The bytes that compression would save, going by a piece from the middle.
  static arrow::Result<double> Saving(arrow::util::Codec& codec, const arrow::Buffer& input) {
    const int64_t size = std::min(input.size(), kCompressionSampleBytes);
    const arrow::Buffer sample(input.data() + (input.size() - size) / 2, size);
    ARROW_ASSIGN_OR_RAISE(const auto compressed, Compress(codec, sample));
    return static_cast<double>((size - compressed->size()) * input.size()) / size;
  }

  arrow::Status CompressIfItPays() {
    if (options_.compression == arrow::Compression::UNCOMPRESSED) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto codec,
                          arrow::util::Codec::Create(
                              options_.compression, options_.compression_level.value_or(
                                                        arrow::util::kUseDefaultCompressionLevel)));
    double margin = 0;
    for (const auto& part : {chunk_.dictionary, chunk_.page}) {
      if (!part) continue;
      ARROW_ASSIGN_OR_RAISE(const double saving, Saving(*codec, *part));
      margin += saving - kMinSaving * part->size();
    }
    if (margin <= 0) return arrow::Status::OK();
    chunk_.compression = options_.compression;
    return Compress(*codec, *chunk_.page).Value(&chunk_.page);
  }

  TypePtr type_;
  const FileOptions& options_;
  ByteBuffer page_;
  Shredded shredded_;
  EncodedChunk chunk_;
};

}  // namespace

arrow::Result<EncodedChunk> EncodeChunk(
    const LeafPath& path, std::span<const std::shared_ptr<arrow::RecordBatch>> batches,
    const FileOptions& options) {
  return ChunkEncoder(path, batches, options).Run();
}

}  // namespace tailrace::lake
