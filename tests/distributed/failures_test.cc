// Jobs that cannot finish end with a message.
#include <csignal>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "tests/distributed/ranks.h"

namespace braze::test {
namespace {

// Rank 1 does this instead of the second collective.
void fail_by(void (*mishap)()) {
  const Tensor x = ones({3}).eval();
  (void)all_reduce(x);
  barrier();
  set_timeout(std::chrono::seconds(2));
  if (rank() == 1) mishap();
  (void)all_reduce(x);
  std::cout << "a value has come back\n";
}

TEST(AsRank, DISABLED_Throws) {
  fail_by([] { throw std::runtime_error("a mistake of its own"); });
}
TEST(AsRank, DISABLED_Dies) {
  fail_by([] { raise(SIGKILL); });
}
TEST(AsRank, DISABLED_Exits) {
  fail_by([] { std::exit(0); });
}
TEST(AsRank, DISABLED_Stalls) {
  fail_by([] { std::this_thread::sleep_for(std::chrono::hours(1)); });
}

TEST(AsRank, DISABLED_StallsAtItsEnd) {
  barrier();
  set_timeout(std::chrono::seconds(2));
  if (rank() == 1) std::this_thread::sleep_for(std::chrono::hours(1));
}

// Each rank catches its errors, so that rank 1's second sum would meet the others' first.
void skip_by(const std::function<void()>& attempt) {
  for (int step = 0; step < 3; ++step) {
    try {
      if (step == 0 && rank() == 1) attempt();
      (void)all_reduce(ones({3}));
      std::cout << "a value has come back\n";
    } catch (const Error& error) {
      std::cout << error.what() << std::endl;  // NOLINT(performance-avoid-endl): the job is ended
    }
  }
}

TEST(AsRank, DISABLED_SkipsByAnArgument) {
  skip_by([] { (void)with_halo(ones({3}), 4); });
}
TEST(AsRank, DISABLED_SkipsByAnInput) {
  const Program step = compile([](const Tensors& x) { return all_reduce(x); }, {ones({3})});
  skip_by([&] { (void)step({ones({4})}); });
}
TEST(AsRank, DISABLED_SkipsByABody) {
  skip_by([] {
    const auto step = [](const Tensor& /*i*/, const Tensors& x) {
      return Tensors{all_reduce(x[0]).astype(DType::f64)};
    };
    (void)fori_loop(0, 2, step, {ones({3})});
  });
}
TEST(AsRank, DISABLED_SkipsByItsMemory) {
  skip_by([] {
    const absl::Cleanup restore = [] { set_memory_limit(INT64_MAX); };
    set_memory_limit(1 << 16);
    const auto step = [](const Tensor& /*i*/, const Tensors& x) { return all_reduce(x); };
    (void)fori_loop(0, 2, step, {ones({1 << 20})});
  });
}

std::string failure_of(const std::string& command) {
  const Shell::Outcome outcome = Shell().run(command);
  EXPECT_NE(outcome.status, 0) << outcome.out;
  EXPECT_NE(outcome.status, 124) << "it hangs";
  EXPECT_THAT(outcome.out, Not(HasSubstr("a value has come back")));
  return outcome.out;
}

TEST(Failures, ARankThatThrowsEndsTheJob) {
  EXPECT_THAT(failure_of(mpirun(3) + as_rank("Throws")),
              AllOf(HasSubstr("a mistake of its own"),
                    HasSubstr("braze: rank 1 ends the job: it exits with the status 1")));
}

TEST(Failures, ARankThatDiesEndsTheJob) {
  EXPECT_THAT(failure_of(mpirun(3) + as_rank("Dies")), ContainsRegex("rank 1 .* signal 9"));
}

TEST(Failures, ARankThatExitsEarlyIsNamed) {
  EXPECT_THAT(
      failure_of(mpirun(3) + as_rank("Exits")),
      ContainsRegex(
          "ranks 0, 2: all_reduce .* at .*failures_test.cc:[0-9]+; rank 1: the program's exit"));
}

TEST(Failures, ARankThatStallsIsNamedAfterTheTimeout) {
  EXPECT_THAT(failure_of(mpirun(3) + as_rank("Stalls")),
              ContainsRegex("no answer has come from rank 1 in all_reduce .* the timeout is 2 s"));
}

TEST(Failures, ARankThatStallsAfterItsLastCollectiveIsNamed) {
  EXPECT_THAT(failure_of(mpirun(3) + as_rank("StallsAtItsEnd")),
              HasSubstr("no answer has come from rank 1 in the program's exit"));
}

TEST(Failures, ARankThatCatchesAnErrorOfItsOwnPairsNoLaterCollective) {
  for (const auto& [program, call] : {std::pair{"SkipsByAnArgument", "with_halo"},
                                      {"SkipsByAnInput", "replay"},
                                      {"SkipsByABody", "fori_loop"},
                                      {"SkipsByItsMemory", "fori_loop"}}) {
    EXPECT_THAT(failure_of(mpirun(3) + as_rank(program)),
                ContainsRegex(absl::StrCat("out of step.*: rank 1: ", call, " at .*_test.cc")));
  }
}

TEST(Failures, BadSettingsAreNamed) {
  EXPECT_THAT(failure_of("BRAZE_TIMEOUT=soon " + as_rank("Throws")),
              HasSubstr("BRAZE_TIMEOUT is \"soon\", but must be a number of seconds"));
  EXPECT_THAT(failure_of("BRAZE_NCCL=yes " + mpirun(2) + as_rank("Throws")),
              HasSubstr("BRAZE_NCCL is \"yes\", but must be 0 or 1"));
}

TEST(AsRank, DISABLED_LoadsProgramsThatDoNotFit) {
  const Tensor x = ones({3});
  const auto save = [&](const std::string& file, Tensor (*f)(const Tensor&)) {
    const Program program = compile([f](const Tensors& in) { return Tensors{f(in[0])}; }, {x});
    if (rank() == 0) program.save(file);
    barrier();
  };
  save("shard", [](const Tensor& all) { return shard(all); });
  save("gradient", [](const Tensor& all) {
    return grad([](const Tensors& in) { return sum(shard(in[0])); }, {all})[0];
  });
  if (rank() == 1) {
    for (const char* file : {"shard", "gradient"})
      EXPECT_REFUSED(Program::load(file),
                     "takes the shard of rank 0 of 2, and this is rank 1 of 2");
  }
  save("uneven", [](const Tensor& all) { return reduce_scatter(all); });
  EXPECT_REFUSED(Program::load("uneven")({x}),
                 "rank 1: the program was traced on a rank whose part");
  const Program alone = Program::load(fixture("programs/version_2/collectives.braze"));
  EXPECT_REFUSED(alone({ones({4, 3})}), "traced for a group of 1 rank, and this one has 2");
}

TEST(Failures, ASavedProgramOfAnotherRankOrGroupIsRefused) {
  EXPECT_THAT(Shell().output_of(mpirun(2) + as_rank("LoadsProgramsThatDoNotFit")),
              HasSubstr("[  PASSED  ]"));
}

// One rank on each of two machines, which are network namespaces that `two-hosts` makes.
class TwoHosts : public ::testing::Test {
 protected:
  void SetUp() override {
    if (Shell().run(on_two_hosts("true")).status != 0)
      GTEST_SKIP() << "it needs network namespaces";
  }

  static std::string on_two_hosts(const std::string& command) {
    return absl::StrCat("ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 timeout 100 '",
                        fixture("two-hosts").string(), "' ", command);
  }
};

TEST_F(TwoHosts, Communicate) {
  const std::string output = Shell().output_of(
      on_two_hosts(own_program().string() +
                   " '--gtest_filter=EachRank.ReducesAList*:EachRank.Divides*:EachRank.MayDrop*'"));
  EXPECT_EQ(occurrences(output, "3 tests."), 2) << output;
}

TEST_F(TwoHosts, EndIfARankIsKilled) {
  EXPECT_THAT(failure_of(on_two_hosts(as_rank("Dies"))), ContainsRegex("rank 1 .* signal 9"));
}

void cut_link() { ASSERT_EQ(std::system("ip link set dev wire down"), 0); }

TEST(AsRank, DISABLED_CutsItsLink) { fail_by(cut_link); }

TEST(AsRank, DISABLED_CutsItsLinkInMidMessage) {
  const Tensor x = ones({1 << 24}).eval();
  (void)all_reduce(x);
  set_timeout(std::chrono::seconds(2));
  if (rank() == 1) {
    std::thread([] {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      cut_link();
    }).detach();
  }
  while (true) (void)all_reduce(x);
}

TEST_F(TwoHosts, EndIfTheirLinkIsCut) {
  for (const char* program : {"CutsItsLink", "CutsItsLinkInMidMessage"}) {
    EXPECT_THAT(failure_of(on_two_hosts(as_rank(program))),
                HasSubstr("no answer has come from rank 1 in all_reduce"));
  }
}

}  // namespace
}  // namespace braze::test
