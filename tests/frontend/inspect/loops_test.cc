// What a report says of loops.
#include <nlohmann/json.hpp>

#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

BRAZE_DEVICE_SUITE(LoopReports);

TEST_P(LoopReports, ALoopInOneKernelShowsItsOperations) {
  const auto decay = [](const Tensor&, const Tensors& s) { return Tensors{tanh(s[0])}; };
  const Report report = explain(fori_loop(0, 70, decay, {input({300})}), "sm_90");
  EXPECT_THAT(report.text(), AllOf(HasSubstr("fori_loop of 70 steps"),
                                   HasSubstr("recurrence over 300 rows"), HasSubstr(" tanh ")));
  EXPECT_EQ(report.kernel_count(), 1);
  EXPECT_EQ(report.bytes_moved(), 2 * 300 * 4);
  const nlohmann::json step = nlohmann::json::parse(report.json())["steps"][0];
  EXPECT_EQ(step["kind"], "kernel");
  EXPECT_THAT(step["loop"]["operations"].dump(), HasSubstr("tanh"));
}

TEST_P(LoopReports, ABodyWithAPlanShowsItsStepsAndCountsThemForEachRun) {
  const Tensor w = input({128, 128});
  const auto layer = [&](const Tensor&, const Tensors& s) { return Tensors{sin(matmul(s[0], w))}; };
  const auto report_of = [&](int steps) {
    return explain(fori_loop(0, steps, layer, {input({128, 128})}), "sm_90");
  };
  const Report report = report_of(10);
  EXPECT_THAT(report.text(), AllOf(HasSubstr("not one kernel, because it holds a product"),
                                   Not(HasSubstr("because \n"))));
  EXPECT_THAT(report.source(), HasSubstr("sinf"));
  EXPECT_THAT(report.dot(), HasSubstr("fori_loop"));
  EXPECT_EQ(report.library_call_count(), 1);
  EXPECT_EQ(report_of(11).bytes_moved() - report.bytes_moved(), 5 * 128 * 128 * 4);
  const nlohmann::json step = nlohmann::json::parse(report.json())["steps"].back();
  EXPECT_EQ(step["kind"], "loop");
  EXPECT_EQ(step["loop"]["steps"].size(), 2);
}

TEST_P(LoopReports, APlainLoopSaysThatItWasRolled) {
  Tensor x = input({5000});
  for (int step = 0; step < 100; ++step) x = (roll(x, 1) + roll(x, -1)) / 2;
  EXPECT_THAT(
      explain({x}, "sm_90").text(),
      AllOf(HasSubstr("rolled from the steps of a plain loop"), HasSubstr("time tiles of")));
}

}  // namespace
}  // namespace braze::test
