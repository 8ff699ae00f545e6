// How long a rank waits for the others, and the end of a wait that cannot be left.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"

namespace braze::runtime {

double rank_timeout();  // in seconds
void set_rank_timeout(double seconds);
// BRAZE_TIMEOUT, unless the program has set its own.
absl::Status read_rank_timeout();
// "600 s (set_timeout or BRAZE_TIMEOUT changes that)"
std::string describe_timeout();

// While it lives, a thread looks at `stuck_on`. If that gives the same number, other than 0, for
// the whole timeout, it prints "braze: `what` ...", and ends the process. The launcher ends the
// others.
class Watch {
 public:
  explicit Watch(std::string what, std::function<uint64_t()> stuck_on = [] { return 1; });
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

 private:
  friend class Watchdog;

  std::string what_;
  std::function<uint64_t()> stuck_on_;
  uint64_t last_ = 0;
  double seconds_ = 0;  // for which it has given that
};

}  // namespace braze::runtime
