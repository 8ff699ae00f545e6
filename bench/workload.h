// The benchmark's workloads: each is an expression of public operations, with its reference.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "bench/inputs.h"
#include "bench/reference.h"
#include "braze/braze.h"

namespace braze::bench {

// A few roundings; the same after a long f32 sum; one rounding to bf16.
inline constexpr double kF32Tolerance = 1e-5;
inline constexpr double kF32SumTolerance = 1e-4;
inline constexpr double kBf16Tolerance = 0x1p-8;
inline constexpr double kF64Tolerance = 1e-12;  // after many roundings

using Compute = std::function<Tensors(const Tensors& inputs)>;

// A plain form is traced in each call. The others are replayed as a Program.
enum class Form { plain, compiled, explicit_control };

struct Workload {
  std::string name;
  std::vector<InputSpec> inputs;
  Compute compute;
  std::function<std::vector<Expected>(const HostInputs& inputs)> reference;  // one for each output
  double tolerance = kF32Tolerance;
  int64_t flops = 0;        // set where arithmetic, not memory, is the limit
  int64_t bytes_read = 0;   // set where that is not all of the inputs
  int64_t steps = 1;        // of a loop, each of which reads and writes its state
  bool host_bound = false;  // its time is that of a replay, which is how such work is meant to run
  std::map<std::string, int64_t> arguments;  // what a peer has to know besides the inputs
  size_t state =
      0;  // so many first inputs are given up to each call, whose first outputs replace them
  size_t captured = 0;  // so many last inputs are weights, which a whole Program holds on to
  Form form = Form::plain;
  Compute prepare;  // if set, makes the inputs of `compute` from the random ones, before the timing
};

// Full sizes fill a data-centre GPU, small ones suit a CPU, and tiny ones only show that it works.
enum class Size { full, small, tiny };

inline int64_t pick(Size size, int64_t full, int64_t small, int64_t tiny) {
  return size == Size::full ? full : size == Size::small ? small : tiny;
}

// All of them, which is the three groups below.
std::vector<Workload> workloads(Size size, Device device);
std::vector<Workload> elementwise_workloads(Size size);
std::vector<Workload> reduction_workloads(Size size, Device device);
std::vector<Workload> product_workloads(Size size);

// Softmax and sum over many lengths, named like "softmax/bf16/columns/1024", and products of many
// sizes, named like "matmul/4096x4096/nt/silu/33".
std::vector<Workload> sweep_workloads(Size size);

// One f32 product at each precision, named like "tf32".
std::vector<Workload> precision_workloads(Size size);

// The loops below, and each form of each program in bench/programs/, named like "vadv/compiled".
std::vector<Workload> science_workloads(Size size, Device device);

// Loops of many steps that never evaluate, named like "jacobi".
std::vector<Workload> time_stepping_workloads(Size size);

// Computed in f32, and returned in the dtype of `x`.
Tensor written_softmax(const Tensor& x, int axis);
Workload softmax_workload(std::string name, const Lines& lines, DType dtype);

}  // namespace braze::bench
