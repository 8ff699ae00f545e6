// Times all_reduce beside the bare MPI call, on the host: mpirun -n 4 braze_collective_times
#include <braze/distributed.h>
#include <mpi.h>

#include "examples/example.h"

int main() {
  using namespace braze;
  const distributed::Group world = distributed::world();
  if (world.size() == 1) {
    std::cerr << "start it with mpirun, as two ranks or more\n";
    return 2;
  }
  for (const int count : {1, 1 << 10, 1 << 18, 1 << 20, 1 << 22, 1 << 24, 1 << 26}) {
    const std::vector<float> given(count, static_cast<float>(world.rank()));
    std::vector<float> taken(count);
    const Tensor x = asarray(given, Device::cpu());
    const auto bare = [&] {
      MPI_Allreduce(given.data(), taken.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    };
    bare();
    example::require(distributed::all_reduce(x).to_vector<float>() == taken, "the sums are equal");
    const int64_t calls = std::clamp((1 << 25) / count, 1, 2000);
    const double theirs = example::microseconds(Device::cpu(), calls, bare);
    const double ours =
        example::microseconds(Device::cpu(), calls, [&] { (void)distributed::all_reduce(x); });
    if (world.rank() > 0) continue;
    std::printf("f32[%d]  MPI_Allreduce %.1f us  all_reduce %.1f us  %.2f times as long\n", count,
                theirs, ours, ours / theirs);
  }
}
