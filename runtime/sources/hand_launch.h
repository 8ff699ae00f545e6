// Launches of CUDA kernels that come as source and not as kernel IR: the sort's and users'.
// Describing and compiling one needs no GPU.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "ir/plan.h"

namespace braze::runtime {

struct HandLaunch {
  // Eight bytes, of which the kernel's parameter takes the lowest.
  struct Argument {
    enum class Kind : uint8_t {
      kLiteral,    // `value`
      kScalar,     // the run's scalars[value]
      kNode,       // the address `value` bytes into `node`
      kWorkspace,  // the address `value` bytes into the call's workspace
    };
    Kind kind = Kind::kLiteral;
    int64_t value = 0;
    ir::NodeId node = ir::kNoNode;
  };

  std::string source;
  std::string entry;  // extern "C"
  std::array<int64_t, 3> grid = {1, 1, 1};
  std::array<int64_t, 3> block = {1, 1, 1};
  int64_t shared_bytes = 0;
  std::vector<Argument> arguments;
};

// All that a GPU does for one library node.
struct HandCall {
  std::vector<HandLaunch> launches;
  int64_t workspace_bytes = 0;
  bool zero_result = false;  // before the first launch
};

HandCall sort_call(const ir::Graph& graph, ir::NodeId id);           // kSort or kArgSort
HandCall custom_kernel_call(const ir::Graph& graph, ir::NodeId id);  // kCustomKernel

// Compiles into the disk cache, where loading the kernel then finds it. An error holds the
// compiler's log, and is kUnavailable without NVRTC.
absl::Status precompile(const std::string& source, const std::string& entry,
                        const ir::Target& target);
// The same for the source of a kCustom or a kCustomKernel. A success is remembered.
absl::Status precompile_custom(ir::Op op, int64_t source, const ir::Target& target);

}  // namespace braze::runtime
