// Runs measurements in a child process, so that one which crashes, hangs or leaves the GPU unusable
// does not take the rest with it. The caller must not have used a GPU itself.
#pragma once

#include <cstddef>
#include <functional>

#include "bench/measure.h"

namespace braze::bench {

// Calls `measure` for 0, 1, ... count - 1 in the child, and `report` here with each result in turn.
// One child serves until a measurement fails; then a fresh one carries on.
void measure_isolated(size_t count, unsigned timeout_seconds,
                      const std::function<Measurement(size_t)>& measure,
                      const std::function<void(size_t, const Measurement&)>& report);

// One measurement, in a child of its own.
Measurement measure_alone(unsigned timeout_seconds, const std::function<Measurement()>& measure);

}  // namespace braze::bench
