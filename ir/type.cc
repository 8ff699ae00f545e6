#include "ir/type.h"

#include "absl/strings/str_join.h"

namespace braze::ir {

std::string to_string(const Type& type) {
  return std::string(name(type.dtype)) + "[" + absl::StrJoin(type.shape, ",") + "]";
}

std::string to_string(absl::Span<const Type> types) {
  const std::string list = absl::StrJoin(
      types, ", ", [](std::string* out, const Type& type) { *out += to_string(type); });
  return types.size() == 1 ? list : "(" + list + ")";
}

}  // namespace braze::ir
