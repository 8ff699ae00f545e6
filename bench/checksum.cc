#include "bench/checksum.h"

#include "bench/inputs.h"

namespace braze::bench {

Checksum checksum_of(const Tensor& result) {
  const Tensor values = reshape(result, {-1}).astype(DType::f64);
  const Tensor bits = scramble(arange(values.size(), DType::u32, values.device()));
  const Tensor signed_sum = sum(where((bits & 1U) == 0U, values, -values));
  const Tensor norm = sqrt(sum(values * values));
  eval({signed_sum, norm});
  return {signed_sum.item<double>(), norm.item<double>()};
}

}  // namespace braze::bench
