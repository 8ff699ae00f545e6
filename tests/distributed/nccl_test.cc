// NCCL's part is played by tests/stand_ins/nccl.cc, which records its calls and carries them out.
#ifdef BRAZE_WITH_NCCL

#include "tests/distributed/ranks.h"

namespace braze::test {
namespace {

std::string standing_in(const std::string& driver) {
  const std::string folder = own_program().parent_path();
  return absl::StrCat(
      "ln -sf '", folder, "/libstand_in_nccl.so' libnccl.so.2\n",
      driver.empty() ? "" : "ln -sf '" + folder + "/libstand_ins.so' libcuda.so.1\n",
      "export BRAZE_DEVICE=cuda LD_LIBRARY_PATH=$PWD:$LD_LIBRARY_PATH STAND_IN_GPUS='", driver,
      "'\n");
}

// None of this needs a kernel, which the stand-in for the driver would not run.
TEST(AsRank, DISABLED_MakesEachCall) {
  std::cout << "rank " << rank() << " has " << world().device() << "\n";
  const auto own = static_cast<float>(rank());
  const auto expect = [](const Tensor& x, const std::vector<float>& values) {
    EXPECT_EQ(x.to_vector<float>(), values);
  };
  const Tensor x = asarray({own, 1.F, 2.F});
  expect(all_reduce({x, asarray({1.0})})[0], {3, 3, 6});
  expect(broadcast(x, 2), {2, 1, 2});
  expect(shift(x, 1), {std::fmod(own + 2, 3.F), 1, 2});
  expect(all_gather(asarray({own})), {0, 1, 2});
  expect(reduce_scatter(x), {rank() == 2 ? 6.F : 3.F});
  expect(reduce_scatter(asarray({own, 2.F})),
         rank() == 2 ? std::vector<float>() : std::vector{3 + 3 * own});
  expect(all_gather(asarray(std::vector(rank(), own))), {1, 2, 2});
  expect(all_reduce(x, Reduce::sum, world().split(rank() / 2)),
         rank() == 2 ? std::vector<float>{2, 1, 2} : std::vector<float>{1, 2, 4});
}

TEST(Nccl, EachRankMakesItsCallsInOrder) {
  const Shell shell;
  EXPECT_THAT(shell.output_of(standing_in("90 90 90") + mpirun(3) + as_rank("MakesEachCall")),
              AllOf(HasSubstr("rank 0 has cuda:0"), HasSubstr("rank 2 has cuda:2")));
  const std::array shifts = {"Recv 12 u8 from 2, Send 12 u8 to 1",
                             "Recv 12 u8 from 0, Send 12 u8 to 2",
                             "Recv 12 u8 from 1, Send 12 u8 to 0"};
  const std::array gathers = {"Recv 8 u8 from 2, Recv 4 u8 from 1",
                              "Send 4 u8 to 2, Recv 8 u8 from 2, Send 4 u8 to 0",
                              "Recv 4 u8 from 1, Send 8 u8 to 0, Send 8 u8 to 1"};
  const std::array halves = {"0 of 2", "1 of 2", "0 of 1"};
  for (int each = 0; each < 3; ++each) {
    EXPECT_EQ(
        contents_of(shell.path(absl::StrCat("nccl-calls.", each))),
        absl::StrCat("CommInitRank ", each, " of 3\n",
                     "AllReduce 1 f64 sum, AllReduce 3 f32 sum\n"
                     "Broadcast 12 u8 from 2\n",
                     shifts[each],
                     "\nAllGather 4 u8\n"
                     "ReduceScatter 1 f32 sum\n"
                     "Reduce 1 f32 sum to 0, Reduce 1 f32 sum to 1\n",
                     gathers[each], "\nCommInitRank ", halves[each], "\nAllReduce 3 f32 sum\n"));
  }
}

TEST(Nccl, RanksThatShareAGpuOrDeclineItGoThroughTheHost) {
  for (const std::string& settings :
       {standing_in("90 90"), standing_in("90 90 90") + "BRAZE_NCCL=0 "}) {
    const Shell shell;
    shell.output_of(settings + mpirun(3) + as_rank("MakesEachCall"));
    EXPECT_EQ(contents_of(shell.path("nccl-calls.0")), "");
  }
}

TEST(AsRank, DISABLED_CopiesBetweenGpus) {
  EXPECT_EQ(asarray({1, 2}, Device::cuda(0)).to(Device::cuda(1)).to_vector<int>(),
            std::vector({1, 2}));
  EXPECT_EQ(stats(Device::cpu()).peak_bytes, 0);
}

TEST(Nccl, OneProcessCopiesBetweenItsGpusWithoutTheHost) {
  EXPECT_THAT(Shell().output_of(standing_in("90 90") + as_rank("CopiesBetweenGpus")),
              HasSubstr("[  PASSED  ]"));
}

BRAZE_DEVICE_SUITE(NcclOnOneGpu);

TEST_P(NcclOnOneGpu, EveryTestPassesThroughTheStandIn) {
  if (!on_cuda()) GTEST_SKIP() << "NCCL is for CUDA";
  const Shell shell;
  shell.output_of(absl::StrCat(standing_in(""), "BRAZE_NCCL=1 ", mpirun(3), own_program().string(),
                               " --gtest_filter=EachRank.*"));
  EXPECT_THAT(contents_of(shell.path("nccl-calls.2")), HasSubstr("AllReduce 18 i64 max"));
}

}  // namespace
}  // namespace braze::test

#endif
