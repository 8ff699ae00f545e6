// What the tests of this folder share.
#pragma once

#include <limits>
#include <string>

#include "tests/support/device_test.h"

namespace braze::test {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// The text of the Error that `action` throws.
template <class Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

// Whether this build can compile CUDA source, and the test run wants it to.
inline bool has_nvrtc() {
#ifdef BRAZE_WITH_CUDA
  const char* skipped = std::getenv("BRAZE_TEST_SKIP");
  return skipped == nullptr || std::string(skipped).find("nvrtc") == std::string::npos;
#else
  return false;
#endif
}

}  // namespace braze::test

// The expression throws an Error that names this file and holds the text.
#define EXPECT_REFUSED(expression, text)                            \
  EXPECT_THAT(::braze::test::error_of([&] { (void)(expression); }), \
              ::testing::AllOf(::testing::StartsWith(__FILE__ ":"), ::testing::HasSubstr(text)))
