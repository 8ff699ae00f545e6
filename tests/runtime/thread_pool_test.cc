#include "runtime/device/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <vector>

namespace braze::test {
namespace {

TEST(ThreadPool, EachIndexRunsOnceHoweverManyCallersThereAre) {
  std::vector<std::jthread> callers(20);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (const int64_t count : {1, 2, 3, 7, 64, 65, 1000, 4099}) {
        for (const int64_t cost : {int64_t{1}, int64_t{3} << 17, int64_t{1} << 40}) {
          std::vector<int> runs(count);
          // ThreadSanitizer sees the accesses of the C library's functions, but not the tests' own.
          std::vector<char> done(count);
          runtime::parallel_for(count, cost, [&](int64_t begin, int64_t end) {
            for (int64_t i = begin; i < end; ++i) ++runs[i];
            std::memset(&done[begin], 1, end - begin);
          });
          EXPECT_EQ(std::memchr(done.data(), 0, count), nullptr);
          EXPECT_EQ(std::ranges::count(runs, 1), count);
        }
      }
    });
  }
}

}  // namespace
}  // namespace braze::test
