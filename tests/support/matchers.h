// Matchers of tensors' values. Each evaluates its tensors, and counts all NaNs as equal.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "braze/creation.h"
#include "braze/tensor.h"

namespace braze {

// A matcher names the wrong elements itself, and printing a tensor with a bad index throws.
inline void PrintTo(const Tensor& tensor, std::ostream* out) {
  *out << tensor.dtype() << tensor.shape();
}

}  // namespace braze

namespace braze::test {

// Matches a Tensor, or Tensors that are evaluated in one plan.
class ValueMatcher {
 public:
  using is_gtest_matcher = void;  // NOLINT(readability-identifier-naming)
  using Check = std::function<std::string(const Tensors&)>;  // says what is wrong, or nothing

  ValueMatcher(std::string claim, Check check)
      : claim_(std::move(claim)), check_(std::move(check)) {}

  bool MatchAndExplain(const Tensors& tensors, std::ostream* out) const;
  bool MatchAndExplain(const Tensor& tensor, std::ostream* out) const;
  void DescribeTo(std::ostream* out) const;
  void DescribeNegationTo(std::ostream* out) const;

 private:
  std::string claim_;
  Check check_;
  // GoogleTest asks again to explain a failure, and by then the tensors are evaluated.
  std::shared_ptr<std::string> unexplained_ = std::make_shared<std::string>();
};

// The tensors, which are not yet evaluated, agree with the reference interpreter: bit for bit after
// exact operations, and within the documented error otherwise. Reading one that depends on an index
// out of range must throw. The match fails if it would prove nothing: if a tensor is already
// stored, or if the reference accepts any value for most elements.
//
// For tensors on the CPU, the same graph is also planned for each of simulated_targets() and run in
// the simulator, and NVRTC compiles the plan for sm_90. See stages.h for leaving those out.
ValueMatcher MatchesReference();
inline constexpr const char* kNothingChecked = "nothing is checked";  // starts that complaint
// The same, but the simulated plan may overwrite every input.
ValueMatcher MatchesReferenceInPlace();
// Without the simulator, for tensors too large for it.
ValueMatcher MatchesReferenceOnDevice();

// The dtype, the shape and every bit are those of `expected`, which may be on any device.
ValueMatcher HasBitsOf(const Tensor& expected);
ValueMatcher HasBitsOf(const Tensors& expected);

// The elements in row-major order are exactly these, whatever the shape. The dtype is V's, or is
// the given one, to which the values are converted. Also checks as MatchesReference does.
ValueMatcher HasValues(const Tensor& flat, DType dtype);
template <Number V>
ValueMatcher HasValues(const std::vector<V>& values, DType dtype = detail::dtype_of<V>()) {
  return HasValues(asarray(values, Device::cpu()), dtype);
}

}  // namespace braze::test
