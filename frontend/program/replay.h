// What a Program is: a recording with its plans, and its captures on each device that it has run
// on.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "braze/program.h"
#include "frontend/trace/recording.h"
#include "ir/function.h"
#include "runtime/compile/plan_cache.h"
#include "runtime/execute/request.h"

namespace braze::frontend {

// Any thread may use it. All functions throw at the current call.
class Replayer {
 public:
  explicit Replayer(Recording recording);

  [[nodiscard]] const Recording& recording() const { return recording_; }

  // Checks the inputs against the recording, and gives the device that they choose.
  [[nodiscard]] Device check_inputs(const Tensors& inputs) const;
  // The inputs, then the captures, which are evaluated unless some are tracers.
  Tensors parameters(Tensors inputs, Device device);
  runtime::PlanCache& plans(Device device) { return resident_on(device).plans; }

  // Plans and compiles for inputs that the caller keeps.
  void prepare();

  // Donated inputs that have no other handle may be overwritten, and are then to be dropped.
  enum class Inputs : uint8_t { kKept, kDonated };
  Tensors run(const Tensors& inputs, Inputs ownership);

 private:
  struct Resident {
    explicit Resident(Device home);

    Device device;
    runtime::PlanCache plans;
    std::mutex placing;
    std::atomic<bool> placed = false;
    Tensors captures;
  };

  // A graph's nodes are large, and a replay reads only this of each input and output.
  struct Form {
    DType dtype;
    Shape shape;
  };

  Resident& resident_on(Device device);
  const Tensors& captures_of(Resident& resident) const;
  Tensors run_in_parts(const Tensors& parameters, absl::Span<const ir::Bits> scalars,
                       Device device) const;

  const Recording recording_;
  const runtime::WholeGraph computation_;
  const bool captures_tracers_;  // so it can only be traced into the function that they belong to
  const bool has_effects_ = ir::has_effects(recording_.graph);
  std::vector<Form> input_forms_;
  std::vector<Form> output_forms_;
  std::mutex mutex_;
  std::list<Resident> residents_;
  std::atomic<Resident*> latest_ = nullptr;  // which spares most replays the lock
};

Program make_program(Recording recording);
Replayer& replayer_of(const Program& program);
inline const Recording& recording_of(const Program& program) {
  return replayer_of(program).recording();
}

}  // namespace braze::frontend
