// From the trace to what the runtime takes: a key that spells out the graph, and the inputs.
#pragma once

#include <cstdint>
#include <vector>

#include "frontend/trace/walk.h"
#include "ir/graph.h"

namespace braze::frontend {

using runtime::names_slot;

// Depends on no node that it does not hold, so it stays valid once the lock is released. Reusing
// one allocates nothing.
class LinearTrace {
 public:
  enum class Outputs : uint8_t {
    kAsGiven,  // one for each tensor, and no parameter is donated
    kPending,  // each of the tensors that is not yet stored, once
    // Those, and each held value that an earlier evaluation has computed in vain.
    kPendingAndReused,
  };

  // Changes no node. The tensors are on one device.
  void flatten(absl::Span<const Tensor> tensors, Outputs choice, TraceLock& lock);
  // Drops the handles, which must happen outside the lock.
  void clear();

  // Parameter numbers, scalar slots and node ids are positions in the vectors below.
  [[nodiscard]] ir::Graph graph() const;
  // A check that the node `origin` has made.
  [[nodiscard]] Check check(ir::NodeId origin, std::shared_ptr<const runtime::Fault> fault) const;

  Walk walk;
  std::vector<uint64_t> key;
  std::vector<ir::Bits> scalars;
  std::vector<Site> sites;
  Tensors parameters;  // stored tensors and placeholders
  std::vector<Node*> donated;
  Tensors outputs;
  size_t reused = 0;  // how many of the outputs, at their end, were not asked for
  // For each output, the checks of the parameters that it depends on. Empty if there are none.
  std::vector<Checks> inherited;

 private:
  void add_output(Walk::Visit& visit);
  void add_reused_outputs();
  void find_survivors();
  void encode(const Walk::Visit& visit, bool may_donate);
  void encode_attributes(const Node& node);
  uint64_t add_scalar(int64_t value);
  void inherit_checks();

  std::vector<ir::Op> ops_;
  std::vector<uint8_t> survives_;  // by node: something still refers to it after the evaluation
};

// Flattens for a caller that will not run the result at once. Throws at the current call if a
// tensor is empty or their devices differ.
LinearTrace flatten(absl::Span<const Tensor> tensors, LinearTrace::Outputs choice);

}  // namespace braze::frontend
