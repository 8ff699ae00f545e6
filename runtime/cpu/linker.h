// Links the objects of codegen::compile_for_cpu into this process. This is the only user of ORC.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "codegen/cpu/compile.h"
#include "runtime/compile/kernel_cache.h"

namespace braze::runtime {

struct CpuKernel : LoadedKernel {
  codegen::CpuEntry entry = nullptr;
};

// Gives a CpuKernel. Thread-safe.
absl::StatusOr<KernelHandle> link_object(const std::string& object);

}  // namespace braze::runtime
