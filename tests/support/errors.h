// Checking the errors that users get.
#pragma once

#include <limits>
#include <string>

#include "tests/support/device_test.h"
#include "tests/support/stages.h"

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

}  // namespace braze::test

// The expression throws an Error that names this file and holds the text.
#define EXPECT_REFUSED(expression, text)                            \
  EXPECT_THAT(::braze::test::error_of([&] { (void)(expression); }), \
              ::testing::AllOf(::testing::StartsWith(__FILE__ ":"), ::testing::HasSubstr(text)))
