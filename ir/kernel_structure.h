// The classes of kernel instructions, and how a kernel's regions nest.
#pragma once

#include <vector>

#include "ir/kernel.h"

namespace braze::ir {

constexpr bool opens_region(Code code) { return code >= Code::kFor && code <= Code::kLoop; }
constexpr bool is_shuffle(Code code) { return code >= Code::kShuffleXor; }
constexpr bool is_access(Code code) {
  return code == Code::kLoad || code == Code::kStore || code == Code::kAtomic;
}
constexpr bool has_result(Code code) {
  return code != Code::kStore && code != Code::kWrite && (code < Code::kIf || code > Code::kFence);
}

struct Regions {
  // By value: what opens the innermost region around it, or kNoValue. A kEnd is in its region.
  std::vector<Value> owner;
  std::vector<Value> end;  // by the value that opens a region: its kEnd

  // The kernel's regions must be balanced.
  explicit Regions(const Kernel& kernel)
      : owner(kernel.body.size(), kNoValue), end(kernel.body.size(), kNoValue) {
    Value open = kNoValue;
    for (Value value = 0; value < std::ssize(kernel.body); ++value) {
      owner[value] = open;
      if (opens_region(kernel.body[value].code)) {
        open = value;
      } else if (kernel.body[value].code == Code::kEnd) {
        end[open] = value;
        open = owner[open];
      }
    }
  }
};

}  // namespace braze::ir
