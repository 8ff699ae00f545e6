// Prints an operation's time in the form that versus_torch.py reads.
#pragma once

#include <braze/braze.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <iostream>

namespace braze::bench {

inline void print_time(const std::string& name, const Tensor& x,
                       const std::function<Tensors()>& operation) {
  constexpr int kCalls = 5;
  eval(operation());
  std::array<double, 5> times{};
  for (double& time : times) {
    synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) eval(operation());
    synchronize();
    time =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  std::cout << name << " " << x.dtype() << x.shape() << "  " << std::fixed << times[2] / kCalls
            << " us\n";
}

}  // namespace braze::bench
