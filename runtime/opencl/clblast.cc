// Large products through CLBlast, if its header was there for the build.
#include "runtime/opencl/calls.h"
#include "runtime/opencl/queue.h"

#if __has_include(<clblast_c.h>)

#include <clblast_c.h>

#include "absl/strings/str_cat.h"
#include "runtime/calls/gemm_batch.h"
#include "runtime/calls/solver_call.h"
#include "runtime/device/device.h"
#include "runtime/opencl/slabs.h"
#include "support/status.h"

namespace braze::runtime::opencl {
namespace {

#define BRAZE_CLBLAST_FUNCTIONS(X) \
  X(CLBlastDGemmTempBufferSize)    \
  X(CLBlastDgemmWithTempBuffer)    \
  X(CLBlastSGemmTempBufferSize)    \
  X(CLBlastSgemmWithTempBuffer)

struct ClBlast {
  BRAZE_CLBLAST_FUNCTIONS(BRAZE_DECLARE_FUNCTION)  // NOLINT(readability-identifier-naming)
  absl::Status status;
};

const ClBlast& clblast() {
  static const auto* const kLoaded = new ClBlast([] {
    support::SharedLibrary library("libclblast.so.1");
    ClBlast functions{};
    BRAZE_CLBLAST_FUNCTIONS(BRAZE_LOAD_FUNCTION)
    functions.status = library.status();
    return functions;
  }());
  return *kLoaded;
}

CLBlastTranspose transposition(ir::MatrixOrder order) {
  return order.transposed ? CLBlastTransposeYes : CLBlastTransposeNo;
}

template <class T>
class ProductCall : public LibraryCall {
 public:
  ProductCall(const ir::Plan& plan, const ir::Step& step)
      : batch_(plan, step), shape_(batch_.shape()) {}

  // CLBlast copies each matrix that has an offset, so that case needs the most.
  absl::Status measure(Queue& queue) {
    auto* handle = static_cast<cl_command_queue>(queue.stream());
    return check(
        for_type<T>(clblast().CLBlastSGemmTempBufferSize, clblast().CLBlastDGemmTempBufferSize)(
            CLBlastLayoutRowMajor, transposition(shape_.a), transposition(shape_.b), shape_.m,
            shape_.n, shape_.k, 1, shape_.a.leading, 1, shape_.b.leading, 1, shape_.n, &handle,
            &workspace_),
        "CLBlast's TempBufferSize");
  }

  // CLBlast takes no offset for it, so it needs a buffer of its own.
  [[nodiscard]] int64_t workspace_bytes() const override {
    return workspace_ == 0 ? 0
                           : std::max(static_cast<int64_t>(workspace_), Slabs::kLargestBlock + 1);
  }

  [[nodiscard]] absl::Status run(const CallFrame& frame) const override {
    for (const GemmArguments& node : batch_.arguments(frame)) {
      for (int64_t i = 0; i < shape_.per_node; ++i)
        BRAZE_RETURN_IF_ERROR(multiply(frame, node, batch_.locate(node.first, i)));
    }
    return absl::OkStatus();
  }

 private:
  [[nodiscard]] absl::Status multiply(const CallFrame& frame, const GemmArguments& node,
                                      const GemmMatrices& matrices) const {
    auto& queue = static_cast<OpenClQueue&>(frame.queue);
    // Routing has folded only a dense addend.
    BRAZE_RETURN_IF_ERROR(
        queue.copy(matrices.result, matrices.addend, shape_.m * shape_.n * int64_t{sizeof(T)}));
    const auto [a, a_offset] = queue.buffers().find(matrices.a);
    const auto [b, b_offset] = queue.buffers().find(matrices.b);
    const auto [c, c_offset] = queue.buffers().find(matrices.result);
    auto* handle = static_cast<cl_command_queue>(queue.stream());
    return check(
        for_type<T>(clblast().CLBlastSgemmWithTempBuffer, clblast().CLBlastDgemmWithTempBuffer)(
            CLBlastLayoutRowMajor, transposition(shape_.a), transposition(shape_.b), shape_.m,
            shape_.n, shape_.k, static_cast<T>(node.alpha), a, a_offset / sizeof(T),
            shape_.a.leading, b, b_offset / sizeof(T), shape_.b.leading, static_cast<T>(node.beta),
            c, c_offset / sizeof(T), shape_.n, &handle, nullptr,
            queue.buffers().find(frame.workspace).buffer),
        "CLBlast's gemm");
  }

  GemmBatch batch_;
  const ir::GemmShape& shape_;
  size_t workspace_ = 0;
};

template <class T>
PreparedCall prepare_product_of(const CallSetup& setup) {
  auto call = std::make_unique<ProductCall<T>>(setup.plan, setup.step);
  BRAZE_RETURN_IF_ERROR(setup.device.submit([&](Queue& queue) { return call->measure(queue); }));
  return call;
}

}  // namespace

absl::Status load_clblast() { return clblast().status; }

PreparedCall prepare_product(const CallSetup& setup) {
  return setup.first_node().type.dtype == ir::DType::kF64 ? prepare_product_of<double>(setup)
                                                          : prepare_product_of<float>(setup);
}

}  // namespace braze::runtime::opencl

#else

namespace braze::runtime::opencl {

absl::Status load_clblast() {
  return absl::UnavailableError("this copy of Braze was built without CLBlast's header");
}

PreparedCall prepare_product(const CallSetup& /*setup*/) { return load_clblast(); }

}  // namespace braze::runtime::opencl

#endif
