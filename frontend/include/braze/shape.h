// Extents and axes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <vector>

#include "braze/dtype.h"

namespace braze {

// An extent or an axis: any integer type, also inside braces; never a bool or a float.
struct Int {
  // A huge unsigned number stays huge, and so out of range, rather than turning negative.
  template <Integer T>
  Int(T number)
      : value(std::is_unsigned_v<T> && static_cast<int64_t>(number) < 0
                  ? INT64_MAX
                  : static_cast<int64_t>(number)) {}
  int64_t value;
};

// The extents of a tensor, outermost first.
class Shape {
 public:
  Shape() = default;  // 0-d
  Shape(std::initializer_list<Int> extents);
  template <Integer T>
  Shape(const std::vector<T>& extents) {
    int64_t* next = allocate(extents.size());
    for (const T extent : extents) *next++ = Int(extent).value;
  }
  Shape(const Shape& other) : rank_(other.rank_), extents_(other.extents_) {
    if (spilled()) copy_spilled();
  }
  Shape(Shape&& other) noexcept : rank_(other.rank_), extents_(other.extents_) { other.rank_ = 0; }
  Shape& operator=(Shape other) noexcept;
  ~Shape() {
    if (spilled()) delete[] extents_.far;
  }

  [[nodiscard]] int64_t operator[](Int axis) const;  // checked; -1 is the last
  [[nodiscard]] size_t size() const { return rank_; }
  [[nodiscard]] const int64_t* begin() const { return spilled() ? extents_.far : extents_.near; }
  [[nodiscard]] const int64_t* end() const { return begin() + rank_; }
  bool operator==(const Shape& other) const {
    if (rank_ != other.rank_) return false;
    for (size_t axis = 0; axis < rank_; ++axis) {
      if (begin()[axis] != other.begin()[axis]) return false;
    }
    return true;
  }

 private:
  friend struct detail::Access;
  static constexpr size_t kNearRank = 4;

  [[nodiscard]] bool spilled() const { return rank_ > kNearRank; }
  int64_t* allocate(size_t rank);
  void copy_spilled();

  size_t rank_ = 0;
  union {
    int64_t near[kNearRank];  // NOLINT(modernize-avoid-c-arrays): spares users <array>
    int64_t* far;
  } extents_{};
};

std::ostream& operator<<(std::ostream& out, const Shape& shape);  // "[2,3]"

// The axes that an operation works along. Negative ones count from the last.
class Axes {
 public:
  Axes() = default;  // every axis
  template <Integer T>
  Axes(T axis) : listed_{axis}, every_(false) {}
  Axes(std::initializer_list<Int> axes) : listed_(axes), every_(false) {}
  Axes(const std::vector<int>& axes) : listed_(axes), every_(false) {}  // empty: no axis

 private:
  friend struct detail::Access;
  Shape listed_;
  bool every_ = true;
};

}  // namespace braze
