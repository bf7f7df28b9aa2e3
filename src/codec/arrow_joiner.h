#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include "base/byte_buffer.h"
#include "codec/arrow_stream.h"

namespace tailrace {

/// Copies small IPC streams straight into one batch. Arrow's reader spends about a microsecond on
/// each column of each stream, which dwarfs the rest when a stream holds a row or two.
///
/// It takes only streams that are byte for byte like a model, apart from their body and the sizes
/// that describe it. So it needs no verifier of its own, and leaves all else to Arrow's reader.
class ArrowJoiner {
 public:
  /// `model` is a value that `ArrowStreamReader` read as `stream`. Gives nothing unless it is small
  /// and holds one uncompressed batch of scalars, structs and lists.
  static std::optional<ArrowJoiner> Make(std::string_view model, const ArrowStream& stream,
                                         const ArrowLimits& limits);

  struct Added {
    int64_t rows;
    int64_t bytes;  ///< At least `ArrowStream::bytes`.
  };

  /// Adds the rows of `value`, unless it is unlike the model or in any doubt.
  std::optional<Added> Add(std::string_view value);

  /// What was added. Values are validated only now, so a failure does not say whose they were.
  arrow::Result<ArrowStream> Finish() &&;

 private:
  enum class Layout : uint8_t { kBits, kFixed, kBytes, kList, kStruct };

  /// One array. They are in the format's order: each before its children.
  struct Node {
    std::shared_ptr<arrow::DataType> type;
    Layout layout;
    int64_t width;
    int parent;  // -1 for a column.

    /// Of the stream being added.
    struct {
      int64_t length, nulls, child_length;
      std::string_view validity, values, bytes;
    } part{};

    int64_t length = 0, nulls = 0, child_length = 0;
    ByteBuffer validity, values, bytes;
  };

  struct Region {
    size_t start, size;
  };

  ArrowJoiner() = default;

  bool AddNodes(const arrow::FieldVector& fields, int parent);
  bool FindSizes(std::string_view model);
  std::optional<Added> Locate(std::string_view body);
  static void Append(Node& node);
  std::shared_ptr<arrow::ArrayData> FinishNode(size_t& index);

  std::shared_ptr<arrow::Schema> schema_;
  ArrowLimits limits_;
  std::vector<Node> nodes_;
  /// The model up to its body, and the parts of that which may differ.
  std::string head_;
  Region rows_at_{}, body_bytes_at_{}, nodes_at_{}, buffers_at_{};
  int64_t rows_ = 0;
};

}  // namespace tailrace
