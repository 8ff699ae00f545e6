// The terms are cut into pieces of a fixed size. A short segment sums its own terms. A long one
// sums only those before the first cut within it, and then one sum for each piece that starts
// within it:
//
//   terms      a a b b|b b b b|b c c d|d e
//   pieces       none | b b b b | b    | none
//
// A kernel of its own sums the pieces, and has nothing to load for those of short segments. The
// pieces of one segment are a segment again, and are cut in the same way if there are many.
#include "passes/rewrite/segments.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "passes/rewrite/formula.h"

namespace braze::passes {
namespace {

using ir::DType;
using ir::Op;

// A search waits for memory once in each round, however many offsets it then compares.
constexpr int64_t kSearchWays = 4;

Formula number_like(const Formula& like, int64_t value) {
  return like.like(static_cast<double>(value));
}

struct Ranges {
  Formula starts;
  Formula ends;

  // Of those that are long and within the terms.
  [[nodiscard]] Formula are_cut(int64_t piece, int64_t terms) const {
    return (starts.like(0) <= starts) & (starts <= ends) & (ends <= number_like(ends, terms)) &
           (number_like(ends, piece) < ends - starts);
  }
  // The pieces that start within each range that is cut. Their size is a power of two.
  [[nodiscard]] Ranges pieces(int64_t piece, int64_t terms) const {
    const Formula is_cut = are_cut(piece, terms);
    const auto rounded_up = [&](const Formula& x) {
      const Formula shift = number_like(x, std::countr_zero<uint64_t>(piece));
      return select(is_cut, Formula::apply(Op::kShiftRight, {x + number_like(x, piece - 1), shift}),
                    x.like(0));
    };
    return {rounded_up(starts), rounded_up(ends)};
  }
};

class SegmentExpansion {
 public:
  SegmentExpansion(const Formula& terms, const Formula& offsets, const ir::Target& target)
      : target_(target),
        tuning_(target.tuning->segments),
        terms_(terms.as(ir::arithmetic_type(terms.dtype()))),
        // Rounding up to a piece must not overflow.
        offsets_(terms.shape()[0] > std::numeric_limits<int32_t>::max() / 2
                     ? offsets.as(DType::kI64)
                     : offsets),
        rows_(offsets.shape()[0] - 1),
        columns_(terms.shape()[1]) {}

  [[nodiscard]] Formula run() const {
    const Ranges segments{offsets_.resized(0, rows_),
                          offsets_.flipped(0).resized(0, rows_).flipped(0)};
    const int64_t mean = terms_.shape()[0] / rows_;
    const int lanes = mean <= tuning_.longest_lone_mean && columns_ == 1 ? 1 : lanes_for(mean);
    std::vector<Formula> levels = {terms_};
    ir::Dims sizes;
    // For each piece, the range that its first term is in.
    std::optional<Ranges> owners;
    // A warp may have to sum a whole piece for each of its lanes, which should not outlast the
    // rest.
    const int64_t lone_piece = std::clamp<int64_t>(
        std::bit_floor<uint64_t>(terms_.shape()[0] / tuning_.pieces_per_sm / target_.sm_count),
        tuning_.least_piece, tuning_.largest_piece);
    for (int64_t piece = std::max(lanes * tuning_.terms_per_lane, columns_ == 1 ? lone_piece : 0);
         levels.back().shape()[0] > std::max(piece, tuning_.most_unsplit_terms);
         piece = lanes == 1 && columns_ == 1 ? lone_piece : tuning_.largest_piece) {
      const int64_t count = levels.back().shape()[0];
      const Formula cuts = offsets_.positions({count}, offsets_.dtype()).stepped(0, piece);
      owners = owners ? Ranges{owners->starts.stepped(0, piece), owners->ends.stepped(0, piece)}
                      : segments_at(cuts, segments);
      const Formula counts =
          owners->are_cut(piece, count) & (owners->starts <= cuts) & (cuts < owners->ends);
      const Formula ends =
          Formula::apply(Op::kMinimum, {cuts + number_like(cuts, piece), owners->ends});
      levels.push_back(sum({cuts, select(counts, ends, cuts)}, {levels.back()}, {},
                           lanes_of_pieces(piece, cuts.shape()[0])));
      sizes.push_back(piece);
      owners = owners->pieces(piece, count);
    }
    return sum(segments, levels, sizes, lanes);
  }

 private:
  // The threads that share a range of this length, for each column.
  [[nodiscard]] int lanes_for(int64_t length) const {
    const int64_t room = std::max<int64_t>(target_.warp_size / columns_, 1);
    if (!target_.is_simt()) return columns_ == 1 ? target_.warp_size : 1;
    return static_cast<int>(std::bit_floor<uint64_t>(
        std::clamp<int64_t>(length / tuning_.terms_for_each_lane, 1, room)));
  }

  // Most pieces have nothing to sum, so they get few threads unless those would leave a GPU idle.
  [[nodiscard]] int lanes_of_pieces(int64_t piece, int64_t count) const {
    const int64_t spare = int64_t{target_.sm_count} * target_.max_threads_per_sm / count / columns_;
    return lanes_for(
        std::clamp(spare * tuning_.terms_for_each_lane, piece / tuning_.turns_per_piece, piece));
  }

  // The last segment that starts at or before each position.
  [[nodiscard]] Ranges segments_at(const Formula& positions, const Ranges& segments) const {
    const DType dtype = rows_ > std::numeric_limits<int32_t>::max() ? DType::kU64 : DType::kU32;
    Formula row = positions.as(dtype).like(0);
    for (int64_t left = rows_; left > 1;) {
      const int64_t ways = std::min(left, kSearchWays);
      const int64_t part = left / ways;
      const Formula first = row;
      for (int64_t way = 1; way < ways; ++way) {
        const Formula probe = first + number_like(first, way * part);
        row = select(offsets_[probe] <= positions, probe, row);
      }
      left -= (ways - 1) * part;
    }
    return {segments.starts[row], segments.ends[row]};
  }

  [[nodiscard]] Formula sum(const Ranges& ranges, const std::vector<Formula>& levels,
                            const ir::Dims& sizes, int lanes) const {
    const int64_t rows = ranges.starts.shape()[0];
    ir::Node node{Op::kRangeSum, {terms_.dtype(), {rows, columns_, lanes}}, {}, sizes};
    for (const Formula& bound : {ranges.starts, ranges.ends})
      node.operands.push_back(bound.reshaped({rows, 1, 1}).broadcast(node.type.shape).id());
    for (const Formula& terms : levels) node.operands.push_back(terms.id());
    const ir::NodeId by_lane = terms_.make(node).id();
    return terms_.make({Op::kSum, {terms_.dtype(), {rows, columns_, 1}}, {by_lane}, {2}})
        .reshaped({rows, columns_});
  }

  const ir::Target& target_;
  const ir::SegmentTuning& tuning_;
  Formula terms_;
  Formula offsets_;
  int64_t rows_;
  int64_t columns_;
};

}  // namespace

ir::Graph expand_segment_sums(ir::Graph graph, const ir::Target& target) {
  if (std::ranges::count(graph.nodes, Op::kSegmentSum, &ir::Node::op) == 0) return graph;
  ir::Rewriter rewriter(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node node = rewriter.translate(id);
    if (node.op != Op::kSegmentSum || node.type.size() == 0) {
      rewriter.copy(id);
      continue;
    }
    Replacement out(rewriter, id);
    const SegmentExpansion expansion({out, node.operands[0]}, {out, node.operands[1]}, target);
    rewriter.replace(id, expansion.run().as(node.type.dtype).id());
  }
  return std::move(rewriter).finish();
}

}  // namespace braze::passes
