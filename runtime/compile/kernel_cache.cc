#include "runtime/compile/kernel_cache.h"

#include "runtime/debug/log.h"
#include "support/fork_gate.h"
#include "support/readable.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace braze::runtime {

KernelHandle KernelCache::find(const support::Digest& key) {
  const support::Lock lock(mutex_);
  const std::shared_ptr<Slot>* slot = slots_.find(key);
  return slot == nullptr ? nullptr : (*slot)->kernel;
}

absl::StatusOr<KernelHandle> KernelCache::get(const CompileJob& job, Loader load) {
  const std::shared_ptr<Slot> slot = slot_for(job.key);
  const support::Lock filling(slot->filling);
  if (slot->kernel == nullptr) {
    BRAZE_ASSIGN_OR_RETURN(KernelHandle kernel, read_or_compile(job, load));
    const support::Lock lock(mutex_);
    slot->kernel = std::move(kernel);
  }
  return slot->kernel;
}

std::shared_ptr<KernelCache::Slot> KernelCache::slot_for(const support::Digest& key) {
  std::vector<std::shared_ptr<Slot>> displaced;  // unloading may wait, so it follows the unlock
  const support::Lock lock(mutex_);
  if (const std::shared_ptr<Slot>* slot = slots_.find(key)) return *slot;
  auto slot = std::make_shared<Slot>();
  displaced = slots_.put(key, slot, 1);
  return slot;
}

absl::StatusOr<KernelHandle> KernelCache::read_or_compile(const CompileJob& job, Loader load) {
  const support::Stopwatch stopwatch;
  const auto taken = [&] { return support::readable_seconds(stopwatch.seconds()); };
  if (const std::optional<std::string> binary = disk_.read(job.key)) {
    absl::StatusOr<KernelHandle> kernel = load(*binary);
    if (absl::IsResourceExhausted(kernel.status())) return kernel;
    if (kernel.ok()) {
      if (job.is_counted) ++disk_hits_;
      if (is_logging()) log_line("  read " + job.name + " from the disk cache in " + taken());
      return kernel;
    }
    if (is_logging()) log_line("  the disk cache's copy of " + job.name + " does not load");
  }
  BRAZE_ASSIGN_OR_RETURN(const std::string binary, job.compile());
  if (is_logging()) log_line("  compiled " + job.name + " in " + taken());
  if (job.is_counted) ++compiled_;
  disk_.write(job.key, binary);
  return load(binary);
}

}  // namespace braze::runtime
