// Products of bf16 matrices.
#include "runtime/cpu/onednn.h"

#include <atomic>

#include "runtime/calls/gemm_batch.h"
#include "runtime/device/thread_pool.h"
#include "support/address_space.h"

namespace braze::runtime {
namespace {

// Large enough that packing the operands takes a few percent.
constexpr int64_t kProductTile = 256;
constexpr int64_t kBf16MultiplicationsPerInstruction = 32;

struct OneDnn {
  // Like dnnl_sgemm. Versions 2 and 3 export it, though no header declares it.
  using Gemm = int(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k, float alpha,
                   const void* a, int64_t lda, const void* b, int64_t ldb, float beta, void* c,
                   int64_t ldc);
  Gemm* gemm = nullptr;
  WithoutOpenMp::Controls threads;
};

// Empty unless a build that uses OpenMP is there.
OneDnn load_onednn() {
  for (const char* name : {"libdnnl.so.3", "libdnnl.so.2"}) {
    const support::SharedLibrary library(name);
    const OneDnn found{library.find_optional<OneDnn::Gemm>("dnnl_gemm_bf16bf16f32"),
                       WithoutOpenMp::Controls(library)};
    if (found.gemm != nullptr && found.threads.exist()) return found;
  }
  return {};
}

const OneDnn& onednn() {
  const support::ForkGuard guard;
  static const OneDnn kLibrary = load_onednn();
  return kLibrary;
}

class OneDnnCall : public LibraryCall {
 public:
  OneDnnCall(const ir::Plan& plan, const ir::Step& step) : batch_(plan, step), library_(onednn()) {}

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    const ir::GemmShape& shape = batch_.shape();
    const std::vector<GemmArguments> nodes = batch_.arguments(frame);
    const int64_t products = batch_.node_count() * shape.per_node;
    const auto matrices = [&](int64_t i) {
      return batch_.locate(nodes[i / shape.per_node].first, i % shape.per_node);
    };
    for (int64_t i = 0; i < products; ++i) start_from_addend(matrices(i), shape);

    const int64_t across = ir::ceil_div(shape.n, kProductTile);
    const int64_t tiles = ir::ceil_div(shape.m, kProductTile) * across;
    const support::ForkGuard guard;
    std::atomic<bool> has_failed = false;
    parallel_for(products * tiles,
                 products * shape.m * shape.n / kBf16MultiplicationsPerInstruction * shape.k,
                 [&](int64_t begin, int64_t end) {
                   const WithoutOpenMp alone(library_.threads);
                   for (int64_t i = begin; i < end; ++i) {
                     if (!multiply(nodes[i / tiles / shape.per_node], matrices(i / tiles),
                                   i % tiles / across * kProductTile, i % across * kProductTile))
                       has_failed = true;
                   }
                 });
    return has_failed ? support::no_room_to("multiply matrices") : absl::OkStatus();
  }

 private:
  [[nodiscard]] bool multiply(const GemmArguments& node, const GemmMatrices& matrices, int64_t row,
                              int64_t column) const {
    const ir::GemmShape& shape = batch_.shape();
    const int64_t bytes = byte_size(shape.input);
    return library_.gemm(
               shape.a.transposed ? 'T' : 'N', shape.b.transposed ? 'T' : 'N',
               std::min(kProductTile, shape.m - row), std::min(kProductTile, shape.n - column),
               shape.k, static_cast<float>(node.alpha),
               matrices.a + row * (shape.a.transposed ? 1 : shape.a.leading) * bytes,
               shape.a.leading,
               matrices.b + column * (shape.b.transposed ? shape.b.leading : 1) * bytes,
               shape.b.leading, static_cast<float>(node.beta),
               matrices.result + (row * shape.n + column) * byte_size(shape.output), shape.n) == 0;
  }

  GemmBatch batch_;
  const OneDnn& library_;
};

}  // namespace

bool has_onednn(ir::OptionalCall call) {
  if (support::address_space_cap() != support::kNoCap) return false;
  if (call == ir::OptionalCall::kConvolution) return has_onednn_convolutions();
  return call == ir::OptionalCall::kBf16Product && __builtin_cpu_supports("avx512bf16") &&
         onednn().gemm != nullptr;
}

PreparedCall prepare_onednn_product(const ir::Plan& plan, const ir::Step& step) {
  return std::make_unique<OneDnnCall>(plan, step);
}

}  // namespace braze::runtime
