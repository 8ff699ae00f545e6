// Tracing within tracing: composites, and functions that capture an outer function's inputs.
#include <thread>

#include "frontend/trace/to_graph.h"
#include "ir/function.h"
#include "tests/support/errors.h"

namespace braze::test {
namespace {

BRAZE_DEVICE_SUITE(Nesting);

TEST_P(Nesting, AnInnerFunctionCapturesTheOuterOnesValues) {
  const Tensor table = input({6});
  const auto nested = [&](const Tensors& outer) {
    const Tensor scale = exp(outer[1]);
    const Program middle = compile(
        [&](const Tensors& in) {
          const Program inner = compile(
              [&](const Tensors& x) { return Tensors{x[0] * scale + in[0] - outer[0] * table}; },
              in);
          return inner(inner(in));
        },
        {outer[0]});
    return middle(middle(outer[0] + 1));
  };
  const auto flat = [&](const Tensors& outer) {
    const auto inner = [&](const Tensor& x, const Tensor& in) {
      return x * exp(outer[1]) + in - outer[0] * table;
    };
    const auto middle = [&](const Tensor& in) { return inner(inner(in, in), in); };
    return Tensors{middle(middle(outer[0] + 1))};
  };
  const Program program = compile(nested, {table, table});
  const Tensors inputs = {input({6}), input({6})};
  EXPECT_THAT(program(inputs), HasBitsOf(flat(inputs)));
  EXPECT_EQ(explain(program).kernel_count(), 1);
}

TEST_P(Nesting, WhatAFunctionComputesFromBorrowedMemoryIsNotFrozen) {
  if (on_gpu()) GTEST_SKIP() << "the memory is the host's";
  float memory = 1;
  const Tensor borrowed = borrow(&memory, {1}, device());
  const Program program = compile(
      [&](const Tensors& in) {
        const Tensor twice = borrowed * 2;
        const Program inner = compile([&](const Tensors& x) { return Tensors{x[0] + twice}; }, in);
        return Tensors{twice, inner(in)[0]};
      },
      {borrowed});
  eval(program(tensor<float>({0})));
  memory = 100;
  EXPECT_THAT(concat(program(tensor<float>({1}))).to_vector<float>(),
              ::testing::ElementsAre(200, 201));
}

TEST_P(Nesting, ATracerCannotLeaveItsFunction) {
  const Tensor x = input({3});
  Tensor escaped;
  Program closure;
  const Program outer = compile(
      [&](const Tensors& in) {
        escaped = in[0];
        closure = compile([&](const Tensors& y) { return Tensors{y[0] + in[0]}; }, {x});
        return in;
      },
      {x});
  EXPECT_REFUSED(compile([&](const Tensors& in) { return Tensors{in[0] + escaped}; }, {x}),
                 "an input of another compile()");
  EXPECT_REFUSED(closure(x), "has finished tracing");
  EXPECT_REFUSED(closure.serialize(), "it depends on an input");
}

TEST_P(Nesting, ACompositeIsOneNodeUnderItsName) {
  const Tensor x = input({2, 4, 8});
  const std::vector<std::pair<std::string, Tensor>> composites = {
      {"sigmoid", nn::sigmoid(x)},
      {"softmax", nn::softmax(x)},
      {"layer_norm", nn::layer_norm(x, x, 1)},
      {"rms_norm", nn::rms_norm(x)},
      {"causal_attention", nn::attention(x, x, x, nn::Causal::yes)}};
  for (const auto& [name, result] : composites) {
    const ir::Graph graph = frontend::to_graph({result}).graph;
    const auto is_work = [](const ir::Node& node) { return !node.operands.empty(); };
    ASSERT_EQ(std::ranges::count_if(graph.nodes, is_work), 1) << name;
    EXPECT_EQ(ir::callee(graph, graph.nodes.back()).name, name);
  }
}

// Bodies are remembered, so calls that differ in anything must not be given each other's.
TEST_P(Nesting, CompositesThatDifferOnlyInASettingGiveTheirOwnValues) {
  const Tensor x = input({4, 4});
  const Tensor w = input({4});
  const auto normalised = [&](double epsilon) {
    return x * rsqrt(mean(x * x, -1, keepdims) + epsilon);
  };
  EXPECT_THAT((Tensors{nn::rms_norm(x, 1, 0.5), nn::rms_norm(x, 1, 2), nn::rms_norm(x, 3, 2),
                       nn::rms_norm(x, w, 2)}),
              HasBitsOf({normalised(0.5), normalised(2), normalised(2) * 3, normalised(2) * w}));
  EXPECT_THAT(nn::layer_norm(x, w, 1), ::testing::Not(HasBitsOf(nn::layer_norm(x, 1, w))));
  EXPECT_THAT(nn::softmax(x, 0), ::testing::Not(HasBitsOf(nn::softmax(x, 1))));
  EXPECT_EQ(nn::logsumexp(x, 0).shape(), Shape({4}));
  EXPECT_EQ(nn::logsumexp(x, 0, keepdims).shape(), Shape({1, 4}));
  EXPECT_EQ(nn::logsumexp(x).shape(), Shape());

  const auto body = [&] {
    return frontend::to_graph({nn::attention(x, x, x)}).graph.functions.at(0)->digest;
  };
  const support::Digest full = body();
  const ScopedOption rough(Precision::tf32);
  EXPECT_NE(body(), full);
}

TEST_P(Nesting, ANewNumberInACompositePlansNothing) {
  const Tensor x = input({4, 32});
  nn::layer_norm(x, 2, 3, 0.25).eval();
  const int64_t compiled = stats(device()).kernels_compiled;
  for (int i = 0; i < 3000; ++i) nn::layer_norm(x, 2, 3, 0.5 + i).eval();
  EXPECT_EQ(stats(device()).kernels_compiled, compiled);
}

TEST_P(Nesting, SeveralResultsComeFromOneCallWhenEvaluatedApart) {
  const Tensor a = input({6, 6}, DType::f64);
  const int64_t before = stats(device()).library_calls;
  const auto [u, s, vh] = linalg::svd(a);
  EXPECT_GT(sum(s).item<double>(), 0);
  u.eval();
  vh.eval();
  EXPECT_EQ(stats(device()).library_calls, before + 1);
  EXPECT_LT(max(abs(matmul(u * s, vh) - a)).item<double>(), 1e-12);
}

TEST_P(Nesting, AResultThatNobodyHoldsIsNotKept) {
  const Tensor a = input({64, 64});
  const int64_t before = stats(device()).bytes_in_use;
  const Tensor s = linalg::svd(a).s;
  s.eval();
  EXPECT_EQ(stats(device()).bytes_in_use - before, 64 * 4);
}

TEST_P(Nesting, ThreadsThatEvaluateDifferentResultsShareTheCall) {
  const Tensor a = input({24, 24}, DType::f64);
  for (int round = 0; round < 20; ++round) {
    const linalg::Qr both = linalg::qr(a + round);
    const int64_t before = stats(device()).library_calls;
    std::thread other([&] { both.q.eval(); });
    both.r.eval();
    other.join();
    EXPECT_EQ(stats(device()).library_calls, before + 1);
  }
}

TEST_P(Nesting, AProgramCapturesOneResultOfAPendingDecomposition) {
  const Tensor a = input({5, 5}, DType::f64);
  const auto [values, vectors] = linalg::eigh(a + a.T());
  const Program program =
      compile([&, &values = values](const Tensors& in) { return Tensors{in[0] * values}; }, {a});
  EXPECT_EQ(explain(program).library_call_count(), 0);
  EXPECT_THAT(program(a)[0], HasBitsOf(a * values));
}

}  // namespace
}  // namespace braze::test
