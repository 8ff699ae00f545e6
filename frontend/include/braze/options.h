// Settings that hold for one thread, within a scope.
#pragma once

#include <cstdint>

namespace braze {

// With Fuse::no, an evaluation computes and stores every operation on its own, as an eager library
// does. Scalars, slices, transposes, reshapes and broadcasts are still read in place.
enum class Fuse { no, yes };

// Changes one setting on this thread until the end of the scope. Scopes nest.
//
//   ScopedOption unfused(Fuse::no);
//   y.eval();
class ScopedOption {
 public:
  [[nodiscard]] explicit ScopedOption(Fuse fuse);
  ScopedOption(const ScopedOption&) = delete;
  ScopedOption& operator=(const ScopedOption&) = delete;
  ~ScopedOption();

 private:
  uint64_t outer_;  // the settings to go back to
};

}  // namespace braze
