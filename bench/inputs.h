// A workload's random inputs. Each element is a hash of its position, so the device fills a tensor
// and the reference reads the same numbers on the host, and neither depends on the other.
#pragma once

#include <cstdint>
#include <vector>

#include "braze/braze.h"

namespace braze::bench {

// Uniform in [low, high). The dtype is f64, f32, bf16 or an integer's.
struct InputSpec {
  Shape shape;
  DType dtype = DType::f32;
  float low = -1;
  float high = 1;
};

inline InputSpec unit_f64(const Shape& shape) { return {shape, DType::f64, 0, 1}; }

int64_t element_count(const Shape& shape);
int64_t byte_count(const Shape& shape, DType dtype);

// Scrambles 32 bits, one to one.
uint32_t scramble(uint32_t bits);
Tensor scramble(const Tensor& bits);

class HostInput {
 public:
  HostInput(const InputSpec& spec, size_t ordinal);
  double operator[](int64_t position) const;  // in row-major order
  [[nodiscard]] std::vector<double> first(int64_t count) const;

 private:
  DType dtype_;
  float low_;
  float width_;
  uint32_t seed_;
};
using HostInputs = std::vector<HostInput>;

HostInputs host_inputs(const std::vector<InputSpec>& specs);
Tensors device_inputs(const std::vector<InputSpec>& specs, Device device);  // evaluated

}  // namespace braze::bench
