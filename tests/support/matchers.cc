#include "tests/support/matchers.h"

#include <cstdlib>
#include <set>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "frontend/trace/to_graph.h"
#include "frontend/trace/trace.h"
#include "ir/graph_text.h"
#include "ir/verify.h"
#include "runtime/compile/planning.h"
#include "tests/support/reference/reference.h"
#include "tests/support/simulator/simulator.h"

namespace braze::test {
namespace {

enum class Simulate : uint8_t { kNo, kYes, kInPlace };

bool skips(std::string_view stage) {
  const char* stages = std::getenv("BRAZE_TEST_SKIP");
  return stages != nullptr && std::string_view(stages).find(stage) != std::string_view::npos;
}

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

std::string compile_kernels(const ir::Plan& plan) {
  std::set<const ir::Kernel*> seen;
  for (const ir::Step& step : plan.steps) {
    if (step.kernel == nullptr || !seen.insert(step.kernel.get()).second) continue;
    const absl::Status status = runtime::kernel_binary(*step.kernel, plan.target).status();
    if (!status.ok() && !absl::IsUnavailable(status)) return status.ToString();
  }
  return "";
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

std::string check_gpu_plan(ir::Graph graph, const std::vector<Bytes>& parameters,
                           const std::vector<Expected>& expected, Simulate mode) {
  for (ir::Node& node : graph.nodes) {
    if (node.op == ir::Op::kParameter && mode == Simulate::kInPlace) node.attributes[2] = 1;
  }
  const absl::StatusOr<ir::Plan> plan = runtime::make_plan(std::move(graph), ir::cuda_target(90));
  if (!plan.ok()) return about("planning for sm_90", plan.status().ToString());
  std::string complaints = skips("simulator") ? "" : check_simulation(*plan, parameters, expected);
  if (!skips("nvrtc")) complaints += about("NVRTC", compile_kernels(*plan));
  return complaints;
}

std::string check_device_value(const Tensor& tensor, const Expected& expected) {
  try {
    const Array actual = read(tensor);
    const std::string complaint = fault_mismatch(false, expected);
    return complaint.empty() ? differences(actual, expected) : complaint;
  } catch (const Error& error) {
    const bool is_fault = std::string_view(error.what()).find("range") != std::string_view::npos;
    return is_fault && expected.may_fault ? "" : error.what();
  }
}

std::string graph_if_short(const ir::Graph& graph) {
  constexpr ir::NodeId kLongestShown = 300;
  return graph.size() > kLongestShown ? "" : "\nthe graph is\n" + ir::to_string(graph);
}

std::string check_against_reference(const Tensors& tensors, Simulate mode) {
  frontend::TracedGraph meaning = frontend::to_graph(tensors);
  if (const absl::Status status = ir::verify(meaning.graph); !status.ok()) {
    return about("tracing", status.ToString());
  }
  std::vector<Bytes> bytes;
  std::vector<Array> arrays;
  for (const Tensor& parameter : meaning.parameters) {
    bytes.push_back(frontend::read_bytes(parameter));
    arrays.push_back(Array::from_bytes(type_of(parameter), bytes.back().data()));
  }
  meaning.parameters.clear();  // holding them would keep the device from working in place
  const std::vector<Expected> expected = interpret(meaning.graph, arrays);

  std::string complaints;
  if (mode != Simulate::kNo && tensors.at(0).device() == Device::cpu()) {
    complaints = check_gpu_plan(meaning.graph, bytes, expected, mode);
  }
  try {
    eval(tensors);
    for (size_t i = 0; i < tensors.size(); ++i) {
      complaints += about(absl::StrCat("output ", i), check_device_value(tensors[i], expected[i]));
    }
  } catch (const Error& error) {
    complaints += about("eval", error.what());
  }
  return complaints.empty() ? "" : complaints + graph_if_short(meaning.graph);
}

ValueMatcher reference_matcher(Simulate mode) {
  return {"matches the reference",
          [mode](const Tensors& tensors) { return check_against_reference(tensors, mode); }};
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
            const std::string complaints = check_against_reference(tensors, Simulate::kYes);
            Array actual = read(tensors[0]);
            actual.type.shape = {actual.type.size()};
            return differences(actual, expected) + complaints;
          }};
}

}  // namespace braze::test
