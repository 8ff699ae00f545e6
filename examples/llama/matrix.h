// A weight matrix that is stored as floats, as int8 or as int4. The integers are decoded by
// ordinary operations, which fuse into a product with one token, so that product stores no floats.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include <functional>
#include "braze/braze.h"

namespace llama {

using namespace braze;

enum class Quantisation { none, int8, int4 };

class Matrix {
 public:
  static constexpr int64_t kGroup = 32;  // the int4 weights that share a scale

  Matrix() = default;

  // `weights` is [outputs, inputs]. The results of the other functions have the given dtype.
  Matrix(const Tensor& weights, DType dtype, Quantisation quantisation)
      : dtype_(dtype), quantisation_(quantisation) {
    if (quantisation == Quantisation::none) {
      values_ = weights.astype(dtype).eval();
      return;
    }
    const Tensor exact = weights.astype(DType::f32);
    quantisation == Quantisation::int8 ? store_int8(exact) : store_int4(exact);
    eval({values_, scales_});
  }

  // From [tokens, inputs] to [tokens, outputs].
  [[nodiscard]] Tensor operator()(const Tensor& x) const { return matmul(x, floats().T()); }

  // [outputs, inputs]. The result is lazy, so reading a few rows decodes only those.
  [[nodiscard]] Tensor floats() const {
    if (quantisation_ == Quantisation::none) return values_;
    if (quantisation_ == Quantisation::int8) return (values_ * scales_).astype(dtype_);
    const Tensor levels = concat({values_ & 15, values_ >> 4}, 1).astype(DType::f32) - 8;
    return reshape(levels * scales_, {values_.shape()[0] * kGroup, values_.shape()[2]})
        .astype(dtype_)
        .T();
  }

  // The matrix that gives only these outputs.
  [[nodiscard]] Matrix with_outputs(int64_t begin, int64_t end) const {
    const Slice kept = slice(begin, end);
    return with_parts(
        [&](const Tensor& x) { return x.ndim() == 3 ? x[{ellipsis, kept}] : x[kept]; });
  }

  // The matrix that takes only these inputs.
  [[nodiscard]] Matrix with_inputs(int64_t begin, int64_t end) const {
    if (quantisation_ != Quantisation::int4) {
      Matrix part = *this;
      part.values_ = values_[{slice(), slice(begin, end)}].eval();
      return part;
    }
    if (begin % kGroup != 0 || end % kGroup != 0) {
      throw std::invalid_argument("int4 needs each rank's inputs to be a multiple of " +
                                  std::to_string(kGroup));
    }
    return with_parts([&](const Tensor& x) { return x[slice(begin / kGroup, end / kGroup)]; });
  }

 private:
  [[nodiscard]] Matrix with_parts(const std::function<Tensor(const Tensor&)>& take) const {
    Matrix part = *this;
    part.values_ = take(values_).eval();
    if (quantisation_ != Quantisation::none) part.scales_ = take(scales_).eval();
    return part;
  }

  // The scale of weights that are all zero is zero too.
  static Tensor levels_of(const Tensor& weights, const Tensor& scales) {
    return round(weights / where(scales == 0, 1, scales));
  }

  void store_int8(const Tensor& weights) {
    scales_ = max(abs(weights), -1, keepdims) / 127;
    values_ = levels_of(weights, scales_).astype(DType::i8);
  }

  // The levels run from -8 to 7, and the scale's sign puts a group's largest weight at -8. A byte
  // holds one weight from each half of the group. The outputs are the last axis, so that a product
  // vectorises along them, and finds the group and the half once for a whole vector.
  void store_int4(const Tensor& weights) {
    if (const int64_t inputs = weights.shape()[1]; inputs % kGroup != 0) {
      throw std::invalid_argument("int4 needs rows that are a multiple of " +
                                  std::to_string(kGroup) + " long, not " + std::to_string(inputs));
    }
    const Tensor groups = reshape(weights.T(), {-1, kGroup, weights.shape()[0]});
    const Tensor lowest = min(groups, {1}, keepdims);
    const Tensor highest = max(groups, {1}, keepdims);
    scales_ = where(highest > -lowest, highest, lowest) / -8;
    const Tensor nibbles = (minimum(levels_of(groups, scales_), 7) + 8).astype(DType::u8);
    values_ = nibbles[{slice(), slice(none, kGroup / 2)}] |
              nibbles[{slice(), slice(kGroup / 2, none)}] << 4;
  }

  DType dtype_ = DType::f32;
  Quantisation quantisation_ = Quantisation::none;
  Tensor values_;  // [outputs, inputs], or for int4 [groups, kGroup / 2, outputs]
  Tensor scales_;  // f32: [outputs, 1], or for int4 [groups, 1, outputs]
};

}  // namespace llama
