#include "codegen/lower/bins.h"

#include "codegen/lower/reducer.h"

namespace braze::codegen {

Bins::Bins(Context& context, const Tiling& tiling)
    : context_(context),
      scatter_(context.group.members[0].node),
      op_(*info(context.graph[scatter_].op).combiner),
      bins_(context.shared("bins", context.graph[scatter_].type.dtype, 0)),
      empty_(identity_of(context.b, op_, bins_.dtype)),
      count_(context.addressing.size("bin_count", context.schedule.bins)),
      first_(context.schedule.rows.empty() ? context.addressing.literal(0)
                                           : context.b.scale(tiling.row_tile(), count_)) {
  context.addressing.must_hold(context.graph[scatter_].type.size());
  context.dynamic_shared_bytes = context.schedule.bins * byte_size(bins_.dtype);
  for_each_bin([&](Value bin) { context_.addressing.store_now(bins_, bin, 0, kNoValue, empty_); });
  context.b.barrier();
}

void Bins::for_each_bin(absl::FunctionRef<void(Value)> body) {
  Addressing& addressing = context_.addressing;
  context_.b.for_range(context_.b.cast(context_.b.thread(), addressing.index_type()), count_,
                       addressing.literal(context_.schedule.threads()), body);
}

void Bins::finish() {
  Builder& b = context_.b;
  b.barrier();
  const auto bits = [&](Value x) {
    return b.bitcast(x, ir::unsigned_dtype(byte_size(bins_.dtype)));
  };
  for_each_bin([&](Value bin) {
    const Value sum = context_.addressing.load_now(bins_, bin, 0);
    context_.addressing.atomic(context_.output(scatter_), op_, b.offset(first_, bin),
                               b.compute(Op::kNotEqual, bits(sum), bits(empty_)), sum);
  });
}

}  // namespace braze::codegen
