// A plan made ready for one device: its kernels are loaded and its library calls prepared.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <set>
#include "absl/container/inlined_vector.h"
#include "runtime/compile/kernel_loading.h"
#include "runtime/device/device.h"
#include "runtime/execute/frame.h"

namespace braze::runtime {

class Executable;
class RangeTool;
class PreparedLoop;
class Exchanges;
struct PreparedExchange;
using ExecutableHandle = std::shared_ptr<const Executable>;

// Submits the work of one step of a plan, or of a loop's body, and waits for it.
using StepRunner = absl::FunctionRef<absl::Status(const Executable*, size_t step, QueueWork work)>;

// Where the work of a run goes.
struct Turn {
  Launcher& launcher;
  Queue* queue = nullptr;  // the same, unless the work is being recorded or goes one step at a time
  std::optional<StepRunner> one_at_a_time;
  Exchanges* exchanges = nullptr;  // if the plan has any, which are never recorded

  [[nodiscard]] bool may_record() const { return queue != nullptr; }
  // For the work within a branch or a loop of the launcher's.
  [[nodiscard]] Turn with(Launcher& inner) const {
    return {inner, queue, one_at_a_time, exchanges};
  }
  // For the work of Queue::repeat(), whose parts may be recorded while the whole is not.
  [[nodiscard]] Turn repeated_by(Launcher& inner) const {
    return &inner == queue ? *this : Turn{inner};
  }
};

// Any number of threads may run it at once, each with a frame of its own.
class Executable {
 public:
  static absl::StatusOr<ExecutableHandle> prepare(Device& device, ir::Plan plan,
                                                  CompileOptions options);

  ~Executable();

  // Whether the plan's guards hold.
  [[nodiscard]] bool serves(absl::Span<const ir::Bits> scalars) const;
  // About its size in memory, in graph nodes.
  [[nodiscard]] int64_t weight() const;

  [[nodiscard]] Device& device() const { return device_; }
  // Its steps no longer have their launches and parts.
  [[nodiscard]] const ir::Plan& plan() const { return plan_; }
  [[nodiscard]] CompileOptions options() const { return options_; }
  [[nodiscard]] const FrameLayout& layout() const { return layout_; }
  [[nodiscard]] bool calls_libraries() const { return calls_libraries_; }
  // Of one run, without those of its loops' bodies.
  [[nodiscard]] int64_t launches() const { return launches_; }
  [[nodiscard]] int64_t library_calls() const { return library_calls_; }
  // Those of its collectives, also within loops.
  [[nodiscard]] const std::set<int64_t>& groups() const { return groups_; }
  // Whether the device can record all of its steps.
  [[nodiscard]] bool can_be_recorded() const { return can_be_recorded_; }

  [[nodiscard]] const std::string& step_name(size_t step) const { return actions_[step].name; }
  // Plan::checks[check], as made by a run of `computation`.
  [[nodiscard]] Check check(int check, const Computation& computation,
                            std::shared_ptr<const Fault> fault) const;

  // Allocates all that the frame lacks, and gives the outputs their buffers.
  absl::Status allocate(Frame& frame, Values& outputs) const;

  // Queues the steps, and then the frame's copies.
  absl::Status run(Frame& frame, std::optional<StepRunner> one_at_a_time = {}) const;
  // The steps alone, for a loop that has this plan as its body.
  absl::Status run_steps(const Turn& turn, Table table) const;

 private:
  struct PreparedLaunch {
    Launch launch;
    std::vector<FrameWord> arguments;
  };
  // What the step of the same number does.
  struct Action {
    absl::InlinedVector<PreparedLaunch, 1> launches;
    std::unique_ptr<LibraryCall> call;
    std::unique_ptr<PreparedLoop> loop;
    std::unique_ptr<PreparedExchange> exchange;
    bool can_fault = false;  // set only in plans with exchanges
    std::string name;
    std::string label;  // of its range; empty without a range tool
  };
  struct Output {
    int buffer = -1;
    bool takes_handle = false;  // it is the last output in a new buffer
  };

  Executable(Device& device, ir::Plan plan, CompileOptions options);

  void name_steps();
  absl::Status prepare_calls();
  absl::Status prepare_loop(size_t step);
  void prepare_exchanges();
  absl::Status prepare_steps();
  absl::Status prepare_recording();
  absl::Status add_launch(size_t step, const ir::Launch& planned, KernelHandle kernel);
  [[nodiscard]] FrameWord word_for(const ir::Binding& binding, const ir::Step& step) const;

  absl::Status run(Frame& frame, std::optional<StepRunner> one_at_a_time,
                   Exchanges* exchanges) const;
  absl::Status run_with_stand_ins(Queue& queue, Table table) const;
  absl::Status run_each_step(const Turn& turn, Table table) const;
  absl::Status run_step(const Turn& turn, size_t number, Table table) const;
  absl::Status run_alone(const Turn& turn, size_t number, Table table) const;
  absl::Status call_library(Queue& queue, const LibraryCall& call, Table table) const;
  static absl::Status launch(Launcher& launcher, const Action& action, Table table);

  Device& device_;
  ir::Plan plan_;
  CompileOptions options_;
  FrameLayout layout_;
  std::vector<Action> actions_;
  std::vector<Output> outputs_;
  std::set<int64_t> groups_;
  const RangeTool* range_tool_;
  std::string label_;  // as Action::label
  bool can_be_recorded_ = false;
  // Each run has new fault flags, so recordings get the queue's stand-ins, and this follows them.
  std::optional<HelperKernel> relay_;
  bool calls_libraries_ = false;  // also within a loop
  bool repeats_as_one_ = false;   // through Queue::repeat()
  int64_t launches_ = 0;
  int64_t library_calls_ = 0;
  const std::string* uncapturable_ = nullptr;  // the name of a step that waits for the device
};

}  // namespace braze::runtime
