#include "absl/strings/str_cat.h"
#include "codegen/kernels/steps.h"
#include "ir/attributes.h"
#include "ir/custom.h"

namespace braze::codegen {

void lower_user_kernel(const ir::Plan& plan, ir::Step& step) {
  using Role = ir::Argument::Kind;
  const ir::Graph& graph = plan.graph;
  const ir::NodeId id = step.nodes.front();
  const ir::Node& node = graph[id];
  const ir::CustomLaunch custom = *ir::CustomLaunch::of(node);
  const ir::SourceHandle& source = graph.sources[custom.source];
  ir::Kernel kernel{.name = source->name,
                    .threads = static_cast<int>(ir::product(custom.block)),
                    .sources = {source}};
  ir::Launch::Part part{.blocks = ir::product(custom.grid)};
  const auto add = [&](Role role, ir::NodeId value) {
    kernel.arguments.push_back(
        {absl::StrCat("argument_", kernel.arguments.size() + 1), role, graph[value].type.dtype});
    part.bindings.push_back(role == Role::kScalar ? ir::Binding{ir::Binding::Kind::kScalar,
                                                                ir::scalar_slot(graph[value])}
                                                  : ir::Binding{ir::Binding::Kind::kBuffer, value});
  };
  const auto operands = absl::MakeConstSpan(node.operands);
  for (const ir::NodeId input : operands.first(custom.inputs)) add(Role::kInput, input);
  for (int i = 0; i < std::ssize(node.result_types()); ++i)
    add(Role::kOutput, ir::result_node(graph, id, i));
  for (const ir::NodeId scalar : operands.subspan(custom.inputs)) add(Role::kScalar, scalar);

  step.clears_outputs = custom.zero_outputs != 0;
  step.launches = {{.kernel = std::make_shared<const ir::Kernel>(std::move(kernel)),
                    .parts = {std::move(part)},
                    .dynamic_shared_bytes = custom.shared_bytes,
                    .axes = ir::Launch::Axes{custom.grid, custom.block}}};
}

}  // namespace braze::codegen
