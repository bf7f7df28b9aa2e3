#include "pipeline/connect/dead_letter_topic.h"

#include "base/text.h"
#include "pipeline/connect/connector.h"
#include "runtime/dead_letters.h"
#include "tailrace/base/status.h"
#include "tailrace/kafka/producer.h"

namespace tailrace::connect {
namespace {

constexpr std::string_view kTaskClass = "com.inyo.ducklake.connect.DucklakeSinkTask";
constexpr std::string_view kException = "org.apache.kafka.connect.errors.DataException";

class Sender {
 public:
  Sender(std::shared_ptr<const Connector> connector, std::unique_ptr<Cluster> cluster,
         std::unique_ptr<Producer> producer)
      : connector_(std::move(connector)),
        settings_(*connector_->dead_letters),
        cluster_(std::move(cluster)),
        producer_(std::move(producer)) {}

  arrow::Status Send(const Rejects& rejects) {
    ARROW_RETURN_NOT_OK(Prepare());
    const auto context = [&](const LetterFacts& facts) { return Context(facts); };
    ARROW_ASSIGN_OR_RAISE(const Records letters,
                          DeadLetters(rejects, settings_.topic, *rules_, context));
    arrow::Status status = producer_->Send(letters);
    if (status.ok()) status = producer_->Flush();
    // The records will be read again, and their letters sent again.
    return status.ok() ? status : status & producer_->Abort();
  }

 private:
  arrow::Status Prepare() {
    if (rules_) return arrow::Status::OK();
    ARROW_RETURN_NOT_OK(cluster_->CreateTopic(settings_.topic, 1,
                                              {{"retention.bytes", "-1"}, {"retention.ms", "-1"}},
                                              settings_.replicas));
    ARROW_ASSIGN_OR_RAISE(TopicRules rules, cluster_->RulesOf(settings_.topic));
    if (rules.needs_keys) {
      return ConfigFault("topic " + Quoted(settings_.topic) +
                         " is compacted, so it would lose dead letters. Name another in "
                         "errors.deadletterqueue.topic.name");
    }
    ARROW_ASSIGN_OR_RAISE(rules.max_message_bytes, producer_->FitTopic(rules.max_message_bytes));
    rules_ = rules;
    return arrow::Status::OK();
  }

  std::vector<Header> Context(const LetterFacts& facts) {
    if (!settings_.with_context) return {};
    const Stage* stage = connector_->conversion->StageOf(facts.detail);
    trace_ = std::string(kException).append(": ").append(facts.detail);
    return {
        {"__connect.errors.topic", facts.topic},
        {"__connect.errors.partition", facts.partition},
        {"__connect.errors.offset", facts.offset},
        {"__connect.errors.connector.name", connector_->name},
        {"__connect.errors.task.id", "0"},
        {"__connect.errors.stage", stage ? std::string_view(stage->name) : "TASK_PUT"},
        {"__connect.errors.class.name", stage ? std::string_view(stage->class_name) : kTaskClass},
        {"__connect.errors.exception.class.name", kException},
        {"__connect.errors.exception.message", facts.detail},
        {"__connect.errors.exception.stacktrace", trace_}};
  }

  std::shared_ptr<const Connector> connector_;
  const Connector::DeadLetters& settings_;
  std::unique_ptr<Cluster> cluster_;
  std::unique_ptr<Producer> producer_;
  std::optional<TopicRules> rules_;
  std::string trace_;
};

}  // namespace

arrow::Result<std::function<arrow::Status(const Rejects&)>> MakeDeadLetterSender(
    const std::shared_ptr<const Connector>& connector) {
  if (!connector || !connector->dead_letters) return nullptr;
  const ClientOptions& client = connector->dead_letters->client;
  ARROW_ASSIGN_OR_RAISE(auto cluster, MakeCluster(client));
  ARROW_ASSIGN_OR_RAISE(auto producer, MakeProducer(client));
  const auto sender = std::make_shared<Sender>(connector, std::move(cluster), std::move(producer));
  return [sender](const Rejects& rejects) { return sender->Send(rejects); };
}

}  // namespace tailrace::connect
