#pragma once

#include <memory>

#include <arrow/result.h>

#include "tailrace/codec/codec.h"

namespace tailrace {

/// Turns each bad record of `inner` into a row of nulls, in its place, with the reason and the raw
/// value in `_rescued`. A configuration fault if `inner` has a `not null` column.
arrow::Result<std::shared_ptr<Decoder>> RescueBadRecords(std::shared_ptr<Decoder> inner);

}  // namespace tailrace
