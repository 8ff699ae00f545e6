// What explain() says.
#include <nlohmann/json.hpp>

#include "tests/support/device_test.h"
#include "tests/support/shell.h"

namespace braze::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

constexpr int64_t kMiB = 1 << 20;

BRAZE_DEVICE_SUITE(Explain);

TEST_P(Explain, NamesTheLineTheCostAndTheReasonOfABoundary) {
  const Tensor x = input({512, 512});
  const Tensor scaled = exp(x * 0.25);
  const Tensor y = matmul(scaled, x);
  const std::string producer = line_before(2);
  const int reader = __LINE__ - 2;
  const Report report = explain({y}, "sm_90");
  EXPECT_EQ(report.kernel_count(), 1);
  EXPECT_EQ(report.library_call_count(), 1);
  EXPECT_EQ(report.bytes_moved(), 5 * kMiB);
  EXPECT_THAT(
      report.text(),
      AllOf(StartsWith("Plan for sm_90: 1 kernel, 1 library call\n"
                       "Moves 5.0 MiB; without fusion, 7.0 MiB\n"
                       "Peak memory is 2.0 MiB, besides 1.0 MiB of inputs\n"),
            ContainsRegex("[0-9]+ blocks of [0-9]+ threads"), HasSubstr("scalar 0.25"),
            HasSubstr("moves 2.0 MiB; without fusion, 4.0 MiB"),
            HasSubstr(absl::StrCat(producer, ": %3 is stored (1.0 MiB, read back by step 2) ",
                                   "because the matmul on line ", reader, " reads it")),
            HasSubstr("because it was asked for")));
}

TEST_P(Explain, PredictsWhatTheEvaluationDoes) {
  const Tensor x = input({300, 200});
  const auto f = [&] { return tanh(x - mean(x, 0)).T() * sum(x * x, 1) + 1; };
  const Tensor y = f();
  const Stats start = stats(device());
  const Report report = explain({y});
  EXPECT_EQ(stats(device()).kernels_launched, start.kernels_launched);
  EXPECT_EQ(stats(device()).kernels_compiled, start.kernels_compiled);
  reset_peak_bytes(device());
  y.eval();
  EXPECT_EQ(stats(device()).kernels_launched - start.kernels_launched, report.kernel_count());
  EXPECT_EQ(stats(device()).peak_bytes - start.bytes_in_use, report.peak_bytes());

  const ScopedOption unfused(Fuse::no);
  const Profile times = profile([&] { f().eval(); });
  int64_t bytes = 0;
  for (const ProfiledStep& step : times.steps()) bytes += step.bytes * step.calls;
  EXPECT_EQ(report.unfused_bytes_moved(), bytes);
}

TEST_P(Explain, ListsWhatAProductAbsorbsWithItsOwnLine) {
  const Tensor x = input({256, 256});
  const Tensor product = matmul(x, x);
  const Tensor y = product + input({256});
  const std::string sum_line = line_before(1);
  EXPECT_THAT(explain({y}, "sm_90").text(),
              AllOf(HasSubstr("0 kernels, 1 library call"), HasSubstr("plus a bias"),
                    ContainsRegex("merged in: add +[^ ]*" + sum_line)));
}

TEST_P(Explain, SaysWhyAValueIsCopiedOrStoredUnasked) {
  const Tensor kept = input({1024, 256});
  Tensor changed = kept;
  changed.set(0, 1);
  EXPECT_THAT(explain({changed}).text(), AllOf(HasSubstr("1 copy"), HasSubstr("still needed")));

  const Tensor held = exp(input({16}));
  (held + 1).eval();
  EXPECT_THAT(explain({held * 2}).text(), HasSubstr("because the program holds it"));
}

TEST_P(Explain, GivesEveryStoredValueAReason) {
  const Tensor x = input({64, 300});
  Tensors parts;
  for (int i = 0; i < 40; ++i) parts.push_back(x * i);
  const Tensors outputs = {reshape(cumulative_sum(x - mean(x, 0), 1), {-1}), concat(parts),
                           sum(concat(parts, 1), 0), x.T(), x};
  for (const char* target : {"cpu", "sm_90"}) {
    EXPECT_THAT(explain(outputs, target).text(), Not(ContainsRegex("because (\n|;)")));
  }
}

TEST_P(Explain, TakesAProgram) {
  const Tensor x = input({64, 1000});
  const auto f = [](const Tensors& in) { return Tensors{nn::softmax(in[0])}; };
  const std::string line = line_before(1);
  const Program saved = Program::deserialize(compile(f, {x}).serialize());
  const Report report = explain(saved, "sm_90");
  EXPECT_EQ(report.kernel_count(), 1);
  EXPECT_EQ(report.source(), explain(f({x}), "sm_90").source());
  EXPECT_THAT(report.text(), HasSubstr(line));
}

TEST_P(Explain, WritesJsonDotAndSource) {
  const Tensor x = input({256, 256});
  const Tensor y = matmul(sin(x), x);
  const int line = __LINE__ - 1;
  const Report report = explain({y}, "sm_90");
  const nlohmann::json json = nlohmann::json::parse(report.json());
  EXPECT_EQ(json["bytes_moved"], report.bytes_moved());
  EXPECT_EQ(json["steps"][1]["kind"], "library call");
  const nlohmann::json& first = json["steps"][0];
  EXPECT_EQ(first["operations"][0]["op"], "sin");
  EXPECT_EQ(first["operations"][0]["shape"].dump(), "[256,256]");
  EXPECT_EQ(first["operations"][0]["source"]["line"], line);
  EXPECT_THAT(first["operations"][0]["source"]["file"].get<std::string>(),
              EndsWith("report_test.cc"));
  EXPECT_EQ(first["stores"][0]["read_by"].dump(), "[2]");

  EXPECT_EQ(occurrences(report.dot(), "subgraph cluster_"), 2);
  EXPECT_THAT(report.source(), HasSubstr("__global__"));
  EXPECT_THAT(explain({y}, "cpu").source(), HasSubstr("define "));
}

TEST_P(Explain, StaysUtf8WhateverAFileIsCalled) {
  const std::vector<std::pair<std::string, std::string>> shown_as = {
      {"caf\xe9", R"(caf\xe9)"},                    // Latin-1
      {"\xe2\x82", R"(\xe2\x82)"},                  // cut short
      {"\xc0\xaf", R"(\xc0\xaf)"},                  // overlong
      {"\xed\xa0\x80", R"(\xed\xa0\x80)"},          // a surrogate
      {"\xf4\x90\x80\x80", R"(\xf4\x90\x80\x80)"},  // above U+10FFFF
      {"é\xff模型😀", R"(é\xff模型😀)"}};
  for (const auto& [name, shown] : shown_as) {
    const Tensor x = input({3});
    const Tensor y = x.astype(DType::f64, Location(name, 7));
    const Report report = explain({y});
    EXPECT_THAT(report.text(), HasSubstr(shown + ":7"));
    for (const std::string& text :
         {report.text(), report.dot(), report.json(), profile([&] { y.eval(); }).text()}) {
      EXPECT_NO_THROW((void)nlohmann::json(text).dump()) << shown;  // which takes only UTF-8
    }
  }
}

TEST_P(Explain, OfNothingPendingHasNoSteps) {
  EXPECT_EQ(explain({}).kernel_count(), 0);
  EXPECT_EQ(explain({input({3})}).bytes_moved(), 0);
  EXPECT_THAT(explain({input({0}) + 1}).text(), HasSubstr("0 kernels"));
}

TEST_P(Explain, RefusesWhatIsEmptyOrUnknown) {
  EXPECT_THAT([&] { (void)explain({input({3})}, "sm_9"); },
              ThrowsMessage<Error>(HasSubstr("there is no target \"sm_9\"")));
  EXPECT_THROW((void)explain({Tensor()}), Error);
  EXPECT_THROW((void)explain(Program()), Error);
  EXPECT_THROW((void)Report().text(), Error);
}

}  // namespace
}  // namespace braze::test
