#include "passes/fuse/required_roots.h"

#include <algorithm>

#include "ir/attributes.h"
#include "ir/views.h"
#include "passes/memory/own_window.h"
#include "passes/memory/stretches.h"

namespace braze::passes {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::OpKind;

constexpr double kLargestCost = 1e6;
constexpr size_t kMaxSearchedNodes = 64;

}  // namespace

RequiredRoots::RequiredRoots(const ir::Graph& graph, const ir::Target& target,
                             const std::vector<StencilRole>& stencils)
    : graph_(graph),
      target_(target),
      tuning_(target.tuning->fusion),
      stencil_tuning_(target.tuning->stencils),
      stencils_(stencils),
      contractions_(find_contraction_roles(graph, *target.tuning)),
      roots_(graph.size()),
      readers_(graph.size()),
      estimates_(graph.size()),
      expiries_(graph.size(), graph.size()) {}

void RequiredRoots::require(absl::Span<const NodeId> given) {
  for (const NodeId id : given) store(id, kCostsMore);
  for (const NodeId output : graph_.outputs) {
    roots_[store(output, "it is a result")].is_output = true;
  }
  for (NodeId id = 0; id < graph_.size(); ++id) count_as_reader(id);
  const std::vector<bool> crosses = crossing_values(graph_, stretches_of(graph_));
  for (NodeId id = 0; id < graph_.size(); ++id) {
    require_roots(id);
    const double kept = graph_.stretch_starts.empty() ? 0 : kept_bytes(id);
    if (crosses[id] && !ir::is_read_in_place(graph_[id].op) &&
        kept > static_cast<double>(graph_[id].type.bytes())) {
      store(id, "leaving it to its readers would keep more in memory");
    }
    estimates_[id] = estimate(id);
    if (is_too_costly_for_its_taps(id)) {
      store(id, "computing it again for each neighbour would cost more");
      estimates_[id] = estimate(id);
    }
    estimates_[id].kept_bytes = kept;
  }
  find_expiries();
}

NodeId RequiredRoots::store(NodeId id, std::string_view why) {
  id = ir::behind_reshapes(graph_, id);
  if (!roots_[id].is_root && graph_[id].op != Op::kParameter && !contractions_[id].needs_scores) {
    roots_[id].is_root = true;
    roots_[id].why = why;
  }
  return id;
}

void RequiredRoots::take_buffer(NodeId id, NodeId operand, std::string_view why) {
  roots_[id].uses.push_back({store(operand, why), ir::kNoIndex, id});
}

bool RequiredRoots::may_read(NodeId value, NodeId base) const {
  absl::InlinedVector<NodeId, kMaxSearchedNodes> reached = {value};
  for (size_t next = 0; next < reached.size(); ++next) {
    if (reached[next] == base || reached.size() > kMaxSearchedNodes) return true;
    if (reached[next] < base || in_memory(reached[next])) continue;
    for (const NodeId operand : graph_[reached[next]].operands) {
      if (std::ranges::count(reached, operand) == 0) reached.push_back(operand);
    }
  }
  return false;
}

// An operand that is larger than its reader may yet become a root.
double RequiredRoots::kept_bytes(NodeId id) const {
  double bytes = 0;
  for (const NodeId operand : graph_[id].operands) {
    const Node& source = graph_[operand];
    const bool counts = roots_[operand].is_root || (!ir::is_read_in_place(source.op) &&
                                                    source.type.bytes() > graph_[id].type.bytes());
    bytes += counts ? static_cast<double>(source.type.bytes()) : estimates_[operand].kept_bytes;
  }
  return bytes;
}

// A value that is recomputed expires with the first of the stored ones that it reads.
void RequiredRoots::find_expiries() {
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (in_memory(id)) continue;
    for (const NodeId operand : graph_[id].operands)
      expiries_[id] = std::min(expiries_[id], expiries_[operand]);
  }
}

void RequiredRoots::count_as_reader(NodeId id) {
  const Node& node = graph_[id];
  for (size_t i = 0; i < node.operands.size(); ++i) {
    ReaderSummary& readers = readers_[ir::behind_reshapes(graph_, node.operands[i])];
    readers.last = id;
    if (i > 0 || kind(node.op) != OpKind::kScatter) readers.only_scatter_into_it = false;
  }
  if (node.op == Op::kSlice && node.type.size() * 2 >= graph_[node.operands[0]].type.size()) {
    ++readers_[node.operands[0]].wide_slices;
  } else if (node.op == Op::kUpdate && !changes_a_small_part(node)) {
    readers_[node.operands[0]].rewrites_it = true;
  }
}

void RequiredRoots::require_for_update(NodeId id) {
  const Node& node = graph_[id];
  const bool feeds_stencil = readers_[id].wide_slices > 1;
  const bool worth_a_launch =
      node.type.size() > tuning_.small_tensor && (feeds_stencil || !readers_[id].rewrites_it);
  if (changes_a_small_part(node) &&
      (worth_a_launch ||
       estimates_[node.operands[0]].selected_updates >= tuning_.max_selected_updates)) {
    write_in_place(id);
  } else if (feeds_stencil) {
    // Deciding this first keeps the estimates of a loop's steps apart, so all fuse alike.
    store(id, "it is updated, and then read at several positions");
  }
}

void RequiredRoots::write_in_place(NodeId id) {
  const Node& node = graph_[id];
  store(id, "it is written in place");
  roots_[id].writes_in_place = true;
  take_buffer(id, node.operands[0], "it is then changed in place");
  const NodeId base = roots_[id].uses[0].source;
  const bool may_clash =
      !readers_[base].only_scatter_into_it &&
      !reads_only_own_window(graph_, id, [&](NodeId value) { return in_memory(value); });
  // Its kernel then reads the base and writes a copy, which is smaller than the updates.
  if (may_clash && graph_[node.operands[1]].type.bytes() > node.type.bytes() &&
      may_read(node.operands[1], base))
    return;
  if (readers_[base].last == id && !roots_[base].is_output &&
      (graph_[base].op != Op::kParameter || ir::parameter_info(graph_[base]).donated)) {
    roots_[id].overwrites_base = true;
    expiries_[base] = id;
  }
  for (size_t i = 1; may_clash && i < node.operands.size(); ++i) {
    if (may_read(node.operands[i], base)) {
      store(node.operands[i], "it reads the tensor that it is written into");
    }
  }
}

void RequiredRoots::require_for_contraction(NodeId id) {
  const Node& node = graph_[id];
  const auto is_stored = [this](NodeId value) { return in_memory(value); };
  for (const NodeId operand : operands_to_store(graph_, node, target_, is_stored)) {
    store(operand, node.op == Op::kFusedAttention ? "attention reads it for each tile of queries"
                                                  : "a product reads it for each of its tiles");
  }
  for (const NodeId operand : node.operands) estimate_views_again(operand);
}

void RequiredRoots::estimate_views_again(NodeId id) {
  if (!in_memory(id) && ir::is_read_in_place(graph_[id].op) && !graph_[id].operands.empty())
    estimate_views_again(graph_[id].operands[0]);
  const double kept = estimates_[id].kept_bytes;
  estimates_[id] = estimate(id);
  estimates_[id].kept_bytes = kept;
}

// The distances between all pairs of points take more memory than the points do.
int64_t RequiredRoots::longest_inline(NodeId id) const {
  const Node& node = graph_[id];
  const bool is_of_pairs = expands(node.operands[0]) && node.type.size() > tuning_.small_tensor &&
                           estimate(id).bytes <= 2 * byte_size(node.type.dtype);
  return is_of_pairs ? tuning_.max_inline_distance : tuning_.max_inline_reduction;
}

// The roots that no cost could avoid.
void RequiredRoots::require_roots(NodeId id) {
  const Node& node = graph_[id];
  switch (kind(node.op)) {
    case OpKind::kLibrary:
      store(id, "a step of its own computes it");
      for (const NodeId operand : node.operands) {
        const bool is_number =
            graph_[operand].op == Op::kScalar && graph_[operand].type.rank() == 0;
        if (ir::is_loop(node.op)) {
          take_buffer(id, operand, "a loop reads it");
        } else if (!is_number) {
          take_buffer(id, operand, "a library call reads it");
        }
      }
      break;
    case OpKind::kAssembly:
      store(id, "it is put together from many pieces");
      if (node.op != Op::kAssemble) break;
      for (const NodeId piece : node.operands) take_buffer(id, piece, "");
      break;
    case OpKind::kReduction:
      if ((ir::reduced_length(graph_, node) > longest_inline(id) &&
           !contractions_[id].may_be_prologue) ||
          graph_[node.operands[0]].op == Op::kRangeSum) {
        store(id, "it is a reduction");
      }
      break;
    case OpKind::kContraction:
      store(id, node.op == Op::kFusedAttention ? "it is attention" : "it is a product");
      require_for_contraction(id);
      break;
    case OpKind::kPairs:
      store(id, node.op == Op::kFourier ? "it is a Fourier transform" : "its pairs are read whole");
      break;
    case OpKind::kRangeSum:
      store(id, "it is a sum of segments");
      break;
    case OpKind::kScan:
      store(id, "it is a scan");
      break;
    case OpKind::kScatter:
      write_in_place(id);
      break;
    case OpKind::kResult:
      store(id, node.op == Op::kResult ? "a step of its own computes it"
                                       : "attention's gradients read it in place of the scores");
      break;
    case OpKind::kView:
      if (node.op == Op::kUpdate) require_for_update(id);
      break;
    case OpKind::kSource:
    case OpKind::kElementwise:
      break;
    case OpKind::kCall:
      support::unreachable();  // calls have been inlined
  }
}

Estimate RequiredRoots::estimate(NodeId id) const {
  const Node& node = graph_[id];
  const auto element_bytes = static_cast<double>(byte_size(node.type.dtype));
  Estimate result;
  if (node.op == Op::kUpdate && changes_a_small_part(node)) {
    result.selected_updates = estimates_[node.operands[0]].selected_updates + 1;
  }
  if (in_memory(id) || contractions_[id].may_be_prologue) {
    result.bytes = element_bytes;
    result.loads = 1;
    result.follows_transform = node.op == Op::kFourier;
    return result;
  }
  // An epilogue stores its halves for next to nothing, however long a residual's chain is.
  if (node.op == Op::kCast && contractions_[id].is_widened) {
    result.bytes = byte_size(graph_[node.operands[0]].type.dtype);
    result.cost = result.loads = 1;
    return result;
  }
  result.cost = info(node.op).cost;
  if (stencils_[id].in_chain && (is_window(node) || stencils_[id].bordered != ir::kNoNode))
    return estimate_of_tap(id);
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (i > 0 && node.operands[i] == node.operands[i - 1]) continue;
    const Estimate& operand = estimates_[node.operands[i]];
    result.follows_transform |= operand.follows_transform;
    const double share = static_cast<double>(graph_[node.operands[i]].type.size()) /
                         static_cast<double>(node.type.size());
    if (kind(node.op) == OpKind::kReduction) {
      result = {(result.cost + operand.cost) * share, operand.bytes * share, operand.loads * share};
    } else if (share * tuning_.max_expanded_repeats < 1) {
      // An operand that is read this often becomes a fusion root unless it is nearly free.
      result.cost += std::min(operand.cost, tuning_.free_cost);
      result.bytes += std::min(operand.bytes, element_bytes) * share;
    } else {
      result.cost += operand.cost;
      result.loads += operand.loads;
      result.bytes += operand.bytes * std::min(share, 1.0);
    }
  }
  result.cost = std::min(result.cost, kLargestCost);
  result.bytes = std::min(result.bytes, kLargestCost);
  result.loads = std::min(result.loads, kLargestCost);
  return result;
}

// The taps of a stencil share the bytes of their source, and few elements compute a border.
Estimate RequiredRoots::estimate_of_tap(NodeId id) const {
  const Node& node = graph_[id];
  const NodeId source = is_window(node) ? node.operands[0] : stencils_[id].bordered;
  const Estimate& whole = estimates_[source];
  const double share =
      static_cast<double>(std::max(stencils_[id].taps, 1)) / std::max(stencils_[source].taps, 1);
  return {.cost = whole.cost + info(node.op).cost,
          .bytes = whole.bytes * share,
          .loads = whole.loads * (node.op == Op::kConcat ? 2 : 1)};
}

double RequiredRoots::neighbour_cost(NodeId id) const {
  const Estimate& estimate = estimates_[id];
  return stencil_tuning_.unshared_neighbours *
         (estimate.cost + stencil_tuning_.cached_load_cost * std::max(estimate.loads - 1, 0.0));
}

bool RequiredRoots::is_too_costly_for_its_taps(NodeId id) const {
  const StencilRole& role = stencils_[id];
  const Node& node = graph_[id];
  if (!role.in_chain || role.taps < 2 || kind(node.op) != OpKind::kElementwise || in_memory(id))
    return false;
  const double others = role.taps - 1;
  return others * neighbour_cost(id) * static_cast<double>(node.type.size()) >
             round_trip_cost(id) + tuning_.launch_cost ||
         others * estimates_[id].cost > tuning_.max_duplicated_cost ||
         (estimates_[id].loads > 1 &&
          role.taps_with_borders * estimates_[id].loads > stencil_tuning_.max_reads);
}

bool RequiredRoots::expands(NodeId id) const {
  if (stencils_[id].in_chain && estimates_[id].loads > 0) return false;
  const ir::Type& type = graph_[id].type;
  return estimates_[id].bytes * tuning_.expansion < byte_size(type.dtype) &&
         type.size() > tuning_.small_tensor;
}

}  // namespace braze::passes
