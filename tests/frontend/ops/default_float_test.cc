// ScopedOption(DefaultFloat::f64).
#include <cmath>
#include <thread>

#include "tests/support/errors.h"

namespace braze::test {
namespace {

BRAZE_DEVICE_SUITE(DefaultFloats);

TEST_P(DefaultFloats, DecideEveryFloatThatIsNotNamed) {
  const Tensor whole = tensor<int16_t>({2, 1, 1, 3}, {2, 2});
  Generator random(1);
  const auto dtypes = [&] {
    std::vector<DType> found = {result_type(whole, 0.5)};
    for (const Tensor& x : Tensors{zeros({2}),
                                   ones({2}),
                                   empty({2}),
                                   full({2}, 0.5),
                                   eye(2),
                                   eye(2, 3),
                                   eye(2, 3, 1),
                                   arange(0.0, 2),
                                   arange(0, 1, 0.5),
                                   linspace(0, 1, 3),
                                   linspace(0, 1, 3, Endpoint::no),
                                   random.uniform({2}),
                                   random.normal({2}),
                                   whole / whole,
                                   whole * 0.5,
                                   where(whole > 1, 1.0, 0),
                                   sqrt(whole),
                                   mean(whole),
                                   stddev(whole),
                                   nn::softmax(whole),
                                   linalg::inv(whole)}) {
      found.push_back(x.dtype());
    }
    return found;
  };
  // The first round also fills the cache of composites.
  EXPECT_THAT(dtypes(), ::testing::Each(DType::f32));
  {
    const ScopedOption doubles(DefaultFloat::f64);
    EXPECT_THAT(dtypes(), ::testing::Each(DType::f64));
  }
  EXPECT_THAT(dtypes(), ::testing::Each(DType::f32));
}

TEST_P(DefaultFloats, NarrowIntegersAreComputedInF64Too) {
  const Tensor whole = tensor<int8_t>({1, 0, 0});
  const ScopedOption doubles(DefaultFloat::f64);
  EXPECT_THAT(whole / 3, HasValues<double>({1.0 / 3, 0, 0}));
  EXPECT_THAT(whole + 0.1, HasValues<double>({1.1, 0.1, 0.1}));
  EXPECT_DOUBLE_EQ(mean(whole).item<double>(), 1.0 / 3);
  EXPECT_DOUBLE_EQ(var(whole).item<double>(), 2.0 / 9);
  EXPECT_DOUBLE_EQ(sin(whole)[0].item<double>(), std::sin(1.0));
  EXPECT_DOUBLE_EQ(nn::sigmoid(whole)[0].item<double>(), 1 / (1 + std::exp(-1.0)));
}

TEST_P(DefaultFloats, LeaveNamedFloatsAlone) {
  const Tensor halves = input({3}, DType::f16);
  const ScopedOption doubles(DefaultFloat::f64);
  EXPECT_EQ((input({3}) * 0.1).dtype(), DType::f32);
  EXPECT_EQ(nn::softmax(halves).dtype(), DType::f16);
  EXPECT_EQ((halves + arange(3, DType::i64, device())).dtype(), DType::f16);
  EXPECT_EQ(zeros({3}, DType::f32).dtype(), DType::f32);
  EXPECT_EQ(asarray({1.F}).dtype(), DType::f32);
}

TEST_P(DefaultFloats, CountOnOneThreadWhenAnOperationIsCalled) {
  const Tensor whole = tensor({1});
  const Program third = compile([](const Tensors& in) { return Tensors{in[0] / 3}; }, {whole});
  const ScopedOption doubles(DefaultFloat::f64);
  EXPECT_EQ(third(whole)[0].dtype(), DType::f32);
  std::thread([] { EXPECT_EQ(default_float(), DType::f32); }).join();
  {
    const ScopedOption other(Precision::tf32);
    EXPECT_EQ(default_float(), DType::f64);
    const ScopedOption singles(DefaultFloat::f32);
    EXPECT_EQ(default_float(), DType::f32);
  }
  EXPECT_EQ(error_of([] { const ScopedOption unknown(static_cast<DefaultFloat>(7)); }),
            "there is no default float numbered 7");
  EXPECT_EQ(default_float(), DType::f64);
}

}  // namespace
}  // namespace braze::test
