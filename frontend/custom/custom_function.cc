#include <algorithm>
#include <array>
#include <atomic>

#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "frontend/custom/custom.h"
#include "frontend/device/devices.h"
#include "frontend/trace/operands.h"
#include "ir/custom.h"

namespace braze {

using namespace frontend;

struct CustomFunction::Contents {
  Contents(std::string_view given_name, std::vector<std::string> names, std::string_view before,
           std::string_view result, Equivalent on_cpu)
      : name(lasting_name(given_name)),
        parameters(std::move(names)),
        source(before),
        expression(result),
        equivalent(std::move(on_cpu)) {}

  const char* name;
  std::vector<std::string> parameters;
  std::string source;      // what stands before the entry
  std::string expression;  // what the entry returns
  Equivalent equivalent;
  // By dtype: one more than the number of the whole source, once it is made.
  mutable std::array<std::atomic<int64_t>, ir::kDTypeCount> known{};

  [[nodiscard]] int64_t source_number(DType dtype) const {
    cuda_type(dtype);
    std::atomic<int64_t>& number = known[static_cast<size_t>(dtype)];
    if (number == 0) {
      const std::string entry = absl::Substitute(
          "__device__ __forceinline__ T $0(T $1) {\n$2  return ($3\n  );\n}\n", ir::kCustomEntry,
          absl::StrJoin(parameters, ", T "),
          source.empty() ? absl::StrCat("#line 1 \"", name, "\"\n") : "", expression);
      number = ir::intern({name, with_prelude(name, source, dtype) + entry}) + 1;
    }
    return number - 1;
  }
};

namespace {

const auto& contents_of(const CustomFunction& function, Location location) {
  const auto& contents = Access::contents(function);
  if (contents == nullptr) {
    const Call call("CustomFunction", location);
    fail("the function is empty: it was default-constructed or moved from");
  }
  return *contents;
}

// The arguments as the source sees them, and the dtype of the result.
struct Arguments {
  Arguments(std::vector<Operand> operands, size_t arity) {
    if (operands.size() != arity) {
      fail("takes ", arity, arity == 1 ? " argument" : " arguments", ", not ", operands.size());
    }
    Tensors given;
    for (const Operand& operand : operands) {
      if (!is_scalar(operand)) given.push_back(Access::tensor(operand));
    }
    if (given.empty()) fail("needs a tensor, but every argument is a C++ scalar");
    Layout layout{{}, given[0].device()};
    for (const Tensor& tensor : given) {
      check_same_device(given[0], tensor);
      const std::optional<Shape> shape = frontend::broadcast_shapes(layout.shape, tensor.shape());
      if (!shape) {
        fail("shapes do not broadcast: ",
             absl::StrJoin(given, ", ",
                           [](std::string* out, const Tensor& each) { *out += describe(each); }));
      }
      layout.shape = *shape;
    }
    check_shape(layout.shape);
    dtype = promote(given);
    for (const Operand& operand : operands) {
      if (is_scalar(operand)) dtype = promote_with_scalar(dtype, dtype_of(operand));
    }
    if (dtype == DType::boolean) fail("is not defined for bools; convert them with astype");
    for (Operand& operand : operands) {
      tensors.push_back(cast(conform(std::move(operand), dtype, layout), arithmetic_dtype(dtype)));
    }
  }

  [[nodiscard]] Tensor traced(int64_t source) const {
    const Tensor& first = tensors[0];
    return cast(trace(ir::Op::kCustom, first.dtype(), first.shape(), tensors, {source}), dtype);
  }

  Tensors tensors;
  DType dtype;
};

}  // namespace

CustomFunction CustomFunction::from_expression(std::string_view name,
                                               const std::vector<std::string>& parameters,
                                               std::string_view expression, Equivalent equivalent,
                                               Location location) {
  const Call call("CustomFunction", location);
  check_custom_count("parameters", std::ssize(parameters), 1);
  check_custom_source(expression);
  for (const std::string& parameter : parameters) {
    lasting_name(parameter);
    if (std::ranges::count(parameters, parameter) > 1) fail("two parameters are named ", parameter);
  }
  CustomFunction function;
  function.contents_ =
      std::make_shared<const Contents>(name, parameters, "", expression, std::move(equivalent));
  return function;
}

CustomFunction CustomFunction::from_source(std::string_view name, int arity,
                                           std::string_view source, Equivalent equivalent,
                                           Location location) {
  const Call call("CustomFunction", location);
  check_custom_count("parameters", arity, 1);
  check_custom_source(source);
  if (source.empty()) fail("the source is empty");
  std::vector<std::string> parameters(arity);
  for (int i = 0; i < arity; ++i) parameters[i] = absl::StrCat("argument_", i + 1);
  const std::string expression =
      absl::StrCat(std::string(name), "(", absl::StrJoin(parameters, ", "), ")");
  CustomFunction function;
  function.contents_ =
      std::make_shared<const Contents>(name, parameters, source, expression, std::move(equivalent));
  return function;
}

Tensor CustomFunction::call(std::vector<Operand> arguments) const {
  const Location location = Access::location(arguments[0]);
  const Contents& contents = contents_of(*this, location);
  const Call call(contents.name, location);
  const Arguments converted(std::move(arguments), contents.parameters.size());
  const Tensor& first = converted.tensors[0];
  if (first.device() != Device::cpu()) {
    const int64_t source = contents.source_number(first.dtype());
    check_compiles(ir::Op::kCustom, source, open(first.device()).target());
    return converted.traced(source);
  }
  if (!contents.equivalent) fail_without_equivalent();
  const Tensor result = Call::outside([&] { return contents.equivalent(converted.tensors); });
  check_equivalent_result(result, first.dtype(), first.shape(), first.device());
  return cast(result, converted.dtype);
}

void CustomFunction::check(DType dtype, std::string_view target, Location location) const {
  const Contents& contents = contents_of(*this, location);
  const Call call(contents.name, location);
  check_compiles(ir::Op::kCustom, contents.source_number(arithmetic_dtype(dtype)),
                 gpu_target_named(target));
}

Tensor frontend::trace_as_cuda(const CustomFunction& function, std::vector<Operand> arguments) {
  const auto& contents = contents_of(function, {});
  const Arguments converted(std::move(arguments), contents.parameters.size());
  return converted.traced(contents.source_number(converted.tensors[0].dtype()));
}

}  // namespace braze
