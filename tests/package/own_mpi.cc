// An application that starts MPI itself, without threads, and has messages of its own in flight.
#include <braze/braze.h>
#include <braze/distributed.h>
#include <mpi.h>

#include <iostream>

namespace {

int reductions = 0;

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)
int MPI_Iallreduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm group, MPI_Request* request) {
  ++reductions;
  return PMPI_Iallreduce(from, to, count, type, op, group, request);
}

int main() {
  using namespace braze;
  MPI_Init(nullptr, nullptr);
  const distributed::Group world = distributed::world();
  const int rank = world.rank();
  int heard = -1;
  MPI_Request request{};
  MPI_Irecv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);

  const Tensor x = ones({3}).eval();
  (void)distributed::shift(x, 1);
  MPI_Barrier(MPI_COMM_WORLD);
  reductions = 0;
  const Tensors sums = distributed::all_reduce(Tensors(100, x));
  std::cout << "100 sums took " + std::to_string(reductions) + " reductions\n";

  MPI_Send(&rank, 1, MPI_INT, rank, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  MPI_Finalize();
  try {
    (void)distributed::all_reduce(x);
  } catch (const Error& error) {
    std::cout << error.what() + std::string("\n");
  }
  return heard == rank && sum(stack(sums)).item<int>() == 300 * world.size() ? 0 : 1;
}
