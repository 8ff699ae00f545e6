#include "ir/index.h"

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <vector>

#include "ir/views.h"

namespace braze::ir {
namespace {

using Point = std::array<int64_t, 3>;

int64_t evaluate(const IndexPool& pool, Index index, const Point& point) {
  int64_t total = pool[index].constant();
  for (const Term& term : pool[index].terms) {
    const Atom& atom = pool.atom(term.atom);
    int64_t value = 0;
    if (atom.kind == Atom::Kind::kDigit) {
      const int64_t inner = evaluate(pool, atom.inner, point);
      EXPECT_GE(inner, 0);
      value = atom.modulus == 0 ? inner / atom.divisor : inner / atom.divisor % atom.modulus;
    } else {
      value = point.at(atom.key);
    }
    EXPECT_TRUE(value <= atom.high && value % atom.multiple == 0) << value;
    total += term.coefficient * value;
  }
  return total;
}

// Expressions over three variables, each with its value at every point, worked out directly.
class RandomIndices {
 public:
  explicit RandomIndices(int seed) : random_(seed) {
    const Point extents = {2 + below(30), 1 + below(6), 1 + below(17)};
    const int64_t multiple = 1 << below(3);
    for (int64_t i = 0; i < extents[0]; ++i) {
      for (int64_t j = 0; j < extents[1]; ++j) {
        for (int64_t k = 0; k < extents[2]; k += multiple) points_.push_back({i, j, k});
      }
    }
    for (int key = 0; key < 3; ++key) {
      record(pool_.variable(key, extents[key], key == 2 ? multiple : 1),
             [&](size_t i) { return points_[i][key]; });
    }
  }

  void grow() {
    const Known a = known_[known_.size() - 1 - below(3)];
    const Known b = known_[below(std::ssize(known_))];
    const int64_t n = std::array{1, 2, 2, 3, 4, 4, 6, 8, 12}[below(9)];
    const int64_t signed_n = below(3) == 0 ? -n : n;
    const auto quotient = [&](size_t i) { return (a.values[i] - floor_mod(a.values[i], n)) / n; };
    switch (below(6)) {
      case 0:
        return record(pool_.divide(a.index, n), quotient);
      case 1:
        return record(pool_.modulo(a.index, n),
                      [&](size_t i) { return floor_mod(a.values[i], n); });
      case 2:
        return record(
            pool_.add(a.index, below(2) == 0 ? pool_.literal(signed_n) : pool_.offset(signed_n)),
            [&](size_t i) { return a.values[i] + signed_n; });
      case 3:
        return record(pool_.add(pool_.modulo(a.index, n), pool_.divide(a.index, n), n),
                      [&](size_t i) { return a.values[i]; });
      default:
        return record(pool_.add(b.index, a.index, signed_n),
                      [&](size_t i) { return b.values[i] + a.values[i] * signed_n; });
    }
  }

 private:
  struct Known {
    Index index;
    std::vector<int64_t> values;
  };

  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }

  void record(Index index, absl::FunctionRef<int64_t(size_t)> value_at) {
    Known& known = known_.emplace_back(Known{index});
    for (size_t i = 0; i < points_.size(); ++i) known.values.push_back(value_at(i));
    for (size_t i = 0; i < points_.size(); i += 1 + below(20)) {
      ASSERT_EQ(evaluate(pool_, index, points_[i]), known.values[i]);
    }
  }

  std::mt19937 random_;
  IndexPool pool_;
  std::vector<Point> points_;
  std::vector<Known> known_;
};

TEST(Index, SimplifyingKeepsEveryValue) {
  for (int seed = 0; seed < 500; ++seed) {
    RandomIndices indices(seed);
    for (int step = 0; step < 12; ++step) indices.grow();
    ASSERT_FALSE(HasFailure()) << "seed " << seed;
  }
}

TEST(Index, AReshapeThereAndBackIsFree) {
  for (const auto& [from, to] : {std::pair<Dims, Dims>{{360}, {5, 8, 9}},
                                 {{6, 60}, {360}},
                                 {{6, 60}, {2, 3, 1, 4, 15}},
                                 {{6, 60}, {8, 45}}}) {
    IndexPool pool;
    const Coordinates at = any_element(pool, from);
    EXPECT_EQ(flatten(pool, reshape(pool, at, from, to), to), flatten(pool, at, from));
  }
}

}  // namespace
}  // namespace braze::ir
