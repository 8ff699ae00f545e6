// Which values an evaluation stores besides those that it was asked for. In a loop such as
//
//   for (...) { Tensor d = f(x); x = x + d; print(sum(x)); }
//
// only the sum is asked for. Storing nothing else would compute x from step 0 each time. Storing
// all that the program holds would write d for nothing, and would undo the fusion of any expression
// with named parts.
//
// So the first evaluation stores nothing else. The second finds that new work needs a value that
// was computed before, and remembers the line that made it. From then on a held value from that
// line is stored at once. A line is forgotten again if such values die unread.
#pragma once

#include <vector>

#include "frontend/trace/walk.h"

namespace braze::frontend {

class ReusedValues {
 public:
  // Makes more of the walk's visits outputs, and returns them. It changes no node. `delivered` are
  // computed in full, although they are no outputs.
  absl::Span<const int> choose(Walk& walk, absl::Span<const Tensor> delivered = {});
  // Notes that the walk is being evaluated.
  void commit(Walk& walk);

 private:
  struct Facts {
    float needed = 0;          // the fraction of its elements that the outputs need
    bool has_new_use = false;  // it is an output, or an operand of something not computed before
    bool is_held = false;      // itself, or through a broadcast
    bool is_work = false;      // not just a view of a source or of something stored
    bool is_reused = false;
    bool is_predicted = false;
    int generations = 0;  // reused values behind it that the program has replaced since
    double reads = 0;     // about how many bytes it is computed from
  };

  void find_needs(Walk& walk);
  bool should_store(const Node& node, Facts& facts);

  std::vector<Facts> facts_;  // by visit; empty if nothing is held or was computed before
  std::vector<uint64_t> learnt_lines_;
  std::vector<int> chosen_;
};

// A stored node that has Node::predicted is read, or dies unread.
void note_right_prediction(Node& node);
void note_wrong_prediction(const Node& node);

}  // namespace braze::frontend
