#pragma once

#include <memory>

#include <arrow/status.h>
#include <arrow/type_fwd.h>

#include "pipeline/lineage.h"
#include "tailrace/pipeline/spec.h"

namespace tailrace {

/// Adds the faults in the keys that concern upserts and change streams.
void CheckKeyedTables(const PipelineSpec& spec, const Lineage& lineage, Problems& problems);

/// Null for the default.
std::shared_ptr<const KeyReader> KeyReaderFor(const SourceSpec& source,
                                              std::shared_ptr<Registry> registry);

/// Gives `table` the key, order and treatment of absent values that `sink` asks for.
void SetKeying(const PipelineSpec& spec, const Lineage& lineage, const SinkSpec& sink,
               TableSink& table);

/// A configuration fault unless the sink's key and order fit rows of `schema`.
arrow::Status CheckKeyFits(const SinkSpec& sink, const arrow::Schema& schema);

}  // namespace tailrace
