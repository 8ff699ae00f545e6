// A Step::kLibrary is prepared once for its plan, and then run many times.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/plan.h"
#include "runtime/compile/compiler.h"
#include "runtime/device/queue.h"

namespace braze::runtime {

// What one run gives a call. Addresses are the device's.
struct CallFrame {
  const ir::Plan& plan;
  absl::Span<const uint64_t> buffers;  // the address of each of Plan::buffers
  absl::Span<const ir::Bits> scalars;
  absl::Span<const uint64_t> faults;  // the address of the flag of each of Plan::checks
  std::byte* workspace;               // uninitialised, and aligned to 256 bytes
  Queue& queue;
  // Values that lie elsewhere than the plan says, such as copies on the host.
  absl::Span<const std::pair<ir::NodeId, std::byte*>> moved;

  // Of an input or output of the step. Null for an empty value.
  [[nodiscard]] std::byte* address(ir::NodeId node) const {
    for (const auto& [id, elsewhere] : moved) {
      if (id == node) return elsewhere;
    }
    const ir::Place& place = plan.places[node];
    if (place.buffer < 0) return nullptr;
    return reinterpret_cast<std::byte*>(buffers[place.buffer] + place.offset);
  }
  // The flag of a node among Plan::checks: zero before the run, and anything else raises it. On a
  // GPU only a kernel or a queued copy may write it.
  [[nodiscard]] int32_t* fault(ir::NodeId node) const {
    return reinterpret_cast<int32_t*>(
        faults[std::ranges::lower_bound(plan.checks, node) - plan.checks.begin()]);
  }
};

class LibraryCall {
 public:
  virtual ~LibraryCall() = default;

  // Taken from the device's budget with the run's other buffers, before its first step.
  [[nodiscard]] virtual int64_t workspace_bytes() const { return 0; }

  // Whether it can be captured into a CUDA graph.
  [[nodiscard]] virtual bool can_be_captured() const { return true; }

  // On the CPU this does the work, and several threads may be in it at once. On a GPU it queues the
  // work on frame.queue, whose stream may differ from run to run, with the device's context
  // current. There only one thread at a time is in any call of the device, and each call's work is
  // ordered after the last one's, so one handle for each device is enough. It must not call the
  // Device.
  [[nodiscard]] virtual absl::Status run(const CallFrame& frame) const = 0;
};

class Device;

// What Device::prepare_call() is given. The plan outlives the call. Several threads may prepare at
// once. On a GPU the device's context is current then, but not in the call's destructor, when its
// work may still be queued.
struct CallSetup {
  Device& device;
  const ir::Plan& plan;
  const ir::Step& step;
  CompileOptions options;  // for its helper kernels

  [[nodiscard]] const ir::Node& first_node() const { return plan.graph[step.nodes.front()]; }
};

using PreparedCall = absl::StatusOr<std::unique_ptr<LibraryCall>>;

// A failure to prepare an optional call says which kind it is, so that a plan can keep the others.
void blame(ir::OptionalCall call, absl::Status& failure);
std::optional<ir::OptionalCall> blamed_call(const absl::Status& failure);

}  // namespace braze::runtime
