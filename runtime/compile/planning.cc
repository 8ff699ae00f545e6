#include "runtime/compile/planning.h"

#include "codegen/lower/lower.h"
#include "passes/pipeline.h"
#include "runtime/device/device.h"
#include "support/address_space.h"
#include "support/status.h"

namespace braze::runtime {

passes::Machine machine_of(const Device& device) {
  return {.target = device.target(),
          .has_library = [&device](ir::OptionalCall call) { return device.has_library(call); },
          .is_memory_limited = device.is_memory_limited()};
}

absl::StatusOr<ir::Plan> make_plan(ir::Graph graph, const passes::Machine& machine) {
  // Several times what planning takes, with the kernels' IR and the steps that are made from it.
  constexpr int64_t kLeastBytes = int64_t{1} << 20;
  constexpr int64_t kBytesPerNode = int64_t{8} << 10;
  const support::Room room;
  BRAZE_RETURN_IF_ERROR(room.for_heap(kLeastBytes + kBytesPerNode * graph.size(), "make a plan"));
  return passes::make_plan(std::move(graph), machine, codegen::lower);
}

}  // namespace braze::runtime
