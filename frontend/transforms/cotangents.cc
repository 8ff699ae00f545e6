#include "frontend/transforms/cotangents.h"

#include <algorithm>

#include "braze/manipulation.h"
#include "braze/operators.h"
#include "frontend/trace/operands.h"
#include "ir/attributes.h"

namespace braze::frontend {
namespace {

using ir::Op;

// Such as the gates of an LSTM, or the components of a short vector.
constexpr int64_t kMostPieces = 16;

int64_t start_of(const ir::Node& slice, int axis) {
  const int64_t position = ir::window_axis(slice, axis).slot;
  return position == ir::kNoSlot ? 0 : position;
}

bool skips_nothing(const ir::Node& slice, int rank) {
  for (int axis = 0; axis < rank; ++axis) {
    if (ir::window_axis(slice, axis).step != 1) return false;
  }
  return true;
}

}  // namespace

void Cotangents::watch(const Tensor& value) {
  if (is_inexact(value.dtype()) && value.size() > 0) sums_.try_emplace(&node_of(value), Sum{value});
}

void Cotangents::watch_in_place(const Tensor& value, const Tensor& sum) {
  sums_[&node_of(value)] = {.value = value, .terms = sum, .dense_terms_left = 0};
}

std::vector<bool> Cotangents::wants_each(const Tensors& values) const {
  std::vector<bool> marks;
  for (const Tensor& value : values) marks.push_back(wants(value));
  return marks;
}

Cotangents::Sum& Cotangents::sum_for(const Tensor& value) {
  const Node* node = &node_of(value);
  while (node->op == Op::kReshape) node = node->operands[0];
  return sums_.at(node);
}

void Cotangents::add(const Tensor& value, const Tensor& term) {
  if (!is_null(term) && wants(value)) sum_for(value).add(term);
}

void Cotangents::add_window(const Tensor& value, const Tensor& term, const ir::Dims& window) {
  Sum& sum = sum_for(value);
  const Window added{value.shape(), {.op = Op::kSlice, .attributes = window}, term};
  const bool is_block = skips_nothing(added.slice, value.ndim());
  if (term.size() == value.size()) {  // it only reverses some axes
    sum.add(trace(Op::kSlice, term.dtype(), term.shape(), {term}, window));
  } else if (is_block && 2 * term.size() > value.size()) {
    // The windows of a stencil overlap, and their padded terms fuse into another stencil.
    sum.add(added.padded());
  } else if (is_block && kMostPieces * term.size() >= value.size()) {
    sum.waiting.push_back(added);
  } else {
    sum.add_in_place(added);
  }
}

Tensor Cotangents::Window::padded() const {
  ir::Dims before;
  for (int axis = 0; axis < term.ndim(); ++axis) before.push_back(start_of(slice, axis));
  const Tensor zero = constant(0, term.dtype(), {}, term.device());
  return trace(Op::kPad, term.dtype(), whole, {term, zero}, before);
}

bool Cotangents::choose_dense(const Tensor& value) { return sum_for(value).dense_terms_left-- > 0; }

void Cotangents::Sum::count_addition() {
  if (++additions > 1) terms = cast(terms, arithmetic_dtype(terms.dtype()));
}

void Cotangents::Sum::add(const Tensor& term) {
  if (is_null(terms)) {
    terms = term;
    return;
  }
  count_addition();
  terms = reshaped(terms, term.shape()) + term;
}

void Cotangents::Sum::add_in_place(const Window& window) {
  const ir::Dims& attributes = window.slice.attributes;
  Tensor part = window.term;
  if (is_null(terms)) {
    terms = constant(0, part.dtype(), window.whole, part.device());
  } else {
    count_addition();
    terms = reshaped(terms, window.whole);
    part = trace(Op::kSlice, terms.dtype(), part.shape(), {terms}, attributes) + part;
  }
  terms = trace(Op::kUpdate, terms.dtype(), window.whole, {terms, part}, attributes);
}

void Cotangents::Sum::join_equal_windows() {
  std::vector<Window> distinct;
  for (Window& window : waiting) {
    const auto equal = std::ranges::find_if(distinct, [&](const Window& other) {
      return other.whole == window.whole && other.term.shape() == window.term.shape() &&
             other.slice.attributes == window.slice.attributes;
    });
    if (equal == distinct.end()) {
      distinct.push_back(std::move(window));
    } else {
      equal->term = cast(equal->term, arithmetic_dtype(equal->term.dtype())) + window.term;
    }
  }
  waiting = std::move(distinct);
}

// Null unless the windows split one axis of the whole between them.
Tensor Cotangents::concatenated(std::vector<Window>& windows) {
  const Shape whole = windows[0].whole;
  const Shape& first = windows[0].term.shape();
  const auto axis = static_cast<int>(std::ranges::mismatch(whole, first).in1 - whole.begin());
  if (std::ranges::any_of(windows, [&](const Window& w) { return w.whole != whole; })) return {};
  std::ranges::stable_sort(windows, {}, [&](const Window& w) { return start_of(w.slice, axis); });
  Tensors pieces;
  int64_t end = 0;
  int64_t size = 0;
  for (const Window& window : windows) {
    if (start_of(window.slice, axis) != end) return {};
    end += window.term.shape()[axis];
    size += window.term.size();
    pieces.push_back(window.term);
  }
  return size == ir::product(extents(whole)) ? concat(pieces, axis) : Tensor();
}

Tensor Cotangents::take(const Tensor& value) {
  if (!wants(value)) return {};
  Sum& sum = sum_for(value);
  sum.join_equal_windows();
  if (const Tensor all = sum.waiting.empty() ? Tensor() : concatenated(sum.waiting);
      !is_null(all)) {
    sum.add(all);
  } else {
    for (const Window& window : sum.waiting) {
      // In place, a part of each short row would touch all the memory anyway.
      const bool cuts_short_rows =
          window.term.shape()[-1] < window.whole[-1] && window.whole[-1] <= kMostPieces;
      if (cuts_short_rows) {
        sum.add(window.padded());
      } else {
        sum.add_in_place(window);
      }
    }
  }
  sum.waiting.clear();
  return is_null(sum.terms) ? Tensor() : reshaped(std::move(sum.terms), value.shape());
}

Tensor Cotangents::finish(const Tensor& value) {
  Tensor sum = take(value);
  return is_null(sum) ? sum : cast(std::move(sum), value.dtype());
}

}  // namespace braze::frontend
