// Kernel IR as text, for people and for cache keys.
#pragma once

#include <string>
#include <string_view>

#include "ir/kernel.h"

namespace braze::ir {

// Leaves out nothing that a back end reads, so kernels with equal text compile to equal code.
std::string to_string(const Kernel& kernel);

// One line of the above, without indentation. Any instruction prints, valid or not.
std::string to_string(const Kernel& kernel, Value value);

}  // namespace braze::ir
