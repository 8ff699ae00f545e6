#include "passes/route/windows.h"

#include "ir/attributes.h"
#include "ir/views.h"
#include "passes/route/strided_view.h"

namespace braze::passes {
namespace {

using ir::Dims;
using ir::NodeId;

constexpr int64_t kMostTaps = 64;  // along an axis

// Tests whether the matrix shows the windows of one of the nodes beneath its views.
class WindowProbe {
 public:
  WindowProbe(const ir::Graph& graph, NodeId matrix, NodeId base)
      : graph_(graph),
        matrix_(matrix),
        base_(base),
        shape_(graph[base].type.shape),
        depth_(graph[matrix].type.shape.back()),
        rows_(graph[matrix].type.size() / depth_) {}

  std::optional<Windows> run() {
    const size_t rank = shape_.size() - 2;
    Windows found{base_, Dims(rank, 1), {Dims(rank, 1), Dims(rank, 1), Dims(rank), Dims(rank)}};
    Dims places = shape_;
    Dims filter = shape_;
    int64_t row = 1;
    int64_t column = shape_.back();
    for (size_t axis = rank; axis > 0; --axis) {
      const int64_t dilation = std::max<int64_t>(position(0, column, axis), 1);
      const int64_t stride = position(row, 0, axis);
      int64_t taps = 1;
      while (taps < kMostTaps && position(0, taps * column, axis) == taps * dilation) ++taps;
      // With one place, any stride that leaves no room for a second will do.
      found.form.stride[axis - 1] = stride > 0 ? stride : shape_[axis];
      found.form.dilation[axis - 1] = dilation;
      found.taps[axis - 1] = filter[axis] = taps;
      places[axis] = (shape_[axis] - (taps - 1) * dilation - 1) / found.form.stride[axis - 1] + 1;
      row *= places[axis];
      column *= taps;
    }
    places.pop_back();
    filter.erase(filter.begin());
    if (row * shape_[0] != rows_ || column != depth_ || !holds(found.form, places, filter))
      return std::nullopt;
    return found;
  }

 private:
  ir::Coordinates in_base(ir::Index row, ir::Index column) {
    ir::Coordinates at(graph_[matrix_].type.rank() - 2, ir::IndexPool::kZero);
    at.insert(at.end(), {row, column});
    for (NodeId id = matrix_; id != base_; id = graph_[id].operands[0])
      at = ir::reads(pool_, graph_, id, at)[0].at;
    return at;
  }

  // Where along an axis of the base that element lies. 0 if there is no such element.
  int64_t position(int64_t row, int64_t column, size_t axis) {
    if (row >= rows_ || column >= depth_) return 0;
    return pool_[in_base(pool_.literal(row), pool_.literal(column))[axis]].constant();
  }

  bool holds(const ir::Convolution& form, const Dims& places, const Dims& filter) {
    const ir::Coordinates place = ir::any_element(pool_, places);
    const ir::Coordinates tap = ir::any_element(pool_, filter, std::ssize(places));
    ir::Coordinates expected = {place.front()};
    for (int axis = 0; axis < form.rank(); ++axis) {
      const ir::Index first = pool_.add(ir::IndexPool::kZero, place[axis + 1], form.stride[axis]);
      expected.push_back(pool_.add(first, tap[axis], form.dilation[axis]));
    }
    expected.push_back(tap.back());
    return expected == in_base(ir::flatten(pool_, place, places), ir::flatten(pool_, tap, filter));
  }

  const ir::Graph& graph_;
  NodeId matrix_;
  NodeId base_;
  Dims shape_;
  int64_t depth_;
  int64_t rows_;
  ir::IndexPool pool_;
};

}  // namespace

std::optional<Windows> find_windows(const ir::Graph& graph, NodeId matrix) {
  const ir::Type& type = graph[matrix].type;
  if (type.size() == 0 || type.size() != type.shape.back() * type.shape[type.rank() - 2])
    return std::nullopt;
  // The windows along the last axes alone are those of a node on the way, so the deepest counts.
  std::optional<Windows> deepest;
  for (NodeId id = matrix; is_strided_view(graph[id].op);) {
    id = graph[id].operands[0];
    const ir::Type& base = graph[id].type;
    if (base.rank() < 3 || base.rank() > 5 || base.size() >= type.size()) continue;
    if (std::optional<Windows> found = WindowProbe(graph, matrix, id).run()) deepest = found;
  }
  return deepest;
}

}  // namespace braze::passes
