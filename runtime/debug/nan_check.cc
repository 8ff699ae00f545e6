#include "runtime/debug/nan_check.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ir/attributes.h"
#include "ir/library/descriptor.h"
#include "ir/source_lines.h"
#include "runtime/debug/debug_run.h"
#include "runtime/debug/modes.h"
#include "support/status.h"

namespace braze::runtime {
namespace {

using ir::Dims;
using ir::DType;
using ir::NodeId;
using ir::Op;
using ir::OpKind;

// A bitcast does no arithmetic, and a collective may bring the NaN of another rank.
bool can_make_nan(const ir::Node& node) {
  return !node.operands.empty() && kind(node.op) != OpKind::kView && node.op != Op::kBitcast &&
         node.op != Op::kCollective && node.op != Op::kExchange &&
         (kind(node.op) != OpKind::kLibrary || !ir::descriptor(node.op).is_partly_undefined);
}

// Builds, on the graph of one operation, the graph that looks at its stored result.
class Probe {
 public:
  Probe(const ir::Graph& op, const ir::Type& type, int parameter_number)
      : node_(op.nodes.back()), graph_(op) {
    node_.type = type;
    graph_.nodes.pop_back();
    result_ = graph_.add(ir::parameter(type, {.number = parameter_number}));
  }

  [[nodiscard]] ir::Graph has_nan() && {
    graph_.outputs = {reduce_all(Op::kMax, is_nan(result_))};
    return std::move(graph_);
  }

  // Whether there is a new NaN, and the position of the first.
  [[nodiscard]] ir::Graph first_new_nan() && {
    NodeId fresh = is_nan(result_);
    for (const NodeId operand : node_.operands) {
      const ir::Type type = graph_[operand].type;
      if (!ir::is_inexact(type.dtype) || type.size() == 0) continue;
      fresh = flags(Op::kAnd, {fresh, flags(Op::kNot, {reached_by(is_nan(operand))})});
    }
    graph_.outputs = {reduce_all(Op::kMax, fresh), reduce_all(Op::kArgMax, fresh)};
    return std::move(graph_);
  }

  [[nodiscard]] ir::Graph operands() && {
    graph_.outputs.assign(node_.operands.begin(), node_.operands.end());
    return std::move(graph_);
  }

 private:
  NodeId flags(Op op, const absl::InlinedVector<NodeId, 4>& operands) {
    return graph_.add({op, {DType::kBool, graph_[operands[0]].type.shape}, operands});
  }
  NodeId is_nan(NodeId id) {
    const ir::Type type = graph_[id].type;
    if (!is_complex(type.dtype)) return flags(Op::kNotEqual, {id, id});
    const auto in_part = [&](Op op) {
      return is_nan(graph_.add({op, {part_type(type.dtype), type.shape}, {id}}));
    };
    return flags(Op::kOr, {in_part(Op::kReal), in_part(Op::kImag)});
  }

  NodeId reduce_all(Op op, NodeId id) {
    const NodeId flat = graph_.add({Op::kReshape, {DType::kBool, {graph_[id].type.size()}}, {id}});
    return graph_.add({op, {op == Op::kMax ? DType::kBool : DType::kI64, {1}}, {flat}, {0}});
  }

  // The elements of the result that the flagged elements of an operand may have reached.
  NodeId reached_by(NodeId flagged) {
    const ir::Type type = {DType::kBool, node_.type.shape};
    if (kind(node_.op) == OpKind::kElementwise) return flagged;
    if (kind(node_.op) == OpKind::kReduction) {
      return graph_.add({Op::kMax, type, {flagged}, node_.attributes});
    }
    const NodeId any = graph_.add({Op::kReshape, {DType::kBool}, {reduce_all(Op::kMax, flagged)}});
    return graph_.add({Op::kBroadcast, type, {any}});
  }

  ir::Node node_;
  ir::Graph graph_;
  NodeId result_;
};

// A probe is no part of the program, so no mode applies to it.
absl::StatusOr<Values> run_probe(Device& device, const ir::Graph& probe,
                                 absl::Span<const Argument> arguments) {
  const absl::Cleanup restore = [outer = std::exchange(thread_modes, 0)] { thread_modes = outer; };
  return run_graph(device, probe, arguments);
}

absl::StatusOr<ir::Bits> read_element(Device& device, const Value& value, DType dtype,
                                      int64_t position = 0) {
  ir::Bits bits = 0;
  const int bytes = ir::byte_size(dtype);
  BRAZE_RETURN_IF_ERROR(device.download(value.buffer, position * bytes, bytes, &bits));
  return bits;
}

// ", at [3,7] of f32[4,8]"
std::string describe_position(const ir::Type& type, int64_t position) {
  if (type.rank() == 0) return "";
  Dims at = type.shape;
  for (int axis = type.rank() - 1; axis >= 0; --axis) {
    at[axis] = position % type.shape[axis];
    position /= type.shape[axis];
  }
  return absl::StrCat(", at [", absl::StrJoin(at, ","), "] of ", ir::to_string(type));
}

}  // namespace

// This probe does not depend on an operation, so a graph without NaNs compiles few kernels.
absl::StatusOr<bool> holds_nan(Device& device, const ir::Type& type, const Value& value) {
  if (!ir::is_inexact(type.dtype) || type.size() == 0) return false;
  ir::Graph graph;
  graph.add(ir::parameter(type, {}));
  BRAZE_ASSIGN_OR_RETURN(const Values found,
                         run_probe(device, Probe(graph, type, 0).has_nan(), {Argument{&value}}));
  BRAZE_ASSIGN_OR_RETURN(const ir::Bits any, read_element(device, found[0], DType::kBool));
  return any != 0;
}

absl::StatusOr<std::string> describe_new_nan(Device& device, const ir::Graph& op,
                                             absl::Span<const Argument> arguments,
                                             const ir::Type& type, const Value& result) {
  const ir::Node& node = op.nodes.back();
  if (!can_make_nan(node)) return "";
  BRAZE_ASSIGN_OR_RETURN(const bool has_nan, holds_nan(device, type, result));
  if (!has_nan) return "";
  std::vector<Argument> all(arguments.begin(), arguments.end());
  all.push_back({&result});
  const auto probe = [&] { return Probe(op, type, static_cast<int>(arguments.size())); };
  BRAZE_ASSIGN_OR_RETURN(Values found, run_probe(device, probe().first_new_nan(), all));
  BRAZE_ASSIGN_OR_RETURN(const ir::Bits any, read_element(device, found[0], DType::kBool));
  if (any == 0) return "";
  BRAZE_ASSIGN_OR_RETURN(const int64_t position, read_element(device, found[1], DType::kI64));

  std::string message = absl::StrCat("the ", std::string(ir::name(node.op)),
                                     at_line(op, node.origin), " makes a NaN");
  if (kind(node.op) == OpKind::kElementwise) {
    BRAZE_ASSIGN_OR_RETURN(found, run_probe(device, probe().operands(), all));
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const DType dtype = op[node.operands[i]].type.dtype;
      BRAZE_ASSIGN_OR_RETURN(const ir::Bits bits, read_element(device, found[i], dtype, position));
      absl::StrAppend(&message, i == 0 ? " from " : " and ", ir::to_double(bits, dtype));
    }
  }
  return message + describe_position(type, position);
}

}  // namespace braze::runtime
