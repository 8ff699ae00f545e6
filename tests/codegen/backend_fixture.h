// Runs one test of a hand-built kernel through every back end.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tests/codegen/kernel_builder.h"
#include "tests/support/device_test.h"

namespace braze::test {

// The simulators are of sm_90 and sm_75. A CPU level that the host lacks falls back to the best
// that it has.
enum class Runner : uint8_t { kSimulator, kOldSimulator, kSse2, kAvx2, kAvx512, kNvrtc, kNvptx };

// The elements of a buffer, or the one of a scalar.
using Elements = std::vector<ir::Bits>;

struct TestPart {
  int64_t blocks = 1;
  std::vector<Elements> arguments;
};

// Leaves the results in `parts`, and says whether the kernel ran. Without a GPU a CUDA kernel is
// only compiled, and the test counts as skipped.
bool run_kernel(Runner runner, const ir::Kernel& kernel, std::vector<TestPart>& parts,
                int64_t dynamic_shared_bytes = 0);
bool run_kernel(Runner runner, const ir::Kernel& kernel, int64_t blocks,
                std::vector<Elements>& arguments);

class BackendTest : public ::testing::TestWithParam<Runner> {
 public:
  static std::string case_name(const ::testing::TestParamInfo<Runner>& info);

 protected:
  [[nodiscard]] static bool on_cpu() {
    return GetParam() == Runner::kSse2 || GetParam() == Runner::kAvx2 ||
           GetParam() == Runner::kAvx512;
  }
  [[nodiscard]] static int warp_size() { return on_cpu() ? 16 : 32; }

  static bool run(const ir::Kernel& kernel, std::vector<TestPart>& parts,
                  int64_t dynamic_shared_bytes = 0) {
    return run_kernel(GetParam(), kernel, parts, dynamic_shared_bytes);
  }
  static bool run(const ir::Kernel& kernel, int64_t blocks, std::vector<Elements>& arguments) {
    return run_kernel(GetParam(), kernel, blocks, arguments);
  }
};

std::vector<ir::DType> every_dtype();

}  // namespace braze::test

#define BRAZE_BACKEND_SUITE(Suite, ...)                             \
  class Suite : public ::braze::test::BackendTest {};               \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values(__VA_ARGS__), \
                           ::braze::test::BackendTest::case_name)

#define BRAZE_CPU_RUNNERS Runner::kSse2, Runner::kAvx2, Runner::kAvx512
#define BRAZE_GPU_RUNNERS Runner::kSimulator, Runner::kOldSimulator, Runner::kNvrtc, Runner::kNvptx
