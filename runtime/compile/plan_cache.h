// The plans of one device, by the digest of their graph's key.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "absl/types/span.h"
#include "ir/dtype.h"
#include "support/lru_cache.h"

namespace braze::runtime {

class Executable;

class PlanCache {
 public:
  // The capacity is in units of Executable::weight().
  explicit PlanCache(int64_t capacity) : entries_(capacity) {}

  // A plan whose guards hold for these scalars, or null.
  std::shared_ptr<const Executable> find(const support::Digest& key,
                                         absl::Span<const ir::Bits> scalars);
  // Whether there is a plan for any scalars at all.
  bool contains(const support::Digest& key);
  void add(const support::Digest& key, std::shared_ptr<const Executable> executable);

 private:
  using Variants = std::vector<std::shared_ptr<const Executable>>;  // the latest used first

  std::mutex mutex_;
  support::LruCache<Variants> entries_;
};

}  // namespace braze::runtime
