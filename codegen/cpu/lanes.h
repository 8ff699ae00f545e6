// How each value of a CPU kernel differs from lane to lane, which decides whether it needs a vector
// and whether an access through it needs a gather.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/kernel.h"

namespace braze::codegen {

struct Lanes {
  // Lane t holds lane 0's value plus t times this, wrapping. Empty if nothing is known.
  std::optional<int64_t> stride = 0;
  bool may_wrap = false;  // so a wider type would not keep the stride

  [[nodiscard]] bool uniform() const { return stride == 0; }
  bool operator==(const Lanes&) const = default;
};

// By value.
std::vector<Lanes> analyse_lanes(const ir::Kernel& kernel);

// By value: whether most lanes hold one more than the lane before, as the positions of a roll or of
// a clamped border do. It is only a guess.
std::vector<bool> find_likely_runs(const ir::Kernel& kernel, const std::vector<Lanes>& lanes);

}  // namespace braze::codegen
