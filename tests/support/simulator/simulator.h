// Runs GPU-scheduled kernel IR on the CPU, so that a broken schedule fails without a GPU.
//
// Blocks run in order, and a block's threads in lock step. These are errors: an access that is out
// of bounds or misaligned, a race on shared memory or between blocks, a read of memory that nothing
// has written, a barrier or shuffle that only some threads reach, overflow of `no_wrap` arithmetic,
// and a loop or a wait that never ends.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/plan.h"

namespace braze::test {

using Bytes = std::vector<std::byte>;

// One allocation of the simulated device.
struct SimulatedBuffer {
  Bytes bytes;
  std::vector<uint8_t> written;  // by byte; empty means that all of it is
};

// A scalar's bits, or the window [offset, offset + length) of a buffer.
struct SimulatedArgument {
  ir::Bits bits = 0;
  SimulatedBuffer* buffer = nullptr;
  int64_t offset = 0;
  int64_t length = 0;
  // Of the window's start. Loads may read on to a multiple of it.
  int alignment = ir::kMaxAlignment;
};

struct SimulatedPart {
  int64_t blocks = 0;
  std::vector<SimulatedArgument> arguments;
};

// One launch, of a kernel that may be legalised. There are several parts only if Kernel::batch is
// set.
absl::Status simulate(const ir::Kernel& kernel, absl::Span<const SimulatedPart> parts,
                      const ir::Target& target, int64_t dynamic_shared_bytes = 0);

struct Simulation {
  std::vector<Bytes> outputs;  // by Graph::outputs
  std::vector<bool> raised;    // by check
  std::vector<bool> faults;    // for each output, whether it depends on an index out of range
};

// Runs every step of a plan, with the scalars of its graph, and a GPU's kernels as they are
// legalised. `parameters` are by number. Also checks that launches fit the target, that every
// output element is written, that parameters which are not donated stay as they are, and that
// counters are left zero.
absl::StatusOr<Simulation> simulate(const ir::Plan& plan, absl::Span<const Bytes> parameters);

}  // namespace braze::test
