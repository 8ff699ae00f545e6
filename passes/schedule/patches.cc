#include "passes/schedule/patches.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace braze::passes {
namespace {

constexpr int kWordBytes = 4;

// Into how many aligned groups of `width` the elements that a whole patch needs fall.
int64_t count_groups(const Footprint::Neighbours& neighbours, const ir::Dims& patch, int64_t width,
                     int64_t shift) {
  std::vector<int64_t> positions = neighbours.positions;
  for (size_t axis = 0; axis < patch.size(); ++axis) {
    const size_t before = positions.size();
    for (int64_t step = 1; step < patch[axis]; ++step) {
      for (size_t i = 0; i < before; ++i)
        positions.push_back(positions[i] + step * neighbours.strides[axis]);
    }
  }
  for (int64_t& position : positions) position += shift - ir::floor_mod(position + shift, width);
  std::ranges::sort(positions);
  return std::ranges::unique(positions).begin() - positions.begin();
}

class PatchCosts {
 public:
  PatchCosts(const ir::Graph& graph, const std::vector<ir::NodeId>& nodes,
             const Footprint& footprint, bool is_last_stage, const ir::Target& target)
      : graph_(graph),
        nodes_(nodes),
        footprint_(footprint),
        is_last_stage_(is_last_stage),
        tuning_(target.tuning->stencils) {}

  [[nodiscard]] Patch of(const ir::Dims& extents) const {
    Patch patch{extents, tuning_.patch_cost};
    const int64_t columns = extents.back();
    for (const Footprint::Neighbours& each : footprint_.neighbours) {
      const ir::Node& node = graph_[each.node];
      if (!each.is_loaded) {
        // In the interior, a view is only an address.
        const int cost = kind(node.op) == ir::OpKind::kView ? 0 : info(node.op).cost;
        const int words = node.op == ir::Op::kRandomBits ? ir::kPhiloxWords : 1;
        if (cost > 0)
          patch.cost += static_cast<double>(cost * words * count_groups(each, extents, words, 0));
        continue;
      }
      const bool is_dense = std::abs(each.strides.back()) == 1;
      const int64_t width = !is_dense        ? 1
                            : each.is_staged ? columns
                                             : std::gcd(columns, each.multiple);
      // A stage's tile starts at its halo. That aligns its reader's first tap, but not its own
      // loads.
      const int64_t shift = each.is_staged ? -each.positions[0] : is_last_stage_ ? 0 : 1;
      patch.cost += access_cost(node, each.is_staged, columns) *
                    static_cast<double>(count_groups(each, extents, width, shift));
      patch.words +=
          count_groups(each, extents, 1, 0) * ir::ceil_div(byte_size(node.type.dtype), kWordBytes);
    }
    const int64_t width = is_last_stage_ ? std::gcd(columns, footprint_.shape.back()) : columns;
    const int64_t stores = ir::product(extents) / width;
    for (const ir::NodeId id : nodes_)
      patch.cost += access_cost(graph_[id], !is_last_stage_, columns) * static_cast<double>(stores);
    return patch;
  }

 private:
  // A warp's access spans the patches of all its threads, however narrow it is.
  [[nodiscard]] double access_cost(const ir::Node& node, bool is_shared, int64_t columns) const {
    const auto bytes = static_cast<double>(columns * byte_size(node.type.dtype));
    return (is_shared ? 1 : tuning_.global_access_cost) + bytes / kWordBytes;
  }

  const ir::Graph& graph_;
  const std::vector<ir::NodeId>& nodes_;
  const Footprint& footprint_;
  bool is_last_stage_;
  const ir::StencilTuning& tuning_;
};

}  // namespace

int widest_stencil_vector(const ir::Graph& graph, const std::vector<ir::NodeId>& nodes,
                          const Footprint& footprint, const ir::Target& target) {
  if (!target.is_simt()) return 1;
  int bytes = 1;
  for (const ir::NodeId id : nodes) bytes = std::max(bytes, byte_size(graph[id].type.dtype));
  for (const Footprint::Neighbours& each : footprint.neighbours) {
    if (each.is_loaded && each.strides.back() != 0)
      bytes = std::max(bytes, byte_size(graph[each.node].type.dtype));
  }
  return ir::kMaxAlignment / bytes;
}

std::vector<Patch> candidate_patches(const ir::Graph& graph, const std::vector<ir::NodeId>& nodes,
                                     const Footprint& footprint, bool is_last_stage,
                                     const ir::Target& target) {
  const ir::StencilTuning& tuning = target.tuning->stencils;
  const PatchCosts costs(graph, nodes, footprint, is_last_stage, target);
  const ir::Dims& shape = footprint.shape;
  std::vector<Patch> patches;
  const auto add = [&](const ir::Dims& extents) {
    Patch patch = costs.of(extents);
    const bool fits = patch.cost <= tuning.max_patch_cost && patch.words <= tuning.max_patch_words;
    if (fits || patches.empty()) patches.push_back(std::move(patch));
    return fits;
  };
  const int64_t widest =
      std::min<int64_t>(shape.back(), widest_stencil_vector(graph, nodes, footprint, target));
  for (ir::Dims row(shape.size(), 1); row.back() <= widest && add(row); row.back() *= 2) {
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis) {
      ir::Dims extents = row;
      while (++extents[axis] <= std::min<int64_t>(shape[axis], tuning.max_patch_rows)) {
        if (!add(extents)) break;
      }
    }
  }
  return patches;
}

}  // namespace braze::passes
