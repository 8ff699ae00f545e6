// Runs a whole plan in the simulator.
#include <algorithm>
#include <cstring>
#include <limits>

#include "absl/strings/str_format.h"
#include "codegen/legalize.h"
#include "ir/attributes.h"
#include "ir/library/gemm.h"
#include "ir/library/loop.h"
#include "ir/loop_plan.h"
#include "support/status.h"
#include "support/unreachable.h"
#include "tests/support/reference/reference.h"
#include "tests/support/simulator/library.h"
#include "tests/support/simulator/simulator.h"

namespace braze::test {
namespace {

using ir::NodeId;
using ir::Op;
using Window = SimulatedArgument;

constexpr int64_t kFlagBytes = 4;

absl::Status require(bool condition, std::string_view broken) {
  return condition ? absl::OkStatus() : absl::InternalError(std::string(broken));
}

std::byte* data(const Window& window) {
  return window.length == 0 ? nullptr : &window.buffer->bytes[window.offset];
}

void mark(const Window& window, bool written) {
  if (window.length == 0) return;
  SimulatedBuffer& buffer = *window.buffer;
  buffer.written.resize(buffer.bytes.size(), 1);
  std::fill_n(&buffer.written[window.offset], window.length, written ? 1 : 0);
}

bool overlap(const Window& a, const Window& b) {
  return a.buffer == b.buffer && a.offset < b.offset + b.length && b.offset < a.offset + a.length;
}

// Whether the step that computes it may leave part of it as it was.
bool is_written_in_part(Op op) {
  return op == Op::kUpdate || ir::kind(op) == ir::OpKind::kScatter ||
         ir::kind(op) == ir::OpKind::kAssembly;
}

absl::Status check_launch(const ir::Launch& launch, const ir::Target& target) {
  const ir::Kernel& kernel = *launch.kernel;
  BRAZE_RETURN_IF_ERROR(require(!kernel.is_source(), "the simulator cannot run CUDA source"));
  BRAZE_RETURN_IF_ERROR(
      require(launch.blocks() > 0 && launch.blocks() <= std::numeric_limits<int32_t>::max(),
              "the number of blocks is out of range"));
  const int64_t shared = kernel.static_shared_bytes();
  BRAZE_RETURN_IF_ERROR(
      require(shared <= target.static_shared_bytes &&
                  shared + launch.dynamic_shared_bytes <= target.shared_bytes_per_block,
              "the kernel needs too much shared memory"));
  if (!target.is_simt()) return absl::OkStatus();
  BRAZE_RETURN_IF_ERROR(
      require(kernel.threads <= target.max_threads_per_block &&
                  kernel.threads * kernel.min_blocks_per_sm <= target.max_threads_per_sm,
              "an SM cannot hold that many threads"));
  return require(kernel.argument_bytes() <= target.max_argument_bytes,
                 "the arguments are too long");
}

class Run {
 public:
  Run(const ir::Plan& plan, absl::Span<const Bytes> parameters)
      : plan_(plan), graph_(plan.graph), parameters_(parameters), numbered_(parameters.size()) {
    for (const ir::Node& node : graph_.nodes) {
      if (node.op != Op::kParameter) continue;
      numbered_.at(ir::parameter_info(node).number) = ir::parameter_info(node);
    }
    for (const ir::Buffer& buffer : plan.buffers) {
      buffers_.push_back(
          buffer.parameter >= 0
              ? SimulatedBuffer{.bytes = parameters.at(buffer.parameter)}
              : SimulatedBuffer{Bytes(buffer.bytes), std::vector<uint8_t>(buffer.bytes)});
    }
    counters_.bytes.resize(ir::kArrivalCounterCount * sizeof(uint32_t));
    flags_.bytes.resize(plan.checks.size() * kFlagBytes);
  }

  absl::Status run_step(const ir::Step& step) {
    for (const auto* nodes : {&step.inputs, &step.outputs}) {
      for (const NodeId node : *nodes) BRAZE_RETURN_IF_ERROR(check_place(node));
    }
    if (step.kind == ir::Step::Kind::kCopy) return copy(step.inputs[0], step.outputs[0]);
    if (step.kind == ir::Step::Kind::kKernel) return run_kernels(step);
    if (step.kind == ir::Step::Kind::kLoop) return run_loop(ir::loop_of(plan_, step.nodes[0]));
    for (const NodeId node : step.nodes) BRAZE_RETURN_IF_ERROR(call(node));
    return absl::OkStatus();
  }

  absl::StatusOr<Simulation> finish() {
    for (size_t i = 0; i < buffers_.size(); ++i) {
      const int number = plan_.buffers[i].parameter;
      if (number >= 0 && !numbered_[number].donated && buffers_[i].bytes != parameters_[number]) {
        return absl::InternalError(absl::StrFormat("parameter %d is overwritten", number));
      }
    }
    Simulation simulation;
    for (int check = 0; check < std::ssize(plan_.checks); ++check)
      simulation.raised.push_back(is_raised(check));
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      BRAZE_RETURN_IF_ERROR(check_place(graph_.outputs[i]));
      BRAZE_RETURN_IF_ERROR(check_written(graph_.outputs[i]));
      const Window output = window(graph_.outputs[i]);
      simulation.outputs.emplace_back(data(output), data(output) + output.length);
      simulation.faults.push_back(
          i < plan_.output_checks.size() &&
          std::ranges::any_of(plan_.output_checks[i], [&](int check) { return is_raised(check); }));
    }
    return simulation;
  }

 private:
  Window window(const ir::Place& place, int64_t length) {
    if (place.buffer < 0) return {};
    const int number = plan_.buffers[place.buffer].parameter;
    return {.buffer = &buffers_[place.buffer],
            .offset = place.offset,
            .length = length,
            .alignment = number < 0 ? ir::kMaxAlignment : numbered_[number].alignment};
  }
  Window window(NodeId node) { return window(plan_.places[node], graph_[node].type.bytes()); }

  static bool fits(const Window& window, int64_t length) {
    return length == 0 ||
           (window.buffer != nullptr && window.offset + length <= std::ssize(window.buffer->bytes));
  }

  absl::Status check_place(NodeId node) {
    if (fits(window(node), graph_[node].type.bytes())) return absl::OkStatus();
    return absl::InternalError(absl::StrFormat("node %d has no place that holds it", node));
  }

  absl::Status check_written(NodeId node) {
    const Window place = window(node);
    if (place.length == 0 || place.buffer->written.empty()) return absl::OkStatus();
    const uint8_t* first = &place.buffer->written[place.offset];
    const int64_t gap = std::find(first, first + place.length, 0) - first;
    if (gap == place.length) return absl::OkStatus();
    const ir::Type& type = graph_[node].type;
    return absl::InternalError(absl::StrFormat("element %d of node %d, %s, is not written",
                                               gap / ir::byte_size(type.dtype), node,
                                               ir::to_string(type)));
  }

  [[nodiscard]] bool is_raised(int check) const {
    const auto flag = absl::MakeSpan(flags_.bytes).subspan(check * kFlagBytes, kFlagBytes);
    return std::ranges::count(flag, std::byte{0}) != kFlagBytes;
  }

  absl::Status copy(NodeId from, NodeId to) {
    BRAZE_RETURN_IF_ERROR(check_written(from));
    const Window source = window(from);
    const Window destination = window(to);
    BRAZE_RETURN_IF_ERROR(
        require(source.length == destination.length && !overlap(source, destination),
                "the two sides of a copy overlap or differ in size"));
    std::copy_n(data(source), source.length, data(destination));
    mark(destination, true);
    return absl::OkStatus();
  }

  absl::Status call(NodeId id) {
    const ir::Node& node = graph_[id];
    std::vector<Array> operands;
    for (const NodeId operand : node.operands) {
      BRAZE_RETURN_IF_ERROR(check_place(operand));
      BRAZE_RETURN_IF_ERROR(check_written(operand));
      const bool is_addend = node.op == Op::kGemm && ir::Gemm::of(node).whole_addend &&
                             operands.size() == ir::Gemm::kAddendOperand;
      BRAZE_RETURN_IF_ERROR(require(is_addend || !overlap(window(operand), window(id)),
                                    "a library call overwrites what it reads"));
      operands.push_back(Array::from_bytes(graph_[operand].type, data(window(operand))));
    }
    const std::vector<uint8_t> bytes = call_library(node, operands, graph_.scalars).bytes();
    std::memcpy(data(window(id)), bytes.data(), bytes.size());
    mark(window(id), true);
    return absl::OkStatus();
  }

  Bytes contents(NodeId node) {
    const Window place = window(node);
    return {data(place), data(place) + place.length};
  }

  // The body's runs are simulations of their own, so the rotation of its buffers plays no part.
  absl::Status run_loop(const ir::Loop& loop) {
    const ir::Node& node = graph_[loop.node];
    const int states = ir::state_count(node);
    std::vector<Bytes> values;
    values.reserve(node.operands.size());
    for (int i = 0; i < std::ssize(node.operands); ++i) {
      values.push_back(
          contents(i < states ? ir::result_node(graph_, loop.node, i) : node.operands[i]));
    }
    int64_t left = 0;
    if (ir::has_known_count(graph_, node)) {
      left = ir::known_count(graph_, node, graph_.scalars);
    } else if (node.op == Op::kRepeat) {
      std::memcpy(&left, values.back().data(), values.back().size());
    }
    ir::Plan body = loop.body;
    bool has_failed = false;
    const auto goes_on = [&](int64_t runs) {
      if (node.op != Op::kWhile) return left > 0;
      return runs % loop.runs_per_test != 0 || (values[0][0] != std::byte{0} && !has_failed);
    };
    for (int64_t runs = 0; goes_on(runs); ++runs) {
      if (loop.steps_slot >= 0)
        body.graph.scalars[loop.steps_slot] = std::min(left, loop.steps_per_run);
      left -= loop.steps_per_run;
      BRAZE_ASSIGN_OR_RETURN(Simulation run, simulate(body, values));
      std::ranges::move(run.outputs, values.begin());
      if (loop.first_step_slot >= 0) body.graph.scalars[loop.first_step_slot] += loop.steps_per_run;
      for (size_t check = 0; check < run.raised.size(); ++check) {
        if (run.raised[check])
          flags_.bytes[(ir::first_check(plan_, loop.node) + check) * kFlagBytes] = std::byte{1};
        has_failed |= run.raised[check];
      }
    }
    for (int i = 0; i < states; ++i) {
      const Window result = window(ir::result_node(graph_, loop.node, i));
      std::ranges::copy(values[i], data(result));
      mark(result, true);
    }
    return absl::OkStatus();
  }

  SimulatedArgument resolve(const ir::Binding& binding, const ir::Step& step) {
    switch (binding.kind) {
      case ir::Binding::Kind::kScalar:
        return {.bits = graph_.scalars.at(binding.value)};
      case ir::Binding::Kind::kBuffer:
        return window(static_cast<NodeId>(binding.value));
      case ir::Binding::Kind::kScratch: {
        Window scratch = window({step.scratch.buffer, step.scratch.offset + binding.value},
                                step.scratch_bytes - binding.value);
        while (binding.value % scratch.alignment != 0) scratch.alignment /= 2;
        return scratch;
      }
      case ir::Binding::Kind::kArrivalCounters:
        return {.buffer = &counters_,
                .offset = binding.value * kFlagBytes,
                .length = std::ssize(counters_.bytes) - binding.value * kFlagBytes,
                .alignment = kFlagBytes};
      case ir::Binding::Kind::kFault:
        return {.buffer = &flags_,
                .offset = binding.value * kFlagBytes,
                .length = kFlagBytes,
                .alignment = kFlagBytes};
      case ir::Binding::Kind::kLiteral:
        return {.bits = static_cast<ir::Bits>(binding.value)};
    }
    support::unreachable();
  }

  // Whether it is a result of a loop that begins with its operand's values.
  [[nodiscard]] bool is_started(const ir::Step& step, NodeId output) const {
    const NodeId node = step.nodes[0];
    return ir::is_loop(graph_[node].op) &&
           std::ranges::any_of(ir::loop_of(plan_, node).starts, [&](const ir::Loop::Start& start) {
             return ir::result_node(graph_, node, start.state) == output;
           });
  }

  // What an earlier value left in a place does not count as written.
  absl::Status clear_places(const ir::Step& step) {
    const Window scratch = window(step.scratch, step.scratch_bytes);
    BRAZE_RETURN_IF_ERROR(require(fits(scratch, step.scratch_bytes), "the scratch has no place"));
    mark(scratch, step.blocks_wait);
    if (step.blocks_wait) std::fill_n(data(scratch), scratch.length, std::byte{0});
    for (const NodeId output : step.outputs) {
      const auto is_shared = [&](NodeId input) { return overlap(window(input), window(output)); };
      if (!is_started(step, output) && !is_written_in_part(graph_[output].op) &&
          std::ranges::none_of(step.inputs, is_shared)) {
        mark(window(output), false);
      }
    }
    return absl::OkStatus();
  }

  absl::Status launch(const ir::Launch& launch, const ir::Step& step) {
    const ir::Target& target = plan_.target;
    BRAZE_RETURN_IF_ERROR(check_launch(launch, target));
    const ir::Kernel& kernel = *launch.kernel;
    std::vector<SimulatedPart> parts;
    for (const ir::Launch::Part& part : launch.parts) {
      parts.push_back({.blocks = part.blocks});
      for (int number = 0; number < std::ssize(part.bindings); ++number) {
        const ir::Launch::Part& owner = number < kernel.part_arguments() ? part : launch.parts[0];
        parts.back().arguments.push_back(resolve(owner.bindings[number], step));
      }
    }
    return simulate(target.is_simt() ? codegen::legalize(kernel, target) : kernel, parts, target,
                    launch.dynamic_shared_bytes);
  }

  absl::Status run_kernels(const ir::Step& step) {
    BRAZE_RETURN_IF_ERROR(clear_places(step));
    for (const ir::Launch& planned : step.launches) BRAZE_RETURN_IF_ERROR(launch(planned, step));
    for (const NodeId output : step.outputs) {
      if (!is_written_in_part(graph_[output].op)) BRAZE_RETURN_IF_ERROR(check_written(output));
    }
    return require(counters_.bytes == Bytes(counters_.bytes.size()), "a counter is not left zero");
  }

  const ir::Plan& plan_;
  const ir::Graph& graph_;
  absl::Span<const Bytes> parameters_;
  std::vector<ir::ParameterInfo> numbered_;
  std::vector<SimulatedBuffer> buffers_;
  SimulatedBuffer counters_;
  SimulatedBuffer flags_;
};

}  // namespace

absl::StatusOr<Simulation> simulate(const ir::Plan& plan, absl::Span<const Bytes> parameters) {
  Run run(plan, parameters);
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (const absl::Status status = run.run_step(plan.steps[i]); !status.ok()) {
      return absl::InternalError(absl::StrFormat("step %d: %s", i, status.message()));
    }
  }
  return run.finish();
}

}  // namespace braze::test
