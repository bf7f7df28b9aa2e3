#include "codec/avro_plan.h"

#include <algorithm>
#include <map>
#include <utility>

#include <arrow/type.h>
#include <fmt/format.h>

#include "base/text.h"
#include "record/types.h"

namespace tailrace::avro {
namespace {

using StepResult = arrow::Result<const Step*>;

/// Makes a million the most items without bytes that one record may have.
constexpr int64_t kWeightlessItemBytes = 64;
/// Bound the work on two schemas whose recursion is out of step.
constexpr size_t kMaxSteps = 200'000;
constexpr int kMaxNesting = 512;

/// From worst to best.
enum class Match : uint8_t { kNone, kPromoted, kShortName, kSame };

std::string_view Unqualified(std::string_view name) { return name.substr(name.rfind('.') + 1); }

bool Promotes(Kind from, Kind to) {
  if (from >= Kind::kInt && from < to && to <= Kind::kDouble) return true;
  return (from == Kind::kString && to == Kind::kBytes) ||
         (from == Kind::kBytes && to == Kind::kString);
}

/// Neither is a union. What they hold is not compared.
Match MatchOf(const Type& writer, const Type& reader) {
  // Milliseconds must not be taken for microseconds, nor one scale for another.
  if (!writer.logical.empty() && !reader.logical.empty() &&
      (writer.logical != reader.logical || writer.precision != reader.precision ||
       writer.scale != reader.scale)) {
    return Match::kNone;
  }
  // A decimal's bytes are not text, and other bytes have no scale.
  if (reader.is_decimal() ? !writer.is_decimal()
                          : writer.is_decimal() && reader.kind == Kind::kString) {
    return Match::kNone;
  }
  if (writer.kind != reader.kind) {
    return Promotes(writer.kind, reader.kind) ? Match::kPromoted : Match::kNone;
  }
  if (writer.size != reader.size) return Match::kNone;
  if (writer.name == reader.name) return Match::kSame;
  const auto is_its_name = [&](std::string_view name) {
    return Unqualified(name) == Unqualified(writer.name);
  };
  return is_its_name(reader.name) || std::ranges::any_of(reader.aliases, is_its_name)
             ? Match::kShortName
             : Match::kNone;
}

Op ScalarOp(const Type& writer, const Type& reader) {
  if (reader.is_decimal()) return Op::kDecimal;
  if (reader.logical.starts_with("time-")) return Op::kTimeOfDay;
  if (reader.kind == Kind::kString) return Op::kString;
  if (reader.kind == Kind::kBytes) return Op::kBytes;
  if (reader.kind == Kind::kFixed) return Op::kFixed;
  if (reader.kind != writer.kind) return Op::kPromote;
  constexpr Op kOps[] = {Op::kNull, Op::kBoolean, Op::kInt, Op::kLong, Op::kFloat, Op::kDouble};
  return kOps[static_cast<int>(reader.kind)];
}

/// The column that steps write to. Without a type, they write JSON text.
struct Target {
  const arrow::DataType* type;
  std::string path;
  int nesting = 0;

  Target Child(int index, std::string child_path) const {
    return {type != nullptr ? type->field(index)->type().get() : nullptr, std::move(child_path),
            nesting + 1};
  }
  Target Child(int index) const { return Child(index, path); }
};

class Resolver {
 public:
  explicit Resolver(Plan& plan) : plan_(plan) {}

  StepResult Root() {
    const Type& writer = *plan_.writer->root;
    const Type& reader = *plan_.reader->root;
    const auto columns = arrow::struct_(plan_.reader->columns);
    const Target target{columns.get(), ""};
    if (plan_.reader->is_record()) return Compile(writer, reader, target);
    ARROW_ASSIGN_OR_RAISE(const Step* value, Compile(writer, reader, target.Child(0, "value")));
    return Add({.op = Op::kRecord, .members = {{value, 0, "value"}}, .weight = value->weight});
  }

 private:
  Step* Add(Step step) { return &plan_.steps.emplace_back(std::move(step)); }

  std::string_view Keep(const std::string& text) {
    return {plan_.texts.emplace_back(text + std::string(ByteBuffer::kSlackBytes, '\0')).data(),
            text.size()};
  }

  static arrow::Status Mismatch(const Type& writer, const Type& reader, const Target& target) {
    const bool renamed = writer.is_named() && writer.kind == reader.kind &&
                         Unqualified(writer.name) != Unqualified(reader.name);
    return arrow::Status::Invalid(fmt::format(
        "{} was written as {}, which cannot be read as {}. {} the reading schema",
        target.path.empty() ? "the value" : Quoted(target.path), writer.Describe(),
        reader.Describe(), renamed ? "Add the writer's name to \"aliases\" in" : "Change"));
  }

  StepResult Compile(const Type& writer, const Type& reader, const Target& target) {
    if (plan_.steps.size() > kMaxSteps || target.nesting > kMaxNesting) {
      return arrow::Status::Invalid("the two schemas are too intricate to match up");
    }
    if (writer.kind == Kind::kUnion) return WriterUnion(writer, reader, target);
    if (reader.kind == Kind::kUnion) return ReaderUnion(writer, reader, target);
    if (MatchOf(writer, reader) == Match::kNone) return Mismatch(writer, reader, target);
    switch (reader.kind) {
      case Kind::kRecord:
        if (target.type == nullptr) return RecordAsText(writer, reader, target);
        if (IsJson(*target.type)) {
          ARROW_ASSIGN_OR_RAISE(const Step* text, Compile(writer, reader, {nullptr, target.path}));
          return Add({.op = Op::kJson, .inner = text});
        }
        return Record(*Add({.op = Op::kRecord, .writer = &writer, .reader = &reader}), target);
      case Kind::kArray:
      case Kind::kMap:
        return Items(writer, reader, target);
      case Kind::kEnum:
        return Enum(writer, reader);
      default:
        return Add({.op = ScalarOp(writer, reader), .writer = &writer, .reader = &reader});
    }
  }

  /// A branch that cannot be read fails only the records that use it.
  StepResult WriterUnion(const Type& writer, const Type& reader, const Target& target) {
    Step step{.op = Op::kUnion};
    for (const Type* branch : writer.members) {
      const StepResult read = Compile(*branch, reader, target);
      step.branches.push_back(
          read.ok() ? *read : Add({.op = Op::kFail, .text = Keep(read.status().message())}));
      step.weight = std::max(step.weight, step.branches.back()->weight);
    }
    const auto null = writer.FindBranch("null");
    if (null && writer.members.size() == 2 && step.branches[*null]->op == Op::kNull) {
      step.op = Op::kOptional;
      step.index = 2 * (1 - *null);
      step.inner = step.branches[1 - *null];
    }
    return Add(std::move(step));
  }

  StepResult ReaderUnion(const Type& writer, const Type& reader, const Target& target) {
    const auto match = [&](const Type* branch) { return MatchOf(writer, *branch); };
    const auto best = std::ranges::max_element(reader.members, {}, match);
    if (match(*best) == Match::kNone) return Mismatch(writer, reader, target);
    if (writer.kind == Kind::kNull || (target.type != nullptr && !reader.is_wide_union())) {
      return Compile(writer, **best, target);
    }
    int column = best - reader.members.begin();
    if (reader.FindBranch("null").value_or(column) < column) --column;
    ARROW_ASSIGN_OR_RAISE(const Step* value, Compile(writer, **best, target.Child(column)));
    return Add({.op = Op::kBranch,
                .index = column,
                .inner = value,
                .reader = *best,
                .weight = value->weight});
  }

  StepResult Items(const Type& writer, const Type& reader, const Target& target) {
    const bool is_map = reader.kind == Kind::kMap;
    ARROW_ASSIGN_OR_RAISE(const Step* item,
                          Compile(*writer.members[0], *reader.members[0],
                                  is_map ? target.Child(0).Child(1) : target.Child(0)));
    int64_t weight = item->weight + (writer.members[0]->weightless ? kWeightlessItemBytes : 1);
    if (target.type != nullptr) weight += ColumnWriter(target.type->field(0)->type()).row_bytes();
    return Add({.op = is_map ? Op::kMap : Op::kArray,
                .inner = item,
                .writer = &writer,
                .item_weight = weight});
  }

  const Step* Enum(const Type& writer, const Type& reader) {
    const Step*& known = shared_[{&writer, &reader}];
    if (known != nullptr) return known;
    std::map<std::string_view, std::string_view> symbols;
    Step step{.op = Op::kEnum};
    for (const std::string& symbol : reader.symbols) {
      symbols[symbol] = Keep(symbol);
      step.weight = std::max(step.weight, std::ssize(symbol));
    }
    std::string_view fallback;
    if (reader.default_symbol) fallback = symbols[reader.symbols[*reader.default_symbol]];
    for (const std::string& symbol : writer.symbols) {
      const auto found = symbols.find(symbol);
      step.symbols.push_back(found != symbols.end() ? found->second : fallback);
    }
    return known = Add(std::move(step));
  }

  /// Steps that write text do not depend on their place, so they may form a cycle.
  StepResult RecordAsText(const Type& writer, const Type& reader, const Target& target) {
    const Step*& known = shared_[{&writer, &reader}];
    if (known != nullptr) return known;
    Step& step = *Add({.op = Op::kRecord, .writer = &writer, .reader = &reader});
    known = &step;
    StepResult read = Record(step, target);
    if (!read.ok()) step = {.op = Op::kFail, .text = Keep(read.status().message())};
    return read;
  }

  /// The reader's field for each of the writer's, or -1. Names come before aliases.
  static std::vector<int> MatchFields(const Type& writer, const Type& reader) {
    std::map<std::string_view, int> unmatched;
    for (const Field& field : writer.fields) unmatched.emplace(field.name, unmatched.size());
    std::vector<int> columns(writer.fields.size(), -1);
    const auto take = [&](const std::string& name, int column) {
      const auto found = unmatched.extract(name);
      if (found) columns[found.mapped()] = column;
      return !found.empty();
    };
    std::vector<int> renamed;
    for (int column = 0; column < std::ssize(reader.fields); ++column) {
      if (!take(reader.fields[column].name, column)) renamed.push_back(column);
    }
    for (const int column : renamed) {
      for (const std::string& alias : reader.fields[column].aliases) {
        if (take(alias, column)) break;
      }
    }
    return columns;
  }

  StepResult Record(Step& step, const Target& target) {
    const std::vector<int> columns = MatchFields(*step.writer, *step.reader);
    std::vector<bool> written(step.reader->fields.size());
    for (size_t index = 0; index < columns.size(); ++index) {
      const Field& from = step.writer->fields[index];
      const int column = columns[index];
      if (column < 0) {
        step.members.emplace_back(Add({.op = Op::kSkip, .writer = from.type}), column,
                                  PathTo(target.path, from.name));
        continue;
      }
      written[column] = true;
      const Field& to = step.reader->fields[column];
      const Target child = target.Child(column, PathTo(target.path, to.name));
      ARROW_ASSIGN_OR_RAISE(const Step* value, Compile(*from.type, *to.type, child));
      step.members.emplace_back(value, column, child.path);
    }
    for (int column = 0; column < std::ssize(written); ++column) {
      if (written[column]) continue;
      const Field& to = step.reader->fields[column];
      const Target child = target.Child(column, PathTo(target.path, to.name));
      ARROW_ASSIGN_OR_RAISE(const Step* value, Default(to, child));
      step.members.emplace_back(value, column, child.path);
    }
    if (target.type == nullptr) return &step;  // Text is charged for as it is written.
    for (const Member& member : step.members) step.weight += member.step->weight;
    return &step;
  }

  StepResult Default(const Field& field, const Target& target) {
    if (!field.default_value) {
      return arrow::Status::Invalid(
          fmt::format("the writer's schema has no field {}, and the reading schema has no valid "
                      "default for it. Give it one",
                      Quoted(target.path)));
    }
    ARROW_ASSIGN_OR_RAISE(const Step* value, Compile(*field.type, *field.type, target));
    return Add({.op = Op::kDefault,
                .inner = value,
                .weight = value->weight + std::ssize(*field.default_value),
                .text = Keep(*field.default_value)});
  }

  Plan& plan_;
  std::map<std::pair<const Type*, const Type*>, const Step*> shared_;
};

}  // namespace

arrow::Status Resolve(Plan& plan) { return Resolver(plan).Root().Value(&plan.root); }

}  // namespace tailrace::avro
