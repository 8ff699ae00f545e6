// A fusion root is computed once for each of its elements, by a kernel that iterates over them. Any
// other node is recomputed inside each root that reads it. In
//
//   e = exp(x - max(x, rows));  y = e / sum(e, rows)
//
// the two reductions and y are roots. The subtraction and the broadcasts are recomputed, and e
// becomes a root if computing it for both of its readers costs more than keeping it.
//
// A forward walk (required_roots.h) marks the roots that no cost could avoid, and estimates what
// one element of each other node costs. A backward walk then carries each root's demands, the
// positions at which it needs a value, down through its operands. A node whose demands cost more
// than materialising it becomes a root, with demands of its own.
//
// In a chain of stencils, the forward walk already makes a root of each value that is too costly to
// recompute for its neighbours. The estimates of the next stencil then start from that root.
//
// The backward walk cannot know which earlier values it will choose. So a large root may turn out
// to be nearly free to recompute from another, as a norm's centred input is. Then the choice is
// made again, starting from the other roots.
//
// Nor can it see that many values, each shifted once, draw on the same few, as a lattice's
// populations do. It then stores those and all that they are made from. So a choice that starts
// from the shifted values is tried too, and wins if it stores less.

#include "passes/fuse/fusion_roots.h"

#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "ir/attributes.h"
#include "ir/contraction.h"
#include "ir/views.h"
#include "passes/fuse/contractions.h"
#include "passes/fuse/required_roots.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::OpKind;

using Masks = absl::InlinedVector<uint64_t, 1>;  // see ir::mask_of()

// What all the demands have in common that come from one read of a root.
struct Origin {
  double points;              // at which the kernel makes the read
  bool is_tokens = false;     // of a streamed product
  bool is_of_scores = false;  // it is made for each of attention's scores
  bool is_transformed = false;
};

// One place where a node's value is needed.
struct Demand {
  NodeId root;
  NodeId reader;
  ir::Coordinates at;
  ir::Index index;
  int64_t copies;  // in the code, from unrolled reductions
  bool at_border;
  Masks masks;
  Origin origin;
};

class RootChoice : RequiredRoots {
 public:
  RootChoice(const Graph& graph, const ir::Target& target, const ir::KernelLimits& limits,
             const std::vector<StencilRole>& stencils, ir::IndexPool& pool)
      : RequiredRoots(graph, target, stencils),
        limits_(limits),
        pool_(pool),
        demands_(graph.size()),
        accesses_(graph.size()) {}

  void run(absl::Span<const NodeId> given) {
    require(given);
    for (NodeId id = graph_.size() - 1; id >= 0; --id) place(id);
  }

  // The large roots of choice that are worth keeping, if there are others that are not.
  std::optional<std::vector<NodeId>> roots_to_keep() {
    std::vector<NodeId> kept;
    bool drops_any = false;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const ir::Type& type = graph_[id].type;
      if (roots_[id].why == kCostsMore && type.bytes() > tuning_.large_value &&
          !stencils_[id].in_chain) {
        roots_[id].is_root = false;
        const Estimate again = estimate(id);
        // What it reads for each row or column adds a little.
        roots_[id].is_root =
            again.cost > tuning_.free_cost || again.bytes >= byte_size(type.dtype) + 1;
        if (roots_[id].is_root) kept.push_back(id);
        drops_any |= !roots_[id].is_root;
      }
      estimates_[id] = estimate(id);
    }
    return drops_any ? std::optional(kept) : std::nullopt;
  }

  // The large values that are computed from several others, and then shifted.
  [[nodiscard]] std::vector<NodeId> shifted_values() const {
    constexpr double kSeveral = 3;
    std::vector<NodeId> values;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_window(graph_[id]) || graph_[id].type.size() <= tuning_.small_tensor) continue;
      const NodeId source = graph_[id].operands[0];
      const ir::Type& type = graph_[source].type;
      if (kind(graph_[source].op) == OpKind::kElementwise &&
          graph_[id].type.size() * 2 > type.size() && estimates_[source].loads >= kSeveral)
        values.push_back(source);
    }
    return values;
  }

  // Of the roots that cannot stay in their readers' registers.
  [[nodiscard]] double stored_bytes() const {
    double bytes = 0;
    std::vector<bool> is_stored(graph_.size());
    for (NodeId id = graph_.size(); id-- > 0;) {
      const FusionRoot& root = roots_[id];
      if (!root.is_root) continue;
      if (root.is_output || is_stored[id]) bytes += static_cast<double>(graph_[id].type.bytes());
      const ir::Dims& shape = ir::iteration_shape(graph_, id, root.writes_in_place);
      const ir::Index own = ir::flatten(pool_, ir::any_element(pool_, shape), shape);
      for (const Use& use : root.uses) {
        if (use.index != own) is_stored[use.source] = true;
      }
    }
    return bytes;
  }

  std::vector<FusionRoot> roots() && { return std::move(roots_); }

 private:
  // As the first row is, when two are swapped. Its reader would make the change copy all the rest.
  [[nodiscard]] bool is_read_after_expiry(NodeId id) const {
    const NodeId change = expiries_[id];
    const Node& node = graph_[id];
    return id < change && change < graph_.size() && node.op != Op::kBroadcast &&
           node.op != Op::kReshape && node.type.size() * 2 < graph_[change].type.size() &&
           std::ranges::any_of(
               demands_[id], [&](const Demand& demand) { return demand.root > change; });
  }

  // How often each element is computed if `id` is no root. A root's further demands are its
  // neighbours, which may be left out.
  [[nodiscard]] double repeats(NodeId id, bool with_neighbours = true) const {
    double evaluations = 0;
    absl::flat_hash_set<NodeId> counted;
    for (const Demand& demand : demands_[id]) {
      if (demand.at_border || (!with_neighbours && !counted.insert(demand.root).second)) continue;
      evaluations += demand.origin.points * static_cast<double>(demand.copies);
    }
    return evaluations / static_cast<double>(graph_[id].type.size());
  }

  // A short reduction has a kernel of its own unless that would store a large intermediate.
  [[nodiscard]] bool worth_unrolling(NodeId id) const {
    if (expands(graph_[id].operands[0]) &&
        ir::reduced_length(graph_, graph_[id]) <= tuning_.max_inline_reduction)
      return true;
    return repeats(id) <= tuning_.max_reduction_repeats &&
           std::ranges::any_of(demands_[id], [&](const Demand& demand) {
             const OpKind user = kind(graph_[demand.root].op);
             return user == OpKind::kReduction || user == OpKind::kScan;
           });
  }

  // An estimate counts the bytes of overlapping windows once, although each tap is a load.
  [[nodiscard]] bool repeats_its_taps(NodeId id) const {
    const Node& node = graph_[id];
    if (stencils_[id].in_chain || source_of_windows(graph_, node.operands[0]) == ir::kNoNode)
      return false;
    const auto taps = static_cast<double>(graph_[node.operands[0]].type.size());
    return (repeats(id) - 1) * taps * tuning_.tap_cost > round_trip_cost(id) + tuning_.launch_cost;
  }

  // Whether the first kernel to need `id` computes each element once anyway, and so can store it.
  // So can a contraction that it follows.
  [[nodiscard]] bool joins_first_reader(NodeId id) const {
    const NodeId first = std::ranges::min(demands_[id], {}, &Demand::root).root;
    if (contractions_[id].is_epilogue && !contractions_[id].is_widened) return true;
    if (roots_[first].writes_in_place || kind(graph_[first].op) == OpKind::kAssembly) return false;
    const ir::Dims& shape = ir::iteration_shape(graph_, first, false);
    const ir::Index own = ir::flatten(pool_, ir::any_element(pool_, shape), shape);
    return ir::product(shape) == graph_[id].type.size() &&
           std::ranges::all_of(demands_[id], [&](const Demand& demand) {
             return demand.root != first || demand.index == own;
           });
  }

  // As a convolution's filters are on a CPU, whose lanes take one each.
  [[nodiscard]] bool is_gathered_often(NodeId id, double times) const {
    const Node& node = graph_[id];
    return !target_.is_simt() && node.op == Op::kPermute &&
           node.type.size() <= tuning_.small_tensor &&
           ir::permutation(node).back() != node.type.rank() - 1 &&
           node.type.shape.back() > target_.tuning->schedule.short_axis &&
           times > tuning_.many_gathers;
  }

  // The shorter of the last axes before and after a permutation that changes it, and otherwise 0.
  [[nodiscard]] int64_t transposed_extent(const Node& node) const {
    if (node.op != Op::kPermute || ir::permutation(node).back() == node.type.rank() - 1) return 0;
    return std::min(node.type.shape.back(), graph_[node.operands[0]].type.shape.back());
  }

  [[nodiscard]] bool is_transposed_for_taps(NodeId id) const {
    return transposed_extent(graph_[id]) > target_.tuning->schedule.short_axis &&
           graph_[id].type.bytes() > tuning_.large_value &&
           readers_[id].wide_slices > stencil_tuning_.least_taps;
  }

  // Of a root whose readers have been placed.
  [[nodiscard]] bool is_only_reduced(NodeId root) const {
    for (NodeId user = root + 1; user < graph_.size(); ++user) {
      if (kind(graph_[user].op) != OpKind::kReduction &&
          std::ranges::count(roots_[user].uses, root, &Use::source) > 0)
        return false;
    }
    return !roots_[root].is_output;
  }

  // A CPU's scan has its lanes along one axis, so would gather all it reads or scatter all it
  // writes.
  [[nodiscard]] bool is_transposed_for_scan(NodeId id) const {
    return !target_.is_simt() && limits_.allows_copies &&
           transposed_extent(graph_[id]) >= 2 * int64_t{target_.warp_size} &&
           graph_[id].type.size() > tuning_.small_tensor &&
           estimates_[id].bytes >= byte_size(graph_[id].type.dtype) &&
           std::ranges::any_of(demands_[id], [&](const Demand& demand) {
             const Node& root = graph_[demand.root];
             return kind(root.op) == OpKind::kScan && root.type.size() == graph_[id].type.size() &&
                    !is_only_reduced(demand.root);
           });
  }

  // A CPU's lanes gather each operand apart, which takes far longer than arithmetic does.
  [[nodiscard]] bool is_gathered_by_ranges(NodeId id, double times) const {
    return !target_.is_simt() && estimates_[id].loads > 1 && times >= 2 &&
           std::ranges::any_of(demands_[id], [&](const Demand& demand) {
             const Node& reader = graph_[demand.reader];
             return graph_[demand.root].op == Op::kRangeSum && reader.op == Op::kGather &&
                    reader.operands[0] == id;
           });
  }

  // Empty if `id` is best recomputed in each of its demands.
  [[nodiscard]] std::string_view reason_to_materialise(NodeId id) const {
    const Node& node = graph_[id];
    const Estimate& estimate = estimates_[id];
    if (node.operands.empty() || contractions_[id].needs_scores) return {};
    const auto all_demands = [&](bool Origin::* holds) {
      return std::ranges::all_of(demands_[id],
                                 [&](const Demand& demand) { return demand.origin.*holds; });
    };
    if (contractions_[id].may_be_prologue)
      return all_demands(&Origin::is_tokens) ? "" : "it is a reduction";
    const bool reduces = kind(node.op) == OpKind::kReduction;
    if (reduces && (!worth_unrolling(id) || repeats_its_taps(id))) return "it is a reduction";
    if (is_read_after_expiry(id)) return "the tensor that it reads is then changed in place";

    const double element_bytes = byte_size(node.type.dtype);
    // The few scalars that one element is made from stay in the cache, however often they are read.
    const bool is_scalar = node.type.size() == 1 && estimate.loads <= tuning_.free_cost;
    // So does a short table of twiddle factors.
    const bool is_table = (node.op == Op::kCosTurns || node.op == Op::kSinTurns) &&
                          node.type.bytes() <= target_.tuning->fourier.largest_table_bytes;
    const double again =
        estimate.cost +
        (is_scalar || is_table ? 0 : tuning_.byte_cost * (estimate.bytes - element_bytes));
    const bool is_free = estimate.cost <= tuning_.free_cost && again <= tuning_.free_cost;
    for (const Demand& demand : demands_[id]) {
      const bool deep = std::ranges::any_of(
          demand.at, [&](ir::Index index) { return pool_.depth(index) > tuning_.max_index_depth; });
      if (deep) return "its position would take too long to work out";
      // The borders of a chain of stencils have a limit of their own.
      if (demand.masks.size() > tuning_.max_masks && !stencils_[id].in_chain && !demand.at_border)
        return "it is read under too many conditions";
      const int64_t copies = demand.copies * (reduces ? ir::reduced_length(graph_, node) : 1);
      const bool full = roots_[demand.root].work + copies > limits_.work ||
                        accesses_[demand.root] >= limits_.accesses;
      const bool only_loads = estimate.cost == 0 && node.operands.size() == 1 &&
                              roots_[demand.root].work < 2 * limits_.work;
      // Storing all of a large value for a few of its elements is worse than a kernel that is too
      // large.
      const bool is_barely_read = full && node.type.size() > tuning_.small_tensor &&
                                  repeats(id) * tuning_.max_expanded_repeats < 1 &&
                                  roots_[demand.root].work < 2 * limits_.work &&
                                  accesses_[demand.root] < 4 * limits_.accesses;
      if (full && !only_loads && !is_barely_read)
        return "the kernel that reads it is as large as a kernel may be";
    }

    // Each step of a stencil loop would otherwise multiply the code of the one before.
    if (node.op == Op::kUpdate && node.type.size() > tuning_.small_tensor &&
        demands_[id].size() > (changes_a_small_part(node) ? tuning_.max_update_reads : 1) &&
        std::ranges::any_of(demands_[id], [&](const Demand& demand) {
          return demand.index != demands_[id][0].index;
        })) {
      return "it is updated, and then read at several positions";
    }

    if (is_transposed_for_taps(id))
      return "each of its readers' neighbours would transpose it again";
    if (roots_[id].is_transposed_for_scan) return "a scan's lanes would gather it";

    // A stencil's shifts and borders leave the choice to the value that they show.
    const bool in_chain = stencils_[id].in_chain;
    if (in_chain && (is_window(node) || stencils_[id].bordered != ir::kNoNode)) return {};
    const double times = repeats(id);
    if (is_gathered_often(id, times) || is_gathered_by_ranges(id, times))
      return "its readers' lanes would gather it each time";
    if (is_free || (expands(id) && times <= tuning_.max_expanded_repeats)) return {};
    // Its estimate is out of date if a later node has had the value behind it stored.
    if (node.op == Op::kReshape && in_memory(ir::behind_reshapes(graph_, id))) return {};
    // Both transforms may then stay in one block's shared memory.
    if (estimate.follows_transform && all_demands(&Origin::is_transformed) &&
        times <= target_.tuning->fourier.max_repeats)
      return {};
    const bool reads_little = estimate.bytes * tuning_.expansion < element_bytes;
    if (all_demands(&Origin::is_of_scores) && reads_little &&
        estimate.cost <= target_.tuning->matrices.max_bias_cost)
      return {};
    const double apart = in_chain ? repeats(id, false) : times;
    // What has no taps of its own was counted in the choice to recompute its reader.
    const bool has_taps = stencils_[id].taps > 1;
    // A small value that is read often comes from the cache, and not from memory.
    const bool is_cached =
        apart > tuning_.max_expanded_repeats && node.type.bytes() <= tuning_.large_value;
    const double each = is_cached ? std::max(again, estimate.cost - 2 * tuning_.free_cost) : again;
    const double to_recompute =
        (apart - 1) * each + (has_taps ? (times - apart) * neighbour_cost(id) : 0);
    const double to_store =
        round_trip_cost(id) + (joins_first_reader(id) ? 0 : tuning_.launch_cost);
    const auto places = std::ranges::count(demands_[id], false, &Demand::at_border);
    const double duplicated =
        in_chain && !has_taps && apart < 2 ? 0 : static_cast<double>(places - 1) * estimate.cost;
    if (to_recompute * static_cast<double>(node.type.size()) > to_store ||
        duplicated > tuning_.max_duplicated_cost) {
      return kCostsMore;
    }
    return {};
  }

  void need(NodeId root, NodeId reader, ir::Reads reads, Origin origin, bool at_border = false,
            const Masks& masks = {0}) {
    const NodeId bordered = stencils_[reader].bordered;
    for (ir::Read& read : reads) {
      const Node& operand = graph_[read.operand];
      const ir::Index index = ir::flatten(pool_, read.at, operand.type.shape);
      const bool is_rare = at_border || (bordered != ir::kNoNode && read.operand != bordered);
      std::vector<Demand>& demands = demands_[read.operand];
      const auto [entry, is_new] =
          known_.try_emplace({read.operand, root, index, is_rare}, demands.size());
      Masks all = is_new ? Masks() : std::move(demands[entry->second].masks);
      for (const uint64_t outer : masks) {
        const uint64_t mask = ir::mask_of(pool_, read, outer);
        if (std::ranges::count(all, mask) == 0) all.push_back(mask);
      }
      if (!is_new) {
        demands[entry->second].masks = std::move(all);
        continue;
      }
      int64_t copies = 1;
      absl::InlinedVector<int64_t, 2> unrolled;
      pool_.visit(index, [&](const ir::Atom& atom) {
        if (atom.kind != ir::Atom::Kind::kUnrolled || std::ranges::count(unrolled, atom.key))
          return;
        unrolled.push_back(atom.key);
        copies *= atom.high + 1;
      });
      demands.push_back(
          {root, reader, std::move(read.at), index, copies, is_rare, std::move(all), origin});
      if (!is_rare && (in_memory(read.operand) || !operand.operands.empty())) ++accesses_[root];
    }
  }

  void need_operands(NodeId root) {
    const Node& node = graph_[root];
    const ir::Dims& shape = ir::iteration_shape(graph_, root, roots_[root].writes_in_place);
    const ir::Reads reads = ir::member_reads(pool_, graph_, root, roots_[root].writes_in_place,
                                             ir::any_element(pool_, shape));
    const Origin own{.points = static_cast<double>(ir::product(shape)),
                     .is_transformed = node.op == Op::kFourier};
    if (kind(node.op) != OpKind::kContraction && node.op != Op::kRangeSum)
      return need(root, root, reads, own);
    for (int operand = 0; operand < std::ssize(reads); ++operand) {
      if (node.op == Op::kRangeSum) {
        // It shares its terms with the sums of the pieces.
        const auto terms = static_cast<double>(graph_[reads[operand].operand].type.size());
        need(root, root, {reads[operand]},
             std::cmp_less(operand, ir::kFirstRangeTerms) ? own : Origin{terms / 2});
        continue;
      }
      need(root, root, {reads[operand]},
           {.points = evaluations_of_operand(graph_, node, operand, target_.tuning->matrices),
            .is_tokens = is_tokens(graph_, node, operand),
            .is_of_scores = is_read_for_each_score(node, operand)});
    }
  }

  void note_shared_work(NodeId id) {
    const std::vector<Demand>& demands = demands_[id];
    const auto is_apart = [&](const Demand& demand) {
      return demand.root != demands[0].root && demand.reader != demands[0].reader;
    };
    if (estimates_[id].cost <= tuning_.free_cost || std::ranges::none_of(demands, is_apart)) return;
    for (const Demand& demand : demands) roots_[demand.root].recomputed_by_others.push_back(id);
  }

  void place(NodeId id) {
    const Node& node = graph_[id];
    FusionRoot& root = roots_[id];
    root.is_transposed_for_scan = is_transposed_for_scan(id);
    if (!in_memory(id) && !demands_[id].empty()) {
      root.why = reason_to_materialise(id);
      root.is_root = !root.why.empty();
      if (!root.is_root) note_shared_work(id);
    }
    const int own_work =
        kind(node.op) == OpKind::kView ? info(node.op).cost : std::max(info(node.op).cost, 1);
    for (const Demand& demand : std::exchange(demands_[id], {})) {
      FusionRoot& user = roots_[demand.root];
      if (in_memory(id)) {
        user.uses.push_back({id, demand.index, demand.reader, demand.at_border});
        user.work += demand.copies;
        continue;
      }
      user.work += demand.copies * own_work;
      if (!demand.at_border && !node.operands.empty()) --accesses_[demand.root];
      if (contractions_[id].may_be_prologue) {
        // A block computes it once, in a loop.
        const ir::Coordinates at =
            ir::any_element(pool_, graph_[node.operands[0]].type.shape, 2 * ir::kMaxRank);
        need(demand.root, id, {{node.operands[0], at}}, demand.origin);
        continue;
      }
      need(demand.root, id, ir::reads(pool_, graph_, id, demand.at), demand.origin,
           demand.at_border, demand.masks);
    }

    const bool has_kernel = kind(node.op) != OpKind::kLibrary && kind(node.op) != OpKind::kResult &&
                            node.op != Op::kAssemble && node.type.size() > 0;
    if (root.is_root && has_kernel) {
      root.work += own_work + 1;
      need_operands(id);
    }
  }

  const ir::KernelLimits& limits_;
  ir::IndexPool& pool_;
  std::vector<std::vector<Demand>> demands_;
  std::vector<int> accesses_;  // by root: those it makes, and the demands that may become one
  absl::flat_hash_map<std::tuple<NodeId, NodeId, ir::Index, bool>, size_t> known_;  // in demands_
};

}  // namespace

std::vector<FusionRoot> choose_fusion_roots(const Graph& graph, const ir::Target& target,
                                            const ir::KernelLimits& limits,
                                            const std::vector<StencilRole>& stencils,
                                            ir::IndexPool& pool) {
  RootChoice first(graph, target, limits, stencils, pool);
  first.run({});
  if (const std::vector<NodeId> shifted = first.shifted_values(); shifted.size() > 1) {
    RootChoice at_shifts(graph, target, limits, stencils, pool);
    at_shifts.run(shifted);
    if (at_shifts.stored_bytes() < first.stored_bytes()) return std::move(at_shifts).roots();
  }
  const std::optional<std::vector<NodeId>> kept = first.roots_to_keep();
  if (!kept) return std::move(first).roots();
  RootChoice second(graph, target, limits, stencils, pool);
  second.run(*kept);
  return std::move(second).roots();
}

}  // namespace braze::passes
