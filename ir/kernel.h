// The kernel IR: what one thread of one block does, as a flat list of scalar instructions in SSA
// form with structured control flow. Every back end prints this and decides nothing.
//
// On a GPU a thread is a CUDA thread. On the CPU a block is one call on one core, and its
// threads are the lanes of its vectors. So in a CPU kernel every loop bound and branch condition is
// the same for all threads, masks do the rest, and there is no shared memory, barrier or wide
// access. A loop counter is then uniform and a variable is a vector.
//
// A kernel holds no extents, strides or user scalars: those are arguments. Buffers may alias, when
// a result overwrites an input, so memory accesses keep their order.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "ir/op.h"

namespace braze::ir {

// The position of an instruction. It is usable until the end of the region that holds it.
using Value = int32_t;
inline constexpr Value kNoValue = -1;

enum class Code : uint8_t {
  kConstant,  // `immediate` holds the bits
  kArgument,  // the scalar Kernel::arguments[target]
  kThread,    // i32
  kBlock,     // i32; in a batch, counted from the first block of this part

  // The elementwise `op` with the graph's meaning, except that lowering has already removed:
  // kSign, kFloorDivide, kRemainder and integer kPow; shift counts out of range; kMaximum,
  // kMinimum and ordered comparisons of bools; and any use of a half type other than kSelect,
  // kBitcast, and kCast to and from f32.
  kCompute,
  kFma,              // (a, b, c): a * b + c, rounded once. Nothing else is ever contracted.
  kRoughExp2,        // (a): 2^a for an f32 on a GPU, within 2 ulp, and 0 in place of a subnormal
  kRoughReciprocal,  // (a): 1 / a likewise, within 1 ulp; a subnormal `a` counts as 0
  kMulHigh,          // (a, b): the upper half of the product of two u32 or two u64
  kQuotient,  // (a, b): integer division as in C; b is not 0 and the result does not overflow
  kModulo,    // (a, b): C's % under the same conditions, or fmod

  // Memory: element `index + immediate` of Kernel::arguments[target], or of Kernel::shared[target]
  // when `space` says so. An index is an i32 or an i64. Where the mask is false nothing is touched
  // and a load gives 0; kNoValue is true. A wide access is aligned to its size, 16 bytes at most.
  kLoad,    // (index, mask): `width` elements; if more than one, only kLane reads the result
  kLane,    // (wide load): its element `immediate`
  kStore,   // (index, mask, `width` values...). Threads that share an address store equal values.
  kAtomic,  // (index, mask, value): relaxed; `op` is kAdd, kMaximum or kMinimum on a 32- or 64-bit
            // type in global memory. Gives the old value.

  kVariable,  // (initial value)
  kRead,      // (variable)
  kWrite,     // (variable, value)

  kFor,      // (begin, end, step > 0) opens a region; its value is the counter
  kIf,       // (condition) opens a region
  kLoop,     // opens a region that repeats until a kBreakIf
  kBreakIf,  // (condition), directly inside a kLoop
  kEnd,      // closes the innermost region

  kBarrier,  // every thread of the block reaches it
  kFence,    // orders this thread's global accesses, as seen from other blocks

  // Every thread of the warp reaches a shuffle. Values are of any type but the half types.
  kShuffleXor,   // (value): from the lane `own ^ immediate`
  kShuffleUp,    // (value): from the lane `own - immediate`, or its own if there is none
  kShuffleFrom,  // (value): from the lane `immediate`, which makes it uniform
};

enum class Space : uint8_t {
  kGlobal,
  kCoherent,  // global memory that another block of this launch writes or reads: never cached
  kShared,
};

struct Instruction {
  Code code = Code::kConstant;
  DType dtype = DType::kI32;  // of the result, or of the element stored
  Op op = Op::kAdd;
  Space space = Space::kGlobal;
  bool no_wrap = false;  // index arithmetic, which cannot overflow
  uint8_t width = 1;
  uint8_t multiple = 1;  // of a memory access: `index` elements into the buffer, the address is a
                         // multiple of this many elements
  int32_t target = 0;
  int64_t immediate = 0;
  absl::InlinedVector<Value, 4> operands;

  bool operator==(const Instruction&) const = default;
};

// A launch passes each argument as eight little-endian bytes: an address or a scalar's Bits.
struct Argument {
  enum class Kind : uint8_t { kScalar, kInput, kOutput };  // a kernel may also read an output

  std::string name;  // an identifier, unique in the kernel
  Kind kind = Kind::kScalar;
  DType dtype = DType::kI32;

  bool operator==(const Argument&) const = default;
};

// Starts on a multiple of 16 bytes.
struct SharedArray {
  std::string name;
  DType dtype = DType::kF32;
  int64_t elements = 0;  // 0: a view of the launch's dynamic shared memory, from its start

  bool operator==(const SharedArray&) const = default;
};

struct Kernel {
  std::string name;  // an identifier made of the schedule and the main operations
  int threads = 0;
  int min_blocks_per_sm = 0;  // for __launch_bounds__; 0 leaves it open
  // Above 0, one GPU launch runs up to this many independent parts, and its only parameter is
  //   struct { int32 first_block[batch]; struct { arguments, eight bytes each } part[batch]; }
  // where `batch` is a power of two from 2 up and unused parts start at INT32_MAX. The CPU's code
  // is the same with and without a batch.
  int batch = 0;
  std::vector<Argument> arguments;
  std::vector<SharedArray> shared;
  std::vector<Instruction> body;
  // Readable names for some values, such as "row". They are identifiers, but need not be unique.
  std::vector<std::pair<Value, std::string>> names;

  bool operator==(const Kernel&) const = default;
};

}  // namespace braze::ir
