#include "frontend/trace/trace.h"

#include <algorithm>
#include <iterator>

#include "frontend/complex/arithmetic.h"
#include "frontend/device/devices.h"
#include "frontend/trace/auto_eval.h"
#include "frontend/trace/effects.h"
#include "frontend/trace/node.h"

namespace braze::frontend {
namespace {

Tensor source(ir::Op op, DType dtype, const Shape& shape, Device device, Extents attributes) {
  check_dtype(dtype);
  check_shape(shape);
  open(device);
  return record(op, dtype, shape, device, {}, attributes);
}

Tensor view(ir::Op op, Tensor x, const Shape& shape, Extents attributes = {}) {
  check_shape(shape);
  const Node& node = node_of(x);
  return record(op, node.dtype, shape, node.device, {&x, 1}, attributes);
}

}  // namespace

Tensor record(ir::Op op, DType dtype, const Shape& shape, Device device,
              absl::Span<Tensor> operands, Extents attributes, const CalleeHandle& callee) {
  if (!operands.empty() && (is_complex(dtype) || is_complex(node_of(operands[0]).dtype)))
      [[unlikely]] {
    if (op != ir::Op::kComplex && !ir::has_flag(op, ir::kTakesComplex))
      return trace_on_parts(op, dtype, shape, operands, attributes);
  }
  ThreadState& thread = this_thread();
  Tensor result = new_node(op, dtype, shape, device, thread);
  Node* node = Access::pointer(result);
  if (node->size == 0) {
    node->op = ir::Op::kConstant;
    node->attributes.push_back(0);
    return result;
  }
  if (callee != nullptr) node->callee = callee;
  for (const int64_t attribute : attributes) node->attributes.push_back(attribute);
  if (operands.empty()) return result;
  if (operands.size() > Node::kInlineOperands) node->operands.reserve(operands.size());
  for (Tensor& operand : operands) node->operands.push_back(to_operand(operand, thread.work));
  if (op == ir::Op::kResult) {
    std::unique_ptr<std::vector<Node*>>& results = node->operands[0]->results;
    if (results == nullptr) results = std::make_unique<std::vector<Node*>>();
    results->push_back(node);
  }
  limit_pending_work(*node, thread.work);
  return result;
}

namespace {

Tensors record_each_result(ir::Op op, std::vector<ir::Type> results, Device device,
                           Tensors operands, Extents attributes, Callee callee) {
  const bool has_several = results.size() > 1;
  const ir::Type type = has_several ? ir::Type() : results[0];
  if (has_several) callee.results = results;
  Tensor whole =
      record(op, from_ir(type.dtype), make_shape(type.shape), device, absl::MakeSpan(operands),
             attributes, std::make_shared<const Callee>(std::move(callee)));
  if (!has_several) return {whole};
  Tensors tensors;
  for (const auto& [dtype, shape] : results) {
    Tensor operand = whole;
    tensors.push_back(record(ir::Op::kResult, from_ir(dtype), make_shape(shape), device,
                             {&operand, 1}, {std::ssize(tensors)}));
  }
  whole = Tensor();  // a cut would count it as a value that the program holds
  // A result without elements is a constant.
  const auto last = std::find_if(tensors.rbegin(), tensors.rend(),
                                 [](const Tensor& result) { return node_of(result).is_result; });
  if (last != tensors.rend() && !node_of(*last).is_tracer()) flush_after(node_of(*last));
  return tensors;
}

}  // namespace

Tensors record_results(ir::Op op, std::vector<ir::Type> results, Device device, Tensors operands,
                       Extents attributes, Callee callee) {
  const bool is_effect =
      op == ir::Op::kCollective || (callee.function != nullptr && callee.function->has_effects);
  const auto record_all = [&] {
    return record_each_result(op, std::move(results), device, std::move(operands), attributes,
                              std::move(callee));
  };
  return is_effect ? record_effect(operands, record_all) : record_all();
}

Tensor trace(ir::Op op, DType dtype, const Shape& shape, absl::Span<const Tensor> operands,
             Extents attributes) {
  check_shape(shape);
  for (const Tensor& operand : operands) check_same_device(operands[0], operand);
  absl::InlinedVector<Tensor, 3> handles(operands.begin(), operands.end());
  return record(op, dtype, shape, operands[0].device(), absl::MakeSpan(handles), attributes);
}

Tensor scalar(ir::Bits bits, DType dtype, const Shape& shape, Device device) {
  return source(ir::Op::kScalar, dtype, shape, device, {static_cast<int64_t>(bits)});
}

Tensor constant(double value, DType dtype, const Shape& shape, Device device) {
  check_dtype(dtype);
  const ir::Bits bits = ir::from_double(value, to_ir(dtype));
  return source(ir::Op::kConstant, dtype, shape, device, {static_cast<int64_t>(bits)});
}

Tensor constant_like(double value, const Tensor& like) {
  return constant(value, like.dtype(), like.shape(), like.device());
}

Tensor bits_like(ir::Bits bits, const Tensor& like) {
  return record(ir::Op::kConstant, like.dtype(), like.shape(), like.device(), {},
                {static_cast<int64_t>(bits)});
}

Tensor iota(const Shape& shape, Device device) {
  return source(ir::Op::kIota, DType::i64, shape, device, {});
}

Tensor cast(Tensor x, DType dtype) {
  const Node& node = node_of(x);
  if (node.dtype == dtype) return x;
  check_dtype(dtype);
  return record(ir::Op::kCast, dtype, node.shape, node.device, {&x, 1});
}

Tensor broadcast(Tensor x, const Shape& shape) {
  if (node_of(x).shape == shape) return x;
  return view(ir::Op::kBroadcast, std::move(x), shape);
}

Tensor reshaped(Tensor x, const Shape& shape) {
  if (node_of(x).shape == shape) return x;
  return view(ir::Op::kReshape, std::move(x), shape);
}

Tensor permuted(Tensor x, Extents axes) {
  if (std::ranges::is_sorted(axes)) return x;
  ir::Dims shape;
  for (const int64_t axis : axes) shape.push_back(x.shape()[axis]);
  return view(ir::Op::kPermute, std::move(x), make_shape(shape), axes);
}

void check_dtype(DType dtype) {
  if (!ir::is_known(to_ir(dtype))) {
    fail("there is no dtype numbered ", static_cast<int>(dtype));
  }
}

void check_same_device(const Tensor& a, const Tensor& b) {
  if (node_of(a).device == node_of(b).device) return;
  fail("devices differ: ", describe(a), " on ", describe(a.device()), " and ", describe(b), " on ",
       describe(b.device()), "; move one with to()");
}

}  // namespace braze::frontend
