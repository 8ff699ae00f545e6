// The kernels that are loaded on one device, in front of the disk cache.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "absl/functional/function_ref.h"
#include "runtime/compile/compiler.h"
#include "runtime/compile/disk_cache.h"
#include "runtime/device/launch.h"
#include "support/lru_cache.h"

namespace braze::runtime {

class KernelCache {
 public:
  using Loader = absl::FunctionRef<absl::StatusOr<KernelHandle>(const std::string& binary)>;

  KernelCache(const DiskCache& disk, int64_t capacity) : disk_(disk), slots_(capacity) {}

  // Null unless the kernel is loaded already. Never waits for a compiler.
  KernelHandle find(const support::Digest& key);

  // Threads that want one kernel compile it once, and hold up no other. A failure is not kept.
  absl::StatusOr<KernelHandle> get(const CompileJob& job, Loader load);

  [[nodiscard]] int64_t compiled() const { return compiled_; }
  [[nodiscard]] int64_t disk_hits() const { return disk_hits_; }

 private:
  struct Slot {
    std::mutex filling;
    KernelHandle kernel;  // written under both locks, so either allows reading it
  };

  std::shared_ptr<Slot> slot_for(const support::Digest& key);
  absl::StatusOr<KernelHandle> read_or_compile(const CompileJob& job, Loader load);

  const DiskCache& disk_;
  std::mutex mutex_;
  support::LruCache<std::shared_ptr<Slot>> slots_;
  std::atomic<int64_t> compiled_ = 0;
  std::atomic<int64_t> disk_hits_ = 0;
};

}  // namespace braze::runtime
