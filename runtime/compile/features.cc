#include "runtime/compile/features.h"

#include "absl/strings/str_cat.h"
#include "ir/loop_plan.h"
#include "ir/steps.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

enum class Lack : uint8_t { kNone, kF64, kWideAtomics };

Lack lack_for(const ir::Plan& plan, const ir::Step& step) {
  const ir::Instructions& has = plan.target.instructions;
  const ir::Node& first =
      plan.graph[step.nodes.empty() ? step.outputs.front() : step.nodes.front()];
  if (!has.f64 && first.op == ir::Op::kGemm && first.type.dtype == ir::DType::kF64)
    return Lack::kF64;
  for (const ir::Launch& launch : step.launches) {
    if (!has.f64 &&
        std::ranges::count(launch.kernel->arguments, ir::DType::kF64, &ir::Argument::dtype) > 0)
      return Lack::kF64;
    for (const ir::Instruction& instruction : launch.kernel->body) {
      if (!has.f64 && instruction.dtype == ir::DType::kF64) return Lack::kF64;
      if (!has.wide_atomics && instruction.code == ir::Code::kAtomic &&
          byte_size(instruction.dtype) == 8)
        return Lack::kWideAtomics;
    }
  }
  return Lack::kNone;
}

// The first operation of the step that shows the need, or else its last.
const ir::Node& culprit(const ir::Plan& plan, const ir::Step& step, Lack lack) {
  const auto is_f64 = [&](ir::NodeId id) { return plan.graph[id].type.dtype == ir::DType::kF64; };
  const auto found = std::ranges::find_if(step.nodes, [&](ir::NodeId id) {
    const ir::Node& node = plan.graph[id];
    return lack == Lack::kF64 ? is_f64(id) || std::ranges::any_of(node.operands, is_f64)
                              : kind(node.op) == ir::OpKind::kScatter;
  });
  return plan.graph[found == step.nodes.end() ? step.nodes.back() : *found];
}

}  // namespace

absl::Status check_features(const ir::Plan& plan, const Device& device,
                            absl::FunctionRef<ir::SourceLine(ir::NodeId)> line_of) {
  if (plan.target.instructions.f64 && plan.target.instructions.wide_atomics)
    return absl::OkStatus();
  for (const ir::Step& step : plan.steps) {
    if (step.kind == ir::Step::Kind::kLoop) {
      const ir::NodeId loop = step.nodes.front();
      BRAZE_RETURN_IF_ERROR(
          check_features(ir::loop_of(plan, loop).body, device,
                         [&](ir::NodeId /*inner*/) { return line_of(plan.graph[loop].origin); }));
    }
    const Lack lack = lack_for(plan, step);
    if (lack == Lack::kNone) continue;
    const ir::SourceLine line = line_of(culprit(plan, step, lack).origin);
    return absl::UnimplementedError(absl::StrCat(
        to_string(device.id()), " (", device.model(), ") has no ",
        lack == Lack::kF64 ? "f64" : "64-bit atomics", ", which ",
        line.function.empty() ? "an operation" : std::string(line.function),
        line.line == 0 ? "" : absl::StrCat(" at ", std::string(line.file), ":", line.line),
        " needs"));
  }
  return absl::OkStatus();
}

}  // namespace braze::runtime
