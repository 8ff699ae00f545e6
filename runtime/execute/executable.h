// A plan made ready for one device: its kernels are loaded and its library calls prepared.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device/backend.h"

namespace braze::runtime {

inline uint64_t word_of(const void* address) { return reinterpret_cast<uint64_t>(address); }

using QueueWork = absl::FunctionRef<absl::Status(Queue&)>;

class Executable {
 public:
  static absl::StatusOr<std::shared_ptr<const Executable>> prepare(Backend& device, ir::Plan plan);

  // Whether the plan's guards hold.
  [[nodiscard]] bool serves(absl::Span<const ir::Bits> scalars) const;
  // About its size in memory, in graph nodes.
  [[nodiscard]] int64_t weight() const;

  // Its steps no longer have their kernels and parts.
  [[nodiscard]] const ir::Plan& plan() const { return plan_; }
  [[nodiscard]] const std::string& step_name(size_t step) const { return actions_[step].name; }

  // Submits the work of one step to the device, and waits for it.
  using StepRunner = absl::FunctionRef<absl::Status(size_t step, QueueWork work)>;

  // `result` starts empty. Any number of threads may run it at once.
  absl::Status run(absl::Span<const Buffer* const> parameters, absl::Span<const ir::Bits> scalars,
                   RunResult& result, std::optional<StepRunner> one_at_a_time = {}) const;

 private:
  friend class BoundRun;

  // A run gathers all that varies into one table of words. Each argument is an entry plus a number.
  enum Entry : uint8_t {
    kZeroEntry,
    kSerialEntry,  // which makes the table the identity of the run's launches
    kCountersEntry,
    kWorkspaceEntry,
    kFirstBufferEntry,  // the scalars follow the buffers, and the fault flags follow those
  };
  struct Word {
    size_t entry = 0;
    uint64_t addend = 0;

    [[nodiscard]] uint64_t value(const uint64_t* table) const { return table[entry] + addend; }
    [[nodiscard]] std::byte* address(const uint64_t* table) const {
      return reinterpret_cast<std::byte*>(value(table));
    }
  };

  // What the step of the same number does.
  struct Action {
    Launch launch;
    std::vector<Word> arguments;
    std::unique_ptr<LibraryCall> call;
    std::string name;
    std::string label;  // of its NVTX range; empty unless a tool wants ranges
  };

  Executable(Backend& device, ir::Plan plan);

  [[nodiscard]] bool repeats_as_one() const;
  void name_steps();
  absl::Status lay_out_launch(const ir::Step& step, Action& action);
  absl::Status load_kernels_and_calls();
  [[nodiscard]] Word word_for(const ir::Binding& binding, const ir::Step& step) const;
  [[nodiscard]] static Word word_for(const ir::Place& place);

  [[nodiscard]] size_t table_size() const { return first_fault_entry_ + plan_.checks.size(); }
  // Fills in the entries that are not addresses.
  void start_table(uint64_t* table, absl::Span<const ir::Bits> scalars) const;
  [[nodiscard]] ir::NodeId origin_of_check(int check) const {
    return plan_.graph[plan_.checks[check]].origin;
  }

  absl::Status run_steps(Queue& queue, const uint64_t* table) const;
  absl::Status run_each_step(StepRunner runner, uint64_t* table) const;
  absl::Status run_step(Queue& queue, size_t number, const uint64_t* table) const;
  static absl::Status launch(Launcher& launcher, const Action& action, const uint64_t* table);

  Backend& device_;
  ir::Plan plan_;
  std::vector<Action> actions_;
  std::string label_;  // as Action::label
  // Outputs that are a parameter's buffer, which may turn out to be borrowed.
  std::vector<int> passed_on_;
  std::vector<int64_t> new_bytes_;  // by buffer; 0 for a parameter's
  struct Output {
    int buffer;
    bool takes_handle;  // it is the last output in a new buffer
  };
  std::vector<Output> outputs_;
  size_t first_scalar_entry_;
  size_t first_fault_entry_;
  uint64_t serial_;
  bool only_launches_ = true;
  bool uses_counters_ = false;
  int64_t workspace_bytes_ = 0;
  int64_t launches_ = 0;
  int64_t library_calls_ = 0;
};

}  // namespace braze::runtime
