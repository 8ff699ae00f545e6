#include "runtime/device/thread_pool.h"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace braze::runtime {
namespace {

// Some ten microseconds of vector code, which is what handing work to another thread can cost.
constexpr int64_t kLeastCostPerPiece = int64_t{1} << 17;

absl::StatusOr<int> read_thread_count() {
  const int cores = tbb::info::default_concurrency();
  const char* text = std::getenv("BRAZE_NUM_THREADS");
  if (text == nullptr || *text == '\0') return cores;
  int threads = 0;
  if (!absl::SimpleAtoi(text, &threads) || threads < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("BRAZE_NUM_THREADS is \"", text, "\", but must be a whole number from 1 up"));
  }
  return std::min(threads, cores);
}

}  // namespace

const absl::StatusOr<int>& host_threads() {
  static const auto* const threads = new absl::StatusOr<int>(read_thread_count());
  return *threads;
}

void parallel_for(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t pieces = std::min(count, cost / kLeastCostPerPiece);
  if (pieces < 2 || *host_threads() == 1) {
    body(0, count);
    return;
  }
  // In an arena of our own, a waiting thread never picks up the application's tasks. The context is
  // ours too, so that cancelling one of those tasks does not cut a kernel short.
  static auto* const arena = new tbb::task_arena(*host_threads());
  arena->execute([&] {
    tbb::task_group_context context(tbb::task_group_context::isolated);
    using Range = tbb::blocked_range<int64_t>;
    tbb::parallel_for(
        Range(0, count, count / pieces),
        [body](const Range& range) { body(range.begin(), range.end()); }, context);
  });
}

}  // namespace braze::runtime
