// Where the device's time goes.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "braze/device.h"
#include "braze/error.h"

namespace braze {

// One kernel, library call or copy of one plan.
struct ProfiledStep {
  std::string name;   // as in explain()
  std::string lines;  // "model.cc:41-43"
  Device device;
  int64_t calls = 0;
  double seconds = 0;  // of one call: the median
  int64_t bytes = 0;   // that one call has to read and write
  // Its bytes per second over those of a large plain copy on that device. Near 1, memory is what
  // limits the step. Data that stays in a cache can give more.
  double share_of_copy_rate = 0;
  std::vector<std::string> scopes = {};  // the ScopedNames of its operations
};

// The steps that have the same lines, or a name in common.
struct ProfiledGroup {
  std::string label;  // the lines or the name; empty for the steps that have none
  int64_t calls = 0;
  double seconds = 0;  // of all the calls
  int64_t bytes = 0;   // of all the calls
};

class Profile {
 public:
  [[nodiscard]] const std::vector<ProfiledStep>& steps() const { return steps_; }  // as first run
  // Both are in the order of their first steps. A step counts for each ScopedName around any of its
  // operations, so "layer.3" includes "layer.3/attention".
  [[nodiscard]] std::vector<ProfiledGroup> by_line() const;
  [[nodiscard]] std::vector<ProfiledGroup> by_name() const;
  // Tables of the three, in which steps that repeat share a row.
  [[nodiscard]] std::string text() const;

 private:
  friend Profile profile(const std::function<void()>& work, Location location);
  std::vector<ProfiledStep> steps_;
};

// Calls `work` once, and times each step that it evaluates or replays on this thread. Planning and
// compiling are not counted. Each step runs alone, so `work` takes longer than usual.
//
//   std::cout << profile([&] { for (int i = 0; i < 10; ++i) model(x).eval(); }).text();
[[nodiscard]] Profile profile(const std::function<void()>& work,
                              Location location = Location::current());

}  // namespace braze
