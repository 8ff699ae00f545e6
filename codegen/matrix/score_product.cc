// One or two products whose terms are computed from scores that are never stored. A warp keeps the
// sums of 16 rows in registers, and the block's tiles of keys pass through shared memory. A tile
// often serves twice: first for the scores, and then as the values.
#include <numbers>

#include "codegen/matrix/kernels.h"
#include "codegen/matrix/results.h"
#include "codegen/matrix/terms.h"
#include "codegen/matrix/tiles.h"
#include "codegen/matrix/visited_tiles.h"
#include "ir/contraction.h"

namespace braze::codegen {
namespace {

using ir::ScoreProduct;

class ScoreProductKernel {
 public:
  explicit ScoreProductKernel(Context& context)
      : block_(context),
        tiles_(block_),
        terms_(block_,
               [this](Expr a, Expr b) {
                 return (a * (b * block_.real(std::numbers::log2e))).apply(Code::kRoughExp2);
               }),
        context_(context),
        b_(context.b),
        keys_(block_.matrix.depth),
        batch_(block_.bind(block_.batch, context.schedule.rows[0].extent)),
        spoilt_turns_(context.shared("spoilt_turns", DType::kI32, 2)) {
    const ir::Node& widest = terms_.widest();
    const auto rows = static_cast<int>(context.schedule.rows[1].span());
    for (int i = 0; i < ScoreProduct::score_count(widest); ++i) {
      const NodeId left = ScoreProduct::left(widest, i);
      scores_.push_back({.left = {left, allocate(left, rows, 1)},
                         .right = tiles_of_keys(ScoreProduct::right(widest, i))});
    }
    for (const NodeId id : block_.contractions) {
      const ir::Node& node = context.graph[id];
      products_.push_back({.values = tiles_of_keys(node.operands[ScoreProduct::kValues])});
      if (ScoreProduct::of(node).clears_values) cleared_.push_back(products_.back().values);
    }
  }

  void lower() {
    TileResults results(block_);
    start();
    block_.for_range(block_.number(0), visited_->count(), block_.number(1),
                     [&](Expr turn) { visit(turn); });
    tiles_.await_copies(0);
    for (int i = 0; i < std::ssize(products_); ++i)
      results.put_rows(block_.number(0), block_.warp * ir::kWarpRows, i, products_[i].sums);
    results.finish();
  }

 private:
  struct Operand {
    NodeId node;
    SharedTile tile;
  };
  // The vectors are of variables.
  struct Scores {
    Operand left;
    SharedTile right;
    std::vector<Value> sums;
  };
  struct Product {
    SharedTile values;
    std::vector<Value> terms;
    std::vector<Value> pairs;
    std::vector<Value> sums;
  };

  [[nodiscard]] int width(NodeId id) const {
    return static_cast<int>(context_.graph[id].type.shape[2]);
  }

  SharedTile allocate(NodeId id, int rows, int count) {
    const SharedTile tile{block_.number(context_.dynamic_shared_bytes / ir::kChunkBytes), rows,
                          static_cast<int>(ir::round_up(width(id), ir::kPanelHalves))};
    context_.dynamic_shared_bytes += int64_t{count} * tile.chunks() * ir::kChunkBytes;
    return tile;
  }

  // The first of two, which take turns.
  SharedTile tiles_of_keys(NodeId id) {
    const auto found = std::ranges::find(by_key_, id, &Operand::node);
    return found != by_key_.end() ? found->tile
                                  : by_key_.emplace_back(id, allocate(id, keys_, 2)).tile;
  }

  void fill(const Operand& operand, Expr first_row) {
    tiles_.fill(operand.tile, {.operand = operand.node,
                               .batch = batch_,
                               .first_row = first_row,
                               .first_column = block_.number(0)});
  }

  void fill_keys(Expr turn) {
    const VisitedTiles::Entry entry = (*visited_)[turn];
    b_.if_then(entry.exists.value(), [&] {
      for (const Operand& each : by_key_) fill({each.node, each.tile[turn & 1]}, entry.first_key);
    });
    block_.issue(Code::kCommitCopies);
  }

  void start() {
    for (const Scores& scores : scores_) fill(scores.left, block_.first_row);
    if (!cleared_.empty())
      block_.store(spoilt_turns_, block_.thread, 0, {block_.number(-1)}, block_.thread < 2);
    visited_.emplace(block_, terms_.widest().operands[ScoreProduct::kTiles]);
    fill_keys(block_.number(0));
    for (const int i : {0, 1}) {
      rows_[i] = block_.clamped(
          block_.first_row + block_.warp * ir::kWarpRows + block_.quad + int64_t{8} * i, "row",
          context_.schedule.rows[1].extent);
    }
    for (Scores& scores : scores_)
      scores.sums = block_.zeroed_variables(keys_ / 2, DType::kF32, "score");
    for (Product& product : products_) {
      product.terms = block_.zeroed_variables(keys_ / 2, DType::kF32, "term");
      product.pairs = block_.zeroed_variables(keys_ / 4, DType::kU32, "terms");
      product.sums = block_.zeroed_variables(product.values.columns / 2, DType::kF32, "sum");
    }
  }

  // The scores need a tile as it is, so it is tested now and cleared after them.
  void await_keys(Expr turn) {
    tiles_.await_copies(0, [&] {
      for (const SharedTile& tile : cleared_)
        block_.store(spoilt_turns_, turn & 1, 0, {turn}, tiles_.owns_non_finite(tile[turn & 1]));
    });
  }

  void clear_values(Expr turn) {
    if (cleared_.empty()) return;
    b_.if_then((block_.load(spoilt_turns_, turn & 1, 0)[0] == turn).value(), [&] {
      b_.barrier();
      tiles_.await_copies(1, [&] {
        for (const SharedTile& tile : cleared_) tiles_.clear_non_finite(tile[turn & 1]);
      });
    });
  }

  void visit(Expr turn) {
    await_keys(turn);
    std::vector<Value> running;
    for (const Scores& scores : scores_) {
      tiles_.multiply(scores.sums, {.tile = scores.left.tile}, {.tile = scores.right[turn & 1]},
                      width(scores.left.node), /*overwrites=*/true);
      std::ranges::copy(scores.sums, std::back_inserter(running));
    }
    fill_keys(turn + 1);
    tiles_.await_products(0, running);
    clear_values(turn);
    compute_terms((*visited_)[turn]);
    running.clear();
    for (const Product& product : products_) {
      tiles_.multiply(product.sums, {.pairs = product.pairs},
                      {.tile = product.values[turn & 1], .is_transposed = true}, keys_);
      std::ranges::copy(product.sums, std::back_inserter(running));
      std::ranges::copy(product.pairs, std::back_inserter(running));
    }
    tiles_.await_products(0, running);
  }

  void compute_terms(const VisitedTiles::Entry& entry) {
    std::vector<Exprs> terms;  // by score and product
    const auto keep = [&] {
      for (size_t i = 0; i < terms.size(); ++i) {
        for (size_t j = 0; j < products_.size(); ++j)
          b_.write(products_[j].terms[i], terms[i][j].value());
      }
    };
    block_.for_each_score(batch_, rows_, entry.first_key, keys_,
                          [&](int i, const ir::Coordinates& at, Expr /*exists*/, Value may_load) {
                            Exprs scores;
                            for (const Scores& each : scores_)
                              scores.emplace_back(b_, b_.read(each.sums[i]));
                            terms.push_back(terms_.at(at, scores, may_load));
                          });
    keep();
    b_.if_then(entry.is_partial.value(), [&] {
      block_.for_each_score(batch_, rows_, entry.first_key, keys_,
                            [&](int i, const ir::Coordinates& at, Expr exists, Value may_load) {
                              const Expr counts = exists & terms_.is_seen(at, may_load);
                              for (Expr& term : terms[i])
                                term = counts.select(term, block_.real(0));
                            });
      keep();
    });
    for (const Product& product : products_) {
      Exprs kept;
      for (const Value term : product.terms) kept.emplace_back(b_, b_.read(term));
      tiles_.pack(kept, product.pairs);
    }
  }

  MatrixBlock block_;
  Tiles tiles_;
  Terms terms_;
  Context& context_;
  Builder& b_;
  int keys_;  // of a tile
  Index batch_;
  Memory spoilt_turns_;  // the last even and odd one whose values were not all finite
  std::vector<Operand> by_key_;
  std::vector<SharedTile> cleared_;
  std::vector<Scores> scores_;
  std::vector<Product> products_;
  std::optional<VisitedTiles> visited_;
  std::array<Index, 2> rows_{};
};

}  // namespace

void lower_score_product(Context& context) { ScoreProductKernel(context).lower(); }

}  // namespace braze::codegen
