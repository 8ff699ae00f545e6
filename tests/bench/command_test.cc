// Runs the `braze` command that was built beside this test.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdio>
#include <filesystem>

#include "absl/strings/str_cat.h"

namespace braze::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// What the shell's `braze arguments` prints, having checked its exit status.
std::string output_of(const std::string& arguments, int status = 0) {
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  FILE* pipe = popen(absl::StrCat("'", folder.string(), "/braze' ", arguments).c_str(), "r");
  std::string output;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) output += static_cast<char>(c);
  const int ended = pclose(pipe);
  EXPECT_TRUE(WIFEXITED(ended) && WEXITSTATUS(ended) == status) << arguments << ": " << output;
  return output;
}

std::string error_of(const std::string& arguments) {
  return output_of(arguments + " 2>&1 >/dev/null", 1);
}

TEST(Command, DescribesItself) {
  EXPECT_THAT(output_of("--help"), HasSubstr("bench"));
  EXPECT_THAT(output_of("bench --help"), AllOf(HasSubstr("Examples:"), HasSubstr("--sweep")));
}

TEST(Command, NamesAMistakeOnStandardError) {
  EXPECT_THAT(error_of(""), HasSubstr("Usage"));
  EXPECT_THAT(error_of("bunch"), HasSubstr("no command 'bunch'"));
  EXPECT_THAT(error_of("bench --fast"), HasSubstr("fast"));
  EXPECT_THAT(error_of("bench --device cpu --size tiny soft"), HasSubstr("no workload 'soft'"));
  EXPECT_THAT(error_of("bench --device cpu --size huge"), HasSubstr("not 'huge'"));
  EXPECT_THAT(error_of("bench --device abacus"), HasSubstr("abacus"));
  EXPECT_THAT(error_of("bench --device cuda:99"), HasSubstr("cuda:99"));
  EXPECT_THAT(error_of("bench --device cpu --size tiny --json /dev/null/results add"),
              HasSubstr("cannot write /dev/null/results"));
}

TEST(Command, BenchRunsTheNamedWorkloads) {
  EXPECT_THAT(output_of("bench --size tiny add softmax"),
              AllOf(HasSubstr("1/2 add"), HasSubstr("2/2 softmax"), HasSubstr("GB/s"),
                    Not(HasSubstr("softmax_wide"))));
}

TEST(Command, BenchWritesJson) {
  EXPECT_THAT(output_of("bench --size tiny --quick --sweep sum/f32/rows/16 --json /dev/stdout"),
              AllOf(HasSubstr(R"("name": "sum/f32/rows/16")"), HasSubstr(R"("launches": 1)")));
}

TEST(Command, BenchRunsEachFormOfAProgramOrTheNamedOne) {
  EXPECT_THAT(output_of("bench --size tiny --science compute hdiff/compiled --json /dev/stdout"),
              AllOf(HasSubstr("1/3 compute/plain"), HasSubstr("2/3 compute/compiled"),
                    HasSubstr("3/3 hdiff/compiled"), HasSubstr(R"("first_call_ms": )"),
                    HasSubstr(R"("signed_sum": )")));
}

TEST(Command, BenchTimesASecondProcessThatCompilesNothing) {
  const std::string json =
      output_of("bench --size tiny --cached softmax softmax --json /dev/stdout");
  EXPECT_THAT(json, AllOf(HasSubstr(R"("ready_ms": )"), HasSubstr(R"("kernels_compiled": 0,)"),
                          Not(::testing::ContainsRegex(R"("kernels_compiled": [1-9])")),
                          Not(HasSubstr(R"("kernels_read": 0,)"))));
  EXPECT_THAT(error_of("bench --cached --quick"), HasSubstr("--cached does not go with"));
}

TEST(Command, BenchTimesPlanning) {
  EXPECT_THAT(output_of("bench --size tiny --planning"), HasSubstr("siblings"));
}

}  // namespace
}  // namespace braze::test
