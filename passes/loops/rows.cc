#include "passes/loops/rows.h"

namespace braze::passes {

using ir::LoopKernel;
using ir::NodeId;
using ir::Share;

std::set<int64_t, std::greater<>> possible_rows(const StepGraph& step) {
  const ir::Type* largest = nullptr;
  const auto consider = [&](NodeId id) {
    const ir::Type& type = step.graph[id].type;
    if (largest == nullptr || type.size() > largest->size()) largest = &type;
  };
  for (const LoopKernel::Carried& carried : step.kernel.carried) consider(carried.value);
  for (const LoopKernel::Stream& stream : step.kernel.streams)
    consider(step.graph[stream.update].operands[1]);
  std::set<int64_t, std::greater<>> rows = {1};
  for (int first = 0; largest != nullptr && first < largest->rank(); ++first) {
    int64_t run = 1;
    for (int axis = first; axis < largest->rank(); ++axis) rows.insert(run *= largest->shape[axis]);
  }
  return rows;
}

Share share_of(const ir::Type& type, int64_t rows, int vector_width) {
  int64_t outer = 1;
  for (size_t first = 0; first < type.shape.size(); outer *= type.shape[first++]) {
    int64_t run = 1;
    for (size_t axis = first; axis < type.shape.size() && run < rows; ++axis)
      run *= type.shape[axis];
    if (run == rows) return {outer, rows / vector_width, type.size() / outer / rows * vector_width};
  }
  return {.inner = type.size()};
}

}  // namespace braze::passes
