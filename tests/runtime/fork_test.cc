// A child of fork can compute, whatever the parent's other threads were doing.
#include <gtest/gtest.h>

#include <atomic>
#include <cstdio>
#include <functional>
#include <future>
#include <thread>

#include "runtime/device/buffer.h"
#include "runtime/device/thread_pool.h"
#include "tests/runtime/child_process.h"
#include "tests/runtime/workloads.h"

namespace braze::test {
namespace {

bool holds_in_a_child(const std::function<bool()>& claim) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(kChildSeconds);
    try {
      _exit(claim() ? 0 : 1);
    } catch (const Error& error) {
      std::fputs(error.what(), stderr);
      _exit(2);
    }
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

bool every_workload_is_right() {
  return std::ranges::all_of(workloads::kAll, [](auto workload) { return workload(); });
}

// Repeats some work until it is destroyed.
std::jthread keep_busy(std::function<bool()> work) {
  return std::jthread([work = std::move(work)](const std::stop_token& token) {
    while (!token.stop_requested()) EXPECT_TRUE(work());
  });
}

class Fork : public ::testing::Test {
 protected:
  void SetUp() override {
    if (is_sanitized()) GTEST_SKIP() << "a sanitizer's own locks do not survive a fork";
  }
};

TEST_F(Fork, AChildComputesWhateverTheParentWasBusyWith) {
  const Tensor x = workloads::filled({64}, 1);
  const Program program = compile([](const Tensors& in) { return Tensors{in[0] * 3}; }, {x});
  const Tensor pending = sum(x + 1);
  std::vector<std::jthread> busy;
  busy.push_back(keep_busy(every_workload_is_right));  // at first it plans and compiles
  busy.push_back(keep_busy(workloads::product));
  busy.push_back(keep_busy([length = 0]() mutable { return workloads::chain(++length % 40); }));
  busy.push_back(keep_busy([&] { return program(x)[0].to_vector<int>()[0] == 3; }));
  for (int i = 0; i < 6; ++i) {
    ASSERT_TRUE(holds_in_a_child([&] {
      return pending.item<int>() == 128 && program(x)[0].to_vector<int>()[0] == 3 &&
             workloads::chain(50 + i) && every_workload_is_right();
    }));
  }
}

// The other thread's evaluation claims the buffer, and overwrites it.
TEST_F(Fork, AChildReadsATensorThatWasBeingComputedInPlace) {
  for (int i = 0; i < 10; ++i) {
    const Tensor pending = workloads::filled({1 << 21}, i) + 1;
    const auto is_right = [&] {
      const std::vector<float> values = pending.to_vector<float>();
      return values.front() == static_cast<float>(i + 1) && values.back() == values.front();
    };
    std::atomic<bool> has_started = false;
    const std::jthread other([&] {
      has_started = true;
      EXPECT_TRUE(is_right());
    });
    while (!has_started) std::this_thread::yield();
    ASSERT_TRUE(holds_in_a_child(is_right));
  }
}

TEST_F(Fork, AChildHasWorkersAndMayForkAgain) {
  ASSERT_TRUE(workloads::elementwise());
  if (*runtime::host_threads() == 1) GTEST_SKIP() << "there are no workers";
  // Neither piece ends until the other has started.
  const auto two_pieces_meet = [] {
    std::atomic<int> started = 0;
    runtime::parallel_for(2, int64_t{1} << 30, [&](int64_t /*begin*/, int64_t /*end*/) {
      for (++started; started < 2;) std::this_thread::yield();
    });
    return true;
  };
  EXPECT_TRUE(
      holds_in_a_child([&] { return two_pieces_meet() && holds_in_a_child(two_pieces_meet); }));
}

TEST_F(Fork, SeveralMayForkAtOnce) {
  ASSERT_TRUE(workloads::product());
  const std::jthread other =
      keep_busy([] { return holds_in_a_child(workloads::product) && workloads::product(); });
  for (int i = 0; i < 5; ++i) EXPECT_TRUE(holds_in_a_child(workloads::product));
}

TEST_F(Fork, CallbacksMayFork) {
  const std::jthread busy = keep_busy(workloads::reduction);
  const Tensor x = workloads::filled({64}, 1);
  std::ignore = compile(
      [](const Tensors& in) {
        EXPECT_TRUE(holds_in_a_child(workloads::reduction));
        return in;
      },
      {x});
  runtime::Buffer::borrow(nullptr, 0, [] { EXPECT_TRUE(holds_in_a_child(workloads::reduction)); });
  FILE* pipe = popen("exit 3", "r");  // NOLINT(cert-env33-c)
  EXPECT_EQ(pclose(pipe), W_EXITCODE(3, 0));
}

TEST_F(Fork, DoesNotWaitForAFunctionThatIsBeingTraced) {
  std::promise<void> entered;
  std::promise<void> forked;
  const std::jthread tracer([&] {
    std::ignore = compile(
        [&](const Tensors& in) {
          entered.set_value();
          forked.get_future().wait();
          return in;
        },
        {workloads::filled({64}, 1)});
  });
  entered.get_future().wait();
  EXPECT_TRUE(holds_in_a_child(workloads::replay));
  forked.set_value();
}

}  // namespace
}  // namespace braze::test
