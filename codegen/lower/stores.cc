#include "codegen/lower/stores.h"

#include "codegen/lower/division.h"
#include "ir/attributes.h"

namespace braze::codegen {

using ir::Member;

Stores::Stores(Context& context, Values& values, Bins* bins)
    : context_(context), values_(values), bins_(bins), writes_(context.group.members.size()) {}

void Stores::add_points(const Points& points) {
  const std::vector<Member>& members = context_.group.members;
  const auto& [sites, valid] = points;
  if (context_.target.instructions.slow_division) share_reciprocals(context_, values_, sites);
  for (size_t point = 0; point < sites.size(); ++point) {
    for (size_t i = 0; i < members.size(); ++i) {
      if (!members[i].stored || is_row_valued(context_.graph, members[i])) continue;
      add(i, sites[point], valid[point]);
    }
  }
}

void Stores::add_rows(Tiling& tiling) {
  for (const Row& row : tiling.rows())
    add_row(tiling.site(row), context_.b.both(row.valid, tiling.leads()), /*per_column=*/false);
}

void Stores::add_row(const Site& site, Value valid, bool per_column) {
  const std::vector<Member>& members = context_.group.members;
  for (size_t i = 0; i < members.size(); ++i) {
    if (members[i].stored && members[i].per_column == per_column &&
        is_row_valued(context_.graph, members[i]))
      add(i, site, valid);
  }
}

// A member that writes a part of its buffer.
Write Stores::scattered(const Member& member, const Site& site, Value valid) {
  ir::IndexPool& pool = context_.pool;
  const ir::Node& node = context_.graph[member.node];
  const ir::Dims& whole = node.type.shape;
  ir::Coordinates at = site.point.in(pool, context_.graph, context_.group.domain, member);
  if (node.op == Op::kPiece) {
    at[ir::axis_of(node)] = pool.add(at[ir::axis_of(node)], pool.offset(ir::piece_start(node)));
  } else if (node.op == Op::kUpdate) {
    at = ir::window_position(pool, context_.graph, node, at,
                             context_.graph[node.operands[1]].type.shape, whole);
  } else {
    ir::Coordinates loaded;
    for (size_t axis = 0; axis < whole.size(); ++axis) {
      if (ir::axis_sources(node)[axis] != ir::kIndexed) continue;
      const Value index = values_.operand(member, 2 + static_cast<int>(loaded.size()), site);
      const Values::Checked checked =
          values_.check_index(member.node, index, whole[axis], site.mask);
      loaded.push_back(checked.index);
      valid = context_.b.both(valid, checked.in_range);
    }
    at = ir::indexed_position(node, at, loaded);
  }
  return {ir::flatten(pool, at, whole), valid,
          values_.operand(member, node.op == Op::kPiece ? 0 : 1, site)};
}

void Stores::add(size_t member, const Site& site, Value valid) {
  const Member& stored = context_.group.members[member];
  const NodeId id = stored.node;
  if (kind(context_.graph[id].op) == ir::OpKind::kPairs) {
    for (const int which : {0, 1})
      writes_[member].emplace_back(values_.part(stored, which, site)).mask = valid;
    return;
  }
  writes_[member].push_back(stored.writes_in_place || context_.graph[id].op == Op::kPiece
                                ? scattered(stored, site, valid)
                                : Write{values_.index_of(id, site), valid, values_.of(id, site)});
}

void Stores::flush() {
  values_.raise_faults();
  for (size_t member = 0; member < writes_.size(); ++member) {
    const std::vector<Write> writes = std::exchange(writes_[member], {});
    if (writes.empty()) continue;
    const NodeId id = context_.group.members[member].node;
    Memory memory = context_.output(id);
    const Op op = context_.graph[id].op;
    if (kind(op) != ir::OpKind::kScatter || !info(op).combiner) {
      context_.addressing.store(memory, writes);
      continue;
    }
    if (context_.schedule.blocks_in_turn > 0) memory.space = ir::Space::kOwned;
    combine(bins_ == nullptr ? memory : bins_->memory(), *info(op).combiner, writes);
  }
}

void Stores::combine(const Memory& memory, Op op, std::vector<Write> writes) {
  Builder& b = context_.b;
  // Sorted indices come in runs, whose updates would wait for each other.
  const size_t run = context_.simt ? context_.schedule.inner.vector_width : 1;
  std::vector<Value> places;
  places.reserve(writes.size());
  for (const Write& write : writes) places.push_back(context_.addressing.emit(write.index));
  for (size_t i = 0; i < writes.size(); ++i) {
    Write& write = writes[i];
    if ((i + 1) % run != 0 && i + 1 < writes.size()) {
      Write& next = writes[i + 1];
      const Value joins =
          b.both(b.both(write.mask, next.mask), b.compute(Op::kEqual, places[i], places[i + 1]));
      next.value = b.select(joins, b.compute(op, write.value, next.value), next.value);
      write.mask = b.both(write.mask, b.compute(Op::kNot, joins));
    }
    // Counts of a condition are mostly zeros, and those tend to meet in one place.
    if (op == Op::kAdd && !is_float(memory.dtype))
      write.mask =
          b.both(write.mask, b.compute(Op::kNotEqual, write.value, b.integer(memory.dtype, 0)));
    context_.addressing.atomic(memory, op, bins_ == nullptr ? places[i] : bins_->bin_of(places[i]),
                               write.mask, write.value);
  }
}

}  // namespace braze::codegen
