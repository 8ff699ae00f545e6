#include "braze/fft.h"

#include <cmath>
#include <numbers>

#include "tests/support/device_test.h"
#include "tests/support/errors.h"

namespace braze::test {
namespace {

using namespace dtypes;
using fft::irfft;
using fft::rfft;

BRAZE_DEVICE_SUITE(FourierTransforms);

TEST_P(FourierTransforms, TakeEveryKindOfLength) {
  for (const int64_t n : {1, 2, 3, 8, 31, 37, 60, 128, 1000}) {
    SCOPED_TRACE(n);
    EXPECT_THAT(fft::fft(input({5, n}, n % 4 == 0 ? c64 : c128)), MatchesReference());
  }
}

TEST_P(FourierTransforms, OfRealsTakeEvenAndOddLengths) {
  for (const int64_t n : {1, 2, 15, 43, 74, 200}) {
    SCOPED_TRACE(n);
    EXPECT_THAT(rfft(input({19, n})), MatchesReference());
    EXPECT_THAT(irfft(input({19, n / 2 + 1}, c64), n), MatchesReference());
  }
}

TEST_P(FourierTransforms, TakeAnyAxisAndLayout) {
  EXPECT_THAT(fft::ifft(input({3, 48, 21}, c64), {}, 1), MatchesReference());
  EXPECT_THAT(fft::fft(input({2, 20, 2}, c128), 24, 1), MatchesReference());
  EXPECT_THAT(fft::fft(input({64, 40}, c64).T()), MatchesReference());
  EXPECT_THAT(fft::rfftn(input({18, 32}, f64)), MatchesReference());
  EXPECT_THAT(irfft(input({9, 20}, c64), {}, 0), MatchesReference());
}

TEST_P(FourierTransforms, ThatFitNoBlockTakeTwoSteps) {
  EXPECT_THAT(fft::fft(input({40'000}, c64)), MatchesReference());
  EXPECT_THAT(rfft(input({36'000})), MatchesReference());
  EXPECT_THAT(irfft(input({2, 301}, c128)), MatchesReference());
  EXPECT_EQ(explain({irfft(input({2, 32769}, c64))}, "sm_90").kernel_count(), 2);
}

TEST_P(FourierTransforms, ThatAreLongAndFuseWithNothingGoToALibrary) {
  for (const DType dtype : {f32, f64, c64, c128}) {
    const bool is_real = dtype == f32 || dtype == f64;
    const auto transform = [&](const Tensor& x) { return is_real ? rfft(x) : fft::fft(x); };
    const Tensor x = input({3, 1, is_real ? 65536 : 32768}, dtype);
    const Tensor called = transform(x);
    const Tensor generated = transform(x * 2) / 2;
    EXPECT_EQ(explain({called}, "sm_90").library_call_count(), 1) << dtype;
    EXPECT_EQ(explain({generated}, "sm_90").library_call_count(), 0) << dtype;
    eval({called, generated});
    EXPECT_LT(
        (linalg::vector_norm(called - generated) / linalg::vector_norm(generated)).item<double>(),
        8 * finfo(dtype).eps)
        << dtype;
  }
}

TEST_P(FourierTransforms, AFilterIsOneKernel) {
  const Tensor x = input({40, 256});
  const Tensor filtered = irfft(rfft(x * input({256})) * input({129}, c64)) + x;
  const Tensor magnitudes = abs(rfft(sliding_window(input({4000}), {256}, 0, {64}) * input({256})));
  const Tensor product = fft::ifft(fft::fft(x) * conj(fft::fft(input({40, 100}), 256)));
  for (const Tensor& result : {filtered, magnitudes, product}) {
    EXPECT_EQ(explain({result}, "sm_90").kernel_count(), 1);
    EXPECT_THAT(result, MatchesReference());
  }
}

TEST_P(FourierTransforms, AreStoredForReadersOfOtherRows) {
  const Tensor spectrum = fft::fft(input({16, 16}, c64));
  EXPECT_THAT(spectrum + spectrum.T(), MatchesReference());
  EXPECT_THAT((Tensors{sum(abs(spectrum), 0), fft::fftshift(spectrum)}), MatchesReference());
  EXPECT_THAT(pad(real(spectrum), {{0, 0}, {3, 2}}), MatchesReference());
}

TEST_P(FourierTransforms, RaiseTheFaultsOfTheirOperands) {
  EXPECT_THAT(fft::fft(input({10})[input({4, 64}, i32, 0, 11)]), MatchesReference());
}

TEST_P(FourierTransforms, RunInsideALoop) {
  const Tensor phases = exp(complex(0, input({12, 16})));
  const auto step = [&](const Tensor&, const Tensors& psi) {
    return Tensors{fft::ifftn(fft::fftn(psi[0]) * phases)};
  };
  const Tensor start = input({12, 16}, c64);
  EXPECT_TRUE(allclose(fori_loop(0, 3, step, {start})[0],
                       fft::ifftn(fft::fftn(start) * pow(phases, 3)), 0, 1e-5));
}

// An impulse gives a wave, and noise comes back. Both are known at any length.
TEST_P(FourierTransforms, TheErrorGrowsWithTheLogarithmOfTheLength) {
  for (const int64_t n : {4096, 16384, 65537, 1 << 20}) {
    const double allowed = finfo(f32).eps * std::log2(n) / 4;
    const auto error = [](const Tensor& z, const Tensor& exact) {
      return (linalg::vector_norm(z - exact) / linalg::vector_norm(exact)).item<double>();
    };
    const Tensor k = arange(n, i64, device());
    const Tensor wave = exp(complex(0, (k * 1001 % n).astype(f64) * (-2 * std::numbers::pi / n)));
    EXPECT_LT(error(fft::fft(k == 1001).eval(), wave), allowed) << n;
    const Tensor noise = input({n});
    EXPECT_LT(error(irfft(rfft(noise).eval(), n).eval(), noise), 2 * allowed) << n;
  }
}

TEST_P(FourierTransforms, RefuseWhatHasNoTransform) {
  EXPECT_REFUSED(fft::fft(input({3, 0})), "a signal has 1 to 2^30 elements, not 0");
  EXPECT_REFUSED(irfft(input({1}, c64)), "not 0");
  EXPECT_REFUSED(rfft(input({4}, c64)), "needs real numbers, not c64[4]");
  EXPECT_REFUSED(fft::fft(input({4}), {}, 1), "axis 1");
  EXPECT_REFUSED(fft::fftn(input({4, 4}), {0}, Shape{2, 2}), "there are 2 lengths for 1 axes");
  EXPECT_EQ(rfft(input({0, 8}, f16)).shape(), Shape({0, 5}));
}

}  // namespace
}  // namespace braze::test
