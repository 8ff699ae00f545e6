// A loop that runs step by step launches nothing for its counter or for its stacked outputs.
#include "braze/control.h"
#include "tests/passes/loops/loop_forms.h"

namespace braze::test {
namespace {

using enum DType;

class SmallKernels : public DeviceTest {
 protected:
  static size_t steps_in_body(const Tensors& results) {
    const ir::Plan plan =
        runtime::make_plan(frontend::to_graph(results).graph, {ir::cuda_target(90)}).value();
    EXPECT_FALSE(plan.loops.at(0)->is_one_kernel);
    return plan.loops[0]->body.steps.size();
  }

  // The sort keeps the loop from being one kernel.
  template <class Outputs>
  Tensors scanned(Outputs outputs, Direction direction = Direction::forward) {
    const auto step = [&](const Tensors& state, const Tensors& slices) {
      const Tensor next = sort(state[0]) * 3 + slices[0];
      return Scanned{.state = {next}, .outputs = outputs(state[0], next)};
    };
    Scanned all = scan(step, {input({9, 41}, i32)}, {input({7, 9, 41}, i32)}, 0, direction);
    all.outputs.push_back(all.state[0]);
    return all.outputs;
  }
};
BRAZE_ON_EVERY_DEVICE(SmallKernels);

TEST_P(SmallKernels, AStepStacksItsResultAndCounts) {
  for (const Direction direction : {Direction::forward, Direction::backward}) {
    const Tensors results =
        scanned([](const Tensor& /*last*/, const Tensor& next) { return Tensors{next, next + 1}; },
                direction);
    EXPECT_EQ(steps_in_body(results), 2);
    EXPECT_THAT(results, MatchesReference());
  }
}

TEST_P(SmallKernels, AReductionStacksItsRows) {
  const Tensors results =
      scanned([](const Tensor& /*last*/, const Tensor& next) { return Tensors{max(next, {1})}; });
  EXPECT_EQ(steps_in_body(results), 2);
  EXPECT_THAT(results, MatchesReference());
}

TEST_P(SmallKernels, OutputsMayLieElsewhereThanWhatTheyRead) {
  EXPECT_THAT(scanned([](const Tensor& last, const Tensor& next) {
                return Tensors{last, flip(next, 1), next.T(), max(next), next[3], roll(last, 1, 0)};
              }),
              MatchesReference());
}

TEST_P(SmallKernels, AStepMayReadWhatItAndEarlierOnesHaveStacked) {
  const auto step = [](const Tensor& i, const Tensors& state) {
    const Tensor next = sort(state[0]) + state[1][i - 1] + flip(state[1][i]);
    Tensor history = state[1];
    history.set({i}, next);
    return Tensors{next + flip(history[i]), history, state[2] * 3 + history[{i, 5}]};
  };
  EXPECT_THAT(fori_loop(1, 6, step, {input({601}, i32), input({6, 601}, i32), input({}, i32)}),
              MatchesReference());
}

TEST_P(SmallKernels, AScalarReportsItsFault) {
  const Tensor table = input({4}, i32);
  const auto step = [&](const Tensor& i, const Tensors& state) {
    return Tensors{sort(state[0]) + 1, state[1] + table[i]};
  };
  for (const int steps : {4, 5})
    EXPECT_THAT(fori_loop(0, steps, step, {input({41}, i32), input({}, i32)})[1],
                MatchesReference());
}

}  // namespace
}  // namespace braze::test
