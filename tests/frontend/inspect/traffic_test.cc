// The bytes that reports and profiles count, donation, and the groups of a profile.
#include <nlohmann/json.hpp>

#include "tests/support/device_test.h"
#include "tests/support/shell.h"

namespace braze::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr int64_t kRowBytes = 256 * sizeof(float);

BRAZE_DEVICE_SUITE(Traffic);

TEST_P(Traffic, OnlyThePartThatIsReadCounts) {
  const Tensor x = input({1024, 256});
  const Report row = explain({exp(x[5]) + 1});
  EXPECT_EQ(row.bytes_moved(), 2 * kRowBytes);
  EXPECT_EQ(row.unfused_bytes_moved(), 4 * kRowBytes);
  EXPECT_THAT(row.text(), HasSubstr("reads 1.0 KiB of 1.0 MiB: %0 f32[1024,256]\n"));
  EXPECT_EQ(nlohmann::json::parse(row.json())["steps"][0]["bytes_read"], kRowBytes);

  EXPECT_EQ(explain({x[0] + x[-1]}).bytes_moved(), 3 * kRowBytes);
  EXPECT_EQ(explain({x[slice(0, 8)] + x[slice(1, 9)]}).bytes_moved(), (9 + 8) * kRowBytes);
  EXPECT_EQ(explain({sum(x[slice(none, 16, 2)], 0)}).bytes_moved(), (8 + 1) * kRowBytes);
}

TEST_P(Traffic, ALibraryCallCountsItsViews) {
  const Tensor x = input({1024, 256});
  const Report report = explain({matmul(x[slice(0, 128)], x[slice(512, 768)])}, "sm_90");
  EXPECT_EQ(report.kernel_count(), 0);
  EXPECT_EQ(report.bytes_moved(), (128 + 256 + 128) * kRowBytes);
}

TEST_P(Traffic, AScatterReadsAllOfItsUpdates) {
  const Tensor bins = input({256}, DType::i32, 0, 4);
  const Report report = explain({scatter(input({256}), {bins}, {4})});
  EXPECT_EQ(nlohmann::json::parse(report.json())["steps"].back()["bytes_read"], 2 * kRowBytes + 16)
      << "the values, their bins, and the four sums";
}

TEST_P(Traffic, TheReportShowsWhatIsDonated) {
  Tensor x = input({1024, 256});
  const Tensor y = input({1024, 256});
  EXPECT_THAT(explain({x + y}).text(), Not(HasSubstr("donated")));
  x += y;
  const Report report = explain({x});
  EXPECT_THAT(report.text(), AllOf(HasSubstr("2.0 MiB of inputs (1.0 MiB donated)\n"),
                                   HasSubstr("%0 f32[1024,256] (donated), %1 f32[1024,256]\n"),
                                   HasSubstr("%2 is stored (1.0 MiB, over the donated %0)")));
  EXPECT_EQ(occurrences(report.dot(), "(donated)"), 1);
  const nlohmann::json json = nlohmann::json::parse(report.json());
  EXPECT_EQ(json["donated_bytes"], 1024 * kRowBytes);
  EXPECT_EQ(json["steps"][0]["inputs"][0]["donated"], true);
  EXPECT_EQ(json["steps"][0]["inputs"][1]["donated"], false);
  EXPECT_EQ(json["steps"][0]["stores"][0]["overwrites"], 0);
}

TEST_P(Traffic, AWriteInPlaceMovesOnlyItsPart) {
  Tensor x = input({1024, 256});
  x.set(3, input({256}));
  const Report report = explain({x});
  EXPECT_EQ(report.bytes_moved(), 2 * kRowBytes);
  EXPECT_THAT(report.text(), HasSubstr("writes 1.0 KiB of 1.0 MiB"));
}

std::vector<std::string> calls_by_label(const std::vector<ProfiledGroup>& groups) {
  std::vector<std::string> rows;
  rows.reserve(groups.size());
  for (const ProfiledGroup& group : groups)
    rows.push_back(absl::StrCat(group.label, "=", group.calls));
  return rows;
}

TEST_P(Traffic, AProfileGroupsRepeatedSteps) {
  const Tensor w = input({256, 256});
  const Profile times = profile([&] {
    Tensor x = w;
    for (int i = 0; i < 3; ++i) {
      const ScopedName layer(i == 0 ? "first" : "later");
      const ScopedName part("mix");
      x = matmul(sin(x), w);
    }
    cos(x).eval();
  });
  ASSERT_EQ(times.steps().size(), 7);
  const std::vector<ProfiledGroup> lines = times.by_line();
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[0].label, times.steps()[0].lines);
  EXPECT_EQ(lines[0].calls, 6);
  EXPECT_EQ(lines[0].bytes, 3 * (2 + 3) * 256 * kRowBytes);
  EXPECT_EQ(lines[1].seconds, times.steps().back().seconds);
  EXPECT_THAT(calls_by_label(times.by_name()),
              ElementsAre("first=2", "first/mix=2", "later=4", "later/mix=4", "=1"));
  const std::string text = times.text();
  EXPECT_THAT(text,
              AllOf(::testing::ContainsRegex("\ngemm +3 "), HasSubstr("total moved  source\n"),
                    HasSubstr("2.5 MiB  later/mix\n"), HasSubstr("  (none)\n")));
  EXPECT_EQ(occurrences(text, "gemm"), 1);
}

TEST_P(Traffic, NamesThatShareAPlanHaveTheirOwnSteps) {
  const Tensor x = input({256});
  const Profile times = profile([&] {
    for (const char* name : {"a", "b", "a"}) {
      const ScopedName scope(name);
      exp(x).eval();
    }
  });
  EXPECT_THAT(calls_by_label(times.by_name()), ElementsAre("a=2", "b=1"));
  EXPECT_THAT(profile([&] { exp(x).eval(); }).text(), Not(HasSubstr("total time")));
}

}  // namespace
}  // namespace braze::test
