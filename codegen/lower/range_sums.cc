// The loops of a kRangeSum, within which its terms are computed like any other elements.
#include <utility>

#include "codegen/lower/values.h"

namespace braze::codegen {

Value Values::range_sum(const Element& element) {
  const ir::Node& node = graph_[element.node];
  // All the lanes of a row have the same bounds, and a CPU has to see that.
  const Value row_mask = site_->point.row.empty() ? element.mask : site_->row_mask;
  std::vector<Value> bounds;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (i % 3 != 0) bounds.push_back(need({node.operands[i], element.at, element.index, row_mask}));
  }
  if (!missing_.empty()) return kNoValue;
  // Those of the terms are raised inside the loops.
  auto faults = std::exchange(faults_, {});
  const Site* site = site_;
  const Value total = b_.variable(b_.integer(node.type.dtype, 0));
  for (size_t range = 0; range < bounds.size() / 2; ++range) {
    const NodeId terms = node.operands[3 * range];
    const Value start = bounds[2 * range];
    const Value end = bounds[2 * range + 1];
    const DType as_unsigned = ir::unsigned_dtype(byte_size(b_.dtype(start)));
    const Value count = b_.size("terms", as_unsigned, graph_[terms].type.shape[0]);
    const Value is_valid =
        b_.both(b_.compute(Op::kLessEqual, b_.cast(start, as_unsigned), b_.cast(end, as_unsigned)),
                b_.compute(Op::kLessEqual, b_.cast(end, as_unsigned), count));
    faults.emplace_back(element.node, b_.both(row_mask, b_.compute(Op::kNot, is_valid)));
    const auto safe = [&](Value bound) {
      return b_.select(b_.both(row_mask, is_valid), b_.cast(bound, addressing_.index_type()),
                       addressing_.literal(0));
    };
    add_range(element, terms, safe(start), safe(end), total);
  }
  site_ = site;
  faults_ = std::move(faults);
  return b_.read(total);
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
  // A CPU's lanes go round together.
  Value longest = b_.difference(end, start);
  for (int lane = 1; lane < context_.schedule.threads(); lane *= 2)
    longest = b_.compute(Op::kMaximum, longest, b_.shuffle(Code::kShuffleXor, longest, lane));
  b_.for_range(addressing_.literal(0), b_.shuffle(Code::kShuffleFrom, longest, 0), step,
               [&](Value done) { add_terms(b_.offset(first, done)); });
}

}  // namespace braze::codegen
