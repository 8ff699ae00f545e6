// Runs a step's products in as few launches as their addresses allow.
#include <algorithm>
#include <bit>

#include "codegen/kernels/products.h"
#include "runtime/compile/kernel_loading.h"
#include "runtime/cuda/libraries/calls.h"
#include "runtime/cuda/libraries/cublaslt.h"
#include "runtime/cuda/libraries/support.h"

namespace braze::runtime::cuda {
namespace {

using Nodes = absl::Span<const GemmArguments>;

// What NVIDIA recommends for Hopper. A call takes only what its algorithm needs.
constexpr int64_t kLargestWorkspace = int64_t{32} << 20;

constexpr int64_t kTableAlignment = 256;

enum class Route : uint8_t {
  kStrided,  // a cuBLASLt call for each node's innermost level
  kListed,   // one cuBLASLt call on arrays of addresses

};

int64_t innermost_count(const ir::GemmShape& shape) {
  return shape.levels.empty() ? 1 : shape.levels.back().count;
}

Route choose_route(const GemmBatch& batch, const ir::ProductTuning& tuning) {
  const ir::GemmShape& shape = batch.shape();
  if (shape.is_one_strided_call(batch.node_count())) return Route::kStrided;

  const double work = static_cast<double>(innermost_count(shape)) * shape.m * shape.n * shape.k;
  return work >= tuning.long_call ? Route::kStrided : Route::kListed;
}

class GemmCall : public LibraryCall {
 public:
  GemmCall(const ir::Plan& plan, const ir::Step& step)
      : batch_(plan, step),
        shape_(batch_.shape()),
        route_(choose_route(batch_, plan.target.tuning->products)),
        capacity_(std::clamp<int64_t>(std::bit_ceil(step.nodes.size()), 2,
                                      codegen::kMostNodesInLaunch)) {}

  absl::Status prepare(const CallSetup& setup) {
    BRAZE_ASSIGN_OR_RETURN(library_, CublasLt::create(batch_, setup.device.id().ordinal));
    const int64_t most = std::min(batch_.node_count(), capacity_) * shape_.per_node;
    absl::StatusOr<int64_t> bytes =
        choose(route_ == Route::kListed ? most : innermost_count(shape_));
    if (route_ == Route::kListed && absl::IsNotFound(bytes.status())) {
      route_ = Route::kStrided;
      bytes = choose(innermost_count(shape_));
    }
    BRAZE_RETURN_IF_ERROR(bytes.status());
    library_bytes_ = ir::round_up(*bytes, kTableAlignment);
    if (route_ == Route::kStrided) return absl::OkStatus();
    table_pitch_ = ir::round_up(most, kTableAlignment / sizeof(void*));
    const ir::Kernel kernel =
        codegen::list_matrices_kernel(shape_, has_addend(), static_cast<int>(capacity_));
    BRAZE_ASSIGN_OR_RETURN(list_matrices_, HelperKernel::load(setup.device, kernel, setup.options));
    return absl::OkStatus();
  }

  [[nodiscard]] int64_t workspace_bytes() const override {
    return library_bytes_ + table_pitch_ * static_cast<int64_t>(sizeof(GemmMatrices));
  }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    const std::vector<GemmArguments> all = batch_.arguments(frame);
    // A launch has one alpha and one beta.
    for (Nodes left = all; !left.empty();) {
      size_t count = 1;
      while (count < std::min<size_t>(left.size(), capacity_) &&
             left[count].alpha == left[0].alpha && left[count].beta == left[0].beta) {
        ++count;
      }
      const Nodes nodes = left.first(count);
      BRAZE_RETURN_IF_ERROR(route_ == Route::kListed ? run_listed(nodes, frame)
                                                     : run_strided(nodes, frame));
      left.remove_prefix(count);
    }
    return absl::OkStatus();
  }

 private:
  // For the usual run, in which every operand starts on an aligned address.
  absl::StatusOr<int64_t> choose(int64_t count) {
    return library_->choose({.count = std::min(count, kLargestBatch),
                             .listed = route_ == Route::kListed,
                             .alignment = alignment({})},
                            kLargestWorkspace);
  }

  [[nodiscard]] int alignment(Nodes nodes) const {
    uint64_t bits = ir::kMaxAlignment;
    for (const ir::GemmShape::Level& level : shape_.levels) {
      bits |= (level.a | level.b) * ir::byte_size(shape_.input) |
              (level.addend | level.result) * ir::byte_size(shape_.output);
    }
    for (const auto& [first, bias, alpha, beta] : nodes) {
      for (const std::byte* address : {first.a, first.b, first.addend, first.result, bias}) {
        bits |= reinterpret_cast<uint64_t>(address);
      }
    }
    return 1 << std::countr_zero(bits);
  }

  [[nodiscard]] absl::Status run_strided(Nodes nodes, const CallFrame& frame) const {
    const int64_t inner = innermost_count(shape_);
    for (const GemmArguments& node : nodes) {
      Batching batching{.alignment = alignment({&node, 1})};
      GemmArguments part = node;
      for (int64_t index = 0; index < shape_.per_node; index += batching.count) {
        batching.count = std::min(inner - index % inner, kLargestBatch);
        part.first = batch_.locate(node.first, index);
        BRAZE_RETURN_IF_ERROR(library_->multiply(batching, part, frame, library_bytes_));
      }
    }
    return absl::OkStatus();
  }

  [[nodiscard]] absl::Status run_listed(Nodes nodes, const CallFrame& frame) const {
    const int64_t count = std::ssize(nodes) * shape_.per_node;
    std::byte* table = frame.workspace + library_bytes_;
    BRAZE_RETURN_IF_ERROR(list_matrices(nodes, table, frame.queue));
    Batching batching{.listed = true, .alignment = alignment(nodes)};
    GemmArguments part = nodes.front();
    for (int64_t index = 0; index < count; index += batching.count) {
      batching.count = std::min(count - index, kLargestBatch);
      const auto array = [&](int64_t i) {
        return table + (i * table_pitch_ + index) * sizeof(void*);
      };
      part.first = {.a = array(0), .b = array(1), .addend = array(2), .result = array(3)};
      const absl::Status status = library_->multiply(batching, part, frame, library_bytes_);
      if (index == 0 && absl::IsNotFound(status)) return run_strided(nodes, frame);
      BRAZE_RETURN_IF_ERROR(status);
    }
    return absl::OkStatus();
  }

  [[nodiscard]] bool has_addend() const { return batch_.first_node().addend.has_value(); }

  // The addresses are arguments, so they reach the device with the launch, and are kept when it is
  // captured.
  absl::Status list_matrices(Nodes nodes, const std::byte* table, Queue& queue) const {
    std::vector<int64_t> common = codegen::level_arguments(shape_);
    common.insert(common.begin(),
                  {static_cast<int64_t>(word_of(table)), table_pitch_, shape_.per_node});
    const int own = list_matrices_.kernel().part_arguments();
    return list_matrices_.launch(
        queue, std::ssize(nodes), shape_.per_node, [&](int node, int number) -> uint64_t {
          const auto& [a, b, addend, result] = nodes[node].first;
          return number < own ? word_of(std::array{a, b, result, addend}[number])
                              : common[number - own];
        });
  }

  GemmBatch batch_;
  const ir::GemmShape& shape_;
  Route route_;
  int64_t capacity_;  // the most nodes in one launch
  std::unique_ptr<CublasLt> library_;
  int64_t library_bytes_ = 0;  // of workspace, which the four arrays of addresses follow
  int64_t table_pitch_ = 0;
  HelperKernel list_matrices_;
};

}  // namespace

PreparedCall prepare_gemm(const CallSetup& setup) {
  auto call = std::make_unique<GemmCall>(setup.plan, setup.step);
  BRAZE_RETURN_IF_ERROR(call->prepare(setup));
  return call;
}

}  // namespace braze::runtime::cuda
