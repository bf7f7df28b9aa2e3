#pragma once

#include <cstdint>

namespace tailrace {

/// The least of this process's cgroups' limits, in either version, and the machine's memory.
int64_t AvailableBytes();

int64_t ResidentBytes();

/// Has the allocators give the system the free pages that they keep for next time.
void ReturnFreePages();

}  // namespace tailrace
