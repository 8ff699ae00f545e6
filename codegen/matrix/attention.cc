// Attention with online softmax, which stores no scores. A warp keeps 16 queries and their results
// in registers, and the block's tiles of keys and values pass through shared memory. With few
// queries, all the warps have the same ones, and each takes a part of every tile.
//
// Where products are asynchronous, the values lag one tile behind the keys. The product with them
// then runs while the warp works out the next tile's weights.
//
// A hidden key has the weight 0, but 0 times NaN is NaN. So what is not finite is cleared from the
// values of a tile that is partly hidden. The rare block that has cleared any goes through those
// tiles again at its end, and spoils the results that they would have reached.
#include <limits>
#include <numbers>

#include "codegen/matrix/kernels.h"
#include "codegen/matrix/results.h"
#include "codegen/matrix/tiles.h"
#include "codegen/matrix/visited_tiles.h"
#include "ir/contraction.h"

namespace braze::codegen {
namespace {

using ir::FusedAttention;
using Masking = FusedAttention::Masking;

class AttentionKernel {
 public:
  explicit AttentionKernel(Context& context)
      : block_(context),
        tiles_(block_),
        context_(context),
        b_(context.b),
        node_(context.graph[block_.contractions[0]]),
        form_(FusedAttention::of(node_)),
        key_count_(context.schedule.inner.extent),
        head_size_(static_cast<int>(shape(FusedAttention::kQueries)[2])),
        warp_keys_(block_.matrix.depth / block_.matrix.planes),
        batch_(block_.bind(block_.batch, context.schedule.rows[0].extent)),
        keys_{block_.number(0), block_.matrix.depth,
              static_cast<int>(ir::round_up(head_size_, ir::kPanelHalves))},
        values_{block_.number(int64_t{2} * keys_.chunks()), block_.matrix.depth,
                static_cast<int>(context.schedule.rows[2].span())},
        has_cleared_(context.shared("has_cleared", DType::kBool, 1)) {
    const bool shares_rows = block_.matrix.planes > 1;
    warp_row_ = shares_rows ? block_.number(0) : block_.warp * ir::kWarpRows;
    plane_ = shares_rows ? block_.warp : block_.number(0);
    scale_ = {b_, block_.values.at(node_.operands[FusedAttention::kScale], {}, kNoValue)};
    exponent_ = (scale_ * block_.real(std::numbers::log2e)).named("exponent");
    context.dynamic_shared_bytes =
        int64_t{2} * (keys_.chunks() + values_.chunks()) * ir::kChunkBytes;
  }

  void lower() {
    TileResults results(block_, softmax());
    if (form_.masking == Masking::kValuesToo)
      block_.store(has_cleared_, block_.number(0), 0, {{b_, b_.integer(DType::kBool, 0)}},
                   block_.thread == 0);
    load_queries();
    visited_.emplace(block_, node_.operands[FusedAttention::kTiles]);
    scores_ = block_.zeroed_variables(warp_keys_ / 2, DType::kF32, "score");
    weights_ = block_.zeroed_variables(warp_keys_ / 4, DType::kU32, "weights");
    sums_ = block_.zeroed_variables(values_.columns / 2, DType::kF32, "sum");
    for (Row& row : rows_) {
      // A finite start keeps a stretch of -infinity from giving NaN.
      row.greatest = b_.named(
          b_.variable(block_.real(std::numeric_limits<float>::lowest()).value()), "greatest");
      row.total = b_.named(b_.variable(block_.real(0).value()), "total");
    }
    block_.matrix.is_async ? visit_with_lag() : visit_in_order();
    tiles_.await_copies(0);
    results.put_rows(plane_, warp_row_, 0, sums_);
    for (const int i : {0, 1}) {
      results.put_softmax(plane_, warp_row_ + block_.quad + int64_t{8} * i, read(rows_[i].greatest),
                          over_quad(Op::kAdd, read(rows_[i].total)));
    }
    results.finish();
  }

 private:
  using Entry = VisitedTiles::Entry;
  struct Row {
    Index index;
    Value greatest;
    Value total;  // of this lane's weights
  };

  [[nodiscard]] const ir::Dims& shape(int operand) const {
    return context_.graph[node_.operands[operand]].type.shape;
  }
  Expr read(Value variable) { return {b_, b_.read(variable)}; }
  static Expr over_quad(Op op, Expr value) {
    for (const int distance : {1, 2})
      value = value.apply(op, value.exchange(Code::kShuffleXor, distance));
    return value;
  }

  void load_queries() {
    for (const int i : {0, 1}) {
      rows_[i].index = block_.clamped(block_.first_row + warp_row_ + block_.quad + int64_t{8} * i,
                                      "query", context_.schedule.rows[1].extent);
    }
    const Index place = block_.bind(block_.place * 2, ir::kChunkHalves, 2);
    std::vector<Value> pairs;
    for (int column = 0; column < ir::round_up(head_size_, ir::kStepDepth);
         column += ir::kChunkHalves) {
      for (const Row& row : rows_) {
        const auto at = [&](int i) {
          return ir::Coordinates{batch_, row.index,
                                 context_.pool.add(place, context_.pool.literal(column + i))};
        };
        pairs.push_back(column < head_size_ ? block_.word(node_.operands[FusedAttention::kQueries],
                                                          {{at(0), kNoValue}, {at(1), kNoValue}})
                                            : b_.bits(DType::kU32, 0));
      }
    }
    block_.values.raise_faults();
    for (const Value pair : pairs) queries_.push_back(b_.named(b_.variable(pair), "query"));
  }

  // Each of the two has two tiles, which take turns.
  void fill(int operand, Expr turn, const Entry& entry) {
    tiles_.fill((operand == FusedAttention::kKeys ? keys_ : values_)[turn & 1],
                {.operand = node_.operands[operand],
                 .batch = context_.pool.divide(batch_, form_.heads_per_key),
                 .first_row = entry.first_key,
                 .first_column = block_.number(0),
                 .mask = entry.exists.value()});
  }

  void multiply_keys(Expr turn) {
    tiles_.multiply(scores_, {.pairs = queries_},
                    {.tile = keys_[turn & 1].from_row(plane_ * warp_keys_)}, head_size_,
                    /*overwrites=*/true);
  }

  void multiply_values(Expr turn) {
    tiles_.multiply(
        sums_, {.pairs = weights_},
        {.tile = values_[turn & 1].from_row(plane_ * warp_keys_), .is_transposed = true},
        warp_keys_);
  }

  void await_tiles(Expr values_turn, Expr is_partial) {
    tiles_.await_copies(0, [&] {
      if (form_.masking == Masking::kValuesToo)
        b_.if_then(is_partial.value(), [&] { clear_values(values_turn); });
    });
  }

  void visit_in_order() {
    const auto fill_both = [&](Expr turn) {
      const Entry entry = (*visited_)[turn];
      b_.if_then(entry.exists.value(), [&] {
        fill(FusedAttention::kKeys, turn, entry);
        fill(FusedAttention::kValues, turn, entry);
      });
      block_.issue(Code::kCommitCopies);
    };
    fill_both(block_.number(0));
    block_.for_range(block_.number(0), visited_->count(), block_.number(1), [&](Expr turn) {
      const Entry entry = (*visited_)[turn];
      await_tiles(turn, entry.is_partial);
      fill_both(turn + 1);
      multiply_keys(turn);
      keep(weigh(entry));
      multiply_values(turn);
    });
  }

  void visit_with_lag() {
    const Expr zero = block_.number(0);
    fill(FusedAttention::kKeys, zero, (*visited_)[zero]);
    // The first turn multiplies weights of 0 by these.
    for (const Expr& chunk : tiles_.own_chunks(values_[block_.number(1)]))
      tiles_.store_chunk(chunk, Exprs(4, zero.as(DType::kU32)));
    block_.issue(Code::kCommitCopies);
    const Variable was_partial(b_, zero.as(DType::kBool));
    block_.for_range(zero, visited_->count(), block_.number(1), [&](Expr turn) {
      const Entry entry = (*visited_)[turn];
      const Entry next = (*visited_)[turn + 1];
      await_tiles(turn + 1, was_partial.get());
      multiply_keys(turn);
      multiply_values(turn + 1);
      fill(FusedAttention::kKeys, turn + 1, next);
      fill(FusedAttention::kValues, turn, {.first_key = entry.first_key});
      block_.issue(Code::kCommitCopies);
      tiles_.await_products(1, scores_);
      const Weights weights = weigh(entry);
      std::vector<Value> in_use = sums_;
      in_use.insert(in_use.end(), weights_.begin(), weights_.end());
      tiles_.await_products(0, in_use);
      keep(weights);
      was_partial.set(entry.is_partial);
    });
    await_tiles(visited_->count() + 1, was_partial.get());
    multiply_values(visited_->count() + 1);
    tiles_.await_products(0, sums_);
  }

  template <class Visit>
  void for_each_score(const Entry& entry, Visit visit) {
    block_.for_each_score(batch_, {rows_[0].index, rows_[1].index},
                          entry.first_key + plane_ * warp_keys_, warp_keys_, visit);
  }

  struct Weights {
    Exprs of_keys;
    std::array<Expr, 2> shrink;  // by row: the factor for what the earlier tiles gave
  };

  Weights weigh(const Entry& entry) {
    std::vector<Value> logits;
    for_each_score(entry, [&](int i, const ir::Coordinates& at, Expr /*exists*/, Value mask) {
      const Value score = b_.read(scores_[i]);
      block_.values.take_from([&](NodeId id, const ir::Coordinates& /*at*/, Value /*mask*/) {
        return context_.graph[id].op == Op::kScores ? score : kNoValue;
      });
      logits.push_back(block_.values.at(node_.operands[FusedAttention::kLogits], at, mask));
      block_.values.take_from({});
    });
    for (size_t i = 0; i < scores_.size(); ++i) b_.write(scores_[i], logits[i]);
    b_.if_then(entry.is_partial.value(), [&] {
      Exprs masked;
      for_each_score(entry, [&](int i, const ir::Coordinates& at, Expr is_seen, Value mask) {
        if (form_.masking == Masking::kScores || form_.masking == Masking::kValuesToo)
          is_seen =
              is_seen & Expr(b_, block_.values.at(node_.operands[FusedAttention::kMask], at, mask));
        masked.push_back(is_seen.select(read(scores_[i]),
                                        block_.real(-std::numeric_limits<double>::infinity())));
      });
      for (size_t i = 0; i < scores_.size(); ++i) b_.write(scores_[i], masked[i].value());
    });
    Weights weights;
    for (const Value score : scores_) weights.of_keys.push_back(read(score));
    for (const int row : {0, 1}) weights.shrink[row] = update_softmax(row, weights.of_keys);
    return weights;
  }

  // Turns the row's logits into weights. Subtracting first keeps huge logits exact.
  Expr update_softmax(int number, Exprs& logits) {
    const Row& row = rows_[number];
    const Expr before = read(row.greatest);
    // Two chains halve the latency.
    std::array<Expr, 2> chains = {before, logits[2 * number]};
    for (size_t i = 2 * number; i < logits.size(); i += 4) {
      for (const int j : {0, 1}) chains[j] = chains[j].apply(Op::kMaximum, logits[i + j]);
    }
    const Expr greatest = over_quad(Op::kMaximum, chains[0].apply(Op::kMaximum, chains[1]));
    const auto weight = [&](Expr logit) {
      return ((logit - greatest) * exponent_).apply(Code::kRoughExp2);
    };
    const Expr shrink = weight(before);
    Expr total = read(row.total) * shrink;
    for (size_t i = 2 * number; i < logits.size(); i += 4) {
      for (const int j : {0, 1}) total = total + (logits[i + j] = weight(logits[i + j]));
    }
    b_.write(row.greatest, greatest.value());
    b_.write(row.total, total.value());
    return shrink;
  }

  void keep(const Weights& weights) {
    for (size_t i = 0; i < sums_.size(); ++i)
      b_.write(sums_[i], (read(sums_[i]) * weights.shrink[i / 2 % 2]).value());
    tiles_.pack(weights.of_keys, weights_);
  }

  // Each thread takes the chunks that it has copied, so no barrier is needed before.
  void clear_values(Expr turn) {
    const Expr is_spoilt = tiles_.owns_non_finite(values_[turn & 1]);
    b_.if_then(is_spoilt.value(), [&] {
      block_.store(has_cleared_, block_.number(0), 0, {is_spoilt});
      tiles_.clear_non_finite(values_[turn & 1]);
    });
  }

  Expr sees(const TileResults::Run& run, Expr key) {
    const ir::Coordinates at = {batch_,
                                block_.clamped(run.row, "query", context_.schedule.rows[1].extent),
                                block_.bind(key, key_count_)};
    const Value is_seen = block_.values.at(node_.operands[FusedAttention::kMask], at, kNoValue);
    block_.values.raise_faults();
    return {b_, is_seen};
  }

  void spoil_results(TileResults::Run& run) {
    const int width = block_.schedule.rows[2].vector_width;
    std::vector<Variable> sums;
    sums.reserve(width);
    for (int i = 0; i < width; ++i) sums.emplace_back(b_, run.sums[i]);
    const auto spoil_with = [&](Expr key) {
      const std::vector<Position> columns =
          block_.run_from(run.column, width, "width", shape(FusedAttention::kValues)[2]);
      for (int i = 0; i < width; ++i) {
        const ir::Coordinates at = {context_.pool.divide(batch_, form_.heads_per_key),
                                    block_.bind(key, key_count_), columns[i].index};
        const Expr value(
            b_, block_.values.at(node_.operands[FusedAttention::kValues], at, columns[i].mask));
        sums[i].set(value.as(DType::kF32).apply(Code::kFma, {block_.real(0), sums[i].get()}));
      }
      block_.values.raise_faults();
    };
    const Expr one = block_.number(1);
    const Expr total = run.sums.back();
    // NOLINTNEXTLINE(misc-redundant-expression): a row of NaN has nothing left to spoil.
    b_.if_then((block_.load(has_cleared_, block_.number(0), 0)[0] & (total == total)).value(), [&] {
      block_.for_range(block_.number(0), visited_->count(), one, [&](Expr turn) {
        const Entry entry = (*visited_)[turn];
        const Expr end = (entry.first_key + block_.matrix.depth)
                             .apply(Op::kMinimum, block_.size("keys", key_count_));
        block_.for_range(
            entry.first_key, entry.is_partial.select(end, entry.first_key), one,
            [&](Expr key) { b_.if_then(sees(run, key).value(), [&] { spoil_with(key); }); });
      });
    });
    for (int i = 0; i < width; ++i) run.sums[i] = sums[i].get();
  }

  // A row with no key has no weight, unless its mask was added to a score that is NaN.
  Expr has_key(const TileResults::Run& run) {
    const Expr total = run.sums.back();
    if (form_.masking != Masking::kAdded) return total != 0;
    const Variable found(b_, total > 0);
    const Variable key(b_, block_.number(0));
    const Expr end = (total == 0).select(block_.number(0), block_.size("keys", key_count_));
    b_.repeat_while([&] { return (found.get().apply(Op::kNot) & (key.get() < end)).value(); },
                    [&] {
                      const Expr current = key.get();
                      found.set(sees(run, current));
                      key.set(current + 1);
                    });
    return found.get();
  }

  // If it overflows, the keys rightly get no weight. An infinite sink gives NaN, as in a softmax.
  Expr sink_weight(const TileResults::Run& run) {
    const Index row = block_.clamped(run.row, "query", context_.schedule.rows[1].extent);
    const Expr sink(b_, block_.values.at(node_.operands[FusedAttention::kSinks],
                                         {batch_, row, context_.pool.literal(0)}, kNoValue));
    block_.values.raise_faults();
    const Expr greatest = run.sums[run.sums.size() - 2] * scale_;
    const Expr weight =
        ((sink - greatest) * block_.real(std::numbers::log2e)).apply(Code::kRoughExp2);
    return sink.apply(Op::kMaximum, block_.real(0)).apply(Code::kFma, {block_.real(0), weight});
  }

  TileResults::Softmax softmax() {
    TileResults::Softmax softmax{
        .exponent = exponent_, .on_final = [this](TileResults::Run& run) {
          block_.store_softmax_state(run.row, run.sums[run.sums.size() - 2], run.sums.back(),
                                     {b_, b_.both(run.exists.value(), (run.column == 0).value())});
          // The total is at least 1.
          const Expr total = form_.has_sinks ? run.sums.back() + sink_weight(run) : run.sums.back();
          const Expr share = total.apply(Code::kRoughReciprocal);
          const Expr counts = form_.masking == Masking::kNone ? Expr() : has_key(run);
          for (Expr& sum : run.sums)
            sum = {b_, b_.select(counts.value(), (sum * share).value(), block_.real(0).value())};
        }};
    if (form_.masking == Masking::kValuesToo)
      softmax.on_own = [this](TileResults::Run& run) { spoil_results(run); };
    return softmax;
  }

  MatrixBlock block_;
  Tiles tiles_;
  Context& context_;
  Builder& b_;
  const ir::Node& node_;
  FusedAttention form_;
  int64_t key_count_;
  int head_size_;
  int warp_keys_;  // of a tile
  Index batch_;
  SharedTile keys_;
  SharedTile values_;
  Memory has_cleared_;
  Expr warp_row_;
  Expr plane_;
  Expr scale_;
  Expr exponent_;
  std::optional<VisitedTiles> visited_;
  std::array<Row, 2> rows_{};
  // Variables, each in the order in which a product takes or leaves them.
  std::vector<Value> queries_;
  std::vector<Value> scores_;
  std::vector<Value> weights_;
  std::vector<Value> sums_;
};

}  // namespace

void lower_attention(Context& context) { AttentionKernel(context).lower(); }

}  // namespace braze::codegen
