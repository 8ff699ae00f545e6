// A loop whose rows are independent, but too entangled within for a thread's registers, can give
// each row a block. The state then lies in shared memory, where any thread can read any of it. In
//
//   next = cost + minimum(neighbours_of(state), min(state, 1) + 120)
//
// the reduction is a stage, which the block computes into shared memory before a barrier. So is a
// costly value that is read at several positions.
#include <algorithm>
#include <bit>

#include "absl/container/flat_hash_set.h"
#include "passes/loops/rows.h"
#include "passes/loops/schedules.h"

namespace braze::passes {
namespace {

using ir::LoopKernel;
using ir::NodeId;
using ir::Op;
using ir::Share;

bool reduces(const ir::Node& node) { return kind(node.op) == ir::OpKind::kReduction; }

// By node.
std::vector<bool> find_stages(const StepGraph& step, const ir::LoopTuning& tuning) {
  const ir::Graph& graph = step.graph;
  // How many elements of others read each of its own, up to 2.
  std::vector<int> taps(graph.size());
  std::vector<bool> is_read_in_place(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const ir::Node& node = graph[id];
    const int own = std::max(taps[id] + (is_read_in_place[id] ? 1 : 0), 1);
    for (const NodeId operand : node.operands) {
      if (kind(node.op) != ir::OpKind::kView)
        is_read_in_place[operand] = true;
      else
        taps[operand] = std::min(taps[operand] + (node.op == Op::kBroadcast ? 2 : own), 2);
    }
  }
  std::vector<bool> is_stage(graph.size());
  std::vector<int64_t> costs(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    for (const NodeId operand : node.operands) costs[id] += costs[operand];
    costs[id] = std::min<int64_t>(costs[id] + info(node.op).cost, tuning.max_work);
    is_stage[id] = reduces(node) || (kind(node.op) == ir::OpKind::kElementwise &&
                                     taps[id] + (is_read_in_place[id] ? 1 : 0) > 1 &&
                                     node.type.size() > 1 && costs[id] > tuning.least_stage_work);
    if (is_stage[id]) costs[id] = 0;
  }
  return is_stage;
}

class BlockRows {
 public:
  BlockRows(const StepGraph& step, const ir::Target& target, const std::vector<bool>& is_stage,
            int64_t rows)
      : graph_(step.graph),
        target_(target),
        tuning_(target.tuning->loops),
        is_stage_(is_stage),
        kernel_(step.kernel),
        row_(pool_.variable(0, rows)),
        levels_(graph_.size(), -1) {
    kernel_.rows = kernel_.blocks = rows;
    kernel_.has_block_rows = true;
  }

  // Whether the rows are independent, and each fits a block.
  bool is_possible() {
    for (LoopKernel::Carried& carried : kernel_.carried) {
      if (carried.increment != ir::kNoNode) continue;
      carried.is_tiled = true;
      carried.share = share(carried.value);
      levels_[carried.value] = 0;
      keep_in_shared(carried.value, 2);
    }
    for (const LoopKernel::Carried& carried : kernel_.carried) {
      // The first values are computed without stages.
      if (carried.is_tiled && (has_reduction(carried.initial) || !add_task(carried.next, false)))
        return false;
    }
    for (LoopKernel::Stream& stream : kernel_.streams) {
      const NodeId window = graph_[stream.update].operands[1];
      stream.share = share(window);
      if (!add_task(window, false)) return false;
    }
    std::ranges::stable_sort(kernel_.stages, {}, &LoopKernel::Stage::level);
    return shared_bytes_ <=
           target_.static_shared_bytes - target_.tuning->simt.reserved_shared_bytes;
  }

  // Says whether that is quicker than a plan for each step.
  bool choose_threads() {
    double best = seconds_step_by_step();
    const int most = std::min(target_.max_threads_per_block, tuning_.most_row_threads);
    kernel_.threads = 0;
    for (int threads = target_.warp_size; threads <= most; threads *= 2) {
      if (const double time = seconds_with(threads); time < best) {
        best = time;
        kernel_.threads = threads;
      }
    }
    for (LoopKernel::Stage& stage : kernel_.stages)
      stage.lanes = lanes_for(stage.share.count(), terms_of(stage.node), kernel_.threads);
    return kernel_.threads > 0;
  }

  LoopKernel kernel() && { return std::move(kernel_); }

 private:
  // A value of which the block computes each element of its row. The work is that of one term.
  struct Task {
    int64_t rows = 1;  // 1 if every block computes all of it, which a step's plan does only once
    int64_t count = 0;
    int64_t terms = 1;
    double arithmetic = 1;
    double loads = 0;
    int level = 0;  // the barriers before it
  };

  [[nodiscard]] Share share(NodeId id) const { return share_of(graph_[id].type, kernel_.rows, 1); }
  void keep_in_shared(NodeId id, int copies) {
    const Share own = share(id);
    const int64_t bytes =
        copies * ir::round_up(own.count() * byte_size(graph_[id].type.dtype), ir::kMaxAlignment);
    shared_bytes_ += bytes;
    moved_bytes_ += own.rows * bytes;
  }
  [[nodiscard]] int64_t terms_of(NodeId id) const {
    return reduces(graph_[id]) ? ir::reduced_length(graph_, graph_[id]) : 1;
  }
  [[nodiscard]] int lanes_for(int64_t count, int64_t terms, int threads) const {
    return static_cast<int>(std::bit_floor<uint64_t>(
        std::clamp<int64_t>(std::min(threads / count, terms), 1, target_.warp_size)));
  }

  [[nodiscard]] bool has_reduction(NodeId value) const {
    std::vector<bool> is_read(value + 1);
    is_read[value] = true;
    for (NodeId id = value; id >= 0; --id) {
      if (!is_read[id]) continue;
      if (reduces(graph_[id])) return true;
      for (const NodeId operand : graph_[id].operands) is_read[operand] = true;
    }
    return false;
  }

  // False if it reads another row, or is too much work.
  bool add_task(NodeId value, bool as_stage) {
    const ir::Node& node = graph_[value];
    const Share own = share(value);
    Task task{.rows = own.rows, .count = own.count(), .terms = as_stage ? terms_of(value) : 1};
    if (task.count == 0 || task.terms == 0 || ++task_count_ > tuning_.most_row_stages) return false;
    ir::Coordinates at = own.element(pool_, node.type.shape, row_, pool_.variable(1, task.count));
    std::vector<ir::Read> pending = {{value, at}};
    if (as_stage && reduces(node)) {
      pending = {{node.operands[0],
                  ir::reduced_position(pool_, graph_, node, at, pool_.variable(2, task.terms))}};
    }
    absl::flat_hash_set<std::pair<NodeId, ir::Index>> seen;
    while (!pending.empty()) {
      const ir::Read read = std::move(pending.back());
      pending.pop_back();
      const NodeId id = read.operand;
      const ir::Index index = ir::flatten(pool_, read.at, graph_[id].type.shape);
      if (graph_[id].type.size() == 0 || !seen.emplace(id, index).second) continue;
      if (++elements_ > tuning_.max_work) return false;
      task.arithmetic += pool_.depth(index) * (graph_[id].operands.empty() ? 1 : 0);
      if (levels_[id] >= 0 || (is_stage_[id] && (id != value || !as_stage))) {
        if (!reads_shared(read, own, task)) return false;
        continue;
      }
      task.arithmetic += info(graph_[id].op).cost;
      if (graph_[id].op == Op::kParameter) ++task.loads;
      for (ir::Read& next : ir::reads(pool_, graph_, id, read.at))
        pending.push_back(std::move(next));
    }
    tasks_.push_back(task);
    if (!as_stage) return true;
    levels_[value] = task.level + 1;
    keep_in_shared(value, 1);
    kernel_.stages.push_back({.node = value, .share = own, .level = task.level});
    return true;
  }

  bool reads_shared(const ir::Read& read, const Share& reader, Task& task) {
    const NodeId id = read.operand;
    if (levels_[id] < 0 && !add_task(id, true)) return false;
    ++task.loads;
    task.level = std::max(task.level, levels_[id]);
    const Share source = share(id);
    return source.rows == 1 ||
           (reader.rows > 1 && source.split(pool_, graph_[id].type.shape, read.at).row == row_);
  }

  [[nodiscard]] double phases() const {
    return std::ranges::max(tasks_, {}, &Task::level).level + 1;
  }

  [[nodiscard]] double seconds_step_by_step() const {
    double work = 0;
    for (const Task& task : tasks_)
      work += static_cast<double>(task.rows * task.count * task.terms) * task.arithmetic;
    // A counter and each stream take a launch.
    return (phases() + 1 + static_cast<double>(kernel_.streams.size())) * tuning_.launch_seconds +
           std::max(work / tuning_.instructions_per_second_per_sm,
                    static_cast<double>(moved_bytes_) / tuning_.bytes_per_second_per_sm) /
               target_.sm_count;
  }

  [[nodiscard]] double seconds_with(int threads) const {
    double work = 0;  // of one thread
    for (const Task& task : tasks_) {
      const int lanes = lanes_for(task.count, task.terms, threads);
      const double each = task.arithmetic + tuning_.row_load_work * task.loads;
      work += static_cast<double>(ir::ceil_div(task.count * lanes, threads)) *
              (static_cast<double>(ir::ceil_div(task.terms, lanes)) * each +
               tuning_.row_load_work * (2 + std::bit_width<unsigned>(lanes)));
    }
    const int64_t blocks = ir::ceil_div(kernel_.rows, target_.sm_count);
    const int64_t resident =
        std::clamp<int64_t>(std::min<int64_t>(target_.max_threads_per_sm / 2 / threads,
                                              target_.shared_bytes_per_sm / (shared_bytes_ + 1)),
                            1, target_.warp_size);
    const double latency =
        work * tuning_.serial_instruction_seconds + (phases() + 1) * tuning_.row_phase_seconds;
    return std::max(
        static_cast<double>(ir::ceil_div(blocks, resident)) * latency,
        static_cast<double>(blocks) * work * threads / tuning_.instructions_per_second_per_sm);
  }

  const ir::Graph& graph_;
  const ir::Target& target_;
  const ir::LoopTuning& tuning_;
  const std::vector<bool>& is_stage_;
  LoopKernel kernel_;
  ir::IndexPool pool_;
  ir::Index row_;
  std::vector<int> levels_;  // by node in shared memory: the barriers before it can be read
  std::vector<Task> tasks_;
  int64_t shared_bytes_ = 0;
  int64_t moved_bytes_ = 0;  // by a step, if those values were in global memory
  int64_t elements_ = 0;
  int task_count_ = 0;
};

}  // namespace

bool schedule_block_rows(LoopSchedule& schedule, const ir::Target& target) {
  if (!target.is_simt()) return false;
  StepGraph& step = schedule.step;
  const std::vector<bool> is_stage = find_stages(step, target.tuning->loops);
  for (const int64_t rows : possible_rows(step)) {
    if (rows > target.tuning->loops.most_block_rows) continue;
    BlockRows blocks(step, target, is_stage, rows);
    if (!blocks.is_possible() || !blocks.choose_threads()) continue;
    step.kernel = std::move(blocks).kernel();
    for (const StepGraph::ReadAhead& ahead : step.reads_ahead)
      schedule.unshared_results.push_back(step.kernel.streams[ahead.stream].result);
    return true;
  }
  return false;
}

}  // namespace braze::passes
