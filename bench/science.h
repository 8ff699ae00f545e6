// The scientific codes as float64 loops on the host, which their tensor forms are checked against.
#pragma once

#include <cstdint>
#include <vector>

#include "bench/inputs.h"
#include "bench/reference.h"

namespace braze::bench {

// A square of side 2, full of fluid of density 1. The lid is the last row, and moves at speed 1.
struct Cavity {
  static constexpr double kViscosity = 0.1;

  int64_t side;
  int64_t steps;
  int64_t pressure_iterations;

  [[nodiscard]] double spacing() const { return 2 / static_cast<double>(side - 1); }
  // Half of the longest at which diffusion is stable.
  [[nodiscard]] double time_step() const { return spacing() * spacing() / (8 * kViscosity); }
};

std::vector<Expected> host_jacobi(const HostInputs& in, int64_t side, int64_t steps);
std::vector<Expected> host_fdtd(const HostInputs& in, const Shape& shape, int64_t steps);
std::vector<Expected> host_cavity_flow(const HostInputs& in, const Cavity& cavity);
std::vector<Expected> host_floyd_warshall(const HostInputs& in, int64_t side);

}  // namespace braze::bench
