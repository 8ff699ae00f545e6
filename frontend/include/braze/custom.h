// Your own CUDA or OpenCL code as an operation. In the source, `T` is the element type, so one
// source serves f32 and f64. It is compiled on first use and cached like the generated kernels.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "braze/tensor.h"

namespace braze {

enum class Language : uint8_t { cuda, opencl };

// An elementwise function that fuses with its neighbours.
//
//   const auto softplus = CustomFunction::from_expression("softplus", {"x"}, "log1p(exp(x))");
//   Tensor y = sum(softplus(x * 2));
class CustomFunction {
 public:
  // What other kinds of device compute instead. It is given the arguments broadcast and converted
  // to T.
  using Equivalent = std::function<Tensor(const Tensors& arguments)>;

  CustomFunction() = default;  // empty: using it throws

  [[nodiscard]] static CustomFunction from_expression(std::string_view name,
                                                      const std::vector<std::string>& parameters,
                                                      std::string_view expression,
                                                      Equivalent equivalent = {},
                                                      Location location = Location::current());
  // `source` defines `__device__ T name(T, ...)` with `arity` parameters, and whatever that needs.
  [[nodiscard]] static CustomFunction from_source(std::string_view name, int arity,
                                                  std::string_view source,
                                                  Equivalent equivalent = {},
                                                  Location location = Location::current());

  // The same in either language. OpenCL C has no `__device__`.
  [[nodiscard]] static CustomFunction from_expression(Language language, std::string_view name,
                                                      const std::vector<std::string>& parameters,
                                                      std::string_view expression,
                                                      Equivalent equivalent = {},
                                                      Location location = Location::current());
  [[nodiscard]] static CustomFunction from_source(Language language, std::string_view name,
                                                  int arity, std::string_view source,
                                                  Equivalent equivalent = {},
                                                  Location location = Location::current());

  // The arguments broadcast and promote as those of + do. Narrower floats are computed in f32.
  template <std::convertible_to<Operand>... Rest>
  [[nodiscard]] Tensor operator()(Operand first, const Rest&... rest) const {
    return call({std::move(first), Operand(rest)...});
  }

  // Throws with the compiler's log unless the source compiles. CUDA needs NVRTC, but no GPU, and
  // its target is "sm_90" by default. OpenCL needs the device, which is "opencl:0" by default.
  void check(DType dtype = DType::f32, std::string_view target = "",
             Location location = Location::current()) const;

 private:
  friend struct detail::Access;
  struct Contents;
  [[nodiscard]] Tensor call(std::vector<Operand> arguments) const;

  std::shared_ptr<const Contents> contents_;
};

// A number that a CustomKernel takes by value.
class Scalar {
 public:
  template <Number V>
  Scalar(V value) : is_float_(std::floating_point<V>), real_(static_cast<double>(value)) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse)
    if constexpr (!std::floating_point<V>) integer_ = static_cast<int64_t>(value);
  }
  [[nodiscard]] bool is_float() const { return is_float_; }
  template <Number V>
  [[nodiscard]] V as() const {
    return is_float_ ? static_cast<V>(real_) : static_cast<V>(integer_);
  }

 private:
  bool is_float_;
  double real_;
  int64_t integer_ = 0;
};
using Scalars = std::vector<Scalar>;

// What one call of a CustomKernel makes, and how it is launched.
struct KernelLaunch {
  struct Output {
    Shape shape;
    std::optional<DType> dtype = {};  // T's by default
  };
  struct Size {
    Size(Int along_x = 1, Int along_y = 1, Int along_z = 1)
        : x(along_x.value), y(along_y.value), z(along_z.value) {}
    template <Integer V>
    Size(V along_x) : Size(Int(along_x)) {}
    int64_t x;
    int64_t y;
    int64_t z;
  };

  std::vector<Output> outputs;
  Size grid = {};             // in blocks
  Size block = {};            // in threads
  Scalars scalars = {};       // such as extents; they follow the caller's
  int64_t shared_bytes = 0;   // for `extern __shared__`, or for a last, `__local` parameter
  bool zero_outputs = false;  // otherwise the kernel must write every element
};

// A whole kernel. It takes a pointer to each input, a pointer to each output, and then the scalars.
// Inputs and outputs are dense and row-major. T is the dtype of the first floating-point input, or
// else of the first input. Floats narrower than f32 are structures that convert to and from float:
// float16_t, bfloat16_t, float8_e4m3_t and float8_e5m2_t. In OpenCL C the first is `half`, and the
// others hold only their `bits`.
class CustomKernel {
 public:
  struct Definition {
    std::string name;  // of the __global__ or __kernel function in `source`
    std::string source;
    int inputs = 1;
    int scalars = 0;  // that a caller passes
    // Checks the arguments, by throwing an Error, and describes the launch. Every device calls it.
    std::function<KernelLaunch(const Tensors& inputs, const Scalars& scalars)> launch;
    // What other kinds of device compute instead.
    std::function<Tensors(const Tensors& inputs, const Scalars& scalars)> equivalent = {};
    Language language = Language::cuda;
  };

  CustomKernel() = default;  // empty: using it throws
  explicit CustomKernel(Definition definition, Location location = Location::current());

  [[nodiscard]] Tensors operator()(const Tensors& inputs, const Scalars& scalars = {},
                                   Location location = Location::current()) const;

  // Throws with the compiler's log unless the source compiles for arguments like these, which may
  // be on any device. The target is as for a CustomFunction.
  void check(const Tensors& inputs, const Scalars& scalars = {}, std::string_view target = "",
             Location location = Location::current()) const;

 private:
  friend struct detail::Access;
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace braze
