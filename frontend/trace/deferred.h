// Tensors whose shape only an evaluation can tell, and that may never need one: x[mask] does not,
// if it is only summed. Such a tensor starts as a node with a recipe and no shape. The few
// operations that can do without the shape ask for the recipe. All others call node_of(), which
// settles the node: it makes the value, and turns the node into a reshape of that.
//
// A recipe keeps its inputs alive, and no survey (auto_eval.h) can see it. So the values of those
// that the program keeps for long are made unasked, and then are pending work like any other.
#pragma once

#include <memory>

#include "frontend/trace/node.h"

namespace braze::frontend {

// Keeps a value as an operation keeps its operand. A handle would say that the program holds it.
class Use {
 public:
  explicit Use(Tensor tensor);
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;
  ~Use() { release(node_, Node::kUse); }

  [[nodiscard]] const Node& node() const { return node_; }
  [[nodiscard]] Tensor tensor() const { return handle_on(node_); }

 private:
  Node& node_;
};

// Any thread may use one.
class Recipe {
 public:
  virtual ~Recipe() = default;
  [[nodiscard]] virtual Tensor decides_shape() const = 0;  // what make() evaluates
  [[nodiscard]] virtual Tensor make() const = 0;
};
using RecipeHandle = std::shared_ptr<const Recipe>;

Tensor defer(RecipeHandle recipe, DType dtype, Device device);

inline bool is_deferred(const Tensor& tensor) {
  const Node* node = Access::pointer(tensor);
  return node != nullptr && node->is_deferred.load(std::memory_order_acquire);
}
RecipeHandle recipe_of(const Tensor& tensor);  // null once the value is made

// Comes before a recipe that takes new inputs, rather than continuing another. It makes the values
// that this thread deferred several generations ago.
void start_generation();
// Makes the values of all of them, when memory has run out.
void make_deferred_values();

}  // namespace braze::frontend
