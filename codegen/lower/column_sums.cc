#include "codegen/lower/column_sums.h"
#include "codegen/lower/stores.h"

namespace braze::codegen {

ColumnSums::ColumnSums(Context& context)
    : context_(context),
      b_(context.b),
      columns_(b_, context.addressing.size("columns", context.schedule.inner.extent)) {
  const int64_t columns = context.schedule.inner.extent;
  int64_t bytes = 0;
  for (const ir::Member& member : context.group.members) {
    if (!member.per_column || member.per_row) continue;
    const Reducer reducer(context, member.node);
    const DType dtype = b_.dtype(reducer.identity()[0]);
    sums_.push_back({member,
                     reducer,
                     context.shared("column_sums", dtype, 0),
                     {b_, context.addressing.size("first_sum", bytes / byte_size(dtype))},
                     context.scratch("of_blocks", dtype, context.schedule.blocks() * columns)});
    bytes += ir::round_up(columns * context.schedule.row_threads() * byte_size(dtype),
                          ir::kMaxAlignment);
  }
  context.dynamic_shared_bytes = bytes;
}

Expr ColumnSums::load(const Memory& memory, Expr at, Expr mask) {
  return {b_, context_.addressing.load_now(memory, at.value(), 0, mask.value())};
}

void ColumnSums::store(const Memory& memory, Expr at, Expr value) {
  context_.addressing.store_now(memory, at.value(), 0, kNoValue, value.value());
}

void ColumnSums::for_each_slot(Expr count, absl::FunctionRef<void(const Sum&, Expr)> body) {
  b_.for_range(index(b_.thread()).value(), count.value(),
               count.like(context_.schedule.threads()).value(), [&](Value slot) {
                 for (const Sum& sum : sums_) body(sum, {b_, slot});
               });
}

void ColumnSums::clear() {
  for_each_slot(columns_ * context_.schedule.row_threads(), [&](const Sum& sum, Expr slot) {
    store(sum.shared, sum.start + slot, {b_, sum.reducer.identity()[0]});
  });
  b_.barrier();
}

void ColumnSums::add(Tiling& tiling, Values& values, absl::Span<const Vector> vectors) {
  const Row& row = tiling.rows()[0];
  const Expr set = Expr(b_, tiling.row_thread()) * columns_;
  for (const Sum& sum : sums_) {
    std::vector<std::vector<Term>> terms;
    for (const Vector& vector : vectors) {
      std::vector<Term>& own = terms.emplace_back();
      for (int lane = 0; lane < vector.length; ++lane)
        own.push_back(values.term(sum.member, tiling.site(row, vector, lane)));
    }
    for (size_t i = 0; i < vectors.size(); ++i) {
      const Value first =
          (sum.start + set + Expr(b_, context_.addressing.emit(vectors[i].start))).value();
      const Value valid = b_.both(row.valid, vectors[i].valid);
      std::vector<Value> totals =
          context_.addressing.load_run(sum.shared, first, 0, vectors[i].length, valid);
      for (size_t lane = 0; lane < totals.size(); ++lane)
        totals[lane] = sum.reducer.add({totals[lane]}, {terms[i][lane]})[0];
      context_.addressing.store_run(sum.shared, first, 0, totals, valid);
    }
  }
}

void ColumnSums::hand_in() {
  for (int sets = context_.schedule.row_threads() / 2; sets > 0; sets /= 2) {
    b_.barrier();
    const Expr half = columns_ * sets;
    for_each_slot(half, [&](const Sum& sum, Expr slot) {
      const Expr own = sum.start + slot;
      const Expr other = load(sum.shared, own + half);
      store(sum.shared, own, merged(sum, load(sum.shared, own), other));
    });
  }
  b_.barrier();
  for_each_slot(columns_, [&](const Sum& sum, Expr column) {
    store(sum.of_blocks, index(b_.block()) * columns_ + column,
          load(sum.shared, sum.start + column));
  });
}

// Each warp takes some of the blocks, and then one of the columns.
void ColumnSums::merge_blocks() {
  const int side = merged_columns(context_.target);
  constexpr int kAtOnce = 8;
  context_.dynamic_shared_bytes = 0;
  const Expr lane = index(b_.thread()) % side;
  const Expr warp = index(b_.thread()) / side;
  const Expr first_column = index(b_.block()) * side;
  const Expr blocks(b_, context_.addressing.size("blocks", context_.schedule.blocks()));
  const Expr column = first_column + warp;
  const Index own = context_.addressing.bind(column.apply(Op::kMinimum, columns_ - 1).value(),
                                             context_.schedule.inner.extent);
  const Site site{.point = {.row = {own}}};
  Values values(context_);
  for (const Sum& sum : sums_) {
    const Variable total(b_, {b_, sum.reducer.identity()[0]});
    b_.for_range(warp.value(), blocks.value(), blocks.like(int64_t{side} * kAtOnce).value(),
                 [&](Value first) {
                   Expr grown = total.get();
                   for (int64_t i = 0; i < kAtOnce; ++i) {
                     const Expr block = Expr(b_, first) + i * side;
                     const Expr exists = (block < blocks) & (first_column + lane < columns_);
                     grown = merged(sum, grown,
                                    load(sum.of_blocks,
                                         block.apply(Op::kMinimum, blocks - 1) * columns_ +
                                             first_column + lane,
                                         exists));
                   }
                   total.set(grown);
                 });
    const Memory square = context_.shared("square", sum.shared.dtype, int64_t{side} * (side + 1));
    store(square, lane * (side + 1) + warp, total.get());
    b_.barrier();
    const State whole =
        sum.reducer.across_lanes({load(square, warp * (side + 1) + lane).value()}, side);
    values.provide(sum.member.node, site, sum.reducer.finish(whole));
  }
  Stores stores(context_, values);
  stores.add_row(site, ((lane == 0) & (column < columns_)).value(), /*per_column=*/true);
  stores.flush();
}

ir::Part ColumnSums::merging_part(ir::Part part) {
  part.group.domain = ir::Domain::of(part.group.domain.extents(), {0});
  std::erase_if(part.group.members, [](const ir::Member& member) { return !member.per_column; });
  part.schedule.min_blocks_per_sm = 0;
  return part;
}

}  // namespace braze::codegen
