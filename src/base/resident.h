#pragma once

#include <cstdint>

namespace tailrace {

/// The least of this process's cgroups' limits, in either version, and the machine's memory.
int64_t AvailableBytes();

int64_t ResidentBytes();

/// Has Arrow use `malloc`, unless the environment chooses. Its own allocator takes huge pages, and
/// keeps each thread's free ones out of reach. Call it before Arrow allocates anything.
void PreferSystemAllocator();

/// Has the allocators give the system the free pages that they keep for next time.
void ReturnFreePages();

}  // namespace tailrace
