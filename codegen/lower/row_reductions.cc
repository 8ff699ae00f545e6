#include "codegen/lower/row_reductions.h"

#include <algorithm>

namespace braze::codegen {

RowReductions::RowReductions(Context& context, Tiling& tiling, Values& values, int pass)
    : context_(context), tiling_(tiling), values_(values) {
  for (const ir::Member& member : context.group.members) {
    const bool reduces = kind(context.graph[member.node].op) == ir::OpKind::kReduction;
    if (!reduces || member.per_column || member.stage != pass) continue;
    const Reducer& reducer = reducers_.emplace_back(context, member.node);
    for (const Row& row : tiling.rows()) {
      running_.push_back({&member, &row, &reducer, StateVariable(context.b, reducer.identity())});
    }
  }
}

bool RowReductions::has_search() const {
  return std::ranges::any_of(reducers_, &Reducer::is_search);
}

State RowReductions::accumulate(const Running& running, absl::Span<const Vector> vectors) {
  const Reducer& reducer = *running.reducer;
  State state = running.state.read();
  std::vector<Term> terms;
  for (size_t i = 0; i < vectors.size(); ++i) {
    const Vector& vector = vectors[i];
    for (int lane = 0; lane < vector.length; ++lane) {
      terms.push_back(values_.term(*running.member, tiling_.site(*running.row, vector, lane)));
    }
    if (i + 1 < vectors.size() && vectors[i + 1].valid == vector.valid) continue;
    const State grown = vector.offset == ir::kNoIndex ? reducer.merge(state, reducer.of(terms))
                                                      : reducer.add(state, terms);
    state = select(context_.b, vector.valid, grown, state);
    terms.clear();
  }
  return state;
}

std::vector<State> RowReductions::accumulate(absl::Span<const Vector> vectors) {
  std::vector<State> states;
  states.reserve(running_.size());
  for (const Running& running : running_) states.push_back(accumulate(running, vectors));
  return states;
}

void RowReductions::keep(const std::vector<State>& states) {
  for (size_t i = 0; i < running_.size(); ++i) running_[i].state.write(states[i]);
}

std::vector<Partial> RowReductions::partials() const {
  std::vector<Partial> partials;
  partials.reserve(running_.size());
  for (const Running& running : running_)
    partials.push_back({running.reducer, running.state.read()});
  return partials;
}

void RowReductions::provide_results(const std::vector<Partial>& partials) {
  for (size_t i = 0; i < running_.size(); ++i) {
    const NodeId id = running_[i].member->node;
    const Value result = running_[i].reducer->finish(partials[i].state);
    const std::string name = "row_" + std::string(ir::name(context_.graph[id].op));
    values_.provide(id, tiling_.site(*running_[i].row), context_.b.named(result, name));
  }
}

}  // namespace braze::codegen
