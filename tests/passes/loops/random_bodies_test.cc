// Seeded random loops agree with their steps evaluated one by one, in every form of loop.
#include <random>
#include <set>

#include "tests/passes/loops/loop_forms.h"
#include "tests/support/seeds.h"

namespace braze::test {
namespace {

using enum DType;

constexpr int kMostSteps = 19;
constexpr int kMargin = 2;  // how far from its own position a step reads

// The state is three grids and a history, which has a grid for each step along one of its axes. All
// are integers, so every schedule has to give the same bits.
class RandomBody {
 public:
  RandomBody(uint32_t seed, Device device) : seed_(seed), device_(device) {
    std::mt19937 random(seed);
    grid_ = std::array<Shape, 5>{{{1, 1}, {3, 4}, {37, 3}, {4, 35}, {19, 34}}}[random() % 5];
    time_axis_ = static_cast<int>(random() % 3);
    std::vector<int64_t> shape(grid_.begin(), grid_.end());
    shape.insert(shape.begin() + time_axis_, kMostSteps + 2 * kMargin);
    Generator values(seed);
    for (int i = 0; i < 3; ++i) first.push_back(values.integers(-99, 99, grid_, i32, device));
    first.push_back(values.integers(-99, 99, shape, i32, device));
    table_ = values.integers(-99, 99, shape, i32, device).eval();
    eval(first);
  }

  template <class Number>
  Tensors step(const Number& i, Tensors s, Generator& draws) const {
    std::mt19937 random(seed_ + 1);
    const auto below = [&](int count) { return static_cast<int>(random() % count); };
    // Most seeds keep to the operations that one kind of kernel takes.
    const std::vector<int> menu = std::array<std::vector<int>, 5>{
        {{0, 1, 2, 3, 4, 5, 6, 7},
         {0, 1, 2, 3, 4, 5, 4, 5},
         {0, 1, 2, 8, 9, 10},
         {0, 1, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12},
         {0, 2, 3, 4, 5, 6, 7, 9, 13, 14, 15}}}[seed_ % 8 == 4 ? 4 : seed_ % 4];
    const bool is_backward = below(2) == 0;
    const auto near = [&] {
      return is_backward ? (kMostSteps + below(3)) - i : i + (kMargin - 1 + below(3));
    };
    const auto at = [&](const Tensor& x) {
      return with_time(near(), [&](auto entries) { return x[entries]; });
    };
    for (int operations = 6; operations > 0; --operations) {
      Tensor& x = s[below(3)];
      const Tensor y = s[below(3)];
      switch (menu[below(static_cast<int>(menu.size()))]) {
        case 0:
          x = x * (2 * below(4) + 1) + (y ^ 5);
          break;
        case 1:
          std::swap(x, s[below(3)]);
          break;
        case 2:
          x = where(x > y, x - y, (y.astype(i64) + i).astype(i32));
          break;
        case 3:
          x = x - at(table_);
          break;
        case 4:
          x = x * 3 + at(s[3]);
          break;
        case 5:
          s[3] = with_time(near(), [&](auto entries) { return s[3].set(entries, x + y); });
          break;
        case 6:
          x = x + draws.integers(0, 1000, grid_, i32, device_);
          break;
        case 7:
          x = x - max(y, below(2), keepdims);
          break;
        case 8: {
          const int by = below(5) - 2;
          x = x + roll(y, by, below(2));
          break;
        }
        case 9:
          x.set({slice(), slice(1, none)},
                y[{slice(), slice(none, -1)}] - x[{slice(), slice(1, none)}]);
          break;
        case 10:
          x = x ^ pad(y, {{1, 0}, {0, 0}}, 7)[slice(none, -1)];
          break;
        case 11:
          x = x + cumulative_sum(y, below(2)).astype(i32);
          break;
        case 13:
          x = x + take_along_axis(x, y % grid_[1], 1);
          break;
        case 14:
          x = x + (argmin(y, 1, keepdims) + sum(x ^ y, 1, keepdims)).astype(i32);
          break;
        case 15:
          x = x + max(expand_dims(y % 1009 % 101, 1) - expand_dims(x, 2) * expand_dims(y, 1), {2});
          break;
        default:
          x = cond(min(y) % 2 == 0, [&] { return Tensors{x + y}; }, [&] { return Tensors{y}; })[0];
      }
    }
    return s;
  }

  Tensors first;

 private:
  template <class Use>
  [[nodiscard]] Tensor with_time(const Index& time, Use use) const {
    using Entries = std::initializer_list<Index>;
    return time_axis_ == 0   ? use(Entries{time})
           : time_axis_ == 1 ? use(Entries{slice(), time})
                             : use(Entries{slice(), slice(), time});
  }

  uint32_t seed_;
  Device device_;
  Shape grid_;
  int time_axis_;
  Tensor table_;
};

enum class LoopForm : uint8_t { kEachStep, kPlain, kCounted, kCountInMemory, kWhile };

Tensors run_loop(const RandomBody& body, LoopForm form, int count) {
  Generator draws(1);
  Tensors state = body.first;
  const Tensor limit = full({}, count, i64, state[0].device()).eval();
  const auto step = [&](const Tensor& i, const Tensors& s) { return body.step(i, s, draws); };
  if (form == LoopForm::kCounted) return fori_loop(0, count, step, state);
  if (form == LoopForm::kCountInMemory) return fori_loop(0, limit, step, state);
  if (form == LoopForm::kWhile) {
    state.push_back(zeros_like(limit));
    const auto counting = [&](const Tensors& s) {
      Tensors next = step(s[4], s);
      next[4] = s[4] + 1;
      return next;
    };
    state = while_loop([&](const Tensors& s) { return s[4] < limit; }, counting, state);
    state.pop_back();
    return state;
  }
  for (int64_t i = 0; i < count; ++i) {
    state = body.step(i, state, draws);
    if (form == LoopForm::kEachStep) eval(state);
  }
  return state;
}

BRAZE_DEVICE_SUITE(RandomBodies);

TEST_P(RandomBodies, AgreeWithTheirStepsOneByOne) {
  std::set<std::string> reached;
  const Seeds seeds = requested_seeds().value_or(Seeds{34, 45});
  for (unsigned seed = seeds.first; seed <= seeds.last; ++seed) {
    const RandomBody body(seed, device());
    const LoopForm other = seed / 4 % 2 == 0 ? LoopForm::kWhile : LoopForm::kCountInMemory;
    for (const auto& [form, count] : {std::pair{LoopForm::kCounted, kMostSteps},
                                      {LoopForm::kPlain, kMostSteps},
                                      {LoopForm::kCounted, 1},
                                      {other, 0},
                                      {other, 1},
                                      {other, 6}}) {
      SCOPED_TRACE(
          absl::StrCat("seed ", seed, ", form ", static_cast<int>(form), ", ", count, " steps"));
      const Tensors expected = run_loop(body, LoopForm::kEachStep, count);
      Tensors last = run_loop(body, form, count);
      const std::vector<std::string> forms = loop_forms(last);
      for (const std::string& name : forms)
        reached.insert(name.ends_with("block rows")
                           ? "block"
                           : name.substr(0, name.ends_with("rows") && name[0] != 's' ? 0 : 5));
      if (count > 1 && (form != LoopForm::kPlain || !forms.empty())) {
        // What no step changes is already stored, and the reference refuses to compare that.
        for (Tensor& part : last) part = part ^ 0;
        EXPECT_THAT(last, MatchesReferenceInPlace());
      }
      ASSERT_THAT(last, HasBitsOf(expected));
    }
  }
  EXPECT_THAT(reached, ::testing::IsSupersetOf({"", "block", "stage", "steps", "tiles"}));
}

}  // namespace
}  // namespace braze::test
