// From the trace to a request of the runtime. One walk writes the graph's key (ir/graph_key.h) and
// gathers the stored inputs and the scalars. The graph itself is made only if no plan has that key.
//
// The walk also decides what is stored. In a loop such as
//
//   for (...) { x = step(x); print(sum(x)); }
//
// only the sum is asked for. The second evaluation finds that it has to compute the first x again,
// and so stores the x that the program holds. An input that nothing needs afterwards is donated.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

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
    // Those, and each held value that would otherwise be recomputed again and again.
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
  size_t reused = 0;  // how many of the outputs, at their end, were not asked for
  // Operations with several results, of which some are needed later. All of their results are
  // stored, so that they come from one run. They are the graph's last outputs.
  Tensors shared_operations;
  std::vector<Node*> claims;  // the donated parameters and the shared operations

 private:
  void add_output(Walk::Visit& visit);
  void add_reused_outputs();
  void find_survivors(bool stores);
  void encode_parameter(Node& node, bool donated);
  void encode_operation(const Node& node);
  void encode_outputs();

  ir::GraphKey key_;
  support::Digest digest_;
  std::vector<runtime::Argument> arguments_;
  std::vector<ir::Bits> scalars_;
  std::vector<Site> sites_;
  std::vector<uint8_t> survives_;  // by node: something still refers to it after the evaluation
  mutable std::optional<ir::Graph> graph_;
};

// Whether an earlier evaluation has computed the value without storing it.
inline bool is_recomputed(const Walk::Visit& visit) {
  return visit.node->reached && !ir::is_read_in_place(visit.node->op);
}

// For a caller that will not run the result at once. Throws at the current call if a tensor is
// empty or their devices differ.
LinearTrace linearize(absl::Span<const Tensor> tensors, LinearTrace::Outputs choice);

}  // namespace braze::frontend
