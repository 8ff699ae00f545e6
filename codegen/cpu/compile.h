// Compiles kernel IR for a CPU. The threads of a block become the lanes of explicit vectors.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ir/kernel.h"

namespace braze::codegen {

// Runs the blocks [first_block, end_block). `arguments` has one word for each Kernel::arguments.
using CpuEntry = void (*)(const uint64_t* arguments, int64_t first_block, int64_t end_block);

// The only symbol that an object exports. It is the same in every object.
inline constexpr std::string_view kCpuEntryName = "braze_kernel";

// The most that the code may use of the host's instructions. Tests lower it.
enum class CpuLevel : uint8_t { kSse2, kAvx2, kAvx512 };

// A relocatable, position-independent ELF object for this machine. Thread-safe.
absl::StatusOr<std::string> compile_for_cpu(const ir::Kernel& kernel,
                                            CpuLevel limit = CpuLevel::kAvx512);

// The optimised LLVM IR that compile_for_cpu() turns into machine code.
absl::StatusOr<std::string> print_llvm(const ir::Kernel& kernel,
                                       CpuLevel limit = CpuLevel::kAvx512);

// Names everything besides the kernel that an object depends on: the emitter's revision, LLVM's
// version, and the processor with its features.
const std::string& cpu_compiler_identity();

// Every function that an object may call. The linker needs no other symbol.
struct CpuImport {
  std::string_view name;
  void (*address)();
};
absl::Span<const CpuImport> cpu_imports();

// Registers the host with LLVM, once. The functions above call it themselves.
void initialize_llvm_for_cpu();

}  // namespace braze::codegen
