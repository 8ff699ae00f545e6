// Functions whose cases also run on empty, one-element and non-finite matrices.
#pragma once

#include <braze/braze.h>

// The name of a result is the C++ and the Python, on two lines.
#define CASE(python, ...) results_[#__VA_ARGS__ "\n" python] = (__VA_ARGS__)

// x and y are matrices of one shape and dtype. Only x may hold NaN or infinity.
braze::NamedTensors edge_cases(const braze::Tensor& x, const braze::Tensor& y);
// The same for complex z and w. If they are vectors, they hold the special values of the functions.
braze::NamedTensors signal_cases(const braze::Tensor& z, const braze::Tensor& w);
