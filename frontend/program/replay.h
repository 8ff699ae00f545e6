// A recording with its plans, and its constants on each device that it has run on.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "frontend/program/recording.h"
#include "frontend/trace/pending_faults.h"
#include "runtime/compile/plan_cache.h"
#include "runtime/execute/run.h"

namespace braze::frontend {

// Any thread may use it. All functions throw at the current call.
class Replayer {
 public:
  explicit Replayer(Recording recording);

  [[nodiscard]] const Recording& recording() const { return recording_; }
  // Checks the inputs against the recording, and gives the device that they choose.
  [[nodiscard]] Device check_inputs(const Tensors& inputs) const;
  // The inputs, then the constants, which are evaluated.
  Tensors parameters(Tensors inputs, Device device);

  // Plans and compiles for inputs that the caller keeps.
  void prepare();
  // Those given up that have no other handle may be overwritten, and are then to be dropped.
  enum class Inputs : uint8_t { kKept, kGivenUp };
  Tensors run(const Tensors& inputs, Inputs ownership);

 private:
  struct Resident {
    explicit Resident(Device home);
    Device device;
    runtime::PlanCache plans;
    std::mutex placing;
    std::atomic<bool> placed = false;
    Tensors constants;
  };

  // A graph's nodes are large, and a replay reads only this of each input and output.
  struct Form {
    DType dtype;
    Shape shape;
  };

  Resident& resident_on(Device device);
  const Tensors& constants_of(Resident& resident) const;
  [[nodiscard]] std::vector<Checks> inherited_checks(const Tensors& inputs,
                                                     const Tensors& constants) const;

  const Recording recording_;
  std::vector<Form> input_forms_;
  std::vector<Form> output_forms_;
  std::mutex mutex_;
  std::list<Resident> residents_;
};

Replayer& replayer_of(const Program& program);

// A parameter's word in the key of a replay's plan.
inline uint64_t parameter_word(int alignment, bool donated) {
  return static_cast<uint64_t>(alignment) * 2 + (donated ? 1 : 0);
}
// The recording's graph for a run with these words and scalars.
ir::Graph graph_for(const Recording& recording, absl::Span<const uint64_t> words,
                    absl::Span<const ir::Bits> scalars);
Check check_at(const Recording& recording, ir::NodeId origin,
               std::shared_ptr<const runtime::Fault> fault);

}  // namespace braze::frontend
