#include "duck/constants.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "duck/evaluate.h"
#include "tailrace/base/status.h"

namespace tailrace::duck {
namespace {

constexpr std::array<std::string_view, 8> kTakeDatePart = {"date_diff",  "date_part", "date_sub",
                                                           "date_trunc", "datediff",  "datepart",
                                                           "datesub",    "datetrunc"};

// Empty for nested types, enums and JSON.
std::string SimpleTypeName(const Tree& type) {
  const std::string_view name = TextOf(type, "id");
  if (!Has(type, "type_info")) return name == "NULL" ? "" : std::string(name);
  if (name != "DECIMAL") return "";
  const Tree& info = type["type_info"];
  return fmt::format("DECIMAL({}, {})", info.value("width", 0), info.value("scale", 0));
}

std::optional<std::string> StringLiteral(const Tree& expression) {
  if (TextOf(expression, "expression_class") != "BOUND_CONSTANT") return std::nullopt;
  const Tree& value = expression["value"];
  if (TextOf(value["type"], "id") != "VARCHAR" || value.value("is_null", false)) {
    return std::nullopt;
  }
  return QuoteText(TextOf(value, "value"));
}

// Expressions without columns, which fail if the plan's do.
struct Probes {
  std::set<std::string> of_literals;
  /// These cast a made-up value, so only a missing cast counts.
  std::set<std::string> of_casts;

  void AddCast(const Tree& cast) {
    const std::string to = SimpleTypeName(cast["return_type"]);
    if (to.empty() || cast.value("try_cast", false)) return;
    const Tree& child = cast["child"];
    if (const auto literal = StringLiteral(child)) {
      of_literals.insert(fmt::format("CAST({} AS {})", *literal, to));
    } else if (Has(child, "return_type")) {
      const std::string from = SimpleTypeName(child["return_type"]);
      if (from.empty() || from == "VARCHAR" || to == "VARCHAR") return;
      of_casts.insert(fmt::format(
          "CAST(coalesce(TRY_CAST('0' AS {0}), TRY_CAST('2000-01-01 00:00:00' AS {0})) AS {1})",
          from, to));
    }
  }

  void AddCall(const Tree& call) {
    const auto literal = Has(call, "children") ? StringLiteral(call["children"][0]) : std::nullopt;
    if (!literal) return;
    const std::string_view name = TextOf(call, "name");
    if (name == "timezone") {
      of_literals.insert(fmt::format("timezone({}, now())", *literal));
    } else if (std::ranges::contains(kTakeDatePart, name)) {
      of_literals.insert(fmt::format("date_part({}, now())", *literal));
    }
  }

  void AddAll(const Tree& tree) {
    Walk(tree, [this](const Tree& node) {
      const std::string_view kind = TextOf(node, "expression_class");
      if (kind == "BOUND_CAST") AddCast(node);
      if (kind == "BOUND_FUNCTION") AddCall(node);
      if (kind == "BOUND_CASE") AddAll(node["case_checks"][0]["when_expr"]);
      return kind != "BOUND_CASE" && TextOf(node, "type") != "OPERATOR_TRY";
    });
  }
};

arrow::Status EveryRowFails(const arrow::Status& cause) {
  const std::string& message = cause.message();
  return ConfigFault("every row would fail: " + Printable(message.substr(0, message.find('\n'))));
}

}  // namespace

arrow::Status CheckConstants(const Tree& plan) {
  ARROW_ASSIGN_OR_RAISE(const Connection connection, Connection::Open());
  Probes probes;
  probes.AddAll(plan);
  if (!probes.of_literals.empty()) {
    const auto tried =
        connection.Texts(fmt::format("SELECT {}", fmt::join(probes.of_literals, ", ")), 0);
    if (!tried.ok()) return EveryRowFails(tried.status());
  }
  for (const std::string& cast : probes.of_casts) {
    const arrow::Status tried = connection.Texts("SELECT " + cast, 0).status();
    if (tried.message().starts_with("Unimplemented type for cast")) return EveryRowFails(tried);
  }
  return arrow::Status::OK();
}

}  // namespace tailrace::duck
