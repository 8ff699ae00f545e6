#include "braze/manipulation.h"
#include "braze/operators.h"
#include "braze/transforms.h"
#include "frontend/ops/products.h"
#include "frontend/trace/effects.h"
#include "frontend/trace/recording.h"
#include "frontend/transforms/batching.h"

namespace braze {

using namespace frontend;

namespace {

// The inputs with their mapped axes first, and what one example sees of them.
struct MappedInputs {
  MappedInputs(const Tensors& x, const std::vector<std::optional<int>>& axes) {
    if (!axes.empty() && axes.size() != x.size())
      fail("there are ", x.size(), " inputs, but ", axes.size(), " axes");
    const Tensor* first = nullptr;
    for (size_t i = 0; i < x.size(); ++i) {
      const std::optional<int> axis = axes.empty() ? 0 : axes[i];
      if (axis && x[i].ndim() == 0)
        fail("input ", i, " is ", describe(x[i]), ", which has no axis; share it with `none`");
      const Tensor& all = arguments.emplace_back(axis ? moveaxis(x[i], *axis, 0) : x[i]);
      const Shape shape = make_shape(extents(all.shape()).subspan(axis ? 1 : 0));
      examples.push_back(constant(0, all.dtype(), shape, all.device()));
      if (!axis) continue;
      if (first != nullptr && all.shape()[0] != size) {
        fail("the mapped axes differ in length: ", size, " of ", describe(*first), " and ",
             all.shape()[0], " of ", describe(x[i]));
      }
      first = &x[i];
      size = all.shape()[0];
    }
    if (first == nullptr) fail("needs at least one input with a mapped axis");
  }

  Tensors arguments;
  Tensors examples;
  int64_t size = 0;
};

// The examples take their streams one after another, as a loop would. A generator that did not
// outlive the function starts afresh for each.
Tensor first_streams(const TraceScope::Draws& draws, int64_t size) {
  const Device device = draws.first.device();
  if (draws.counter.use_count() == 1) return take_streams(draws.counter, draws.count, device);
  return take_streams(draws.counter, draws.count * size, device) +
         cast(iota({size}, device), DType::u64) * draws.count;
}

}  // namespace

Tensors vmap(const TensorFunction& f, const Tensors& x, const std::vector<std::optional<int>>& axes,
             Location location) {
  const Call call("vmap", location);
  const Attendance attendance(Attendance::When::kIfTraced);
  MappedInputs inputs(x, axes);
  std::optional<TraceScope> scope(std::in_place, TraceScope::Kind::kMapped, inputs.size);
  Tensors given = scope->placeholders(inputs.examples);
  Tensors outputs = call_user(f, given);
  if (outputs.empty()) fail("the function returns no tensor");
  std::vector<TraceScope::Draws> all_draws = scope->draws();
  for (const TraceScope::Draws& draws : all_draws) given.push_back(draws.first);
  const Recording recording = record_body(*scope, given, outputs);
  scope.reset();

  if (inputs.size == 0 && !ir::has_effects(recording.graph)) {
    for (Tensor& output : outputs)
      output =
          constant(0, output.dtype(), with_axes({0}, extents(output.shape())), output.device());
    return outputs;
  }
  Tensors& arguments = inputs.arguments;
  for (const TraceScope::Draws& draws : all_draws)
    arguments.push_back(first_streams(draws, inputs.size));
  arguments.insert(arguments.end(), recording.captures.begin(), recording.captures.end());
  const ir::Graph& graph = recording.graph;
  return map_outputs(graph, interpret_batch(graph, arguments, inputs.size, recording.device),
                     inputs.size);
}

}  // namespace braze
