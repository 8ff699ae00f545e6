// Decides which of a kernel's values get a line of their own, so that it reads as written by hand.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/kernel.h"

namespace braze::codegen {

enum class Placement : uint8_t {
  kNowhere,  // nothing depends on it
  kInline,   // spelled out where it is used
  kLine,     // declares a name
  kEffect,   // a line whose result, if it has one, is not used
};

// By value.
std::vector<Placement> lay_out(const ir::Kernel& kernel);

}  // namespace braze::codegen
