// Each case is compared with one process that plays all the ranks.
#include "tests/distributed/ranks.h"

namespace braze::test {
namespace {

struct Played {
  const char* name;
  std::function<Tensor(const Tensor&)> on_rank;
  std::function<Tensor(const Tensors& all, int rank)> as_one;
};

Tensor played_sum(const Tensors& all) { return sum(stack(all), 0); }

Tensor passed_on(const Tensors& all, int owner, int by) {
  return all[((owner - by) % ranks() + ranks()) % ranks()];
}

std::vector<Played> played_cases() {
  return {
      {"sum", [](const Tensor& x) { return all_reduce(x); },
       [](const Tensors& all, int) { return played_sum(all); }},
      {"mean", [](const Tensor& x) { return all_reduce(x, Reduce::mean); },
       [](const Tensors& all, int) { return played_sum(all) / ranks(); }},
      {"max", [](const Tensor& x) { return all_reduce(x, Reduce::max); },
       [](const Tensors& all, int) { return max(stack(all), {0}); }},
      {"gather", [](const Tensor& x) { return all_gather(shard(x, 1), 1); },
       [](const Tensors& all, int) {
         return concat(each_rank([&](int owner) { return part_of(owner, all[owner], 1); }), 1);
       }},
      {"scatter", [](const Tensor& x) { return reduce_scatter(x, 1); },
       [](const Tensors& all, int owner) { return part_of(owner, played_sum(all), 1); }},
      {"all to all", [](const Tensor& x) { return all_to_all(x, 0, 1); },
       [](const Tensors& all, int owner) { return part_of(owner, concat(all, 1), 0); }},
      {"broadcast", [](const Tensor& x) { return broadcast(x, ranks() - 1); },
       [](const Tensors& all, int) { return all.back(); }},
      {"halo", [](const Tensor& x) { return with_halo(x, 1); },
       [](const Tensors& all, int owner) {
         return pad(concat(all), {{1, 1}, {0, 0}})[slice(5 * owner, 5 * owner + 7)];
       }},
  };
}

Tensor point_of(int owner) { return values_of(owner, {5, 3}, DType::f64); }

void expect_close(const Tensor& actual, const Tensor& expected) {
  ASSERT_EQ(actual.shape(), expected.shape());
  EXPECT_TRUE(all(abs(actual - expected) <= 1e-9 * (1 + abs(expected))).item<bool>())
      << actual << "\n"
      << expected;
}

void expect_played_derivatives(const Played& played) {
  SCOPED_TRACE(played.name);
  const auto loss = [](const Tensor& y, int owner) { return sum(sin(y) * (owner + 1)); };
  const auto own_loss = [&](const Tensors& x) { return loss(played.on_rank(x[0]), rank()); };
  const auto total_loss = [&](const Tensors& all) {
    return summed([&](int owner) { return loss(played.as_one(all, owner), owner); });
  };
  expect_close(grad(own_loss, {point_of(rank())})[0],
               grad(total_loss, each_rank(point_of))[rank()]);
  const auto tangent_of = [](int owner) { return point_of(owner + 7); };
  expect_close(jvp([&](const Tensors& x) { return Tensors{played.on_rank(x[0])}; },
                   {point_of(rank())}, {tangent_of(rank())})
                   .derivatives[0],
               jvp([&](const Tensors& all) { return Tensors{played.as_one(all, rank())}; },
                   each_rank(point_of), each_rank(tangent_of))
                   .derivatives[0]);
}

TEST(EachRank, DifferentiatesAndMapsEveryCollective) {
  for (const Played& played : played_cases()) {
    expect_played_derivatives(played);
    const Tensor x = point_of(rank());
    const auto one = [&](const Tensors& given) { return Tensors{played.on_rank(given[0])}; };
    expect_close(vmap(one, {stack({x, x * 2})})[0], stack({one({x})[0], one({x * 2})[0]}));
  }
  // The ranks have different numbers of examples, which share the sum.
  const auto scaled = [](const Tensors& x) { return Tensors{x[0] * all_reduce(point_of(rank()))}; };
  expect_close(vmap(scaled, {ones({rank() + 1}, DType::f64)})[0][-1], summed(point_of));
}

TEST(EachRank, TakesPartInGradientsThatOnlyOthersNeed) {
  expect_played_derivatives(
      {"dropped",
       [](const Tensor& x) {
         const Tensor before = shift(x, 1);
         return rank() == 0 ? x : before;
       },
       [](const Tensors& all, int owner) { return all[std::max(owner - 1, 0)]; }});
  expect_played_derivatives(
      {"constant", [](const Tensor& x) { return broadcast(rank() == 0 ? x * x : zeros_like(x)); },
       [](const Tensors& all, int) { return all[0] * all[0]; }});
}

TEST(EachRank, DifferentiatesLoopsAndCheckpoints) {
  const auto mixed = [](const Tensor& own, const Tensor& other) { return sin(own) + other / 4; };
  for (const int steps : {3, 70}) {
    const auto as_one = [&](const Tensors& first, int owner) {
      const auto step = [&](const Tensor& /*i*/, const Tensors& all) {
        return each_rank([&](int each) { return mixed(all[each], passed_on(all, each, 1)); });
      };
      return fori_loop(0, steps, step, first)[owner];
    };
    const auto step = [&](const Tensor& /*i*/, const Tensors& x) {
      return checkpoint([&](const Tensors& y) { return Tensors{mixed(y[0], shift(y[0], 1))}; }, x);
    };
    expect_played_derivatives(
        {"loop", [&](const Tensor& x) { return fori_loop(0, steps, step, {x})[0]; }, as_one});
  }
}

// The two operators of tensor parallelism: one sums forwards, and the other backwards.
TEST(EachRank, IssuesTheCollectivesOfARuleOnlyInTheBackwardPass) {
  const auto same = [](const Tensors& x) { return x; };
  const auto total = [](const Tensors& x) { return all_reduce(x); };
  const auto layer = [&](const Tensors& x) {
    const Tensor spread = custom_vjp(
        same, [&](const Tensors&, const Tensors&, const Tensors& g) { return total(g); }, x)[0];
    return sum(custom_vjp(total, [](const Tensors&, const Tensors&, const Tensors& g) { return g; },
                          {spread * point_of(rank())})[0]);
  };
  const Tensor x = point_of(9);
  const Program forward = compile([&](const Tensors& in) { return Tensors{layer(in)}; }, {x});
  EXPECT_EQ(occurrences(explain(forward).text(), "all_reduce (sum)"), 1);
  expect_close(forward({x})[0], sum(x * summed(point_of)));
  const Program saved = Program::deserialize(forward.serialize());
  expect_close(grad([&](const Tensors& in) { return saved(in)[0]; }, {x})[0], summed(point_of));
}

using Function = std::function<Tensor(const Tensor&)>;

// Each gives x times the sum of its rows over all the ranks.
std::map<std::string, Function> ways_to_hold_a_collective() {
  static constexpr auto kScaled = [](const Tensors& x) {
    return Tensors{x[0] * all_reduce(sum(x[0], 0))};
  };
  const auto rule = [](const Tensors& x, const Tensors& /*y*/, const Tensors& g) {
    return Tensors{g[0] * all_reduce(sum(x[0], 0)) + all_reduce(sum(g[0] * x[0], 0))};
  };
  return {{"loop",
           [](const Tensor& x) {
             return fori_loop(0, 1, [](const Tensor&, const Tensors& y) { return kScaled(y); },
                              {x})[0];
           }},
          {"scan",
           [](const Tensor& x) {
             const auto column = [](const Tensors&, const Tensors& y) {
               return Scanned{.outputs = kScaled(y)};
             };
             return scan(column, {}, {x}, 1).outputs[0];
           }},
          {"cond",
           [](const Tensor& x) {
             return cond(
                 sum(square(x)) >= 0, [&] { return kScaled({x}); }, [&] { return Tensors{x}; })[0];
           }},
          {"checkpoint", [](const Tensor& x) { return checkpoint(kScaled, {x})[0]; }},
          {"custom_vjp", [=](const Tensor& x) { return custom_vjp(kScaled, rule, {x})[0]; }},
          {"stopped", [](const Tensor& x) {
             const Tensor total = all_reduce(sum(x, 0));
             return x * total + 0 * sum(stop_gradient(total));
           }}};
}

TEST(EachRank, TakesPartWhateverHoldsTheCollective) {
  const auto total = [](const Tensors& all) { return sum(concat(all), 0); };
  for (const auto& [name, f] : ways_to_hold_a_collective()) {
    SCOPED_TRACE(name);
    expect_played_derivatives({"dropped",
                               [&](const Tensor& x) {
                                 const Tensor y = f(x);
                                 return rank() == 0 ? x : y;
                               },
                               [&](const Tensors& all, int owner) {
                                 return owner == 0 ? all[0] : all[owner] * total(all);
                               }});
    expect_played_derivatives({"constant",
                               [&](const Tensor& x) { return f(rank() == 0 ? x : zeros_like(x)); },
                               [](const Tensors& all, int owner) {
                                 return all[0] * sum(all[0], 0) * (owner == 0 ? 1 : 0);
                               }});
    const auto own_rows = [](const Tensor& x, int owner) {
      return x[slice(0, owner == 0 ? 5 : 0)];
    };
    expect_played_derivatives(
        {"empty", [&](const Tensor& x) { return f(own_rows(x, rank())); },
         [&](const Tensors& all, int owner) { return own_rows(all[0], owner) * sum(all[0], 0); }});
    const Tensor x = own_rows(point_of(0), rank());
    const auto listed = [&](const Tensors& given) { return Tensors{f(given[0])}; };
    expect_close(compile(listed, {x})({x})[0], x * sum(point_of(0), 0));
    expect_close(vmap(listed, {stack({x * 2, x})})[0][1], x * sum(point_of(0), 0));
  }
}

TEST(EachRank, IssuesARuleForAResultThatItDrops) {
  const auto rule = [](const Tensors&, const Tensors&, const Tensors& g) { return all_reduce(g); };
  const auto loss = [&](const Tensors& x) {
    const Tensor y = custom_vjp([](const Tensors& same) { return same; }, rule, x)[0];
    return rank() == ranks() - 1 ? sum(y) : zeros({}, DType::f64);
  };
  expect_close(grad(loss, {point_of(0)})[0], ones_like(point_of(0)));
}

TEST(EachRank, TakesPartInAVmapWithNoExamplesOfItsOwn) {
  const auto scaled = [](const Tensors& x) { return Tensors{x[0] * all_reduce(point_of(rank()))}; };
  expect_close(vmap(scaled, {ones({rank()}, DType::f64)})[0],
               broadcast_to(summed(point_of), {rank(), 5, 3}));
}

TEST(EachRank, RefusesAJacobian) {
  EXPECT_REFUSED(jacobian([](const Tensor& x) { return all_gather(x); }, point_of(0)),
                 "all ranks would vary their inputs at once");
}

TEST(EachRank, IndexesTheResultOfWithHalo) {
  const auto rows = [](const Tensors& x) {
    const Tensor wide = with_halo(x[0], 1, 1);
    return Tensors{wide[0] + wide[1]};
  };
  const Tensor x = point_of(rank());
  expect_close(compile(rows, {x})({x})[0], rows({x})[0]);
}

TEST(EachRank, PassesOnTheNanOfAnotherRank) {
  const Tensor x = full({2}, rank() == 0 ? NAN : 1.0F).eval();
  const ScopedOption checked(CheckNans::yes);
  EXPECT_TRUE(all(isnan(all_reduce(x))).item<bool>());
}

TEST(EachRank, HearsOfABadIndexInAWhileLoop) {
  const Tensor x = point_of(0).eval();
  const Tensor row = asarray({rank() == 0 ? 9 : 0});
  const auto goes_on = [](const Tensors& state) { return state[1] < 3; };
  const auto step = [&](const Tensors& state) {
    return Tensors{all_reduce(state[0]) + x[row + state[1]], state[1] + 1};
  };
  EXPECT_REFUSED(while_loop(goes_on, step, {x, zeros({}, DType::i32)})[0].to_vector<double>(),
                 "out of range");
  expect_close(all_reduce(x), x * ranks());
}

}  // namespace
}  // namespace braze::test
