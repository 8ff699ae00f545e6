// What planning knows of a device. It is plain data, so planning for a GPU needs none. Passes and
// code generation ask it for the capability that they mean, and never which back end it belongs to.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "ir/tuning.h"

namespace braze::ir {

enum class BackendKind : uint8_t { kCpu, kCuda, kOpenCl };

// Of users' own functions and kernels.
enum class SourceLanguage : uint8_t { kNone, kCuda, kOpenCl };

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
  // Without these two, the threads of a warp exchange values through shared memory, behind barriers
  // of the whole block. So every warp of a block has to reach each exchange.
  bool shuffles = true;
  bool votes = true;  // kMatchBit
  // A kernel that needs one of these two is refused without it.
  bool f64 = true;
  bool wide_atomics = true;  // of 64 bits
  // These count only for legalisation.
  bool all_atomics = true;  // also the addition of floats, and the extremes of 64-bit integers
  bool indexed_arguments = true;      // a batch can look its parts up by their number
  bool packs_halves = false;          // rounds two f32 to halves at once, and to bf16 at all
  bool nan_keeping_extremes = false;  // an f32 maximum and minimum that propagate NaN
  bool atomic_add_flushes = false;    // of f32 subnormals, in global memory
};

// What a library that may be missing does. Generated kernels can do all of it too.
enum class OptionalCall : uint8_t { kAttention, kConvolution, kFft, kBf16Product, kProduct };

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
  // Only products that fill the device go to a library, if there is one. Others are generated.
  bool only_large_products = false;
  bool solvers_on_host = false;
  bool sort = false;          // otherwise sorts are generated
  int operand_alignment = 1;  // in bytes; a call may choose its kernels for this
};

struct Target {
  BackendKind backend = BackendKind::kCpu;  // only for finding its compiler
  std::string name;                         // "cpu", "sm_90", "opencl:0"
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
  int64_t max_buffer_bytes = std::numeric_limits<int64_t>::max();
  // A block can read what another of its launch has written, and wait for one that started earlier.
  bool blocks_cooperate = true;
  SourceLanguage source_language = SourceLanguage::kNone;
  Instructions instructions;
  Libraries libraries;
  const Tuning* tuning = nullptr;

  [[nodiscard]] bool is_simt() const { return execution == Execution::kSimt; }
};

Target cpu_target();
// The figures of the usual data-centre card of that architecture. A real device fills in its own.
Target cuda_target(int compute_capability);

// What an OpenCL device says of itself. The defaults are what most have at least.
struct OpenClFigures {
  int ordinal = -1;  // negative if it is only described
  int compute_units = 32;
  int max_group_size = 256;
  int64_t local_bytes = 32 << 10;
  int64_t max_argument_bytes = 1024;
  int64_t max_buffer_bytes = int64_t{1} << 32;
  int subgroup_width = 0;  // 0: none that can shuffle
  bool votes = false;
  bool f64 = true;
  bool wide_atomics = true;
};
inline constexpr int kLeastOpenClGroup = 256;
inline constexpr int64_t kLeastOpenClLocalBytes = 32 << 10;
Target opencl_target(const OpenClFigures& figures);

std::optional<Target> parse_target(std::string_view name);

}  // namespace braze::ir
