#include "ops/accumulator.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>

#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/record_batch.h>
#include <arrow/util/decimal.h>
#include <fmt/format.h>

#include "base/byte_buffer.h"
#include "duck/scalar.h"
#include "record/bytes_builder.h"
#include "record/keys.h"
#include "record/types.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

using arrow::Type;
using Function = Aggregate::Function;
using TypePtr = std::shared_ptr<arrow::DataType>;
using ArrayPtr = std::shared_ptr<arrow::Array>;
using Values = Accumulator::Values;
using Converter = std::function<Values(const ArrayPtr&)>;

/// Where a result goes. Its bytes start as zeros.
struct Result {
  uint8_t* bytes;

  template <typename T>
  void Set(const T& value) const {
    std::memcpy(bytes, &value, sizeof value);
  }
};

enum class Outcome : uint8_t { kValue, kNull, kOutOfRange };

/// The accumulator of a `State` of plain bytes, which has `Add(Input)` and `Merge(State)`.
template <typename State>
class FixedAccumulator final : public Accumulator {
 public:
  using Finish = std::function<Outcome(const State&, Result)>;

  FixedAccumulator(TypePtr type, Finish finish)
      : type_(std::move(type)), finish_(std::move(finish)) {}

  void Grow(uint32_t groups) override { states_.resize(groups); }

  void Add(const arrow::ArrayVector& arguments, Rows rows, Groups groups) override {
    State* const states = states_.data();
    if constexpr (requires { typename State::Input; }) {
      const auto* values = arguments[0]->data()->GetValues<typename State::Input>(1);
      for (size_t i = 0; i < rows.size(); ++i) states[groups[i]].Add(values[rows[i]]);
    } else {
      for (const uint32_t group : groups) states[group].Add();
    }
  }

  Values Partials(Groups groups) const override {
    ByteBuffer bytes;
    bytes.Room(std::ssize(groups) * int64_t{sizeof(State)});
    for (const uint32_t group : groups) bytes.Push(states_[group]);
    return std::make_shared<arrow::FixedSizeBinaryArray>(arrow::fixed_size_binary(sizeof(State)),
                                                         groups.size(), bytes.Finish());
  }

  void Merge(const arrow::Array& partials, Rows rows, Groups groups) override {
    const uint8_t* bytes = static_cast<const arrow::FixedSizeBinaryArray&>(partials).raw_values();
    for (size_t i = 0; i < rows.size(); ++i) {
      State other;
      std::memcpy(&other, bytes + rows[i] * sizeof(State), sizeof(State));
      states_[groups[i]].Merge(other);
    }
  }

  void Clear(Groups groups) override {
    for (const uint32_t group : groups) states_[group] = {};
  }

  Values Results(Groups groups) const override {
    const int64_t count = std::ssize(groups);
    const int width = type_->byte_width();
    ByteBuffer values;
    values.Resize(count * width);
    ByteBuffer valid;
    valid.Resize(arrow::bit_util::BytesForBits(count));
    for (int64_t i = 0; i < count; ++i) {
      const Outcome outcome = finish_(states_[groups[i]], {values.data() + i * width});
      if (outcome == Outcome::kOutOfRange) {
        return arrow::Status::Invalid("it overflows ", SqlTypeName(*type_));
      }
      if (outcome == Outcome::kValue) arrow::bit_util::SetBit(valid.data(), i);
    }
    return arrow::MakeArray(
        arrow::ArrayData::Make(type_, count, {valid.Finish(), values.Finish()}));
  }

  int64_t memory_bytes() const override {
    return static_cast<int64_t>(states_.capacity() * sizeof(State));
  }

 private:
  TypePtr type_;
  Finish finish_;
  std::vector<State> states_;
};

template <typename State>
AggregateKernel Fixed(Converter convert, TypePtr type,
                      typename FixedAccumulator<State>::Finish finish) {
  return {.partial_type = arrow::fixed_size_binary(sizeof(State)),
          .result_type = type,
          .prepare = [convert = std::move(convert)](
                         arrow::ArrayVector arguments) -> arrow::Result<arrow::ArrayVector> {
            if (convert) {
              ARROW_ASSIGN_OR_RAISE(arguments[0], convert(arguments[0]));
            }
            return arguments;
          },
          .make =
              [type = std::move(type), finish = std::move(finish)] {
                return std::make_unique<FixedAccumulator<State>>(type, finish);
              }};
}

Converter CastTo(TypePtr type) {
  return [type = std::move(type)](const ArrayPtr& values) {
    // Only an integer that a double cannot hold loses anything, as it does in DuckDB.
    return arrow::compute::Cast(*values, type, arrow::compute::CastOptions::Unsafe());
  };
}

/// `expression` is over `v`.
arrow::Result<Converter> InDuckDb(std::string_view expression, const TypePtr& type) {
  const auto schema = arrow::schema({arrow::field("v", type)});
  ARROW_ASSIGN_OR_RAISE(const auto scalar, duck::Scalar::Make(expression, schema));
  return [scalar, schema](const ArrayPtr& values) {
    return scalar.Evaluate(*arrow::RecordBatch::Make(schema, values->length(), {values}));
  };
}

struct Count {
  int64_t count = 0;

  void Add() { ++count; }
  void Merge(const Count& other) { count += other.count; }
};

/// One word wider than its inputs, so that no order of additions can overflow.
template <size_t kInputWords>
struct ExactSum {
  using Input = std::array<uint64_t, kInputWords>;
  using Words = std::array<uint64_t, kInputWords + 1>;

  Words words{};
  int64_t count = 0;

  static uint64_t SignOf(uint64_t word) {
    return static_cast<uint64_t>(static_cast<int64_t>(word) >> 63);
  }

  void Add(const Input& value) {
    ExactSum one{.count = 1};
    std::ranges::copy(value, one.words.begin());
    one.words.back() = SignOf(value.back());
    Merge(one);
  }

  void Merge(const ExactSum& other) {
    __uint128_t carried = 0;
    for (size_t i = 0; i < words.size(); ++i) {
      carried = (carried >> 64) + words[i] + other.words[i];
      words[i] = static_cast<uint64_t>(carried);
    }
    count += other.count;
  }

  std::optional<arrow::Decimal256> Total() const {
    std::array<uint64_t, 4> low;
    for (size_t i = 0; i < 4; ++i) low[i] = i < words.size() ? words[i] : SignOf(words.back());
    if (words.size() > 4 && words.back() != SignOf(low.back())) return std::nullopt;
    return arrow::Decimal256(arrow::BasicDecimal256(low));
  }

  long double Approximately() const {
    __int128_t top = static_cast<int64_t>(words.back());
    size_t rest = kInputWords;
    // Leading words that only repeat the sign would cancel against the rest, and lose digits.
    while (rest > 0 && top == static_cast<int64_t>(top)) top = top << 64 | words[--rest];
    auto value = static_cast<long double>(top);
    while (rest > 0) value = value * 0x1p64L + words[--rest];
    return value;
  }
};

template <size_t kInputWords>
AggregateKernel ExactKernel(Function function, Converter convert, int scale) {
  using State = ExactSum<kInputWords>;
  if (function == Function::kAvg) {
    const long double unit = std::pow(10.0L, scale);
    return Fixed<State>(std::move(convert), arrow::float64(), [unit](const State& sum, Result out) {
      if (sum.count == 0) return Outcome::kNull;
      out.Set(static_cast<double>(sum.Approximately() / (sum.count * unit)));
      return Outcome::kValue;
    });
  }
  constexpr int kDigits = kInputWords == 4 ? 76 : 38;
  const TypePtr type = kDigits == 76 ? arrow::decimal256(76, scale) : arrow::decimal128(38, scale);
  return Fixed<State>(std::move(convert), type, [](const State& sum, Result out) {
    if (sum.count == 0) return Outcome::kNull;
    const auto total = sum.Total();
    if (!total || (kInputWords > 1 && !total->FitsInPrecision(kDigits))) {
      return Outcome::kOutOfRange;
    }
    std::memcpy(out.bytes, total->native_endian_bytes(), kDigits == 76 ? 32 : 16);
    return Outcome::kValue;
  });
}

struct FloatSum {
  using Input = double;

  double sum = 0;
  int64_t count = 0;

  void Add(double value) { Merge({value, 1}); }
  void Merge(const FloatSum& other) {
    sum += other.sum;
    count += other.count;
  }
};

AggregateKernel SumKernel(Function function, const arrow::DataType& type) {
  if (arrow::is_floating(type.id())) {
    const bool mean = function == Function::kAvg;
    return Fixed<FloatSum>(CastTo(arrow::float64()), arrow::float64(),
                           [mean](const FloatSum& state, Result out) {
                             if (state.count == 0) return Outcome::kNull;
                             out.Set(mean ? state.sum / state.count : state.sum);
                             return Outcome::kValue;
                           });
  }
  if (type.id() == Type::UINT64) {
    return ExactKernel<2>(function, CastTo(arrow::decimal128(38, 0)), 0);
  }
  if (!arrow::is_decimal(type.id())) return ExactKernel<1>(function, CastTo(arrow::int64()), 0);
  const int scale = static_cast<const arrow::DecimalType&>(type).scale();
  if (type.id() == Type::DECIMAL256) return ExactKernel<4>(function, nullptr, scale);
  const bool narrow = type.id() != Type::DECIMAL128;
  return ExactKernel<2>(function, narrow ? CastTo(arrow::decimal128(38, scale)) : nullptr, scale);
}

/// Welford's running moments, merged by Chan's formula.
struct Moments {
  using Input = double;

  double count = 0;
  double mean = 0;
  double squares = 0;

  void Add(double value) {
    const double delta = value - mean;
    mean += delta / ++count;
    squares += delta * (value - mean);
  }

  void Merge(const Moments& other) {
    if (other.count == 0) return;
    if (count == 0) {
      *this = other;
      return;
    }
    const double delta = other.mean - mean;
    const double share = other.count / (count + other.count);
    squares += other.squares + delta * delta * count * share;
    mean += delta * share;
    count += other.count;
  }
};

AggregateKernel VarianceKernel(Function function) {
  const bool sample = function == Function::kVarSamp || function == Function::kStddevSamp;
  const bool root = function == Function::kStddevSamp || function == Function::kStddevPop;
  return Fixed<Moments>(CastTo(arrow::float64()), arrow::float64(),
                        [sample, root](const Moments& state, Result out) {
                          const double freedom = state.count - (sample ? 1 : 0);
                          if (freedom <= 0) return Outcome::kNull;
                          const double variance = state.count > 1 ? state.squares / freedom : 0;
                          out.Set(root ? std::sqrt(variance) : variance);
                          return std::isfinite(variance) ? Outcome::kValue : Outcome::kOutOfRange;
                        });
}

/// DuckDB's sketch, over DuckDB's hashes, so that the two give the same estimate.
struct HyperLogLog {
  using Input = uint64_t;
  static constexpr int kIndexBits = 6;
  static constexpr int kRankBits = 64 - kIndexBits;
  static constexpr int kRegisters = 1 << kIndexBits;

  std::array<uint8_t, kRegisters> ranks{};

  void Add(uint64_t hash) {
    const int rank = std::countr_zero(hash >> kIndexBits | uint64_t{1} << kRankBits) + 1;
    uint8_t& kept = ranks[hash % kRegisters];
    kept = std::max(kept, static_cast<uint8_t>(rank));
  }

  void Merge(const HyperLogLog& other) {
    for (int i = 0; i < kRegisters; ++i) ranks[i] = std::max(ranks[i], other.ranks[i]);
  }

  /// Ertl's improved estimator, less its term for full registers, which takes 2^58 values to reach.
  int64_t Estimate() const {
    const auto empty = std::ranges::count(ranks, 0);
    if (empty == kRegisters) return 0;
    double power = static_cast<double>(empty) / kRegisters;
    double sigma = power;
    for (int64_t weight = 1; power > 0; weight *= 2) {
      power *= power;
      sigma += power * static_cast<double>(weight);
    }
    double total = kRegisters * sigma;
    for (const uint8_t rank : ranks) total += rank == 0 ? 0 : std::ldexp(1.0, -rank);
    return std::llround(kRegisters * kRegisters / (2 * std::log(2.0)) / total);
  }
};

// An ordinal is an int64 that sorts as its value does.

bool HasOrdinals(const arrow::DataType& type) {
  if (type.id() == Type::DECIMAL128) {
    return static_cast<const arrow::DecimalType&>(type).precision() <= 18;
  }
  return arrow::is_integer(type.id()) || arrow::is_temporal(type.id()) ||
         type.id() == Type::DURATION || type.id() == Type::BOOL || type.id() == Type::FLOAT ||
         type.id() == Type::DOUBLE || type.id() == Type::DECIMAL32 || type.id() == Type::DECIMAL64;
}

/// Between the bits of a double and its ordinal, either way.
int64_t FlipNegative(int64_t bits) { return bits < 0 ? bits ^ INT64_MAX : bits; }

int64_t OrdinalOf(double value) {
  return FlipNegative(std::bit_cast<int64_t>(std::isnan(value) ? double{NAN} : value));
}

std::vector<int64_t> Ordinals(const arrow::Array& array) {
  std::vector<int64_t> ordinals(array.length());
  const auto fill = [&]<typename T>(T /*tag*/, auto convert) {
    const T* values = array.data()->GetValues<T>(1);
    std::transform(values, values + ordinals.size(), ordinals.begin(), convert);
  };
  const auto widen = [](auto value) { return static_cast<int64_t>(value); };
  const Type::type id = array.type_id();
  const bool is_unsigned = arrow::is_unsigned_integer(id);
  const int width = array.type()->byte_width();
  if (id == Type::BOOL) {
    for (int64_t row = 0; row < array.length(); ++row) {
      ordinals[row] = static_cast<const arrow::BooleanArray&>(array).Value(row) ? 1 : 0;
    }
  } else if (id == Type::FLOAT) {
    fill(float{}, OrdinalOf);
  } else if (id == Type::DOUBLE) {
    fill(double{}, OrdinalOf);
  } else if (width == 16) {
    fill(std::array<int64_t, 2>{}, [](const auto& words) { return words[0]; });
  } else if (width == 8) {
    fill(int64_t{}, [flip = is_unsigned ? INT64_MIN : 0](int64_t value) { return value ^ flip; });
  } else if (width == 4) {
    is_unsigned ? fill(uint32_t{}, widen) : fill(int32_t{}, widen);
  } else if (width == 2) {
    is_unsigned ? fill(uint16_t{}, widen) : fill(int16_t{}, widen);
  } else {
    is_unsigned ? fill(uint8_t{}, widen) : fill(int8_t{}, widen);
  }
  return ordinals;
}

struct LeastOrdinal {
  using Input = int64_t;

  int64_t least = INT64_MAX;
  int64_t seen = 0;

  void Add(int64_t ordinal) { Merge({ordinal, 1}); }
  void Merge(const LeastOrdinal& other) {
    least = std::min(least, other.least);
    seen |= other.seen;
  }
};

/// A boolean's result is a byte, which the caller casts.
AggregateKernel OrdinalKernel(const TypePtr& input, bool greatest) {
  const int64_t flip = greatest ? -1 : 0;
  const auto convert = [flip](const ArrayPtr& values) -> Values {
    std::vector<int64_t> ordinals = Ordinals(*values);
    for (int64_t& ordinal : ordinals) ordinal ^= flip;
    return std::make_shared<arrow::Int64Array>(values->length(),
                                               arrow::Buffer::FromVector(std::move(ordinals)));
  };
  const TypePtr type = input->id() == Type::BOOL ? arrow::int8() : input;
  AggregateKernel kernel = Fixed<LeastOrdinal>(
      convert, type,
      [flip, id = type->id(), width = type->byte_width()](const LeastOrdinal& state, Result out) {
        if (state.seen == 0) return Outcome::kNull;
        const __int128_t ordinal = state.least ^ flip ^ (id == Type::UINT64 ? INT64_MIN : 0);
        const auto real = std::bit_cast<double>(FlipNegative(state.least ^ flip));
        if (id == Type::DOUBLE) {
          out.Set(real);
        } else if (id == Type::FLOAT) {
          out.Set(static_cast<float>(real));
        } else {
          std::memcpy(out.bytes, &ordinal, width);
        }
        return Outcome::kValue;
      });
  kernel.result_type = input;
  return kernel;
}

Values KeyBytes(const ArrayPtr& values) {
  ARROW_ASSIGN_OR_RAISE(const auto keys, EncodedKeys::Encode({values}, values->length()));
  return keys.ToArray();
}

Values ExactBytes(const ArrayPtr& values) {
  const TypePtr stored = RankedStorage(values->type());
  ARROW_ASSIGN_OR_RAISE(const auto viewed,
                        stored == values->type() ? values : values->View(stored));
  return KeyBytes(viewed);
}

Values OrdinalBytes(const ArrayPtr& values) {
  const int64_t negative_zero = arrow::is_floating(values->type_id()) ? OrdinalOf(-0.0) : 0;
  BytesBuilder bytes;
  for (const int64_t ordinal : Ordinals(*values)) {
    bytes.bytes().Push(std::byteswap((ordinal == negative_zero ? 0 : ordinal) ^ INT64_MIN));
    bytes.EndValue();
  }
  return bytes.Finish();
}

arrow::Result<AggregateKernel> RankedKernel(const TypePtr& value, const TypePtr& rank,
                                            bool greatest) {
  AggregateKernel kernel{.partial_type = arrow::binary(), .result_type = DecodedKeyType(value)};
  Converter to_bytes = OrdinalBytes;
  if (arrow::is_base_binary_like(rank->id()) || arrow::is_binary_view_like(rank->id())) {
    to_bytes = CastTo(arrow::binary());
  } else if (!HasOrdinals(*rank)) {
    ARROW_ASSIGN_OR_RAISE(to_bytes, InDuckDb("create_sort_key(v, 'ASC NULLS LAST')", rank));
    kernel.stores_duckdb_values = true;
  }
  kernel.prepare =
      [to_bytes](const arrow::ArrayVector& arguments) -> arrow::Result<arrow::ArrayVector> {
    ARROW_ASSIGN_OR_RAISE(const auto ranks, to_bytes(arguments.back()));
    ARROW_ASSIGN_OR_RAISE(const auto values, ExactBytes(arguments.front()));
    return arrow::ArrayVector{ranks, values};
  };
  kernel.make = [value, greatest] {
    return MakeRankedValue(value, greatest ? Kept::kGreatest : Kept::kLeast);
  };
  return kernel;
}

template <typename State>
AggregateKernel CountingKernel(Converter convert, int64_t (*count)(const State&)) {
  return Fixed<State>(std::move(convert), arrow::int64(), [count](const State& state, Result out) {
    out.Set(count(state));
    return Outcome::kValue;
  });
}

arrow::Status CheckArguments(Function function, const arrow::DataTypeVector& types) {
  const std::string_view name = FunctionName(function);
  const size_t wanted = function == Function::kArgMin || function == Function::kArgMax ? 2 : 1;
  if (types.size() != wanted && !(types.empty() && function == Function::kCount)) {
    return ConfigFault(fmt::format("{}() takes {} here, not {}", name,
                                   wanted == 1 ? "one argument" : "two arguments", types.size()));
  }
  if (types.empty()) return arrow::Status::OK();
  const Type::type id = types[0]->id();
  const bool logical = function == Function::kBoolAnd || function == Function::kBoolOr;
  const bool arithmetic =
      function == Function::kSum || function == Function::kAvg || function >= Function::kVarSamp;
  if ((logical && id != Type::BOOL) ||
      (arithmetic && !arrow::is_numeric(id) && !arrow::is_decimal(id) && id != Type::BOOL)) {
    return ConfigFault(fmt::format("{}() takes {} here, not {}. Cast the argument", name,
                                   logical ? "a boolean" : "a number", SqlTypeName(*types[0])));
  }
  return arrow::Status::OK();
}

}  // namespace

AggregateKernel SpellingKernel(const TypePtr& type, bool keeps_first) {
  return {
      .partial_type = arrow::binary(),
      .result_type = DecodedKeyType(type),
      .prepare = [](const arrow::ArrayVector& arguments) -> arrow::Result<arrow::ArrayVector> {
        ARROW_ASSIGN_OR_RAISE(const auto values, ExactBytes(arguments[0]));
        return arrow::ArrayVector{values, values};
      },
      .make = std::bind_front(MakeRankedValue, type, keeps_first ? Kept::kFirst : Kept::kLeast)};
}

std::string_view FunctionName(Function function) {
  static constexpr std::array<std::string_view, 15> kNames = {
      "count",    "count",       "approx_count_distinct",
      "sum",      "avg",         "min",
      "max",      "arg_min",     "arg_max",
      "bool_and", "bool_or",     "var_samp",
      "var_pop",  "stddev_samp", "stddev_pop"};
  return kNames[static_cast<size_t>(function)];
}

arrow::Result<AggregateKernel> KernelFor(Function function, const arrow::DataTypeVector& types) {
  using enum Function;
  EnsureKernels();
  ARROW_RETURN_NOT_OK(CheckArguments(function, types));
  switch (function) {
    case kCount:
      return CountingKernel<Count>(nullptr, [](const Count& state) { return state.count; });
    case kCountDistinct:
      return AggregateKernel{
          .partial_type = arrow::list(arrow::binary()),
          .result_type = arrow::int64(),
          .prepare = [](const arrow::ArrayVector& arguments) -> arrow::Result<arrow::ArrayVector> {
            ARROW_ASSIGN_OR_RAISE(const auto values, KeyBytes(arguments[0]));
            return arrow::ArrayVector{values};
          },
          .make = MakeDistinctCounter};
    case kApproxCountDistinct: {
      ARROW_ASSIGN_OR_RAISE(auto hash, InDuckDb("hash(v)", types[0]));
      AggregateKernel kernel = CountingKernel<HyperLogLog>(
          std::move(hash), [](const HyperLogLog& sketch) { return sketch.Estimate(); });
      kernel.stores_duckdb_values = true;
      return kernel;
    }
    case kSum:
    case kAvg:
      return SumKernel(function, *types[0]);
    case kMin:
    case kMax:
    case kBoolAnd:
    case kBoolOr: {
      const bool greatest = function == kMax || function == kBoolOr;
      if (HasOrdinals(*types[0])) return OrdinalKernel(types[0], greatest);
      return RankedKernel(types[0], types[0], greatest);
    }
    case kArgMin:
    case kArgMax:
      return RankedKernel(types[0], types[1], function == kArgMax);
    case kVarSamp:
    case kVarPop:
    case kStddevSamp:
    case kStddevPop:
      return VarianceKernel(function);
  }
  return ConfigFault("there is no such aggregate function");
}

}  // namespace tailrace
