// A tour of the operations on small tensors, and then the time of each basic one on large ones.
#include <cmath>

#include "example.h"

namespace {

using namespace braze;
using namespace example;

void show(const std::string& name, const Tensor& x, const std::vector<double>& expected) {
  std::cout << name << ":\n" << x << "\n";
  require_values(x, expected, name);
}

void tour_small(Device device) {
  const Tensor on_host = asarray({1.f, 5.f, 3.f, 4.f, 2.f, 6.f}, {2, 3}, Device::cpu());
  const Tensor x = on_host.to(device);
  show("transfer", x, {1, 5, 3, 4, 2, 6});
  Tensor copy = x;
  copy.set({0, 1}, -1);
  show("a copy with one element set", copy, {1, -1, 3, 4, 2, 6});
  show("the original", x, {1, 5, 3, 4, 2, 6});
  show("fill", full({3}, 2.5, {}, device), {2.5, 2.5, 2.5});
  show("identity", eye(2, DType::f32, device), {1, 0, 0, 1});
  show("inverse", linalg::inv(asarray({2.f, 1.f, 0.f, 4.f}, {2, 2}, device)),
       {0.5, -0.125, 0, 0.25});

  show("sum of each column", sum(x, 0), {5, 7, 9});
  show("max of each row", max(x, {1}), {5, 6});
  show("argmin of each row", argmin(x, 1), {0, 1});
  show("conversion", (x / 2).astype(DType::i32), {0, 2, 1, 2, 1, 3});
  show("comparison", x > 3, {0, 1, 0, 1, 0, 1});
  show("logic", (x > 1 && x < 4) || !(x < 6), {0, 0, 1, 0, 1, 1});
  show("where", where(x > 3, x, 0), {0, 5, 0, 4, 0, 6});
  show("all", all(x > 1, 1), {0, 1});

  const Tensor columns = asarray({2, 0, 0, 1, 1, 1}, {2, 3}, device);
  show("gather", gather(x, {none, columns}), {3, 1, 1, 2, 2, 2});
  show("scatter", scatter(x, {none, columns}, {2, 3}), {8, 0, 1, 0, 12, 0});
  show("dot", vecdot(x[0], x[1]), {32});
  show("batched dot", vecdot(x, x), {35, 56});
  show("repeat", repeat(x[0], 2), {1, 1, 5, 5, 3, 3});
  show("newaxis", x[{slice(), 0, newaxis}] * x[{0, newaxis}], {1, 5, 3, 4, 20, 12});
  show("sort", sort(x), {1, 3, 5, 2, 4, 6});
}

void time_large(const Options& options) {
  const Device device = options.device;
  const Shape shape = {options.size(10'000, 100), options.size(1000, 40)};
  Generator random(1);
  const Tensor a = (random.uniform(shape, DType::f32, device) + 0.5).eval();
  const Tensor b = (random.uniform(shape, DType::f32, device) + 0.5).eval();
  const Tensor p = (a < 1).eval();
  const Tensor q = (b < 1).eval();
  const std::vector<double> host_a = a.to_vector<double>();
  const std::vector<double> host_b = b.to_vector<double>();
  const auto is_close = [](double actual, double expected) {
    return std::abs(actual - expected) <= 1e-4 * std::abs(expected);
  };
  const auto time = [&](const std::string& name, const std::function<Tensor()>& operation) {
    report(name, microseconds(device, options.size(50, 1), [&] { operation().eval(); }), "us");
  };
  const auto check_and_time = [&](const std::string& name, const std::function<Tensor()>& operation,
                                  double (*expected)(double, double)) {
    const std::vector<double> result = operation().to_vector<double>();
    for (size_t i = 0; i < result.size(); ++i) {
      if (!is_close(result[i], expected(host_a[i], host_b[i]))) require(false, name + " is right");
    }
    time(name, operation);
  };

  std::cout << "\nOn " << a.dtype() << shape << ":\n";
  using D = double;
  check_and_time("add", [&] { return a + b; }, [](D x, D y) { return x + y; });
  check_and_time("abs", [&] { return abs(a); }, [](D x, D) { return std::abs(x); });
  check_and_time("sin", [&] { return sin(a); }, [](D x, D) { return std::sin(x); });
  check_and_time("exp", [&] { return exp(a); }, [](D x, D) { return std::exp(x); });
  check_and_time("sqrt", [&] { return sqrt(a); }, [](D x, D) { return std::sqrt(x); });
  check_and_time("sign", [&] { return sign(a); }, [](D x, D) { return std::copysign(1, x); });
  check_and_time("divide", [&] { return a / b; }, [](D x, D y) { return x / y; });
  check_and_time("modulo", [&] { return a % b; }, [](D x, D y) { return std::fmod(x, y); });
  check_and_time("power", [&] { return pow(a, b); }, [](D x, D y) { return std::pow(x, y); });
  check_and_time("less", [&] { return a < b; }, [](D x, D y) { return D(x < y); });
  check_and_time("not", [&] { return !p; }, [](D x, D) { return D(x >= 1); });
  check_and_time("and", [&] { return p && q; }, [](D x, D y) { return D(x < 1 && y < 1); });
  check_and_time("or", [&] { return p || q; }, [](D x, D y) { return D(x < 1 || y < 1); });

  double corner = 0;
  for (int64_t row = 0; row < a.size(); row += shape[1]) corner += host_a[row] * host_b[row + 1];
  require(is_close(matmul(a.T(), b)[{0, 1}].item<double>(), corner), "the product is right");
  time("a.T() times b", [&] { return matmul(a.T(), b); });
}

void tour(const Options& options) {
  tour_small(options.device);
  time_large(options);
}

}  // namespace

int main(int argc, char** argv) { return run(argc, argv, tour); }
