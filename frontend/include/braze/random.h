// Random tensors.
#pragma once

#include <cstdint>
#include <memory>

#include "braze/tensor.h"

namespace braze {

// Counter-based (Philox4x32-10). Each call reserves its own part of the sequence when it is made,
// so a random tensor has one value however often it is computed. Copies share one counter.
class Generator {
 public:
  explicit Generator(uint64_t seed);

  // In [0, 1). The same on every device.
  [[nodiscard]] Tensor uniform(const Shape& shape, DType dtype = default_float(),
                               Device device = default_device(),
                               Location location = Location::current());
  // Mean 0 and variance 1.
  [[nodiscard]] Tensor normal(const Shape& shape, DType dtype = default_float(),
                              Device device = default_device(),
                              Location location = Location::current());
  // In [low, high). The same on every device.
  [[nodiscard]] Tensor integers(int64_t low, int64_t high, const Shape& shape,
                                DType dtype = DType::i64, Device device = default_device(),
                                Location location = Location::current());

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace braze
