#include "topology/topic_writer.h"

#include <algorithm>
#include <array>
#include <deque>
#include <span>
#include <vector>

#include <arrow/array/util.h>
#include <arrow/compute/api_vector.h>
#include <arrow/datum.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <fmt/format.h>

#include "base/text.h"
#include "codec/conform.h"
#include "record/bytes_builder.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/schema_codec.h"
#include "tailrace/record/metadata.h"
#include "topology/graph.h"

namespace tailrace {
namespace {

using BatchPtr = std::shared_ptr<arrow::RecordBatch>;

arrow::Result<std::vector<int>> KeyIndexes(const TopicSink& sink, const arrow::Schema& schema) {
  std::vector<int> indexes;
  for (const std::string& key : sink.key) {
    if (indexes.emplace_back(FindColumn(schema, key)) >= 0) continue;
    return ConfigFault(fmt::format("key column {} is not among its columns.{}", Quoted(key),
                                   DidYouMean(key, schema.field_names())));
  }
  return indexes;
}

arrow::Status CheckMetadataTypes(const arrow::Schema& schema) {
  for (const auto& wanted : MetadataFields()) {
    const auto field = schema.GetFieldByName(wanted->name());
    if (field && !field->type()->Equals(*wanted->type())) {
      return ConfigFault(fmt::format("column {} is {}. Make it {}", Quoted(field->name()),
                                     SqlTypeName(*field->type()), SqlTypeName(*wanted->type())));
    }
  }
  return arrow::Status::OK();
}

/// A batch's metadata columns, any of which may be missing or hold nulls.
struct Envelopes {
  explicit Envelopes(const arrow::RecordBatch& batch)
      : keys(Column<arrow::BinaryArray>(batch, kKeyColumn)),
        timestamps_ms(Column<arrow::Int64Array>(batch, kTimestampColumn)),
        offsets(Column<arrow::Int64Array>(batch, kOffsetColumn)),
        headers(Column<arrow::BinaryArray>(batch, kHeadersColumn)) {}

  template <typename Array>
  static std::shared_ptr<Array> Column(const arrow::RecordBatch& batch, std::string_view name) {
    return std::static_pointer_cast<Array>(batch.GetColumnByName(std::string(name)));
  }

  RecordView operator[](int64_t row) const {
    RecordView record;
    if (keys) record.key = (*keys)[row];
    if (timestamps_ms) record.timestamp_ms = (*timestamps_ms)[row].value_or(kNoTimestamp);
    if (offsets) record.offset = (*offsets)[row].value_or(kNoOffset);
    if (headers) record.headers = (*headers)[row].value_or(kNoHeaders);
    return record;
  }

  /// Whether the columns can go into `Records` as they are: in order, with no header to check.
  bool ArePlain() const {
    const auto is_full = [](const auto& column) { return !column || column->null_count() == 0; };
    if (!is_full(timestamps_ms) || !is_full(offsets) || !is_full(headers)) return false;
    if (offsets && !std::ranges::is_sorted(std::span(offsets->raw_values(), offsets->length()))) {
      return false;
    }
    for (int64_t row = 0; headers && row < headers->length(); ++row) {
      if (headers->GetView(row) != kNoHeaders) return false;
    }
    return true;
  }

  /// One record for each row, without a copy. The columns must be plain.
  arrow::Result<Records::Columns> Around(std::shared_ptr<arrow::BinaryArray> values) const {
    const int64_t rows = values->length();
    Records::Columns columns{keys, std::move(values), timestamps_ms, offsets, headers};
    ARROW_RETURN_NOT_OK(Supply(columns.keys, arrow::BinaryScalar(), rows));
    ARROW_RETURN_NOT_OK(Supply(columns.timestamps_ms, arrow::Int64Scalar(kNoTimestamp), rows));
    ARROW_RETURN_NOT_OK(Supply(columns.offsets, arrow::Int64Scalar(kNoOffset), rows));
    ARROW_RETURN_NOT_OK(
        Supply(columns.headers, arrow::BinaryScalar(std::string(kNoHeaders)), rows));
    return columns;
  }

  template <typename Array>
  static arrow::Status Supply(std::shared_ptr<Array>& column, const arrow::Scalar& value,
                              int64_t rows) {
    if (column) return arrow::Status::OK();
    ARROW_ASSIGN_OR_RAISE(auto repeated, arrow::MakeArrayFromScalar(value, rows));
    column = std::static_pointer_cast<Array>(std::move(repeated));
    return arrow::Status::OK();
  }

  std::shared_ptr<arrow::BinaryArray> keys;
  std::shared_ptr<arrow::Int64Array> timestamps_ms;
  std::shared_ptr<arrow::Int64Array> offsets;
  std::shared_ptr<arrow::BinaryArray> headers;
};

/// A record with no key goes to any partition, and cannot be compacted or deleted. So the null
/// group's key is a NUL byte, and a text of only NULs gains one.
std::shared_ptr<arrow::BinaryArray> WithNullAsKey(std::shared_ptr<arrow::BinaryArray> keys) {
  const auto is_blank = [](const std::optional<std::string_view>& key) {
    return !key || (key->starts_with('\0') && key->find_first_not_of('\0') == key->npos);
  };
  if (std::none_of(keys->begin(), keys->end(), is_blank)) return keys;
  BytesBuilder builder;
  for (const auto key : *keys) {
    if (is_blank(key)) builder.bytes().Push('\0');
    builder.Append(key.value_or(""));
  }
  return builder.Finish();
}

class TopicWriter {
 public:
  /// `input` is empty for results, which come from no record.
  TopicWriter(const TopicSink& sink, const Records& input, BadRows& bad, bool by_group = false)
      : sink_(sink), input_(input), bad_(bad), by_group_(by_group) {
    if (input.empty() || input.columns().values->null_count() == 0) return;
    for (int64_t index = 0; index < input.size(); ++index) {
      if (!input[index].value) tombstones_.push_back(input[index]);
    }
  }

  /// `alone` says that nothing else is added.
  arrow::Status Add(BatchPtr batch, bool alone) {
    ARROW_RETURN_NOT_OK(CheckColumns(sink_, batch->schema()));
    std::shared_ptr<arrow::BinaryArray> keys;
    if (!sink_.key.empty() || by_group_) {
      ARROW_ASSIGN_OR_RAISE(keys, EncodeKeys(batch));
    }
    Envelopes envelopes(*batch);
    if (keys) {
      if (!input_.empty()) NoteRekeying(envelopes, *keys);
      envelopes.keys = keys;
    }
    const std::vector<int32_t> breaks = Breaks(envelopes, batch->num_rows());
    ARROW_ASSIGN_OR_RAISE(Encoded encoded,
                          Encode(Part::kValue, *batch,
                                 {sink_.topic, WithPayloadNames(*WithoutMetadata(*batch)),
                                  envelopes.headers, breaks}));
    if (alone && tombstones_.empty() && !adds_frames_ &&
        encoded.values->length() == batch->num_rows() && envelopes.ArePlain()) {
      return envelopes.Around(std::move(encoded.values)).Value(&whole_.emplace());
    }
    outputs_.reserve(outputs_.size() + encoded.row_of_value.size());
    for (int64_t index = 0; index < encoded.values->length(); ++index) {
      RecordView record = envelopes[encoded.row_of_value[index]];
      record.value = (*encoded.values)[index];
      if (record.headers == kNoHeaders || DecodeHeaders(record.headers, headers_)) [[likely]] {
        if (record.headers != kNoHeaders || adds_frames_) Reframe(record);
        outputs_.push_back(record);
      } else {
        record.headers = kNoHeaders;
        bad_.AddOutput(record, Reason::kUnencodable, "__headers is not a list of headers");
      }
    }
    // What the views point into.
    kept_.insert(kept_.end(), {encoded.values, envelopes.keys, envelopes.headers});
    return arrow::Status::OK();
  }

  arrow::Status AddDeletes(BatchPtr batch) {
    ARROW_ASSIGN_OR_RAISE(const auto keys, EncodeKeys(batch));
    for (const auto key : *keys) {
      RecordView& tombstone = outputs_.emplace_back(key);
      if (adds_frames_) Reframe(tombstone);
    }
    kept_.push_back(keys);
    return arrow::Status::OK();
  }

  TopicRecords Finish() {
    if (whole_) return {Records({sink_.topic, kAnyPartition}, *whole_), first_rekeyed_};
    // In input order, a key's last record is the same however the input was batched.
    outputs_.append_range(tombstones_);
    if (!input_.empty() && !std::ranges::is_sorted(outputs_, {}, &RecordView::offset)) {
      std::ranges::stable_sort(outputs_, {}, &RecordView::offset);
    }
    RecordsBuilder builder;
    builder.ReserveLike(input_);
    for (const RecordView& record : outputs_) builder.Append(record);
    return {builder.Finish({sink_.topic, kAnyPartition}), first_rekeyed_};
  }

 private:
  /// A header that names the schema of a key or value must not outlive those bytes. `headers_` are
  /// the record's, if it has any.
  void Reframe(RecordView& record) {
    if (record.headers == kNoHeaders) headers_.clear();
    bool changed = false;
    for (const Part part : {Part::kValue, Part::kKey}) {
      const std::string_view name = FrameHeader(part);
      const std::string& frame = frames_[static_cast<size_t>(part)];
      if (frame.empty() && !std::ranges::contains(headers_, name, &Header::key)) continue;
      const auto bytes = part == Part::kKey ? &RecordView::key : &RecordView::value;
      const auto origin = input_.Find(record.offset);
      if (frame.empty() && origin && input_[*origin].*bytes == record.*bytes) continue;
      std::erase_if(headers_, [&](const Header& header) { return header.key == name; });
      if (!frame.empty()) headers_.push_back({name, frame});
      changed = true;
    }
    if (changed) record.headers = reframed_.emplace_back(EncodeHeaders(headers_));
  }

  arrow::Result<Encoded> Encode(Part part, const arrow::RecordBatch& batch,
                                const Outgoing& outgoing) {
    const Encoder& encoder = part == Part::kKey ? *sink_.key_encoder : *sink_.encoder;
    if (const auto* framing = dynamic_cast<const SchemaEncoder*>(&encoder)) {
      std::string& frame = frames_[static_cast<size_t>(part)];
      ARROW_ASSIGN_OR_RAISE(frame, framing->HeaderFor(outgoing));
      adds_frames_ |= !frame.empty();
    }
    ARROW_ASSIGN_OR_RAISE(Encoded encoded, Catching([&] { return encoder.Encode(outgoing); }));
    for (const auto& fault : encoded.faults) {
      bad_.AddRow(batch, fault.index, fault.reason, encoded.faults.detail(fault));
    }
    return encoded;
  }

  /// Leaves in `batch` the rows that have a key.
  arrow::Result<std::shared_ptr<arrow::BinaryArray>> EncodeKeys(BatchPtr& batch) {
    if (sink_.key.empty()) {
      BytesBuilder only_group;
      while (only_group.size() < batch->num_rows()) only_group.Append("{}");
      return only_group.Finish();
    }
    ARROW_ASSIGN_OR_RAISE(const auto indexes, KeyIndexes(sink_, *batch->schema()));
    ARROW_ASSIGN_OR_RAISE(const BatchPtr columns, batch->SelectColumns(indexes));
    ARROW_ASSIGN_OR_RAISE(const Encoded keys,
                          Encode(Part::kKey, *batch, {sink_.topic, WithPayloadNames(*columns)}));
    if (!keys.faults.empty()) {
      EnsureKernels();
      const auto rows = std::make_shared<arrow::Int32Array>(std::ssize(keys.row_of_value),
                                                            arrow::Buffer::Wrap(keys.row_of_value));
      ARROW_ASSIGN_OR_RAISE(const arrow::Datum taken, arrow::compute::Take(batch, rows));
      batch = taken.record_batch();
    }
    return by_group_ ? WithNullAsKey(keys.values) : keys.values;
  }

  void NoteRekeying(const Envelopes& envelopes, const arrow::BinaryArray& keys) {
    for (int64_t row = 0; row < keys.length(); ++row) {
      const RecordView record = envelopes[row];
      if (record.key != keys[row]) {
        first_rekeyed_ = std::min(record.offset, first_rekeyed_.value_or(record.offset));
      }
    }
  }

  std::vector<int32_t> Breaks(const Envelopes& envelopes, int64_t rows) const {
    std::vector<int32_t> breaks;
    if (!sink_.encoder->packs_rows()) return breaks;
    const auto next_tombstone = [&](const RecordView& record) {
      return std::ranges::lower_bound(tombstones_, record.offset, {}, &RecordView::offset);
    };
    for (int32_t row = 1; row < rows; ++row) {
      const RecordView last = envelopes[row - 1];
      const RecordView next = envelopes[row];
      if (last.key != next.key || last.timestamp_ms != next.timestamp_ms ||
          last.headers != next.headers || next_tombstone(last) != next_tombstone(next)) {
        breaks.push_back(row);
      }
    }
    return breaks;
  }

  const TopicSink& sink_;
  const Records& input_;
  BadRows& bad_;
  bool by_group_;
  std::vector<RecordView> tombstones_;
  std::vector<RecordView> outputs_;
  /// Instead of `outputs_`, where the one batch needs nothing done record by record.
  std::optional<Records::Columns> whole_;
  arrow::ArrayVector kept_;
  std::vector<Header> headers_;
  /// What the encoders want in each `Part`'s header.
  std::array<std::string, 2> frames_;
  bool adds_frames_ = false;
  std::deque<std::string> reframed_;
  std::optional<int64_t> first_rekeyed_;
};

}  // namespace

arrow::Status CheckColumns(const TopicSink& sink, const std::shared_ptr<arrow::Schema>& schema) {
  ARROW_RETURN_NOT_OK(CheckMetadataTypes(*schema));
  ARROW_RETURN_NOT_OK(sink.encoder->Check(*WithoutMetadata(*schema)));
  if (sink.key.empty()) return arrow::Status::OK();
  ARROW_ASSIGN_OR_RAISE(const auto indexes, KeyIndexes(sink, *schema));
  arrow::FieldVector fields;
  for (const int index : indexes) fields.push_back(schema->field(index));
  return At("its key", sink.key_encoder->Check(arrow::Schema(fields)));
}

arrow::Status Prewarm(const Topology& topology) {
  for (const Topology::Entry& entry : topology.entries()) {
    const auto* sink = RoleOf<TopicSink>(entry);
    if (!sink) continue;
    ARROW_ASSIGN_OR_RAISE(const auto schema, topology.SchemaOf(topology.node(entry.parents[0])));
    if (!schema) continue;
    ARROW_ASSIGN_OR_RAISE(const BatchPtr none, EmptyBatch(schema));
    const auto encode = [&](const Encoder& encoder, const BatchPtr& rows) {
      return At(Describe(entry), encoder.Encode({sink->topic, WithPayloadNames(*rows)}).status());
    };
    ARROW_RETURN_NOT_OK(encode(*sink->encoder, WithoutMetadata(*none)));
    if (sink->key.empty()) continue;
    ARROW_ASSIGN_OR_RAISE(const auto indexes, KeyIndexes(*sink, *schema));
    ARROW_ASSIGN_OR_RAISE(const BatchPtr keys, none->SelectColumns(indexes));
    ARROW_RETURN_NOT_OK(encode(*sink->key_encoder, keys));
  }
  return arrow::Status::OK();
}

arrow::Result<TopicRecords> EncodeForTopic(const TopicSink& sink, const Records& input,
                                           const arrow::RecordBatchVector& batches, BadRows& bad) {
  TopicWriter writer(sink, input, bad);
  for (const BatchPtr& batch : batches) {
    if (batch->num_rows() > 0) ARROW_RETURN_NOT_OK(writer.Add(batch, batches.size() == 1));
  }
  return writer.Finish();
}

arrow::Result<Records> EncodeResults(const TopicSink& sink, const BatchPtr& rows, bool by_group,
                                     BadRows& bad) {
  TopicWriter writer(sink, bad.input(), bad, by_group);
  ARROW_RETURN_NOT_OK(writer.Add(rows, /*alone=*/true));
  return writer.Finish().records;
}

arrow::Result<Records> EncodeDeletes(const TopicSink& sink, const BatchPtr& keys, BadRows& bad) {
  TopicWriter writer(sink, bad.input(), bad, /*by_group=*/true);
  ARROW_RETURN_NOT_OK(writer.AddDeletes(keys));
  return writer.Finish().records;
}

Records RejectTombstones(const Records& records, const Records& input, int64_t offset,
                         BadRows& bad) {
  if (input.columns().values->null_count() == 0) return records;
  RecordsBuilder kept;
  for (int64_t index = 0; index < records.size(); ++index) {
    const RecordView record = records[index];
    const auto origin = record.value ? std::nullopt : input.Find(record.offset);
    if (origin && !input[*origin].value && record.offset >= offset) {
      bad.AddRecord(*origin, Reason::kUnencodable,
                    "a tombstone has only its old key, and this sink's key columns have differed "
                    "from their record's key. Remove the sink's key to pass tombstones on");
    } else {
      kept.Append(record);
    }
  }
  return kept.Finish(records.origin());
}

}  // namespace tailrace
