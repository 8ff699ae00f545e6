#include "runtime/distributed/watchdog.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <vector>

#include <algorithm>
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "runtime/debug/log.h"
#include "support/own_threads.h"

namespace braze::runtime {
namespace {

// Far above what compiling takes, and short enough not to waste a night.
constexpr double kUsualTimeout = 600;

// The libraries take up to this long to start, with no rank being late.
constexpr double kStartingSeconds = 10;

constinit std::atomic<double> chosen_timeout = 0;

}  // namespace

// It is never destroyed, and nor is its thread.
class Watchdog {
 public:
  static Watchdog& get() {
    static auto* const watchdog = new Watchdog;
    return *watchdog;
  }

  void add(Watch* watch) {
    const std::lock_guard lock(mutex_);
    watches_.push_back(watch);
  }
  void remove(Watch* watch) {
    const std::lock_guard lock(mutex_);
    std::erase(watches_, watch);
  }

 private:
  Watchdog() {
    const support::StartingOwnThreads naming;
    std::thread([this] { serve(); }).detach();
  }

  [[noreturn]] void serve() {
    constexpr std::chrono::duration<double> kTick(0.25);
    while (true) {
      std::this_thread::sleep_for(kTick);
      const std::lock_guard lock(mutex_);
      for (Watch* watch : watches_) {
        const uint64_t now = watch->stuck_on_();
        const bool is_stuck = std::exchange(watch->last_, now) == now && now != 0;
        watch->seconds_ = is_stuck ? watch->seconds_ + kTick.count() : 0;
        if (watch->seconds_ <= std::max(rank_timeout(), kStartingSeconds)) continue;
        log_line(
            absl::StrCat(watch->what_, ", and ends the job; the timeout is ", describe_timeout()));
        std::fflush(stdout);
        std::_Exit(1);
      }
    }
  }

  std::mutex mutex_;
  std::vector<Watch*> watches_;
};

double rank_timeout() { return chosen_timeout > 0 ? chosen_timeout.load() : kUsualTimeout; }
void set_rank_timeout(double seconds) { chosen_timeout = seconds; }

absl::Status read_rank_timeout() {
  const char* text = std::getenv("BRAZE_TIMEOUT");
  if (text == nullptr || *text == '\0' || chosen_timeout > 0) return absl::OkStatus();
  double seconds = 0;
  if (!absl::SimpleAtod(text, &seconds) || !(seconds > 0)) {
    return absl::InvalidArgumentError(
        absl::StrCat("BRAZE_TIMEOUT is \"", text, "\", but must be a number of seconds above 0"));
  }
  set_rank_timeout(seconds);
  return absl::OkStatus();
}

std::string describe_timeout() {
  return absl::StrCat(rank_timeout(), " s (set_timeout or BRAZE_TIMEOUT changes that)");
}

Watch::Watch(std::string what, std::function<uint64_t()> stuck_on)
    : what_(std::move(what)), stuck_on_(std::move(stuck_on)) {
  Watchdog::get().add(this);
}

Watch::~Watch() { Watchdog::get().remove(this); }

}  // namespace braze::runtime
