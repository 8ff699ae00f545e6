// cuBLASLt is column-major, so a row-major a @ b is computed as its transpose, b.T @ a.T.
#include "runtime/cuda/libraries/cublaslt.h"

#include <cublasLt.h>

#include <array>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "runtime/cuda/libraries/support.h"

namespace braze::runtime::cuda {
namespace {

#define BRAZE_CUBLASLT_FUNCTIONS(X)        \
  X(cublasLtCreate)                        \
  X(cublasLtGetStatusName)                 \
  X(cublasLtMatmul)                        \
  X(cublasLtMatmulAlgoGetHeuristic)        \
  X(cublasLtMatmulDescInit_internal)       \
  X(cublasLtMatmulDescSetAttribute)        \
  X(cublasLtMatmulPreferenceInit_internal) \
  X(cublasLtMatmulPreferenceSetAttribute)  \
  X(cublasLtMatrixLayoutInit_internal)     \
  X(cublasLtMatrixLayoutSetAttribute)

struct Functions {
  BRAZE_CUBLASLT_FUNCTIONS(BRAZE_DECLARE_FUNCTION)  // NOLINT(readability-identifier-naming)
};

const absl::StatusOr<Functions>& load() {
  static const auto* const kLoaded =
      new absl::StatusOr<Functions>([]() -> absl::StatusOr<Functions> {
        support::SharedLibrary library(absl::StrCat("libcublasLt.so.", CUBLAS_VER_MAJOR));
        Functions functions{};
        BRAZE_CUBLASLT_FUNCTIONS(BRAZE_LOAD_FUNCTION)
        BRAZE_RETURN_IF_ERROR(library.status());
        return functions;
      }());
  return *kLoaded;
}

absl::Status check_lt(cublasStatus_t status, const char* function) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  const absl::StatusCode code =
      status == CUBLAS_STATUS_ALLOC_FAILED    ? absl::StatusCode::kResourceExhausted
      : status == CUBLAS_STATUS_NOT_SUPPORTED ? absl::StatusCode::kNotFound
                                              : absl::StatusCode::kInternal;
  return {code, absl::StrCat(function, " failed: ", load()->cublasLtGetStatusName(status))};
}
#define BRAZE_LT(function, ...) check_lt(load()->function(__VA_ARGS__), #function)

// T is the type that the attribute's documentation gives.
template <class T>
absl::Status set(cublasLtMatmulDesc_t target, cublasLtMatmulDescAttributes_t name, T value) {
  return BRAZE_LT(cublasLtMatmulDescSetAttribute, target, name, static_cast<const void*>(&value),
                  sizeof(T));
}
template <class T>
absl::Status set(cublasLtMatrixLayout_t target, cublasLtMatrixLayoutAttribute_t name, T value) {
  return BRAZE_LT(cublasLtMatrixLayoutSetAttribute, target, name, &value, sizeof(T));
}
template <class T>
absl::Status set(cublasLtMatmulPreference_t target, cublasLtMatmulPreferenceAttributes_t name,
                 T value) {
  return BRAZE_LT(cublasLtMatmulPreferenceSetAttribute, target, name, &value, sizeof(T));
}

cudaDataType data_type(ir::DType dtype) {
  if (dtype == ir::DType::kF16) return CUDA_R_16F;
  if (dtype == ir::DType::kBF16) return CUDA_R_16BF;
  if (dtype == ir::DType::kF32) return CUDA_R_32F;
  if (dtype == ir::DType::kF64) return CUDA_R_64F;
  support::unreachable();
}

cublasLtEpilogue_t epilogue(const ir::Gemm& gemm) {
  switch (gemm.activation) {
    case ir::Activation::kGeluTanh:
      return gemm.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    case ir::Activation::kNone:
      return gemm.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
  support::unreachable();
}

// A row-major matrix, which cuBLASLt sees as its transpose.
struct Matrix {
  ir::DType dtype;
  int64_t rows;
  int64_t columns;
  ir::MatrixOrder order;
  int64_t batch_stride;  // in elements
};

absl::Status describe(cublasLtMatrixLayout_t layout, Matrix matrix, Batching batching) {
  if (matrix.order.transposed) std::swap(matrix.rows, matrix.columns);
  BRAZE_RETURN_IF_ERROR(BRAZE_LT(cublasLtMatrixLayoutInit_internal, layout, sizeof(*layout),
                                 data_type(matrix.dtype), matrix.columns, matrix.rows,
                                 matrix.order.leading));
  BRAZE_RETURN_IF_ERROR(set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batching.count));
  if (batching.listed) {
#if CUBLAS_VER_MAJOR * 100 + CUBLAS_VER_MINOR >= 1209
    // An older library than the headers refuses this too.
    if (set<uint32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, CUBLASLT_BATCH_MODE_POINTER_ARRAY)
            .ok())
      return absl::OkStatus();
#endif
    return absl::NotFoundError("cuBLASLt takes arrays of addresses from 12.9 on");
  }
  return set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
}

class Products : public CublasLt {
 public:
  Products(const GemmBatch& batch, cublasLtHandle_t handle) : batch_(batch), handle_(handle) {}

  absl::Status describe_operation() {
    const ir::GemmShape& shape = batch_.shape();
    const cublasComputeType_t compute = shape.output == ir::DType::kF64 ? CUBLAS_COMPUTE_64F
                                        : batch_.first_node().tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                   : CUBLAS_COMPUTE_32F;
    BRAZE_RETURN_IF_ERROR(BRAZE_LT(cublasLtMatmulDescInit_internal, &operation_, sizeof(operation_),
                                   compute, data_type(ir::arithmetic_type(shape.output))));
    BRAZE_RETURN_IF_ERROR(set<int32_t>(&operation_, CUBLASLT_MATMUL_DESC_TRANSA,
                                       shape.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    BRAZE_RETURN_IF_ERROR(set<int32_t>(&operation_, CUBLASLT_MATMUL_DESC_TRANSB,
                                       shape.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
    return set<uint32_t>(&operation_, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue(batch_.first_node()));
  }

  absl::StatusOr<int64_t> choose(Batching batching, int64_t workspace_bytes) override {
    BRAZE_ASSIGN_OR_RETURN(const Choice* choice, find_choice(batching, workspace_bytes));
    return choice->heuristic.workspaceSize;
  }

  absl::Status multiply(Batching batching, const GemmArguments& arguments, const CallFrame& frame,
                        int64_t workspace_bytes) override {
    BRAZE_ASSIGN_OR_RETURN(Choice* const choice, find_choice(batching, workspace_bytes));
    BRAZE_RETURN_IF_ERROR(set_bias(arguments.bias));
    const std::array<float, 2> narrow = {static_cast<float>(arguments.alpha),
                                         static_cast<float>(arguments.beta)};
    const bool wide = batch_.shape().output == ir::DType::kF64;
    const void* alpha = wide ? static_cast<const void*>(&arguments.alpha) : &narrow.front();
    const void* beta = wide ? static_cast<const void*>(&arguments.beta) : &narrow.back();
    const GemmMatrices& at = arguments.first;
    const size_t workspace = choice->heuristic.workspaceSize;
    return BRAZE_LT(cublasLtMatmul, handle_, &operation_, alpha, at.b, &choice->b, at.a, &choice->a,
                    beta, at.addend, &choice->addend, at.result, &choice->result,
                    &choice->heuristic.algo, workspace == 0 ? nullptr : frame.workspace, workspace,
                    static_cast<cudaStream_t>(frame.queue.stream()));
  }

 private:
  struct Choice {
    cublasLtMatrixLayoutOpaque_t a;
    cublasLtMatrixLayoutOpaque_t b;
    cublasLtMatrixLayoutOpaque_t addend;
    cublasLtMatrixLayoutOpaque_t result;
    cublasLtMatmulHeuristicResult_t heuristic;
  };

  absl::Status set_bias(const void* bias) {
    if (!batch_.first_node().bias) return absl::OkStatus();
    return set(&operation_, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  absl::StatusOr<Choice*> find_choice(Batching batching, int64_t workspace_bytes) {
    const std::tuple key(batching.count, batching.listed, batching.alignment);
    auto found = choices_.find(key);
    if (found == choices_.end()) {
      found = choices_.emplace(key, make_choice(batching, workspace_bytes)).first;
    }
    if (found->second.ok()) return found->second->get();
    absl::Status status = found->second.status();
    // A lack of memory, unlike a lack of algorithms, may pass.
    if (!absl::IsNotFound(status)) choices_.erase(found);
    return status;
  }

  absl::StatusOr<std::unique_ptr<Choice>> make_choice(Batching batching, int64_t workspace_bytes) {
    const ir::GemmShape& s = batch_.shape();
    const ir::GemmShape::Level level = s.levels.empty() ? ir::GemmShape::Level{} : s.levels.back();
    auto choice = std::make_unique<Choice>();
    BRAZE_RETURN_IF_ERROR(describe(&choice->a, {s.input, s.m, s.k, s.a, level.a}, batching));
    BRAZE_RETURN_IF_ERROR(describe(&choice->b, {s.input, s.k, s.n, s.b, level.b}, batching));
    BRAZE_RETURN_IF_ERROR(
        describe(&choice->addend, {s.output, s.m, s.n, {.leading = s.addend_leading}, level.addend},
                 batching));
    BRAZE_RETURN_IF_ERROR(
        describe(&choice->result, {s.output, s.m, s.n, {.leading = s.n}, level.result}, batching));

    cublasLtMatmulPreferenceOpaque_t preference{};
    BRAZE_RETURN_IF_ERROR(
        BRAZE_LT(cublasLtMatmulPreferenceInit_internal, &preference, sizeof(preference)));
    BRAZE_RETURN_IF_ERROR(
        set<uint64_t>(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes));
    // The other ways to split the inner axis round partial sums to the result's type.
    BRAZE_RETURN_IF_ERROR(set<uint32_t>(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                        CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
    for (const auto name :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      BRAZE_RETURN_IF_ERROR(set<uint32_t>(&preference, name, batching.alignment));
    }
    // The heuristic learns the bias's alignment from its address, which it does not follow.
    BRAZE_RETURN_IF_ERROR(set_bias(reinterpret_cast<const void*>(intptr_t{batching.alignment})));

    int count = 0;
    BRAZE_RETURN_IF_ERROR(BRAZE_LT(cublasLtMatmulAlgoGetHeuristic, handle_, &operation_, &choice->b,
                                   &choice->a, &choice->addend, &choice->result, &preference, 1,
                                   &choice->heuristic, &count));
    if (count == 0) return absl::NotFoundError("cuBLASLt has no algorithm for this product");
    return choice;
  }

  const GemmBatch& batch_;
  cublasLtHandle_t handle_;
  cublasLtMatmulDescOpaque_t operation_{};
  absl::flat_hash_map<std::tuple<int64_t, bool, int>, absl::StatusOr<std::unique_ptr<Choice>>>
      choices_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CublasLt>> CublasLt::create(const GemmBatch& batch, int gpu) {
  BRAZE_RETURN_IF_ERROR(load().status());
  static auto* const kHandles = new PerGpu<cublasLtHandle_t>;
  const auto create_handle = [](cublasLtHandle_t* made) { return BRAZE_LT(cublasLtCreate, made); };
  BRAZE_ASSIGN_OR_RETURN(cublasLtHandle_t handle, kHandles->get(gpu, create_handle));
  auto products = std::make_unique<Products>(batch, handle);
  BRAZE_RETURN_IF_ERROR(products->describe_operation());
  return products;
}

}  // namespace braze::runtime::cuda
