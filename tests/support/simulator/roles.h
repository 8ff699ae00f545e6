// The roles of a simulated block, and the barriers between them. The threads of one role are in
// lock step. A role runs until it has to wait, and then the next one does.
#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "tests/support/simulator/memory.h"

namespace braze::test {

class Roles {
 public:
  explicit Roles(SharedClock& clock) : clock_(clock) {}

  void add(std::function<void()> role);
  // Runs those that were added to their ends, and forgets them and the barriers.
  void run();

  // Barriers go by their chunks.
  void init(int64_t chunk, int64_t arrivals);
  void arrive(int64_t chunk, int64_t threads, int64_t expected_bytes);
  void land(int64_t chunk, int64_t bytes) { count(barrier_at(chunk), 0, -bytes); }
  void await(int64_t chunk, int64_t parity);

 private:
  struct Barrier {
    int64_t arrivals = 0;
    int64_t missing_arrivals = 0;
    int64_t missing_bytes = 0;
    int64_t phases = 0;  // that have ended
    RoleTimes arrived = {};
    RoleTimes released = {};  // by the latest phase to end
  };
  struct Role {
    std::function<void()> body;
    std::function<bool()> can_run;  // null once it has ended
  };

  Barrier& barrier_at(int64_t chunk);
  void count(Barrier& barrier, int64_t arrivals, int64_t bytes);
  void play(int number);
  void pass_turn();
  void await_turn(int number);

  SharedClock& clock_;
  std::vector<Role> roles_;  // role 0 is the code before them, so these count from 1
  std::map<int64_t, Barrier> barriers_;
  std::exception_ptr fault_;
  std::mutex mutex_;
  std::condition_variable turn_changed_;
  int turn_ = 0;
};

}  // namespace braze::test
