// Where pending work can be cut. A cut after a visit evaluates the work up to there, in program
// order, and stores what crosses the cut: the values that the program or later work still needs.
// It then holds no more memory than a program that evaluates each operation would hold at that
// point.
//
//   a = load(...); b = a * 2; s = sum(b); c = s + 1;     // a and b have been dropped
//
// A cut after b stores b and frees a. A cut after s stores only s, and frees a too.
#pragma once

#include <vector>

#include "frontend/trace/walk.h"

namespace braze::frontend {

class Cuts {
 public:
  // It decides which of the values that cross a cut stay pending, and keep their operands instead.
  // Views always do.
  enum class Goal : uint8_t {
    kLessDepth,  // large values that are made from little, or only from what the program holds
    kFewerOperations,  // the same, however long their chains
    kLessPinned,       // values that are much larger than what they keep alive
    kSmallerPlan,      // large elementwise values that are made from little
  };

  // Only the visits that are chosen may be stored. Valid while the walk is.
  Cuts(Walk& walk, Goal goal);

  // In bytes, as doubles: sums of sizes that are not yet allocated can pass the range of an
  // integer.
  [[nodiscard]] double stored(int after) const { return cuts_[after].stored; }
  [[nodiscard]] double freed(int after) const { return cuts_[after].freed; }
  [[nodiscard]] double gain(int after) const { return freed(after) - stored(after); }

  // Of the cuts after the visits `first` to `last` that store something, the one that gains most,
  // or -1. In a loop that is the same place in each step, so the plans between cuts repeat.
  [[nodiscard]] int best(int first, int last) const;
  // Makes outputs of the visits that the cut stores, and returns them.
  Tensors take(int after);

 private:
  struct Cut {
    double stored = 0;
    double freed = 0;
    int values = 0;
    bool is_storable = false;  // the visit itself
    int last_use = 0;          // of the visit itself
  };

  void find_storable(Goal goal);

  absl::Span<Walk::Visit> visits_;
  std::vector<Cut> cuts_;  // by visit
};

}  // namespace braze::frontend
