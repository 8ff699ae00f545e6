// What the planner makes of whole expressions at their real sizes, for an H100. Nothing runs.
#include <gmock/gmock.h>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "braze/braze.h"
#include "frontend/trace/to_graph.h"
#include "frontend/trace/trace_scope.h"
#include "ir/loop_plan.h"
#include "runtime/compile/compiler.h"
#include "runtime/compile/planning.h"

namespace braze::test {
namespace {

using enum DType;

Tensor given(const Shape& shape, DType dtype = f32) {
  return frontend::TraceScope().placeholder(dtype, shape, Device::cpu());
}

class Planned {
 public:
  explicit Planned(const Tensors& outputs)
      : plan_(
            runtime::make_plan(frontend::to_graph(outputs).graph, {ir::cuda_target(90)}).value()) {}

  [[nodiscard]] int64_t launches() const { return std::ssize(plan_.steps); }
  [[nodiscard]] const ir::Part& part(int step = 0) const {
    return plan_.steps.at(step).parts.at(0);
  }
  [[nodiscard]] const ir::Schedule& schedule(int step = 0) const { return part(step).schedule; }

  [[nodiscard]] const ir::Kernel& kernel() const {
    return *plan_.steps.at(0).launches.at(0).kernel;
  }
  [[nodiscard]] runtime::KernelResources resources() const {
    return runtime::compiler_for(plan_.target).resources(kernel(), plan_.target).value();
  }

  // Lines that hold `text` in the first kernel's PTX, as LLVM writes it.
  [[nodiscard]] int64_t ptx_lines_with(const std::string& text) const {
    const std::string ptx = runtime::compiler_for(plan_.target)
                                .assembly(kernel(), plan_.target, {.through_llvm = true})
                                .value();
    const std::vector<std::string> lines = absl::StrSplit(ptx, '\n');
    return std::ranges::count_if(
        lines, [=](const std::string& line) { return line.find(text) != std::string::npos; });
  }

  [[nodiscard]] bool has_argument(const std::string& name) const {
    return std::ranges::count(kernel().arguments, name, &ir::Argument::name) > 0;
  }

  // Of the values that go to memory, the results included.
  [[nodiscard]] int64_t stored_bytes() const {
    int64_t bytes = 0;
    for (const ir::Step& step : plan_.steps) {
      for (const ir::NodeId output : step.outputs) bytes += plan_.graph[output].type.bytes();
    }
    return bytes;
  }

  [[nodiscard]] int64_t instructions() const {
    int64_t count = 0;
    for (const ir::Step& step : plan_.steps) {
      for (const ir::Launch& launch : step.launches) count += std::ssize(launch.kernel->body);
    }
    for (const auto& loop : plan_.loops)
      count += loop->is_one_kernel ? 0 : std::ssize(loop->body.steps[0].launches[0].kernel->body);
    return count;
  }

 private:
  ir::Plan plan_;
};

Tensor softmax_rows(const Tensor& x) {
  const Tensor e = exp(x - max(x, -1, keepdims));
  return e / sum(e, -1, keepdims);
}

TEST(Workloads, ElementwiseWorkIsOneKernelOfWideAccesses) {
  const Tensor x = given({8192, 8192}) + given({8192});
  const Planned plan({0.5 * x * (1 + tanh(0.7978845608 * (x + 0.044715 * x * x * x))), erf(x)});
  EXPECT_EQ(plan.launches(), 1);
  EXPECT_EQ(plan.schedule().inner.vector_width, 4);
}

TEST(Workloads, SoftmaxKeepsAShortRowInRegisters) {
  const Planned plan({softmax_rows(given({16384, 4096}))});
  EXPECT_EQ(plan.launches(), 1);
  EXPECT_FALSE(plan.schedule().looped);
}

TEST(Workloads, SoftmaxKeepsALongOddRowInSharedMemory) {
  const Planned plan({softmax_rows(given({4096, 50257}, bf16).astype(f32)).astype(bf16)});
  EXPECT_EQ(plan.launches(), 1);
  EXPECT_EQ(plan.schedule().cached.size(), 1);
  EXPECT_EQ(plan.schedule().inner.vector_width, 8);
}

TEST(Workloads, LayerNormStoresOnlyItsResult) {
  const auto wide = [](const Shape& shape) { return given(shape, bf16).astype(f32); };
  const Tensor x = wide({16384, 4096}) + wide({16384, 4096});
  const Tensor centred = x - mean(x, -1, keepdims);
  const Tensor y = centred * rsqrt(mean(centred * centred, -1, keepdims) + 1e-5);
  const Planned plan({(y * wide({4096}) + wide({4096})).astype(bf16)});
  EXPECT_EQ(plan.launches(), 1);
  EXPECT_EQ(plan.stored_bytes(), 2 * y.size());
}

TEST(Workloads, CrossEntropyWalksEachRowOnce) {
  const Tensor x = given({8192, 50257}, bf16).astype(f32);
  const Tensor top = max(x, -1, keepdims);
  const Tensor chosen = take_along_axis(x, given({8192, 1}, i64));
  const Planned plan({mean(log(sum(exp(x - top), -1, keepdims)) + top - chosen)});
  EXPECT_LE(plan.launches(), 2);
  EXPECT_EQ(plan.part().group.passes(), 1);
  EXPECT_LT(plan.stored_bytes(), 8192 * 16);
}

TEST(Workloads, OneLongSumIsSharedByManyBlocks) {
  const Tensor a = given({1 << 26});
  const Tensor b = given({1 << 26});
  const Planned plan({sum((a - b) * (a - b))});
  EXPECT_EQ(plan.launches(), 1);
  EXPECT_GE(plan.schedule().splits, 132);
}

TEST(Workloads, StandardizingColumnsReadsThemTwice) {
  const Tensor x = given({65536, 1024});
  const Tensor centred = x - mean(x, 0);
  const Planned plan({centred * rsqrt(mean(centred * centred, 0))});
  ASSERT_EQ(plan.launches(), 2);
  EXPECT_EQ(plan.part().group.passes(), 1);
  EXPECT_FALSE(plan.schedule().inner_fastest);
}

TEST(Workloads, ViewsAndScansStoreNothingButTheResult) {
  const Tensor x = given({8192, 8192});
  const Slice inner = slice(1, -1);
  const Tensor stencil = x[{inner, inner}] + x[{slice(2, none), inner}] + x[{slice(0, -2), inner}] +
                         x[{inner, slice(2, none)}] + x[{inner, slice(0, -2)}];
  const Tensor flat = given({1 << 26});
  for (const Tensor& y : {x + given({8192, 8192}).T(), stencil * 0.2, cumulative_sum(flat * flat),
                          mean(given({1 << 21, 128})[given({16384, 64}, i64)], 1)}) {
    const Planned plan({y});
    EXPECT_EQ(plan.launches(), 1) << y.shape();
    EXPECT_EQ(plan.stored_bytes(), 4 * y.size()) << y.shape();
  }
}

#ifdef BRAZE_WITH_CUDA
// Arithmetic would sink into a branch, and every load would hold a register until then.
TEST(Workloads, MaskedStoresAreNotBranches) {
  const Tensor x = given({8191, 8191});
  const Planned plan({x[{slice(1, none), slice(1, none)}] + x[{slice(0, -1), slice(0, -1)}]});
  EXPECT_GT(plan.ptx_lines_with("@p st.global"), 1);
  EXPECT_EQ(plan.ptx_lines_with(" bra "), 1);  // for the threads beyond the row's end
}

// Through nvJitLink, a block size alone would let one block take all of an SM's registers.
TEST(Workloads, PtxGivesABlockSizeOnlyWithANumberOfBlocks) {
  for (const Planned& plan :
       {Planned({nn::softmax(given({1024, 65536}, bf16), 0)}),
        Planned({nn::softmax(given({4096, 8191}, bf16))}), Planned({given({1 << 20}) + 1})}) {
    const int blocks = plan.kernel().min_blocks_per_sm;
    EXPECT_EQ(plan.ptx_lines_with(".maxntid " + std::to_string(plan.kernel().threads)),
              blocks > 0 ? 1 : 0);
    EXPECT_EQ(plan.ptx_lines_with(".minnctapersm " + std::to_string(blocks)), blocks > 0 ? 1 : 0);
  }
}

// These schedules limit a kernel's registers so that its loads start early, which a spill would
// undo.
TEST(Workloads, RegisterBudgetsCauseNoSpills) {
  for (const Tensor& result :
       {nn::softmax(given({1 << 22, 7})), nn::softmax(given({1 << 22, 7}, f64)),
        nn::softmax(given({1 << 22, 21}, bf16)), sum(given({4096, 1 << 14}), 0),
        sum(given({48, 1 << 13}), 0), given({8192, 8192}) + given({8192, 8192}).T()}) {
    const runtime::KernelResources resources = Planned({result}).resources();
    EXPECT_EQ(resources.spill_stores + resources.spill_loads, 0)
        << result.dtype() << result.shape();
  }
}

TEST(Workloads, ALongMathsFunctionIsCompiledOnce) {
  const Planned plan({pow(given({1 << 20}), given({1 << 20}))});
  EXPECT_EQ(plan.ptx_lines_with("ret;"), 2);
  EXPECT_GT(plan.ptx_lines_with("call.uni"), 1);
}

#endif

TEST(Workloads, OnlyOperandsThatACompilerMightKnowAreHidden) {
  const Tensor x = given({1024});
  const Tensor one = ones_like(x);
  const auto is_hidden = [](const Tensor& operand) {
    return Planned({sin(operand)}).has_argument("one");
  };
  EXPECT_TRUE(is_hidden(one + one));
  EXPECT_TRUE(is_hidden(where(x < 0, x, one)));
  EXPECT_TRUE(is_hidden(given({1024}, u8).astype(f32) * zeros_like(x) + one));
  EXPECT_FALSE(is_hidden(x + one));
  EXPECT_FALSE(is_hidden(abs(given({1024}, bf16)).astype(f32)));
}

TEST(Workloads, AnOptimiserStepIsOneLaunch) {
  Tensors outputs;
  for (int block = 0; block < 12; ++block) {
    for (const Shape& shape : {Shape{768}, Shape{768, 2304}, Shape{3072}, Shape{3072, 768}}) {
      const Tensor gradient = given(shape);
      const Tensor m = 0.9 * given(shape) + 0.1 * gradient;
      const Tensor v = 0.999 * given(shape) + 0.001 * gradient * gradient;
      outputs.insert(outputs.end(), {given(shape) - 1e-3 * m / (sqrt(v) + 1e-8), m, v});
    }
  }
  EXPECT_EQ(Planned(outputs).launches(), 1);
}

TEST(Workloads, PairwiseDistancesAreNeverStored) {
  const Tensor difference = given({1 << 20, 1, 16}) - given({64, 16});
  EXPECT_EQ(Planned({argmin(sum(difference * difference, -1), 1)}).stored_bytes(), 8 << 20);

  const Tensor position = given({16384, 3});
  const Tensor offset = position - position[{slice(), newaxis}];
  const Tensor inverse = rsqrt(sum(offset * offset, -1, keepdims) + 0.01);
  const Tensor pull = given({16384, 1}) * inverse * inverse * inverse;
  EXPECT_EQ(Planned({sum(offset * pull, 1)}).stored_bytes(), 4 * position.size());
}

TEST(Workloads, RandomNumbersAreMadeWhereTheyAreUsed) {
  Generator generator(1);
  const Tensor x = generator.uniform({1 << 28}, f32, Device::cpu());
  const Tensor y = generator.uniform({1 << 28}, f32, Device::cpu());
  EXPECT_EQ(Planned({sum(x * x + y * y < 1)}).stored_bytes(), 8);
}

// The code for twice the steps is about twice as long: nothing is recomputed along every path.
TEST(Workloads, CodeGrowsInProportionToTheGraph) {
  using Step = Tensor (*)(const Tensor&);
  const std::initializer_list<Step> steps = {
      [](const Tensor& x) { return tanh(x * x + 0.5) - x; },
      [](const Tensor& x) { return x + x.T(); },
      [](const Tensor& x) { return roll(x, 1, 0) + roll(x, -1, 1); },
      [](const Tensor& x) { return pad(x[slice(1, none)] - x[slice(0, -1)], {{1, 0}, {0, 0}}); },
      [](const Tensor& x) { return reshape(reshape(x, {24, -1}).T(), x.shape()); },
      [](const Tensor& x) { return x - mean(x, 0) - mean(x, 1, keepdims); },
      [](const Tensor& x) { return take(x, argmax(x, 1)); },
  };
  for (const Step& step : steps) {
    Tensor x = given({60, 60});
    for (int i = 0; i < 100; ++i) x = step(x);
    const int64_t half = Planned({x}).instructions();
    for (int i = 0; i < 100; ++i) x = step(x);
    EXPECT_LT(Planned({x}).instructions(), 2.5 * half) << "step " << &step - steps.begin();
  }
}

}  // namespace
}  // namespace braze::test
