// One or two products whose terms are computed from scores that are never stored, on a CPU.
#include "absl/strings/str_cat.h"
#include "codegen/matrix/kernels.h"
#include "codegen/matrix/lane_tiles.h"
#include "codegen/matrix/terms.h"
#include "ir/contraction.h"

namespace braze::codegen {
namespace {

using ir::ScoreProduct;

class LaneScoreProduct : LaneTiles {
 public:
  explicit LaneScoreProduct(Context& context)
      : LaneTiles(context), terms_(block_, [this](Expr a, Expr b) { return weight(a * b); }) {
    for (int i = 0; i < ScoreProduct::score_count(terms_.widest()); ++i)
      lefts_.push_back(load_rows(absl::StrCat("left_", i), ScoreProduct::left(terms_.widest(), i)));
    for (const NodeId id : block_.contractions)
      sums_.push_back(zeros(absl::StrCat("sums_", sums_.size()), width(values_of(id))));
    while (scores_.size() < std::max(lefts_.size(), sums_.size()))
      scores_.push_back(array(absl::StrCat("scores_", scores_.size()), key_tile_ * rows_));
  }

  void lower() {
    for_each_visited_tile(terms_.widest().operands[ScoreProduct::kTiles],
                          [&](Expr is_partial) { visit(is_partial); });
    emit(sums_, [](Expr /*own*/) { return Finish(std::identity()); });
  }

 private:
  [[nodiscard]] NodeId values_of(NodeId id) const {
    return context_.graph[id].operands[ScoreProduct::kValues];
  }

  void compute_terms(Expr own_row, Expr own_key, Expr is_partial) {
    const ir::Coordinates at = {batch_, row(own_row), key(own_key)};
    const Expr place = own_key * rows_ + own_row;
    Exprs scores;
    for (size_t i = 0; i < lefts_.size(); ++i) scores.push_back(load(scores_[i], place));
    const Exprs terms = terms_.at(at, scores, kNoValue);
    block_.values.raise_faults();
    for (size_t i = 0; i < terms.size(); ++i) store(scores_[i], place, terms[i]);
    b_.if_then(is_partial.value(), [&] {
      const Expr counts = key_exists(own_key) & terms_.is_seen(at, kNoValue);
      block_.values.raise_faults();
      for (size_t i = 0; i < terms.size(); ++i)
        store(scores_[i], place, counts.select(terms[i], block_.real(0)));
    });
  }

  void visit(Expr is_partial) {
    for (int i = 0; i < std::ssize(lefts_); ++i) {
      const NodeId right = ScoreProduct::right(terms_.widest(), i);
      fill_keys(right, batch_);
      multiply({scores_[i], key_tile_, pitch_, lefts_[i], width(right), 1});
    }
    for_each_row([&](Expr own_row) {
      repeat(key_tile_, 1, [&](Expr own_key) { compute_terms(own_row, own_key, is_partial); });
    });
    for (size_t i = 0; i < sums_.size(); ++i) {
      const NodeId id = block_.contractions[i];
      fill_keys(values_of(id), batch_, ScoreProduct::of(context_.graph[id]).clears_values);
      multiply({sums_[i], width(values_of(id)), 1, scores_[i], key_tile_, pitch_, true});
    }
  }

  Terms terms_;
  std::vector<Memory> lefts_;
  std::vector<Memory> scores_;  // and then the terms
  std::vector<Memory> sums_;
};

}  // namespace

void lower_lane_score_product(Context& context) { LaneScoreProduct(context).lower(); }

}  // namespace braze::codegen
