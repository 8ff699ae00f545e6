// Attention with online softmax on a CPU. Each lane has a query, so a softmax needs no exchange
// between lanes, and both products multiply vectors of queries by single elements of the keys or
// the values. Tiles are f32 arrays on the stack, and all but that of the keys have the queries
// last.
#include <limits>

#include "codegen/lower/arithmetic.h"
#include "codegen/lower/stores.h"
#include "codegen/matrix/block.h"
#include "codegen/matrix/kernels.h"
#include "ir/contraction.h"

namespace braze::codegen {
namespace {

using ir::FusedAttention;

// Smaller weights count for nothing, and would lead to subnormals, which are slow.
constexpr double kLeastExponent = -70;
constexpr int kTermsAtOnce = 4;

class LaneAttention {
 public:
  explicit LaneAttention(Context& context)
      : block_(context),
        context_(context),
        b_(context.b),
        node_(context.graph[block_.contractions[0]]),
        form_(FusedAttention::of(node_)),
        lanes_(context.warp_size),
        rows_(form_.row_tile),
        key_count_(context.schedule.inner.extent),
        pitch_(ir::round_up(std::max(width(FusedAttention::kKeys), width(FusedAttention::kValues)),
                            lanes_)),
        batch_(block_.bind(block_.batch, context.schedule.rows[0].extent)),
        queries_(array("queries", width(FusedAttention::kKeys) * rows_)),
        sums_(array("sums", width(FusedAttention::kValues) * rows_)),
        weights_(array("weights", form_.key_tile * rows_)),
        keys_(array("keys", form_.key_tile * pitch_)),
        greatest_(array("greatest", rows_)),
        total_(array("total", rows_)),
        shrink_(array("shrink", rows_)),
        has_key_(array("has_key", rows_)),
        scale_(element(FusedAttention::kScale, {})) {}

  void lower() {
    start();
    const ir::Dims& table = context_.graph[node_.operands[FusedAttention::kTiles]].type.shape;
    repeat(block_.size("key_tiles", table[2]), 1, [&](Expr tile) {
      const Expr visibility =
          element(FusedAttention::kTiles,
                  {batch_, block_.bind(block_.row_tile, table[1]), block_.bind(tile, table[2])});
      first_key_ = tile * form_.key_tile;
      const Expr is_partial = (visibility == FusedAttention::kPartial) |
                              (first_key_ + form_.key_tile > block_.size("keys", key_count_));
      b_.if_then((visibility != FusedAttention::kHidden).value(), [&] { visit(is_partial); });
    });
    emit();
  }

 private:
  // results[i][query] += the sum over k of keys_[i * own_stride + k * term_stride] *
  // factors[k][query]
  struct Product {
    Memory results;
    int64_t count;
    int64_t own_stride;
    Memory factors;
    int64_t terms;
    int64_t term_stride;
    bool accumulates = false;  // onto the results, times shrink_
    bool skips_zeros = false;  // among the factors, whatever they multiply
  };

  [[nodiscard]] int64_t width(int operand) const {
    return context_.graph[node_.operands[operand]].type.shape[2];
  }
  Memory array(std::string_view name, int64_t elements) {
    return context_.shared(name, DType::kF32, elements);
  }
  Expr load(const Memory& memory, Expr index, int64_t immediate = 0) {
    return block_.load(memory, index, immediate)[0];
  }
  void store(const Memory& memory, Expr index, Expr value) {
    block_.store(memory, index, 0, {value});
  }
  void repeat(Expr end, int64_t step, absl::FunctionRef<void(Expr)> body) {
    block_.for_range(block_.number(0), end, block_.number(step), body);
  }
  void repeat(int64_t end, int64_t step, absl::FunctionRef<void(Expr)> body) {
    repeat(block_.number(end), step, body);
  }

  Expr element(int operand, const ir::Coordinates& at, Value mask = kNoValue) {
    const Value value = block_.values.at(node_.operands[operand], at, mask);
    block_.values.raise_faults();
    return {b_, value};
  }
  Index query(Expr own) {
    return block_.clamped(block_.first_row + own, "query", context_.schedule.rows[1].extent);
  }
  Index key(Expr own) { return block_.clamped(first_key_ + own, "key", key_count_); }
  void for_each_query(absl::FunctionRef<void(Expr)> body) {
    repeat(rows_, lanes_, [&](Expr first) { body(first + block_.thread); });
  }
  Expr exp(Expr x) { return {b_, apply(b_, Op::kExp, DType::kF32, {x.value()})}; }

  void start() {
    const Expr zero = block_.real(0);
    for_each_query([&](Expr own) {
      const int64_t head = width(FusedAttention::kQueries);
      repeat(head, 1, [&](Expr i) {
        store(queries_, i * rows_ + own,
              element(FusedAttention::kQueries, {batch_, query(own), block_.bind(i, head)})
                  .as(DType::kF32));
      });
      repeat(width(FusedAttention::kValues), 1,
             [&](Expr i) { store(sums_, i * rows_ + own, zero); });
      // A finite start keeps a stretch of -infinity from giving NaN.
      store(greatest_, own, block_.real(std::numeric_limits<float>::lowest()));
      store(total_, own, zero);
      store(has_key_, own, zero);
    });
  }

  // Keys past the end repeat the last.
  void fill(int operand) {
    repeat(form_.key_tile, 1, [&](Expr own) {
      for (int64_t first = 0; first < width(operand); first += lanes_) {
        const Expr column = block_.thread + first;
        const Expr exists = first + lanes_ > width(operand) ? column < width(operand) : Expr();
        const ir::Coordinates at = {context_.pool.divide(batch_, form_.heads_per_key), key(own),
                                    block_.bind(column, width(operand))};
        store(keys_, own * pitch_ + column, element(operand, at, exists.value()).as(DType::kF32));
      }
    });
  }

  // Half of the registers hold sums.
  void multiply(const Product& product) {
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
        for (int64_t i = 0; i < together * vectors; ++i) {
          totals.emplace_back(b_, product.accumulates ? load(product.results, place(i)) *
                                                            load(shrink_, own, i % vectors * lanes_)
                                                      : block_.real(0));
        }
        repeat(product.terms, kTermsAtOnce, [&](Expr term) {
          for (int64_t k = 0; k < kTermsAtOnce; ++k) {
            Exprs factors;
            for (int64_t i = 0; i < vectors; ++i)
              factors.push_back(load(product.factors, term * rows_ + own, k * rows_ + i * lanes_));
            for (int64_t i = 0; i < together; ++i) {
              const Expr single =
                  load(keys_, first * product.own_stride + term * product.term_stride,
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

  void add_products(absl::Span<const Variable> totals, Expr single, const Exprs& factors,
                    bool skips_zeros) {
    for (size_t i = 0; i < totals.size(); ++i) {
      const Expr before = totals[i].get();
      const Expr after = single.apply(Code::kFma, {factors[i], before});
      totals[i].set(skips_zeros ? (factors[i] != block_.real(0)).select(after, before) : after);
    }
  }

  Expr logit(Expr own_query, Expr own_key, Expr is_partial) {
    const ir::Coordinates at = {batch_, query(own_query), key(own_key)};
    const Expr score = load(weights_, own_key * rows_ + own_query);
    block_.values.take_from([&](NodeId id, const ir::Coordinates& /*at*/, Value /*mask*/) {
      return context_.graph[id].op == Op::kScores ? score.value() : kNoValue;
    });
    const Variable result(b_, element(FusedAttention::kLogits, at));
    block_.values.take_from({});
    if (form_.masking == FusedAttention::Masking::kAdded)
      store(has_key_, own_query,
            element(FusedAttention::kMask, at).select(block_.real(1), load(has_key_, own_query)));
    b_.if_then(is_partial.value(), [&] {
      Expr is_seen = first_key_ + own_key < block_.size("keys", key_count_);
      if (form_.masking != FusedAttention::Masking::kAdded)
        is_seen = is_seen & element(FusedAttention::kMask, at);
      result.set(
          is_seen.select(result.get(), block_.real(-std::numeric_limits<double>::infinity())));
    });
    return result.get();
  }

  // Turns the scores into weights. A NaN is never the greatest, but has NaN as its weight.
  void weigh(Expr own, Expr is_partial) {
    const Expr before = load(greatest_, own);
    const Variable running(b_, before);
    repeat(form_.key_tile, 1, [&](Expr i) {
      const Expr value = logit(own, i, is_partial);
      store(weights_, i * rows_ + own, value);
      running.set((value > running.get()).select(value, running.get()));
    });
    const Expr greatest = running.get();
    const auto weight = [&](Expr value) {
      const Expr exponent = (value - greatest) * scale_;
      const Expr is_tiny = exponent < block_.real(kLeastExponent);
      return is_tiny.select(block_.real(0), exp(is_tiny.select(block_.real(0), exponent)));
    };
    const Variable added(b_, block_.real(0));
    repeat(form_.key_tile, 1, [&](Expr i) {
      const Expr value = weight(load(weights_, i * rows_ + own));
      store(weights_, i * rows_ + own, value);
      added.set(added.get() + value);
    });
    store(greatest_, own, greatest);
    store(shrink_, own, weight(before));
    store(total_, own, load(total_, own).apply(Code::kFma, {weight(before), added.get()}));
  }

  void visit(Expr is_partial) {
    fill(FusedAttention::kKeys);
    multiply({weights_, form_.key_tile, pitch_, queries_, width(FusedAttention::kKeys), 1});
    for_each_query([&](Expr own) { weigh(own, is_partial); });
    fill(FusedAttention::kValues);
    Product product{sums_, width(FusedAttention::kValues), 1, weights_, form_.key_tile, pitch_,
                    true};
    if (form_.masking != FusedAttention::Masking::kValuesToo) return multiply(product);
    b_.if_then(is_partial.apply(Op::kNot).value(), [&] { multiply(product); });
    product.skips_zeros = true;
    b_.if_then(is_partial.value(), [&] { multiply(product); });
  }

  // If it overflows, the keys rightly get no weight. An infinite sink gives NaN, as in a softmax.
  Expr sink_weight(Expr own) {
    const Expr sink =
        element(FusedAttention::kSinks, {batch_, query(own), context_.pool.literal(0)});
    return sink.apply(Op::kMaximum, block_.real(0))
        .apply(Code::kFma, {block_.real(0), exp(sink - load(greatest_, own) * scale_)});
  }

  // Here the lanes run along a row of the result.
  void emit() {
    const int64_t columns = context_.schedule.rows[2].extent;
    const Expr rows_left = block_.size("rows", context_.schedule.rows[1].extent) - block_.first_row;
    repeat(rows_left.apply(Op::kMinimum, block_.number(rows_)), 1, [&](Expr own) {
      const Expr total = load(total_, own);
      const Expr divisor = form_.has_sinks ? total + sink_weight(own) : total;
      Expr counts =
          form_.masking == FusedAttention::Masking::kNone ? Expr() : total != block_.real(0);
      if (form_.masking == FusedAttention::Masking::kAdded)
        counts = counts & (load(has_key_, own) != block_.real(0));
      repeat(columns, lanes_, [&](Expr first) {
        const Expr column = first + block_.thread;
        const Expr exists = columns % lanes_ == 0 ? Expr() : column < columns;
        Expr share = block_.load(sums_, column * rows_ + own, 0, 1, exists)[0] / divisor;
        // On the other routes, an infinite value that is seen through such a mask gives NaN.
        if (form_.masking == FusedAttention::Masking::kValuesToo)
          share = share.apply(Code::kFma, {block_.real(0), share});
        const Site site = block_.result_site(block_.first_row + own, block_.bind(column, columns),
                                             exists.value());
        block_.values.provide(
            block_.contractions[0], site,
            b_.cast(b_.select(counts.value(), share.value(), block_.real(0).value()),
                    node_.type.dtype));
        Stores stores(context_, block_.values);
        stores.add_points({{site}, {exists.value()}});
        stores.flush();
      });
    });
  }

  MatrixBlock block_;
  Context& context_;
  Builder& b_;
  const ir::Node& node_;
  FusedAttention form_;
  int64_t lanes_;
  int64_t rows_;
  int64_t key_count_;
  int64_t pitch_;  // of keys_
  Index batch_;
  Memory queries_;
  Memory sums_;
  Memory weights_;
  Memory keys_;  // or values
  // By query.
  Memory greatest_;
  Memory total_;
  Memory shrink_;  // the factor for what the earlier tiles gave
  Memory has_key_;
  Expr scale_;
  Expr first_key_;
};

}  // namespace

void lower_lane_attention(Context& context) { LaneAttention(context).lower(); }

}  // namespace braze::codegen
