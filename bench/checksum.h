// Two numbers by which a result is compared with another library's, without moving either. With
// pseudo-random signs, the signed sums of two results differ by about the norm of their difference,
// wherever that lies. bench/peers/science_data.py computes the same sum.
#pragma once

#include "braze/braze.h"

namespace braze::bench {

struct Checksum {
  double signed_sum;
  double norm;
};

Checksum checksum_of(const Tensor& result);

}  // namespace braze::bench
