// The slices that stencils are written with.
#pragma once

#include "braze/braze.h"

namespace braze::bench {

inline const Slice kAll;

// The interior of an axis, and the neighbours on either side of it.
inline const Slice kIn(1, -1);
inline const Slice kBefore(none, -2);
inline const Slice kAfter(2, none);

// The first and the second of each pair of neighbours.
inline const Slice kFirst(none, -1);
inline const Slice kSecond(1, none);

}  // namespace braze::bench
