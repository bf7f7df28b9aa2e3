#pragma once

#include "tailrace/pipeline/spec.h"

namespace tailrace {

/// The pipeline that copies the topics of `source` to tables of the same name. Its name comes from
/// the topics, in any order, and the lake's identity, so that two lakes never share a group.
PipelineSpec IngestPipeline(KafkaSpec kafka, LakeOptions lake, SourceSpec source);

}  // namespace tailrace
