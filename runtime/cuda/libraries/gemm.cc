// Runs a step's products in as few launches as their addresses allow.
#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/cuda/libraries/calls.h"
#include "runtime/cuda/libraries/cublaslt.h"
#include "runtime/cuda/libraries/helper_sources.h"
#include "runtime/cuda/libraries/support.h"

namespace braze::runtime::cuda {
namespace {

using Nodes = absl::Span<const GemmArguments>;

// What NVIDIA recommends for Hopper. A call takes only what its algorithm needs.
constexpr int64_t kLargestWorkspace = int64_t{32} << 20;
// The addresses of this many nodes fill half of a kernel's arguments.
constexpr int64_t kMostNodes = 512;
// Nodes come in multiples of this, so that few counts compile a helper. Up to 112 fit in the 4 KiB
// of arguments that launch quickly.
constexpr int64_t kNodeGranule = 16;
// Up to this many multiplications in a step, launches take longer than arithmetic. Our own kernel
// takes one, where cuBLASLt first needs another to list the addresses.
constexpr int64_t kLargestSmallStep = int64_t{1} << 26;
constexpr int64_t kLargestSmallSide = 128;
// A strided call with this many multiplications outlasts its launch, and has more kernels to choose
// from than one on arrays of addresses.
constexpr double kLongCall = 0x1p32;
constexpr int64_t kTableAlignment = 256;

enum class Route : uint8_t {
  kStrided,  // a cuBLASLt call for each node's innermost level
  kListed,   // one cuBLASLt call on arrays of addresses
  kSmall,    // one launch of `small_products`
};

int64_t innermost_count(const GemmBatch::Shape& shape) {
  return shape.levels.empty() ? 1 : shape.levels.back().count;
}

Route choose_route(const GemmBatch& batch) {
  const GemmBatch::Shape& shape = batch.shape();
  if (batch.node_count() == 1 && shape.levels.size() <= 1) return Route::kStrided;
  const bool small =
      !ir::is_half(shape.input) && std::max({shape.m, shape.n, shape.k}) <= kLargestSmallSide &&
      batch.node_count() * shape.per_node <= kLargestSmallStep / (shape.m * shape.n * shape.k);
  if (small) return Route::kSmall;
  const double work = static_cast<double>(innermost_count(shape)) * shape.m * shape.n * shape.k;
  return work >= kLongCall ? Route::kStrided : Route::kListed;
}

class GemmCall : public LibraryCall {
 public:
  GemmCall(const ir::Plan& plan, const ir::Step& step)
      : batch_(plan, step),
        shape_(batch_.shape()),
        route_(choose_route(batch_)),
        capacity_(std::min(ir::round_up(std::ssize(step.nodes), kNodeGranule), kMostNodes)) {}

  absl::Status prepare(int gpu) {
    if (route_ != Route::kSmall) {
      BRAZE_ASSIGN_OR_RETURN(library_, CublasLt::create(batch_, gpu));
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
    }
    const int64_t levels = std::max<int64_t>(std::ssize(shape_.levels), 1);
    const HelperSource source = route_ == Route::kSmall
                                    ? small_products_source(capacity_, levels, shape_.output)
                                    : list_matrices_source(capacity_, levels);
    BRAZE_ASSIGN_OR_RETURN(helper_, load_helper_kernel(gpu, source.text, source.entry));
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
      BRAZE_RETURN_IF_ERROR(route_ == Route::kSmall    ? run_small(nodes, frame)
                            : route_ == Route::kListed ? run_listed(nodes, frame)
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
    for (const GemmBatch::Level& level : shape_.levels) {
      bits |= level.a | level.b | level.addend | level.result;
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
    const std::vector<int64_t> batch = helper_argument(nodes);
    BRAZE_RETURN_IF_ERROR(launch_helper(helper_, ir::ceil_div(count, kHelperThreads), frame.stream,
                                        absl::MakeConstSpan(batch), count, table, table_pitch_));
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

  [[nodiscard]] absl::Status run_small(Nodes nodes, const CallFrame& frame) const {
    const GemmBatch::Shape& s = shape_;
    const int64_t tiles =
        ir::ceil_div(s.m, kSmallProductTile) * ir::ceil_div(s.n, kSmallProductTile);
    const std::vector<int64_t> batch = helper_argument(nodes);
    const auto shape = std::to_array<int64_t>({s.m, s.n, s.k, s.a.transposed, s.a.leading,
                                               s.b.transposed, s.b.leading, s.addend_leading});
    return launch_helper(helper_, std::ssize(nodes) * s.per_node * tiles, frame.stream,
                         absl::MakeConstSpan(batch), shape, nodes.front().alpha,
                         nodes.front().beta);
  }

  [[nodiscard]] std::vector<int64_t> helper_argument(Nodes nodes) const {
    constexpr size_t kNodeWords = sizeof(GemmMatrices) / sizeof(int64_t);
    constexpr size_t kLevelWords = sizeof(GemmBatch::Level) / sizeof(int64_t);
    const size_t levels = capacity_ * kNodeWords;
    std::vector<int64_t> words(levels + std::max<size_t>(shape_.levels.size(), 1) * kLevelWords);
    for (size_t i = 0; i < nodes.size(); ++i) {
      std::memcpy(&words[i * kNodeWords], &nodes[i].first, sizeof(GemmMatrices));
    }
    words[levels] = 1;  // the count of the one level that stands for none
    for (size_t i = 0; i < shape_.levels.size(); ++i) {
      std::memcpy(&words[levels + i * kLevelWords], &shape_.levels[i], sizeof(GemmBatch::Level));
    }
    return words;
  }

  GemmBatch batch_;
  const GemmBatch::Shape& shape_;
  Route route_;
  int64_t capacity_;  // the most nodes in one launch
  std::unique_ptr<CublasLt> library_;
  int64_t library_bytes_ = 0;  // of workspace, which the four arrays of addresses follow
  int64_t table_pitch_ = 0;
  CUfunction helper_ = nullptr;
};

}  // namespace

PreparedCall prepare_gemm(const ir::Plan& plan, const ir::Step& step, int gpu) {
  auto call = std::make_unique<GemmCall>(plan, step);
  BRAZE_RETURN_IF_ERROR(call->prepare(gpu));
  return call;
}

}  // namespace braze::runtime::cuda
