#pragma once

#include "passes/machine.h"
#include "passes/route/generated_attention.h"

namespace braze::passes {

// A call of cuDNN's fused attention, for plain logits. No node unless the attention is so long that
// cuDNN is quicker than a generated kernel, and worth the time that it takes to compile.
ir::NodeId call_attention_library(Replacement& out, const AttentionOperands& operands,
                                  const Logits& logits, const Machine& machine);

// Asking may load it.
bool has_attention_library(const Machine& machine);

}  // namespace braze::passes
