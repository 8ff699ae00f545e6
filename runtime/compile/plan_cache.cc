#include "runtime/compile/plan_cache.h"

#include <algorithm>

#include "runtime/execute/executable.h"
#include "support/fork_gate.h"

namespace braze::runtime {
namespace {

// Plans of one graph that differ in what their rewrites saw of the scalars.
constexpr size_t kMaxVariants = 16;

}  // namespace

std::shared_ptr<const Executable> PlanCache::find(const support::Digest& key,
                                                  absl::Span<const ir::Bits> scalars) {
  const support::Lock lock(mutex_);
  Variants* variants = entries_.find(key);
  if (variants == nullptr) return nullptr;
  const auto found = std::ranges::find_if(
      *variants, [scalars](const auto& variant) { return variant->serves(scalars); });
  if (found == variants->end()) return nullptr;
  std::rotate(variants->begin(), found, found + 1);
  return variants->front();
}

bool PlanCache::contains(const support::Digest& key) {
  const support::Lock lock(mutex_);
  return entries_.find(key) != nullptr;
}

void PlanCache::add(const support::Digest& key, std::shared_ptr<const Executable> executable) {
  std::vector<Variants> displaced;  // unloading their kernels may wait, so it follows the unlock
  const support::Lock lock(mutex_);
  Variants variants = {std::move(executable)};
  if (const Variants* older = entries_.find(key)) {
    std::copy_n(older->begin(), std::min(older->size(), kMaxVariants - 1),
                std::back_inserter(variants));
  }
  int64_t weight = 0;
  for (const auto& variant : variants) weight += variant->weight();
  displaced = entries_.put(key, std::move(variants), weight);
}

}  // namespace braze::runtime
