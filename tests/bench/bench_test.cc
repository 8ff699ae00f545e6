#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <set>
#include <utility>

#include "bench/isolation.h"
#include "bench/measure.h"
#include "bench/programs/programs.h"
#include "bench/workload.h"
#include "tests/support/device_test.h"

namespace braze::test {
namespace {

using bench::Measurement;
using bench::Size;
using bench::Workload;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

bench::Method hasty(Device device, bool time_only = true) {
  return {.device = device, .batch_seconds = 1e-6, .time_only = time_only};
}

bench::Method as_whole_program(Device device) {
  return {.device = device, .batch_seconds = 1e-6, .whole_programs = true};
}

// Claims to double `count` numbers, and computes `compute` instead.
Workload doubling(int64_t count, const std::function<Tensor(const Tensor&)>& compute) {
  const auto reference = [=](const bench::HostInputs& in) {
    return std::vector{bench::sample_elements(count, [&](int64_t i) { return 2 * in[0][i]; })};
  };
  return {"doubling",
          {{{count}}},
          [=](const Tensors& in) { return Tensors{compute(in[0])}; },
          reference};
}

BRAZE_DEVICE_SUITE(Bench);

TEST_P(Bench, TheDeviceAndTheHostHaveTheSameInputs) {
  const std::vector<bench::InputSpec> specs = {
      {{7, 143}, DType::f32, 0.25, 10}, {{1001}, DType::bf16, -4, 4},
      {{1001}, DType::i64, 0, 500},     {{1001}, DType::u8, 0, 256},
      {{1001}, DType::i8, -128, 128},   bench::unit_f64({1001})};
  const Tensors tensors = bench::device_inputs(specs, device());
  const bench::HostInputs host = bench::host_inputs(specs);
  for (size_t i = 0; i < specs.size(); ++i) {
    const std::vector<double> values = tensors[i].to_vector<double>();
    EXPECT_EQ(values, bench::tabulate(1001, [&](int64_t at) { return host[i][at]; }));
    EXPECT_GT(std::set(values.begin(), values.end()).size(), 200U);
  }
}

TEST_P(Bench, EveryWorkloadMatchesItsReference) {
  const std::vector<Workload> workloads = bench::workloads(Size::tiny, device());
  EXPECT_EQ(workloads.size(), 23U);
  for (const Workload& workload : workloads) {
    EXPECT_EQ(bench::measure(workload, hasty(device())).failure, "") << workload.name;
  }
}

TEST_P(Bench, EachScientificCodeMatchesItsReference) {
  const std::vector<Workload> workloads = bench::science_workloads(Size::tiny, device());
  EXPECT_EQ(workloads.size(), 65U);
  for (const Workload& workload : workloads) {
    const Measurement measured = bench::measure(workload, as_whole_program(device()));
    EXPECT_EQ(measured.failure, "") << workload.name;
    // A compiled form with no inputs must not have done its work while it was traced.
    EXPECT_GT(measured.launches, 0) << workload.name;
  }
}

TEST_P(Bench, OnlyAPlainFormIsTracedInEachCall) {
  int traces = 0;
  Workload workload = doubling(100, [&](const Tensor& x) {
    ++traces;
    return x * 2;
  });
  EXPECT_TRUE(bench::measure(workload, as_whole_program(device())).traced_seconds);
  EXPECT_GT(std::exchange(traces, 0), 5);
  workload.form = bench::Form::compiled;
  EXPECT_TRUE(bench::measure(workload, as_whole_program(device())).replayed_seconds);
  EXPECT_EQ(traces, 1);
}

TEST_P(Bench, InputsArePreparedBeforeTheCalls) {
  Workload workload = doubling(100, [](const Tensor& prepared) { return prepared / 2; });
  workload.prepare = [](const Tensors& in) { return Tensors{in[0] * 4}; };
  EXPECT_EQ(bench::measure(workload, as_whole_program(device())).failure, "");
}

TEST_P(Bench, CapturedInputsReachEachFormAndCountAsRead) {
  Workload workload = doubling(100, {});
  workload.inputs.push_back({{100}, DType::f32, 2, 2});
  workload.compute = [](const Tensors& in) { return Tensors{in[0] * in[1]}; };
  workload.captured = 1;
  for (const bench::Form form : {bench::Form::plain, bench::Form::compiled}) {
    workload.form = form;
    const Measurement measured = bench::measure(workload, as_whole_program(device()));
    EXPECT_EQ(measured.failure, "");
    EXPECT_EQ(measured.bytes, 1200);
  }
}

// The tolerance of a chain of bf16 operations is wide, but must not hide a mistake in one of them.
TEST_P(Bench, AModelsCheckSeesAMistakeInAnyInput) {
  for (const bench::WholeProgram& program :
       {bench::llama_decode_program(Size::tiny), bench::llama_prefill_program(Size::tiny),
        bench::moe_program(Size::tiny), bench::int4_gemv_program(Size::tiny),
        bench::int8_m8_program(Size::tiny), bench::attn_window_program(Size::tiny)}) {
    for (size_t i = 0; i < program.plain.inputs.size(); ++i) {
      if (bench::element_count(program.plain.inputs[i].shape) == 1) continue;
      Workload workload = program.plain;
      workload.prepare = [i](Tensors in) {
        in[i] = reshape(flip(reshape(in[i], {-1}), 0), in[i].shape());
        return in;
      };
      EXPECT_THAT(bench::measure(workload, as_whole_program(device())).failure,
                  HasSubstr("wrong result"))
          << workload.name << ", input " << i;
    }
  }
}

TEST_P(Bench, AProgramsStateIsUpdatedInPlace) {
  Workload workload = doubling(1024, [](const Tensor& x) { return x * 2; });
  workload.state = 1;
  for (const bench::Form form : {bench::Form::plain, bench::Form::compiled}) {
    workload.form = form;
    const Measurement measured = bench::measure(workload, as_whole_program(device()));
    EXPECT_EQ(measured.failure, "");
    EXPECT_EQ(measured.peak_bytes, 0);
  }
}

TEST_P(Bench, AProgramThatGoesWrongOnceWarmIsNotTimed) {
  int calls = 0;
  const Workload workload =
      doubling(100, [&](const Tensor& x) { return x * (++calls == 1 ? 2 : 3); });
  const Measurement measured = bench::measure(workload, as_whole_program(device()));
  EXPECT_THAT(measured.failure, HasSubstr("wrong result"));
  EXPECT_FALSE(measured.seconds);
}

TEST_P(Bench, AChecksumSeesOneWrongElementAndAShift) {
  const Tensor x = bench::device_inputs({bench::unit_f64({100, 100})}, device())[0];
  const bench::Checksum right = bench::checksum_of(x);
  const auto difference = [&](const Tensor& wrong) {
    return std::abs(bench::checksum_of(wrong).signed_sum - right.signed_sum);
  };
  EXPECT_NEAR(right.norm, 100 / std::sqrt(3.0), 1);
  Tensor changed = x;
  changed.set({7, 7}, x[{7, 7}] + 0.5);
  EXPECT_NEAR(difference(changed), 0.5, 1e-10);
  EXPECT_GT(difference(roll(x, 1)), 1);
}

TEST_P(Bench, EachSeriesOfTheSweepMatchesItsReference) {
  int series = 0;
  for (const Workload& workload : bench::sweep_workloads(Size::tiny)) {
    if (!workload.name.ends_with("/33")) continue;
    EXPECT_EQ(bench::measure(workload, hasty(device())).failure, "") << workload.name;
    ++series;
  }
  EXPECT_EQ(series, 20);
}

TEST_P(Bench, CountsBytesLaunchesAndMemory) {
  const Workload workload = doubling(1024, [](const Tensor& x) { return x * 3 - x; });
  const Measurement measured = bench::measure(workload, hasty(device(), false));
  EXPECT_EQ(measured.failure, "");
  EXPECT_EQ(measured.bytes, 8192);
  EXPECT_EQ(measured.launches, 1);
  EXPECT_EQ(measured.peak_bytes, 4096);
  EXPECT_TRUE(measured.seconds && measured.first_call_seconds && measured.unfused_seconds);
}

TEST_P(Bench, AWrongResultIsNamedAndNotTimed) {
  const auto failure = [&](int64_t count, const std::function<Tensor(const Tensor&)>& compute) {
    const Measurement measured = bench::measure(doubling(count, compute), hasty(device()));
    EXPECT_FALSE(measured.seconds);
    return measured.failure;
  };
  const auto last_is_nan = [&](const Tensor& x) {
    return where(arange(x.size(), DType::i64, device()) == x.size() - 1, NAN, x * 2);
  };
  EXPECT_THAT(failure(100, [](const Tensor& x) { return x * 2.001; }), HasSubstr("wrong result"));
  EXPECT_THAT(failure(100, last_is_nan), HasSubstr("element 99 is"));
  EXPECT_THAT(failure(1 << 19, last_is_nan), HasSubstr("element 524287 is"));
  EXPECT_THAT(failure(100, [](const Tensor& x) { return x[slice(1, none)] * 2; }),
              HasSubstr("99 elements"));
  EXPECT_THAT(failure(100, [](const Tensor& x) { return reshape(x, {7}); }), HasSubstr("reshape"));
}

TEST(BenchIsolation, AFailureACrashOrAHangStopsNoOtherMeasurement) {
  bool poisoned = false;
  const auto measure = [&](size_t i) {
    Measurement measurement;
    if (poisoned) measurement.failure = "poisoned by an earlier failure";
    if (i == 1) {
      poisoned = true;
      measurement.failure = "wrong";
    }
    if (i == 3) raise(SIGKILL);
    if (i == 4) pause();
    measurement.launches = static_cast<int64_t>(i);
    return measurement;
  };
  std::vector<std::string> reports;
  bench::measure_isolated(6, 1, measure, [&](size_t i, const Measurement& measurement) {
    EXPECT_EQ(i, reports.size());
    reports.push_back(measurement.failure.empty() ? std::to_string(measurement.launches)
                                                  : measurement.failure);
  });
  EXPECT_THAT(reports,
              ElementsAre("0", "wrong", "2", "crashed: Killed", "not done after 1 s", "5"));
}

}  // namespace
}  // namespace braze::test
