#include <algorithm>
#include <array>

#include <arrow/util/basic_decimal.h>

#include "codec/avro_output.h"
#include "codec/avro_plan.h"
#include "codec/avro_scanner.h"

namespace tailrace::avro {
namespace {

/// Records are read this many abreast, one field at a time. That takes the choice of what to do out
/// of the inner loop, and lets the processor overlap values whose places do not depend on each
/// other. A block with a bad record is undone, and read again one record at a time.
constexpr size_t kBlockRecords = 128;

/// A record in a block.
struct Lane {
  Position at;
  Position end;
};
/// The lanes that have a value for some field, in ascending order.
using Selection = std::span<const uint8_t>;

/// Calls `call` with the step's operation as a constant if it is a common scalar, else `other`.
template <typename Call, typename Other>
[[gnu::always_inline]] inline auto Dispatch(Op op, Call call, Other other) {
  switch (op) {
    case Op::kBoolean:
      return call.template operator()<Op::kBoolean>();
    case Op::kInt:
      return call.template operator()<Op::kInt>();
    case Op::kLong:
      return call.template operator()<Op::kLong>();
    case Op::kFloat:
      return call.template operator()<Op::kFloat>();
    case Op::kDouble:
      return call.template operator()<Op::kDouble>();
    case Op::kString:
      return call.template operator()<Op::kString>();
    case Op::kBytes:
      return call.template operator()<Op::kBytes>();
    case Op::kEnum:
      return call.template operator()<Op::kEnum>();
    default:
      return other();
  }
}

/// One call's work.
class Run {
 public:
  Run(const Step& root, ColumnWriter& columns) : root_(root), columns_(columns) {}

  /// `first` is the index of the first body, for faults.
  void ReadBlock(std::span<const std::string_view> bodies, int64_t first, Faults& faults) {
    if (ReadAbreast(bodies)) return Keep(std::ssize(bodies));
    columns_.Clear(row_, row_ + std::ssize(bodies));
    for (const std::string_view body : bodies) {
      if (spent_ > kMaxDecodedBytes) return;
      if (ReadAlone(body)) {
        Keep(1);
      } else {
        columns_.Clear(row_, row_ + 1);
        faults.Add(first, scanner_.reason(), Detail());
      }
      ++first;
    }
  }

  /// The memory taken that does not follow from the bodies' size.
  int64_t spent() const { return spent_; }

 private:
  void Keep(int64_t rows) {
    row_ += rows;
    spent_ += scanner_.spent() + rows * root_.weight;
  }

  const std::string& Detail() {
    if (const std::pair fault(place_, scanner_.problem().data()); fault != described_) {
      described_ = fault;
      // A step that cannot be taken has its place in its text.
      const bool placed = place_ != nullptr && !scanner_.problem().starts_with('"');
      detail_ = placed ? Quoted(*place_) + ": " : "";
      detail_ += scanner_.problem();
    }
    return detail_;
  }

  bool ReadAlone(std::string_view body) {
    static_assert(kAvroMaxBytes == 32 << 20);
    scanner_.Start();
    place_ = nullptr;
    const Position end = Scanner::End(body);
    Position at = std::ssize(body) > kAvroMaxBytes
                      ? scanner_.Fail(Reason::kTooLarge, "the Avro value is longer than 32 MiB")
                      : Compound(root_, columns_, row_, Scanner::Begin(body), end);
    if (at != nullptr && at != end) {
      at = scanner_.Fail(Reason::kMalformed,
                         "bytes follow the Avro value. Was it written with this schema?");
    }
    return at != nullptr;
  }

  bool ReadAbreast(std::span<const std::string_view> bodies) {
    std::array<uint8_t, kBlockRecords> all;
    for (size_t lane = 0; lane < bodies.size(); ++lane) {
      if (std::ssize(bodies[lane]) > kAvroMaxBytes) return false;
      lanes_[lane] = {Scanner::Begin(bodies[lane]), Scanner::End(bodies[lane])};
      all[lane] = static_cast<uint8_t>(lane);
    }
    scanner_.Start();
    return Abreast(root_, columns_, {all.data(), bodies.size()}) &&
           std::ranges::all_of(std::span(lanes_).first(bodies.size()),
                               [](const Lane& lane) { return lane.at == lane.end; });
  }

  template <typename Read>
  [[gnu::always_inline]] bool ForLanes(Selection selected, Read read) {
    const int64_t first_row = row_;
    for (const uint8_t index : selected) {
      Lane& lane = lanes_[index];
      const Position next = read(first_row + index, lane.at, lane.end);
      if (next == nullptr) return false;
      lane.at = next;
    }
    return true;
  }

  bool Abreast(const Step& step, ColumnWriter& column, Selection selected) {
    if (step.op == Op::kRecord) {
      for (const uint8_t index : selected) column.SetValid(row_ + index);
      return std::ranges::all_of(step.members, [&](const Member& member) {
        return Abreast(*member.step, ColumnOf(member, column), selected);
      });
    }
    if (step.op == Op::kOptional) return OptionalAbreast(step, column, selected);
    return Dispatch(
        step.op,
        [&]<Op op> [[gnu::flatten]] () {
          return ForLanes(selected, [&](int64_t row, Position at, Position end) {
            return Scalar<op>(step, column, row, at, end);
          });
        },
        [&] {
          return ForLanes(selected, [&](int64_t row, Position at, Position end) {
            return Compound(step, column, row, at, end);
          });
        });
  }

  /// Sorts nulls from values without a branch.
  bool OptionalAbreast(const Step& step, ColumnWriter& column, Selection selected) {
    std::array<uint8_t, kBlockRecords> present;
    size_t count = 0;
    unsigned odd = 0;
    const int value_byte = step.index;
    for (const uint8_t index : selected) {
      Lane& lane = lanes_[index];
      const uint8_t byte = *lane.at;
      odd |= (byte & ~2U) | static_cast<unsigned>(lane.at++ == lane.end);
      present[count] = index;
      count += static_cast<size_t>(byte == value_byte);
    }
    return odd == 0 && (count == 0 || Abreast(*step.inner, column, {present.data(), count}));
  }

  static ColumnWriter& ColumnOf(const Member& member, ColumnWriter& record) {
    return member.column < 0 ? record : record.child(member.column);
  }

  template <Op op>
  [[gnu::always_inline]] Position Scalar(const Step& step, ColumnWriter& column, int64_t row,
                                         Position at, Position end) {
    // What is set from a bad value is undone with its record.
    if constexpr (op == Op::kBoolean) {
      bool value = false;
      at = scanner_.Boolean(at, end, value);
      column.SetBoolean(row, value);
    } else if constexpr (op == Op::kInt) {
      int64_t value = 0;
      at = scanner_.Int(at, end, value);
      column.Set(row, static_cast<int32_t>(value));
    } else if constexpr (op == Op::kLong) {
      int64_t value = 0;
      at = scanner_.Long(at, end, value);
      column.Set(row, value);
    } else if constexpr (op == Op::kFloat || op == Op::kDouble) {
      std::conditional_t<op == Op::kFloat, uint32_t, uint64_t> bits = 0;
      at = scanner_.Fraction(at, end, bits);
      column.Set(row, bits);
    } else {
      std::string_view value;
      at = op == Op::kString  ? scanner_.Text(at, end, value)
           : op == Op::kBytes ? scanner_.Bytes(at, end, value)
                              : scanner_.Symbol(step, at, end, value);
      if (at != nullptr) column.SetPaddedBytes(row, value);
    }
    return at;
  }

  [[gnu::always_inline]] Position Value(const Step& step, ColumnWriter& column, int64_t row,
                                        Position at, Position end) {
    return Dispatch(
        step.op,
        [&]<Op op>()
            __attribute__((always_inline)) { return Scalar<op>(step, column, row, at, end); },
        [&]() __attribute__((always_inline)) { return Compound(step, column, row, at, end); });
  }

  /// The same, where speed matters less than size.
  [[gnu::noinline]] Position AnyValue(const Step& step, ColumnWriter& column, int64_t row,
                                      Position at, Position end) {
    return Value(step, column, row, at, end);
  }

  /// Whatever `Dispatch` leaves.
  [[gnu::noinline]] Position Compound(const Step& step, ColumnWriter& column, int64_t row,
                                      Position at, Position end) {
    switch (step.op) {
      case Op::kNull:
        return at;
      case Op::kRecord:
        return Record(step, column, row, at, end);
      case Op::kArray:
        return Array(step, column, row, at, end);
      case Op::kMap:
        return Map(step, column, row, at, end);
      case Op::kOptional:
      case Op::kUnion:
        return Union(step, column, row, at, end);
      case Op::kBranch:
        column.SetValid(row);
        return AnyValue(*step.inner, column.child(step.index), row, at, end);
      case Op::kSkip:
        return scanner_.Skip(*step.writer, at, end, 0);
      default:
        return Rare(step, column, row, at, end);
    }
  }

  [[gnu::noinline, gnu::flatten]] Position Record(const Step& step, ColumnWriter& column,
                                                  int64_t row, Position at, Position end) {
    column.SetValid(row);
    for (const Member& member : step.members) {
      at = Value(*member.step, ColumnOf(member, column), row, at, end);
      if (at == nullptr) [[unlikely]] {
        if (place_ == nullptr) place_ = &member.path;
        break;
      }
    }
    return at;
  }

  [[gnu::noinline, gnu::flatten]] Position Array(const Step& step, ColumnWriter& column,
                                                 int64_t row, Position at, Position end) {
    column.OpenList(row);
    ColumnWriter& items = column.child(0);
    return scanner_.Items(*step.writer, step.item_weight, at, end, [&](Position item) {
      return Value(*step.inner, items, column.AddItem(), item, end);
    });
  }

  [[gnu::noinline, gnu::flatten]] Position Map(const Step& step, ColumnWriter& column, int64_t row,
                                               Position at, Position end) {
    column.OpenList(row);
    ColumnWriter& entries = column.child(0);
    return scanner_.Entries(step, at, end, [&](std::string_view key, Position value) {
      const int64_t entry = column.AddItem();
      entries.SetValid(entry);
      entries.child(0).SetPaddedBytes(entry, key);
      return Value(*step.inner, entries.child(1), entry, value, end);
    });
  }

  [[gnu::noinline]] Position Union(const Step& step, ColumnWriter& column, int64_t row, Position at,
                                   Position end) {
    int64_t index = 0;
    at = scanner_.Choice(step.branches.size(), at, end, index);
    if (at == nullptr || step.branches[index]->op == Op::kNull) return at;
    return AnyValue(*step.branches[index], column, row, at, end);
  }

  [[gnu::noinline]] Position Rare(const Step& step, ColumnWriter& column, int64_t row, Position at,
                                  Position end) {
    std::string_view bytes;
    switch (step.op) {
      case Op::kPromote:
        return Promote(step, column, row, at, end);
      case Op::kTimeOfDay:
        return TimeOfDay(step, column, row, at, end);
      case Op::kDecimal:
        at = scanner_.BytesOf(*step.writer, at, end, bytes);
        if (at == nullptr) return nullptr;
        if (step.reader->precision <= arrow::BasicDecimal128::kMaxPrecision
                ? SetDecimal<arrow::BasicDecimal128>(bytes, step.reader->precision, column, row)
                : SetDecimal<arrow::BasicDecimal256>(bytes, step.reader->precision, column, row)) {
          return at;
        }
        return scanner_.Fail(Reason::kMismatch, "a decimal has more digits than its schema allows");
      case Op::kFixed:
        at = scanner_.BytesOf(*step.writer, at, end, bytes);
        if (at != nullptr) column.SetStored(row, bytes);
        return at;
      case Op::kDefault:
        return AnyValue(*step.inner, column, row, Scanner::Begin(step.text),
                        Scanner::End(step.text))
                   ? at
                   : nullptr;
      case Op::kJson:
        text_.Resize(0);
        at = scanner_.Json(*step.inner, at, end, 0, text_);
        if (at != nullptr)
          column.SetBytes(row, {text_.as<char>(), text_.as<char>() + text_.size()});
        return at;
      default:
        return scanner_.Fail(Reason::kMismatch, step.text);
    }
  }

  Position Promote(const Step& step, ColumnWriter& column, int64_t row, Position at, Position end) {
    const auto set = [&](auto value) {
      at = scanner_.Promoted(step.writer->kind, at, end, value);
      column.Set(row, value);
      return at;
    };
    if (step.reader->kind != Kind::kLong) {
      return step.reader->kind == Kind::kFloat ? set(0.0F) : set(0.0);
    }
    int64_t value = 0;
    at = scanner_.Int(at, end, value);
    column.Set(row, value);
    return at;
  }

  Position TimeOfDay(const Step& step, ColumnWriter& column, int64_t row, Position at,
                     Position end) {
    const bool millis = step.reader->kind == Kind::kInt;
    int64_t ticks = 0;
    at = scanner_.Integer(step.writer->kind, at, end, ticks);
    millis ? column.Set(row, static_cast<int32_t>(ticks)) : column.Set(row, ticks);
    if (at == nullptr || step.reader->IsTimeOfDay(ticks)) return at;
    return scanner_.Fail(Reason::kMismatch, "a time lies outside the day");
  }

  template <typename Decimal>
  static bool SetDecimal(std::string_view bytes, int precision, ColumnWriter& column, int64_t row) {
    std::array<uint8_t, Decimal::kByteWidth> little;
    bytes = ShortestInteger(bytes);
    if (bytes.size() > little.size()) return false;
    const bool negative = !bytes.empty() && static_cast<int8_t>(bytes[0]) < 0;
    little.fill(negative ? 0xff : 0);
    std::ranges::reverse_copy(bytes, little.begin());
    column.Set(row, little);
    // The least integer is its own negation, which `FitsInPrecision` would take for small.
    Decimal size(little.data());
    return !size.Abs().IsNegative() && size.FitsInPrecision(precision);
  }

  Scanner scanner_;
  const Step& root_;
  ColumnWriter& columns_;
  int64_t row_ = 0;
  int64_t spent_ = 0;
  std::array<Lane, kBlockRecords> lanes_{};
  ByteBuffer text_;
  /// The innermost field in which reading failed.
  const std::string* place_ = nullptr;
  /// A whole topic may have one fault, so the last detail is kept with what it was made from.
  std::pair<const std::string*, const char*> described_;
  std::string detail_;
};

class Reader final : public BodyReader {
 public:
  arrow::Status Init(SchemaPtr writer, SchemaPtr reader) {
    plan_.writer = std::move(writer);
    plan_.reader = std::move(reader);
    return Resolve(plan_);
  }

  arrow::Status Read(std::span<const std::string_view> bodies, ColumnWriter& columns,
                     Faults& faults) const override {
    if (plan_.writer->root->kind != Kind::kBytes) return ReadValues(bodies, columns, faults);
    // Kafka's serialisers leave out the length when the whole value is bytes.
    ByteBuffer bytes;
    std::vector<int64_t> starts;
    for (const std::string_view body : bodies) {
      starts.push_back(bytes.size());
      PutBytes(body, bytes);
    }
    starts.push_back(bytes.size());
    std::vector<std::string_view> values(bodies.size());
    for (size_t index = 0; index < values.size(); ++index) {
      values[index] = {bytes.as<char>() + starts[index], bytes.as<char>() + starts[index + 1]};
    }
    return ReadValues(values, columns, faults);
  }

 private:
  arrow::Status ReadValues(std::span<const std::string_view> bodies, ColumnWriter& columns,
                           Faults& faults) const {
    Run run(*plan_.root, columns);
    for (size_t first = 0; first < bodies.size(); first += kBlockRecords) {
      if (first == kBlockRecords) Extrapolate(bodies, run.spent(), columns);
      run.ReadBlock(bodies.subspan(first, std::min(kBlockRecords, bodies.size() - first)),
                    static_cast<int64_t>(first), faults);
      if (run.spent() > kMaxDecodedBytes && bodies.size() > 1) {
        return arrow::Status::CapacityError("the records' lists are too large for one batch");
      }
    }
    return arrow::Status::OK();
  }

  /// The first block tells how much room the others need.
  static void Extrapolate(std::span<const std::string_view> bodies, int64_t spent,
                          ColumnWriter& columns) {
    const auto bytes = [](std::span<const std::string_view> some) {
      size_t total = some.size();
      for (const std::string_view body : some) total += body.size();
      return static_cast<double>(total);
    };
    const double factor = 1.1 * bytes(bodies) / bytes(bodies.first(kBlockRecords));
    if (factor * static_cast<double>(spent) < kMaxDecodedBytes) columns.Extrapolate(factor);
  }

  Plan plan_;
};

}  // namespace

arrow::Result<std::shared_ptr<const BodyReader>> MakeReader(SchemaPtr writer, SchemaPtr reader) {
  auto made = std::make_shared<Reader>();
  ARROW_RETURN_NOT_OK(made->Init(std::move(writer), std::move(reader)));
  return made;
}

}  // namespace tailrace::avro
