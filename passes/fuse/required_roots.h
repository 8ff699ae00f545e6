// The forward walk of the choice of fusion roots. It marks those that no cost could avoid, and
// estimates what one element of each other node costs.
#pragma once

#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "passes/fuse/contractions.h"
#include "passes/fuse/fusion_roots.h"

namespace braze::passes {

inline constexpr std::string_view kCostsMore = "computing it again for each use would cost more";

// One element of a node, computed from values in memory. Shared operands count once for each use.
struct Estimate {
  double cost = 0;
  double bytes = 0;
  double loads = 0;  // in the code, with those for borders
  int selected_updates = 0;
  bool follows_transform = false;
  double kept_bytes = 0;  // of the temporaries that it needs, whole
};

// What a node's direct readers do with most of it.
struct ReaderSummary {
  int wide_slices = 0;
  bool rewrites_it = false;
  bool only_scatter_into_it = true;
  ir::NodeId last = ir::kNoNode;
};

class RequiredRoots {
 protected:
  RequiredRoots(const ir::Graph& graph, const ir::Target& target,
                const std::vector<StencilRole>& stencils);

  // `given` are roots from the start.
  void require(absl::Span<const ir::NodeId> given);

  [[nodiscard]] Estimate estimate(ir::NodeId id) const;
  // Of one more element, beside one that the thread computes anyway.
  [[nodiscard]] double neighbour_cost(ir::NodeId id) const;
  [[nodiscard]] bool expands(ir::NodeId id) const;
  [[nodiscard]] bool in_memory(ir::NodeId id) const {
    return roots_[id].is_root || graph_[id].op == ir::Op::kParameter;
  }
  [[nodiscard]] bool changes_a_small_part(const ir::Node& update) const {
    return graph_[update.operands[1]].type.size() * 2 < update.type.size();
  }
  [[nodiscard]] double round_trip_cost(ir::NodeId id) const {
    return 2 * static_cast<double>(graph_[id].type.bytes()) * tuning_.byte_cost;
  }

  const ir::Graph& graph_;
  const ir::Target& target_;
  const ir::FusionTuning& tuning_;
  const ir::StencilTuning& stencil_tuning_;
  const std::vector<StencilRole>& stencils_;
  const std::vector<ContractionRole> contractions_;
  std::vector<FusionRoot> roots_;
  std::vector<ReaderSummary> readers_;
  std::vector<Estimate> estimates_;
  std::vector<ir::NodeId> expiries_;  // the change in place after which a value cannot be read

 private:
  ir::NodeId store(ir::NodeId id, std::string_view why);
  void take_buffer(ir::NodeId id, ir::NodeId operand, std::string_view why);
  [[nodiscard]] bool may_read(ir::NodeId value, ir::NodeId base) const;
  [[nodiscard]] double kept_bytes(ir::NodeId id) const;
  void find_expiries();
  void count_as_reader(ir::NodeId id);
  void require_for_update(ir::NodeId id);
  void write_in_place(ir::NodeId id);
  void require_for_contraction(ir::NodeId id);
  void estimate_views_again(ir::NodeId id);
  [[nodiscard]] int64_t longest_inline(ir::NodeId id) const;
  void require_roots(ir::NodeId id);
  [[nodiscard]] Estimate estimate_of_tap(ir::NodeId id) const;
  [[nodiscard]] bool is_too_costly_for_its_taps(ir::NodeId id) const;
};

}  // namespace braze::passes
