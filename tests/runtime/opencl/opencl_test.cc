// What is particular to OpenCL. Its values are tested by every suite's /opencl cases.
#include <dlfcn.h>

#include <map>

#include "braze/interop.h"
#include "frontend/trace/to_graph.h"
#include "runtime/compile/planning.h"
#include "tests/runtime/child_process.h"
#include "tests/support/errors.h"
#include "tests/support/product_checks.h"
#include "tests/support/shell.h"
#include "tests/support/simulator/targets.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

bool has_loaded(const char* library) { return dlopen(library, RTLD_NOW | RTLD_NOLOAD) != nullptr; }

// The suite Child holds the programs that other tests start.
TEST(Child, LeavesOpenClAlone) {
  if (std::getenv("STARTED_BY_TEST") == nullptr) GTEST_SKIP() << "another test runs it";
  EXPECT_EQ(sum(arange(4)).item<int>(), 6);
  EXPECT_THAT(available_devices(), Not(::testing::Contains(Device::opencl())));
  EXPECT_FALSE(has_loaded("libOpenCL.so.1"));
}

TEST(Child, BuildsAnOpenClKernel) {
  if (std::getenv("STARTED_BY_TEST") == nullptr) GTEST_SKIP() << "another test runs it";
  EXPECT_THAT((asarray({1, 2}) * 3).to_vector<int>(), ::testing::ElementsAre(3, 6));
}

TEST(Child, LacksOpenClFeatures) {
  if (std::getenv("STARTED_BY_TEST") == nullptr) GTEST_SKIP() << "another test runs it";
  const Tensor x = Generator(1).normal({512, 512}).eval();
  const Tensor wide = x.astype(f64) + 1;
  const std::string line = line_before(1);
  EXPECT_REFUSED(sum(wide).eval(), "opencl:0 (");
  EXPECT_REFUSED(sum(wide).eval(), ") has no f64, which astype at ");
  EXPECT_REFUSED(sum(wide).eval(), line);
  EXPECT_REFUSED(scatter_add(zeros({3}, i64), {asarray({1, 1})}, asarray<int64_t>({2, 3})).eval(),
                 "has no 64-bit atomics");
  EXPECT_EQ(explain({matmul(x, x)}).library_call_count(), 0);
  EXPECT_LT(relative_error(matmul(x, x * 3).to(Device::cpu()),
                           matmul(x.to(Device::cpu()), x.to(Device::cpu())) * 3),
            few_roundings(f32));
  EXPECT_FALSE(has_loaded("libclblast.so.1"));
}

TEST(DescribedOpenCl, IsNeverLoadedUnlessItIsChosen) {
  Process("LeavesOpenClAlone", {"STARTED_BY_TEST=1"}).finish();
}

TEST(DescribedOpenCl, NoKernelWaitsForAnother) {
  const Tensor x = ones({1 << 22}, f32, Device::cpu()).eval();
  for (const Tensor& y : {cumulative_sum(x), sum(x)}) {
    const Report report = explain({y}, "opencl");
    EXPECT_EQ(report.kernel_count(), 2);
    EXPECT_THAT(report.source(),
                AllOf(HasSubstr("__kernel void"), Not(HasSubstr("while")), Not(HasSubstr("atom"))));
  }
}

TEST(DescribedOpenCl, SolversAreSaidToRunOnTheHost) {
  const Tensor a = eye(8, f32, Device::cpu()).eval();
  EXPECT_THAT(explain({linalg::inv(a)}, "opencl").text(), HasSubstr("copied to the host"));
}

TEST(DescribedOpenCl, TemporariesShareNoBufferThatIsTooLarge) {
  constexpr int64_t kBytes = int64_t{64} * 64 * 4;
  const Tensor x = Generator(1).normal({64, 64}, f32, Device::cpu()).eval();
  const Tensor a = sort(x);
  const Tensor b = sort(a.T());
  const Tensor y = sum(sort(b.T()) * a * b, 0);
  ir::Target target = small_opencl_target(0);
  target.max_buffer_bytes = 3 * kBytes / 2;
  const ir::Plan plan = runtime::make_plan(frontend::to_graph({y}).graph, {target}).value();
  EXPECT_EQ(std::ranges::max(plan.buffers, {}, &ir::Buffer::bytes).bytes, kBytes);
  EXPECT_THAT(y, IsWithinOn(target, few_roundings(f32)));
}

TEST(DescribedOpenCl, WhatAProductAndASumBothReadIsStoredOnce) {
  const Tensor x = zeros({512, 8192}, f32, Device::cpu()).eval();
  const Tensor thin = zeros({8192, 2}, f32, Device::cpu()).eval();
  const Tensor wide = zeros({8192, 256}, f32, Device::cpu()).eval();
  const Tensor y = tanh(exp(x));
  EXPECT_LT(explain({matmul(y, thin), matmul(y, wide)}, "opencl").peak_bytes(), x.size() * 6);
}

TEST(DescribedOpenCl, GeneratedProductsTakeLargerTilesWhereThoseFillTheDevice) {
  ir::Target target = small_opencl_target(0);
  target.sm_count = 1;
  Generator random(1);
  for (const auto& [m, n] : {std::pair(250, 125), {60, 190}}) {
    const Tensor a = random.normal({19, m}, f32, Device::cpu()).eval();
    const Tensor b = random.normal({19, n}, f32, Device::cpu()).eval();
    const Tensor y = matmul(a.T(), b);
    const ir::Plan plan = runtime::make_plan(frontend::to_graph({y}).graph, {target}).value();
    EXPECT_EQ(plan.steps.at(0).launches.at(0).blocks(), m > n ? 2 : 3);
    EXPECT_THAT(y, IsWithinOn(target, few_roundings(f32)));
  }
}

class OpenCl : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(, OpenCl, ::testing::Values(Device::opencl()), DeviceTest::case_name);

TEST_P(OpenCl, TensorsMoveBetweenAnyTwoDevices) {
  const Tensor x = input({3, 50});
  for (const Device other : available_devices())
    EXPECT_THAT((x.to(other) * 2).to(device()), HasBitsOf(x + x)) << other;
  EXPECT_REFUSED(x + x.to(Device::cpu()), "opencl:0");
  EXPECT_REFUSED(x.to(Device::opencl(63)), "opencl:63 is not available");
}

TEST_P(OpenCl, ItsMemoryIsNotSharedWithOtherLibraries) {
  float value = 0;
  EXPECT_REFUSED(borrow(&value, {1}, device()), "has no addresses");
  EXPECT_REFUSED(to_dlpack(input({3})), "move the tensor with to");
}

TEST_P(OpenCl, AMissingFeatureIsAnErrorThatNamesTheDeviceAndTheLine) {
  Process("LacksOpenClFeatures", {"STARTED_BY_TEST=1", "BRAZE_DEVICE=opencl",
                                  "BRAZE_OPENCL_DISABLE=f64,atomics64,clblast,subgroups"})
      .finish();
}

TEST_P(OpenCl, ProcessesThatBuildOneKernelShareNoFileOfPocl) {
  const ScratchFolder builds;
  const auto count_after_a_run = [&] {
    const ScratchFolder cache;
    Process("BuildsAnOpenClKernel",
            {"STARTED_BY_TEST=1", "BRAZE_DEVICE=opencl", "BRAZE_CACHE_DIR=" + cache.path(),
             "POCL_CACHE_DIR=" + builds.path()})
        .finish();
    return std::ranges::count(builds.files(), std::filesystem::path("program.bc"),
                              &std::filesystem::path::filename);
  };
  const auto first = count_after_a_run();
  if (first == 0) GTEST_SKIP() << "the driver is not PoCL";
  EXPECT_EQ(count_after_a_run(), 2 * first);
}

TEST_P(OpenCl, LargeProductsGoToClBlast) {
  const int64_t n = 1100;
  const Tensor a = input({130, n + 3})[{slice(), slice(3, none)}];
  const Tensor b = input({130, n});
  const Tensor c = input({n, n});
  const Tensor y = 2 * matmul(a.T(), b) + c;
  EXPECT_EQ(explain({y}).library_call_count(), 1);
  const auto on_cpu = [](const Tensor& x) { return x.to(Device::cpu()); };
  EXPECT_LT(relative_error(on_cpu(y), 2 * matmul(on_cpu(a).T(), on_cpu(b)) + on_cpu(c)),
            few_roundings(f32));
}

TEST_P(OpenCl, TheCommandShowsDevicesAndSource) {
  const Shell shell("opencl");
  shell.write("y.ir", "%0 = f32[8] parameter {0, 16, 0}\n%1 = f32[8] negate %0\nreturn %1\n");
  EXPECT_THAT(shell.output_of("braze info"),
              AllOf(HasSubstr("opencl:0"), HasSubstr("of local memory")));
  for (const std::string target : {"opencl", "opencl:0"})
    EXPECT_THAT(shell.output_of("braze inspect y.ir --show opencl --target " + target),
                HasSubstr("__kernel"));
  EXPECT_THAT(shell.error_of("BRAZE_OPENCL_DISABLE=f16 braze info"), HasSubstr("may list only"));
}

TEST_P(OpenCl, UsersFunctionsFuseAndKeepTheirNames) {
  const auto with_helper = [](const char* name, const std::string& body) {
    return CustomFunction::from_source(
        Language::opencl, name, 1,
        absl::StrCat("\xEF\xBB\xBF#define TWO 2\r\n__constant int offsets[] = {1, 2};  /* f( */\r\n"
                     "typedef struct { T x; } box;\r\nenum { kFirst, kSecond };\r\n"
                     "T helper(box b) { return ",
                     body, "; }\r\nT ", name,
                     "(T x) { box b = {x}; return helper(b) + offsets[kSecond]; }"));
  };
  const CustomFunction twice = with_helper("twice", "b.x * TWO");
  const CustomFunction squared = with_helper("squared", "b.x * b.x");
  const auto lerp =
      CustomFunction::from_expression(Language::opencl, "lerp", {"a", "b"}, "mix(a, b, (T)0)");
  const Tensor x = input({100});
  const Tensor y = lerp(squared(twice(x)), x) + twice(x.astype(i32));
  EXPECT_EQ(explain({y}).kernel_count(), 1);
  EXPECT_THAT(y, HasBitsOf(square(x * 2 + 2) + 2 + (x.astype(i32) * 2 + 2)));
  lerp.check();
  EXPECT_REFUSED(lerp(x.to(Device::cpu()), 1), "OpenCL source cannot run on the CPU");
}

TEST_P(OpenCl, AUsersPragmasAndMacrosEndWithTheirSource) {
  const auto same = CustomFunction::from_source(
      Language::opencl, "same", 1,
      "#pragma OPENCL FP_CONTRACT ON\n#ifndef M_PI_F\n#define M_PI_F 3\n#endif\n"
      "T same(T x) { return x; }");
  const auto turns =
      CustomFunction::from_expression(Language::opencl, "turns", {"x"}, "x / M_PI_F");
  const Tensor x = input({64});
  EXPECT_THAT(same(x) * x - (x * x).eval(), HasBitsOf(zeros({64})));
  EXPECT_THAT(turns(same(x)), HasBitsOf(turns(x).eval()));
}

CustomKernel::Definition reversal() {
  return {.name = "reverse",
          .source = R"(
    __kernel void reverse(__global const T* x, __global T* out,  // one row, for each group
                          __global int* count, T scale, int columns, __local T* row)
    {
      __local int seen;
      const size_t start = get_group_id(1) * columns;
      if (get_local_id(0) == 0) seen = 1;
      for (int i = get_local_id(0); i < columns; i += get_local_size(0)) row[i] = x[start + i];
      barrier(CLK_LOCAL_MEM_FENCE);
      for (int i = get_local_id(0); i < columns; i += get_local_size(0))
        out[start + i] = scale * row[columns - 1 - i];
      if (get_local_id(0) == 0) atomic_add(count, seen);
    })",
          .scalars = 1,
          .launch = [](const Tensors& in, const Scalars& /*scalars*/) -> KernelLaunch {
            const Shape& shape = in[0].shape();
            return {.outputs = {{shape}, {{}, i32}},
                    .grid = {1, shape[0]},
                    .block = 64,
                    .scalars = {shape[1]},
                    .shared_bytes = shape[1] * 8,
                    .zero_outputs = true};
          },
          .language = Language::opencl};
}

TEST_P(OpenCl, UsersKernelsRunOnTemporariesAndInSavedPrograms) {
  const CustomKernel reverse(reversal());
  const auto f = [&](const Tensors& x) -> Tensors {
    const Tensors once = reverse({x[0] + 1}, {0.5});
    return {reverse({once[0] * once[1]}, {2})[0] - 1};
  };
  const Tensor x = input({4, 300});
  const Tensor expected = (x + 1) * 4 - 1;
  EXPECT_THAT(f({x})[0], HasBitsOf(expected));
  const ScratchFolder folder;
  compile(f, {x}).save(folder.path() + "/p.braze");
  EXPECT_THAT(Program::load(folder.path() + "/p.braze")({x})[0], HasBitsOf(expected));
  EXPECT_REFUSED(eval(Program::load(folder.path() + "/p.braze")({x.to(Device::cpu())})),
                 "as OpenCL source, which the CPU cannot run");
}

TEST_P(OpenCl, ABatchMayHaveMoreBuffersThanOneLaunchHolds) {
  // Large tensors have a buffer each, and small ones share.
  for (const int64_t length : {70'000, 1000}) {
    Tensors x;
    Tensors y;
    for (int i = 0; i < 40; ++i) x.push_back(full({length}, i, i32).eval());
    for (const Tensor& each : x) y.push_back(each * 3);
    EXPECT_LT(explain(y).kernel_count(), 8);
    eval(y);
    for (int i = 0; i < 40; ++i) EXPECT_THAT(y[i].to_vector<int>(), testing::Each(3 * i));
  }
}

TEST_P(OpenCl, SmallBlocksKeepTheirValuesAsOthersComeAndGo) {
  constexpr int64_t kLength = 30'000;  // 8 of these fill a buffer
  std::map<int, Tensor> held;
  for (int i = 0; i < 120; ++i) {
    held.emplace(i, asarray(std::vector<int>(kLength, i), {kLength}));
    if (i % 3 == 0) held.erase(i / 2);
    // Setting a limit gives the freed blocks back.
    if (i % 25 == 0) set_memory_limit(INT64_MAX - 1, device());
  }
  set_memory_limit(INT64_MAX, device());
  for (const auto& [value, x] : held) EXPECT_THAT(x.to_vector<int>(), testing::Each(value));
}

TEST_P(OpenCl, BuildErrorsHaveTheUsersLines) {
  const Tensor x = input({2, 8});
  EXPECT_THAT(error_of([&] {
                (void)CustomFunction::from_expression(Language::opencl, "broken", {"x"},
                                                      "x +\n missing")(x);
              }),
              AllOf(HasSubstr("broken:2:"), HasSubstr("missing")));
  const auto changed = [](const std::string& from, const std::string& to) {
    CustomKernel::Definition definition = reversal();
    definition.source.replace(definition.source.find(from), from.size(), to);
    return CustomKernel(definition);
  };
  EXPECT_REFUSED(changed("seen = 1", "seen = absent")({x}, {1}), "reverse:7:");
  EXPECT_REFUSED(changed("T scale,", "")({x}, {1}), "has 5 parameters, but is given 6");
  EXPECT_REFUSED(changed("int* count", "float* count").check({x}, {1}), "reverse:3:");
  EXPECT_REFUSED(CustomKernel(reversal())({x.astype(bf16)}, {1}), "bfloat16_t");
  EXPECT_THAT(error_of([&] {
                eval(changed("__kernel",
                             "__attribute__((reqd_work_group_size(32, 1, 1))) __kernel")({x}, {1}));
              }),
              HasSubstr("reqd_work_group_size"));
  EXPECT_REFUSED(changed("void reverse", "void other")({x}, {1}), "no kernel of that name");
}

}  // namespace
}  // namespace braze::test
