#include "codegen/matrix/results.h"

#include <limits>
#include <numeric>

#include "codegen/lower/combine.h"
#include "codegen/lower/stores.h"

namespace braze::codegen {
namespace {

// A thread has the loads of this many runs, or of this many splits, under way together.
constexpr int kRunsAtOnce = 4;
constexpr int kSplitValuesAtOnce = 64;
constexpr int kMostSplitsAtOnce = 16;

}  // namespace

TileResults::TileResults(MatrixBlock& block, Staging staging, std::optional<Softmax> softmax)
    : block_(block),
      b_(block.b),
      softmax_(std::move(softmax)),
      first_thread_(staging.first_thread),
      rows_(static_cast<int>(block.schedule.rows[1].span())),
      columns_(static_cast<int>(block.schedule.rows[2].span())),
      width_(block.schedule.rows[2].vector_width),
      pitch_(columns_ * static_cast<int>(block.contractions.size()) + ir::kPlanePadding),
      planes_(block.context.shared("planes", block.matrix.staged, 0)),
      first_element_(staging.first_byte / byte_size(planes_.dtype)) {
  int64_t& bytes = block.context.dynamic_shared_bytes;
  bytes = std::max<int64_t>(bytes, staging.first_byte + int64_t{byte_size(planes_.dtype)} *
                                                            block.matrix.planes * rows_ * pitch_);
  if (!block.matrix.may_split) return;
  splits_ = block.context.scratch(
      "of_block", DType::kF32,
      block.schedule.splits > 1 ? block.schedule.blocks() * rows_ * pitch_ : 0);
}

void TileResults::put(Expr plane, Expr row, Expr column, int contraction, const Exprs& neighbours) {
  block_.store(planes_, (plane * rows_ + row) * pitch_ + column, int64_t{contraction} * columns_,
               neighbours);
}

void TileResults::put_rows(Expr plane, Expr first_row, int contraction,
                           absl::Span<const Value> sums) {
  const Expr first =
      (plane * rows_ + first_row + block_.quad) * pitch_ + block_.place * 2 + first_element_;
  const auto staged = [&](int i) { return Expr(b_, b_.read(sums[i])).as(planes_.dtype); };
  for (int i = 0; i < std::ssize(sums); i += 2) {
    block_.store(planes_, first,
                 contraction * columns_ + i / 4 * ir::kStepColumns + i % 4 * 4 * pitch_,
                 {staged(i), staged(i + 1)});
  }
}

void TileResults::put_softmax(Expr plane, Expr row, Expr greatest, Expr total) {
  block_.store(planes_, (plane * rows_ + row) * pitch_, columns_, {greatest, total},
               block_.place == 0);
}

Exprs TileResults::identity() {
  Exprs state(width_ * block_.contractions.size(), block_.real(0));
  if (softmax_)
    state.insert(state.end(), {block_.real(std::numeric_limits<float>::lowest()), block_.real(0)});
  return state;
}

Exprs TileResults::load(const Memory& memory, Expr plane, const Item& item, Expr mask) {
  const Expr row = (plane * rows_ + item.row.as(plane.dtype())) * pitch_ + first_element_;
  Exprs state;
  for (int64_t i = 0; i < std::ssize(block_.contractions); ++i)
    std::ranges::copy(
        block_.load(memory, row + item.column.as(row.dtype()), i * columns_, width_, mask),
        std::back_inserter(state));
  if (softmax_)
    std::ranges::copy(block_.load(memory, row, columns_, 2, mask), std::back_inserter(state));
  return state;
}

// For attention, this is the step of online softmax.
Exprs TileResults::merge(const std::vector<Exprs>& states) {
  Exprs merged = states[0];
  if (states.size() == 1) return merged;
  if (!softmax_) {
    for (size_t s = 1; s < states.size(); ++s) {
      for (size_t i = 0; i < merged.size(); ++i) merged[i] = merged[i] + states[s][i];
    }
    return merged;
  }
  Expr& greatest = merged[width_];
  for (size_t s = 1; s < states.size(); ++s)
    greatest = greatest.apply(Op::kMaximum, states[s][width_]);
  for (size_t s = 0; s < states.size(); ++s) {
    const Expr weight =
        ((states[s][width_] - greatest) * softmax_->exponent).apply(Code::kRoughExp2);
    for (int i = 0; i < std::ssize(merged); ++i) {
      if (i != width_)
        merged[i] =
            s == 0 ? merged[i] * weight : states[s][i].apply(Code::kFma, {weight, merged[i]});
    }
  }
  return merged;
}

Exprs TileResults::own_sums(const Item& item) {
  std::vector<Exprs> states;
  states.reserve(block_.matrix.planes);
  for (int plane = 0; plane < block_.matrix.planes; ++plane)
    states.push_back(load(planes_, block_.number(plane), item, item.exists));
  Run run{block_.first_row + item.row, block_.first_column + item.column, merge(states)};
  if (softmax_ && softmax_->on_own) softmax_->on_own(run);
  return std::move(run.sums);
}

Exprs TileResults::sums_of_splits(const Item& item) {
  const Exprs nothing = identity();
  std::vector<Variable> totals;
  totals.reserve(nothing.size());
  for (const Expr& value : nothing) totals.emplace_back(b_, value);
  const auto current = [&] {
    Exprs state;
    for (const Variable& total : totals) state.push_back(total.get());
    return state;
  };
  const int at_once =
      std::min(kMostSplitsAtOnce, kSplitValuesAtOnce / static_cast<int>(nothing.size()));
  const Expr splits = block_.size("splits", block_.schedule.splits);
  block_.for_range(block_.number(0), splits, block_.number(at_once), [&](Expr first) {
    std::vector<Exprs> states = {current()};
    for (int i = 0; i < at_once; ++i) {
      const Expr exists = first + i < splits;
      Exprs& state = states.emplace_back(
          load(splits_, block_.wide(block_.tile * splits + first + i), item, exists));
      if (softmax_) state[width_] = exists.select(state[width_], nothing[width_]);
    }
    const Exprs merged = merge(states);
    for (size_t i = 0; i < totals.size(); ++i) totals[i].set(merged[i]);
  });
  return current();
}

void TileResults::hand_in(const Item& item, const Exprs& sums) {
  const Expr row = (block_.wide({b_, b_.block()}) * rows_ + block_.wide(item.row)) * pitch_;
  auto next = sums.begin();
  for (int64_t i = 0; i < std::ssize(block_.contractions); ++i, next += width_)
    block_.store(splits_, row + block_.wide(item.column), i * columns_, {next, next + width_});
  if (softmax_) block_.store(splits_, row, columns_, {next, sums.end()}, item.column == 0);
}

void TileResults::emit(const std::vector<Item>& items, std::vector<Exprs> sums) {
  Context& context = block_.context;
  Points points;
  for (size_t number = 0; number < items.size(); ++number) {
    const Item& item = items[number];
    Run run{block_.first_row + item.row, block_.first_column + item.column, std::move(sums[number]),
            item.exists};
    if (softmax_) softmax_->on_final(run);
    const std::vector<Position> columns =
        block_.run_from(run.column, width_, "columns", block_.schedule.rows[2].extent);
    // A mask would keep the rows from sharing the loads that depend only on the column.
    const Expr row =
        number == 0 ? run.row : item.exists.select(run.row, block_.first_row + items[0].row);
    for (int i = 0; i < width_; ++i) {
      const Site& site =
          points.sites.emplace_back(block_.result_site(row, columns[i].index, columns[i].mask));
      points.valid.push_back(b_.both(item.exists.value(), columns[i].mask));
      for (size_t c = 0; c < block_.contractions.size(); ++c) {
        const NodeId id = block_.contractions[c];
        block_.values.provide(id, site,
                              run.sums[c * width_ + i].as(context.graph[id].type.dtype).value());
      }
    }
  }
  Stores stores(context, block_.values);
  stores.add_points(points);
  stores.flush();
}

// A thread goes down its columns, so what depends only on those, such as a bias, is loaded once.
void TileResults::for_each_item(absl::FunctionRef<void(const std::vector<Item>&)> body) {
  const int threads = block_.schedule.threads() - first_thread_;
  const int across = std::gcd(columns_ / width_, threads);
  const int64_t down = threads / across;
  const Expr thread = (block_.thread - first_thread_).as(DType::kU32);
  const Expr rows_left = block_.size("rows", block_.schedule.rows[1].extent) - block_.first_row;
  const Expr end = rows_left.apply(Op::kMinimum, block_.number(rows_));
  const bool has_loads = block_.context.group.members.size() > block_.contractions.size();
  // The warps of a pipeline's epilogue have fewer registers.
  const int most =
      first_thread_ > 0 ? 2 / static_cast<int>(block_.contractions.size()) : kRunsAtOnce;
  // Short runs take more rows, so that a thread has as many elements under way.
  const int at_once =
      block_.matrix.may_split || rows_ <= down
          ? 1
          : (has_loads ? most : 1) * (block_.matrix.stages > 0 ? ir::kChunkHalves / width_ : 1);
  const auto go_down = [&](Expr column) {
    block_.for_range(
        (thread / across).as(DType::kI32), end, block_.number(down * at_once), [&](Expr first) {
          std::vector<Item> items;
          items.reserve(at_once);
          for (int i = 0; i < at_once; ++i)
            items.push_back({i == 0 ? Expr() : first + i * down < end, first + i * down, column});
          body(items);
        });
  };
  const Expr column = (thread % across).as(DType::kI32) * width_;
  if (across * width_ == columns_) return go_down(column);
  block_.for_range(column, block_.number(columns_), block_.number(int64_t{across} * width_),
                   go_down);
}

void TileResults::emit_tile() {
  for_each_item([&](const std::vector<Item>& items) {
    std::vector<Exprs> sums;
    sums.reserve(items.size());
    for (const Item& item : items) sums.push_back(own_sums(item));
    emit(items, std::move(sums));
  });
}

// With splits, the two rounds of a loop share one copy of the epilogue.
void TileResults::finish() {
  b_.barrier();
  if (!block_.matrix.may_split) return emit_tile();
  const Expr is_shared = block_.size("splits", block_.schedule.splits) > 1;
  const Variable is_own(b_, {b_, b_.integer(DType::kBool, 1)});
  b_.repeat_until([&] {
    const Expr own = is_own.get();
    const Expr hands_in = own & is_shared;
    for_each_item([&](const std::vector<Item>& items) {
      std::vector<Variable> state;
      for (const Expr& value : identity()) state.emplace_back(b_, value);
      const auto take = [&](const Exprs& sums) {
        for (size_t i = 0; i < state.size(); ++i) state[i].set(sums[i]);
      };
      b_.if_then(own.value(), [&] { take(own_sums(items[0])); });
      b_.if_then(own.apply(Op::kNot).value(), [&] { take(sums_of_splits(items[0])); });
      Exprs sums;
      for (const Variable& variable : state) sums.push_back(variable.get());
      b_.if_then(hands_in.value(), [&] { hand_in(items[0], sums); });
      b_.if_then(hands_in.apply(Op::kNot).value(), [&] { emit(items, {sums}); });
    });
    const Variable is_done(b_, {b_, b_.integer(DType::kBool, 1)});
    b_.if_then(hands_in.value(), [&] {
      is_done.set(Expr(b_, arrives_last(block_.context, block_.tile.value())).apply(Op::kNot));
    });
    is_own.set(own.like(0));
    return is_done.get().value();
  });
}

}  // namespace braze::codegen
