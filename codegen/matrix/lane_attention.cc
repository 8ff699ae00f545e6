// Attention with online softmax on a CPU. Each lane has a query, so a softmax needs no exchange
// between lanes.
#include <limits>

#include "codegen/matrix/kernels.h"
#include "codegen/matrix/lane_tiles.h"
#include "ir/contraction.h"

namespace braze::codegen {
namespace {

using ir::FusedAttention;

class LaneAttention : LaneTiles {
 public:
  explicit LaneAttention(Context& context)
      : LaneTiles(context),
        node_(context.graph[block_.contractions[0]]),
        form_(FusedAttention::of(node_)),
        queries_(load_rows("queries", node_.operands[FusedAttention::kQueries])),
        sums_(zeros("sums", width(node_.operands[FusedAttention::kValues]))),
        weights_(array("weights", key_tile_ * rows_)),
        greatest_(array("greatest", rows_)),
        total_(zeros("total", 1)),
        shrink_(array("shrink", rows_)),
        has_key_(zeros("has_key", 1)),
        scale_(operand(FusedAttention::kScale, {})) {}

  void lower() {
    // A finite start keeps a stretch of -infinity from giving NaN.
    for_each_row([&](Expr own) {
      store(greatest_, own, block_.real(std::numeric_limits<float>::lowest()));
    });
    for_each_visited_tile(node_.operands[FusedAttention::kTiles],
                          [&](Expr is_partial) { visit(is_partial); });
    for_each_row([&](Expr own) {
      const Expr position = block_.first_row + own;
      block_.store_softmax_state(position, load(greatest_, own), load(total_, own),
                                 position < block_.size("rows", context_.schedule.rows[1].extent));
    });
    emit({sums_}, [&](Expr own) { return normalise(own); });
  }

 private:
  Expr operand(int number, const ir::Coordinates& at) {
    return element(node_.operands[number], at);
  }

  Expr logit(Expr own_query, Expr own_key, Expr is_partial) {
    const ir::Coordinates at = {batch_, row(own_query), key(own_key)};
    const Expr score = load(weights_, own_key * rows_ + own_query);
    block_.values.take_from([&](NodeId id, const ir::Coordinates& /*at*/, Value /*mask*/) {
      return context_.graph[id].op == Op::kScores ? score.value() : kNoValue;
    });
    const Variable result(b_, operand(FusedAttention::kLogits, at));
    block_.values.take_from({});
    if (form_.masking == FusedAttention::Masking::kAdded)
      store(has_key_, own_query,
            operand(FusedAttention::kMask, at).select(block_.real(1), load(has_key_, own_query)));
    b_.if_then(is_partial.value(), [&] {
      Expr is_seen = key_exists(own_key);
      if (form_.masking != FusedAttention::Masking::kAdded)
        is_seen = is_seen & operand(FusedAttention::kMask, at);
      result.set(
          is_seen.select(result.get(), block_.real(-std::numeric_limits<double>::infinity())));
    });
    return result.get();
  }

  // Turns the scores into weights. A NaN is never the greatest, but has NaN as its weight.
  void weigh(Expr own, Expr is_partial) {
    const Expr before = load(greatest_, own);
    const Variable running(b_, before);
    repeat(key_tile_, 1, [&](Expr i) {
      const Expr value = logit(own, i, is_partial);
      store(weights_, i * rows_ + own, value);
      running.set((value > running.get()).select(value, running.get()));
    });
    const Expr greatest = running.get();
    const auto weight_of = [&](Expr value) { return weight((value - greatest) * scale_); };
    const Variable added(b_, block_.real(0));
    repeat(key_tile_, 1, [&](Expr i) {
      const Expr value = weight_of(load(weights_, i * rows_ + own));
      store(weights_, i * rows_ + own, value);
      added.set(added.get() + value);
    });
    store(greatest_, own, greatest);
    store(shrink_, own, weight_of(before));
    store(total_, own, load(total_, own).apply(Code::kFma, {weight_of(before), added.get()}));
  }

  void visit(Expr is_partial) {
    const Index batch = context_.pool.divide(batch_, form_.heads_per_key);
    const NodeId keys = node_.operands[FusedAttention::kKeys];
    const NodeId values = node_.operands[FusedAttention::kValues];
    fill_keys(keys, batch);
    multiply({weights_, key_tile_, pitch_, queries_, width(keys), 1});
    for_each_row([&](Expr own) { weigh(own, is_partial); });
    fill_keys(values, batch);
    Product product{sums_, width(values), 1, weights_, key_tile_, pitch_, true, shrink_};
    if (form_.masking != FusedAttention::Masking::kValuesToo) return multiply(product);
    b_.if_then(is_partial.apply(Op::kNot).value(), [&] { multiply(product); });
    product.skips_zeros = true;
    b_.if_then(is_partial.value(), [&] { multiply(product); });
  }

  // If it overflows, the keys rightly get no weight. An infinite sink gives NaN, as in a softmax.
  Expr sink_weight(Expr own) {
    const Expr sink = operand(FusedAttention::kSinks, {batch_, row(own), context_.pool.literal(0)});
    return sink.apply(Op::kMaximum, block_.real(0))
        .apply(Code::kFma, {block_.real(0), exp(sink - load(greatest_, own) * scale_)});
  }

  Finish normalise(Expr own) {
    const Expr total = load(total_, own);
    const Expr divisor = form_.has_sinks ? total + sink_weight(own) : total;
    Expr counts =
        form_.masking == FusedAttention::Masking::kNone ? Expr() : total != block_.real(0);
    if (form_.masking == FusedAttention::Masking::kAdded)
      counts = counts & (load(has_key_, own) != block_.real(0));
    return [=, this](Expr sum) {
      Expr share = sum / divisor;
      // On the other routes, an infinite value that is seen through such a mask gives NaN.
      if (form_.masking == FusedAttention::Masking::kValuesToo)
        share = share.apply(Code::kFma, {block_.real(0), share});
      return Expr(b_, b_.select(counts.value(), share.value(), block_.real(0).value()));
    };
  }

  const ir::Node& node_;
  FusedAttention form_;
  Memory queries_;
  Memory sums_;
  Memory weights_;
  // By query.
  Memory greatest_;
  Memory total_;
  Memory shrink_;  // the factor for what the earlier tiles gave
  Memory has_key_;
  Expr scale_;
};

}  // namespace

void lower_lane_attention(Context& context) { LaneAttention(context).lower(); }

}  // namespace braze::codegen
