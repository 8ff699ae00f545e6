// soak SECONDS: a mixed load from two threads on the default device. Fails if a result is wrong, or
// if memory is higher at the end than once the caches have filled.
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <future>
#include <iostream>
#include <random>

#include "braze/braze.h"
#include "runtime/device/device.h"
#include "runtime/device/registry.h"

namespace {

using namespace braze;
using Clock = std::chrono::steady_clock;

constexpr int kPeriods = 10;
constexpr int kWarmPeriods = 3;
constexpr double kAllowedGrowth = 1.05;

void expect(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(std::string("wrong result: ") + what);
}

void one_round(std::mt19937& choices, Generator& random, const Program& step) {
  const int length = 1 + static_cast<int>(choices() % 300);
  const Tensor x = random.uniform({16, length});
  expect(allclose(sum(nn::softmax(x * (choices() % 100 + 2)), -1), 1, 1e-4), "softmax");

  Tensor state = zeros({64}, DType::i64).eval();
  for (int i = 0; i < 600; ++i) state = state + 1;
  for (int i = 0; i < 20; ++i) state = step(std::move(state))[0];
  state.set(choices() % 64, 0);
  expect(sum(state).item<int>() == 63 * 640, "a loop");

  const Tensor ones_by_ones = matmul(ones({40, length}).eval(), ones({length, 40}).eval());
  expect(from_dlpack(to_dlpack(ones_by_ones))[{3, 4}].item<int>() == length, "a product");
  expect(Program::deserialize(step.serialize())(state * 0)[0][0].item<int>() == 2, "loading");

  bool threw = false;
  try {
    take(state, asarray({64})).eval();
    std::ignore = take(state, asarray({-65})).item<int>();
  } catch (const Error&) {
    threw = true;
  }
  expect(threw, "a bad index");
}

int64_t resident_bytes() {
  int64_t size = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

int run(std::chrono::duration<double> duration) {
  const Program step =
      compile([](const Tensors& in) { return Tensors{roll(in[0], 1) + 2}; }, {arange(64)});
  const runtime::Device& device = **runtime::get_device(*runtime::default_device_id());
  int64_t warm_bytes = 0;
  int64_t bytes = 0;
  for (int period = 1; period <= kPeriods; ++period) {
    const auto end = Clock::now() + duration / kPeriods;
    const auto work = [&](int seed) {
      std::mt19937 choices(seed);
      Generator random(seed);
      int64_t rounds = 0;
      for (; Clock::now() < end; ++rounds) one_round(choices, random, step);
      return rounds;
    };
    std::future<int64_t> other = std::async(std::launch::async, work, -period);
    const int64_t rounds = work(period) + other.get();
    const runtime::DeviceStats now = device.stats();
    bytes = resident_bytes() + now.bytes_in_use + now.bytes_cached;
    if (period == kWarmPeriods) warm_bytes = bytes;
    std::cout << rounds << " rounds; resident " << resident_bytes() / 1024 << " KiB; in use "
              << now.bytes_in_use << " bytes; cached " << now.bytes_cached << " bytes\n"
              << std::flush;
  }
  return static_cast<double>(bytes) <= kAllowedGrowth * static_cast<double>(warm_bytes) ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::invalid_argument("usage: soak SECONDS");
    return run(std::chrono::duration<double>(std::stod(argv[1])));
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
