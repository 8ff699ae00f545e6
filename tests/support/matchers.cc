#include "tests/support/matchers.h"

#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "codegen/legalize.h"
#include "frontend/device/transfer.h"
#include "frontend/trace/to_graph.h"
#include "frontend/trace/trace.h"
#include "ir/attributes.h"
#include "ir/graph_key.h"
#include "ir/loop_plan.h"
#include "ir/text/graph_text.h"
#include "ir/verify.h"
#include "runtime/compile/planning.h"
#include "tests/support/compile_kernels.h"
#include "tests/support/reference/reference.h"
#include "tests/support/simulator/simulator.h"
#include "tests/support/simulator/targets.h"
#include "tests/support/stages.h"

namespace braze::test {
namespace {

enum class Simulate : uint8_t { kNo, kYes, kInPlace };
enum class Evidence : uint8_t { kOnly, kAdditional };  // what the reference is to the test

ir::Type type_of(const Tensor& tensor) {
  return {frontend::to_ir(tensor.dtype()), frontend::dims(tensor.shape())};
}

Array read(const Tensor& tensor) {
  return Array::from_bytes(type_of(tensor), frontend::read_bytes(tensor).data());
}

// Prefixes a complaint with what it is about. No complaint stays none.
std::string about(const std::string& subject, const std::string& complaint) {
  return complaint.empty() ? "" : absl::StrCat("\n", subject, ": ", complaint);
}

std::string fault_mismatch(bool faulted, const Expected& expected) {
  if (faulted) return expected.may_fault ? "" : "a bad index is reported, but there is none";
  return expected.must_fault() ? "a bad index goes unreported" : "";
}

std::string check_simulation(const ir::Plan& plan, const std::vector<Bytes>& parameters,
                             const std::vector<Expected>& expected) {
  const absl::StatusOr<Simulation> simulation = simulate(plan, parameters);
  if (!simulation.ok()) return about("simulator", simulation.status().ToString());
  std::string complaints;
  for (size_t i = 0; i < expected.size(); ++i) {
    std::string complaint = fault_mismatch(simulation->faults[i], expected[i]);
    if (complaint.empty() && !simulation->faults[i]) {
      complaint = differences(Array::from_bytes(expected[i].type, simulation->outputs[i].data()),
                              expected[i]);
    }
    complaints += about(absl::StrCat("simulated output ", i), complaint);
  }
  return complaints;
}

// Whether simulating one of the plans says all that there is to say of the other.
bool run_alike(const ir::Plan& a, const ir::Plan& b) {
  const auto parts_alike = [](const ir::Launch::Part& x, const ir::Launch::Part& y) {
    return x.blocks == y.blocks && x.bindings == y.bindings;
  };
  const auto launches_alike = [&](const ir::Launch& x, const ir::Launch& y) {
    return std::ranges::equal(x.parts, y.parts, parts_alike) &&
           x.dynamic_shared_bytes == y.dynamic_shared_bytes &&
           codegen::legalize(*x.kernel, a.target) == codegen::legalize(*y.kernel, b.target);
  };
  const auto loops_alike = [](const auto& x, const auto& y) {
    return run_alike(x->body, y->body) && x->steps_per_run == y->steps_per_run;
  };
  return ir::key_of(a.graph) == ir::key_of(b.graph) &&
         std::ranges::equal(a.loops, b.loops, loops_alike) &&
         std::ranges::equal(a.steps, b.steps, [&](const ir::Step& x, const ir::Step& y) {
           return std::ranges::equal(x.launches, y.launches, launches_alike);
         });
}

std::string check_gpu_plans(ir::Graph graph, const std::vector<Bytes>& parameters,
                            const std::vector<Expected>& expected, Simulate mode) {
  for (ir::Node& node : graph.nodes) {
    if (node.op != ir::Op::kParameter || mode != Simulate::kInPlace) continue;
    ir::ParameterInfo info = ir::parameter_info(node);
    info.donated = true;
    node.attributes = info.attributes();
  }
  std::string complaints;
  std::optional<ir::Plan> first;
  for (const ir::Target& target : simulated_targets()) {
    absl::StatusOr<ir::Plan> plan = runtime::make_plan(graph, {target});
    if (!plan.ok()) return about("planning for " + target.name, plan.status().ToString());
    if (!first && tests_nvrtc()) complaints += about("NVRTC", compile_kernels(*plan));
    if (is_skipped("simulator")) break;
    if (!first || !run_alike(*first, *plan))
      complaints += about(target.name, check_simulation(*plan, parameters, expected));
    if (!first) first = *std::move(plan);
  }
  return complaints;
}

// Why agreeing with the reference would prove nothing, or nothing.
std::string vacuity(const ir::Graph& graph, const std::vector<Expected>& expected) {
  int64_t elements = 0;
  int64_t unbounded = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (graph[graph.outputs[i]].op == ir::Op::kParameter && !expected[i].elements.empty()) {
      return absl::StrCat("output ", i, " is already stored, so it would be compared with itself");
    }
    elements += std::ssize(expected[i].elements);
    unbounded += expected[i].unbounded();
  }
  if (expected.empty()) return "there are no tensors";
  return 2 * unbounded > elements ? absl::StrCat("the reference accepts any value for ", unbounded,
                                                 " of ", elements, " elements")
                                  : "";
}

std::string check_device_value(const Tensor& tensor, const Expected& expected) {
  try {
    const Array actual = read(tensor);
    const std::string complaint = fault_mismatch(false, expected);
    return complaint.empty() ? differences(actual, expected) : complaint;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    const bool is_fault =
        message.ends_with(" is out of range") || message.ends_with("below the one before it");
    return is_fault && expected.may_fault ? "" : error.what();
  }
}

std::string graph_if_short(const ir::Graph& graph) {
  constexpr ir::NodeId kLongestShown = 300;
  return graph.size() > kLongestShown ? "" : "\nthe graph is\n" + ir::to_string(graph);
}

std::string check_against_reference(const Tensors& tensors, Simulate mode, Evidence evidence) {
  frontend::TracedGraph traced = frontend::to_graph(tensors);
  if (const absl::Status status = ir::verify(traced.graph); !status.ok()) {
    return about("tracing", status.ToString());
  }
  std::vector<Bytes> bytes;
  std::vector<Array> arrays;
  for (const Tensor& parameter : traced.parameters) {
    bytes.push_back(frontend::read_bytes(parameter));
    arrays.push_back(Array::from_bytes(type_of(parameter), bytes.back().data()));
  }
  traced.parameters.clear();  // holding them would keep the device from working in place
  const std::vector<Expected> expected = interpret(traced.graph, arrays);

  std::string complaints =
      evidence == Evidence::kOnly ? about(kNothingChecked, vacuity(traced.graph, expected)) : "";
  const size_t vacuous = complaints.size();
  if (mode != Simulate::kNo && !tensors.empty() && tensors[0].device() == Device::cpu()) {
    complaints += check_gpu_plans(traced.graph, bytes, expected, mode);
  }
  try {
    eval(tensors);
    for (size_t i = 0; i < tensors.size(); ++i) {
      complaints += about(absl::StrCat("output ", i), check_device_value(tensors[i], expected[i]));
    }
  } catch (const Error& error) {
    complaints += about("eval", error.what());
  }
  return complaints.size() == vacuous ? complaints : complaints + graph_if_short(traced.graph);
}

ValueMatcher reference_matcher(Simulate mode) {
  return {"matches the reference", [mode](const Tensors& tensors) {
            return check_against_reference(tensors, mode, Evidence::kOnly);
          }};
}

}  // namespace

bool ValueMatcher::MatchAndExplain(const Tensors& tensors, std::ostream* out) const {
  const std::string complaint = unexplained_->empty() ? check_(tensors) : *unexplained_;
  *unexplained_ = out == nullptr ? complaint : "";
  if (out != nullptr) *out << complaint;
  return complaint.empty();
}

bool ValueMatcher::MatchAndExplain(const Tensor& tensor, std::ostream* out) const {
  return MatchAndExplain(Tensors{tensor}, out);
}

void ValueMatcher::DescribeTo(std::ostream* out) const { *out << claim_; }

void ValueMatcher::DescribeNegationTo(std::ostream* out) const { *out << "not: " << claim_; }

ValueMatcher MatchesReference() { return reference_matcher(Simulate::kYes); }

ValueMatcher MatchesReferenceInPlace() { return reference_matcher(Simulate::kInPlace); }

ValueMatcher MatchesReferenceOnDevice() { return reference_matcher(Simulate::kNo); }

ValueMatcher HasBitsOf(const Tensor& expected) { return HasBitsOf(Tensors{expected}); }

ValueMatcher HasBitsOf(const Tensors& expected) {
  return {"has the same bits", [expected](const Tensors& tensors) -> std::string {
            if (tensors.size() != expected.size()) return "the number of tensors differs";
            eval(tensors);
            std::string complaints;
            for (size_t i = 0; i < tensors.size(); ++i) {
              complaints += about(absl::StrCat("output ", i),
                                  differences(read(tensors[i]), read(expected[i])));
            }
            return complaints;
          }};
}

ValueMatcher HasValues(const Tensor& flat, DType dtype) {
  Array expected = read(flat);
  for (ir::Bits& bits : expected.elements) {
    bits = ir::convert(bits, expected.type.dtype, frontend::to_ir(dtype));
  }
  expected.type.dtype = frontend::to_ir(dtype);
  return {"has the given values", [expected](const Tensors& tensors) -> std::string {
            if (tensors.size() != 1) return "it is not one tensor";
            const std::string complaints =
                check_against_reference(tensors, Simulate::kYes, Evidence::kAdditional);
            Array actual = read(tensors[0]);
            actual.type.shape = {actual.type.size()};
            return differences(actual, expected) + complaints;
          }};
}

}  // namespace braze::test
