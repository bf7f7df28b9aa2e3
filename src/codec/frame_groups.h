#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "tailrace/record/rejects.h"
#include "tailrace/registry/registry.h"

namespace tailrace {

/// The records of a batch that name one schema in one way.
struct FrameGroup {
  SchemaId id;
  /// For a frame in a header: what follows the id there.
  std::optional<std::string_view> header_rest;
  /// Without the id. `ByteBuffer::kSlackBytes` may be read past each.
  std::vector<std::string_view> bodies;
  std::vector<int32_t> records;
  /// Set by `FindSchemas`.
  Registry::Entry schema;
};

struct FrameGroups {
  std::vector<FrameGroup> framed;
  /// Those with no frame. Nulls are nowhere.
  FrameGroup bare;
  /// In no order.
  Faults faults;
  /// What the bodies point into.
  std::shared_ptr<arrow::BinaryArray> bytes;

  void Reject(const FrameGroup& group, Reason reason, std::string_view detail);
};

/// The same values, copied unless `ByteBuffer::kSlackBytes` may be read past them.
std::shared_ptr<arrow::BinaryArray> WithSlack(const std::shared_ptr<arrow::BinaryArray>& values);

/// Without `look_for_frames`, all records are bare.
FrameGroups GroupByFrame(const Records& records, Part part, bool look_for_frames);

/// What to do while a schema has not come from the registry.
enum class IfPending : uint8_t { kFail, kPassOver };

/// Leaves only the groups whose schema exists and is in `format`, and rejects the others.
arrow::Status FindSchemas(Registry& registry, SchemaFormat format, IfPending if_pending,
                          FrameGroups& groups);

/// By index, keeping the first for each.
Faults InOrder(const Faults& faults);

/// As `format` spells it.
std::string_view FormatWord(SchemaFormat format);

}  // namespace tailrace
