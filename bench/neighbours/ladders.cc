// One extent rises step by step, while the others keep the amount of work.
#include "bench/neighbours/families.h"
#include "braze/control.h"

namespace braze::bench {
namespace {

using Extents = std::vector<int64_t>;
using Unary = Tensor (*)(const Tensor&);

// Both sides of the powers of two, and some primes and round numbers between them.
Extents extents_up_to(int64_t most) {
  Extents all = {2,   3,   4,   5,   8,   9,    13,   16,   17,   32,   33,   61,   64,   65,   101,
                 128, 129, 256, 257, 509, 1000, 1024, 1025, 2049, 4096, 4099, 8192, 8193, 16385};
  std::erase_if(all, [=](int64_t extent) { return extent > most; });
  return all;
}

Family ladder(std::string name, int64_t most, const std::function<Neighbour(int64_t)>& make) {
  Family family{std::move(name)};
  for (const int64_t extent : extents_up_to(most))
    family.members.emplace_back(make(extent)).label = std::to_string(extent);
  return family;
}

std::function<Tensors(Generator&)> normals(std::vector<Shape> shapes) {
  return [shapes = std::move(shapes)](Generator& random) {
    Tensors inputs;
    for (const Shape& shape : shapes) inputs.push_back(random.normal(shape));
    return inputs;
  };
}

Family over_widths(std::string name, int64_t elements, int independent_axis, Unary f) {
  return ladder(std::move(name), INT64_MAX, [=](int64_t width) {
    return Neighbour{.inputs = normals({{elements / width, width}}),
                     .compute = [=](const Tensors& in) { return f(in[0]); },
                     .independent_axis = independent_axis};
  });
}

std::vector<Family> matrix_ladders(int64_t n) {
  using T = const Tensor&;
  return {
      over_widths("sum_rows", n, 0, [](T x) { return sum(x * x, 1); }),
      over_widths("sum_columns", n, 1, [](T x) { return sum(x * x, 0, keepdims); }),
      over_widths("argmax_rows", n, 0, [](T x) { return argmax(x, 1); }),
      over_widths("softmax_rows", n, 0, [](T x) { return nn::softmax(x, 1); }),
      over_widths("standardize", n, 1, [](T x) { return (x - mean(x, 0)) / stddev(x, 0); }),
      over_widths("scan_rows", n, 0, [](T x) { return cumulative_sum(abs(x), 1); }),
      over_widths("scan_columns", n, 1, [](T x) { return cumulative_sum(abs(x), 0); }),
      over_widths("sort_rows", n / 4, 0, [](T x) { return sort(x); }),
      over_widths("argsort_rows", n / 4, 0, [](T x) { return argsort(x); }),
      over_widths("sort_f64_rows", n / 4, 0, [](T x) { return sort(x.astype(DType::f64)); }),
      over_widths("transpose", n, -1, [](T x) { return x.T() * 2; }),
      over_widths("differences", n, 0, [](T x) { return x - roll(x, 1, 1); }),
  };
}

std::vector<Family> indexed_ladders(int64_t n) {
  const auto gather_rows = [=](int64_t width) {
    const int64_t rows = n / width;
    const auto inputs = [=](Generator& random) {
      return Tensors{random.integers(0, rows / 64 + 1, {rows}),
                     random.normal({rows / 64 + 1, width})};
    };
    return Neighbour{.inputs = inputs,
                     .compute = [](const Tensors& in) { return in[1][in[0]] * 2; }};
  };
  const auto scatter_into = [=](int64_t bins, int64_t width) {
    const int64_t rows = n / width;
    const auto inputs = [=](Generator& random) {
      return Tensors{random.integers(0, bins, {rows, 1}), random.uniform({rows, width})};
    };
    const auto compute = [=](const Tensors& in) {
      return scatter(in[1], {in[0], none}, {bins, width});
    };
    return Neighbour{"", inputs, compute, static_cast<double>(rows * width), -1};
  };
  return {
      ladder("gather_rows", 1025, gather_rows),
      ladder("scatter_rows", 1025,
             [=](int64_t width) { return scatter_into(n / width / 16, width); }),
      ladder("scatter_bins", INT64_MAX, [=](int64_t bins) { return scatter_into(8 * bins, 1); }),
  };
}

std::vector<Family> pair_ladders(int64_t n) {
  const auto distances = [](const Tensors& in) {
    return sum(square(in[0][{slice(), newaxis}] - in[1]), -1);
  };
  // A pair's own work is counted as eight features.
  const auto pairs = [=](int64_t others, int64_t features, Unary finish) {
    const int64_t points = 32 * n / others / (features + 8);
    return Neighbour{.inputs = normals({{points, features}, {others, features}}),
                     .compute = [=](const Tensors& in) { return finish(distances(in)); },
                     .work = static_cast<double>(points * others * (features + 8))};
  };
  const Unary nearest = [](const Tensor& squares) { return min(squares, {1}); };
  const Unary density = [](const Tensor& squares) { return sum(exp(squares / -256), 1); };
  return {ladder("nearest_features", 257, [=](int64_t d) { return pairs(64, d, nearest); }),
          ladder("nearest_centres", 1025, [=](int64_t k) { return pairs(8 * k, 16, nearest); }),
          ladder("density_features", 257, [=](int64_t d) { return pairs(2000, d, density); })};
}

std::vector<Family> batch_ladders(int64_t n) {
  const auto of_systems = [=](std::string name, Tensor (*f)(const Tensor&)) {
    return ladder(std::move(name), 129, [=](int64_t order) {
      const auto inputs = [=](Generator& random) {
        const Tensor a = random.uniform({n / 8 / order / order + 1, order, order});
        return Tensors{a + a.T() + 2 * order * eye(order)};
      };
      return Neighbour{.inputs = inputs, .compute = [=](const Tensors& in) { return f(in[0]); }};
    });
  };
  const auto gram = [=](int64_t order) {
    const auto compute = [](const Tensors& in) { return matmul(in[0], in[0].T()); };
    return Neighbour{"", normals({{n / order / 127 + 1, order, 127}}), compute};
  };
  const auto tall_gram = [=](int64_t order) {
    const auto compute = [](const Tensors& in) { return matmul(in[0].T(), in[0]); };
    return Neighbour{"", normals({{n / order, order}}), compute, 0, -1};
  };
  const auto projection = [=](int64_t depth, int64_t columns) {
    const auto compute = [](const Tensors& in) { return matmul(in[0], in[1]); };
    return Neighbour{"", normals({{n / std::max(depth, columns), depth}, {depth, columns}}),
                     compute};
  };
  using T = const Tensor&;
  return {of_systems("small_products", [](T a) { return matmul(a, a); }),
          of_systems("small_solves", [](T a) { return linalg::solve(a, sum(a, -1, keepdims)); }),
          of_systems("small_inverses", [](T a) { return linalg::inv(a); }),
          of_systems("small_choleskys", [](T a) { return linalg::cholesky(a); }),
          ladder("small_grams", 65, gram),
          ladder("tall_grams", 129, tall_gram),
          ladder("projections", 129, [=](int64_t side) { return projection(side, side); }),
          ladder("narrowings", 65, [=](int64_t side) { return projection(71, side); }),
          ladder("widenings", 65, [=](int64_t side) { return projection(side, 71); })};
}

// A filter whose state is a vector of that length, in each of many rows.
Family recurrences(int64_t n) {
  return ladder("recurrences", 129, [=](int64_t width) {
    constexpr int64_t kSteps = 64;
    const auto compute = [](const Tensors& in) {
      const auto step = [&](const Tensor& i, const Tensors& state) {
        const Tensor next = state[0] * 0.5 + abs(take(in[0], i, 1));
        return Tensors{next / sum(next, 1, keepdims)};
      };
      return fori_loop(0, kSteps, step, {abs(in[0][{slice(), 0}])})[0];
    };
    return Neighbour{"", normals({{n / width / kSteps + 1, kSteps, width}}), compute};
  });
}

// A place's own work is counted as 32 taps.
Family moving_means(int64_t n) {
  return ladder("moving_means", 257, [=](int64_t taps) {
    constexpr int64_t kPlaces = 7201;
    const auto compute = [=](const Tensors& in) {
      return mean(sliding_window(in[0], {taps}, {1}), -1);
    };
    return Neighbour{"", normals({{n / kPlaces, kPlaces + taps - 1}}), compute,
                     static_cast<double>(taps + 32)};
  });
}

}  // namespace

std::vector<Family> ladders(int64_t elements) {
  std::vector<Family> all = {recurrences(elements), moving_means(elements)};
  for (const auto make : {matrix_ladders, indexed_ladders, pair_ladders, batch_ladders})
    std::ranges::move(make(elements), std::back_inserter(all));
  return all;
}

}  // namespace braze::bench
