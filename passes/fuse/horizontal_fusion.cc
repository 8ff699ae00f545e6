#include "passes/fuse/horizontal_fusion.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "ir/accesses.h"
#include "ir/matrix.h"
#include "ir/steps.h"
#include "ir/views.h"
#include "passes/memory/stretches.h"
#include "passes/route/shared_calls.h"

namespace braze::passes {
namespace {

using ir::NodeId;
using ir::Step;

// Of the library calls that are open for sharing, only the latest few are tried.
constexpr size_t kSharingCandidates = 8;

int batch_capacity(const ir::Kernel& kernel, const ir::Target& target) {
  const size_t maps = ir::tile_maps(kernel).size();  // one more pays for their alignment
  const size_t part_bytes = kernel.arguments.size() * sizeof(ir::Bits) + sizeof(int32_t) +
                            (maps > 0 ? (maps + 1) * ir::TileMap::kBytes : 0);
  return std::min<int>(target.tuning->fusion.max_batch,
                       std::bit_floor(target.max_argument_bytes / part_bytes));
}

const ir::Kernel* kernel_of(const Step& step) {
  return step.launches.size() == 1 ? step.launches[0].kernel.get() : nullptr;
}

// Moves the step's scratch and counters behind those of the parts that it joins.
void set_apart(ir::Launch& launch, int64_t scratch_bytes, int64_t counters) {
  for (ir::Launch::Part& part : launch.parts) {
    for (ir::Binding& binding : part.bindings) {
      if (binding.kind == ir::Binding::Kind::kScratch) binding.value += scratch_bytes;
      if (binding.kind == ir::Binding::Kind::kArrivalCounters) binding.value += counters;
    }
  }
}

// The first level on which each step could run. Steps come in an order that can run.
std::vector<int> first_levels(const ir::Plan& plan) {
  std::vector<int> readable(plan.graph.size());
  std::vector<int> levels;
  for (const Step& step : plan.steps) {
    int& level = levels.emplace_back(0);
    for (const NodeId input : step.inputs) level = std::max(level, readable[input]);
    for (const NodeId output : step.outputs) readable[output] = level + 1;
  }
  return levels;
}

// Short reductions of tensors that stay alive anyway, such as the norms of a model's gradients,
// wait until they are needed. They can then share a launch. Gives each step's level, or 0 if it
// does not wait.
std::vector<int> levels_after_waiting(const ir::Plan& plan, const std::vector<int>& levels) {
  const int64_t large = plan.target.tuning->fusion.max_waiting_bytes;
  std::vector<int> first_read(plan.graph.size(), std::numeric_limits<int>::max());
  std::vector<int> last_read(plan.graph.size());
  for (size_t i = 0; i < levels.size(); ++i) {
    for (const NodeId input : plan.steps[i].inputs) {
      first_read[input] = std::min(first_read[input], levels[i]);
      last_read[input] = std::max(last_read[input], levels[i]);
    }
  }
  std::vector<int> waited(levels.size());
  for (size_t i = 0; i < levels.size(); ++i) {
    const Step& step = plan.steps[i];
    if (kernel_of(step) == nullptr || !plan.target.is_simt()) continue;
    int needed = std::numeric_limits<int>::max();
    for (const NodeId output : step.outputs)
      needed = std::min(needed, plan.graph[output].type.size() == 1 ? first_read[output] : 0);
    const auto outlasts = [&](NodeId input) {
      return last_read[input] > needed && plan.graph[input].type.bytes() <= large;
    };
    if (needed - 1 > levels[i] && !step.inputs.empty() &&
        std::ranges::all_of(step.inputs, outlasts))
      waited[i] = needed - 1;
  }
  return waited;
}

class Merger {
 public:
  explicit Merger(const ir::Plan& plan)
      : plan_(plan),
        levels_(plan.graph.size()),
        read_until_(plan.graph.size()),
        stretches_(stretches_of(plan.graph)),
        is_output_(plan.graph.size()) {
    for (const NodeId id : plan.graph.outputs)
      is_output_[ir::behind_reshapes(plan.graph, id)] = true;
  }

  // Steps come in an order that can run. Those on one level are independent.
  void add(Step step, int level) {
    for (const NodeId input : step.inputs) level = std::max(level, levels_[input]);
    // A change in place follows the other readers of its buffer, or it would need a copy.
    for (const NodeId base : ir::changed_in_place(plan_.graph, step))
      level = std::max(level, read_until_[base]);
    for (const NodeId input : step.inputs)
      read_until_[input] = std::max(read_until_[input], level + 1);
    Totals totals{.blocks = step.launches.empty() ? 0 : step.launches[0].blocks()};
    if (step.scratch_bytes > 0) {
      totals.counters = step.parts[0].schedule.row_tiles();
      totals.temporary_bytes = step.scratch_bytes;
    }
    totals.reads_large_temporary = std::ranges::any_of(step.inputs, [&](NodeId input) {
      const ir::Node& node = plan_.graph[input];
      return node.op != ir::Op::kParameter &&
             plan_.target.tuning->fusion.is_large_temporary(node.type.bytes());
    });
    for (const NodeId output : step.outputs) {
      levels_[output] = level + 1;
      const ir::Node& node = plan_.graph[output];
      if (!is_output_[output] && node.op != ir::Op::kPiece)
        totals.temporary_bytes += node.type.bytes();
    }

    auto& open = open_[{level, stretches_[step.nodes.back()], kernel_of(step)}];
    for (const size_t host : open) {
      if (!can_join(host, step, totals)) continue;
      if (step.kind == Step::Kind::kKernel) {
        set_apart(step.launches[0], steps_[host].scratch_bytes, totals_[host].counters);
        steps_[host].launches[0].parts.push_back(std::move(step.launches[0].parts[0]));
      }
      steps_[host].scratch_bytes += step.scratch_bytes;
      totals_[host].counters += totals.counters;
      totals_[host].blocks += totals.blocks;
      totals_[host].reads_large_temporary |= totals.reads_large_temporary;
      totals_[host].temporary_bytes += totals.temporary_bytes;
      for (const auto list : {&Step::nodes, &Step::inputs, &Step::outputs}) {
        (steps_[host].*list)
            .insert((steps_[host].*list).end(), (step.*list).begin(), (step.*list).end());
      }
      std::ranges::move(step.parts, std::back_inserter(steps_[host].parts));
      return;
    }
    if (open.size() == kSharingCandidates) open.erase(open.begin());
    open.push_back(steps_.size());
    steps_.push_back(std::move(step));
    totals_.push_back(totals);
  }

  std::vector<Step> finish() && {
    absl::flat_hash_map<std::pair<const ir::Kernel*, int>, std::shared_ptr<const ir::Kernel>>
        batched;
    for (Step& step : steps_) {
      ir::sort_unique(step.inputs);
      if (step.parts.size() < 2) continue;
      ir::sort_unique(step.nodes);
      const auto batch = static_cast<int>(std::bit_ceil(step.parts.size()));
      auto& kernel = batched[{kernel_of(step), batch}];
      if (kernel == nullptr) {
        ir::Kernel copy = *kernel_of(step);
        copy.batch = batch;
        kernel = std::make_shared<const ir::Kernel>(std::move(copy));
      }
      step.launches[0].kernel = kernel;
    }
    return std::move(steps_);
  }

 private:
  struct Totals {
    int64_t blocks = 0;
    int64_t temporary_bytes = 0;
    int64_t counters = 0;
    bool reads_large_temporary = false;  // two of which need not be alive together
  };

  [[nodiscard]] bool can_join(size_t index, const Step& step, const Totals& totals) const {
    const Step& host = steps_[index];
    if (host.kind != step.kind || totals_[index].temporary_bytes + totals.temporary_bytes >
                                      plan_.target.tuning->fusion.max_merged_temporary_bytes) {
      return false;
    }
    if (totals_[index].reads_large_temporary && totals.reads_large_temporary) return false;
    if (step.kind == Step::Kind::kLibrary) {
      return can_share_call(plan_.graph, host.nodes[0], step.nodes[0], plan_.target);
    }
    return kernel_of(step) != nullptr &&
           totals_[index].counters + totals.counters <= ir::kArrivalCounterCount &&
           host.launches[0].dynamic_shared_bytes == step.launches[0].dynamic_shared_bytes &&
           std::ssize(host.parts) < batch_capacity(*kernel_of(step), plan_.target) &&
           totals_[index].blocks + totals.blocks < std::numeric_limits<int32_t>::max();
  }

  const ir::Plan& plan_;
  std::vector<int> levels_;      // by node: the first level that can read it
  std::vector<int> read_until_;  // by node: the first level after its readers so far
  std::vector<int> stretches_;
  std::vector<bool> is_output_;
  std::vector<Step> steps_;
  std::vector<Totals> totals_;
  absl::flat_hash_map<std::tuple<int, int, const ir::Kernel*>, std::vector<size_t>> open_;
};

}  // namespace

void fuse_horizontally(ir::Plan& plan) {
  Merger merger(plan);
  const std::vector<int> levels = first_levels(plan);
  const std::vector<int> waited = levels_after_waiting(plan, levels);
  // A step that waits comes just before the first one on a later level.
  std::multimap<int, size_t> waiting;
  for (size_t i = 0; i < levels.size(); ++i) {
    for (; !waiting.empty() && waiting.begin()->first < std::max(levels[i], waited[i]);
         waiting.erase(waiting.begin()))
      merger.add(std::move(plan.steps[waiting.begin()->second]), waiting.begin()->first);
    if (waited[i] > 0) {
      waiting.emplace(waited[i], i);
    } else {
      merger.add(std::move(plan.steps[i]), 0);
    }
  }
  plan.steps = std::move(merger).finish();
}

}  // namespace braze::passes
