// Tells the application's threads from those that only work for Braze, by their names.
#pragma once

#include <array>

namespace braze::support {

// Threads that the caller starts meanwhile inherit a name that marks them as Braze's.
class StartingOwnThreads {
 public:
  StartingOwnThreads();
  StartingOwnThreads(const StartingOwnThreads&) = delete;
  StartingOwnThreads& operator=(const StartingOwnThreads&) = delete;
  ~StartingOwnThreads();

 private:
  std::array<char, 16> name_{};
};

// Whether all but the caller belong to Braze or to NVIDIA's driver. False if that is not known.
bool is_only_application_thread();

}  // namespace braze::support
