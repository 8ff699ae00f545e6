// Under mpirun, each example compares itself with one process, or with plain loops.
#include "tests/distributed/ranks.h"

namespace braze::test {
namespace {

class ExamplesOnRanks : public DeviceTest {
 protected:
  static void expect_with_any_ranks(const std::string& example, const std::string& claim) {
    for (const int count : {2, 3, 4})
      EXPECT_THAT(Shell(device_name()).output_of(mpirun(count) + example), HasSubstr(claim));
  }
};
BRAZE_ON_EVERY_DEVICE(ExamplesOnRanks);

TEST_P(ExamplesOnRanks, Fluid) {
  expect_with_any_ranks("fluid_example picture.ppm", "The ranks agree with one process");
}
TEST_P(ExamplesOnRanks, Training) {
  expect_with_any_ranks("train_gpt2_example", "The ranks agree with one process");
}
TEST_P(ExamplesOnRanks, Llama) { expect_with_any_ranks("llama_example", "int4, tied, sampled"); }

}  // namespace
}  // namespace braze::test
