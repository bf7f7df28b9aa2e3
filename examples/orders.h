#pragma once

#include <string>

#include <arrow/result.h>

#include "tailrace/topology/topology.h"

/// Reads orders as JSON, and writes the large ones with their total.
arrow::Result<tailrace::Topology> LargeOrders(const std::string& input, const std::string& output);
