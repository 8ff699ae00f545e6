// Matrix products on the CPU, through BLAS.
#include <cblas.h>

#include <algorithm>
#include <array>
#include <optional>

#include "ir/library/sorting.h"
#include "runtime/calls/gemm_batch.h"
#include "runtime/calls/solver_call.h"
#include "runtime/cpu/blas_resources.h"
#include "runtime/cpu/calls.h"
#include "runtime/device/thread_pool.h"

namespace braze::runtime {
namespace {

// A BLAS gives a product with up to this many multiplications one thread, so a batch of them is
// spread over ours. Larger ones run in turn, on its threads.
constexpr int64_t kLargestSerialProduct = int64_t{64} * 64 * 64;
constexpr int64_t kMultiplicationsPerInstruction = 8;

// What the BLAS computes, for when its buffer does not fit in the address space. It needs no memory
// but a tile of `b` on the stack, and is several times slower.
template <class T>
void multiply_plainly(const ir::GemmShape& shape, T alpha, const T* a, const T* b, T beta,
                      T* result) {
  static constexpr int64_t kTile = 32;
  const auto at = [](const T* matrix, ir::MatrixOrder order, int64_t row, int64_t column) {
    return matrix[order.transposed ? column * order.leading + row : row * order.leading + column];
  };
  const auto add_tile = [&](int64_t first_row, int64_t end_row, int64_t inner, int64_t column) {
    const int64_t depth = std::min<int64_t>(kTile, shape.k - inner);
    const int64_t width = std::min<int64_t>(kTile, shape.n - column);
    std::array<std::array<T, kTile>, kTile> tile{};
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < width; ++j) tile[k][j] = at(b, shape.b, inner + k, column + j);
    }
    const T kept = inner == 0 ? beta : 1;
    for (int64_t i = first_row; i < end_row; ++i) {
      std::array<T, kTile> sums{};
      for (int64_t k = 0; k < depth; ++k) {
        const T factor = at(a, shape.a, i, inner + k);
        for (int64_t j = 0; j < kTile; ++j) sums[j] += factor * tile[k][j];
      }
      T* out = result + i * shape.n + column;
      for (int64_t j = 0; j < width; ++j)
        out[j] = alpha * sums[j] + (kept == 0 ? 0 : kept * out[j]);
    }
  };
  const int64_t cost = int64_t{shape.m} * shape.n / kMultiplicationsPerInstruction * shape.k;
  parallel_for(shape.m, cost, [&](int64_t begin, int64_t end) {
    for (int64_t inner = 0; inner < shape.k; inner += kTile) {
      for (int64_t column = 0; column < shape.n; column += kTile)
        add_tile(begin, end, inner, column);
    }
  });
}

template <class T>
class BlasCall : public LibraryCall {
 public:
  BlasCall(const ir::Plan& plan, const ir::Step& step) : batch_(plan, step) {}

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    const ir::GemmShape& shape = batch_.shape();
    const std::vector<GemmArguments> nodes = batch_.arguments(frame);
    const bool is_small = shape.m * shape.n <= kLargestSerialProduct / shape.k;
    const support::ForkGuard guard;
    const bool has_blas =
        provide_for_blas(is_small ? BlasThreads::kOnlyTheCaller : BlasThreads::kMaybeSeveral, guard)
            .ok();
    const auto run_range = [&](int64_t begin, int64_t end) {
      std::optional<BlasBuffer> buffer;
      if (has_blas) buffer.emplace();
      for (int64_t i = begin; i < end; ++i) {
        multiply(nodes[i / shape.per_node], i % shape.per_node, has_blas);
      }
    };
    const int64_t count = batch_.node_count() * shape.per_node;
    if (is_small) {
      parallel_for(count, count * shape.m * shape.n * shape.k / kMultiplicationsPerInstruction,
                   run_range);
    } else {
      run_range(0, count);
    }
    return absl::OkStatus();
  }

 private:
  void multiply(const GemmArguments& node, int64_t index, bool has_blas) const {
    const ir::GemmShape& shape = batch_.shape();
    const GemmMatrices matrices = batch_.locate(node.first, index);
    T* result = reinterpret_cast<T*>(matrices.result);
    start_from_addend(matrices, shape);
    if (!has_blas) {
      return multiply_plainly<T>(
          shape, static_cast<T>(node.alpha), reinterpret_cast<const T*>(matrices.a),
          reinterpret_cast<const T*>(matrices.b), static_cast<T>(node.beta), result);
    }
    const auto order = [](ir::MatrixOrder matrix) {
      return matrix.transposed ? CblasTrans : CblasNoTrans;
    };
    for_type<T>(cblas_sgemm, cblas_dgemm)(CblasRowMajor, order(shape.a), order(shape.b), shape.m,
                                          shape.n, shape.k, static_cast<T>(node.alpha),
                                          reinterpret_cast<const T*>(matrices.a), shape.a.leading,
                                          reinterpret_cast<const T*>(matrices.b), shape.b.leading,
                                          static_cast<T>(node.beta), result, shape.n);
  }

  GemmBatch batch_;
};

}  // namespace

PreparedCall prepare_blas_call(const ir::Plan& plan, const ir::Step& step) {
  const ir::Node& node = plan.graph[step.nodes.front()];
  if (node.type.dtype == ir::DType::kF64) return std::make_unique<BlasCall<double>>(plan, step);
  return std::make_unique<BlasCall<float>>(plan, step);
}

}  // namespace braze::runtime
