#include "frontend/custom/custom.h"

#include "frontend/trace/to_graph.h"
#include "frontend/trace/trace.h"
#include "ir/text/graph_text.h"
#include "runtime/compile/compiler.h"
#include "runtime/compile/planning.h"
#include "tests/support/errors.h"

namespace braze::test {
namespace {

using namespace dtypes;
using testing::AllOf;
using testing::HasSubstr;

CustomFunction lerp() {
  return CustomFunction::from_expression(
      "lerp", {"a", "b", "t"}, "a + t * (b - a)  // \"quoted\", and # too",
      [](const Tensors& x) { return x[0] + x[2] * (x[1] - x[0]); });
}

CustomFunction cube() {
  return CustomFunction::from_source("cube", 1,
                                     "\xEF\xBB\xBF__device__ T twice(T x) { return x * x; }\r\n"
                                     "__device__ T cube(T x) { return twice(x) * x; }",
                                     [](const Tensors& x) { return x[0] * x[0] * x[0]; });
}

CustomKernel::Definition axpy_definition() {
  return {.name = "axpy",
          .source = R"(
            extern "C" __global__ void __launch_bounds__(128)
            axpy(const T* x, const T* y, T* out, T a, int n) {
              const int i = blockIdx.x * blockDim.x + threadIdx.x;
              if (i < n) out[i] = a * x[i] + y[i];
            })",
          .inputs = 2,
          .scalars = 1,
          .launch = [](const Tensors& in, const Scalars& /*scalars*/) -> KernelLaunch {
            if (in[0].shape() != in[1].shape()) throw Error("x and y differ in shape");
            return {.outputs = {{in[0].shape()}},
                    .grid = (in[0].size() + 127) / 128,
                    .block = 128,
                    .scalars = {in[0].size()}};
          },
          .equivalent = [](const Tensors& in, const Scalars& scalars) -> Tensors {
            return {scalars[0].as<double>() * in[0] + in[1]};
          }};
}

// Three dtypes of output, a cleared one, a grid of two axes and more than 48 KiB of shared memory.
CustomKernel mirror() {
  return CustomKernel({.name = "mirror",
                       .source = R"(
    template <class V>
    __global__ void mirror(const V* x, V* flipped, bool* positive, int64_t* count, int64_t columns) {
      extern __shared__ T row[];
      const int64_t start = blockIdx.y * columns;
      for (int i = threadIdx.x; i < columns; i += blockDim.x) row[i] = x[start + i];
      __syncthreads();
      for (int i = threadIdx.x; i < columns; i += blockDim.x) {
        flipped[start + i] = row[columns - 1 - i];
        positive[start + i] = row[i] > 0;
        if (row[i] > 0) atomicAdd((uint64_t*)count, 1ull << 31);
      }
    })",
                       .launch = [](const Tensors& in, const Scalars& /*scalars*/) -> KernelLaunch {
                         const Shape& shape = in[0].shape();
                         return {.outputs = {{shape}, {shape, boolean}, {{}, i64}},
                                 .grid = {1, shape[0]},
                                 .block = 1024,
                                 .scalars = {shape[1]},
                                 .shared_bytes = shape[1] * 8,
                                 .zero_outputs = true};
                       },
                       .equivalent = [](const Tensors& in, const Scalars& /*scalars*/) -> Tensors {
                         return {flip(in[0], 1), in[0] > 0, sum(in[0] > 0) << 31};
                       }});
}

// Gives its input in another dtype.
CustomKernel converter(DType to) {
  return CustomKernel(
      {.name = "convert",
       .source = R"(template <class From, class To>
       __global__ void convert(const From* x, To* out, int n) {
         const int i = blockIdx.x * blockDim.x + threadIdx.x;
         if (i < n) out[i] = x[i];
       })",
       .launch = [to](const Tensors& in, const Scalars& /*scalars*/) -> KernelLaunch {
         return {.outputs = {{in[0].shape(), to}},
                 .grid = (in[0].size() + 127) / 128,
                 .block = 128,
                 .scalars = {in[0].size()}};
       },
       .equivalent = [to](const Tensors& in, const Scalars& /*scalars*/) -> Tensors {
         return {in[0].astype(to)};
       }});
}

// What the manual promises of a narrow T, on one block of 64 elements.
CustomKernel narrow_arithmetic() {
  return CustomKernel(
      {.name = "narrow",
       .source = R"(__global__ void narrow(const T* x, T* out, int32_t* bits, T scale, T count) {
         __shared__ T kept[64];
         const int i = threadIdx.x;
         kept[i] = x[i];
         __syncthreads();
         T y = 0;
         y += scale * kept[63 - i] + fabs(x[i]);
         y *= count;
         out[i] = y < 0 ? 0.f : float(y);
         bits[i] = x[i].bits;
       })",
       .launch = [](const Tensors& /*in*/, const Scalars& /*scalars*/) -> KernelLaunch {
         return {.outputs = {{{64}}, {{64}, i32}}, .block = 64, .scalars = {0.75, 3}};
       },
       .equivalent = [](const Tensors& in, const Scalars& /*scalars*/) -> Tensors {
         const Tensor x = in[0].astype(f32);
         const Tensor y = (0.75 * flip(x, 0) + abs(x)).astype(in[0].dtype()) * 3;
         return {where(y < 0, 0, y),
                 bitcast(in[0], finfo(y.dtype()).bits == 8 ? u8 : u16).astype(i32)};
       }});
}

BRAZE_DEVICE_SUITE(Custom);

TEST_P(Custom, OneFunctionServesEachDType) {
  for (const DType dtype : {f32, f64, i32}) {
    const Tensor a = input({3, 50}, dtype);
    const Tensor b = input({50}, dtype);
    EXPECT_THAT(lerp()(a, b, 3), HasBitsOf(a + 3 * (b - a)));
    EXPECT_THAT(cube()(lerp()(a, 1, b)), HasBitsOf(cube()((a + b * (1 - a)).eval()).eval()));
  }
  const Tensor half = input({40}, bf16);
  const Tensor wide = half.astype(f32);
  EXPECT_THAT(cube()(half), HasBitsOf((wide * wide * wide).astype(bf16)));
}

// ptxas would work out the root of a constant itself, more exactly than the GPU does.
TEST_P(Custom, AConstantOperandGivesWhatAStoredOneDoes) {
  const CustomFunction root = CustomFunction::from_expression(
      "root", {"x"}, "T(0x1p28f * rsqrtf(x + 2))",
      [](const Tensors& x) { return (0x1p28 * rsqrt(x[0].astype(f32) + 2)).astype(x[0].dtype()); });
  for (const DType dtype : {f32, i32}) {
    const Tensor zero = input({8}, dtype, 0, 0);
    Tensors known;
    Tensors stored;
    for (int number = 0; number < 18; ++number) {
      known.push_back(root(frontend::constant_like(number, zero)) + zero);
      stored.push_back(root((zero + number).eval()));
    }
    EXPECT_THAT(known, HasBitsOf(stored)) << dtype;
  }
}

TEST_P(Custom, AFunctionFusesAndIsCompiledOnce) {
  const Tensor x = input({1000});
  EXPECT_EQ(explain({sum(lerp()(exp(x), x, 0.5) * 2)}).kernel_count(), 1);
  lerp()(x, 1, 0.25).eval();
  const int64_t compiled = stats(device()).kernels_compiled;
  lerp()(x, 2, 0.75).eval();
  EXPECT_EQ(stats(device()).kernels_compiled, compiled);
}

TEST_P(Custom, OneKernelServesF32AndF64) {
  const CustomKernel axpy(axpy_definition());
  for (const DType dtype : {f32, f64}) {
    const Tensor x = input({30, 11}, dtype);
    const Tensor y = input({11, 30}, dtype);
    for (const double a : {0.1, -3.0}) {
      EXPECT_THAT(axpy({x * x, y.T()}, {a})[0], HasBitsOf(a * (x * x) + y.T()));
    }
  }
  const Tensor two = full({}, 2, f32, device());
  EXPECT_EQ(axpy({two, two}, {3})[0].item<float>(), 8);
  const Tensor nothing = zeros({0}, f32, device());
  EXPECT_EQ(axpy({nothing, nothing}, {3})[0].eval().size(), 0);
}

TEST_P(Custom, AKernelConvertsNarrowFloatsAsAstypeDoes) {
  const Tensor patterns = arange(1 << 16, u16, device());
  // Every tie of the 8-bit floats is among the bf16 values, and some of those of each half type
  // are among the multiples.
  const Tensor values = bitcast(patterns, bf16).astype(f64);
  const Tensor ties = concat({values, values * (1 + 0x1p-8), values * (1 + 0x1p-11)});
  const Tensor near = concat({ties, ties * (1 + 0x1p-40), ties * (1 - 0x1p-40)}).eval();
  for (const DType dtype : dtypes_where(ir::is_narrow_float)) {
    const Tensor every = bitcast(patterns.astype(finfo(dtype).bits == 8 ? u8 : u16), dtype).eval();
    EXPECT_THAT(converter(f32)({every})[0], HasBitsOf(every.astype(f32))) << dtype;
    for (const Tensor& x : {near, near.astype(f32), bitcast(patterns, f16)})
      EXPECT_THAT(converter(dtype)({x})[0], HasBitsOf(x.astype(dtype)))
          << x.dtype() << " to " << dtype;
  }
}

TEST_P(Custom, AKernelComputesOnNarrowFloatsInF32) {
  for (const DType dtype : dtypes_where(ir::is_narrow_float)) {
    const Tensor x = input({64}, dtype);
    const Tensors results = narrow_arithmetic()({x});
    const Tensors on_cpu = narrow_arithmetic()({x.to(Device::cpu())});
    EXPECT_EQ(results[0].dtype(), dtype);
    EXPECT_THAT(results, HasBitsOf(on_cpu)) << dtype;
  }
}

TEST_P(Custom, AKernelGivesSeveralOutputs) {
  const Tensor x = input({3, 7001}, f64);
  EXPECT_THAT(mirror()({x}), HasBitsOf({flip(x, 1), x > 0, sum(x > 0) << 31}));
}

// Threads race for the tickets, so two launches would hand them out differently.
TEST_P(Custom, OutputsArePendingAndThenComeFromOneLaunch) {
  const CustomKernel tickets(
      {.name = "tickets",
       .source = R"(__global__ void tickets(const T*, int* counter, int* mine, int* copy) {
        const int i = blockIdx.x * blockDim.x + threadIdx.x;
        mine[i] = copy[i] = atomicAdd(counter, 1);
      })",
       .launch = [](const Tensors& in, const Scalars& /*scalars*/) -> KernelLaunch {
         return {.outputs = {{{}, i32}, {in[0].shape(), i32}, {in[0].shape(), i32}},
                 .grid = in[0].size() / 32,
                 .block = 32,
                 .zero_outputs = true};
       },
       .equivalent = [](const Tensors& in, const Scalars& /*scalars*/) -> Tensors {
         const Tensor each = arange(in[0].size(), i32, in[0].device());
         return {max(each) + 1, each, each + 0};
       }});
  const Tensor x = input({1 << 16});
  const int64_t before = stats(device()).kernels_launched;
  const Tensors outputs = tickets({x});
  EXPECT_EQ(stats(device()).kernels_launched, before);
  const Tensor doubled = (outputs[1] * 2).eval();
  EXPECT_THAT(outputs[2] * 2, HasBitsOf(doubled));
  EXPECT_EQ(outputs[0].item<int>(), 1 << 16);
}

TEST_P(Custom, BothKindsSurviveSavingAProgram) {
  const Tensor x = input({100});
  const auto body = [](const Tensors& in) {
    return CustomKernel(axpy_definition())({lerp()(in[0], 1, 0.5), in[0]}, {2});
  };
  EXPECT_THAT(Program::deserialize(compile(body, {x}).serialize())(x), HasBitsOf(body({x})));
}

TEST_P(Custom, MistakesAreReportedAtTheCallersLine) {
  const Tensor x = input({4});
  const CustomKernel axpy(axpy_definition());
  EXPECT_REFUSED(lerp()(x, x), "lerp: takes 3 arguments, not 2");
  EXPECT_REFUSED(lerp()(x, input({5}), 1), "lerp: shapes do not broadcast: f32[4], f32[5]");
  EXPECT_REFUSED(cube()(x > 0), "cube: is not defined for bools");
  EXPECT_REFUSED(cube()(2.0), "cube: needs a tensor");
  EXPECT_REFUSED(CustomFunction()(x), "the function is empty");
  EXPECT_REFUSED(CustomFunction::from_expression("a b", {"x"}, "x"), "not a C++ identifier");
  EXPECT_REFUSED(axpy({x}, {1}), "axpy: takes 2 tensors and 1 scalars, not 1 and 1");
  EXPECT_REFUSED(axpy({x, input({5})}, {1}), "axpy: x and y differ in shape");
  EXPECT_REFUSED(mirror()({zeros({70'000, 1}, f32, device())}), "1 to 65535 along y and z");
}

TEST_P(Custom, WithoutAnEquivalentOtherDevicesRefuse) {
  const Tensor x = input({4});
  const auto broken = CustomFunction::from_expression("broken", {"x"}, "x +\n missing");
  EXPECT_REFUSED(broken(x), on_cuda() ? "broken(2): error: identifier \"missing\" is undefined"
                                      : "broken: CUDA source cannot run on ");
}

TEST(CustomOnCpu, AWrongEquivalentIsReported) {
  const auto wrong = CustomFunction::from_expression("wrong", {"x"}, "x",
                                                     [](const Tensors& x) { return sum(x[0]); });
  EXPECT_REFUSED(wrong(ones({3}, f32, Device::cpu())), "gives f32[] on cpu, not f32[3] on cpu");
}

TEST(CustomWithoutGpu, CompileErrorsComeWithTheLog) {
  if (!tests_nvrtc()) GTEST_SKIP() << "NVRTC is left out";
  const Tensor x = ones({2, 4}, f64, Device::cpu());
  cube().check(f64);
  mirror().check({x});
  CustomKernel(axpy_definition()).check({x, x}, {1});
  EXPECT_REFUSED(CustomFunction::from_expression("broken", {"x"}, "x +\n missing").check(),
                 "broken(2): error: identifier \"missing\" is undefined");
  CustomKernel::Definition miscounted = axpy_definition();
  miscounted.scalars = 2;
  EXPECT_REFUSED(CustomKernel(miscounted).check({x, x}, {1, 2}), "too many arguments");
  EXPECT_REFUSED(CustomKernel(axpy_definition()).check({x, x.astype(f32)}, {1}), "incompatible");
  EXPECT_REFUSED(mirror().check({ones({1, 90'000}, f64, Device::cpu())}), "shared memory");
}

TEST(CustomWithoutGpu, NarrowFloatsCompileAndLeaveOtherSourcesTheirNames) {
  if (!tests_nvrtc()) GTEST_SKIP() << "NVRTC is left out";
  const Tensor wide = ones({64}, f64, Device::cpu());
  for (const DType dtype : dtypes_where(ir::is_narrow_float)) {
    const Tensor x = wide.astype(dtype);
    narrow_arithmetic().check({x}, {}, "sm_75");
    CustomKernel(axpy_definition()).check({x, x}, {0.5});
    converter(dtype).check({wide});
    converter(bf16).check({x});
    EXPECT_THAT(explain(frontend::trace_as_cuda(narrow_arithmetic(), {x}, {}), "sm_90").text(),
                HasSubstr("narrow"));
  }
  EXPECT_REFUSED(CustomKernel(axpy_definition()).check({wide.astype(f16), wide.astype(bf16)}, {1}),
                 "incompatible");
  CustomKernel::Definition own_names = axpy_definition();
  own_names.source.insert(0, "using float16_t = unsigned short;");
  CustomKernel(own_names).check({wide, wide}, {1});
}

TEST(CustomWithoutGpu, PlansForAGpuAndKeepsItsSourceAsText) {
  const Tensor x = ones({8, 64}, f32, Device::cpu()).eval();
  const Tensor mixed =
      frontend::trace_as_cuda(lerp(), {frontend::trace_as_cuda(cube(), {x}), x, 2});
  const Tensors outputs = frontend::trace_as_cuda(mirror(), {sum(mixed, 1, keepdims)}, {});
  EXPECT_REFUSED(eval(outputs), "cube was traced on a GPU as CUDA source");

  EXPECT_THAT(explain(outputs, "sm_90").text(), HasSubstr("mirror"));

  const std::string text = ir::to_string(frontend::to_graph(outputs).graph);
  const absl::StatusOr<ir::Graph> graph = ir::parse_graph(text);
  ASSERT_EQ(graph.status(), absl::OkStatus());
  EXPECT_EQ(ir::to_string(*graph), text);

  const ir::Target target = ir::cuda_target(90);
  const absl::StatusOr<ir::Plan> plan = runtime::make_plan(*graph, {target});
  ASSERT_EQ(plan.status(), absl::OkStatus());
  EXPECT_TRUE(plan->steps.at(1).launches.at(0).kernel->is_source());
  const ir::Kernel& fused = *plan->steps[0].launches[0].kernel;
  EXPECT_THAT(runtime::compiler_for(target).source(fused, target).value(),
              AllOf(HasSubstr("twice(x) * x"), HasSubstr("a + t * (b - a)")));
  if (!tests_nvrtc()) GTEST_SKIP() << "planned, but NVRTC is left out";
  EXPECT_EQ(runtime::kernel_binary(fused, target).status(), absl::OkStatus());
}

TEST(CustomWithoutGpu, AGraphCannotNameASourceThatItLacks) {
  EXPECT_THAT(ir::parse_graph("%0 = f32[2] constant {0}\n%1 = f32[2] custom %0 {0}\nreturn %1")
                  .status()
                  .ToString(),
              HasSubstr("there is no such source"));
}

}  // namespace
}  // namespace braze::test
