#include "passes/route/fft_calls.h"

#include <algorithm>
#include <bit>

#include "ir/attributes.h"
#include "ir/fourier.h"
#include "ir/matrix.h"
#include "ir/views.h"
#include "passes/schedule/transforms.h"

namespace braze::passes {

bool suits_fft_library(const ir::Graph& graph, ir::NodeId fft, const Machine& machine) {
  const ir::Node& node = graph[fft];
  const ir::FftKind kind = ir::fft_kind(node);
  const ir::Node& operand = graph[ir::behind_reshapes(graph, node.operands[0])];
  // An inverse has a scale to fuse, and one to reals would overwrite its operand.
  if (!machine.target.libraries.long_ffts || ir::axis_of(node) != node.type.rank() - 1 ||
      (kind != ir::FftKind::kForward && kind != ir::FftKind::kOfReals) ||
      operand.op != ir::Op::kParameter ||
      ir::alignment_of(graph, node.operands[0]) < ir::kChunkBytes)
    return false;
  const int64_t n = graph[node.operands[0]].type.shape.back();
  const int64_t pairs = kind == ir::FftKind::kOfReals ? n / 2 : n;
  const ir::DType dtype = part_type(node.type.dtype);
  const auto reads_it = [&](const ir::Node& other) {
    return std::ranges::count(other.operands, fft) > 0;
  };
  // At other lengths, and at longer ones in f32, generated kernels take up to 45% less time.
  return std::has_single_bit<uint64_t>(n) &&
         !suits_one_block({node.type.size() / node.type.shape.back(), pairs, 1}, dtype,
                          machine.target) &&
         (dtype == ir::DType::kF64 ||
          pairs <= machine.target.tuning->fourier.longest_library_pass) &&
         std::ranges::none_of(graph.nodes, reads_it) && machine.can_call(ir::OptionalCall::kFft);
}

Formula call_fft_library(const Formula& signal, const ir::Node& fft) {
  const int64_t rows = fft.type.size() / fft.type.shape.back();
  ir::Dims shape = signal.shape();
  shape.erase(shape.begin(), shape.begin() + ir::axis_of(fft));
  shape.insert(shape.begin(), rows);
  return signal.make({ir::Op::kFftCall,
                      {signal.dtype(), {rows, fft.type.shape.back(), 2}},
                      {signal.reshaped(shape).id()},
                      {static_cast<int64_t>(ir::fft_kind(fft))}});
}

}  // namespace braze::passes
