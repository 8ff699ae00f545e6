// Settings that hold for one thread, within a scope.
#pragma once

#include <cstdint>

namespace braze {

// With Fuse::no, an evaluation computes and stores every operation on its own, as an eager library
// does. Scalars, slices, transposes, reshapes and broadcasts are still read in place.
// BRAZE_DEBUG=unfused makes that the default.
enum class Fuse : uint8_t { no, yes };

// Waits after each kernel and library call, so that an error of the device is thrown at once, and
// names the step and its lines. BRAZE_DEBUG=wait makes `yes` the default.
enum class WaitEachStep : uint8_t { no, yes };

// Compiles GPU kernels with line information, and keeps their source in the kernel cache, for
// Nsight Compute and compute-sanitizer. BRAZE_DEBUG=lineinfo makes `yes` the default.
enum class LineInfo : uint8_t { no, yes };

// Evaluates one operation at a time, and throws at the first that makes a NaN of numbers, naming
// its line. NaNs that are already in the data pass, as do those that `where` discards.
// BRAZE_DEBUG=nans makes `yes` the default.
enum class CheckNans : uint8_t { no, yes };

// How a GPU multiplies f32 matrices. The setting counts when matmul is called, not when its result
// is evaluated. Other dtypes, the CPU and GPUs before sm_80 always use `full`.
enum class Precision : uint8_t {
  full,
  tf32,        // operands keep 11 significant bits
  split_bf16,  // each operand is the sum of two bf16, which keeps about 17
};

// The float of whatever names none: creation, random draws, a C++ float that meets no float tensor,
// and the division and the maths of integers. The setting counts when an operation is called.
enum class DefaultFloat : uint8_t { f32, f64 };

// Changes one setting on this thread until the end of the scope. Scopes nest.
//
//   ScopedOption unfused(Fuse::no);
//   y.eval();
class ScopedOption {
 public:
  [[nodiscard]] explicit ScopedOption(Fuse fuse);
  [[nodiscard]] explicit ScopedOption(Precision precision);
  [[nodiscard]] explicit ScopedOption(WaitEachStep wait);
  [[nodiscard]] explicit ScopedOption(LineInfo line_info);
  [[nodiscard]] explicit ScopedOption(CheckNans check);
  [[nodiscard]] explicit ScopedOption(DefaultFloat default_float);
  ScopedOption(const ScopedOption&) = delete;
  ScopedOption& operator=(const ScopedOption&) = delete;
  ~ScopedOption();

 private:
  uint64_t outer_;  // the settings to go back to
};

}  // namespace braze
