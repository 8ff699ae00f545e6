#include "codegen/matrix/lane_tiles.h"

#include <limits>

#include "codegen/lower/arithmetic.h"
#include "codegen/lower/stores.h"
#include "ir/contraction.h"

namespace braze::codegen {
namespace {

constexpr double kLeastExponent = -70;
constexpr int kTermsAtOnce = 4;

int64_t widest_operand(const MatrixBlock& block) {
  const ir::Graph& graph = block.context.graph;
  int64_t widest = 0;
  for (const NodeId id : block.contractions) {
    const ir::Node& node = graph[id];
    const bool is_attention = node.op == Op::kFusedAttention;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (is_attention ? i < ir::FusedAttention::kLogits
                       : i == ir::ScoreProduct::kValues || i >= ir::ScoreProduct::kLeft)
        widest = std::max(widest, graph[node.operands[i]].type.shape[2]);
    }
  }
  return widest;
}

}  // namespace

LaneTiles::LaneTiles(Context& context)
    : block_(context),
      context_(context),
      b_(context.b),
      lanes_(context.warp_size),
      rows_(context.schedule.rows[1].span()),
      key_tile_(block_.matrix.depth),
      pitch_(ir::round_up(widest_operand(block_), lanes_)),
      batch_(block_.bind(block_.batch, context.schedule.rows[0].extent)),
      keys_(array("keys", key_tile_ * pitch_)) {}

Expr LaneTiles::element(NodeId id, const ir::Coordinates& at, Value mask) {
  const Value value = block_.values.at(id, at, mask);
  block_.values.raise_faults();
  return {b_, value};
}

Index LaneTiles::row(Expr own) {
  return block_.clamped(block_.first_row + own, "query", context_.schedule.rows[1].extent);
}

Index LaneTiles::key(Expr own) {
  return block_.clamped(first_key_ + own, "key", context_.schedule.inner.extent);
}

Expr LaneTiles::key_exists(Expr own) {
  return first_key_ + own < block_.size("keys", context_.schedule.inner.extent);
}

Expr LaneTiles::exp(Expr x) { return {b_, apply(b_, Op::kExp, DType::kF32, {x.value()})}; }

Expr LaneTiles::weight(Expr exponent) {
  const Expr is_tiny = exponent < block_.real(kLeastExponent);
  return is_tiny.select(block_.real(0), exp(is_tiny.select(block_.real(0), exponent)));
}

void LaneTiles::for_each_visited_tile(NodeId table, absl::FunctionRef<void(Expr)> visit) {
  const ir::Dims& shape = context_.graph[table].type.shape;
  repeat(block_.size("key_tiles", shape[2]), 1, [&](Expr tile) {
    const Expr visibility = element(
        table, {batch_, block_.bind(block_.row_tile, shape[1]), block_.bind(tile, shape[2])});
    first_key_ = tile * key_tile_;
    const Expr is_partial = (visibility == ir::FusedAttention::kPartial) |
                            key_exists(block_.number(key_tile_ - 1)).apply(Op::kNot);
    b_.if_then((visibility != ir::FusedAttention::kHidden).value(), [&] { visit(is_partial); });
  });
}

Memory LaneTiles::load_rows(std::string_view name, NodeId operand) {
  const int64_t size = width(operand);
  const Memory tile = array(name, size * rows_);
  for_each_row([&](Expr own) {
    repeat(size, 1, [&](Expr i) {
      store(tile, i * rows_ + own,
            element(operand, {batch_, row(own), block_.bind(i, size)}).as(DType::kF32));
    });
  });
  return tile;
}

Memory LaneTiles::zeros(std::string_view name, int64_t columns) {
  const Memory tile = array(name, columns * rows_);
  repeat(columns * rows_, lanes_,
         [&](Expr first) { store(tile, first + block_.thread, block_.real(0)); });
  return tile;
}

void LaneTiles::fill_keys(NodeId operand, Index batch, bool clears_non_finite) {
  repeat(key_tile_, 1, [&](Expr own) {
    for (int64_t first = 0; first < width(operand); first += lanes_) {
      const Expr column = block_.thread + first;
      const Expr exists = first + lanes_ > width(operand) ? column < width(operand) : Expr();
      const ir::Coordinates at = {batch, key(own), block_.bind(column, width(operand))};
      Expr value = element(operand, at, exists.value()).as(DType::kF32);
      if (clears_non_finite) {
        value = (value.apply(Op::kAbs) < block_.real(std::numeric_limits<double>::infinity()))
                    .select(value, block_.real(0));
      }
      // A repeated key has the weight 0, which would turn an infinity into NaN.
      store(keys_, own * pitch_ + column, key_exists(own).select(value, block_.real(0)));
    }
  });
}

Expr LaneTiles::start_of(const Product& product, Expr place, Expr own) {
  if (!product.accumulates) return block_.real(0);
  const Expr before = load(product.results, place);
  return product.shrink ? before * load(*product.shrink, own) : before;
}

// Half of the registers hold sums.
void LaneTiles::multiply(const Product& product) {
  const int64_t sums = context_.target.vector_registers / 2;
  const int64_t vectors = std::min(rows_ / lanes_, sums / 4);
  const int64_t together = std::min<int64_t>(sums / vectors, ir::kChunkHalves);
  repeat(rows_, vectors * lanes_, [&](Expr first_query) {
    const Expr own = first_query + block_.thread;
    repeat(product.count, together, [&](Expr first) {
      const auto place = [&](int64_t i) {
        return first * rows_ + own + (i / vectors * rows_ + i % vectors * lanes_);
      };
      std::vector<Variable> totals;
      totals.reserve(together * vectors);
      for (int64_t i = 0; i < together * vectors; ++i) {
        totals.emplace_back(b_, start_of(product, place(i), own + i % vectors * lanes_));
      }
      repeat(product.terms, kTermsAtOnce, [&](Expr term) {
        for (int64_t k = 0; k < kTermsAtOnce; ++k) {
          Exprs factors;
          for (int64_t i = 0; i < vectors; ++i)
            factors.push_back(load(product.factors, term * rows_ + own, k * rows_ + i * lanes_));
          for (int64_t i = 0; i < together; ++i) {
            const Expr single = load(keys_, first * product.own_stride + term * product.term_stride,
                                     i * product.own_stride + k * product.term_stride);
            add_products(absl::MakeSpan(totals).subspan(i * vectors, vectors), single, factors,
                         product.skips_zeros);
          }
        }
      });
      for (int64_t i = 0; i < std::ssize(totals); ++i)
        store(product.results, place(i), totals[i].get());
    });
  });
}

void LaneTiles::add_products(absl::Span<const Variable> totals, Expr single, const Exprs& factors,
                             bool skips_zeros) {
  for (size_t i = 0; i < totals.size(); ++i) {
    const Expr before = totals[i].get();
    const Expr after = single.apply(Code::kFma, {factors[i], before});
    totals[i].set(skips_zeros ? (factors[i] != block_.real(0)).select(after, before) : after);
  }
}

void LaneTiles::emit(absl::Span<const Memory> sums, absl::FunctionRef<Finish(Expr)> finish_row) {
  const int64_t columns = context_.schedule.rows[2].extent;
  const Expr rows_left = block_.size("rows", context_.schedule.rows[1].extent) - block_.first_row;
  repeat(rows_left.apply(Op::kMinimum, block_.number(rows_)), 1, [&](Expr own) {
    const Finish finish = finish_row(own);
    repeat(columns, lanes_, [&](Expr first) {
      const Expr column = first + block_.thread;
      const Expr exists = columns % lanes_ == 0 ? Expr() : column < columns;
      const Site site =
          block_.result_site(block_.first_row + own, block_.bind(column, columns), exists.value());
      for (size_t i = 0; i < sums.size(); ++i) {
        const NodeId id = block_.contractions[i];
        const Expr result = finish(block_.load(sums[i], column * rows_ + own, 0, 1, exists)[0]);
        block_.values.provide(id, site, result.as(context_.graph[id].type.dtype).value());
      }
      Stores stores(context_, block_.values);
      stores.add_points({{site}, {exists.value()}});
      stores.flush();
    });
  });
}

}  // namespace braze::codegen
