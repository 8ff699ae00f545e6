#include "tests/support/product_checks.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "frontend/device/transfer.h"
#include "frontend/trace/to_graph.h"
#include "frontend/trace/trace.h"
#include "ir/library/descriptor.h"
#include "ir/verify.h"
#include "runtime/compile/planning.h"
#include "tests/support/compile_kernels.h"
#include "tests/support/reference/reference.h"
#include "tests/support/simulator/simulator.h"
#include "tests/support/simulator/targets.h"
#include "tests/support/stages.h"

namespace braze::test {
namespace {

void allow(Expected& expected, double share) {
  const auto size = [&](const Element& element) {
    return std::abs(ir::to_double(element.bits, expected.type.dtype));
  };
  double largest = 0;
  for (const Element& element : expected.elements) {
    if (std::isfinite(size(element))) largest = std::max(largest, size(element));
  }
  for (Element& element : expected.elements) {
    element.error = std::isfinite(size(element)) ? share * largest : 0;
  }
}

const char* kind_of_kernel(const ir::Schedule& schedule) {
  if (!schedule.is_contraction()) return "kernel";
  return schedule.kind == ir::Schedule::Kind::kAttention ? "attention kernel" : "product kernel";
}

std::string check_within(const Tensors& tensors, double share,
                         const std::vector<ir::Target>& targets, bool compiles) {
  frontend::TracedGraph traced = frontend::to_graph(tensors);
  std::vector<Bytes> bytes;
  std::vector<Array> arrays;
  for (const Tensor& x : traced.parameters) {
    bytes.push_back(frontend::read_bytes(x));
    arrays.push_back(Array::from_bytes({frontend::to_ir(x.dtype()), frontend::dims(x.shape())},
                                       bytes.back().data()));
  }
  std::vector<Expected> expected = interpret(traced.graph, arrays);
  for (Expected& output : expected) allow(output, share);

  std::string complaints;
  const auto compare = [&](const std::string& where, size_t i, const Bytes& actual) {
    const std::string found =
        differences(Array::from_bytes(expected[i].type, actual.data()), expected[i]);
    if (!found.empty()) absl::StrAppend(&complaints, "\n", where, " output ", i, ": ", found);
  };
  for (const ir::Target& target : targets) {
    if (tensors[0].device() != Device::cpu()) break;
    const ir::Plan plan = runtime::make_plan(traced.graph, {target}).value();
    if (compiles && target.sm_count > two_sm_target().sm_count) complaints += compile_kernels(plan);
    const absl::StatusOr<Simulation> simulation = simulate(plan, bytes);
    if (!simulation.ok()) return absl::StrCat(target.name, ": ", simulation.status().ToString());
    for (size_t i = 0; i < tensors.size(); ++i) compare(target.name, i, simulation->outputs[i]);
  }
  try {
    eval(tensors);
    for (size_t i = 0; i < tensors.size(); ++i) {
      compare("device", i, frontend::read_bytes(tensors[i]));
    }
  } catch (const Error& error) {
    complaints += error.what();
  }
  return complaints;
}

}  // namespace

ir::Plan plan_for(const Tensors& tensors, std::string_view target) {
  ir::Plan plan =
      runtime::make_plan(frontend::to_graph(tensors).graph, {*ir::parse_target(target)}).value();
  EXPECT_EQ(ir::verify(plan.graph), absl::OkStatus());
  return plan;
}

std::string steps(const Tensors& tensors, std::string_view target) {
  const ir::Plan plan = plan_for(tensors, target);
  std::string text;
  for (const ir::Step& step : plan.steps) {
    if (!text.empty()) text += "; ";
    if (step.kind == ir::Step::Kind::kCopy || !step.parts.empty()) {
      text +=
          step.kind != ir::Step::Kind::kKernel ? "copy" : kind_of_kernel(step.parts[0].schedule);
      continue;
    }
    if (step.nodes.size() > 1) absl::StrAppend(&text, step.nodes.size(), " x ");
    const ir::Node& node = plan.graph[step.nodes.front()];
    absl::StrAppend(&text, std::string(ir::name(node.op)), " ",
                    ir::descriptor(node.op).describe(plan.graph, node));
  }
  return text;
}

ValueMatcher IsWithin(double share) {
  return {absl::StrCat("is within ", share, " of the reference"), [share](const Tensors& tensors) {
            return check_within(tensors, share, {ir::cuda_target(90)}, false);
          }};
}

ValueMatcher IsWithinOnTensorCores(double share) {
  return {absl::StrCat("is within ", share, " of the reference"), [share](const Tensors& tensors) {
            return check_within(tensors, share, tensor_core_targets(), tests_nvrtc());
          }};
}

ValueMatcher IsWithinOn(const ir::Target& target, double share) {
  return {absl::StrCat("is within ", share, " of the reference"),
          [=](const Tensors& tensors) { return check_within(tensors, share, {target}, false); }};
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.shape() != expected.shape()) return std::nan("");
  const std::vector<double> a = actual.to_vector<double>();
  const std::vector<double> b = expected.to_vector<double>();
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    difference += (a[i] - b[i]) * (a[i] - b[i]);
    size += b[i] * b[i];
  }
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

double few_roundings(DType dtype) {
  if (dtype == DType::bf16) return 4 * 0x1p-8;
  if (dtype == DType::f16) return 4 * 0x1p-11;
  // A sum in these types is itself rounded at each term.
  return 32 * (dtype == DType::f32 ? 0x1p-24 : 0x1p-53);
}

}  // namespace braze::test
