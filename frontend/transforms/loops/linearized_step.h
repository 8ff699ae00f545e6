// One step of a loop and its vjp, traced together and then split into a forward and a backward
// half. What the first has to save for the second are the residuals:
//
//   h = tanh(matmul(h, w) + x[i])
//
// saves h and the product. The backward half finds i by counting down, reads x[i] and takes the
// tanh again, and adds into sums for w and x.
#pragma once

#include <optional>

#include "frontend/transforms/reverse.h"

namespace braze::frontend {

// The bits of every element, if `x` is a scalar or a constant.
std::optional<ir::Bits> splat_bits(const Tensor& x);

class LinearizedStep {
 public:
  // If the loop `always_runs`, work that is the same in every step is done before it, on `tape`.
  LinearizedStep(Tape& tape, const Operation& loop, const Tensors& operands, const Marks& wanted,
                 bool always_runs);

  // Lists with an entry for each part of the state may leave some null.

  // The next state, of the parts that are given, followed by the residuals if they are asked for.
  [[nodiscard]] Tensors forward(const Tensors& state, bool saves_residuals) const;
  // `adjoints` has the state's cotangents after the step, followed by a sum for each invariant.
  // Gives them as they are before the step, with null for the streams.
  [[nodiscard]] Tensors backward(const Tensors& counters, const Tensors& residuals,
                                 const Tensors& adjoints) const;

  [[nodiscard]] size_t parts() const { return increments_.size(); }
  [[nodiscard]] bool has_effects() const { return !forward_effects_.empty(); }
  [[nodiscard]] const Marks& differentiated() const { return differentiated_; }
  // Each step writes another slice of a stream, and none reads it. So its cotangent is only read.
  [[nodiscard]] bool is_stream(size_t part) const { return is_stream_[part]; }
  // If each step adds the same number to the part, which makes it a counter.
  [[nodiscard]] std::optional<ir::Bits> increment(size_t part) const { return increments_[part]; }
  // The differentiated values that every step reads.
  [[nodiscard]] const Tensors& invariants() const { return invariants_; }
  [[nodiscard]] Tensors zeros_like_residuals() const;
  // The counters, and the other parts from which the residuals of later steps can be computed.
  [[nodiscard]] Marks needed_parts() const;

 private:
  void find_streams_and_counters(const ir::Graph& body, const Tensors& operands, bool is_branch);
  [[nodiscard]] std::vector<ir::NodeId> find_invariants(const ir::Graph& body, bool hoists) const;
  void trace_both(const ir::Graph& body, const Tensors& operands,
                  const std::vector<ir::NodeId>& invariants);
  [[nodiscard]] std::vector<ir::NodeId> choose_residuals(bool saves_loops) const;
  [[nodiscard]] Tensors bind(const Tensors& state, const Tensors& adjoints) const;

  Device device_;
  Marks differentiated_;  // by parameter
  Marks is_stream_;
  std::vector<std::optional<ir::Bits>> increments_;
  Tensors invariants_;
  // From (state, adjoints, captures, invariants) to (next state, earlier adjoints).
  Recording both_;
  Tensors unchanging_;  // its parameters after the adjoints
  std::vector<ir::NodeId> residuals_;
  std::vector<ir::NodeId> forward_effects_;
  std::vector<ir::NodeId> backward_effects_;
};

}  // namespace braze::frontend
