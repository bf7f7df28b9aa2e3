#include <random>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "duck/connection.h"
#include "duck/evaluate.h"
#include "unit/sql/views.h"

namespace tailrace::batches {
namespace {

using Texts = std::vector<std::string>;

// Every query gives the columns a (a number), s (text) and l (a list), so queries nest freely.
class Generator {
 public:
  explicit Generator(int seed) : random_(seed) {}

  std::string Rows(int count) {
    Texts rows;
    for (int row = 0; row < count; ++row) {
      rows.push_back(fmt::format(
          "[{}, {}, {}]", Below(8) == 0 ? "null" : std::to_string(Below(40) - 20),
          Pick({"null", R"("")", R"("12")", R"("é'x")", R"("a string too long to be inlined")"}),
          Pick({"null", "[]", "[1]", "[2, null, 3]", "[5, 5]"})));
    }
    return fmt::format("[{}]", fmt::join(rows, ","));
  }

  std::string Query(int depth) {
    if (depth > 0 && Below(4) == 0) {
      return fmt::format("({}) UNION ALL {} ({})", Query(depth - 1), Pick({"", "BY NAME"}),
                         Query(depth - 1));
    }
    std::string with;
    std::string from = Pick({"t", "t", "u"});
    if (depth > 0 && Below(2) == 0) {
      from = "(" + Query(depth - 1) + ")";
    } else if (depth > 0) {
      with = "WITH c AS (" + Query(depth - 1) + ")";
      from = "c";
    }
    const std::string where = Below(2) == 0 ? "" : "WHERE " + Condition();
    if (Below(4) == 0) {
      return fmt::format("{} SELECT {} AS a, s, l FROM {} x {} {}", with,
                         Pick({"v", "x.a", "a + v"}), from,
                         Pick({", unnest(l) e(v)", "LEFT JOIN unnest(x.l[:2]) e(v) ON true",
                               ", LATERAL (SELECT a + 1 AS v)", "JOIN range(5) e(v) ON v = a % 7"}),
                         where);
    }
    const std::string items =
        Pick({"*", "x.*", "COLUMNS('.')", "* REPLACE (" + Number(2) + " AS a)",
              "unnest(l) AS a, * EXCLUDE (a)", Number(2) + " AS a, " + Text() + " AS s, l",
              "a, s, list_transform(l, lambda n: n + 1) AS l", "a, to_json(x)::varchar AS s, l"});
    return fmt::format("{} SELECT {} FROM {} x {}", with, items, from, where);
  }

  int Below(int bound) { return static_cast<int>(random_() % bound); }

 private:
  std::string Pick(const Texts& choices) { return choices[Below(std::ssize(choices))]; }

  std::string Number(int depth) {
    if (depth == 0) return Pick({"a", "x.a", "len(s)", "l[1]", "3", "-2", "try_cast(s AS int)"});
    const std::string left = Number(depth - 1);
    const std::string right = Number(Below(depth));
    return Pick({fmt::format("({} {} {})", left, Pick({"+", "-", "//", "%"}), right),
                 fmt::format("round({} * 2.5e0)::bigint", left),
                 fmt::format("coalesce({}, {})::hugeint", left, right),
                 fmt::format("CASE WHEN {} > 0 THEN {} END", left, right),
                 fmt::format("({} + (SELECT max(r) FROM range(3) k(r)))", left)});
  }

  std::string Text() {
    return Pick({"s", "upper(s)", "s || a", "s[2:4]", "to_json(l) ->> '$[0]'", "(a / 2)::varchar"});
  }

  std::string Condition() {
    return Pick({Number(1) + " > " + Number(1), "(" + Text() + ") LIKE '%2%' OR a IS NULL",
                 "a IN (1, 2, 3, 5, 8, 13, -1)", "NOT (a BETWEEN -5 AND 5) AND len(l) > 0",
                 "EXISTS (FROM unnest(l) k(r) WHERE r > a)"});
  }

  std::mt19937 random_;
};

// Appends each row as JSON, in order.
void AppendRows(const Batch& batch, Texts& rows) {
  const auto texts = duck::Evaluate("to_json({a: a, s: s, l: l})", batch, arrow::utf8());
  const auto& values = static_cast<const arrow::StringArray&>(*texts.ValueOrDie());
  for (int64_t row = 0; row < values.length(); ++row) rows.push_back(values.GetString(row));
}

// Without the difference between 1 and 1.0, which is how DuckDB prints a wide decimal.
Texts Sorted(Texts rows) {
  for (std::string& row : rows) {
    auto json = nlohmann::json::parse(row);
    if (json["a"].is_number()) json["a"] = json["a"].get<double>();
    row = json.dump();
  }
  std::ranges::sort(rows);
  return rows;
}

TEST(RandomQueries, GiveWhatDuckDbGivesOnTheWholeInputAtAnyBatchSize) {
  for (int seed = 0; seed < 150; ++seed) {
    Generator generator(seed);
    const std::string sql = generator.Query(generator.Below(3));
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, sql));
    const int count = seed % 20 == 0 ? 2500 : 24;

    const auto oracle = duck::Connection::Open().ValueOrDie();
    std::map<std::string, Batch> inputs;
    for (const char* name : {"t", "u"}) {
      const std::string rows = generator.Rows(count);
      inputs[name] = MakeBatch({"a bigint", "s varchar", "l bigint[]"}, rows);
      ASSERT_TRUE(oracle
                      .Texts(fmt::format("CREATE TEMP TABLE {} AS SELECT (r->>0)::bigint AS a, "
                                         "r->>1 AS s, (r->2)::bigint[] AS l "
                                         "FROM unnest({}::json::json[]) j(r)",
                                         name, duck::QuoteText(rows)))
                      .ok());
    }
    const auto answer = oracle.Texts(fmt::format("SELECT to_json(q)::varchar FROM ({}) q", sql));
    ASSERT_TRUE(answer.ok()) << answer.status();
    Texts want;
    for (const auto& row : *answer) want.push_back(row[0]);

    const auto operators = PlanView(sql, inputs);
    ASSERT_TRUE(operators.ok()) << operators.status();
    Texts unbatched;
    for (const int size : {count, count / 3 + 1, count / 24}) {
      Texts got;
      for (const auto& [name, op] : *operators) {
        arrow::RecordBatchVector outputs;
        for (int start = 0; start < count; start += size) {
          const auto output = Apply(*op, inputs[name]->Slice(start, size));
          ASSERT_TRUE(output.ok()) << output.status();
          outputs.push_back(*output);
        }
        const Batch whole = arrow::ConcatenateRecordBatches(outputs).ValueOrDie();
        ASSERT_EQ(whole->num_columns(), 8);
        const arrow::Int64Array offsets(whole->GetColumnByName("__offset")->data());
        EXPECT_TRUE(std::is_sorted(offsets.raw_values(), offsets.raw_values() + offsets.length()));
        AppendRows(whole, got);
      }
      ASSERT_EQ(Sorted(got), Sorted(want)) << "batches of " << size;
      if (size == count) unbatched = got;
      EXPECT_TRUE(got == unbatched) << "the order differs in batches of " << size;
    }
  }
}

}  // namespace
}  // namespace tailrace::batches
