// BRAZE_TEST_SEEDS=1000-1999 runs those seeds of a random test in place of the usual few.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <stdexcept>

namespace braze::test {

struct Seeds {
  unsigned first = 0;
  unsigned last = 0;
};

inline std::optional<Seeds> requested_seeds() {
  const char* range = std::getenv("BRAZE_TEST_SEEDS");
  if (range == nullptr) return std::nullopt;
  Seeds seeds;
  if (std::sscanf(range, "%u-%u", &seeds.first, &seeds.last) != 2) {
    throw std::invalid_argument("BRAZE_TEST_SEEDS is FIRST-LAST");
  }
  return seeds;
}

}  // namespace braze::test
