// Under a cap on address space, work runs or throws OutOfMemory.
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <atomic>
#include <iostream>
#include <thread>

#include "tests/runtime/child_process.h"
#include "tests/runtime/workloads.h"

namespace braze::test {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

void set_cap(rlim_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  limit.rlim_cur = std::min(bytes, limit.rlim_max);
  setrlimit(RLIMIT_AS, &limit);
}

void leave_room(int64_t bytes) {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  set_cap(pages * getpagesize() + bytes);
}

// The number of workloads that had no room. The others gave the right result.
int count_refusals() {
  int refusals = 0;
  for (const auto workload : workloads::kAll) {
    try {
      EXPECT_TRUE(workload());
    } catch (const OutOfMemory&) {
      ++refusals;
    }
  }
  return refusals;
}

// These need a process of their own, which the tests of AddressSpace give them.
#define BRAZE_CAPPED_CHILD(name)                            \
  void name();                                              \
  TEST(Child, name) {                                       \
    if (std::getenv("BRAZE_TEST_CHILD") == nullptr) return; \
    alarm(kChildSeconds);                                   \
    name();                                                 \
  }                                                         \
  void name()

BRAZE_CAPPED_CHILD(runs_what_fits) { std::cout << "refused " << count_refusals() << "\n"; }

BRAZE_CAPPED_CHILD(gains_room_step_by_step) {
  leave_room(0);
  EXPECT_GT(count_refusals(), 0);
  for (int64_t room = kMebibyte / 4; room < 1024 * kMebibyte; room += room / 2) {
    set_cap(RLIM_INFINITY);
    leave_room(room);
    count_refusals();
  }
  EXPECT_EQ(count_refusals(), 0);
}

BRAZE_CAPPED_CHILD(multiplies_without_room_for_the_blas) {
  const auto matrix = [](int64_t rows, int64_t columns) {
    return astype(reshape(workloads::counting(rows * columns) % 7, {rows, columns}), DType::f64)
        .eval();
  };
  const Tensor a = matrix(150, 70);
  const Tensor b = matrix(70, 90);
  const Tensor c = matrix(150, 90);
  const auto products = [&] {
    return std::vector{matmul(a, b).to_vector<double>(),
                       (2 * matmul(a, b) + 3 * c).to_vector<double>(),
                       matmul(matrix_transpose(a), c).to_vector<double>(),
                       matmul(c, matrix_transpose(b)).to_vector<double>()};
  };
  leave_room(64 * kMebibyte);
  const auto plain = products();
  EXPECT_THAT(workloads::solver,
              ::testing::ThrowsMessage<OutOfMemory>(::testing::HasSubstr("OpenBLAS")));
  set_cap(RLIM_INFINITY);
  EXPECT_EQ(plain, products());
  EXPECT_TRUE(workloads::solver());
}

BRAZE_CAPPED_CHILD(traces_until_nothing_fits) {
  const Tensor x = workloads::filled({4}, 1);
  Tensors held;
  held.reserve(1 << 20);
  leave_room(16 * kMebibyte);
  EXPECT_THROW(
      while (held.size() < held.capacity()) held.push_back(full({4}, 1, DType::f32, Device::cpu())),
      OutOfMemory);
  held.clear();
  EXPECT_EQ(sum(x + 1).item<float>(), 8);
}

BRAZE_CAPPED_CHILD(fills_up_with_tensors) {
  for (const int64_t size : {1 << 20, 1 << 12}) {
    Tensors held;
    held.reserve(1 << 16);
    leave_room(48 * kMebibyte);
    EXPECT_THROW(while (true) held.push_back(workloads::filled({size}, 1)), OutOfMemory);
    held.clear();  // which only caches the buffers
    EXPECT_TRUE(workloads::chain(size == 1 << 20 ? 5 : 6));
    set_cap(RLIM_INFINITY);
  }
}

BRAZE_CAPPED_CHILD(reads_more_than_fits) {
  const Tensor x = workloads::filled({16 << 20}, 1);
  leave_room(32 * kMebibyte);
  EXPECT_THROW(std::ignore = x.to_vector<float>(), OutOfMemory);
}

BRAZE_CAPPED_CHILD(shares_one_buffer_of_the_blas) {
  EXPECT_TRUE(workloads::product());
  std::atomic<bool> is_capped = false;
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      is_capped.wait(false);
      for (int i = 0; i < 5; ++i) EXPECT_TRUE(workloads::product());
    });
  }
  leave_room(60 * kMebibyte);
  is_capped = true;
  is_capped.notify_all();
}

BRAZE_CAPPED_CHILD(forks_with_little_room) {
  EXPECT_EQ(count_refusals(), 0);
  leave_room(0);
  const pid_t child = fork();
  alarm(kChildSeconds);
  count_refusals();
  if (child == 0) _exit(::testing::Test::HasFailure() ? 1 : 0);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

class AddressSpace : public ::testing::Test {
 protected:
  void SetUp() override {
    if (is_sanitized()) GTEST_SKIP() << "a sanitizer cannot run under a cap";
  }
  std::string run(const std::string& child, int cap_mebibytes = 0) {
    const std::string text =
        Process(child,
                {"BRAZE_DEVICE=cpu", "BRAZE_TEST_CHILD=1", "BRAZE_CACHE_DIR=" + cache_.path()},
                cap_mebibytes)
            .finish();
    EXPECT_THAT(text, ::testing::HasSubstr("PASSED  ] 1 test"));
    return text;
  }

 private:
  ScratchFolder cache_;
};

TEST_F(AddressSpace, ACapFromTheStartRefusesOnlyWhatCannotFit) {
  EXPECT_THAT(run("runs_what_fits", 200), ::testing::HasSubstr("refused 1"));  // the solver
  for (const int cap : {350, 500, 2000}) {
    EXPECT_THAT(run("runs_what_fits", cap), ::testing::HasSubstr("refused 0")) << cap;
  }
}

TEST_F(AddressSpace, AnyLaterCapRunsOrThrowsWithAColdOrAWarmCache) {
  run("gains_room_step_by_step");
  run("gains_room_step_by_step");
}

TEST_F(AddressSpace, ProductsNeedNoBufferOfTheBlas) { run("multiplies_without_room_for_the_blas"); }
TEST_F(AddressSpace, TracingThrowsAndRecovers) { run("traces_until_nothing_fits"); }
TEST_F(AddressSpace, DroppedTensorsMakeRoomToCompile) { run("fills_up_with_tensors"); }
TEST_F(AddressSpace, AVectorThatCannotFitIsOutOfMemory) { run("reads_more_than_fits"); }
TEST_F(AddressSpace, CallersTakeTurnsWithOneBuffer) { run("shares_one_buffer_of_the_blas"); }
TEST_F(AddressSpace, AForkNeedsNoRoomForNewWorkers) { run("forks_with_little_room"); }

}  // namespace
}  // namespace braze::test
