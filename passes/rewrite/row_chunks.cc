#include "passes/rewrite/row_chunks.h"

#include <algorithm>
#include <numeric>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "ir/attributes.h"
#include "passes/rewrite/dead_code.h"
#include "passes/rewrite/followed_axis.h"
#include "passes/rewrite/formula.h"
#include "passes/route/match.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using ir::OpKind;

constexpr size_t kMostRegionNodes = 256;
constexpr int64_t kSummed = -1;

// How a node is cut: along an axis, or into terms of a sum over the rows.
struct Cut {
  int64_t axis = kSummed;
  ir::Dims operand_axes;  // -1 for an operand that is read whole
};

// The work on one product.
struct Region {
  absl::btree_map<NodeId, Cut> cuts;
  int64_t rows = 0;        // which divides the extent of every cut axis
  int64_t chunk_rows = 0;  // the last may have fewer, and so fits where the others were
  bool sums_in_f32 = false;

  [[nodiscard]] NodeId first() const { return cuts.begin()->first; }
  [[nodiscard]] NodeId last() const { return cuts.rbegin()->first; }
};

class RegionFinder {
 public:
  RegionFinder(const Graph& graph, const Readers& readers, NodeId product,
               const ir::ChunkTuning& tuning)
      : graph_(graph), readers_(readers), product_(product), tuning_(tuning) {}

  std::optional<Region> run() && {
    const Node& product = graph_[product_];
    const ir::Dims& shape = product.type.shape;
    const int64_t axis =
        std::ranges::find_if(shape, [](int64_t n) { return n > 1; }) - shape.begin();
    if (axis >= product.type.rank() - 1) return std::nullopt;
    region_.cuts[product_] = cut_along(product, axis);
    if (!grow()) return std::nullopt;
    drop_what_follows();
    if (!is_closed()) return std::nullopt;
    return count_chunks() ? std::optional(std::move(region_)) : std::nullopt;
  }

 private:
  [[nodiscard]] bool is_large(NodeId id) const {
    return graph_[id].type.size() * 2 > graph_[product_].type.size();
  }

  // Of a reshape, the axis with as many elements before it.
  [[nodiscard]] int64_t next_axis(const Node& node, size_t side, int64_t axis) const {
    if (node.op != Op::kReshape) return followed_axis(graph_, node, side, axis);
    int64_t before =
        ir::product(absl::MakeConstSpan(graph_[node.operands[0]].type.shape).first(axis));
    for (int64_t own = 0; own < node.type.rank(); before /= node.type.shape[own++]) {
      if (before == 1 && node.type.shape[own] > 1) return own;
      if (before % node.type.shape[own] != 0) break;
    }
    return -1;
  }

  [[nodiscard]] Cut cut_along(const Node& node, int64_t axis) const {
    Cut cut{.axis = axis, .operand_axes = ir::Dims(node.operands.size(), -1)};
    for (size_t side = 0; side < node.operands.size(); ++side) {
      const ir::Dims& shape = graph_[node.operands[side]].type.shape;
      for (int64_t own = 0; own < std::ssize(shape); ++own) {
        if (shape[own] > 1 && next_axis(node, side, own) == axis) cut.operand_axes[side] = own;
      }
    }
    return cut;
  }

  [[nodiscard]] std::optional<Cut> cut_of(const Node& node) const {
    const OpKind sort = kind(node.op);
    if (node.op == Op::kUpdate || (sort != OpKind::kElementwise && sort != OpKind::kView &&
                                   sort != OpKind::kReduction && node.op != Op::kMatmul)) {
      return std::nullopt;
    }
    std::optional<Cut> cut;
    for (size_t side = 0; side < node.operands.size(); ++side) {
      const auto operand = region_.cuts.find(node.operands[side]);
      if (operand == region_.cuts.end()) continue;
      const int64_t axis = operand->second.axis;
      if (axis == kSummed) return std::nullopt;
      if (!cut) {
        const int64_t own = next_axis(node, side, axis);
        const int64_t rank = node.type.rank();
        if (own >= 0) {
          cut = cut_along(node, own);
        } else if (node.op == Op::kMatmul) {
          cut = Cut{.operand_axes = {rank - 1, rank - 2}};
        } else if (node.op == Op::kSum) {
          cut = Cut{.operand_axes = {axis}};
        }
      }
      if (!cut || cut->operand_axes[side] != axis) return std::nullopt;
    }
    return cut;
  }

  // Takes in what can be cut, for as long as a large value is still to be read.
  bool grow() {
    absl::btree_set<NodeId> pending;
    NodeId end = product_;
    const auto add_readers = [&](NodeId id) {
      pending.insert(readers_.of(id).begin(), readers_.of(id).end());
      if (is_large(id)) end = std::max(end, readers_.of(id).back());
    };
    add_readers(product_);
    while (!pending.empty() && *pending.begin() <= end) {
      if (end == graph_.size() || region_.cuts.size() > kMostRegionNodes) return false;
      const NodeId id = pending.extract(pending.begin()).value();
      const std::optional<Cut> cut = cut_of(graph_[id]);
      if (!cut) continue;
      region_.cuts[id] = *cut;
      if (cut->axis != kSummed) add_readers(id);
    }
    return true;
  }

  // A small value stays only if it reads a large one, or if a node that stays reads it.
  void drop_what_follows() {
    std::vector<NodeId> nodes;
    for (const auto& [id, cut] : region_.cuts) nodes.push_back(id);
    const auto is_inside = [&](NodeId id) { return region_.cuts.contains(id); };
    for (auto id = nodes.rbegin(); id != nodes.rend(); ++id) {
      const bool reads_large = std::ranges::any_of(graph_[*id].operands, [&](NodeId operand) {
        return is_inside(operand) && is_large(operand);
      });
      if (*id != product_ && !reads_large && std::ranges::none_of(readers_.of(*id), is_inside))
        region_.cuts.erase(*id);
    }
  }

  // No large value is needed whole, and no chunk needs the results of all.
  [[nodiscard]] bool is_closed() const {
    absl::btree_set<NodeId> after;
    bool reduces_rows = false;
    for (NodeId id = product_; id <= region_.last(); ++id) {
      const auto cut = region_.cuts.find(id);
      const auto any_operand_in = [&](const auto& nodes) {
        return std::ranges::any_of(graph_[id].operands,
                                   [&](NodeId x) { return nodes.contains(x); });
      };
      if (cut == region_.cuts.end()) {
        if (any_operand_in(after) || any_operand_in(region_.cuts)) after.insert(id);
        continue;
      }
      const bool is_summed = cut->second.axis == kSummed;
      const auto is_inside = [&](NodeId reader) { return region_.cuts.contains(reader); };
      if (any_operand_in(after) ||
          (is_large(id) && !is_summed && !std::ranges::all_of(readers_.of(id), is_inside))) {
        return false;
      }
      reduces_rows |= !is_summed && kind(graph_[id].op) == OpKind::kReduction;
    }
    return reduces_rows;
  }

  bool count_chunks() {
    double sum_bytes = 0;  // in f32
    for (const auto& [id, cut] : region_.cuts) {
      if (cut.axis != kSummed) {
        region_.rows = std::gcd(region_.rows, graph_[id].type.shape[cut.axis]);
      } else if (ir::is_half(graph_[id].type.dtype)) {
        sum_bytes += 2 * static_cast<double>(graph_[id].type.bytes());
      }
    }
    const ir::Type& type = graph_[product_].type;
    int64_t chunks = std::min(
        {std::max<int64_t>(ir::ceil_div(type.bytes(), tuning_.chunk_bytes), 2),
         type.size() / type.shape.back() / tuning_.least_rows, region_.rows, tuning_.most_chunks});
    region_.sums_in_f32 =
        chunks > 2 && sum_bytes * static_cast<double>(chunks) <= static_cast<double>(type.bytes());
    if (sum_bytes > 0 && !region_.sums_in_f32) chunks = std::min(chunks, tuning_.most_half_terms);
    if (chunks < 2) return false;
    // Tiles of a product prefer round numbers.
    constexpr int64_t kRoundRows = 128;
    const int64_t rows = ir::ceil_div(region_.rows, chunks);
    region_.chunk_rows = rows < 4 * kRoundRows ? rows : ir::round_up(rows, kRoundRows);
    return true;
  }

  const Graph& graph_;
  const Readers& readers_;
  NodeId product_;
  const ir::ChunkTuning& tuning_;
  Region region_;
};

class RegionWriter {
 public:
  RegionWriter(const Graph& graph, const Region& region, ir::Rewriter& rewriter)
      : graph_(graph), region_(region), rewriter_(rewriter) {}

  void run() {
    std::vector<NodeId> after;
    for (NodeId id = region_.first(); id <= region_.last(); ++id) {
      if (region_.cuts.contains(id)) continue;
      const auto is_missing = [&](NodeId operand) { return rewriter_[operand] == ir::kNoNode; };
      if (std::ranges::any_of(graph_[id].operands, is_missing)) {
        after.push_back(id);
      } else {
        rewriter_.copy(id);
      }
    }
    for (chunk_ = 0; chunk_ * region_.chunk_rows < region_.rows; ++chunk_) {
      for (const auto& [id, cut] : region_.cuts) write_part(id, cut);
    }
    for (const auto& [id, cut] : region_.cuts) {
      const ir::Type& type = graph_[id].type;
      Replacement out(rewriter_, id);
      rewriter_.replace(id, cut.axis == kSummed ? out.cast(parts_[id], type.dtype)
                                                : out.add({Op::kAssemble, type, pieces_[id]}));
    }
    for (const NodeId id : after) rewriter_.copy(id);
  }

 private:
  [[nodiscard]] int64_t start_of(int64_t chunk, int64_t extent) const {
    return std::min(chunk * region_.chunk_rows, region_.rows) * (extent / region_.rows);
  }

  NodeId part_of(Replacement& out, NodeId value, int64_t axis) const {
    const int64_t extent = out.type(value).shape[axis];
    return Formula(out, value)
        .window(static_cast<int>(axis), start_of(chunk_, extent), start_of(chunk_ + 1, extent))
        .id();
  }

  // A sum's part is its running total. Any other is written out as a piece at once, so that it
  // keeps nothing large alive.
  void write_part(NodeId id, const Cut& cut) {
    Replacement out(rewriter_, id);
    Node node = graph_[id];
    const bool widens = cut.axis == kSummed && region_.sums_in_f32 && ir::is_half(node.type.dtype);
    for (size_t side = 0; side < node.operands.size(); ++side) {
      NodeId& operand = node.operands[side];
      const int64_t axis = cut.operand_axes[side];
      operand = region_.cuts.contains(operand) ? parts_[operand]
                : axis < 0                     ? rewriter_[operand]
                                               : part_of(out, rewriter_[operand], axis);
      if (widens) operand = out.cast(operand, ir::DType::kF32);
    }
    if (widens) node.type.dtype = ir::DType::kF32;
    if (cut.axis != kSummed) {
      int64_t& extent = node.type.shape[cut.axis];
      extent = start_of(chunk_ + 1, extent) - start_of(chunk_, extent);
    }
    NodeId part = out.add(std::move(node));
    if (cut.axis != kSummed) {
      const ir::Type& whole = graph_[id].type;
      pieces_[id].push_back(out.add(
          {Op::kPiece, whole, {part}, {cut.axis, start_of(chunk_, whole.shape[cut.axis])}}));
    } else if (chunk_ > 0) {
      part = out.elementwise(Op::kAdd, {parts_[id], part});
    }
    parts_[id] = part;
  }

  const Graph& graph_;
  const Region& region_;
  ir::Rewriter& rewriter_;
  int64_t chunk_ = 0;
  absl::flat_hash_map<NodeId, NodeId> parts_;  // of the latest chunk
  absl::flat_hash_map<NodeId, decltype(Node::operands)> pieces_;
};

}  // namespace

Graph work_in_row_chunks(Graph graph, const ir::Target& target) {
  const ir::ChunkTuning& tuning = target.tuning->chunks;
  const auto is_candidate = [&](const Node& node) {
    return node.op == Op::kMatmul && node.type.bytes() >= tuning.least_bytes &&
           node.type.shape.back() >=
               tuning.least_growth * graph[node.operands[0]].type.shape.back();
  };
  if (!graph.stretch_starts.empty() || std::ranges::none_of(graph.nodes, is_candidate))
    return graph;
  const Readers readers(graph);
  ir::Rewriter rewriter(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    const std::optional<Region> region =
        is_candidate(graph[id]) ? RegionFinder(graph, readers, id, tuning).run() : std::nullopt;
    if (!region) {
      rewriter.copy(id);
      continue;
    }
    rewriter.note(id,
                  "The product is computed in chunks of rows, so that it is never stored whole.");
    RegionWriter(graph, *region, rewriter).run();
    id = region->last();
  }
  return remove_dead_nodes(std::move(rewriter).finish());
}

}  // namespace braze::passes
