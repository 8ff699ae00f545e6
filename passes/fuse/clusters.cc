#include "passes/fuse/clusters.h"

#include <iterator>

#include "ir/accesses.h"
#include "ir/attributes.h"
#include "passes/fuse/contractions.h"
#include "passes/memory/stretches.h"
#include "passes/schedule/schedule.h"

namespace braze::passes {

using ir::Domain;
using ir::Member;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::OpKind;

std::vector<NodeId> Cluster::all_roots() const {
  std::vector<NodeId> nodes = member_nodes();
  for (const std::vector<NodeId>& stage : stencil_stages)
    nodes.insert(nodes.end(), stage.begin(), stage.end());
  nodes.insert(nodes.end(), transforms.begin(), transforms.end());
  nodes.insert(nodes.end(), scalars.begin(), scalars.end());
  return nodes;
}

Clusters::Clusters(ir::Plan& plan, const ir::KernelLimits& kernel_limits)
    : graph(plan.graph),
      target(plan.target),
      limits(kernel_limits),
      roots(choose_fusion_roots(graph, target, limits,
                                fix_stencil_offsets(plan.graph, target.tuning->stencils), pool)),
      stretches(stretches_of(graph)),
      order_(graph.size()),
      clusters_(graph.size()),
      readers_(graph.size()) {}

void Clusters::start(NodeId id) {
  const Node& node = graph[id];
  const FusionRoot& root = roots[id];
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
    if (roots[use.source].is_root) order_.add_edge(use.source, id);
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

void Clusters::add_result(NodeId result) {
  const int whole = order_.find(graph[result].operands[0]);
  order_.merge(whole, result);
  clusters_[whole].members.push_back(
      {.node = result, .per_row = graph[result].op == Op::kSoftmaxState});
}

std::vector<int> Clusters::leaders() const {
  std::vector<int> result;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!clusters_[id].members.empty()) result.push_back(id);
  }
  std::ranges::stable_sort(result, {}, [&](int leader) { return order_.level(leader); });
  return result;
}

// Registers hold the sums of two products, as for a gate.
Refusal Clusters::refusal_of_contraction(const Cluster& host, const Cluster& guest) const {
  if (guest.kind == Cluster::Kind::kElementwise)
    return guest.domain == host.domain ? "" : "its reader has another number of elements";
  if (guest.kind != Cluster::Kind::kContraction)
    return "a product's kernel takes no reduction or scan of its result";
  std::vector<const Node*> nodes;
  for (const Cluster* cluster : {&host, &guest}) {
    for (const Member& member : cluster->members) {
      if (kind(graph[member.node].op) == OpKind::kContraction) nodes.push_back(&graph[member.node]);
    }
  }
  return nodes.size() == 2 && can_share_kernel(graph, *nodes[0], *nodes[1])
             ? ""
             : "its reader has a product of its own";
}

bool Clusters::is_too_large(const Cluster& host, const Cluster& guest) const {
  return host.work + guest.work > limits.work ||
         std::ssize(host.members) + std::ssize(guest.members) > limits.members ||
         host.accesses + guest.accesses > static_cast<size_t>(limits.accesses);
}

// Whether `user` reads `source` at the very point that it computes.
bool Clusters::is_pointwise(NodeId user, const Use& use) {
  const ir::Dims& shape = iteration_shape(user);
  return graph[use.source].type.size() == ir::product(shape) &&
         use.index == ir::flatten(pool, ir::any_element(pool, shape), shape);
}

bool Clusters::reads_own_row(NodeId user, const Use& use, const Domain& domain) {
  const ir::Dims& shape = iteration_shape(user);
  const ir::Coordinates at =
      ir::reshape(pool, ir::any_element(pool, shape), shape, domain.extents());
  ir::Coordinates row;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    if (!domain.axes[axis].reduced) row.push_back(at[axis]);
  }
  return use.index == ir::flatten(pool, row, domain.extents(false));
}

// Gives each member its stage, and checks the reads between the two clusters that `joined` has.
Refusal Clusters::link_members(Cluster& joined) {
  for (Member& member : joined.members) {
    member.stage = 0;
    for (const Use& use : roots[member.node].uses) {
      const auto source = std::ranges::lower_bound(joined.members, use.source, {}, &Member::node);
      if (source == joined.members.end() || source->node != use.source) continue;
      if (graph[member.node].op == Op::kRangeSum) return "a sum of segments reads it";
      if (roots[use.source].is_transposed_for_scan && joined.kind == Cluster::Kind::kScan)
        return "a scan's lanes would gather it";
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
bool Clusters::is_sum_of_columns(const Cluster& columns, const Cluster& rows) const {
  const auto is_plain = [&](const Member& member) {
    const Op op = graph[member.node].op;
    return member.per_row ||
           (member.stage == 0 && (!reduces(member.node) || op == Op::kSum || op == Op::kMean));
  };
  const ir::Dims matrix = rows.domain.extents();
  return matrix.size() == 2 && columns.kind == Cluster::Kind::kReduce &&
         rows.kind == columns.kind && rows.domain == Domain::of(matrix, {1}) &&
         columns.domain == Domain::of(matrix, {0}) &&
         std::ranges::all_of(columns.members, is_plain);
}

bool Clusters::reads_columns(const Cluster& reader, const Cluster& cluster) const {
  return std::ranges::any_of(cluster.members, [&](const Member& source) {
    return source.per_column && std::ranges::any_of(reader.members, [&](const Member& member) {
             return std::ranges::count(roots[member.node].uses, source.node, &Use::source) > 0;
           });
  });
}

// Whether each large input lies in memory as the domain's rows do.
bool Clusters::reads_along_rows(const Cluster& cluster) {
  return std::ranges::all_of(cluster.members, [&](const Member& member) {
    const ir::Coordinates at = ir::any_element(pool, iteration_shape(member.node));
    const auto last = std::ranges::find_if(at.rbegin(), at.rend(), std::identity());
    return member.per_row || std::ranges::all_of(roots[member.node].uses, [&](const Use& use) {
             return 2 * graph[use.source].type.size() < cluster.domain.size() ||
                    pool.stride(use.index, *last) == 1;
           });
  });
}

// Only the plainest schedules store pairs, or give each lane of a range its own thread.
Refusal Clusters::refusal_of_loops_and_pairs(const Cluster& host, const Cluster& guest) const {
  if (host.kind == Cluster::Kind::kElementwise) return {};
  for (const Cluster* cluster : {&host, &guest}) {
    for (const Member& member : cluster->members) {
      const Node& node = graph[member.node];
      if (node.op == Op::kInterleave && host.kind != Cluster::Kind::kReduce)
        return "its reader stores pairs";
      if (node.op == Op::kRangeSum &&
          (host.kind != Cluster::Kind::kReduce || host.domain != Domain::of(node.type.shape, {2}) ||
           (guest.kind != Cluster::Kind::kElementwise && guest.domain != host.domain)))
        return "it is a sum of segments";
    }
  }
  return {};
}

Refusal Clusters::combine(const Cluster& host, const Cluster& guest, Cluster& joined) {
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
       !can_sum_columns(graph, joined.domain, joined.members, target))) {
    return "its reader reduces over other axes";
  }

  const bool several_passes = std::ranges::any_of(
      joined.members, [](const Member& member) { return !member.per_row && member.stage > 0; });
  if (joined.kind == Cluster::Kind::kScan) {
    if (several_passes) return "a kernel with a scan passes along each row only once";
    if (scan_needs_whole_rows(graph, joined.members) &&
        !one_block_scans_a_row(joined.domain, target)) {
      return "its rows are few and long, so several blocks share the scan of each";
    }
  }
  if (several_passes && !one_block_takes_a_row(joined.domain, target)) {
    return "its rows are few or long, so several blocks share each, and none has the result";
  }
  return {};
}

// The large values that it reads or computes, and whether it reads a temporary among them.
std::pair<std::vector<NodeId>, bool> Clusters::large_values(const Cluster& cluster) const {
  const auto is_large = [&](NodeId id) {
    return target.tuning->fusion.is_large_temporary(graph[id].type.bytes());
  };
  std::vector<NodeId> values = cluster.member_nodes();
  std::erase_if(values, std::not_fn(is_large));
  bool reads_temporary = false;
  for (const Member& member : cluster.members) {
    for (const Use& use : roots[member.node].uses) {
      if (!is_large(use.source) || std::ranges::count(values, use.source) > 0) continue;
      values.push_back(use.source);
      reads_temporary |= roots[use.source].is_root;
    }
  }
  return {std::move(values), reads_temporary};
}

// Joining two such kernels saves next to no traffic, and keeps both temporaries alive.
bool Clusters::reduce_other_temporaries(const Cluster& a, const Cluster& b) const {
  if (a.kind != Cluster::Kind::kReduce || b.kind != a.kind) return false;
  const auto [of_a, a_reads_temporary] = large_values(a);
  if (!a_reads_temporary) return false;
  const auto [of_b, b_reads_temporary] = large_values(b);
  return b_reads_temporary && std::ranges::find_first_of(of_a, of_b) == of_a.end();
}

Refusal Clusters::join(NodeId first, NodeId second) {
  int host = order_.find(first);
  int guest = order_.find(second);
  if (host == guest) return {};
  if (clusters_[host].kind == Cluster::Kind::kAlone) return roots[first].why;
  if (stretches[first] != stretches[second] ||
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
  return merge(host, guest, std::move(joined));
}

Refusal Clusters::merge(int host, int guest, Cluster joined) {
  if (!order_.can_merge(host, guest)) return "another step has to run before its reader";
  order_.merge(host, guest);
  clusters_[host] = std::move(joined);
  clusters_[guest] = {};
  return {};
}

ir::Group Clusters::group_of(const Cluster& cluster) {
  ir::Group group{.domain = cluster.domain,
                  .members = cluster.members,
                  .stencil_stages = cluster.stencil_stages,
                  .transforms = cluster.transforms,
                  .scalars = cluster.scalars,
                  .work = cluster.work};
  const std::vector<NodeId> own = cluster.all_roots();
  std::vector<NodeId> read_elsewhere;
  for (size_t i = 0; i < own.size(); ++i) {
    const bool is_at_points = i < cluster.members.size() && !cluster.members[i].per_row;
    for (const Use& use : roots[own[i]].uses) {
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

}  // namespace braze::passes
