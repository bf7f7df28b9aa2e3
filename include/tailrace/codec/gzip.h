#pragma once

#include <cstdint>
#include <memory>

#include "tailrace/codec/codec.h"

namespace tailrace {

inline constexpr int64_t kGzipDefaultMaxBytes = 16 << 20;

/// Inflates each value for `inner`. A value that is not gzip, or that inflates past `max_bytes`
/// (at most `kMaxDecodedBytes`), is a bad record. Tombstones stay tombstones.
std::shared_ptr<Decoder> MakeGzipDecoder(std::shared_ptr<Decoder> inner,
                                         int64_t max_bytes = kGzipDefaultMaxBytes);

/// Compresses each value that `inner` writes. Tombstones stay tombstones.
std::shared_ptr<Encoder> MakeGzipEncoder(std::shared_ptr<Encoder> inner);

}  // namespace tailrace
