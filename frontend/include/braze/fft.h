// Fourier transforms of any length, as in the Array API's fft extension. braze.h does not include
// it.
//
// `n` is the length of the signal: the input is cut, or padded with zeros, to suit it. f64 and c128
// transform in double precision, other floats in single, and integers in the default float.
#pragma once

#include <optional>

#include "braze/tensor.h"

namespace braze::fft {

// Which direction divides by n. With `ortho`, each divides by its square root.
enum class Norm { backward, ortho, forward };

[[nodiscard]] Tensor fft(Input x, std::optional<Int> n = {}, int axis = -1, Norm norm = {});
[[nodiscard]] Tensor ifft(Input x, std::optional<Int> n = {}, int axis = -1, Norm norm = {});
// A real signal's spectrum is symmetric, so these give and take its first n / 2 + 1 elements. By
// default irfft takes n to be even.
[[nodiscard]] Tensor rfft(Input x, std::optional<Int> n = {}, int axis = -1, Norm norm = {});
[[nodiscard]] Tensor irfft(Input x, std::optional<Int> n = {}, int axis = -1, Norm norm = {});
// The same for a symmetric signal, whose spectrum is real.
[[nodiscard]] Tensor hfft(Input x, std::optional<Int> n = {}, int axis = -1, Norm norm = {});
[[nodiscard]] Tensor ihfft(Input x, std::optional<Int> n = {}, int axis = -1, Norm norm = {});

// Along several axes: by default all, or as many of the last as there are lengths. A length of -1
// is the default one. The last of the axes is the one that rfftn halves.
[[nodiscard]] Tensor fftn(Input x, const Axes& axes = {}, const std::optional<Shape>& lengths = {},
                          Norm norm = {});
[[nodiscard]] Tensor ifftn(Input x, const Axes& axes = {}, const std::optional<Shape>& lengths = {},
                           Norm norm = {});
[[nodiscard]] Tensor rfftn(Input x, const Axes& axes = {}, const std::optional<Shape>& lengths = {},
                           Norm norm = {});
[[nodiscard]] Tensor irfftn(Input x, const Axes& axes = {},
                            const std::optional<Shape>& lengths = {}, Norm norm = {});

// The frequency of each element of a spectrum, for samples that are `spacing` apart.
[[nodiscard]] Tensor fftfreq(Int n, double spacing = 1, std::optional<DType> dtype = {},
                             Device device = default_device(),
                             Location location = Location::current());
[[nodiscard]] Tensor rfftfreq(Int n, double spacing = 1, std::optional<DType> dtype = {},
                              Device device = default_device(),
                              Location location = Location::current());

// Moves the frequency 0 to the middle of each axis, and back.
[[nodiscard]] Tensor fftshift(Input x, const Axes& axes = {});
[[nodiscard]] Tensor ifftshift(Input x, const Axes& axes = {});

}  // namespace braze::fft
