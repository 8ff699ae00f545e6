// What the choice of fusion roots has to know of products and attention on tensor cores.
//
// Their operands are recomputed inside the kernel like any others, but as often as its tiles need
// them. Elementwise work on the result is its epilogue. A streamed product also takes in a few
// short reductions of its tokens, such as a norm's, which each block then computes for itself.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/graph.h"
#include "ir/target.h"

namespace braze::passes {

struct ContractionRole {
  bool needs_scores = false;     // so only attention's kernel can compute it
  bool is_epilogue = false;      // of the latest contraction that it depends on
  bool is_widened = false;       // it is an epilogue, of a wider dtype than the contraction
  bool may_be_prologue = false;  // a reduction that is small enough
};

// One entry for each node.
std::vector<ContractionRole> find_contraction_roles(const ir::Graph& graph,
                                                    const ir::Tuning& tuning);

// How many elements of the operand the kernel computes, in all.
double evaluations_of_operand(const ir::Graph& graph, const ir::Node& node, int operand,
                              const ir::MatrixTuning& tuning);

// Whether the operand is the tokens of a streamed product.
bool is_tokens(const ir::Graph& graph, const ir::Node& node, int operand);

// Whether the operand is evaluated among the scores, rather than multiplied.
bool is_read_for_each_score(const ir::Node& node, int operand);

// What has to be in memory for the kernel to copy its operands in whole chunks, if it reads them so
// often that this pays.
std::vector<ir::NodeId> operands_to_store(const ir::Graph& graph, const ir::Node& node,
                                          const ir::Target& target,
                                          absl::FunctionRef<bool(ir::NodeId)> is_stored);

// Whether one kernel can compute both.
bool can_share_kernel(const ir::Graph& graph, const ir::Node& a, const ir::Node& b);

}  // namespace braze::passes
