#include "frontend/transforms/staging.h"

namespace braze::frontend {

Marks present(const Tensors& tensors) {
  Marks marks;
  for (const Tensor& tensor : tensors) marks.push_back(!is_null(tensor));
  return marks;
}

Tensors zeros_like_nodes(const Recording& f, absl::Span<const ir::NodeId> nodes) {
  Tensors zeros;
  for (const ir::NodeId id : nodes) {
    const ir::Type& type = f.graph[id].type;
    zeros.push_back(constant(0, from_ir(type.dtype), make_shape(type.shape), f.device));
  }
  return zeros;
}

Tensors packed(const Tensors& tensors) {
  Tensors kept = tensors;
  std::erase_if(kept, is_null);
  return kept;
}

Tensors unpacked(absl::Span<const Tensor> tensors, const Marks& marks) {
  Tensors all(marks.size());
  const Tensor* next = tensors.data();
  for (size_t i = 0; i < marks.size(); ++i) {
    if (marks[i]) all[i] = *next++;
  }
  return all;
}

Derived stage(const Recording& f, const Tensors& x, const Tensors& seeds, Derive derive) {
  const size_t parameters = f.parameter_count();
  Marks has_derivative;
  const auto both = [&](const Tensors& given) {
    const Derived derived =
        derive(part(given, 0, parameters),
               unpacked(absl::MakeConstSpan(given).subspan(parameters), present(seeds)));
    has_derivative = present(derived.derivatives);
    return joined({derived.values, packed(derived.derivatives)});
  };
  Tensors inputs = joined({x, f.captures, packed(seeds)});
  const Recording recording = record_function(both, inputs);
  const Tensors results = retrace_on(recording, std::move(inputs));
  const size_t values = f.graph.outputs.size();
  return {part(results, 0, values),
          unpacked(absl::MakeConstSpan(results).subspan(values), has_derivative)};
}

}  // namespace braze::frontend
