// From the trace to a request of the runtime. One walk writes the graph's key (ir/graph_key.h) and
// gathers the stored inputs and the scalars. The graph itself is made only if no plan has that key.
//
// It also decides what else is stored (reuse.h). An input that nothing needs afterwards is donated.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "frontend/trace/reuse.h"
#include "frontend/trace/walk.h"
#include "ir/graph_key.h"
#include "runtime/execute/request.h"

namespace braze::frontend {

// Depends on no node that it does not hold, so it stays valid once the lock is released. Reusing
// one allocates nothing.
class LinearTrace final : public runtime::Computation {
 public:
  enum class Outputs : uint8_t {
    kAsGiven,  // one for each tensor, and no parameter is donated
    kPending,  // each of the tensors that is not yet stored, once
    // Those, and the held values that later evaluations are likely to need.
    kPendingAndReused,
  };

  // Changes no value. The tensors are on one device.
  void linearize(absl::Span<const Tensor> tensors, Outputs choice, TraceLock& lock);
  // Drops the handles, which must happen outside the lock.
  void clear();
  [[nodiscard]] size_t key_capacity() const { return key_.capacity(); }

  [[nodiscard]] runtime::Request request() const { return {*this, arguments_, scalars_}; }
  [[nodiscard]] support::Digest key() const override { return digest_; }
  // Its first nodes are the walk's visits.
  [[nodiscard]] const ir::Graph& graph() const override;
  [[nodiscard]] ir::SourceLine line(ir::NodeId origin) const override {
    return line_of(sites_[origin]);
  }

  Walk walk;
  Tensors parameters;  // by number: stored tensors and placeholders
  Tensors outputs;
  // The last outputs were not asked for: first those that `reuse` has chosen, and then the other
  // results of operations that have several.
  size_t reused = 0;
  size_t shared = 0;
  ReusedValues reuse;

  std::vector<Node*> claims;  // the donated parameters, and the operations with several results
  // Parameters that the program has dropped, but that other pending work keeps alive...
  std::vector<Node*> outliving;
  std::vector<const Node*> copied;  // ...and the large ones among them that are changed in part

 private:
  void add_output(Walk::Visit& visit);
  void find_survivors();
  void find_copied_parameters();
  void encode_parameter(Node& node, bool donated);
  void encode_operation(const Node& node);

  ir::GraphKey key_;
  support::Digest digest_;
  std::vector<runtime::Argument> arguments_;
  std::vector<ir::Bits> scalars_;
  std::vector<Site> sites_;
  std::vector<uint8_t> survives_;  // by node: something still refers to it after the evaluation
  mutable std::optional<ir::Graph> graph_;
};

// For a caller that will not run the result at once. Throws at the current call if a tensor is
// empty or their devices differ.
LinearTrace linearize(absl::Span<const Tensor> tensors, LinearTrace::Outputs choice);

}  // namespace braze::frontend
