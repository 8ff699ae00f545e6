#include <algorithm>
#include <random>

#include "frontend/trace/to_graph.h"
#include "frontend/trace/trace.h"
#include "runtime/compile/compiler.h"
#include "runtime/compile/planning.h"
#include "tests/support/errors.h"

namespace braze::test {
namespace {

using namespace dtypes;
using enum SortOrder;
using Longs = std::vector<int64_t>;

class Sorting : public DeviceTest {
 protected:
  // Random bits, with NaNs of both signs, infinities, zeros and many ties among them.
  Tensor scrambled(const Shape& shape, DType dtype) {
    const ir::DType type = frontend::to_ir(dtype);
    const int bits = dtype == boolean ? 1 : 8 * ir::byte_size(type);
    std::vector<uint64_t> common = {0, uint64_t{1} << (bits - 1), ir::highest(type),
                                    ir::lowest(type), ~uint64_t{0} >> (64 - bits)};
    std::vector<uint64_t> elements(ir::product(frontend::extents(shape)));
    for (uint64_t& element : elements) {
      element = random_() % 4 == 0 ? common[random_() % common.size()] : random_() >> (64 - bits);
      if (common.size() < 16) common.push_back(element);
    }
    return from_bits(elements, shape, dtype, device());
  }

 private:
  std::mt19937_64 random_{7};
};
BRAZE_ON_EVERY_DEVICE(Sorting);

TEST_P(Sorting, PutsNanLastAndKeepsTheOrderOfZeros) {
  const Tensor x = tensor<float>({3, -kNan, 0.f, -kInf, -0.f, kInf, kNan, 0.f, -1});
  EXPECT_THAT(sort(x), HasValues<float>({-kInf, -1, 0.f, -0.f, 0.f, 3, kInf, kNan, kNan}));
  EXPECT_THAT(argsort(x), HasValues<int64_t>({3, 8, 2, 4, 7, 0, 5, 1, 6}));
  EXPECT_THAT(argsort(x, 0, descending), HasValues<int64_t>({1, 6, 5, 0, 2, 4, 7, 8, 3}));
}

TEST_P(Sorting, TakesEveryDTypeInEachKindOfKernel) {
  for (const DType dtype : kRealDTypes) {
    for (const Shape& shape : {Shape{9, 37}, Shape{3, 500}, Shape{2, 18'001}}) {
      // A GPU's longer kernels are slow to compile, and differ only by the width of the key.
      const bool has_new_kernels = shape[-1] == 37 || dtype == i8 || dtype == bf16 || dtype == f64;
      if (on_gpu() && !has_new_kernels) continue;
      SCOPED_TRACE(testing::Message() << dtype << shape);
      const Tensor x = scrambled(shape, dtype);
      EXPECT_THAT(
          (Tensors{sort(x), argsort(x), sort(x, -1, descending), argsort(x, -1, descending)}),
          has_new_kernels ? MatchesReference() : MatchesReferenceOnDevice());
    }
  }
}

TEST_P(Sorting, TakesLengthsAtTheEdgesOfEachKernel) {
  for (const int length : {1,   2,   17,   18,   32,   34,   35,   160,  161,    256,    257,
                           768, 769, 1025, 2048, 3072, 4096, 4097, 8192, 17'408, 17'409, 140'000}) {
    SCOPED_TRACE(length);
    const Tensor x = scrambled({length < 100 ? 300 : length < 9000 ? 3 : 1, length}, f32);
    EXPECT_THAT((Tensors{sort(x), argsort(x)}),
                length < 20'000 ? MatchesReference() : MatchesReferenceOnDevice());
  }
}

TEST_P(Sorting, TakesNarrowAndWideKeysInOneBlock) {
  for (const DType dtype : {u8, f16, i64}) {
    const Tensor x = scrambled({2, 5003}, dtype);
    EXPECT_THAT((Tensors{sort(x, -1, descending), argsort(x)}), MatchesReference()) << dtype;
  }
}

TEST_P(Sorting, SortsMillions) {
  const Tensor x = Generator(1).integers(-500'000, 500'000, {5'000'001}, i32, device()).eval();
  const Tensor order = argsort(x).eval();
  const Tensor sorted = sort(x).eval();
  EXPECT_TRUE(all(take(x, order) == sorted).item<bool>());
  EXPECT_TRUE(all(diff(sorted) > 0 || (diff(sorted) == 0 && diff(order) > 0)).item<bool>());
}

TEST_P(Sorting, WorksAlongAnyAxisOfAnExpression) {
  const Tensor x = input({5, 70, 3}, i32);
  EXPECT_THAT(sort(tensor({3, 1, 2, 0, 5, 1}, {2, 3}), 0), HasValues<int>({0, 1, 1, 3, 5, 2}));
  EXPECT_THAT((Tensors{sort(x * x, 1) + 1, argsort(x.T(), 0)}), MatchesReference());
  EXPECT_THAT(sort(full({2, 2}, 7, i32, device())), HasValues<int>({7, 7, 7, 7}));
  EXPECT_EQ(argsort(zeros({3, 0}, f32, device())).eval().shape(), Shape({3, 0}));
  EXPECT_REFUSED(sort(x, 3), "axis 3");
  EXPECT_REFUSED(sort(sum(x)), "axis");
}

TEST_P(Sorting, IsExplainedAndProfiledAsOneStep) {
  const Tensor x = input({5});
  const Report report = explain({argsort(x)});
  EXPECT_EQ(report.kernel_count(), on_gpu() ? 1 : 0);
  EXPECT_EQ(report.library_call_count(), on_gpu() ? 0 : 1);
  EXPECT_THAT(report.text(), testing::HasSubstr("argsort"));
  EXPECT_THAT(profile([&] { argsort(x).eval(); }).text(), testing::HasSubstr("argsort"));
}

TEST_P(Sorting, SurvivesSavingAProgram) {
  const Tensor x = tensor<float>({2, 9, 4});
  const Program program =
      compile([](const Tensors& in) { return Tensors{argsort(in[0], 0, descending)}; }, {x});
  EXPECT_EQ(Program::deserialize(program.serialize())(x)[0].to_vector<int64_t>(), Longs({1, 2, 0}));
}

TEST_P(Sorting, TopkIsTheStartOfTheSort) {
  for (const DType dtype : {f32, bf16, u8}) {
    for (const SortOrder order : {ascending, descending}) {
      for (const auto& [length, k] : {std::pair{50, 7}, {1001, 5}, {5, 0}}) {
        SCOPED_TRACE(testing::Message() << dtype << " " << length);
        const Tensor x = scrambled({3, length}, dtype);
        const auto [values, indices] = topk(x, k, -1, order);
        const Index first = slice(none, k);
        EXPECT_THAT((Tensors{values, indices}),
                    HasBitsOf({sort(x, -1, order)[{slice(), first}],
                               argsort(x, -1, order)[{slice(), first}]}));
      }
    }
  }
  const Tensor mostly_nan = pad(tensor<float>({kInf, 1}), {{200, 0}}, kNan);
  EXPECT_EQ(topk(mostly_nan, 3, 0, ascending).indices.to_vector<int64_t>(), Longs({201, 200, 0}));
  EXPECT_EQ(topk(tensor({1, 9, 7, 2}, {2, 2}), 1, 0).values.to_vector<int>(), std::vector({7, 9}));
  EXPECT_REFUSED(topk(mostly_nan, 203), "cannot take 203 elements along axis 0 of f32[202]");
}

TEST_P(Sorting, UniqueKeepsEachNanAndOneZero) {
  const Tensor x = tensor<float>({2, kNan, -0.f, 2, 0.f, kNan, -1, 2}, {2, 4});
  const auto [values, indices, inverse, counts] = unique_all(x);
  EXPECT_THAT(values, HasValues<float>({-1, -0.f, 2, kNan, kNan}));
  EXPECT_EQ(indices.to_vector<int64_t>(), Longs({6, 2, 0, 1, 5}));
  EXPECT_EQ(inverse.shape(), x.shape());
  EXPECT_EQ(inverse.to_vector<int64_t>(), Longs({2, 3, 1, 2, 1, 4, 0, 2}));
  EXPECT_EQ(counts.to_vector<int64_t>(), Longs({1, 2, 3, 1, 1}));
  EXPECT_THAT(
      (Tensors{unique_values(x), unique_counts(x).counts, unique_inverse(x).inverse_indices}),
      HasBitsOf({values, counts, inverse}));
}

TEST_P(Sorting, UniqueTakesNoElementAndOne) {
  const UniqueAll nothing = unique_all(zeros({0, 3}, i32, device()));
  EXPECT_EQ(nothing.values.shape(), Shape({0}));
  EXPECT_EQ(nothing.counts.shape(), Shape({0}));
  EXPECT_EQ(nothing.inverse_indices.shape(), Shape({0, 3}));
  EXPECT_EQ(unique_all(tensor({4}, {})).counts.to_vector<int64_t>(), Longs({1}));
}

TEST_P(Sorting, FindsMembersAndPlaces) {
  const Tensor set = tensor<float>({5, kNan, 0.f, 1});
  EXPECT_THAT(isin(tensor<float>({1, 2, -0.f, kNan, 9}), set),
              HasValues<bool>({true, false, true, false, false}));
  EXPECT_TRUE(isin(5, set).item<bool>());
  EXPECT_FALSE(any(isin(set, set[slice(0, 0)])).item<bool>());

  const Tensor sorted = tensor<float>({1, 2, 2, 5, kNan});
  const Tensor wanted = tensor<float>({0, 2, 6, kNan});
  EXPECT_THAT(searchsorted(sorted, wanted), HasValues<int64_t>({0, 1, 4, 4}));
  EXPECT_THAT(searchsorted(sorted, wanted, Side::right), HasValues<int64_t>({0, 3, 4, 5}));
  EXPECT_EQ(searchsorted(tensor({1, 2, 3}), 2.5).item<int>(), 2);
}

TEST(GpuSort, EachKernelCompilesAtItsLargest) {
  if (!tests_nvrtc()) GTEST_SKIP() << "NVRTC is left out";
  const auto placeholder = [](int64_t length, DType dtype) {
    return zeros({length}, dtype, Device::cpu());
  };
  for (const Tensor& result :
       {sort(placeholder(64, i8)), argsort(placeholder(4096, f64)), argsort(placeholder(4096, f32)),
        argsort(placeholder(17'408, f64)), argsort(placeholder(20'000, f32)),
        argsort(placeholder(int64_t{1} << 33, u8))}) {
    const ir::Plan plan =
        runtime::make_plan(frontend::to_graph({result}).graph, {ir::cuda_target(90)}).value();
    for (const ir::Launch& launch : plan.steps.back().launches) {
      for (const bool through_llvm : {false, true}) {
        const runtime::CompileJob job =
            runtime::compiler_for(plan.target)
                .job(*launch.kernel, plan.target, {.through_llvm = through_llvm})
                .value();
        EXPECT_EQ(job.compile().status(), absl::OkStatus());
      }
    }
  }
}

}  // namespace
}  // namespace braze::test
