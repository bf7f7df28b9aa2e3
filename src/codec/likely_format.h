#pragma once

#include <string>

#include "tailrace/record/records.h"

namespace tailrace {

/// What a record that could not be decoded looks like, and the setting for that.
std::string LikelyFormat(const RecordView& record);

}  // namespace tailrace
