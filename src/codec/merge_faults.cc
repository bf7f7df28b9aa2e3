#include "codec/merge_faults.h"

namespace tailrace {

Faults MergeFaults(const Faults& first, const Faults& second,
                   std::span<const int32_t> item_of_second) {
  Faults merged;
  auto next = first.begin();
  const auto add_first_before = [&](int64_t index) {
    for (; next != first.end() && next->index < index; ++next) {
      merged.Add(next->index, next->reason, first.detail(*next));
    }
  };
  for (const Faults::Fault& fault : second) {
    const int64_t index = item_of_second.empty() ? fault.index : item_of_second[fault.index];
    add_first_before(index);
    merged.Add(index, fault.reason, second.detail(fault));
  }
  add_first_before(INT64_MAX);
  return merged;
}

}  // namespace tailrace
