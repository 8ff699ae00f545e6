// The loops of a kRangeSum, within which its terms are computed like any other elements.
#include <bit>
#include <utility>

#include "codegen/lower/values.h"
#include "ir/attributes.h"

namespace braze::codegen {

Value Values::range_sum(const Element& element) {
  const ir::Node& node = graph_[element.node];
  // Where all the lanes of a row have the same bounds, a CPU has to see that.
  range_lanes_ = {.position = site_->position};
  const Value row_mask = is_same_for_lanes(element.at[0]) ? site_->row_mask : element.mask;
  const ir::Coordinates row = {element.at[0], ir::IndexPool::kZero, ir::IndexPool::kZero};
  const Value start = need(this->element(node.operands[0], row, row_mask));
  const Value end = need(this->element(node.operands[1], row, row_mask));
  if (!missing_.empty()) return kNoValue;
  const DType as_unsigned = ir::unsigned_dtype(byte_size(b_.dtype(start)));
  const Value count =
      b_.size("terms", as_unsigned, graph_[node.operands[ir::kFirstRangeTerms]].type.shape[0]);
  const Value is_valid =
      b_.both(b_.compute(Op::kLessEqual, b_.cast(start, as_unsigned), b_.cast(end, as_unsigned)),
              b_.compute(Op::kLessEqual, b_.cast(end, as_unsigned), count));
  faults_.emplace_back(element.node, b_.both(row_mask, b_.compute(Op::kNot, is_valid)));
  const auto safe = [&](Value bound) {
    return b_.select(b_.both(row_mask, is_valid), b_.cast(bound, addressing_.index_type()),
                     addressing_.literal(0));
  };
  // Those of the terms are raised inside the loops.
  auto faults = std::exchange(faults_, {});
  const Site* site = site_;
  const Value total = b_.variable(b_.integer(node.type.dtype, 0));
  add_level(element, 0, safe(start), safe(end), total);
  site_ = site;
  range_lanes_ = {};
  faults_ = std::move(faults);
  return b_.read(total);
}

bool Values::is_same_for_lanes(Index index) const {
  const Index position = range_lanes_.position;
  return !pool_[position].terms.empty() && pool_.stride(index, position) == 0;
}

void Values::add_level(const Element& element, size_t level, Value start, Value end, Value total) {
  const ir::Node& node = graph_[element.node];
  const NodeId terms = node.operands[ir::kFirstRangeTerms + level];
  const bool shares_terms = context_.simt && context_.target.instructions.shuffles && level == 0 &&
                            node.type.size() == node.type.shape[0];
  const auto add = [&](Value up_to) {
    shares_terms ? add_ranges_of_warp(terms, start, up_to, total)
                 : add_range(element, terms, start, up_to, total);
  };
  if (level == node.attributes.size()) return add(end);
  const int64_t piece = node.attributes[level];
  const Value is_long =
      b_.compute(Op::kLess, addressing_.literal(piece), b_.difference(end, start));
  const auto pieces_before = [&](Value position) {
    return b_.compute(Op::kShiftRight, b_.offset_by(position, piece - 1),
                      addressing_.literal(std::countr_zero<uint64_t>(piece)));
  };
  const Value first = pieces_before(start);
  const Value cut = b_.scale_by(first, piece);
  // The heads of long ranges lie far apart, so each would take a tile of the warp to itself.
  const bool sums_own_head =
      shares_terms && piece <= context_.target.tuning->segments.longest_own_head;
  add(b_.select(is_long, sums_own_head ? start : cut, end));
  b_.if_then(context_.simt ? is_long : across_lanes(Op::kOr, is_long), [&] {
    if (sums_own_head) add_range(element, terms, start, cut, total);
    add_level(element, level + 1, first, b_.select(is_long, pieces_before(end), first), total);
  });
}

// Of a warp, or of all of a CPU's lanes, which branch and go round together.
Value Values::across_lanes(Op op, Value value) {
  const int lanes = context_.simt ? context_.warp_size : context_.schedule.threads();
  for (int lane = 1; lane < lanes; lane *= 2)
    value = b_.compute(op, value, b_.shuffle(Code::kShuffleXor, value, lane));
  return context_.simt || lanes == 1 ? value : b_.shuffle(Code::kShuffleFrom, value, 0);
}

// Each thread has a short range, and the warp's ranges ascend. So it computes their terms a tile at
// a time, with coalesced loads, and each thread then adds its own from shared memory.
void Values::add_ranges_of_warp(NodeId terms, Value start, Value end, Value total) {
  const int64_t count = graph_[terms].type.shape[0];
  const DType type = addressing_.index_type();
  const int each = context_.target.tuning->segments.shared_terms;
  const int at_once = context_.target.tuning->segments.terms_at_once;
  const int lanes = context_.warp_size;
  const DType word = ir::unsigned_dtype(byte_size(b_.dtype(total)));
  const auto [entry, is_new] = tiles_of_terms_.try_emplace(word);
  if (is_new)
    entry->second = context_.shared("terms", word, int64_t{each} * context_.schedule.threads());
  const Memory tile = entry->second;
  addressing_.must_hold(count + int64_t{each} * lanes);
  const Value thread = b_.cast(b_.thread(), type);
  const Value lane = b_.compute(Op::kAnd, thread, addressing_.literal(lanes - 1));
  const Value origin = b_.scale_by(b_.difference(thread, lane), each);
  const Value limit = across_lanes(
      Op::kMaximum, b_.select(b_.compute(Op::kLess, start, end), end, addressing_.literal(0)));
  const Value next = b_.variable(start);
  Value first = kNoValue;
  const auto has_terms = [&] {
    const Value own = b_.read(next);
    first = across_lanes(Op::kMinimum, b_.select(b_.compute(Op::kLess, own, end), own, limit));
    return b_.compute(Op::kLess, first, limit);
  };
  b_.repeat_while(has_terms, [&] {
    const Value own = b_.offset(first, lane);
    std::vector<Value> found(each);
    // Positions are clamped, since there are too few predicates to mask so many loads at once.
    for (int i = 0; i < each; ++i) {
      const Value position =
          b_.compute(Op::kMinimum, b_.offset_by(own, int64_t{i} * lanes), b_.offset_by(limit, -1));
      found[i] = at(terms, {addressing_.bind(position, count), ir::IndexPool::kZero}, kNoValue);
    }
    for (int i = 0; i < each; ++i)
      addressing_.store_now(tile, b_.offset(origin, lane), int64_t{i} * lanes, kNoValue,
                            b_.bitcast(found[i], word));
    raise_faults();
    b_.effect({.code = Code::kWarpBarrier});
    const Value from = b_.read(next);
    const Value to = b_.compute(Op::kMinimum, end, b_.offset_by(first, int64_t{each} * lanes));
    const Value shift = b_.difference(origin, first);
    const Value stop = b_.offset(to, shift);
    b_.for_range(b_.offset(from, shift), stop, addressing_.literal(at_once), [&](Value place) {
      Value sum = b_.read(total);
      for (int i = 0; i < at_once; ++i) {
        const Value exists = b_.compute(Op::kLess, b_.offset_by(place, i), stop);
        sum = b_.compute(Op::kAdd, sum,
                         b_.bitcast(addressing_.load_now(tile, place, i, exists), b_.dtype(sum)));
      }
      b_.write(total, sum);
    });
    b_.write(next, b_.compute(Op::kMaximum, from, to));
    b_.effect({.code = Code::kWarpBarrier});
  });
}

void Values::add_range(const Element& element, NodeId terms, Value start, Value end, Value total) {
  const int64_t count = graph_[terms].type.shape[0];
  const int64_t lanes = graph_[element.node].type.shape[2];
  const bool is_scalar = context_.schedule.threads() == 1;
  const int at_once = is_scalar ? 1 : context_.target.tuning->segments.terms_at_once;
  const Value step = addressing_.literal(lanes * at_once);
  addressing_.must_hold(2 * count + lanes * at_once);
  const bool by_column = !context_.simt && element.at[1] != ir::IndexPool::kZero;
  const auto add_terms = [&](Value first) {
    std::vector<Value> found;
    for (int i = 0; i < at_once; ++i) {
      const Value exists = i == 0 && (context_.simt || is_scalar)
                               ? kNoValue
                               : b_.compute(Op::kLess, b_.offset_by(first, i * lanes), end);
      const Index position = pool_.add(addressing_.bind(first, count), pool_.literal(i * lanes));
      const Value mask = by_column ? b_.both(exists, element.mask) : exists;
      range_lanes_.mask = mask;
      range_lanes_.common_mask = exists;
      found.push_back(b_.select(exists, at(terms, {position, element.at[1]}, mask),
                                b_.integer(b_.dtype(total), 0)));
    }
    Value sum = b_.read(total);
    for (const Value term : found) sum = b_.compute(Op::kAdd, sum, term);
    b_.write(total, sum);
    raise_faults();
  };
  const Value first = b_.offset(start, addressing_.emit(element.at[2]));
  // Nothing may be hoisted, since only the loop's condition masks the first term.
  if (context_.simt || is_scalar)
    return b_.if_then(b_.compute(Op::kLess, first, end),
                      [&] { b_.for_range(first, end, step, add_terms); });
  b_.for_range(addressing_.literal(0), across_lanes(Op::kMaximum, b_.difference(end, start)), step,
               [&](Value done) { add_terms(b_.offset(first, done)); });
}

}  // namespace braze::codegen
