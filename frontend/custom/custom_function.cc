#include <algorithm>
#include <array>
#include <mutex>

#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "frontend/custom/custom.h"
#include "frontend/device/devices.h"
#include "frontend/trace/operands.h"
#include "ir/custom.h"
#include "support/fork_gate.h"
#include "support/intern.h"

namespace braze {

using namespace frontend;

struct CustomFunction::Contents {
  Contents(Language written_in, std::string_view given_name, std::vector<std::string> names,
           std::string_view before, std::string_view result, Equivalent on_cpu)
      : language(written_in),
        name(given_name),
        parameters(std::move(names)),
        source(before),
        expression(result),
        equivalent(std::move(on_cpu)) {}

  Language language;
  std::string name;
  const char* call_name = support::intern(name);  // which tensors refer to
  std::vector<std::string> parameters;
  std::string source;      // what stands before the entry
  std::string expression;  // what the entry returns
  Equivalent equivalent;
  // By dtype: the whole source, made on first use.
  mutable std::array<std::once_flag, ir::kDTypeCount> made;
  mutable std::array<CalleeHandle, ir::kDTypeCount> callees;

  [[nodiscard]] const CalleeHandle& callee(DType dtype) const {
    source_type(dtype, language);
    const auto number = static_cast<size_t>(dtype);
    std::call_once(made[number], [&] {
      const support::ForkGuard guard;
      const std::string entry = absl::Substitute(
          "$4 T $0(T $1) {\n$2  return ($3\n  );\n}\n", ir::kCustomEntry,
          absl::StrJoin(parameters, ", T "),
          source.empty() ? absl::StrCat("#line 1 \"", name, "\"\n") : "", expression,
          language == Language::cuda ? "__device__ __forceinline__" : "static inline");
      callees[number] = std::make_shared<const Callee>(Callee{
          .source = ir::make_source(name, with_prelude(name, source, dtype, language) + entry)});
    });
    return callees[number];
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

  [[nodiscard]] Tensor traced(const CalleeHandle& callee) && {
    const Node& first = node_of(tensors[0]);
    return cast(record(ir::Op::kCustom, first.dtype, Shape(first.shape), first.device,
                       absl::MakeSpan(tensors), {0}, callee),
                dtype);
  }

  Tensors tensors;
  DType dtype;
};

}  // namespace

CustomFunction CustomFunction::from_expression(std::string_view name,
                                               const std::vector<std::string>& parameters,
                                               std::string_view expression, Equivalent equivalent,
                                               Location location) {
  return from_expression(Language::cuda, name, parameters, expression, std::move(equivalent),
                         location);
}

CustomFunction CustomFunction::from_source(std::string_view name, int arity,
                                           std::string_view source, Equivalent equivalent,
                                           Location location) {
  return from_source(Language::cuda, name, arity, source, std::move(equivalent), location);
}

CustomFunction CustomFunction::from_expression(Language language, std::string_view name,
                                               const std::vector<std::string>& parameters,
                                               std::string_view expression, Equivalent equivalent,
                                               Location location) {
  const Call call("CustomFunction", location);
  check_custom_count("parameters", std::ssize(parameters), 1);
  check_custom_source(expression);
  for (const std::string& parameter : parameters) {
    check_identifier(parameter);
    if (std::ranges::count(parameters, parameter) > 1) fail("two parameters are named ", parameter);
  }
  check_identifier(name);
  CustomFunction function;
  function.contents_ = std::make_shared<const Contents>(language, name, parameters, "", expression,
                                                        std::move(equivalent));
  return function;
}

CustomFunction CustomFunction::from_source(Language language, std::string_view name, int arity,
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
  check_identifier(name);
  CustomFunction function;
  function.contents_ = std::make_shared<const Contents>(language, name, parameters, source,
                                                        expression, std::move(equivalent));
  return function;
}

Tensor CustomFunction::call(std::vector<Operand> arguments) const {
  const Location location = Access::location(arguments[0]);
  const Contents& contents = contents_of(*this, location);
  const Call call(contents.call_name, location);
  Arguments converted(std::move(arguments), contents.parameters.size());
  const Tensor& first = converted.tensors[0];
  if (const ir::Target& target = open(first.device()).target();
      target.source_language == to_ir(contents.language)) {
    const CalleeHandle& callee = contents.callee(first.dtype());
    check_compiles(ir::Op::kCustom, callee->source, target);
    return std::move(converted).traced(callee);
  }
  if (!contents.equivalent) fail_without_equivalent(contents.language, first.device());
  const Tensor result = Call::outside([&] { return contents.equivalent(converted.tensors); });
  check_equivalent_result(result, first.dtype(), first.shape(), first.device());
  return cast(result, converted.dtype);
}

void CustomFunction::check(DType dtype, std::string_view target, Location location) const {
  const Contents& contents = contents_of(*this, location);
  const Call call(contents.call_name, location);
  check_compiles(ir::Op::kCustom, contents.callee(arithmetic_dtype(dtype))->source,
                 gpu_target_named(target, contents.language));
}

Tensor frontend::trace_as_cuda(const CustomFunction& function, std::vector<Operand> arguments) {
  const auto& contents = contents_of(function, {});
  Arguments converted(std::move(arguments), contents.parameters.size());
  const CalleeHandle& callee = contents.callee(converted.tensors[0].dtype());
  return std::move(converted).traced(callee);
}

}  // namespace braze
