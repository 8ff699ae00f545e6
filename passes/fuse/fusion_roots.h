// The first half of fusion: the choice between computing a value once and wherever it is used.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "ir/index.h"
#include "ir/target.h"
#include "ir/tuning.h"
#include "passes/fuse/stencil_chains.h"

namespace braze::passes {

// A read of a parameter or of another root, through everything that is recomputed between.
struct Use {
  ir::NodeId source;
  // In terms of any_element() of the reader's iteration shape; kNoIndex if it takes the whole
  // buffer.
  ir::Index index;
  ir::NodeId reader;       // the operation that makes the read
  bool at_border = false;  // only the few elements at the border of a stencil make it
};

// A node that is computed once for each of its elements. It goes to memory unless all of its
// readers join its kernel.
struct FusionRoot {
  bool is_root = false;
  bool is_output = false;
  bool writes_in_place = false;
  bool overwrites_base = false;         // and need not copy it first, if its other readers have run
  bool is_transposed_for_scan = false;  // and so stays out of that scan's kernel
  std::string_view why;                 // it is not recomputed, for ir::StoreReason
  std::vector<Use> uses;
  // Costly values that it recomputes, as other roots do. Roots that share a kernel compute them
  // once.
  std::vector<ir::NodeId> recomputed_by_others;
  int64_t work = 0;
};

// One entry for each node.
std::vector<FusionRoot> choose_fusion_roots(const ir::Graph& graph, const ir::Target& target,
                                            const ir::KernelLimits& limits,
                                            const std::vector<StencilRole>& stencils,
                                            ir::IndexPool& pool);

}  // namespace braze::passes
