// Discrete Fourier transforms. A traced kFft has any length. passes/rewrite/fourier.h makes it of
// kFourier nodes, each of which a block computes in its shared memory.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "ir/graph.h"

namespace braze::ir {

enum class FftKind : uint8_t {
  kForward,
  kInverse,
  kOfReals,  // forward: n floats give the first n / 2 + 1 elements
  kToReals,  // inverse: those give n floats. Imaginary parts that have to be 0 are not read.
};

inline FftKind fft_kind(const Node& fft) { return static_cast<FftKind>(fft.attributes.back()); }

// For the descriptors.
absl::Status verify_fft(const Graph& graph, const Node& node);
std::string describe_fft(const Graph& graph, const Node& node);
absl::Status verify_fft_call(const Graph& graph, const Node& node);
std::string describe_fft_call(const Graph& graph, const Node& node);

// A kFourier's length has no prime factor above this.
inline constexpr int64_t kLargestRadix = 31;
bool is_smooth(int64_t length);

struct FourierShape {
  int64_t outer;
  int64_t length;
  int64_t inner;

  static FourierShape of(const Node& fourier) {
    return {fourier.type.shape[0], fourier.type.shape[1], fourier.type.shape[2]};
  }
  [[nodiscard]] int64_t rows() const { return outer * inner; }
};

}  // namespace braze::ir
