#pragma once

#include "codegen/lower/builder.h"

namespace braze::codegen {

// Makes a draft the kernel that runs. It drops what nothing uses, narrows each wide load to the
// lanes that are read, and gives arguments distinct names. With `loads_first`, loads move to the
// start of their stretch of code: ptxas moves none across the branches inside a division or a
// maths function, so they would wait for each other.
void clean_up(Builder::Draft& draft, bool loads_first);

}  // namespace braze::codegen
