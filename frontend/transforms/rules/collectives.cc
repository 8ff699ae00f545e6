// A rank's gradient is that of the sum of all the ranks' results. So the rule of a linear
// collective is its transpose, which every rank issues, with zeros if it has nothing to add.
#include "frontend/distributed/collectives.h"

#include "frontend/distributed/groups.h"
#include "frontend/transforms/rules/families.h"

namespace braze::frontend {
namespace {

Tensor summed_over_ranks(ir::Collective collective, const Tensor& x) {
  collective.combination = ir::Combination::kSum;
  return record_collective(collective, x, dims(x.shape()))[0];
}

// Ranks that tie for the extreme share its derivative.
Tensor share_of_extreme(const Step& step, const ir::Collective& collective, const Tensor& t) {
  const Tensor wins = step.x[0] == step.y[0];
  const Tensor ties = summed_over_ranks(collective, cast(wins, DType::i32));
  return cast(where(wins, widened(t) / cast(ties, arithmetic_dtype(t.dtype())), 0), t.dtype());
}

Tensors collective_jvp(const Step& step, const Tensors& tangents) {
  const auto collective = ir::Collective::of(step.operation.node());
  const Tensor t = or_zeros(tangents[0], step.x[0]);
  if (!collective.takes_extreme()) return {step.operation.apply({t})[0], {}};
  return {summed_over_ranks(collective, share_of_extreme(step, collective, t)), {}};
}

void collective_vjp(const Step& step, const Tensors& cotangents, Cotangents& sums) {
  const auto collective = ir::Collective::of(step.operation.node());
  const Tensor g = or_zeros(cotangents[0], step.y[0]);
  sums.add(step.x[0],
           collective.takes_extreme()
               ? share_of_extreme(step, collective, summed_over_ranks(collective, g))
               : record_collective(collective.transposed(), g, dims(step.x[0].shape()))[0]);
}

// One rank may give a constant where another's examples differ, so the ranks ask each other.
Tensors batch_collective(const Batch& batch) {
  auto collective = ir::Collective::of(batch.operation.node());
  const std::vector<std::string> mapped =
      share_notes(collective.group, "vmap of " + std::string(collective.name()),
                  batch.is_mapped(0) ? "yes" : "");
  if (std::ranges::all_of(mapped, &std::string::empty)) return batch.operation.apply(batch.x);
  for (ir::Division* division : {&collective.split, &collective.join}) {
    if (division->exists()) ++division->axis;
  }
  ir::Dims shape = batch.operation.node().results[0].shape;
  shape.insert(shape.begin(), batch.size);
  return record_collective(collective, batch.mapped(0), std::move(shape));
}

constexpr auto kCollectiveRules = std::to_array<Rules>({
    {.op = ir::Op::kCollective,
     .jvp = collective_jvp,
     .vjp = collective_vjp,
     .batch = batch_collective},
});

}  // namespace

absl::Span<const Rules> collective_rules() { return kCollectiveRules; }

}  // namespace braze::frontend
