// Reverse mode. A forward pass over the graph notes each step that depends on the inputs, and their
// rules then run from last to first, adding into one sum for each value.
#pragma once

#include <deque>
#include <functional>

#include "frontend/transforms/cotangents.h"
#include "frontend/transforms/staging.h"

namespace braze::frontend {

// It is used within a transform's own trace, and what it watches at first are distinct
// placeholders.
class Tape {
 public:
  explicit Tape(Cotangents& cotangents) : sums(cotangents) {}

  // As interpret(). Only the `seeded` nodes will get a cotangent. The graph outlives the tape.
  enum class Effects : uint8_t { kAll, kNone };
  Tensors forward(const ir::Graph& graph, Tensors values, absl::Span<const ir::NodeId> wanted,
                  absl::Span<const ir::NodeId> seeded, Device device,
                  Effects effects = Effects::kAll);
  void backward();

  // Keeps a call's or a loop's body for as long as the tape.
  ir::Graph& body_of(const Operation& operation);
  // `pull` is given the results' cotangents, unless all are null.
  using Pullback = std::function<void(const Tensors& cotangents)>;
  void note(const Tensors& results, const Marks& differentiated, Pullback pull,
            bool is_shared = false);

  Cotangents& sums;

 private:
  Tensors apply(const Operation& operation, Tensors operands, const Marks& matters);

  struct Entry {
    Site site;
    Tensors results;
    Pullback pull;
    bool is_shared = false;  // with other ranks, so it is pulled also without cotangents
  };
  std::vector<Entry> entries_;
  std::deque<ir::Graph> bodies_;
};

// There is a cotangent for each output, which may be null. Gives a derivative for each of `x`,
// which is null unless it is `wanted` and has an effect.
Derived pull_back(const Recording& f, const Tensors& x, const Tensors& cotangents,
                  const Marks& wanted);

// For a rule that is the derivative of another function. Adds the cotangents of `f` at `x` to the
// sums of `values`, which has an entry for each of `x`.
void add_cotangents_of(absl::FunctionRef<Tensors(const Tensors&)> f, const Tensors& x,
                       const Tensors& cotangents, const Tensors& values, Cotangents& sums);

}  // namespace braze::frontend
