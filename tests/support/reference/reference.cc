#include "tests/support/reference/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <set>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "ir/attributes.h"
#include "ir/library/loop.h"
#include "tests/support/reference/arithmetic.h"
#include "tests/support/reference/signals.h"

namespace braze::test {
namespace {

using ir::Bits;
using ir::Dims;
using ir::DType;
using ir::Op;
using Elements = std::vector<Element>;

// Calls visit(index, position) for each index of `shape`, in row-major order.
template <class Visit>
void for_each_index(const Dims& shape, const Visit& visit) {
  Dims index(shape.size(), 0);
  const int64_t size = ir::product(shape);
  for (int64_t position = 0; position < size; ++position) {
    visit(std::as_const(index), position);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

// The row-major position in `shape` of the index that is coordinate(axis) on each axis.
template <class Coordinate>
int64_t position_in(const Dims& shape, const Coordinate& coordinate) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    position = position * shape[axis] + coordinate(static_cast<int>(axis));
  }
  return position;
}

// Computes one node from the values of its operands.
class Evaluation {
 public:
  Evaluation(const ir::Graph& graph, ir::NodeId id, const std::vector<Expected>& values)
      : graph_(graph),
        node_(graph[id]),
        values_(values),
        shape_(node_.type.shape),
        dtype_(part_type(node_.type.dtype)),
        result_{.type = node_.type, .elements = Elements(node_.type.size())} {}

  Expected run() && {
    for (const ir::NodeId id : node_.operands) result_.may_fault |= values_[id].may_fault;
    if (!result_.elements.empty()) compute();
    return std::move(result_);
  }

 private:
  [[nodiscard]] const Expected& operand(size_t i) const { return values_[node_.operands[i]]; }
  [[nodiscard]] int64_t attribute(size_t i) const { return node_.attributes[i]; }
  [[nodiscard]] int64_t offset(int64_t slot) const {
    return slot == ir::kNoSlot ? 0 : static_cast<int64_t>(graph_.scalars[slot]);
  }
  [[nodiscard]] bool operand_is_product() const {
    return graph_[node_.operands[0]].op == Op::kMultiply;
  }

  void compute() {
    switch (ir::kind(node_.op)) {
      case ir::OpKind::kSource:
        for (size_t i = 0; i < result_.elements.size(); ++i) {
          result_.elements[i].bits = source(i);
        }
        return;
      case ir::OpKind::kElementwise:
        return elementwise();
      case ir::OpKind::kView:
        return view();
      case ir::OpKind::kScatter:
        return scatter();
      case ir::OpKind::kReduction:
        return reduction();
      case ir::OpKind::kScan:
        return scan();
      case ir::OpKind::kAssembly:
        return assembly();
      case ir::OpKind::kPairs:
      case ir::OpKind::kRangeSum:
      case ir::OpKind::kCall:
      case ir::OpKind::kResult:
      case ir::OpKind::kContraction:
      case ir::OpKind::kLibrary:
        return library();
    }
  }

  [[nodiscard]] Bits source(uint64_t position) const {
    switch (node_.op) {
      case Op::kScalar:
        return graph_.scalars[attribute(0)];
      case Op::kConstant:
        return attribute(0);
      case Op::kIota:
        return position;
      case Op::kUndefined:
        return 0;
      default: {
        const auto low = [](uint64_t x) { return static_cast<uint32_t>(x); };
        const auto high = [](uint64_t x) { return static_cast<uint32_t>(x >> 32); };
        const Bits seed = operand(0).elements[0].bits;
        const Bits stream = operand(1).elements[0].bits;
        const uint64_t block = position / 4;
        return philox({low(block), high(block), low(stream), high(stream)},
                      {low(seed), high(seed)})[position % 4];
      }
    }
  }

  void elementwise() {
    if (ir::as_elementwise(node_.op) == ir::ElementwiseOp::kOfParts) {
      result_.elements = node_.op == Op::kImag ? operand(0).imaginary : operand(0).elements;
      if (node_.op == Op::kComplex) result_.imaginary = operand(1).elements;
      return;
    }
    const size_t arity = node_.operands.size();
    const DType from = operand(arity - 1).type.dtype;
    std::array<Element, 3> operands;
    for (size_t position = 0; position < result_.elements.size(); ++position) {
      for (size_t i = 0; i < arity; ++i) operands[i] = operand(i).elements[position];
      result_.elements[position] = apply(node_.op, from, dtype_, {operands.data(), arity});
    }
  }

  // Each element comes from the first operand, at coordinate(index, axis) on each of its axes.
  template <class Coordinate>
  void read_from(const Coordinate& coordinate) {
    const Expected& source = operand(0);
    for_each_index(shape_, [&](const Dims& index, int64_t position) {
      result_.elements[position] = source.elements[position_in(
          source.type.shape, [&](int axis) { return coordinate(index, axis); })];
    });
  }

  // Each element of `part` goes to coordinate(index, axis) on each axis of the result.
  template <class Coordinate>
  void write(const Expected& part, const Coordinate& coordinate) {
    for_each_index(part.type.shape, [&](const Dims& index, int64_t position) {
      result_.elements[position_in(shape_, [&](int axis) { return coordinate(index, axis); })] =
          part.elements[position];
    });
  }

  void write_along(const Expected& part, int64_t along, int64_t start) {
    write(part, [&](const Dims& i, int axis) { return i[axis] + (axis == along ? start : 0); });
  }

  [[nodiscard]] int64_t in_window(const Dims& window, const Dims& index, int axis) const {
    const auto [slot, multiple, step] = ir::window_axis(node_, axis);
    return offset(slot) + step * (step > 0 ? index[axis] : index[axis] - (window[axis] - 1));
  }

  void view() {
    const Dims& from = operand(0).type.shape;
    switch (node_.op) {
      case Op::kReshape:
        result_.elements = operand(0).elements;
        return;
      case Op::kBroadcast:
        return read_from([&](const Dims& i, int axis) {
          return from[axis] == 1 ? 0 : i[axis + shape_.size() - from.size()];
        });
      case Op::kPermute:
        return write(operand(0), [&](const Dims& i, int axis) { return i[attribute(axis)]; });
      case Op::kSlice:
        return read_from([&](const Dims& i, int axis) { return in_window(shape_, i, axis); });
      case Op::kRoll:
        return read_from([&](const Dims& i, int axis) {
          return axis == attribute(0) ? (i[axis] + offset(attribute(1))) % from[axis] : i[axis];
        });
      case Op::kPad:
        std::ranges::fill(result_.elements, operand(1).elements[0]);
        return write(operand(0),
                     [&](const Dims& i, int axis) { return i[axis] + attribute(axis); });
      case Op::kConcat:
        for (int64_t i = 0, start = 0; i < std::ssize(node_.operands); ++i) {
          write_along(operand(i), attribute(0), start);
          start += operand(i).type.shape[attribute(0)];
        }
        return;
      case Op::kUpdate:
        result_.elements = operand(0).elements;
        return write(operand(1), [&](const Dims& i, int axis) {
          return in_window(operand(1).type.shape, i, axis);
        });
      default:
        return gather();
    }
  }

  // Where one point of a gather or a scatter lands.
  struct Landing {
    int64_t position = 0;
    bool out_of_range = false;
    bool faulty = false;
    bool uncertain = false;
  };

  Landing land(const Dims& table, size_t next_operand, const Dims& index, int64_t position) {
    Landing landing;
    landing.position = position_in(table, [&](int axis) -> int64_t {
      if (attribute(axis) != ir::kIndexed) return index[attribute(axis)];
      const Expected& indices = operand(next_operand++);
      const Element& element = indices.elements[position];
      landing.faulty |= element.faulty;
      landing.uncertain |= element.error > 0;
      int64_t chosen = ir::to_int(element.bits, indices.type.dtype);
      if (chosen < 0 && ir::is_signed_integer(indices.type.dtype)) chosen += table[axis];
      if (chosen >= 0 && chosen < table[axis]) return chosen;
      landing.out_of_range = true;
      return 0;
    });
    landing.faulty |= landing.out_of_range && !landing.uncertain;
    result_.may_fault |= landing.out_of_range || landing.uncertain;
    return landing;
  }

  void gather() {
    for_each_index(shape_, [&](const Dims& index, int64_t position) {
      const Landing landing = land(operand(0).type.shape, 1, index, position);
      Element element = operand(0).elements[landing.position];
      if (landing.uncertain) element = {element.bits, kAnything};
      element.faulty |= landing.faulty;
      result_.elements[position] = element;
    });
  }

  void scatter() {
    std::vector<Elements> arrivals;
    for (const Element& element : operand(0).elements) arrivals.push_back({element});
    bool faulty = false;
    bool uncertain = false;
    for_each_index(operand(1).type.shape, [&](const Dims& index, int64_t position) {
      const Landing landing = land(shape_, 2, index, position);
      faulty |= landing.faulty;
      uncertain |= landing.uncertain;
      if (landing.out_of_range) return;
      arrivals[landing.position].push_back(operand(1).elements[position]);
    });
    const Op combination = node_.op == Op::kScatterAdd   ? Op::kSum
                           : node_.op == Op::kScatterMax ? Op::kMax
                                                         : Op::kMin;
    for (size_t i = 0; i < arrivals.size(); ++i) {
      Element& element = result_.elements[i];
      element = node_.op == Op::kScatterSet || arrivals[i].size() == 1
                    ? arrivals[i].back()
                    : reduce(combination, dtype_, arrivals[i], false);
      if (uncertain) element = {element.bits, kAnything};
      element.faulty |= faulty;
    }
  }

  // Calls visit(row, positions) with the operand's positions in each row along the node's axes.
  template <class Visit>
  void for_each_row(const Visit& visit) const {
    const Dims& whole = operand(0).type.shape;
    Dims rows = whole;
    Dims along(whole.size(), 1);
    for (const int64_t axis : node_.attributes) std::swap(rows[axis], along[axis]);
    std::vector<int64_t> positions(ir::product(along));
    for_each_index(rows, [&](const Dims& first, int64_t row) {
      for_each_index(along, [&](const Dims& step, int64_t i) {
        positions[i] = position_in(whole, [&](int axis) { return first[axis] + step[axis]; });
      });
      visit(row, positions);
    });
  }

  void reduction() {
    Elements elements;
    for_each_row([&](int64_t row, const std::vector<int64_t>& positions) {
      elements.clear();
      for (const int64_t position : positions) elements.push_back(operand(0).elements[position]);
      result_.elements[row] =
          reduce(node_.op, operand(0).type.dtype, elements, operand_is_product());
    });
  }

  void scan() {
    const Op step = *info(node_.op).combiner;
    const Op op = step == Op::kAdd ? Op::kSum : Op::kProd;
    for_each_row([&](int64_t /*row*/, const std::vector<int64_t>& positions) {
      if (step == Op::kMaximum || step == Op::kMinimum) {
        Element best = operand(0).elements[positions[0]];
        for (const int64_t at : positions)
          result_.elements[at] = best =
              apply(step, dtype_, dtype_, {best, operand(0).elements[at]});
        return;
      }
      Accumulator accumulator(op, dtype_, operand_is_product());
      for (const int64_t position : positions) {
        accumulator.add(operand(0).elements[position]);
        result_.elements[position] = accumulator.result();
      }
    });
  }

  // A piece is anything outside its value, so the whole takes the best known of its pieces.
  void assembly() {
    std::ranges::fill(result_.elements, Element{0, kAnything});
    if (node_.op == Op::kPiece) return write_along(operand(0), attribute(0), attribute(1));
    for (const ir::NodeId piece : node_.operands) {
      std::ranges::transform(
          result_.elements, values_[piece].elements, result_.elements.begin(),
          [](const Element& a, const Element& b) { return b.error < a.error || b.faulty ? b : a; });
    }
  }

  void library() {
    if (node_.op == Op::kMatmul) return matmul();
    if (node_.op == Op::kFft) return transform(node_, operand(0), result_);
    if (node_.op == Op::kSegmentSum)
      return sum_segments(operand(0), operand(1), operand_is_product(), result_);
    if (node_.op == Op::kSort || node_.op == Op::kArgSort) return sort();
    throw std::logic_error("the reference has no " + std::string(ir::name(node_.op)));
  }

  void sort() {
    const Elements& elements = operand(0).elements;
    const DType dtype = operand(0).type.dtype;
    const auto is_less = [&](const Element& a, const Element& b) {
      if (!ir::is_float(dtype)) {
        return ir::is_signed_integer(dtype) ? ir::to_int(a.bits, dtype) < ir::to_int(b.bits, dtype)
                                            : a.bits < b.bits;
      }
      const double x = ir::to_double(a.bits, dtype);
      const double y = ir::to_double(b.bits, dtype);
      return x < y || (std::isnan(y) && !std::isnan(x));
    };
    std::vector<int64_t> order(shape_.back());
    for (size_t start = 0; start < elements.size(); start += order.size()) {
      const auto row = absl::MakeSpan(elements).subspan(start, order.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
        return attribute(0) == 0 ? is_less(row[a], row[b]) : is_less(row[b], row[a]);
      });
      // No rank's value moves further than the furthest that any element does.
      const double error = std::ranges::max(row, {}, &Element::error).error;
      const bool faulty = std::ranges::any_of(row, &Element::faulty);
      for (size_t i = 0; i < order.size(); ++i) {
        result_.elements[start + i] =
            node_.op == Op::kSort ? Element{row[order[i]].bits, error, faulty}
                                  : Element{Bits(order[i]), error > 0 ? kAnything : 0, faulty};
      }
    }
  }

  void matmul() {
    const int64_t inner = operand(0).type.shape.back();
    const int64_t columns = shape_.back();
    const int64_t rows = shape_[shape_.size() - 2];
    for (int64_t position = 0; position < std::ssize(result_.elements); ++position) {
      const int64_t left = position / columns * inner;
      const int64_t right = position / (rows * columns) * inner * columns + position % columns;
      Accumulator sum(Op::kSum, dtype_);
      for (int64_t k = 0; k < inner; ++k) {
        sum.add_product(operand(0).elements[left + k], operand(1).elements[right + k * columns]);
      }
      result_.elements[position] = sum.result();
    }
  }

  const ir::Graph& graph_;
  const ir::Node& node_;
  const std::vector<Expected>& values_;
  const Dims& shape_;
  DType dtype_;
  Expected result_;
};

// What moves complex values does the same to each part.
Expected evaluate(const ir::Graph& graph, ir::NodeId id, std::vector<Expected>& values) {
  Expected result = Evaluation(graph, id, values).run();
  if (!is_complex(result.type.dtype) || !result.imaginary.empty()) return result;
  const std::set<ir::NodeId> operands(graph[id].operands.begin(), graph[id].operands.end());
  const auto exchange_parts = [&] {
    for (const ir::NodeId operand : operands) {
      if (is_complex(values[operand].type.dtype))
        values[operand].elements.swap(values[operand].imaginary);
    }
  };
  exchange_parts();
  result.imaginary = operands.empty() ? Elements(result.elements.size())
                                      : Evaluation(graph, id, values).run().elements;
  exchange_parts();
  return result;
}

bool accepts(const Element& expected, Bits actual, DType dtype) {
  if (actual == expected.bits || expected.error == kAnything) return true;
  if (!ir::is_float(dtype)) return false;
  const double wanted = ir::to_double(expected.bits, dtype);
  const double got = ir::to_double(actual, dtype);
  if (std::isnan(wanted)) return std::isnan(got);
  return expected.error > 0 && std::fabs(got - wanted) <= expected.error;
}

std::string element_text(Bits bits, DType dtype) {
  if (ir::is_signed_integer(dtype)) return std::to_string(ir::to_int(bits, dtype));
  if (!ir::is_float(dtype)) return std::to_string(bits);
  return absl::StrFormat("%.*g", dtype == DType::kF64 ? 17 : 9, ir::to_double(bits, dtype));
}

std::vector<Expected> interpret_on(const ir::Graph& traced, absl::Span<const Expected> parameters);

// Step by step. Where the number of steps is in doubt, any result is right.
std::vector<Expected> interpret_loop(const ir::Graph& graph, const ir::Node& loop,
                                     const std::vector<Expected>& values) {
  std::vector<Expected> operands;
  for (const ir::NodeId operand : loop.operands) operands.push_back(values[operand]);
  const ir::Graph body = ir::body_of(graph, loop);
  const bool is_while = loop.op == Op::kWhile;
  Element control;
  bool may_fault = false;
  for (int64_t step = 0;; ++step) {
    control = (is_while ? operands.front() : operands.back()).elements[0];
    may_fault |= std::ranges::any_of(operands, &Expected::may_fault);
    if (control.error > 0 || control.faulty ||
        static_cast<int64_t>(control.bits) <= (is_while ? 0 : step))
      break;
    std::ranges::move(interpret_on(body, operands), operands.begin());
  }
  operands.resize(ir::state_count(loop));
  for (Expected& result : operands) {
    result.may_fault = may_fault;
    for (Element& element : result.elements) {
      element.faulty |= control.faulty;
      if (control.error > 0) element.error = kAnything;
    }
  }
  return operands;
}

std::vector<Expected> interpret_on(const ir::Graph& traced, absl::Span<const Expected> parameters) {
  const ir::Graph graph = ir::inline_calls(traced);
  std::vector<ir::NodeId> last_reader(graph.nodes.size(), ir::kNoNode);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    for (const ir::NodeId operand : graph[id].operands) last_reader[operand] = id;
  }
  for (const ir::NodeId output : graph.outputs) last_reader[output] = ir::kNoNode;

  std::vector<Expected> values(graph.nodes.size());
  std::map<ir::NodeId, std::vector<Expected>> loop_results;
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.op == Op::kParameter) {
      values[id] = parameters.at(node.attributes[0]);
    } else if (ir::is_loop(node.op)) {
      values[id] = (loop_results[id] = interpret_loop(graph, node, values))[0];
    } else if (node.op == Op::kResult && loop_results.contains(node.operands[0])) {
      values[id] = loop_results[node.operands[0]][node.attributes[0]];
    } else {
      values[id] = evaluate(graph, id, values);
    }
    for (const ir::NodeId operand : node.operands) {
      if (last_reader[operand] == id) values[operand].elements = Elements();
    }
  }
  std::vector<Expected> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ir::NodeId output : graph.outputs) outputs.push_back(values[output]);
  return outputs;
}

}  // namespace

Array Array::from_bytes(const ir::Type& type, const void* data) {
  const size_t width = ir::byte_size(part_type(type.dtype));
  Array array{type, std::vector<Bits>(type.size())};
  if (is_complex(type.dtype)) array.imaginary = array.elements;
  const auto* next = static_cast<const uint8_t*>(data);
  for (size_t i = 0; i < array.elements.size(); ++i, next += ir::byte_size(type.dtype)) {
    std::memcpy(&array.elements[i], next, width);
    if (is_complex(type.dtype)) std::memcpy(&array.imaginary[i], next + width, width);
  }
  return array;
}

std::vector<uint8_t> Array::bytes() const {
  const size_t width = ir::byte_size(type.dtype);
  std::vector<uint8_t> bytes(elements.size() * width);
  for (size_t i = 0; i < elements.size(); ++i) std::memcpy(&bytes[i * width], &elements[i], width);
  return bytes;
}

bool Expected::must_fault() const { return std::ranges::any_of(elements, &Element::faulty); }

int64_t Expected::unbounded() const {
  return std::ranges::count(elements, kAnything, &Element::error);
}

Array Expected::array() const {
  Array array{type};
  for (const Element& element : elements) array.elements.push_back(element.bits);
  return array;
}

std::vector<Expected> interpret(const ir::Graph& traced, absl::Span<const Array> parameters) {
  std::vector<Expected> exact;
  for (const Array& parameter : parameters) {
    Expected& value = exact.emplace_back(Expected{parameter.type});
    for (const Bits bits : parameter.elements) value.elements.push_back({bits});
    for (const Bits bits : parameter.imaginary) value.imaginary.push_back({bits});
  }
  return interpret_on(traced, exact);
}

std::string differences(const Array& actual, const Expected& expected) {
  if (actual.type != expected.type) {
    return "the type is " + ir::to_string(actual.type) + ", not " + ir::to_string(expected.type);
  }
  if (is_complex(actual.type.dtype)) {
    const ir::Type part{part_type(actual.type.dtype), actual.type.shape};
    const std::string imaginary =
        differences({part, actual.imaginary}, Expected{part, expected.imaginary});
    return differences({part, actual.elements}, Expected{part, expected.elements}) +
           (imaginary.empty() ? "" : "\nof the imaginary parts, " + imaginary);
  }
  constexpr int kShown = 6;
  const DType dtype = actual.type.dtype;
  std::string text;
  int64_t wrong = 0;
  for_each_index(actual.type.shape, [&](const Dims& index, int64_t position) {
    const Element& element = expected.elements[position];
    if (accepts(element, actual.elements[position], dtype) || ++wrong > kShown) return;
    absl::StrAppendFormat(&text, "\n  [%s] is %s, not %s", absl::StrJoin(index, ","),
                          element_text(actual.elements[position], dtype),
                          element_text(element.bits, dtype));
    if (element.error > 0) absl::StrAppendFormat(&text, " within %.3g", element.error);
  });
  if (wrong == 0) return "";
  return absl::StrFormat("%d wrong in %s:%s", wrong, ir::to_string(actual.type), text);
}

std::string differences(const Array& actual, const Array& expected) {
  Expected exact{expected.type};
  for (const Bits bits : expected.elements) exact.elements.push_back({bits});
  for (const Bits bits : expected.imaginary) exact.imaginary.push_back({bits});
  return differences(actual, exact);
}

}  // namespace braze::test
