// The cotangents of a backward pass, while their terms are being added up.
//
// A term for part of a value can be dense, which fuses but visits every element, or can be added in
// place, which costs what it touches. A few are dense, and the many of a loop are added in place.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "frontend/trace/interpreter.h"
#include "frontend/trace/node.h"

namespace braze::frontend {

// A reshape shares its operand's sum, so that a term can be added in place through one. A sum of
// half floats becomes f32 with its third term, or with one in f32. Two are rounded only once
// anyway.
class Cotangents {
 public:
  void watch(const Tensor& value);
  // For a value that every step of a loop adds to, with the sum so far.
  void watch_in_place(const Tensor& value, const Tensor& sum);
  [[nodiscard]] bool wants(const Tensor& value) const { return sums_.contains(&node_of(value)); }
  [[nodiscard]] std::vector<bool> wants_each(const Tensors& values) const;

  // `term` has the value's shape. Nothing happens if it is null, or if the value is not wanted.
  void add(const Tensor& value, const Tensor& term);
  // The term of a kSlice with these attributes, of a value that is wanted.
  void add_window(const Tensor& value, const Tensor& term, const ir::Dims& window);
  // Whether a term for a few elements of a wanted value should be dense. It counts the term.
  bool choose_dense(const Tensor& value);

  // Removes the sum, which may be null.
  Tensor take(const Tensor& value);
  // The same in the value's own dtype.
  Tensor finish(const Tensor& value);

 private:
  struct Window {
    Shape whole;
    ir::Node slice;
    Tensor term;

    [[nodiscard]] Tensor padded() const;  // with zeros, to the whole; the window skips nothing
  };
  struct Sum {
    Tensor value;
    Tensor terms;
    std::vector<Window> waiting;  // for the others, with which they may cover the whole
    int dense_terms_left = 2;
    int additions = 0;

    void add(const Tensor& term);
    void add_in_place(const Window& window);
    void join_equal_windows();
    void count_addition();
  };

  Sum& sum_for(const Tensor& value);
  static Tensor concatenated(std::vector<Window>& windows);

  absl::flat_hash_map<const Node*, Sum> sums_;
};

}  // namespace braze::frontend
