// The simulator's memories. A bad access throws a ThreadFault.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tests/support/simulator/simulator.h"

namespace braze::test {

// One thread's access to one element.
struct Touch {
  int thread;
  int64_t byte;  // from the start of the argument or array
  int size;
};

// A buffer argument, for one launch.
class GlobalMemory {
 public:
  explicit GlobalMemory(const SimulatedArgument& argument) : argument_(argument) {}

  // Checks a whole access, before its elements are read or written one by one.
  void check(const Touch& access, bool is_load) const;
  // `block` is negative if the access is coherent or atomic.
  [[nodiscard]] ir::Bits read(const Touch& element, int64_t block) const;
  void write(const Touch& element, ir::Bits bits, int64_t block);

 private:
  [[nodiscard]] bool belongs_to_another(const Touch& element, int64_t block) const;

  SimulatedArgument argument_;
  std::vector<int32_t> writers_;  // by element: the last block to write it plainly, or -1
};

inline constexpr int kGpuWarpSize = 32;

inline constexpr int kMostRoles = 4;  // with the code before them
using RoleTimes = std::array<int64_t, kMostRoles>;

// Time goes up by one at each barrier and at the start of each block, a warp's own time at each of
// its warp barriers, and a role's at each of its arrivals.
struct SharedClock {
  int64_t now = 0;
  int64_t block_start = 0;
  int warp_size = kGpuWarpSize;
  std::array<int64_t, 64> of_warp = {};
  int role = 0;  // that is running
  RoleTimes of_role = {};
  std::array<RoleTimes, kMostRoles> awaited = {};  // by role: it follows all that came before these
};

class SharedMemory {
 public:
  explicit SharedMemory(int64_t bytes) : bytes_(bytes), history_(bytes) {}

  void check(const Touch& access) const;
  ir::Bits read(const Touch& element, const SharedClock& clock);
  // Gives what nothing has written as NaNs, which spoil any result that depends on them.
  ir::Bits read_anything(const Touch& element, const SharedClock& clock);
  void write(const Touch& element, ir::Bits bits, const SharedClock& clock);
  // Gives the old value.
  ir::Bits update_atomically(const Touch& element, absl::FunctionRef<ir::Bits(ir::Bits)> update,
                             const SharedClock& clock);

 private:
  static constexpr int kSeveral = -1;
  // The latest accesses of one kind.
  struct Visit {
    int64_t time = -1;
    int64_t warp_time = 0;
    int64_t role_time = 0;
    int role = 0;
    int thread = kSeveral;
    int warp = kSeveral;

    // Whether no barrier lies between these and an access of `visitor` now.
    [[nodiscard]] bool races_with(int visitor, const SharedClock& clock) const;
    void record(int visitor, const SharedClock& clock);
  };
  struct History {
    Visit read;
    Visit write;
    Visit atomic;
  };

  std::vector<uint8_t> bytes_;
  std::vector<History> history_;  // by byte
};

}  // namespace braze::test
