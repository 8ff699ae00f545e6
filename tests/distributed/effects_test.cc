// Every rank issues each collective once and in order, whatever else it does.
#include <thread>

#include "tests/distributed/ranks.h"

namespace braze::test {
namespace {

Tensor own_values() { return values_of(rank(), {6}); }
Tensor total_values() {
  return summed([](int owner) { return values_of(owner, {6}); });
}

TEST(EachRank, NeedNotReadAResult) {
  Tensor x = own_values();
  for (int step = 0; step < 3; ++step) {
    const Tensor loss = all_reduce(sum(x), Reduce::max);
    if (rank() == 0) {
      EXPECT_GE(loss.item<float>(), 0);
    }
    barrier();
    (void)shift(x, 1);
  }
  EXPECT_THAT(all_reduce(x), HasBitsOf(total_values()));
}

TEST(EachRank, MayDropOrReorderWhatAProgramReads) {
  const auto step = [](const Tensors& x) {
    const Tensor first = all_reduce(x[0]);
    const Tensor again = all_reduce(x[0]);
    const Tensor third = all_reduce(rank() == 1 ? first * 0 + x[0] * 2 : x[0] * 2);
    const Tensor looped = fori_loop(
        0, 3, [](const Tensor&, const Tensors& s) { return Tensors{shift(s[0], 1)}; }, x)[0];
    return rank() == 0 ? Tensors{third + again, looped} : Tensors{third + total_values()};
  };
  const Program program = compile(step, {own_values()});
  for (int run = 0; run < 2; ++run)
    EXPECT_THAT(program({own_values()})[0], HasBitsOf(total_values() * 3));
}

TEST(EachRank, MayHaveItsOwnMemoryLimitOrMode) {
  const auto make = [](int owner) { return values_of(owner, {40'000}); };
  const auto step = [](const Tensors& x) {
    Tensors totals;
    for (int i = 0; i < 8; ++i) totals.push_back(sum(all_reduce(x[0] * i)));
    return Tensors{stack(totals)};
  };
  const Tensor own = make(rank());
  const Tensor expected = (sum(summed(make)) * arange(8, DType::f32)).eval();
  const Program program = compile(step, {own});
  const int64_t room = 6 * own.size() * 4;
  ASSERT_GT(explain(program).peak_bytes(), room);
  if (rank() == 0) set_memory_limit(stats().bytes_in_use + room);
  const ScopedOption mode(rank() == 2 ? Fuse::no : Fuse::yes);
  const Tensor totals = program({own})[0];
  set_memory_limit(INT64_MAX);
  EXPECT_THAT(totals, HasBitsOf(expected));
}

TEST(EachRank, MayComeLate) {
  const Tensor own = own_values();
  if (rank() == ranks() - 1) std::this_thread::sleep_for(std::chrono::milliseconds(300));
  EXPECT_THAT(all_reduce(own), HasBitsOf(total_values()));
}

TEST(EachRank, CommunicatesInLoopsAndBranches) {
  const auto pass_on = [](const Tensor& /*i*/, const Tensors& x) {
    return Tensors{shift(x[0], 1) + 1};
  };
  const auto twice = [&](const Tensor& /*i*/, const Tensors& x) {
    return fori_loop(0, ranks(), pass_on, x);
  };
  EXPECT_THAT(fori_loop(0, 2, twice, {own_values()})[0], HasBitsOf(own_values() + 2 * ranks()));

  const auto any_is_large = [](const Tensors& x) { return all_reduce(x[0], Reduce::max) > 1; };
  const auto halve = [](const Tensors& x) { return Tensors{x[0] / 2}; };
  EXPECT_EQ(while_loop(any_is_large, halve, {full({}, 4 << rank(), DType::f32)})[0].item<float>(),
            std::ldexp(1.F, rank() + 1 - ranks()));

  for (const bool is_taken : {true, false}) {
    const Tensor chosen = cond(
        asarray({is_taken}), [] { return Tensors{all_reduce(own_values())}; },
        [] { return Tensors{broadcast(own_values())}; })[0];
    EXPECT_THAT(chosen, HasBitsOf(is_taken ? total_values() : values_of(0, {6})));
  }
}

TEST(EachRank, RunsABranchThatOnlyCommunicates) {
  const Tensor own = own_values();
  if (rank() == 0) {
    const auto side = [&] {
      (void)all_reduce(own);
      return Tensors{};
    };
    EXPECT_TRUE(cond(asarray({true}), side, [] { return Tensors{}; }).empty());
  } else {
    EXPECT_THAT(all_reduce(own), HasBitsOf(total_values()));
  }
}

TEST(EachRank, FusesAroundCollectivesThatShareAStart) {
  const auto step = [](const Tensors& x) {
    const Tensor a = all_reduce(sum(x[0] * x[0]), Reduce::mean);
    const Tensor b = all_reduce(max(x[0]), Reduce::max);
    return Tensors{x[0] * rsqrt(a) + b};
  };
  const Tensor own = own_values();
  const Program program = compile(step, {own});
  const Report report = explain(program);
  EXPECT_EQ(report.kernel_count(), 2) << report.text();
  EXPECT_THAT(report.text(),
              AllOf(HasSubstr("1 start of collectives"),
                    ContainsRegex("all_reduce .mean. of f32[^;]*; gives 4 bytes and takes 4 bytes"),
                    HasSubstr("2 start together")));
  EXPECT_THAT(report.json(), HasSubstr(R"("kind": "collective")"));
  EXPECT_THAT(report.dot(), HasSubstr("collective all_reduce"));
  const Profile times = profile([&] { (void)program({own}); });
  ASSERT_EQ(times.steps().size(), 3);
  EXPECT_EQ(times.steps()[1].name, "all_reduce");
  EXPECT_EQ(times.steps()[1].bytes, 16);
  EXPECT_THAT(explain({all_reduce(own) + 1}).text(), HasSubstr("all_reduce has already run"));
}

TEST(EachRank, SendsEachGradientWhileTheNextIsComputed) {
  const auto loss = [](const Tensors& w) {
    Tensor x = ones({8, 300});
    for (const Tensor& layer : w) x = tanh(matmul(x, layer));
    return sum(x);
  };
  const auto step = [&](const Tensors& w) { return all_reduce(grad(loss, w), Reduce::mean); };
  const std::string text = explain(compile(step, Tensors(3, zeros({300, 300})))).text();
  EXPECT_LT(text.find(": collective"), text.rfind(": library call")) << text;
  EXPECT_GT(text.find(": wait"), text.rfind(": collective")) << text;
}

TEST(EachRank, ComputesTheInteriorOfAStencilWhileItsHalosTravel) {
  const auto blur = [](const Tensor& padded) {
    return padded[slice(none, -2)] + roll(padded[slice(1, -1)], 1, 1) * 2 + padded[slice(2, none)];
  };
  const auto step = [&](const Tensors& x) {
    return Tensors{blur(with_halo(blur(with_halo(x[0], 1)), 1))};
  };
  const Tensor whole = values_of(0, {1030 * ranks() + 1, 1024});
  const Tensor part = shard(whole).eval();
  const Program program = compile(step, {part});
  const auto padded = [](const Tensor& x) { return pad(x, {{1, 1}, {0, 0}}); };
  EXPECT_THAT(program({part})[0], HasBitsOf(shard(blur(padded(blur(padded(whole)))))));
  const std::string text = explain(program).text();
  const size_t start = text.find(": collective");
  EXPECT_THAT(text.substr(start, text.find(": wait") - start), HasSubstr("writes 4.0 MiB")) << text;
}

TEST(EachRank, RunsAProgramThatAnotherRankHasSaved) {
  const auto step = [](const Tensors& x) { return Tensors{with_halo(all_reduce(x[0]), 1)}; };
  const std::vector<std::byte> bytes = compile(step, {own_values()}).serialize();
  const std::vector<uint8_t> first =
      broadcast(asarray(std::vector(reinterpret_cast<const uint8_t*>(bytes.data()),
                                    reinterpret_cast<const uint8_t*>(bytes.data()) + bytes.size())))
          .to_vector<uint8_t>();
  EXPECT_THAT(Program::deserialize(std::as_bytes(std::span(first)))({own_values()}),
              HasBitsOf(step({own_values()})));
}

TEST(EachRank, ReportsDisagreementAndGoesOn) {
  if (ranks() == 1) GTEST_SKIP() << "it takes two";
  const bool is_odd = rank() == 1;
  const Tensor x = ones({4});
  const std::string place = absl::StrCat(__FILE__, ":", __LINE__ + 1);
  const std::string text = error_of([&] { (void)all_reduce(ones({is_odd ? 5 : 4})); });
  EXPECT_THAT(text, AllOf(HasSubstr("all_reduce: the ranks disagree: rank"),
                          HasSubstr("rank 1: all_reduce (sum) of f32[5] at " + place)));
  EXPECT_REFUSED(all_reduce(x.astype(is_odd ? DType::f16 : DType::f32)),
                 "rank 1: all_reduce (sum) of f16[4]");
  EXPECT_REFUSED(all_reduce(is_odd ? reshape(x, {2, 2}) : x), "f32[2,2]");
  EXPECT_REFUSED(all_reduce(is_odd ? ones({0}) : x), "f32[0]");
  EXPECT_REFUSED(all_reduce(x, is_odd ? Reduce::mean : Reduce::sum), "(mean)");
  EXPECT_REFUSED(is_odd ? broadcast(x) : all_gather(x), "rank 1: broadcast of f32[4] from rank 0");
  EXPECT_REFUSED(broadcast(x, is_odd ? 1 : 0), "from rank 1");
  EXPECT_REFUSED(all_gather(ones({2, is_odd ? 2 : 3})), "rank 1: all_gather of f32[*,2]");
  const auto step = [&](const Tensors& in) {
    return Tensors{all_reduce(in[0]), shift(in[0], is_odd ? 0 : 1), all_reduce(in[0] * 2)};
  };
  EXPECT_REFUSED(compile(step, {x})({x}), "rank 1: shift of f32[4] by 0");
  EXPECT_THAT(all_reduce(own_values()), HasBitsOf(total_values()));
}

TEST(EachRank, HearsOfAnotherRanksBadIndex) {
  if (ranks() == 1) GTEST_SKIP() << "it takes two";
  const Tensor indices = asarray({rank() == 1 ? 6 : 0});
  const std::string cause = "rank 1: an index is out of range at " __FILE__;
  EXPECT_REFUSED(all_reduce(own_values()[indices]), cause);
  EXPECT_REFUSED(all_reduce(own_values()[indices].eval()), cause);
  const auto step = [&](const Tensor& i, const Tensors& x) {
    return Tensors{all_reduce(x[0] + own_values()[indices * i])};
  };
  EXPECT_REFUSED(fori_loop(0, 3, step, {zeros({1})}), cause);
}

}  // namespace
}  // namespace braze::test
