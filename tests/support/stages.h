// The slow stages of a check that BRAZE_TEST_SKIP can leave out: "nvrtc" and "simulator".
#pragma once

#include <cstdlib>
#include <string_view>

namespace braze::test {

inline bool is_skipped(std::string_view stage) {
  const char* stages = std::getenv("BRAZE_TEST_SKIP");
  return stages != nullptr && std::string_view(stages).find(stage) != std::string_view::npos;
}

// A build that has found the CUDA toolkit expects NVRTC, so its tests fail if that cannot be
// loaded.
inline bool tests_nvrtc() {
#ifdef BRAZE_WITH_CUDA
  return !is_skipped("nvrtc");
#else
  return false;
#endif
}

}  // namespace braze::test
