// Some compilers ignore #line when they say where an error is.
#pragma once

#include <string>

#include "absl/strings/string_view.h"

namespace braze::runtime::opencl {

// Replaces each "<kernel>:N:" in the log by the name and the line that the source's #line gives.
std::string with_named_lines(absl::string_view log, absl::string_view source);

}  // namespace braze::runtime::opencl
