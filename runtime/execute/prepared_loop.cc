#include "runtime/execute/prepared_loop.h"

#include <algorithm>

#include "ir/library/loop.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

// A recording of this many launches takes the device longer than the host needs to replay it.
constexpr int64_t kLaunchesInRecording = 32;
constexpr int64_t kMaxLaunchesInRecording = 1024;
// A recorded kWhile has a copy of its body for each run of a period. With a longer period, the
// state is copied back after each run instead.
constexpr int64_t kMaxWhilePeriod = 4;

}  // namespace

// Where things are at one point of one run of the loop.
class PreparedLoop::Run {
 public:
  Run(const PreparedLoop& prepared, const FrameLayout& layout, Table outer)
      : prepared_(prepared),
        loop_(prepared.loop_),
        body_(*prepared.body_),
        states_(ir::state_count(prepared.node_)),
        outer_(outer),
        table_(body_.layout().entries) {
    const FrameLayout& own = body_.layout();
    std::ranges::copy(outer.first(FrameLayout::kFirstBufferEntry), table_.begin());
    table_[FrameLayout::kSerialEntry] = own.serial;
    for (size_t slot = 0; slot < loop_.slots.size(); ++slot) {
      table_[own.first_scalar_entry + slot] =
          loop_.slots[slot] == ir::kNoSlot ? loop_.body.graph.scalars[slot]
                                           : outer[layout.first_scalar_entry + loop_.slots[slot]];
    }
    std::copy_n(
        outer.begin() + layout.first_fault_entry + ir::first_check(prepared.plan_, loop_.node),
        loop_.body.checks.size(), table_.begin() + own.first_fault_entry);
    for (size_t buffer = 0; buffer < loop_.body.buffers.size(); ++buffer) {
      if (loop_.rotation.buffer_roles[buffer] >= 0) continue;
      table_[FrameLayout::kFirstBufferEntry + buffer] =
          word_of(address(prepared.node_.operands[loop_.body.buffers[buffer].parameter]));
    }
    for (int role = 0; role < std::ssize(loop_.rotation.roles); ++role) {
      memory_.push_back(role < states_ ? home(role)
                                       : scratch(loop_.rotation.roles[role].scratch_offset));
    }
  }

  [[nodiscard]] std::byte* address(ir::NodeId id) const {
    return address_in(outer_, word_at(prepared_.plan_.places[id]));
  }

  [[nodiscard]] std::byte* scratch(int64_t offset) const {
    return address_in(outer_, word_at(prepared_.step_.scratch, offset));
  }

  absl::Status repeat(const Turn& turn, int64_t steps) {
    const int64_t all = ir::ceil_div(steps, loop_.steps_per_run);
    body_.device().count_run(all * body_.launches(), all * body_.library_calls());
    int64_t runs = steps / loop_.steps_per_run;
    BRAZE_RETURN_IF_ERROR(repeat_recordings(turn, runs));
    for (; runs > 0; --runs) BRAZE_RETURN_IF_ERROR(run_body(turn));
    if (const int64_t rest = steps % loop_.steps_per_run; rest > 0) {
      table_[body_.layout().first_scalar_entry + loop_.steps_slot] = rest;
      BRAZE_RETURN_IF_ERROR(run_body(turn));
    }
    return go_home(turn.launcher);
  }

  absl::Status branch(const Turn& turn) const {
    const Condition condition{address(ir::count_operand(prepared_.node_))};
    return turn.launcher.branch(
        condition, [&](Launcher& launcher) { return Run(*this).repeat(turn.with(launcher), 1); },
        nullptr);
  }

  absl::Status run_while(const Turn& turn) const {
    // The profiler and the debug modes see only the steps that count.
    if (loop_.runs_per_test > 1 && !turn.one_at_a_time) {
      return turn.launcher.loop(goes_on(), [&](Launcher& launcher) {
        Run runs(*this);
        for (int64_t i = 0; i < loop_.runs_per_test; ++i)
          BRAZE_RETURN_IF_ERROR(runs.run_body(turn.with(launcher)));
        return absl::OkStatus();
      });
    }
    const int64_t period = loop_.rotation.period <= kMaxWhilePeriod ? loop_.rotation.period : 1;
    return turn.launcher.loop(goes_on(), [&](Launcher& launcher) {
      return Run(*this).run_period(turn.with(launcher), period);
    });
  }

  // All that the launches from here on depend on.
  std::vector<uint64_t> identity() {
    fill_table();
    std::vector<uint64_t> words(table_.begin(), table_.end());
    for (const std::byte* memory : memory_) words.push_back(word_of(memory));
    return words;
  }

 private:
  [[nodiscard]] std::byte* home(int state) const {
    return address(ir::result_node(prepared_.plan_.graph, loop_.node, state));
  }

  // A step that has met a bad index computes nonsense, which might never end. If it has
  // collectives, the next of them ends the loop on every rank.
  [[nodiscard]] Condition goes_on() const {
    if (!body_.groups().empty()) return {memory_[0], {}};
    return {memory_[0], absl::MakeConstSpan(table_).subspan(body_.layout().first_fault_entry)};
  }

  void fill_table() {
    const std::vector<int>& roles = loop_.rotation.buffer_roles;
    for (size_t buffer = 0; buffer < roles.size(); ++buffer) {
      if (roles[buffer] >= 0)
        table_[FrameLayout::kFirstBufferEntry + buffer] = word_of(memory_[roles[buffer]]);
    }
  }

  absl::Status run_body(const Turn& turn) {
    fill_table();
    BRAZE_RETURN_IF_ERROR(body_.run_steps(turn, table_));
    if (loop_.first_step_slot >= 0)
      table_[body_.layout().first_scalar_entry + loop_.first_step_slot] += loop_.steps_per_run;
    if (loop_.rotation.period == 1) return absl::OkStatus();
    const Memory before = memory_;
    for (size_t role = 0; role < before.size(); ++role)
      memory_[role] = before[loop_.rotation.roles[role].source];
    return absl::OkStatus();
  }

  // Takes whole periods from `runs`, after which the memory is where it was.
  absl::Status repeat_recordings(const Turn& turn, int64_t& runs) {
    const int64_t launches =
        loop_.rotation.period * std::max<int64_t>(body_.launches() + body_.library_calls(), 1);

    if (!turn.may_record() || !body_.can_be_recorded() || launches > kMaxLaunchesInRecording ||
        loop_.first_step_slot >= 0) {
      return absl::OkStatus();
    }
    const int64_t together = loop_.rotation.period * ir::ceil_div(kLaunchesInRecording, launches);
    const auto record = [&](Launcher& launcher) {
      Run periods(*this);
      for (int64_t i = 0; i < together; ++i)
        BRAZE_RETURN_IF_ERROR(periods.run_body(turn.repeated_by(launcher)));
      return absl::OkStatus();
    };
    const std::vector<uint64_t> name = identity();
    for (; runs >= together; runs -= together) {
      BRAZE_RETURN_IF_ERROR(turn.queue->repeat(name, Record::kOnceFrequent, record));
    }
    return absl::OkStatus();
  }

  // However it ends, the state is at home afterwards.
  absl::Status run_period(const Turn& turn, int64_t runs) {
    BRAZE_RETURN_IF_ERROR(run_body(turn));
    if (runs == 1) return go_home(turn.launcher);
    const auto stop = [&](Launcher& launcher) { return Run(*this).go_home(launcher); };
    const LaunchWork otherwise = stop;
    return turn.launcher.branch(
        goes_on(),
        [&](Launcher& launcher) { return Run(*this).run_period(turn.with(launcher), runs - 1); },
        &otherwise);
  }

  absl::Status move(Launcher& launcher, int state, std::byte* to) {
    return launcher.copy(to, std::exchange(memory_[state], to), loop_.rotation.roles[state].bytes);
  }

  // Copies the state into the results. Where its parts are in one another's places, one steps
  // aside.
  absl::Status go_home(Launcher& launcher) {
    const auto states_end = memory_.begin() + states_;
    while (true) {
      int waiting = -1;
      bool has_moved = false;
      for (int state = 0; state < states_; ++state) {
        if (memory_[state] == home(state)) continue;
        if (std::find(memory_.begin(), states_end, home(state)) != states_end) {
          waiting = state;
          continue;
        }
        BRAZE_RETURN_IF_ERROR(move(launcher, state, home(state)));
        has_moved = true;
      }
      if (waiting < 0) return absl::OkStatus();
      if (!has_moved)
        BRAZE_RETURN_IF_ERROR(move(launcher, waiting, scratch(loop_.rotation.spare_offset)));
    }
  }

  using Memory = absl::InlinedVector<std::byte*, 16>;

  const PreparedLoop& prepared_;
  const ir::Loop& loop_;
  const Executable& body_;
  int states_;
  Table outer_;
  absl::InlinedVector<uint64_t, 64> table_;
  Memory memory_;  // by role
};

PreparedLoop::PreparedLoop(const ir::Plan& plan, const ir::Step& step, ExecutableHandle body,
                           bool records_conditions)
    : plan_(plan),
      step_(step),
      loop_(ir::loop_of(plan, step.nodes[0])),
      node_(plan.graph[loop_.node]),
      body_(std::move(body)),
      can_be_recorded_(records_conditions && body_->can_be_recorded() &&
                       (ir::is_branch(plan.graph, node_) ||
                        (node_.op == ir::Op::kWhile &&
                         loop_.body.checks.size() <= Condition::kMaxRecordedFaults))) {}

absl::Status PreparedLoop::run(const Turn& turn, const FrameLayout& layout, Table table) const {
  Run run(*this, layout, table);
  if (node_.op == ir::Op::kWhile) {
    if (!can_be_recorded_ || !turn.may_record()) return run.run_while(turn);
    std::vector<uint64_t> identity = run.identity();
    identity.push_back(word_of(run.scratch(0)));
    return turn.queue->repeat(identity, Record::kAtOnce,
                              [&](Launcher& launcher) { return run.run_while({launcher}); });
  }
  int64_t count = 0;
  if (!asks_device()) {
    count = ir::known_count(plan_.graph, node_, table.subspan(layout.first_scalar_entry));
  } else if (ir::is_branch(plan_.graph, node_)) {
    return run.branch(turn);
  } else {
    // Such a loop is never recorded.
    BRAZE_RETURN_IF_ERROR(static_cast<EagerLauncher&>(turn.launcher)
                              .read(&count, run.address(ir::count_operand(node_)), sizeof(count)));
  }
  return run.repeat(turn, std::max<int64_t>(count, 0));
}

}  // namespace braze::runtime
