#pragma once

#include <stop_token>
#include <vector>

#include "tailrace/kafka/cluster.h"

namespace tailrace::kafka {

/// The partitions' high watermarks, from one question that `stop` cuts short.
arrow::Result<Offsets> ReadEndOffsets(Cluster& cluster,
                                      const std::vector<TopicPartition>& partitions,
                                      const std::stop_token& stop);

}  // namespace tailrace::kafka
