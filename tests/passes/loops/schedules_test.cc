// Which kernel a loop gets, whether it is explicit or plain, and that the kernel is right.
#include <nlohmann/json.hpp>

#include "tests/passes/loops/loop_forms.h"
#include "tests/support/errors.h"
#include "tests/support/simulator/targets.h"

namespace braze::test {
namespace {

using enum DType;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const Slice kAll = slice();
const Slice kInner = slice(1, -1);

// Both take a step as a function of its number, which is a tensor or a C++ integer.
template <class Step>
Tensors explicit_loop(int begin, int end, Step step, const Tensors& state) {
  return fori_loop(
      begin, end, [&](const Tensor& i, const Tensors& s) { return step(i, s); }, state);
}
template <class Step>
Tensors plain_loop(int begin, int end, Step step, Tensors state) {
  for (int64_t i = begin; i < end; ++i) state = step(i, state);
  return state;
}

class LoopSchedules : public DeviceTest {
 protected:
  // Either loop gets this form, and gives the bits of evaluating each step by itself.
  template <class Step>
  static void expect_form(const std::string& form, int begin, int end, Step step,
                          const Tensors& first) {
    Tensors expected = first;
    for (int64_t i = begin; i < end; ++i) eval(expected = step(i, expected));
    for (const Tensors& last :
         {explicit_loop(begin, end, step, first), plain_loop(begin, end, step, first)}) {
      EXPECT_THAT(loop_forms(last), ElementsAre(form));
      EXPECT_THAT(last, MatchesReferenceInPlace());
      EXPECT_THAT(last, HasBitsOf(expected));
    }
  }
};
BRAZE_ON_EVERY_DEVICE(LoopSchedules);

TEST_P(LoopSchedules, ElementwiseStepsAreOneKernel) {
  const Tensor c = input({7, 11}, f32, -0.5, 0.2);
  const auto step = [&](const auto& i, const Tensors& s) {
    const Tensor z = s[0] / (2 + c) * s[0] / (3 + c) + c / (4 + s[0] * s[0]);
    return Tensors{z, where(z > c / 5, i, s[1])};
  };
  expect_form("77 rows", 0, 70, step,
              {input({7, 11}, f32, -0.5, 0.5), zeros({7, 11}, i64, device())});
}

TEST_P(LoopSchedules, ColumnsThatAreContiguousGoThroughSharedMemory) {
  for (const DType dtype : {f64, f16}) {
    const Tensor a = input({5, 9, 45}, dtype, -0.9, 0.9);
    const auto step = [&](const auto& k, const Tensors& s) {
      Tensor x = s[0];
      x.set({kAll, kAll, k}, x[{kAll, kAll, k}] + a[{kAll, kAll, k + 1}]);
      x.set({kAll, kAll, k}, x[{kAll, kAll, k}] - x[{kAll, kAll, k - 1}] * a[{kAll, kAll, k}]);
      return Tensors{x};
    };
    expect_form("staged 45 rows", 1, 44, step, {input({5, 9, 45}, dtype)});
  }
}

TEST_P(LoopSchedules, StepsOfSeveralElementsAreStagedUnlessLanesCanShareThem) {
  for (const int64_t width : {5, 17}) {
    const Tensor drive = input({70, 21, width}, i32);
    const auto step = [&](const Tensor& i, const Tensors& s) {
      const Tensor next = s[0] + take(drive, i, 1);
      return Tensors{next - max(next, {1}, keepdims)};
    };
    const Tensors last = explicit_loop(0, 21, step, {input({70, width}, i32)});
    EXPECT_THAT(loop_forms(last), ElementsAre("staged 70 rows"));
    EXPECT_THAT(last, MatchesReference());
  }
}

TEST_P(LoopSchedules, EachRowCopiesAStateThatItShares) {
  const Tensor shocks = input({9, 130}, i32);
  for (const Shape& shared : {Shape{130, 1}, Shape{1, 130}}) {
    const auto step = [&](const Tensor& i, const Tensors& s) {
      const Tensor rate = s[0] * 3 + shocks[i] + s[2];
      return Tensors{rate, s[1] * reshape(rate, shared) + 1, s[0]};
    };
    const Tensors last =
        explicit_loop(0, 9, step, {input({130}, i32), input({130, 130}, i32), input({130}, i32)});
    EXPECT_THAT(loop_forms(last), ElementsAre("16900 rows"));
    EXPECT_THAT(last, MatchesReference());
  }
}

TEST_P(LoopSchedules, ASharedStateIsNotCopiedIfThatCostsMoreThanItSaves) {
  const Tensor balances = input({1000, 1000});
  const auto forms = [&](const Tensors& rates, const auto& advance, const ir::Target& target) {
    const auto step = [&](const Tensor& /*i*/, const Tensors& s) {
      Tensors next{s[0]};
      for (size_t k = 1; k < s.size(); ++k) next.push_back(advance(s[k % rates.size() + 1]));
      next[0] = s[0] * s[1].astype(f32);
      return next;
    };
    Tensors start = rates;
    start.insert(start.begin(), balances);
    return loop_forms(explicit_loop(0, 50, step, start), target);
  };
  const auto cheap = [](const Tensor& rate) { return rate * 0.5; };
  const auto costly = [](const Tensor& rate) { return pow(abs(sin(rate)), rate) + cos(rate); };
  // A block may take each path, but not each element, for which it would compute every rate.
  const auto is_not_copied = ::testing::AnyOf(HasSubstr("too many others"), "1000 block rows");
  Tensors many;
  std::generate_n(std::back_inserter(many), 8, [&] { return input({1000, 1}, f64); });
  for (const ir::Target& target : {ir::cuda_target(90), ir::cpu_target()}) {
    EXPECT_THAT(forms({many[0]}, cheap, target),
                ElementsAre(target.is_simt() ? "1000 block rows" : "1000000 rows"));
    EXPECT_THAT(forms({many[0]}, costly, target), ElementsAre(is_not_copied));
    EXPECT_THAT(forms(many, cheap, target), ElementsAre(is_not_copied));
  }
}

TEST_P(LoopSchedules, AStateThatIsSharedInTwoWaysIsNotCopied) {
  const auto step = [&](const Tensor& /*i*/, const Tensors& s) {
    return Tensors{s[0] * 3 + 1, s[1] * s[0] + expand_dims(s[0], 1)};
  };
  EXPECT_THAT(explicit_loop(0, 3, step, {input({64}, i32), input({64, 64}, i32)}),
              MatchesReference());
}

TEST_P(LoopSchedules, StagedStepsMayStartAnywhereInACacheLine) {
  const Tensor a = input({40, 64}, f64);
  for (const int begin : {0, 15, 17}) {
    for (const int direction : {1, -1}) {
      const auto step = [&](const auto& i, const Tensors& s) {
        const auto k = direction > 0 ? i + 0 : 63 - i;
        const Tensor x = s[0] / 2 + a[{kAll, k}] * a[{kAll, k}] - 1;
        Tensor all = s[1];
        return Tensors{x, all.set({kAll, k}, x)};
      };
      expect_form("staged 40 rows", begin, 61, step, {input({40}, f64), input({40, 64}, f64)});
    }
  }
}

TEST_P(LoopSchedules, StepsAfterTheLastOfAWhileLoopChangeNothing) {
  // Integers, so that the order of the sum plays no part.
  const auto step = [](const Tensors& s) -> Tensors {
    const Tensor next = s[1] * 3 + sum(s[1]) + s[2];
    return {s[0] + 1, next, s[2] - next};
  };
  for (const int count : {0, 1, 7, 8, 9, 21}) {
    const Tensors first = {zeros({}, i64, device()), input({6000}, i64), input({6000}, i64)};
    Tensors expected = first;
    for (int i = 0; i < count; ++i) eval(expected = step(expected));
    const Tensors last = while_loop([&](const Tensors& s) { return s[0] < count; }, step, first);
    EXPECT_THAT(loop_forms(last), ElementsAre("several steps for each test"));
    EXPECT_THAT(last, MatchesReferenceInPlace());
    EXPECT_THAT(last, HasBitsOf(expected));
  }
}

TEST_P(LoopSchedules, AWhileLoopThatIndexesTakesNoStepAfterItsLast) {
  const Tensor rows = input({3, 6000});
  const Tensors last = while_loop(
      [](const Tensors& s) { return s[0] < 3; },
      [&](const Tensors& s) -> Tensors { return {s[0] + 1, s[1] + sum(s[1]) * rows[s[0]]}; },
      {zeros({}, i64, device()), input({6000})});
  EXPECT_THAT(loop_forms(last), ElementsAre(HasSubstr("steps: ")));
  EXPECT_THAT(last[0], HasValues<int64_t>({3}));
}

TEST_P(LoopSchedules, AStepReadsTwoEarlierRowsAndALaterOne) {
  const auto step = [](const auto& i, const Tensors& s) {
    Tensor x = s[0];
    return Tensors{x.set(-i, x[1 - i] + x[2 - i] * 3 - x[-1 - i])};
  };
  expect_form("50 rows", 3, 42, step, {input({43, 50}, i32)});
}

// A plain loop that keeps two old values is rolled two steps at a time, so it writes two rows.
TEST_P(LoopSchedules, ASecondOrderRecurrenceRecordsEachStep) {
  const Tensor c = input({50}, i32);
  const auto step = [&](const auto& t, const Tensors& s) {
    const Tensor next = 2 * c * s[0] - s[1];
    Tensor all = s[2];
    return Tensors{next, s[0], all.set(t, next)};
  };
  for (const int end : {60, 61})
    expect_form("50 rows", 0, end, step,
                {input({50}, i32), input({50}, i32), input({61, 50}, i32)});
}

TEST_P(LoopSchedules, WindowsMayInterleaveButNotOverlap) {
  const auto run = [&](const std::string& form, int stride, int offset) {
    const auto step = [&](const auto& i, const Tensors& s) {
      const auto row = 40 + i * stride;
      Tensor x = s[0];
      x.set(row, x[row - stride + offset] * 3 + x[row + stride]);
      return Tensors{x.set(row + offset, x[row] - x[row - stride] + x[row + offset])};
    };
    const Tensors first = {input({80, 50}, i32)};
    const Tensors last = explicit_loop(0, 10, step, first);
    EXPECT_THAT(loop_forms(last), ElementsAre(HasSubstr(form))) << stride << " " << offset;
    EXPECT_THAT(last, MatchesReferenceInPlace());
    EXPECT_THAT(last, HasBitsOf(plain_loop(0, 10, step, first)));
  };
  run("50 rows", 2, 1);
  run("50 rows", -2, 1);
  run("50 rows", 3, -4);
  run("windows that overlap", 2, 2);
  run("windows that overlap", -2, 4);
}

TEST_P(LoopSchedules, AThreadKeepsAShortAxisThatItSums) {
  const Tensor decay = input({40, 4}, i32);
  const Tensor x = input({2, 45, 40}, i32);
  const auto step = [&](const auto& t, const Tensors& s) {
    const Tensor h = s[0] * decay + x[{kAll, t}][{ellipsis, newaxis}];
    Tensor y = s[1];
    return Tensors{h, y.set({kAll, t}, max(h, {-1}))};
  };
  expect_form("80 shared rows", 0, 45, step, {input({2, 40, 4}, i32), input({2, 45, 40}, i32)});
}

TEST_P(LoopSchedules, LanesShareARowThatIsTooLongForAThread) {
  const Tensor table = input({30, 256}, i32);
  const auto step = [&](const auto& t, const Tensors& s) {
    const Tensor x = s[0] + table[t] - max(s[0], -1, keepdims);
    Tensor best = s[1];
    return Tensors{x, best.set(t, argmin(x, -1)), s[2] + sum(x, -1)};
  };
  expect_form("5 shared rows", 0, 30, step,
              {input({5, 256}, i32), input({30, 5}, i64), input({5}, i64)});

  const auto is_large = [](const Tensors& s) { return max(s[0]) > 3; };
  const auto shrink = [](const Tensors& s) { return Tensors{(s[0] - min(s[0])) >> 1}; };
  const Tensors last = while_loop(is_large, shrink, {input({640}, i32, 0, 1000)});
  EXPECT_THAT(loop_forms(last), ElementsAre("1 shared rows"));
  EXPECT_THAT(last, MatchesReferenceInPlace());
}

TEST_P(LoopSchedules, AWarpMultipliesItsRowByASmallMatrix) {
  const Tensor transitions = input({64, 64}, i32, -50, 50);
  const auto step = [&](const auto& t, const Tensors& s) {
    const Tensor scores = s[0][{kAll, kAll, newaxis}] + transitions;
    Tensor pointers = s[1];
    return Tensors{max(scores, {1}) - s[0][{kAll, 7, newaxis}], pointers.set(t, argmax(scores, 1))};
  };
  expect_form("33 shared rows", 0, 20, step,
              {input({33, 64}, i32, -50, 50), input({20, 33, 64}, i64)});
}

TEST_P(LoopSchedules, AWarpSharesARowThatItsLanesDoNotDivide) {
  for (const int states : {37, 45, 63}) {
    const Tensor transitions = input({states, states}, i32, -50, 50);
    const Tensor is_padding = input({30, 33, 1}, i32, 0, 4) == 0;
    const auto step = [&](const auto& t, const Tensors& s) {
      const Tensor scores = s[0][{kAll, kAll, newaxis}] + transitions;
      const Tensor best = where(is_padding[t], s[0], max(scores, {1}));
      Tensor pointers = s[1];
      return Tensors{best - max(best, -1, keepdims), pointers.set(t, argmax(scores, 1)),
                     s[2] + sum(best, -1) * argmin(best, -1)};
    };
    expect_form(
        "33 shared rows", 1, 29, step,
        {input({33, states}, i32, -50, 50), input({30, 33, states}, i64), input({33}, i64)});
  }
}

TEST_P(LoopSchedules, ALaterLoopReadsWhatWidenedRowsHaveWritten) {
  constexpr int kStates = 45;
  const Tensor transitions = input({kStates, kStates});
  const Tensor emissions = input({11, kStates});
  const auto decode = [&](const Tensor& words) {
    const auto advance = [&](const Tensors& s, const Tensors& x) {
      const Tensor scores = s[0][{kAll, kAll, newaxis}] + transitions;
      return Scanned{{max(scores, {1}) + emissions[x[0]]}, {argmax(scores, 1).astype(i32)}};
    };
    const auto retrace = [](const Tensors& s, const Tensors& x) {
      const Tensor before = take_along_axis(x[0], s[0][{kAll, newaxis}], 1)[{kAll, 0}];
      return Scanned{{before}, {before}};
    };
    const Scanned forward = scan(advance, {emissions[words[0]]}, {words});
    const Tensor last = argmax(forward.state[0], 1).astype(i32);
    return scan(retrace, {last}, forward.outputs, 0, Direction::backward).outputs;
  };
  const Tensors tags = decode(input({9, 7}, i32, 0, 11));
  EXPECT_THAT(loop_forms(tags), ElementsAre("7 shared rows", "7 rows"));
  EXPECT_THAT(tags, MatchesReference());

  // The pointers are stored once, with 64 columns.
  const Tensors many = decode(zeros({1000, 500}, i32, device()).eval());
  EXPECT_THAT(loop_forms(many), ElementsAre("500 shared rows", "500 rows"));
  EXPECT_LT(explain(many, "sm_90").peak_bytes(), 1000 * 500 * 70 * 4);
}

TEST_P(LoopSchedules, AWhileLoopNormalisesAWidenedRow) {
  const Tensor weights = input({50, 50}, f64, 0.1, 1);
  const auto step = [&](const Tensors& s) {
    const Tensor next = sum(s[0][{kAll, newaxis}] * weights, 0);
    return Tensors{next / sum(next), s[1] + 1};
  };
  const Tensors last = while_loop([](const Tensors& s) { return s[1] < 5; }, step,
                                  {ones({50}, f64, device()), zeros({}, i32, device())});
  EXPECT_THAT(loop_forms(last), ElementsAre("1 shared rows"));
  EXPECT_THAT(last, MatchesReference());
}

TEST_P(LoopSchedules, ReductionsThatAreOnlyRecordedLeaveTheLoop) {
  const Tensor drive = input({23}, i32);
  const auto step = [&](const auto& t, const Tensors& s) {
    const Tensor v = s[0] * 3 + drive[t];
    const Tensor total = sum(v);
    Tensor totals = s[1];
    Tensor peaks = s[2];
    return Tensors{v, totals.set(t, total + s[3] + t), peaks.set(t, argmax(v, 0)), s[3] - total};
  };
  // A strip has 10 steps of the smaller state on the CPU, and 5 of the larger one on a GPU.
  for (const auto& [length, end] :
       {std::pair{4096, 9}, {4096, 15}, {4096, 20}, {4096, 23}, {1 << 17, 20}, {1 << 17, 23}}) {
    const Tensors first = {input({length, 2}, i32), input({23}, i64), input({23, 2}, i64),
                           input({}, i64)};
    Tensors expected = first;
    for (int t = 0; t < end; ++t) eval(expected = step(t, expected));
    const Tensors last = explicit_loop(0, end, step, first);
    EXPECT_THAT(explain(last, "sm_90").text(), ::testing::Not(HasSubstr("too many others")));
    EXPECT_EQ(loop_forms(last).back(), "2 rows");  // the columns of the peaks
    if (length == 4096) {
      EXPECT_EQ(loop_forms(last, ir::cpu_target()).back(), "2 rows");
      EXPECT_THAT(last, MatchesReferenceInPlace());
    }
    EXPECT_THAT(last, HasBitsOf(expected)) << length << " " << end;
  }
}

TEST_P(LoopSchedules, NoStripsAreStoredUnderAMemoryLimit) {
  const Tensor start = input({1 << 14}, i32);
  const auto totals = [&] {
    const auto step = [](const Tensor& t, const Tensors& s) {
      Tensor sums = s[1];
      return Tensors{s[0] * 3 + 1, sums.set(t, sum(s[0]))};
    };
    return explicit_loop(0, 20, step, {start, zeros({20}, i64, device())})[1];
  };
  const Tensor expected = totals().eval();
  synchronize(device());
  set_memory_limit(stats(device()).bytes_in_use + (400 << 10), device());
  const std::string error =
      error_of([&] { EXPECT_TRUE(all(totals().eval() == expected).item<bool>()); });
  set_memory_limit(INT64_MAX, device());
  EXPECT_EQ(error, "no error");
}

TEST_P(LoopSchedules, AReductionThatTheStateReadsStaysInTheLoop) {
  const auto step = [&](const Tensor& t, const Tensors& s) {
    Tensor totals = s[2];
    return Tensors{s[0] + s[1], max(s[0]), totals.set(t, s[1])};
  };
  const Tensors last =
      explicit_loop(0, 9, step, {input({6000}, i32), input({}, i32), input({9}, i32)});
  EXPECT_THAT(loop_forms(last), ElementsAre(HasSubstr("steps: ")));
  EXPECT_THAT(last, MatchesReferenceInPlace());
}

TEST_P(LoopSchedules, StripsKeepTheDrawsAndTheFaultsOfTheirLoop) {
  const int64_t length = device() == Device::cpu() ? 1 << 14 : 1 << 19;  // for several strips
  const Tensor table = input({20}, i32);
  const auto run = [&](int shift, bool is_explicit) {
    Generator random(5);
    const auto step = [&](const auto& t, const Tensors& s) {
      const Tensor v = s[0] + (random.uniform({length}, f32, device()) * 9).astype(i32);
      Tensor totals = s[1];
      return Tensors{v + table[t + shift], totals.set(t, sum(v))};
    };
    const Tensors first = {zeros({length}, i32, device()), zeros({20}, i64, device())};
    return is_explicit ? explicit_loop(0, 20, step, first) : plain_loop(0, 20, step, first);
  };
  EXPECT_THAT(explain(run(0, true)).text(), HasSubstr("it holds another loop"));
  EXPECT_THAT(run(0, true), HasBitsOf(run(0, false)));
  EXPECT_THAT(error_of([&] { (void)run(2, true)[1].to_vector<int64_t>(); }),
              ::testing::AllOf(HasSubstr("out of range"), HasSubstr("schedules_test.cc")));
}

TEST_P(LoopSchedules, ACheapCaptureIsComputedInTheBodyAndNotStored) {
  const Tensor rows = arange(300, i32, device());
  const auto run = [&](int period) {
    const Tensor board = (rows[{kAll, newaxis}] + rows * 3) & period;
    const auto step = [&](const Tensor&, const Tensors& s) {
      return Tensors{s[0] - max(s[0] ^ board)};
    };
    return explicit_loop(0, 3, step, {input({300, 300}, i32)});
  };
  EXPECT_LT(explain(run(1)).peak_bytes(), 300 * 300 * 4);
  for (const int period : {1, 6}) EXPECT_THAT(run(period), MatchesReference());
}

TEST_P(LoopSchedules, TilesReadAnotherSampleOfASignalInEachStep) {
  const Tensor signal = input({150}, i32);
  const auto step = [&](const auto& t, const Tensors& s) {
    const Slice head(none, -1);
    const Slice tail(1, none);
    Tensor e = s[0];
    Tensor h = s[1];
    e.set(tail, e[tail] - (h[tail] - h[head]));
    e.set(0, signal[t]);
    h.set(head, h[head] - (e[tail] - e[head]));
    return Tensors{e, h};
  };
  const Tensors first = {input({9001}, i32), input({9001}, i32)};
  EXPECT_THAT(loop_forms(explicit_loop(0, 150, step, first), ir::cpu_target()),
              ElementsAre("tiles"));
  expect_form("tiles", 0, 20, step, first);
  EXPECT_THAT(explicit_loop(0, 150, step, first), MatchesReferenceInPlace());
}

TEST_P(LoopSchedules, TheCpuKeepsTilesOfLargeGridsInItsCache) {
  for (const bool wraps : {false, true}) {
    const auto step = [&](const auto& /*t*/, const Tensors& s) {
      Tensor u = s[0];
      if (wraps) return Tensors{roll(u, 1, 0) - roll(u, -1, 1) + roll(u, 2, 1)};
      return Tensors{
          u.set({kInner, kInner},
                u[{slice(2, none), kInner}] - u[{kInner, slice(none, -2)}] + u[{kInner, kInner}])};
    };
    const Tensors first = {input({611, 523}, i32)};
    Tensors expected = first;
    for (int t = 0; t < 21; ++t) eval(expected = step(t, expected));
    const Tensors last = explicit_loop(0, 21, step, first);
    EXPECT_THAT(loop_forms(last, ir::cpu_target()), ElementsAre("tiles"));
    EXPECT_THAT(last, HasBitsOf(expected));
  }
}

// The first grid reads no old one, so the chain through the new values is longer than the radius.
TEST_P(LoopSchedules, TilesDoNotReuseANewValueFromBeyondTheirHalo) {
  const Tensor force = input({900, 1030}, i32);
  const auto step = [&](const auto& /*t*/, const Tensors& s) {
    const Tensor time = s[3] + 1;
    const Tensor a = force * time;
    const Tensor b = s[1] + roll(a, 1, 0);
    return Tensors{a, b, roll(s[2], 1, 0) + roll(b, 1, 0) + s[0], time};
  };
  const Tensors first = {force, input({900, 1030}, i32), force, ones({}, i32, device())};
  Tensors expected = first;
  for (int t = 0; t < 64; ++t) eval(expected = step(t, expected));
  const Tensors last = explicit_loop(0, 64, step, first);
  EXPECT_THAT(loop_forms(last, ir::cpu_target()), ElementsAre("tiles"));
  EXPECT_THAT(last, HasBitsOf(expected));
}

TEST_P(LoopSchedules, WhatALoopOverwritesIsNeitherFilledNorCopiedFirst) {
  const Tensor held = input({40, 30000}, i32);
  const auto step = [&](const auto& t, const Tensors& s) {
    Tensors next = s;
    next[0].set(t, next[0][t - 1] * 3 + held[t]);
    next[1].set(-t, next[0][t]);
    return next;
  };
  const auto first = [&] {
    Tensor sevens = full({40, 30000}, 7, i32, device());
    return Tensors{sevens.set(1, held[0]), held};
  };
  for (const int end : {37, 40, 33}) {
    Tensors expected = first();
    for (int t = 2; t < end; ++t) eval(expected = step(t, expected));
    const Tensors last = explicit_loop(2, end, step, first());
    const nlohmann::json report = nlohmann::json::parse(explain(last).json());
    for (const nlohmann::json& each : report["steps"]) {
      const bool is_loop = each["name"].get<std::string>().starts_with("recurrence");
      EXPECT_TRUE(is_loop || each["bytes_written"] < held.size() * 2) << each["name"];
    }
    EXPECT_THAT(last, HasBitsOf(expected));
    EXPECT_THAT(plain_loop(2, end, step, first()), HasBitsOf(expected));
  }
}

// Each update doubles the conditions under which the steps before it are read.
TEST_P(LoopSchedules, NestedUpdatesOfASmallTensorArePlannedQuickly) {
  Tensor x = input({3, 4}, i32);
  for (int i = 0; i < 40; ++i) {
    x.set({kAll, slice(1, none)},
          roll(x, i, 0)[{kAll, slice(none, -1)}] - x[{kAll, slice(1, none)}]);
  }
  EXPECT_THAT(x, MatchesReference());
}

TEST_P(LoopSchedules, ComponentsOfASmallSystemStayInOneThread) {
  const auto step = [](const auto& /*i*/, const Tensors& s) {
    const Tensor& u = s[0];
    const Tensor time = s[1] + 0.01;
    return Tensors{u + stack({u[1] - u[0], u[0] * u[2], time - u[2]}) / 100, time};
  };
  expect_form("33 rows", 0, 50, step, {input({3, 33}), zeros({}, f32, device())});
}

TEST_P(LoopSchedules, ManyRowsAreTakenFourAtATime) {
  Generator random(3);
  const Tensor offsets = input({9, 4100});
  const auto step = [&](const Tensor& i, const Tensors& s) {
    return Tensors{s[0] * 0.5 + random.uniform({4100}, f32, device()) + offsets[i]};
  };
  const Tensors last = explicit_loop(0, 9, step, {input({4100})});
  EXPECT_THAT(loop_forms(last, two_sm_target()), ElementsAre("1025 rows"));
  EXPECT_THAT(last, MatchesReference());
}

TEST_P(LoopSchedules, StencilsRunSeveralStepsInEachTile) {
  const auto jacobi = [](const auto& /*t*/, const Tensors& s) {
    const auto smooth = [](const Tensor& u) {
      return 0.33 * (u[slice(none, -2)] + u[kInner] + u[slice(2, none)]);
    };
    Tensor a = s[0];
    Tensor b = s[1];
    b.set(kInner, smooth(a));
    a.set(kInner, smooth(b));
    return Tensors{a, b};
  };
  expect_form("tiles", 0, 37, jacobi, {input({1501}, f64), input({1501}, f64)});

  const Tensor source = input({45, 70}, i32);
  const auto periodic = [&](const auto& t, const Tensors& s) {
    const Tensor padded = pad(s[0], {{0, 0}, {0, 1}});
    const Tensor wave =
        roll(s[0], 1, 0) - roll(s[0], -1, 0) + padded[{kAll, slice(1, none)}] - s[1];
    return Tensors{(wave ^ source) + (source * t).astype(i32), s[0]};
  };
  expect_form("tiles", 0, 21, periodic, {input({45, 70}, i32), input({45, 70}, i32)});
}

TEST_P(LoopSchedules, AThreadThatReadsAnothersLaterElementsKeepsTheOldTensor) {
  const auto step = [](const Tensor& i, const Tensors& s) {
    Tensor x = s[0];
    return Tensors{x.set(i, flip(x[i + 1], 0) + 1)};
  };
  const Tensors last = explicit_loop(0, 9, step, {input({10, 300})});
  EXPECT_THAT(loop_forms(last), ElementsAre("300 rows"));
  EXPECT_THAT(last, MatchesReferenceInPlace());
}

TEST_P(LoopSchedules, OtherLoopsRunStepByStepAndSayWhy) {
  const Tensor order = tensor<int>({2, 0, 1});
  const auto expect_steps = [&](const std::string& why,
                                const std::function<Tensor(const Tensor&, Tensor)>& step) {
    const auto body = [&](const Tensor& i, const Tensors& s) { return Tensors{step(i, s[0])}; };
    const Tensors last = explicit_loop(0, 3, body, {input({4, 3000}, i64)});
    EXPECT_THAT(loop_forms(last), ElementsAre(HasSubstr(why)));
    EXPECT_THAT(last, MatchesReferenceInPlace());
  };
  expect_steps("depends on too many others",
               [](const Tensor&, const Tensor& x) { return x - max(x); });
  expect_steps("cumulative sum",
               [](const Tensor&, const Tensor& x) { return cumulative_sum(x, 1); });
  expect_steps("not known in advance",
               [&](const Tensor& i, Tensor x) { return x.set(order[i], x[3] + i); });
  expect_steps("other than at whole steps",
               [&](const Tensor& i, Tensor x) { return x.set(i, x[0] + x[1]); });
}

TEST_P(LoopSchedules, ManyRowsDoNotEachRepeatALongSum) {
  const Tensor table = input({10, 900});
  const auto step = [&](const Tensor& i, const Tensors& s) {
    return Tensors{s[0] + sum(table[i])};
  };
  const auto forms = [&](int64_t rows) {
    return loop_forms(explicit_loop(0, 10, step, {input({rows})}));
  };
  EXPECT_THAT(forms(100), ElementsAre(HasSubstr("100 ")));
  EXPECT_THAT(forms(1 << 21), ElementsAre(HasSubstr("steps: ")));
}

TEST_P(LoopSchedules, APlainLoopThatIsNotRolledSaysWhy) {
  const auto notes = [&](const std::function<Tensor(int, const Tensor&)>& step) {
    Tensor x = input({100, 100});
    for (int i = 0; i < 60; ++i) x = step(i, x);
    return loop_forms({x});
  };
  const auto churn = [](const Tensor& x) { return sin(x) * cos(x) + exp(x); };
  EXPECT_THAT(notes([&](int i, const Tensor& x) { return churn(x) * std::sqrt(i); }),
              ElementsAre(HasSubstr("a number changes from step to step")));
  EXPECT_THAT(notes([&](int, const Tensor& x) { return churn(x) * input({100}); }),
              ElementsAre(HasSubstr("they read different tensors")));
  EXPECT_THAT(notes([&](int, const Tensor& x) { return matmul(churn(x), x); }),
              ElementsAre(HasSubstr("holds a product")));
  EXPECT_THAT(notes([&](int, const Tensor& x) { return x * x + x * 2 - 1; }), ElementsAre())
      << "it fuses whole";
}

// The plan of a rolled loop serves only runs whose numbers follow the same pattern.
TEST_P(LoopSchedules, ARolledPlanIsNotReusedForOtherNumbersOrOffsets) {
  const Tensor table = input({200, 40}, i32);
  const auto run = [&](int first, int stride, int odd_step, bool each_step) {
    Tensor x = table;
    for (int i = 0; i < 40; ++i) {
      const int row = first + i * stride;
      x.set(row + 1, x[row] * (i == odd_step ? 5 : 3) + table[row]);
      if (each_step) x.eval();
    }
    return x;
  };
  EXPECT_THAT(loop_forms({run(0, 1, -1, false)}), ElementsAre("40 rows"));
  for (const auto [first, stride, odd_step] :
       {std::array{0, 1, -1}, {7, 1, -1}, {7, 2, -1}, {150, -1, -1}, {7, 1, 20}, {7, 0, -1}}) {
    EXPECT_THAT(run(first, stride, odd_step, false), HasBitsOf(run(first, stride, odd_step, true)));
  }
}

TEST_P(LoopSchedules, AnExplicitLoopsPlanIsNotReusedPastTheEndOfItsData) {
  const Tensor table = input({10, 40}, i32);
  const auto total = [&](int begin, int end, int shift) {
    return explicit_loop(
        begin, end,
        [&](const Tensor& i, const Tensors& s) { return Tensors{s[0] + table[i + shift]}; },
        {zeros({40}, i32, device())})[0];
  };
  EXPECT_THAT(total(0, 9, 1), HasBitsOf(sum(table[slice(1, none)], 0).astype(i32)));
  EXPECT_THAT(total(0, 9, -1), HasBitsOf((sum(table[slice(0, 8)], 0) + table[9]).astype(i32)));
  EXPECT_REFUSED(total(0, 10, 1).to_vector<int>(), "out of range");
  EXPECT_REFUSED(total(1, 10, 1).to_vector<int>(), "out of range");
  EXPECT_REFUSED(total(0, 9, 2).to_vector<int>(), "out of range");
}

TEST_P(LoopSchedules, AFaultInARolledLoopNamesTheLineOfThisRun) {
  const Tensor table = input({8, 5}, i32, 0, 8);
  const auto chase = [&](Location location) {
    Tensor at = tensor<int>({9, 0, 1, 2, 3});
    for (int i = 0; i < 70; ++i) at = max(table[Index(at, location)] % 8, {1});
    return at;
  };
  EXPECT_THAT(loop_forms({chase({})}), ElementsAre("5 rows"));
  for (const int line : {41, 42}) {
    EXPECT_THAT(error_of([&] { (void)chase(Location("model.cc", line)).to_vector<int>(); }),
                HasSubstr(absl::StrCat("model.cc:", line, ":")));
  }
}

BRAZE_DEVICE_SUITE(BlockRows);

TEST_P(BlockRows, TakeALoopThatReadsAlongItsRows) {
  const Tensor costs = input({12, 5, 203});
  const auto step = [](const Tensors& state, const Tensors& cost) {
    const Tensor padded = pad(tanh(state[0]), {{0, 0}, {2, 0}}, -1);
    const Tensor next = cost[0] +
                        padded[{slice(), slice(none, -2)}] * padded[{slice(), slice(1, -1)}] -
                        mean(state[0], 1, keepdims) / 2;
    return Scanned{.state = {next}, .outputs = {next, argmax(state[0], 1)}};
  };
  const Scanned run = scan(step, {input({5, 203})}, {costs});
  EXPECT_THAT(loop_forms(run.outputs), ::testing::Contains("5 block rows"));
  EXPECT_THAT(explain(run.outputs, "sm_90").text(),
              ::testing::HasSubstr("in the shared memory of a block"));
  EXPECT_THAT((Tensors{run.state[0], run.outputs[0]}), MatchesReference());
}

TEST_P(BlockRows, TakeASmallLoopWithProductsWhole) {
  const Tensor w = input({50, 50}, DType::f64, -0.1, 0.1);
  const auto step = [&](const Tensors& s) {
    return Tensors{matmul(tanh(matmul(s[0], w)), w) + flip(s[0], 0) / 2, s[1] + 1};
  };
  const Tensor last = while_loop([](const Tensors& s) { return s[1] < 5; }, step,
                                 {input({7, 50}, DType::f64), zeros({}, DType::i32, device())})[0];
  EXPECT_THAT(loop_forms({last}), ::testing::Contains("1 block rows"));
  EXPECT_THAT(last, MatchesReference());
}

}  // namespace
}  // namespace braze::test
