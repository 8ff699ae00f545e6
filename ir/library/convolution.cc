#include "ir/library/convolution.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/library/attributes.h"
#include "support/status.h"

namespace braze::ir {

Convolution Convolution::of(const Node& node) { return *read_attributes<Convolution>(node); }
Dims Convolution::attributes() const { return write_attributes(*this); }

Dims Convolution::result_shape(const Dims& x, const Dims& filters) const {
  Dims shape = x;
  for (int axis = 0; axis < rank(); ++axis) {
    const int64_t room = before[axis] + x[axis + 1] + after[axis] - span(axis, filters);
    shape[axis + 1] = room < 0 ? 0 : room / stride[axis] + 1;
  }
  shape.back() = filters.front();
  return shape;
}

absl::Status verify_convolution(const Graph& graph, const Node& node) {
  const std::optional<Convolution> call = read_attributes<Convolution>(node);
  const auto has_each_axis = [&](const Dims& values, int64_t least) {
    return std::ssize(values) == node.type.rank() - 2 &&
           std::ranges::all_of(values,
                               [&](int64_t n) { return n == least || is_library_extent(n); });
  };
  BRAZE_RETURN_IF_ERROR(require(call && call->rank() >= 1 && call->rank() <= 3 &&
                                    has_each_axis(call->stride, 1) &&
                                    has_each_axis(call->dilation, 1) &&
                                    has_each_axis(call->before, 0) && has_each_axis(call->after, 0),
                                "the attributes describe no convolution"));
  BRAZE_RETURN_IF_ERROR(require(node.operands.size() == 2 || node.operands.size() == 3,
                                "the number of operands is wrong"));
  const Type& x = graph[node.operands[0]].type;
  const Type& filters = graph[node.operands[1]].type;
  BRAZE_RETURN_IF_ERROR(require(x.rank() == node.type.rank() && filters.rank() == x.rank() &&
                                    x.dtype == filters.dtype &&
                                    x.shape.back() == filters.shape.back() &&
                                    std::ranges::all_of(filters.shape, is_library_extent),
                                "the filters do not suit the data"));
  BRAZE_RETURN_IF_ERROR(
      require(node.operands.size() == 2 ||
                  graph[node.operands[2]].type == Type{x.dtype, {filters.shape.front()}},
              "the bias has the wrong type"));
  return require(node.type.size() > 0 &&
                     node.type == Type{x.dtype, call->result_shape(x.shape, filters.shape)},
                 "the result's type is wrong");
}

std::string describe_convolution(const Graph& graph, const Node& node) {
  const Dims& filters = graph[node.operands[1]].type.shape;
  return absl::StrCat(filters.front(), " filters of ",
                      absl::StrJoin(filters.begin() + 1, filters.end() - 1, "x"), " over ",
                      filters.back(), " channels", node.operands.size() == 3 ? ", plus a bias" : "",
                      Convolution::of(node).relu ? ", then ReLU" : "");
}

}  // namespace braze::ir
