// CUDA graphs of the sequences of launches that keep coming back. A loop gets the same few blocks
// from the allocator again and again, so its launches repeat exactly.
#pragma once

#include <memory>

#include "runtime/cuda/kernel.h"
#include "support/lru_cache.h"

namespace braze::runtime::cuda {

// For the thread that has the device's queue, with the context current.
class LaunchGraphs {
 public:
  // Counts one more sighting. Null until the sequence has been seen often enough to pay for a
  // graph, and for ever if none could be built.
  CUgraphExec find(const support::Digest& identity, Record when,
                   absl::FunctionRef<absl::StatusOr<CUgraphExec>()> build);
  void clear() { sequences_ = support::LruCache<Sequence>(kCapacity); }

 private:
  static constexpr int kCapacity = 256;

  struct Destroy {
    void operator()(CUgraphExec graph) const;
  };
  struct Sequence {
    int sightings = 1;
    std::unique_ptr<CUgraphExec_st, Destroy> graph;
  };

  support::LruCache<Sequence> sequences_{kCapacity};
};

}  // namespace braze::runtime::cuda
