#include "frontend/trace/call.h"

#include "absl/strings/str_join.h"
#include "frontend/trace/node.h"

namespace braze::frontend {

std::string error_text(ir::SourceLine line, std::string_view name, std::string_view message) {
  std::string text;
  if (line.line != 0) absl::StrAppend(&text, std::string(line.file), ":", line.line, ": ");
  if (!name.empty()) text.append(name).append(": ");
  return text.append(message);
}

void fail_with(const std::string& message) {
  throw Error(error_text(line_of(Call::location()), Call::name(), message));
}

void check(const absl::Status& status) {
  if (status.ok()) return;
  const std::string message(status.message());
  if (absl::IsResourceExhausted(status)) {
    throw OutOfMemory(error_text(line_of(Call::location()), Call::name(), message));
  }
  fail_with(message);
}

std::string describe(const Tensor& tensor) {
  return describe(tensor.dtype()) + describe(tensor.shape());
}

std::string describe(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ","), "]");
}

std::string describe(DType dtype) {
  if (static_cast<unsigned>(dtype) >= ir::kDTypeCount) return "an unknown dtype";
  return std::string(ir::name(to_ir(dtype)));
}

std::string describe(Device device) {
  return device == Device::cpu() ? "cpu" : absl::StrCat("cuda:", Access::index(device));
}

}  // namespace braze::frontend
