#include "codec/connect/conversion.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "codec/connect/transforms.h"

namespace tailrace::connect {
namespace {

constexpr std::string_view kPackage = "org.apache.kafka.connect.transforms.";
constexpr std::string_view kUnwrap = "io.debezium.transforms.ExtractNewRecordState";
constexpr size_t kMaxSteps = 100;
constexpr size_t kConverterStages = 2;

struct TransformClass {
  std::string name;
  /// Null for the two that touch no field.
  TransformationPtr (*make)(const Settings&, Part) = nullptr;
  Part part = Part::kValue;
};

const std::vector<TransformClass>& Classes() {
  static const auto classes = [] {
    const auto full = [](std::string_view name) { return std::string(kPackage).append(name); };
    std::vector<TransformClass> all = {{full("Filter")},
                                       {full("RegexRouter")},
                                       {full("ValueToKey"), MakeValueToKey},
                                       {std::string(kUnwrap), MakeExtractNewRecordState}};
    for (const auto& [name, make] : {std::pair{"Cast", MakeCast},
                                     {"ExtractField", MakeExtractField},
                                     {"Flatten", MakeFlatten},
                                     {"HoistField", MakeHoistField},
                                     {"InsertField", MakeInsertField},
                                     {"MaskField", MakeMaskField},
                                     {"ReplaceField", MakeReplaceField},
                                     {"TimestampConverter", MakeTimestampConverter}}) {
      all.push_back({full(name) + "$Key", make, Part::kKey});
      all.push_back({full(name) + "$Value", make, Part::kValue});
    }
    return all;
  }();
  return classes;
}

/// The place among `classes` of the one that `type` names. Else a fault, and the other keys pass.
std::optional<size_t> ReadType(const Settings& settings, const std::vector<std::string>& classes,
                               std::string_view what) {
  const std::string type = settings.Required("type", fmt::format("Name the {}'s class", what));
  const auto named =
      std::ranges::find_if(classes, [&](const auto& full) { return NamesClass(type, full); });
  if (named != classes.end()) return named - classes.begin();
  std::set<std::string> names;
  for (const std::string& full : classes) {
    const std::string simple = full.substr(full.rfind('.') + 1);
    names.insert(simple.substr(0, simple.find('$')));
  }
  const bool lacks_part = names.contains(type.substr(type.rfind('.') + 1)) &&
                          std::ranges::contains(classes, type + "$Value");
  settings.Fault("type", lacks_part ? Quoted(type) + " must end in $Key or $Value"
                                    : fmt::format("the {} {} is not supported. There are {}", what,
                                                  Quoted(type), fmt::join(names, ", ")));
  settings.TakeRest();
  return std::nullopt;
}

Pattern ReadPattern(const Settings& settings, const std::string& key) {
  settings.Required(key, "Give a regular expression");
  return settings.Regex(key);
}

struct Predicate {
  enum class Kind : uint8_t { kTopic, kHeader, kTombstone, kAlways };

  static Predicate Read(const Settings& settings) {
    const auto type = ReadType(settings, PredicateClasses(), "predicate");
    if (!type) return {};
    Predicate predicate{static_cast<Kind>(*type)};
    if (predicate.kind == Kind::kTopic) predicate.pattern = ReadPattern(settings, "pattern");
    if (predicate.kind == Kind::kHeader)
      predicate.header = settings.Required("name", "Name the header");
    settings.RefuseRest("this predicate");
    return predicate;
  }

  bool on_record() const { return kind == Kind::kHeader || kind == Kind::kTombstone; }

  bool Admits(const std::string& topic) const {
    return kind != Kind::kTopic || pattern.Match(topic).has_value() != negated;
  }

  /// Those of the live rows that it admits, of those whose path is `open`.
  RowList Select(Sheet& sheet, uint32_t open) const {
    const Column* added = kind == Kind::kHeader ? sheet.headers.Find(header) : nullptr;
    std::vector<Header> headers;
    const auto holds = [&](int row) {
      if (kind == Kind::kTombstone) return !sheet.value.whole[row].has_value();
      return (added && added->cells[row].present()) ||
             (DecodeHeaders(sheet.records.columns().headers->GetView(sheet.record[row]), headers) &&
              std::ranges::contains(headers, header, &Header::key));
    };
    RowList rows;
    for (const int row : sheet.live()) {
      if ((open >> sheet.path[row] & 1) != 0 && (!on_record() || holds(row) != negated))
        rows.Add(row);
    }
    return rows;
  }

  Kind kind = Kind::kAlways;
  Pattern pattern;
  std::string header;
  bool negated = false;
};

class Router {
 public:
  explicit Router(const Settings& settings) : pattern_(ReadPattern(settings, "regex")) {
    const std::string text = settings.Required("replacement", "Give the new name, such as $1");
    const auto digit_at = [&](size_t at) {
      return at < text.size() && text[at] >= '0' && text[at] <= '9' ? text[at] - '0' : -1;
    };
    const int groups = pattern_.groups();
    if (text.size() > Pattern::kMaxNameBytes) {
      settings.Fault("replacement", "this has over 255 bytes");
      return;
    }
    for (size_t at = 0; at < text.size(); ++at) {
      if (text[at] != '$') {
        if (text[at] == '\\' && at + 1 < text.size()) ++at;
        parts_.emplace_back(-1, text[at]);
        continue;
      }
      int group = digit_at(++at);
      while (group >= 0 && digit_at(at + 1) >= 0 && group * 10 + digit_at(at + 1) <= groups) {
        group = group * 10 + digit_at(++at);
      }
      if (group < 0 || group > groups) {
        settings.Fault("replacement", "a $ must be followed by the number of a group of the regex");
        return;
      }
      parts_.emplace_back(group, '$');
    }
  }

  std::string Rename(const std::string& topic) const {
    const auto groups = pattern_.Match(topic);
    if (!groups) return topic;
    std::string name;
    for (const auto& [group, letter] : parts_)
      name += group < 0 ? std::string(1, letter) : (*groups)[group];
    return name;
  }

 private:
  Pattern pattern_;
  /// A group, or -1 and a character.
  std::vector<std::pair<int, char>> parts_;
};

std::vector<std::string> ReadAliases(const Settings& config, const std::string& key) {
  std::vector<std::string> aliases;
  for (const std::string& alias : config.List(key)) {
    if (aliases.size() == kMaxSteps) {
      config.Fault(key, "there are over 100");
    } else if (std::ranges::contains(aliases, alias)) {
      config.Fault(key, Quoted(alias) + " is listed twice. Remove one");
    } else {
      aliases.push_back(alias);
    }
  }
  return aliases;
}

}  // namespace

/// With neither a transformation nor a router, it is a filter.
struct Conversion::Step {
  TransformationPtr transformation;
  std::optional<Router> router;
  Predicate predicate;
  /// For a router with a predicate on the record: marks the paths that have passed through it.
  int path_bit = 0;
};

std::vector<std::string> TransformClasses() {
  std::vector<std::string> names;
  for (const TransformClass& each : Classes()) names.push_back(each.name);
  return names;
}

std::vector<std::string> PredicateClasses() {
  const std::string package = std::string(kPackage) + "predicates.";
  return {package + "TopicNameMatches", package + "HasHeaderKey", package + "RecordIsTombstone"};
}

Conversion::Conversion(const Settings& config)
    : key_(ReadConverter(config, "key.converter")),
      value_(ReadConverter(config, "value.converter")) {
  const auto class_of = [](const ConverterSpec& spec) {
    return std::string(ConverterClasses()[std::to_underlying(spec.format)]);
  };
  stages_ = {{"key.converter: ", "KEY_CONVERTER", class_of(key_)},
             {"value.converter: ", "VALUE_CONVERTER", class_of(value_)}};
  for (const std::string& alias : ReadAliases(config, "predicates")) {
    Predicate::Read(config.Under("predicates." + alias + "."));
  }
  for (const std::string& alias : ReadAliases(config, "transforms")) ReadStep(config, alias);
  for (const char* list : {"transforms", "predicates"}) {
    const Settings unlisted = config.Under(std::string(list) + ".");
    for (const auto& [key, value] : unlisted.Rest()) {
      const std::string alias = key.substr(0, key.find('.'));
      unlisted.Fault(key, fmt::format("`{}` does not list {}. List it there, or remove this key",
                                      list, Quoted(alias)));
    }
  }
}

Conversion::~Conversion() = default;

void Conversion::ReadStep(const Settings& config, const std::string& alias) {
  const Settings settings = config.Under("transforms." + alias + ".");
  Step step;
  if (const std::string name = settings.Text("predicate"); !name.empty()) {
    if (std::ranges::contains(config.List("predicates"), name)) {
      step.predicate = Predicate::Read(config.Under("predicates." + name + "."));
    } else {
      settings.Fault("predicate", fmt::format("`predicates` does not list {}", Quoted(name)));
    }
  }
  step.predicate.negated = settings.Flag("negate").value_or(false);
  if (step.predicate.negated && settings.Text("predicate").empty()) {
    settings.Fault("negate", "there is no predicate to negate. Name one, or remove this");
  }
  const auto type = ReadType(settings, TransformClasses(), "transform");
  if (!type) return;
  const TransformClass& found = Classes()[*type];
  if (found.make) {
    step.transformation = found.make(settings, found.part);
    if (settings.Flag("replace.null.with.default") == true) {
      settings.Note("replace.null.with.default",
                    "only JsonConverter's key of this name gives a null its default");
    }
  } else if (found.name.ends_with("RegexRouter")) {
    step.router.emplace(settings);
    if (step.predicate.on_record() && paths_ == kMaxPaths) {
      settings.Fault("predicate", "at most three routers can have a predicate on the record");
    } else if (step.predicate.on_record()) {
      step.path_bit = std::exchange(paths_, paths_ * 2);
    }
  }
  settings.RefuseRest(found.name.substr(found.name.rfind('.') + 1));
  unwraps_changes_ |= found.name == kUnwrap;
  stages_.push_back({settings.prefix().substr(0, settings.prefix().size() - 1) + ": ",
                     "TRANSFORMATION", found.name});
  steps_.push_back(std::move(step));
}

const Stage* Conversion::StageOf(std::string_view detail) const {
  const auto found = std::ranges::find_if(
      stages_, [&](const Stage& stage) { return detail.starts_with(stage.label); });
  return found == stages_.end() ? nullptr : &*found;
}

Conversion::Route Conversion::Follow(const std::string& topic, int path) const {
  Route route{{topic}};
  for (const Step& step : steps_) {
    const std::string now = route.topics.back();
    const bool open = step.predicate.Admits(now);
    const bool renames = open && step.router && (path & step.path_bit) == step.path_bit;
    route.open.push_back(open);
    route.topics.push_back(renames ? step.router->Rename(now) : now);
    route.dropped |= open && !step.router && !step.transformation && !step.predicate.on_record();
  }
  return route;
}

void Conversion::Transform(Sheet& sheet, const std::vector<Route>& routes) const {
  for (size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    uint32_t open = 0;
    for (int path = 0; path < paths_; ++path) {
      open |= routes[path].open[index] ? 1U << path : 0;
      sheet.topics[path] = sheet.arena.Copy(routes[path].topics[index]);
    }
    if (open == 0 || (step.router && step.path_bit == 0)) continue;
    const RowList rows = step.predicate.Select(sheet, open);
    sheet.step = stages_[kConverterStages + index].label;
    if (step.transformation) {
      step.transformation->Apply(sheet, rows);
    } else if (step.router) {
      for (const int row : rows) sheet.path[row] |= step.path_bit;
    } else {
      for (const int row : rows) sheet.Drop(row);
    }
  }
}

}  // namespace tailrace::connect
