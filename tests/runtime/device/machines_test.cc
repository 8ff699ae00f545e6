// Machines whose GPU or libraries Braze cannot use, played by the stand-ins in tests/stand_ins/.
#ifdef BRAZE_WITH_CUDA

#include <iostream>

#include "tests/support/device_test.h"
#include "tests/support/shell.h"
#include "tests/support/stages.h"

namespace braze::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

// The tests of the suite OnStandIn are the programs that the others start.
TEST(OnStandIn, Computes) {
  EXPECT_EQ(sum(asarray({1, 2, 3}) * 2).item<int>(), 12);
  std::cout << "on " << default_device() << ", of " << available_devices().size() << " devices\n";
}

TEST(OnStandIn, CallsLibraries) {
  const Tensor x = ones({2, 64, 64}, DType::bf16);
  const Tensor keys = ones({1024, 8}, DType::bf16);
  for (const auto& [y, largest] : {std::pair(matmul(x, x), 64),
                                   {linalg::inv(eye(200)), 1},
                                   {nn::attention(keys, keys, keys), 1}}) {
    try {
      EXPECT_EQ(max(y).item<float>(), largest);
    } catch (const OutOfMemory& error) {
      std::cout << error.what() << "\n";
    }
  }
}

TEST(OnStandIn, ExplainsAProduct) {
  const Tensor w = ones({256, 256}, DType::bf16);
  std::cout << explain({matmul(tril(w)[slice(0, 4)], triu(w))}).text();
}

class Machines : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!tests_nvrtc()) GTEST_SKIP() << "a GPU needs NVRTC";
  }
  // The stand-in takes the place of each of the libraries.
  [[nodiscard]] std::string run(const std::string& libraries, const std::string& gpus,
                                const std::string& command) const {
    return shell_.output_of(absl::StrCat(
        "rm -f lib*; for name in ", libraries, "; do ln -s '", own_program().parent_path().string(),
        "/libstand_ins.so' $name; done; unset BRAZE_DEVICE BRAZE_CUDA_COMPILER\n",
        "LD_LIBRARY_PATH=$PWD:$LD_LIBRARY_PATH STAND_IN_GPUS='", gpus, "' ", command, " 2>&1"));
  }
  static std::string child(const std::string& test) {
    return "runtime_test --gtest_filter=OnStandIn." + test;
  }

  Shell shell_;
};

TEST_F(Machines, AGpuThatCannotWorkIsPassedOverWithTheReason) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"libcuda.so.1", "61", "is an sm_61, and Braze needs sm_75 or later"},
      {"libcuda.so.1", "-86", "cuDevicePrimaryCtxRetain failed"},
      {"libcuda.so.1", "990", "cannot compile for sm_990"},
      {"libcuda.so.1 libnvrtc.so.12 libnvrtc.so.13", "86", "it lacks nvrtcCreateProgram"}};
  for (const auto& [libraries, gpus, reason] : cases) {
    EXPECT_THAT(run(libraries, gpus, child("Computes")), HasSubstr("on cpu, of 1 devices"));
    EXPECT_THAT(run(libraries, gpus, "braze info"),
                AllOf(ContainsRegex("cpu .*the default"), ContainsRegex("cuda:0 +unavailable"),
                      HasSubstr(reason)));
  }
}

TEST_F(Machines, WithoutNvrtcTheOtherCompilerLeavesProductsToTheLibrary) {
  const std::string command = "BRAZE_CUDA_COMPILER=nvptx " + child("ExplainsAProduct");
  EXPECT_THAT(run("libcuda.so.1", "86", command), HasSubstr("on tensor cores"));
  EXPECT_THAT(run("libcuda.so.1 libnvrtc.so.12 libnvrtc.so.13", "86", command),
              AllOf(HasSubstr("Plan for sm_86"), HasSubstr("library call gemm")));
}

TEST_F(Machines, TheFirstGpuThatWorksIsTheDefault) {
  EXPECT_THAT(run("libcuda.so.1", "70 -86 86 90", "braze info"),
              ContainsRegex("cuda:2 +Stand-in, sm_86, 8 multiprocessors .the default"));
}

TEST_F(Machines, TheLibrariesAreNotStartedOnAFullGpu) {
  EXPECT_EQ(occurrences(run("libcuda.so.1", "86", child("CallsLibraries")), "and 8 MiB are free"),
            3);
}

TEST_F(Machines, AttentionThatCudnnRefusesRunsWithoutIt) {
  require_gpu();
  if (IsSkipped() || HasFailure()) return;
  EXPECT_THAT(run("libcudnn.so.9", "", "BRAZE_LOG=1 " + child("CallsLibraries")),
              AllOf(HasSubstr("the stand-in refuses"), ::testing::Not(HasSubstr("out of memory"))));
}

}  // namespace
}  // namespace braze::test

#endif
