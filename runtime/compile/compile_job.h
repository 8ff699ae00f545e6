// A kernel that is ready to be compiled, unless a cache has it.
#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "ir/kernel.h"
#include "ir/target.h"
#include "support/digest.h"

namespace braze::runtime {

struct CompileJob {
  support::Digest key;  // of everything that the binary depends on
  std::function<absl::StatusOr<std::string>()> compile;
  std::string name = "a helper kernel";  // for BRAZE_LOG
};

// `kernel` outlives the job.
absl::StatusOr<CompileJob> compile_job(const ir::Kernel& kernel, const ir::Target& target);

}  // namespace braze::runtime
