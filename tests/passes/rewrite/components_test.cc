// Stacks of a few large fields.
#include <random>

#include "tests/support/product_checks.h"

namespace braze::test {
namespace {

BRAZE_DEVICE_SUITE(Components);

constexpr int64_t kRows = 259;
constexpr int64_t kColumns = 257;

// Whether the plan stores a value of this size.
bool stores(const Tensor& y, int64_t size) {
  const ir::Plan plan = plan_for({y}, "sm_90");
  return std::ranges::any_of(plan.steps, [&](const ir::Step& step) {
    return std::ranges::any_of(step.outputs,
                               [&](ir::NodeId id) { return plan.graph[id].type.size() == size; });
  });
}

TEST_P(Components, AStackThatIsTakenApartIsNeverStored) {
  const Tensor q = input({3, kRows, kColumns});
  const Tensor w = stack({q[0], q[1] * q[0], q[2] - q[1]});
  Tensor flux = (w - roll(w, 1, 2)) * w[1];
  flux.at(1) += w[2];
  const Tensor net = flux - roll(flux, 1, 1);
  const Tensor y = net[0] + net[1] * net[2];
  EXPECT_FALSE(stores(y, q.size()));
  EXPECT_THAT(y, MatchesReference());
}

TEST_P(Components, TheNextCallMayTakeAnotherOne) {
  const Tensor q = input({3, kRows, kColumns});
  for (const int64_t i : {1, 2, 0, 1}) {
    Tensor w = stack({q[2], q[0], q[1]}) * q;
    w.at(2 - i) += 1;
    EXPECT_THAT(roll(w, 1, 1)[i] + w[1], MatchesReference());
  }
}

TEST_P(Components, RandomWorkOnAStackKeepsItsValues) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 6; ++trial) {
    const int axis = trial % 2;
    const Tensor q = moveaxis(input({3, kRows, kColumns}, DType::i32, -9, 9), 0, axis).eval();
    const Tensors fields = unstack(q, axis);
    Tensor w = stack({fields[2], fields[0] + 1, fields[1]}, axis);
    const auto one = [&](int64_t i) {
      return axis == 0 ? w[slice(i, i + 1)] : w[{slice(), slice(i, i + 1)}];
    };
    const auto changes = std::to_array<std::function<void()>>({
        [&] { w = w - roll(w, 3, 1 - axis); },
        [&] { w = w + roll(w, 1, axis); },
        [&] { w = w * one(1) + q; },
        [&] { w = where(w > 0, w, one(2)); },
        [&] { w = pad(w[{ellipsis, slice(1, -1)}], {{0, 0}, {0, 0}, {2, 0}}, 7); },
        [&] { w = concat({w[{ellipsis, slice(5, none)}], q[{ellipsis, slice(0, 5)}]}, 2); },
        [&] { w.at({slice(1, 2), slice(1, 2)}) += 3; },
        [&] { w.set({ellipsis, slice(1, none)}, w[{ellipsis, slice(0, -1)}] * 2); },
        [&] { w = flip(w, 2) + flip(w, axis); },
    });
    for (size_t step = 0; step < 5; ++step) changes[(trial + random()) % changes.size()]();
    EXPECT_THAT(w + one(0), MatchesReference()) << trial;
  }
}

TEST_P(Components, CostlyPiecesAreWrittenOneByOne) {
  const Tensor x = input({kRows, kColumns}, DType::f32, 1, 2);
  const Tensor z = sqrt(1 / (1 + x * x)) / x;
  const Tensor costly = stack({z / (z + 1), z / (z + 2), z / (z + 3), z / (z + 4)}, 1);
  const auto is_assembled = [](const Tensor& y) {
    return std::ranges::count(plan_for({y}, "sm_90").graph.nodes, ir::Op::kAssemble,
                              &ir::Node::op) > 0;
  };
  EXPECT_TRUE(is_assembled(costly));
  EXPECT_THAT(costly, MatchesReference());
  const Tensor cheap = stack({x, 1 / x}, 1);
  EXPECT_FALSE(is_assembled(cheap));
  EXPECT_THAT(cheap, MatchesReference());
}

}  // namespace
}  // namespace braze::test
