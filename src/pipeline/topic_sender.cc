#include "pipeline/topic_sender.h"

#include <algorithm>
#include <cctype>

#include <arrow/record_batch.h>
#include <fmt/format.h>

#include "base/briefly.h"
#include "base/count.h"
#include "base/text.h"
#include "codec/conform.h"
#include "pipeline/codecs.h"
#include "tailrace/record/metadata.h"
#include "topology/topic_writer.h"

namespace tailrace {
namespace {

/// Bounds both memory and the items whose fate a failure leaves unknown.
constexpr int64_t kMaxUnconfirmedBytes = 16 << 20;

arrow::Result<TopicSink> TopicSinkOf(const SendSpec& spec, bool dry_run) {
  ARROW_ASSIGN_OR_RAISE(const auto registry, RegistryFor(spec, dry_run));
  TopicSink sink{.topic = spec.topic, .key = spec.key};
  ARROW_ASSIGN_OR_RAISE(sink.encoder, EncoderFor(spec, registry));
  ARROW_ASSIGN_OR_RAISE(sink.key_encoder, KeyEncoderFor(spec, registry));
  return sink;
}

/// `rows` in the types that sinks take, with the offsets of `input` in place of any of their own.
arrow::Result<std::shared_ptr<arrow::RecordBatch>> AsOutputOf(const Records& input,
                                                              const arrow::RecordBatch& rows) {
  arrow::FieldVector fields = {MetadataFields()[3]};
  arrow::ArrayVector columns = {input.columns().offsets};
  for (int index = 0; index < rows.num_columns(); ++index) {
    const auto& field = rows.schema()->field(index);
    if (field->name() == kOffsetColumn) continue;
    const auto metadata = std::ranges::find(MetadataFields(), field->name(), &arrow::Field::name);
    const auto type =
        metadata == MetadataFields().end() ? PlainType(field->type()) : (*metadata)->type();
    auto column = rows.column(index);
    arrow::Status status = column->ValidateFull();
    if (status.ok() && !column->type()->Equals(type)) status = Conform(column, type).Value(&column);
    if (!status.ok()) {
      return ConfigFault(fmt::format("column {} is not a valid {}: {}", Quoted(field->name()),
                                     type->ToString(), status.message()));
    }
    fields.push_back(field->WithType(type));
    columns.push_back(std::move(column));
  }
  return arrow::RecordBatch::Make(arrow::schema(std::move(fields), rows.schema()->metadata()),
                                  rows.num_rows(), std::move(columns));
}

}  // namespace

arrow::Result<TopicSender> TopicSender::Open(const ClientOptions& client, std::string topic,
                                             int32_t partitions, std::string item) {
  TopicSender sender;
  sender.topic_ = std::move(topic);
  sender.partitions_ = partitions;
  sender.item_ = std::move(item);
  ARROW_ASSIGN_OR_RAISE(sender.cluster_, MakeCluster(client));
  ARROW_ASSIGN_OR_RAISE(sender.producer_, MakeProducer(client));
  return sender;
}

arrow::Status TopicSender::Describe() {
  return RetryBriefly([&] { return DescribeOnce(); });
}

arrow::Status TopicSender::DescribeOnce() {
  ARROW_ASSIGN_OR_RAISE(const auto topics, cluster_->DescribeTopics({topic_}));
  topic_exists_ = !topics.empty();
  const int32_t partitions = topic_exists_ ? topics.begin()->second.partitions : 0;
  if (topic_exists_ && partitions_ > 0 && partitions != partitions_) {
    return ConfigFault(fmt::format("topic {} exists already, with {}. Give no number of partitions",
                                   Quoted(topic_), Count(partitions, "partition")));
  }
  ARROW_ASSIGN_OR_RAISE(const TopicRules rules,
                        topic_exists_ ? cluster_->RulesOf(topic_) : TopicRules());
  return producer_->FitTopic(rules.max_message_bytes).Value(&max_record_bytes_);
}

arrow::Status TopicSender::CreateIfMissing() {
  if (topic_exists_) return arrow::Status::OK();
  return RetryBriefly([&] {
    ARROW_RETURN_NOT_OK(cluster_->CreateTopic(topic_, partitions_, {}));
    ARROW_RETURN_NOT_OK(DescribeOnce());
    return topic_exists_ ? arrow::Status::OK() : Retryable("the new topic is not ready yet");
  });
}

arrow::Status TopicSender::Send(const Records& records, int64_t items, int64_t last_item) {
  offered_ = {last_item, offered_.items + items, offered_.records + records.size(),
              offered_.bytes + records.bytes()};
  ARROW_RETURN_NOT_OK(producer_->Send(records));
  return offered_.bytes - sent_.bytes > kMaxUnconfirmedBytes ? Confirm() : arrow::Status::OK();
}

arrow::Status TopicSender::Confirm() {
  ARROW_RETURN_NOT_OK(RetryBriefly([&] { return producer_->Flush(); }));
  sent_ = offered_;
  return arrow::Status::OK();
}

std::string TopicSender::WhatWasSent() const {
  std::string text;
  if (sent_.last_item > 0) {
    text = fmt::format("Everything up to {} {} was sent ({}). ", item_, sent_.last_item,
                       Count(sent_.records, "record"));
  }
  if (offered_.last_item > sent_.last_item) {
    text += fmt::format("{:c}{}s {} to {} may or may not have arrived. ", std::toupper(item_[0]),
                        item_.substr(1), sent_.last_item + 1, offered_.last_item);
  }
  return text + (text.empty() ? "Nothing was sent" : "Nothing after that was sent");
}

std::optional<std::string> WhyTooLarge(const RecordView& record, int64_t max_record_bytes) {
  const int64_t bytes = std::ssize(record.key.value_or("")) +
                        std::ssize(record.value.value_or("")) + std::ssize(record.headers);
  if (bytes <= max_record_bytes) return std::nullopt;
  return fmt::format(
      "its record has {} bytes, and the topic's max.message.bytes leaves room for {}. Shorten it, "
      "or raise that setting",
      bytes, max_record_bytes);
}

arrow::Result<std::unique_ptr<RowSender>> RowSender::Open(
    const SendSpec& spec, const std::shared_ptr<arrow::Schema>& schema) {
  ARROW_RETURN_NOT_OK(schema->HasDistinctFieldNames()
                          ? arrow::Status::OK()
                          : ConfigFault("two columns have the same name. Rename one"));
  ARROW_ASSIGN_OR_RAISE(
      auto topic, TopicSender::Open(spec, spec.topic,
                                    static_cast<int32_t>(spec.partitions.value_or(-1)), "row"));
  std::unique_ptr<RowSender> sender(new RowSender(std::move(topic)));
  ARROW_ASSIGN_OR_RAISE(sender->sink_, TopicSinkOf(spec, /*dry_run=*/false));
  ARROW_ASSIGN_OR_RAISE(sender->rehearsal_, TopicSinkOf(spec, /*dry_run=*/true));
  ARROW_ASSIGN_OR_RAISE(auto none, EmptyBatch(schema));
  ARROW_ASSIGN_OR_RAISE(none, AsOutputOf(RecordsBuilder().Finish({}), *none));
  ARROW_RETURN_NOT_OK(CheckColumns(sender->sink_, none->schema()));
  ARROW_RETURN_NOT_OK(sender->sender_.Describe());
  return sender;
}

/// Rows count from 1, and stand for input records at those offsets, so that faults can be traced.
arrow::Result<Records> RowSender::Encode(const TopicSink& sink,
                                         std::shared_ptr<arrow::RecordBatch> rows,
                                         int64_t first_row) const {
  RecordsBuilder numbers;
  for (int64_t row = 0; row < rows->num_rows(); ++row) {
    numbers.Append({.value = "", .offset = first_row + row});
  }
  const Records input = numbers.Finish({});
  ARROW_ASSIGN_OR_RAISE(rows, AsOutputOf(input, *rows));
  std::optional<BadRows> bad;
  ARROW_ASSIGN_OR_RAISE(TopicRecords output, RetryBriefly([&] {
                          return EncodeForTopic(sink, input, {rows}, bad.emplace(input));
                        }));
  for (int64_t index = 0; index < output.records.size(); ++index) {
    const auto why = WhyTooLarge(output.records[index], sender_.max_record_bytes());
    if (why) bad->AddOutput(output.records[index], Reason::kTooLarge, *why);
  }
  const std::vector<Rejects> rejects = bad->Finish("");
  if (rejects.empty()) return std::move(output.records);
  const auto& [node, refused, faults] = rejects[0];
  return arrow::Status::Invalid("row ", refused[faults.begin()->index].offset,
                                ", counting from 1: ", faults.detail(*faults.begin()));
}

arrow::Status RowSender::Check(const std::shared_ptr<arrow::RecordBatch>& rows) {
  checked_ = std::max(checked_, offered_);
  const auto encoded = Encode(rehearsal_, rows, checked_ + 1);
  checked_ += rows->num_rows();
  return WithWhatWasSent(encoded.status());
}

arrow::Status RowSender::Send(const std::shared_ptr<arrow::RecordBatch>& rows) {
  const auto records = Encode(sink_, rows, offered_ + 1);
  ARROW_RETURN_NOT_OK(WithWhatWasSent(records.status()));
  offered_ += rows->num_rows();
  arrow::Status status = sender_.CreateIfMissing();
  if (status.ok()) status = sender_.Send(*records, rows->num_rows(), offered_);
  return status.ok() ? status : status.WithMessage(status.message(), ". ", sender_.WhatWasSent());
}

arrow::Result<int64_t> RowSender::Finish() {
  arrow::Status status = sender_.CreateIfMissing();
  if (status.ok()) status = sender_.Confirm();
  if (status.ok()) return offered_;
  return status.WithMessage(status.message(), ". ", sender_.WhatWasSent());
}

std::string RowSender::Stop() {
  ARROW_UNUSED(sender_.Confirm());  // A failure shows in what it says.
  return sender_.WhatWasSent();
}

arrow::Status RowSender::WithWhatWasSent(const arrow::Status& status) {
  return status.ok() ? status : status.WithMessage(status.message(), ". ", Stop());
}

}  // namespace tailrace
