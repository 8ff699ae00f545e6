#include "braze/shape.h"

#include <algorithm>
#include <ostream>

#include "frontend/trace/node.h"

namespace braze {

Shape::Shape(std::initializer_list<Int> extents) {
  std::ranges::transform(extents, allocate(extents.size()), &Int::value);
}

Shape& Shape::operator=(Shape other) noexcept {
  std::swap(rank_, other.rank_);
  std::swap(extents_, other.extents_);
  return *this;
}

int64_t Shape::operator[](Int axis) const {
  const auto rank = static_cast<int64_t>(rank_);
  if (axis.value < -rank || axis.value >= rank) {
    frontend::fail("axis ", axis.value, " is out of range for the shape ",
                   frontend::describe(*this));
  }
  return begin()[axis.value < 0 ? axis.value + rank : axis.value];
}

int64_t* Shape::allocate(size_t rank) {
  if (rank > kNearRank) extents_.far = new int64_t[rank];
  rank_ = rank;
  return spilled() ? extents_.far : extents_.near;
}

void Shape::copy_spilled() {
  const int64_t* source = extents_.far;
  std::copy_n(source, rank_, allocate(rank_));
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << frontend::describe(shape);
}

namespace frontend {

Shape make_shape(Extents extents) {
  Shape shape;
  int64_t* next = Access::allocate(shape, extents.size());
  for (const int64_t extent : extents) *next++ = extent;
  return shape;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  const bool a_is_longer = a.size() >= b.size();
  const Shape& shorter = a_is_longer ? b : a;
  ir::Dims result = dims(a_is_longer ? a : b);
  int64_t* merged = result.end() - shorter.size();
  for (const int64_t extent : shorter) {
    if (*merged == 1) *merged = extent;
    if (extent != 1 && extent != *merged) return std::nullopt;
    ++merged;
  }
  return make_shape(result);
}

std::string shape_fault(const Shape& shape) {
  if (shape.size() > ir::kMaxRank) {
    return absl::StrCat("the rank ", shape.size(), " is above the limit of ", ir::kMaxRank);
  }
  int64_t size = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) return absl::StrCat("the shape ", describe(shape), " has a negative extent");
    if (__builtin_mul_overflow(size, std::max<int64_t>(extent, 1), &size) ||
        size > ir::kMaxElements) {
      return absl::StrCat("the shape ", describe(shape), " is above the limit of 2^48 elements");
    }
  }
  return {};
}

void check_shape(const Shape& shape) {
  if (const std::string fault = shape_fault(shape); !fault.empty()) fail_with(fault);
}

void check_largest_rank(DType dtype) {
  if (ir::is_complex(to_ir(dtype)))
    fail("a complex tensor has at most ", ir::kMaxRank - 1, " axes");
}

int normalize_axis(int64_t axis, const Tensor& x) {
  const int rank = x.ndim();
  if (axis < -rank || axis >= rank) fail("axis ", axis, " is out of range for ", describe(x));
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

ir::Dims normalize_axes(const Axes& axes, const Tensor& x) {
  ir::Dims result;
  const Shape* listed = Access::listed(axes);
  if (listed == nullptr) {
    for (int axis = 0; axis < x.ndim(); ++axis) result.push_back(axis);
    return result;
  }
  for (const int64_t axis : *listed) {
    const int normal = normalize_axis(axis, x);
    if (std::ranges::count(result, normal) != 0) {
      fail("axis ", normal, " of ", describe(x), " is named twice");
    }
    result.push_back(normal);
  }
  return result;
}

}  // namespace frontend
}  // namespace braze
