#include "codec/connect/converters.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <numeric>

#include <arrow/record_batch.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/replace.h"
#include "base/text.h"
#include "codec/connect/arrow_cells.h"
#include "codec/connect/envelope.h"
#include "codec/connect/json_cells.h"
#include "codec/frame_groups.h"
#include "record/types.h"
#include "tailrace/base/status.h"
#include "tailrace/codec/arrow_ipc.h"
#include "tailrace/codec/schema_codec.h"
#include "tailrace/record/metadata.h"
#include "tailrace/record/sink.h"

namespace tailrace::connect {
namespace {

using Format = ConverterSpec::Format;
using Bytes = std::shared_ptr<arrow::BinaryArray>;

constexpr std::string_view kClasses[] = {"org.apache.kafka.connect.converters.ByteArrayConverter",
                                         "org.apache.kafka.connect.storage.StringConverter",
                                         "org.apache.kafka.connect.json.JsonConverter",
                                         "com.inyo.ducklake.connect.ArrowIpcConverter",
                                         "io.confluent.connect.avro.AvroConverter",
                                         "io.confluent.connect.protobuf.ProtobufConverter",
                                         "io.confluent.connect.json.JsonSchemaConverter"};

/// A sheet takes no further record once it has so many bytes.
constexpr int32_t kSheetBytes = 32 << 10;

const Bytes& BytesOf(const Records& records, Part part) {
  return part == Part::kKey ? records.columns().keys : records.columns().values;
}

/// The rows of one Arrow schema, on their way into sheets.
class TypedRows {
 public:
  static arrow::Result<TypedRows> Make(const arrow::RecordBatch& batch, bool is_arrow_ipc) {
    TypedRows rows;
    for (int index = 0; index < batch.num_columns(); ++index) {
      const std::string& name = batch.column_name(index);
      if (!is_arrow_ipc && (name == kRescuedColumn || name.starts_with(kAbsentPrefix))) continue;
      ARROW_ASSIGN_OR_RAISE(
          ArrowCells cells,
          ArrowCells::Make(std::string(is_arrow_ipc ? name : PayloadName(name)),
                           batch.column(index),
                           is_arrow_ipc ? Cell::Type::kVarchar : Cell::Type::kString));
      const auto absent =
          is_arrow_ipc ? nullptr : batch.GetColumnByName(std::string(kAbsentPrefix) + name);
      rows.columns_.emplace_back(std::move(cells),
                                 std::static_pointer_cast<arrow::BooleanArray>(absent));
    }
    return rows;
  }

  /// Says that the sheet's `row` is to be this batch's row `index`.
  void Want(int row, int64_t index) { wanted_.emplace_back(row, index); }

  void Fill(Sheet& sheet, Side& side) {
    if (wanted_.empty()) return;
    for (const auto& [row, index] : wanted_) {
      side.whole[row].kind = Cell::Kind::kSpread;
      side.declared[row] = true;
    }
    for (auto& [cells, absent] : columns_) {
      if (side.full()) {
        for (const auto& [row, index] : wanted_) sheet.FailFull(row);
        break;
      }
      Column& column = side.Get(cells.name());
      for (const auto& [row, index] : wanted_) {
        if (absent && absent->Value(index)) continue;
        if (const auto cell = cells.Get(index, sheet.arena)) {
          sheet.Add(column, row, *cell);
        } else {
          sheet.Fail(
              row, Reason::kMismatch,
              fmt::format("field {} has a value that no column can hold", Quoted(cells.name())));
        }
      }
    }
    wanted_.clear();
  }

 private:
  /// Each perhaps with marks where the record lacked the field.
  std::vector<std::pair<ArrowCells, std::shared_ptr<arrow::BooleanArray>>> columns_;
  std::vector<std::pair<int, int64_t>> wanted_;
};

class BytesReader final : public PartReader {
 public:
  BytesReader(const Bytes& bytes, bool is_text) : PartReader(bytes), is_text_(is_text) {}

  void Fill(Sheet& sheet, Side& side) override {
    for (const int row : sheet.live()) {
      side.declared[row] = true;
      const auto bytes = (*bytes_)[sheet.record[row]];
      if (!bytes) continue;
      side.whole[row] =
          is_text_ ? Cell::Text(*bytes) : Cell::Of(Cell::Kind::kBytes, Cell::Type::kBytes, *bytes);
      // A key is never stored, so its bytes cannot spoil a column.
      if (is_text_ && &side == &sheet.value && !IsUtf8(*bytes)) {
        sheet.Fail(row, Reason::kMalformed, "it is not UTF-8 text");
      }
    }
  }

 private:
  bool is_text_;
};

class JsonPartReader : public PartReader {
 public:
  JsonPartReader(const Bytes& bytes, const ConverterSpec& spec) : PartReader(bytes) {
    if (spec.has_envelopes) envelopes_.emplace(spec.nulls_take_defaults);
  }

  void Fill(Sheet& sheet, Side& side) override {
    JsonRows plain(sheet, side);
    const Rows rows = sheet.live();
    if (envelopes_) {
      envelopes_->Trim();
    } else if (rows.size() > 1 && bytes_->GetView(sheet.record[rows[0]]).starts_with('{')) {
      plain.Expect({bytes_->GetView(sheet.record[rows.front()]).begin(),
                    bytes_->GetView(sheet.record[rows.back()]).end()});
    }
    for (const int row : rows) {
      const auto json = (*bytes_)[sheet.record[row]];
      if (!json) continue;
      envelopes_ ? envelopes_->Read(sheet, side, row, *json) : plain.Read(row, *json);
    }
  }

 private:
  std::optional<EnvelopeReader> envelopes_;
};

/// Values that are each an Arrow IPC stream of many rows, or else JSON.
class ArrowOrJsonReader final : public JsonPartReader {
 public:
  using JsonPartReader::JsonPartReader;

  bool Advance(Sheet& sheet) override {
    while (next_row_ == row_count_) {
      row_count_ = next_row_ = 0;
      if (next_record_ == bytes_->length()) return false;
      const int64_t last = std::min<int64_t>(bytes_->length(), next_record_ + kSheetRows);
      int64_t end = next_record_;
      while (end < last && !IsArrow(bytes_->GetView(end))) ++end;
      if (end > next_record_) {
        TakeRecords(sheet, end);
        return true;
      }
      rows_ = ReadStream(bytes_->GetView(next_record_++));
    }
    sheet.Start(static_cast<int>(std::min<int64_t>(kSheetRows, row_count_ - next_row_)));
    sheet.record.fill(static_cast<int32_t>(next_record_ - 1));
    next_row_ += sheet.size();
    return true;
  }

  void Fill(Sheet& sheet, Side& side) override {
    if (row_count_ == 0) return JsonPartReader::Fill(sheet, side);
    for (const int row : sheet.live()) {
      if (rows_.ok()) {
        rows_->Want(row, next_row_ - sheet.size() + row);
      } else {
        sheet.Fail(row, Reason::kMalformed, rows_.status().message());
      }
    }
    if (rows_.ok()) rows_->Fill(sheet, side);
  }

 private:
  static bool IsArrow(std::string_view value) {
    return value.starts_with('\xff') || value.starts_with("ARROW1");
  }

  arrow::Result<TypedRows> ReadStream(std::string_view value) {
    row_count_ = 1;  // For a failure to be laid on.
    ARROW_ASSIGN_OR_RAISE(const auto batch, DeserializeBatch(value));
    ARROW_ASSIGN_OR_RAISE(TypedRows rows, TypedRows::Make(*batch, /*is_arrow_ipc=*/true));
    row_count_ = batch->num_rows();
    return rows;
  }

  arrow::Result<TypedRows> rows_;
  int64_t row_count_ = 0;
  int64_t next_row_ = 0;
};

class PlainConverter final : public Converter {
 public:
  PlainConverter(const ConverterSpec& spec, Part part) : spec_(spec), part_(part) {}

  arrow::Result<std::unique_ptr<PartReader>> Open(const Records& records) const override {
    const Bytes& bytes = BytesOf(records, part_);
    if (spec_.format == Format::kJson) return std::make_unique<JsonPartReader>(bytes, spec_);
    if (spec_.format == Format::kArrow && part_ == Part::kValue) {
      return std::make_unique<ArrowOrJsonReader>(bytes, spec_);
    }
    return std::make_unique<BytesReader>(bytes, spec_.format == Format::kString);
  }

 private:
  ConverterSpec spec_;
  Part part_;
};

/// Records that have been decoded, each writer's schema by itself.
class FramedReader final : public PartReader {
 public:
  explicit FramedReader(const Bytes& bytes) : PartReader(bytes), places_(bytes->length()) {}

  arrow::Status Add(const Decoded& decoded, std::span<const int32_t> records) {
    ARROW_ASSIGN_OR_RAISE(groups_.emplace_back(), TypedRows::Make(*decoded.rows, false));
    for (int32_t row = 0; row < std::ssize(decoded.record_of_row); ++row) {
      places_[records[decoded.record_of_row[row]]] = {&groups_.back(), row};
    }
    for (const auto& fault : decoded.faults) {
      places_[records[fault.index]].index = static_cast<int32_t>(faults_.size());
      faults_.Add(0, fault.reason, decoded.faults.detail(fault));
    }
    return arrow::Status::OK();
  }

  void Fill(Sheet& sheet, Side& side) override {
    for (const int row : sheet.live()) {
      const auto [group, index] = places_[sheet.record[row]];
      if (group) {
        group->Want(row, index);
      } else if (index >= 0) {
        const Faults::Fault& fault = faults_.begin()[index];
        sheet.Fail(row, fault.reason, faults_.detail(fault));
      }
    }
    for (TypedRows& group : groups_) group.Fill(sheet, side);
  }

 private:
  /// A row of a group; else a fault; else the record is null.
  struct Place {
    TypedRows* group = nullptr;
    int32_t index = -1;
  };

  std::deque<TypedRows> groups_;
  std::vector<Place> places_;
  Faults faults_;
};

class FramedConverter final : public Converter {
 public:
  FramedConverter(Format format, Part part, std::shared_ptr<Registry> registry)
      : format_(format), part_(part), registry_(std::move(registry)) {}

  arrow::Status Start() {
    ARROW_ASSIGN_OR_RAISE(decoder_, DecoderOver(registry_));
    ARROW_ASSIGN_OR_RAISE(rewritten_, Registry::Make({}));
    return DecoderOver(rewritten_).Value(&rewritten_decoder_);
  }

  arrow::Result<std::unique_ptr<PartReader>> Open(const Records& given) const override {
    const Records records = format_ == Format::kJsonSchema ? AsValues(given) : given;
    auto reader = std::make_unique<FramedReader>(BytesOf(given, part_));
    for (const auto& [schema, indexes] : BySchema(records)) {
      ARROW_ASSIGN_OR_RAISE(const Decoded decoded, Decode(schema, Select(records, indexes)));
      ARROW_RETURN_NOT_OK(reader->Add(decoded, indexes));
    }
    return reader;
  }

 private:
  arrow::Result<std::shared_ptr<Decoder>> DecoderOver(std::shared_ptr<Registry> registry) const {
    constexpr int kMaxFields = 10'000;
    if (format_ == Format::kJsonSchema) {
      return MakeJsonSchemaDecoder(
          {.json = {.infer = true, .max_columns = kMaxFields}, .registry = std::move(registry)});
    }
    return MakeSchemaDecoder(
        {.format = format_ == Format::kAvro ? SchemaFormat::kAvro : SchemaFormat::kProtobuf,
         .registry = std::move(registry),
         .part = part_,
         .max_columns = kMaxFields});
  }

  /// Connect knows nothing of Debezium's logical types, so the connector's tables hold them as they
  /// are written. A schema that names any is read from a copy that does not.
  arrow::Result<const Decoder*> DecoderOf(const Records& records) const {
    constexpr std::string_view kPackage = "\"io.debezium.time.";
    if (format_ != Format::kAvro) return decoder_.get();
    const FrameGroups first = GroupByFrame(records.Slice(0, 1), part_, /*look_for_frames=*/true);
    if (first.framed.empty()) return decoder_.get();
    const SchemaId& id = first.framed[0].id;
    if (rewritten_->Cached(id)) return rewritten_decoder_.get();
    ARROW_ASSIGN_OR_RAISE(const auto found, registry_->Find({&id, 1}));
    if (!found[0].entry || !found[0].entry->schema.text.contains(kPackage)) return decoder_.get();
    RegisteredSchema copy = *found[0].entry;
    copy.number = id.number;
    copy.guid = id.guid;
    copy.schema.text = ReplaceAll(copy.schema.text, kPackage, "\"");
    rewritten_->Seed(std::move(copy));
    return rewritten_decoder_.get();
  }

  /// The JSON decoder reads only values.
  Records AsValues(const Records& records) const {
    if (part_ == Part::kValue) return records;
    RecordsBuilder keys;
    for (const auto key : *records.columns().keys) keys.Append({.value = key});
    return keys.Finish(records.origin());
  }

  /// The records of each schema and message. Those that name none come under "".
  std::map<std::string, std::vector<int32_t>> BySchema(const Records& records) const {
    FrameGroups groups =
        GroupByFrame(records, format_ == Format::kJsonSchema ? Part::kValue : part_,
                     /*look_for_frames=*/true);
    std::map<std::string, std::vector<int32_t>> by_schema;
    for (const FrameGroup& group : groups.framed) {
      const std::string id =
          fmt::format("{} {}", group.id.ToString(), group.header_rest.value_or(""));
      std::vector<int32_t>& first_message = by_schema[id];
      for (size_t index = 0; index < group.records.size(); ++index) {
        std::string_view body = group.bodies[index];
        if (format_ != Format::kProtobuf || group.header_rest || body.starts_with('\0')) {
          first_message.push_back(group.records[index]);
        } else {
          const auto path = TakeMessagePath(body).value_or(std::vector<int32_t>());
          by_schema[fmt::format("{} {}", id, path)].push_back(group.records[index]);
        }
      }
    }
    by_schema[""] = std::move(groups.bare.records);
    for (const auto& fault : groups.faults)
      by_schema[""].push_back(static_cast<int32_t>(fault.index));
    std::erase_if(by_schema, [](const auto& entry) { return entry.second.empty(); });
    return by_schema;
  }

  static Records Select(const Records& records, const std::vector<int32_t>& indexes) {
    if (std::ssize(indexes) == records.size() && std::ranges::is_sorted(indexes)) return records;
    RecordsBuilder selected;
    for (const int32_t index : indexes) selected.Append(records[index]);
    return selected.Finish(records.origin());
  }

  arrow::Result<Decoded> Decode(const std::string& schema, const Records& records) const {
    constexpr size_t kMaxSchemas = 10'000;
    ARROW_ASSIGN_OR_RAISE(const Decoder* decoder, DecoderOf(records));
    std::unique_lock lock(mutex_);
    auto columns = columns_.contains(schema) ? columns_.at(schema) : decoder->columns();
    lock.unlock();
    ARROW_ASSIGN_OR_RAISE(Decoded decoded, decoder->Decode(records, columns, Growth::kAsk));
    if (!decoded.wants_columns) return decoded;
    ARROW_ASSIGN_OR_RAISE(columns, decoder->Propose({&records, 1}, columns));
    if (format_ == Format::kJsonSchema) {
      arrow::FieldVector fields = columns->fields();
      for (auto& field : fields) field = WithTag(*field, kHasDefaultTag, "true");
      columns = arrow::schema(std::move(fields));
    }
    lock.lock();
    if (columns_.size() == kMaxSchemas) columns_.clear();
    columns_[schema] = columns;
    lock.unlock();
    return decoder->Decode(records, columns, Growth::kSettled);
  }

  Format format_;
  Part part_;
  std::shared_ptr<Registry> registry_;
  std::shared_ptr<Decoder> decoder_;
  std::shared_ptr<Registry> rewritten_;
  std::shared_ptr<Decoder> rewritten_decoder_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::shared_ptr<arrow::Schema>> columns_;
};

void ReadStringSettings(const Settings& settings) {
  for (const char* key : {"converter.encoding", "encoding"}) {
    settings.Choice(key, {"UTF-8", "UTF8"});
  }
}

void ReadFramedSettings(const Settings& settings) {
  for (const char* key :
       {"auto.register.schemas", "use.latest.version", "latest.compatibility.strict",
        "normalize.schemas", "key.subject.name.strategy", "value.subject.name.strategy",
        "schemas.enable"}) {
    settings.Note(key, "each record is read by the schema whose id it carries");
  }
  for (const char* key : {"enhanced.avro.schema.support", "enhanced.protobuf.schema.support",
                          "connect.meta.data", "scrub.invalid.names"}) {
    settings.Note(key, "the names of schemas are not stored");
  }
  for (const char* key : {"schemas.cache.config", "max.schemas.per.subject"}) {
    settings.Note(key, "the cache of schemas sizes itself");
  }
  settings.Note("ignore.default.for.nullables", "an explicit null always stays null");
}

}  // namespace

std::span<const std::string_view> ConverterClasses() { return kClasses; }

ConverterSpec ReadConverter(const Settings& config, const std::string& key) {
  const Settings settings = config.Under(key + ".");
  const std::string name = config.Text(key, std::string(kClasses[0]));
  const auto* found =
      std::ranges::find_if(kClasses, [&](std::string_view full) { return NamesClass(name, full); });
  if (found == std::end(kClasses)) {
    config.Fault(key, fmt::format("the converter {} is not supported. Use one of: {}", Quoted(name),
                                  fmt::join(kClasses, ", ")));
    settings.TakeRest();
    return {};
  }
  ConverterSpec spec{static_cast<Format>(found - kClasses)};
  if (spec.format == Format::kJson || spec.format == Format::kArrow) {
    spec.has_envelopes = settings.Flag("schemas.enable").value_or(spec.format == Format::kJson);
    spec.nulls_take_defaults = settings.Flag("replace.null.with.default").value_or(true);
    settings.Note("decimal.format", "decimals are read in either form");
    settings.Note("schemas.cache.size", "the cache of schemas sizes itself");
  } else if (spec.needs_registry()) {
    ReadFramedSettings(settings);
  } else {
    if (spec.format == Format::kString) ReadStringSettings(settings);
    settings.Note("schemas.enable", "this converter has no schemas");
  }
  settings.Note("converter.type", "the key's name says which part is converted");
  settings.RefuseRest(found->substr(found->rfind('.') + 1));
  return spec;
}

PartReader::PartReader(const Bytes& bytes) : bytes_(WithSlack(bytes)) {}

bool PartReader::Advance(Sheet& sheet) {
  if (next_record_ == bytes_->length()) return false;
  TakeRecords(sheet, bytes_->length());
  return true;
}

void PartReader::TakeRecords(Sheet& sheet, int64_t end) {
  const int32_t* starts = bytes_->raw_value_offsets() + next_record_;
  const int most = static_cast<int>(std::min<int64_t>(kSheetRows, end - next_record_));
  int count = 1;
  while (count < most && starts[count + 1] - starts[0] <= kSheetBytes) ++count;
  sheet.Start(count);
  std::iota(sheet.record.begin(), sheet.record.begin() + count, next_record_);
  next_record_ += count;
}

arrow::Result<std::unique_ptr<Converter>> MakeConverter(const ConverterSpec& spec, Part part,
                                                        std::shared_ptr<Registry> registry) {
  if (!spec.needs_registry()) return std::make_unique<PlainConverter>(spec, part);
  if (!registry) return ConfigFault("this converter needs a schema registry. Give its URL");
  auto converter = std::make_unique<FramedConverter>(spec.format, part, std::move(registry));
  ARROW_RETURN_NOT_OK(converter->Start());
  return converter;
}

}  // namespace tailrace::connect
