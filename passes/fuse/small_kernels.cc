#include "passes/fuse/small_kernels.h"

#include <iterator>
#include <optional>

#include "passes/schedule/stencil.h"

namespace braze::passes {
namespace {

using ir::NodeId;
using ir::OpKind;

// Each small kernel tries only so many of its neighbours on either side.
constexpr int64_t kHostCandidates = 16;

bool reads_value(const Clusters& clusters, const Cluster& reader, NodeId value) {
  return std::ranges::any_of(reader.all_roots(), [&](NodeId id) {
    return std::ranges::count(clusters.roots[id].uses, value, &Use::source) > 0;
  });
}

bool reads_result(const Clusters& clusters, const Cluster& reader, const Cluster& source) {
  return std::ranges::any_of(source.all_roots(),
                             [&](NodeId id) { return reads_value(clusters, reader, id); });
}

bool reads_change(const Clusters& clusters, const Cluster& reader, const Cluster& writer) {
  return std::ranges::any_of(writer.members, [&](const ir::Member& member) {
    return member.writes_in_place &&
           (reads_value(clusters, reader, member.node) ||
            reads_value(clusters, reader, clusters.roots[member.node].uses[0].source));
  });
}

// Whether it only overwrites parts of tensors. Scatters that combine have schedules of their own.
bool only_overwrites(const Clusters& clusters, const Cluster& cluster) {
  return std::ranges::all_of(cluster.members, [&](const ir::Member& member) {
    return member.writes_in_place && !info(clusters.graph[member.node].op).combiner;
  });
}

bool is_scalar_kernel(const Clusters& clusters, const Cluster& cluster) {
  return cluster.kind == Cluster::Kind::kElementwise && cluster.domain.size() == 1 &&
         std::ranges::all_of(cluster.all_roots(), [&](NodeId id) {
           const OpKind sort = kind(clusters.graph[id].op);
           return !clusters.roots[id].writes_in_place &&
                  (sort == OpKind::kElementwise || sort == OpKind::kView ||
                   sort == OpKind::kSource);
         });
}

bool is_plain_kernel(const Clusters& clusters, const Cluster& cluster) {
  return cluster.transforms.empty() &&
         (cluster.kind == Cluster::Kind::kElementwise || cluster.kind == Cluster::Kind::kReduce ||
          only_overwrites(clusters, cluster));
}

std::optional<Cluster> with_scalars(Clusters& clusters, Cluster host, const Cluster& guest) {
  if (reads_result(clusters, host, guest) || reads_result(clusters, guest, host)) return {};
  std::ranges::copy(guest.all_roots(), std::back_inserter(host.scalars));
  return host;
}

std::optional<Cluster> with_writes(Clusters& clusters, Cluster host, Cluster guest) {
  // A stencil would lose its schedule, and sums of columns and of segments have narrow ones.
  const ir::Group group = clusters.group_of(host);
  const auto sums_ranges = [&](const ir::Member& member) {
    return clusters.graph[member.node].op == ir::Op::kRangeSum;
  };
  if (group.sums_columns() || std::ranges::any_of(host.members, sums_ranges) ||
      !host.stencil_stages.empty() || is_stencil(clusters.graph, group))
    return {};
  if (host.kind == Cluster::Kind::kAlone) host.kind = Cluster::Kind::kElementwise;
  guest.kind = Cluster::Kind::kElementwise;
  Cluster joined;
  if (!clusters.combine(host, guest, joined).empty()) return {};
  if (clusters.group_of(joined).passes() > group.passes()) return {};
  return joined;
}

template <class Join>
void find_host(Clusters& clusters, const std::vector<int>& leaders, int64_t own, Join join) {
  const int guest = leaders[own];
  const auto try_host = [&](int64_t place) {
    if (place < 0 || place >= std::ssize(leaders)) return false;
    const int host = leaders[place];
    if (clusters[host].members.empty() || !is_plain_kernel(clusters, clusters[host]) ||
        clusters.stretches[host] != clusters.stretches[guest] ||
        clusters.is_too_large(clusters[host], clusters[guest]) ||
        !are_apart(clusters, clusters[host], clusters[guest]))
      return false;
    std::optional<Cluster> joined = join(clusters, clusters[host], clusters[guest]);
    return joined && clusters.merge(host, guest, *std::move(joined)).empty();
  };
  for (int64_t distance = 1; distance <= kHostCandidates; ++distance) {
    if (try_host(own - distance) || try_host(own + distance)) return;
  }
}

}  // namespace

void take_in_small_kernels(Clusters& clusters) {
  const std::vector<int> leaders = clusters.leaders();
  for (int64_t i = 0; i < std::ssize(leaders); ++i) {
    const Cluster& guest = clusters[leaders[i]];
    if (!guest.members.empty() && only_overwrites(clusters, guest))
      find_host(clusters, leaders, i, with_writes);
  }
  for (int64_t i = 0; i < std::ssize(leaders); ++i) {
    const Cluster& guest = clusters[leaders[i]];
    if (!guest.members.empty() && is_scalar_kernel(clusters, guest))
      find_host(clusters, leaders, i, with_scalars);
  }
}

bool are_apart(const Clusters& clusters, const Cluster& a, const Cluster& b) {
  return !reads_change(clusters, a, b) && !reads_change(clusters, b, a);
}

}  // namespace braze::passes
