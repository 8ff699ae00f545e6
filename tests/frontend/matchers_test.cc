// The matchers have to fail where they would prove nothing.
#include <sstream>

#include "tests/support/device_test.h"

namespace braze::test {
namespace {

std::string complaint_about(const Tensors& tensors) {
  std::ostringstream complaint;
  MatchesReference().MatchAndExplain(tensors, &complaint);
  return complaint.str();
}

TEST(MatchesReference, RefusesATensorThatIsAlreadyStored) {
  const Tensor x = asarray({1.F, 2.F}, Device::cpu());
  EXPECT_EQ(complaint_about({x + 1}), "");
  EXPECT_THAT(complaint_about({x + 1, (x + 2).eval()}),
              ::testing::HasSubstr("output 1 is already stored"));
}

// The two sides are closer than their errors, so either answer is right.
TEST(MatchesReference, RefusesAResultThatCouldBeAnything) {
  const Tensor x = asarray({1.F, 2.F}, Device::cpu());
  EXPECT_THAT(complaint_about({log(exp(x)) < x}),
              ::testing::HasSubstr("accepts any value for 2 of 2"));
}

}  // namespace
}  // namespace braze::test
