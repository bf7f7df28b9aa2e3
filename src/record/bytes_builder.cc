#include "record/bytes_builder.h"

#include <limits>

#include <arrow/array/array_binary.h>
#include <arrow/util/bit_util.h>

#include "tailrace/base/status.h"

namespace tailrace {

std::shared_ptr<arrow::BinaryArray> BytesBuilder::Finish() {
  TAILRACE_CHECK(bytes_.size() <= std::numeric_limits<int32_t>::max());
  const int64_t length = size();
  std::shared_ptr<arrow::Buffer> validity;
  if (!nulls_.empty()) {
    ByteBuffer bits;
    bits.Resize(arrow::bit_util::BytesForBits(length));
    arrow::bit_util::SetBitsTo(bits.data(), 0, length, true);
    for (const int32_t index : nulls_) arrow::bit_util::ClearBit(bits.data(), index);
    validity = bits.Finish();
  }
  auto array = std::make_shared<arrow::BinaryArray>(length, offsets_.Finish(), bytes_.Finish(),
                                                    validity, std::ssize(nulls_));
  *this = BytesBuilder();
  return array;
}

}  // namespace tailrace
