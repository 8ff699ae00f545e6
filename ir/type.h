// The type of a value: its element type and concrete shape. Stored values are dense and row-major.
#pragma once

#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "ir/dtype.h"

namespace braze::ir {

inline constexpr int kMaxRank = 32;
// Keeps byte counts and index arithmetic far from overflow. The limit is on the product of the
// extents that are not zero.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

using Dims = absl::InlinedVector<int64_t, 4>;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

inline int64_t product(absl::Span<const int64_t> dims) {
  int64_t result = 1;
  for (const int64_t extent : dims) result *= extent;
  return result;
}

struct Type {
  DType dtype = DType::kF32;
  Dims shape;

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] int64_t size() const { return product(shape); }
  [[nodiscard]] int64_t bytes() const { return size() * byte_size(dtype); }
  bool operator==(const Type&) const = default;
  template <class H>
  friend H AbslHashValue(H state, const Type& type) {
    return H::combine(std::move(state), type.dtype, type.shape);
  }
};

std::string to_string(const Type& type);  // "f32[64,128]", "i64[]"
// One type as above, and several as "(f32[4], i64[])".
std::string to_string(absl::Span<const Type> types);

}  // namespace braze::ir
