#include <thread>

#include "runtime/device/thread_pool.h"
#include "tests/distributed/ranks.h"

namespace braze::test {
namespace {

BRAZE_DEVICE_SUITE(Launched);

void expect_each_rank_to_pass(int count, const std::string& device) {
  const std::string output = Shell(device).output_of(
      absl::StrCat(mpirun(count), own_program().string(), " --gtest_filter=EachRank.*"));
  EXPECT_EQ(occurrences(output, "[  PASSED  ]"), count) << output;
}

TEST_P(Launched, AsOneRank) { expect_each_rank_to_pass(1, device_name()); }
TEST_P(Launched, AsTwoRanks) { expect_each_rank_to_pass(2, device_name()); }
TEST_P(Launched, AsThreeRanks) { expect_each_rank_to_pass(3, device_name()); }
TEST_P(Launched, AsFourRanks) { expect_each_rank_to_pass(4, device_name()); }

TEST(Launching, AProcessThatIsAloneLoadsNoMpi) {
  EXPECT_EQ(all_reduce(ones({2}))[0].item<float>(), 1);
  EXPECT_THAT(contents_of("/proc/self/maps"),
              AllOf(Not(HasSubstr("libmpi")), Not(HasSubstr("libnccl"))));
}

TEST(AsRank, DISABLED_CountsItsThreads) {
  barrier();
  std::cout << "threads: " << *runtime::host_threads() << ".\n";
}

TEST(Launching, RanksShareTheCores) {
  const auto cores = static_cast<int>(runtime::usable_cores().count());
  const auto expect_threads = [](const std::string& settings, int threads) {
    const std::string output = Shell().output_of(absl::StrCat(
        "unset BRAZE_NUM_THREADS; ", settings, mpirun(2), as_rank("CountsItsThreads")));
    EXPECT_EQ(occurrences(output, absl::StrCat("threads: ", threads, ".")), 2) << output;
  };
  expect_threads("", std::max(cores / 2, 1));
  expect_threads(absl::StrCat("BRAZE_NUM_THREADS=", cores, " "), cores);
}

TEST(Launching, AnApplicationKeepsControlOfItsMpi) {
  const std::string output = Shell().output_of(mpirun(3) + "own_mpi");
  EXPECT_EQ(occurrences(output, "100 sums took 2 reductions"), 3) << output;
  EXPECT_EQ(occurrences(output, "all_reduce: MPI has been finalised"), 3) << output;
}

TEST(AsRank, DISABLED_SendsMoreThanTwoGibibytes) {
  constexpr int64_t kBytes = (int64_t{1} << 31) + 8;
  const auto pattern = [](int owner) { return (arange(kBytes / 4).astype(DType::i32) + owner); };
  EXPECT_TRUE(all(shift(pattern(rank()), 1) == pattern(1 - rank())).item<bool>());
  EXPECT_TRUE(all(all_reduce(pattern(rank())) == pattern(0) + pattern(1)).item<bool>());
  EXPECT_TRUE(all(broadcast(pattern(rank()), 1) == pattern(1)).item<bool>());
}

TEST_P(Launched, WithMessagesAboveTwoGibibytes) {
  constexpr int64_t kNeededBytes = int64_t{14} << 30;
  if (on_opencl() || sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < kNeededBytes)
    GTEST_SKIP() << "there is too little memory";
  EXPECT_THAT(Shell(device_name()).output_of(mpirun(2) + as_rank("SendsMoreThanTwoGibibytes")),
              HasSubstr("[  PASSED  ]"));
}

}  // namespace
}  // namespace braze::test
