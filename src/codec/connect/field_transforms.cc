// The transforms that add, move and remove fields.

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "base/text.h"
#include "codec/connect/json_cells.h"
#include "codec/connect/transforms.h"

namespace tailrace::connect {
namespace {

using Kind = Cell::Kind;
using Type = Cell::Type;

class ReplaceField final : public Transformation {
 public:
  ReplaceField(const Settings& settings, Part part) : Transformation(part) {
    for (const char* key : {"exclude", "blacklist"}) excluded_.insert_range(settings.List(key));
    for (const char* key : {"include", "whitelist"}) included_.insert_range(settings.List(key));
    for (const std::string& rename : settings.List("renames")) {
      const std::vector<std::string> names = SplitList(rename, ':');
      if (names.size() != 2) {
        settings.Fault("renames", Quoted(rename) + " is not old:new");
      } else {
        renames_[names[0]] = names[1];
      }
    }
  }

  void Apply(Sheet& sheet, Rows rows) const override {
    Side& side = SideOf(sheet);
    const RowList objects = Spread(sheet, rows);
    // Every old name is given up before a new one is taken, so that two fields can swap.
    std::vector<std::pair<const std::string*, PerRow<Cell>>> moving;
    for (Column& column : side.columns) {
      const bool kept = !excluded_.contains(column.name) &&
                        (included_.empty() || included_.contains(column.name));
      const auto rename = renames_.find(column.name);
      if (kept && rename == renames_.end()) continue;
      if (kept) moving.emplace_back(&rename->second, column.cells);
      for (const int row : objects) column.cells[row] = {};
    }
    for (const auto& [name, cells] : moving) {
      Column& column = side.Get(*name);
      for (const int row : objects) {
        if (cells[row].present()) sheet.Add(column, row, cells[row]);
      }
    }
  }

 private:
  std::set<std::string> excluded_;
  std::set<std::string> included_;
  std::map<std::string, std::string> renames_;
};

class InsertField final : public Transformation {
 public:
  InsertField(const Settings& settings, Part part)
      : Transformation(part),
        topic_(FieldName(settings, "topic.field")),
        partition_(FieldName(settings, "partition.field")),
        offset_(FieldName(settings, "offset.field")),
        timestamp_(FieldName(settings, "timestamp.field")),
        static_(FieldName(settings, "static.field")),
        static_value_(settings.Text("static.value")) {
    if ((topic_ + partition_ + offset_ + timestamp_ + static_).empty()) {
      settings.Fault("static.field",
                     "there is nothing to insert. Set this, or topic.field, partition.field, "
                     "offset.field or timestamp.field");
    } else if (!static_.empty() && !settings.Find("static.value")) {
      settings.Fault("static.value", "this is missing. Give static.field its value");
    }
  }

  void Apply(Sheet& sheet, Rows rows) const override {
    Side& side = SideOf(sheet);
    const RowList objects = Spread(sheet, rows);
    const auto insert = [&](const std::string& field, auto value_of) {
      if (field.empty()) return;
      Column& column = side.Get(field);
      for (const int row : objects) {
        // Without a schema, Connect overwrites the record's own field.
        if (!side.declared[row]) column.cells[row] = {};
        sheet.Add(column, row, value_of(row));
      }
    };
    const Records::Columns& records = sheet.records.columns();
    const Cell partition = Cell::Integer(sheet.records.origin().partition, Type::kInt32);
    const Cell constant = Cell::Text(sheet.arena.Copy(static_value_));
    insert(topic_, [&](int row) { return Cell::Text(sheet.topics[sheet.path[row]]); });
    insert(partition_, [&](int /*row*/) { return partition; });
    insert(offset_,
           [&](int row) { return Cell::Integer(records.offsets->Value(sheet.record[row])); });
    insert(timestamp_, [&](int row) {
      int64_t time = records.timestamps_ms->Value(sheet.record[row]);
      if (time == kNoTimestamp) return Cell::Null();
      if (!side.declared[row] || __builtin_mul_overflow(time, 1000, &time)) {
        return Cell::Integer(records.timestamps_ms->Value(sheet.record[row]));
      }
      return Cell::Timestamp(time);
    });
    insert(static_, [&](int /*row*/) { return constant; });
  }

 private:
  /// Columns are all nullable, so it makes no difference whether the field is required.
  static std::string FieldName(const Settings& settings, const std::string& key) {
    std::string name = settings.Text(key);
    if (name.ends_with('!') || name.ends_with('?')) name.pop_back();
    return name;
  }

  std::string topic_;
  std::string partition_;
  std::string offset_;
  std::string timestamp_;
  std::string static_;
  std::string static_value_;
};

class ExtractField final : public Transformation {
 public:
  ExtractField(const Settings& settings, Part part)
      : Transformation(part), field_(settings.Required("field", "Name the field to extract")) {
    if (settings.Choice("field.syntax.version", {"V1", "V2"}) != 1) {
      path_ = {field_};
    } else if (!ReadPath(field_)) {
      settings.Fault("field", "a backtick is not closed, or a step of the path is empty");
    }
  }

  void Apply(Sheet& sheet, Rows rows) const override {
    Side& side = SideOf(sheet);
    for (const int row : Spread(sheet, rows)) {
      Cell cell = sheet.Gather(side, row);
      for (size_t step = 0; step < path_.size() && cell.has_value(); ++step) {
        const bool had_fields = cell.has_fields();
        cell = MemberOf(cell, path_[step], sheet.arena);
        if (!had_fields || (side.declared[row] && !cell.present())) {
          sheet.Fail(row, Reason::kOperatorFailed, "it has no field " + Quoted(field_));
        }
      }
      side.whole[row] = cell.present() ? cell : Cell::Null();
    }
  }

 private:
  /// Steps between dots. One in backticks may hold dots.
  bool ReadPath(std::string_view text) {
    while (true) {
      const bool quoted = text.starts_with('`');
      size_t end = std::min(text.size(), text.find(quoted ? "`." : "."));
      if (quoted && end == text.size()) {
        if (end < 2 || !text.ends_with('`')) return false;
        --end;
      }
      if (end <= (quoted ? 1 : 0)) return false;
      path_.emplace_back(text.substr(0, end).substr(quoted ? 1 : 0));
      text.remove_prefix(end + (quoted ? 1 : 0));
      if (text.empty()) return true;
      text.remove_prefix(1);
    }
  }

  std::string field_;
  std::vector<std::string> path_;
};

class Flatten final : public Transformation {
 public:
  Flatten(const Settings& settings, Part part)
      : Transformation(part), delimiter_(settings.Text("delimiter", ".")) {}

  void Apply(Sheet& sheet, Rows rows) const override {
    Side& side = SideOf(sheet);
    const RowList objects = Spread(sheet, rows);
    std::string name;
    // Columns that are added meanwhile hold nothing nested.
    for (size_t index = 0, count = side.columns.size(); index < count; ++index) {
      Column& column = side.columns[index];
      for (const int row : objects) {
        if (!IsNested(column.cells[row], side.declared[row])) continue;
        name = column.name;
        Lift(sheet, row, name, std::exchange(column.cells[row], {}));
      }
    }
  }

 private:
  /// A declared map stays whole: its keys are data.
  static bool IsNested(const Cell& cell, bool declared) {
    return cell.kind == Kind::kStruct || (cell.kind == Kind::kObject && !declared) ||
           (cell.kind == Kind::kNull && cell.size > 0);
  }

  bool Lift(Sheet& sheet, int row, std::string& name, const Cell& nested) const {
    constexpr size_t kMaxNameBytes = 1000;
    Side& side = SideOf(sheet);
    const size_t stem = name.append(delimiter_).size();
    if (stem > kMaxNameBytes) {
      return sheet.Fail(row, Reason::kOperatorFailed, "a flattened name has over 1,000 bytes");
    }
    return std::ranges::all_of(MembersOf(nested, sheet.arena), [&](const Member& member) {
      name.erase(stem).append(member.name);
      return IsNested(member.cell, side.declared[row]) ? Lift(sheet, row, name, member.cell)
                                                       : sheet.Add(side, row, name, member.cell);
    });
  }

  std::string delimiter_;
};

class HoistField final : public Transformation {
 public:
  HoistField(const Settings& settings, Part part)
      : Transformation(part), field_(settings.Required("field", "Name the field to make")) {}

  void Apply(Sheet& sheet, Rows rows) const override {
    Side& side = SideOf(sheet);
    Column& column = side.Get(field_);
    for (const int row : rows) {
      column.cells[row] = sheet.Gather(side, row);
      side.whole[row].kind = Kind::kSpread;
    }
  }

 private:
  std::string field_;
};

class ValueToKey final : public Transformation {
 public:
  explicit ValueToKey(const Settings& settings)
      : fields_(SplitList(settings.Required("fields", "List the fields of the key"))) {}

  void Apply(Sheet& sheet, Rows rows) const override {
    const RowList objects = Spread(sheet, rows, Nulls::kFail);
    for (const int row : objects) {
      sheet.key.ClearFields(row);
      sheet.key.whole[row].kind = Kind::kSpread;
      sheet.key.declared[row] = sheet.value.declared[row];
    }
    for (const std::string& field : fields_) {
      const Column& from = sheet.value.Get(field);
      Column& to = sheet.key.Get(field);
      for (const int row : objects) {
        to.cells[row] = from.cells[row].present() ? from.cells[row] : Cell::Null();
        if (!from.cells[row].present() && sheet.value.declared[row]) {
          sheet.Fail(row, Reason::kOperatorFailed, "it has no field " + Quoted(field));
        }
      }
    }
  }

 private:
  std::vector<std::string> fields_;
};

class ExtractNewRecordState final : public Transformation {
 public:
  explicit ExtractNewRecordState(const Settings& settings)
      : fields_(ReadCopies(settings, "add.fields")), headers_(ReadCopies(settings, "add.headers")) {
    constexpr std::pair<Deletes, bool> kModes[] = {{Deletes::kNull, false},
                                                   {Deletes::kNull, false},
                                                   {Deletes::kDrop, false},
                                                   {Deletes::kRewrite, false},
                                                   {Deletes::kRewrite, true}};
    const auto mode = settings.Choice(
        "delete.tombstone.handling.mode",
        {"tombstone", "delete-to-tombstone", "drop", "rewrite", "rewrite-with-tombstone"});
    const auto old_mode = settings.Choice("delete.handling.mode", {"drop", "rewrite", "none"});
    const auto drops_tombstones = settings.Flag("drop.tombstones");
    std::tie(deletes_, keeps_tombstones_) = kModes[mode.value_or(0)];
    if (!mode && (old_mode || drops_tombstones)) {
      deletes_ = static_cast<Deletes>(old_mode.value_or(0));
      keeps_tombstones_ = !drops_tombstones.value_or(true);
    }
    settings.Note("add.headers", "headers are not stored; only a later predicate sees these");
  }

  void Apply(Sheet& sheet, Rows rows) const override {
    for (const int row : rows) {
      if (!sheet.value.whole[row].has_value() && !keeps_tombstones_) sheet.Drop(row);
      if (!sheet.value.whole[row].has_fields()) continue;
      const Cell envelope = Cell::Struct(MembersOf(sheet.Gather(sheet.value, row), sheet.arena));
      const auto part = [&](std::string_view name) {
        return MemberOf(envelope, name, sheet.arena);
      };
      const Cell op = part("op");
      const Cell after = part("after");
      const Cell before = part("before");
      if (op.kind != Kind::kText || !part("source").has_fields() ||
          (!after.present() && !before.present())) {
        continue;
      }
      const bool is_delete = !after.has_value();
      if (op.text() == "t" || (is_delete && (deletes_ == Deletes::kDrop || !before.has_value()))) {
        sheet.Drop(row);
        continue;
      }
      for (const Copy& header : headers_) sheet.headers.Get(header.name).cells[row] = Cell::Null();
      sheet.value.whole[row] = !is_delete                   ? after
                               : deletes_ == Deletes::kNull ? Cell::Null()
                                                            : before;
      if (sheet.value.whole[row].has_value() && sheet.Spread(sheet.value, row)) {
        AddFields(sheet, row, envelope, is_delete);
      }
    }
  }

 private:
  enum class Deletes : uint8_t { kDrop, kRewrite, kNull };

  struct Copy {
    /// Empty for the envelope itself.
    std::string parent;
    std::string field;
    std::string name;
  };

  static std::vector<Copy> ReadCopies(const Settings& settings, const std::string& key) {
    const std::string prefix = settings.Text(key + ".prefix", "__");
    std::vector<Copy> copies;
    for (const std::string& item : settings.List(key)) {
      const std::vector<std::string> names = SplitList(item, ':');
      const auto path = names.empty() ? names : SplitList(names[0], '.');
      if (path.empty() || path.size() > 2 || names.size() > 2) {
        settings.Fault(key, Quoted(item) + " is not field, struct.field or field:name");
        continue;
      }
      const std::string& field = path.back();
      const auto is_among = [&](std::initializer_list<std::string_view> fields) {
        return std::ranges::contains(fields, field);
      };
      const std::string parent = path.size() == 2                              ? path[0]
                                 : is_among({"op", "ts_ms", "ts_us", "ts_ns"}) ? ""
                                 : is_among({"id", "total_order", "data_collection_order"})
                                     ? "transaction"
                                     : "source";
      const std::string plain = path.size() == 2 ? path[0] + "_" + field : field;
      copies.push_back({parent, field, prefix + (names.size() == 2 ? names[1] : plain)});
    }
    return copies;
  }

  void AddFields(Sheet& sheet, int row, const Cell& envelope, bool is_delete) const {
    if (deletes_ == Deletes::kRewrite) {
      sheet.Add(sheet.value, row, "__deleted",
                Cell::Text(sheet.arena.Copy(is_delete ? "true" : "false")));
    }
    for (const Copy& copy : fields_) {
      const Cell parent =
          copy.parent.empty() ? envelope : MemberOf(envelope, copy.parent, sheet.arena);
      const Cell cell = MemberOf(parent, copy.field, sheet.arena);
      if (!cell.present() && parent.has_fields() && sheet.value.declared[row]) {
        sheet.Fail(row, Reason::kOperatorFailed,
                   fmt::format("add.fields names {}, which the event lacks", Quoted(copy.field)));
      }
      sheet.Add(sheet.value, row, copy.name, cell.present() ? cell : Cell::Null());
    }
  }

  std::vector<Copy> fields_;
  std::vector<Copy> headers_;
  Deletes deletes_;
  bool keeps_tombstones_;
};

}  // namespace

RowList Transformation::Spread(Sheet& sheet, Rows rows, Nulls nulls) const {
  Side& side = SideOf(sheet);
  RowList objects;
  for (const int row : rows) {
    const Kind kind = side.whole[row].kind;
    if (!sheet.is_live(row) || (kind == Kind::kNull && nulls == Nulls::kPass)) continue;
    if (kind == Kind::kSpread || sheet.Spread(side, row)) objects.Add(row);
  }
  return objects;
}

TransformationPtr MakeExtractField(const Settings& settings, Part part) {
  return std::make_unique<ExtractField>(settings, part);
}

TransformationPtr MakeExtractNewRecordState(const Settings& settings, Part /*part*/) {
  return std::make_unique<ExtractNewRecordState>(settings);
}

TransformationPtr MakeFlatten(const Settings& settings, Part part) {
  return std::make_unique<Flatten>(settings, part);
}

TransformationPtr MakeHoistField(const Settings& settings, Part part) {
  return std::make_unique<HoistField>(settings, part);
}

TransformationPtr MakeInsertField(const Settings& settings, Part part) {
  return std::make_unique<InsertField>(settings, part);
}

TransformationPtr MakeReplaceField(const Settings& settings, Part part) {
  return std::make_unique<ReplaceField>(settings, part);
}

TransformationPtr MakeValueToKey(const Settings& settings, Part /*part*/) {
  return std::make_unique<ValueToKey>(settings);
}

}  // namespace tailrace::connect
