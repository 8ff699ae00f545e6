// This process among the ranks of its job: joining them, its groups, and leaving.
#pragma once

#include <mutex>

#include "runtime/distributed/team.h"

namespace braze::runtime {

class World {
 public:
  // The first call starts MPI, if a launcher or the application has prepared for that, and waits
  // for the other ranks.
  static absl::StatusOr<World*> get();

  [[nodiscard]] DeviceId device() const { return device_; }
  // By the numbers of ir::Collective::group.
  absl::StatusOr<Team*> team(int64_t number);
  int64_t add(std::unique_ptr<Team> team);

 private:
  static absl::StatusOr<World*> join();
  static void leave();

  DeviceId device_;
  std::unique_ptr<Progress> progress_;  // null if it is alone
  std::mutex mutex_;
  std::vector<std::unique_ptr<Team>> teams_;
};

}  // namespace braze::runtime
