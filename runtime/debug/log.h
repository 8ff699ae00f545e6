// BRAZE_LOG's output.
#pragma once

#include <cstdio>
#include <string>

#include "runtime/debug/environment.h"

namespace braze::runtime {

inline bool is_logging() { return environment().ok() && environment()->log_level > 0; }

// Writes "braze: text" to standard error, in one piece.
inline void log_line(const std::string& text) {
  std::fputs(("braze: " + text + "\n").c_str(), stderr);
}

}  // namespace braze::runtime
