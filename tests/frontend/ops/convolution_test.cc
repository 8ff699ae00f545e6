// Sliding windows, convolution, pooling and the layers around them.
#include <cmath>

#include "frontend/trace/to_graph.h"
#include "runtime/compile/planning.h"
#include "tests/frontend/transforms/checks.h"
#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::HasSubstr;
using ::testing::Not;

BRAZE_TRANSFORM_SUITE(Convolutions);

// The definition, with one value of each setting for all axes.
Tensor tap_by_tap(const Tensor& x, const Tensor& w, const nn::Window& window) {
  const int rank = w.ndim() - 2;
  std::vector<std::pair<int64_t, int64_t>> widths(x.ndim(), {window.padding[0], window.padding[0]});
  widths[0] = widths[1] = {0, 0};
  const Tensor padded = pad(x.astype(f64), widths);
  const Tensor weights = reshape(w.astype(f64), {window.groups, -1, w.shape()[1], w[0][0].size()});
  Tensor total;
  for (int64_t tap = 0; tap < weights.shape()[3]; ++tap) {
    Tensor part = padded;
    std::vector<int64_t> shape(x.shape().begin(), x.shape().end());
    for (int64_t axis = rank + 1, rest = tap; axis > 1; rest /= w.shape()[axis--]) {
      const int64_t starts = part.shape()[axis] - (w.shape()[axis] - 1) * window.dilation[0];
      const Tensor places = arange(0, starts, window.stride[0], i64, x.device());
      part =
          take(part, places + rest % w.shape()[axis] * window.dilation[0], static_cast<int>(axis));
      shape[axis] = places.size();
    }
    shape[1] = w.shape()[0];
    const Tensor rows = reshape(part, {shape[0], window.groups, w.shape()[1], -1});
    const Tensor term = reshape(matmul(weights[{ellipsis, tap}], rows), shape);
    total = (tap == 0 ? term : total + term).eval();
  }
  return total;
}

struct ConvCase {
  Shape x, w;
  nn::Window window;
};

std::vector<ConvCase> conv_cases() {
  return {{{2, 3, 9, 8}, {6, 3, 3, 2}, {{1}, {1}, {1}, 1}},
          {{2, 4, 11}, {10, 2, 3}, {{2}, {2}, {3}, 2}},
          {{1, 3, 7, 9}, {3, 1, 3, 3}, {{2}, {1}, {1}, 3}},
          {{2, 2, 40}, {2, 2, 31}, {{3}, {0}, {1}, 1}},
          {{1, 2, 4, 5, 6}, {5, 2, 2, 2, 2}, {{2}, {0}, {1}, 1}},
          {{3, 8, 5, 1}, {7, 8, 1, 1}, {{1}, {0}, {1}, 1}}};
}

TEST_P(Convolutions, AgreeWithTheirDefinition) {
  for (const auto& [of_x, of_w, window] : conv_cases()) {
    for (const DType dtype : {f32, bf16}) {
      const Tensor x = input(of_x, dtype);
      const Tensor w = input(of_w, dtype);
      const Tensor y = nn::conv(x, w, window);
      EXPECT_THAT(y, IsWithin(few_roundings(dtype))) << of_w;
      EXPECT_LT(relative_error(y, tap_by_tap(x, w, window)), few_roundings(dtype)) << of_w;
    }
  }
  const Tensor x = input({3, 5, 5}, i32, -3, 3);
  const Tensor w = input({6, 3, 2, 2}, i32, -3, 3);
  EXPECT_THAT(nn::conv(x, w), HasBitsOf(tap_by_tap(x[newaxis], w, {{1}, {0}, {1}})[0].astype(i32)));
  EXPECT_EQ(nn::conv(input({0, 3, 5}), input({6, 3, 2})).shape(), Shape({0, 6, 4}));
}

TEST_P(Convolutions, TensorCoresCopyWindowsStraightFromTheImage) {
  const auto layer = [&](int64_t images, int64_t side, int64_t channels, bool is_last) {
    const Tensor x = is_last ? moveaxis(input({images, side, side, channels}, f16), 3, 1)
                             : input({images, channels, side, side}, f16);
    const Tensor w = moveaxis(input({72, 3, 3, channels}, f16), 3, 1);
    return std::pair(x, w);
  };
  const nn::Window window = {{1}, {1}, {1}};
  for (const bool is_last : {true, false}) {
    const auto [x, w] = layer(6, 29, 24, is_last);
    const Tensor y = nn::relu(moveaxis(nn::conv(x, w, window), 1, 3));
    const Report report = explain({y}, "sm_90");
    EXPECT_EQ(report.kernel_count(), is_last ? 1 : 2);
    EXPECT_THAT(report.text(), HasSubstr("tiles of a product"));
    EXPECT_THAT(report.source(), Not(HasSubstr("load_if")));
    EXPECT_LT(relative_error(y, nn::relu(moveaxis(tap_by_tap(x, w, window), 1, 3))),
              few_roundings(f16));
  }
  for (const int64_t channels : {16, 5}) {
    const auto [x, w] = layer(2, 17, channels, true);
    EXPECT_THAT(nn::conv(x, w, {{2}, {1}, {1}}), IsWithinOnTensorCores(few_roundings(f16)));
  }
}

TEST_P(Convolutions, FiltersInTheUsualOrderAreCopiedOnce) {
  const Tensor y = nn::conv(input({6, 24, 29, 29}, f16), input({72, 24, 3, 3}, f16), {{1}, {1}});
  EXPECT_THAT(explain({y}, "sm_90").source(), Not(HasSubstr("load_if")));
}

TEST_P(Convolutions, LargeOnesGoToALibrary) {
  if (on_opencl()) GTEST_SKIP() << "it has no such library";
  // A GPU needs more images for that. A CPU cuts one image into bands, and groups small ones.
  const int64_t more = on_cuda() ? 192 : 1;
  const std::vector<ConvCase> cases = {
      {{more, 64, 47, 40}, {48, 64, 3, 3}, {{1}, {1}, {1}, 1}},
      {{34 * more, 32, 14, 12}, {72, 32, 3, 4}, {{2}, {0}, {1}, 1}},
      {{2 * more, 40, 6000}, {32, 40, 7}, {{2}, {5}, {3}, 1}},
      {{more, 32, 21, 9, 10}, {40, 32, 3, 3, 2}, {{1}, {1}, {1}, 1}}};
  for (const auto& [of_x, of_w, window] : cases) {
    for (const DType dtype : {f32, bf16}) {
      const ScopedOption precision(Precision::tf32);

      const Tensor x = Generator(1).normal(of_x, dtype, device()).eval();
      const Tensor w = input(of_w, dtype);
      const Tensor bias = input({of_w[0]}, dtype);
      const auto layer = [&](const Tensor& y) { return nn::relu(moveaxis(y, 1, -1) + bias); };
      const Tensor y = layer(nn::conv(x, w, window));
      EXPECT_THAT(explain({y}, on_cuda() ? "sm_90" : "cpu").text(), HasSubstr("call convolution"))
          << of_w;
      EXPECT_LT(relative_error(y.eval(), layer(tap_by_tap(x, w, window))),
                few_roundings(on_cuda() && dtype == f32 ? f16 : dtype))
          << of_w;
      EXPECT_TRUE(all(isnan(layer(nn::conv((x * kNan).eval(), w, window)).eval())).item<bool>());
    }
  }
}

TEST_P(Convolutions, ALibraryGetsTheWindowsHoweverTheyAreSpelt) {
  ir::Tuning tuning = ir::kHopperTuning;
  tuning.convolutions = {.least_work = 0, .least_inputs = 1, .least_outputs = 1, .least_places = 1};
  ir::Target target = ir::cuda_target(90);
  target.tuning = &tuning;
  const Tensor x = input({2, 8, 7, 6}, f16);
  const Tensor w = input({16, 8, 3, 2}, f16);
  const Tensor windows =
      sliding_window(pad(input({3, 20, 8}, f16), {{0, 0}, {2, 0}, {0, 0}}), {3}, 1);
  for (const Tensor& y :
       {nn::conv(x, w), nn::relu(nn::conv(x, w, {{2, 1}, {1, 0}, {1, 3}}) + input({16, 1, 1}, f16)),
        nn::conv(x, w, {.padding = {4}}), nn::conv(x, input({8, 8, 7, 3}, f16)),
        matmul(reshape(windows.T(), {60, 24}), input({24, 8}, f16))}) {
    const auto plan = runtime::make_plan(frontend::to_graph({y}).graph, {target});
    ASSERT_TRUE(plan.ok());
    EXPECT_EQ(std::ranges::count(plan->graph.nodes, ir::Op::kConvolution, &ir::Node::op), 1);
    EXPECT_THAT(y, IsWithinOn(target, few_roundings(f16)));
  }
}

TEST_P(Convolutions, TheTransposeIsTheGradient) {
  for (const ConvCase& each : conv_cases()) {
    const Tensor image = real(each.x);
    const Tensor w = real(each.w);
    const nn::Window& window = each.window;
    const Tensor g = real(nn::conv(image, w, window).shape());
    std::vector<int64_t> left_over;
    for (size_t axis = 2; axis < each.x.size(); ++axis) {
      const int64_t span = (each.w[axis] - 1) * window.dilation[0] + 1;
      left_over.push_back((each.x[axis] + 2 * window.padding[0] - span) % window.stride[0]);
    }
    EXPECT_TRUE(are_close({nn::conv_transpose(g, w, window, left_over)},
                          vjp(OF_X(nn::conv(x[0], w, window)), {image}, {g}).derivatives))
        << each.w;
  }
}

TEST_P(Convolutions, AllHaveDerivativesAndMap) {
  const Tensor positions = arange(5, i32, device())[{slice(), newaxis}];
  const auto f =
      OF_X(nn::conv(x[0], x[1], {.stride = {2, 1}, .padding = {1}}),
           nn::max_pool(x[0], {3}, {.stride = {2}, .padding = {1}}), nn::avg_pool(x[0], {2}),
           sliding_window(x[0], {3}, 2), pad(x[0][0][0], {{2, 7}}, PadMode::reflect),
           nn::group_norm(x[0], 1, x[1][0][{slice(), 0, 0}]),
           nn::rope(x[0][0][0], positions[{slice(), 0}]));
  const Tensors x = {real({1, 2, 5, 4}), real({5, 2, 2, 3})};
  expect_derivatives(f, x);
  expect_vmap(f, x);
}

TEST_P(Convolutions, WindowsAreNeverStoredAndNeedNoDivision) {
  const Tensor x = input({5000});
  const Tensor means = mean(sliding_window(x, {100}, 0), -1);
  const Report report = explain({means}, "sm_90");
  EXPECT_EQ(report.kernel_count(), 1);
  EXPECT_THAT(report.source(), Not(HasSubstr("__umulhi")));
  EXPECT_THAT(means, MatchesReference());
  const Tensor image = input({2, 8, 40, 40});
  const Tensor filtered =
      nn::relu(nn::conv(image, input({8, 1, 3, 3}), {.padding = {1}, .groups = 8}));
  EXPECT_EQ(explain({filtered}, "sm_90").kernel_count(), 1);
  EXPECT_THAT(filtered, MatchesReference());
  EXPECT_THAT(nn::max_pool(image, {3}, {.stride = {2}, .padding = {1}}), MatchesReference());
}

TEST_P(Convolutions, PaddingIsNeverTheMaximum) {
  EXPECT_THAT(nn::max_pool(tensor<int8_t>({-5, -7, -9}), {2}, {.padding = {1}}),
              HasValues<int8_t>({-5, -7}));
}

TEST_P(Convolutions, NormsOfChannels) {
  const Tensor x = real({3, 4, 5});
  const Tensor gain = real({4});
  const Tensor bias = real({4});
  const auto standard = [&](const Tensor& y, const Axes& axes) {
    const Tensor z = (y - mean(y, axes, keepdims)) / sqrt(var(y, axes, keepdims) + 1e-5);
    return reshape(z, x.shape()) * expand_dims(gain, 1) + expand_dims(bias, 1);
  };
  EXPECT_TRUE(are_close({nn::group_norm(x, 2, gain, bias),
                         nn::batch_norm(x, mean(x, {0, 2}), var(x, {0, 2}), gain, bias)},
                        {standard(reshape(x, {3, 2, 10}), 2), standard(x, {0, 2})}));
  EXPECT_EQ(nn::group_norm(x.astype(bf16), 4, gain).dtype(), bf16);
}

TEST_P(Convolutions, RopeTurnsEachPairAtItsOwnRate) {
  const Tensor x = tensor<double>({1, 0, 0, 1});
  const Tensor position = full({}, 3, i32, device());
  EXPECT_TRUE(
      are_close({nn::rope(x, position, 100), nn::rope(x, position, 100, nn::RopePairs::neighbours)},
                {tensor({std::cos(3), -std::sin(0.3), std::sin(3), std::cos(0.3)}),
                 tensor({std::cos(3), std::sin(3), -std::sin(0.3), std::cos(0.3)})}));
}

TEST_P(Convolutions, BadArgumentsAreRefused) {
  const Tensor x = input({2, 4, 5, 5});
  const Tensor w = input({6, 4, 3, 3});
  EXPECT_REFUSED(nn::conv(x, w[0]), "one to three more axes");
  EXPECT_REFUSED(nn::conv(x, w, {.groups = 2}), "the channels differ, with 2 groups");
  EXPECT_REFUSED(nn::conv(x, w, {.groups = 4}), "4 groups do not divide");
  EXPECT_REFUSED(nn::conv(x, w, {.stride = {0}}), "the stride cannot be [0]");
  EXPECT_REFUSED(nn::conv(x, w, {.padding = {1, 1, 1}}), "one for each of 2 axes");
  EXPECT_REFUSED(nn::conv(x, w, {.dilation = {3}}), "a window of 3 dilated elements does not fit");
  EXPECT_REFUSED(nn::max_pool(x, {2}, {.padding = {2}}), "more than half of the size");
  EXPECT_REFUSED(sliding_window(x, {2, 2}, 1), "needs an extent for each of 1 axes");
  EXPECT_REFUSED(pad(input({0}), {{1, 1}}, PadMode::edge), "needs elements to repeat");
  EXPECT_REFUSED(nn::group_norm(x, 3), "3 groups do not divide");
  EXPECT_REFUSED(nn::batch_norm(x, input({5}), input({4})), "the mean f32[5] needs an element");
  EXPECT_REFUSED(nn::rope(x, input({5})), "an even extent");
}

}  // namespace
}  // namespace braze::test
