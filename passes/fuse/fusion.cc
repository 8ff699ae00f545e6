#include "passes/fuse/fusion.h"

#include <algorithm>
#include <iterator>

#include "absl/container/flat_hash_map.h"
#include "ir/accesses.h"
#include "ir/attributes.h"
#include "ir/contraction.h"
#include "passes/fuse/cluster_order.h"
#include "passes/fuse/contractions.h"
#include "passes/fuse/fusion_roots.h"
#include "passes/memory/stretches.h"
#include "passes/schedule/schedule.h"
#include "passes/schedule/stencil.h"
#include "passes/schedule/transforms.h"

namespace braze::passes {
namespace {

using ir::Domain;
using ir::Member;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::OpKind;

// Of the kernels that read one input, only the latest few are tried as siblings.
constexpr size_t kSiblingCandidates = 4;

// Compile time grows with the transforms of one kernel. What follows them may have somewhat more
// elements in a row, but no more blocks to compute them with.
constexpr size_t kMostTransforms = 4;
constexpr int64_t kMostGrowth = 4;

using Refusal = std::string_view;  // completes "stored because"; empty if there is none

struct Cluster {
  enum class Kind : uint8_t { kElementwise, kReduce, kScan, kContraction, kAlone };
  Kind kind = Kind::kElementwise;
  Domain domain;
  std::vector<Member> members;
  int64_t work = 0;
  size_t accesses = 0;
  std::vector<std::vector<NodeId>> stencil_stages;
  std::vector<NodeId> transforms;

  [[nodiscard]] std::vector<NodeId> member_nodes() const {
    std::vector<NodeId> nodes(members.size());
    std::ranges::transform(members, nodes.begin(), &Member::node);
    return nodes;
  }

  // Of two clusters that join, the one of higher rank gives the kernel its domain.
  [[nodiscard]] int rank() const {
    switch (kind) {
      case Kind::kElementwise:
        return 0;
      case Kind::kReduce:
        return 1;
      case Kind::kScan:
        return 2;
      case Kind::kContraction:
        return 3;
      case Kind::kAlone:
        return 4;
    }
    support::unreachable();
  }
};

class Fusion {
 public:
  Fusion(ir::Plan& plan, const ir::KernelLimits& limits)
      : plan_(plan),
        graph_(plan.graph),
        limits_(limits),
        roots_(choose_fusion_roots(graph_, plan.target, limits,
                                   fix_stencil_offsets(plan.graph, plan.target.tuning->stencils),
                                   pool_)),
        order_(graph_.size()),
        clusters_(graph_.size()),
        stretches_(stretches_of(graph_)),
        readers_(graph_.size()) {}

  void run() {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!roots_[id].is_root || graph_[id].type.size() == 0) continue;
      if (kind(graph_[id].op) == OpKind::kResult) {
        join_whole(id);
        continue;
      }
      start_cluster(id);
      join_producers(id);
      join_siblings(id);
      if (graph_[id].op == Op::kScoreProduct) join_same_scores(id);
      if (roots_[id].uses.empty()) join_last_table(id);
      if (roots_[id].writes_in_place) join_last_change(id);
    }
    if (!graph_.fixed_slots.empty()) {
      const std::vector<int> in_order = leaders();
      for (auto leader = in_order.rbegin(); leader != in_order.rend(); ++leader)
        take_in_stages(*leader);
    }
    if (std::ranges::count(graph_.nodes, Op::kFourier, &Node::op) > 0) {
      const std::vector<int> in_order = leaders();
      for (auto leader = in_order.rbegin(); leader != in_order.rend(); ++leader)
        take_in_transforms(*leader);
    }
    make_steps();
  }

 private:
  [[nodiscard]] bool reduces(NodeId id) const { return kind(graph_[id].op) == OpKind::kReduction; }

  [[nodiscard]] const ir::Dims& iteration_shape(NodeId id) const {
    return ir::iteration_shape(graph_, id, roots_[id].writes_in_place);
  }

  bool contracts(NodeId root) {
    return clusters_[order_.find(root)].kind == Cluster::Kind::kContraction;
  }

  // Registers hold the sums of two products, as for a gate.
  [[nodiscard]] Refusal refusal_of_contraction(const Cluster& host, const Cluster& guest) const {
    if (guest.kind == Cluster::Kind::kElementwise)
      return guest.domain == host.domain ? "" : "its reader has another number of elements";
    if (guest.kind != Cluster::Kind::kContraction)
      return "a product's kernel takes no reduction or scan of its result";
    std::vector<const Node*> nodes;
    for (const Cluster* cluster : {&host, &guest}) {
      for (const Member& member : cluster->members) {
        if (kind(graph_[member.node].op) == OpKind::kContraction)
          nodes.push_back(&graph_[member.node]);
      }
    }
    return nodes.size() == 2 && can_share_kernel(graph_, *nodes[0], *nodes[1])
               ? ""
               : "its reader has a product of its own";
  }

  void start_cluster(NodeId id) {
    const Node& node = graph_[id];
    const FusionRoot& root = roots_[id];
    Cluster& cluster = clusters_[id];
    const OpKind sort = kind(node.op);
    if (sort == OpKind::kReduction || sort == OpKind::kScan) {
      cluster.kind = sort == OpKind::kScan ? Cluster::Kind::kScan : Cluster::Kind::kReduce;
      cluster.domain = Domain::of(iteration_shape(id), ir::reduced_axes(node));
    } else {
      const bool alone = root.writes_in_place || sort == OpKind::kLibrary ||
                         sort == OpKind::kAssembly || node.op == Op::kFourier;
      if (node.op == Op::kFourier) cluster.transforms = {id};
      cluster.kind = alone                          ? Cluster::Kind::kAlone
                     : sort == OpKind::kContraction ? Cluster::Kind::kContraction
                                                    : Cluster::Kind::kElementwise;
      cluster.domain = Domain::of(iteration_shape(id));
    }
    cluster.members = {{.node = id, .writes_in_place = root.writes_in_place}};
    cluster.work = root.work;
    cluster.accesses = std::ranges::count(root.uses, false, &Use::at_border);
    for (const Use& use : root.uses) {
      if (roots_[use.source].is_root) order_.add_edge(use.source, id);
    }
    // No reader of the old value may join a kernel that needs the new one.
    if (root.overwrites_base) {
      for (const NodeId reader : readers_[root.uses[0].source]) order_.add_edge(reader, id);
    }
    for (const Use& use : root.uses) {
      auto& readers = readers_[use.source];
      if (readers.empty() || readers.back() != id) readers.push_back(id);
    }
  }

  // The results of a node are written by its step.
  void join_whole(NodeId result) {
    const int whole = order_.find(graph_[result].operands[0]);
    order_.merge(whole, result);
    clusters_[whole].members.push_back(
        {.node = result, .per_row = graph_[result].op == Op::kSoftmaxState});
  }

  // As the gradients of attention's keys and values do.
  void join_same_scores(NodeId id) {
    const auto [earlier, is_new] =
        score_products_.try_emplace(ir::ScoreProduct::left(graph_[id], 0), id);
    if (!is_new) join(std::exchange(earlier->second, id), id);
  }

  // One operation's tables share a kernel, as the parts of its twiddle factors do.
  void join_last_table(NodeId id) {
    if (clusters_[order_.find(id)].kind != Cluster::Kind::kElementwise) return;
    const NodeId last = std::exchange(last_table_, id);
    if (last != ir::kNoNode && graph_[last].origin == graph_[id].origin &&
        graph_[last].type.size() == graph_[id].type.size())
      join(last, id);
  }

  void join_producers(NodeId id) {
    // Nearest first: joining a far producer is a cycle until the ones between have joined.
    for (const Use& use : roots_[id].uses) {
      if (!roots_[use.source].is_root || use.index == ir::kNoIndex) continue;
      if (graph_[use.source].op == Op::kSoftmaxState) continue;
      const Refusal refusal = join(use.source, id);
      if (!refusal.empty()) refusals_.insert({use.source, {use.source, use.reader, refusal}});
    }
  }

  // Tries the latest roots that also need `shared`. If that is recomputed, they have to be scans or
  // of one kind and domain. Others would give up the registers with which they reuse small
  // operands.
  void join_others_that_need(NodeId shared, NodeId id, bool is_recomputed) {
    const int64_t points = ir::product(iteration_shape(id));
    if (graph_[shared].type.size() * 2 < points) return;
    const auto suits = [&](NodeId root) {
      const Cluster& a = clusters_[order_.find(root)];
      const Cluster& b = clusters_[order_.find(id)];
      return a.kind == Cluster::Kind::kScan || b.kind == Cluster::Kind::kScan ||
             (a.kind == b.kind && a.domain == b.domain);
    };
    auto& readers = sibling_readers_[shared];
    for (auto reader = readers.rbegin(); reader != readers.rend(); ++reader) {
      if (is_recomputed && !suits(*reader)) continue;
      // Products that are left alone can share a launch whatever their sizes.
      if (contracts(*reader) || contracts(id)) continue;
      if (ir::product(iteration_shape(*reader)) == points) join(*reader, id);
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
    const ir::FusionTuning& tuning = plan_.target.tuning->fusion;
    const Cluster& guest = clusters_[id];
    if (!plan_.target.is_simt() || guest.domain.size() > tuning.small_tensor) return;
    const NodeId last = std::exchange(last_change_, id);
    if (last == ir::kNoNode || stretches_[last] != stretches_[id]) return;
    const auto touches = [&](NodeId change, NodeId other) {
      return std::ranges::any_of(roots_[change].uses, [&](const Use& use) {
        return use.source == other || use.source == roots_[other].uses[0].source;
      });
    };
    Cluster& host = clusters_[last];
    if (host.domain != guest.domain || touches(id, last) || touches(last, id) ||
        is_too_large(host, guest) || !order_.can_merge(last, id)) {
      return;
    }
    order_.merge(last, id);
    host.members.push_back(guest.members[0]);
    host.work += guest.work;
    host.accesses += guest.accesses;
    clusters_[id] = {};
    last_change_ = ir::kNoNode;
  }

  [[nodiscard]] bool is_too_large(const Cluster& host, const Cluster& guest) const {
    return host.work + guest.work > limits_.work ||
           std::ssize(host.members) + std::ssize(guest.members) > limits_.members ||
           host.accesses + guest.accesses > static_cast<size_t>(limits_.accesses);
  }

  // Whether `user` reads `source` at the very point that it computes.
  bool is_pointwise(NodeId user, const Use& use) {
    const ir::Dims& shape = iteration_shape(user);
    return graph_[use.source].type.size() == ir::product(shape) &&
           use.index == ir::flatten(pool_, ir::any_element(pool_, shape), shape);
  }

  bool reads_own_row(NodeId user, const Use& use, const Domain& domain) {
    const ir::Dims& shape = iteration_shape(user);
    const ir::Coordinates at =
        ir::reshape(pool_, ir::any_element(pool_, shape), shape, domain.extents());
    ir::Coordinates row;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (!domain.axes[axis].reduced) row.push_back(at[axis]);
    }
    return use.index == ir::flatten(pool_, row, domain.extents(false));
  }

  // Gives each member its stage, and checks the reads between the two clusters that `joined` has.
  Refusal link_members(Cluster& joined) {
    for (Member& member : joined.members) {
      member.stage = 0;
      for (const Use& use : roots_[member.node].uses) {
        const auto source = std::ranges::lower_bound(joined.members, use.source, {}, &Member::node);
        if (source == joined.members.end() || source->node != use.source) continue;
        if (graph_[member.node].op == Op::kRangeSum) return "a sum of segments reads it";
        if (source->per_column != (member.per_column && member.per_row))
          return "the rows that it sums are shared between blocks";
        const bool is_reduction = reduces(use.source);
        member.stage = std::max(member.stage, source->stage + (is_reduction ? 1 : 0));
        if (order_.find(use.source) == order_.find(member.node)) continue;
        const bool row_valued = is_reduction || source->per_row;
        const bool fits = row_valued == member.per_row
                              ? is_pointwise(member.node, use)
                              : row_valued && reads_own_row(member.node, use, joined.domain);
        if (!fits) return "it is read at other positions than the one being computed";
      }
    }
    return {};
  }

  // Whether `columns` only sums the matrix down its columns that `rows` reduces along its rows.
  [[nodiscard]] bool is_sum_of_columns(const Cluster& columns, const Cluster& rows) const {
    const auto is_plain = [&](const Member& member) {
      const Op op = graph_[member.node].op;
      return member.per_row ||
             (member.stage == 0 && (!reduces(member.node) || op == Op::kSum || op == Op::kMean));
    };
    const ir::Dims matrix = rows.domain.extents();
    return matrix.size() == 2 && columns.kind == Cluster::Kind::kReduce &&
           rows.kind == columns.kind && rows.domain == Domain::of(matrix, {1}) &&
           columns.domain == Domain::of(matrix, {0}) &&
           std::ranges::all_of(columns.members, is_plain);
  }

  [[nodiscard]] bool reads_columns(const Cluster& reader, const Cluster& cluster) const {
    return std::ranges::any_of(cluster.members, [&](const Member& source) {
      return source.per_column && std::ranges::any_of(reader.members, [&](const Member& member) {
               return std::ranges::count(roots_[member.node].uses, source.node, &Use::source) > 0;
             });
    });
  }

  // Whether each large input lies in memory as the domain's rows do.
  bool reads_along_rows(const Cluster& cluster) {
    return std::ranges::all_of(cluster.members, [&](const Member& member) {
      const ir::Coordinates at = ir::any_element(pool_, iteration_shape(member.node));
      const auto last = std::ranges::find_if(at.rbegin(), at.rend(), std::identity());
      return member.per_row || std::ranges::all_of(roots_[member.node].uses, [&](const Use& use) {
               return 2 * graph_[use.source].type.size() < cluster.domain.size() ||
                      pool_.stride(use.index, *last) == 1;
             });
    });
  }

  // Only the plainest schedules store pairs, or give each lane of a range its own thread.
  [[nodiscard]] Refusal refusal_of_loops_and_pairs(const Cluster& host,
                                                   const Cluster& guest) const {
    if (host.kind == Cluster::Kind::kElementwise) return {};
    for (const Cluster* cluster : {&host, &guest}) {
      for (const Member& member : cluster->members) {
        const Node& node = graph_[member.node];
        if (node.op == Op::kInterleave && host.kind != Cluster::Kind::kReduce)
          return "its reader stores pairs";
        if (node.op == Op::kRangeSum &&
            (host.kind != Cluster::Kind::kReduce ||
             host.domain != Domain::of(node.type.shape, {2}) ||
             (guest.kind != Cluster::Kind::kElementwise && guest.domain != host.domain)))
          return "it is a sum of segments";
      }
    }
    return {};
  }

  Refusal combine(const Cluster& host, const Cluster& guest, Cluster& joined) {
    if (host.kind == Cluster::Kind::kAlone) return "its reader is a step of its own";
    if (is_too_large(host, guest)) return "the joined kernel would be too large";
    if (const Refusal refusal = refusal_of_loops_and_pairs(host, guest); !refusal.empty())
      return refusal;
    std::vector<Member> guests = guest.members;
    if (host.kind == Cluster::Kind::kContraction) {
      if (const Refusal refusal = refusal_of_contraction(host, guest); !refusal.empty())
        return refusal;
    } else if (guest.kind != Cluster::Kind::kElementwise) {
      if (host.domain != guest.domain) {
        if (!is_sum_of_columns(guest, host)) return "its reader reduces over other axes";
        for (Member& member : guests) member.per_column = member.per_row || reduces(member.node);
      }
    } else if (guest.domain.size() == host.domain.row_length() && reads_columns(guest, host)) {
      for (Member& member : guests) member.per_row = member.per_column = true;
    } else if (guest.domain.size() != host.domain.size()) {
      if (host.kind == Cluster::Kind::kElementwise || guest.domain.size() != host.domain.rows()) {
        return "its reader has another number of elements";
      }
      for (Member& member : guests) member.per_row = true;
    }
    joined = {host.kind, host.domain, {}, host.work + guest.work, host.accesses + guest.accesses};
    std::ranges::merge(host.members, guests, std::back_inserter(joined.members), {}, &Member::node,
                       &Member::node);
    if (const Refusal refusal = link_members(joined); !refusal.empty()) return refusal;

    if (std::ranges::any_of(joined.members, &Member::per_column) &&
        (joined.kind != Cluster::Kind::kReduce || !reads_along_rows(joined) ||
         !can_sum_columns(graph_, joined.domain, joined.members, plan_.target))) {
      return "its reader reduces over other axes";
    }

    const bool several_passes = std::ranges::any_of(
        joined.members, [](const Member& member) { return !member.per_row && member.stage > 0; });
    if (joined.kind == Cluster::Kind::kScan) {
      if (several_passes) return "a kernel with a scan passes along each row only once";
      if (scan_needs_whole_rows(graph_, joined.members) &&
          !one_block_scans_a_row(joined.domain, plan_.target)) {
        return "its rows are few and long, so several blocks share the scan of each";
      }
    }
    if (several_passes && !one_block_takes_a_row(joined.domain, plan_.target)) {
      return "its rows are few or long, so several blocks share each, and none has the result";
    }
    return {};
  }

  // The large values that it reads or computes, and whether it reads a temporary among them.
  [[nodiscard]] std::pair<std::vector<NodeId>, bool> large_values(const Cluster& cluster) const {
    const auto is_large = [&](NodeId id) {
      return plan_.target.tuning->fusion.is_large_temporary(graph_[id].type.bytes());
    };
    std::vector<NodeId> values = cluster.member_nodes();
    std::erase_if(values, std::not_fn(is_large));
    bool reads_temporary = false;
    for (const Member& member : cluster.members) {
      for (const Use& use : roots_[member.node].uses) {
        if (!is_large(use.source) || std::ranges::count(values, use.source) > 0) continue;
        values.push_back(use.source);
        reads_temporary |= roots_[use.source].is_root;
      }
    }
    return {std::move(values), reads_temporary};
  }

  // Joining two such kernels saves next to no traffic, and keeps both temporaries alive.
  [[nodiscard]] bool reduce_other_temporaries(const Cluster& a, const Cluster& b) const {
    if (a.kind != Cluster::Kind::kReduce || b.kind != a.kind) return false;
    const auto [of_a, a_reads_temporary] = large_values(a);
    if (!a_reads_temporary) return false;
    const auto [of_b, b_reads_temporary] = large_values(b);
    return b_reads_temporary && std::ranges::find_first_of(of_a, of_b) == of_a.end();
  }

  Refusal join(NodeId first, NodeId second) {
    int host = order_.find(first);
    int guest = order_.find(second);
    if (host == guest) return {};
    if (clusters_[host].kind == Cluster::Kind::kAlone) return roots_[first].why;
    if (stretches_[first] != stretches_[second] ||
        reduce_other_temporaries(clusters_[host], clusters_[guest]))
      return "fusing further would keep too much in memory";
    if (clusters_[host].rank() < clusters_[guest].rank() ||
        is_sum_of_columns(clusters_[host], clusters_[guest]))
      std::swap(host, guest);
    Cluster joined;
    if (const Refusal refusal = combine(clusters_[host], clusters_[guest], joined);
        !refusal.empty()) {
      return refusal;
    }
    if (!order_.can_merge(host, guest)) return "another step has to run before its reader";
    order_.merge(host, guest);
    clusters_[host] = std::move(joined);
    clusters_[guest] = {};
    return {};
  }

  // Its members are not yet marked as stored.
  ir::Group group_of(const Cluster& cluster) {
    ir::Group group{.domain = cluster.domain,
                    .members = cluster.members,
                    .stencil_stages = cluster.stencil_stages,
                    .transforms = cluster.transforms,
                    .work = cluster.work};
    std::vector<NodeId> own = cluster.member_nodes();
    for (const std::vector<NodeId>& stage : cluster.stencil_stages)
      own.insert(own.end(), stage.begin(), stage.end());
    own.insert(own.end(), cluster.transforms.begin(), cluster.transforms.end());
    std::vector<NodeId> read_elsewhere;
    for (size_t i = 0; i < own.size(); ++i) {
      const bool is_at_points = i < cluster.members.size() && !cluster.members[i].per_row;
      for (const Use& use : roots_[own[i]].uses) {
        if (use.index == ir::kNoIndex || std::ranges::count(own, use.source) > 0) continue;
        group.inputs.push_back(use.source);
        if (!is_at_points || !is_pointwise(own[i], use)) read_elsewhere.push_back(use.source);
      }
    }
    ir::sort_unique(group.inputs);
    ir::sort_unique(read_elsewhere);
    std::ranges::set_difference(group.inputs, read_elsewhere,
                                std::back_inserter(group.pointwise_inputs));
    return group;
  }

  // Whether the guest's values are all of one shape, and of use to none but the host.
  bool could_be_stage(int host, int guest) {
    const Cluster& cluster = clusters_[guest];
    if (cluster.kind != Cluster::Kind::kElementwise || stretches_[host] != stretches_[guest])
      return false;
    return std::ranges::all_of(cluster.members, [&](const Member& member) {
      const auto is_inside = [&](NodeId reader) {
        return order_.find(reader) == host || order_.find(reader) == guest;
      };
      return !roots_[member.node].is_output &&
             std::ranges::all_of(readers_[member.node], is_inside) &&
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
    if (joined.work > limits_.work || stages.size() > plan_.target.tuning->stencils.max_stages) {
      return "the joined kernel would be too large";
    }
    if (!order_.can_merge(host, guest)) return "another step has to run before its reader";
    const auto apart = plan_stencil(graph_, group_of(stage), plan_.target);
    const auto together = plan_stencil(graph_, group_of(joined), plan_.target);
    if (!apart || !together) return "a tile of its reader would need too much of it";
    if (together->cost > cost + apart->cost)
      return "computing it again for each halo would cost more";
    cost = together->cost;
    order_.merge(host, guest);
    clusters_[host] = std::move(joined);
    clusters_[guest] = {};
    return {};
  }

  void take_in_stages(int host) {
    if (clusters_[host].members.empty()) return;
    ir::Group group = group_of(clusters_[host]);
    if (!is_stencil(graph_, group)) return;
    std::optional<StencilPlan> plan = plan_stencil(graph_, group, plan_.target);
    // The latest input comes first, since it may read the others.
    for (NodeId before = graph_.size();
         plan && !group.inputs.empty() && group.inputs[0] < before;) {
      const NodeId input = before = *std::prev(std::ranges::lower_bound(group.inputs, before));
      if (!roots_[input].is_root || !could_be_stage(host, order_.find(input))) continue;
      const Refusal refusal = add_stage(host, order_.find(input), plan->cost);
      if (refusal.empty()) {
        group = group_of(clusters_[host]);
      } else if (const auto known = refusals_.find(input); known != refusals_.end()) {
        known->second.why = refusal;
      }
    }
  }

  // Whether `user` has the transform's rows, and reads it only in the row that it is computing.
  bool stays_in_its_row(NodeId user, NodeId transform) {
    const auto [outer, length, inner] = ir::FourierShape::of(graph_[transform]);
    const ir::Dims& shape = iteration_shape(user);
    const int64_t slab = ir::product(shape) / outer;
    if (ir::product(shape) % (outer * inner) != 0 || slab > kMostGrowth * length * inner)
      return false;
    const ir::Index own = ir::flatten(pool_, ir::any_element(pool_, shape), shape);
    for (const Use& use : roots_[user].uses) {
      if (use.source != transform) continue;
      const ir::Index pair = pool_.divide(use.index, 2);
      if ((outer > 1 && pool_.divide(pair, length * inner) != pool_.divide(own, slab)) ||
          pool_.modulo(pair, inner) != pool_.modulo(own, inner))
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
    if (roots_[id].is_output || stretches_[host] != stretches_[id]) return roots_[id].why;
    if (!joined.transforms.empty() && rows_of(joined.transforms[0]) != rows_of(id))
      return "its reader has a transform of other rows";
    for (const NodeId reader : readers_[id]) {
      if (order_.find(reader) != order_.find(host)) return "several kernels read it";
      if (!stays_in_its_row(reader, id)) return "it is read outside the row that is being computed";
    }
    joined.work += roots_[id].work;
    joined.transforms.insert(joined.transforms.begin(), id);
    if (joined.work > limits_.work || joined.transforms.size() > kMostTransforms ||
        !schedule_transforms(graph_, group_of(joined), plan_.target))
      return "the joined kernel would be too large";
    if (!order_.can_merge(host, id)) return "another step has to run before its reader";
    order_.merge(host, id);
    clusters_[host] = std::move(joined);
    clusters_[id] = {};
    return {};
  }

  // The latest input comes first, since it may read the others.
  void take_in_transforms(int host) {
    const Cluster& cluster = clusters_[host];
    if (cluster.members.empty() || !cluster.stencil_stages.empty() ||
        (cluster.kind != Cluster::Kind::kElementwise && cluster.transforms.empty()))
      return;
    for (NodeId before = graph_.size();;) {
      const std::vector<NodeId> inputs = group_of(cluster).inputs;
      const auto input = std::find_if(inputs.rbegin(), inputs.rend(), [&](NodeId id) {
        return id < before && graph_[id].op == Op::kFourier;
      });
      if (input == inputs.rend()) return;
      before = *input;
      const Refusal refusal = add_transform(host, before);
      if (const auto known = refusals_.find(before); known != refusals_.end())
        known->second.why = refusal;
    }
  }

  // For each root, an operation in another step that reads it.
  std::vector<NodeId> outside_readers() {
    std::vector<NodeId> readers(graph_.size(), ir::kNoNode);
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      for (const Use& use : roots_[id].uses) {
        if (order_.find(use.source) != order_.find(id)) readers[use.source] = use.reader;
      }
    }
    return readers;
  }

  ir::Step make_step(int leader, const std::vector<NodeId>& readers) {
    const Cluster& cluster = clusters_[leader];
    ir::Step step;
    ir::Group group = group_of(cluster);
    step.inputs = group.inputs;
    for (Member& member : group.members) {
      const FusionRoot& root = roots_[member.node];
      const bool is_read = readers[member.node] != ir::kNoNode;
      member.stored = root.is_output || is_read || graph_[member.node].op == Op::kResult;
      if (member.stored) step.outputs.push_back(member.node);
      if (is_read && !root.is_output && graph_[member.node].op != Op::kPiece) {
        const auto refusal = refusals_.find(member.node);
        plan_.reasons.push_back(refusal != refusals_.end()
                                    ? refusal->second
                                    : ir::StoreReason{member.node, readers[member.node], root.why});
      }
      for (const Use& use : root.uses) {
        if (order_.find(use.source) != leader) step.inputs.push_back(use.source);
      }
    }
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

  // In an order that can run.
  std::vector<int> leaders() {
    std::vector<int> result;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!clusters_[id].members.empty()) result.push_back(id);
    }
    std::ranges::stable_sort(result, {}, [&](int leader) { return order_.level(leader); });
    return result;
  }

  void make_steps() {
    const std::vector<NodeId> readers = outside_readers();
    for (const int leader : leaders()) plan_.steps.push_back(make_step(leader, readers));
  }

  ir::Plan& plan_;
  const ir::Graph& graph_;
  const ir::KernelLimits& limits_;
  ir::IndexPool pool_;
  std::vector<FusionRoot> roots_;
  ClusterOrder order_;
  std::vector<Cluster> clusters_;  // by the roots of order_
  std::vector<int> stretches_;
  NodeId last_table_ = ir::kNoNode;   // a root that reads nothing
  NodeId last_change_ = ir::kNoNode;  // in place, if it is small and alone in its kernel
  std::vector<absl::InlinedVector<NodeId, 4>> readers_;  // the roots so far that read each value
  absl::flat_hash_map<NodeId, absl::InlinedVector<NodeId, kSiblingCandidates>> sibling_readers_;
  absl::flat_hash_map<NodeId, NodeId> score_products_;  // the latest, by its first left operand
  absl::flat_hash_map<NodeId, ir::StoreReason> refusals_;
};

}  // namespace

void fuse(ir::Plan& plan, const ir::KernelLimits& limits) { Fusion(plan, limits).run(); }

}  // namespace braze::passes
