// What planning knows of a device. It is plain data, so planning for a GPU needs none. Passes and
// code generation ask it for the capability that they mean, and never which back end it belongs to.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ir/tuning.h"

namespace braze::ir {

enum class BackendKind : uint8_t { kCpu, kCuda };

// What the threads of kernel IR are. See ir/kernel.h.
enum class Execution : uint8_t {
  kVectorLanes,  // a block is one call, whose lanes all take the same branches
  kSimt,         // threads branch apart, and have shared memory, barriers and wide accesses
};

// What single instructions can do. Where one cannot, lowering or legalisation writes several.
struct Instructions {
  bool rough_maths = false;  // kRoughExp2 and kRoughReciprocal
  // Division is a subroutine, which a reciprocal shared by several elements avoids.
  bool slow_division = false;
  bool one_immediate = false;   // an instruction holds one constant, and others need registers
  bool tensor_cores = false;    // the pairs, the copies and kMultiply
  bool async_products = false;  // kMultiplyAsync, roles, their barriers and kCopyTile
  // These count only for legalisation.
  bool packs_halves = false;          // rounds two f32 to halves at once, and to bf16 at all
  bool nan_keeping_extremes = false;  // an f32 maximum and minimum that propagate NaN
  bool atomic_add_flushes = false;    // of f32 subnormals, in global memory
};

// What a library that may be missing does. Generated kernels can do all of it too.
enum class OptionalCall : uint8_t { kAttention, kConvolution, kFft, kBf16Product };

// What the back end's libraries take.
struct Libraries {
  bool f16_products = false;
  bool bf16_products = false;
  bool tf32_products = false;
  bool product_epilogues = false;  // a bias and an activation, except in f64
  // A call is a launch, so a generated kernel takes batches of small products.
  bool calls_are_launches = false;
  int64_t largest_attention_head = 0;  // 0: there is no fused attention
  bool convolutions = false;           // of channels-last data
  bool long_ffts = false;
  bool sort = false;          // otherwise sorts are generated
  int operand_alignment = 1;  // in bytes; a call may choose its kernels for this
};

struct Target {
  BackendKind backend = BackendKind::kCpu;  // only for finding its compiler
  std::string name;                         // "cpu", "sm_90"
  int architecture = 0;                     // in the back end's own numbering: 90 for sm_90
  Execution execution = Execution::kVectorLanes;
  // Threads that exchange values by shuffle: a warp, or the lanes of the CPU's vectors.
  int warp_size = 16;
  int vector_registers = 8;  // of a CPU, with all its lanes. No result depends on this.
  // For a CPU this is a constant, so that results do not depend on the machine.
  int sm_count = 16;
  int max_threads_per_sm = 0;
  int max_threads_per_block = 0;
  int64_t static_shared_bytes = 0;     // the most that a kernel can declare
  int64_t shared_bytes_per_block = 0;  // the most that a block can opt in to
  int64_t shared_bytes_per_sm = 0;
  int64_t cache_bytes = 16 << 20;  // about the most that its last cache has
  int64_t max_argument_bytes = 32764;
  bool runs_cuda_source = false;
  Instructions instructions;
  Libraries libraries;
  const Tuning* tuning = nullptr;

  [[nodiscard]] bool is_simt() const { return execution == Execution::kSimt; }
};

Target cpu_target();
// The figures of the usual data-centre card of that architecture. A real device fills in its own.
Target cuda_target(int compute_capability);
std::optional<Target> parse_target(std::string_view name);

}  // namespace braze::ir
