#include "lake/reject_rows.h"

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_nested.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/builder_time.h>
#include <arrow/record_batch.h>
#include <arrow/table_builder.h>

#include "base/text.h"

namespace tailrace::lake {
namespace {

const std::shared_ptr<arrow::Schema>& RejectSchema() {
  using arrow::field;
  static const auto schema = arrow::schema(
      {field("pipeline", arrow::utf8()), field("node", arrow::utf8()),
       field("topic", arrow::utf8()), field("partition", arrow::int32()),
       field("offset", arrow::int64()),
       field("timestamp", arrow::timestamp(arrow::TimeUnit::MICRO, "UTC")),
       field("key", arrow::binary()), field("value", arrow::binary()),
       field("headers", arrow::list(arrow::struct_(
                            {field("key", arrow::utf8()), field("value", arrow::binary())}))),
       field("reason", arrow::utf8()), field("detail", arrow::utf8())});
  return schema;
}

arrow::Status AppendBytes(arrow::ArrayBuilder* builder, std::optional<std::string_view> bytes) {
  return bytes ? static_cast<arrow::BinaryBuilder*>(builder)->Append(*bytes)
               : builder->AppendNull();
}

/// One byte that is not UTF-8 would make DuckDB refuse the whole file.
arrow::Status AppendText(arrow::ArrayBuilder* builder, std::string_view text) {
  return IsUtf8(text) ? AppendBytes(builder, text) : AppendBytes(builder, Printable(text));
}

arrow::Status AppendTime(arrow::TimestampBuilder& builder, int64_t timestamp_ms) {
  const bool known = timestamp_ms >= 0 && timestamp_ms < INT64_MAX / 1000;
  return known ? builder.Append(timestamp_ms * 1000) : builder.AppendNull();
}

arrow::Status AppendHeaders(arrow::ListBuilder& lists, std::string_view encoded) {
  std::vector<Header> headers;
  if (!DecodeHeaders(encoded, headers)) return lists.AppendNull();
  ARROW_RETURN_NOT_OK(lists.Append());
  auto& entries = static_cast<arrow::StructBuilder&>(*lists.value_builder());
  for (const Header& header : headers) {
    ARROW_RETURN_NOT_OK(entries.Append());
    ARROW_RETURN_NOT_OK(AppendText(entries.field_builder(0), header.key));
    ARROW_RETURN_NOT_OK(AppendBytes(entries.field_builder(1), header.value));
  }
  return arrow::Status::OK();
}

}  // namespace

arrow::Result<BatchPtr> RejectRows(const std::string& pipeline, const Rejects& rejects) {
  ARROW_ASSIGN_OR_RAISE(
      const auto rows, arrow::RecordBatchBuilder::Make(RejectSchema(), arrow::default_memory_pool(),
                                                       rejects.faults.size()));
  const TopicPartition& origin = rejects.input.origin();
  for (const Faults::Fault& fault : rejects.faults) {
    const RecordView record = rejects.input[fault.index];
    ARROW_RETURN_NOT_OK(AppendText(rows->GetField(0), pipeline));
    ARROW_RETURN_NOT_OK(AppendText(rows->GetField(1), rejects.node));
    ARROW_RETURN_NOT_OK(AppendText(rows->GetField(2), origin.topic));
    ARROW_RETURN_NOT_OK(rows->GetFieldAs<arrow::Int32Builder>(3)->Append(origin.partition));
    ARROW_RETURN_NOT_OK(rows->GetFieldAs<arrow::Int64Builder>(4)->Append(record.offset));
    ARROW_RETURN_NOT_OK(
        AppendTime(*rows->GetFieldAs<arrow::TimestampBuilder>(5), record.timestamp_ms));
    ARROW_RETURN_NOT_OK(AppendBytes(rows->GetField(6), record.key));
    ARROW_RETURN_NOT_OK(AppendBytes(rows->GetField(7), record.value));
    ARROW_RETURN_NOT_OK(AppendHeaders(*rows->GetFieldAs<arrow::ListBuilder>(8), record.headers));
    ARROW_RETURN_NOT_OK(AppendText(rows->GetField(9), ReasonName(fault.reason)));
    ARROW_RETURN_NOT_OK(AppendText(rows->GetField(10), rejects.faults.detail(fault)));
  }
  return rows->Flush(/*reset_builders=*/false);
}

}  // namespace tailrace::lake
