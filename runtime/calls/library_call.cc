#include "runtime/calls/library_call.h"

#include "absl/strings/cord.h"

namespace braze::runtime {
namespace {

constexpr const char* kBlamedCall = "braze/optional_call";

}  // namespace

void blame(ir::OptionalCall call, absl::Status& failure) {
  failure.SetPayload(kBlamedCall, absl::Cord(std::string(1, static_cast<char>(call))));
}

std::optional<ir::OptionalCall> blamed_call(const absl::Status& failure) {
  const auto payload = failure.GetPayload(kBlamedCall);
  if (!payload) return std::nullopt;
  return static_cast<ir::OptionalCall>((*payload)[0]);
}

}  // namespace braze::runtime
