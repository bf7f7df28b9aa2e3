#include "tailrace/pipeline/pipeline_file.h"

#include <cstdlib>
#include <random>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>

#include "pipeline/words.h"
#include "tailrace/pipeline/ingest.h"
#include "tailrace/pipeline/plan.h"

namespace tailrace {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

/// A sound file, with room for more lines: at line 2, 5, 8, 11 and 15.
struct File {
  std::string top, kafka, lake, source, rest;

  std::string Text() const {
    return fmt::format(
        "name = 'shop'\n{}\n[kafka]\nbrokers = 'b:1'\n{}\n[lake]\ncatalog = 'sqlite:c.db'\n{}\n"
        "[source.orders]\ntopic = 'orders'\n{}\n[sink.orders]\nfrom = 'orders'\ntable = "
        "'orders'\n{}",
        top, kafka, lake, source, rest);
  }
};

PipelineDraft Planned(const std::string& text) {
  PipelineDraft draft = ParsePipelineFile(text, "/etc/shop.toml");
  EXPECT_TRUE(PlanPipeline(draft.spec, nullptr, draft.problems).ok());
  return draft;
}

TEST(PipelineFile, ReportsEachFaultOnceWithItsLineAndRemedy) {
  const std::string topic_sink = "[sink.out]\nfrom = 'orders'\ntopic = 'out'\n";  // Lines 15 to 17.
  const struct {
    File file;
    int line;
    const char* message;
  } cases[] = {
      {{.top = "comit_every = '1s'"}, 2, "Did you mean \"commit_every\"?"},
      {{.top = "commit_every = 10"}, 2, "as in \"10s\""},
      {{.top = "commit_every = '-1s'"}, 2, "not a duration"},
      {{.top = "commit_every = '99999999999999999999d'"}, 2, "not a duration"},
      {{.top = "commit_every = '1h'", .rest = topic_sink}, 2, "at most \"14m\""},
      {{.top = "on_bad_record = 'rescue'"}, 2, "one of: dead_letter, skip, fail"},
      {{.top = "max_bad_in_a_row = -1"}, 2, "0 for no limit"},
      {{.top = "max_bad_in_a_row = '5'"}, 2, "without quotes"},
      {{.top = "rejects_to = 'ORDERS'"}, 2, "a sink writes this table"},
      {{.top = "rejects_to = 'out'", .rest = topic_sink}, 2, "a sink writes this topic"},
      {{.top = "rejects_to = ''"}, 2, "empty"},
      {{.top = "rejects_to = '${env:TAILRACE_UNSET}'"}, 2, "\"TAILRACE_UNSET\" is not set"},
      {{.top = "rejects_to = '${env:OPEN'"}, 2, "not closed"},
      {{.top = "name = 'again'"}, 2, "not valid TOML"},
      {{.top = "café = 1"}, 2, "not valid TOML"},
      {{.top = "[="}, 2, "not valid TOML"},
      {{.top = "[sourceў]"}, 2, "not valid TOML"},
      {{.kafka = "client = { 'no.such' = 1 }"}, 5, "no.such"},
      {{.kafka = "client = { 'enable.auto.commit' = true }"}, 5, "enable.auto.commit"},
      {{.kafka = "client = 'a=b'"}, 5, "expected properties"},
      {{.source = "commit_every = '1s'"}, 11, "at the top of the file"},
      {{.source = "format = 'jsno'"}, 11, "Did you mean \"json\"?"},
      {{.source = "topics = ['a', 'b']"}, 11, "given twice"},
      {{.source = "topic_pattern = 'a.*'"}, 11, "not both"},
      {{.source = "columns = [\n'a int',\n'b bigitn',\n]"}, 13, "Did you mean \"bigint\"?"},
      {{.source = "columns = []"}, 11, "empty"},
      {{.source = "columns = ['a int', 'A int']"}, 9, "\"A\""},
      {{.source = "columns = ['a int']\ncolumn_types = ['b int']"}, 12, "declares them all"},
      {{.source = "columns = ['a int not null']\non_bad_record = 'rescue'"}, 9, "not null"},
      {{.source = "on_unknown_field = 'reject'"}, 11, "without `columns`"},
      {{.source = "max_columns = 0"}, 11, "Use 1 to"},
      {{.source = "format = 'text'\ntime_unit = 's'"}, 12, "does not apply to the format text"},
      {{.source = "start = 'yesterday'"}, 11, "Use earliest, latest"},
      {{.source = "start = 'group:'"}, 11, "Use earliest, latest"},
      {{.source = "start = 1969-12-31"}, 11, "since 1970"},
      {{.rest = "metadata = 'yes'"}, 15, "true or false"},
      {{.rest = "delivery = 'at_least_once'"}, 15, "for a sink with a topic"},
      {{.rest = "topic = 'out'"}, 12, "not both"},
      {{.rest = "[sink.b]\nfrom = 'order'\ntable = 'b'"}, 16, "Did you mean \"orders\"?"},
      {{.rest = "[sink.b]\nfrm = 'orders'\ntable = 'b'"}, 16, "Did you mean \"from\"?"},
      {{.rest = "[sink.b]\nfrom = 'orders'"}, 15, "goes nowhere"},
      {{.rest = "[sink.b]\nfrom = 'orders'\ntable = '{1}'"}, 15, "{1}"},
      {{.rest = "[sink.b]\nfrom = 'orders'\ntopic = 'orders'"}, 17, "for ever"},
      {{.rest = "[sink.b]\nfrom = 'orders'\ntopic = 'shop-rejects'"}, 17, "its own use"},
      {{.rest = topic_sink + "[source.b]\ntopics = ['shop-positions']"}, 19, "its own use"},
      {{.rest = "[sink.b]\nfrom = 'orders'\ntable = 'tailrace_rejects'"}, 17, "dead letters"},
      {{.rest = "[sink.b]\nfrom = 'orders'\ntable = '{topics}'"}, 17, "Use {topic}"},
      {{.rest = "[sink.b]\nfrom = 'orders'\ntopic = 'a b'"}, 17, "\"a b\""},
      {{.rest = topic_sink + "metadata = true"}, 18, "for a sink with a table"},
      {{.rest = topic_sink + "key_format = 'json'"}, 18, "without `key`"},
      {{.rest = topic_sink + "key = ['a', 'b']\nkey_format = 'text'"}, 19, "one column"},
      {{.source = "columns = ['a int']", .rest = topic_sink + "key = 'b'"}, 15, "\"b\""},
      {{.rest = "[source.b]\ntopic_pattern = '*'"}, 16, "not a regular expression"},
      {{.rest = "[source.b]"}, 15, "Add topic ="},
      {{.rest = "[view]\nsql = 'SELECT 1'"}, 15, "[view.NAME]"},
      {{.rest = "[view.Orders]\nsql = 'FROM orders'"}, 15, "Rename one"},
      {{.rest = "[view.v]\nsql = 'SELEC 1'"}, 16, "syntax"},
      {{.rest = "[view.v]\nsql = 'FROM order_s'"}, 16, "Did you mean \"orders\"?"},
      {{.rest = "[view.v]\nsql = 'FROM w'\n[view.w]\nsql = 'FROM v'"}, 18, "depends on this view"},
      {{.source = "columns = ['a int']", .rest = "[view.v]\nsql = 'SELECT b FROM orders'"},
       16,
       "\"b\""},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.file.Text());
    const Problems problems = Planned(c.file.Text()).problems;
    EXPECT_EQ(problems.all().size(), 1) << problems.ToStatus().message();
    EXPECT_THAT(problems.ToStatus().message(),
                AllOf(HasSubstr(fmt::format("/etc/shop.toml:{}: ", c.line)), HasSubstr(c.message)));
  }
}

TEST(PipelineFile, ListsEveryFaultInOrder) {
  const File file{.top = "a = 1",
                  .source = "columns = ['id bigint']",
                  .rest =
                      "[view.v]\nsql = 'SELECT nothing FROM orders'\n"
                      "[view.w]\nsql = 'FROM v'\n"
                      "[view.x]\nsql = 'SELECT id FROM orders ORDER BY id'\n"
                      "[sink.b]\nfrom = 'w'\ntabel = 'b'"};
  const Problems problems = Planned(file.Text()).problems;
  std::vector<int> lines;
  for (const auto& problem : problems.all()) lines.push_back(problem.line);
  EXPECT_THAT(lines, ElementsAre(2, 16, 20, 23));
}

TEST(PipelineFile, RefusesWhatIsTooLargeOrTooDeep) {
  const auto repeated = [](std::string_view text, int count) {
    return fmt::to_string(fmt::join(std::vector(count, text), ""));
  };
  const std::pair<File, const char*> cases[] = {
      {{.top = repeated("a.", 400'000) + "a = 1"}, "10,000 dots"},
      {{.top = "a = " + repeated("[", 400'000)}, "depth"},
      {{.source = "columns = [" + repeated("'a',", 10'000) + "]"}, "10,000 values"},
      {{.kafka = "client." + repeated("a.", 9000) + "a = 1"}, "so long a name"},
  };
  for (const auto& [file, message] : cases) {
    EXPECT_THAT(Planned(file.Text()).problems.ToStatus().message(), HasSubstr(message));
  }
}

TEST(PipelineFile, RefusesALoopThroughSeveralTopics) {
  const std::string chain =
      "[sink.b]\nfrom = 'orders'\ntopic = 'b'\n[source.b]\ntopic = 'b'\n[sink.c]\nfrom = 'b'\n";
  EXPECT_TRUE(Planned(File{.rest = chain + "topic = 'c'"}.Text()).problems.empty());
  EXPECT_THAT(
      Planned(File{.rest = chain + "topic = 'orders'"}.Text()).problems.ToStatus().message(),
      HasSubstr("for ever"));
}

TEST(PipelineFile, AnEmptyFileSaysWhatToAdd) {
  EXPECT_THAT(Planned("").problems.ToStatus().message(),
              AllOf(HasSubstr("name ="), HasSubstr("brokers ="), HasSubstr("[source.NAME]"),
                    HasSubstr("[sink.NAME]")));
}

TEST(PipelineFile, ReadsAsWindowsSavesAndPeopleType) {
  const File file{.top = "on_bad_record = 'SKIP'\ncommit_every = '2 M'",
                  .kafka = "client = { client.id = 'me', 'linger.ms' = 7, check.crcs = false }",
                  .lake = "data = '../files'",
                  .source = "start = 2026-01-01T01:00:00+01:00\nformat = 'JSON'"};
  const auto [spec, problems] = Planned("\xEF\xBB\xBF" + ReplaceAll(file.Text(), "\n", "\r\n"));
  ASSERT_TRUE(problems.empty()) << problems.ToStatus().message();
  EXPECT_EQ(spec.on_bad_record, BadRecordPolicy::kSkip);
  EXPECT_EQ(spec.commit_every, std::chrono::minutes(2));
  EXPECT_EQ(spec.kafka.properties,
            (std::map<std::string, std::string>{
                {"client.id", "me"}, {"linger.ms", "7"}, {"check.crcs", "false"}}));
  EXPECT_EQ(spec.lake->catalog, "sqlite:/etc/c.db");
  EXPECT_EQ(spec.lake->data, "/etc/../files");
  EXPECT_EQ(spec.sources[0].start, (Start{Start::Kind::kTime, 1'767'225'600'000}));
}

TEST(PipelineFile, ExpandsTheEnvironmentOnce) {
  setenv("TAILRACE_TEST_WORD", "${env:HOME}", 1);
  const auto draft =
      Planned(File{.top = "rejects_to = 'a${env:TAILRACE_TEST_WORD}$${env:X}'"}.Text());
  EXPECT_EQ(draft.spec.rejects_to, "a${env:HOME}${env:X}");
}

TEST(PipelineFile, NoFaultShowsASecret) {
  for (const char* value : {"trustno1hunter", "falsehunter", "99999999999999999999913377",
                            "1337hunter", "\"hunter\\q\"", "\"hunter", "['hunter']", "'a' hunter",
                            "0x1337hunter", "inhunter", "1337e99999", "2026-13-37hunter"}) {
    const File file{.kafka = fmt::format("client = {{ 'sasl.password' = {} }}", value)};
    EXPECT_THAT(Planned(file.Text()).problems.ToStatus().message(),
                AllOf(HasSubstr("shop.toml:5"), Not(HasSubstr("hunt")), Not(HasSubstr("1337")),
                      Not(HasSubstr("trus"))));
  }
}

TEST(PipelineFile, PrintsWhatItReads) {
  const std::string text = R"toml(name = "shop-{lake}"
on_bad_record = "fail"
commit_every = "90s"
rejects_to = "bad"
max_bad_in_a_row = 0

[kafka]
brokers = "a:1,b:2"
client = { "client.id" = "me", "sasl.password" = "${env:KAFKA_SASL_PASSWORD}" }

[lake]
catalog = "sqlite:/lake/c.db"
data = "/lake/data"

[source."z.z"]
topics = ["a", "b"]
compression = "gzip"
columns = ["id bigint", "\"at\" timestamp"]
start = "2026-01-31T09:00:00.250Z"
on_bad_record = "rescue"
on_mismatch = "null"
on_unknown_field = "reject"
time_unit = "us"

[source.a]
topic_pattern = "x\\.(.*)"
format = "arrow"
column_types = ["id integer"]
max_columns = 5
start = "group:Old"

[view.v]
sql = "SELECT id\nFROM \"z.z\""

[sink.t]
from = "a"
table = "{1}"
metadata = true
nested = "json"

[sink.k]
from = "v"
topic = "out"
format = "text"
compression = "gzip"
key = ["id"]
key_format = "json"
delivery = "at_least_once"
)toml";
  setenv("KAFKA_SASL_PASSWORD", "printed-nowhere", 1);
  const auto [spec, problems] = Planned(text);
  ASSERT_TRUE(problems.empty()) << problems.ToStatus().message();
  EXPECT_EQ(spec.kafka.properties.at("sasl.password"), "printed-nowhere");
  EXPECT_EQ(PrintPipelineFile(spec), text);
}

TEST(PipelineFile, AnyTextSurvivesPrinting) {
  const std::string pieces[] = {"\"", "'",      "\\", "\n", "\r", "\x01", "\x7f", "é",
                                "$",  "${env:", "}",  ".",  "a",  " ",    "#",    "]"};
  for (int seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    std::string text;
    for (int count = 0; count <= seed % 12; ++count) text += pieces[random() % std::size(pieces)];
    const PipelineSpec spec{.views = {{text, text}}};
    ASSERT_TRUE(ParsePipelineFile(PrintPipelineFile(spec), "p.toml").spec.views == spec.views)
        << "seed " << seed;
  }
}

TEST(Brokers, AreHostsAndPorts) {
  for (const char* good : {"h", "h:1", "a:1, b:65535,", "SSL://h:1", "[::1]", "[::1]:9092"}) {
    EXPECT_TRUE(CheckBrokers(good).ok()) << good;
  }
  for (const char* bad :
       {"h:", "h:0", "h:65536", "h:9o92", "http://h:1", "a:1;b:2", "me:hunter@h"}) {
    EXPECT_FALSE(CheckBrokers(bad).ok()) << bad;
    EXPECT_THAT(CheckBrokers(bad).message(), Not(HasSubstr("hunter")));
  }
}

TEST(IngestPipeline, NamesDependOnTheSetOfTopics) {
  const auto name = [](std::vector<std::string> topics) {
    return IngestPipeline({}, {}, {.topics = std::move(topics)}).name;
  };
  EXPECT_EQ(name({"b", "a", "b"}), "ingest-a-b-{lake}");
  const std::string longest(249, 'x');
  EXPECT_NE(name({longest, "y"}), name({longest, "z"}));
  EXPECT_LT(name({longest, "y"}).size(), 100);
}

TEST(Stages, ALakeStageBesideATopicStageHasItsOwnGroup) {
  const auto groups = [](const File& file) {
    std::vector<std::string> names;
    for (const StageSpec& stage : StagesOf(Planned(file.Text()).spec)) names.push_back(stage.group);
    return names;
  };
  EXPECT_THAT(groups({}), ElementsAre("shop"));
  EXPECT_THAT(groups({.rest = "[sink.b]\nfrom = 'orders'\ntopic = 'out'"}),
              ElementsAre("shop-tables", "shop"));
}

TEST(Stages, OneExactlyOnceSinkMakesTheStageTransactional) {
  const std::string loose = "[sink.b]\nfrom = 'orders'\ntopic = 'b'\ndelivery = 'at_least_once'\n";
  const std::string strict = "[sink.c]\nfrom = 'orders'\ntopic = 'c'";
  EXPECT_FALSE(StagesOf(Planned(File{.rest = loose}.Text()).spec).back().exactly_once);
  EXPECT_TRUE(StagesOf(Planned(File{.rest = loose + strict}.Text()).spec).back().exactly_once);
}

}  // namespace
}  // namespace tailrace
