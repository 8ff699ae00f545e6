// Single elementwise formulas, which follow NPBench's arc_distance and compute.
#include <algorithm>
#include <cmath>

#include "bench/programs/programs.h"

namespace braze::bench {

// The haversine distance between points on a sphere.
WholeProgram arc_distance_program(Size size) {
  const int64_t n = pick(size, 10'000'000, 1'000'000, 1000);
  const auto compute = [](const Tensors& in) {
    const Tensor& latitude_1 = in[0];
    const Tensor& longitude_1 = in[1];
    const Tensor& latitude_2 = in[2];
    const Tensor& longitude_2 = in[3];
    const Tensor haversine =
        pow(sin((latitude_2 - latitude_1) / 2), 2) +
        cos(latitude_1) * cos(latitude_2) * pow(sin((longitude_2 - longitude_1) / 2), 2);
    return Tensors{2 * atan2(sqrt(haversine), sqrt(1 - haversine))};
  };
  // From the chord between the points, with the first at longitude 0.
  const auto reference = [=](const HostInputs& in) {
    return std::vector{sample_elements(n, [&](int64_t i) {
      const double longitude = in[3][i] - in[1][i];
      const double chord = std::hypot(std::cos(in[2][i]) * std::cos(longitude) - std::cos(in[0][i]),
                                      std::cos(in[2][i]) * std::sin(longitude),
                                      std::sin(in[2][i]) - std::sin(in[0][i]));
      return 2 * std::asin(chord / 2);
    })};
  };
  return {.plain = {.name = "arc_distance",
                    .inputs = std::vector(4, unit_f64({n})),
                    .compute = compute,
                    .reference = reference,
                    .tolerance = kF64Tolerance}};
}

WholeProgram compute_program(Size size) {
  const int64_t side = pick(size, 12500, 2000, 100);
  const InputSpec integers{{side, side}, DType::i64, 0, 1000};
  const auto compute = [](const Tensors& in) {
    return Tensors{clip(in[0], 2, 10) * 4 + in[1] * 3 + 9};
  };
  const auto reference = [=](const HostInputs& in) {
    return std::vector{sample_elements(side * side, [&](int64_t i) {
      return std::clamp(in[0][i], 2.0, 10.0) * 4 + in[1][i] * 3 + 9;
    })};
  };
  return {.plain = {.name = "compute",
                    .inputs = {integers, integers},
                    .compute = compute,
                    .reference = reference,
                    .tolerance = 0}};
}

}  // namespace braze::bench
