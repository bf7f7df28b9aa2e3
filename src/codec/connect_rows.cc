#include "codec/connect_rows.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include <arrow/array.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/json_scalars.h"
#include "codec/scalar_text.h"
#include "record/types.h"

namespace tailrace {
namespace {

using DataPtr = std::shared_ptr<arrow::ArrayData>;
using FieldPtr = std::shared_ptr<arrow::Field>;
using Rows = ColumnFit::Rows;

constexpr int64_t kDayNanos = 86'400'000'000'000;
constexpr int64_t kMicroNanos = 1000;

/// The very same field if nothing in it is converted.
FieldPtr Converted(const FieldPtr& field) {
  const arrow::DataType& type = *field->type();
  if (type.id() == arrow::Type::LIST) {
    const FieldPtr item = Converted(type.field(0));
    return item == type.field(0) ? field : field->WithType(arrow::list(item));
  }
  const std::string name = TagOf(*field, kConnectNameTag);
  const auto as = [&](std::shared_ptr<arrow::DataType> converted) {
    return arrow::field(field->name(), std::move(converted), field->nullable());
  };
  if (name == kZonedTimestampName && type.id() == arrow::Type::STRING) {
    return as(arrow::timestamp(arrow::TimeUnit::MICRO, "UTC"));
  }
  if (name == kNanoTimeName && type.id() == arrow::Type::INT64) {
    return as(arrow::time64(arrow::TimeUnit::MICRO));
  }
  const bool is_decimal = name == kVariableDecimalName && type.num_fields() == 2 &&
                          type.field(0)->type()->id() == arrow::Type::INT32 &&
                          type.field(1)->type()->id() == arrow::Type::BINARY;
  return is_decimal ? as(arrow::utf8()) : field;
}

/// `values` have no offset. Adds the index of each that cannot be converted to `unfit`.
DataPtr ConvertValues(const DataPtr& values, const std::shared_ptr<arrow::DataType>& type,
                      std::vector<int32_t>& unfit) {
  if (type->id() == arrow::Type::LIST) {
    std::vector<int32_t> items;
    DataPtr lists = values->Copy();
    lists->type = type;
    lists->child_data[0] = ConvertValues(values->child_data[0], type->field(0)->type(), items);
    const std::span ends(values->GetValues<int32_t>(1) + 1, values->length);
    for (const int32_t item : items) {
      unfit.push_back(static_cast<int32_t>(std::ranges::upper_bound(ends, item) - ends.begin()));
    }
    return lists;
  }
  ColumnWriter out(type);
  out.Reserve(values->length);
  const auto each = [&](const auto& convert) {
    for (int32_t row = 0; row < values->length; ++row) {
      if (values->IsValid(row) && !convert(row)) unfit.push_back(row);
    }
  };
  if (type->id() == arrow::Type::TIMESTAMP) {
    ScalarStore store(*type, out, {});
    const arrow::StringArray texts(values);
    each([&](int32_t row) { return store.Text(row, texts.GetView(row)) == Misfit::kNone; });
  } else if (type->id() == arrow::Type::TIME64) {
    each([&](int32_t row) {
      const int64_t nanos = values->GetValues<int64_t>(1)[row];
      out.Set(row, nanos / kMicroNanos);
      return nanos >= 0 && nanos < kDayNanos && nanos % kMicroNanos == 0;
    });
  } else {
    const arrow::Int32Array scales(values->child_data[0]);
    const arrow::BinaryArray digits(values->child_data[1]);
    std::array<char, 2 * kScalarTextBytes> text{};
    each([&](int32_t row) {
      const char* end = WriteBigEndianDecimal(digits.GetView(row), scales.Value(row), text.data());
      if (end) out.SetBytes(row, {text.data(), end});
      return end != nullptr;
    });
  }
  return out.Finish(values->length);
}

/// The members of an event's `source` that give its place in the log.
class Sources {
 public:
  explicit Sources(const DataPtr& sources) {
    for (int index = 0; sources && index < sources->type->num_fields(); ++index) {
      const std::string& name = sources->type->field(index)->name();
      if (!debezium::SequenceFinder::Reads(name)) continue;
      members_.emplace_back(name, arrow::MakeArray(sources->child_data[index]));
    }
  }

  Changes::Change ChangeOf(Changes::Op op, int64_t row) const {
    debezium::SequenceFinder finder;
    std::array<char, kScalarTextBytes> digits{};
    for (const auto& [name, values] : members_) {
      std::optional<std::string_view> text;
      if (values->type_id() == arrow::Type::STRING) {
        text = static_cast<const arrow::StringArray&>(*values)[row];
      } else if (values->type_id() == arrow::Type::INT64 && values->IsValid(row)) {
        const int64_t number = values->data()->GetValues<int64_t>(1)[row];
        text = {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
      }
      finder.Add(name, text);
    }
    return finder.ChangeOf(op);
  }

 private:
  std::vector<std::pair<std::string, std::shared_ptr<arrow::Array>>> members_;
};

}  // namespace

arrow::Result<ConnectRows> ConnectRows::Make(arrow::FieldVector written, bool are_events) {
  ConnectRows rows;
  rows.inner_ = rows.written_ = std::move(written);
  if (are_events) {
    const auto find = [&](std::string_view name, arrow::Type::type id) {
      const auto field = std::ranges::find(rows.written_, name, &arrow::Field::name);
      const bool found = field != rows.written_.end() && (*field)->type()->id() == id;
      return found ? static_cast<int>(field - rows.written_.begin()) : -1;
    };
    rows.after_ = find("after", arrow::Type::STRUCT);
    rows.op_ = find("op", arrow::Type::STRING);
    rows.source_ = find("source", arrow::Type::STRUCT);
    if (rows.after_ < 0 || rows.op_ < 0) return arrow::Status::Invalid(debezium::kNoEvent);
    rows.inner_ = rows.written_[rows.after_]->type()->fields();
  }
  for (const FieldPtr& field : rows.inner_) rows.fields_.push_back(Converted(field));
  return rows;
}

std::vector<int32_t> ConnectRows::ReadEvents(const Rows& events, Faults& faults,
                                             Changes* changes) const {
  const arrow::StringArray ops(events.columns[op_]);
  const Sources sources(source_ < 0 ? nullptr : events.columns[source_]);
  std::vector<int32_t> setting;
  for (int32_t row = 0; row < std::ssize(events.records); ++row) {
    const auto op = debezium::OpNamed(ops.GetView(row));
    if (!op) {
      faults.Add(events.records[row], Reason::kMalformed, debezium::kNoEvent);
    } else if (Changes::SetsRow(*op) && events.columns[after_]->IsNull(row)) {
      faults.Add(events.records[row], Reason::kMissingValue, debezium::kNoRow);
    } else {
      if (changes) changes->of_record[events.records[row]] = sources.ChangeOf(*op, row);
      if (Changes::SetsRow(*op)) setting.push_back(row);
    }
  }
  return setting;
}

arrow::Result<Rows> ConnectRows::Apply(Rows rows, Faults& faults, Changes* changes) const {
  std::vector<int32_t> good(rows.records.size());
  std::ranges::iota(good, 0);
  if (after_ >= 0) {
    good = ReadEvents(rows, faults, changes);
    rows.columns = arrow::ArrayDataVector(rows.columns[after_]->child_data);
  }
  std::vector<bool> is_bad(rows.records.size());
  for (size_t column = 0; column < fields_.size(); ++column) {
    if (fields_[column] == inner_[column]) continue;
    std::vector<int32_t> unfit;
    rows.columns[column] = ConvertValues(rows.columns[column], fields_[column]->type(), unfit);
    const std::string detail =
        fmt::format("field {} has a value that does not fit {}. Correct it at the source",
                    Quoted(fields_[column]->name()), SqlTypeName(*fields_[column]->type()));
    for (const int32_t row : unfit) {
      if (!std::ranges::binary_search(good, row)) continue;
      faults.Add(rows.records[row], Reason::kMismatch, detail);
      is_bad[row] = true;
    }
  }
  std::erase_if(good, [&](int32_t row) { return is_bad[row]; });
  if (good.size() == rows.records.size()) return rows;
  return Pick(std::move(rows), good);
}

}  // namespace tailrace
