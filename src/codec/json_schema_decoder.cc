#include <algorithm>
#include <map>
#include <mutex>

#include <arrow/type.h>

#include "codec/column_fit.h"
#include "codec/frame_groups.h"
#include "codec/json_rewriter.h"
#include "codec/merge_faults.h"
#include "record/bytes_builder.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/schema_codec.h"

namespace tailrace {
namespace {

using SchemaPtr = std::shared_ptr<arrow::Schema>;

constexpr size_t kMaxCachedBytes = 16 << 20;
constexpr std::string_view kNoEnvelope =
    "the value is not a JSON object of exactly \"schema\" and \"payload\". Remove `envelope` "
    "unless "
    "Connect's JsonConverter wrote it with schemas.enable=true";

/// What a record's own schema says.
struct Described {
  arrow::Result<JsonShape> shape;
  arrow::FieldVector columns;
  bool needs_rewriting = false;
};
using DescribedPtr = std::shared_ptr<const Described>;

bool NeedsRewriting(const JsonShape& shape) {
  return shape.kind >= JsonShape::Kind::kMap || std::ranges::any_of(shape.children, NeedsRewriting);
}

/// Records with plain JSON for values. A bad one has become a tombstone, so indexes are unchanged.
struct Plain {
  Records records;
  Faults faults;
  /// Each schema met, once.
  std::vector<DescribedPtr> schemas;
  Changes changes;
};

class JsonSchemaDecoder final : public Decoder {
 public:
  JsonSchemaDecoder(JsonSchemaDecoderOptions options, std::shared_ptr<Decoder> inner)
      : options_(std::move(options)),
        inner_(std::move(inner)),
        following_{options_.json.columns, options_.json.max_columns} {}

  SchemaPtr columns() const override { return inner_->columns(); }
  bool grows() const override { return inner_->grows(); }
  bool reads_changes() const override { return options_.envelope == Envelope::kDebezium; }

  arrow::Result<Decoded> Decode(const Records& records, const SchemaPtr& schema,
                                Growth growth) const override {
    ARROW_ASSIGN_OR_RAISE(Plain plain, Unwrap(records, IfPending::kFail));
    if (growth == Growth::kAsk && grows() && Grow(schema, plain) != schema) {
      return Decoded{.wants_columns = true};
    }
    ARROW_ASSIGN_OR_RAISE(Decoded decoded, inner_->Decode(plain.records, schema, growth));
    if (!plain.faults.empty() && !decoded.wants_columns) {
      decoded.faults = MergeFaults(plain.faults, decoded.faults);
    }
    if (reads_changes()) debezium::Attach(std::move(plain.changes), decoded);
    return decoded;
  }

  arrow::Result<SchemaPtr> Propose(std::span<const Records> sample,
                                   const SchemaPtr& schema) const override {
    if (!grows()) return schema;
    SchemaPtr proposed = schema;
    std::vector<Records> unwrapped;
    for (const Records& records : sample) {
      ARROW_ASSIGN_OR_RAISE(Plain plain, Unwrap(records, IfPending::kPassOver));
      proposed = Grow(proposed, plain);
      unwrapped.push_back(std::move(plain.records));
    }
    // Members that no schema lists are inferred.
    return inner_->Propose(unwrapped, proposed);
  }

 private:
  /// Even a bad record's schema counts, or else inference would type the columns by its values.
  SchemaPtr Grow(SchemaPtr schema, const Plain& plain) const {
    for (const DescribedPtr& described : plain.schemas) {
      if (!described->columns.empty()) schema = following_.Grow(schema, described->columns);
    }
    return schema;
  }

  arrow::Result<Plain> Unwrap(const Records& records, IfPending if_pending) const {
    FrameGroups groups = GroupByFrame(records, Part::kValue, options_.registry != nullptr);
    const bool has_envelopes = options_.envelope != Envelope::kNone;
    if (groups.framed.empty() && groups.faults.empty() && !has_envelopes) return Plain{records};
    if (options_.registry) {
      ARROW_RETURN_NOT_OK(FindSchemas(*options_.registry, SchemaFormat::kJson, if_pending, groups));
    }
    Plain plain;
    std::vector<std::optional<std::string_view>> bodies(records.size());
    groups.framed.push_back(std::move(groups.bare));
    for (const FrameGroup& group : groups.framed) {
      for (size_t index = 0; index < group.records.size(); ++index) {
        bodies[group.records[index]] = group.bodies[index];
      }
      if (!group.schema || options_.envelope == Envelope::kConnect || !grows()) continue;
      // A schema that cannot be followed only leaves the columns to inference.
      const auto read = [&] { return ShapeOfJsonSchema(group.schema->schema); };
      plain.schemas.push_back(Describe(group.id.ToString(), read));
    }
    BytesBuilder values;
    if (has_envelopes) {
      OpenEnvelopes(bodies, values, plain, groups.faults);
    } else {
      for (const auto& body : bodies) values.Append(body);
    }
    plain.faults = InOrder(groups.faults);
    Records::Columns columns = records.columns();
    columns.values = values.Finish();
    plain.records = records.empty() ? records : Records(records.origin(), columns);
    return plain;
  }

  void OpenEnvelopes(const std::vector<std::optional<std::string_view>>& bodies,
                     BytesBuilder& values, Plain& plain, Faults& faults) const {
    if (reads_changes()) plain.changes.of_record.resize(bodies.size());
    JsonRewriter rewriter;
    std::string_view last_text;
    DescribedPtr last;
    const auto open = [&](int32_t record, std::string_view body) {
      const auto reject = [&](Reason reason, std::string_view detail) {
        faults.Add(record, reason, detail);
        return false;
      };
      if (std::ssize(body) > kJsonMaxBytes) return reject(Reason::kTooLarge, "it is over 32 MiB");
      std::optional<JsonRewriter::Opened> opened;
      if (reads_changes()) {
        const auto event = rewriter.OpenEvent(body);
        if (!event) return reject(Reason::kMalformed, debezium::kNoEvent);
        plain.changes.of_record[record] = event->change;
        if (!Changes::SetsRow(event->change.op)) return false;
        if (event->after.empty()) return reject(Reason::kMissingValue, debezium::kNoRow);
        opened = {event->schema, event->after};
      } else {
        opened = rewriter.OpenEnvelope(body);
      }
      if (!opened) return reject(Reason::kMalformed, kNoEnvelope);
      if (opened->schema != last_text) {
        last_text = opened->schema;
        last = Describe(last_text, [&] {
          return last_text == "null" ? JsonShape() : ShapeOfConnectSchema(last_text);
        });
        if (!std::ranges::contains(plain.schemas, last)) plain.schemas.push_back(last);
      }
      if (!last->shape.ok()) return reject(Reason::kMalformed, last->shape.status().message());
      if (!last->needs_rewriting || !opened->payload.starts_with('{')) {
        values.bytes().Append(opened->payload);
      } else if (const auto* why =
                     rewriter.FromConnect(opened->payload, *last->shape, values.bytes())) {
        return reject(Reason::kMismatch, *why);
      }
      return true;
    };
    for (int32_t record = 0; record < std::ssize(bodies); ++record) {
      const int64_t start = values.bytes().size();
      if (bodies[record] && open(record, *bodies[record])) {
        values.EndValue();
      } else {
        values.bytes().Resize(start);
        values.Append(std::nullopt);
      }
    }
  }

  template <typename Read>
  DescribedPtr Describe(std::string_view key, Read read) const {
    const std::scoped_lock lock(mutex_);
    if (const auto known = described_.find(key); known != described_.end()) return known->second;
    auto described = std::make_shared<Described>(read());
    if (described->shape.ok()) {
      if (reads_changes()) {
        const JsonShape* row = described->shape->Member("after");
        described->shape = row ? JsonShape(*row) : JsonShape();
      }
      described->columns = ColumnsOfShape(*described->shape);
      described->needs_rewriting = NeedsRewriting(*described->shape);
      if (!CheckDistinctNames(described->columns).ok()) described->columns.clear();
    }
    if (cached_bytes_ > kMaxCachedBytes) {
      described_.clear();
      cached_bytes_ = 0;
    }
    cached_bytes_ += key.size() + sizeof(Described);
    return described_[std::string(key)] = described;
  }

  JsonSchemaDecoderOptions options_;
  std::shared_ptr<Decoder> inner_;
  Following following_;

  mutable std::mutex mutex_;
  /// By id, or by the text in an envelope.
  mutable std::map<std::string, DescribedPtr, std::less<>> described_;
  mutable size_t cached_bytes_ = 0;
};

}  // namespace

arrow::Result<std::shared_ptr<Decoder>> MakeJsonSchemaDecoder(JsonSchemaDecoderOptions options) {
  if (options.schema) {
    if (!options.json.columns.empty()) return ConfigFault("give a schema or columns, not both");
    ARROW_ASSIGN_OR_RAISE(options.json.columns,
                          ColumnsOfSchema(SchemaFormat::kJson, *options.schema));
    if (options.json.columns.empty()) {
      return ConfigFault("the JSON Schema must be of an object with \"properties\". List them");
    }
    options.json.infer = options.json.infer_nested = false;
  }
  ARROW_ASSIGN_OR_RAISE(auto inner, MakeJsonDecoder(options.json));
  if (!options.registry && options.envelope == Envelope::kNone) return inner;
  return std::make_shared<JsonSchemaDecoder>(std::move(options), std::move(inner));
}

}  // namespace tailrace
