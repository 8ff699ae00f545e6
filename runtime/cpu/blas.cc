// Matrix products on the CPU, through BLAS.
#include <cblas.h>

#include <cstring>

#include "ir/library/sorting.h"
#include "runtime/calls/gemm_batch.h"
#include "runtime/calls/solver_call.h"
#include "runtime/cpu/calls.h"
#include "runtime/device/thread_pool.h"

namespace braze::runtime {
namespace {

// A BLAS gives a product with up to this many multiplications one thread, so a batch of them is
// spread over ours. Larger ones run in turn, on its threads.
constexpr int64_t kLargestSerialProduct = int64_t{64} * 64 * 64;
constexpr int64_t kMultiplicationsPerInstruction = 8;

template <class T>
class BlasCall : public LibraryCall {
 public:
  BlasCall(const ir::Plan& plan, const ir::Step& step) : batch_(plan, step) {}

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    const ir::GemmShape& shape = batch_.shape();
    const std::vector<GemmArguments> nodes = batch_.arguments(frame);
    const auto run_range = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) multiply(nodes[i / shape.per_node], i % shape.per_node);
    };
    const int64_t count = batch_.node_count() * shape.per_node;
    if (shape.m * shape.n <= kLargestSerialProduct / shape.k) {
      parallel_for(count, count * shape.m * shape.n * shape.k / kMultiplicationsPerInstruction,
                   run_range);
    } else {
      run_range(0, count);
    }
    return absl::OkStatus();
  }

 private:
  void multiply(const GemmArguments& node, int64_t index) const {
    const ir::GemmShape& shape = batch_.shape();
    const GemmMatrices matrices = batch_.locate(node.first, index);
    T* result = reinterpret_cast<T*>(matrices.result);
    if (matrices.addend != matrices.result) {
      const T* addend = reinterpret_cast<const T*>(matrices.addend);
      for (int64_t row = 0; row < shape.m; ++row) {
        std::memcpy(result + row * shape.n, addend + row * shape.addend_leading,
                    shape.n * sizeof(T));
      }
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
