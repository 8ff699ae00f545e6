// A loop is a recurrence if its state falls into rows that never read one another. The rows are
// some axes of the state, as many as possible: for h[2,1536,16], whose last axis is summed in each
// step, they are the first two, and a thread keeps 16 elements. Where that leaves a GPU too few
// threads, or each too much, several lanes of a warp share a row.
#include <algorithm>
#include <bit>
#include <cstdlib>
#include <optional>
#include <set>

#include "ir/attributes.h"
#include "passes/loops/rows.h"
#include "passes/loops/schedules.h"
#include "passes/loops/step_walk.h"

namespace braze::passes {
namespace {

using ir::LoopKernel;
using ir::NodeId;
using ir::Share;

// One way to deal out the state. `vector_width` neighbouring rows make one, or each is cut among
// `lanes` threads.
class Dealing {
 public:
  Dealing(const StepGraph& step, const ir::Target& target, int64_t rows, int vector_width,
          int lanes = 1)
      : step_(step),
        graph_(step.graph),
        target_(target),
        tuning_(target.tuning->loops),
        kernel_(step.kernel),
        whole_rows_(rows),
        vector_width_(vector_width),
        walk_(step, rows < target.warp_size ? tuning_.max_serial_work : tuning_.max_work),
        row_(walk_.pool.variable(0, rows / vector_width)) {
    kernel_.rows = rows / vector_width * lanes;
    kernel_.lanes = walk_.lanes = lanes;
    walk_.is_whole_warp = lanes == target.warp_size;
    if (lanes == 1) return;
    walk_.lane = walk_.pool.variable(1, lanes);
    row_ = walk_.pool.add(walk_.lane, row_, lanes);
  }

  // Whether the rows are independent, and each fits a thread.
  bool is_possible() {
    int64_t words = 0;
    for (LoopKernel::Carried& carried : kernel_.carried) {
      carried.share = share(carried.value);
      words += words_of(carried.value, carried.share);
    }
    for (LoopKernel::Stream& stream : kernel_.streams) {
      stream.share = share(window(stream));
      words += words_of(window(stream), stream.share);
    }
    if (words > tuning_.max_state_words) return false;
    for (const LoopKernel::Carried& carried : kernel_.carried) {
      if (!walk_.add(carried.next, carried.share, row_)) return false;
    }
    for (const LoopKernel::Stream& stream : kernel_.streams) {
      if (!walk_.add(window(stream), stream.share, row_)) return false;
    }
    return !repeats_too_much() &&
           std::ranges::all_of(kernel_.carried, [&](const LoopKernel::Carried& carried) {
             return walk_.reaches_only(carried.value, carried.share, row_);
           });
  }

  [[nodiscard]] bool is_staged() const { return kernel_.is_staged; }
  [[nodiscard]] bool stages_short_steps() const {
    return is_staged() && step_bytes_ <= tuning_.short_step_bytes;
  }
  [[nodiscard]] int64_t work() const { return walk_.work; }

  void choose_threads() {
    if (!target_.is_simt()) {
      const int lanes = target_.warp_size;
      kernel_.threads = kernel_.rows < 8 * lanes ? lanes : 2 * lanes;
      kernel_.rows_per_block = kernel_.threads;
      return;
    }
    const int64_t loaded = measure_loads();
    if (kernel_.rows >= target_.warp_size && kernel_.lanes == 1 && stage()) return;
    const int64_t share_of_sm = kernel_.rows / target_.sm_count;
    kernel_.threads = kernel_.rows_per_block = static_cast<int>(std::bit_floor<uint64_t>(
        std::clamp<int64_t>(share_of_sm / 4, target_.warp_size, tuning_.block_threads)));
    // Without shuffles each exchange is a barrier, and drivers are slow to compile many.
    if (loaded == 0 || kernel_.count == ir::kNoNode ||
        (kernel_.lanes > 1 && !target_.instructions.shuffles))
      return;
    const int64_t bytes =
        share_of_sm < tuning_.few_rows_per_sm ? ir::kMaxPrefetchedBytes : tuning_.bytes_in_flight;
    kernel_.steps_at_once = static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(
        std::min(bytes / loaded, tuning_.max_work / walk_.work), 1, tuning_.max_unrolled_steps)));
  }

  void finish(LoopSchedule& schedule) && {
    for (const auto [node, number] : step_.reads_ahead) {
      const LoopKernel::Stream& stream = kernel_.streams[number];
      const bool is_own = stream.share.rows == kernel_.rows && kernel_.lanes == 1 &&
                          walk_.reaches_only(node, stream.share, row_);
      if (!is_own) schedule.unshared_results.push_back(stream.result);
    }
    kernel_.blocks = ir::ceil_div(kernel_.rows, kernel_.rows_per_block);
    const int64_t steps = std::clamp<int64_t>(step_.known_count, tuning_.assumed_steps, 1 << 20);
    kernel_.cost =
        std::min<int64_t>(kernel_.rows, 1 << 30) * steps * std::max<int64_t>(walk_.work, 1);
    schedule.work = walk_.work / vector_width_;
    schedule.step.kernel = std::move(kernel_);
  }

 private:
  [[nodiscard]] Share share(NodeId id) const {
    const Share whole = share_of(graph_[id].type, whole_rows_, vector_width_);
    const int lanes = kernel_.lanes;
    if (lanes == 1 || whole.rows != whole_rows_) return whole;
    return whole.inner % lanes == 0 ? Share{whole.outer, whole.rows * lanes, whole.inner / lanes}
                                    : Share{whole.outer, whole.rows, whole.inner, lanes};
  }
  [[nodiscard]] NodeId window(const LoopKernel::Stream& stream) const {
    return graph_[stream.update].operands[1];
  }
  [[nodiscard]] int bytes_of(NodeId id) const { return ir::byte_size(graph_[id].type.dtype); }
  [[nodiscard]] int64_t words_of(NodeId id, const Share& part) const {
    return part.count() * ir::ceil_div(bytes_of(id), 4);
  }

  // Every thread computes for itself what the rows have in common, such as the sum of a capture.
  [[nodiscard]] bool repeats_too_much() const {
    const ir::FusionTuning& fusion = target_.tuning->fusion;
    double step_by_step = fusion.launch_cost;
    for (const ir::Node& node : graph_.nodes) {
      const bool reduces = ir::kind(node.op) == ir::OpKind::kReduction;
      if (!reduces && ir::kind(node.op) != ir::OpKind::kElementwise) continue;
      const ir::Type& type = reduces ? graph_[node.operands[0]].type : node.type;
      step_by_step +=
          static_cast<double>(type.size()) * (ir::info(node.op).cost + fusion.byte_cost);
    }
    for (const LoopKernel::Carried& carried : kernel_.carried)
      step_by_step +=
          2 * fusion.byte_cost * static_cast<double>(graph_[carried.value].type.bytes());
    for (const LoopKernel::Stream& stream : kernel_.streams)
      step_by_step +=
          2 * fusion.byte_cost * static_cast<double>(graph_[window(stream)].type.bytes());
    return static_cast<double>(kernel_.rows) * static_cast<double>(walk_.work) > 2 * step_by_step;
  }

  // How many bytes the element moves in memory from one step to the next.
  int64_t bytes_per_step(NodeId id, const ir::Coordinates& at) {
    const ir::Index index = ir::flatten(walk_.pool, at, graph_[id].type.shape);
    int64_t elements = 0;
    for (const ir::Term& term : walk_.pool[index].terms) {
      const ir::Atom& atom = walk_.pool.atom(term.atom);
      if (atom.kind == ir::Atom::Kind::kSlot)
        elements += term.coefficient * kernel_.strides[atom.key];
    }
    return std::abs(elements) * bytes_of(id);
  }

  // If the steps are neighbours in memory, the rows are not.
  [[nodiscard]] bool is_strided(int64_t bytes) const {
    return bytes > 0 && bytes < tuning_.staged_run_bytes;
  }

  // Gives the bytes that a step loads anew.
  int64_t measure_loads() {
    is_strided_.assign(graph_.size(), false);
    int64_t loaded = 0;
    for (const StepWalk::Element& element : walk_.elements) {
      if (graph_[element.node].op != ir::Op::kParameter) continue;
      const int64_t moved = bytes_per_step(element.node, element.at);
      if (moved > 0) loaded += std::max(bytes_of(element.node), 4);
      if (!is_strided(moved)) continue;
      is_strided_[element.node] = true;
      step_bytes_ = std::max(step_bytes_, moved);
    }
    return loaded;
  }

  // The values that come from strided loads, and that the steps need in turn.
  [[nodiscard]] std::set<NodeId> frontier() {
    std::vector<bool> is_serial(graph_.size());
    std::vector<bool> advances(graph_.size());
    for (const LoopKernel::Carried& carried : kernel_.carried) {
      is_serial[carried.value] = carried.increment == ir::kNoNode;
    }
    std::set<NodeId> nodes;
    const auto offer = [&](NodeId id) {
      while (graph_[id].op == ir::Op::kBroadcast || graph_[id].op == ir::Op::kReshape)
        id = graph_[id].operands[0];
      if (!is_serial[id] && advances[id] && is_strided_[id]) nodes.insert(id);
    };
    for (NodeId id = 0; id < graph_.size(); ++id) {
      advances[id] = step_.advances(graph_[id]);
      for (const NodeId operand : graph_[id].operands) {
        is_serial[id] = is_serial[id] || is_serial[operand];
        advances[id] = advances[id] || advances[operand];
        is_strided_[id] = is_strided_[id] || is_strided_[operand];
      }
      if (is_serial[id]) std::ranges::for_each(graph_[id].operands, offer);
    }
    for (const LoopKernel::Carried& carried : kernel_.carried) offer(carried.next);
    for (const LoopKernel::Stream& stream : kernel_.streams) offer(window(stream));
    return nodes;
  }

  // Those that move the element to its neighbour in each step.
  void add_dense_slots(NodeId id, const ir::Coordinates& at, std::vector<int64_t>& slots) {
    const ir::Index index = ir::flatten(walk_.pool, at, graph_[id].type.shape);
    for (const ir::Term& term : walk_.pool[index].terms) {
      const ir::Atom& atom = walk_.pool.atom(term.atom);
      if (atom.kind == ir::Atom::Kind::kSlot && term.coefficient == 1 &&
          std::abs(kernel_.strides[atom.key]) == 1) {
        slots.push_back(atom.key);
      }
    }
  }

  // By their values in this run, which decide only the speed.
  [[nodiscard]] int64_t most_common(const std::vector<int64_t>& slots) const {
    const auto value = [&](int64_t slot) { return graph_.scalars[slot]; };
    const auto votes = [&](int64_t slot) { return std::ranges::count(slots, value(slot), value); };
    return slots.empty() ? -1 : std::ranges::max(slots, {}, votes);
  }

  bool stage() {
    LoopKernel kernel = kernel_;
    int64_t bytes =
        0;  // for one row and one step; values that go in and out may share, but need not
    int widest = 0;
    const auto count = [&](NodeId id, const Share& part) {
      bytes += part.count() * bytes_of(id);
      widest = std::max(widest, bytes_of(id));
    };
    for (const NodeId id : frontier()) {
      const Share part = share(id);
      if (part.rows != kernel.rows || part.count() > tuning_.max_state_words ||
          !walk_.reaches_only(id, part, row_)) {
        continue;
      }
      kernel.staged.push_back({id, part});
      count(id, part);
    }
    std::vector<int64_t> slots;
    for (const StepWalk::Element& element : walk_.elements) {
      if (graph_[element.node].op == ir::Op::kParameter)
        add_dense_slots(element.node, element.at, slots);
    }
    for (LoopKernel::Stream& stream : kernel.streams) {
      const ir::Node& update = graph_[stream.update];
      const ir::Dims& shape = graph_[window(stream)].type.shape;
      const ir::Coordinates at = ir::window_position(
          walk_.pool, graph_, update, stream.share.element(walk_.pool, shape, row_, 0), shape,
          update.type.shape);
      stream.is_staged =
          stream.share.rows == kernel.rows && is_strided(bytes_per_step(stream.update, at));
      if (stream.is_staged) count(window(stream), stream.share);
      add_dense_slots(stream.update, at, slots);
    }
    if (bytes == 0) return false;
    kernel.is_staged = true;
    kernel.threads = tuning_.block_threads;
    kernel.rows_per_block = target_.warp_size;
    int& steps = kernel.steps_at_once;
    steps = std::min(tuning_.staged_run_bytes / widest, target_.warp_size);
    while (kernel.rows_per_block * (steps + 1) * bytes > tuning_.max_staged_bytes && steps > 1)
      steps /= 2;
    if (steps * kernel.rows_per_block < kernel.threads) return false;
    kernel.aligned_slot = most_common(slots);
    kernel_ = std::move(kernel);
    return true;
  }

  const StepGraph& step_;
  const ir::Graph& graph_;
  const ir::Target& target_;
  const ir::LoopTuning& tuning_;
  LoopKernel kernel_;
  int64_t whole_rows_;
  int vector_width_;
  StepWalk walk_;
  ir::Index row_;
  std::vector<bool> is_strided_;  // by node
  int64_t step_bytes_ = 0;        // the most by which those move
};

// `work` is that of a thread that has a whole row, if one can. Lanes then have to save a third of
// it, and only fill a GPU that is short of threads.
bool share_rows_among_lanes(LoopSchedule& schedule, const ir::Target& target, int64_t rows,
                            std::optional<int64_t> work) {
  const int64_t wanted = target.tuning->loops.few_rows_per_sm * target.sm_count / rows;
  const bool reduces = std::ranges::any_of(schedule.step.graph.nodes, [](const ir::Node& node) {
    return ir::kind(node.op) == ir::OpKind::kReduction;
  });
  if (!target.is_simt() || !reduces) return false;
  // The spare lanes of a single row would disagree about when a kWhile ends.
  const int fewest = rows == 1 ? target.warp_size : 2;
  for (int lanes = target.warp_size; lanes >= fewest; lanes /= 2) {
    if (work && lanes > wanted) continue;
    Dealing dealing(schedule.step, target, rows, 1, lanes);
    if (!dealing.is_possible() || (work && 3 * dealing.work() > 2 * *work)) continue;
    dealing.choose_threads();
    std::move(dealing).finish(schedule);
    return true;
  }
  return false;
}

}  // namespace

Obstacle schedule_recurrence(LoopSchedule& schedule, const ir::Target& target) {
  const ir::LoopTuning& tuning = target.tuning->loops;
  for (const int64_t rows : possible_rows(schedule.step)) {
    Dealing dealing(schedule.step, target, rows, 1);
    if (!dealing.is_possible()) {
      if (share_rows_among_lanes(schedule, target, rows, std::nullopt)) return {};
      continue;
    }
    dealing.choose_threads();
    if (!dealing.stages_short_steps() &&
        share_rows_among_lanes(schedule, target, rows, dealing.work()))
      return {};
    // With rows to spare, neighbours share wide accesses and blocks of random bits.
    if (target.is_simt() && !dealing.is_staged() && rows % tuning.vector_width == 0 &&
        rows / tuning.vector_width >= tuning.few_rows_per_sm * target.sm_count) {
      if (Dealing wide(schedule.step, target, rows, tuning.vector_width); wide.is_possible()) {
        wide.choose_threads();
        std::move(wide).finish(schedule);
        return {};
      }
    }
    std::move(dealing).finish(schedule);
    return {};
  }
  return kNoRows;
}

}  // namespace braze::passes
