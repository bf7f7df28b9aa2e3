#pragma once

#include <cstdint>

#include <arrow/memory_pool.h>
#include <arrow/status.h>

namespace tailrace {

/// Refuses to hand out more than the calling thread's allowance, which is how a compressed buffer's
/// claim is tested before it is believed. Buffers remember their pool, so there is only one.
class RationedPool final : public arrow::ProxyMemoryPool {
 public:
  static arrow::MemoryPool* Instance() {
    static auto* pool = new RationedPool;
    return pool;
  }

  static inline thread_local int64_t allowance = 0;

  arrow::Status Allocate(int64_t size, int64_t alignment, uint8_t** out) override {
    ARROW_RETURN_NOT_OK(Spend(size));
    return ProxyMemoryPool::Allocate(size, alignment, out);
  }

  arrow::Status Reallocate(int64_t old_size, int64_t new_size, int64_t alignment,
                           uint8_t** bytes) override {
    ARROW_RETURN_NOT_OK(Spend(new_size - old_size));
    return ProxyMemoryPool::Reallocate(old_size, new_size, alignment, bytes);
  }

 private:
  RationedPool() : ProxyMemoryPool(arrow::default_memory_pool()) {}

  static arrow::Status Spend(int64_t bytes) {
    if (bytes > allowance) return arrow::Status::CapacityError("");
    allowance -= bytes;
    return arrow::Status::OK();
  }
};

}  // namespace tailrace
