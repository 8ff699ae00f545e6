#include "frontend/trace/call.h"

#include "absl/strings/str_join.h"
#include "frontend/device/devices.h"
#include "frontend/trace/node.h"
#include "frontend/trace/scoped_name.h"
#include "support/utf8.h"

namespace braze::frontend {

Site site_of(const ir::SourceLine& line) {
  return {line.function.empty() ? "" : line.function.data(), Location(line.file, line.line),
          resumed_scope(line.scope)};
}

ResumedCall::ResumedCall(const Site& site)
    : outer_call_(std::exchange(this_thread().outermost, nullptr)),
      outer_scope_(std::exchange(this_thread().scope, site.scope)),
      call_(site.name, site.location) {}

ResumedCall::~ResumedCall() {
  this_thread().outermost = outer_call_;
  this_thread().scope = outer_scope_;
}

int without_caller(absl::FunctionRef<int()> work) {
  const Call call("", {});
  return work();
}

std::string error_text(const ir::SourceLine& line, std::string_view message) {
  std::string text;
  if (line.line != 0) absl::StrAppend(&text, std::string(line.file), ":", line.line, ": ");
  if (!line.scope.empty()) absl::StrAppend(&text, "in ", support::printable(line.scope), ": ");
  if (!line.function.empty()) text.append(line.function).append(": ");
  return text.append(message);
}

void fail_with(const std::string& message) {
  throw Error(error_text(line_of(Call::site()), message));
}

void check(const absl::Status& status) {
  if (status.ok()) return;
  const std::string message(status.message());
  if (absl::IsResourceExhausted(status)) {
    throw OutOfMemory(error_text(line_of(Call::site()), message));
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
  if (!ir::is_known(to_ir(dtype))) return "an unknown dtype";
  return std::string(ir::name(to_ir(dtype)));
}

std::string describe(Device device) { return runtime::to_string(id_of(device)); }

}  // namespace braze::frontend
