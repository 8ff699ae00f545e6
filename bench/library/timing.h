// Prints an operation's time in the form that versus_torch.py reads.
#pragma once

#include "examples/example.h"

namespace braze::bench {

inline void print_time(const std::string& name, const Tensor& x,
                       const std::function<Tensors()>& operation) {
  constexpr int kCalls = 5;
  const double time = example::microseconds(default_device(), kCalls, [&] { eval(operation()); });
  std::cout << name << " " << x.dtype() << x.shape() << "  " << std::fixed << time << " us\n";
}

}  // namespace braze::bench
