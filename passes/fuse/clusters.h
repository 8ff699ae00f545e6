// The kernels that fusion roots have formed so far, and the rules by which two may become one.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "ir/plan.h"
#include "ir/views.h"
#include "passes/fuse/cluster_order.h"
#include "passes/fuse/fusion_roots.h"

namespace braze::passes {

using Refusal = std::string_view;  // completes "stored because"; empty if there is none

struct Cluster {
  enum class Kind : uint8_t { kElementwise, kReduce, kScan, kContraction, kAlone };
  Kind kind = Kind::kElementwise;
  ir::Domain domain;
  std::vector<ir::Member> members;
  int64_t work = 0;
  size_t accesses = 0;
  std::vector<std::vector<ir::NodeId>> stencil_stages;
  std::vector<ir::NodeId> transforms;
  std::vector<ir::NodeId> scalars;

  [[nodiscard]] std::vector<ir::NodeId> member_nodes() const {
    std::vector<ir::NodeId> nodes(members.size());
    std::ranges::transform(members, nodes.begin(), &ir::Member::node);
    return nodes;
  }

  // The members, and then the others.
  [[nodiscard]] std::vector<ir::NodeId> all_roots() const;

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

class Clusters {
 public:
  // Chooses the fusion roots, none of which has a cluster yet.
  Clusters(ir::Plan& plan, const ir::KernelLimits& kernel_limits);

  // Gives a root a cluster of its own. Roots start in ascending order.
  void start(ir::NodeId id);
  // The results of a node are written by its step.
  void add_result(ir::NodeId result);
  // The number of a root's cluster.
  int leader(ir::NodeId root) { return order_.find(root); }
  // In an order that can run.
  [[nodiscard]] std::vector<int> leaders() const;

  // Joins the clusters of two roots if one schedule can serve both.
  Refusal join(ir::NodeId first, ir::NodeId second);
  // Puts `joined` in the place of both, unless another step has to run between them.
  Refusal merge(int host, int guest, Cluster joined);
  // What the two would be together.
  Refusal combine(const Cluster& host, const Cluster& guest, Cluster& joined);
  [[nodiscard]] bool is_too_large(const Cluster& host, const Cluster& guest) const;

  // Its members are not yet marked as stored.
  ir::Group group_of(const Cluster& cluster);

  [[nodiscard]] const ir::Dims& iteration_shape(ir::NodeId id) const {
    return ir::iteration_shape(graph, id, roots[id].writes_in_place);
  }
  Cluster& operator[](int leader) { return clusters_[leader]; }
  // The roots so far that read the value.
  [[nodiscard]] absl::Span<const ir::NodeId> readers_of(ir::NodeId id) const {
    return readers_[id];
  }

  const ir::Graph& graph;
  const ir::Target& target;
  const ir::KernelLimits& limits;
  ir::IndexPool pool;
  const std::vector<FusionRoot> roots;
  const std::vector<int> stretches;
  // Why a root's first reader could not join it.
  absl::flat_hash_map<ir::NodeId, ir::StoreReason> refusals;

 private:
  [[nodiscard]] bool reduces(ir::NodeId id) const {
    return kind(graph[id].op) == ir::OpKind::kReduction;
  }
  [[nodiscard]] Refusal refusal_of_contraction(const Cluster& host, const Cluster& guest) const;
  [[nodiscard]] Refusal refusal_of_loops_and_pairs(const Cluster& host, const Cluster& guest) const;
  bool is_pointwise(ir::NodeId user, const Use& use);
  bool reads_own_row(ir::NodeId user, const Use& use, const ir::Domain& domain);
  Refusal link_members(Cluster& joined);
  [[nodiscard]] bool is_sum_of_columns(const Cluster& columns, const Cluster& rows) const;
  [[nodiscard]] bool reads_columns(const Cluster& reader, const Cluster& cluster) const;
  bool reads_along_rows(const Cluster& cluster);
  [[nodiscard]] std::pair<std::vector<ir::NodeId>, bool> large_values(const Cluster& cluster) const;
  [[nodiscard]] bool reduce_other_temporaries(const Cluster& a, const Cluster& b) const;

  ClusterOrder order_;
  std::vector<Cluster> clusters_;  // by the roots of order_
  std::vector<absl::InlinedVector<ir::NodeId, 4>> readers_;
};

}  // namespace braze::passes
