// Each rule of the schedulers is reached by a program whose values are checked.
#include <set>

#include "braze/fft.h"
#include "braze/sparse.h"
#include "braze/transforms.h"
#include "frontend/trace/to_graph.h"
#include "runtime/compile/planning.h"
#include "tests/support/product_checks.h"
#include "tests/support/simulator/targets.h"

namespace braze::test {
namespace {

BRAZE_DEVICE_SUITE(ScheduleRules);

TEST_P(ScheduleRules, EachIsReachedAndGivesTheRightValues) {
  std::vector<ir::Target> targets = simulated_targets();
  targets.push_back(ir::cpu_target());
  std::set<std::string_view> unreached;
  for (const ir::ScheduleRuleInfo& info : ir::kScheduleRules) unreached.insert(info.name);

  const Tensor grid = input({20, 1031});
  const Tensor offsets = input({300, 1, 16}) - input({64, 16});
  const auto differences = [](const Tensor& x) { return x[slice(1, none)] - x[slice(0, -1)]; };
  const Tensor costly = pad(pow(abs(sin(input({70, 131}))), 1.5), {{4, 4}});
  Tensor smoothed = zeros({70, 139}, DType::f32, device());
  for (int tap = 0; tap < 9; ++tap) smoothed += costly[slice(tap, tap + 70)];
  const auto blur = [](const Tensor& x) {
    Tensor total = x[{slice(), slice(16, none)}];
    for (int tap = 0; tap < 16; ++tap) total += x[{slice(), slice(tap, tap - 16)}];
    return total;
  };
  const Tensor keys = input({20, 16}, DType::f16);
  for (const Tensor& result :
       {input({1000}) + 1,
        blur(blur(input({40, 1000}, DType::i32))),
        input({96, 80}) + input({80, 96}).T(),
        input({3, 512}) + input({512, 3}).T(),
        grid[{slice(1, none), slice(1, none)}] + grid[{slice(0, -1), slice(0, -1)}],
        differences(differences(grid)),
        smoothed,
        scatter_add(input({9, 40}, DType::i32), {input({70, 1}, DType::i32, 0, 9), none},
                    input({70, 40}, DType::i32)),
        scatter_add(input({37}), {input({9001}, DType::i32, -37, 37)}, input({9001})),
        sum(offsets * offsets, -1),
        sum(abs(input({100, 1}) - input({300})), 1),
        sum(input({5000, 3}), 1),
        sum(input({1000})),
        nn::softmax(input({30, 200})),
        nn::softmax(input({3, 40'001}, DType::bf16)),
        nn::softmax(input({2, 70'000})),
        sum(input({300'000})),
        sum(nn::softmax(input({700, 200})), 0),
        sum(input({3, 500}), 0),
        nn::softmax(input({100, 64}), 0),
        nn::softmax(input({5000, 16}), 0),
        sum(input({20, 20'000}), 0),
        sum(input({5000, 32}), 0),
        matmul(input({2, 256}, DType::bf16), input({256, 40}, DType::bf16)),
        matmul(input({40, 32}, DType::i8), input({32, 40}, DType::i8)),
        matmul(input({3, 130, 32}, DType::bf16),
               input({2, 32, 133}, DType::bf16)[tensor({1, 0, 1})]),
        nn::attention(input({1, 16}, DType::f16), keys, keys),
        nn::attention(keys, keys, keys),
        vjp([&](const Tensors& x) { return Tensors{nn::attention(keys, keys, x[0])}; }, {keys},
            {keys})
            .derivatives[0],
        nn::conv(input({1, 3, 28, 29}), input({6, 3, 3, 4})),
        fft::fft(input({20, 64})),
        sparse::segment_sum(input({100}), tensor({0, 10, 100})),
        sparse::segment_sum(input({9}), tensor({0, 4, 9})),
        cumulative_sum(input({100, 20}), 1),
        cumulative_sum(input({10, 100}), 1),
        cumulative_sum(input({2, 2000}), 1),
        cumulative_sum(input({600'000}, DType::i32))}) {
    for (const ir::Target& target : targets) {
      const ir::Plan plan =
          runtime::make_plan(frontend::to_graph({result}).graph, {target}).value();
      for (const ir::Step& step : plan.steps) {
        for (const ir::Part& part : step.parts) unreached.erase(ir::name(part.schedule.rule));
      }
    }
    // Attention skips the rounding of its weights.
    EXPECT_THAT(result, result.dtype() == DType::f16 ? IsWithin(few_roundings(DType::f16))
                                                     : MatchesReference());
  }
  EXPECT_THAT(unreached, ::testing::IsEmpty());
}

}  // namespace
}  // namespace braze::test
