#include "ir/type.h"

#include "absl/strings/str_join.h"

namespace braze::ir {

std::string to_string(const Type& type) {
  return std::string(name(type.dtype)) + "[" + absl::StrJoin(type.shape, ",") + "]";
}

}  // namespace braze::ir
