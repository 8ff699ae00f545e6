// What planning knows of a device. It is plain data, so planning for a GPU needs none.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace braze::ir {

struct Target {
  enum class Kind : uint8_t { kCpu, kCuda };

  Kind kind = Kind::kCpu;
  int compute_capability = 0;  // 90 for sm_90
  // Threads that exchange values by shuffle: a warp, or the lanes of the CPU's vectors.
  int warp_size = 16;
  // Multiprocessors. For a CPU this is a constant, so that results do not depend on the machine.
  int sm_count = 16;
  int max_threads_per_sm = 0;
  int64_t shared_bytes_per_block = 0;  // the most that a block can opt in to
  int64_t shared_bytes_per_sm = 0;
  int64_t max_argument_bytes = 32764;
  // Why this machine's library cannot fuse attention, or empty if it can. It is a function because
  // asking loads the library. Null for a target that is only described.
  std::string_view (*attention_obstacle)() = nullptr;

  [[nodiscard]] bool is_gpu() const { return kind == Kind::kCuda; }
  [[nodiscard]] std::string name() const;  // "cpu", "sm_90"
};

Target cpu_target();
// The figures of the usual data-centre card of that architecture. A real device fills in its own.
Target cuda_target(int compute_capability);
std::optional<Target> parse_target(std::string_view name);

}  // namespace braze::ir
