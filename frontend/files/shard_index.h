// A checkpoint in several .safetensors files, which Hugging Face lists in an index:
//
//   {"metadata": {...}, "weight_map": {"lm_head.weight": "model-00002-of-00002.safetensors", ...}}
#pragma once

#include "braze/files.h"
#include "frontend/files/io.h"
#include "frontend/files/selection.h"

namespace braze::frontend {

// Opens no shard.
Names names_in_index(Source& index);
// Opens only the shards that hold a wanted tensor.
NamedTensors read_shards(Source& index, Device device, const Selection& wanted);

}  // namespace braze::frontend
