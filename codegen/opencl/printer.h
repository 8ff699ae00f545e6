// Prints legalised kernel IR as OpenCL C 1.2, unless it uses subgroups.
#pragma once

#include <algorithm>
#include <string>

#include "ir/kernel.h"

namespace braze::codegen {

// How a device shuffles, if its target says that it does.
struct Subgroups {
  enum class Spelling : uint8_t {
    kStandard,     // cl_khr_subgroup_shuffle, on a device with one width
    kChosenWidth,  // the same, and cl_intel_required_subgroup_size
    kPtx,          // inline assembly
  };
  Spelling spelling = Spelling::kStandard;
  int width = 0;
};

// A driver charges for each parameter, so the parts of a batch share this many buffers for each of
// their addresses. Such an address counts elements, and has its buffer's slot in the top bits.
inline int buffer_slots(const ir::Kernel& kernel) { return std::min(kernel.batch, 16); }
inline constexpr int kSlotShift = 56;

// The source of one kernel called opencl_entry_name(kernel), or a user's own. Its parameters are:
//
// - in a batch, one struct with the starts and the parts' words, as ir::Kernel::batch orders them,
//   and then the slots of each of a part's addresses;
// - the other arguments. A scalar has its own size, and an address is a buffer and a ulong that
//   counts its elements;
// - local memory, if the kernel has dynamic shared memory.
std::string print_opencl(const ir::Kernel& kernel, const Subgroups& subgroups);

std::string opencl_entry_name(const ir::Kernel& kernel);

}  // namespace braze::codegen
