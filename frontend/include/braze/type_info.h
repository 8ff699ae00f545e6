// Questions about dtypes.
#pragma once

#include <cstdint>
#include <string_view>

#include "braze/tensor.h"

namespace braze {

// The dtype that an operation such as a + b works in.
[[nodiscard]] DType result_type(DType a, DType b);
[[nodiscard]] DType result_type(Operand a, Operand b);
// Whether `from` with `to` gives `to`.
[[nodiscard]] bool can_cast(DType from, DType to);

// The kinds are "bool", "signed integer", "unsigned integer", "integral", "real floating",
// "complex floating" and "numeric".
[[nodiscard]] bool isdtype(DType dtype, std::string_view kind,
                           Location location = Location::current());

struct FloatInfo {
  int bits;
  double eps;  // from 1 to the next value
  double max;
  double min;  // -max
  double smallest_normal;
  DType dtype;
};
[[nodiscard]] FloatInfo finfo(DType dtype, Location location = Location::current());

struct IntegerInfo {
  int bits;
  uint64_t max;
  int64_t min;
  DType dtype;
};
[[nodiscard]] IntegerInfo iinfo(DType dtype, Location location = Location::current());

}  // namespace braze
