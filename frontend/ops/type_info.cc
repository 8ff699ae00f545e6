#include "braze/type_info.h"

#include <cmath>

#include "frontend/trace/operands.h"

namespace braze {

using namespace frontend;

DType result_type(DType a, DType b) { return promote(a, b); }

DType result_type(Operand a, Operand b) {
  const Call call("result_type", Access::location(a));
  return common_dtype(a, b);
}

bool can_cast(DType from, DType to) { return promote(from, to) == to; }

bool isdtype(DType dtype, std::string_view kind, Location location) {
  const Call call("isdtype", location);
  if (kind == "bool") return dtype == DType::boolean;
  if (kind == "signed integer") return ir::is_signed_integer(to_ir(dtype));
  if (kind == "unsigned integer") return ir::is_unsigned_integer(to_ir(dtype));
  if (kind == "integral") return is_integer(dtype);
  if (kind == "real floating") return is_float(dtype);
  if (kind == "complex floating") return is_complex(dtype);
  if (kind == "numeric") return dtype != DType::boolean;
  fail("there is no kind of dtype called \"", std::string(kind), "\"");
}

FloatInfo finfo(DType dtype, Location location) {
  const Call call("finfo", location);
  dtype = part_dtype(dtype);
  if (!is_float(dtype)) fail("needs a float dtype, not ", describe(dtype));
  const ir::DType type = to_ir(dtype);
  const double max = ir::to_double(ir::highest(type) - (ir::has_infinity(type) ? 1 : 0), type);
  return {.bits = 8 * ir::byte_size(type),
          .eps = ir::to_double(ir::from_double(1, type) + 1, type) - 1,
          .max = max,
          .min = -max,
          .smallest_normal = std::ldexp(1.0, ir::least_normal_exponent(type)),
          .dtype = dtype};
}

IntegerInfo iinfo(DType dtype, Location location) {
  const Call call("iinfo", location);
  if (!is_integer(dtype)) fail("needs an integer dtype, not ", describe(dtype));
  const ir::DType type = to_ir(dtype);
  return {.bits = 8 * ir::byte_size(type),
          .max = ir::highest(type),
          .min = ir::to_int(ir::lowest(type), type),
          .dtype = dtype};
}

}  // namespace braze
