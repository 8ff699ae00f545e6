// A derivative holds every value of the forward pass while it is traced. In the user's trace those
// handles would look like state worth storing. So it is traced on placeholders, and only what its
// results need is then added to the trace.
#pragma once

#include "braze/transforms.h"
#include "frontend/trace/interpreter.h"
#include "frontend/trace/recording.h"
#include "frontend/transforms/dataflow.h"

namespace braze::frontend {

Marks present(const Tensors& tensors);  // true for those that are not null

// `derive` gets a placeholder for each of the recording's parameters, and for each seed that is not
// null. Its derivatives may be null too.
using Derive = absl::FunctionRef<Derived(const Tensors& parameters, const Tensors& seeds)>;
Derived stage(const Recording& f, const Tensors& x, const Tensors& seeds, Derive derive);

Tensors zeros_like_nodes(const Recording& f, absl::Span<const ir::NodeId> nodes);

// For lists with null entries: without them, and with them again where `marks` is false.
Tensors packed(const Tensors& tensors);
Tensors unpacked(absl::Span<const Tensor> tensors, const Marks& marks);

}  // namespace braze::frontend
