#include "passes/fuse/stages.h"

#include <iterator>
#include <ranges>

#include "ir/fourier.h"
#include "passes/schedule/stencil.h"
#include "passes/schedule/transforms.h"

namespace braze::passes {
namespace {

using ir::Member;
using ir::NodeId;
using ir::Op;

// Compile time grows with the transforms of one kernel. What follows them may have somewhat more
// elements in a row, but no more blocks to compute them with.
constexpr size_t kMostTransforms = 4;
constexpr int64_t kMostGrowth = 4;

class StageFusion {
 public:
  explicit StageFusion(Clusters& clusters)
      : clusters_(clusters), graph_(clusters.graph), roots_(clusters.roots) {}

  void take_in_stencils(int host) {
    if (clusters_[host].members.empty()) return;
    ir::Group group = clusters_.group_of(clusters_[host]);
    if (!is_stencil(graph_, group)) return;
    std::optional<StencilPlan> plan = plan_stencil(graph_, group, clusters_.target);
    // The latest input comes first, since it may read the others.
    for (NodeId before = graph_.size();
         plan && !group.inputs.empty() && group.inputs[0] < before;) {
      const NodeId input = before = *std::prev(std::ranges::lower_bound(group.inputs, before));
      if (!roots_[input].is_root || !could_be_stage(host, clusters_.leader(input))) continue;
      const Refusal refusal = add_stage(host, clusters_.leader(input), plan->cost);
      if (refusal.empty()) {
        group = clusters_.group_of(clusters_[host]);
      } else if (const auto known = clusters_.refusals.find(input);
                 known != clusters_.refusals.end()) {
        known->second.why = refusal;
      }
    }
  }

  // The latest input comes first, since it may read the others.
  void take_in_transforms(int host) {
    const Cluster& cluster = clusters_[host];
    if (cluster.members.empty() || !cluster.stencil_stages.empty() ||
        (cluster.kind != Cluster::Kind::kElementwise && cluster.transforms.empty()))
      return;
    for (NodeId before = graph_.size();;) {
      const std::vector<NodeId> inputs = clusters_.group_of(cluster).inputs;
      const auto input = std::find_if(inputs.rbegin(), inputs.rend(), [&](NodeId id) {
        return id < before && graph_[id].op == Op::kFourier;
      });
      if (input == inputs.rend()) return;
      before = *input;
      const Refusal refusal = add_transform(host, before);
      if (const auto known = clusters_.refusals.find(before); known != clusters_.refusals.end())
        known->second.why = refusal;
    }
  }

 private:
  // Whether the guest's values are all of one shape, and of use to none but the host.
  bool could_be_stage(int host, int guest) {
    const Cluster& cluster = clusters_[guest];
    if (cluster.kind != Cluster::Kind::kElementwise ||
        clusters_.stretches[host] != clusters_.stretches[guest])
      return false;
    return std::ranges::all_of(cluster.members, [&](const Member& member) {
      const auto is_inside = [&](NodeId reader) {
        return clusters_.leader(reader) == host || clusters_.leader(reader) == guest;
      };
      return !roots_[member.node].is_output &&
             std::ranges::all_of(clusters_.readers_of(member.node), is_inside) &&
             graph_[member.node].type.shape == graph_[cluster.members[0].node].type.shape;
    });
  }

  // `cost` is the host's, and stays so.
  Refusal add_stage(int host, int guest, double& cost) {
    Cluster joined = clusters_[host];
    const Cluster& stage = clusters_[guest];
    joined.work += stage.work;
    auto& stages = joined.stencil_stages;
    stages.insert(stages.begin(), stage.member_nodes());
    stages.insert(stages.begin(), stage.stencil_stages.begin(), stage.stencil_stages.end());
    if (joined.work > clusters_.limits.work ||
        stages.size() > clusters_.target.tuning->stencils.max_stages) {
      return "the joined kernel would be too large";
    }
    const auto apart = plan_stencil(graph_, clusters_.group_of(stage), clusters_.target);
    const auto together = plan_stencil(graph_, clusters_.group_of(joined), clusters_.target);
    if (!apart || !together) return "a tile of its reader would need too much of it";
    if (together->cost > cost + apart->cost)
      return "computing it again for each halo would cost more";
    const Refusal refusal = clusters_.merge(host, guest, std::move(joined));
    if (refusal.empty()) cost = together->cost;
    return refusal;
  }

  // Whether `user` has the transform's rows, and reads it only in the row that it is computing.
  bool stays_in_its_row(NodeId user, NodeId transform) {
    const auto [outer, length, inner] = ir::FourierShape::of(graph_[transform]);
    const ir::Dims& shape = clusters_.iteration_shape(user);
    const int64_t slab = ir::product(shape) / outer;
    if (ir::product(shape) % (outer * inner) != 0 || slab > kMostGrowth * length * inner)
      return false;
    const ir::Index own =
        ir::flatten(clusters_.pool, ir::any_element(clusters_.pool, shape), shape);
    for (const Use& use : roots_[user].uses) {
      if (use.source != transform) continue;
      const ir::Index pair = clusters_.pool.divide(use.index, 2);
      if ((outer > 1 &&
           clusters_.pool.divide(pair, length * inner) != clusters_.pool.divide(own, slab)) ||
          clusters_.pool.modulo(pair, inner) != clusters_.pool.modulo(own, inner))
        return false;
    }
    return true;
  }

  Refusal add_transform(int host, NodeId id) {
    Cluster joined = clusters_[host];
    const auto rows_of = [&](NodeId transform) {
      const auto shape = ir::FourierShape::of(graph_[transform]);
      return std::tuple(shape.outer, shape.inner, graph_[transform].type.dtype);
    };
    if (roots_[id].is_output || clusters_.stretches[host] != clusters_.stretches[id])
      return roots_[id].why;
    if (!joined.transforms.empty() && rows_of(joined.transforms[0]) != rows_of(id))
      return "its reader has a transform of other rows";
    for (const NodeId reader : clusters_.readers_of(id)) {
      if (clusters_.leader(reader) != clusters_.leader(host)) return "several kernels read it";
      if (!stays_in_its_row(reader, id)) return "it is read outside the row that is being computed";
    }
    joined.work += roots_[id].work;
    joined.transforms.insert(joined.transforms.begin(), id);
    if (joined.work > clusters_.limits.work || joined.transforms.size() > kMostTransforms ||
        !schedule_transforms(graph_, clusters_.group_of(joined), clusters_.target))
      return "the joined kernel would be too large";
    return clusters_.merge(host, id, std::move(joined));
  }

  Clusters& clusters_;
  const ir::Graph& graph_;
  const std::vector<FusionRoot>& roots_;
};

}  // namespace

void take_in_stages(Clusters& clusters) {
  StageFusion fusion(clusters);
  if (!clusters.graph.fixed_slots.empty()) {
    const std::vector<int> leaders = clusters.leaders();
    for (const int host : leaders | std::views::reverse) fusion.take_in_stencils(host);
  }
  if (std::ranges::count(clusters.graph.nodes, Op::kFourier, &ir::Node::op) > 0) {
    const std::vector<int> leaders = clusters.leaders();
    for (const int host : leaders | std::views::reverse) fusion.take_in_transforms(host);
  }
}

}  // namespace braze::passes
