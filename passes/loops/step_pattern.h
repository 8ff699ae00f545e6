// Whether the steps of a repeating stretch also read alike, and so are one body. Each operand of a
// step has to be the same kind of thing in every step: see StepPattern::Use.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "ir/function.h"
#include "passes/loops/repeats.h"

namespace braze::passes {

class StepPattern {
 public:
  // `last_readers` has, by node, the position of its last reader; past the end for an output.
  // The stretch is cut to the steps that follow the pattern of its first two.
  StepPattern(const ir::Graph& graph, const Repeats& repeats, const std::vector<int>& last_readers,
              Stretch stretch);

  // Where the least is handed from one step to the next, as an offset into a step.
  static int best_start(const ir::Graph& graph, const Repeats& repeats, const Stretch& stretch);

  [[nodiscard]] const Stretch& stretch() const { return stretch_; }
  // For explain(), if the stretch has been cut short.
  [[nodiscard]] std::string_view why_cut() const { return why_cut_; }

  struct Rolled {
    ir::Function function;
    // Nodes of the graph or, where that is kNoNode, the next of `sources`.
    std::vector<ir::NodeId> operands;
    std::vector<ir::Node> sources;
    std::vector<ir::Type> state;
    std::vector<ir::NodeId> last_values;  // what the first of the results stand for
    ir::Dims slots;
    std::vector<ir::Guard> guards;
  };
  [[nodiscard]] Rolled roll() const;

 private:
  class Roller;
  struct Use {
    enum class Kind : uint8_t {
      kOwn,        // the operation at `offset` of the same step
      kCarried,    // that of the step before
      kInvariant,  // one node from before the stretch
      kSource,     // a constant, or a scalar that stays the same or grows evenly
    };
    Kind kind = Kind::kOwn;
    int offset = 0;
  };

  [[nodiscard]] ir::NodeId at(int step, int offset) const {
    return repeats_.operations[stretch_.start + step * stretch_.period + offset];
  }
  [[nodiscard]] ir::NodeId operand(int step, int offset, size_t i) const {
    return graph_[at(step, offset)].operands[i];
  }
  [[nodiscard]] Use classify(int offset, size_t i) const;
  // Each gives why the step does not follow the pattern, or nothing.
  std::string_view check_step(int step);
  std::string_view check_use(int step, int offset, size_t i);
  [[nodiscard]] std::string_view check_slots(int step, ir::NodeId first, ir::NodeId second,
                                             ir::NodeId own) const;
  void cut_at_escapes(const std::vector<int>& last_readers);

  const ir::Graph& graph_;
  const Repeats& repeats_;
  Stretch stretch_;
  std::vector<absl::InlinedVector<Use, 3>> uses_;  // by offset and operand
  std::map<int, ir::NodeId> initial_;              // by the offset of each carried value
  std::string_view why_cut_;
};

}  // namespace braze::passes
