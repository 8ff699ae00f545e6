// Traces the body of a loop or a branch once, and records the node that runs it.
//
//   LoopBody body;                                  // from here on operations belong to the body
//   const Tensor x = body.state(first);
//   body.add_next(x * 2);
//   const Tensors results = std::move(body).repeat(count);
#pragma once

#include <optional>

#include "frontend/trace/recording.h"

namespace braze::frontend {

// All of it throws at the current call, whose name the body takes.
class LoopBody {
 public:
  LoopBody() : scope_(std::in_place, TraceScope::Kind::kLoopBody) {}

  // A part of the state that starts as `first`. Gives what stands for it in each step.
  Tensor state(const Tensor& first);
  Tensors state(const Tensors& first);
  // The value that each part has after the step, in the order in which they were added.
  void add_next(const Tensor& value) { next_.push_back(value); }
  // The same for what the user's function has returned, which has to be like `state`.
  void add_next(const Tensors& values, const Tensors& state);

  // Whether the tensor is known before the loop.
  [[nodiscard]] bool is_outside(const Tensor& tensor) const;
  // The tensor from before the loop of which `value` is a copy with some parts changed, if any.
  [[nodiscard]] std::optional<Tensor> changed_by(const Tensor& value) const;
  // Once it is closed: captures `same` in place of `captured`.
  void recapture(const Tensor& captured, const Tensor& same);
  // For a part of the state whose first value is known only once the body has been traced.
  void start_from(size_t part, Tensor first) { first_[part] = std::move(first); }
  // Ends the tracing. Operations are the caller's again.
  void close();

  // Each closes the body if need be, and gives the last state.
  Tensors repeat(int64_t count) &&;
  Tensors repeat(const Tensor& count) &&;  // an i64[], or a bool[]
  Tensors while_first_is_true() &&;

 private:
  Tensors finish(ir::Op op, const Tensor* count, std::optional<uint64_t> most_steps);

  std::optional<TraceScope> scope_;
  Tensors first_;
  Tensors placeholders_;
  Tensors next_;
  std::vector<TraceScope::Draws> draws_;
  bool has_spare_state_ = false;        // the last part, which the caller has not asked for
  std::optional<Recording> recording_;  // none if all the state is empty
};

// Any values, for a part of the state that is written before it is read.
Tensor undefined(DType dtype, const Shape& shape, Device device);

// Of the sequences of a scan. Throws if they have none.
int64_t common_length(const Tensors& sequences, int axis);

// Throws unless the tensors have the types of `expected`. `what` has returned them, as "the body"
// does, and `expectation` says where those types come from, as "it was given" does.
void check_returned(const Tensors& tensors, const Tensors& expected, const char* what,
                    const char* expectation);

}  // namespace braze::frontend
