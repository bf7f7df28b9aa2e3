#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <arrow/result.h>

#include "codec/connect/settings.h"
#include "codec/connect/sheet.h"
#include "tailrace/registry/registry.h"

namespace tailrace::connect {

struct ConverterSpec {
  enum class Format : uint8_t { kBytes, kString, kJson, kArrow, kAvro, kProtobuf, kJsonSchema };

  bool needs_registry() const { return format >= Format::kAvro; }

  Format format = Format::kBytes;
  bool has_envelopes = false;
  bool nulls_take_defaults = true;
};

/// The Java classes, in the order of the formats.
std::span<const std::string_view> ConverterClasses();

/// Reads `key`, which names a converter's class, and the settings under it. Without it, bytes. The
/// registry's settings must have been taken.
ConverterSpec ReadConverter(const Settings& config, const std::string& key);

/// Turns the keys or the values of one batch into cells. For one thread.
class PartReader {
 public:
  virtual ~PartReader() = default;

  /// For values: starts the sheet's next rows. False once there are none.
  virtual bool Advance(Sheet& sheet);

  virtual void Fill(Sheet& sheet, Side& side) = 0;

 protected:
  explicit PartReader(const std::shared_ptr<arrow::BinaryArray>& bytes);

  /// Starts a row for each of the next records, up to `end` at most.
  void TakeRecords(Sheet& sheet, int64_t end);

  /// With slack after them.
  const std::shared_ptr<arrow::BinaryArray> bytes_;
  int64_t next_record_ = 0;
};

/// Immutable, so threads share one.
class Converter {
 public:
  virtual ~Converter() = default;

  /// Retryable while a schema has not come from the registry. `records` must not be empty.
  virtual arrow::Result<std::unique_ptr<PartReader>> Open(const Records& records) const = 0;
};

/// A failure is a configuration fault.
arrow::Result<std::unique_ptr<Converter>> MakeConverter(const ConverterSpec& spec, Part part,
                                                        std::shared_ptr<Registry> registry);

}  // namespace tailrace::connect
