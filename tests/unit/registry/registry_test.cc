#include "tailrace/registry/registry.h"

#include <thread>

#include "tailrace/base/clock.h"
#include "tailrace/base/waiter.h"
#include "tailrace/registry/loopback.h"
#include "unit/codec/codecs.h"

namespace tailrace::codecs {
namespace {

using namespace std::string_literals;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using enum SchemaFormat;

TEST(Frame, WritesIdsAndMessagePathsAsConfluentDoes) {
  const struct {
    SchemaId id;
    std::vector<int32_t> path;
    std::string want;
  } cases[] = {
      {{258}, {}, "\0\0\0\1\2"s},
      {{-1}, {0}, "\0\xff\xff\xff\xff\0"s},
      {{1}, {1, 0}, "\0\0\0\0\1\4\2\0"s},
      {{.guid = "0123456789abcdef"}, {64}, "\0010123456789abcdef\2\x80\1"s},
  };
  for (const auto& [id, path, want] : cases) {
    EXPECT_EQ(WriteFrame(id, path), want);
    EXPECT_EQ(ReadSchemaId(want), id);
    std::string_view rest = std::string_view(want).substr(FrameBytes(want));
    EXPECT_EQ(TakeMessagePath(rest).value_or(std::vector<int32_t>()), path);
    EXPECT_EQ(rest, "");
  }
}

TEST(Frame, RefusesAMalformedMessagePath) {
  for (const std::string& bad :
       {""s, "\1"s, "\2"s, "\2\1"s, "\4\2"s, "\xfe\xff\xff\xff\x0f"s, "\2\xfe\xff\xff\xff\x7f"s}) {
    std::string_view bytes = bad;
    EXPECT_FALSE(TakeMessagePath(bytes)) << testing::PrintToString(bad);
  }
}

class RegistryTest : public testing::Test {
 protected:
  std::shared_ptr<Registry> Connect(RegistryOptions options = {}) {
    options.url = server_->url() + "/";
    auto registry = Ok(Registry::Make(std::move(options)));
    registry->set_patience_ms(Registry::kEndlessPatienceMs);
    return registry;
  }

  static arrow::Result<std::vector<Registry::Found>> Find(Registry& registry, const SchemaId& id) {
    return registry.Find({&id, 1});
  }

  std::unique_ptr<LoopbackRegistry> server_ = Ok(LoopbackRegistry::Start());
};

TEST_F(RegistryTest, RegistersLooksUpAndFindsVersions) {
  const auto registry = Connect();
  const std::string subject = "a/b c?";
  EXPECT_EQ(Ok(registry->LookUp(subject, kAvro, {"one"})), nullptr);
  EXPECT_EQ(Ok(registry->Latest(subject)), nullptr);
  EXPECT_EQ(Ok(registry->First(subject)), nullptr);
  EXPECT_EQ(Ok(registry->Register(subject, kAvro, {"one"}))->number, 1);
  EXPECT_EQ(Ok(registry->Register(subject, kJson, {"two"}))->number, 2);
  EXPECT_EQ(Ok(registry->Register("other", kAvro, {"one"}))->number, 1);
  EXPECT_EQ(Ok(registry->LookUp(subject, kAvro, {"one"}))->number, 1);
  EXPECT_EQ(Ok(registry->First(subject))->schema.text, "one");
  const auto latest = Ok(registry->Latest(subject));
  EXPECT_EQ(latest->format, kJson);
  EXPECT_EQ(Ok(Find(*registry, {.guid = latest->guid}))[0].entry->schema.text, "two");
}

TEST_F(RegistryTest, FetchesAnIdOnceHoweverManyThreadsWantIt) {
  Ok(Connect()->Register("s", kAvro, {"one"}));
  const auto registry = Connect();
  {
    std::vector<std::jthread> threads(8);
    for (auto& thread : threads) {
      thread = std::jthread([&] { EXPECT_NE(Ok(Find(*registry, {1}))[0].entry, nullptr); });
    }
  }
  EXPECT_THAT(server_->requests(), Contains("GET /schemas/ids/1").Times(1));
}

TEST_F(RegistryTest, BringsImportsOnceEachAndInOrder) {
  const SchemaText order{"party.proto money.proto",
                         {{"money.proto", "cents"}, {"party.proto", "money.proto"}}};
  const int32_t id = Ok(Connect()->Register("s", kProtobuf, order))->number;
  const auto imports = Ok(Find(*Connect(), {id}))[0].entry->schema.imports;
  ASSERT_EQ(imports.size(), 2);
  EXPECT_EQ(imports[0].text, "cents");
  EXPECT_EQ(imports[1].name, "party.proto");
}

TEST_F(RegistryTest, QualifiesSubjectsAndIdsByContext) {
  const auto registry = Connect({.properties = {{"context", ".eu"}}});
  Ok(registry->Register("s", kAvro, {"one"}));
  Ok(Find(*registry, {1}));
  EXPECT_THAT(server_->requests(), Contains("GET /schemas/ids/1?subject=%3A.eu%3A"));
  EXPECT_EQ(Ok(Connect()->Latest("s")), nullptr);
  EXPECT_NE(Ok(Connect()->Latest(":.eu:s")), nullptr);
}

TEST_F(RegistryTest, ForgetsThatAnIdDidNotExist) {
  const auto registry = Connect();
  EXPECT_THAT(Ok(Find(*registry, {1}))[0].why_not, HasSubstr("has no schema 1"));
  Ok(registry->Register("s", kAvro, {"one"}));
  for (int tries = 0; tries < 600 && !Ok(Find(*registry, {1}))[0].entry; ++tries) {
    SystemClock().SleepMs(50);
  }
  EXPECT_NE(registry->Cached({1}), nullptr);
}

TEST_F(RegistryTest, TakesEveryRefusalForAnOutageAndRetriesThoseThatMayPass) {
  for (const auto& [status, want_tries] :
       {std::pair{500, 2}, {429, 2}, {408, 2}, {401, 1}, {403, 1}, {404, 1}, {302, 1}}) {
    const size_t before = server_->requests().size();
    server_->FailWith(status);
    const auto registry = Connect({.properties = {{"max.retries", "1"}}});
    EXPECT_EQ(FailureOf(Find(*registry, {1}).status()), Failure::kRetryable) << status;
    EXPECT_EQ(server_->requests().size() - before, want_tries) << status;
    EXPECT_EQ(FailureOf(registry->Register("s", kAvro, {"one"}).status()), Failure::kRetryable);
    server_->FailWith(0);
    Ok(Waiter().RetryFor([&] { return Find(*registry, {1}); }));
  }
}

TEST_F(RegistryTest, ADryRunRegistersNothing) {
  const auto registry = Connect({.dry_run = true});
  const auto entry = Ok(registry->Register("s", kAvro, {"one"}));
  EXPECT_EQ(Ok(Find(*registry, {entry->number}))[0].entry, entry);
  EXPECT_THAT(server_->requests(), ElementsAre("POST /subjects/s"));
}

TEST(Registry, WorksOfflineFromSeeds) {
  const auto registry = Ok(Registry::Make({}));
  registry->Seed({.number = 7, .schema = {"one"}}, "s");
  const auto found = Ok(registry->Find(std::vector<SchemaId>{{7}, {8}}));
  EXPECT_EQ(found[0].entry, Ok(registry->Register("s", kAvro, {"one"})));
  EXPECT_THAT(found[1].why_not, HasSubstr("not seeded"));
  EXPECT_THAT(registry->Register("s", kAvro, {"two"}).status(), IsConfigFault("Seed the schema"));
}

TEST(Registry, RefusesBadSettings) {
  for (const char* url : {"host:8081", "file:///etc", "http://", "http://a,http://b"}) {
    EXPECT_THAT(CheckRegistryUrl(url), IsConfigFault("not a registry's URL")) << url;
  }
  EXPECT_THAT(CheckRegistryProperty("contxt", "a"), IsConfigFault("Did you mean \"context\""));
  EXPECT_THAT(CheckRegistryProperty("max.retries", "-1"), IsConfigFault("whole number"));
  EXPECT_THAT(CheckRegistryProperty("context", "a\r\nb"), IsConfigFault("one line"));
  EXPECT_THAT(CheckRegistryProperty("ssl.ca.location", "gone.pem"), IsConfigFault("a file"));
}

}  // namespace
}  // namespace tailrace::codecs
