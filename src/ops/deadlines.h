#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace tailrace {

/// Ids that fall due when the watermark reaches their times.
class Deadlines {
 public:
  void Add(int64_t time_us, uint32_t id) {
    heap_.emplace_back(time_us, id);
    std::ranges::push_heap(heap_, std::greater());
  }

  /// Removes those that are due, and returns them, earliest first.
  std::vector<uint32_t> TakeDue(int64_t watermark_us) {
    std::vector<uint32_t> due;
    while (!heap_.empty() && heap_.front().first <= watermark_us) {
      due.push_back(heap_.front().second);
      std::ranges::pop_heap(heap_, std::greater());
      heap_.pop_back();
    }
    return due;
  }

  int64_t memory_bytes() const { return static_cast<int64_t>(heap_.capacity() * sizeof(Entry)); }

 private:
  using Entry = std::pair<int64_t, uint32_t>;

  std::vector<Entry> heap_;
};

}  // namespace tailrace
