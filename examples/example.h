// What the examples share: their command line, checking and timing.
#pragma once

#include <braze/braze.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <iostream>
#include <sstream>

namespace example {

struct Options {
  braze::Device device;
  bool full = false;  // otherwise the sizes are small enough for a test

  [[nodiscard]] int64_t size(int64_t full_size, int64_t small_size) const {
    return full ? full_size : small_size;
  }
};

inline void require(bool holds, const std::string& claim) {
  if (!holds) throw std::runtime_error("it is not true that " + claim);
}

inline void require_values(const braze::Tensor& x, const std::vector<double>& expected,
                           const std::string& name) {
  require(x.to_vector<double>() == expected, name + " has the expected values");
}

// Including the work that `action` queues on the device.
inline double milliseconds(braze::Device device, const std::function<void()>& action) {
  braze::synchronize(device);
  const auto start = std::chrono::steady_clock::now();
  action();
  braze::synchronize(device);
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

// For each call, in the median of five batches.
inline double microseconds(braze::Device device, int64_t calls,
                           const std::function<void()>& action) {
  action();  // compiles
  std::array<double, 5> times{};
  for (double& time : times) {
    time = milliseconds(device, [&] {
      for (int64_t call = 0; call < calls; ++call) action();
    });
  }
  std::ranges::sort(times);
  return 1000 * times[2] / static_cast<double>(calls);
}

inline void report(const std::string& name, double value, const char* unit) {
  std::printf("%-40s %12.3f %s\n", name.c_str(), value, unit);
}

inline std::optional<braze::Device> device_named(const std::string& name) {
  for (const braze::Device device : braze::available_devices()) {
    std::ostringstream own;
    own << device;
    if (own.str() == name || own.str() == name + ":0") return device;
  }
  return std::nullopt;
}

// PROGRAM [cpu|cuda|cuda:N] [--full]
inline int run(int argc, char** argv, void (*body)(const Options&)) {
  try {
    Options options;
    for (const std::string& argument : std::vector<std::string>(argv + 1, argv + argc)) {
      if (argument == "--full") {
        options.full = true;
      } else if (const std::optional<braze::Device> device = device_named(argument)) {
        options.device = *device;
      } else {
        std::cerr << "usage: " << argv[0] << " [DEVICE] [--full]\nThe devices here are:";
        for (const braze::Device each : braze::available_devices()) std::cerr << " " << each;
        std::cerr << "\n";
        return argument == "--help" ? 0 : 2;
      }
    }
    std::cout << "On " << options.device << (options.full ? "" : ", at a small size (see --full)")
              << "\n";
    body(options);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}

}  // namespace example
