// Reads the figures that NVIDIA's assembler and linker report.
#pragma once

#include <cstdlib>
#include <string>

namespace braze::runtime {

// They report "Used 32 registers, 128 bytes smem", and leave out what is zero.
inline int number_before(const std::string& log, const char* unit, size_t from) {
  const size_t end = log.find(unit, from);
  if (end == std::string::npos) return 0;
  return std::atoi(&log[log.find_last_not_of("0123456789", end - 1) + 1]);
}

}  // namespace braze::runtime
