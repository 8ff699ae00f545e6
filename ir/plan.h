// A graph made ready to run on one target: ordered steps, and a place for every stored value.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/kernel.h"
#include "ir/schedule.h"
#include "ir/target.h"

namespace braze::ir {

struct Loop;        // see ir/loop_plan.h
struct LoopKernel;  // see ir/loop_kernel.h

// The most 32-bit counters that a kernel bound to kArrivalCounters uses.
inline constexpr int64_t kArrivalCounterCount = 4096;

// Where a kernel argument comes from in each run.
struct Binding {
  enum class Kind : uint8_t {
    kLiteral,          // `value` is the bits: an extent, a stride or the like
    kScalar,           // the run's scalars[value]
    kBuffer,           // the address of the node `value`
    kScratch,          // the address `value` bytes into the step's scratch
    kArrivalCounters,  // u32 counters that are zero before the launch, and that it leaves zero
    kFault,  // the i32 flag of Plan::checks[value]: zero before the run, set by a bad index
  };
  Kind kind = Kind::kLiteral;
  int64_t value = 0;

  bool operator==(const Binding&) const = default;
};

// One launch of one kernel.
struct Launch {
  // Independent work with arguments of its own.
  struct Part {
    int64_t blocks = 0;
    std::vector<Binding> bindings;  // one for each of Kernel::arguments
  };
  // Only a user's kernel has a grid or a block of more than one axis.
  struct Axes {
    std::array<int64_t, 3> grid;
    std::array<int64_t, 3> block;
  };

  std::shared_ptr<const Kernel> kernel;  // launches with equal kernels share one
  std::vector<Part> parts;               // several only if Kernel::batch is set
  int64_t dynamic_shared_bytes = 0;
  std::optional<Axes> axes;

  [[nodiscard]] int64_t blocks() const {
    int64_t count = 0;
    for (const Part& part : parts) count += part.blocks;
    return count;
  }
};

// What one part of a fused kernel computes.
struct Part {
  Group group;
  Schedule schedule;
};

inline constexpr int64_t kPlaceAlignment = 256;

struct Place {
  int buffer = -1;     // in Plan::buffers; negative for a value that is not stored, or is empty
  int64_t offset = 0;  // in bytes, a multiple of kPlaceAlignment
};

struct Step {
  enum class Kind : uint8_t {
    kKernel,    // `launches`, in order
    kLibrary,   // computes `nodes`, which are independent and alike if there are several
    kCopy,      // copies inputs[0] to outputs[0], which a later step then changes
    kLoop,      // runs the body of the loop nodes[0] again and again
    kExchange,  // starts `nodes`, in order. Their results are there only after the kWait.
    kWait,      // for the kExchange of the same nodes, whose memory it has as inputs
  };
  Kind kind = Kind::kKernel;
  std::vector<NodeId> nodes;  // everything computed here, operands first
  std::vector<NodeId> inputs;
  std::vector<NodeId> outputs;

  // One for each part of a fused kernel's launch, which only the merging of its column sums may
  // follow. A sort, a batch of small products and a user's kernel have none.
  std::vector<Part> parts;
  std::vector<Launch> launches;
  std::shared_ptr<const LoopKernel> loop_kernel;  // of a kernel that runs many steps of a loop
  bool clears_outputs = false;                    // before the first launch

  int64_t scratch_bytes = 0;
  // Blocks wait for flags that earlier ones set in the scratch. So it is cleared before the launch,
  // and the blocks start in order.
  bool blocks_wait = false;
  Place scratch;
};

// A run allocates all of its buffers before its first step, so running out of memory changes
// nothing. Values that do not outlive the run share one buffer.
struct Buffer {
  int64_t bytes = 0;
  int parameter = -1;  // the caller's buffer of that number, or negative for a new one
};

// Why a value went to memory rather than staying in a kernel.
struct StoreReason {
  NodeId node = kNoNode;
  NodeId reader = kNoNode;  // the operation that could not join it, if there is one
  std::string_view why;     // static text that completes "stored because ..."
};

// In a plan's graph, the kResult nodes of a node with several results all follow it, in order.
inline NodeId result_node(const Graph& graph, NodeId id, int index) {
  return graph[id].has_several_results() ? id + 1 + index : id;
}

// A value of one element that is stored straight into a kAssemble.
struct Inlay {
  NodeId value = kNoNode;
  NodeId whole = kNoNode;
  int64_t offset = 0;  // in bytes
};

struct Plan {
  Target target;
  Graph graph;  // after all rewrites, with their guards
  // By node. Only a product with one use may go into a sum without being rounded.
  std::vector<bool> has_one_use;
  std::vector<Step> steps;
  std::vector<Buffer> buffers;
  // By node, for parameters, operands of steps and outputs. An output starts its buffer, which may
  // be a parameter's or another output's too.
  std::vector<Place> places;
  std::vector<Inlay> inlays;
  std::vector<NodeId> checks;                   // nodes that can raise a fault
  std::vector<std::vector<int>> output_checks;  // for each output, the checks it depends on
  std::vector<StoreReason> reasons;
  std::vector<std::shared_ptr<const Loop>> loops;  // one for each loop node, in their order
};

}  // namespace braze::ir
