#include "frontend/trace/operands.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <ostream>

#include "frontend/complex/arithmetic.h"

namespace braze {

std::ostream& operator<<(std::ostream& out, DType dtype) {
  return out << frontend::describe(dtype);
}

namespace frontend {
namespace {

constexpr double kLeastNormalF16 = 0x1p-14;
constexpr double kLargestF16 = 65504;
constexpr double kLargestBF16 = 0x1.fep127;

// Bool, integer, float, complex. A scalar changes a tensor's dtype only if it is of a higher
// category.
int category(DType dtype) {
  return is_complex(dtype) ? 3 : is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0;
}

bool is_signed(DType dtype) { return ir::is_signed_integer(to_ir(dtype)); }
int width(DType dtype) { return ir::byte_size(to_ir(dtype)); }

// "f32[2], f32[3] and f32[4]", without the scalars.
std::string describe_tensors(std::initializer_list<const Operand*> operands) {
  std::string earlier;
  std::string last;
  for (const Operand* operand : operands) {
    if (is_scalar(*operand)) continue;
    absl::StrAppend(&earlier, earlier.empty() ? "" : ", ", last);
    last = describe(*operand);
  }
  return absl::StrCat(earlier, " and ", last);
}

}  // namespace

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (is_complex(a) || is_complex(b)) return complex_dtype(promote(part_dtype(a), part_dtype(b)));
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (is_float(a) && width(a) == width(b)) return width(a) == 1 ? DType::bf16 : DType::f32;
  if (is_signed(a) == is_signed(b)) return width(a) > width(b) ? a : b;
  const DType with_sign = is_signed(a) ? a : b;
  const DType without = is_signed(a) ? b : a;
  if (width(with_sign) > width(without)) return with_sign;
  const auto* wider = std::ranges::find_if(ir::kDTypes, [&](const ir::DTypeInfo& info) {
    return ir::is_signed_integer(info.dtype) && ir::byte_size(info.dtype) == 2 * width(without);
  });
  return wider == ir::kDTypes.end() ? DType::f64 : from_ir(wider->dtype);
}

DType promote(absl::Span<const Tensor> tensors) {
  // Floats go first: u64 with a signed integer gives f64 only where there is no float. Of those,
  // the 8-bit ones go last, since the two give bf16 only where there is no f16.
  DType dtype = DType::boolean;
  for (const bool is_wide : {true, false}) {
    for (const Tensor& tensor : tensors) {
      if (is_inexact(tensor.dtype()) && is_float8(tensor.dtype()) != is_wide)
        dtype = promote(dtype, tensor.dtype());
    }
  }
  for (const Tensor& tensor : tensors) dtype = promote(dtype, tensor.dtype());
  return dtype;
}

DType dtype_of(const Operand& operand) {
  if (!is_scalar(operand)) return node_of(Access::tensor(operand)).dtype;
  const DType own = *Access::scalar_dtype(operand);
  if (is_complex(own)) return complex_dtype(default_float());
  return is_float(own) ? default_float() : is_integer(own) ? DType::i64 : own;
}

std::string describe(const Operand& operand) {
  if (!is_scalar(operand)) return describe(Access::tensor(operand));
  const ir::Bits bits = Access::bits(operand);
  const DType dtype = *Access::scalar_dtype(operand);
  if (is_complex(dtype))
    return absl::StrCat("the complex scalar (", scalar_value(operand), ",",
                        Access::imaginary(operand), ")");
  if (is_float(dtype)) return absl::StrCat("the float scalar ", std::bit_cast<double>(bits));
  if (dtype == DType::boolean) return bits == 0 ? "the scalar false" : "the scalar true";
  if (is_signed(dtype)) return absl::StrCat("the scalar ", static_cast<int64_t>(bits));
  return absl::StrCat("the scalar ", bits);
}

DType promote_with_scalar(DType tensor, DType scalar) {
  if (is_complex(scalar) && is_float(tensor)) return complex_dtype(tensor);
  return category(scalar) > category(tensor) ? scalar : tensor;
}

DType common_dtype(const Operand& a, const Operand& b) {
  if (!is_scalar(a) && !is_scalar(b)) return promote(dtype_of(a), dtype_of(b));
  const DType dtype = dtype_of(is_scalar(b) ? a : b);
  // Nearly always it is a float, and the thread's default need not be looked up.
  const Operand& scalar = is_scalar(b) ? b : a;
  if (is_float(dtype) && Access::scalar_dtype(scalar) != DType::c128) return dtype;
  return promote_with_scalar(dtype, dtype_of(scalar));
}

DType exact_float(DType dtype) {
  if (is_complex(dtype)) return dtype;
  return width(dtype) <= 2 || dtype == DType::f32 ? DType::f32 : DType::f64;
}

double scalar_value(const Operand& scalar) {
  return ir::to_double(Access::bits(scalar), to_ir(*Access::scalar_dtype(scalar)));
}

DType holding_scalars(DType dtype, const Operand& a, const Operand& b) {
  for (const Operand* operand : {&a, &b}) {
    if (!is_scalar(*operand) || !is_float(dtype)) continue;
    if (is_float8(dtype)) dtype = DType::f32;
    const double size = std::abs(scalar_value(*operand));
    // Every float holds these, and nearly every scalar is among them.
    if ((size >= kLeastNormalF16 && size <= kLargestF16) || size == 0 || !std::isfinite(size))
      continue;
    const double largest = dtype == DType::bf16 ? kLargestBF16 : std::numeric_limits<float>::max();
    if (size < std::numeric_limits<float>::min() || size > largest) return DType::f64;
    if (dtype == DType::f16) dtype = DType::f32;
  }
  return dtype;
}

DType signed_dtype_like(DType dtype) {
  const int bytes = width(dtype);
  return bytes == 1 ? DType::i8 : bytes == 2 ? DType::i16 : bytes == 4 ? DType::i32 : DType::i64;
}

DType sum_dtype(DType dtype) {
  if (is_inexact(dtype)) return dtype;
  return ir::is_unsigned_integer(to_ir(dtype)) ? DType::u64 : DType::i64;
}

Layout common_layout(std::initializer_list<const Operand*> operands) {
  const auto* first = operands.begin();
  while (first != operands.end() && is_scalar(**first)) ++first;
  if (first == operands.end()) fail("needs a tensor, but every argument is a C++ scalar");
  const Tensor& leader = Access::tensor(**first);
  Layout layout{node_of(leader).shape, node_of(leader).device};
  for (const auto* next = first + 1; next != operands.end(); ++next) {
    if (is_scalar(**next)) continue;
    const Tensor& tensor = Access::tensor(**next);
    check_same_device(leader, tensor);
    if (tensor.shape() == layout.shape) continue;
    std::optional<Shape> shape = broadcast_shapes(layout.shape, tensor.shape());
    if (!shape) fail("shapes do not broadcast: ", describe_tensors(operands));
    check_shape(*shape);
    layout.shape = *std::move(shape);
  }
  return layout;
}

ir::Bits scalar_bits(const Operand& operand, DType dtype) {
  const DType own = *Access::scalar_dtype(operand);
  const ir::Bits bits = Access::bits(operand);
  if (is_complex(own)) fail("cannot convert ", describe(operand), " to ", describe(dtype));
  const ir::Bits converted = ir::convert(bits, to_ir(own), to_ir(dtype));
  if (is_integer(own) && is_integer(dtype)) {
    const bool changes_sign = is_signed(own) != is_signed(dtype) && static_cast<int64_t>(bits) < 0;
    if (changes_sign || ir::convert(converted, to_ir(dtype), to_ir(own)) != bits) {
      fail(describe(operand), " does not fit in ", describe(dtype));
    }
  }
  return converted;
}

Tensor conform(Operand&& operand, DType dtype, const Layout& layout) {
  if (is_scalar(operand)) {
    if (is_complex(dtype) && is_complex(dtype_of(operand))) {
      return from_parts(conform(scalar_value(operand), part_dtype(dtype), layout),
                        conform(Access::imaginary(operand), part_dtype(dtype), layout));
    }
    return record(ir::Op::kScalar, dtype, layout.shape, layout.device, {},
                  {static_cast<int64_t>(scalar_bits(operand, dtype))});
  }
  Tensor& tensor = Access::tensor(operand);
  const Node& node = node_of(tensor);
  if (node.dtype == dtype && node.shape == layout.shape) return std::move(tensor);
  return broadcast(cast(std::move(tensor), dtype), layout.shape);
}

Tensor assignable(Operand&& value, const Tensor& x, const Shape& part) {
  if (is_inexact(dtype_of(value)) && category(dtype_of(value)) > category(x.dtype())) {
    fail("cannot write ", describe(value), " into ", describe(x), "; convert it first");
  }
  if (is_scalar(value)) return conform(std::move(value), x.dtype(), {{}, x.device()});
  const Tensor& tensor = Access::tensor(value);
  check_same_device(x, tensor);
  Extents needed = extents(tensor.shape());
  while (needed.size() > part.size() && needed.front() == 1) needed.remove_prefix(1);
  const Shape shape = make_shape(needed);
  if (broadcast_shapes(shape, part) != part) {
    fail("cannot write ", describe(tensor), " into a part of shape ", describe(part), " of ",
         describe(x));
  }
  return reshaped(cast(tensor, x.dtype()), shape);
}

Tensor unary(ir::Op op, DType dtype, Tensor&& x) {
  if (!ir::takes(op, to_ir(dtype)) && !is_complex(dtype)) fail("is not defined for ", describe(x));
  Tensor operand = cast(std::move(x), dtype);
  const Node& node = node_of(operand);
  return record(op, dtype, node.shape, node.device, {&operand, 1});
}

Tensor binary(ir::Op op, DType dtype, Operand&& a, Operand&& b) {
  if (const DType wide = holding_scalars(dtype, a, b);
      wide != dtype && !ir::is_comparison(op) && ir::takes(op, to_ir(dtype))) [[unlikely]] {
    return cast(binary(op, wide, std::move(a), std::move(b)), dtype);
  }
  const Layout layout = common_layout({&a, &b});
  if (is_complex(dtype)) [[unlikely]] {
    // A real operand stays so, which saves work, and keeps infinities from making NaNs.
    const auto own = [&](Operand& x) {
      const DType type = is_complex(dtype_of(x)) ? dtype : part_dtype(dtype);
      return conform(std::move(x), type, layout);
    };
    return trace_on_parts(op, ir::is_comparison(op) ? DType::boolean : dtype, layout.shape,
                          {own(a), own(b)}, {});
  }
  if (!ir::takes(op, to_ir(dtype))) fail("is not defined for ", describe(a), " and ", describe(b));
  std::array operands = {conform(std::move(a), dtype, layout),
                         conform(std::move(b), dtype, layout)};
  return record(op, ir::is_comparison(op) ? DType::boolean : dtype, layout.shape, layout.device,
                absl::MakeSpan(operands));
}

}  // namespace frontend
}  // namespace braze
