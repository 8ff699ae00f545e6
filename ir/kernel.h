// The kernel IR: what one thread of one block does, as a flat list of scalar instructions in SSA
// form with structured control flow. A GPU kernel passes through codegen/legalize.h, after
// which each compiler only spells its instructions.
//
// On a GPU a thread is a CUDA thread. On the CPU a block is one call on one core, and its
// threads are the lanes of its vectors. So in a CPU kernel every loop bound and branch condition is
// the same for all threads, masks do the rest, and there is no barrier or wide access.
// Shared arrays are on the stack. A loop counter is then uniform and a variable is a vector.
//
// A kernel holds no extents, strides or user scalars: those are arguments. Buffers may alias, when
// a result overwrites an input, so memory accesses keep their order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "ir/graph.h"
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
  kPart,      // i32: the number of this part of a GPU's batch, or 0

  // The elementwise `op` with the graph's meaning, except that lowering has already removed:
  // the ops marked kExpanded, and integer kPow; shift counts out of range; kMaximum,
  // kMinimum and ordered comparisons of bools; and any use of a narrow float other than kSelect,
  // kBitcast, and a kCast of a half type to or from f32.
  kCompute,
  kFma,              // (a, b, c): a * b + c, rounded once. Nothing else is ever contracted.
  kRoughExp2,        // (a): 2^a for an f32 on a GPU, within 2 ulp, and 0 in place of a subnormal
  kRoughReciprocal,  // (a): 1 / a likewise, within 1 ulp; a subnormal `a` counts as 0
  kMulHigh,          // (a, b): the upper half of the product of two u32 or two u64
  kQuotient,  // (a, b): integer division as in C; b is not 0 and the result does not overflow
  kModulo,    // (a, b): C's % under the same conditions, or fmod
  kPopCount,  // (a): the number of bits that are set in a u32, on a GPU

  // Memory: element `index + immediate` of Kernel::arguments[target], or of Kernel::shared[target]
  // when `space` says so. An index is an i32 or an i64. Where the mask is false nothing is touched
  // and a load gives 0; kNoValue is true. A wide access is aligned to its size, 16 bytes at most.
  // On a GPU it may move unsigned words, and its index still counts the buffer's elements.
  kLoad,    // (index, mask): `width` elements; if more than one, only kLane reads the result
  kLane,    // (wide load): its element `immediate`
  kStore,   // (index, mask, `width` values...). Threads that share an address store equal values.
  kAtomic,  // (index, mask, value): relaxed; `op` is kAdd, kMaximum or kMinimum on a 32- or 64-bit
            // type. Gives the old value.

  kVariable,  // (initial value)
  kRead,      // (variable)
  kWrite,     // (variable, value)

  kFor,      // (begin, end, step > 0) opens a region; its value is the counter
  kIf,       // (condition) opens a region
  kLoop,     // opens a region that repeats until a kBreakIf
  kBreakIf,  // (condition), directly inside a kLoop. `immediate` is 0 if that only waits.
  // (condition) opens a region outside all others. Whole warpgroups run it alongside those of the
  // other roles, and then end. They first raise their registers to `immediate`, or lower them to
  // its negation, unless it is 0.
  kRole,
  kEnd,  // closes the innermost region

  kBarrier,      // every thread of the block reaches it
  kWarpBarrier,  // every thread of the warp reaches it; it orders their shared accesses
  kFence,        // orders this thread's global accesses, as seen from other blocks

  // Every thread of the warp reaches a shuffle. Values are of any type but the narrow floats.
  kShuffleXor,   // (value): from the lane `own ^ immediate`
  kShuffleUp,    // (value): from the lane `own - immediate`, or its own if there is none
  kShuffleFrom,  // (value): from the lane `immediate`, which makes it uniform
  kMatchBit,     // (u32): on a GPU, the mask of the lanes whose bit `immediate` is the same as this
                 // one's

  // Pairs: two values of the half type `immediate` in one u32, the first in its low bits.
  kPackHalves,  // (low, high): two f32, rounded
  kFmaPairs,    // (a, b, c): as kFma, on each half
  kPickBytes,   // (a, b): byte i of the u32 is the byte of b:a that digit i of `immediate` names

  // Tensor cores, and the copies that feed them. See ir/matrix.h for the layouts. Each addresses
  // the launch's dynamic shared memory by an i32 that counts chunks of 16 bytes.
  kCopyAsync,       // (index, mask, chunk): starts to copy 16 bytes there, or zeros if masked
  kCommitCopies,    // makes a batch of the copies that the thread has started since the last
  kAwaitCopies,     // until at most `immediate` of the thread's batches are under way
  kLoadMatrices,    // (chunk): four u32, read by kLane. Transposed if `immediate` is 1.
  kMultiply,        // (4 words of a, 2 words of b, 4 variables): a warp adds a 16x8 product
  kMultiplyAsync,   // (chunk of b, chunk or 4 pairs of a, variables...): four warps start a product
  kFenceShared,     // shows the thread's shared writes to a kMultiplyAsync after the next barrier
  kFenceProducts,   // (variables...): precedes a kMultiplyAsync that uses what was written to them
  kCommitProducts,  // as for copies
  kAwaitProducts,   // (variables...): as for copies. Only then may those be read or written.

  // Barriers between roles, each in a chunk. A phase ends when all its arrivals and bytes have
  // come.
  kInitBarrier,   // (chunk): each phase takes `immediate` arrivals
  kArrive,        // (chunk, bytes): the phase also expects so many more bytes
  kAwaitBarrier,  // (chunk, parity): until the latest phase to end has that parity. The first is 0.
  kCopyTile,      // see TileCopy in ir/matrix.h

  // Only legalised kernels have the rest.
  kFirstBlock,     // (part): where that part of the batch starts
  kSelectPart,     // (part): arguments are that part's from here on. None is used before this.
  kCompareSwap,    // (index, mask, expected, desired): atomic, on words. Gives the old value.
  kExtremeNumber,  // (a, b): kMaximum or kMinimum of floats, as `op` says, but a NaN is dropped
};

enum class Space : uint8_t {
  kGlobal,
  kCoherent,  // global memory that another block of this launch writes or reads: never cached
  kShared,
  kStreamed,  // global memory that is read once, and so should be the first to leave the caches
  kOwned,     // global memory that only this core touches, so that a kAtomic need not lock it. It
              // gives nothing.
};

struct Instruction {
  Code code = Code::kConstant;
  DType dtype = DType::kI32;  // of the result, or of the element stored
  Op op = Op::kAdd;
  Space space = Space::kGlobal;
  bool no_wrap = false;  // index arithmetic, which cannot overflow
  bool strays = false;   // a load whose index is often far outside the buffer while it is masked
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
  int warp_size = 0;          // if its exchanges need another than the target has
  int min_blocks_per_sm = 0;  // for __launch_bounds__; 0 leaves it open
  // Above 0, one GPU launch runs up to this many independent parts, and its only parameter is
  //   struct { int32 first_block[batch]; struct { arguments } part[batch]; common arguments }
  // where `batch` is a power of two from 2 up and unused parts start at INT32_MAX. The CPU's code
  // is the same with and without a batch.
  int batch = 0;
  int common_arguments = 0;  // the last so many are the same in every part, and are passed once
  std::vector<Argument> arguments;
  std::vector<SharedArray> shared;
  std::vector<Instruction> body;
  // Readable names for some values, such as "row". They are identifiers, but need not be unique.
  std::vector<std::pair<Value, std::string>> names;

  // The functions that kCustom instructions name by their `immediate`. A kernel with no body is a
  // user's: this is then its whole source, which defines kCustomEntry.
  std::vector<SourceHandle> sources;
  // In a legalised kernel, kBlock counts from the start of the launch if there is a kSelectPart. No
  // access moves several elements that are narrower than a register. An f32 atomic addition in
  // global memory may flush subnormals, if the target's does.
  bool is_legalised = false;

  [[nodiscard]] bool is_source() const { return body.empty() && !sources.empty(); }
  [[nodiscard]] int part_arguments() const {
    return static_cast<int>(arguments.size()) - common_arguments;
  }
  // Of a launch.
  [[nodiscard]] int64_t argument_bytes() const {
    return int64_t{sizeof(Bits)} *
           (batch / 2 + std::max(batch, 1) * part_arguments() + common_arguments);
  }
  [[nodiscard]] bool has(Code code) const {
    return std::ranges::find(body, code, &Instruction::code) != body.end();
  }
  [[nodiscard]] bool uses_tensor_cores() const {
    return has(Code::kMultiply) || has(Code::kMultiplyAsync);
  }
  // Of the buffer or the shared array that an access names.
  [[nodiscard]] DType element_type(const Instruction& access) const {
    return access.space == Space::kShared ? shared[access.target].dtype
                                          : arguments[access.target].dtype;
  }
  [[nodiscard]] int64_t static_shared_bytes() const {
    int64_t bytes = 0;
    for (const SharedArray& array : shared) {
      bytes += round_up(array.elements * byte_size(array.dtype), kMaxAlignment);
    }
    return bytes;
  }
  bool operator==(const Kernel&) const = default;
};

}  // namespace braze::ir
