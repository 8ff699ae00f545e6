// Checks and times copies between the host and the default device. versus_torch.py reads the
// output.
#include "timing.h"

using namespace braze;

int main() try {
  const Device device = default_device();
  for (const int64_t size : {1 << 18, 1 << 22, 1 << 26}) {
    const Tensor here = Generator(1).uniform({size}).to(Device::cpu()).eval();
    const Tensor there = here.to(device);
    if (!all(there.to(Device::cpu()) == here).item<bool>()) {
      std::cerr << "The copy of " << size << " elements is wrong.\n";
      return 1;
    }
    bench::print_time("upload", here, [&] { return Tensors{here.to(device)}; });
    bench::print_time("download", here, [&] { return Tensors{there.to(Device::cpu())}; });
  }
} catch (const Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
