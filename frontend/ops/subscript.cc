// x[...], x.set(...) and x.at(...).
#include <algorithm>

#include "braze/elementwise.h"
#include "braze/operators.h"
#include "frontend/ops/advanced_indexing.h"
#include "frontend/ops/selection.h"
#include "frontend/ops/subscript.h"
#include "frontend/trace/operands.h"
#include "ir/graph.h"
#include "support/unreachable.h"

namespace braze {

using namespace frontend;
using ir::Op;

namespace {

using Kind = Access::IndexKind;

// A window's alignment is part of the plan, so it is stated only where wide accesses pay. An index
// that moves then makes at most five plans, and usually one.
constexpr int64_t kMinAlignedLength = 64;

bool is_mask(const Tensor& index) { return index.dtype() == DType::boolean; }

int axes_taken(const Index& index) {
  switch (Access::kind(index)) {
    case Kind::position:
    case Kind::range:
      return 1;
    case Kind::tensor:
      return is_mask(Access::tensor(index)) ? Access::tensor(index).ndim() : 1;
    case Kind::new_axis:
    case Kind::other_axes:
      return 0;
  }
  support::unreachable();
}

// The entries between the brackets, as three steps: a window of x; a reshape, which drops the axes
// of integers, adds new ones and merges those of each mask; and a picking by the index tensors.
class Subscript {
 public:
  Subscript(const Tensor& x, absl::Span<const Index> entries) : x_(x) {
    int untaken = x.ndim();
    int ellipses = 0;
    for (const Index& entry : entries) {
      untaken -= axes_taken(entry);
      if (Access::kind(entry) == Kind::other_axes) ++ellipses;
    }
    if (untaken < 0) fail("too many indices for ", describe(x), ": ", x.ndim() - untaken);
    if (ellipses > 1) fail("there can be only one ellipsis");

    // Beside index tensors, integers count as such too. If they do not all stand together, the
    // points' axes come first.
    int runs = 0;
    bool in_run = false;
    for (const Index& entry : entries) {
      const bool picks =
          Access::kind(entry) == Kind::position || Access::kind(entry) == Kind::tensor;
      if (picks && !in_run) points_position_ = ++runs == 1 ? static_cast<int>(view_.size()) : 0;
      in_run = picks;
      add(entry, untaken);
    }
    while (axis() < x.ndim()) add_range(Slice());
  }

  [[nodiscard]] Tensor read() const {
    if (indices_.empty()) return view();
    return selects() ? select_along(view(), mask_axis(), *indices_.back()) : picking().read();
  }

  [[nodiscard]] Tensor write(Operand&& value) const {
    Tensor part = reshaped(new_view(std::move(value)), make_shape(window_));
    if (is_whole_) return part;
    if (part.size() == 0) return x_;
    return trace(Op::kUpdate, x_.dtype(), x_.shape(), {x_, std::move(part)}, attributes_);
  }

 private:
  [[nodiscard]] int axis() const { return static_cast<int>(window_.size()); }

  void add(const Index& entry, int untaken) {
    switch (Access::kind(entry)) {
      case Kind::position:
        return add_position(*Access::slice(entry).start);
      case Kind::range:
        return add_range(Access::slice(entry));
      case Kind::new_axis:
        return view_.push_back(1);
      case Kind::other_axes:
        for (int i = 0; i < untaken; ++i) add_range(Slice());
        return;
      case Kind::tensor:
        return add_tensor(Access::tensor(entry));
    }
  }

  void add_window(int64_t lowest, int64_t length, int64_t step) {
    const bool covers_axis = length == x_.shape()[axis()];
    const bool states_alignment = axis() == x_.ndim() - 1 && length >= kMinAlignedLength;
    const int64_t capped = lowest | ir::kMaxAlignment;
    attributes_.push_back(covers_axis ? ir::kNoSlot : lowest);
    attributes_.push_back(states_alignment ? capped & -capped : 1);
    attributes_.push_back(length > 1 ? step : 1);
    is_whole_ &= covers_axis && attributes_.back() == 1;
    window_.push_back(length);
  }

  void add_position(int64_t position) {
    const int64_t extent = x_.shape()[axis()];
    if (position < -extent || position >= extent) {
      fail("index ", position, " is out of range for axis ", axis(), " of ", describe(x_));
    }
    add_window(position < 0 ? position + extent : position, 1, 1);
  }

  void add_range(const Slice& range) {
    if (range.step == 0) fail("a slice's step cannot be 0");
    const int64_t extent = x_.shape()[axis()];
    const int64_t step = std::clamp(range.step, -ir::kMaxElements, ir::kMaxElements);
    const bool forward = step > 0;
    const int64_t low = forward ? 0 : -1;
    const int64_t high = low + extent;
    const auto bound = [&](std::optional<int64_t> given, int64_t otherwise) {
      return given ? std::clamp(*given < 0 ? *given + extent : *given, low, high) : otherwise;
    };
    const int64_t start = bound(range.start, forward ? low : high);
    const int64_t stop = bound(range.stop, forward ? high : low);
    const int64_t distance = std::max<int64_t>(forward ? stop - start : start - stop, 0);
    const int64_t length = ir::ceil_div(distance, std::abs(step));
    add_window(forward ? start : start + (length - 1) * step, length, step);
    view_.push_back(length);
  }

  void add_tensor(const Tensor& index) {
    check_same_device(x_, index);
    indices_.resize(view_.size());
    if (!is_mask(index)) {
      indices_.emplace_back(index);
      return add_range(Slice());
    }
    if (extents(x_.shape()).subspan(axis(), index.ndim()) != extents(index.shape())) {
      fail("the mask ", describe(index), " does not match ", describe(x_), " from axis ", axis());
    }
    for (const int64_t extent : index.shape()) add_window(0, extent, 1);
    indices_.emplace_back(index);
    view_.push_back(index.size());
  }

  [[nodiscard]] Tensor view() const {
    Tensor window = x_;
    if (!is_whole_) {
      window = record(Op::kSlice, x_.dtype(), make_shape(window_), x_.device(), {&window, 1},
                      attributes_);
    }
    return reshaped(std::move(window), make_shape(view_));
  }

  [[nodiscard]] AdvancedIndex picking() const {
    OptionalTensors indices = indices_;
    indices.resize(view_.size());
    for (std::optional<Tensor>& index : indices) {
      if (index && is_mask(*index)) index = true_positions(*index);
    }
    return {view(), indices, points_position_};
  }

  [[nodiscard]] bool has_only_a_mask() const {
    return is_mask(*indices_.back()) &&
           std::ranges::count_if(indices_, &std::optional<Tensor>::has_value) == 1;
  }
  [[nodiscard]] int mask_axis() const { return static_cast<int>(indices_.size()) - 1; }
  // Whether the picking only leaves some elements out along the mask's axis.
  [[nodiscard]] bool selects() const {
    return has_only_a_mask() && points_position_ == mask_axis();
  }

  // What to write wherever the only mask is true, if how often that is need not be known: `value`
  // is the same in each place, or is a selection by the same mask.
  [[nodiscard]] std::optional<Tensor> fill_under_mask(Operand& value) const {
    if (!has_only_a_mask()) return std::nullopt;
    const int from_end = static_cast<int>(view_.size()) - mask_axis();
    ir::Dims shape = view_;
    if (const std::optional<Selected> from = selected(Access::tensor(value));
        from && selects() && Access::pointer(from->mask) == Access::pointer(*indices_.back()) &&
        from->dense.ndim() - from->axis == from_end &&
        broadcast_shapes(from->dense.shape(), make_shape(shape)) == make_shape(shape)) {
      return assignable(from->dense, x_, make_shape(shape));
    }
    if (!is_scalar(value) && Access::tensor(value).size() != 1) {
      const Shape& given = Access::tensor(value).shape();
      if (!selects() || (std::ssize(given) >= from_end && given[-from_end] != 1))
        return std::nullopt;
    }
    shape[mask_axis()] = 1;
    return assignable(std::move(value), x_, make_shape(shape));
  }

  [[nodiscard]] Tensor new_view(Operand&& value) const {
    if (indices_.empty()) {
      const Shape shape = make_shape(view_);
      return broadcast(assignable(std::move(value), x_, shape), shape);
    }
    if (const std::optional<Tensor> fill = fill_under_mask(value)) {
      return where(mask_along(*indices_.back(), mask_axis(), static_cast<int>(view_.size())), *fill,
                   view());
    }
    const AdvancedIndex places = picking();
    return places.write(assignable(std::move(value), x_, places.shape()));
  }

  const Tensor& x_;
  ir::Dims window_;
  absl::InlinedVector<int64_t, 12> attributes_;
  bool is_whole_ = true;
  ir::Dims view_;
  OptionalTensors indices_;  // by axis of the view, up to the last that has one
  int points_position_ = 0;
};

Tensor read(const Tensor& x, absl::Span<const Index> entries) {
  const Call call("index", entries.empty() ? Location() : Access::location(entries[0]));
  return Subscript(x, entries).read();
}

Tensor& write(Tensor& x, absl::Span<const Index> entries, Operand&& value) {
  const Call call("set", entries.empty() ? Access::location(value) : Access::location(entries[0]));
  return x = Subscript(x, entries).write(std::move(value));
}

Tensor& change_part(const char* name, Tensor (*combine)(Operand, Operand), Tensor& x,
                    absl::Span<const Index> entries, Operand&& y) {
  const Call call(name, entries.empty() ? Access::location(y) : Access::location(entries[0]));
  const Subscript part(x, entries);
  Operand changed = combine(part.read(), std::move(y));
  return x = part.write(std::move(changed));
}

}  // namespace

Tensor frontend::along_axis(const Tensor& x, int axis, Index entry) {
  std::vector<Index> entries(axis, slice());
  entries.push_back(std::move(entry));
  return read(x, entries);
}

Tensor Tensor::operator[](Index index) const { return read(*this, {&index, 1}); }

Tensor Tensor::operator[](std::initializer_list<Index> indices) const {
  return read(*this, indices);
}

Tensor& Tensor::set(Index index, Operand value) & {
  return write(*this, {&index, 1}, std::move(value));
}

Tensor& Tensor::set(std::initializer_list<Index> indices, Operand value) & {
  return write(*this, indices, std::move(value));
}

detail::IndexedPart Tensor::at(std::initializer_list<Index> indices) & { return {*this, indices}; }

detail::IndexedPart Tensor::at(Index index) & { return {*this, {std::move(index)}}; }

Tensor& detail::IndexedPart::operator+=(Operand y) && {
  return change_part("+=", add, whole_, indices_, std::move(y));
}

Tensor& detail::IndexedPart::operator-=(Operand y) && {
  return change_part("-=", subtract, whole_, indices_, std::move(y));
}

Tensor& detail::IndexedPart::operator*=(Operand y) && {
  return change_part("*=", multiply, whole_, indices_, std::move(y));
}

Tensor& detail::IndexedPart::operator/=(Operand y) && {
  return change_part("/=", divide, whole_, indices_, std::move(y));
}

}  // namespace braze
