#include "tests/support/simulator/roles.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "tests/support/simulator/arithmetic.h"

namespace braze::test {

void Roles::add(std::function<void()> role) {
  if (roles_.size() + 1 == kMostRoles) throw ThreadFault{0, "the kernel has too many roles"};
  roles_.push_back({std::move(role), [] { return true; }});
}

// Each role has a thread of the host, for its stack, but only one runs at a time.
void Roles::run() {
  if (roles_.empty()) return;
  {
    std::vector<std::jthread> threads;
    for (int number = 1; number <= std::ssize(roles_); ++number)
      threads.emplace_back([this, number] { play(number); });
    pass_turn();
  }
  roles_.clear();
  barriers_.clear();
  clock_.role = turn_ = 0;
  if (fault_) std::rethrow_exception(std::exchange(fault_, nullptr));
}

void Roles::play(int number) {
  try {
    await_turn(number);
    roles_[number - 1].body();
  } catch (const ThreadFault&) {
    if (!fault_) fault_ = std::current_exception();
  }
  roles_[number - 1].can_run = nullptr;
  pass_turn();
}

void Roles::pass_turn() {
  const auto is_left = [](const Role& role) { return role.can_run != nullptr; };
  auto next = std::ranges::find_if(
      roles_, [&](const Role& role) { return is_left(role) && role.can_run(); });
  if (next == roles_.end()) next = std::ranges::find_if(roles_, is_left);
  const std::lock_guard lock(mutex_);
  turn_ = static_cast<int>(next - roles_.begin()) + 1;
  turn_changed_.notify_all();
}

void Roles::await_turn(int number) {
  std::unique_lock lock(mutex_);
  turn_changed_.wait(lock, [&] { return turn_ == number; });
  clock_.role = number;
  if (fault_ || !roles_[number - 1].can_run()) throw ThreadFault{0, "every role waits for another"};
}

Roles::Barrier& Roles::barrier_at(int64_t chunk) {
  const auto found = barriers_.find(chunk);
  if (found == barriers_.end()) throw ThreadFault{0, "the barrier is not initialised"};
  return found->second;
}

void Roles::init(int64_t chunk, int64_t arrivals) {
  barriers_[chunk] = {.arrivals = arrivals, .missing_arrivals = arrivals};
}

void Roles::arrive(int64_t chunk, int64_t threads, int64_t expected_bytes) {
  count(barrier_at(chunk), threads, threads * expected_bytes);
}

void Roles::count(Barrier& barrier, int64_t arrivals, int64_t bytes) {
  barrier.missing_arrivals -= arrivals;
  barrier.missing_bytes += bytes;
  if (barrier.missing_arrivals < 0 || barrier.missing_bytes < 0)
    throw ThreadFault{0, "more arrives at the barrier than its phase expects"};
  RoleTimes known = clock_.awaited[clock_.role];
  known[clock_.role] = ++clock_.of_role[clock_.role];
  std::ranges::transform(barrier.arrived, known, barrier.arrived.begin(), std::ranges::max);
  if (barrier.missing_arrivals > 0 || barrier.missing_bytes > 0) return;
  ++barrier.phases;
  barrier.missing_arrivals = barrier.arrivals;
  barrier.released = barrier.arrived;
}

void Roles::await(int64_t chunk, int64_t parity) {
  const int number = clock_.role;
  if (number == 0) throw ThreadFault{0, "only a role can await a barrier"};
  const Barrier& barrier = barrier_at(chunk);
  const auto has_ended = [&barrier, parity] { return barrier.phases % 2 != parity; };
  if (!has_ended()) {
    roles_[number - 1].can_run = has_ended;
    pass_turn();
    await_turn(number);
  }
  RoleTimes& awaited = clock_.awaited[number];
  std::ranges::transform(awaited, barrier.released, awaited.begin(), std::ranges::max);
}

}  // namespace braze::test
