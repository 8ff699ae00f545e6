#include "codegen/lower/bins.h"

#include <bit>

namespace braze::codegen {

// A power of two lets one kernel serve many numbers of bins.
Bins::Bins(Context& context)
    : context_(context),
      scatter_(context.group.members[0].node),
      bins_(context.shared("bins", context.graph[scatter_].type.dtype,
                           std::bit_ceil<uint64_t>(context.graph[scatter_].type.size()))),
      empty_(context.b.number(bins_.dtype, -0.0)) {
  for_each_bin([&](Value bin) { context_.addressing.store_now(bins_, bin, 0, kNoValue, empty_); });
  context.b.barrier();
}

void Bins::for_each_bin(absl::FunctionRef<void(Value)> body) {
  Addressing& addressing = context_.addressing;
  context_.b.for_range(context_.b.cast(context_.b.thread(), addressing.index_type()),
                       addressing.size("bin_count", context_.graph[scatter_].type.size()),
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
    context_.addressing.atomic(context_.output(scatter_), Op::kAdd, bin,
                               b.compute(Op::kNotEqual, bits(sum), bits(empty_)), sum);
  });
}

}  // namespace braze::codegen
