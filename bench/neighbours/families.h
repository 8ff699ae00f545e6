// Programs that differ only a little, in a size, a layout, a dtype or a spelling, and so should
// take about the same time for their work.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "braze/braze.h"

namespace braze::bench {

struct Neighbour {
  std::string label;
  std::function<Tensors(Generator&)> inputs;
  std::function<Tensor(const Tensors&)> compute;
  double work = 0;  // in any unit that the family shares; 0 for the bytes of inputs and result
  // The result's parts along this axis depend only on the same parts of the first input, so a few
  // can be checked alone. -1 checks it whole.
  int independent_axis = 0;
};

struct Family {
  std::string name;
  std::vector<Neighbour> members;
  bool is_ladder = true;  // each member is compared with the one before it, not with the first
};

// Each program's largest tensor has about this many elements.
std::vector<Family> ladders(int64_t elements);
std::vector<Family> variations(int64_t elements);

}  // namespace braze::bench
