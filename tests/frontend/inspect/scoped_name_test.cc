// Where the names of ScopedName appear.
#include <nlohmann/json.hpp>
#include <thread>

#include "frontend/trace/to_graph.h"
#include "runtime/debug/dump.h"
#include "tests/support/errors.h"
#include "tests/support/shell.h"

namespace braze::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

BRAZE_DEVICE_SUITE(ScopedNames);

// "op@scope" for each operation that reads an operand.
std::vector<std::string> named_operations(const Report& report) {
  std::vector<std::string> found;
  const nlohmann::json json = nlohmann::json::parse(report.json());
  for (const nlohmann::json& step : json["steps"]) {
    for (const nlohmann::json& operation : step["operations"]) {
      if (operation["operands"].empty()) continue;
      found.push_back(operation["op"].get<std::string>() + "@" +
                      operation["scope"].get<std::string>());
    }
  }
  return found;
}

Tensors named_layer(const Tensors& in) {
  const ScopedName layer("layer.3");
  Tensor x = sin(in[0]);
  {
    const ScopedName nothing("");
    const ScopedName part("attention");
    x = nn::relu(x);
  }
  return {cos(x)};
}

TEST_P(ScopedNames, NestAndShowInEveryFormOfTheReport) {
  const Report report = explain({exp(named_layer({input({8})})[0])});
  EXPECT_EQ(report.kernel_count(), 1);
  EXPECT_THAT(named_operations(report),
              ElementsAre("sin@layer.3", "maximum@layer.3/attention", "cos@layer.3", "exp@"));
  EXPECT_EQ(nlohmann::json::parse(report.json())["steps"][0]["scopes"].dump(),
            R"(["layer.3","layer.3/attention"])");
  EXPECT_THAT(report.text(),
              AllOf(HasSubstr(" in layer.3, layer.3/attention\n"),
                    ::testing::ContainsRegex("maximum.*cc:[0-9]+ in layer.3/attention\n")));
  EXPECT_THAT(report.dot(), HasSubstr(" in layer.3/attention\""));
}

TEST_P(ScopedNames, AnErrorHasTheNameOfItsOwnOperation) {
  const Tensor x = input({3});
  const auto pick = [&](const char* name) {
    const ScopedName scope(name);
    return take(x, tensor({5}));
  };
  // These two share a plan.
  EXPECT_REFUSED(pick("first").item<float>(), ": in first: take: an index is out of range");
  EXPECT_REFUSED(pick("second").item<float>(), ": in second: take: an index is out of range");

  const ScopedName layer("layer");
  EXPECT_REFUSED(x + input({2}), ": in layer: add: shapes do not broadcast");
  std::thread([&] {
    EXPECT_THAT(error_of([&] { (void)x[3]; }), Not(HasSubstr("in layer")));
  }).join();
  const ScopedOption check(CheckNans::yes);
  EXPECT_REFUSED(log(tensor({-1.F})).eval(), " in layer makes a NaN");
}

TEST_P(ScopedNames, SurviveCompilingAndSaving) {
  const Program program = Program::deserialize(compile(named_layer, {input({8})}).serialize());
  EXPECT_THAT(named_operations(explain(program)),
              ElementsAre("sin@layer.3", "maximum@layer.3/attention", "cos@layer.3"));
  const Tensor x = input({8});
  const Profile times = profile([&] { program(x); });
  ASSERT_EQ(times.steps().size(), 1);
  EXPECT_THAT(times.steps()[0].scopes, ElementsAre("layer.3", "layer.3/attention"));
}

TEST_P(ScopedNames, AnInnerProgramGoesInsideItsCallersNameOnce) {
  const Tensor x = input({8});
  const Program earlier = compile(named_layer, {x});
  const auto outer = [&](const Tensors& in) {
    const ScopedName name("layer");
    const Program here = compile([](const Tensors& y) { return Tensors{tanh(y[0])}; }, {x});
    return Tensors{exp(here(earlier(in))[0])};
  };
  EXPECT_THAT(named_operations(explain(compile(outer, {x}))),
              ElementsAre("sin@layer/layer.3", "maximum@layer/layer.3/attention",
                          "cos@layer/layer.3", "tanh@layer", "exp@layer"));
}

TEST_P(ScopedNames, StayText) {
  using std::string_literals::operator""s;
  const Tensor x = input({8});
  const std::string plain = explain({sin(x)}, "sm_90").source();
  const ScopedName name("*/\":1 &\n\xff\0#"s);
  const Tensor y = sin(x);
  const Report report = explain({y}, "sm_90");
  EXPECT_EQ(report.source(), plain);
  EXPECT_THAT(report.text(), HasSubstr(R"( in */":1 &\x0a\xff\x00#)"));
  EXPECT_THAT(report.dot(), HasSubstr(R"( in */\":1 &amp;\\x0a\\xff\\x00#")"));
  EXPECT_THAT(named_operations(report), ElementsAre("sin@*/\":1 &\n\uFFFD\\x00#"));
  EXPECT_REFUSED(x[8], R"(: in */":1 &\x0a\xff\x00#: index)");

  const ir::Graph graph = frontend::to_graph({y}).graph;
  const auto dump =
      runtime::parse_dump(runtime::dump_text(graph, *ir::parse_target("sm_90")), "y.ir");
  ASSERT_TRUE(dump.ok());
  EXPECT_EQ(dump->graph.lines.back().scope, graph.lines.back().scope);
  EXPECT_EQ(dump->graph.lines.back().line, graph.lines.back().line);
}

}  // namespace
}  // namespace braze::test
