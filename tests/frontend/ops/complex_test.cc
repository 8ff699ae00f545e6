// tests/numpy compares the values of the complex functions.
#include <complex>
#include <sstream>

#include "braze/transforms.h"
#include "tests/support/device_test.h"
#include "tests/support/errors.h"
#include "tests/support/scratch_folder.h"

namespace braze::test {
namespace {

using namespace dtypes;
using namespace std::complex_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using Single = std::complex<float>;
using Double = std::complex<double>;

BRAZE_DEVICE_SUITE(ComplexNumbers);

TEST_P(ComplexNumbers, TravelAsStdComplex) {
  const Tensor z = asarray({Single(1, 2), Single(0, -4)}, device());
  EXPECT_EQ(z.dtype(), c64);
  EXPECT_THAT((z * 1i).to_vector<Double>(), ElementsAre(Double(-2, 1), Double(4, 0)));
  EXPECT_THAT(z.to_vector<bool>(), ElementsAre(true, true));
  EXPECT_EQ(sum(z).item<Single>(), Single(1, -2));
  EXPECT_EQ(tensor({3}).item<Double>(), Double(3, 0));
  EXPECT_THAT(from_dlpack(to_dlpack(on_opencl() ? z.to(Device::cpu()) : z)).to_vector<Single>(),
              ElementsAre(Single(1, 2), Single(0, -4)));
  std::vector<Double> own = {1.0 + 1i, 2i};
  EXPECT_EQ(prod(borrow(own.data(), {2}, Device::cpu())).item<Double>(), Double(-2, 2));
  std::ostringstream text;
  text << z;
  EXPECT_THAT(text.str(), StartsWith("[1.+2.j 0.-4.j] c64[2]"));
}

TEST_P(ComplexNumbers, PromoteAsTheArrayApiSays) {
  EXPECT_EQ(result_type(c64, f64), c128);
  EXPECT_EQ(result_type(c64, bf16), c64);
  EXPECT_EQ(result_type(i64, c64), c64);
  EXPECT_EQ((input({2}, f64) * Single(0, 1)).dtype(), c128);
  EXPECT_EQ((input({2}) + 1i).dtype(), c64);
  EXPECT_EQ((input({2}, i32) + 1i).dtype(), c64);
  EXPECT_EQ(abs(input({2}, c128)).dtype(), f64);
  EXPECT_EQ(finfo(c64).dtype, f32);
  EXPECT_TRUE(isdtype(c128, "complex floating"));
}

TEST_P(ComplexNumbers, AnImaginaryPartIsNeverDroppedInSilence) {
  const Tensor z = input({3}, c64);
  Tensor x = input({3});
  EXPECT_REFUSED(z.astype(f32), "cannot convert c64[3] to f32");
  EXPECT_REFUSED(z.to_vector<float>(), "cannot read c64[3] as f32");
  EXPECT_REFUSED(x += z, "cannot write the c64 result");
  EXPECT_REFUSED(x.set(0, 1i), "cannot write the complex scalar (0,1)");
  EXPECT_REFUSED(full({2}, 1i, f32), "cannot convert the complex scalar");
  EXPECT_REFUSED(complex(z, x), "needs real parts");
}

TEST_P(ComplexNumbers, HaveNoOrder) {
  const Tensor z = input({3}, c64);
  EXPECT_REFUSED(z < z, "is not defined for c64[3]");
  EXPECT_REFUSED(max(z), "is not defined for c64[3]");
  EXPECT_REFUSED(sort(z), "is not defined for c64[3]");
  EXPECT_REFUSED(floor(z), "is not defined for c64[3]");
  EXPECT_REFUSED(clip(z, 0, 1), "is not defined for c64[3]");
  EXPECT_REFUSED(median(z), "c64[");
}

TEST_P(ComplexNumbers, NormsDivideByTheModulus) {
  const Tensor z = asarray({Single(3, 4), Single(0, 5)}, device());
  const auto distance = [](const Tensor& a, const Tensor& b) {
    return max(abs(a - b)).item<float>();
  };
  EXPECT_LT(distance(nn::rms_norm(z), z / 5), 1e-6);
  const Tensor centred = asarray({Single(3, -1), Single(-3, 1)}, device()) / std::sqrt(10);
  EXPECT_LT(distance(nn::layer_norm(z, 1, 0, 0), centred), 1e-6);
  EXPECT_LT(distance(nn::group_norm(reshape(z, {1, 2}), 1, 1, 0, 0), centred), 1e-6);
}

TEST_P(ComplexNumbers, TheirLastAxisIsRefusedAtOnce) {
  const std::vector<int> axes(32, 1);
  EXPECT_REFUSED(ones(axes, c64, device()), "at most 31 axes");
  EXPECT_REFUSED(reshape(input({1}, c64), axes), "at most 31 axes");
  EXPECT_REFUSED(asarray(std::vector<Single>(1), axes, device()), "at most 31 axes");
}

TEST_P(ComplexNumbers, ModulusAndDivisionDoNotOverflowEarly) {
  const Tensor z = asarray({Single(2e38F, 2e38F), Single(3e-42F, 3e-42F)}, device());
  EXPECT_THAT((z / conj(z)).to_vector<Single>(), ElementsAre(Single(0, 1), Single(0, 1)));
  EXPECT_FLOAT_EQ(abs(z)[0].item<float>(), 2.828427e38F);
  EXPECT_FLOAT_EQ(imag(sign(z * 1.5))[0].item<float>(), 0.70710678F);
}

TEST_P(ComplexNumbers, ArithmeticIsOneKernel) {
  for (const DType dtype : kComplexDTypes) {
    const Tensor a = input({37, 50}, dtype);
    const Tensor y = conj(a) * exp(input({37, 50}) * 1i) + input({50}, dtype) * 2;
    EXPECT_EQ(explain({y}).kernel_count(), 1);
    EXPECT_THAT(y, MatchesReferenceInPlace());
    const Tensor unit = a / sum(abs(a), -1, keepdims);
    EXPECT_EQ(explain({unit}).kernel_count(), 1);
    EXPECT_THAT(unit, MatchesReference());
  }
}

TEST_P(ComplexNumbers, MoveLikeAnyOthers) {
  for (const DType dtype : kComplexDTypes) {
    const Tensor z = input({40, 33}, dtype);
    const Tensor rows = input({50}, i32, -40, 40);
    Tensor changed = z;
    changed.set({slice(1, 3), slice(none, none, -2)}, input({17}, dtype));
    EXPECT_THAT(
        (Tensors{z.T(), z[rows], changed, pad(z, {{1, 0}, {0, 2}}, 1i), roll(z, 5, 1),
                 concat({z, flip(z)}, 1), scatter_add(z, {expand_dims(rows, 1), none}, z[rows])}),
        MatchesReference());
    EXPECT_THAT((Tensors{sum(z, 0), mean(z, 1), sum(z), cumulative_sum(z, 1), matmul(z, z.T())}),
                MatchesReference());
  }
}

TEST_P(ComplexNumbers, AreTheStateOfALoop) {
  const Tensor c = input({70}, c64, -0.3, 0.3);
  const Tensor orbit = fori_loop(
      0, 20, [&](const Tensor&, const Tensors& z) { return Tensors{z[0] * z[0] + c}; }, {c})[0];
  EXPECT_EQ(explain({orbit}).kernel_count(), 1);
  EXPECT_THAT(orbit, MatchesReference());
  const auto filter = [](const Tensors& state, const Tensors& x) {
    const Tensor next = state[0] * Single(0.5, 0.25) + x[0];
    return Scanned{{next}, {next}};
  };
  EXPECT_THAT(scan(filter, {c}, {input({9, 70}, c64)}).outputs, MatchesReference());
}

TEST_P(ComplexNumbers, AGradientPointsUphill) {
  const Tensor z = asarray({Double(3, -4)}, device());
  const auto energy = [](const Tensors& x) { return real(sum(x[0] * conj(x[0]))); };
  EXPECT_EQ(grad(energy, {z})[0].item<Double>(), Double(6, -8));
  const auto phase = [](const Tensors& x) { return sum(angle(x[0]) + real(sign(x[0]))); };
  EXPECT_EQ(grad(phase, {z * 0})[0].item<Double>(), Double(0, 0));
  EXPECT_REFUSED(grad([](const Tensors& x) { return sum(x[0]); }, {z}), "not real numbers");
}

TEST_P(ComplexNumbers, ASavedProgramHoldsThem) {
  const ScratchFolder folder;
  const Tensor z = input({5}, c128);
  const Tensor weights = input({5}, c128);
  const Program program =
      compile([&](const Tensors& x) { return Tensors{exp(x[0]) * weights}; }, {z});
  program.save(folder.path() + "/z.braze");
  EXPECT_THAT(Program::load(folder.path() + "/z.braze")({z}), HasBitsOf(exp(z) * weights));
}

TEST_P(ComplexNumbers, SolversReportFaultsAndNaNs) {
  const Tensor singular = ones({2, 3, 3}, c64, device()) * 1i;
  EXPECT_THAT(error_of([&] { (void)linalg::inv(singular).to_vector<Single>(); }),
              HasSubstr("singular"));
  const Tensor lower = tril(singular);
  EXPECT_TRUE(allclose(linalg::solve_triangular(lower, lower, linalg::Triangle::lower),
                       eye(3, f32, device())));
  EXPECT_THAT(error_of([&] {
                (void)linalg::solve_triangular(tril(singular, -1), lower, linalg::Triangle::lower)
                    .to_vector<Single>();
              }),
              HasSubstr("singular"));
  EXPECT_TRUE(all(isnan(linalg::eigvalsh(singular * kNan))).item<bool>());
}

TEST_P(ComplexNumbers, BatchesOfMatricesFactorise) {
  for (const DType dtype : kComplexDTypes) {
    const Tensor a = input({3, 6, 4}, dtype);
    const Tensor h = matmul(conj(a).T(), a);
    const auto is_near = [](const Tensor& x, const Tensor& y) { return allclose(x, y, 0, 1e-4); };
    const auto [q, r] = linalg::qr(a);
    EXPECT_TRUE(is_near(matmul(q, r), a));
    const auto [u, s, vh] = linalg::svd(a);
    EXPECT_TRUE(is_near(matmul(u * expand_dims(s, 1), vh), a));
    const auto [values, vectors] = linalg::eigh(h);
    EXPECT_TRUE(is_near(matmul(h, vectors), vectors * expand_dims(values, 1)));
    const Tensor l = linalg::cholesky(h);
    EXPECT_TRUE(is_near(matmul(l, conj(l).T()), h));
    EXPECT_TRUE(is_near(matmul(h, linalg::solve(h, a.T())), a.T()));
  }
}

}  // namespace
}  // namespace braze::test
