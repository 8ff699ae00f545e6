#include "runtime/compile/compiler.h"

#include <mutex>

#include "ir/custom.h"
#include "runtime/compile/disk_cache.h"
#include "runtime/device/registry.h"
#include "support/fork_gate.h"
#include "support/lru_cache.h"
#include "support/status.h"

namespace braze::runtime {

const Compiler& compiler_for(const ir::Target& target) {
  return backend_of(target.backend).compiler();
}

absl::StatusOr<std::string> kernel_binary(const ir::Kernel& kernel, const ir::Target& target,
                                          CompileOptions wanted) {
  const Compiler& compiler = compiler_for(target);
  BRAZE_ASSIGN_OR_RETURN(const CompileOptions options, compiler.options(wanted));
  BRAZE_ASSIGN_OR_RETURN(const CompileJob job, compiler.job(kernel, target, options));
  if (std::optional<std::string> binary = DiskCache::of_process().read(job.key)) return *binary;
  BRAZE_ASSIGN_OR_RETURN(std::string binary, job.compile());
  DiskCache::of_process().write(job.key, binary);
  return binary;
}

absl::Status check_compiles(ir::Op op, const ir::SourceHandle& source, const ir::Target& target) {
  constexpr int64_t kRemembered = 4096;
  static constinit std::mutex mutex;
  static auto* const compiled = new support::LruCache<bool>(kRemembered);
  const support::Digest key = support::Digest::of_words(
      {source->digest.high, source->digest.low, static_cast<uint64_t>(target.architecture)});
  if (const support::Lock lock(mutex); compiled->find(key) != nullptr) return absl::OkStatus();
  const ir::Kernel whole{
      .sources = {op == ir::Op::kCustom && target.source_language == ir::SourceLanguage::kCuda
                      ? ir::make_source(source->name, ir::custom_declaration(*source, "custom"))
                      : source}};
  BRAZE_RETURN_IF_ERROR(kernel_binary(whole, target).status());
  const support::Lock lock(mutex);
  compiled->put(key, true, 1);
  return absl::OkStatus();
}

}  // namespace braze::runtime
