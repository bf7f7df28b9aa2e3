#pragma once

#include <cstdint>
#include <span>

#include "tailrace/record/rejects.h"

namespace tailrace {

/// Joins the faults of two steps in index order. No index may be in both. If the second step saw
/// only some of the items, its item i was `item_of_second[i]`.
Faults MergeFaults(const Faults& first, const Faults& second,
                   std::span<const int32_t> item_of_second = {});

}  // namespace tailrace
