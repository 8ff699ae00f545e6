// The loops of a kRangeSum, within which its terms are computed like any other elements.
#include <bit>
#include <utility>

#include "codegen/lower/values.h"
#include "ir/attributes.h"

namespace braze::codegen {

Value Values::range_sum(const Element& element) {
  const ir::Node& node = graph_[element.node];
  // All the lanes of a row have the same bounds, and a CPU has to see that.
  const Value row_mask = site_->point.row.empty() ? element.mask : site_->row_mask;
  const Value start = need({node.operands[0], element.at, element.index, row_mask});
  const Value end = need({node.operands[1], element.at, element.index, row_mask});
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
  faults_ = std::move(faults);
  return b_.read(total);
}

void Values::add_level(const Element& element, size_t level, Value start, Value end, Value total) {
  const ir::Node& node = graph_[element.node];
  const NodeId terms = node.operands[ir::kFirstRangeTerms + level];
  if (level == node.attributes.size()) return add_range(element, terms, start, end, total);
  const int64_t piece = node.attributes[level];
  const Value is_long =
      b_.compute(Op::kLess, addressing_.literal(piece), b_.difference(end, start));
  const auto pieces_before = [&](Value position) {
    return b_.compute(Op::kShiftRight, b_.offset_by(position, piece - 1),
                      addressing_.literal(std::countr_zero<uint64_t>(piece)));
  };
  const Value first = pieces_before(start);
  add_range(element, terms, start, b_.select(is_long, b_.scale_by(first, piece), end), total);
  b_.if_then(context_.simt ? is_long : greatest_of_lanes(is_long), [&] {
    add_level(element, level + 1, first, b_.select(is_long, pieces_before(end), first), total);
  });
}

// A CPU's lanes branch and go round together.
Value Values::greatest_of_lanes(Value value) {
  const Op greater = b_.dtype(value) == DType::kBool ? Op::kOr : Op::kMaximum;
  for (int lane = 1; lane < context_.schedule.threads(); lane *= 2)
    value = b_.compute(greater, value, b_.shuffle(Code::kShuffleXor, value, lane));
  return b_.shuffle(Code::kShuffleFrom, value, 0);
}

void Values::add_range(const Element& element, NodeId terms, Value start, Value end, Value total) {
  const int64_t count = graph_[terms].type.shape[0];
  const int64_t lanes = graph_[element.node].type.shape[2];
  const int at_once = context_.target.tuning->segments.terms_at_once;
  const Value step = addressing_.literal(lanes * at_once);
  addressing_.must_hold(2 * count + lanes * at_once);
  const auto add_terms = [&](Value first) {
    std::vector<Value> found;
    for (int i = 0; i < at_once; ++i) {
      const Value exists = i == 0 && context_.simt
                               ? kNoValue
                               : b_.compute(Op::kLess, b_.offset_by(first, i * lanes), end);
      const Index position = pool_.add(addressing_.bind(first, count), pool_.literal(i * lanes));
      found.push_back(b_.select(exists, at(terms, {position, element.at[1]}, exists),
                                b_.integer(b_.dtype(total), 0)));
    }
    Value sum = b_.read(total);
    for (const Value term : found) sum = b_.compute(Op::kAdd, sum, term);
    b_.write(total, sum);
    raise_faults();
  };
  const Value first = b_.offset(start, addressing_.emit(element.at[2]));
  // Nothing may be hoisted, since only the loop's condition masks the first term.
  if (context_.simt)
    return b_.if_then(b_.compute(Op::kLess, first, end),
                      [&] { b_.for_range(first, end, step, add_terms); });
  b_.for_range(addressing_.literal(0), greatest_of_lanes(b_.difference(end, start)), step,
               [&](Value done) { add_terms(b_.offset(first, done)); });
}

}  // namespace braze::codegen
