#include "codec/frame_groups.h"

#include <algorithm>
#include <cstring>
#include <map>

#include <fmt/format.h>

#include "record/bytes_builder.h"
#include "tailrace/base/status.h"

namespace tailrace {
namespace {

class Grouper {
 public:
  Grouper(FrameGroups& groups, Part part) : groups_(groups), header_name_(FrameHeader(part)) {}

  /// The usual case, quickly: a record without headers that starts with the last one's number.
  bool AddLikeLast(int32_t record, std::string_view bytes) {
    constexpr size_t kBytes = 5;
    if (!last_ || last_key_.first || last_key_.second.size() != kBytes || bytes.size() < kBytes ||
        std::memcmp(bytes.data(), last_key_.second.data(), kBytes) != 0) {
      return false;
    }
    last_->bodies.emplace_back(bytes.data() + kBytes, bytes.size() - kBytes);
    last_->records.push_back(record);
    return true;
  }

  [[gnu::noinline]] void Add(int32_t record, std::string_view bytes, std::string_view headers,
                             int64_t left) {
    const auto header = headers == kNoHeaders ? std::nullopt : FrameIn(headers);
    const std::string_view framed = header.value_or(bytes);
    const size_t id_bytes = FrameBytes(framed);
    if (framed.size() < id_bytes || (header && id_bytes == 0)) [[unlikely]] {
      return groups_.faults.Add(
          record, Reason::kMalformed,
          header ? fmt::format("the header {} does not hold a schema's id", header_name_)
                 : "the record is too short to hold its schema's id");
    }
    FrameGroup* group = &groups_.bare;
    if (id_bytes > 0) {
      const Key key(header.has_value(), header.value_or(bytes.substr(0, id_bytes)));
      if (!last_ || key != last_key_) Find(key, left);
      group = last_;
    }
    group->bodies.push_back(header ? bytes : bytes.substr(id_bytes));
    group->records.push_back(record);
  }

 private:
  using Key = std::pair<bool, std::string_view>;  // Whether it is from a header, and the frame.

  std::optional<std::string_view> FrameIn(std::string_view encoded) {
    if (!DecodeHeaders(encoded, headers_)) return std::nullopt;
    const auto last = std::ranges::find_last(headers_, header_name_, &Header::key);
    return last.empty() ? std::nullopt : last.front().value;
  }

  void Find(const Key& key, int64_t left) {
    const auto [place, is_new] = places_.try_emplace(key, groups_.framed.size());
    if (is_new) {
      FrameGroup& group = groups_.framed.emplace_back(ReadSchemaId(key.second));
      if (key.first) group.header_rest = key.second.substr(FrameBytes(key.second));
      if (groups_.framed.size() == 1) {
        group.bodies.reserve(left);
        group.records.reserve(left);
      }
    }
    last_ = &groups_.framed[place->second];
    last_key_ = key;
  }

  FrameGroups& groups_;
  std::string_view header_name_;
  std::vector<Header> headers_;
  std::map<Key, size_t> places_;
  Key last_key_;
  FrameGroup* last_ = nullptr;
};

}  // namespace

std::shared_ptr<arrow::BinaryArray> WithSlack(const std::shared_ptr<arrow::BinaryArray>& values) {
  const auto& data = values->value_data();
  const int64_t end = values->value_offset(values->length());
  if (data && data->capacity() >= end + ByteBuffer::kSlackBytes) return values;
  BytesBuilder copy;
  for (const auto value : *values) copy.Append(value);
  return copy.Finish();
}

void FrameGroups::Reject(const FrameGroup& group, Reason reason, std::string_view detail) {
  for (const int32_t record : group.records) faults.Add(record, reason, detail);
}

FrameGroups GroupByFrame(const Records& records, Part part, bool look_for_frames) {
  FrameGroups groups;
  if (records.empty()) return groups;
  const Records::Columns& columns = records.columns();
  groups.bytes = WithSlack(part == Part::kKey ? columns.keys : columns.values);
  const arrow::BinaryArray& bytes = *groups.bytes;
  const auto count = static_cast<int32_t>(bytes.length());
  const bool has_nulls = bytes.null_count() > 0;
  if (!look_for_frames) {
    groups.bare.bodies.reserve(count);
    groups.bare.records.reserve(count);
  }
  const bool has_headers = columns.headers->total_values_length() > count * std::ssize(kNoHeaders);
  Grouper grouper(groups, part);
  for (int32_t record = 0; record < count; ++record) {
    if (has_nulls && bytes.IsNull(record)) continue;
    if (look_for_frames) {
      if (!has_headers && grouper.AddLikeLast(record, bytes.GetView(record))) continue;
      grouper.Add(record, bytes.GetView(record), columns.headers->GetView(record), count - record);
    } else {
      groups.bare.bodies.push_back(bytes.GetView(record));
      groups.bare.records.push_back(record);
    }
  }
  return groups;
}

arrow::Status FindSchemas(Registry& registry, SchemaFormat format, IfPending if_pending,
                          FrameGroups& groups) {
  std::vector<SchemaId> ids;
  ids.reserve(groups.framed.size());
  for (const FrameGroup& group : groups.framed) ids.push_back(group.id);
  const auto found = registry.Find(ids);
  if (if_pending == IfPending::kFail) ARROW_RETURN_NOT_OK(found.status());
  for (size_t index = 0; index < ids.size(); ++index) {
    FrameGroup& group = groups.framed[index];
    const Registry::Found answer =
        found.ok() ? (*found)[index] : Registry::Found{registry.Cached(group.id)};
    if (!answer.entry) {
      groups.Reject(group, Reason::kMalformed, answer.why_not);
    } else if (answer.entry->format != format) {
      groups.Reject(
          group, Reason::kMalformed,
          fmt::format("the registry says that schema {0} is for the format {1}, not {2}. "
                      "Set format = \"{1}\"",
                      group.id.ToString(), FormatWord(answer.entry->format), FormatWord(format)));
    } else {
      group.schema = answer.entry;
    }
  }
  std::erase_if(groups.framed, [](const FrameGroup& group) { return !group.schema; });
  return arrow::Status::OK();
}

Faults InOrder(const Faults& faults) {
  std::vector<Faults::Fault> sorted(faults.begin(), faults.end());
  std::ranges::stable_sort(sorted, {}, &Faults::Fault::index);
  Faults ordered;
  int64_t last = -1;
  for (const auto& fault : sorted) {
    if (fault.index != last) ordered.Add(fault.index, fault.reason, faults.detail(fault));
    last = fault.index;
  }
  return ordered;
}

std::string_view FormatWord(SchemaFormat format) {
  if (format == SchemaFormat::kAvro) return "avro";
  return format == SchemaFormat::kProtobuf ? "protobuf" : "json";
}

}  // namespace tailrace
