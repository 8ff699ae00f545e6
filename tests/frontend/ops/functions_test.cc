// The Array API standard's special cases, and what the composite functions refuse. Their ordinary
// values are compared with NumPy's by tests/numpy/compare.py.
#include <cmath>
#include <locale>
#include <numbers>
#include <sstream>

#include "tests/support/errors.h"

namespace braze::test {
namespace {

using namespace dtypes;
using testing::HasSubstr;

constexpr double kPi = std::numbers::pi;
constexpr double kZero = 0.0;

// An expected value that is not a whole number or special may be a few ulps off.
void expect_special(const Tensor& result, const std::vector<double>& expected) {
  const std::vector<double> actual = result.to_vector<double>();
  const double eps = result.dtype() == boolean ? 0 : finfo(result.dtype()).eps;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double wanted = expected[i];
    const bool is_right =
        std::isnan(wanted) ? std::isnan(actual[i])
        : wanted == std::round(wanted)
            ? actual[i] == wanted && std::signbit(actual[i]) == std::signbit(wanted)
            : std::abs(actual[i] - wanted) <= 2 * eps * std::abs(wanted);
    EXPECT_TRUE(is_right) << "case " << i << " is " << actual[i] << ", not " << wanted;
  }
}

class Functions : public DeviceTest {
 protected:
  // Stored, and all of one length, so that the dtypes' casts are compiled once.
  static Tensor column(std::vector<double> values, DType dtype) {
    values.resize(32, 1);
    return asarray(values, device()).astype(dtype).eval();
  }
};
BRAZE_ON_EVERY_DEVICE(Functions);

TEST_P(Functions, OfOneArgumentHaveTheStandardsSpecialCases) {
  struct Row {
    const char* name;
    Tensor (*function)(Input);
    std::vector<double> expected;
  };
  const std::vector<double> arguments = {kNan, kZero, -kZero, kInf, -kInf, 1, -1, -2.5};
  const auto at = [](double (*f)(double), std::vector<double> first) {
    for (size_t i = first.size(); i < 8; ++i) first.push_back(f(i == 5 ? 1 : i == 6 ? -1 : -2.5));
    return first;
  };
  const std::vector<double> odd = {kNan, kZero, -kZero, kInf, -kInf};
  const std::vector<double> logarithm = {kNan, -kInf, -kInf, kInf, kNan, kZero, kNan, kNan};
  const std::vector<Row> rows = {
      {"abs", abs, {kNan, kZero, kZero, kInf, kInf, 1, 1, 2.5}},
      {"acos", acos, {kNan, kPi / 2, kPi / 2, kNan, kNan, kZero, kPi, kNan}},
      {"acosh", acosh, {kNan, kNan, kNan, kInf, kNan, kZero, kNan, kNan}},
      {"asin", asin, {kNan, kZero, -kZero, kNan, kNan, kPi / 2, -kPi / 2, kNan}},
      {"asinh", asinh, at(std::asinh, odd)},
      {"atan", atan, {kNan, kZero, -kZero, kPi / 2, -kPi / 2, kPi / 4, -kPi / 4}},
      {"atanh", atanh, {kNan, kZero, -kZero, kNan, kNan, kInf, -kInf, kNan}},
      {"ceil", ceil, {kNan, kZero, -kZero, kInf, -kInf, 1, -1, -2}},
      {"cos", cos, {kNan, 1, 1, kNan, kNan}},
      {"cosh", cosh, {kNan, 1, 1, kInf, kInf}},
      {"erf", erf, {kNan, kZero, -kZero, 1, -1}},
      {"exp", exp, {kNan, 1, 1, kInf, kZero}},
      {"expm1", expm1, {kNan, kZero, -kZero, kInf, -1}},
      {"floor", floor, {kNan, kZero, -kZero, kInf, -kInf, 1, -1, -3}},
      {"isfinite", isfinite, {0, 1, 1, 0, 0, 1}},
      {"isinf", isinf, {0, 0, 0, 1, 1, 0}},
      {"isnan", isnan, {1, 0, 0, 0, 0, 0}},
      {"log", log, logarithm},
      {"log1p", log1p, {kNan, kZero, -kZero, kInf, kNan, std::numbers::ln2, -kInf, kNan}},
      {"log2", log2, logarithm},
      {"log10", log10, logarithm},
      {"negative", negative, {kNan, -kZero, kZero, -kInf, kInf, -1}},
      {"reciprocal", reciprocal, {kNan, kInf, -kInf, kZero, -kZero, 1, -1}},
      {"round", round, {kNan, kZero, -kZero, kInf, -kInf, 1, -1, -2}},
      {"rsqrt", rsqrt, {kNan, kInf, -kInf, kZero, kNan, 1, kNan}},
      {"sign", sign, {kNan, kZero, kZero, 1, -1, 1, -1, -1}},
      {"sin", sin, {kNan, kZero, -kZero, kNan, kNan}},
      {"sinh", sinh, at(std::sinh, odd)},
      {"sqrt", sqrt, {kNan, kZero, -kZero, kInf, kNan, 1, kNan}},
      {"square", square, {kNan, kZero, kZero, kInf, kInf, 1, 1, 6.25}},
      {"tan", tan, {kNan, kZero, -kZero, kNan, kNan}},
      {"tanh", tanh, {kNan, kZero, -kZero, 1, -1}},
      {"trunc", trunc, {kNan, kZero, -kZero, kInf, -kInf, 1, -1, -2}},
  };
  for (const DType dtype : dtypes_where(ir::has_infinity)) {
    const Tensor x = column(arguments, dtype);
    Tensors results;
    for (const Row& row : rows) results.push_back(row.function(x));
    eval(results);
    for (size_t i = 0; i < rows.size(); ++i) {
      SCOPED_TRACE(testing::Message() << rows[i].name << " of " << dtype);
      expect_special(results[i], rows[i].expected);
    }
    expect_special(signbit(x)[slice(1, none)], {0, 1, 0, 1, 0, 1});
  }
}

TEST_P(Functions, OfTwoArgumentsHaveTheStandardsSpecialCases) {
  struct Row {
    const char* name;
    Tensor (*function)(Operand, Operand);
    std::vector<std::array<double, 3>> cases;  // the arguments, and the result
  };
  constexpr double kMinus = -kZero;
  const std::vector<Row> rows = {
      {"add", add, {{kInf, -kInf, kNan}, {kMinus, kMinus, kMinus}, {kMinus, 0, 0}, {2, -2, 0}}},
      {"multiply", multiply, {{kInf, 0, kNan}, {-2, 0, kMinus}, {-kInf, -2, kInf}}},
      {"divide",
       divide,
       {{0, 0, kNan}, {kInf, kInf, kNan}, {1, kMinus, -kInf}, {0, -2, kMinus}, {-1, kInf, kMinus}}},
      {"floor_divide",
       floor_divide,
       {{0, 0, kNan},
        {kInf, kInf, kNan},
        {1, kMinus, -kInf},
        {kMinus, 2, kMinus},
        {1, kInf, 0},
        {-1, kInf, -1},
        {-7, 2, -4}}},
      {"remainder",
       remainder,
       {{1, 0, kNan},
        {kInf, 2, kNan},
        {kMinus, 2, 0},
        {0, -2, kMinus},
        {3, kInf, 3},
        {3, -kInf, -kInf},
        {-3, kInf, kInf},
        {-3, -kInf, -3},
        {-7, 2, 1},
        {4, -2, kMinus}}},
      {"pow",
       pow,
       {{kNan, 0, 1},
        {1, kNan, 1},
        {2, kNan, kNan},
        {-2, kInf, kInf},
        {2, -kInf, 0},
        {-1, kInf, 1},
        {0.5, kInf, 0},
        {0.5, -kInf, kInf},
        {kInf, -1, 0},
        {-kInf, 3, -kInf},
        {-kInf, 0.5, kInf},
        {-kInf, -3, kMinus},
        {0, -1, kInf},
        {kMinus, 3, kMinus},
        {kMinus, 0.5, 0},
        {kMinus, -3, -kInf},
        {kMinus, -2, kInf},
        {-2, 0.5, kNan}}},
      {"atan2",
       atan2,
       {{kNan, 1, kNan},
        {1, 0, kPi / 2},
        {0, 1, 0},
        {0, 0, 0},
        {0, kMinus, kPi},
        {0, -1, kPi},
        {kMinus, 0, kMinus},
        {kMinus, kMinus, -kPi},
        {-1, kMinus, -kPi / 2},
        {1, kInf, 0},
        {1, -kInf, kPi},
        {-1, kInf, kMinus},
        {kInf, 1, kPi / 2},
        {kInf, kInf, kPi / 4},
        {-kInf, -kInf, -3 * kPi / 4}}},
      {"hypot", hypot, {{kInf, kNan, kInf}, {kNan, -kInf, kInf}, {kNan, 1, kNan}, {kMinus, -3, 3}}},
      {"copysign", copysign, {{2, kMinus, -2}, {-2, 0, 2}, {0, -kInf, kMinus}, {kNan, 1, kNan}}},
      {"logaddexp",
       logaddexp,
       {{kNan, kInf, kNan},
        {kInf, kInf, kInf},
        {kInf, -kInf, kInf},
        {-kInf, -kInf, -kInf},
        {-kInf, 3, 3},
        {1024, 0, 1024},
        {0, 0, std::numbers::ln2}}},
      {"maximum", maximum, {{kNan, 1, kNan}, {kInf, kNan, kNan}, {kMinus, 0, 0}}},
      {"minimum", minimum, {{kNan, 1, kNan}, {-kInf, kNan, kNan}, {0, kMinus, kMinus}}},
      {"nextafter",
       nextafter,
       {{kNan, 1, kNan}, {1, kNan, kNan}, {kMinus, 0, 0}, {0, kMinus, kMinus}}},
      {"equal", equal, {{kNan, kNan, 0}, {0, kMinus, 1}, {kInf, kInf, 1}}},
      {"not_equal", not_equal, {{kNan, kNan, 1}, {0, kMinus, 0}}},
      {"greater_equal", greater_equal, {{kNan, 1, 0}, {kMinus, 0, 1}}},
      {"logical_xor", logical_xor, {{kNan, kMinus, 1}, {2, 3, 0}}},
  };
  for (const DType dtype : dtypes_where(ir::has_infinity)) {
    for (const Row& row : rows) {
      SCOPED_TRACE(testing::Message() << row.name << " of " << dtype);
      std::array<std::vector<double>, 3> columns;
      for (const auto& values : row.cases) {
        for (size_t i = 0; i < values.size(); ++i) columns[i].push_back(values[i]);
      }
      expect_special(row.function(column(columns[0], dtype), column(columns[1], dtype)),
                     columns[2]);
    }
  }
}

TEST_P(Functions, NextafterCrossesZeroAndReachesInfinity) {
  using Limits = std::numeric_limits<float>;
  EXPECT_THAT(nextafter(tensor<float>({0, Limits::denorm_min(), Limits::max(), -kInf, 1}),
                        tensor<float>({-1, -1, kInf, 0, 0})),
              HasValues<float>({-Limits::denorm_min(), 0, kInf, -Limits::max(), 1 - 0x1p-24f}));
}

TEST_P(Functions, StatisticsOfNothingAndOfNan) {
  const Tensor nothing = zeros({0}, f32, device());
  EXPECT_THAT(stack({sum(nothing), prod(nothing), mean(nothing), var(nothing),
                     var(tensor<float>({1}), {}, {}, 1), stddev(tensor<float>({1, kNan}))}),
              HasValues<float>({0, 1, kNan, kNan, kNan, kNan}));
  EXPECT_THAT(stack({all(nothing), any(nothing), all(tensor<float>({kNan, kInf}))}),
              HasValues<bool>({true, false, true}));
  EXPECT_THAT(cumulative_prod(nothing, 0, IncludeInitial::yes), HasValues<float>({1}));
  EXPECT_THAT(clip(tensor<float>({kNan, 5, 5}), tensor<float>({0, kNan, 0}), 1),
              HasValues<float>({kNan, kNan, 1}));
  EXPECT_THAT(
      isclose(tensor<float>({kInf, kInf, kNan, 1}), tensor<float>({kInf, -kInf, kNan, kInf})),
      HasValues<bool>({true, false, false, false}));
  EXPECT_REFUSED(argmax(nothing), "no elements to reduce in f32[0]");
}

TEST_P(Functions, ComposedIndexingMatchesOnTheSimulatedGpu) {
  const Tensor x = input({6, 40}, i32);
  const Tensor index = input({6, 40}, i64, -40, 40);
  Tensor changed = x;
  changed.set({slice(), index[0]}, x * 2).set(x > 50, 0);
  EXPECT_THAT((Tensors{changed, scatter_max(x, {none, index}, -x), tile(x, {2, 3}), tril(x, 2)}),
              MatchesReference());
  EXPECT_THAT(bincount(tensor({1, 3, 1}), 5), HasValues<int64_t>({0, 2, 0, 1, 0}));
  EXPECT_THAT(repeat(tensor({7, 8, 9}), tensor({2, 0, 1})), HasValues<int>({7, 7, 9}));
  EXPECT_THAT(tensor({7, 8, 9})[tensor({true, false, true})], HasValues<int>({7, 9}));
}

TEST_P(Functions, WhoseShapeDependsOnTheDataSaySoInsideCompile) {
  const std::vector<std::pair<std::string, Tensor (*)(const Tensor&)>> functions = {
      {"nonzero", [](const Tensor& x) { return nonzero(x)[0]; }},
      {"index", [](const Tensor& x) { return x[x > 0]; }},
      {"bincount", [](const Tensor& x) { return bincount(x); }},
      {"repeat", [](const Tensor& x) { return repeat(x, x); }},
      {"unique_values", [](const Tensor& x) { return unique_values(x); }},
      {"unique_all", [](const Tensor& x) { return unique_all(x).counts; }}};
  for (const auto& named : functions) {
    EXPECT_REFUSED(
        compile([&](const Tensors& in) { return Tensors{named.second(in[0])}; }, {tensor({1, 2})}),
        named.first + ": the shape of the result depends on the data");
  }
}

TEST_P(Functions, RefuseBadArgumentsByName) {
  const Tensor x = input({2, 3});
  EXPECT_REFUSED(squeeze(x, 0), "squeeze: axis 0 of f32[2,3] does not have extent 1");
  EXPECT_REFUSED(expand_dims(x, {0, 0}), "expand_dims: cannot give f32[2,3] the new axes [0,0]");
  EXPECT_REFUSED(moveaxis(x, {0, 1}, 0), "moveaxis: there are 1 places for 2 axes");
  EXPECT_REFUSED(tile(x, {-1}), "tile: a count cannot be -1");
  EXPECT_REFUSED(tile(x, {INT64_MAX}), "tile: ");
  EXPECT_REFUSED(repeat(x, tensor({1, -1}), 0), "repeat: a count is negative");
  EXPECT_REFUSED(bincount(tensor({-1})), "bincount: a value is negative");
  EXPECT_REFUSED(arange(0, 5, 0, i64, device()), "arange: the step cannot be 0");
  EXPECT_REFUSED(arange(300, u8, device()), "does not fit in u8");
  EXPECT_REFUSED(linspace(0, 1, -1, f32, device()), "linspace: ");
  EXPECT_REFUSED(x & x, "is not defined for f32[2,3]");
  EXPECT_REFUSED(x[x], "must be integers");
  EXPECT_REFUSED(x[tensor({true})], "the mask bool[1] does not match f32[2,3]");
  EXPECT_REFUSED(searchsorted(x, 1), "searches a vector");
  EXPECT_REFUSED(iinfo(f32), "iinfo: needs an integer dtype");
}

BRAZE_DEVICE_SUITE(Printing);

// Without the device.
std::string printed(const Tensor& x) {
  std::ostringstream out;
  out << x;
  return out.str().substr(0, out.str().rfind(" on "));
}

TEST_P(Printing, AlignsAsNumPyDoes) {
  EXPECT_EQ(printed(tensor<float>({1.5, -20, kNan, 0.125}, {2, 2})),
            "[[  1.5   -20.   ]\n [    nan   0.125]] f32[2,2]");
  EXPECT_EQ(printed(tensor<double>({1e-7, 250})), "[1.0e-07 2.5e+02] f64[2]");
  EXPECT_EQ(printed(tensor({true, false})), "[ True False] bool[2]");
  EXPECT_EQ(printed(tensor<int8_t>({-3}, {})), "-3 i8[]");
  EXPECT_EQ(printed(tensor<float>({0.1f}).astype(bf16)), "[0.1] bf16[1]");
  EXPECT_EQ(printed(zeros({0, 2}, u8, device())), "[] u8[0,2]");
  EXPECT_THAT((std::ostringstream() << tensor({1})).str(),
              HasSubstr(" on " + device_name() + (on_gpu() ? ":0" : "")));
}

TEST_P(Printing, ShortensWithoutStoringAView) {
  const Tensor huge = broadcast_to(arange(1000, i64, device()).eval(), {int64_t{1} << 36, 1000});
  const std::string row = "[  0   1   2 ... 997 998 999]";
  const std::string rows = row + "\n " + row + "\n " + row;
  EXPECT_EQ(printed(huge), "[" + rows + "\n ...\n " + rows + "] i64[68719476736,1000]");
}

TEST_P(Printing, IgnoresTheLocale) {
  struct Continental : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale(), new Continental));
  const std::string text = printed(full({2000}, 1234.5, f32, device()));
  std::locale::global(before);
  EXPECT_EQ(text, "[1234.5 1234.5 1234.5 ... 1234.5 1234.5 1234.5] f32[2000]");
}

}  // namespace
}  // namespace braze::test
