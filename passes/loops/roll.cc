#include "passes/loops/roll.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "ir/rewriter.h"
#include "passes/loops/schedules.h"
#include "passes/loops/step_pattern.h"
#include "passes/loops/widen.h"
#include "support/intern.h"

namespace braze::passes {
namespace {

using ir::Graph;
using ir::Node;
using ir::NodeId;

// Steps that look alike may take turns, as two half steps on two grids do.
constexpr int kMaxStepsInTurn = 4;
// Before that, the steps may read the values from before the loop in other ways.
constexpr int kMaxSkippedSteps = 2;

struct RolledStretch {
  Stretch stretch;
  StepPattern::Rolled rolled;
  ir::FunctionHandle function;
};

// Gives the loop's node. `add` adds a node, and `operand` finds one of the traced graph's.
Node loop_node(const RolledStretch& found, int64_t function, auto add, auto operand) {
  const StepPattern::Rolled& rolled = found.rolled;
  Node loop{.op = ir::Op::kRepeat, .attributes = {function}, .results = rolled.state};
  loop.attributes.insert(loop.attributes.end(), rolled.slots.begin(), rolled.slots.end());
  if (loop.results.size() == 1) loop.type = std::exchange(loop.results, {})[0];
  auto source = rolled.sources.begin();
  for (const NodeId id : rolled.operands) {
    loop.operands.push_back(id == ir::kNoNode ? add(*source++) : operand(id));
  }
  return loop;
}

class Rolling {
 public:
  Rolling(Graph& graph, const ir::Target& target)
      : graph_(graph),
        target_(target),
        tuning_(target.tuning->loops),
        repeats_(graph, tuning_.least_rolled_steps, static_cast<int>(tuning_.max_work)),
        last_readers_(graph.size(), -1) {
    for (const NodeId id : repeats_.operations) {
      for (const NodeId operand : graph[id].operands)
        last_readers_[operand] = repeats_.positions[id];
    }
    for (const NodeId output : graph.outputs) last_readers_[output] = graph.size();
  }

  void run() {
    std::vector<RolledStretch> loops;
    int from = 0;
    while (const std::optional<Stretch> stretch = repeats_.next(from)) {
      from = stretch->start;
      if (!is_long(*stretch)) continue;
      std::string_view note;
      if (std::optional<RolledStretch> found = try_to_roll(*stretch, note)) {
        from = found->stretch.end();
        loops.push_back(*std::move(found));
      } else if (!note.empty()) {
        graph_.notes.push_back({graph_[repeats_.operations[stretch->start]].origin, note});
      }
    }
    if (!loops.empty()) graph_ = rewritten(loops);
  }

 private:
  [[nodiscard]] bool is_long(const Stretch& stretch) const {
    return stretch.count >= tuning_.least_rolled_steps &&
           stretch.count * stretch.period >= tuning_.least_rolled_operations;
  }

  // The first pattern that covers most of the stretch.
  std::optional<StepPattern> find_pattern(const Stretch& whole, std::string_view& note) const {
    for (int turn = 1; turn <= kMaxStepsInTurn; ++turn) {
      Stretch stretch{whole.start, whole.period * turn, whole.count / turn};
      if (!is_long(stretch)) break;
      const int offset = StepPattern::best_start(graph_, repeats_, stretch);
      for (int skipped = 0; skipped <= kMaxSkippedSteps; ++skipped) {
        stretch.start = whole.start + offset + skipped * stretch.period;
        stretch.count = (whole.end() - stretch.start) / stretch.period;
        if (!is_long(stretch)) break;
        StepPattern pattern(graph_, repeats_, last_readers_, stretch);
        if (is_long(pattern.stretch())) return pattern;
        if (turn == 1) note = pattern.why_cut();
      }
    }
    return std::nullopt;
  }

  std::optional<RolledStretch> try_to_roll(const Stretch& whole, std::string_view& note) const {
    const std::optional<StepPattern> pattern = find_pattern(whole, note);
    if (!pattern) return std::nullopt;
    note = {};
    RolledStretch found{pattern->stretch(), pattern->roll()};
    if (found.rolled.state.empty()) return std::nullopt;
    found.function = ir::make_function(std::move(found.rolled.function));
    Graph trial{.scalars = graph_.scalars, .functions = {found.function}};
    const Node loop = trial_loop(found, trial);
    const LoopSchedule schedule = schedule_loop(trial, loop, target_);
    if (schedule.obstacle == kNoRows && can_widen_rows(trial, loop, target_)) return found;
    if (!schedule.obstacle.empty()) {
      note = support::intern(
          absl::StrCat("The steps of this loop are not rolled into one kernel, because ",
                       std::string(schedule.obstacle), "."));
      return std::nullopt;
    }
    return fuses_whole(schedule, found.stretch.count) ? std::nullopt
                                                      : std::optional(std::move(found));
  }

  // Adds stand-ins for the loop's operands to `trial`.
  [[nodiscard]] Node trial_loop(const RolledStretch& found, Graph& trial) const {
    const auto add = [&](const Node& node) { return trial.add(node); };
    const auto operand = [&](NodeId id) {
      const Node& node = graph_[id];
      return add(node.operands.empty() ? node : ir::parameter(node.type, {}));
    };
    return loop_node(found, 0, add, operand);
  }

  // Such steps are one kernel as they are, which also takes in the work before and after them.
  [[nodiscard]] bool fuses_whole(const LoopSchedule& schedule, int count) const {
    const StepGraph& step = schedule.step;
    const ir::KernelLimits& limits = target_.tuning->fusion.limits;
    const auto windows = std::ranges::count_if(
        step.graph.nodes, [&](const Node& node) { return step.advances(node); });
    const bool reduces = std::ranges::any_of(step.graph.nodes, [](const Node& node) {
      return ir::kind(node.op) == ir::OpKind::kReduction;
    });
    return schedule.steps_per_run == 0 && step.kernel.streams.empty() && !reduces &&
           schedule.work * count <= limits.work && windows * count <= limits.accesses;
  }

  [[nodiscard]] Graph rewritten(const std::vector<RolledStretch>& loops) const {
    ir::Rewriter rewriter(graph_);
    std::vector<ir::FunctionHandle> functions = graph_.functions;
    auto next = loops.begin();
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const int position = repeats_.positions[id];
      if (next == loops.end() || position < next->stretch.start) {
        rewriter.copy(id);
      } else if (position + 1 == next->stretch.end()) {
        add_loop(*next, ir::number_in(functions, next->function), id, rewriter);
        ++next;
      }
    }
    Graph result = std::move(rewriter).finish();
    result.functions = std::move(functions);
    return result;
  }

  static void add_loop(const RolledStretch& found, int64_t function, NodeId last,
                       ir::Rewriter& rewriter) {
    const StepPattern::Rolled& rolled = found.rolled;
    const auto add = [&](const Node& node) { return rewriter.add(last, node); };
    const NodeId loop =
        add(loop_node(found, function, add, [&](NodeId id) { return rewriter[id]; }));
    for (int64_t i = 0; i < std::ssize(rolled.last_values); ++i) {
      rewriter.replace(
          rolled.last_values[i],
          rolled.state.size() == 1 ? loop : add({ir::Op::kResult, rolled.state[i], {loop}, {i}}));
    }
    for (const ir::Guard& guard : rolled.guards) rewriter.guard(guard);
  }

  Graph& graph_;
  const ir::Target& target_;
  const ir::LoopTuning& tuning_;
  Repeats repeats_;
  std::vector<int> last_readers_;
};

}  // namespace

Graph roll_loops(Graph graph, const ir::Target& target) {
  if (graph.size() >= target.tuning->loops.least_rolled_operations &&
      graph.stretch_starts.empty()) {
    Rolling(graph, target).run();
  }
  return graph;
}

}  // namespace braze::passes
