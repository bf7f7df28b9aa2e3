// What users write: pipeline files, connectors' configs and the words of flags.

#include "base/secret_scope.h"
#include "base/text.h"
#include "fuzz/decoding.h"
#include "lake/partitioning.h"
#include "pipeline/connect/compile.h"
#include "pipeline/connect/config_text.h"
#include "pipeline/words.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/pipeline/pipeline_file.h"

namespace tailrace::fuzz {
namespace {

void FuzzPipelineFile(const std::string& text) {
  // To check that property, librdkafka loads the library that it names.
  if (text.contains("plugin")) return;
  const PipelineDraft draft = ParsePipelineFile(text, "/fuzz/pipeline.toml");
  if (!Accepted(draft.problems.ToStatus())) return;
  const std::string printed = PrintPipelineFile(draft.spec);
  // Secrets are printed as variables, which are not set.
  if (printed.contains("${env:")) return;
  const PipelineDraft again = ParsePipelineFile(printed, "/fuzz/pipeline.toml");
  Must(again.problems.ToStatus());
  Require(PrintPipelineFile(again.spec) == printed, "a pipeline to survive printing");
}

void FuzzConnector(const arrow::Result<connect::ConfigText>& config) {
  if (!Accepted(config.status())) return;
  // A caller's config may read no file.
  const auto compiled = connect::Compile(config->properties, {}, connect::Author::kCaller);
  for (const auto& fault : compiled.faults) {
    Require(!fault.message.empty(), "a message for each fault");
  }
}

template <typename T>
void CheckSpelling(const std::string& text) {
  T value{};
  if (!Accepted(Parse(text, value))) return;
  T again{};
  Must(Parse(Spell(value), again));
  Require(again == value, "a setting to survive spelling, not " + Spell(value));
}

void FuzzWords(const std::string& text) {
  CheckSpelling<Start>(text);
  CheckSpelling<std::chrono::milliseconds>(text);
  int64_t bytes = 0;
  Require(!Accepted(ParseSize(text, bytes)) || bytes >= 0, "no negative size");
  Accepted(CheckBrokers(text));
  Accepted(CheckRegistryUrl(text));
  Accepted(lake::ParsePartitionKeys({text}).status());
  if (const auto column = ParseColumn(text); Accepted(column.status())) {
    const std::string spelled = SqlName((*column)->name()) + " " + SqlTypeName(*(*column)->type());
    const auto again = Must(ParseColumn(spelled));
    Require(again->name() == (*column)->name(), "a column's name to survive spelling");
  }
}

void FuzzConfig(Input input) {
  const SecretScope forgets_secrets;
  const std::string text = input.Take();
  switch (input.Choose(4)) {
    case 0:
      return FuzzPipelineFile(text);
    case 1:
      return FuzzConnector(connect::ParseProperties(text));
    case 2:
      return FuzzConnector(connect::ParseConnectorJson(text));
    default:
      return FuzzWords(text);
  }
}

Strings ConfigSeeds() {
  const std::string head = "name = 'p'\ncommit_every = '2s'\n[kafka]\nbrokers = 'b:1'\n";
  const std::string connector =
      "name=c\nconnector.class=DucklakeSinkConnector\nducklake.data_path=s3://b/\n"
      "ducklake.catalog_uri=postgres:dbname=d host=h password='p w'\ns3.endpoint=e\n";
  Strings seeds = {
      Seed({0}, {head + R"([lake]
catalog = "sqlite:c.db"
[source.a]
topic = ["x", "y"]
start = "2026-03-01"
columns = ["id bigint not null", "at timestamptz"]
time = "at"
max_delay = "5s"
[sink.t]
from = "a"
table = "{topic}"
key = ["id"]
partition_by = ['day(at)']
)"}),
      Seed({0}, {head + R"(registry = "http://r:1"
client = {"linger.ms" = 5}
[source.a]
topic_pattern = '(.*)'
format = "avro"
[view."v.w"]
sql = """SELECT 1 FROM a"""
[sink.k]
from = "v.w"
topic = "out"
compression = "gzip"
)"}),
      Seed({1}, {connector + "topics=a,\\\n b\ntopic2table.map=a:t\nducklake.table.t.id-columns=i\n"
                             "ducklake.table.t.partition-by=year(at)\nerrors.tolerance=all\n"
                             "errors.deadletterqueue.topic.name=d\n#\\u00e9\nx=${env:X}"}),
      Seed({1}, {connector + "topics.regex=[a-c]+\\\\.(x|y)*\ntransforms=r\npredicates=p\n"
                             "transforms.r.type=RegexRouter\ntransforms.r.regex=(.*)\n"
                             "transforms.r.replacement=$1\ntransforms.r.predicate=p\n"
                             "predicates.p.type=HasHeaderKey\npredicates.p.name=h"}),
      Seed({1}, {connector + "topics=a\nconsumer.override.security.protocol=SASL_SSL\n"
                             "consumer.override.sasl.mechanism=PLAIN\n"
                             "consumer.override.sasl.jaas.config=a.PlainLoginModule required "
                             "username=\"u\" password='p';\nvalue.converter=AvroConverter\n"
                             "value.converter.schema.registry.url=http://u:p@r"}),
      Seed({2}, {R"({"name":"c","config":{"connector.class":"DucklakeSinkConnector","tasks.max":2,
"topics":"a","ducklake.catalog_uri":"sqlite:c.db","ducklake.data_path":"d","x":null}})"})};
  for (const char* words :
       {"group:g", "2026-03-01T09:00:00+01:00", "90s", "512MiB", "a:1,[::1]:2", "https://u:p@r/x",
        "a, bucket(16, \"i d\")", "\"a b\" map(varchar, struct(x decimal(9,2)[])) not null"}) {
    seeds.push_back(Seed({3}, {words}));
  }
  return seeds;
}

}  // namespace

const Target kConfigTarget{"config", FuzzConfig, ConfigSeeds};

}  // namespace tailrace::fuzz
