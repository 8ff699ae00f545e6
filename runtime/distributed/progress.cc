#include "runtime/distributed/progress.h"

#include <algorithm>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "runtime/debug/log.h"
#include "runtime/distributed/watchdog.h"
#include "support/own_threads.h"
#include "support/stopwatch.h"

namespace braze::runtime {
namespace {

// A rank that has waited this long is not in a hurry, and leaves its core to those that are behind.
constexpr double kWaiterSpinSeconds = 5e-3;
// The background thread takes its core from the computation.
constexpr double kBackgroundSpinSeconds = 2e-4;
constexpr std::chrono::microseconds kNap{100};
constexpr double kRollCallSeconds = 1;

void pause_unlocked(std::unique_lock<std::mutex>& lock, bool sleeps) {
  lock.unlock();
  sleeps ? std::this_thread::sleep_for(kNap) : std::this_thread::yield();
  lock.lock();
}

}  // namespace

bool Progress::Line::advance() {
  bool has_moved = false;
  while (!entries_.empty()) {
    const size_t unfinished = communicator_->count_unfinished();
    has_moved |= std::exchange(unfinished_, unfinished) != unfinished;
    if (unfinished > 0) break;
    has_moved = true;
    auto& [job, conversation] = entries_.front();
    if (job->outcome->ok() && !conversation.resume()) continue;
    job->is_done = true;
    entries_.pop_front();
  }
  return has_moved;
}

Progress::Line& Progress::add_line(std::unique_ptr<Communicator> communicator) {
  const std::lock_guard lock(mutex_);
  return lines_.emplace_back(std::move(communicator));
}

std::unique_ptr<Communicator> Progress::split(const Line& line, int colour) {
  const std::lock_guard lock(mutex_);
  return line.communicator_->split(colour);
}

bool Progress::advance() {
  bool has_moved = false;
  for (Line& line : lines_) has_moved |= status_.ok() && line.advance();
  return has_moved;
}

bool Progress::has_jobs() const {
  return status_.ok() &&
         std::ranges::any_of(lines_, [](const Line& line) { return !line.entries_.empty(); });
}

void Progress::post(Line& line, const std::shared_ptr<Job>& job) {
  const std::lock_guard lock(mutex_);
  if (status_.ok()) line.entries_.push_back({job, converse(job.get(), line.communicator_.get())});
}

void Progress::go_on_meanwhile() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;  // another thread is at it
  advance();
  if (!allows_threads_ || !has_jobs()) return;
  if (!std::exchange(has_thread_, true)) {
    const support::StartingOwnThreads naming;
    std::thread([this] { serve(); }).detach();
  }
  has_work_.notify_one();
}

void Progress::serve() {
  std::unique_lock lock(mutex_);
  for (support::Stopwatch idle;;) {
    has_work_.wait(lock, [this] { return waiters_ == 0 && has_jobs(); });
    if (advance()) idle = {};
    pause_unlocked(lock, idle.seconds() > kBackgroundSpinSeconds);
  }
}

absl::Status Progress::wait(Line& line, const Job& job) {
  std::unique_lock lock(mutex_);
  ++waiters_;
  const absl::Cleanup leave = [this] { --waiters_; };
  for (support::Stopwatch idle; !job.is_done;) {
    if (!status_.ok()) return status_;
    if (advance()) {
      idle = {};
      continue;
    }
    const double seconds = idle.seconds();
    const bool is_slow = seconds > kWaiterSpinSeconds;
    const std::optional<int> caller = is_slow ? line.communicator_->hear_roll_call() : std::nullopt;
    if (caller || seconds > rank_timeout()) return give_up(line, caller);
    pause_unlocked(lock, is_slow);
  }
  if (job.is_out_of_step) status_.Update(*job.outcome);
  return *job.outcome;
}

// The ranks that are waiting tell each other so, which leaves those that are not.
absl::Status Progress::give_up(Line& line, std::optional<int> caller) {
  Communicator& communicator = *line.communicator_;
  communicator.answer_roll_call();
  std::vector<bool> is_there(communicator.size());
  is_there[communicator.rank()] = is_there[caller.value_or(communicator.rank())] = true;
  for (const support::Stopwatch clock; clock.seconds() < kRollCallSeconds;) {
    while (const std::optional<int> rank = communicator.hear_roll_call()) is_there[*rank] = true;
    std::this_thread::sleep_for(kNap);
  }
  std::vector<int> absent;
  for (int rank = 0; rank < communicator.size(); ++rank) {
    if (!is_there[rank]) absent.push_back(rank);
  }
  const Job& job = *line.entries_.front().job;
  const std::string cause = absl::StrCat(
      absent.empty() ? "some rank was late" : "no answer has come from " + list_ranks(absent),
      " in ", job.current(), "; the timeout is ", describe_timeout());
  status_ = absl::CancelledError(cause);
  if (!job.is_moving_data) return status_;
  log_line(absl::StrCat("rank ", communicator.rank(), " ends the job in mid-message: ", cause));
  std::fflush(nullptr);
  abort_mpi(1);
}

void Progress::stop(const absl::Status& why) {
  const std::lock_guard lock(mutex_);
  status_.Update(why);
}

absl::Status Progress::status() {
  const std::lock_guard lock(mutex_);
  return status_;
}

}  // namespace braze::runtime
