#include "passes/fuse/fusion.h"

#include "ir/accesses.h"
#include "ir/contraction.h"
#include "passes/fuse/clusters.h"
#include "passes/fuse/small_kernels.h"
#include "passes/fuse/stages.h"

namespace braze::passes {
namespace {

using ir::Member;
using ir::NodeId;
using ir::Op;
using ir::OpKind;

// Of the kernels that read one input, only the latest few are tried as siblings.
constexpr size_t kSiblingCandidates = 4;

class Fusion {
 public:
  Fusion(ir::Plan& plan, const ir::KernelLimits& limits)
      : plan_(plan), clusters_(plan, limits), graph_(plan.graph), roots_(clusters_.roots) {}

  void run(bool is_loop_body) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!roots_[id].is_root || graph_[id].type.size() == 0) continue;
      if (kind(graph_[id].op) == OpKind::kResult) {
        clusters_.add_result(id);
        continue;
      }
      clusters_.start(id);
      join_producers(id);
      join_siblings(id);
      if (graph_[id].op == Op::kScoreProduct) join_same_scores(id);
      if (roots_[id].uses.empty()) join_last_table(id);
      if (roots_[id].writes_in_place) join_last_change(id);
    }
    take_in_stages(clusters_);
    if (is_loop_body && plan_.target.is_simt()) take_in_small_kernels(clusters_);
    make_steps();
  }

 private:
  bool contracts(NodeId root) {
    return clusters_[clusters_.leader(root)].kind == Cluster::Kind::kContraction;
  }

  // As the gradients of attention's keys and values do.
  void join_same_scores(NodeId id) {
    const auto [earlier, is_new] =
        score_products_.try_emplace(ir::ScoreProduct::left(graph_[id], 0), id);
    if (!is_new) clusters_.join(std::exchange(earlier->second, id), id);
  }

  // One operation's tables share a kernel, as the parts of its twiddle factors do.
  void join_last_table(NodeId id) {
    if (clusters_[clusters_.leader(id)].kind != Cluster::Kind::kElementwise) return;
    const NodeId last = std::exchange(last_table_, id);
    if (last != ir::kNoNode && graph_[last].origin == graph_[id].origin &&
        graph_[last].type.size() == graph_[id].type.size())
      clusters_.join(last, id);
  }

  void join_producers(NodeId id) {
    // Nearest first: joining a far producer is a cycle until the ones between have joined.
    for (const Use& use : roots_[id].uses) {
      if (!roots_[use.source].is_root || use.index == ir::kNoIndex) continue;
      if (graph_[use.source].op == Op::kSoftmaxState) continue;
      const Refusal refusal = clusters_.join(use.source, id);
      if (!refusal.empty())
        clusters_.refusals.insert({use.source, {use.source, use.reader, refusal}});
    }
  }

  // Tries the latest roots that also need `shared`. If that is recomputed, they have to be scans or
  // of one kind and domain. Others would give up the registers with which they reuse small
  // operands.
  void join_others_that_need(NodeId shared, NodeId id, bool is_recomputed) {
    const int64_t points = ir::product(clusters_.iteration_shape(id));
    if (graph_[shared].type.size() * 2 < points) return;
    const auto suits = [&](NodeId root) {
      const Cluster& a = clusters_[clusters_.leader(root)];
      const Cluster& b = clusters_[clusters_.leader(id)];
      return a.kind == Cluster::Kind::kScan || b.kind == Cluster::Kind::kScan ||
             (a.kind == b.kind && a.domain == b.domain);
    };
    auto& readers = sibling_readers_[shared];
    for (auto reader = readers.rbegin(); reader != readers.rend(); ++reader) {
      if (is_recomputed && !suits(*reader)) continue;
      // Products that are left alone can share a launch whatever their sizes.
      if (contracts(*reader) || contracts(id)) continue;
      if (ir::product(clusters_.iteration_shape(*reader)) == points) clusters_.join(*reader, id);
    }
    if (readers.size() == kSiblingCandidates) readers.erase(readers.begin());
    if (readers.empty() || readers.back() != id) readers.push_back(id);
  }

  void join_siblings(NodeId id) {
    for (const Use& use : roots_[id].uses) {
      if (use.index != ir::kNoIndex) join_others_that_need(use.source, id, false);
    }
    for (const NodeId value : roots_[id].recomputed_by_others)
      join_others_that_need(value, id, true);
  }

  // Small changes in place of different tensors share a launch, as those of a cache's keys and
  // values.
  void join_last_change(NodeId id) {
    const ir::FusionTuning& tuning = clusters_.target.tuning->fusion;
    const Cluster& guest = clusters_[id];
    if (!clusters_.target.is_simt() || guest.domain.size() > tuning.small_tensor) return;
    const NodeId last = std::exchange(last_change_, id);
    if (last == ir::kNoNode || clusters_.stretches[last] != clusters_.stretches[id]) return;
    Cluster joined = clusters_[last];
    if (joined.domain != guest.domain || !are_apart(clusters_, joined, guest) ||
        clusters_.is_too_large(joined, guest)) {
      return;
    }
    joined.members.push_back(guest.members[0]);
    joined.work += guest.work;
    joined.accesses += guest.accesses;
    if (clusters_.merge(last, id, std::move(joined)).empty()) last_change_ = ir::kNoNode;
  }

  // For each root, an operation in another step that reads it.
  std::vector<NodeId> outside_readers() {
    std::vector<NodeId> readers(graph_.size(), ir::kNoNode);
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      for (const Use& use : roots_[id].uses) {
        if (clusters_.leader(use.source) != clusters_.leader(id)) readers[use.source] = use.reader;
      }
    }
    return readers;
  }

  ir::Step make_step(int leader, const std::vector<NodeId>& readers) {
    const Cluster& cluster = clusters_[leader];
    ir::Step step;
    ir::Group group = clusters_.group_of(cluster);
    step.inputs = group.inputs;
    for (Member& member : group.members) {
      const FusionRoot& root = roots_[member.node];
      const bool is_read = readers[member.node] != ir::kNoNode;
      member.stored = root.is_output || is_read || graph_[member.node].op == Op::kResult;
      if (member.stored) step.outputs.push_back(member.node);
      if (is_read && !root.is_output && graph_[member.node].op != Op::kPiece) {
        const auto refusal = clusters_.refusals.find(member.node);
        plan_.reasons.push_back(refusal != clusters_.refusals.end()
                                    ? refusal->second
                                    : ir::StoreReason{member.node, readers[member.node], root.why});
      }
      for (const Use& use : root.uses) {
        if (clusters_.leader(use.source) != leader) step.inputs.push_back(use.source);
      }
    }
    step.outputs.insert(step.outputs.end(), group.scalars.begin(), group.scalars.end());
    ir::sort_unique(step.inputs);

    const Op first = graph_[cluster.members[0].node].op;
    if (kind(first) == OpKind::kLibrary) step.kind = ir::Step::Kind::kLibrary;
    if (kind(first) == OpKind::kLibrary || first == Op::kAssemble) {
      step.nodes = {cluster.members[0].node};
    } else {
      step.nodes = ir::computed_nodes(graph_, group);
      step.parts.push_back({.group = std::move(group)});
    }
    return step;
  }

  void make_steps() {
    const std::vector<NodeId> readers = outside_readers();
    for (const int leader : clusters_.leaders()) plan_.steps.push_back(make_step(leader, readers));
  }

  ir::Plan& plan_;
  Clusters clusters_;
  const ir::Graph& graph_;
  const std::vector<FusionRoot>& roots_;
  NodeId last_table_ = ir::kNoNode;   // a root that reads nothing
  NodeId last_change_ = ir::kNoNode;  // in place, if it is small and alone in its kernel
  absl::flat_hash_map<NodeId, absl::InlinedVector<NodeId, kSiblingCandidates>> sibling_readers_;
  absl::flat_hash_map<NodeId, NodeId> score_products_;  // the latest, by its first left operand
};

}  // namespace

void fuse(ir::Plan& plan, const ir::KernelLimits& limits, bool is_loop_body) {
  Fusion(plan, limits).run(is_loop_body);
}

}  // namespace braze::passes
