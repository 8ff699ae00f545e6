#include "ir/library/descriptor.h"

#include "absl/strings/str_cat.h"
#include "ir/custom.h"
#include "ir/fourier.h"
#include "ir/library/attention.h"
#include "ir/library/collective.h"
#include "ir/library/convolution.h"
#include "ir/library/gemm.h"
#include "ir/library/loop.h"
#include "support/status.h"

namespace braze::ir {
namespace {

absl::Status verify_sort(const Graph& graph, const Node& node) {
  const Type& operand = graph[node.operands[0]].type;
  BRAZE_RETURN_IF_ERROR(require(node.attributes == Dims{0} || node.attributes == Dims{1},
                                "the direction is not 0 or 1"));
  BRAZE_RETURN_IF_ERROR(require(node.type.rank() > 0 && node.type.shape == operand.shape,
                                "the result's shape is wrong"));
  return require(node.type.dtype == (node.op == Op::kSort ? operand.dtype : DType::kI64),
                 "the result's dtype is wrong");
}

std::string describe_sort(const Graph& /*graph*/, const Node& node) {
  return absl::StrCat("rows of ", node.type.shape.back());
}

absl::Status verify_segment_sum(const Graph& graph, const Node& node) {
  const Type& x = graph[node.operands[0]].type;
  const Type& offsets = graph[node.operands[1]].type;
  BRAZE_RETURN_IF_ERROR(
      require(node.attributes.empty() && x.rank() == 2 && x.size() > 0 && offsets.rank() == 1 &&
                  (offsets.dtype == DType::kI32 || offsets.dtype == DType::kI64),
              "it takes a matrix with elements, a vector of i32 or i64, and no attributes"));
  return require(node.type == Type{x.dtype, {offsets.size() - 1, x.shape[1]}},
                 "the result's type is wrong");
}

std::string describe_segment_sum(const Graph& graph, const Node& node) {
  return absl::StrCat(graph[node.operands[0]].type.shape[0], " terms in ", node.type.shape[0],
                      " segments");
}

absl::Status verify_custom_kernel(const Graph& graph, const Node& node) {
  const std::optional<CustomLaunch> launch = CustomLaunch::of(node);
  BRAZE_RETURN_IF_ERROR(require(launch.has_value(), "the number of attributes is wrong"));
  BRAZE_RETURN_IF_ERROR(require(launch->source >= 0 && launch->source < std::ssize(graph.sources),
                                "there is no such source"));
  BRAZE_RETURN_IF_ERROR(require(launch->inputs >= 0 && launch->inputs <= std::ssize(node.operands),
                                "there are too few inputs"));
  for (const Type& result : node.result_types())
    BRAZE_RETURN_IF_ERROR(require(!is_complex(result.dtype), "a result is complex"));
  for (int64_t i = 0; i < std::ssize(node.operands); ++i) {
    const Node& operand = graph[node.operands[i]];
    BRAZE_RETURN_IF_ERROR(require(i < launch->inputs
                                      ? operand.type.rank() > 0 && operand.type.size() > 0
                                      : operand.type.rank() == 0 && operand.op == Op::kScalar,
                                  "an input is 0-d or empty, or a scalar is not one"));
  }
  const char* limit = launch->broken_limit();
  return require(limit == nullptr, limit);
}

std::string describe_custom_kernel(const Graph& graph, const Node& node) {
  return graph.sources[source_number(node)]->name;
}

std::string describe_matmul(const Graph& graph, const Node& node) {
  return absl::StrCat(to_string(graph[node.operands[0]].type), " by ",
                      to_string(graph[node.operands[1]].type));
}

int right_sides(const Node& solve) { return solve.operands[0] == solve.operands[1] ? -1 : 1; }

constexpr std::string_view kSingular = "the matrix is singular";
constexpr std::string_view kNoConvergence = "the decomposition did not converge";

constexpr std::string_view kBadOffsets =
    "an offset is negative, above the number of entries, or below the one before it";

constexpr auto kDescriptors = std::to_array<LibraryDescriptor>({
    {.op = Op::kMatmul, .verify = verify_matmul, .describe = describe_matmul},
    {.op = Op::kGemm,
     .verify = verify_gemm,
     .describe = describe_gemm,
     .overwritable_operand = overwritable_addend},
    {.op = Op::kAttention,
     .verify = verify_attention,
     .describe = describe_attention,
     .optional_call = OptionalCall::kAttention},
    {.op = Op::kConvolution,
     .verify = verify_convolution,
     .describe = describe_convolution,
     .optional_call = OptionalCall::kConvolution},
    {.op = Op::kFftCall,
     .verify = verify_fft_call,
     .describe = describe_fft_call,
     .optional_call = OptionalCall::kFft},
    {.op = Op::kFft, .verify = verify_fft, .describe = describe_fft},
    {.op = Op::kSegmentSum,
     .verify = verify_segment_sum,
     .describe = describe_segment_sum,
     .fault = kBadOffsets},
    {.op = Op::kSolve,
     .verify = verify_solver,
     .describe = describe_solver,
     .overwritable_operand = right_sides,
     .fault = kSingular,
     .solver = Solver::kSolve},
    {.op = Op::kTriangularSolve,
     .verify = verify_solver,
     .describe = describe_solver,
     .overwritable_operand = right_sides,
     .fault = kSingular,
     .solver = Solver::kTriangularSolve},
    {.op = Op::kLu,
     .verify = verify_solver,
     .describe = describe_solver,
     .solver = Solver::kLu,
     .may_have_several_results = true},
    {.op = Op::kDeterminant,
     .verify = verify_solver,
     .describe = describe_solver,
     .solver = Solver::kDeterminant},
    {.op = Op::kCholesky,
     .verify = verify_solver,
     .describe = describe_solver,
     .overwritable_operand = [](const Node& /*node*/) { return 0; },
     .fault = "the matrix is not positive definite",
     .solver = Solver::kCholesky,
     .is_partly_undefined = true},
    {.op = Op::kQr,
     .verify = verify_solver,
     .describe = describe_solver,
     .solver = Solver::kQr,
     .may_have_several_results = true,
     .is_partly_undefined = true},
    {.op = Op::kSvd,
     .verify = verify_solver,
     .describe = describe_solver,
     .fault = kNoConvergence,
     .solver = Solver::kSvd,
     .may_have_several_results = true},
    {.op = Op::kEigh,
     .verify = verify_solver,
     .describe = describe_solver,
     .fault = kNoConvergence,
     .solver = Solver::kEigh,
     .may_have_several_results = true},
    {.op = Op::kSort, .verify = verify_sort, .describe = describe_sort},
    {.op = Op::kArgSort, .verify = verify_sort, .describe = describe_sort},
    {.op = Op::kCustomKernel,
     .verify = verify_custom_kernel,
     .describe = describe_custom_kernel,
     .may_have_several_results = true},
    {.op = Op::kCollective,
     .verify = verify_collective,
     .describe = describe_collective,
     .may_have_several_results = true},
    {.op = Op::kExchange,
     .verify = verify_exchange,
     .describe = describe_exchange,
     .may_have_several_results = true},
    {.op = Op::kRepeat,
     .verify = verify_loop,
     .describe = describe_loop,
     .may_have_several_results = true},
    {.op = Op::kWhile,
     .verify = verify_loop,
     .describe = describe_loop,
     .may_have_several_results = true},
});

}  // namespace

const LibraryDescriptor& descriptor(Op op) {
  const auto* found = std::ranges::find(kDescriptors, op, &LibraryDescriptor::op);
  if (found == kDescriptors.end()) support::unreachable();
  return *found;
}

std::string_view fault_text(const Node& node) {
  if (kind(node.op) == OpKind::kLibrary) return descriptor(node.op).fault;
  if (node.op == Op::kRangeSum) return kBadOffsets;
  const bool indexes = node.op == Op::kGather || kind(node.op) == OpKind::kScatter;
  return indexes && indexed_axis_count(node) > 0 ? kIndexOutOfRange : "";
}

}  // namespace braze::ir
