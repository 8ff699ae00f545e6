// Chains of stencils are one kernel: recomputed if they are cheap, and in tiles if they are wide.
#include <random>

#include "tests/support/device_test.h"
#include "tests/support/seeds.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;

enum class Border : uint8_t { kNone, kConstant, kMirror, kEdge, kWrap };

Tensor along(const Tensor& x, int axis, Slice part) {
  const Slice all;
  return axis == 0 ? x[part] : axis == 1 ? x[{all, part}] : x[{all, all, part}];
}

Tensor with_border(const Tensor& x, int axis, int64_t width, Border border) {
  const Tensor head = along(x, axis, slice(none, width));
  const Tensor tail = along(x, axis, slice(-width, none));
  if (border == Border::kMirror) return concat({flip(head, axis), x, flip(tail, axis)}, axis);
  if (border == Border::kWrap) return concat({tail, x, head}, axis);
  if (border == Border::kEdge) {
    return concat({broadcast_to(along(x, axis, slice(none, 1)), head.shape()), x,
                   broadcast_to(along(x, axis, slice(-1, none)), head.shape())},
                  axis);
  }
  std::vector<std::pair<int64_t, int64_t>> widths(x.ndim());
  if (border == Border::kConstant) widths[axis] = {width, width};
  return pad(x, widths, 3);
}

// The weights are unlike, so that a tap in the wrong place shows.
Tensor correlate(const Tensor& x, int axis, int64_t radius, Border border) {
  const Tensor padded = with_border(x, axis, radius, border);
  const int64_t length = padded.shape()[axis] - 2 * radius;
  Tensor total = along(padded, axis, slice(0, length));
  for (int64_t tap = 1; tap <= 2 * radius; ++tap)
    total = total + (tap % 5 * 2 - 5) * along(padded, axis, slice(tap, tap + length));
  return total;
}

Tensors blurred_gradients(const Tensor& image, Border border = Border::kMirror) {
  const Tensor blurred = correlate(correlate(image, 0, 8, border), 1, 8, border);
  return {correlate(correlate(blurred, 0, 1, border), 1, 1, border),
          correlate(correlate(blurred, 1, 1, border), 0, 1, border)};
}

// Fourth-order diffusion along the first two axes, with limited fluxes.
Tensor diffused(const Tensor& field) {
  const Slice in(1, -1);
  const Slice head(none, -1);
  const Slice tail(1, none);
  const Tensor centre = field[{in, in}];
  const Tensor laplacian =
      4 * centre - (field[{slice(2, none), in}] + field[{slice(none, -2), in}] +
                    field[{in, slice(2, none)}] + field[{in, slice(none, -2)}]);
  const auto flux = [&](Slice rows, Slice columns, Slice next_rows, Slice next_columns) {
    const Tensor step = laplacian[{next_rows, next_columns}] - laplacian[{rows, columns}];
    return where(step * (centre[{next_rows, next_columns}] - centre[{rows, columns}]) > 0, 0, step);
  };
  const Tensor down = flux(head, in, tail, in);
  const Tensor across = flux(in, head, in, tail);
  return centre[{in, in}] -
         (down[tail] - down[head] + across[{slice(), tail}] - across[{slice(), head}]);
}

BRAZE_DEVICE_SUITE(Stencils);

TEST_P(Stencils, CheapStagesAreRecomputed) {
  for (const Shape& shape : {Shape{23, 21, 18}, Shape{69, 131}, Shape{37, 45, 3}}) {
    const Tensor result = diffused(input(shape, f64));
    const Report report = explain({result}, "sm_90");
    EXPECT_EQ(report.kernel_count(), 1) << shape;
    EXPECT_THAT(report.text(), HasSubstr("stencil patches")) << shape;
    EXPECT_THAT(result, MatchesReferenceInPlace()) << shape;
  }
}

TEST_P(Stencils, RollsAreShiftsAwayFromTheBorders) {
  for (const Shape& shape : {Shape{69, 131}, Shape{23, 3, 70}, Shape{5003}}) {
    for (const int lag : {1, 3}) {
      const Tensor u = input(shape, i32);
      const auto net = [&](int axis) {
        const Tensor flux = maximum(u, roll(u, -lag, axis)) * (roll(u, -1, axis) - u);
        return flux - roll(flux, 1, axis);
      };
      const Tensor next = u + net(0) + net(-1) + net(shape.size() / 2);
      EXPECT_EQ(explain({next}, "sm_90").kernel_count(), 1) << shape;
      EXPECT_THAT(explain({next}, "sm_90").text(), HasSubstr("stencil patches")) << shape;
      EXPECT_THAT(next, MatchesReferenceInPlace()) << shape;
    }
  }
}

TEST_P(Stencils, WideStagesAreComputedInTiles) {
  for (const Border border : {Border::kNone, Border::kConstant, Border::kMirror, Border::kEdge}) {
    const Tensors results = blurred_gradients(input({93, 150}), border);
    EXPECT_EQ(explain(results, "sm_90").kernel_count(), 1) << static_cast<int>(border);
    for (const char* target : {"sm_90", "cpu"}) {
      EXPECT_THAT(explain(results, target).text(), HasSubstr("tiles with halos")) << target;
    }
    EXPECT_THAT(results, MatchesReferenceInPlace()) << static_cast<int>(border);
  }
}

TEST_P(Stencils, LargeChainsMoveOnlyTheirInputsAndResults) {
  const auto check = [](const Tensor& x, const auto& chain) {
    const Program program = compile([&](const Tensors& in) { return Tensors{chain(in[0])}; }, {x});
    for (const char* target : {"sm_90", "sm_75"})
      EXPECT_EQ(explain(program, target).kernel_count(), 1) << target << x.shape();
    // A CPU's tiles have long rows, and so room for fewer stages.
    EXPECT_LE(explain(program, "cpu").kernel_count(), 2) << x.shape();
  };
  check(empty({260, 260, 160}, f64, device()), diffused);
  check(empty({4097, 4099}, f32, device()), [](const Tensor& image) {
    const Tensors gradients = blurred_gradients(image);
    return hypot(gradients[0], gradients[1]);
  });
}

TEST_P(Stencils, AStageThatIsAResultIsStored) {
  const Tensor first = correlate(input({70, 90}), 0, 8, Border::kMirror);
  const Tensors results = {first, correlate(first, 1, 8, Border::kMirror)};
  EXPECT_EQ(explain(results, "sm_90").kernel_count(), 2);
  EXPECT_THAT(results, MatchesReferenceInPlace());
}

TEST_P(Stencils, AChainMayEndInAReduction) {
  const Tensor result = max(blurred_gradients(input({70, 91}, i32))[0], {1});
  EXPECT_EQ(explain({result}, "sm_90").kernel_count(), 2);
  EXPECT_THAT(result, MatchesReference());
}

TEST_P(Stencils, StagesMayHaveOtherRanksAndDTypes) {
  const Tensor profile = correlate(input({4500}, f64), 0, 8, Border::kMirror);
  const Tensor mask = correlate(input({5, 4500}, i16), 1, 8, Border::kEdge) > 0;
  const Tensor result =
      correlate(profile, 0, 8, Border::kConstant).astype(f32) *
      correlate(with_border(mask, 1, 8, Border::kMirror).astype(f16), 1, 8, Border::kNone);
  EXPECT_THAT(result, MatchesReference());
}

TEST_P(Stencils, OtherOffsetsGetAnotherPlan) {
  const Tensor x = input({90, 70}, i32);
  for (const int64_t lag : {1, 3, 2, 1}) {
    const Tensor steps = x[slice(lag, lag + 86)] - x[slice(0, 86)];
    EXPECT_THAT(steps[slice(lag, lag + 82)] * steps[slice(0, 82)], MatchesReference()) << lag;
  }
}

TEST_P(Stencils, AWindowThatMovesKeepsItsKernel) {
  const Tensor x = input({90, 70});
  const Tensor moving = input({100, 70});
  const auto source = [&](int64_t start) {
    const Tensor difference = x - moving[slice(start, start + 90)];
    return explain({correlate(difference * difference, 0, 2, Border::kConstant)}, "sm_90").source();
  };
  EXPECT_EQ(source(3), source(7));
}

// The reference compares these operations bit for bit.
TEST_P(Stencils, RandomChainsMatchTheReference) {
  const std::vector<Shape> shapes = {{9001}, {67, 131}, {300, 33}, {30, 29, 27}, {75, 71, 3}};
  const Seeds seeds = requested_seeds().value_or(Seeds{0, 14});
  for (unsigned seed = seeds.first; seed <= seeds.last; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int count) { return static_cast<int>(random() % count); };
    const DType dtype = std::array{f32, i32, f64, i16}[below(4)];
    Tensor x = input(shapes[seed % shapes.size()], dtype);
    Tensors results;
    for (int stage = 2 + below(3); stage > 0; --stage) {
      const int axis = below(x.ndim());
      const int64_t radius =
          std::min<int64_t>(1 + below(below(2) == 0 ? 2 : 9), x.shape()[axis] / 3);
      if (radius == 0) continue;
      Tensor next = correlate(x, axis, radius, static_cast<Border>(below(5)));
      if (below(3) == 0) next = next - roll(next, below(7) - 3, axis);
      x = next.shape() == x.shape() && below(2) == 0 ? maximum(next, x) : next;
      if (below(6) == 0) results.push_back(x - 1);
    }
    results.push_back(x + input(x.shape(), dtype));
    EXPECT_THAT(results, MatchesReferenceInPlace()) << "seed " << seed;
  }
}

// As in the lattice Boltzmann method, whichever half of a step comes first.
TEST_P(Stencils, FieldsThatAreMixedAndThenShiftedAreEachStoredOnce) {
  constexpr int kFields = 5;
  constexpr int kSteps = 4;
  Tensors first;
  for (int i = 0; i < kFields; ++i) first.push_back(input({512, 512}, DType::f32, 1, 2));
  const auto mix = [](Tensors& f) {
    const Tensor density = f[0] + f[1] + f[2] + f[3] + f[4];
    const Tensor u = (f[1] - f[3]) / density;
    const Tensor v = (f[2] - f[4]) / density;
    for (int i = 0; i < kFields; ++i)
      f[i] += density * (u * u + v * (i + 2) + u / (i + 3)) - f[i] / 2;
  };
  for (const bool mixes_first : {true, false}) {
    Tensors f = first;
    for (int step = 0; step < kSteps; ++step) {
      if (mixes_first) mix(f);
      for (int i = 1; i < kFields; ++i) f[i] = roll(f[i], i < 3 ? 1 : -1, i % 2);
      if (!mixes_first) mix(f);
    }
    EXPECT_LE(explain(f).bytes_moved(), first[0].size() * 4 * 2 * kFields * (kSteps + 1));
  }
}

}  // namespace
}  // namespace braze::test
