// fori_loop, while_loop and cond: what they compute, and what they refuse.
#include "tests/support/errors.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string at_line(int line) { return std::string(__FILE__) + ":" + std::to_string(line) + ":"; }

// A sort keeps a loop from being one kernel, so this body runs as a plan of its own.
Tensor stepwise(const Tensor& x) { return sort(stack({x, x}, -1))[{ellipsis, 0}]; }

BRAZE_DEVICE_SUITE(ControlFlow);

TEST_P(ControlFlow, ForiLoopCountsFromBeginToEnd) {
  const auto sum_of = [](const Operand& begin, const Operand& end) {
    const auto add = [](const Tensor& i, const Tensors& s) { return Tensors{s[0] + i}; };
    return fori_loop(begin, end, add, {zeros({}, i64, device())})[0];
  };
  EXPECT_THAT(sum_of(3, 7), HasValues<int64_t>({18}));
  EXPECT_THAT(sum_of(-2, -1), HasValues<int64_t>({-2}));
  EXPECT_THAT(sum_of(5, 5), HasValues<int64_t>({0}));
  EXPECT_THAT(sum_of(5, 2), HasValues<int64_t>({0}));
  EXPECT_THAT(sum_of(tensor<int>({3}), 7), HasValues<int64_t>({18}));
  EXPECT_THAT(sum_of(9, tensor<uint8_t>({4})), HasValues<int64_t>({0}));
}

TEST_P(ControlFlow, ReversedBoundsRunNoStepHoweverFarApart) {
  const auto steps = [](const Operand& begin, const Operand& end) {
    const auto count = [](const Tensor& /*i*/, const Tensors& s) { return Tensors{s[0] + 1}; };
    return fori_loop(begin, end, count, {zeros({}, i64, device())})[0];
  };
  const auto bound = [](int64_t value) { return tensor<int64_t>({value}); };
  // These differences wrap around to 3, so that a failure does not hang.
  ASSERT_THAT(steps(bound(INT64_MAX), bound(INT64_MIN + 2)), HasValues<int64_t>({0}));
  ASSERT_THAT(steps(INT64_MAX, bound(INT64_MIN + 2)), HasValues<int64_t>({0}));
  EXPECT_THAT(steps(bound(INT64_MAX), -2), HasValues<int64_t>({0}));
  EXPECT_THAT(steps(bound(INT64_MAX - 2), INT64_MAX), HasValues<int64_t>({2}));
  EXPECT_THAT(steps(INT64_MIN, bound(INT64_MIN + 2)), HasValues<int64_t>({2}));
}

TEST_P(ControlFlow, TheBodyIsTracedAndPlannedOnceWhateverTheCount) {
  const Tensor x = input({8, 8});
  int traced = 0;
  const auto run = [&](int steps) {
    const auto body = [&](const Tensor& /*i*/, const Tensors& s) {
      ++traced;
      return Tensors{stepwise(s[0]) + 1};
    };
    reset_peak_bytes(device());
    EXPECT_NEAR(mean(fori_loop(0, steps, body, {x})[0] - x).item<double>(), steps, 0.01);
    return stats(device());
  };
  const Stats few = run(3);
  const Stats many = run(3000);
  EXPECT_EQ(traced, 2);
  EXPECT_EQ(many.kernels_compiled + many.disk_cache_hits,
            few.kernels_compiled + few.disk_cache_hits);
  EXPECT_EQ(many.peak_bytes, few.peak_bytes);
}

// Every count leaves the buffers in another arrangement, from which the results have to come home.
TEST_P(ControlFlow, StateMayChangePlacesRepeatOrComeFromACapture) {
  const Tensor fixed = input({4, 4});
  const auto step = [&](const Tensors& s) {
    const Tensor fresh = stepwise(s[0]) + s[2].T();
    return Tensors{s[1], s[2], fresh, s[4], s[3], fresh, fixed, s[7], s[8] + s[5] + s[6]};
  };
  Tensors first;
  for (int i = 0; i < 9; ++i) first.push_back(floor(input({4, 4})).eval());
  for (const int count : {0, 1, 2, 3, 4, 5, 7, 40}) {
    Tensors expected = first;
    for (int i = 0; i < count; ++i) eval(expected = step(expected));
    EXPECT_THAT(fori_loop(
                    0, count, [&](const Tensor&, const Tensors& s) { return step(s); }, first),
                HasBitsOf(expected))
        << count;

    Tensors counted = first;
    counted.push_back(zeros({}, i32, device()));
    Tensors last = while_loop([&](const Tensors& s) { return s[9] < count; },
                              [&](const Tensors& s) {
                                Tensors next = step(s);
                                next.push_back(s[9] + 1);
                                return next;
                              },
                              counted);
    last.pop_back();
    EXPECT_THAT(last, HasBitsOf(expected)) << count;
  }
}

TEST_P(ControlFlow, WhileLoopStopsAtEachPointOfItsBuffersPeriod) {
  const Tensor x = input({300, 200}, i32);
  for (const int count : {0, 1, 2, 3, 50}) {
    const auto step = [](const Tensor& u) { return roll(u, 1, 0) + max(u, 1, keepdims) % 3; };
    Tensor expected = x;
    for (int i = 0; i < count; ++i) expected = step(expected).eval();
    const Tensors last = while_loop([&](const Tensors& s) { return s[1] < count; },
                                    [&](const Tensors& s) { return Tensors{step(s[0]), s[1] + 1}; },
                                    {x, zeros({}, i32, device())});
    EXPECT_THAT(last[0], HasBitsOf(expected));
    EXPECT_EQ(last[1].item<int>(), count);
  }
}

TEST_P(ControlFlow, WhileLoopFollowsCollatz) {
  const auto step = [](const Tensors& s) {
    return Tensors{where(s[0] % 2 == 0, s[0] >> 1, 3 * s[0] + 1), s[1] + 1};
  };
  const auto steps_from = [&](int64_t n) {
    return while_loop([](const Tensors& s) { return s[0] != 1; }, step,
                      {tensor<int64_t>({n}), tensor<int>({0})})[1];
  };
  EXPECT_THAT(steps_from(27), HasValues<int>({111}));
  EXPECT_THAT(steps_from(1), HasValues<int>({0}));
}

TEST_P(ControlFlow, OnlyTheChosenSideRuns) {
  const Tensor bad = tensor<int>({1 << 28});
  for (const int64_t size : {5, 400'000}) {
    const Tensor x = input({size}, i32);
    const auto choose = [&](bool which) {
      return cond(
          tensor<bool>({which}), [&] { return Tensors{x + 1, x, x * 2, x}; },
          [&] { return Tensors{x + x[bad], x - 1, x, -x}; });
    };
    EXPECT_THAT(choose(true), HasBitsOf({x + 1, x, x * 2, x}));
    EXPECT_REFUSED(choose(false)[0].to_vector<int>(), "an index is out of range");
    const Tensor y = input({size}, i32);
    for (const bool which : {false, true}) {
      EXPECT_THAT(cond(
                      tensor<bool>({which}), [&] { return Tensors{x, x + y, x - y}; },
                      [&] { return Tensors{y, x * y, y}; }),
                  HasBitsOf(which ? Tensors{x, x + y, x - y} : Tensors{y, x * y, y}));
    }
  }
}

TEST_P(ControlFlow, LoopsAndBranchesNestAndCaptureEachOthersValues) {
  const Tensor x = input({3, 5}, i64);
  const auto outer = [&](const Tensor& i, const Tensors& s) {
    const auto inner = [&](const Tensor& j, const Tensors& t) {
      return cond((i + j) % 2 == 0, [&] { return Tensors{t[0] + x[i] * j}; },
                  [&] { return Tensors{t[0] - s[0]}; });
    };
    return fori_loop(0, i + 2, inner, s);
  };
  Tensor expected = ones({5}, i64, device());
  for (int i = 0; i < 3; ++i) {
    const Tensor before = expected;
    for (int j = 0; j < i + 2; ++j)
      expected = (i + j) % 2 == 0 ? expected + x[i] * j : expected - before;
  }
  const Tensors result = fori_loop(0, 3, outer, {ones({5}, i64, device())});
  EXPECT_THAT(result, MatchesReference());
  EXPECT_THAT(result[0], HasBitsOf(expected));
}

TEST_P(ControlFlow, DrawsAreThoseOfThePlainLoop) {
  Generator plain(5);
  Generator traced(5);
  const auto step = [](Generator& random, const Tensor& x) {
    return x * 0.5 + random.uniform({70}, f32, device()) - random.uniform({70}, f32, device());
  };
  Tensor expected = zeros({70}, f32, device());
  for (int i = 0; i < 6; ++i) expected = step(plain, expected).eval();
  const auto inner = [&](const Tensor&, const Tensors& s) { return Tensors{step(traced, s[0])}; };
  const auto outer = [&](const Tensor&, const Tensors& s) { return fori_loop(0, 3, inner, s); };
  EXPECT_THAT(fori_loop(0, 2, outer, {zeros({70}, f32, device())})[0], HasBitsOf(expected));
  EXPECT_THAT(traced.uniform({9}, f32, device()), HasBitsOf(plain.uniform({9}, f32, device())));
}

TEST_P(ControlFlow, NoDrawRepeatsInOrAfterALoopOfUnknownLength) {
  Generator random(5);
  const auto draw = [&] { return random.integers(0, int64_t{1} << 60, {}, i64, device()); };
  const auto fill = [&](const Tensors& s) {
    Tensor drawn = s[1];
    return Tensors{s[0] + 1, drawn.set(s[0], draw())};
  };
  const Program program = compile(
      [&](const Tensors& in) {
        const Tensor drawn = while_loop([](const Tensors& s) { return s[0] < 20; }, fill, in)[1];
        return Tensors{concat({drawn, reshape(draw(), {1})})};
      },
      {zeros({}, i64, device()), zeros({20}, i64, device())});
  const Tensors inputs = {zeros({}, i64, device()), zeros({20}, i64, device())};
  EXPECT_EQ(unique_values(concat({program(inputs)[0], program(inputs)[0]})).size(), 42);
}

TEST_P(ControlFlow, AFaultKeepsItsLineAlsoInASavedProgram) {
  const Tensor table = input({6, 4});
  for (const bool is_stepwise : {false, true}) {
    const int line = __LINE__ + 2;
    const auto body = [&](const Tensor& i, const Tensors& s) {
      const Tensor row = table[i];
      return Tensors{(is_stepwise ? stepwise(s[0]) : s[0]) + row};
    };
    const auto loop = [&](const Tensors& in) { return fori_loop(0, 7, body, in); };
    const Tensors first = {input({4, 4})};
    const Program saved = Program::deserialize(compile(loop, first).serialize());
    for (const Tensor& result : {loop(first)[0], saved(first)[0]}) {
      EXPECT_THAT(error_of([&] { (void)result.to_vector<float>(); }),
                  AllOf(HasSubstr(at_line(line)), HasSubstr("out of range")));
    }
  }
}

TEST_P(ControlFlow, AWhileLoopThatRunsOffItsDataEnds) {
  const Tensor text = tensor<int>({1, 2, 3});
  const Tensors end =
      while_loop([&](const Tensors& s) { return text[s[0]] != 0; },
                 [](const Tensors& s) { return Tensors{s[0] + 1}; }, {zeros({}, i64, device())});
  EXPECT_REFUSED(end[0].item<int>(), "an index is out of range");
}

TEST_P(ControlFlow, ABodyThatChangesItsStateOrReadsAValueIsRefusedAtItsLine) {
  const Tensor x = input({3});
  const auto run = [&](const std::function<Tensors(const Tensor&)>& body) {
    return error_of([&] {
      (void)fori_loop(0, 2, [&](const Tensor&, const Tensors& s) { return body(s[0]); }, {x});
    });
  };
  // clang-format off
  EXPECT_EQ(run([](const Tensor& s) { return Tensors{sum(s)}; }), at_line(__LINE__) + " fori_loop: the body returns f32[] as tensor 0, but it was given f32[3]");
  EXPECT_THAT(run([](const Tensor& s) { return Tensors{s + sum(s).item<float>()}; }), HasSubstr(at_line(__LINE__) + " item: the values of f32[] are unknown"));
  // clang-format on
  EXPECT_THAT(run([](const Tensor& s) { return Tensors{s.astype(f64)}; }),
              HasSubstr("returns f64[3]"));
  EXPECT_THAT(run([](const Tensor& s) { return Tensors{s, s}; }),
              HasSubstr("returns 2 tensors, but it was given 1"));
  EXPECT_THAT(x + 1, MatchesReference());

  const auto same = [](const Tensors& s) { return s; };
  EXPECT_REFUSED(fori_loop(0, 2.5, {}, {x}), "a bound must be one integer");
  EXPECT_REFUSED(fori_loop(0, 2, {}, {x}), "a function is empty");
  EXPECT_REFUSED(while_loop([](const Tensors& s) { return s[0] > 0; }, same, {x}),
                 "must be one bool, not bool[3]");
  EXPECT_REFUSED(cond(x, {}, {}), "the predicate must be one bool");
  EXPECT_REFUSED(cond(
                     x[0] > 0, [&] { return Tensors{x}; }, [&] { return Tensors{x[0]}; }),
                 "but the first returns f32[3]");
}

TEST_P(ControlFlow, AValueCannotLeaveItsBody) {
  Tensor leaked;
  const auto body = [&](const Tensor&, const Tensors& s) { return Tensors{leaked = s[0] + 1}; };
  const Tensors state = fori_loop(0, 2, body, {tensor<int>({1})});
  EXPECT_THAT(state[0], HasValues<int>({3}));
  EXPECT_REFUSED(leaked.item<int>(), "in the body of a loop");
  EXPECT_REFUSED(fori_loop(
                     0, 2, [&](const Tensor&, const Tensors&) { return Tensors{leaked}; }, state),
                 "within another loop");
}

TEST_P(ControlFlow, NestingHasALimit) {
  std::function<Tensors(int, const Tensors&)> nest = [&](int depth, const Tensors& state) {
    if (depth == 0) return Tensors{state[0] + 1};
    return fori_loop(
        0, 1, [&](const Tensor&, const Tensors& s) { return nest(depth - 1, s); }, state);
  };
  EXPECT_THAT(nest(32, {tensor<int>({1})})[0].to_vector<int>(), ElementsAre(2));
  EXPECT_REFUSED(nest(33, {tensor<int>({1})}), "nest more than 32 deep");
}

TEST_P(ControlFlow, EmptyStateIsPassedOn) {
  const auto body = [](const Tensor&, const Tensors& s) {
    return Tensors{s[0] * 2, s[1] + sum(s[0]) + 1};
  };
  const Tensors state = fori_loop(0, 3, body, {zeros({0, 2}, f32, device()), tensor<float>({1})});
  EXPECT_EQ(state[0].shape(), Shape({0, 2}));
  EXPECT_THAT(state[1], HasValues<float>({4}));
  EXPECT_THAT(fori_loop(0, 3, [](const Tensor&, const Tensors& s) { return s; }, {}),
              ElementsAre());
}

TEST_P(ControlFlow, ALoopWorksInADonatedInputAndLeavesAHeldOneAlone) {
  const auto fill = [](const Tensors& in) {
    return fori_loop(
        0, 64,
        [](const Tensor& i, const Tensors& s) {
          Tensor x = s[0];
          return Tensors{x.set(i, x[i] + cumulative_sum(x[i])[-1])};
        },
        in);
  };
  Tensor x = ones({64, 4096}, f32, device()).eval();
  const Program program = compile(fill, {x});
  EXPECT_EQ(min(program(x)[0]).item<float>(), 4097);
  EXPECT_EQ(max(x).item<float>(), 1);
  reset_peak_bytes(device());
  const int64_t before = stats(device()).bytes_in_use;
  x = program(std::move(x))[0];
  EXPECT_LT(stats(device()).peak_bytes - before, 64 * 4096);
  EXPECT_EQ(min(x).item<float>(), 4097);
}

TEST_P(ControlFlow, BothSidesOfABranchChangeTheStateInPlace) {
  const auto body = [](const Tensor& i, const Tensors& s) {
    const auto side = [&](int value) {
      return [&, value] {
        Tensor x = s[0];
        return Tensors{x.set(i, x[0] + value), s[1] + x[1]};
      };
    };
    return cond(i % 2 == 0, side(1), side(2));
  };
  const auto run = [&](int steps) {
    return fori_loop(1, steps, body, {input({400, 1000}, i32), input({1000}, i32)});
  };
  EXPECT_LT(explain(run(400)).bytes_moved(), 20 * 400 * 1000 * 4);
  EXPECT_THAT(run(5), MatchesReferenceInPlace());
}

// Otherwise each branch would double the numbers of the next.
TEST_P(ControlFlow, ABodyHoldsNothingOfThePendingWorkBeforeIt) {
  Tensor x = tensor<int>({27});
  for (int step = 0; step < 111; ++step) {
    x = cond(x % 2 == 0, [&] { return Tensors{x >> 1}; }, [&] { return Tensors{3 * x + 1}; })[0];
  }
  EXPECT_EQ(x.item<int>(), 1);
}

TEST_P(ControlFlow, TheDebugModesAndTheProfilerLookIntoTheBody) {
  const Tensor x = input({4, 4});
  const int line = __LINE__ + 1;
  const auto body = [](const Tensor&, const Tensors& s) { return Tensors{stepwise(s[0]) * 2}; };
  const auto loop = [&] {
    return while_loop([](const Tensors& s) { return max(abs(s[0])) < 100; },
                      [&](const Tensors& s) { return fori_loop(0, 2, body, s); }, {x})[0];
  };
  const Tensor expected = loop().eval();
  Tensor profiled;
  EXPECT_THAT(profile([&] { profiled = loop().eval(); }).text(),
              ::testing::ContainsRegex("control_test.cc:[0-9, ]*" + std::to_string(line)));
  EXPECT_THAT(profiled, HasBitsOf(expected));
  {
    const ScopedOption unfused(Fuse::no);
    EXPECT_THAT(loop(), HasBitsOf(expected));
  }
  const ScopedOption checked(CheckNans::yes);
  const auto root = [](const Tensor&, const Tensors& s) { return Tensors{sqrt(s[0] - 2)}; };
  EXPECT_THAT(error_of([&] { eval(fori_loop(0, 3, root, {tensor<float>({6})})); }),
              HasSubstr("makes a NaN from -2"));
}

}  // namespace
}  // namespace braze::test
