// The debug modes, the profiler, and what the environment variables make a process do.
#include <dlpack/dlpack.h>

#include <limits>

#include "frontend/trace/to_graph.h"
#include "runtime/compile/compiler.h"
#include "runtime/compile/disk_cache.h"
#include "runtime/compile/planning.h"
#include "tests/support/device_test.h"
#include "tests/support/shell.h"
#include "tests/support/stages.h"

namespace braze::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsNan;
using ::testing::Not;
using ::testing::SizeIs;
using ::testing::ThrowsMessage;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInf = std::numeric_limits<float>::infinity();

int64_t launches(Device device, const std::function<void()>& work) {
  const int64_t before = stats(device).kernels_launched;
  work();
  return stats(device).kernels_launched - before;
}

// Views, moving offsets, a gather, an update and a value with two readers.
Tensors mixed(const Tensors& in) {
  Tensor x = in[0].T()[slice(1, 5)] * 2 + roll(in[0], 3, 1).T()[slice(2, 6)];
  const Tensor picked = take(x, in[1]);
  x.set(0, picked[1]);
  return {x - max(x, 1, keepdims), picked, picked.T(), in[0]};
}

BRAZE_DEVICE_SUITE(Debugging);

TEST_P(Debugging, WithoutFusionEachOperationIsALaunch) {
  const Tensor x = input({100});
  const auto f = [](const Tensors& in) { return Tensors{exp(in[0] * 2) + in[0]}; };
  const Program program = compile(f, {x});
  {
    const ScopedOption unfused(Fuse::no);
    EXPECT_EQ(launches(device(), [&] { eval(f({x})); }), 3);
    EXPECT_EQ(launches(device(), [&] { program(x); }), 3);
    const ScopedOption fused(Fuse::yes);
    EXPECT_EQ(launches(device(), [&] { program(x); }), 1);
  }
  EXPECT_EQ(launches(device(), [&] { program(x); }), 1);
}

TEST_P(Debugging, NoModeChangesAValue) {
  const Tensors in = {input({5, 7}), tensor<int>({3, 0, -1})};
  const Program program = compile(mixed, in);
  const Tensors expected = program(in);
  const auto expect_the_same = [&](auto option) {
    const ScopedOption scope(option);
    EXPECT_THAT(mixed(in), HasBitsOf(expected));
    EXPECT_THAT(program(in), HasBitsOf(expected));
  };
  expect_the_same(Fuse::no);
  expect_the_same(WaitEachStep::yes);
  expect_the_same(LineInfo::yes);
  expect_the_same(CheckNans::yes);
}

TEST_P(Debugging, StepsThatShareCountersAndScratchRunOneAtATime) {
  const Tensor x = input({1 << 20}, DType::i32);
  const auto f = [&] { return cumulative_sum(x - sum(x)); };
  const Tensor expected = f().eval();
  const ScopedOption waiting(WaitEachStep::yes);
  EXPECT_THAT(f(), HasBitsOf(expected));
}

TEST_P(Debugging, ABadIndexSpoilsOnlyWhatDependsOnIt) {
  const auto expect_one_spoilt = [&](auto option) {
    const ScopedOption scope(option);
    const Tensor x = tensor<int>({1, 2});
    const Tensor bad = take(x * 2, tensor<int>({7})) + 1;
    const std::string line = line_before(1);
    const Tensor good = x * 2;
    eval({bad, good});
    EXPECT_THAT(good.to_vector<int>(), ElementsAre(2, 4));
    EXPECT_THAT([&] { (void)bad.item<int>(); }, ThrowsMessage<Error>(HasSubstr(line)));
  };
  expect_one_spoilt(Fuse::no);
  expect_one_spoilt(WaitEachStep::yes);
}

TEST_P(Debugging, WithoutFusionAChainKeepsOneIntermediate) {
  const Tensor x = input({1 << 16});
  Tensor y = x;
  for (int i = 0; i < 20; ++i) y = y + 1;
  const ScopedOption unfused(Fuse::no);
  reset_peak_bytes(device());
  const int64_t before = stats(device()).bytes_in_use;
  y.eval();
  EXPECT_EQ(stats(device()).peak_bytes - before, 4 << 16);
}

TEST_P(Debugging, TheFirstNanNamesItsLineOperandsAndPosition) {
  const Tensor x = tensor<float>({1, 2, 3, 4, 0.5, 6}, {2, 3});
  const std::string line = line_before(-2);
  const auto f = [](const Tensors& in) {
    const Tensor logs = log(in[0] - 1);
    return Tensors{sum(sqrt(abs(logs)))};
  };
  const Tensor y = f({x})[0];
  const Program program = compile(f, {x});
  {
    const ScopedOption checked(CheckNans::yes);
    const auto stops = ThrowsMessage<Error>(AllOf(
        HasSubstr("the log at "), EndsWith(line + " makes a NaN from -0.5, at [1,1] of f32[2,3]")));
    EXPECT_THAT([&] { y.eval(); }, stops);
    EXPECT_THAT([&] { program(x); }, stops);
  }
  EXPECT_THAT(y.item<float>(), IsNan());
}

TEST_P(Debugging, NansInTheDataPassButHideNoNewOne) {
  const ScopedOption checked(CheckNans::yes);
  const Tensor x = tensor<float>({kNan, 1, kInf, -kInf}, {2, 2});
  EXPECT_EQ(sum(where(isnan(x * 2), 1, 0)).item<int>(), 1);
  EXPECT_THAT(sum(x[0]).item<float>(), IsNan());
  EXPECT_THAT([&] { (x * 0).eval(); },
              ThrowsMessage<Error>(HasSubstr("from inf and 0, at [1,0] of f32[2,2]")));
  EXPECT_THAT([&] { sum(x, 1).eval(); },
              ThrowsMessage<Error>(AllOf(HasSubstr("the sum at"), HasSubstr("at [1,0]"))));
  EXPECT_THAT([&] { matmul(x[slice(1, 2)], ones({2, 2}, DType::f32, device())).eval(); },
              ThrowsMessage<Error>(HasSubstr("the matmul at")));
  EXPECT_THAT([&] { sqrt(tensor<float>({-4}).astype(DType::bf16)).eval(); },
              ThrowsMessage<Error>(HasSubstr("from -4, at [0] of bf16[1]")));
}

TEST_P(Debugging, ANanThatWhereDiscardsIsNoFault) {
  const ScopedOption checked(CheckNans::yes);
  const Tensor x = tensor<float>({-1, 1});
  const Tensor masked = tensor<float>({-kInf, -kInf});
  EXPECT_THAT(where(x > 0, log(x) * 2, 7).to_vector<float>(), ElementsAre(7, 0));
  EXPECT_EQ(nn::logsumexp(logaddexp(masked, masked)).item<float>(), -kInf);
  const auto stops = ThrowsMessage<Error>(HasSubstr("the log at"));
  EXPECT_THAT([&] { where(x < 0, log(x) * 2, 7).eval(); }, stops);
  EXPECT_THAT([&] { where(log(x) > 0, x, 7).eval(); }, stops);
}

TEST_P(Debugging, AProfileHasEachStepWithItsLinesAndBytes) {
  const Tensor x = input({512, 256});
  const Tensor w = input({256, 128});
  const std::string first = line_before(-2);
  const auto f = [](const Tensors& in) {
    const Tensor scaled = exp(in[0]);
    return Tensors{matmul(scaled, in[1])};
  };
  const Program program = compile(f, {x, w});
  Tensors result;
  const Profile times = profile([&] {
    eval(f({x, w}));
    for (int i = 0; i < 2; ++i) result = program(x, w);
  });
  EXPECT_THAT(result, HasBitsOf(program(x, w)));
  ASSERT_THAT(times.steps(), SizeIs(2));
  EXPECT_EQ(times.steps()[0].name, "elementwise_exp");
  EXPECT_THAT(times.steps()[0].lines, EndsWith(first));
  EXPECT_EQ(times.steps()[0].bytes, 2 * 512 * 256 * 4);
  EXPECT_EQ(times.steps()[1].name, "gemm");
  for (const ProfiledStep& step : times.steps()) {
    EXPECT_EQ(step.device, device());
    EXPECT_EQ(step.calls, 3);
    EXPECT_GT(step.seconds, 0);
    EXPECT_GT(step.share_of_copy_rate, 0);
  }
  EXPECT_THAT(times.text(), AllOf(HasSubstr("of a copy"), HasSubstr(first)));
}

TEST_P(Debugging, AProfileCountsOnlyTheBytesThatAStepCanReach) {
  Tensor table = input({1024, 256});
  const Tensor ids = tensor<int>({5, 9});
  const Tensor row = input({256});
  const Profile times = profile([&] {
    take(table, ids).eval();
    table.set(3, row).eval();
  });
  ASSERT_THAT(times.steps(), SizeIs(2));
  EXPECT_EQ(times.steps()[0].bytes, 2 * 4 + 2 * 2 * 256 * 4);
  EXPECT_LE(times.steps()[1].bytes, 3 * 256 * 4);
}

// Programs that write over their own input, which is the caller's memory.
class BoundDebugging : public DeviceTest {
 protected:
  void SetUp() override {
    require_addresses();
    DeviceTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    exported_ = to_dlpack(tensor<float>({0, -100}));
    memory_ = borrow(static_cast<float*>(exported_->dl_tensor.data), {2}, device());
  }
  void TearDown() override {
    if (exported_ != nullptr) exported_->deleter(exported_);
  }

  [[nodiscard]] BoundProgram bound(const std::function<Tensor(const Tensor&)>& f) const {
    return compile([&](const Tensors& in) { return Tensors{f(in[0])}; }, {memory_})
        .bind({memory_}, {memory_});
  }

  DLManagedTensor* exported_ = nullptr;
  Tensor memory_;
};
BRAZE_ON_EVERY_DEVICE(BoundDebugging);

TEST_P(BoundDebugging, AProfileSeesBoundRunsAndEvalInto) {
  const BoundProgram program = bound([](const Tensor& x) { return x + 1; });
  const Profile times = profile([&] {
    program.run();
    program.run();
    eval_into({memory_}, {memory_ * 2});
  });
  ASSERT_THAT(times.steps(), SizeIs(2));
  EXPECT_EQ(times.steps()[0].calls, 2);
  EXPECT_THAT(times.steps()[1].name, HasSubstr("multiply"));
  EXPECT_THAT(times.steps()[1].lines, HasSubstr("debugging_test.cc:"));
  EXPECT_THAT(memory_.to_vector<float>(), ElementsAre(4, -196));
}

TEST_P(BoundDebugging, TheModesOfEachRunApply) {
  const BoundProgram program = bound([](const Tensor& x) { return (x + 1) * 2 - x; });
  {
    const ScopedOption unfused(Fuse::no);
    EXPECT_EQ(launches(device(), [&] { program.run(); }), 3);
    EXPECT_EQ(launches(device(), [&] { eval_into({memory_}, {memory_ * 2 + 1}); }), 2);
  }
  EXPECT_EQ(launches(device(), [&] { program.run(); }), 1);
  const ScopedOption lines(LineInfo::yes);
  const ScopedOption waiting(WaitEachStep::yes);
  program.run();
  EXPECT_THAT(memory_.to_vector<float>(), ElementsAre(9, -191));
}

TEST_P(BoundDebugging, ANanStopsARunBeforeItWrites) {
  const BoundProgram program = bound([](const Tensor& x) { return sqrt(x); });
  const ScopedOption nans(CheckNans::yes);
  EXPECT_THAT([&] { program.run(); },
              ThrowsMessage<Error>(
                  ContainsRegex("the sqrt at .*debugging_test.cc:[0-9]+ makes a NaN from -100")));
  EXPECT_THAT([&] { eval_into({memory_}, {log(memory_)}); },
              ThrowsMessage<Error>(HasSubstr("the log at ")));
  EXPECT_THAT(memory_.to_vector<float>(), ElementsAre(0, -100));
}

TEST_P(BoundDebugging, ABadIndexIsReportedWithoutFusionToo) {
  const BoundProgram program = bound([](const Tensor& x) { return take(x, x.astype(DType::i32)); });
  const ScopedOption unfused(Fuse::no);
  program.run();
  EXPECT_THAT([&] { program.check(); },
              ThrowsMessage<Error>(HasSubstr("take: an index is out of range")));
  EXPECT_NO_THROW(program.check());
}

TEST_P(Debugging, CompositesAndDecompositionsRunWithoutFusion) {
  const Tensor a = input({5, 5}, DType::f64);
  const auto f = [&] {
    const auto [q, r] = linalg::qr(nn::layer_norm(a) + eye(5, DType::f64, device()));
    return matmul(q, r);
  };
  const Tensor fused = f().eval();
  const ScopedOption nans(CheckNans::yes);
  EXPECT_LT(max(abs(f() - fused)).item<double>(), 1e-12);
  EXPECT_THAT([&] { nn::softmax(a + kInf).eval(); },
              ThrowsMessage<Error>(ContainsRegex("the subtract at .*debugging_test.cc")));
}

TEST_P(Debugging, AProfileEndsWithItsFunction) {
  const Tensor x = input({8});
  EXPECT_THROW((void)profile([] { throw std::range_error("mine"); }), std::range_error);
  EXPECT_THROW((void)profile({}), Error);
  const Profile outer = profile([&] {
    EXPECT_THAT(profile([&] { (x + 1).eval(); }).steps(), SizeIs(1));
    (x * 2).eval();
  });
  ASSERT_THAT(outer.steps(), SizeIs(1));
  EXPECT_EQ(outer.steps()[0].name, "elementwise_multiply");
  EXPECT_THAT(profile([&] { (void)(x + 1); }).text(), HasSubstr("No step ran"));
}

// The unchanged programs that the tests below run under each variable.
Tensor scaled_sum(const Tensor& x, double scale) { return sum(x * scale); }

TEST(Subject, DISABLED_Sums) {
  const Tensor small = asarray({1.F, 2.F, 3.F});
  const Tensor large = asarray({1.F, 2.F, 3.F, 4.F, 5.F});
  for (int scale = 2; scale < 6; ++scale)
    EXPECT_EQ(scaled_sum(small, scale).item<int>(), 6 * scale);
  EXPECT_EQ(scaled_sum(large, 2).item<int>(), 30);
  const Program program = compile([](const Tensors& in) { return Tensors{in[0] + 1}; }, {small});
  EXPECT_THAT(program(small)[0].to_vector<float>(), ElementsAre(2, 3, 4));
  std::cout << "launched " << stats().kernels_launched << "\n";
}

// A scale of 0 cannot go into the library's call.
TEST(Subject, DISABLED_ScalesAProduct) {
  const Tensor x = ones({64, 64}).eval();
  for (const int scale : {2, 3, 0}) (matmul(x, x) * scale).eval();
}

std::string subject(const std::string& variables, const char* name = "Sums") {
  return absl::StrCat(variables, " '", own_program().string(), "' --gtest_filter=Subject.*", name,
                      " --gtest_also_run_disabled_tests");
}

TEST_P(Debugging, DumpWritesEachDistinctGraphOnce) {
  const Shell shell(device_name());
  EXPECT_EQ(shell.log_of(subject("BRAZE_DUMP=new/dump")), "");
  const std::string names = shell.output_of("ls new/dump");
  EXPECT_EQ(occurrences(names, "-debugging_test-"), 3) << names;
  EXPECT_THAT(shell.output_of("braze inspect new/dump/002-*.ir"),
              AllOf(HasSubstr("Plan for " + (on_cuda() ? "sm_" : device_name())),
                    HasSubstr("f32[5]"), HasSubstr("debugging_test.cc:")));
  save(shell.path("x.npy"), asarray({1.F, 1.F, 3.F}, Device::cpu()));
  EXPECT_THAT(shell.output_of("braze run new/dump/001-*.ir x.npy"), HasSubstr("10"));

  EXPECT_EQ(shell.log_of(subject("BRAZE_DUMP=few BRAZE_DUMP_LIMIT=1")),
            "braze: BRAZE_DUMP stops after 1 graph; BRAZE_DUMP_LIMIT allows more\n");
  EXPECT_EQ(occurrences(shell.output_of("ls -A few"), "\n"), 1);
}

TEST_P(Debugging, TheLogSaysWhatWasCompiledAndWhyAgain) {
  const Shell shell(device_name());
  const std::string cold = shell.log_of(subject("BRAZE_CACHE_DIR=cache BRAZE_LOG=1"));
  EXPECT_EQ(occurrences(cold, ": planned 1 step in "), 3) << cold;
  EXPECT_THAT(cold, AllOf(ContainsRegex("compiled rows_sum[a-z_]* in "),
                          ContainsRegex("again because the input at .* is f32.5., and was f32.3."),
                          Not(HasSubstr("found the plan"))));
  const std::string warm = shell.log_of(subject("BRAZE_CACHE_DIR=cache BRAZE_LOG=2"));
  EXPECT_THAT(warm, AllOf(HasSubstr("from the disk cache"), Not(HasSubstr("compiled"))));
  EXPECT_EQ(occurrences(warm, "found the plan in the cache"), 4) << warm;
  EXPECT_THAT(shell.log_of(subject("BRAZE_LOG=1", "ScalesAProduct")),
              ContainsRegex("again because the scalar at .* is 0, and was 2"));
}

TEST_P(Debugging, TheEnvironmentSetsTheModes) {
  const Shell shell(device_name());
  EXPECT_THAT(shell.output_of(subject("")), HasSubstr("launched 6\n"));
  EXPECT_THAT(shell.output_of(subject("BRAZE_DEBUG=unfused,wait")), HasSubstr("launched 11\n"));
  shell.write("root.ir", "%x = f32[] constant {0xc0800000}\n%y = f32[] sqrt %x\nreturn %y\n");
  EXPECT_THAT(shell.error_of("BRAZE_DEBUG=nans braze run root.ir"),
              HasSubstr("the sqrt at root.ir:2 makes a NaN from -4\n"));
}

TEST(LineInformation, PointsIntoASourceThatIsKept) {
  if (!tests_nvrtc()) GTEST_SKIP() << "NVRTC is left out";
  const Tensor x = asarray({1.F, 2.F}, Device::cpu());
  const ir::Target target = ir::cuda_target(90);
  const ir::Plan plan = runtime::make_plan(frontend::to_graph({x + 1}).graph, {target}).value();
  const ir::Kernel& kernel = *plan.steps[0].launches[0].kernel;
  const absl::StatusOr<std::string> plain = runtime::kernel_binary(kernel, target);

  const std::string source = runtime::compiler_for(target).source(kernel, target).value();
  const fs::path kept = runtime::DiskCache::of_process().keep_source(source).value();
  fs::remove(kept);
  EXPECT_THAT(runtime::kernel_binary(kernel, target, {.line_info = true}).value(),
              HasSubstr(kept.filename().string()));
  EXPECT_EQ(contents_of(kept), source);
  EXPECT_THAT(plain.value(), Not(HasSubstr(".debug_line")));
}

TEST_P(Debugging, NsightGetsARangeForEachPlanAndStep) {
  const fs::path recorder = own_program().parent_path() / "libnvtx_recorder.so";
  if (!fs::exists(recorder)) GTEST_SKIP() << "built without CUDA";
  const std::string output =
      Shell(device_name()).output_of(subject("NVTX_INJECTION64_PATH='" + recorder.string() + "'"));
  EXPECT_THAT(output, ContainsRegex("<plan at [^>]*debugging_test.cc:[0-9]+>"
                                    "<elementwise_add at [^>]*debugging_test.cc:[0-9]+></></>"));
  EXPECT_EQ(occurrences(output, "<plan at "), 6);
}

TEST(Environment, AMalformedVariableIsNamed) {
  const Shell shell;
  shell.write("one.ir", "%x = i64[2] iota\nreturn %x\n");
  EXPECT_THAT(shell.error_of("BRAZE_DEBUG=nan braze run one.ir"),
              HasSubstr("BRAZE_DEBUG is \"nan\", but must be some of unfused"));
  EXPECT_THAT(shell.error_of("BRAZE_LOG=yes braze run one.ir"), HasSubstr("must be 0, 1 or 2"));
  EXPECT_THAT(shell.error_of("BRAZE_DUMP_LIMIT=-1 braze run one.ir"),
              HasSubstr("BRAZE_DUMP_LIMIT"));
  EXPECT_THAT(shell.error_of("BRAZE_DUMP=one.ir braze run one.ir"),
              HasSubstr("BRAZE_DUMP: cannot write"));
}

}  // namespace
}  // namespace braze::test
