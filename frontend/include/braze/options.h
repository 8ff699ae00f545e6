// Settings that hold for one thread, within a scope.
#pragma once

#include <cstdint>

namespace braze {

// With Fuse::no, an evaluation computes and stores every operation on its own, as an eager library
// does. Scalars, slices, transposes, reshapes and broadcasts are still read in place.
enum class Fuse : uint8_t { no, yes };

// How a GPU multiplies f32 matrices. The setting counts when matmul is called, not when its result
// is evaluated. Other dtypes, the CPU and GPUs before sm_80 always use `full`.
enum class Precision : uint8_t {
  full,
  tf32,        // operands keep 11 significant bits
  split_bf16,  // each operand is the sum of two bf16, which keeps about 17
};

// Changes one setting on this thread until the end of the scope. Scopes nest.
//
//   ScopedOption unfused(Fuse::no);
//   y.eval();
class ScopedOption {
 public:
  [[nodiscard]] explicit ScopedOption(Fuse fuse);
  [[nodiscard]] explicit ScopedOption(Precision precision);
  ScopedOption(const ScopedOption&) = delete;
  ScopedOption& operator=(const ScopedOption&) = delete;
  ~ScopedOption();

 private:
  uint64_t outer_;  // the settings to go back to
};

}  // namespace braze
