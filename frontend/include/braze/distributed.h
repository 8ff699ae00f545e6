// One process for each device, started by mpirun or srun. Every rank makes the same calls in the
// same order. Started alone, a program is a group of one and needs no MPI.
//
// A collective runs when it is called, whether or not its result is ever read. Within compile(), a
// loop or a transform it becomes a part of that function, and runs each time that the function
// does.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "braze/tensor.h"

namespace braze::distributed {

class Group {
 public:
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  [[nodiscard]] Device device() const;  // chosen by the rank's place on its machine
  // The ranks that give the same colour, in their present order. It lasts until the process ends.
  [[nodiscard]] Group split(int colour, Location location = Location::current()) const;

 private:
  friend struct detail::Access;
  struct Contents;
  Group() = default;

  const Contents* contents_ = nullptr;
};
// Starts MPI, unless the application has, and waits for the other ranks. From then on the rank's
// device is the default one.
[[nodiscard]] Group world(Location location = Location::current());

// How long a rank waits for the others before it reports them: BRAZE_TIMEOUT, or else ten minutes.
void set_timeout(std::chrono::duration<double> timeout, Location location = Location::current());
// Returns once every rank has called it. It does not wait for their devices.
void barrier(const Group& group = world(), Location location = Location::current());

// A result has its operand's dtype, but the mean of integers is a float.
enum class Reduce { sum, mean, max, min };  // NOLINT(performance-enum-size)
[[nodiscard]] Tensor all_reduce(Input x, Reduce how = {}, const Group& group = world());
// In few messages. The last goes first, since a backward pass finishes its gradient first.
[[nodiscard]] Tensors all_reduce(const Tensors& x, Reduce how = {}, const Group& group = world(),
                                 Location location = Location::current());
// The ranks' tensors may differ in length along the axis. 0-d ones make a vector.
[[nodiscard]] Tensor all_gather(Input x, int axis = 0, const Group& group = world());
// This rank's shard of the sum.
[[nodiscard]] Tensor reduce_scatter(Input x, int axis = 0, const Group& group = world());
// This rank's shard of each rank's tensor, side by side.
[[nodiscard]] Tensor all_to_all(Input x, int split_axis, int concat_axis,
                                const Group& group = world());
// The other ranks give any tensor of the same shape and dtype.
[[nodiscard]] Tensor broadcast(Input x, int root = 0, const Group& group = world());
// Gives the x of rank - by, in a ring.
[[nodiscard]] Tensor shift(Input x, int by, const Group& group = world());

// This rank's part of a tensor that every rank can describe. Only that part is computed. If the
// ranks do not divide the length, the first ones take one more.
[[nodiscard]] Tensor shard(Input x, int axis = 0, const Group& group = world());
// The part with `width` layers from each neighbour. The two ends get zeros, or wrap.
enum class Periodic { no, yes };  // NOLINT(performance-enum-size)
[[nodiscard]] Tensor with_halo(Input part, Int width, int axis = 0, Periodic periodic = {},
                               const Group& group = world());

// A rank's part of a tensor, and the axis along which the parts make up the whole. With `none` for
// the axis, every rank has the whole, and the first one's is saved.
struct Part {
  Part(Tensor value, std::optional<int> along) : tensor(std::move(value)), axis(along) {}

  Tensor tensor;
  std::optional<int> axis;
};
using Checkpoint = std::map<std::string, Part>;

// All ranks have to see the folder. Its earlier checkpoint stays until the new one is whole.
void save_checkpoint(const std::filesystem::path& folder, const Checkpoint& parts,
                     const Group& group = world(), Location location = Location::current());
// Gives each rank what shard() would, whatever number of ranks has saved it.
[[nodiscard]] Checkpoint load_checkpoint(const std::filesystem::path& folder,
                                         const Group& group = world(),
                                         Location location = Location::current());
[[nodiscard]] bool has_checkpoint(const std::filesystem::path& folder, const Group& group = world(),
                                  Location location = Location::current());

}  // namespace braze::distributed
